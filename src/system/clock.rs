//! The one place where the tracker's time is read from real clocks.

use std::time::{Instant, SystemTime};

use crate::track::Time;

#[derive(Debug, Clone, Copy)]
pub struct Clock {
    origin: Instant,
}

impl Clock {
    /// Also returns what the wall clock reads at `Time::ZERO`.
    pub fn start() -> (Self, SystemTime) {
        (Self { origin: Instant::now() }, SystemTime::now())
    }

    #[inline]
    pub fn now(self) -> Time {
        Time::ZERO + self.origin.elapsed()
    }
}
