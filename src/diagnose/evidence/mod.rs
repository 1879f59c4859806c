//! One timeline of what every sidecar, capture and witness saw. It concludes nothing.

mod clue;
pub mod cluster_state;
pub mod gaps;
mod gather;
pub mod history;
pub mod partition;
pub mod places;
mod span;
mod stored;

use std::collections::BTreeMap;

pub use clue::{ANSWERED_WITHIN_MS, Bytes, Clue, Proof, Seen};
pub use span::Span;

use indexmap::IndexSet;

use self::cluster_state::{ClusterState, MAX_NEEDED};
use crate::event::Name;
use crate::wire::BrokerId;

/// Several times what the loss of a broker leaves, among many sidecars. Past it the oldest fault is made final.
pub const MAX_CLUES: usize = 1000;
/// Of one kind for one broker. Past it, those in the middle go, since a fault is judged by its start and its end.
const MAX_PROOFS: usize = 512;
const MAX_ALIASES: usize = 4096;
const MAX_PROVEN: usize = 20_000;
/// Sidecars write what they saw twice a second.
const SAME_RUN_MS: i64 = 600;
/// Clients back off for up to a second, and then the answer has to be written down.
const REPEATS_WITHIN_MS: i64 = 2000;
/// Two sidecars, or two reports of one, date a moment this far apart.
const SAME_MOMENT_MS: i64 = 50;

#[derive(Default)]
pub struct Evidence {
    /// In the order of their starts.
    pub clues: Vec<Clue>,
    /// Each list is in order, and its spans are apart.
    proofs: BTreeMap<(Option<BrokerId>, Proof), Vec<Span>>,
    aliases: IndexSet<Name>,
    /// The capture that last missed packets, and when.
    blind: Option<(Name, i64)>,
    /// Whether an encrypted client has been seen. A quota shows in its traffic only as silence.
    pub has_encrypted: bool,
    /// When Metadata last brought news of a partition's replicas.
    pub described_at: i64,
    /// Rises with every clue and proof.
    pub version: u64,
}

/// Whether it stands for an address that no Metadata has named, so that none of its elections can be seen.
pub fn is_alias(broker: BrokerId) -> bool {
    broker.0 < 0
}

fn alias(index: usize) -> BrokerId {
    BrokerId(-1 - index as i32)
}

impl Evidence {
    /// A sidecar that has just started knows no ids until its client next asks for Metadata, and a capture may never.
    fn identify(&mut self, address: &Name, seen_at: i64, cluster: &ClusterState) -> Option<BrokerId> {
        cluster.broker_at(address).or_else(|| {
            let has_room = self.aliases.len() < MAX_ALIASES || self.aliases.contains(address);
            let (index, is_new) = has_room.then(|| self.aliases.insert_full(address.clone()))?;
            if is_new {
                self.may_have_been_needed(alias(index), seen_at);
            }
            Some(alias(index))
        })
    }

    /// Waits from before any Metadata can have been for a broker that is heard of only now, if it was there by then.
    fn may_have_been_needed(&mut self, id: BrokerId, there_since: i64) {
        for clue in self.clues.iter_mut().filter(|clue| clue.is_before_metadata && clue.followers.len() < MAX_NEEDED) {
            if clue.span.end >= there_since && clue.broker != Some(id) && !clue.followers.contains(&id) {
                clue.followers.push(id);
            }
        }
    }

    /// What was seen of an address under its alias was seen of this broker.
    fn name(&mut self, address: &Name, id: BrokerId) {
        let known_as = self.aliases.get_index_of(address).map(alias);
        for clue in &mut self.clues {
            let brokers = clue.broker.iter_mut().chain(&mut clue.followers);
            brokers.filter(|broker| Some(**broker) == known_as).for_each(|broker| *broker = id);
        }
        self.may_have_been_needed(id, i64::MIN);
        let Some(alias) = known_as else { return };
        for key in Vec::from_iter(self.proofs.keys().copied().filter(|(broker, _)| *broker == Some(alias))) {
            self.proofs.remove(&key).into_iter().flatten().for_each(|span| self.prove(Some(id), key.1, span));
        }
        self.version += 1;
    }

    /// `None` for a broker's own id.
    pub fn address_of(&self, alias: BrokerId) -> Option<&Name> {
        self.aliases.get_index(usize::try_from(-1 - i64::from(alias.0)).ok()?)
    }

