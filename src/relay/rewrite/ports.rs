//! Hands out, binds and reclaims the brokers' local ports.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::map_file::MapFile;
use super::port_map::{Entry, PortMap};
use crate::relay::listener::{Listener, Target};
use crate::relay::{Relay, Rewrite, leads_to};
use crate::stats::RelayStats;
use crate::system::logging::warn_limited;
use crate::text::printable;
use crate::wire::{Advertised, BrokerId, room_for_hints};

/// The share of the range, in percent, from which each new broker brings a warning.
const NEARLY_FULL: usize = 80;

pub struct Ports {
    pub(super) settings: Rewrite,
    table: Mutex<Table>,
    file: Option<Arc<MapFile>>,
}

struct Table {
    map: PortMap,
    /// One for each entry of the map.
    listeners: HashMap<u16, Arc<Listener>>,
}

impl Table {
    fn is_lost(&self, port: u16) -> bool {
        self.listeners.get(&port).is_none_or(|listener| listener.is_lost())
    }

    fn remove(&mut self, port: u16) {
        self.map.ports.retain(|entry| entry.port != port);
        self.listeners.remove(&port).inspect(|listener| listener.close());
    }
}

impl Ports {
    /// Binds the ports of the stored map, so that a client can redial one without bootstrapping.
    pub fn open(settings: &Rewrite, stats: &RelayStats) -> Result<(Self, Vec<Arc<Listener>>)> {
        let map = settings.port_map.as_deref().map(PortMap::load).transpose()?.unwrap_or_default();
        let file = settings.port_map.clone().map(MapFile::start).transpose().context("cannot start a thread")?;
        // Written now, so that a folder which cannot take it is reported before a client depends on it.
        file.iter().for_each(|file| file.save(&map, false));
        let bind = |entry: &Entry| {
            let address = SocketAddr::new(settings.listen.ip(), entry.port);
            Listener::bind(address, "--listen", Target::Broker(entry.broker)).unwrap_or_else(|error| {
                tracing::warn!(
                    "port {} of broker {} is not ours ({error}); still trying it, and clients that ask for Metadata get another",
                    entry.port,
                    entry.broker
                );
                Listener::lost(address, Target::Broker(entry.broker))
            })
        };
        let listeners: Vec<_> = map.ports.iter().map(bind).collect();
        let by_port = listeners.iter().map(|listener| (listener.address.port(), Arc::clone(listener))).collect();
        let ports = Self { settings: settings.clone(), table: Mutex::new(Table { map, listeners: by_port }), file };
        ports.count(&ports.table.lock().map, stats);
        Ok((ports, listeners))
    }

    pub fn entry(&self, port: u16) -> Option<Entry> {
        self.table.lock().map.ports.iter().find(|entry| entry.port == port).cloned()
    }

    /// `None` while no broker of the cluster is known.
    pub(super) fn room_for_hints(&self, cluster: Option<&str>, local_host: &str) -> Option<usize> {
        let table = self.table.lock();
        let entries = table.map.ports.iter().filter(|entry| entry.is_of(cluster));
        let mut hosts = entries.filter_map(|entry| Some(entry.address.as_ref()?.host.as_str())).peekable();
        hosts.peek().is_some().then(|| room_for_hints(local_host, hosts))
    }

    /// The brokers' ports, which are listening by the time this returns.
    pub(super) fn ports_for(
        &self,
        relay: &Arc<Relay>,
        cluster: Option<&str>,
        brokers: &[Advertised],
        complete: bool,
    ) -> Result<Vec<u16>, String> {
        let table = &mut *self.table.lock();
        let (retired, mut assigned) = (complete && table.map.retire_unlisted(cluster, brokers), false);
        // A broker that is back keeps its port, so those that have one go first.
        let mut in_turn: Vec<_> = brokers.iter().enumerate().collect();
        in_turn.sort_by_cached_key(|(_, broker)| table.map.port_of(cluster, broker.id, &broker.address).is_none());
        let mut ports = vec![0; brokers.len()];
        let outcome = in_turn.into_iter().try_for_each(|(index, broker)| {
            let port = self.port_for(table, relay, cluster, broker, brokers)?;
            if table.map.assign(port, cluster, broker.id, &broker.address) {
                tracing::info!(
                    "port {port} leads to broker {} at {}",
                    broker.id,
                    printable(&broker.address.to_string())
                );
                table.listeners.get(&port).inspect(|listener| listener.resume());
                assigned = true;
            }
            ports[index] = port;
            Ok(())
        });
        if retired || assigned {
            self.file.iter().for_each(|file| file.save(&table.map, assigned));
            self.count(&table.map, &relay.stats);
        }
        outcome.map(|()| ports)
    }

