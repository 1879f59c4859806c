//! Which local port leads to which broker, and the file that keeps that across restarts.

use std::fs;
use std::io;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::system::disk;
use crate::text;
use crate::wire::{Advertised, BrokerId, HostPort};

const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub port: u16,
    pub cluster_id: Option<String>,
    pub broker: BrokerId,
    /// `None` once another broker has taken the address over.
    pub address: Option<HostPort>,
    /// Set while Metadata does not list the broker. A lower number has been gone for longer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retired: Option<u64>,
}

impl Entry {
    /// Brokers that give no cluster id are taken to be of the same cluster.
    pub(super) fn is_of(&self, cluster: Option<&str>) -> bool {
        self.cluster_id.as_deref().zip(cluster).is_none_or(|(known, given)| known == given)
    }
}

/// Clients may remember a port for as long as they run. So it goes to another broker only when
/// no other is free, and never to one of another cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortMap {
    v: u32,
    pub(super) ports: Vec<Entry>,
}

impl Default for PortMap {
    fn default() -> Self {
        Self { v: FORMAT_VERSION, ports: Vec::new() }
    }
}

impl PortMap {
    /// A missing file is an empty map.
    pub fn load(path: &Path) -> Result<Self> {
        let unreadable = || format!("cannot read the port map {}", path.display());
        match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            bytes => Self::parse(&bytes.with_context(unreadable)?).with_context(unreadable),
        }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        const REPAIR: &str = "repair it, or delete it and restart the clients, which may remember its ports";
        let text = text::decode_all(bytes)?;
        let parsed = serde_json::from_str::<Self>(&text);
        // Another version may have any shape.
        let stated = || serde_json::from_str::<serde_json::Value>(&text).ok()?.get("v")?.as_u64();
        if let Some(v) = parsed.as_ref().map_or_else(|_| stated(), |map| Some(map.v.into())) {
            ensure!(
                v == u64::from(FORMAT_VERSION),
                "it has format version {v} and this release reads version {FORMAT_VERSION}; upgrade leaderlens"
            );
        }
        let map = parsed.or_else(|error| bail!("{error}; {REPAIR}"))?;
        let mut seen = std::collections::HashSet::new();
        if let Some(entry) = map.ports.iter().find(|entry| entry.port == 0 || !seen.insert(entry.port)) {
            bail!("port {} is invalid or listed twice; {REPAIR}", entry.port);
        }
        Ok(map)
    }

    /// A crash leaves either the old file or the new one.
    pub(super) fn save(&self, path: &Path) -> io::Result<()> {
        disk::save_json(path, self)
    }

    /// The port of a broker that already has one. A new cluster id at a broker's old address is
    /// that cluster made anew, whereas at other addresses it is another cluster.
    pub(super) fn port_of(&self, cluster: Option<&str>, broker: BrokerId, address: &HostPort) -> Option<u16> {
        let entries = || self.ports.iter().filter(|entry| entry.broker == broker);
        entries()
            .find(|entry| entry.address.as_ref() == Some(address))
            .or_else(|| entries().rfind(|entry| entry.is_of(cluster)))
            .map(|entry| entry.port)
    }

    /// The port of the cluster's broker that has been gone longest. A client that still dials it
    /// reaches a broker of the same cluster, which refuses what it does not lead.
    pub(super) fn longest_retired(&self, cluster: Option<&str>, usable: impl Fn(u16) -> bool) -> Option<u16> {
        let candidates = self.ports.iter().filter(|entry| entry.is_of(cluster) && usable(entry.port));
        candidates.filter_map(|entry| Some((entry.retired?, entry.port))).min().map(|(_, port)| port)
    }

    /// Notes which of a cluster's brokers its Metadata leaves out. Returns whether any is new to that.
    pub(super) fn retire_unlisted(&mut self, cluster: Option<&str>, listed: &[Advertised]) -> bool {
        let turn = self.ports.iter().filter_map(|entry| entry.retired).max().map_or(1, |last| last.saturating_add(1));
        let gone = |entry: &&mut Entry| {
            entry.retired.is_none() && entry.is_of(cluster) && listed.iter().all(|broker| broker.id != entry.broker)
        };
        self.ports.iter_mut().filter(gone).map(|entry| entry.retired = Some(turn)).count() > 0
    }

    /// Returns whether anything changed.
    pub(super) fn assign(&mut self, port: u16, cluster: Option<&str>, broker: BrokerId, address: &HostPort) -> bool {
        let known = self.ports.iter().position(|entry| entry.port == port);
        let cluster_id = cluster.map(str::to_owned).or_else(|| self.ports.get(known?)?.cluster_id.clone());
        let entry = Entry { port, cluster_id, broker, address: Some(address.clone()), retired: None };
        if self.ports.contains(&entry) {
            return false;
        }
        // Live brokers of one cluster may share an address, as those of hosted clusters do.
        let gone = |other: &Entry| other.retired.is_some() || !other.is_of(entry.cluster_id.as_deref());
        for displaced in self.ports.iter_mut().filter(|other| other.address == entry.address && gone(other)) {
            displaced.address = None;
        }
        match known.and_then(|index| self.ports.get_mut(index)) {
            Some(known) => *known = entry,
            None => self.ports.push(entry),
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(host: &str) -> HostPort {
        HostPort { host: host.into(), port: 9092 }
    }

    fn two_brokers() -> PortMap {
        let mut map = PortMap::default();
        map.assign(9001, Some("main"), BrokerId(1), &at("a"));
        map.assign(9002, Some("main"), BrokerId(2), &at("b"));
        map
    }

    #[test]
    fn a_broker_keeps_its_port_when_it_moves() {
        assert_eq!(two_brokers().port_of(Some("main"), BrokerId(1), &at("elsewhere")), Some(9001));
    }

    #[test]
    fn the_same_id_in_another_cluster_gets_no_port_of_this_one() {
        assert_eq!(two_brokers().port_of(Some("other"), BrokerId(1), &at("elsewhere")), None);
    }

    #[test]
    fn a_cluster_made_anew_at_the_same_addresses_keeps_the_ports() {
        assert_eq!(two_brokers().port_of(Some("other"), BrokerId(1), &at("a")), Some(9001));
    }

    #[test]
    fn a_port_leads_nowhere_once_another_broker_has_its_address() {
        let mut map = two_brokers();
        assert!(map.retire_unlisted(Some("main"), &[]));
        assert!(map.assign(9002, Some("main"), BrokerId(2), &at("a")));
        assert_eq!(map.ports.iter().map(|entry| entry.address.clone()).collect::<Vec<_>>(), [None, Some(at("a"))]);
        assert!(!map.assign(9002, None, BrokerId(2), &at("a")));
    }

    #[test]
    fn only_a_retired_port_of_the_same_cluster_is_reclaimed_and_the_order_outlives_a_restart() {
        let mut map = two_brokers();
        assert_eq!(map.longest_retired(Some("main"), |_| true), None);
        map.retire_unlisted(Some("main"), &[]);
        map.assign(9001, Some("main"), BrokerId(1), &at("a"));
        map.retire_unlisted(Some("main"), &[]);
        let map = PortMap::parse(&serde_json::to_vec(&map).unwrap()).unwrap();
        assert_eq!(map.longest_retired(Some("main"), |_| true), Some(9002));
        assert_eq!(map.longest_retired(Some("other"), |_| true), None);
    }

    #[test]
    fn format_version_1_opens() {
        assert_eq!(PortMap::parse(include_bytes!("../../../tests/fixtures/port-map-v1.json")).unwrap(), two_brokers());
    }

    #[test]
    fn a_damaged_or_newer_file_is_explained() {
        let error = |text: &str| PortMap::parse(text.as_bytes()).unwrap_err().to_string();
        assert!(error(r#"{"v":2,"brokers":{}}"#).contains("format version 2"));
        assert!(error("[6,[]]").contains("format version 6"));
        assert!(error(r#"{"v":1,"ports":["#).contains("line 1"));
        assert!(error(r#"{"v":1,"ports":[{"port":1,"broker":1},{"port":1,"broker":2}]}"#).contains("listed twice"));
    }
}
