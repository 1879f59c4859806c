//! The clock in a sender's TCP timestamps, which tells a capture whose clock was set from one that fell silent.

use std::time::Duration;

/// Long enough to tell a tick of a millisecond from the other usual ones.
const CALIBRATED_AFTER: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct SenderClock {
    /// Its ticks, and the capture's time, at its first packet and at its latest.
    readings: Option<[(u32, Duration); 2]>,
}

fn between(earlier: u32, later: u32) -> Duration {
    Duration::from_millis(later.wrapping_sub(earlier).into())
}

impl SenderClock {
    pub fn read(&mut self, ticks: u32, now: Duration) {
        self.readings.get_or_insert([(ticks, now); 2])[1] = (ticks, now);
    }

    /// The capture's time at those ticks, if they have been seen to count milliseconds.
    pub fn time_of(&self, ticks: u32) -> Option<Duration> {
        let [(first, began), (latest, then)] = self.readings?;
        let elapsed = then.saturating_sub(began);
        let is_calibrated = elapsed >= CALIBRATED_AFTER && between(first, latest).abs_diff(elapsed) <= elapsed / 10;
        is_calibrated.then(|| then + between(latest, ticks))
    }
}
