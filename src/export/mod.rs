//! Metrics, the event log and the HTTP API, on a thread apart from the data path.

mod accept;
mod api;
mod event_log;
mod feed;
mod guard;
mod http;
mod log_file;
mod log_lines;
mod metrics;
mod packed;
mod recap;
mod series;
mod witness_metrics;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
pub use event_log::EventLog;
pub use http::{AdminSettings, serve, views};
pub use log_file::EventLogSettings;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::feed::Feed;
use self::log_lines::LogLines;
use crate::clock::Clock;
use crate::event::Run;
use crate::pipeline::{Pipeline, Sink};
use crate::stats::RelayStats;

const TICK: Duration = Duration::from_millis(100);

/// What the export thread drives and reads.
pub struct Sources {
    pub pipeline: Pipeline,
    pub clock: Clock,
    pub stats: Arc<RelayStats>,
    /// Whether the proxy is serving, whatever state the brokers are in.
    pub ready: AtomicBool,
    feed: Mutex<Feed>,
}

impl Sources {
    pub fn new(pipeline: Pipeline, clock: Clock, stats: Arc<RelayStats>) -> Self {
        Self { pipeline, clock, stats, ready: true.into(), feed: Mutex::default() }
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
        mut log: Option<EventLog>,
        mut alarm: Option<impl Sink + 'static>,
        run: Run,
    ) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .context("cannot start the export runtime")?;
        if let Some((listener, settings)) = admin {
            let _inside = runtime.enter();
            runtime.spawn(serve(
                tokio::net::TcpListener::from_std(listener)?,
                settings,
                http::all_routes(Arc::clone(&sources)),
            ));
        }
        let (stop, mut stopped) = oneshot::channel();
        let work = async move {
            let (Sources { pipeline, clock, .. }, mut lines) = (&*sources, LogLines::default());
            let mut feed = &sources.feed;
            let mut sinks: Vec<&mut dyn Sink> = vec![&mut lines, &mut feed];
            sinks.extend(alarm.as_mut().map(|alarm| alarm as &mut dyn Sink));
            sinks.extend(log.as_mut().map(|log| log as &mut dyn Sink));
            pipeline.start(run.clone(), clock.now(), &mut sinks);
            while tokio::time::timeout(TICK, &mut stopped).await.is_err() {
                pipeline.tick(clock.now(), SystemTime::now(), &mut sinks);
            }
            pipeline.finish(run, clock.now(), &mut sinks);
            log.into_iter().for_each(EventLog::close);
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
