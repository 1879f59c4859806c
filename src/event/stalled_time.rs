//! A client's stalled time. One pause over 100 partitions is 100 stalls, and is counted once.

use std::ops::Range;

use super::{Blame, Stall};

/// Disjoint stretches remembered, so that a stall which is reported late is not counted twice.
/// Past this the oldest two become one, which still knows how much of it is covered.
const MAX_STRETCHES: usize = 128;

#[derive(Debug, Clone)]
struct Stretch {
    span: Range<i64>,
    covered: i64,
}

impl Stretch {
    /// Exact unless `span` cuts through a stretch that has gaps.
    fn covered_within(&self, span: &Range<i64>) -> i64 {
        let overlap = (self.span.end.min(span.end) - self.span.start.max(span.start)).max(0);
        let share =
            i128::from(self.covered) * i128::from(overlap) / i128::from((self.span.end - self.span.start).max(1));
        share.try_into().unwrap_or(overlap)
    }
}

#[derive(Debug, Default, Clone)]
pub struct StalledTime {
    /// In order.
    stretches: Vec<Stretch>,
    nanos: i64,
    /// Shares of the union. Each stall adds its own split, scaled to the time that it added.
    pub blame_ms: Blame,
}

impl StalledTime {
    pub fn millis(&self) -> f64 {
        (self.nanos / 1000) as f64 / 1000.0
    }

    pub fn add_stall(&mut self, stall: &Stall) {
        self.add(stall.nanos(), &stall.blame_ms);
    }

    /// Adds another client's total, which overlaps nothing here.
    pub fn absorb(&mut self, other: &Self) {
        self.nanos = self.nanos.saturating_add(other.nanos);
        self.blame_ms.cluster += other.blame_ms.cluster;
        self.blame_ms.client += other.blame_ms.client;
        self.blame_ms.unknown += other.blame_ms.unknown;
    }

    /// `span` is in nanoseconds on any one clock.
    pub fn add(&mut self, span: Range<i64>, blame: &Blame) {
        let first = self.stretches.partition_point(|stretch| stretch.span.end < span.start);
        let last = self.stretches.partition_point(|stretch| stretch.span.start <= span.end).max(first);
        let (mut merged, mut added) = (Stretch { span: span.clone(), covered: 0 }, span.end - span.start);
        for stretch in self.stretches.drain(first..last) {
            added -= stretch.covered_within(&span);
            merged = Stretch {
                span: merged.span.start.min(stretch.span.start)..merged.span.end.max(stretch.span.end),
                covered: merged.covered + stretch.covered,
            };
        }
        self.stretches.insert(first, Stretch { covered: merged.covered + added, ..merged });
        if self.stretches.len() > MAX_STRETCHES {
            let oldest = self.stretches.remove(0);
            self.stretches[0].span.start = oldest.span.start;
            self.stretches[0].covered += oldest.covered;
        }
        if added > 0 {
            let share = added as f64 / (span.end - span.start) as f64;
            self.nanos = self.nanos.saturating_add(added);
            self.blame_ms.cluster += blame.cluster * share;
            self.blame_ms.client += blame.client * share;
            self.blame_ms.unknown += (added as f64 / 1e6 - (blame.cluster + blame.client) * share).max(0.0);
        }
    }
}
