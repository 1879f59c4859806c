//! Every client's pauses, up to a limit.

use foldhash::HashMap;

use super::ClientKey;
use crate::event::{Blame, Pause, Pauses, Role, Slice, Stall};

/// Twice as many are kept as stalls in the history, within these bounds.
const FEWEST_KEPT: usize = 2000;
const MOST_KEPT: usize = 20_000;
/// One in this many is kept for its length, however old.
const LONGEST_KEPT: usize = 20;

#[derive(Debug, Clone)]
pub struct PauseLog {
    pub by_client: HashMap<(ClientKey, Role), Pauses>,
    kept: usize,
    pub forgotten: usize,
    /// Past this the older half goes, apart from the longest.
    limit: usize,
}

impl Default for PauseLog {
    fn default() -> Self {
        Self::for_history_of(MOST_KEPT)
    }
}

impl PauseLog {
    pub fn for_history_of(stalls: usize) -> Self {
        let limit = stalls.saturating_mul(2).clamp(FEWEST_KEPT, MOST_KEPT);
        Self { by_client: HashMap::default(), kept: 0, forgotten: 0, limit }
    }

    pub fn add(&mut self, client: &ClientKey, stall: &Stall, forget: impl FnMut(&ClientKey, &Pause)) {
        let pauses = self.by_client.entry((client.clone(), stall.head.role)).or_default();
        self.kept -= pauses.0.len();
        pauses.add(Pause::of(stall.nanos(), stall));
        self.kept += pauses.0.len();
        if self.kept > self.limit {
            self.forget_older_half(forget);
        }
    }

    pub fn charge(&mut self, client: ClientKey, role: Role, slices: &[Slice]) {
        self.by_client.entry((client, role)).and_modify(|pauses| pauses.charge(slices));
    }

    pub fn total(&self) -> usize {
        self.kept + self.forgotten
    }

    /// Returns the time of its pauses.
    pub fn forget_client(&mut self, client: ClientKey) -> Blame {
        let mut blame = Blame::default();
        for pause in Role::ALL
            .iter()
            .filter_map(|role| self.by_client.remove(&(client.clone(), *role)))
            .flat_map(|pauses| pauses.0)
        {
            blame.add_span(&pause.span, &pause.slices);
            (self.kept, self.forgotten) = (self.kept - 1, self.forgotten + 1);
        }
        blame
    }

    fn forget_older_half(&mut self, mut forget: impl FnMut(&ClientKey, &Pause)) {
        let nth = |figure: fn(&Pause) -> i64, rank: usize| {
            let mut figures: Vec<i64> = self.by_client.values().flat_map(|pauses| &pauses.0).map(figure).collect();
            *figures.select_nth_unstable(rank).1
        };
        let (end, length) = (|pause: &Pause| pause.span.end, |pause: &Pause| pause.span.end - pause.span.start);
        let (old, short) = (nth(end, self.limit / 2), nth(length, self.limit - self.limit / LONGEST_KEPT));
        let before = std::mem::take(&mut self.kept);
        self.by_client.retain(|(client, _), pauses| {
            pauses
                .0
                .extract_if(.., |pause| end(pause) <= old && length(pause) <= short)
                .for_each(|pause| forget(client, &pause));
            pauses.0.shrink_to_fit();
            self.kept += pauses.0.len();
            !pauses.0.is_empty()
        });
        self.forgotten += before - self.kept;
    }
}
