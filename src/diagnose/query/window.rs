//! What stood at the end of the time in view. A report has read no further, and a running proxy must leave out
//! what it has learned since.

use std::borrow::Cow;
use std::time::Duration;

use super::Query;
use crate::diagnose::Diagnosis;
use crate::diagnose::evidence::Span;
use crate::diagnose::evidence::history::{Open, Recorded, RunRecord};
use crate::diagnose::evidence::partition::Partition;
use crate::diagnose::faults::Fault;
use crate::diagnose::filter::Filter;
use crate::diagnose::pauses::incident::Incident;
use crate::diagnose::pauses::tally::{ClientKey, Tally};
use crate::event::{Finding, FindingState, OpenState, Origin, Stall, StallOpened, Timestamp};

/// A sidecar writes that a stall is open once it is this old.
const ANNOUNCED_AFTER: Duration = Duration::from_secs(1);
/// A calm witness writes least often.
const RUN_HEARD_WITHIN_MS: i64 = 90_000;

impl Diagnosis {
    pub(super) fn window(&self, filter: &Filter) -> Span {
        let end = filter.until.map_or(self.now, |until| until.min(self.now));
        Span { start: filter.since.map_or(i64::MIN / 4, |since| since.0), end: end.0 }
    }

    pub(super) fn tally_of(&self, filter: &Filter) -> Tally {
        let (mut tally, window, history) = (Tally::default(), self.window(filter), &self.history);
        for (client, figures) in &self.tally.clients {
            if filter.admits_client(&client.name) && (!filter.has_times() || figures.was_active(window)) {
                tally.client(client.clone());
            }
        }
        for Recorded { origin, pause_id, stall, .. } in
            history.stalls.iter().filter(|it| filter.admits_ended(&it.stall))
        {
            tally.add_stall(&origin.instance, *pause_id, stall);
        }
        for (instance, errors, time) in &history.errors {
            filter.admitted(errors, *time).into_iter().for_each(|errors| tally.add_errors(instance, &errors, *time));
        }
        let risks = history.risks.iter().filter(|(_, at_risk, time)| filter.admits_risk(at_risk, *time));
        risks.for_each(|(instance, at_risk, _)| tally.add_risk(instance, at_risk));
        tally
    }

    /// The stalls that were open then, and have ended since.
    pub(super) fn open_at(&self, until: Timestamp) -> Vec<(Origin, Open)> {
        let was_open = |it: &&Recorded| it.stall.head.start + ANNOUNCED_AFTER <= until && until < it.stall.end();
        let as_open = |Recorded { origin, stall, incident, pause_id, .. }: &Recorded| {
            let Stall { head, evidence, steps, .. } = stall.clone();
            let steps = steps.iter().filter(|step| head.start.0 + step.at_ms as i64 <= until.0).cloned().collect();
            let opened = StallOpened { head, state: OpenState::Confirmed, evidence: Some(evidence), busy: true, steps };
            (origin.clone(), Open { opened, incident: *incident, pause_id: *pause_id })
        };
        self.history.stalls.iter().filter(was_open).map(as_open).collect()
    }
}

impl<'a> Query<'a> {
    pub(super) fn at(&self) -> Timestamp {
        Timestamp(self.window.end)
    }

    pub(super) fn open(&self) -> impl Iterator<Item = (&Origin, &Open)> {
        let all = self.diagnosis.history.open().chain(self.ended_since.iter().map(|(origin, open)| (origin, open)));
        all.filter(|(_, open)| self.filter.admits_stall(&open.opened.head, self.at()))
    }

    pub(super) fn runs(&self) -> impl Iterator<Item = (&Origin, &RunRecord)> {
        let span = |run: &RunRecord| Span::new(run.first_heard.0, run.last_heard.0 + RUN_HEARD_WITHIN_MS);
        self.diagnosis
            .history
            .runs
            .iter()
            .filter(move |(_, run)| !self.filter.has_times() || span(run).overlaps(self.window))
    }

