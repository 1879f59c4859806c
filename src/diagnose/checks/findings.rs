//! The findings that are raised, and those that were. One stays raised for as long as it is renewed.

use std::collections::{BTreeMap, VecDeque};

use crate::diagnose::pauses::tally::ClientKey;
use crate::diagnose::words::Wording;
use crate::event::{BlindReason, Body, Event, Finding, FindingKind, FindingState, Name, Timestamp};
use crate::wire::BrokerId;

/// Of each kind, so that a thousand slow clients cannot crowd out an offline partition.
const MAX_ACTIVE_PER_KIND: usize = 100;
/// Also of each kind, so that a rare, grave one is not pushed out by frequent ones.
const MAX_CLEARED_PER_KIND: usize = 100;
/// Over a log nobody takes the events.
const MAX_UNTAKEN_EVENTS: usize = 4000;

/// What a finding is about. Raising the same subject again renews it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    pub kind: FindingKind,
    pub client: Option<ClientKey>,
    pub broker: Option<BrokerId>,
    pub topic: Option<Name>,
    pub reason: Option<BlindReason>,
}

impl Subject {
    pub fn of(kind: FindingKind) -> Self {
        Self { kind, client: None, broker: None, topic: None, reason: None }
    }
}

pub struct Active {
    pub finding: Finding,
    /// The last moment of what it is about. It may stay raised for a while after that.
    seen: Timestamp,
    until: Timestamp,
    /// What it rested on came to nothing, so it is not kept once it clears.
    is_withdrawn: bool,
}

#[derive(Default)]
pub struct Findings {
    pub active: BTreeMap<Subject, Active>,
    /// Each with its `seen`.
    cleared: VecDeque<(Finding, Timestamp)>,
    /// How many of each kind are raised, and how many ever were.
    counts: BTreeMap<FindingKind, (usize, u64)>,
    /// How many of those were raised by earlier runs.
    inherited: BTreeMap<FindingKind, u64>,
    /// Raised since the last judgement, and not yet announced or placed in an incident.
    fresh: Vec<Subject>,
    events: Vec<Event>,
}

impl Findings {
    /// Raises or renews a finding until `until`, with up-to-date wording.
    pub fn raise(&mut self, subject: Subject, now: Timestamp, until: Timestamp, (evidence, next_step): Wording) {
        if let Some(active) = self.active.get_mut(&subject) {
            (active.finding.evidence, active.finding.next_step, active.until) =
                (evidence, next_step, active.until.max(until));
            (active.seen, active.is_withdrawn) = (active.seen.max(now), false);
            return;
        }
        let (active, ever) = self.counts.entry(subject.kind).or_default();
        if *active >= MAX_ACTIVE_PER_KIND {
            return;
        }
        (*active, *ever) = (*active + 1, *ever + 1);
        let (client, instance) = subject.client.clone().map(|client| (client.name, client.instance)).unzip();
        let finding = Finding {
            finding_id: self.counts.values().map(|(_, ever)| ever).sum(),
            kind: subject.kind,
            state: FindingState::Raised,
            raised: now,
            cleared: None,
            client,
            client_instance: instance,
            broker: subject.broker,
            topic: subject.topic.clone(),
            incident_id: None,
            evidence,
            next_step,
        };
        self.fresh.push(subject.clone());
        self.active.insert(subject, Active { finding, seen: now, until, is_withdrawn: false });
    }

    /// Renews a finding as it is worded. Returns false if it is not raised.
    pub fn renew(&mut self, subject: &Subject, until: Timestamp) -> bool {
        self.active
            .get_mut(subject)
            .map(|active| (active.seen, active.until) = (until, active.until.max(until)))
            .is_some()
    }

    /// Clears a finding at the next judgement, unless it was raised before `since` and so for another reason.
    pub fn withdraw(&mut self, subject: &Subject, since: Timestamp) {
        if let Some(active) = self.active.get_mut(subject).filter(|active| active.finding.raised >= since) {
            (active.until, active.is_withdrawn) = (since, true);
        }
        self.forget_cleared(subject, since);
    }

    /// Forgets the first such finding that was raised since then, if it has cleared.
    pub fn forget_cleared(&mut self, subject: &Subject, since: Timestamp) {
        self.first_cleared(subject, since).and_then(|index| self.cleared.remove(index));
    }

    /// Gives that finding the words for what is known now.
    pub fn reword_cleared(&mut self, subject: &Subject, since: Timestamp, wording: impl FnOnce() -> Wording) {
        if let Some((finding, _)) = self.first_cleared(subject, since).and_then(|index| self.cleared.get_mut(index)) {
            (finding.evidence, finding.next_step) = wording();
        }
    }

