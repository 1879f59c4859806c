//! What happened. Each judgement works the recent faults out afresh from the timeline, since the evidence that tells
//! one from another can come minutes later. This file gives them lasting ids, counts them and retires them.

mod elimination;
mod fault;
mod inquiry;
mod kinds;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

pub use fault::{Candidate, Fact, Fault, FaultKind, common};
pub use inquiry::{SETTLING_MS, SPREAD_MS, Scene};

use self::inquiry::{HEARTBEAT_MS, REDIAL_MS};
use crate::diagnose::evidence::cluster_state::{ClusterState, IDLE_REFRESH};
use crate::diagnose::evidence::{Clue, Evidence, MAX_CLUES};
use crate::event::Timestamp;
use crate::wire::BrokerId;

/// A sure fault that has been over for this long is final. A move is a restart if its broker goes before then.
const FINAL_AFTER_MS: i64 = 45_000;
/// An unsure one waits for the next Metadata, which comes by then.
const UNSURE_FINAL_AFTER_MS: i64 = IDLE_REFRESH.as_millis() as i64;
/// It is counted, under what is known of it by then, when it has been over or has lasted for this long.
const COUNTED_AFTER_MS: [i64; 2] = [5000, 15_000];
/// At whole seconds of event time, so that a log replays to the same findings.
pub const JUDGED_EVERY_MS: i64 = 1000;
const MAX_PAST: usize = 2000;
const MAX_COMPARED: usize = 64;
const MAX_COUNTED: usize = 4096;

pub struct Recent {
    pub fault: Fault,
    /// Since when it has had these candidates.
    pub steady_since: i64,
    /// Rises whenever anything about it changes.
    pub revision: u64,
    is_counted: bool,
}

#[derive(Default)]
pub struct Faults {
    pub recent: Vec<Recent>,
    past: VecDeque<Fault>,
    pub forgotten: usize,
    /// How many have become final since this was last set to zero.
    pub unreported: usize,
    pub counts: BTreeMap<(FaultKind, Option<BrokerId>), u64>,
    /// For each that turned out to be part of another, that other's id.
    merged: BTreeMap<u64, u64>,
    newest_id: u64,
    judged_version: u64,
}

impl Faults {
    /// Oldest first, but for what lasts.
    pub fn all(&self) -> impl DoubleEndedIterator<Item = &Fault> + Clone {
        self.past.iter().chain(self.recent.iter().map(|recent| &recent.fault))
    }

    /// Those that were not over long before that time.
    pub fn since(&self, time: i64) -> impl Iterator<Item = &Fault> {
        let past = self.past.iter().rev().take_while(move |fault| fault.span.end + UNSURE_FINAL_AFTER_MS >= time);
        past.chain(self.recent.iter().map(|recent| &recent.fault))
    }

    /// Those that have become final, and are `unreported`.
    pub fn newly_final(&self) -> impl Iterator<Item = &Fault> {
        self.past.range(self.past.len().saturating_sub(self.unreported)..)
    }

    /// The id under which a fault goes now.
    pub fn current_id(&self, id: u64) -> u64 {
        self.merged.get(&id).copied().unwrap_or(id)
    }

    /// Returns whether time alone could still change anything.
    pub fn judge(&mut self, scene: Scene<'_>, last: bool) -> bool {
        let now = scene.now;
        // No row waits for longer than a heartbeat to see whether a clue goes on.
        let is_lasting = |clue: &Clue| clue.span.end >= now - HEARTBEAT_MS - JUDGED_EVERY_MS;
        let is_live =
            scene.evidence.clues.iter().any(is_lasting) || self.recent.iter().any(|recent| recent.fault.span.is_open());
        let is_news = std::mem::replace(&mut self.judged_version, scene.evidence.version) != scene.evidence.version;
        if is_live || (is_news && !(scene.evidence.clues.is_empty() && self.recent.is_empty())) {
            self.reconcile(elimination::eliminate(scene), now);
        }
        for Recent { fault, is_counted, .. } in self.recent.iter_mut().filter(|recent| !recent.is_counted) {
            let key = (fault.kind(), fault.broker());
            *is_counted =
                last || now - fault.span.end >= COUNTED_AFTER_MS[0] || now - fault.span.start >= COUNTED_AFTER_MS[1];
            if *is_counted && (self.counts.len() < MAX_COUNTED || self.counts.contains_key(&key)) {
                *self.counts.entry(key).or_default() += 1;
            }
        }
        is_live || !self.recent.is_empty()
    }

