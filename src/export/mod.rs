//! Metrics, the event log and the HTTP API, on a thread apart from the data path.

mod accept;
mod api;
mod event_log;
mod guard;
mod http;
mod log_lines;
mod metrics;
mod packed;
mod series;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
pub use event_log::{EventLog, EventLogSettings};
pub use http::AdminSettings;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::log_lines::LogLines;
use crate::clock::Clock;
use crate::diagnose::Diagnosis;
use crate::event::{Body, Event, Origin, Run};
use crate::stats::RelayStats;
use crate::track::Tracker;

const TICK: Duration = Duration::from_millis(100);

/// What the export thread reads, and the diagnosis that it keeps.
pub struct Sources {
    pub tracker: Arc<Tracker>,
    pub clock: Clock,
    pub stats: Arc<RelayStats>,
    pub origin: Origin,
    pub diagnosis: Mutex<Diagnosis>,
    /// Whether the proxy is serving, whatever state the brokers are in.
    pub ready: AtomicBool,
}

pub struct Exporter {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl Exporter {
    pub fn start(
        sources: Arc<Sources>,
        admin: std::net::TcpListener,
        settings: AdminSettings,
        log: Option<EventLog>,
        run: Run,
    ) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .context("cannot start the export runtime")?;
        let admin = {
            let _inside = runtime.enter();
            tokio::net::TcpListener::from_std(admin)?
        };
        let (stop, mut stopped) = oneshot::channel();
        let work = async move {
            tokio::spawn(http::serve(admin, settings, Arc::clone(&sources)));
            let mut publisher = Publisher { sources: &sources, log, lines: LogLines::default() };
            publisher.publish_own(Body::RunStarted(run.clone()));
            while tokio::time::timeout(TICK, &mut stopped).await.is_err() {
                publisher.tick();
            }
            sources.tracker.finish(sources.clock.now());
            publisher.publish(&sources.tracker.take_events());
            publisher.publish_own(Body::RunStopped(run));
            sources.tracker.contain(|| sources.diagnosis.lock().conclude());
            publisher.publish(&[]);
            publisher.log.into_iter().for_each(EventLog::close);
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

struct Publisher<'a> {
    sources: &'a Sources,
    log: Option<EventLog>,
    lines: LogLines,
}

impl Publisher<'_> {
    fn tick(&mut self) {
        let Sources { tracker, clock, .. } = self.sources;
        tracker.tick(clock.now(), SystemTime::now());
        self.publish(&tracker.take_events());
    }

    fn publish_own(&mut self, body: Body) {
        self.publish(&[Event { time: self.sources.tracker.timestamp(self.sources.clock.now()), body }]);
    }

    /// Findings are logged after the events that led to them, as a replay of the log finds them.
    /// A fault costs one event: this thread also answers the health checks.
    fn publish(&mut self, events: &[Event]) {
        let Sources { tracker, clock, origin, diagnosis, .. } = self.sources;
        tracker.contain(|| self.write(events));
        let mut diagnosis = diagnosis.lock();
        for event in events {
            tracker.contain(|| diagnosis.feed(origin, event));
        }
        tracker.contain(|| diagnosis.advance(tracker.timestamp(clock.now())));
        tracker.contain(|| self.write(&diagnosis.take_finding_events()));
    }

    fn write(&mut self, events: &[Event]) {
        let Sources { tracker, clock, origin, .. } = self.sources;
        self.lines.log(events, clock.now());
        if let Some((count, reason)) = self.log.as_mut().and_then(|log| log.append(origin, events)) {
            tracker.events_lost(count, reason, clock.now());
        }
    }
}
