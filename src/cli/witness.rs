//! The `witness` command: one witness for a whole fleet, with no proxy around it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use super::admin_flags::{AccessFlags, MAX_ADMIN_REQUESTS};
use super::run_flags::LogFlags;
use super::secured::ClusterFlags;
use super::service::Service;
use super::values::{self, List, joined};
use crate::diagnose::Thresholds;
use crate::event::{Origin, Run};
use crate::export::{AdminSettings, Destinations, EventLog, Exporter, Sources};
use crate::pipeline::Pipeline;
use crate::relay;
use crate::system::clock::Clock;
use crate::track::{self, Pattern, Tracker};
use crate::witness::{Alarm, MIN_INTERVAL, Polling, Settings, Witness};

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
    #[command(flatten)]
    access: AccessFlags,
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

pub fn run(Flags { topics, interval, admin, access, cluster, logs }: Flags) -> Result<()> {
    let admin = admin.map(|address| access.settings(address, MAX_ADMIN_REQUESTS)).transpose()?;
    let mut service = Service::start(logs.log_format, logs.log_level, Vec::new())?;
    let client = cluster.client(|warning| tracing::warn!("{warning}"))?;
    let settings = Settings { client, polling: Polling::Steady(interval), topics: Some(joined(&topics)) };
    let listen = |settings: AdminSettings| -> Result<_> {
        let listener = relay::listen(settings.address, "--admin")?;
        tracing::info!("admin on http://{}", listener.local_addr()?);
        Ok((listener, settings))
    };
    let (admin, log) = (admin.map(listen).transpose()?, logs.event_log().as_ref().map(EventLog::open).transpose()?);

    let (clock, wall) = Clock::start();
    let tracker = Arc::new(Tracker::new(track::Settings::default(), wall));
    let _witness = Witness::start(settings, Arc::clone(&tracker), clock)?;
    let pipeline = Pipeline::new(tracker, Origin::of_new_run(&logs.instance()), Thresholds::default());
    let run = Run::of_this_release(Vec::new());
    let sources = Arc::new(Sources::new(pipeline, Some(clock), Arc::default()));
    let exporter = Exporter::start(sources, admin, Destinations { log, traces: None }, None::<Alarm>, run)?;
    tracing::info!("the witness is asking one broker every {interval:?} or a little more");
    service.serve();
    exporter.finish()
}