    fn first_cleared(&self, subject: &Subject, since: Timestamp) -> Option<usize> {
        let recent = self.cleared.partition_point(|(finding, _)| finding.cleared < Some(since));
        let is_it = |(finding, _): &(Finding, Timestamp)| {
            (finding.kind, finding.broker) == (subject.kind, subject.broker) && finding.raised >= since
        };
        self.cleared.range(recent..).position(is_it).map(|index| recent + index)
    }

    /// Those that are raised, gravest first, and then those that were, newest first. A blind spot lasts between
    /// its reminders, and any other is about nothing later than its last renewal.
    pub fn about(&self, since: Timestamp) -> impl Iterator<Item = &Finding> + Clone {
        let active = self.active.values().map(|active| (&active.finding, active.seen));
        let all = active.chain(self.cleared.iter().rev().map(|(finding, seen)| (finding, *seen)));
        all.filter(move |(finding, seen)| *seen >= since || finding.kind == FindingKind::BlindSpot).map(|(it, _)| it)
    }

    /// What it is about was over by then.
    pub fn date(&mut self, subject: &Subject, seen: Timestamp) {
        self.active.get_mut(subject).into_iter().for_each(|active| active.seen = active.seen.min(seen));
    }

    pub fn place(&mut self, subject: &Subject, incident: u64) {
        if let Some(active) = self.active.get_mut(subject) {
            active.finding.incident_id = Some(incident);
        }
    }

    /// The findings raised since the last judgement.
    pub fn fresh(&self) -> Vec<Subject> {
        self.fresh.clone()
    }

    /// Announces what was raised, and clears what was not renewed.
    pub fn clear_lapsed(&mut self, now: Timestamp) {
        let raised: Vec<Finding> =
            self.fresh.drain(..).filter_map(|subject| Some(self.active.get(&subject)?.finding.clone())).collect();
        raised.into_iter().for_each(|finding| self.announce(finding, now));
        let lapsed: Vec<Subject> =
            self.active.iter().filter(|(_, active)| active.until < now).map(|(subject, _)| subject.clone()).collect();
        for subject in lapsed {
            let Some(Active { finding, seen, is_withdrawn, .. }) = self.active.remove(&subject) else { continue };
            let finding = Finding { state: FindingState::Cleared, cleared: Some(now), ..finding };
            self.counts.entry(finding.kind).and_modify(|(active, _)| *active -= 1);
            self.announce(finding.clone(), now);
            if is_withdrawn {
                continue;
            }
            if self.cleared.len() >= MAX_CLEARED_PER_KIND
                && self.cleared.iter().filter(|(other, _)| other.kind == finding.kind).count() >= MAX_CLEARED_PER_KIND
                && let Some(oldest) = self.cleared.iter().position(|(other, _)| other.kind == finding.kind)
            {
                self.cleared.remove(oldest);
            }
            self.cleared.push_back((finding, seen));
        }
    }

    pub fn redate(&mut self, millis: i64) {
        for Active { finding, seen, until, .. } in self.active.values_mut() {
            seen.redate(millis);
            finding.raised.redate(millis);
            until.redate(millis);
        }
    }

    pub fn any_active(&self) -> bool {
        !self.active.is_empty()
    }

    pub fn counts(&self, kind: FindingKind) -> (usize, u64) {
        let (active, ever) = self.counts.get(&kind).copied().unwrap_or_default();
        (active, ever - self.inherited.get(&kind).unwrap_or(&0))
    }

    /// What has been raised so far was counted and announced by another run.
    pub fn count_afresh(&mut self) {
        self.inherited = self.counts.iter().map(|(kind, (_, ever))| (*kind, *ever)).collect();
        self.events.clear();
    }

    pub fn forget_before(&mut self, horizon: Timestamp) {
        self.cleared.retain(|(finding, _)| finding.cleared >= Some(horizon));
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    fn announce(&mut self, finding: Finding, time: Timestamp) {
        if self.events.len() < MAX_UNTAKEN_EVENTS {
            self.events.push(Event { time, body: Body::Finding(Box::new(finding)) });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frequent_findings_do_not_push_out_a_rare_one() {
        let mut findings = Findings::default();
        for (time, kind) in (0..).zip([FindingKind::SuspectedDataLoss].into_iter().chain([FindingKind::SlowRetry; 150]))
        {
            findings.raise(Subject::of(kind), Timestamp(time), Timestamp(time), Wording::default());
            findings.clear_lapsed(Timestamp(time + 1));
        }
        assert!(findings.cleared.iter().map(|(finding, _)| finding.finding_id).eq([1].into_iter().chain(52..=151)));
    }
}
