//! What names a broker whose Metadata cannot be read: the name in a TLS handshake, and the witness's list.

use super::{Brokers, EndpointId, MAX_ENTRIES};
use crate::event::Name;
use crate::track::Time;
use crate::wire::HostPort;

impl Brokers {
    /// The endpoint of a connection whose handshake asked for that host. Brokers that share an address get one each.
    pub fn asked_for(&mut self, id: EndpointId, host: &str) -> EndpointId {
        let Some(endpoint) = self.endpoints.get_mut(&id) else { return id };
        // A broker advertises the port that its clients dial.
        let name = HostPort { host: host.to_owned(), port: endpoint.fronts.first().unwrap_or(&endpoint.address).port };
        let label = name.to_string();
        if *endpoint.label == endpoint.address.to_string() {
            endpoint.label = label.as_str().into();
        }
        if *endpoint.label == label { id } else { self.endpoint(&name, None) }
    }

    pub fn rename(&mut self, address: &HostPort, name: &HostPort) {
        let id = self.endpoint(address, None);
        self.endpoints.get_mut(&id).into_iter().for_each(|endpoint| endpoint.label = name.to_string().into());
    }

    pub fn witnessed(&mut self, address: &Name, is_listed: bool) {
        if self.listed_to_witness.len() >= MAX_ENTRIES {
            self.listed_to_witness.retain(|_, is_listed| *is_listed);
        }
        self.listed_to_witness.insert(address.clone(), is_listed);
    }

    pub fn witnessed_addresses(&self) -> Vec<HostPort> {
        let listed = self.listed_to_witness.iter().filter(|(_, is_listed)| **is_listed);
        let parts = listed.filter_map(|(address, _)| address.rsplit_once(':'));
        let address = |(host, port): (&str, &str)| {
            Some(HostPort { host: host.trim_matches(['[', ']']).to_owned(), port: port.parse().ok()? })
        };
        parts.filter_map(address).collect()
    }

    /// `None` if no witness knows of it.
    pub fn is_listed_to_witness(&self, endpoint: EndpointId) -> Option<bool> {
        self.listed_to_witness.get(&self.get(endpoint)?.label).copied()
    }

    /// `None` unless it cannot be reached now.
    pub fn last_failed_dial(&self, endpoint: EndpointId) -> Option<Time> {
        self.get(endpoint).filter(|endpoint| endpoint.outages.away_since().is_some()).map(|it| it.last_dial)
    }
}
