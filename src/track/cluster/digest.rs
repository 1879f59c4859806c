//! Of a topic that no client uses, the state is in the diagnosis alone. Here is only what it takes to notice a change.

use super::partition::fingerprint;
use super::{EndpointId, Partition};
use crate::cluster::Slots;
use crate::track::Time;
use crate::wire::{BrokerId, Leader};

/// As on the wire.
const NO_EPOCH: i32 = -1;

/// Of a partition that has a leader.
#[derive(Debug)]
struct Digest {
    leader: BrokerId,
    epoch: i32,
    replicas_fingerprint: u32,
    under_replicated: bool,
    last_seen: Time,
    /// Its place among the topic's.
    last_change: u8,
}

impl Digest {
    fn leader(&self) -> Leader {
        Leader { id: Some(self.leader), epoch: Some(self.epoch).filter(|epoch| *epoch != NO_EPOCH) }
    }
}

/// What the partitions that one answer changed have in common.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Change {
    term_began: Time,
    heard_from: Option<EndpointId>,
    disturbed: Time,
}

#[derive(Debug)]
pub struct Digests {
    each: Slots<Digest>,
    changes: Box<[Change]>,
}

impl Digests {
    /// `None` while any of them is in trouble, or if they have too little in common.
    fn of(partitions: &Slots<Partition>) -> Option<Self> {
        let mut changes = Vec::new();
        let each = partitions.try_map(|whole| {
            let ([term], false) = (&*whole.terms, whole.contested) else { return None };
            let change =
                Change { term_began: term.first_seen, heard_from: whole.heard_from, disturbed: whole.disturbed };
            let place = changes.iter().rposition(|known| *known == change).unwrap_or_else(|| {
                changes.push(change);
                changes.len() - 1
            });
            Some(Digest {
                leader: term.leader.id?,
                epoch: term.leader.epoch.unwrap_or(NO_EPOCH),
                replicas_fingerprint: whole.replicas_fingerprint,
                under_replicated: whole.under_replicated,
                last_seen: term.last_seen,
                last_change: place.try_into().ok()?,
            })
        })?;
        Some(Self { each, changes: changes.into() })
    }

    fn expand(&self, digest: &Digest) -> Option<Partition> {
        let &Change { term_began, heard_from, disturbed } = self.changes.get(usize::from(digest.last_change))?;
        let &Digest { replicas_fingerprint, under_replicated, .. } = digest;
        let mut whole =
            Partition { replicas_fingerprint, under_replicated, heard_from, disturbed, ..Partition::default() };
        whole.terms.begin(digest.leader(), term_began, false);
        whole.terms.iter_mut().for_each(|term| term.last_seen = digest.last_seen);
        Some(whole)
    }
}

/// One topic's.
#[derive(Debug)]
pub enum Partitions {
    Whole(Slots<Partition>),
    Digested(Digests),
}

impl Default for Partitions {
    fn default() -> Self {
        Self::Whole(Slots::default())
    }
}

impl Partitions {
    pub fn count(&self) -> usize {
        match self {
            Self::Whole(partitions) => partitions.count(),
            Self::Digested(digests) => digests.each.count(),
        }
    }

    /// Each one's leader, and whether it is under-replicated.
    pub fn for_each(&self, mut visit: impl FnMut(Option<BrokerId>, bool)) {
        match self {
            Self::Whole(all) => all.iter().for_each(|(_, it)| visit(it.leader().id, it.under_replicated)),
            Self::Digested(all) => all.each.iter().for_each(|(_, it)| visit(Some(it.leader), it.under_replicated)),
        }
    }

    #[inline]
    pub(super) fn get(&self, number: i32) -> Option<&Partition> {
        if let Self::Whole(partitions) = self { partitions.get(number) } else { None }
    }

    /// Notes an answer that names the same live leader and replicas as before. False for any other.
    #[inline]
    pub(super) fn confirm(
        &mut self,
        (number, leader, [replicas, isr, _]): (i32, Leader, [&[BrokerId]; 3]),
        topic_recreated: Option<Time>,
        now: Time,
    ) -> bool {
        let known = match self {
            Self::Whole(all) => all.get_mut(number).and_then(|Partition { terms, replicas_fingerprint, .. }| {
                terms.last_mut().map(|term| (term.leader, *replicas_fingerprint, &mut term.last_seen))
            }),
            Self::Digested(all) => {
                all.each.get_mut(number).map(|it| (it.leader(), it.replicas_fingerprint, &mut it.last_seen))
            }
        };
        let same = known.filter(|(known, print, seen)| {
            *known == leader
                && leader.id.is_some()
                && Some(**seen) >= topic_recreated
                && *print == fingerprint(replicas, isr)
        });
        same.map(|(.., seen)| *seen = now).is_some()
    }

    pub(super) fn expanded(&mut self) -> &mut Slots<Partition> {
        match self {
            Self::Whole(partitions) => partitions,
            Self::Digested(digests) => {
                *self = Self::Whole(digests.each.try_map(|digest| digests.expand(digest)).unwrap_or_default());
                self.expanded()
            }
        }
    }

    pub(super) fn digest(&mut self) {
        if let Self::Whole(partitions) = self
            && let Some(digests) = Digests::of(partitions)
        {
            *self = Self::Digested(digests);
        }
    }
}
