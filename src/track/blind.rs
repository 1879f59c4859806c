//! Counts what passed through without being understood.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::Time;
use super::outbox::Stamp;
use crate::event::BlindReason::{self, *};

const FRAME_REASONS: [BlindReason; 7] =
    [UnknownApi, UnknownVersion, Corrupt, TooLarge, AcksZero, Unpaired, OtherCluster];
const CONNECTION_REASONS: [BlindReason; 5] = [Tls, Http, NotKafka, OtherCluster, Fault];
/// How often a lasting blind spot is reported again, so that its finding stays raised.
const REMINDER_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct BlindSpots {
    frames: [AtomicU64; BlindReason::ALL.len()],
    connections: [AtomicU64; BlindReason::ALL.len()],
    faults: AtomicU64,
    next_reminder: Mutex<Time>,
}

impl BlindSpots {
    pub fn frame(&self, reason: BlindReason) {
        self.frames[reason as usize].fetch_add(1, Relaxed);
    }

    pub fn fault(&self) {
        self.faults.fetch_add(1, Relaxed);
    }

    pub fn faults(&self) -> u64 {
        self.faults.load(Relaxed)
    }

    pub fn connection_lost_to(&self, reason: BlindReason) {
        self.connections[reason as usize].fetch_add(1, Relaxed);
    }

    pub fn connection_ended(&self, reason: BlindReason) {
        self.connections[reason as usize].fetch_sub(1, Relaxed);
    }

    pub fn frames(&self) -> Vec<(BlindReason, u64)> {
        FRAME_REASONS.map(|reason| (reason, self.frames[reason as usize].load(Relaxed))).into()
    }

    pub fn connections(&self) -> Vec<(BlindReason, u64)> {
        CONNECTION_REASONS.map(|reason| (reason, self.connections[reason as usize].load(Relaxed))).into()
    }

    pub fn reminder_due(&self, now: Time) -> bool {
        let mut next = self.next_reminder.lock();
        let due = now >= *next;
        if due {
            *next = now + REMINDER_INTERVAL;
        }
        due
    }

    pub fn remind(&self, stamp: Stamp<'_>) {
        for (reason, count) in self.connections().into_iter().filter(|(_, count)| *count > 0) {
            stamp.still_blind(reason, None, format!("open connections that cannot be read ({reason}): {count}"));
        }
    }
}
