//! Wires the relay, the tracker and the exporter into one running proxy.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;

use crate::clock::Clock;
use crate::diagnose::Thresholds;
use crate::event::{Origin, Run};
use crate::export::{AdminSettings, EventLog, EventLogSettings, Exporter, Sources};
use crate::pipeline::Pipeline;
use crate::relay::{self, Listening, Relay};
use crate::stats::RelayStats;
use crate::text::counted;
use crate::track::{self, Tracker};
use crate::witness::{self, Witness};

#[derive(Debug, Clone)]
pub struct Settings {
    pub relay: relay::Settings,
    pub track: track::Settings,
    pub thresholds: Thresholds,
    pub admin: AdminSettings,
    pub events: Option<EventLogSettings>,
    pub instance: String,
    pub witness: Option<witness::Settings>,
}

pub struct Proxy {
    pub routes: Vec<Listening>,
    pub admin: SocketAddr,
    pub sources: Arc<Sources>,
    relay: Arc<Relay>,
    exporter: Exporter,
    _witness: Option<Witness>,
}

impl Proxy {
    /// Relays on the current runtime. Everything that can fail does so before this returns.
    pub async fn start(settings: Settings) -> Result<Self> {
        relay::raise_file_limit();
        let (clock, wall) = Clock::start();
        let (tracker, stats) = (Arc::new(Tracker::new(settings.track, wall)), Arc::new(RelayStats::default()));
        let log = settings.events.as_ref().map(EventLog::open).transpose()?;
        let (relay, routes) = Relay::start(settings.relay, Arc::clone(&tracker), clock, Arc::clone(&stats)).await?;
        let listener = relay::listen(settings.admin.address, "--admin")?;
        let admin = listener.local_addr()?;

        let witness =
            settings.witness.map(|witness| Witness::start(witness, Arc::clone(&tracker), clock)).transpose()?;
        let pipeline = Pipeline::new(tracker, Origin::of_new_run(&settings.instance), settings.thresholds);
        let sources = Arc::new(Sources::new(pipeline, Some(clock), stats));
        let run = Run::of_this_release(routes.iter().map(|route| route.description.clone()).collect());
        let exporter = Exporter::start(
            Arc::clone(&sources),
            Some((listener, settings.admin)),
            log,
            witness.as_ref().map(Witness::alarm),
            run,
        )?;
        Ok(Self { routes, admin, sources, relay, exporter, _witness: witness })
    }

    /// Serves for up to `grace` more, then lets the requests that are out be answered.
    pub async fn drain(&self, grace: Duration) {
        self.sources.ready.store(false, Relaxed);
        self.relay.linger(grace).await;
        let busy = self.relay.come_to_rest().await;
        if busy > 0 {
            tracing::warn!("closing {} with requests still in flight", counted(busy, "connection"));
        }
    }

    /// Writes out what is still open, and returns the final state.
    pub fn finish(self) -> Result<Arc<Sources>> {
        self.exporter.finish().map(|()| self.sources)
    }
}
