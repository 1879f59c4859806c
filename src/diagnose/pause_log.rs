//! Every client's pauses, up to a limit.

use foldhash::HashMap;

use super::ClientKey;
use crate::event::{Pause, Pauses, Role, Slice, Stall};

/// Past this the older half goes, apart from the longest.
const MAX_PAUSES: usize = 20_000;
const LONGEST_KEPT: usize = 1000;

#[derive(Debug, Default, Clone)]
pub struct PauseLog {
    pub by_client: HashMap<(ClientKey, Role), Pauses>,
    kept: usize,
    pub forgotten: usize,
}

impl PauseLog {
    pub fn add(&mut self, client: &ClientKey, stall: &Stall) {
        let pauses = self.by_client.entry((client.clone(), stall.head.role)).or_default();
        self.kept -= pauses.0.len();
        pauses.add(Pause::of(stall.nanos(), stall));
        self.kept += pauses.0.len();
        if self.kept > MAX_PAUSES {
            self.forget_older_half();
        }
    }

    pub fn charge(&mut self, client: ClientKey, role: Role, slices: &[Slice]) {
        self.by_client.entry((client, role)).and_modify(|pauses| pauses.charge(slices));
    }

    pub fn total(&self) -> usize {
        self.kept + self.forgotten
    }

    fn forget_older_half(&mut self) {
        let nth = |figure: fn(&Pause) -> i64, rank: usize| {
            let mut figures: Vec<i64> = self.by_client.values().flat_map(|pauses| &pauses.0).map(figure).collect();
            *figures.select_nth_unstable(rank).1
        };
        let (end, length) = (|pause: &Pause| pause.span.end, |pause: &Pause| pause.span.end - pause.span.start);
        let (old, short) = (nth(end, MAX_PAUSES / 2), nth(length, MAX_PAUSES - LONGEST_KEPT));
        let before = std::mem::take(&mut self.kept);
        self.by_client.retain(|_, pauses| {
            pauses.0.retain(|pause| end(pause) > old || length(pause) > short);
            pauses.0.shrink_to_fit();
            self.kept += pauses.0.len();
            !pauses.0.is_empty()
        });
        self.forgotten += before - self.kept;
    }
}
