//! Recent stalls and errors, the stalls that are open, and the runs that reported them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crate::diagnose::tables::HashMap;
use crate::event::{
    Blame, Body, Bound, Cause, ClientName, Errors, Evidence, Name, Origin, Outcome, Phases, RecordsAtRisk, Role, Run,
    Sighting, SignKind, Slice, Stall, StallOpened, StillOpen, Timestamp,
};
use crate::wire::BrokerId;

const MAX_SIGHTINGS: usize = 4096;
const MAX_RUNS: usize = 10_000;
/// Above the three budgets of `--max-open-stalls` at its default.
const MAX_OPEN: usize = 200_000;
const MAX_WAITS: usize = 256;
const SILENCE: Duration = Duration::from_secs(1);

pub struct Recorded {
    pub origin: Origin,
    pub stall: Stall,
    pub incident: Option<u64>,
    pub pause_id: u64,
    pub arrived: Timestamp,
    /// Its charges, once they are final.
    pub slices: Arc<[Slice]>,
}

pub struct Open {
    pub opened: StallOpened,
    pub incident: Option<u64>,
    pub pause_id: u64,
}

#[derive(Default)]
pub struct RunRecord {
    pub run: Run,
    pub first_heard: Timestamp,
    pub last_heard: Timestamp,
    pub open: BTreeMap<u64, Box<Open>>,
    /// Its witness's latest word on each matter.
    pub sightings: BTreeMap<(&'static str, Option<BrokerId>), Sighting>,
    /// The id of each pause that is open, and how many open stalls it has.
    pauses: HashMap<(ClientName, Role), (u64, usize)>,
    /// What it had open when it seemed to have been killed.
    pub set_aside: Vec<Open>,
    /// When another run began under its name and on its listeners.
    succeeded_at: Option<Timestamp>,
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
    newest_pause: u64,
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
            newest_pause: 0,
            limit,
        }
    }

    /// Whether the run's own events have already said what a recap says.
    pub fn knows(&self, origin: &Origin, recap: &Body) -> bool {
        self.runs.get(origin).is_some_and(|run| match recap {
            Body::StallOpened(opened) => run.open.contains_key(&opened.head.stall_id),
            Body::Finding(_) => false,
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
            let (before_silence, set_aside) = (run.before_silence, std::mem::take(&mut run.set_aside));
            set_aside.into_iter().for_each(|open| self.insert(origin, open));
            return before_silence;
        }
        if self.runs.len() >= MAX_RUNS {
            self.runs.retain(|_, run| !run.open.is_empty() || !run.set_aside.is_empty());
        }
        self.runs.insert(
            origin.clone(),
            RunRecord { first_heard: time, last_heard: time, past_recap: !recap, ..RunRecord::default() },
        );
        Timestamp::default()
    }

    /// Returns the runs that had its name and its listeners, and when each was last heard of. It has taken over
    /// from them, unless it is only another pod that was given the same name.
    pub fn run_started(&mut self, origin: &Origin, run: Run, time: Timestamp) -> Vec<(Origin, Timestamp)> {
        let mut earlier = Vec::new();
        for (other, record) in self.runs.iter_mut().filter(|(other, _)| other.instance == origin.instance) {
            if other != origin && record.run.routes.first().is_none_or(|route| run.routes.contains(route)) {
                record.succeeded_at = Some(time);
                earlier.push((other.clone(), record.last_heard));
            }
        }
        self.runs.entry(origin.clone()).or_default().run = run;
        earlier
    }

    /// Whether it has only now been heard of after a run that seemed to have taken over from it.
    pub fn outlives_successor(&mut self, origin: &Origin, time: Timestamp) -> bool {
        let succeeded_at = self.runs.get_mut(origin).map(|run| &mut run.succeeded_at);
        succeeded_at.is_some_and(|at| at.take_if(|at| time.since(*at) > SILENCE).is_some())
    }

    /// Its stalls are no longer open, until it is heard of again.
    pub fn set_aside(&mut self, origin: &Origin) {
        let ids = Vec::from_iter(self.runs.get(origin).into_iter().flat_map(|run| run.open.keys().copied()));
        let open = Vec::from_iter(ids.into_iter().filter_map(|id| self.ended(origin, id)));
        self.runs.entry(origin.clone()).and_modify(|run| run.set_aside.extend(open));
    }

    /// Those that are `chosen`, and have said nothing in that time before the latest word of any.
    pub fn silent_runs(&self, silence: Duration, chosen: impl Fn(&RunRecord) -> bool) -> Vec<Origin> {
        let latest = self.runs.values().map(|run| run.last_heard).max().unwrap_or_default();
        let silent = self.runs.iter().filter(|(_, run)| chosen(run) && latest.since(run.last_heard) >= silence);
        silent.map(|(origin, _)| origin.clone()).collect()
    }

    /// They rise with the time, so that one does not come to mean another pause after a restart.
    pub fn new_pause_id(&mut self, now: Timestamp) -> u64 {
        self.newest_pause = (self.newest_pause + 1).max(now.0.try_into().unwrap_or(0));
        self.newest_pause
    }

    /// Returns the stalls that the run never saw end, oldest first.
    pub fn run_stopped(&mut self, origin: &Origin) -> Vec<Open> {
        self.set_aside(origin);
        let mut open = self.runs.get_mut(origin).map(|run| std::mem::take(&mut run.set_aside)).unwrap_or_default();
        open.sort_unstable_by_key(|open| open.opened.head.stall_id);
        open
    }

    /// Each client that had a stall open when the run ended, and for how long.
    pub fn take_unresolved(&mut self, origin: &Origin) -> Vec<(ClientName, f64)> {
        let Some(run) = self.runs.get_mut(origin) else { return Vec::new() };
        run.left_open.drain().map(|(client, since)| (client, run.last_heard.since(since).as_millis() as f64)).collect()
    }

    pub fn opened(&mut self, origin: &Origin, opened: StallOpened, incident: Option<u64>, now: Timestamp) {
        let whose = (opened.head.client.clone(), opened.head.role);
        let lasting = self.runs.get(origin).and_then(|run| run.pauses.get(&whose)).map(|(id, _)| *id);
        let pause_id = lasting.unwrap_or_else(|| self.new_pause_id(now));
        self.ended(origin, opened.head.stall_id);
        self.insert(origin, Open { opened, incident, pause_id });
    }

    fn insert(&mut self, origin: &Origin, mut open: Open) {
        if let Some(run) = self.runs.get_mut(origin).filter(|_| self.open_count < MAX_OPEN) {
            if let Some((_, before)) = run.open.range(..open.opened.head.stall_id).next_back() {
                open.opened.share_with(&before.opened);
            }
            let head = &open.opened.head;
            run.pauses.entry((head.client.clone(), head.role)).or_insert((open.pause_id, 0)).1 += 1;
            open.incident.into_iter().for_each(|incident| *self.open_in.entry(incident).or_default() += 1);
            run.open.insert(head.stall_id, Box::new(open));
            self.open_count += 1;
        }
    }

    pub fn ended(&mut self, origin: &Origin, stall_id: u64) -> Option<Open> {
        let run = self.runs.get_mut(origin).filter(|_| self.open_count > 0)?;
        let open = run.open.remove(&stall_id)?;
        self.open_count -= 1;
        let whose = (open.opened.head.client.clone(), open.opened.head.role);
        match run.pauses.get_mut(&whose) {
            Some((_, stalls @ 2..)) => *stalls -= 1,
            _ => _ = run.pauses.remove(&whose),
        }
        if let Some(std::collections::hash_map::Entry::Occupied(mut count)) =
            open.incident.map(|incident| self.open_in.entry(incident))
        {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        Some(*open)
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

    pub fn sighted(&mut self, origin: &Origin, sighting: &Sighting) {
        let matter = match sighting {
            Sighting::Listing { broker, .. } => ("listing", Some(*broker)),
            Sighting::Reach { broker, .. } => ("reach", Some(*broker)),
            Sighting::Quorum { .. } => ("quorum's leader", None),
            Sighting::Unavailable { source, .. } => (source.label(), None),
            _ => return,
        };
        let Some(RunRecord { sightings, .. }) = self.runs.get_mut(origin) else { return };
        if sightings.len() < MAX_SIGHTINGS || sightings.contains_key(&matter) {
            sightings.insert(matter, sighting.clone());
        }
    }

    pub fn writes_exchanges(&self, origin: &Origin) -> bool {
        self.runs.get(origin).is_some_and(|record| record.run.exchanges)
    }

    pub fn is_capture(&self, origin: &Origin) -> bool {
        self.runs.get(origin).is_some_and(|record| record.run.is_capture())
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

    /// Makes these the final charges of that many of the oldest that had none.
    pub fn charge(&mut self, count: usize, slices: &[Slice]) {
        let (first, slices) = (self.stalls.len().saturating_sub(self.uncharged), Arc::<[Slice]>::from(slices));
        self.stalls.range_mut(first..).take(count).for_each(|recorded| recorded.slices = Arc::clone(&slices));
        self.uncharged -= count;
    }

    pub fn open_in(&self, incident: u64) -> usize {
        self.open_in.get(&incident).copied().unwrap_or(0)
    }

    pub fn open(&self) -> impl Iterator<Item = (&Origin, &Open)> {
        self.runs.iter().flat_map(|(origin, run)| run.open.values().map(move |open| (origin, &**open)))
    }

    pub fn stall(
        &mut self,
        origin: &Origin,
        mut stall: Stall,
        incident: Option<u64>,
        pause_id: u64,
        arrived: Timestamp,
    ) {
        if stall.outcome == Outcome::Open
            && !stall.spans_rebalance()
            && let Some(run) = self.runs.get_mut(origin).filter(|run| run.left_open.len() < MAX_OPEN)
        {
            let since = run.left_open.entry(stall.head.client.clone()).or_insert(stall.head.start);
            *since = stall.head.start.min(*since);
        }
        if self.stalls.len() >= self.limit {
            self.forgotten_until = self.forgotten_until.max(self.stalls.pop_front().map(|oldest| oldest.stall.end()));
            // A ring goes round all its room, and so would keep the spare part resident too.
            self.stalls.shrink_to(self.limit);
        }
        if let Some(before) = self.stalls.back() {
            stall.share_with(&before.stall);
        }
        if stall.head.is_wait() {
            self.waits.drain(..(self.waits.len() + 1).saturating_sub(MAX_WAITS));
            self.waits.push_back((origin.instance.clone(), stall.clone()));
        }
        self.stalls.push_back(Recorded {
            origin: origin.clone(),
            stall,
            incident,
            pause_id,
            arrived,
            slices: Arc::default(),
        });
        self.uncharged += 1;
    }

    pub fn forget_before(&mut self, horizon: Timestamp) {
        let charged = self.stalls.len() - self.uncharged.min(self.stalls.len());
        let old = self.stalls.iter().take(charged).take_while(|recorded| recorded.arrived < horizon).count();
        let stalls = self.stalls.drain(..old).map(|recorded| recorded.stall.end()).max();
        let errors = self.errors.drain(..self.errors.partition_point(|(.., time)| *time < horizon));
        let errors =
            errors.inspect(|(_, errors, _)| self.error_rows -= errors.rows().count()).map(|(.., time)| time).max();
        let risks =
            self.risks.drain(..self.risks.partition_point(|(.., time)| *time < horizon)).map(|(.., time)| time).max();
        self.forgotten_until = self.forgotten_until.max(stalls).max(errors).max(risks);
        self.waits.retain(|(_, wait)| wait.end() >= horizon || self.uncharged > 0);
        self.stalls.shrink_to(self.stalls.len() + self.stalls.len() / 8);
        self.errors.shrink_to(self.errors.len() + self.errors.len() / 8);
    }

    /// The newest stays, since a proxy with no client says nothing.
    pub fn forget_runs_before(&mut self, horizon: Timestamp) {
        let newest = self.runs.values().map(|run| run.first_heard).max();
        self.runs.retain(|_, run| run.last_heard >= horizon || !run.open.is_empty() || Some(run.first_heard) == newest);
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
        longest_wait_ms: (opened.head.cause == Cause::Backlog).then_some(0.0),
        baseline_ms: None,
        overhead_ms: None,
        phases_ms: Phases::default(),
        blame_ms: Blame { cluster: 0.0, client: 0.0, unknown: duration_ms },
        steps: opened.steps.clone(),
    }
}
