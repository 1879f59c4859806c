//! Monotonic time as a plain number, so that tests can make it up.

use std::ops::{Add, Sub};
use std::time::Duration;

/// Nanoseconds since the tracker began. Negative for what came before, such as an old batch.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(i64);

impl Time {
    pub const ZERO: Self = Self(0);
    pub const LONG_AGO: Self = Self(i64::MIN / 2);
    pub const NEVER: Self = Self(i64::MAX / 2);

    pub fn from_nanos(nanos: i64) -> Self {
        Self(nanos.clamp(Self::LONG_AGO.0, Self::NEVER.0))
    }

    pub fn nanos(self) -> i64 {
        self.0
    }

    /// The time since `earlier`, or zero if that is later.
    #[inline]
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0).max(0).cast_unsigned())
    }
}

#[inline]
pub(super) fn whole_nanos(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}

impl Add<Duration> for Time {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self::from_nanos(self.0.saturating_add(whole_nanos(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    #[inline]
    fn sub(self, duration: Duration) -> Self {
        Self::from_nanos(self.0.saturating_sub(whole_nanos(duration)))
    }
}

/// Milliseconds, to the microsecond, as events carry them.
pub(super) fn millis(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}
