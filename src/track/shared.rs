//! What all clients and connections share, and the guard that keeps a panic from whoever called.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::SystemTime;

use parking_lot::{Mutex, MutexGuard};

use super::blind::BlindSpots;
use super::budget::Budget;
use super::cluster::{Cluster, Trouble};
use super::exchanges::ExchangeLog;
use super::outbox::{Outbox, Stamp};
use super::topics::TopicTable;
use super::{Settings, Time};
use crate::event::BlindReason;

pub struct Shared {
    pub settings: Settings,
    pub cluster: Mutex<Cluster>,
    pub trouble: Arc<Trouble>,
    pub topics: TopicTable,
    pub outbox: Outbox,
    pub exchanges: ExchangeLog,
    pub blind: BlindSpots,
    pub series_budget: Budget,
    pub use_budget: Budget,
    /// One for each weight of evidence, so that guesses cannot crowd out what a request has shown.
    pub stall_budgets: [Budget; 3],
    pub next_stall_id: AtomicU64,
}

impl Shared {
    pub fn new(settings: Settings, wall: SystemTime) -> Self {
        let trouble = Arc::new(Trouble::default());
        Self {
            cluster: Mutex::new(Cluster::new(Arc::clone(&trouble), settings.max_partitions)),
            trouble,
            topics: TopicTable::new(settings.max_topics, settings.topics.clone()),
            outbox: Outbox::new(wall, Arc::clone(&settings.memory)),
            exchanges: ExchangeLog::default(),
            blind: BlindSpots::default(),
            series_budget: Budget::new("--max-series", settings.max_series, 100),
            use_budget: Budget::new("--max-partitions", settings.max_partitions, 200),
            stall_budgets: std::array::from_fn(|_| Budget::new("--max-open-stalls", settings.max_open_stalls, 1000)),
            next_stall_id: AtomicU64::new(1),
            settings,
        }
    }

    pub fn stamp(&self, now: Time) -> Stamp<'_> {
        Stamp { outbox: &self.outbox, now }
    }

    /// When, on our own clock, a client stamped a batch.
    pub fn time_of(&self, unix_millis: i64) -> Time {
        self.outbox.wall.time_of(unix_millis)
    }

    /// `None` if `work` panicked, which is counted and reported as a blind spot. No lock here is
    /// poisoned by that, and the worst that half-changed state can give is a wrong figure.
    #[inline]
    pub fn contain<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        catch_unwind(AssertUnwindSafe(work)).map_err(|_| self.note_fault()).ok()
    }

    #[cold]
    pub fn note_fault(&self) {
        self.blind.fault();
        // A sign is dated when it is flushed.
        self.stamp(Time::ZERO).blind(BlindReason::Fault, None, || {
            "observing failed, which is a bug in leaderlens; traffic is still relayed".to_owned()
        });
    }
}

/// One call's view of what is shared. It locks the cluster view at its first use, so that
/// undisturbed traffic never does.
pub struct Context<'a> {
    pub shared: &'a Shared,
    pub now: Time,
    /// How many times the call has run the stall machine.
    pub steps: usize,
    cluster: Option<MutexGuard<'a, Cluster>>,
}

impl<'a> Context<'a> {
    pub fn new(shared: &'a Shared, now: Time) -> Self {
        Self { shared, now, steps: 0, cluster: None }
    }

    pub fn cluster(&mut self) -> &mut Cluster {
        self.cluster.get_or_insert_with(|| self.shared.cluster.lock())
    }

    pub fn stamp(&self) -> Stamp<'a> {
        self.shared.stamp(self.now)
    }
}
