//! What `run` prints when it ends.

use super::{Grouping, Screen};
use crate::diagnose::{Diagnosis, Filter};
use crate::text::counted;

pub fn exit_summary(diagnosis: &Diagnosis) -> String {
    let tally = &diagnosis.tally;
    if tally.clients.is_empty() {
        "No Kafka request was observed, so there is nothing to report.\n".to_owned()
    } else if tally.rows.is_empty() && tally.total.waits == 0 && !diagnosis.view(&Filter::default(), 0).any_encrypted()
    {
        format!("Observed {}: no partition errors and no stalls.\n", counted(tally.clients.len(), "client"))
    } else {
        let screen = Screen { rows: 5, live: false, grouping: Grouping::ByApp };
        screen.text(&diagnosis.view(&Filter::default(), 2000).overview(), false)
    }
}
