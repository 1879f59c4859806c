//! Sets of moments, in microseconds since the epoch.

use std::ops::Range;

/// Disjoint, and in order.
#[derive(Debug, Default, Clone, serde::Serialize, serde::Deserialize)]
pub struct Spans(pub Vec<Range<i64>>);

impl FromIterator<Range<i64>> for Spans {
    fn from_iter<I: IntoIterator<Item = Range<i64>>>(spans: I) -> Self {
        let mut spans: Vec<_> = spans.into_iter().filter(|span| !span.is_empty()).collect();
        spans.sort_by_key(|span| span.start);
        spans.dedup_by(|next, union| {
            union.end = if next.start <= union.end { union.end.max(next.end) } else { union.end };
            next.start <= union.end
        });
        Self(spans)
    }
}

impl Spans {
    pub fn seconds(&self) -> f64 {
        self.0.iter().map(|span| span.end - span.start).sum::<i64>() as f64 / 1e6
    }

    pub fn within(&self, other: &Self) -> Self {
        self.0.iter().flat_map(|a| other.0.iter().map(|b| a.start.max(b.start)..a.end.min(b.end))).collect()
    }

    pub fn without(&self, other: &Self) -> Self {
        let starts = [i64::MIN].into_iter().chain(other.0.iter().map(|span| span.end));
        self.within(
            &starts.zip(other.0.iter().map(|span| span.start).chain([i64::MAX])).map(|(from, to)| from..to).collect(),
        )
    }
}
