//! Events in; figures, incidents and findings out. The same code runs live and over a log.
//!
//! Its clock is the events' own. [`Diagnosis::advance`] moves it when there are none.

mod advice;
mod ageing;
mod charges;
mod checks;
mod counters;
mod earlier;
mod evidence;
mod faults;
mod feeding;
mod filter;
mod incidents;
mod pauses;
mod query;
mod recap;
mod sightings;
mod tables;
mod thresholds;
pub mod view;
mod when;
mod witnessed;
mod words;

#[cfg(test)]
mod tests;

use std::time::Duration;

pub use advice::NOTHING as NOTHING_TO_CHANGE;
pub use counters::PausedTimes;
pub use evidence::gaps::Gaps;
pub use faults::FaultKind;
pub use filter::{Filter, Order, Search};
pub use pauses::counters::PauseCounters;
pub use pauses::pause::PauseKind;
pub use pauses::tally::ClientKey;
use pauses::tally::Tally;
pub use query::finished::FinishedPause;
pub use thresholds::Thresholds;
pub use when::{Calendar, When, Window};
pub use words::phrases::moment;

use self::ageing::Ageing;
use self::checks::adopted::Adopted;
use self::checks::clients::ClientChecks;
use self::checks::cluster::ClusterChecks;
use self::checks::faults::FaultChecks;
use self::checks::findings::{Findings, Subject};
use self::evidence::Evidence;
use self::evidence::cluster_state::ClusterState;
use self::evidence::history::{History, Open, Recorded, unfinished};
use self::faults::{Faults, Scene};
use self::incidents::Incidents;
use self::pauses::answers::Answers;
use self::pauses::tally::ACTIVE_FOR_MS;
use self::tables::HashMap;
use self::witnessed::Witnessed;
use self::words::next_steps;
use crate::event::{
    Blame, BlindReason, Body, BrokerChange, ClientName, Errors, Event, FindingKind, FindingState, LeaderChange, Name,
    Origin, PartitionState, Partitions, Role, Run, Slices, Stall, StallOpened, Timestamp,
};

const JUDGE_EVERY: Duration = Duration::from_millis(faults::JUDGED_EVERY_MS as u64);
/// Nothing that is judged depends on a longer silence than this, so the rest of one is skipped.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// A stall is charged for good this long after it is reported, once the stalls beside it are in too.
const CHARGE_AFTER: Duration = Duration::from_secs(6);
/// A client that waits for a leader asks about it at least this often.
const ASKS_WITHIN: Duration = Duration::from_secs(35);
/// A sidecar whose client is waiting says so, or that the client is at work, more often than this.
const PRESUMED_DEAD: Duration = Duration::from_secs(30);
/// No client waits for longer without a request.
const SURELY_DEAD: Duration = evidence::cluster_state::IDLE_REFRESH;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Live,
    Concluded,
}

pub struct Diagnosis {
    pub tally: Tally,
    pub clock_skews: Vec<view::ClockSkew>,
    pub fleet: Option<view::FleetView>,
    progress: Progress,
    pub gaps: Gaps,
    /// Only what passes it is counted and kept. Verdicts draw on everything before its end, and on nothing after.
    scope: Filter,
    first: Option<Timestamp>,
    last: Timestamp,
    last_client: Timestamp,
    /// When each run was first heard of after the scope's end.
    heard_later: HashMap<Origin, Timestamp>,
    now: Timestamp,
    next_judgement: Timestamp,
    cluster: ClusterState,
    history: History,
    answers: Answers,
    incidents: Incidents,
    evidence: Evidence,
    faults: Faults,
    fault_checks: FaultChecks,
    findings: Findings,
    adopted: Adopted,
    cluster_checks: ClusterChecks,
    client_checks: ClientChecks,
    witnessed: Witnessed,
    pub thresholds: Thresholds,
    ageing: Ageing,
    /// The last event of the earlier runs whose log it began with.
    recalled_until: Option<Timestamp>,
}

