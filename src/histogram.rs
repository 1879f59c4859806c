//! Fixed buckets for the scrape. Exact percentiles are `diagnose`'s job.

use std::time::Duration;

/// In microseconds: from a healthy local produce to a client's delivery timeout.
const BOUNDS: [u64; 15] = [
    1000,
    2500,
    5000,
    10_000,
    25_000,
    50_000,
    100_000,
    250_000,
    500_000,
    1_000_000,
    2_500_000,
    5_000_000,
    10_000_000,
    30_000_000,
    120_000_000,
];

/// Each bucket's upper bound in seconds, without the last, which has none.
pub fn bucket_bounds() -> impl Iterator<Item = f64> {
    BOUNDS.into_iter().map(|micros| micros as f64 / 1e6)
}

#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub struct Histogram {
    pub buckets: [u64; BOUNDS.len() + 1],
    pub sum: Duration,
}

impl Histogram {
    pub fn record(&mut self, value: Duration) {
        let micros = value.as_micros();
        self.buckets[BOUNDS.iter().take_while(|bound| u128::from(**bound) < micros).count()] += 1;
        self.sum = self.sum.saturating_add(value);
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    pub fn add(&mut self, other: &Self) {
        self.buckets.iter_mut().zip(other.buckets).for_each(|(bucket, count)| *bucket += count);
        self.sum = self.sum.saturating_add(other.sum);
    }
}
