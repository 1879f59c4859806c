//! A client in one role: the partitions it uses, its open stalls, and the figures of past ones.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;

use super::offsets::Resends;
use crate::event::{self, Cause, Evidence, Outcome, StalledTime};
use crate::track::context::Context;
use crate::track::stall::Stall;
use crate::track::topics::{PartitionKey, TopicKey};
use crate::track::{EndpointId, Histogram, Time};
use crate::wire::{Answer, Payload};

/// A partition is steadily used once it has this many successes, none further apart than that.
const STEADY_SUCCESSES: u8 = 5;
const STEADY_INTERVAL: Duration = Duration::from_secs(2);

/// A client's recent use of one partition.
#[derive(Debug, Clone, Copy)]
pub struct Slot {
    pub endpoint: EndpointId,
    pub last_success: Time,
    /// The base offset of the last acknowledged batch, or -1.
    pub offset: i64,
    /// When its last stall ended. The next cannot start before.
    pub settled: Time,
    /// The longest recent wait between successes, in nanoseconds. It decays with each success.
    interval: i64,
    successes: u8,
}

impl Slot {
    #[inline]
    fn succeeded(&mut self, endpoint: EndpointId, offset: i64, typical: bool, now: Time) {
        if typical {
            self.interval = (self.interval - (self.interval >> 3)).max(now.nanos() - self.last_success.nanos());
            self.successes = self.successes.saturating_add(1);
        }
        (self.endpoint, self.last_success, self.offset) = (endpoint, now, offset);
    }

    /// The longest that it usually goes without a success, if it is steadily used.
    pub fn steady_interval(&self) -> Option<Duration> {
        let interval = Duration::from_nanos(self.interval.max(0).cast_unsigned());
        (self.successes >= STEADY_SUCCESSES && interval <= STEADY_INTERVAL).then_some(interval)
    }
}

#[derive(Debug, Default, Clone)]
pub struct Figures {
    /// Indexed by cause.
    pub durations: [Histogram; Cause::ALL.len()],
    pub overheads: [Histogram; Cause::ALL.len()],
    pub counts: BTreeMap<(Cause, Outcome, Evidence), u64>,
    pub stalled: StalledTime,
    pub records_delayed: u64,
}

#[derive(Default)]
pub struct Side {
    pub used: bool,
    pub figures: Figures,
    /// More than one to a partition only where producer ids tell processes apart.
    pub stalls: HashMap<PartitionKey, Vec<Stall>>,
    pub(super) slots: HashMap<PartitionKey, Slot>,
    /// Only for partitions that have a slot.
    pub(super) resends: HashMap<PartitionKey, Resends>,
    pub(super) shared_until: Time,
}

impl Side {
    pub(super) fn is_shared(&self, now: Time) -> bool {
        now < self.shared_until
    }

    /// Notes a success and returns the slot as it was before. Only a `typical` one says how often
    /// the partition is used.
    #[inline]
    pub(super) fn succeeded(
        &mut self,
        key: PartitionKey,
        endpoint: EndpointId,
        offset: i64,
        typical: bool,
        cx: &Context<'_>,
    ) -> Option<Slot> {
        let Some(slot) = self.slots.get_mut(&key) else {
            if key.topic != TopicKey::OTHER && cx.tracker.slot_budget.claim(cx.stamp()) {
                self.slots.insert(
                    key,
                    Slot { endpoint, last_success: cx.now, offset, settled: Time::LONG_AGO, interval: 0, successes: 1 },
                );
            }
            return None;
        };
        let before = *slot;
        slot.succeeded(endpoint, offset, typical, cx.now);
        Some(before)
    }

    /// Notes successes for as long as there is nothing else to them, and returns the answers that
    /// are left. A calm client's wide request spends most of its tracking time here.
    pub(super) fn succeeded_plainly<'a>(
        &mut self,
        answers: &'a [Answer],
        topics: &[TopicKey],
        endpoint: EndpointId,
        now: Time,
    ) -> &'a [Answer] {
        let plain = answers.iter().take_while(|answer| {
            let slot = self.slots.get_mut(&PartitionKey::of(topics, answer.topic, answer.partition));
            let slot = slot.filter(|slot| !answer.error.is_error() && answer.base_offset >= slot.offset);
            slot.map(|slot| slot.succeeded(endpoint, answer.base_offset, true, now)).is_some()
        });
        answers.get(plain.count()..).unwrap_or_default()
    }

    /// A stall says nothing about how often the partition is used, so it leaves the interval alone.
    pub(super) fn settle(&mut self, key: PartitionKey, before: Option<Slot>, at: Time) {
        if let Some(slot) = self.slots.get_mut(&key) {
            slot.settled = at;
            slot.interval = before.map_or(0, |before| before.interval);
        }
    }

    pub(super) fn settled(&self, key: PartitionKey) -> Time {
        self.slots.get(&key).map_or(Time::LONG_AGO, |slot| slot.settled)
    }

    /// Takes out the stall that `payload` belongs to. A producer can change its id in mid-stall,
    /// so a repeated batch belongs whatever id it has.
    pub(super) fn take(&mut self, key: PartitionKey, payload: Payload) -> Option<Stall> {
        let stalls = self.stalls.get_mut(&key)?;
        let producer = if let Payload::Batch(batch) = &payload { batch.producer() } else { None };
        let own = stalls.iter().position(|stall| stall.payload.is_some() && stall.producer() == producer);
        let index =
            own.or_else(|| stalls.iter().position(|stall| stall.payload.is_none() || stall.is_repeated_by(payload)))?;
        let stall = stalls.swap_remove(index);
        if stalls.is_empty() {
            self.stalls.remove(&key);
        }
        Some(stall)
    }

    pub(super) fn take_if(&mut self, mut chosen: impl FnMut(&mut Stall) -> bool) -> Vec<Stall> {
        let mut taken = Vec::new();
        self.stalls.retain(|_, stalls| {
            taken.extend(stalls.extract_if(.., &mut chosen));
            !stalls.is_empty()
        });
        taken.sort_unstable_by_key(|stall| stall.id);
        taken
    }

    pub(super) fn put(&mut self, stall: Stall) {
        self.stalls.entry(stall.key).or_insert_with(|| Vec::with_capacity(1)).push(stall);
    }

    pub(super) fn bill(&mut self, stall: &event::Stall, duration: Duration) {
        *self.figures.counts.entry((stall.head.cause, stall.outcome, stall.evidence)).or_default() += 1;
        if !stall.is_billed() {
            return;
        }
        let cause = stall.head.cause as usize;
        self.figures.durations[cause].record(duration);
        if let Some(overhead) = stall.overhead_ms {
            self.figures.overheads[cause].record(Duration::from_secs_f64(overhead / 1000.0));
        }
    }
}
