//! A fleet's scrape. Its names have a prefix of their own, so that no rule counts them beside the sidecars'.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType::{Counter, Gauge};

use super::conclusions::Conclusions;
use super::series::metric;
use crate::diagnose::view::{AppView, Summary};
use crate::diagnose::{Diagnosis, Filter};

pub const PREFIX: &str = "leaderlens_fleet";
/// Those that are paused now come first.
const MAX_APPS: usize = 1000;

#[derive(Debug)]
pub struct Scrape {
    summary: Summary,
    apps: Vec<AppView>,
    conclusions: Conclusions,
}

impl Scrape {
    pub fn of(diagnosis: &Diagnosis) -> Self {
        let everything = Filter::default();
        let view = diagnosis.view(&everything, MAX_APPS);
        Self { summary: view.summary(), apps: view.apps().items, conclusions: Conclusions::of(diagnosis) }
    }
}

impl Collector for Scrape {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let (summary, fleet) = (&self.summary, self.summary.fleet.clone().unwrap_or_default());
        for (kind, name, help, value) in [
            (Gauge, "sidecars", "Sidecars that have been found.", fleet.sidecars as u64),
            (Gauge, "sidecars_followed", "Those of them that are up to date.", fleet.following as u64),
            (Counter, "missed_events", "Events that sidecars no longer had when they were asked.", fleet.missed_events),
            (Counter, "stalls", "Finished stalls.", summary.stalls),
            (Counter, "leader_changes", "Leader changes, each counted once.", summary.leader_changes),
        ] {
            metric(&mut out, kind, name, help, |series| series.count(&[], value))?;
        }
        metric(&mut out, Gauge, "paused_clients", "An app's clients that are paused now.", |series| {
            self.apps.iter().try_for_each(|app| series.count(&[("app", &app.app)], app.paused_now as u64))
        })?;
        metric(&mut out, Gauge, "open_pause_seconds", "How long an app's worst client has been paused.", |series| {
            let seconds = |app: &AppView| app.worst.paused.open_pause_ms.unwrap_or(0.0) / 1000.0;
            self.apps.iter().try_for_each(|app| series.put(&[("app", &app.app)], seconds(app)))
        })?;
        self.conclusions.encode(&mut out)
    }
}
