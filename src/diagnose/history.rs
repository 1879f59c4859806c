//! Recent stalls and errors, the stalls that are open, and the runs that reported them.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;

use crate::event::{
    Blame, Body, Bound, CAPTURE_ROUTE, ClientName, Errors, Evidence, Name, Origin, Outcome, Phases, RecordsAtRisk, Run,
    SignKind, Slices, Stall, StallOpened, StillOpen, Timestamp,
};

const MAX_RUNS: usize = 10_000;
/// Above the three budgets of `--max-open-stalls` at its default.
const MAX_OPEN: usize = 200_000;
const MAX_WAITS: usize = 256;
const SILENCE: Duration = Duration::from_secs(1);

pub struct Recorded {
    pub origin: Origin,
    pub stall: Stall,
    pub incident: Option<u64>,
    pub arrived: Timestamp,
    /// Its charges, once they are final.
    pub slices: Slices,
}

pub struct Open {
    pub opened: StallOpened,
    pub incident: Option<u64>,
}

#[derive(Default)]
pub struct RunRecord {
    pub routes: Vec<String>,
    pub writes_exchanges: bool,
    pub last_heard: Timestamp,
    pub open: HashMap<u64, Open>,
    past_recap: bool,
    before_silence: Timestamp,
    /// Since when each client has had a stall that was written as open.
    left_open: HashMap<ClientName, Timestamp>,
}

pub struct History {
    pub stalls: VecDeque<Recorded>,
    /// How many of the newest stalls are still waiting for their faults to become clear.
    pub uncharged: usize,
    /// The latest of those that were on a coordinator, a login or a topic, each with its sidecar.
    waits: VecDeque<(Name, Stall)>,
    pub errors: VecDeque<(Name, Errors, Timestamp)>,
    pub risks: VecDeque<(Name, RecordsAtRisk, Timestamp)>,
    pub runs: HashMap<Origin, RunRecord>,
    /// When the newest entry that had to make room happened.
    pub forgotten_until: Option<Timestamp>,
    /// How many stalls are open in each incident.
    open_in: HashMap<u64, usize>,
    open_count: usize,
    /// A report of many partitions' errors counts toward the limit once for each.
    error_rows: usize,
    limit: usize,
}

impl History {
    pub fn new(limit: usize) -> Self {
        Self {
            stalls: VecDeque::new(),
            uncharged: 0,
            waits: VecDeque::new(),
            errors: VecDeque::new(),
            risks: VecDeque::new(),
            runs: HashMap::default(),
            forgotten_until: None,
            open_in: HashMap::default(),
            open_count: 0,
            error_rows: 0,
            limit,
        }
    }

    /// Whether the run's own events have already said what a recap says.
    pub fn knows(&self, origin: &Origin, recap: &Body) -> bool {
        self.runs.get(origin).is_some_and(|run| match recap {
            Body::StallOpened(opened) => run.open.contains_key(&opened.head.stall_id),
            _ => run.past_recap,
        })
    }

    /// Returns the time of the last event before the run's latest silence. Events that it reports
    /// as lost may date from then.
    pub fn heard_from(&mut self, origin: &Origin, time: Timestamp, recap: bool) -> Timestamp {
        if let Some(run) = self.runs.get_mut(origin) {
            if time.since(run.last_heard) > SILENCE {
                run.before_silence = run.last_heard;
            }
            (run.last_heard, run.past_recap) = (run.last_heard.max(time), run.past_recap || !recap);
            return run.before_silence;
        }
        if self.runs.len() >= MAX_RUNS {
            self.runs.retain(|_, run| !run.open.is_empty());
        }
        self.runs.insert(origin.clone(), RunRecord { last_heard: time, past_recap: !recap, ..RunRecord::default() });
        Timestamp::default()
    }

    /// A run that takes over another's listeners shows that one to be dead. Returns those.
    pub fn run_started(&mut self, origin: &Origin, run: Run) -> Vec<Origin> {
        let is_replaced = |(other, record): &(&Origin, &RunRecord)| {
            other.instance == origin.instance
                && *other != origin
                && !record.open.is_empty()
                && record.routes.first().is_none_or(|route| run.routes.contains(route))
        };
        let replaced = self.runs.iter().filter(is_replaced).map(|(other, _)| other.clone()).collect();
        let record = self.runs.entry(origin.clone()).or_default();
        (record.routes, record.writes_exchanges) = (run.routes, run.exchanges);
        replaced
    }

    /// Returns the stalls that the run never saw end, timed to its last event. Those that were only
    /// suspected are upper bounds.
    pub fn run_stopped(&mut self, origin: &Origin) -> Vec<Stall> {
        let Some(run) = self.runs.get(origin) else { return Vec::new() };
        let (last_heard, mut ids) = (run.last_heard, run.open.keys().copied().collect::<Vec<_>>());
        ids.sort_unstable();
        ids.into_iter()
            .filter_map(|id| self.ended(origin, id))
            .map(|open| unfinished(&open.opened, last_heard))
            .collect()
    }

