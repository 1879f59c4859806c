//! How long a client has left responses unread on one connection. The relay's side of the connection
//! writes it and the tick reads it, so that a full socket costs no lock.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use super::Time;

/// One number, so that it is never read half changed: the total so far, or while the client is not
/// reading, that total less the time at which it stopped, less one.
#[derive(Debug, Default)]
pub struct Unread(AtomicI64);

impl Unread {
    pub fn set_reading(&self, reading: bool, now: Time) {
        let total = self.nanos(now).min(now.nanos());
        self.0.store(if reading { total } else { total - now.nanos() - 1 }, Relaxed);
    }

    pub fn is_full(&self) -> bool {
        self.0.load(Relaxed) < 0
    }

    #[inline]
    pub fn total(&self, now: Time) -> Duration {
        Time::from_nanos(self.nanos(now)).since(Time::ZERO)
    }

    #[inline]
    fn nanos(&self, now: Time) -> i64 {
        let stored = self.0.load(Relaxed);
        if stored < 0 { (stored + 1 + now.nanos()).max(0) } else { stored }
    }
}
