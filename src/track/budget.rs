//! A limit on entries that are spread over many tables.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::outbox::Stamp;

pub struct Budget {
    setting: &'static str,
    limit: usize,
    used: AtomicUsize,
}

impl Budget {
    pub fn new(setting: &'static str, limit: usize) -> Self {
        Self { setting, limit, used: AtomicUsize::new(0) }
    }

    /// Takes room for one entry, or reports that there is none.
    pub fn claim(&self, stamp: Stamp<'_>) -> bool {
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
