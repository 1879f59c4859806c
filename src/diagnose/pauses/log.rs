//! Every client's pauses, up to a limit.

use super::counters::PauseCounters;
use super::pause::{Counted, Pause, Pauses};
use super::tally::ClientKey;
use crate::diagnose::tables::HashMap;
use crate::event::{Blame, Name, Party, Role, Slice, Stall};

/// Twice as many are kept as stalls in the history, within these bounds.
const FEWEST_KEPT: usize = 2000;
const MOST_KEPT: usize = 20_000;
/// One in this many is kept for its length, however old.
const LONGEST_KEPT: usize = 20;
/// Each scrape forgets the counters of clients that have gone. This is for when none comes.
const MAX_COUNTERS: usize = 40_000;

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

/// The pauses that have been counted since they were last taken.
#[derive(Debug, Default, Clone)]
pub struct NewlyCounted {
    pub pauses: Vec<((ClientKey, Role), Pause)>,
    /// How many more there were, each counted with its charges.
    pub overflow: usize,
}

/// Counts what is new of a pause, and keeps a copy once it is whole, if copies are taken.
fn count(
    counters: &mut PauseCounters,
    copies: &mut Option<NewlyCounted>,
    whose: &(ClientKey, Role),
    pause: &mut Pause,
    settled: i64,
) {
    match (counters.count(pause, settled), copies) {
        (true, Some(copies)) if copies.pauses.len() < MOST_KEPT => copies.pauses.push((whose.clone(), pause.clone())),
        (true, Some(copies)) => copies.overflow += 1 + pause.slices.charges(&pause.span).len(),
        _ => {}
    }
}

#[derive(Debug, Clone)]
pub struct PauseLog {
    /// `None` until they are first taken.
    pub newly_counted: Option<NewlyCounted>,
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
        Self {
            newly_counted: None,
            by_client: HashMap::default(),
            counters: HashMap::default(),
            kept: 0,
            forgotten: 0,
            limit,
        }
    }

    pub fn add(&mut self, client: &ClientKey, id: u64, stall: &Stall, mut forget: impl FnMut(&ClientKey, &Pause)) {
        let (key, span) = ((client.clone(), stall.head.role), stall.nanos());
        if self.counters.len() >= MAX_COUNTERS {
            self.counters.retain(|key, _| self.by_client.contains_key(key));
        }
        let (counters, pauses) =
            (self.counters.entry(key.clone()).or_default(), self.by_client.entry(key).or_default());
        self.kept -= pauses.0.len();
        let touching = pauses.touching(&span);
        for in_the_way in pauses.0.extract_if(touching, |pause| matches!(pause.counted, Counted::BeforeClockStep)) {
            forget(client, &in_the_way);
            self.forgotten += 1;
        }
        counters.stalled_nanos = counters.stalled_nanos.saturating_add(pauses.add(Pause::of(id, span, stall)));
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
    pub fn count(&mut self, settled: impl Fn(&(ClientKey, Role)) -> i64) {
        for (key, pauses) in &mut self.by_client {
            let Some(counters) = self.counters.get_mut(key) else { continue };
            let settled = settled(key);
            pauses.0.iter_mut().for_each(|pause| count(counters, &mut self.newly_counted, key, pause, settled));
        }
    }

    /// The instance's clock was set by `nanos`. A pause that an open stall will join moves with that stall, which began
    /// at `open_since` by the old clock. The others are over.
    pub fn redate(&mut self, instance: &Name, nanos: i64, open_since: impl Fn(&(ClientKey, Role)) -> Option<i64>) {
        for (key, pauses) in self.by_client.iter_mut().filter(|((client, _), _)| client.instance == *instance) {
            let (counters, since) = (self.counters.entry(key.clone()).or_default(), open_since(key));
            let goes_on = |pause: &mut Pause| {
                !matches!(pause.counted, Counted::BeforeClockStep) && since.is_some_and(|since| since <= pause.span.end)
            };
            let going_on = Vec::from_iter(pauses.0.extract_if(.., goes_on).map(|pause| pause.redated(nanos)));
            for pause in pauses.0.iter_mut().filter(|_| nanos < 0) {
                count(counters, &mut self.newly_counted, key, pause, i64::MAX);
                pause.counted = Counted::BeforeClockStep;
            }
            pauses.0.extend(going_on);
            pauses.0.sort_by_key(|pause| pause.span.start);
        }
    }

    pub fn total(&self) -> usize {
        self.kept + self.forgotten
    }

    pub fn forget_client(&mut self, client: ClientKey) -> Forgotten {
        let mut sums = Forgotten::default();
        for key in Role::ALL.iter().map(|role| (client.clone(), *role)) {
            for mut pause in self.by_client.remove(&key).into_iter().flat_map(|pauses| pauses.0) {
                if let Some(counters) = self.counters.get_mut(&key) {
                    count(counters, &mut self.newly_counted, &key, &mut pause, i64::MAX);
                }
                sums.add(&pause);
                (self.kept, self.forgotten) = (self.kept - 1, self.forgotten + 1);
            }
        }
        sums
    }

    fn forget_older_half(&mut self, forget: impl FnMut(&ClientKey, &Pause)) {
        let nth = |figure: fn(&Pause) -> i64, rank: usize| {
            let mut figures: Vec<i64> = self.by_client.values().flat_map(|pauses| &pauses.0).map(figure).collect();
            *figures.select_nth_unstable(rank).1
        };
        let (end, length) = (|pause: &Pause| pause.span.end, |pause: &Pause| pause.span.end - pause.span.start);
        let (old, short) = (nth(end, self.limit / 2), nth(length, self.limit - self.limit / LONGEST_KEPT));
        self.forget(|pause| end(pause) <= old && length(pause) <= short, forget);
    }

    pub fn forget(&mut self, chosen: impl Fn(&Pause) -> bool, mut forget: impl FnMut(&ClientKey, &Pause)) {
        let before = std::mem::take(&mut self.kept);
        self.by_client.retain(|key, pauses| {
            let counters = self.counters.entry(key.clone()).or_default();
            for mut pause in pauses.0.extract_if(.., |pause| chosen(pause)) {
                count(counters, &mut self.newly_counted, key, &mut pause, i64::MAX);
                forget(&key.0, &pause);
            }
            pauses.0.shrink_to_fit();
            self.kept += pauses.0.len();
            !pauses.0.is_empty()
        });
        self.by_client.shrink_to_fit();
        self.forgotten += before - self.kept;
    }
}
