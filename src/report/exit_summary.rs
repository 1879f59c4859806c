//! The table that `run` prints when it ends.

use super::table::table;
use crate::diagnose::{Tally, stalls_and_waits};
use crate::text::{counted, span};

const MAX_ROWS: usize = 100;

pub fn exit_summary(tally: &Tally) -> String {
    if tally.clients.is_empty() {
        return "No Kafka request was observed, so there is nothing to report.\n".to_owned();
    }
    let clients = counted(tally.clients.len(), "client");
    let stalls = stalls_and_waits(tally.total.stalls, tally.total.waits);
    if tally.rows.is_empty() && tally.total.waits > 0 {
        return format!("Observed {clients} and {stalls}.\n");
    }
    if tally.rows.is_empty() {
        return format!("Observed {clients}: no partition errors and no stalls.\n");
    }
    let mut rows: Vec<_> = tally.rows.iter().collect();
    rows.sort_unstable_by(|(a_key, a), (b_key, b)| b.stalled_ms.total_cmp(&a.stalled_ms).then(a_key.cmp(b_key)));
    let cells = rows.iter().take(MAX_ROWS).map(|((client, topic, partition), row)| {
        let overhead = row.figures.overheads.percentiles();
        let [p50, p99, max] = overhead
            .map_or(["-"; 3].map(String::from), |overhead| [overhead.p50, overhead.p99, overhead.max].map(span));
        let partition = partition.map_or("-".to_owned(), |partition| partition.to_string());
        let errors: u64 = row.figures.errors.values().sum();
        [
            client.name.client_id.to_string(),
            client.name.client_host.to_string(),
            topic.to_string(),
            partition,
            errors.to_string(),
            row.figures.stalls.to_string(),
            span(row.stalled_ms),
            p50,
            p99,
            max,
        ]
    });
    let table = table(
        ["CLIENT", "HOST", "TOPIC", "PARTITION", "ERRORS", "STALLS", "STALLED", "OVERHEAD p50", "p99", "max"],
        3,
        cells,
    );
    let rest = if rows.len() > MAX_ROWS {
        format!("... and {} with less stalled time.\n", counted(rows.len() - MAX_ROWS, "more row"))
    } else {
        String::new()
    };
    format!("Observed {clients} and {stalls}.\n{table}{rest}")
}
