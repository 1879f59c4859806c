//! The process's one memory budget, and how long history is kept. Whatever grows asks here first.

mod allocator;

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

pub use allocator::give_back;

/// Of all history, and of whatever has not been heard of since. It reaches back over a weekend and the days after it.
pub const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);
/// Reading the resident size takes some microseconds, which is little beside filling this many bytes.
const MEASURE_EVERY: usize = 256 << 10;

/// Each step gives up what those before it do, and more.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    None,
    /// From five eighths of the budget, old history goes.
    OnHistory,
    /// From six, nothing new is followed. Errors are still counted.
    OnDetail,
    /// From seven, what is being followed is let go. The last eighth is for relaying.
    Critical,
}

pub struct Memory {
    limit: usize,
    measure: Box<dyn Fn() -> usize + Send + Sync>,
    resident: AtomicUsize,
    /// What has been announced since it was measured.
    taken_since: AtomicUsize,
}

impl Memory {
    /// It goes by the resident size, since that is what the kernel kills a process for.
    pub fn of_this_process(limit: usize) -> Self {
        allocator::keep_no_reserve();
        Self::measured_by(limit, || memory_stats::memory_stats().map_or(0, |used| used.physical_mem))
    }

    pub fn measured_by(limit: usize, measure: impl Fn() -> usize + Send + Sync + 'static) -> Self {
        Self { limit, resident: measure().into(), measure: Box::new(measure), taken_since: 0.into() }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn measure(&self) -> Pressure {
        self.taken_since.store(0, Relaxed);
        self.resident.store((self.measure)(), Relaxed);
        self.pressure()
    }

    /// As it was last measured.
    pub fn resident(&self) -> usize {
        self.resident.load(Relaxed)
    }

    #[inline]
    pub fn pressure(&self) -> Pressure {
        let (resident, eighth) = (self.resident(), self.limit / 8);
        let steps = [(7, Pressure::Critical), (6, Pressure::OnDetail), (5, Pressure::OnHistory)];
        steps.into_iter().find(|(eighths, _)| resident >= eighth * eighths).map_or(Pressure::None, |(_, step)| step)
    }

    /// Announces about that many more bytes. A storm can fill the budget between two ticks, so growth is what measures.
    #[inline]
    pub fn taking(&self, bytes: usize) -> Pressure {
        if self.taken_since.fetch_add(bytes, Relaxed) + bytes >= MEASURE_EVERY {
            self.measure()
        } else {
            self.pressure()
        }
    }

    /// Whether that many more bytes stay within the whole budget.
    pub fn fits(&self, bytes: usize) -> bool {
        self.taking(bytes);
        self.resident().saturating_add(bytes) < self.limit
    }
}

/// With no limit.
impl Default for Memory {
    fn default() -> Self {
        Self::measured_by(usize::MAX, || 0)
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory").field("limit", &self.limit).finish_non_exhaustive()
    }
}