    pub async fn until_saved(&self) {
        if let Some(file) = &self.file {
            file.until_saved().await;
        }
    }

    fn port_for(
        &self,
        table: &mut Table,
        relay: &Arc<Relay>,
        cluster: Option<&str>,
        Advertised { id, address, .. }: &Advertised,
        listed: &[Advertised],
    ) -> Result<u16, String> {
        let mut own_ports =
            table.listeners.keys().copied().filter(|port| !table.is_lost(*port)).chain([self.settings.listen.port()]);
        if own_ports.any(|port| leads_to(address, self.local(port))) {
            return Err(format!(
                "broker {id} advertises {address}, which is one of the proxy's own ports and would loop; choose a --listen port further from the brokers'"
            ));
        }
        match table.map.port_of(cluster, *id, address) {
            Some(port) if table.is_lost(port) => table.remove(port),
            Some(port) => return Ok(port),
            None => {}
        }
        if let Some(listener) = self.bind_free_port(&table.map, *id, listed) {
            listener.open(relay);
            self.warn_if_nearly_full(&table.map);
            return Ok(table.listeners.entry(listener.address.port()).or_insert(listener).address.port());
        }
        let (first, last) = self.range().into_inner();
        let port = table.map.longest_retired(cluster, |port| !table.is_lost(port)).ok_or_else(|| {
            format!("no port is left for broker {id}: {first} to {last} are all taken; raise --broker-ports")
        })?;
        self.warn_if_nearly_full(&table.map);
        Ok(port)
    }

    fn bind_free_port(&self, map: &PortMap, broker: BrokerId, listed: &[Advertised]) -> Option<Arc<Listener>> {
        // A local broker that is down has left its port free, and will want it back.
        let real = || {
            let stored = map.ports.iter().filter_map(|entry| entry.address.as_ref());
            listed.iter().map(|broker| &broker.address).chain(&self.settings.bootstrap).chain(stored)
        };
        let free = self.range().filter(|port| {
            map.ports.len() < self.settings.broker_ports.into()
                && map.ports.iter().all(|entry| entry.port != *port)
                && !real().any(|address| leads_to(address, self.local(*port)))
        });
        free.into_iter().find_map(|port| Listener::bind(self.local(port), "--listen", Target::Broker(broker)).ok())
    }

    fn warn_if_nearly_full(&self, map: &PortMap) {
        let (limit, retired) = (usize::from(self.settings.broker_ports), count_retired(map));
        let given = limit.min(map.ports.len() + 1);
        if given * 100 >= limit * NEARLY_FULL {
            warn_limited(
                "broker ports",
                format_args!(
                    "{given} of {limit} broker ports are given out, {retired} of them to retired brokers; once none is \
                     free those are reused, oldest first, and with none to reuse a new broker is cut off; raise --broker-ports"
                ),
            );
        }
    }

    fn count(&self, map: &PortMap, stats: &RelayStats) {
        let (given, retired) = (map.ports.len(), count_retired(map));
        let free = usize::from(self.settings.broker_ports).saturating_sub(given);
        stats.broker_ports.iter().zip([given - retired, retired, free]).for_each(|(gauge, count)| gauge.set(count));
    }

    /// With a listen port of 0, the system chooses these too.
    fn range(&self) -> RangeInclusive<u16> {
        match self.settings.listen.port() {
            0 => 0..=0,
            listen => listen.saturating_add(1)..=listen.saturating_add(self.settings.broker_ports),
        }
    }

    fn local(&self, port: u16) -> SocketAddr {
        SocketAddr::new(self.settings.listen.ip(), port)
    }
}

fn count_retired(map: &PortMap) -> usize {
    map.ports.iter().filter(|entry| entry.retired.is_some()).count()
}
