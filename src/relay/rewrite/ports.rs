//! Hands out and binds the brokers' local ports.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::port_map::{Entry, PortMap};
use crate::disk;
use crate::logging::warn_limited;
use crate::relay::door::{Door, Target};
use crate::relay::{Relay, Rewrite, leads_to};
use crate::text::printable;
use crate::wire::{BrokerId, HostPort};

/// How long a response waits for the port map to reach the disk.
const SAVE_PATIENCE: Duration = Duration::from_secs(1);
/// After a write failed, it is tried again this often, and no response waits for it.
const SAVE_AGAIN_AFTER: Duration = Duration::from_secs(5);

pub struct Ports {
    pub(super) settings: Rewrite,
    /// One permit for each KiB of held frames.
    pub(super) budget: Semaphore,
    map: Arc<Mutex<PortMap>>,
    file: Arc<FileState>,
}

#[derive(Default)]
struct FileState {
    changes: AtomicU64,
    saved_changes: AtomicU64,
    writing: Mutex<()>,
    /// While writes fail or take too long: when one was last tried.
    troubled: Mutex<Option<Instant>>,
}

impl Ports {
    /// Binds the ports of the stored map, so that a client can redial one without bootstrapping.
    pub fn open(settings: &Rewrite) -> Result<(Self, Vec<(Door, std::net::TcpListener)>)> {
        let mut map = PortMap::default();
        if let Some(path) = &settings.port_map {
            map = PortMap::load(path)?;
            // Written now, so that a folder which cannot take it is found before a client depends on that.
            if let Some(error) = map.save(path).err().filter(|error| !disk::is_full(error)) {
                bail!(
                    "cannot write the port map {}: {error}; choose a writable folder with --state-dir",
                    path.display()
                );
            }
        }
        let bind = |entry: &Entry| {
            Door::bind(SocketAddr::new(settings.listen.ip(), entry.port), "--listen", Target::Broker(entry.broker))
                .with_context(|| format!("the port map gives port {} to broker {}", entry.port, entry.broker))
        };
        let doors = map.ports.iter().map(bind).collect::<Result<_>>()?;
        let budget = Semaphore::new(settings.max_held_bytes.div_ceil(1024));
        Ok((Self { settings: settings.clone(), budget, map: Arc::new(Mutex::new(map)), file: Arc::default() }, doors))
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
        listed: &[&HostPort],
    ) -> Result<u16, String> {
        let mut map = self.map.lock();
        let listen = self.settings.listen;
        if map
            .ports
            .iter()
            .map(|entry| entry.port)
            .chain([listen.port()])
            .any(|port| leads_to(address, SocketAddr::new(listen.ip(), port)))
        {
            return Err(format!(
                "broker {broker} advertises {address}, which is one of the proxy's own ports and would loop; choose a --listen port further from the brokers'"
            ));
        }
        let port = match map.port_of(cluster, broker, address) {
            Some(port) => port,
            None => {
                let (door, listener) = self.bind_free_port(&map, broker, listed)?;
                let port = door.address.port();
                door.open(listener, relay);
                port
            }
        };
        if map.assign(port, cluster, broker, address) {
            tracing::info!("port {port} leads to broker {broker} at {}", printable(&address.to_string()));
            self.file.changes.fetch_add(1, SeqCst);
        }
        Ok(port)
    }

    /// A client must not learn a port that a restart would forget. A slow disk is not waited for.
    pub(super) async fn save(&self) {
        let unsaved = |_: &_| self.file.changes.load(SeqCst) != self.file.saved_changes.load(SeqCst);
        let Some(path) = self.settings.port_map.as_ref().filter(unsaved).cloned() else { return };
        let is_retry = match &mut *self.file.troubled.lock() {
            Some(tried) if tried.elapsed() < SAVE_AGAIN_AFTER => return,
            troubled => troubled.as_mut().map(|tried| *tried = Instant::now()).is_some(),
        };
        let (map, file) = (Arc::clone(&self.map), Arc::clone(&self.file));
        let write = tokio::task::spawn_blocking(move || {
            // A stuck disk must not take up every thread that name lookups need.
            let Some(_turn) = file.writing.try_lock_for(SAVE_PATIENCE) else { return false };
            let (changes, map) = (file.changes.load(SeqCst), map.lock().clone());
            let saved = if changes == file.saved_changes.load(SeqCst) { Ok(()) } else { map.save(&path) };
            match &saved {
                Ok(()) => {
                    file.saved_changes.store(changes, SeqCst);
                    *file.troubled.lock() = None;
                }
                Err(error) => warn_limited(
                    "port map",
                    format_args!(
                        "cannot write the port map {}: {error}; still trying, since a restart would forget its ports",
                        path.display()
                    ),
                ),
            }
            saved.is_ok()
        });
        if !is_retry && !matches!(tokio::time::timeout(SAVE_PATIENCE, write).await, Ok(Ok(true))) {
            *self.file.troubled.lock() = Some(Instant::now());
        }
    }

    fn bind_free_port(
        &self,
        map: &PortMap,
        broker: BrokerId,
        listed: &[&HostPort],
    ) -> Result<(Door, std::net::TcpListener), String> {
        // A local broker that is down has left its port free, and will want it back.
        let real = || {
            listed
                .iter()
                .copied()
                .chain(&self.settings.bootstrap)
                .chain(map.ports.iter().filter_map(|entry| entry.address.as_ref()))
        };
        let (listen, count) = (self.settings.listen, self.settings.broker_ports);
        let (first, last) = if listen.port() == 0 {
            (0, 0)
        } else {
            (listen.port().saturating_add(1), listen.port().saturating_add(count))
        };
        let free = (first..=last).filter(|port| {
            map.ports.len() < count.into()
                && map.ports.iter().all(|entry| entry.port != *port)
                && !real().any(|address| leads_to(address, SocketAddr::new(listen.ip(), *port)))
        });
        let mut bound = free
            .filter_map(|port| Door::bind(SocketAddr::new(listen.ip(), port), "--listen", Target::Broker(broker)).ok());
        bound.next().ok_or_else(|| {
            format!("no port is left for broker {broker}: {first} to {last} are all taken; raise --broker-ports")
        })
    }
}
