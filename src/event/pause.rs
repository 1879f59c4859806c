//! A pause is one client's unbroken wait in one role: the union of its overlapping stalls and waits.

use std::ops::Range;

use super::charge::{Slice, Slices};
use super::{Outcome, Stall};

#[derive(Debug, Clone)]
pub struct Pause {
    /// In nanoseconds on any one clock.
    pub span: Range<i64>,
    pub outcome: Outcome,
    pub stalls: u64,
    pub records_delayed: u64,
    pub records_unacknowledged: u64,
    pub slices: Slices,
}

impl Pause {
    pub fn of(span: Range<i64>, stall: &Stall) -> Self {
        Self {
            span,
            outcome: if stall.outcome == Outcome::Slow { Outcome::Recovered } else { stall.outcome },
            stalls: 1,
            records_delayed: stall.records_delayed.unwrap_or(0),
            records_unacknowledged: stall.records_unacknowledged.unwrap_or(0),
            slices: Slices::default(),
        }
    }

    pub fn millis(&self) -> f64 {
        ((self.span.end - self.span.start) / 1000) as f64 / 1000.0
    }

    fn absorb(&mut self, later: Self) {
        self.span = self.span.start.min(later.span.start)..self.span.end.max(later.span.end);
        self.outcome = self.outcome.max(later.outcome);
        self.stalls += later.stalls;
        self.records_delayed = self.records_delayed.saturating_add(later.records_delayed);
        self.records_unacknowledged = self.records_unacknowledged.saturating_add(later.records_unacknowledged);
        self.slices.append(later.slices);
    }
}

/// One client's pauses in one role, in order.
#[derive(Debug, Default, Clone)]
pub struct Pauses(pub Vec<Pause>);

impl Pauses {
    /// Returns by how many nanoseconds that made them longer.
    pub fn add(&mut self, mut new: Pause) -> i64 {
        let first = self.0.partition_point(|pause| pause.span.end < new.span.start);
        let last = self.0.partition_point(|pause| pause.span.start <= new.span.end).max(first);
        let before: i64 = self.0[first..last].iter().map(|pause| pause.span.end - pause.span.start).sum();
        let own_slices = std::mem::take(&mut new.slices);
        self.0.drain(first..last).for_each(|pause| new.absorb(pause));
        if !own_slices.is_empty() {
            new.slices.overlay(&own_slices);
        }
        let added = new.span.end - new.span.start - before;
        self.0.insert(first, new);
        added
    }

    /// Charges one stall's slices to the pause that it is part of.
    pub fn charge(&mut self, slices: &[Slice]) {
        let Some(start) = slices.first().map(|slice| slice.start) else { return };
        let index = self.0.partition_point(|pause| pause.span.end < start);
        if let Some(pause) = self.0.get_mut(index).filter(|pause| pause.span.start <= start) {
            pause.slices.overlay(slices);
        }
    }
}
