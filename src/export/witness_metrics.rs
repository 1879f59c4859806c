//! The witness's part of the scrape, which is absent where there is none.

use std::fmt;

use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType::{Counter, Gauge};

use super::series::metric;
use crate::diagnose::view::{WitnessView, WitnessedBroker};
use crate::event::{Listing, Reach, Source};

type Figure = fn(&WitnessedBroker) -> f64;

pub fn encode(out: &mut DescriptorEncoder<'_>, witness: &WitnessView) -> fmt::Result {
    metric(out, Counter, "witness_requests", "Questions that the witness has put to brokers.", |series| {
        series.count(&[], witness.requests)
    })?;
    metric(
        out,
        Gauge,
        "witness_quorum_has_leader",
        "1 if the controllers have a leader. Absent if that is not known.",
        |series| {
            let known = witness.quorum.iter().filter(|_| !witness.unavailable.contains_key(&Source::Quorum));
            known.into_iter().try_for_each(|quorum| series.count(&[], quorum.has_leader.into()))
        },
    )?;
    let per_broker: [(&str, &str, Figure); 2] = [
        ("witness_broker_answering", "1 if a listed broker answers the witness.", |broker| {
            (broker.reach == Some(Reach::Answering)).into()
        }),
        ("witness_metadata_lag_seconds", "How far a broker's Metadata is behind the others'.", |broker| {
            f64::from(broker.behind_ms.unwrap_or(0)) / 1000.0
        }),
    ];
    for (name, help, figure) in per_broker {
        metric(out, Gauge, name, help, |series| {
            let mut asked = witness
                .brokers
                .iter()
                .filter(|broker| broker.listing == Some(Listing::Listed) && broker.reach.is_some());
            asked.try_for_each(|broker| series.put(&[("broker", &broker.broker.to_string())], figure(broker)))
        })?;
    }
    metric(out, Gauge, "witness_unavailable", "1 for what the witness has to do without.", |series| {
        Source::ALL.iter().try_for_each(|source| {
            series.count(&[("source", source.label())], witness.unavailable.contains_key(source).into())
        })
    })
}
