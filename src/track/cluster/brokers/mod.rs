//! The brokers that Metadata lists, and the addresses that we dial.

mod dials;
mod identity;
mod names;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::liveness::Liveness;
use super::trouble::Trouble;
use crate::cluster::{BrokerHistory, Outage, Outages};
use crate::event::{BlindReason, Body, BrokerChange, BrokerState, Name, OTHER};
use crate::track::Time;
use crate::track::outbox::Stamp;
use crate::wire::{BrokerId, HostPort, Response};

/// Of brokers, of dialled addresses, and of another cluster's addresses.
const MAX_ENTRIES: usize = 4096;
const FRESH_LOSS: Duration = Duration::from_secs(60);

/// An address that the proxy dials. The wire never says which broker answers there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct EndpointId(u32);

impl EndpointId {
    /// Every address past the limit.
    pub const OTHER: Self = Self(u32::MAX);
}

struct Endpoint {
    address: HostPort,
    /// The same, as the text that every stall there shares.
    label: Name,
    fronts: Vec<HostPort>,
    broker: Option<BrokerId>,
    last_dial: Time,
    last_reached: Time,
    /// From the start of the latest dial that got through, to the end of its login.
    connecting: Option<Range<Time>>,
    /// The latest dials that timed out, one straight after another.
    dialling_in_vain: Option<Range<Time>>,
    last_drop: Option<Time>,
    liveness: Arc<Liveness>,
    /// Connections that it ended before answering anything: how many in a row, and since when.
    mute_closes: (u32, Time),
    /// When a request to it was last found to be overdue.
    last_hung: Time,
    outages: Outages<Time>,
}

struct Broker {
    address: HostPort,
    resolved: Vec<IpAddr>,
    unlisted: Outages<Time>,
    bypass: Option<String>,
    /// The endpoint that leads to it and was dialled last.
    endpoint: Option<EndpointId>,
}

impl Broker {
    fn is_listed(&self) -> bool {
        self.unlisted.away_since().is_none()
    }

    fn is_at(&self, address: &HostPort, listening: bool) -> bool {
        let same_ip = |ip: IpAddr| {
            self.resolved.contains(&ip)
                || (listening && ip.is_unspecified() && self.bypass.is_none() && !self.resolved.is_empty())
        };
        address.port == self.address.port
            && (address.host.eq_ignore_ascii_case(&self.address.host) || address.host.parse().is_ok_and(same_ip))
    }

    fn is_behind(&self, endpoint: &Endpoint) -> bool {
        self.is_at(&endpoint.address, false) || endpoint.fronts.iter().any(|front| self.is_at(front, true))
    }
}

pub struct Brokers {
    brokers: BTreeMap<BrokerId, Broker>,
    /// An id is never given out twice.
    endpoints: BTreeMap<EndpointId, Endpoint>,
    next_id: u32,
    by_address: HashMap<HostPort, EndpointId>,
    foreign: HashSet<HostPort>,
    /// By address. No client was told this, so only encrypted connections go by it.
    listed_to_witness: BTreeMap<Name, bool>,
    /// Rises whenever an advertised address is new or has changed.
    pub address_changes: u64,
    trouble: Arc<Trouble>,
}

impl Brokers {
    pub fn new(trouble: Arc<Trouble>) -> Self {
        Self {
            brokers: BTreeMap::new(),
            endpoints: BTreeMap::new(),
            next_id: 0,
            by_address: HashMap::new(),
            foreign: HashSet::new(),
            listed_to_witness: BTreeMap::new(),
            address_changes: 0,
            trouble,
        }
    }

