//! The `witness` command: one witness for a whole fleet, with no proxy around it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use super::resolve::admin_settings;
use super::run::{ignore_stray_signals, stop_signal, tell_systemd_of_readiness};
use super::run_flags::LogFlags;
use super::secured::ClusterFlags;
use super::values::{self, List, joined};
use crate::clock::Clock;
use crate::diagnose::Thresholds;
use crate::event::{Origin, Run};
use crate::export::{EventLog, Exporter, Sources};
use crate::pipeline::Pipeline;
use crate::track::{self, Pattern, Tracker};
use crate::witness::{Alarm, MIN_INTERVAL, Polling, Settings, Witness};
use crate::{logging, relay};

const MAX_ADMIN_REQUESTS: usize = 32;

#[derive(Args)]
#[command(mut_arg("events", |events| events.required_unless_present("admin")))]
pub struct Flags {
    /// Follow only these topics, such as 'orders,billing-*'
    #[arg(long, value_name = "PATTERNS", default_value = "*", value_parser = values::topic_patterns)]
    topics: Vec<List<Pattern>>,
    /// The time between two requests, which go to the brokers in turn. Jitter adds up to 30%
    #[arg(long, value_name = "DURATION", default_value = "50ms", value_parser = interval)]
    interval: Duration,
    /// Serve the page, /metrics and /api/v1 here, for `fleet` to follow
    #[arg(long, value_name = "ADDR", value_parser = values::listen_address)]
    admin: Option<SocketAddr>,
    /// Require this bearer token there. Prefer the variable, which `ps` does not show
    #[arg(long, value_name = "TOKEN", env = "LEADERLENS_ADMIN_TOKEN", hide_env_values = true)]
    admin_token: Option<String>,
    #[command(flatten, next_help_heading = "The cluster")]
    cluster: ClusterFlags,
    #[command(flatten, next_help_heading = "Output")]
    logs: LogFlags,
}

fn interval(text: &str) -> Result<Duration, String> {
    let allowed = MIN_INTERVAL..=Duration::from_secs(10);
    Some(values::duration(text)?)
        .filter(|interval| allowed.contains(interval))
        .ok_or_else(|| format!("it must be from {MIN_INTERVAL:?} to 10s"))
}

pub fn run(Flags { topics, interval, admin, admin_token, cluster, logs }: Flags) -> Result<()> {
    let _logs = logging::start(logs.log_format, logs.log_level);
    let client = cluster.client(|warning| tracing::warn!("{warning}"))?;
    let settings = Settings { client, polling: Polling::Steady(interval), topics: Some(joined(&topics)) };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let _inside = runtime.enter();
    let stopped = stop_signal()?;
    ignore_stray_signals()?;
    let listen = |address| -> Result<_> {
        let (listener, settings) =
            (relay::listen(address, "--admin")?, admin_settings(address, admin_token.as_deref(), MAX_ADMIN_REQUESTS)?);
        settings.warn_if_unguarded();
        tracing::info!("admin on http://{}", listener.local_addr()?);
        Ok((listener, settings))
    };
    let (admin, log) = (admin.map(listen).transpose()?, logs.event_log().as_ref().map(EventLog::open).transpose()?);

    let (clock, wall) = Clock::start();
    let tracker = Arc::new(Tracker::new(track::Settings::default(), wall));
    let _witness = Witness::start(settings, Arc::clone(&tracker), clock)?;
    let pipeline = Pipeline::new(tracker, Origin::of_new_run(&logs.instance()), Thresholds::default());
    let run = Run::of_this_release(Vec::new());
    let exporter =
        Exporter::start(Sources::new(pipeline, Some(clock), Arc::default()).into(), admin, log, None::<Alarm>, run)?;
    tracing::info!("the witness is asking one broker every {interval:?} or a little more");
    tell_systemd_of_readiness();
    runtime.block_on(stopped);
    exporter.finish()
}