impl Diagnosis {
    pub fn new(thresholds: Thresholds, scope: Filter) -> Self {
        Self {
            tally: Tally::for_history_of(thresholds.history),
            clock_skews: Vec::new(),
            fleet: None,
            progress: Progress::Live,
            gaps: Gaps::default(),
            first: None,
            last: Timestamp::default(),
            last_client: Timestamp::default(),
            heard_later: HashMap::default(),
            now: Timestamp::default(),
            next_judgement: Timestamp::default(),
            cluster: ClusterState::counting_from(scope.since.unwrap_or_default()),
            scope,
            history: History::new(thresholds.history),
            answers: Answers::default(),
            incidents: Incidents::new(thresholds.incident_gap),
            evidence: Evidence::default(),
            faults: Faults::default(),
            fault_checks: FaultChecks::default(),
            findings: Findings::default(),
            adopted: Adopted::default(),
            cluster_checks: ClusterChecks::default(),
            client_checks: ClientChecks::default(),
            witnessed: Witnessed::default(),
            thresholds,
            ageing: Ageing::default(),
            recalled_until: None,
        }
    }

    /// A sidecar that is killed writes no end, and only the others' logs show that time goes on.
    fn end_killed_runs(&mut self, sure_after: Duration) {
        for origin in self.history.silent_runs(PRESUMED_DEAD, |run| !run.open.is_empty()) {
            self.history.set_aside(&origin);
        }
        self.history.silent_runs(sure_after, |run| !run.set_aside.is_empty()).iter().for_each(|it| self.run_ended(it));
    }

    /// A stall's charges by party, as far as its fault is known now.
    pub fn blame_so_far(&self, origin: &Origin, stall: &Stall) -> Blame {
        Blame::of(&stall.nanos(), &self.slices(origin, stall))
    }

    /// The same for a stall that is about to be fed. One that shares the fate of the stall before has its blame.
    pub fn blame_for_next(&self, origin: &Origin, stall: &Stall) -> Blame {
        let twin = self.history.stalls.back().filter(|last| self.share_a_fate(last, (origin, self.now, stall)));
        twin.map_or_else(|| self.blame_so_far(origin, stall), |twin| twin.stall.blame_ms)
    }

    fn slices(&self, origin: &Origin, stall: &Stall) -> Slices {
        let waits = self.history.waits_during(&origin.instance, stall);
        let observer = charges::Observer { instance: &origin.instance, is_capture: self.history.is_capture(origin) };
        charges::slices(observer, stall, waits, &self.cluster, &self.faults)
    }

    /// Lets time pass.
    pub fn advance(&mut self, to: Timestamp) {
        let give_up = self.next_judgement + LONGEST_WAIT;
        while self.next_judgement <= to {
            // Moved on first, so that a judgement which panics is not tried again for ever.
            let due = std::mem::replace(&mut self.next_judgement, judgement_after(to));
            self.now = self.now.max(due);
            if self.judge(false) && due < give_up {
                self.next_judgement = due + JUDGE_EVERY;
            }
        }
        self.now = self.now.max(to);
    }

    /// Judges once more, without waiting for a benign verdict to prove itself: no more is coming.
    pub fn conclude(&mut self) {
        self.end_killed_runs(Duration::ZERO);
        self.judge(true);
        self.progress = Progress::Concluded;
    }

