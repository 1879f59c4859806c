//! One partition's leader, replicas and recent history.

use std::hash::BuildHasher;
use std::time::Duration;

use super::EndpointId;
use crate::cluster::{LeaderTerm, Terms};
use crate::track::Time;
use crate::wire::{BrokerId, Leader};

/// No broker lags by this many elections, if that is also half of all there have been.
const IMPLAUSIBLE_LAG: i32 = 5;
/// One broker's answers on two connections can overtake one another for this long.
const OVERTAKEN_WITHIN: Duration = Duration::from_secs(2);

/// A partition that stays leaderless is reported again, ever less often, as evidence that it does.
const REMINDERS: std::ops::Range<Duration> = Duration::from_secs(1)..Duration::from_secs(30);

pub enum News {
    Same,
    /// An answer that a newer epoch has overtaken, naming somebody else.
    Stale,
    /// Nothing has changed, and it is time to say again that there is no leader.
    StillLeaderless,
    Changed,
    Moved {
        from: Option<BrokerId>,
        to: BrokerId,
    },
}

/// Enough to tell what has changed and whom a client should have believed. The diagnosis has the rest.
#[derive(Debug)]
pub struct Partition {
    pub terms: Terms<Time>,
    /// Of the replicas and the ISR. Events carry the lists, and here only a change matters: following
    /// pointers to them would be most of the cost of a large Metadata response.
    pub(super) replicas_fingerprint: u32,
    pub under_replicated: bool,
    /// Whether answers have named different leaders under the current epoch.
    pub(super) contested: bool,
    pub(super) reported: Time,
    /// Who first gave the current term. Before any, who served the partition and then refused it.
    pub(super) heard_from: Option<EndpointId>,
    /// When the leader or the ISR last changed; not when it was first seen.
    pub disturbed: Time,
}

impl Default for Partition {
    fn default() -> Self {
        Self {
            terms: Terms::default(),
            replicas_fingerprint: 0,
            under_replicated: false,
            contested: false,
            reported: Time::ZERO,
            heard_from: None,
            disturbed: Time::LONG_AGO,
        }
    }
}

impl Partition {
    pub fn leader(&self) -> Leader {
        self.terms.leader().unwrap_or(Leader { id: None, epoch: None })
    }

    /// The last term that had a leader, which outlives a spell with none.
    pub(super) fn last_led(&self) -> Option<&LeaderTerm<Time>> {
        self.terms.iter().rfind(|term| term.leader.id.is_some())
    }

    pub(super) fn forget_if_older_than(&mut self, topic_recreated: Option<Time>) {
        if self.terms.last().is_some_and(|term| Some(term.last_seen) < topic_recreated) {
            *self = Self::default();
        }
    }

    /// Whether an answer with no topic id shows by its epoch alone that the topic was made anew.
    pub(super) fn starts_again_at(&self, epoch: Option<i32>, from: EndpointId, now: Time) -> bool {
        let Some((told, known)) = epoch.zip(self.leader().epoch).filter(|(told, known)| told < known) else {
            return false;
        };
        let went_back = self.heard_from == Some(from)
            && self.terms.last().is_some_and(|term| now.since(term.first_seen) > OVERTAKEN_WITHIN);
        (told < known / 2 && known - told >= IMPLAUSIBLE_LAG) || (told == 0 && went_back)
    }

    pub(super) fn told(&mut self, leader: Leader, replicas: Option<[&[BrokerId]; 3]>, now: Time) -> News {
        let current = self.leader();
        if let (Some(told), Some(known)) = (leader.epoch, current.epoch) {
            if told == known && leader.id.is_some() && current.id.is_some() && leader.id != current.id {
                self.contested = true;
                return News::Same;
            }
            if told < known {
                return if leader.id == current.id { News::Same } else { News::Stale };
            }
            self.contested &= told == known;
        }
        let (seen_before, before) = (!self.terms.is_empty(), self.last_led().map(|term| term.leader));
        let new_term = self.extend_terms(leader, now);
        let new_replicas = replicas.is_some_and(|[replicas, isr, _]| self.set_replicas(replicas, isr));
        if !new_term && !new_replicas {
            let Some(term) = self.terms.last().filter(|_| leader.id.is_none()) else { return News::Same };
            if now.since(self.reported) < (now.since(term.first_seen) / 4).clamp(REMINDERS.start, REMINDERS.end) {
                return News::Same;
            }
            self.reported = now;
            return News::StillLeaderless;
        }
        self.reported = now;
        self.disturbed = if seen_before { now } else { Time::LONG_AGO };
        let Some(to) = leader.id else { return News::Changed };
        let newer = |before: &Leader| leader.epoch.zip(before.epoch).is_none_or(|(now, then)| now > then);
        match before.filter(newer).and_then(|before| before.id) {
            Some(from) if from != to => News::Moved { from: Some(from), to },
            _ => News::Changed,
        }
    }

    /// Returns the new leader, if a write has shown that it is not the one in the view.
    pub(super) fn settle_contest(&mut self, broker: BrokerId, now: Time) -> Option<Leader> {
        let leader = Leader { id: Some(broker), ..self.leader() };
        (self.contested && leader != self.leader()).then(|| {
            self.terms.begin(leader, now, false);
            leader
        })
    }

    fn extend_terms(&mut self, leader: Leader, now: Time) -> bool {
        if let Some(term) = self.terms.last_mut()
            && term.leader.id == leader.id
            && leader.epoch.is_none_or(|epoch| *term.leader.epoch.get_or_insert(epoch) == epoch)
        {
            term.last_seen = now;
            return false;
        }
        // An old client's answer has no epoch; the newest known one still guards against stale ones.
        let leader = Leader { epoch: leader.epoch.or(self.leader().epoch), ..leader };
        self.terms.begin(leader, now, false);
        true
    }

    fn set_replicas(&mut self, replicas: &[BrokerId], isr: &[BrokerId]) -> bool {
        self.under_replicated = isr.len() < replicas.len();
        let fingerprint = fingerprint(replicas, isr);
        std::mem::replace(&mut self.replicas_fingerprint, fingerprint) != fingerprint
    }
}

#[inline]
pub(super) fn fingerprint(replicas: &[BrokerId], isr: &[BrokerId]) -> u32 {
    foldhash::quality::FixedState::default().hash_one((replicas, isr)) as u32
}
