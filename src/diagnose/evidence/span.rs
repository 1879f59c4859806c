//! A stretch of wall-clock time.

use crate::event::Timestamp;

/// In milliseconds since the epoch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    pub start: i64,
    pub end: i64,
}

impl Span {
    /// The end of what still lasts.
    pub const OPEN: i64 = i64::MAX / 4;

    pub fn new(start: i64, end: i64) -> Self {
        Self { start, end: end.max(start) }
    }

    pub fn at(time: Timestamp) -> Self {
        Self::new(time.0, time.0)
    }

    pub fn is_open(self) -> bool {
        self.end >= Self::OPEN
    }

    pub fn length(self, now: i64) -> i64 {
        self.end.min(now) - self.start
    }

    pub fn widened(self, before: i64, after: i64) -> Self {
        Self { start: self.start - before, end: self.end + after }
    }

    pub fn contains(self, time: i64) -> bool {
        (self.start..=self.end).contains(&time)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start <= other.end && other.start <= self.end
    }

    pub fn joined(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    pub fn redate(&mut self, millis: i64) {
        let millis = millis.clamp(-Self::OPEN / 4, Self::OPEN / 4);
        *self = Self {
            start: (self.start + millis).clamp(0, Self::OPEN / 2),
            end: if self.is_open() { self.end } else { (self.end + millis).clamp(0, Self::OPEN / 2) },
        };
    }
}
