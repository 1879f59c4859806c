//! Writes one metric's series through prometheus-client, from figures that are kept elsewhere.

use std::borrow::Cow;
use std::fmt;

use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use crate::stats::{Histogram, Resolution};
use crate::text::label_value;

type Labels<'a> = &'a [(&'a str, &'a str)];

/// One metric's series, all under the labels in `scope`.
pub struct Series<'a, 'e> {
    encoder: &'a mut MetricEncoder<'e>,
    kind: MetricType,
    scope: Labels<'a>,
}

impl Series<'_, '_> {
    /// Writes series that all have these labels too.
    pub fn within(
        &mut self,
        labels: Labels<'_>,
        write: impl FnOnce(&mut Series<'_, '_>) -> fmt::Result,
    ) -> fmt::Result {
        write(&mut Series { encoder: self.encoder, kind: self.kind, scope: &[self.scope, labels].concat() })
    }

    pub fn put(&mut self, labels: Labels<'_>, value: f64) -> fmt::Result {
        let (labels, kind) = (escaped(self.scope, labels), self.kind);
        let write = |encoder: &mut MetricEncoder<'_>| match (kind, value.fract() == 0.0) {
            (MetricType::Counter, true) => encoder.encode_counter::<NoLabelSet, _, u64>(&(value as u64), None),
            (MetricType::Counter, false) => encoder.encode_counter::<NoLabelSet, _, u64>(&value, None),
            (_, true) => encoder.encode_gauge(&(value as i64)),
            (_, false) => encoder.encode_gauge(&value),
        };
        if labels.is_empty() { write(self.encoder) } else { write(&mut self.encoder.encode_family(&labels)?) }
    }

    pub fn count(&mut self, labels: Labels<'_>, count: u64) -> fmt::Result {
        self.put(labels, count as f64)
    }

    pub fn histogram(&mut self, labels: Labels<'_>, histogram: &Histogram, resolution: Resolution) -> fmt::Result {
        self.encoder.encode_family(&escaped(self.scope, labels))?.encode_histogram::<NoLabelSet>(
            histogram.sum.as_secs_f64(),
            histogram.count(),
            &histogram.buckets(resolution),
            None,
        )
    }
}

fn escaped<'a>(scope: Labels<'a>, labels: Labels<'a>) -> Vec<(&'a str, Cow<'a, str>)> {
    scope.iter().chain(labels).map(|(name, value)| (*name, label_value(value))).collect()
}

/// A counter's name is given without its `_total`.
pub fn metric(
    out: &mut DescriptorEncoder<'_>,
    kind: MetricType,
    name: &str,
    help: &str,
    write: impl FnOnce(&mut Series<'_, '_>) -> fmt::Result,
) -> fmt::Result {
    write(&mut Series { encoder: &mut out.encode_descriptor(name, help, None, kind)?, kind, scope: &[] })
}