    pub fn endpoint(&mut self, address: &HostPort, front: Option<&HostPort>) -> EndpointId {
        if !self.by_address.contains_key(address) && self.endpoints.len() < MAX_ENTRIES {
            let id = EndpointId(self.next_id);
            self.next_id += 1;
            self.by_address.insert(address.clone(), id);
            self.endpoints.insert(
                id,
                Endpoint {
                    label: address.to_string().into(),
                    address: address.clone(),
                    fronts: Vec::new(),
                    broker: None,
                    last_dial: Time::LONG_AGO,
                    last_reached: Time::LONG_AGO,
                    connecting: None,
                    dialling_in_vain: None,
                    last_drop: None,
                    liveness: Arc::default(),
                    mute_closes: (0, Time::LONG_AGO),
                    last_hung: Time::LONG_AGO,
                    outages: Outages::default(),
                },
            );
            self.identify();
        }
        let id = self.by_address.get(address).copied().unwrap_or(EndpointId::OTHER);
        if let (Some(endpoint), Some(front)) = (self.endpoints.get_mut(&id), front)
            && !endpoint.fronts.contains(front)
        {
            endpoint.fronts.push(front.clone());
            self.identify();
        }
        id
    }

    pub fn id_of(&self, endpoint: EndpointId) -> Option<BrokerId> {
        self.get(endpoint)?.broker
    }

    pub fn endpoint_of(&self, id: BrokerId) -> Option<EndpointId> {
        self.brokers.get(&id)?.endpoint
    }

    pub fn address_of(&self, endpoint: EndpointId) -> Name {
        self.get(endpoint).map_or_else(|| OTHER.into(), |endpoint| endpoint.label.clone())
    }

    /// The broker's id, or its address while that is unknown.
    pub fn label_of(&self, endpoint: EndpointId) -> Name {
        self.id_of(endpoint).map_or_else(|| self.address_of(endpoint), |id| id.to_string().into())
    }

    pub fn advertised(&self) -> Vec<(BrokerId, HostPort)> {
        self.brokers
            .iter()
            .filter(|(_, broker)| broker.is_listed())
            .map(|(id, broker)| (*id, broker.address.clone()))
            .collect()
    }

    /// Each known broker, whether it is usable, and whether its address leads past the proxy.
    pub fn states(&self, now: Time) -> impl Iterator<Item = (BrokerId, bool, bool)> {
        self.brokers.iter().map(move |(id, broker)| {
            (*id, self.is_usable(Some(*id), now), broker.is_listed() && broker.bypass.is_some())
        })
    }

    /// When dials to the broker failed.
    pub fn outages(&self, id: BrokerId) -> &[Outage<Time>] {
        self.brokers.get(&id).and_then(|broker| self.get(broker.endpoint?)).map_or(&[], |endpoint| &endpoint.outages)
    }

    pub fn down_since(&self, endpoint: EndpointId) -> Option<Time> {
        self.get(endpoint)?.outages.away_since()
    }

    /// Whether a broker is listed at that address.
    pub fn is_advertised(&self, id: EndpointId) -> bool {
        let is_there = |endpoint| self.brokers.values().any(|broker| broker.is_listed() && broker.is_behind(endpoint));
        self.get(id).is_some_and(is_there)
    }

    /// Takes in the brokers of a response. Metadata's list is `complete`; a hint's is not.
    pub fn list(&mut self, response: &Response, complete: bool, stamp: Stamp<'_>) {
        let before = self.address_changes;
        let announce = |id: BrokerId, address: &HostPort, state: BrokerState| {
            stamp.emit(Body::Broker(BrokerChange { broker: Some(id), address: address.to_string().into(), state }))
        };
        for entry in &response.brokers {
            let has_room = self.make_room();
            match self.brokers.get_mut(&entry.id) {
                Some(broker) if broker.address == entry.address && broker.is_listed() => continue,
                Some(broker) => {
                    if broker.address != entry.address {
                        (broker.address, broker.resolved, broker.bypass) = (entry.address.clone(), Vec::new(), None);
                    }
                    broker.unlisted.set_away(false, stamp.now);
                    self.trouble.broker_changed(stamp.now);
                }
                None if has_room => drop(self.brokers.insert(
                    entry.id,
                    Broker {
                        address: entry.address.clone(),
                        resolved: Vec::new(),
                        unlisted: Outages::default(),
                        bypass: None,
                        endpoint: None,
                    },
                )),
                None => continue,
            }
            self.address_changes += 1;
            announce(entry.id, &entry.address, BrokerState::Listed);
        }
        if complete && !response.brokers.is_empty() {
            let present: HashSet<BrokerId> = response.brokers.iter().map(|entry| entry.id).collect();
            for (id, broker) in
                self.brokers.iter_mut().filter(|(id, broker)| broker.is_listed() && !present.contains(id))
            {
                broker.unlisted.set_away(true, stamp.now);
                announce(*id, &broker.address, BrokerState::Unlisted);
                self.trouble.broker_changed(stamp.now);
            }
        }
        if self.address_changes != before {
            self.identify();
        }
    }

