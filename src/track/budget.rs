//! A limit on entries that are spread over many tables.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::outbox::Stamp;

pub struct Budget {
    setting: &'static str,
    limit: usize,
    /// Roughly.
    bytes_each: usize,
    used: AtomicUsize,
}

impl Budget {
    pub fn new(setting: &'static str, limit: usize, bytes_each: usize) -> Self {
        Self { setting, limit, bytes_each, used: AtomicUsize::new(0) }
    }

    /// Takes room for one new entry, or reports that there is none.
    pub fn claim(&self, stamp: Stamp<'_>) -> bool {
        stamp.has_room_for(self.bytes_each) && self.reclaim(stamp)
    }

    /// The same for an entry that has its memory already.
    pub fn reclaim(&self, stamp: Stamp<'_>) -> bool {
        let claimed = self.used.fetch_update(Relaxed, Relaxed, |used| (used < self.limit).then_some(used + 1)).is_ok();
        if !claimed {
            stamp.limit_reached(self.setting, self.limit);
        }
        claimed
    }

    pub fn is_spent(&self) -> bool {
        self.used.load(Relaxed) >= self.limit
    }

    pub fn release(&self, count: usize) {
        self.used.fetch_sub(count, Relaxed);
    }
}
