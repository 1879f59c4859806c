//! Keeps a panic in the observer from whoever called it. Every way into the tracker goes through here.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{Time, Tracker};
use crate::event::BlindReason;

impl Tracker {
    /// `None` if `work` panicked, which is counted and reported as a blind spot. No lock here is
    /// poisoned by that, and the worst that half-changed state can give is a wrong figure.
    #[inline]
    pub fn contain<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        catch_unwind(AssertUnwindSafe(work)).map_err(|_| self.note_fault()).ok()
    }

    #[cold]
    pub(super) fn note_fault(&self) {
        self.blind.fault();
        // A sign is dated when it is flushed.
        self.stamp(Time::ZERO).blind(BlindReason::Fault, None, || {
            "observing failed, which is a bug in leaderlens; traffic is still relayed".to_owned()
        });
    }
}

/// Stands for a bug: in unit tests, a client or host called `panics-in-PLACE` panics there.
#[inline]
pub(super) fn tripwire(name: &str, place: &str) {
    assert!(!cfg!(test) || name.strip_prefix("panics-in-") != Some(place), "tripped in {place}");
}
