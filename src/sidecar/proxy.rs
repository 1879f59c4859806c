//! A sidecar that relays.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;

use crate::event::Run;
use crate::export::{Exporter, Sources};
use crate::relay::{self, Listening, Relay};
use crate::stats::RelayStats;
use crate::system::clock::Clock;
use crate::text::counted;
use crate::witness::{self, Witness};

#[derive(Debug, Clone)]
pub struct Settings {
    pub relay: relay::Settings,
    pub witness: Option<witness::Settings>,
    pub sidecar: super::Settings,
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
    pub async fn start(Settings { relay, witness, sidecar }: Settings) -> Result<Self> {
        relay::raise_file_limit();
        let (clock, wall) = Clock::start();
        let (pipeline, stats) = (sidecar.pipeline(wall), Arc::new(RelayStats::default()));
        let (tracker, destinations) = (Arc::clone(&pipeline.tracker), sidecar.open_destinations()?);
        let (relay, routes) = Relay::start(relay, Arc::clone(&tracker), clock, Arc::clone(&stats)).await?;
        let listener = sidecar.bind_admin()?;
        let admin = listener.local_addr()?;

        let witness = witness.map(|witness| Witness::start(witness, tracker, clock)).transpose()?;
        let sources = Arc::new(Sources::new(pipeline, Some(clock), stats));
        let run = Run::of_this_release(routes.iter().map(|route| route.description.clone()).collect());
        let alarm = witness.as_ref().map(Witness::alarm);
        let exporter =
            Exporter::start(Arc::clone(&sources), Some((listener, sidecar.admin)), destinations, alarm, run)?;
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