    /// Each client that had a stall open when the run ended, and for how long.
    pub fn take_unresolved(&mut self, origin: &Origin) -> Vec<(ClientName, f64)> {
        let Some(run) = self.runs.get_mut(origin) else { return Vec::new() };
        run.left_open.drain().map(|(client, since)| (client, run.last_heard.since(since).as_millis() as f64)).collect()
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

    /// The others have ended, and the events that said so were lost.
    pub fn keep_open(&mut self, origin: &Origin, roll: &StillOpen) {
        let open = self.runs.get(origin).into_iter().flat_map(|run| run.open.keys().copied());
        for stall_id in Vec::from_iter(open.filter(|id| roll.rules_out(*id))) {
            self.ended(origin, stall_id);
        }
    }

    pub fn redate(&mut self, origin: &Origin, millis: i64) {
        if let Some(run) = self.runs.get_mut(origin) {
            run.last_heard.redate(millis);
            run.open.values_mut().for_each(|open| open.opened.head.start.redate(millis));
        }
    }

    /// The waits that can have kept a partition's stall from ending.
    pub fn waits_during(&self, instance: &Name, stall: &Stall) -> impl Iterator<Item = &Stall> {
        let (head, end) = (&stall.head, stall.end());
        let is_beside = move |(sidecar, wait): &&(Name, Stall)| {
            !head.is_wait()
                && wait.head.start < end
                && head.start < wait.end()
                && (sidecar, &wait.head.client, wait.head.role) == (instance, &head.client, head.role)
        };
        self.waits.iter().filter(is_beside).map(|(_, wait)| wait)
    }

    pub fn writes_exchanges(&self, origin: &Origin) -> bool {
        self.runs.get(origin).is_some_and(|run| run.writes_exchanges)
    }

    pub fn is_capture(&self, origin: &Origin) -> bool {
        self.runs.get(origin).is_some_and(|run| run.routes.iter().any(|route| route.starts_with(CAPTURE_ROUTE)))
    }

    /// Where a run's sign against a client is in doubt, that client's stalls tell the rest once they end.
    pub fn can_vouch_for(&self, origin: &Origin, sign: SignKind) -> bool {
        match sign {
            // The first release counted time in which the client was waiting for an answer.
            SignKind::NeverRefreshed => self.writes_exchanges(origin),
            // A capture does not show a lookup that fails.
            SignKind::StillWaiting => !self.is_capture(origin),
            _ => true,
        }
    }

    pub fn is_full(&self) -> bool {
        self.uncharged >= self.limit
    }

    /// Oldest first.
    pub fn uncharged(&self) -> impl Iterator<Item = &Recorded> {
        self.stalls.range(self.stalls.len().saturating_sub(self.uncharged)..)
    }

    /// When the run before this one on the same sidecar was last heard of.
    pub fn predecessor(&self, origin: &Origin, run: &Run) -> Option<Timestamp> {
        let earlier = self.runs.iter().filter(|(other, record)| {
            other.instance == origin.instance
                && *other != origin
                && record.routes.first().is_some_and(|route| run.routes.contains(route))
        });
        earlier.map(|(_, record)| record.last_heard).max()
    }

    pub fn open_in(&self, incident: u64) -> usize {
        self.open_in.get(&incident).copied().unwrap_or(0)
    }

    pub fn open(&self) -> impl Iterator<Item = (&Origin, &Open)> {
        self.runs.iter().flat_map(|(origin, run)| run.open.values().map(move |open| (origin, open)))
    }

    pub fn stall(&mut self, origin: &Origin, stall: Stall, incident: Option<u64>, arrived: Timestamp) {
        if stall.outcome == Outcome::Open
            && !stall.spans_rebalance()
            && let Some(run) = self.runs.get_mut(origin).filter(|run| run.left_open.len() < MAX_OPEN)
        {
            let since = run.left_open.entry(stall.head.client.clone()).or_insert(stall.head.start);
            *since = stall.head.start.min(*since);
        }
        if self.stalls.len() >= self.limit {
            self.forgotten_until = self.forgotten_until.max(self.stalls.pop_front().map(|oldest| oldest.stall.end()));
        }
        if stall.head.is_wait() {
            self.waits.drain(..(self.waits.len() + 1).saturating_sub(MAX_WAITS));
            self.waits.push_back((origin.instance.clone(), stall.clone()));
        }
        self.stalls.push_back(Recorded { origin: origin.clone(), stall, incident, arrived, slices: Slices::default() });
        self.uncharged += 1;
    }

    pub fn at_risk(&mut self, origin: &Origin, at_risk: RecordsAtRisk, time: Timestamp) {
        if self.risks.len() >= self.limit {
            self.forgotten_until = self.forgotten_until.max(self.risks.pop_front().map(|(.., time)| time));
        }
        self.risks.push_back((origin.instance.clone(), at_risk, time));
    }

    pub fn errors(&mut self, origin: &Origin, errors: Errors, time: Timestamp) {
        self.error_rows += errors.rows().count();
        while self.error_rows > self.limit
            && let Some((_, oldest, time)) = self.errors.pop_front()
        {
            self.error_rows -= oldest.rows().count();
            self.forgotten_until = self.forgotten_until.max(Some(time));
        }
        self.errors.push_back((origin.instance.clone(), errors, time));
    }
}

/// An open stall as it stands at `until`. Its phases are known only when it ends.
pub fn unfinished(opened: &StallOpened, until: Timestamp) -> Stall {
    let duration_ms = until.since(opened.head.start).as_millis() as f64;
    Stall {
        head: opened.head.clone(),
        to_broker: None,
        outcome: Outcome::Open,
        evidence: opened.evidence.unwrap_or(Evidence::Gap),
        bound: if opened.evidence.is_some() { Bound::Estimate } else { Bound::Upper },
        failed_attempts: 0,
        records_delayed: None,
        records_unacknowledged: None,
        unresolved_ms: None,
        duration_ms,
        baseline_ms: None,
        overhead_ms: None,
        phases_ms: Phases::default(),
        blame_ms: Blame { cluster: 0.0, client: 0.0, unknown: duration_ms },
        steps: opened.steps.clone(),
    }
}
