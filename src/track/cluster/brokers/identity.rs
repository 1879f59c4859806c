//! Which broker answers at which address. The wire never says.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use super::{Broker, Brokers, Endpoint, EndpointId};
use crate::cluster::Outages;
use crate::event::{Body, BrokerChange, BrokerState};
use crate::track::Time;
use crate::track::outbox::Stamp;
use crate::wire::{BrokerId, Response};

impl Brokers {
    /// Matches the addresses whose port is only one broker's. Returns whether any needs other evidence.
    pub fn match_by_port(&mut self, stamp: Stamp<'_>) -> bool {
        let mut sharers = HashMap::<u16, (Vec<EndpointId>, Vec<BrokerId>)>::new();
        for (id, endpoint) in &self.endpoints {
            if !self.brokers.values().any(|broker| broker.is_at(&endpoint.address, false)) {
                sharers.entry(endpoint.address.port).or_default().0.push(*id);
            }
        }
        for (id, broker) in &self.brokers {
            sharers.entry(broker.address.port).and_modify(|(_, brokers)| brokers.push(*id));
        }
        let mut any_left = false;
        for (endpoints, brokers) in sharers.into_values() {
            match (&endpoints[..], &brokers[..]) {
                ([endpoint], [broker]) if !self.has_outlived(*broker, *endpoint) => {
                    self.matched(*endpoint, *broker, stamp)
                }
                _ => any_left = !self.brokers.is_empty(),
            }
        }
        any_left
    }

    /// A dead address may be that of a broker which is no longer listed, so it is not given to one that answers.
    fn has_outlived(&self, broker: BrokerId, endpoint: EndpointId) -> bool {
        let is_away = |id: EndpointId| self.endpoints.get(&id).map(|it| it.outages.away_since().is_some());
        is_away(endpoint) == Some(true) && self.brokers.get(&broker).and_then(|it| is_away(it.endpoint?)) == Some(false)
    }

    /// That address leads to that broker, unless some broker advertises it.
    pub fn matched(&mut self, id: EndpointId, broker_id: BrokerId, stamp: Stamp<'_>) {
        let (Some(endpoint), Some(broker)) = (self.endpoints.get_mut(&id), self.brokers.get(&broker_id)) else {
            return;
        };
        if broker.is_behind(endpoint) || self.brokers.values().any(|other| other.is_at(&endpoint.address, false)) {
            return;
        }
        endpoint.fronts = vec![broker.address.clone()];
        if endpoint.outages.away_since().is_some() {
            let (broker, address) = (Some(broker_id), endpoint.address.to_string().into());
            stamp.emit(Body::Broker(BrokerChange { broker, address, state: BrokerState::Unreachable }));
        }
        self.identify();
    }

    /// A broker that died before the first Metadata is in no answer's list, only among the replicas. If one
    /// replica is missing and one address that used to serve is dead, they are the same.
    pub fn identify_the_lost(&mut self, response: &Response, stamp: Stamp<'_>) {
        let mut lost = self.endpoints.values().filter(|endpoint| {
            let has_served = endpoint.liveness.last_of_any() > Time::LONG_AGO;
            endpoint.broker.is_none() && endpoint.outages.away_since().is_some() && has_served
        });
        let is_placed = |broker: &Broker| broker.endpoint.is_some() || broker.address.host.parse::<IpAddr>().is_ok();
        let (Some(endpoint), None) = (lost.next(), lost.next()) else { return };
        let replicas = (0..response.answers.len()).flat_map(|answer| response.replicas(answer)[0]);
        let missing: HashSet<BrokerId> = replicas.filter(|id| !self.brokers.contains_key(id)).copied().collect();
        let (Some(&id), 1) = (missing.iter().next(), missing.len()) else { return };
        let (address, mut unlisted) = (endpoint.address.clone(), Outages::default());
        if !self.brokers.values().all(is_placed) || !self.make_room() {
            return;
        }
        unlisted.set_away(true, stamp.now);
        for state in [BrokerState::Unreachable, BrokerState::Unlisted] {
            stamp.emit(Body::Broker(BrokerChange { broker: Some(id), address: address.to_string().into(), state }));
        }
        self.brokers.insert(id, Broker { address, resolved: Vec::new(), unlisted, bypass: None, endpoint: None });
        self.identify();
    }

    /// An endpoint that no longer matches keeps its id, since stalls may still refer to it.
    pub(super) fn identify(&mut self) {
        self.trouble.view_changed();
        let listed_at = |endpoint: &Endpoint| {
            self.brokers.values().filter(|broker| broker.is_listed() && broker.is_behind(endpoint)).count()
        };
        let ambiguous: Vec<bool> = self.endpoints.values().map(|endpoint| listed_at(endpoint) > 1).collect();
        let mut by_listing: Vec<_> = self.brokers.iter_mut().collect();
        // An address that two brokers have had goes to the one that is listed now.
        by_listing.sort_by_key(|(_, broker)| broker.is_listed());
        for (id, broker) in by_listing {
            let mut newest: Option<(Time, EndpointId)> = None;
            for (at, endpoint) in self.endpoints.iter_mut().filter(|(_, endpoint)| broker.is_behind(endpoint)) {
                endpoint.broker = Some(*id);
                newest = newest.max(Some((endpoint.last_dial, *at)));
            }
            broker.endpoint = newest.map(|(_, endpoint)| endpoint);
        }
        // Where several brokers share an address, the wire does not say which of them answers.
        self.endpoints
            .values_mut()
            .zip(ambiguous)
            .filter(|(_, ambiguous)| *ambiguous)
            .for_each(|(endpoint, _)| endpoint.broker = None);
    }
}
