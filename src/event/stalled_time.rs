//! A client's stalled time. One pause over 100 partitions is 100 stalls, and is counted once.

use std::ops::Range;

use super::{Blame, Stall};

/// Disjoint stretches remembered, so that a stall which is reported late is not counted twice.
const MAX_STRETCHES: usize = 64;

#[derive(Debug, Default, Clone)]
pub struct StalledTime {
    stretches: Vec<Range<i64>>,
    nanos: i64,
    /// Shares of the union. Each stall adds its own split, scaled to the time that it added.
    pub blame_ms: Blame,
}

impl StalledTime {
    pub fn millis(&self) -> f64 {
        (self.nanos / 1000) as f64 / 1000.0
    }

    pub fn add_stall(&mut self, stall: &Stall) {
        let start = stall.head.start.0.saturating_mul(1_000_000);
        self.add(start..start.saturating_add((stall.duration_ms * 1e6).round().max(0.0) as i64), &stall.blame_ms);
    }

    /// `span` is in nanoseconds on any one clock.
    pub fn add(&mut self, span: Range<i64>, blame: &Blame) {
        let (mut merged, mut added) = (span.clone(), span.end - span.start);
        for overlapping in
            self.stretches.extract_if(.., |stretch| stretch.start <= span.end && span.start <= stretch.end)
        {
            added -= overlapping.end.min(span.end) - overlapping.start.max(span.start);
            merged = merged.start.min(overlapping.start)..merged.end.max(overlapping.end);
        }
        if self.stretches.len() >= MAX_STRETCHES {
            self.stretches.remove(0);
        }
        self.stretches.push(merged);
        if added > 0 {
            let share = added as f64 / (span.end - span.start) as f64;
            self.nanos = self.nanos.saturating_add(added);
            self.blame_ms.cluster += blame.cluster * share;
            self.blame_ms.client += blame.client * share;
            self.blame_ms.unknown += (added as f64 / 1e6 - (blame.cluster + blame.client) * share).max(0.0);
        }
    }
}
