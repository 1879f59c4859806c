//! One partition as the events describe it, and what a new report of it amounts to.

use std::hash::BuildHasher;
use std::time::Duration;

use internment::ArcIntern;

use crate::cluster::{LeaderTerm, Terms};
use crate::event::{BrokerList, LeaderChange, Name, PartitionState, Place, Timestamp};
use crate::wire::{BrokerId, Leader};

/// Within this time, an older epoch from another sidecar is a late report, not a topic made anew.
const REPORTS_CROSS_WITHIN: Duration = Duration::from_secs(60);
/// One that names a leader and an epoch that we know may also come from a clock that is off.
const KNOWN_TERM_WITHIN: Duration = Duration::from_secs(3600);

/// Whether a partition's earlier leaders are remembered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Past {
    Kept,
    Forgotten,
}

/// Where a partition's copies are. A cluster has few distinct ones, however many partitions it has, so they are shared.
#[derive(Debug, Default, Clone, PartialEq, Eq, Hash)]
struct Placement {
    replicas: Option<BrokerList>,
    isr: Option<BrokerList>,
    offline: Option<BrokerList>,
    /// Kafka 4 empties the ISR of an offline partition, so the last one with members is kept.
    last_isr: Option<BrokerList>,
    /// Who led when `isr` was reported. A hint names a leader alone.
    leader: Option<BrokerId>,
}

#[derive(Debug, Default)]
pub struct Partition {
    /// A new epoch under the same broker begins no term here.
    pub terms: Terms<Timestamp>,
    pub epoch: Option<i32>,
    placement: ArcIntern<Placement>,
    pub leader_changes: u32,
    /// Of its latest leader, if a witness has seen that ready.
    pub readiness: Option<Box<Readiness>>,
    /// When an ISR with members was last reported.
    isr_seen: Timestamp,
    /// A hash of the run that last reported it.
    reporter: u32,
    /// When its epoch, replicas and ISR were last reported.
    pub reported: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Readiness {
    /// When it last refused the witness, if it did.
    pub refused: Option<Timestamp>,
    pub ready: Timestamp,
}

/// What one partition's new state amounts to.
pub struct News {
    pub place: Place,
    pub lost_leader: bool,
    pub regained_leader: bool,
    /// It is seen with a leader for the first time, or starts again at epoch 0.
    pub is_new: bool,
    pub left_isr: Vec<BrokerId>,
    /// The last leader that was seen in sync, if it has lost the lead and its place in the ISR. One that hands over on
    /// request, as in a drill, stays in sync.
    pub deposed: Option<BrokerId>,
    /// That leader, if it has stayed in sync.
    pub relieved: Option<BrokerId>,
    /// A leader from outside the last known ISR, and that ISR.
    pub unclean: Option<(BrokerId, Vec<BrokerId>)>,
}

/// One run's word on a partition.
pub struct Report<'a> {
    pub run_id: &'a Name,
    pub place: Place,
    pub state: &'a PartitionState,
    pub time: Timestamp,
    /// When the leader that it names was last seen to come back.
    pub came_back: Option<Timestamp>,
}

fn members(list: &Option<BrokerList>) -> &[BrokerId] {
    list.as_deref().map_or(&[], Vec::as_slice)
}

impl Partition {
    pub fn leader(&self) -> Option<BrokerId> {
        self.terms.leader()?.id
    }

    pub fn replicas(&self) -> &[BrokerId] {
        members(&self.placement.replicas)
    }

    pub fn isr(&self) -> &[BrokerId] {
        members(&self.placement.isr)
    }

    pub fn offline(&self) -> &[BrokerId] {
        members(&self.placement.offline)
    }

    pub fn is_leaderless(&self) -> bool {
        self.terms.last().is_some_and(|term| term.leader.id.is_none())
    }

    pub fn is_under_replicated(&self) -> bool {
        self.leader().is_some() && self.isr().len() < self.replicas().len()
    }

    pub fn state(&self, partition: i32) -> PartitionState {
        let Placement { replicas, isr, offline, .. } = Placement::clone(&self.placement);
        PartitionState { partition, leader: self.leader(), epoch: self.epoch, replicas, isr, offline }
    }

    /// Whether a report would tell nothing new, as most of a fleet's do.
    pub(super) fn is_in(&self, state: &PartitionState) -> bool {
        let Placement { replicas, isr, offline, leader, .. } = &*self.placement;
        state.leader.is_some()
            && (self.leader(), self.epoch, *leader) == (state.leader, state.epoch, state.leader)
            && (replicas, isr, offline) == (&state.replicas, &state.isr, &state.offline)
    }

    pub(super) fn confirm(&mut self, run_id: &Name, time: Timestamp) {
        (self.reporter, self.reported) = (reporter(run_id), time);
        self.isr_seen = if self.isr().is_empty() { self.isr_seen } else { time };
    }

    pub(super) fn forget_replicas(&mut self) {
        self.placement = ArcIntern::default();
    }

