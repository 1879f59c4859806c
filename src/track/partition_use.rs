//! A client's recent use of one partition.

use std::time::Duration;

use super::{EndpointId, Time};

/// A partition is steadily used once it has this many successes, none further apart than that.
const STEADY_SUCCESSES: u8 = 5;
const STEADY_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy)]
pub struct PartitionUse {
    pub endpoint: EndpointId,
    pub last_success: Time,
    /// The base offset of the last acknowledged batch, or how far a consumer could read; or -1.
    pub offset: i64,
    /// When its last stall ended. The next cannot start before.
    pub settled: Time,
    /// The longest recent wait between successes, in nanoseconds. It decays with each success.
    interval: i64,
    successes: u8,
}

impl PartitionUse {
    pub fn first(endpoint: EndpointId, offset: i64, now: Time) -> Self {
        Self { endpoint, last_success: now, offset, settled: Time::LONG_AGO, interval: 0, successes: 1 }
    }

    /// A stall says nothing about how often the partition is used, so the interval is put back.
    pub fn settle(&mut self, before: Option<Self>, at: Time) {
        (self.settled, self.interval) = (at, before.map_or(0, |before| before.interval));
    }

    /// Only a `typical` success says how often the partition is used.
    #[inline]
    pub fn succeeded(&mut self, endpoint: EndpointId, offset: i64, typical: bool, now: Time) {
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
