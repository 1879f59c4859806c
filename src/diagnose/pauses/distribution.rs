//! Percentiles of stall figures.

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// Up to this many values are kept as they are: that is exact, and smaller than a histogram.
const EXACT_VALUES: usize = 128;
const UNITS_PER_MS: f64 = 10.0;
/// Percentiles from the histogram are within 1%.
const SIGNIFICANT_DIGITS: u8 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p99: f64,
    pub max: f64,
}

/// Of milliseconds.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct Distribution {
    few: SmallVec<[f64; 2]>,
    many: Option<Box<Histogram<u32>>>,
    max: f64,
}

impl Distribution {
    pub fn record(&mut self, millis: f64) {
        self.max = self.max.max(millis);
        if self.many.is_none() && self.few.len() >= EXACT_VALUES {
            self.many = Histogram::new(SIGNIFICANT_DIGITS).ok().map(Box::new);
        }
        let Some(many) = &mut self.many else { return self.few.push(millis) };
        for value in std::mem::take(&mut self.few).into_iter().chain([millis]) {
            // The histogram grows to fit any 32-bit value, so recording cannot fail.
            let _ = many.record(u64::from((value * UNITS_PER_MS).round() as u32));
        }
    }

    pub fn absorb(&mut self, other: &Self) {
        other.few.iter().for_each(|millis| self.record(*millis));
        for bucket in other.many.iter().flat_map(|many| many.iter_recorded()) {
            let millis = (bucket.value_iterated_to() as f64 / UNITS_PER_MS).min(other.max);
            (0..bucket.count_at_value()).for_each(|_| self.record(millis));
        }
    }

    pub fn max(&self) -> f64 {
        self.max
    }

    pub fn percentiles(&self) -> Option<Percentiles> {
        let mut sorted = self.few.clone();
        sorted.sort_unstable_by(f64::total_cmp);
        let at = |quantile: f64| match &self.many {
            Some(many) => Some((many.value_at_quantile(quantile) as f64 / UNITS_PER_MS).min(self.max)),
            None => sorted.get(((sorted.len() as f64 * quantile).ceil() as usize).checked_sub(1)?).copied(),
        };
        Some(Percentiles { p50: at(0.5)?, p99: at(0.99)?, max: self.max })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(values: impl Iterator<Item = u32>) -> Option<Percentiles> {
        let mut distribution = Distribution::default();
        values.for_each(|value| distribution.record(value.into()));
        distribution.percentiles()
    }

    #[test]
    fn few_values_are_exact() {
        assert_eq!(of(0..0), None);
        assert_eq!(of(1..=100), Some(Percentiles { p50: 50.0, p99: 99.0, max: 100.0 }));
    }

    #[test]
    fn many_values_are_within_one_percent() {
        let Percentiles { p50, p99, max } = of(1..=10_000).unwrap();
        assert!((5000.0..5050.0).contains(&p50) && (9900.0..9999.0).contains(&p99), "{p50} {p99}");
        assert_eq!(max, 10_000.0);
    }
}
