//! Ties monotonic time, in which everything is measured, to the wall clock, which may be stepped.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{SystemTime, UNIX_EPOCH};

use super::Time;
use super::time::whole_nanos;
use crate::event::Timestamp;

const NANOS_PER_MILLI: i64 = 1_000_000;
/// Reading two clocks jitters, so only a real step or drift moves the origin.
const JITTER_MILLIS: i64 = 2;
/// A shorter step makes no batch look late.
const LONG_STEP_MILLIS: i64 = 250;

pub struct WallClock {
    /// What it read at `Time::ZERO`, in nanoseconds since the Unix epoch.
    origin: AtomicI64,
    /// The middle of the time that it last skipped, and how much that was, in milliseconds.
    skipped: [AtomicI64; 2],
}

impl WallClock {
    pub fn new(at_zero: SystemTime) -> Self {
        Self { origin: AtomicI64::new(unix_nanos(at_zero)), skipped: Default::default() }
    }

    pub fn timestamp(&self, time: Time) -> Timestamp {
        Timestamp(self.origin.load(Relaxed).saturating_add(time.nanos()).div_euclid(NANOS_PER_MILLI))
    }

    /// A batch that was stamped before the clock was set forward is no older for that.
    pub fn time_of(&self, unix_millis: i64) -> Time {
        let [middle, length] = self.skipped.each_ref().map(|millis| millis.load(Relaxed));
        let unix_millis = if unix_millis < middle { unix_millis.saturating_add(length) } else { unix_millis };
        Time::from_nanos(unix_millis.saturating_mul(NANOS_PER_MILLI).saturating_sub(self.origin.load(Relaxed)))
    }

    /// Takes in what it reads now. Returns how many milliseconds it has been stepped by.
    pub fn follow(&self, now: Time, wall: SystemTime) -> i64 {
        let origin = unix_nanos(wall) - now.nanos();
        let step = origin.saturating_sub(self.origin.load(Relaxed)) / NANOS_PER_MILLI;
        if step.abs() >= JITTER_MILLIS {
            self.origin.store(origin, Relaxed);
        }
        if step >= LONG_STEP_MILLIS {
            self.skipped[0].store(self.timestamp(now).0 - step / 2, Relaxed);
            self.skipped[1].store(step, Relaxed);
        } else if step <= -LONG_STEP_MILLIS {
            self.skipped[1].store(0, Relaxed);
        }
        step
    }
}

fn unix_nanos(wall: SystemTime) -> i64 {
    wall.duration_since(UNIX_EPOCH).map_or(0, whole_nanos)
}
