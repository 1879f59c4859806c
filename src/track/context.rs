//! What a client's logic needs from the rest of the tracker during one call.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::MutexGuard;

use super::cluster::Cluster;
use super::outbox::Stamp;
use super::{Time, Tracker};
use crate::event::BlindReason;

/// Locks the cluster view at its first use, so that undisturbed traffic never does.
pub struct Context<'a> {
    pub tracker: &'a Tracker,
    pub now: Time,
    cluster: Option<MutexGuard<'a, Cluster>>,
}

impl<'a> Context<'a> {
    pub fn new(tracker: &'a Tracker, now: Time) -> Self {
        Self { tracker, now, cluster: None }
    }

    pub fn cluster(&mut self) -> &mut Cluster {
        self.cluster.get_or_insert_with(|| self.tracker.cluster.lock())
    }

    pub fn stamp(&self) -> Stamp<'a> {
        self.tracker.stamp(self.now)
    }
}

/// A limit on entries that are spread over many tables.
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
            report_limit(self.setting, self.limit, stamp);
        }
        claimed
    }

    pub fn release(&self, count: usize) {
        self.used.fetch_sub(count, Relaxed);
    }
}

pub fn report_limit(setting: &str, limit: usize, stamp: Stamp<'_>) {
    stamp.blind(BlindReason::Limit, None, || format!("the limit of {limit} set by {setting} is reached; errors past it still count toward the totals, without detail"));
}
