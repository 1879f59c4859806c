//! `run --sockets`: the live page, metrics and log, from the kernel's socket table.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::resolve::sidecar_settings;
use super::run_flags::RunFlags;
use super::service::Service;
use super::values::joined;
use super::{check, environment};
use crate::event::{Run, SOCKETS_ROUTE};
use crate::export::{Exporter, Sources};
use crate::report;
use crate::sockets::{Watcher, keep_naming_brokers};
use crate::system::clock::Clock;
use crate::track::Pattern;
use crate::witness::{self, Polling, Witness};

pub fn run(flags: &RunFlags) -> Result<()> {
    let RunFlags { routes, output, .. } = flags;
    ensure!(
        routes.forward.is_empty() && routes.transparent.or(routes.listen).is_none() && routes.capture.is_none(),
        "--sockets relays nothing, so it goes with no route; run one process for each"
    );
    ensure!(
        routes.redirect_ports.is_none() && flags.tls.client_tls_cert.is_none(),
        "--sockets relays nothing, so --redirect-ports and --client-tls-cert would do nothing; leave them out"
    );
    let ports = joined(&routes.kafka_ports);
    ensure!(!ports.is_empty(), "--sockets needs the brokers' ports, such as --kafka-ports 9093");
    let (settings, mut warnings) = (sidecar_settings(flags)?, environment::misspellings());
    let witness = output.witness.then(|| witness_settings(flags, &mut warnings)).transpose()?;
    if flags.check {
        return check::sidecar(&settings, witness.as_ref(), &warnings);
    }
    let mut service = Service::start(output.logs.log_format, output.logs.log_level, warnings)?;
    let (listener, destinations) = (settings.bind_admin()?, settings.open_destinations()?);
    let (address, (clock, wall)) = (listener.local_addr()?, Clock::start());
    let pipeline = settings.pipeline(wall);
    let tracker = || Arc::clone(&pipeline.tracker);
    let route = format!("{SOCKETS_ROUTE}{}", Vec::from_iter(ports.iter().map(u16::to_string)).join(", "));
    service.runtime.spawn(Watcher::new(tracker(), ports)?.run(clock));
    let witness = witness.map(|settings| Witness::start(settings, tracker(), clock)).transpose()?;
    witness.as_ref().map(|_| keep_naming_brokers(tracker(), clock)).transpose()?;
    let sources = Arc::new(Sources::new(pipeline.clone(), Some(clock), Arc::default()));
    let (alarm, run) = (witness.as_ref().map(Witness::alarm), Run::of_this_release(vec![route.clone()]));
    let exporter = Exporter::start(sources, Some((listener, settings.admin)), destinations, alarm, run)?;
    tracing::info!("watching the {route}; admin on http://{address}");
    service.serve();
    exporter.finish()?;
    drop(service);
    Ok(super::print(&report::exit_summary(&pipeline.diagnosis.lock()))?)
}

/// Nothing shows which topics the app uses, so it follows those of `--topics`, or all.
fn witness_settings(flags: &RunFlags, warnings: &mut Vec<String>) -> Result<witness::Settings> {
    let client = flags.brokers.client(flags.routes.bootstrap.as_ref(), |line| warnings.push(line.to_owned()))?;
    let topics = Some(joined(&flags.labels.topics)).filter(|topics| !topics.is_empty());
    Ok(witness::Settings {
        client,
        polling: Polling::OnTrouble,
        topics: Some(topics.unwrap_or_else(|| vec![Pattern::new("*")])),
    })
}
