//! The `witness` command: one witness for a whole fleet, with no proxy around it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use clap::Args;
use tokio::signal::unix::{SignalKind, signal};

use super::run::ignore_stray_signals;
use super::run_flags::LogFlags;
use super::secured::ClusterFlags;
use super::values::{self, List, joined};
use crate::clock::Clock;
use crate::diagnose::Thresholds;
use crate::event::{Origin, Run};
use crate::export::{EventLog, LogLines, TICK};
use crate::logging;
use crate::pipeline::{Pipeline, Sink};
use crate::track::{self, Pattern, Tracker};
use crate::witness::{MIN_INTERVAL, Polling, Settings, Witness};

#[derive(Args)]
#[command(mut_arg("events", |events| events.required(true)))]
pub struct Flags {
    /// Follow only these topics, such as 'orders,billing-*'
    #[arg(long, value_name = "PATTERNS", default_value = "*", value_parser = values::topic_patterns)]
    topics: Vec<List<Pattern>>,
    /// The time between two requests, which go to the brokers in turn. Jitter adds up to 30%
    #[arg(long, value_name = "DURATION", default_value = "50ms", value_parser = interval)]
    interval: Duration,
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

pub fn run(Flags { topics, interval, cluster, logs }: Flags) -> Result<()> {
    let _logs = logging::start(logs.log_format, logs.log_level);
    let client = cluster.client(|warning| tracing::warn!("{warning}"))?;
    let settings = Settings { client, polling: Polling::Steady(interval), topics: Some(joined(&topics)) };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        ignore_stray_signals()?;
        let ((clock, wall), mut lines) = (Clock::start(), LogLines::default());
        let tracker = Arc::new(Tracker::new(track::Settings::default(), wall));
        let mut log = logs.event_log().as_ref().map(EventLog::open).transpose()?;
        let _witness = Witness::start(settings, Arc::clone(&tracker), clock)?;
        tracing::info!("the witness is asking one broker every {interval:?} or a little more");

        let pipeline = Pipeline::new(tracker, Origin::of_new_run(&logs.instance()), Thresholds::default());
        let run = Run { version: env!("CARGO_PKG_VERSION").to_owned(), routes: Vec::new() };
        let mut sinks: Vec<&mut dyn Sink> = vec![&mut lines];
        sinks.extend(log.as_mut().map(|log| log as &mut dyn Sink));
        pipeline.start(run.clone(), clock.now(), &mut sinks);
        loop {
            tokio::select! {
                () = tokio::time::sleep(TICK) => pipeline.tick(clock.now(), SystemTime::now(), &mut sinks),
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
            }
        }
        pipeline.finish(run, clock.now(), &mut sinks);
        log.into_iter().for_each(EventLog::close);
        Ok(())
    })
}
