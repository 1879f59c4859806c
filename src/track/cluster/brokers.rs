//! Brokers, the addresses we dial, which is which, and when each could not be reached.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::liveness::{Liveness, Work};
use super::trouble::Trouble;
use crate::cluster::{BrokerHistory, Outage, Outages};
use crate::event::{BlindReason, Body, BrokerChange, BrokerState, Name, OTHER};
use crate::track::Time;
use crate::track::exchanges::SYN_RESENT_AFTER;
use crate::track::outbox::Stamp;
use crate::wire::{BrokerId, HostPort, Response};

/// Of brokers, of dialled addresses, and of another cluster's addresses.
const MAX_ENTRIES: usize = 4096;
/// A failed dial dates its outage from a dropped connection this recent. Clients wait up to 10 s
/// before they dial again.
const DROP_MEMORY: Duration = Duration::from_secs(15);

/// This many connections in a row that end unanswered show a load balancer with nobody behind it.
const MUTE_CLOSES: u32 = 3;
const HUNG_LATELY: Duration = Duration::from_secs(1);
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

impl Endpoint {
    /// When it closed a connection, if that was lately and it has answered nothing since.
    fn fell_silent(&self, now: Time) -> Option<Time> {
        self.last_drop.filter(|drop| now.since(*drop) < DROP_MEMORY && *drop > self.liveness.last_of_any())
    }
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
    endpoints: Vec<Endpoint>,
    by_address: HashMap<HostPort, EndpointId>,
    foreign: HashSet<HostPort>,
    /// Rises whenever an advertised address is new or has changed.
    pub address_changes: u64,
    trouble: Arc<Trouble>,
}

impl Brokers {
    pub(super) fn new(trouble: Arc<Trouble>) -> Self {
        Self {
            brokers: BTreeMap::new(),
            endpoints: Vec::new(),
            by_address: HashMap::new(),
            foreign: HashSet::new(),
            address_changes: 0,
            trouble,
        }
    }