    pub fn forget_before(&mut self, horizon: Timestamp, cluster: &ClusterState) {
        let kept = self.past.len();
        self.past.retain(|fault| fault.span.end >= horizon.0);
        self.forgotten += kept - self.past.len();
        let oldest = self.all().map(|fault| fault.id).min().unwrap_or(u64::MAX);
        self.merged.retain(|_, heir| *heir >= oldest);
        let is_known =
            |id: BrokerId| cluster.brokers.contains_key(&id) || self.past.iter().any(|it| it.broker() == Some(id));
        self.counts.retain(|(_, broker), _| broker.is_none_or(is_known) || !self.recent.is_empty());
    }

    pub fn redate(&mut self, millis: i64) {
        for recent in &mut self.recent {
            recent.fault.redate(millis);
            recent.revision += 1;
            recent.steady_since = recent.steady_since.saturating_add(millis);
        }
    }

    /// A fault keeps its id for as long as it rests on any of the same clues.
    fn reconcile(&mut self, faults: Vec<Fault>, now: i64) {
        let mut old = std::mem::take(&mut self.recent);
        let is_same = |old: &Fault, new: &Fault| match old.clues.first() {
            Some(onset) => {
                new.clues.contains(onset) || new.clues.first().is_some_and(|onset| old.clues.contains(onset))
            }
            None => old.kind() == new.kind() && old.span.overlaps(new.span),
        };
        // One that follows from another has no clues of its own to be forgotten with it.
        let is_past = |fault: &Fault| {
            fault.clues.is_empty() && self.past.iter().rev().take(MAX_COMPARED).any(|past| is_same(past, fault))
        };
        for fault in Vec::from_iter(faults.into_iter().filter(|fault| !is_past(fault))) {
            let recent = match old.iter().position(|known| is_same(&known.fault, &fault)).map(|index| old.remove(index))
            {
                Some(known) => {
                    let fault = Fault { id: known.fault.id, incident: known.fault.incident, ..fault };
                    let steady_since =
                        if known.fault.candidates == fault.candidates { known.steady_since } else { now };
                    Recent { revision: known.revision + u64::from(known.fault != fault), steady_since, fault, ..known }
                }
                None => {
                    // It goes by the time, so that it does not come to mean another fault after a restart.
                    self.newest_id = (self.newest_id + 1).max(fault.span.start.try_into().unwrap_or(0));
                    Recent {
                        fault: Fault { id: self.newest_id, ..fault },
                        steady_since: now,
                        revision: 0,
                        is_counted: false,
                    }
                }
            };
            self.recent.push(recent);
        }
        for Recent { fault: gone, .. } in old {
            let heir = self
                .recent
                .iter()
                .map(|recent| &recent.fault)
                .find(|fault| is_same(&gone, fault) || fault.span.overlaps(gone.span));
            if let Some(heir) = heir.map(|fault| fault.id) {
                self.merged.values_mut().filter(|id| **id == gone.id).for_each(|id| *id = heir);
                self.merged.insert(gone.id, heir);
            }
        }
        while self.merged.len() > MAX_PAST {
            self.merged.pop_first();
        }
    }

    /// Makes faults final, and has the timeline forget what no other fault can need.
    pub fn retire(&mut self, evidence: &mut Evidence, now: i64) {
        let (is_crowded, described_at) = (evidence.clues.len() > MAX_CLUES, evidence.described_at);
        let oldest = self.recent.iter().map(|recent| recent.fault.span.start).min().filter(|_| is_crowded);
        let is_final = |Recent { fault, .. }: &mut Recent| {
            let is_sure = fault.candidates.len() == 1 && fault.kind() != FaultKind::BrokerLoss;
            let is_settled = is_sure || described_at - fault.span.end > REDIAL_MS;
            oldest == Some(fault.span.start)
                || now - fault.span.end > if is_settled { FINAL_AFTER_MS } else { UNSURE_FINAL_AFTER_MS }
        };
        let mut spent = BTreeSet::new();
        for Recent { mut fault, .. } in self.recent.extract_if(.., is_final) {
            spent.extend(std::mem::take(&mut fault.clues));
            fault.span.end = fault.span.end.min(now);
            self.past.push_back(fault);
            self.unreported += 1;
        }
        self.forgotten += self.past.drain(..self.past.len().saturating_sub(MAX_PAST)).count();
        let needed_from = self.recent.iter().map(|recent| recent.fault.span.start).fold(now - FINAL_AFTER_MS, i64::min);
        let horizon = needed_from - if is_crowded { 0 } else { FINAL_AFTER_MS };
        evidence.forget(horizon, |clue| spent.contains(&clue.id));
    }
}
