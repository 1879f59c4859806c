//! Fixed buckets for the scrape. Exact percentiles are `diagnose`'s job.

use std::time::Duration;

/// In microseconds: from a healthy local produce to a client's delivery timeout. A quantile is a guess within its
/// bucket, so they lie close where timeouts put the costly stalls.
#[rustfmt::skip]
const BOUNDS: [u64; 22] = [
    1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000, 5_000_000, 7_500_000,
    10_000_000, 15_000_000, 20_000_000, 30_000_000, 35_000_000, 45_000_000, 65_000_000, 90_000_000, 120_000_000,
];
const COARSE_ABOVE_SECONDS: f64 = 5.0;
const COARSE_SECONDS: [f64; 4] = [10.0, 30.0, 120.0, f64::INFINITY];

#[derive(Clone, Copy, PartialEq)]
pub enum Resolution {
    Fine,
    /// For requests, which have a series for each broker and API.
    Coarse,
}

#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub struct Histogram {
    buckets: [u64; BOUNDS.len() + 1],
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

    /// Each bucket's upper bound in seconds, and how many lie between it and the one before.
    pub fn buckets(&self, resolution: Resolution) -> Vec<(f64, u64)> {
        let (bounds, mut carried) = (BOUNDS.into_iter().map(|micros| micros as f64 / 1e6).chain([f64::INFINITY]), 0);
        let kept = bounds.zip(self.buckets).filter_map(|(bound, count)| {
            carried += count;
            let is_kept =
                resolution == Resolution::Fine || bound <= COARSE_ABOVE_SECONDS || COARSE_SECONDS.contains(&bound);
            is_kept.then(|| (bound, std::mem::take(&mut carried)))
        });
        kept.collect()
    }

    pub fn add(&mut self, other: &Self) {
        self.buckets.iter_mut().zip(other.buckets).for_each(|(bucket, count)| *bucket += count);
        self.sum = self.sum.saturating_add(other.sum);
    }
}
