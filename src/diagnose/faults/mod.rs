//! What happened to the cluster. Events leave clues, and each judgement works the recent faults out
//! afresh from them, since the evidence that tells a hang from a slow broker comes seconds later.

mod absences;
mod clues;
mod derive;
mod fault;
mod gather;
mod paths;
mod span;
mod wording;

use std::collections::{BTreeMap, VecDeque};

pub use clues::{ClueKind, Clues};
pub use fault::{Fault, FaultKind};
pub use gather::ASKS_WITHIN;
pub use span::Span;

use super::ClientKey;
use super::findings::{Findings, Subject};
use super::history::{History, unfinished};
use super::incidents::Incidents;
use crate::event::{FindingKind, Name, OpenState, Timestamp};
use crate::wire::BrokerId;

/// A fault that has been over for this long is final, and its clues go.
const FINAL_AFTER_MS: i64 = 45_000;
/// Long before that, only a fault that goes on can change it: its clues begin to go with its neighbours'.
const SETTLED_AFTER_MS: i64 = 12_000;
/// Final too is how a broker went that has been gone for this long.
const ORIGIN_FINAL_AFTER_MS: i64 = 240_000;
const MAX_PAST: usize = 2000;
const MAX_COMPARED: usize = 32;
const MAX_COUNTED: usize = 4096;
/// A fault is counted and raised once it has kept its kind for this long.
const STEADY_MS: i64 = 1000;
/// The follower that holds writes up shows itself when it is fenced, so "slow" has to wait for that.
const SLOW_PROVEN_MS: i64 = 12_000;

pub struct Recent {
    pub fault: Fault,
    kind_since: i64,
    announced: bool,
    /// Whether a charge refers to it for good.
    pub cited: bool,
}

#[derive(Default)]
pub struct Faults {
    pub recent: Vec<Recent>,
    pub past: VecDeque<Fault>,
    pub forgotten: usize,
    pub counts: BTreeMap<(FaultKind, Option<BrokerId>), u64>,
    /// With those of the stalls that were open at the last judgement.
    pub clues_now: Clues,
    clues: Clues,
    /// By sidecar: when it last said which brokers serve it, unless it has had a stall since.
    served: BTreeMap<Name, (Timestamp, Vec<BrokerId>)>,
    changed: bool,
    leaderless: bool,
    newest_id: u64,
    final_until: i64,
}

impl Faults {
    /// Oldest first, but for what lasts.
    pub fn all(&self) -> impl DoubleEndedIterator<Item = &Fault> + Clone {
        self.past.iter().chain(self.recent.iter().map(|recent| &recent.fault))
    }

    /// The recent ones, and those that are final and can have set off a long stall which began then.
    pub fn since(&self, start: Timestamp) -> impl Iterator<Item = &Fault> + Clone {
        let past = self.past.iter().rev().take(if start.0 <= self.final_until { MAX_COMPARED } else { 0 });
        past.chain(self.recent.iter().map(|recent| &recent.fault))
    }

    /// Returns whether time alone could still change anything.
    pub fn judge(
        &mut self,
        now: Timestamp,
        last: bool,
        history: &History,
        incidents: &Incidents,
        findings: &mut Findings,
    ) -> bool {
        let any_open = history.open().next().is_some();
        if std::mem::replace(&mut self.changed, any_open) || any_open {
            self.clues_now.0.clone_from(&self.clues.0);
            let gaps = self.clues_now.0.iter_mut();
            let gaps =
                gaps.filter(|clue| self.leaderless && matches!(clue.kind, ClueKind::Leaderless | ClueKind::Offline));
            gaps.max_by_key(|clue| clue.span.end).into_iter().for_each(|latest| latest.span.end = Span::OPEN);
            for lasting in self.clues_now.0.iter_mut().filter(|clue| clue.kind == ClueKind::WitnessIgnored) {
                lasting.longest_ms = lasting.span.length(now.0);
            }
            for (origin, open) in history.open() {
                let (opened, client) = (&open.opened, ClientKey::new(&origin.instance, &open.opened.head.client));
                let busy = opened.busy || opened.evidence.is_some() || opened.state == OpenState::Confirmed;
                self.clues_now.add_stall(&client, &unfinished(opened, now), true, busy);
            }
            self.reconcile(derive::derive(&self.clues_now, now.0), now.0, findings);
        }
        for index in 0..self.recent.len() {
            self.announce(index, now, last, incidents, findings);
        }
        self.retire(now.0);
        self.recent.iter().any(|recent| !recent.fault.span.is_open())
    }

    pub fn redate(&mut self, millis: i64) {
        self.clues.0.iter_mut().for_each(|clue| clue.span.redate(millis));
        for recent in &mut self.recent {
            recent.fault.span.redate(millis);
            recent.kind_since = recent.kind_since.saturating_add(millis);
        }
        (self.changed, self.final_until) = (true, self.final_until.saturating_add(millis).max(0));
    }

