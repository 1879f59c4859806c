//! Recent stalls and errors, the stalls that are open, and the runs that reported them.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::event::{
    Blame, Bound, Errors, Evidence, Name, OpenState, Origin, Outcome, Phases, Run, Stall, StallOpened, Timestamp,
};

const MAX_RUNS: usize = 10_000;
const MAX_OPEN: usize = 100_000;

pub struct Recorded {
    pub origin: Origin,
    pub stall: Stall,
    pub incident: Option<u64>,
}

pub struct Open {
    pub opened: StallOpened,
    pub incident: Option<u64>,
}

#[derive(Default)]
pub struct RunRecord {
    pub routes: Vec<String>,
    pub last_heard: Timestamp,
    pub open: HashMap<u64, Open>,
}

pub struct History {
    pub stalls: VecDeque<Recorded>,
    pub errors: VecDeque<(Name, Errors, Timestamp)>,
    pub runs: HashMap<Origin, RunRecord>,
    /// When the newest entry that had to make room happened.
    pub forgotten_until: Option<Timestamp>,
    /// How many stalls are open in each incident.
    open_in: HashMap<u64, usize>,
    open_count: usize,
    limit: usize,
}

impl History {
    pub fn new(limit: usize) -> Self {
        Self {
            stalls: VecDeque::new(),
            errors: VecDeque::new(),
            runs: HashMap::default(),
            forgotten_until: None,
            open_in: HashMap::default(),
            open_count: 0,
            limit,
        }
    }

    pub fn heard_from(&mut self, origin: &Origin, time: Timestamp) {
        if let Some(run) = self.runs.get_mut(origin) {
            run.last_heard = run.last_heard.max(time);
            return;
        }
        if self.runs.len() >= MAX_RUNS {
            self.runs.retain(|_, run| !run.open.is_empty());
        }
        self.runs.insert(origin.clone(), RunRecord { last_heard: time, ..RunRecord::default() });
    }

    /// A run that takes over another's listeners shows that one to be dead. Returns its stalls.
    pub fn run_started(&mut self, origin: &Origin, run: Run) -> Vec<(Origin, Stall)> {
        let is_replaced = |(other, record): &(&Origin, &RunRecord)| {
            other.instance == origin.instance
                && *other != origin
                && !record.open.is_empty()
                && record.routes.first().is_none_or(|route| run.routes.contains(route))
        };
        let replaced: Vec<Origin> = self.runs.iter().filter(is_replaced).map(|(other, _)| other.clone()).collect();
        self.runs.entry(origin.clone()).or_default().routes = run.routes;
        replaced.iter().flat_map(|other| self.run_stopped(other)).collect()
    }

    /// Returns the confirmed stalls that the run never saw end, timed to its last event.
    pub fn run_stopped(&mut self, origin: &Origin) -> Vec<(Origin, Stall)> {
        let Some(run) = self.runs.get(origin) else { return Vec::new() };
        let (last_heard, mut ids) = (run.last_heard, run.open.keys().copied().collect::<Vec<_>>());
        ids.sort_unstable();
        let confirmed = ids
            .into_iter()
            .filter_map(|id| self.ended(origin, id))
            .filter(|open| open.opened.state == OpenState::Confirmed);
        confirmed.map(|open| (origin.clone(), unfinished(&open.opened, last_heard))).collect()
    }

    pub fn opened(&mut self, origin: &Origin, opened: StallOpened, incident: Option<u64>) {
        self.ended(origin, opened.head.stall_id);
        if let Some(run) = self.runs.get_mut(origin).filter(|_| self.open_count < MAX_OPEN) {
            run.open.insert(opened.head.stall_id, Open { opened, incident });
            self.open_count += 1;
            incident.into_iter().for_each(|incident| *self.open_in.entry(incident).or_default() += 1);
        }
    }

    pub fn ended(&mut self, origin: &Origin, stall_id: u64) -> Option<Open> {
        let open = self.runs.get_mut(origin).filter(|_| self.open_count > 0)?.open.remove(&stall_id)?;
        self.open_count -= 1;
        if let Some(std::collections::hash_map::Entry::Occupied(mut count)) =
            open.incident.map(|incident| self.open_in.entry(incident))
        {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        Some(open)
    }

    pub fn redate(&mut self, origin: &Origin, millis: i64) {
        if let Some(run) = self.runs.get_mut(origin) {
            run.last_heard.redate(millis);
            run.open.values_mut().for_each(|open| open.opened.head.start.redate(millis));
        }
    }

    pub fn open_in(&self, incident: u64) -> usize {
        self.open_in.get(&incident).copied().unwrap_or(0)
    }

    pub fn open(&self) -> impl Iterator<Item = (&Origin, &Open)> {
        self.runs.iter().flat_map(|(origin, run)| run.open.values().map(move |open| (origin, open)))
    }

    pub fn stall(&mut self, origin: &Origin, stall: Stall, incident: Option<u64>) {
        if self.stalls.len() >= self.limit {
            self.forgotten_until = self.forgotten_until.max(self.stalls.pop_front().map(|oldest| oldest.stall.end()));
        }
        self.stalls.push_back(Recorded { origin: origin.clone(), stall, incident });
    }

    pub fn errors(&mut self, origin: &Origin, errors: Errors, time: Timestamp) {
        if self.errors.len() >= self.limit {
            self.forgotten_until = self.forgotten_until.max(self.errors.pop_front().map(|(.., time)| time));
        }
        self.errors.push_back((origin.instance.clone(), errors, time));
    }
}

/// An open stall as it stands at `until`. Its phases and blame are known only when it ends.
pub fn unfinished(opened: &StallOpened, until: Timestamp) -> Stall {
    let duration_ms = until.since(opened.head.start).as_millis() as f64;
    Stall {
        head: opened.head.clone(),
        to_broker: None,
        outcome: Outcome::Open,
        evidence: opened.evidence.unwrap_or(Evidence::Gap),
        bound: Bound::Estimate,
        failed_attempts: 0,
        records_delayed: None,
        duration_ms,
        baseline_ms: None,
        overhead_ms: None,
        phases_ms: Phases::default(),
        blame_ms: Blame { cluster: 0.0, client: 0.0, unknown: duration_ms },
        steps: Vec::new(),
    }
}
