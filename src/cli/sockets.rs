//! `run --sockets`: the live page, metrics and log, from the kernel's socket table.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::resolve::{admin_settings, track_settings};
use super::run::{ignore_stray_signals, stop_signal, tell_systemd_of_readiness};
use super::run_flags::RunFlags;
use super::values::joined;
use super::{environment, print};
use crate::clock::Clock;
use crate::event::{Origin, Run, SOCKETS_ROUTE};
use crate::export::{EventLog, Exporter, Sources};
use crate::pipeline::Pipeline;
use crate::sockets::{Watcher, keep_naming_brokers};
use crate::text::printable;
use crate::track::{Pattern, Tracker};
use crate::witness::{self, Polling, Witness};
use crate::{client, logging, relay, report};

pub fn run(flags: &RunFlags) -> Result<()> {
    let RunFlags { routes, output, .. } = flags;
    ensure!(
        routes.forward.is_empty() && routes.transparent.or(routes.listen).is_none() && routes.capture.is_none(),
        "--sockets relays nothing, so it goes with no route; run one process for each"
    );
    let ports = joined(&routes.kafka_ports);
    ensure!(!ports.is_empty(), "--sockets needs the brokers' ports, such as --kafka-ports 9093");
    let admin = admin_settings(output.admin, output.admin_token.as_deref(), flags.limits.max_admin_requests)?;
    let witness = output.witness.then(|| witness_settings(flags)).transpose()?;
    if flags.check {
        return Ok(print("The settings are valid.\n")?);
    }
    let logs = logging::start(output.logs.log_format, output.logs.log_level);
    environment::misspellings().iter().for_each(|line| tracing::warn!("{}", printable(line)));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let _inside = runtime.enter();
    let (stopped, listener) = (stop_signal()?, relay::listen(admin.address, "--admin")?);
    ignore_stray_signals()?;
    let (address, log) = (listener.local_addr()?, output.logs.event_log().as_ref().map(EventLog::open).transpose()?);

    let (clock, wall) = Clock::start();
    let tracker = Arc::new(Tracker::new(track_settings(flags), wall));
    let route = format!("{SOCKETS_ROUTE}{}", Vec::from_iter(ports.iter().map(u16::to_string)).join(", "));
    runtime.spawn(Watcher::new(Arc::clone(&tracker), ports)?.run(clock));
    let witness = witness.map(|settings| Witness::start(settings, Arc::clone(&tracker), clock)).transpose()?;
    witness.as_ref().map(|_| keep_naming_brokers(Arc::clone(&tracker), clock)).transpose()?;
    let pipeline = Pipeline::new(tracker, Origin::of_new_run(&output.logs.instance()), flags.thresholds.thresholds());
    let sources = Arc::new(Sources::new(pipeline.clone(), Some(clock), Arc::default()));
    admin.warn_if_unguarded();
    let (alarm, run) = (witness.as_ref().map(Witness::alarm), Run::of_this_release(vec![route.clone()]));
    let exporter = Exporter::start(sources, Some((listener, admin)), log, alarm, run)?;
    tracing::info!("watching the {route}; admin on http://{address}");
    tell_systemd_of_readiness();
    runtime.block_on(stopped);
    exporter.finish()?;
    drop(logs);
    Ok(print(&report::exit_summary(&pipeline.diagnosis.lock()))?)
}

/// Nothing shows which topics the app uses, so it follows those of `--topics`, or all.
fn witness_settings(flags: &RunFlags) -> Result<witness::Settings> {
    let brokers = flags.brokers.resolve()?;
    let bootstrap = match &flags.routes.bootstrap {
        Some(given) => given.brokers.clone(),
        None => brokers
            .bootstrap_servers()?
            .context("the witness knows no broker; give --bootstrap, or bootstrap.servers in --command-config")?,
    };
    let (tls, command_config) = (brokers.tls, flags.brokers.command_config.clone());
    let topics = Some(joined(&flags.labels.topics)).filter(|topics| !topics.is_empty());
    Ok(witness::Settings {
        client: client::Settings { bootstrap, tls, command_config, ..client::Settings::default() },
        polling: Polling::OnTrouble,
        topics: Some(topics.unwrap_or_else(|| vec![Pattern::new("*")])),
    })
}
