//! Listeners, routes and the pump: everything that moves bytes. It knows no Kafka field layout.

mod choice;
mod dial;
mod drain;
mod identify;
mod listener;
mod probe;
mod pump;
mod rewrite;
mod session;
mod settings;
mod socket;
mod tls;
mod transparent;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
pub use rewrite::PortMap;
pub use settings::{Forward, Rewrite, Settings, Transparent};
pub use socket::{leads_to, listen, listen_again, raise_file_limit, stop_listening};
pub use tls::Tls;
use tokio::sync::Notify;
pub use transparent::{DEFAULT_MARK, Exemption, Rules, take_up_net_admin};

use self::drain::Drain;
use self::listener::{Listener, Target};
use self::rewrite::Ports;
use self::transparent::Interception;
use crate::dial::Dialler;
use crate::event::SignKind;
use crate::stats::{Refusal, RelayStats};
use crate::system::clock::Clock;
use crate::system::logging::warn_limited;
use crate::track::Tracker;

/// What every listener and connection shares.
pub struct Relay {
    settings: Settings,
    tracker: Arc<Tracker>,
    clock: Clock,
    stats: Arc<RelayStats>,
    tls: Tls,
    drain: Drain,
    dialler: Dialler,
    ports: Option<Ports>,
    interception: Interception,
    /// Addresses that are being probed apart from any listener.
    probed: dashmap::DashSet<crate::wire::HostPort>,
    new_addresses: Notify,
}

/// A route, at the address that it was given.
#[derive(Debug, Clone)]
pub struct Listening {
    pub address: SocketAddr,
    pub description: String,
}

impl Relay {
    /// Binds every listener and starts serving on the current runtime. No broker need be up.
    pub async fn start(
        settings: Settings,
        tracker: Arc<Tracker>,
        clock: Clock,
        stats: Arc<RelayStats>,
    ) -> Result<(Arc<Self>, Vec<Listening>)> {
        let tls = Tls::load(&settings)?;
        let mut listeners = Vec::new();
        for forward in &settings.forwards {
            listeners.push(Listener::bind(forward.listen, "--forward", Target::Forward(forward.broker.clone()))?);
        }
        if let Some(transparent) = &settings.transparent {
            listeners.extend(transparent::bind(transparent.listen)?);
        }
        let mut ports = None;
        if let Some(rewrite) = &settings.rewrite {
            let bootstrap = Listener::bind(rewrite.listen, "--listen", Target::Bootstrap(rewrite.bootstrap.clone()))?;
            let (opened, broker_ports) = Ports::open(rewrite, &stats)?;
            ports = Some(opened);
            listeners.extend([bootstrap].into_iter().chain(broker_ports));
        }
        let listening: Vec<Listening> = listeners
            .iter()
            .filter(|listener| !listener.is_lost())
            .map(|listener| Listening { address: listener.address, description: listener.to_string() })
            .collect();
        let forward_listeners = listening.iter().take(settings.forwards.len()).map(|route| route.address).collect();
        let transparent_port = listeners
            .iter()
            .find(|listener| matches!(listener.target, Target::Transparent))
            .map(|listener| listener.address.port());
        let interception = Interception::start(settings.transparent.as_ref().zip(transparent_port)).await?;

        let relay = Arc::new(Self {
            dialler: Dialler::marking(settings.mark),
            settings,
            tracker,
            clock,
            stats,
            tls,
            drain: Drain::default(),
            ports,
            interception,
            probed: dashmap::DashSet::new(),
            new_addresses: Notify::new(),
        });
        listeners.iter().for_each(|listener| listener.open(&relay));
        tokio::spawn(identify::follow_advertised_addresses(Arc::clone(&relay), forward_listeners));
        tokio::spawn(tls::follow_files(Arc::clone(&relay)));
        tokio::spawn(transparent::keep_rules_alive(Arc::clone(&relay)));
        tokio::spawn(Arc::clone(&relay).beat());
        Ok((relay, listening))
    }

    /// A timer that fires late on this thread shows a proxy that was starved or frozen.
    async fn beat(self: Arc<Self>) {
        loop {
            self.tracker.beat(self.clock.now());
            tokio::time::sleep(crate::track::BEAT_EVERY).await;
        }
    }

    /// Counts and explains a connection that the proxy ends. `about` keeps one broker's or
    /// listener's warnings from hiding another's.
    fn refuse(&self, refusal: Refusal, about: impl std::fmt::Display, message: impl std::fmt::Display) {
        self.stats.refused[refusal as usize].add(1);
        if matches!(
            refusal,
            Refusal::ConnectionLimit | Refusal::OutOfResources | Refusal::Unpatchable | Refusal::NameServer
        ) {
            self.tracker.turned_away(SignKind::ProxyRefused, &message, self.clock.now());
        }
        warn_limited(&format!("{refusal} {about}"), message);
    }

    /// A failure of TLS that keeps a real client out, rather than a probe of the port.
    fn refuse_for_tls(&self, about: impl std::fmt::Display, message: impl std::fmt::Display) {
        self.tracker.turned_away(SignKind::TlsFailed, &message, self.clock.now());
        self.refuse(Refusal::Tls, about, message);
    }
}
