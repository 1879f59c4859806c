//! A pause is one client's unbroken wait in one role: the union of its overlapping stalls and waits.

use std::ops::Range;

use self::Counted::{BeforeClockStep, ChargesUntil, Whole};
use crate::event::{Bound, Outcome, Slice, Slices, Stall, labels};

labels!(PauseKind {
    Stop = "stop",
    /// Records got through all along: nothing stood still for even half of it.
    Slowdown = "slowdown",
});

#[derive(Debug, Clone)]
pub struct Pause {
    /// Of two that turn out to be one, the lower stands.
    pub id: u64,
    /// In nanoseconds.
    pub span: Range<i64>,
    pub outcome: Outcome,
    /// That of its longest stall.
    pub bound: Bound,
    pub stalls: u64,
    pub longest_wait_ms: f64,
    longest_stop_ms: f64,
    pub records_delayed: u64,
    pub records_unacknowledged: u64,
    pub slices: Slices,
    pub(super) counted: Counted,
}

/// How much of a pause the metrics hold.
#[derive(Debug, Clone, Copy)]
pub(super) enum Counted {
    ChargesUntil(i64),
    /// The pause itself too, as it was when it ended then.
    Whole(i64),
    /// All of it, and the clock has been set back since, so a stall at the same time is no part of it.
    BeforeClockStep,
}

impl Pause {
    pub fn of(id: u64, span: Range<i64>, stall: &Stall) -> Self {
        Self {
            id,
            span,
            outcome: if stall.outcome == Outcome::Slow { Outcome::Recovered } else { stall.outcome },
            bound: stall.bound,
            stalls: 1,
            longest_wait_ms: stall.longest_wait_ms.unwrap_or(stall.duration_ms),
            longest_stop_ms: if stall.longest_wait_ms.is_some() { 0.0 } else { stall.duration_ms },
            records_delayed: stall.records_delayed.unwrap_or(0),
            records_unacknowledged: stall.records_unacknowledged.unwrap_or(0),
            slices: Slices::default(),
            counted: ChargesUntil(i64::MIN),
        }
    }

    pub fn millis(&self) -> f64 {
        ((self.span.end - self.span.start) / 1000) as f64 / 1000.0
    }

    pub fn kind(&self) -> PauseKind {
        if self.longest_stop_ms * 2.0 < self.millis() { PauseKind::Slowdown } else { PauseKind::Stop }
    }

    pub(super) fn redated(mut self, nanos: i64) -> Self {
        let later = |time: i64| time.saturating_add(nanos);
        for slice in std::mem::take(&mut self.slices).iter() {
            self.slices.push(Slice { start: later(slice.start), end: later(slice.end), ..*slice });
        }
        if let ChargesUntil(until) | Whole(until) = &mut self.counted {
            *until = later(*until);
        }
        Self { span: later(self.span.start)..later(self.span.end), ..self }
    }

    fn absorb(&mut self, later: Self) {
        self.id = self.id.min(later.id);
        self.bound = if later.longest_wait_ms > self.longest_wait_ms { later.bound } else { self.bound };
        self.longest_wait_ms = self.longest_wait_ms.max(later.longest_wait_ms);
        self.longest_stop_ms = self.longest_stop_ms.max(later.longest_stop_ms);
        self.span = self.span.start.min(later.span.start)..self.span.end.max(later.span.end);
        self.outcome = self.outcome.max(later.outcome);
        self.stalls += later.stalls;
        self.counted = match (self.counted, later.counted) {
            (ChargesUntil(one), ChargesUntil(other)) => ChargesUntil(one.max(other)),
            (ChargesUntil(one) | Whole(one), ChargesUntil(other) | Whole(other)) => Whole(one.max(other)),
            (BeforeClockStep, _) | (_, BeforeClockStep) => BeforeClockStep,
        };
        self.records_delayed = self.records_delayed.saturating_add(later.records_delayed);
        self.records_unacknowledged = self.records_unacknowledged.saturating_add(later.records_unacknowledged);
        self.slices.append(later.slices);
    }
}

/// One client's pauses in one role, in order.
#[derive(Debug, Default, Clone)]
pub struct Pauses(pub Vec<Pause>);

impl Pauses {
    /// The indices of those that overlap or touch it.
    pub(super) fn touching(&self, span: &Range<i64>) -> Range<usize> {
        let first = self.0.partition_point(|pause| pause.span.end < span.start);
        first..self.0.partition_point(|pause| pause.span.start <= span.end).max(first)
    }

    /// Returns by how many nanoseconds that made them longer.
    pub fn add(&mut self, mut new: Pause) -> i64 {
        let Range { start: first, end: last } = self.touching(&new.span);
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
            pause.slices.shrink_to_fit();
        }
    }
}
