//! Feeds events to the diagnosis as they came, and takes its status on the way. The proxy runs the same code over the
//! same events, so this is what `status` said, and a later diagnosis can be asked about an old run.

use leaderlens::internals::{Diagnosis, Event, Filter, Origin, Thresholds, Timestamp};
use serde_json::{Value, json};

const STATUS_EVERY_MS: i64 = 3000;
/// Open ones come first, and a merged view has one or two for each app.
const LIVE_PAUSES: usize = 32;

pub type Log = Vec<(Origin, Event)>;

#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    Live,
    Final,
}

/// `see` gets the time in microseconds, and the summary, faults, findings and pauses.
pub fn replay(logs: &[&Log], mut see: impl FnMut(Moment, i64, &Value)) {
    // A stall is dated by its end, and can be written later.
    let mut events: Vec<(i64, &(Origin, Event))> = Vec::new();
    for log in logs {
        events.extend(log.iter().scan(0, |latest, entry| {
            *latest = entry.1.time.0.max(*latest);
            Some((*latest, entry))
        }));
    }
    events.sort_by_key(|(written, _)| *written);
    let (mut diagnosis, everything) = (Diagnosis::new(Thresholds::default(), Filter::default()), Filter::default());
    let mut look = |diagnosis: &Diagnosis, moment, pauses: usize| {
        let all = diagnosis.view(&everything, usize::MAX);
        let pauses = diagnosis.view(&everything, pauses).pauses().items;
        let status = json!({"summary": all.summary(), "faults": all.faults().items, "findings": all.findings().items, "pauses": pauses});
        see(moment, diagnosis.now().0 * 1000, &status);
    };
    let mut next = events.first().map_or(0, |(written, _)| *written) + STATUS_EVERY_MS;
    for (written, (origin, event)) in events {
        while next < written {
            diagnosis.advance(Timestamp(next));
            look(&diagnosis, Moment::Live, LIVE_PAUSES);
            next += STATUS_EVERY_MS;
        }
        diagnosis.feed(origin, event);
    }
    diagnosis.conclude();
    look(&diagnosis, Moment::Final, usize::MAX);
}
