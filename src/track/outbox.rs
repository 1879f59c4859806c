//! The bounded queue through which events leave the tracker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

use super::Time;
use super::wall_clock::WallClock;
use crate::event::{BlindReason, Body, ClientName, ClockStep, Event, PartitionState, Sign, SignKind};
use crate::memory::{Memory, Pressure};
use crate::wire::BrokerId;

/// Room for every event of 20,000 partitions moving at once.
const MAX_QUEUED_EVENTS: usize = 100_000;
/// So many are passed on without waiting for the next tick, so that a storm is never queued whole.
pub const DRAIN_AT: usize = 1000;
const MAX_QUEUED_WHEN_CRITICAL: usize = 2000;
const MAX_DISTINCT_SIGNS: usize = 1000;
/// A smaller step changes no finding, since those are judged once a second.
const REPORTED_STEP_MILLIS: i64 = 1000;
const SIGN_INTERVAL: Duration = Duration::from_millis(500);
/// A full disk loses the roll call too, which must not then be repeated at every tick.
const ROLL_CALL_INTERVAL: Duration = Duration::from_secs(10);

type SignKey = (SignKind, Option<BlindReason>, Option<ClientName>, Option<BrokerId>, bool);

pub struct Outbox {
    /// Moved and read for events only under their lock, so that none is dated by the wrong side of a step.
    pub wall: WallClock,
    memory: Arc<Memory>,
    events: Mutex<Vec<Event>>,
    /// Woken when `DRAIN_AT` events are waiting.
    pub drainer: AtomicWaker,
    signs: Mutex<(BTreeMap<SignKey, Sign>, Time)>,
    dropped: AtomicU64,
    /// How many had been dropped at the last roll call, and the earliest time for the next.
    roll_call: Mutex<(u64, Time)>,
}

impl Outbox {
    pub fn new(wall: SystemTime, memory: Arc<Memory>) -> Self {
        Self {
            wall: WallClock::new(wall),
            memory,
            events: Mutex::default(),
            drainer: AtomicWaker::new(),
            signs: Mutex::default(),
            dropped: AtomicU64::new(0),
            roll_call: Mutex::default(),
        }
    }

    pub fn follow_wall_clock(&self, now: Time, wall: SystemTime) {
        let mut events = self.events.lock();
        let by_ms = self.wall.follow(now, wall);
        if by_ms.abs() >= REPORTED_STEP_MILLIS {
            events.push(Event { time: self.wall.timestamp(now), body: Body::ClockStep(ClockStep { by_ms }) });
        }
    }

    pub fn take(&self) -> Vec<Event> {
        std::mem::take(&mut self.events.lock())
    }

    pub fn queued(&self) -> usize {
        self.events.lock().len()
    }

    /// Whether it is time to say again which stalls are open, because events have been lost.
    pub fn take_roll_call(&self, now: Time, force: bool) -> bool {
        let (mut last, dropped) = (self.roll_call.lock(), self.dropped());
        let is_due = dropped > last.0 && (force || now >= last.1);
        if is_due {
            *last = (dropped, now + ROLL_CALL_INTERVAL);
        }
        is_due
    }

    pub fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }

    pub fn lost(&self, count: u64, detail: String, stamp: Stamp<'_>) {
        self.dropped.fetch_add(count, Relaxed);
        stamp.blind(BlindReason::DroppedEvents, None, || detail);
    }

    pub fn flush_signs(&self, now: Time, force: bool) {
        let signs = {
            let (signs, next_flush) = &mut *self.signs.lock();
            if signs.is_empty() || (now < *next_flush && !force) {
                return;
            }
            *next_flush = now + SIGN_INTERVAL;
            std::mem::take(signs)
        };
        // Signs are few, and one of them may be the report that the queue is full.
        self.events.lock().extend(
            signs.into_values().map(|sign| Event { time: self.wall.timestamp(now), body: Body::Sign(Box::new(sign)) }),
        );
    }
}

/// The outbox together with the present moment.
#[derive(Clone, Copy)]
pub struct Stamp<'a> {
    pub outbox: &'a Outbox,
    pub now: Time,
}

impl Stamp<'_> {
    pub fn emit(self, body: Body) {
        self.emit_at(self.now, body);
    }

    pub fn emit_at(self, time: Time, body: Body) {
        let rows = if let Body::Partitions(listed) = &body { listed.partitions.len() } else { 0 };
        let is_critical = self.outbox.memory.taking(500 + rows * size_of::<PartitionState>()) == Pressure::Critical;
        let limit = if is_critical { MAX_QUEUED_WHEN_CRITICAL / (1 + rows / 10) } else { MAX_QUEUED_EVENTS };
        let mut events = self.outbox.events.lock();
        if events.len() == DRAIN_AT {
            self.outbox.drainer.wake();
        }
        if events.len() < limit {
            return events.push(Event { time: self.outbox.wall.timestamp(time), body });
        }
        drop(events);
        self.outbox.lost(1, format!("over {limit} events were waiting; metrics are unaffected"), self);
    }

    /// `describe` runs only for the first sign of its kind in an interval.
    pub fn sign(
        self,
        kind: SignKind,
        client: Option<&ClientName>,
        broker: Option<BrokerId>,
        describe: impl FnOnce(&mut Sign),
    ) {
        self.count((kind, None, client.cloned(), broker, false), describe);
    }

    pub fn blind(self, reason: BlindReason, broker: Option<BrokerId>, detail: impl FnOnce() -> String) {
        self.count((SignKind::Blind, Some(reason), None, broker, false), |sign| sign.detail = detail());
    }

    pub fn limit_reached(self, setting: &str, limit: usize) {
        self.blind(BlindReason::Limit, None, || format!("the limit of {limit} set by {setting} is reached; errors past it still count toward the totals, without detail"));
    }

    /// Whether about that many more bytes may be spent on detail. It reports it if not.
    #[inline]
    pub fn has_room_for(self, bytes: usize) -> bool {
        let pressure = self.outbox.memory.taking(bytes);
        if pressure >= Pressure::OnDetail {
            self.short_of_memory(pressure);
        }
        pressure < Pressure::OnDetail
    }

    #[cold]
    pub fn short_of_memory(self, pressure: Pressure) {
        self.blind(BlindReason::Memory, None, || {
            let (limit, given_up) = (
                bytesize::ByteSize(self.outbox.memory.limit() as u64),
                if pressure > Pressure::OnHistory {
                    "some stalls are not measured"
                } else {
                    "older history is forgotten"
                },
            );
            format!(
                "memory is near the {limit} set by --max-memory, so {given_up}; errors still count toward the totals"
            )
        });
    }

    pub fn still_blind(self, reason: BlindReason, broker: Option<BrokerId>, detail: String) {
        self.count((SignKind::Blind, Some(reason), None, broker, true), |sign| sign.detail = detail);
    }

    fn count(self, key: SignKey, describe: impl FnOnce(&mut Sign)) {
        let signs = &mut self.outbox.signs.lock().0;
        if let Some(sign) = signs.get_mut(&key) {
            sign.count += 1;
        } else if signs.len() < MAX_DISTINCT_SIGNS {
            let (sign, reason, client, broker, ongoing) = key.clone();
            let mut sign = Sign {
                sign,
                reason,
                client,
                broker,
                topic: None,
                partition: None,
                detail: String::new(),
                count: 1,
                duration_ms: None,
                ongoing,
            };
            describe(&mut sign);
            signs.insert(key, sign);
        } else {
            self.outbox.dropped.fetch_add(1, Relaxed);
        }
    }
}