    pub fn is_live(&self) -> bool {
        self.progress == Progress::Live
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn calendar(&self) -> Calendar {
        Calendar { now: self.now, first: self.first.unwrap_or(self.now), last: self.now }
    }

    /// A proxy with no client says nothing, so only a live diagnosis knows this, and only of the newest run.
    fn is_running(&self, origin: &Origin) -> bool {
        let newest = self.history.runs.iter().max_by_key(|(_, run)| run.first_heard);
        self.is_live() && self.fleet.is_none() && newest.is_some_and(|(newest, _)| newest == origin)
    }

    /// Stops waiting for a run's open stalls to end, until it is `resumed` or heard of.
    pub fn set_aside(&mut self, origin: &Origin) {
        self.history.set_aside(origin);
    }

    pub fn resume(&mut self, origin: &Origin) {
        self.history.heard_from(origin, Timestamp::default(), true);
    }

    /// The ends of a run's open stalls may have been lost.
    pub fn discard_open(&mut self, origin: &Origin) {
        self.history.run_stopped(origin);
        self.adopted.run_ended(origin);
    }

    /// Some sidecar's events are not arriving. It stays raised for `lasting`.
    pub fn blind_to_sidecar(&mut self, evidence: String, lasting: Duration) {
        let reason = BlindReason::Sidecar;
        let subject = Subject { reason: Some(reason), ..Subject::of(FindingKind::BlindSpot) };
        self.findings.raise(
            subject,
            self.now,
            self.now + lasting,
            (evidence, next_steps::to_regain_sight(reason).to_owned()),
        );
    }

    /// The findings that were raised or cleared since the last call.
    pub fn take_finding_events(&mut self) -> Vec<Event> {
        self.findings.take_events()
    }

    /// With it go those that share its fate, since they add nothing to its client's pause.
    fn charge_oldest(&mut self) {
        let Some(oldest @ Recorded { origin, stall, incident, arrived, .. }) = self.history.uncharged().next() else {
            return;
        };
        let (client, slices) = (ClientKey::new(&origin.instance, &stall.head.client), self.slices(origin, stall));
        if stall.is_billed() {
            let raised =
                self.client_checks.charged(&client, stall, &slices, *arrived, &self.thresholds, &mut self.findings);
            raised.iter().zip(incident).for_each(|(subject, incident)| self.findings.place(subject, *incident));
            self.tally.pauses.charge(client, stall.head.role, &slices);
        }
        let is_twin = |it: &&Recorded| self.share_a_fate(oldest, (&it.origin, it.arrived, &it.stall));
        let twins = self.history.uncharged().skip(1).take_while(is_twin).count();
        self.history.charge(1 + twins, &slices);
    }

    fn share_a_fate(&self, one: &Recorded, (origin, arrived, stall): (&Origin, Timestamp, &Stall)) -> bool {
        (&one.origin, one.arrived) == (origin, arrived) && charges::are_alike(&one.stall, stall, &self.cluster)
    }

    /// Such a finding has no advice of its own. It says what the client's pauses do.
    fn advise_slow_retries(&mut self) {
        for client in std::mem::take(&mut self.client_checks.to_advise) {
            let subject = Subject { client: Some(client.clone()), ..Subject::of(FindingKind::SlowRetry) };
            if self.findings.active.contains_key(&subject) {
                let advice = self.view(&self.scope, 0).only_for(&client).advice_to(&client);
                let words = advice.map_or(advice::NOTHING.to_owned(), |advice| advice.words);
                self.findings.active.entry(subject).and_modify(|active| active.finding.next_step = words);
            }
        }
    }

    /// Returns whether time alone could still change anything.
    fn judge(&mut self, last: bool) -> bool {
        let now = self.now;
        if self.fleet.is_none() {
            self.end_killed_runs(SURELY_DEAD);
        }
        self.witnessed.gone_since(now).into_iter().for_each(|heard| self.evidence.witness_went(heard));
        self.cluster.forget_old_reports(now);
        if now.0 % 30_000 == 0 {
            self.client_checks.forget_broken_streaks(now);
        }
        match self.cluster.seen_leaderless(now, ASKS_WITHIN).map(|(_, term)| (term.last_seen, term.first_seen)).max() {
            Some((until, since)) => self.evidence.still_leaderless(since, until),
            None => self.evidence.none_offline(now - ASKS_WITHIN),
        }
        let scene =
            Scene { evidence: &self.evidence, cluster: &self.cluster, thresholds: &self.thresholds, now: now.0 };
        let unsettled = self.faults.judge(scene, last);
        for fault in self.faults.recent.iter_mut().map(|recent| &mut recent.fault) {
            fault.incident = self.incidents.fault(fault, now);
        }
        self.fault_checks.judge(now, last, &self.faults, &self.cluster, &self.thresholds, &mut self.findings);
        while self
            .history
            .uncharged()
            .next()
            .is_some_and(|oldest| last || now.since(oldest.arrived).max(oldest.arrived.since(now)) >= CHARGE_AFTER)
        {
            self.charge_oldest();
        }
        let watching = unsettled || self.history.uncharged > 0;
        let watching = watching
            | self.cluster_checks.judge(now, &self.cluster, &self.faults, &self.thresholds, &mut self.findings);
        self.faults.retire(&mut self.evidence, now.0);
        self.advise_slow_retries();
        checks::waits::judge(now, &self.history, &mut self.findings);
        self.adopted.judge(now, &mut self.findings);
        self.incidents.judge(now, &self.cluster, &self.history, &mut self.findings);
        self.findings.clear_lapsed(now);
        watching || self.incidents.any_open() || self.findings.any_active()
    }
}

fn judgement_after(time: Timestamp) -> Timestamp {
    Timestamp(time.0 - time.0.rem_euclid(faults::JUDGED_EVERY_MS)) + JUDGE_EVERY
}
