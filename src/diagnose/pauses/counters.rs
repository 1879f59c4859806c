//! What the metrics hold of one client's pauses in one role. A moment is counted once, when its charge is final.

use std::collections::BTreeMap;
use std::time::Duration;

use super::pause::{Counted, Pause};
use crate::event::{Outcome, Reason};
use crate::stats::Histogram;

#[derive(Debug, Default, Clone)]
pub struct PauseCounters {
    /// The length of all its pauses, which grows as each stall ends.
    pub stalled_nanos: i64,
    pub charged_nanos: BTreeMap<Reason, i64>,
    pub outcomes: BTreeMap<Outcome, u64>,
    pub durations: Histogram,
}

impl PauseCounters {
    /// Takes in what is new of the pause before `settled`. Returns whether the pause itself was counted just now.
    pub(super) fn count(&mut self, pause: &mut Pause, settled: i64) -> bool {
        let (Counted::ChargesUntil(from) | Counted::Whole(from)) = pause.counted else { return false };
        let until = settled.min(pause.span.end).max(from);
        for slice in pause.slices.iter().filter(|slice| slice.end.min(until) > slice.start.max(from)) {
            *self.charged_nanos.entry(slice.why.reason).or_default() += slice.end.min(until) - slice.start.max(from);
        }
        let is_new = matches!(pause.counted, Counted::ChargesUntil(_));
        if is_new && settled <= pause.span.end {
            pause.counted = Counted::ChargesUntil(until);
            return false;
        }
        if is_new {
            *self.outcomes.entry(pause.outcome).or_default() += 1;
            self.durations.record(Duration::from_nanos(pause.span.end.abs_diff(pause.span.start)));
        }
        pause.counted = Counted::Whole(until);
        is_new
    }
}