    pub fn endpoint(&mut self, address: &HostPort, front: Option<&HostPort>) -> EndpointId {
        if !self.by_address.contains_key(address) && self.endpoints.len() < MAX_ENTRIES {
            self.by_address.insert(address.clone(), EndpointId(self.endpoints.len() as u32));
            self.endpoints.push(Endpoint {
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
            });
            self.identify();
        }
        let id = self.by_address.get(address).copied().unwrap_or(EndpointId::OTHER);
        if let (Some(endpoint), Some(front)) = (self.endpoints.get_mut(id.0 as usize), front)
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
        self.get(endpoint).map_or_else(|| OTHER.into(), |endpoint| endpoint.address.to_string().into())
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

    /// The broker ended a connection. Alone that means nothing: it also closes idle ones.
    pub fn dropped(&mut self, endpoint: EndpointId, now: Time) {
        if let Some(endpoint) = self.endpoints.get_mut(endpoint.0 as usize) {
            endpoint.last_drop = Some(now);
        }
    }

    /// The broker ended a connection on which it had answered nothing.
    pub fn closed_mutely(&mut self, id: EndpointId, stamp: Stamp<'_>) {
        let Some(endpoint) = self.endpoints.get_mut(id.0 as usize) else { return };
        let lost = endpoint.fell_silent(stamp.now);
        let (count, since) = &mut endpoint.mute_closes;
        if *count == 0 || endpoint.liveness.last_of_any() >= *since {
            (*count, *since) = (0, lost.unwrap_or(stamp.now));
        }
        *count = count.saturating_add(1);
        if let (MUTE_CLOSES.., since) = endpoint.mute_closes {
            self.set_reachable(id, false, since, stamp);
        }
    }

    /// A new connection has had its first answer.
    pub fn answered(&mut self, id: EndpointId, stamp: Stamp<'_>) {
        if self
            .endpoints
            .get_mut(id.0 as usize)
            .is_some_and(|endpoint| std::mem::take(&mut endpoint.mute_closes.0) >= MUTE_CLOSES)
        {
            self.set_reachable(id, true, stamp.now, stamp);
        }
    }

    pub fn liveness(&self, endpoint: EndpointId) -> Arc<Liveness> {
        self.get(endpoint).map_or_else(Arc::default, |endpoint| Arc::clone(&endpoint.liveness))
    }

    pub fn note_hung(&mut self, endpoint: EndpointId, now: Time) {
        self.endpoints.get_mut(endpoint.0 as usize).into_iter().for_each(|endpoint| endpoint.last_hung = now);
    }

    /// The brokers that cannot be reached, or are leaving a request unanswered.
    pub fn suspect(&self, now: Time) -> impl Iterator<Item = BrokerId> {
        let is_hung = move |broker: &Broker| {
            broker
                .endpoint
                .and_then(|id| self.get(id))
                .is_some_and(|endpoint| now.since(endpoint.last_hung) < HUNG_LATELY)
        };
        self.brokers
            .iter()
            .filter(move |(id, broker)| !self.is_usable(Some(**id), now) || is_hung(broker))
            .map(|(id, _)| *id)
    }

    /// The brokers that have promptly done such work, sent to them since then.
    pub fn serving(&self, work: Work, since: Time) -> Vec<BrokerId> {
        let serves = |broker: &Broker| {
            broker.endpoint.and_then(|id| self.get(id)).is_some_and(|endpoint| endpoint.liveness.last(work) >= since)
        };
        self.brokers.iter().filter(|(_, broker)| serves(broker)).map(|(id, _)| *id).collect()
    }

    /// Returns false for a failure that a newer dial has overtaken.
    pub fn dialled(&mut self, id: EndpointId, reachable: bool, started: Time, stamp: Stamp<'_>) -> bool {
        let Some(endpoint) = self.endpoints.get_mut(id.0 as usize) else { return false };
        if reachable {
            endpoint.last_reached = stamp.now;
            endpoint.connecting = Some(started..stamp.now);
        } else if started < endpoint.last_reached {
            return false;
        } else if stamp.now.since(started) >= SYN_RESENT_AFTER {
            let earlier = endpoint.dialling_in_vain.take().filter(|earlier| started <= earlier.end + SYN_RESENT_AFTER);
            endpoint.dialling_in_vain = Some(earlier.map_or(started, |earlier| earlier.start.min(started))..stamp.now);
        }
        endpoint.last_dial = stamp.now;
        if let Some(broker) =
            endpoint.broker.and_then(|broker| self.brokers.get_mut(&broker)).filter(|broker| broker.is_behind(endpoint))
        {
            broker.endpoint = Some(id);
        }
        let last_drop =
            endpoint.last_drop.filter(|drop| started.since(*drop) < DROP_MEMORY && *drop >= endpoint.last_reached);
        let since = if reachable { stamp.now } else { last_drop.map_or(started, |drop| drop.min(started)) };
        // Behind a load balancer every dial succeeds.
        if !reachable || endpoint.mute_closes.0 < MUTE_CLOSES {
            self.set_reachable(id, reachable, since, stamp);
        }
        true
    }

    /// A handshake or a step of a login has been answered there.
    pub fn greeted(&mut self, id: EndpointId, now: Time) {
        let connecting = self.endpoints.get_mut(id.0 as usize).and_then(|endpoint| endpoint.connecting.as_mut());
        connecting.into_iter().for_each(|connecting| connecting.end = now);
    }

    pub fn last_connecting(&self, id: EndpointId) -> Option<Range<Time>> {
        self.get(id)?.connecting.clone()
    }

    pub fn dialling_in_vain(&self, id: EndpointId) -> Option<Range<Time>> {
        self.get(id)?.dialling_in_vain.clone()
    }

    /// Whether a broker is listed at that address.
    pub fn is_advertised(&self, id: EndpointId) -> bool {
        let is_there = |endpoint| self.brokers.values().any(|broker| broker.is_listed() && broker.is_behind(endpoint));
        self.get(id).is_some_and(is_there)
    }

    fn set_reachable(&mut self, id: EndpointId, reachable: bool, since: Time, stamp: Stamp<'_>) {
        let Some(endpoint) = self.endpoints.get_mut(id.0 as usize) else { return };
        if !endpoint.outages.set_away(!reachable, since) {
            return;
        }
        let state = if reachable { BrokerState::Reachable } else { BrokerState::Unreachable };
        stamp.emit(Body::Broker(BrokerChange {
            broker: endpoint.broker,
            address: endpoint.address.to_string().into(),
            state,
        }));
        self.trouble.broker_changed(stamp.now);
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

    /// Matches the addresses whose port is only one broker's. Returns whether any needs other evidence.
    pub fn match_by_port(&mut self, stamp: Stamp<'_>) -> bool {
        let mut sharers = HashMap::<u16, (Vec<EndpointId>, Vec<BrokerId>)>::new();
        for (endpoint, id) in self.endpoints.iter().zip(0..) {
            if !self.brokers.values().any(|broker| broker.is_at(&endpoint.address, false)) {
                sharers.entry(endpoint.address.port).or_default().0.push(EndpointId(id));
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
        let is_away = |id: EndpointId| self.endpoints.get(id.0 as usize).map(|it| it.outages.away_since().is_some());
        is_away(endpoint) == Some(true) && self.brokers.get(&broker).and_then(|it| is_away(it.endpoint?)) == Some(false)
    }

    /// That address leads to that broker, unless some broker advertises it.
    pub fn matched(&mut self, id: EndpointId, broker_id: BrokerId, stamp: Stamp<'_>) {
        let (Some(endpoint), Some(broker)) = (self.endpoints.get_mut(id.0 as usize), self.brokers.get(&broker_id))
        else {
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
        let mut lost = self.endpoints.iter().filter(|endpoint| {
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

    pub(super) fn shares_an_address(&self, response: &Response) -> bool {
        response.brokers.iter().any(|entry| self.brokers.values().any(|broker| broker.address == entry.address))
    }

    pub(super) fn mark_foreign(&mut self, from: EndpointId, response: &Response) {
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

    fn get(&self, endpoint: EndpointId) -> Option<&Endpoint> {
        self.endpoints.get(endpoint.0 as usize)
    }

    fn make_room(&mut self) -> bool {
        if self.brokers.len() >= MAX_ENTRIES {
            self.brokers.retain(|_, broker| broker.is_listed());
        }
        self.brokers.len() < MAX_ENTRIES
    }

    /// An endpoint that no longer matches keeps its id, since stalls may still refer to it.
    fn identify(&mut self) {
        self.trouble.view_changed();
        let listed_at = |endpoint: &Endpoint| {
            self.brokers.values().filter(|broker| broker.is_listed() && broker.is_behind(endpoint)).count()
        };
        let ambiguous: Vec<bool> = self.endpoints.iter().map(|endpoint| listed_at(endpoint) > 1).collect();
        let mut by_listing: Vec<_> = self.brokers.iter_mut().collect();
        // An address that two brokers have had goes to the one that is listed now.
        by_listing.sort_by_key(|(_, broker)| broker.is_listed());
        for (id, broker) in by_listing {
            let mut newest: Option<(Time, EndpointId)> = None;
            for (index, endpoint) in
                self.endpoints.iter_mut().enumerate().filter(|(_, endpoint)| broker.is_behind(endpoint))
            {
                endpoint.broker = Some(*id);
                newest = newest.max(Some((endpoint.last_dial, EndpointId(index as u32))));
            }
            broker.endpoint = newest.map(|(_, endpoint)| endpoint);
        }
        // Where several brokers share an address, the wire does not say which of them answers.
        self.endpoints
            .iter_mut()
            .zip(ambiguous)
            .filter(|(_, ambiguous)| *ambiguous)
            .for_each(|(endpoint, _)| endpoint.broker = None);
    }
}

impl BrokerHistory<Time> for Brokers {
    fn absences(&self, id: BrokerId) -> impl Iterator<Item = &Outage<Time>> {
        self.outages(id).iter().chain(self.brokers.get(&id).into_iter().flat_map(|broker| broker.unlisted.iter()))
    }
}
