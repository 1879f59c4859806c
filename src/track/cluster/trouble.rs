//! What the data path may know of the cluster without locking it.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};

use crate::track::Time;

pub struct Trouble {
    generation: AtomicU64,
    version: AtomicU64,
    broker_change: AtomicI64,
    second_cluster: AtomicBool,
}

impl Default for Trouble {
    fn default() -> Self {
        Self {
            generation: AtomicU64::new(0),
            version: AtomicU64::new(0),
            broker_change: AtomicI64::new(Time::LONG_AGO.nanos()),
            second_cluster: AtomicBool::new(false),
        }
    }
}

impl Trouble {
    /// Rises whenever a partition may have lost a usable leader, or a broker has gone or come.
    pub fn generation(&self) -> u64 {
        self.generation.load(Relaxed)
    }

    /// Rises with every change to the cluster view.
    pub fn version(&self) -> u64 {
        self.version.load(Relaxed) + self.generation()
    }

    /// When a broker last went away or came back.
    pub fn last_broker_change(&self) -> Time {
        Time::from_nanos(self.broker_change.load(Relaxed))
    }

    pub fn saw_second_cluster(&self) -> bool {
        self.second_cluster.load(Relaxed)
    }

    pub(super) fn raise(&self) {
        self.generation.fetch_add(1, Relaxed);
    }

    pub(super) fn view_changed(&self) {
        self.version.fetch_add(1, Relaxed);
    }

    pub(super) fn broker_changed(&self, now: Time) {
        self.still_unsettled(now);
        self.raise();
    }

    pub(super) fn still_unsettled(&self, now: Time) {
        self.broker_change.store(now.nanos(), Relaxed);
    }

    pub(super) fn note_second_cluster(&self) {
        self.second_cluster.store(true, Relaxed);
    }
}
