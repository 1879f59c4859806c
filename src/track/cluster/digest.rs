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
}

impl Digest {
    fn of(partition: &Partition) -> Option<Self> {
        let ([term], false) = (&*partition.terms, partition.contested) else { return None };
        Some(Self {
            leader: term.leader.id?,
            epoch: term.leader.epoch.unwrap_or(NO_EPOCH),
            replicas_fingerprint: partition.replicas_fingerprint,
            under_replicated: partition.under_replicated,
            last_seen: term.last_seen,
        })
    }

    fn leader(&self) -> Leader {
        Leader { id: Some(self.leader), epoch: Some(self.epoch).filter(|epoch| *epoch != NO_EPOCH) }
    }
}

#[derive(Debug)]
pub struct Digests {
    each: Slots<Digest>,
    /// The topic's latest, which stand for each partition's own.
    term_began: Time,
    heard_from: Option<EndpointId>,
    disturbed: Time,
}

impl Digests {
    /// `None` while any of them is in trouble.
    fn of(partitions: &Slots<Partition>) -> Option<Self> {
        let all = || partitions.iter().map(|(_, partition)| partition);
        let (term_began, heard_from) =
            all().filter_map(|it| Some((it.terms.last()?.first_seen, it.heard_from))).max()?;
        let disturbed = all().map(|partition| partition.disturbed).max()?;
        Some(Self { each: partitions.try_map(Digest::of)?, term_began, heard_from, disturbed })
    }

    fn expand(&self, digest: &Digest) -> Partition {
        let (&Self { heard_from, disturbed, .. }, &Digest { replicas_fingerprint, under_replicated, .. }) =
            (self, digest);
        let mut whole =
            Partition { replicas_fingerprint, under_replicated, heard_from, disturbed, ..Partition::default() };
        whole.terms.begin(digest.leader(), self.term_began.min(digest.last_seen), false);
        whole.terms.iter_mut().for_each(|term| term.last_seen = digest.last_seen);
        whole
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
                *self = Self::Whole(digests.each.try_map(|digest| Some(digests.expand(digest))).unwrap_or_default());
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
