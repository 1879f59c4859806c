//! Metrics, the event log, traces and the HTTP API, on a thread apart from the data path.

mod accept;
mod api;
mod conclusions;
mod event_log;
mod feed;
mod fleet_metrics;
mod guard;
mod http;
mod log_file;
mod log_lines;
mod metrics;
pub mod otlp;
mod packed;
mod recall;
mod series;
mod witness_metrics;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
pub use event_log::EventLog;
pub use http::{AdminSettings, all_routes, fleet_routes, serve_on};
pub use log_file::EventLogSettings;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use self::feed::Feed;
use self::log_lines::LogLines;
use crate::event::{Event, Origin, Run};
use crate::pipeline::{Loss, Pipeline, Sink};
use crate::stats::RelayStats;
use crate::system::clock::Clock;
use crate::track::Time;

pub const TICK: Duration = Duration::from_millis(100);

/// Returns to the kernel what a storm has left free.
pub async fn keep_giving_back() {
    loop {
        tokio::time::sleep(Duration::from_secs(10)).await;
        crate::memory::give_back();
    }
}

/// What the admin port reads.
pub struct Sources {
    pub pipeline: Pipeline,
    pub stats: Arc<RelayStats>,
    /// Whether the proxy is serving, whatever state the brokers are in.
    pub ready: AtomicBool,
    /// The pipeline's time at its last tick, for one that has no clock of ours.
    ticked: Mutex<Time>,
    clock: Option<Clock>,
    feed: Mutex<Feed>,
    /// Set if traces are sent.
    spans: OnceLock<Arc<otlp::SpanCounts>>,
}

impl Sources {
    pub fn new(pipeline: Pipeline, clock: Option<Clock>, stats: Arc<RelayStats>) -> Self {
        Self {
            pipeline,
            clock,
            stats,
            ready: true.into(),
            ticked: Mutex::default(),
            feed: Mutex::default(),
            spans: OnceLock::new(),
        }
    }

    fn now(&self) -> Time {
        self.clock.map_or_else(|| *self.ticked.lock(), Clock::now)
    }
}

/// The outputs that flags ask for.
pub struct Destinations {
    pub log: Option<EventLog>,
    pub traces: Option<otlp::Traces>,
}

/// Where events go: the log lines, the API's feed, the event log and the traces.
pub struct Outputs {
    sources: Arc<Sources>,
    lines: LogLines,
    destinations: Destinations,
}

impl Outputs {
    pub fn new(sources: Arc<Sources>, destinations: Destinations) -> Self {
        if let Some(traces) = &destinations.traces {
            sources.spans.get_or_init(|| traces.counts());
        }
        Self { sources, lines: LogLines::default(), destinations }
    }

    /// Waits for the event log, and briefly for the collector.
    pub fn close(&mut self) {
        self.destinations.log.take().into_iter().for_each(EventLog::close);
        let pipeline = &self.sources.pipeline;
        pipeline.tracker.contain(|| self.destinations.traces.take().map(|traces| traces.close(pipeline)));
    }
}

impl Sink for Outputs {
    fn write(&mut self, origin: &Origin, events: &[Event], now: Time) -> Option<Loss> {
        let Self { sources, lines, destinations: Destinations { log, traces } } = self;
        *sources.ticked.lock() = now;
        let tracker = &sources.pipeline.tracker;
        tracker.contain(|| lines.write(origin, events, now));
        let pressure = tracker.memory().taking(events.len() * 1000);
        tracker.contain(|| sources.feed.lock().add(origin, events, now, pressure));
        tracker.contain(|| traces.as_mut().map(|traces| traces.tick(&sources.pipeline, now)));
        log.as_mut()?.write(origin, events, &sources.pipeline.diagnosis, pressure)
    }
}

pub struct Exporter {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl Exporter {
    pub fn start(
        sources: Arc<Sources>,
        admin: Option<(std::net::TcpListener, AdminSettings)>,
        destinations: Destinations,
        mut alarm: Option<impl Sink + 'static>,
        run: Run,
    ) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .context("cannot start the export runtime")?;
        runtime.spawn(keep_giving_back());
        if let Some((listener, settings)) = admin {
            let memory = Arc::clone(sources.pipeline.tracker.memory());
            serve_on(&runtime, listener, settings, all_routes(Arc::clone(&sources)), memory)?;
        }
        let (stop, mut stopped) = oneshot::channel();
        let work = async move {
            let (pipeline, started) = (&sources.pipeline, sources.now());
            if let Some(log) = &destinations.log {
                let (thresholds, memory) =
                    (pipeline.diagnosis.lock().thresholds.clone(), Arc::clone(pipeline.tracker.memory()));
                let earlier = recall::earlier_runs(&log.settings, thresholds, memory).await;
                earlier.into_iter().for_each(|earlier| *pipeline.diagnosis.lock() = earlier);
            }
            let mut outputs = Outputs::new(Arc::clone(&sources), destinations);
            let mut sinks: Vec<&mut dyn Sink> = vec![&mut outputs];
            sinks.extend(alarm.as_mut().map(|alarm| alarm as &mut dyn Sink));
            pipeline.start(run.clone(), started, &mut sinks);
            let mut next_tick = Instant::now() + TICK;
            loop {
                tokio::select! {
                    biased;
                    _ = &mut stopped => break,
                    () = tokio::time::sleep_until(next_tick) => {
                        pipeline.tick(sources.now(), SystemTime::now(), &mut sinks);
                        next_tick = Instant::now() + TICK;
                    }
                    () = pipeline.tracker.many_events() => {
                        pipeline.drain(sources.now(), &mut sinks);
                        // The admin port is served on this thread too.
                        tokio::task::yield_now().await;
                    }
                }
            }
            pipeline.finish(run, sources.now(), &mut sinks);
            outputs.close();
        };
        let thread = std::thread::Builder::new().name("export".into()).spawn(move || runtime.block_on(work))?;
        Ok(Self { stop, thread })
    }

    /// Writes out the stalls that are still open, and waits for the event log.
    pub fn finish(self) -> Result<()> {
        drop(self.stop);
        self.thread.join().map_err(|_| anyhow!("the export thread failed, so some observations were lost"))
    }
}