    /// A fault keeps its id while more becomes known of it.
    fn reconcile(&mut self, derived: Vec<Fault>, now: i64, findings: &mut Findings) {
        let mut derived: Vec<Option<Fault>> =
            derived.into_iter().filter(|fault| fault.span.end > self.final_until).map(Some).collect();
        let mut old = std::mem::take(&mut self.recent);
        let likenesses: [fn(&Fault, &Fault) -> bool; 3] = [
            |old, new| (old.kind, old.broker) == (new.kind, new.broker),
            |old, new| old.broker == new.broker,
            |old, new| old.kind == new.kind || matches!(old.kind, FaultKind::BrokerSlow | FaultKind::NetworkPath),
        ];
        for alike in likenesses {
            for slot in &mut derived {
                let is_it = |recent: &Recent| {
                    slot.as_ref().is_some_and(|new| {
                        recent.fault.span.widened(1000, 1000).overlaps(new.span) && alike(&recent.fault, new)
                    })
                };
                let Some((mut recent, new)) =
                    old.iter().position(is_it).and_then(|index| Some((old.remove(index), slot.take()?)))
                else {
                    continue;
                };
                if now - recent.fault.span.start > ORIGIN_FINAL_AFTER_MS && recent.fault.kind.is_absence() {
                    // The clues to how it began may have gone.
                    recent.fault.span.end = new.span.end;
                } else if new.span.end.max(recent.fault.span.end) > now - SETTLED_AFTER_MS {
                    if (recent.fault.kind, recent.fault.broker) != (new.kind, new.broker) {
                        (recent.kind_since, recent.announced) = (now, false);
                    }
                    recent.fault = Fault { id: recent.fault.id, incident: recent.fault.incident, ..new };
                }
                self.recent.push(recent);
            }
        }
        // Once a fault is final, what is left of its clues must not make another.
        let is_new = |fault: &Fault| {
            fault.span.end > now - SETTLED_AFTER_MS
                && !self.past.iter().rev().take(MAX_COMPARED).any(|past| {
                    (past.kind, past.broker) == (fault.kind, fault.broker) && past.span.contains(fault.span.start + 500)
                })
        };
        for fault in derived.into_iter().flatten().filter(is_new) {
            self.newest_id += 1;
            self.recent.push(Recent {
                fault: Fault { id: self.newest_id, ..fault },
                kind_since: now,
                announced: false,
                cited: false,
            });
        }
        for mut recent in old {
            if recent.cited || recent.fault.span.end <= now - SETTLED_AFTER_MS {
                recent.fault.span.end = recent.fault.span.end.min(now);
                self.recent.push(recent);
            } else if recent.announced {
                // A silence may turn out to have been packets that a capture lost.
                for kind in [FindingKind::BrokerHang, FindingKind::SlowBroker] {
                    let subject = Subject { broker: recent.fault.broker, ..Subject::of(kind) };
                    findings.withdraw(&subject, Timestamp(recent.fault.span.start));
                }
            }
        }
        self.recent.sort_by_key(|recent| (recent.fault.span.start, recent.fault.id));
    }

    fn announce(&mut self, index: usize, now: Timestamp, last: bool, incidents: &Incidents, findings: &mut Findings) {
        let Recent { fault, kind_since, announced, .. } = &mut self.recent[index];
        fault.incident = fault.incident.or_else(|| incidents.during(fault.span));
        let proven = match fault.kind {
            FaultKind::BrokerSlow => {
                fault.span.length(now.0) >= SLOW_PROVEN_MS || now.0 - fault.span.end >= 2 * STEADY_MS
            }
            _ => true,
        };
        if !last && !*announced && (!proven || now.0 - *kind_since < STEADY_MS) {
            return;
        }
        let is_news = !std::mem::replace(announced, true);
        if is_news && (self.counts.len() < MAX_COUNTED || self.counts.contains_key(&(fault.kind, fault.broker))) {
            *self.counts.entry((fault.kind, fault.broker)).or_default() += 1;
        }
        if fault.kind == FaultKind::BrokerHang && fault.moved > 0 {
            let slow = Subject { broker: fault.broker, ..Subject::of(FindingKind::SlowBroker) };
            findings.withdraw(&slow, Timestamp(fault.span.start));
        }
        // The others have findings of their own, with thresholds that users set.
        let kinds = match fault.kind {
            FaultKind::BrokerHang if fault.moved == 0 => &[FindingKind::BrokerHang, FindingKind::SlowBroker][..],
            FaultKind::BrokerHang => &[FindingKind::BrokerHang],
            FaultKind::BrokerSlow => &[FindingKind::SlowBroker],
            FaultKind::NoElection => &[FindingKind::NoElection],
            FaultKind::NetworkPath => &[FindingKind::NetworkPath],
            FaultKind::BrokerRefusing if fault.broker.is_some() => &[FindingKind::BrokerRefusing],
            FaultKind::StaleMetadata if fault.error.is_some() || fault.witnessed => &[FindingKind::MetadataLag],
            FaultKind::BrokerCrash | FaultKind::BrokerLoss if is_news => &[FindingKind::BrokerLoss],
            _ => &[],
        };
        for kind in kinds.iter().filter(|_| is_news || fault.span.end >= now.0 - STEADY_MS) {
            let subject = Subject { broker: fault.broker, ..Subject::of(*kind) };
            if *kind != FindingKind::BrokerLoss || !findings.has_raised_since(&subject, Timestamp(fault.span.start)) {
                findings.raise(
                    subject.clone(),
                    now,
                    now + std::time::Duration::from_secs(1),
                    (fault.evidence(now), fault.next_step().to_owned()),
                );
                fault.incident.into_iter().for_each(|incident| findings.place(&subject, incident));
            }
        }
    }

    fn retire(&mut self, now: i64) {
        let horizon = now - FINAL_AFTER_MS;
        for recent in self.recent.extract_if(.., |recent| recent.fault.span.end < horizon) {
            self.final_until = self.final_until.max(recent.fault.span.end);
            self.past.push_back(recent.fault);
        }
        self.forgotten += self.past.drain(..self.past.len().saturating_sub(MAX_PAST)).count();
        // What a fault that is not final rests on has to stay.
        let needed_from = self
            .recent
            .iter()
            .map(|recent| recent.fault.span.start)
            .fold(horizon, i64::min)
            .max(now - ORIGIN_FINAL_AFTER_MS - FINAL_AFTER_MS)
            - 5000;
        self.clues.0.retain(|clue| clue.span.end >= needed_from);
    }
}