    pub fn resolved(&mut self, id: BrokerId, addresses: Vec<IpAddr>, bypass: Option<String>, stamp: Stamp<'_>) {
        let Some(broker) =
            self.brokers.get_mut(&id).filter(|broker| broker.resolved != addresses || broker.bypass != bypass)
        else {
            return;
        };
        if let (None, Some(detail)) = (&broker.bypass, &bypass) {
            stamp.blind(BlindReason::Bypass, Some(id), || detail.clone());
        }
        (broker.resolved, broker.bypass) = (addresses, bypass);
        self.identify();
    }

    /// A broker's loss goes on delaying writes until the cluster has settled without it.
    pub fn prolong_trouble(&self, now: Time) {
        let is_fresh = |since: Time| now.since(since) < FRESH_LOSS;
        if self.brokers.values().any(|broker| {
            broker.unlisted.away_since().or_else(|| self.down_since(broker.endpoint?)).is_some_and(is_fresh)
        }) {
            self.trouble.still_unsettled(now);
        }
    }

    pub fn remind_of_bypasses(&self, stamp: Stamp<'_>) {
        for (id, broker) in self.brokers.iter().filter(|(_, broker)| broker.is_listed()) {
            if let Some(detail) = &broker.bypass {
                stamp.still_blind(BlindReason::Bypass, Some(*id), detail.clone());
            }
        }
    }

    pub fn shares_an_address(&self, response: &Response) -> bool {
        response.brokers.iter().any(|entry| self.brokers.values().any(|broker| broker.address == entry.address))
    }

    pub fn mark_foreign(&mut self, from: EndpointId, response: &Response) {
        let dialled = self.get(from).map(|endpoint| endpoint.address.clone());
        let room = MAX_ENTRIES.saturating_sub(self.foreign.len());
        self.foreign
            .extend(dialled.into_iter().chain(response.brokers.iter().map(|entry| entry.address.clone())).take(room));
    }

    pub fn is_foreign(&self, endpoint: EndpointId) -> bool {
        self.get(endpoint).is_some_and(|endpoint| {
            endpoint.fronts.iter().chain([&endpoint.address]).any(|address| self.foreign.contains(address))
        })
    }

    /// Forgets the brokers that left before then, and the addresses that nothing has used since.
    pub fn forget_before(&mut self, horizon: Time) {
        self.brokers.retain(|_, broker| broker.unlisted.away_since().is_none_or(|left| left >= horizon));
        self.endpoints.retain(|_, endpoint| {
            let has_connection = Arc::strong_count(&endpoint.liveness) > 1;
            has_connection
                || endpoint.last_dial.max(endpoint.liveness.last_of_any()) >= horizon
                || self.brokers.values().any(|broker| broker.is_behind(endpoint))
        });
        self.by_address.retain(|_, id| self.endpoints.contains_key(id));
        self.endpoints.values_mut().for_each(|endpoint| endpoint.outages.forget_before(horizon));
        self.brokers.values_mut().for_each(|broker| broker.unlisted.forget_before(horizon));
    }

    pub fn has_forgotten(&self, endpoint: EndpointId) -> bool {
        endpoint != EndpointId::OTHER && self.get(endpoint).is_none()
    }

    fn get(&self, endpoint: EndpointId) -> Option<&Endpoint> {
        self.endpoints.get(&endpoint)
    }

    fn make_room(&mut self) -> bool {
        if self.brokers.len() >= MAX_ENTRIES {
            self.brokers.retain(|_, broker| broker.is_listed());
        }
        self.brokers.len() < MAX_ENTRIES
    }
}

impl BrokerHistory<Time> for Brokers {
    fn absences(&self, id: BrokerId) -> impl Iterator<Item = &Outage<Time>> {
        self.outages(id).iter().chain(self.brokers.get(&id).into_iter().flat_map(|broker| broker.unlisted.iter()))
    }
}