    /// Returns false for a change that another sidecar has already reported.
    pub(super) fn take_change(&mut self, change: &LeaderChange, time: Timestamp, past: Past) -> bool {
        let (leader, newest) =
            (Leader { id: Some(change.to_broker), epoch: change.epoch }, self.terms.len().checked_sub(1));
        // A sidecar that looks late may see the same leader at an epoch that has risen since. To lose the lead and win
        // it back takes two epochs, and in ZooKeeper mode the end of a reassignment takes one.
        let next_epoch = self.epoch.map(|epoch| epoch.saturating_add(1));
        let is_same = |(index, term): &(usize, &mut LeaderTerm<Timestamp>)| {
            term.leader.id == leader.id
                && ((leader.epoch.is_some() && term.leader.epoch == leader.epoch)
                    || (Some(*index) == newest && leader.epoch <= next_epoch))
        };
        if let Some((_, term)) = self.terms.iter_mut().enumerate().rfind(is_same) {
            return !std::mem::replace(&mut term.counted, true);
        }
        if past == Past::Forgotten && leader.epoch.is_some() && leader.epoch < self.epoch {
            return false;
        }
        if self.terms.is_empty() {
            self.terms.begin(Leader { id: change.from_broker, epoch: None }, Timestamp::default(), false);
        }
        self.terms.begin(leader, time, true);
        true
    }

    /// `None` if it is out of date.
    pub(super) fn take(
        &mut self,
        Report { run_id, place, state, time, came_back }: Report<'_>,
        past: Past,
    ) -> Option<News> {
        let (older, leader) =
            (state.epoch.is_some() && state.epoch < self.epoch, Leader { id: state.leader, epoch: state.epoch });
        let may_be_known = past == Past::Forgotten || self.terms.iter().any(|term| term.leader == leader);
        let crosses_within = if may_be_known { KNOWN_TERM_WITHIN } else { REPORTS_CROSS_WITHIN };
        if older && self.reporter != reporter(run_id) && time.since(self.reported) < crosses_within {
            return None;
        }
        if older {
            self.terms.iter_mut().for_each(|term| term.leader.epoch = None);
            self.placement = Placement { last_isr: None, ..Placement::clone(&self.placement) }.into();
        }
        let (never_led, was_led) = (self.terms.iter().all(|term| term.leader.id.is_none()), self.leader().is_some());
        let mut news = News {
            place,
            lost_leader: state.leader.is_none() && (was_led || (self.terms.is_empty() && state.epoch > Some(0))),
            regained_leader: !was_led && state.leader.is_some() && !self.terms.is_empty(),
            is_new: state.leader.is_some() && (never_led || older),
            left_isr: Vec::new(),
            deposed: None,
            relieved: None,
            unclean: None,
        };
        if self.terms.is_empty() || self.leader() != state.leader {
            self.terms.begin(leader, time, false);
        }
        let same_epoch = state.epoch.is_some()
            && state.epoch == self.epoch
            && was_led
            && !self.terms.last().is_some_and(|term| term.counted);
        (self.epoch, self.reporter, self.reported) = (state.epoch, reporter(run_id), time);
        let (Some(replicas), Some(isr)) = (&state.replicas, &state.isr) else { return Some(news) };
        news.left_isr = self.isr().iter().copied().filter(|id| replicas.contains(id) && !isr.contains(id)).collect();
        let replaced = self.placement.leader.filter(|old| Some(*old) != state.leader);
        news.deposed = replaced.filter(|old| news.left_isr.contains(old));
        news.relieved = replaced.filter(|old| isr.contains(old) && replicas.contains(old));
        // With no new epoch there was no election, whoever is named.
        news.unclean = self.unclean_leader(replicas, isr, came_back).filter(|_| !same_epoch);
        let last_isr = if isr.is_empty() { &self.placement.last_isr } else { &state.isr }.clone();
        self.isr_seen = if isr.is_empty() { self.isr_seen } else { time };
        let PartitionState { replicas, isr, offline, leader, .. } = state.clone();
        self.placement = Placement { replicas, isr, offline, last_isr, leader }.into();
        Some(news)
    }

    /// The ISR grows unseen between two Metadata responses, so a leader from outside it is not enough.
    /// After an unclean election nobody from the old ISR is in the new one; and a broker that came back
    /// while the partition still had a leader has had the chance to catch up.
    fn unclean_leader(
        &self,
        replicas: &[BrokerId],
        isr: &[BrokerId],
        came_back: Option<Timestamp>,
    ) -> Option<(BrokerId, Vec<BrokerId>)> {
        let (old_isr, seen, leader) = (members(&self.placement.last_isr), self.isr_seen, self.leader()?);
        let was_offline = self.terms.iter().any(|term| term.leader.id.is_none() && term.first_seen >= seen)
            || self.terms.iter().rev().nth(1).is_some_and(|term| term.leader.id.is_none());
        let reassigned = !old_isr.iter().any(|member| replicas.contains(member));
        let replaced = !old_isr.contains(&leader) && !old_isr.iter().any(|member| isr.contains(member));
        (replaced && !reassigned && (was_offline || came_back < Some(seen))).then(|| (leader, old_isr.to_vec()))
    }

    pub(super) fn times_mut(&mut self) -> impl Iterator<Item = &mut Timestamp> {
        let times = self.terms.iter_mut().flat_map(|term| [&mut term.first_seen, &mut term.last_seen]);
        times.filter(|time| **time != Timestamp::default()).chain([&mut self.isr_seen, &mut self.reported])
    }
}

fn reporter(run_id: &Name) -> u32 {
    foldhash::quality::FixedState::default().hash_one(run_id) as u32
}
