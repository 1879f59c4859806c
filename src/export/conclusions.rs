//! The metrics of what a diagnosis has concluded, which a sidecar and a fleet share.

use std::fmt;

use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType::{Counter, Gauge};

use super::series::metric;
use super::witness_metrics;
use crate::diagnose::view::WitnessView;
use crate::diagnose::{Diagnosis, FaultKind, Filter};
use crate::event::FindingKind;
use crate::wire::BrokerId;

#[derive(Debug)]
pub struct Conclusions {
    /// How many there have been, and how many last now.
    faults: Vec<(FaultKind, Option<BrokerId>, u64, usize)>,
    /// How many are raised, and how many ever were.
    findings: Vec<(FindingKind, (usize, u64))>,
    witness: Option<WitnessView>,
}

impl Conclusions {
    pub fn of(diagnosis: &Diagnosis) -> Self {
        Self {
            faults: diagnosis.fault_counts(),
            findings: FindingKind::ALL.iter().map(|kind| (*kind, diagnosis.finding_counts(*kind))).collect(),
            witness: diagnosis.view(&Filter::default(), 0).witness(),
        }
    }

    pub fn encode(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        for (kind, name, help) in [
            (Counter, "faults", "Faults seen here. Across sidecars take max, not sum."),
            (Gauge, "open_faults", "Faults that last now."),
        ] {
            metric(out, kind, name, help, |series| {
                self.faults.iter().try_for_each(|(fault, broker, ever, now)| {
                    let labels =
                        [("kind", fault.label()), ("broker", &broker.map_or(String::new(), |id| id.to_string()))];
                    series.count(&labels, if matches!(kind, Counter) { *ever } else { *now as u64 })
                })
            })?;
        }
        metric(out, Gauge, "findings", "Findings that are raised now.", |series| {
            self.findings.iter().try_for_each(|(kind, (now, _))| series.count(&[("kind", kind.label())], *now as u64))
        })?;
        metric(out, Counter, "findings_raised", "Findings that have been raised.", |series| {
            self.findings.iter().try_for_each(|(kind, (_, ever))| series.count(&[("kind", kind.label())], *ever))
        })?;
        self.witness.iter().try_for_each(|witness| witness_metrics::encode(out, witness))
    }
}
