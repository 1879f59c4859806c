//! Every client's pauses, up to a limit.

use super::counters::PauseCounters;
use super::pause::{Pause, Pauses};
use super::tally::ClientKey;
use crate::diagnose::tables::HashMap;
use crate::event::{Blame, Party, Role, Slice, Stall};

/// Twice as many are kept as stalls in the history, within these bounds.
const FEWEST_KEPT: usize = 2000;
const MOST_KEPT: usize = 20_000;
/// One in this many is kept for its length, however old.
const LONGEST_KEPT: usize = 20;

/// The sums of a client's pauses that are no longer kept.
#[derive(Debug, Default, Clone, Copy)]
pub struct Forgotten {
    pub pauses: usize,
    pub longest_ms: f64,
    /// Indexed by party.
    pub nanos: [i64; Party::ALL.len()],
}

impl Forgotten {
    pub fn add(&mut self, pause: &Pause) {
        let nanos = Party::shares(&pause.span, &pause.slices);
        self.absorb(Self { pauses: 1, longest_ms: pause.millis(), nanos });
    }

    pub fn absorb(&mut self, other: Self) {
        (self.pauses, self.longest_ms) = (self.pauses + other.pauses, self.longest_ms.max(other.longest_ms));
        self.nanos.iter_mut().zip(other.nanos).for_each(|(sum, nanos)| *sum = sum.saturating_add(nanos));
    }

    pub fn blame(&self) -> Blame {
        let mut blame = Blame::default();
        Party::ALL.iter().zip(self.nanos).for_each(|(party, nanos)| blame.add(*party, nanos));
        blame
    }
}

#[derive(Debug, Clone)]
pub struct PauseLog {
    pub by_client: HashMap<(ClientKey, Role), Pauses>,
    pub counters: HashMap<(ClientKey, Role), PauseCounters>,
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
        Self { by_client: HashMap::default(), counters: HashMap::default(), kept: 0, forgotten: 0, limit }
    }

    pub fn add(&mut self, client: &ClientKey, id: u64, stall: &Stall, forget: impl FnMut(&ClientKey, &Pause)) {
        let key = (client.clone(), stall.head.role);
        let (counters, pauses) =
            (self.counters.entry(key.clone()).or_default(), self.by_client.entry(key).or_default());
        self.kept -= pauses.0.len();
        counters.stalled_nanos = counters.stalled_nanos.saturating_add(pauses.add(Pause::of(id, stall.nanos(), stall)));
        self.kept += pauses.0.len();
        if self.kept > self.limit {
            self.forget_older_half(forget);
        }
    }

    pub fn charge(&mut self, client: ClientKey, role: Role, slices: &[Slice]) {
        self.by_client.entry((client, role)).and_modify(|pauses| pauses.charge(slices));
    }

    /// Whether the id has gone to a pause that the stall turned out to be no part of.
    pub fn is_taken(&self, client: ClientKey, id: u64, stall: &Stall) -> bool {
        let (span, pauses) = (stall.nanos(), self.by_client.get(&(client, stall.head.role)));
        let mut since = pauses.into_iter().flat_map(|pauses| pauses.0.iter().rev().take_while(|pause| pause.id >= id));
        since.any(|pause| pause.id == id && (pause.span.end < span.start || span.end < pause.span.start))
    }

    /// Brings the counters up to the time before which each client's pauses are `settled`.
    pub fn count(&mut self, now: i64, settled: impl Fn(&(ClientKey, Role)) -> i64) {
        for (key, pauses) in &mut self.by_client {
            let Some(counters) = self.counters.get_mut(key) else { continue };
            let settled = settled(key);
            for pause in &mut pauses.0 {
                // One that is still to come is from before the clock was set back.
                counters.count(pause, if pause.span.start > now { i64::MAX } else { settled });
            }
        }
    }

    pub fn total(&self) -> usize {
        self.kept + self.forgotten
    }

    pub fn forget_client(&mut self, client: ClientKey) -> Forgotten {
        let mut sums = Forgotten::default();
        Role::ALL.iter().for_each(|role| drop(self.counters.remove(&(client.clone(), *role))));
        for pause in Role::ALL
            .iter()
            .filter_map(|role| self.by_client.remove(&(client.clone(), *role)))
            .flat_map(|pauses| pauses.0)
        {
            sums.add(&pause);
            (self.kept, self.forgotten) = (self.kept - 1, self.forgotten + 1);
        }
        sums
    }

    fn forget_older_half(&mut self, mut forget: impl FnMut(&ClientKey, &Pause)) {
        let nth = |figure: fn(&Pause) -> i64, rank: usize| {
            let mut figures: Vec<i64> = self.by_client.values().flat_map(|pauses| &pauses.0).map(figure).collect();
            *figures.select_nth_unstable(rank).1
        };
        let (end, length) = (|pause: &Pause| pause.span.end, |pause: &Pause| pause.span.end - pause.span.start);
        let (old, short) = (nth(end, self.limit / 2), nth(length, self.limit - self.limit / LONGEST_KEPT));
        let before = std::mem::take(&mut self.kept);
        self.by_client.retain(|key, pauses| {
            let counters = self.counters.entry(key.clone()).or_default();
            for mut pause in pauses.0.extract_if(.., |pause| end(pause) <= old && length(pause) <= short) {
                counters.count(&mut pause, i64::MAX);
                forget(&key.0, &pause);
            }
            pauses.0.shrink_to_fit();
            self.kept += pauses.0.len();
            !pauses.0.is_empty()
        });
        self.forgotten += before - self.kept;
    }
}
