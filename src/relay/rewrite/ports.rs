//! Hands out and binds the brokers' local ports.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::port_map::{Entry, PortMap};
use crate::logging::warn_limited;
use crate::relay::door::{Door, Target};
use crate::relay::{Relay, Rewrite};
use crate::text::printable;
use crate::wire::{BrokerId, HostPort};

/// How long a response waits for the port map to reach the disk.
const SAVE_PATIENCE: Duration = Duration::from_secs(1);

pub struct Ports {
    pub(super) settings: Rewrite,
    /// One permit for each KiB of held frames.
    pub(super) budget: Semaphore,
    map: Arc<Mutex<PortMap>>,
    unsaved: AtomicBool,
    saving: Arc<Mutex<()>>,
}

impl Ports {
    /// Binds the ports of the stored map, so that a client can redial one without bootstrapping.
    pub fn open(settings: &Rewrite) -> Result<(Self, Vec<(Door, std::net::TcpListener)>)> {
        let mut map = PortMap::default();
        if let Some(path) = &settings.port_map {
            map = PortMap::load(path)?;
            map.save(path).map_err(|error| {
                anyhow::anyhow!(
                    "cannot write the port map {}: {error}; choose a writable folder with --state-dir",
                    path.display()
                )
            })?;
        }
        let bind = |entry: &Entry| {
            Door::bind(SocketAddr::new(settings.listen.ip(), entry.port), "--listen", Target::Broker(entry.broker))
                .with_context(|| format!("the port map gives port {} to broker {}", entry.port, entry.broker))
        };
        let doors = map.ports.iter().map(bind).collect::<Result<_>>()?;
        let budget = Semaphore::new(settings.max_held_bytes.div_ceil(1024));
        Ok((
            Self {
                settings: settings.clone(),
                budget,
                map: Arc::new(Mutex::new(map)),
                unsaved: AtomicBool::new(false),
                saving: Arc::default(),
            },
            doors,
        ))
    }

    pub fn entry(&self, port: u16) -> Option<Entry> {
        self.map.lock().ports.iter().find(|entry| entry.port == port).cloned()
    }

    /// The broker's port, listening by the time this returns.
    pub(super) fn port_for(
        &self,
        relay: &Arc<Relay>,
        cluster: Option<&str>,
        broker: BrokerId,
        address: &HostPort,
    ) -> Result<u16, String> {
        let mut map = self.map.lock();
        let port = match map.port_of(cluster, broker, address) {
            Some(port) => port,
            None => {
                let (door, listener) = self.bind_free_port(&map, broker)?;
                let port = door.address.port();
                door.open(listener, relay);
                port
            }
        };
        if map.assign(port, cluster, broker, address) {
            tracing::info!("port {port} leads to broker {broker} at {}", printable(&address.to_string()));
            self.unsaved.store(true, SeqCst);
        }
        Ok(port)
    }

    /// A client must not learn a port that a restart would forget. A slow disk is not waited for.
    pub(super) async fn save(&self) {
        let Some(path) = self
            .settings
            .port_map
            .as_ref()
            .filter(|_| self.unsaved.load(SeqCst) && self.unsaved.swap(false, SeqCst))
            .cloned()
        else {
            return;
        };
        let (map, saving) = (Arc::clone(&self.map), Arc::clone(&self.saving));
        let write = tokio::task::spawn_blocking(move || {
            let _turn = saving.lock();
            let map = map.lock().clone();
            if let Err(error) = map.save(&path) {
                warn_limited(
                    "port map",
                    format_args!(
                        "cannot write the port map {}: {error}; after a restart, clients may have to bootstrap again",
                        path.display()
                    ),
                );
            }
        });
        let _still_writing = tokio::time::timeout(SAVE_PATIENCE, write).await;
    }

    fn bind_free_port(&self, map: &PortMap, broker: BrokerId) -> Result<(Door, std::net::TcpListener), String> {
        let (listen, count) = (self.settings.listen, self.settings.broker_ports);
        let (first, last) = if listen.port() == 0 {
            (0, 0)
        } else {
            (listen.port().saturating_add(1), listen.port().saturating_add(count))
        };
        let free = (first..=last)
            .filter(|port| map.ports.len() < count.into() && map.ports.iter().all(|entry| entry.port != *port));
        let mut bound = free
            .filter_map(|port| Door::bind(SocketAddr::new(listen.ip(), port), "--listen", Target::Broker(broker)).ok());
        bound.next().ok_or_else(|| {
            format!("no port is left for broker {broker}: {first} to {last} are all taken; raise --broker-ports")
        })
    }
}
