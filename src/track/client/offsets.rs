//! Acknowledgements whose offsets go backwards: a cut log, or only a batch that was sent twice.

use foldhash::HashMap;

use super::Client;
use super::connection::InFlight;
use crate::event::{Role, SignKind};
use crate::track::Time;
use crate::track::partition_use::PartitionUse;
use crate::track::shared::Context;
use crate::track::stall::Key;
use crate::track::topics::PartitionKey;
use crate::wire::{Batch, Payload};

/// A broker remembers this many batches of an idempotent producer, and answers a second copy of one
/// with the first copy's offset and no error.
const REMEMBERED_BATCHES: u8 = 5;
const MAX_NUMBERINGS: usize = 256;

/// Acknowledgements below a partition's highest offset that may all have been second copies.
#[derive(Clone, Copy)]
struct Resends {
    highest_offset: i64,
    acknowledged: Time,
    count: u8,
}

#[derive(Default)]
pub struct OffsetCheck {
    newest: Option<(i64, i16)>,
    /// When each producer id and epoch of the client was first used.
    since: HashMap<(i64, i16), Time>,
    resends: HashMap<PartitionKey, Resends>,
}

impl OffsetCheck {
    pub fn keep_only(&mut self, in_use: impl Fn(&PartitionKey) -> bool) {
        self.resends.retain(|partition, _| in_use(partition));
    }

    #[inline]
    pub fn note(&mut self, flight: &InFlight) {
        let Some((_, Payload::Batch(batch))) = flight.parts().next() else { return };
        let numbering = (batch.producer_id, batch.producer_epoch);
        if self.newest.replace(numbering) != Some(numbering) {
            if self.since.len() >= MAX_NUMBERINGS {
                self.since.clear();
            }
            self.since.entry(numbering).or_insert(flight.sent.at);
        }
    }

    fn began_after(&self, batch: &Batch, time: Time) -> bool {
        self.since.get(&(batch.producer_id, batch.producer_epoch)).is_some_and(|since| *since > time)
    }
}

impl Client {
    /// A batch sent after another was acknowledged must land behind it, unless the log was cut.
    #[cold]
    pub(super) fn check_offsets(
        &mut self,
        key: PartitionKey,
        before: PartitionUse,
        flight: &mut InFlight,
        offset: i64,
        cx: &mut Context<'_>,
    ) {
        let maybe_anothers =
            self.role(Role::Produce).is_shared(cx.now) && self.stalls.is_open(Key::new(Role::Produce, key));
        let recreated =
            cx.cluster().topics.get(&key.topic).is_some_and(|topic| topic.recreated >= Some(before.last_success));
        if offset < 0 || flight.sent.at <= before.last_success || maybe_anothers || recreated {
            return;
        }
        if self.may_be_resent(key, before, flight.payload_for(key), cx) {
            // The next new batch must still get past the highest offset.
            self.role(Role::Produce).uses.entry(key).and_modify(|usage| usage.offset = before.offset);
            return;
        }
        let detail = format!("a batch was acknowledged at offset {offset} after one at offset {}", before.offset);
        self.sign(SignKind::OffsetRegression, cx.cluster().brokers.id_of(flight.sent.endpoint), Some(key), detail, cx);
    }

    fn may_be_resent(
        &mut self,
        key: PartitionKey,
        before: PartitionUse,
        payload: Option<Payload>,
        cx: &Context<'_>,
    ) -> bool {
        let Some(Payload::Batch(batch)) = payload else { return false };
        let first = Resends { highest_offset: before.offset, acknowledged: before.last_success, count: 0 };
        let earlier = self.offsets.resends.remove(&key);
        let resends = earlier.filter(|earlier| earlier.highest_offset == before.offset).unwrap_or(first);
        let begun_since =
            self.baseline.usual_age().is_some() && cx.shared.time_of(batch.base_timestamp) > resends.acknowledged;
        // A cut log makes the producer start a new epoch, whereas a copy keeps its own.
        let renumbered = self.offsets.began_after(&batch, resends.acknowledged);
        let possible = batch.producer().is_some() && !begun_since && !renumbered && resends.count < REMEMBERED_BATCHES;
        if possible {
            self.offsets.resends.insert(key, Resends { count: resends.count + 1, ..resends });
        }
        possible
    }
}
