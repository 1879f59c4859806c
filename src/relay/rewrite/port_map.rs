//! Which local port leads to which broker, and the file that keeps that across restarts.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::text;
use crate::wire::{BrokerId, HostPort};

const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub port: u16,
    pub cluster_id: Option<String>,
    pub broker: BrokerId,
    /// `None` once another broker has taken the address over.
    pub address: Option<HostPort>,
}

/// A port is never given to a second broker: clients may remember it for as long as they run.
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
        let folder = path.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        let draft = path.with_extension("tmp");
        let mut file = File::create(&draft)?;
        file.write_all((serde_json::to_string_pretty(self)? + "\n").as_bytes())?;
        file.sync_all()?;
        fs::rename(draft, path)?;
        File::open(folder)?.sync_all()
    }

    /// The port of a broker that already has one. A new cluster id at a broker's old address is
    /// that cluster made anew, whereas at other addresses it is another cluster.
    pub(super) fn port_of(&self, cluster: Option<&str>, broker: BrokerId, address: &HostPort) -> Option<u16> {
        let entries = || self.ports.iter().filter(|entry| entry.broker == broker);
        let same_cluster =
            |entry: &&Entry| entry.cluster_id.as_deref().zip(cluster).is_none_or(|(known, given)| known == given);
        entries()
            .find(|entry| entry.address.as_ref() == Some(address))
            .or_else(|| entries().rfind(same_cluster))
            .map(|entry| entry.port)
    }

    /// Returns whether anything changed.
    pub(super) fn assign(&mut self, port: u16, cluster: Option<&str>, broker: BrokerId, address: &HostPort) -> bool {
        let known = self.ports.iter().position(|entry| entry.port == port);
        let cluster_id = cluster.map(str::to_owned).or_else(|| self.ports.get(known?)?.cluster_id.clone());
        let entry = Entry { port, cluster_id, broker, address: Some(address.clone()) };
        if self.ports.contains(&entry) {
            return false;
        }
        for displaced in self.ports.iter_mut().filter(|other| other.address == entry.address) {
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
        assert!(map.assign(9002, Some("main"), BrokerId(2), &at("a")));
        assert_eq!(map.ports.iter().map(|entry| entry.address.clone()).collect::<Vec<_>>(), [None, Some(at("a"))]);
        assert!(!map.assign(9002, None, BrokerId(2), &at("a")));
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