    /// Joins it to an earlier one that it continues. Two waits are never joined, since an answer may have come between.
    fn note(&mut self, clue: Clue) {
        self.version += 1;
        let continues = |known: &Clue| {
            let is_alike = (known.seen, known.broker, known.error, known.bytes, known.is_dated)
                == (clue.seen, clue.broker, clue.error, clue.bytes, clue.is_dated)
                && (!clue.seen.is_proxys() || known.instance == clue.instance);
            is_alike
                && match clue.seen {
                    Seen::Silence(..) => {
                        (known.span.start - clue.span.start).abs() <= SAME_MOMENT_MS
                            || (known.span.contains(clue.span.start)
                                && clue.span.end <= known.span.end + SAME_MOMENT_MS)
                    }
                    Seen::WitnessIgnored | Seen::WitnessRefused | Seen::ProxyLate | Seen::ProxyRestarted => {
                        known.span.overlaps(clue.span)
                    }
                    seen if seen.is_change() => known.span.widened(0, SAME_RUN_MS).overlaps(clue.span),
                    Seen::Closed | Seen::Dropped => {
                        known.span.widened(SAME_MOMENT_MS, SAME_MOMENT_MS).overlaps(clue.span)
                    }
                    _ => known.span.widened(0, REPEATS_WITHIN_MS).overlaps(clue.span),
                }
        };
        let clue = match self.clues.iter().rposition(continues) {
            Some(index) => {
                let known = self.clues.remove(index);
                Clue {
                    span: known.span.joined(clue.span),
                    instance: known.instance.clone().filter(|_| known.instance == clue.instance),
                    count: known.count + clue.count,
                    preferred: known.preferred + clue.preferred,
                    ..known
                }
            }
            None if self.clues.len() >= 2 * MAX_CLUES => return,
            None => Clue { id: self.version, ..clue },
        };
        let key = |clue: &Clue| (clue.span.start, clue.seen, clue.broker);
        self.clues.insert(self.clues.partition_point(|known| key(known) <= key(&clue)), clue);
    }

    /// Ends what lasted until now. Returns whether anything did.
    fn end(&mut self, broker: Option<BrokerId>, kinds: &[Seen], time: i64) -> bool {
        let mut any = false;
        for clue in &mut self.clues {
            if clue.span.is_open() && clue.broker == broker && kinds.contains(&clue.seen) {
                (clue.span, any) = (Span::new(clue.span.start, time), true);
            }
        }
        self.version += u64::from(any);
        any
    }

    fn prove(&mut self, broker: Option<BrokerId>, proof: Proof, span: Span) {
        if self.proofs.len() >= MAX_PROVEN && !self.proofs.contains_key(&(broker, proof)) {
            return;
        }
        self.version += 1;
        let spans = self.proofs.entry((broker, proof)).or_default();
        let first = spans.partition_point(|known| known.end + SAME_RUN_MS < span.start);
        let last = spans.partition_point(|known| known.start <= span.end + SAME_RUN_MS).max(first);
        let joined = spans.drain(first..last).fold(span, Span::joined);
        spans.insert(first, joined);
        if spans.len() > MAX_PROOFS {
            spans.remove(MAX_PROOFS / 2);
        }
    }

    /// Those parts of a proof's runs that lie within `during`, in order.
    pub fn proofs(
        &self,
        broker: Option<BrokerId>,
        proof: Proof,
        during: Span,
    ) -> impl DoubleEndedIterator<Item = Span> {
        let spans = self.proofs.get(&(broker, proof)).map_or(&[][..], Vec::as_slice);
        let first = spans.partition_point(|span| span.end < during.start);
        let last = spans.partition_point(|span| span.start <= during.end).max(first);
        spans[first..last].iter().map(move |span| Span::new(span.start.max(during.start), span.end.min(during.end)))
    }

    /// The first such moment from `from` until `until`.
    pub fn first(&self, broker: Option<BrokerId>, proof: Proof, from: i64, until: i64) -> Option<i64> {
        let spans = self.proofs.get(&(broker, proof)).filter(|_| from <= until)?;
        let first = spans.get(spans.partition_point(|span| span.end < from))?;
        (first.start <= until).then(|| first.start.max(from))
    }

    pub fn last(&self, broker: Option<BrokerId>, proof: Proof, from: i64, until: i64) -> Option<i64> {
        self.proofs(broker, proof, Span::new(from, until)).next_back().filter(|_| from <= until).map(|span| span.end)
    }

    /// Forgets the clues that are `spent`, and all that ended before `horizon`.
    pub fn forget(&mut self, horizon: i64, spent: impl Fn(&Clue) -> bool) {
        self.clues.retain(|clue| clue.span.end >= horizon && !spent(clue));
        self.proofs.retain(|_, spans| {
            spans.drain(..spans.partition_point(|span| span.end < horizon));
            !spans.is_empty()
        });
    }

    /// Only while no clue or proof is about one.
    pub fn forget_aliases(&mut self) {
        let clued = self.clues.iter().flat_map(|clue| clue.broker.iter().chain(&clue.followers));
        if !clued.chain(self.proofs.keys().flat_map(|(broker, _)| broker)).copied().any(is_alias) {
            self.aliases = IndexSet::new();
        }
    }

    pub fn redate(&mut self, millis: i64) {
        let proofs = self.proofs.values_mut().flatten();
        self.clues.iter_mut().map(|clue| &mut clue.span).chain(proofs).for_each(|span| span.redate(millis));
        self.described_at = self.described_at.saturating_add(millis);
        self.version += 1;
    }
}