    /// Whatever they cost whom.
    pub(super) fn faults_in_window(&self) -> impl Iterator<Item = &Fault> + Clone {
        let as_it_stood = |fault: &'a Fault| {
            if fault.span.end <= self.window.end || self.at() == self.diagnosis.now {
                return Cow::Borrowed(fault);
            }
            let mut lasting = fault.clone();
            lasting.span.end = Span::OPEN;
            lasting.replaced_by.take_if(|replaced| *replaced > self.window.end);
            Cow::Owned(lasting)
        };
        let in_window =
            self.diagnosis.faults.all().filter(|fault| !self.filter.has_times() || fault.span.overlaps(self.window));
        self.faults.get_or_init(|| in_window.map(as_it_stood).collect()).iter().map(Cow::as_ref)
    }

    pub(super) fn fault_by_id(&self, id: u64) -> Option<&Fault> {
        let places = self.fault_places.get_or_init(|| self.faults_in_window().map(|it| it.id).zip(0..).collect());
        self.faults.get()?.get(*places.get(&id)?).map(Cow::as_ref)
    }

    /// A finding that names no client or topic concerns them all.
    pub(super) fn all_findings(&self) -> impl Iterator<Item = &Finding> + Clone {
        let filter = self.filter;
        let is_in_view = |finding: &&Finding| {
            finding.client.as_ref().is_none_or(|client| filter.admits_client(client))
                && finding.topic.as_ref().is_none_or(|topic| filter.admits_topic(topic))
                && filter.admits_span(finding.raised, finding.cleared.unwrap_or(self.diagnosis.now))
        };
        let as_it_stood = |finding: &'a Finding| match finding.cleared.filter(|cleared| *cleared > self.at()) {
            Some(_) if filter.until.is_some() => {
                Cow::Owned(Finding { state: FindingState::Raised, cleared: None, ..finding.clone() })
            }
            _ => Cow::Borrowed(finding),
        };
        let gather = || {
            let mut findings = Vec::from_iter(
                self.diagnosis.findings.about(Timestamp(self.window.start)).filter(is_in_view).map(as_it_stood),
            );
            findings.sort_by_key(|finding| finding.cleared.is_none().then_some(finding.kind).ok_or(()));
            findings
        };
        self.findings.get_or_init(gather).iter().map(Cow::as_ref)
    }

    /// Only its latest terms are kept, so a count is exact only where nothing has to be left out of it.
    pub(super) fn leader_changes(&self, partition: &Partition) -> u64 {
        let scope = &self.diagnosis.scope;
        if (self.filter.since, self.filter.until) == (scope.since, scope.until) {
            return partition.leader_changes.into();
        }
        partition.terms.iter().filter(|term| term.counted && self.window.contains(term.first_seen.0)).count() as u64
    }

    /// One that reaches beyond the window, made anew from what lies within.
    pub(super) fn part_of(&self, whole: &Incident) -> Option<Incident> {
        let Diagnosis { history, cluster, .. } = self.diagnosis;
        let (start, end) = (whole.start.0.max(self.window.start), whole.end.0.min(self.window.end));
        if (start, end) == (whole.start.0, whole.end.0) || !self.filter.has_times() {
            return None;
        }
        let (span, mut part) = (Span::new(start, end), Incident::default());
        (part.id, part.start, part.end) = (whole.id, Timestamp(span.start), Timestamp(span.end));
        part.created_topic.clone_from(&whole.created_topic);
        part.unresolved = whole.unresolved && self.at() == self.diagnosis.now;
        let is_in_part = |it: &&Recorded| it.incident == Some(whole.id) && self.filter.admits_ended(&it.stall);
        for Recorded { origin, stall, .. } in history.stalls.iter().filter(is_in_part) {
            part.touch(stall.head.start, stall.end())
                .add_stall(ClientKey::new(&origin.instance, &stall.head.client), stall);
        }
        for (origin, Open { opened, .. }) in self.open().filter(|(_, open)| open.incident == Some(whole.id)) {
            part.involve(opened.head.place(), [opened.head.from_broker, None]);
            part.client(ClientKey::new(&origin.instance, &opened.head.client));
            part.unresolved = true;
        }
        for (topic, number, partition) in cluster.partitions() {
            for (before, term) in partition.terms.iter().zip(partition.terms.iter().skip(1)) {
                let successor = term.leader.id.filter(|_| term.counted && span.contains(term.first_seen.0));
                successor
                    .into_iter()
                    .for_each(|to| part.add_move((topic.clone(), number), before.leader.id, to, term.first_seen));
            }
        }
        Some(part)
    }
}
