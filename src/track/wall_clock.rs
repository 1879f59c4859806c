//! Ties monotonic time, in which everything is measured, to the wall clock, which may be stepped.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{SystemTime, UNIX_EPOCH};

use super::Time;
use super::time::whole_nanos;
use crate::event::Timestamp;

const NANOS_PER_MILLI: i64 = 1_000_000;
/// Reading two clocks jitters, so only a real step or drift moves the origin.
const JITTER_MILLIS: i64 = 2;

pub struct WallClock {
    /// What it read at `Time::ZERO`, in nanoseconds since the Unix epoch.
    origin: AtomicI64,
}

impl WallClock {
    pub fn new(at_zero: SystemTime) -> Self {
        Self { origin: AtomicI64::new(unix_nanos(at_zero)) }
    }

    pub fn timestamp(&self, time: Time) -> Timestamp {
        Timestamp(self.origin.load(Relaxed).saturating_add(time.nanos()).div_euclid(NANOS_PER_MILLI))
    }

    pub fn time_of(&self, unix_millis: i64) -> Time {
        Time::from_nanos(unix_millis.saturating_mul(NANOS_PER_MILLI).saturating_sub(self.origin.load(Relaxed)))
    }

    /// Takes in what it reads now. Returns how many milliseconds it has been stepped by.
    pub fn follow(&self, now: Time, wall: SystemTime) -> i64 {
        let origin = unix_nanos(wall) - now.nanos();
        let step = origin.saturating_sub(self.origin.load(Relaxed)) / NANOS_PER_MILLI;
        if step.abs() >= JITTER_MILLIS {
            self.origin.store(origin, Relaxed);
        }
        step
    }
}

fn unix_nanos(wall: SystemTime) -> i64 {
    wall.duration_since(UNIX_EPOCH).map_or(0, whole_nanos)
}
