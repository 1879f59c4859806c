//! When a broker last answered promptly, on any connection. The data path writes it without a lock.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use crate::track::Time;

/// A write also waits for the followers, so it can hang on a broker that answers everything else.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Work {
    Write,
    Other,
}

/// By kind of work: when the newest request that was answered promptly had been sent.
#[derive(Debug)]
pub struct Liveness([AtomicI64; 2]);

impl Default for Liveness {
    fn default() -> Self {
        Self([(); 2].map(|()| AtomicI64::new(Time::LONG_AGO.nanos())))
    }
}

impl Liveness {
    #[inline]
    pub fn served(&self, work: Work, sent: Time) {
        self.0[work as usize].store(sent.nanos(), Relaxed);
    }

    pub fn last(&self, work: Work) -> Time {
        Time::from_nanos(self.0[work as usize].load(Relaxed))
    }

    pub fn last_of_any(&self) -> Time {
        self.last(Work::Write).max(self.last(Work::Other))
    }
}
