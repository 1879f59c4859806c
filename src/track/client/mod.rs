//! Everything known about one client: its requests in flight, its habits, its stalls, its counts.

mod closing;
mod disruption;
mod fetch;
mod habits;
mod lane;
mod lateness;
mod ledger;
mod offsets;
mod produce;
mod side;
mod suspicion;
mod upkeep;

use std::time::Duration;

use foldhash::HashMap;
pub use lane::{Closer, LaneId};
pub use ledger::{Ledger, OTHER_API, OTHER_ERROR, Scope, Traffic};
pub use side::{Figures, Side};

use self::closing::Settling;
use self::habits::Habits;
use self::lane::{InFlight, Lane, ParkedSessions, Spares};
use self::lateness::Candidate;
use self::offsets::Numberings;
use super::context::Context;
use super::stall::Sent;
use super::topics::{PartitionKey, TopicKey};
use super::{EndpointId, Time};
use crate::event::{Body, ClientName, ClientSeen, Name, Role, SignKind, StepKind};
use crate::wire::{Api, Leader, Request, Response};

/// How long after two processes were last seen sharing a client id its figures stay estimates.
const SHARED_ID_MEMORY: Duration = Duration::from_secs(600);
/// A client says who it is again this often, since the log's beginning may have been rotated away.
const INTRODUCE_EVERY: Duration = Duration::from_secs(600);

/// A request on its way, as the connection remembers it.
#[derive(Debug, Clone, Copy)]
pub struct Ticket {
    pub lane: LaneId,
    pub api: Api,
    pub sent: Sent,
}

pub struct Client {
    pub name: ClientName,
    pub software: Option<(Name, Name)>,
    pub ledger: Ledger,
    /// Indexed by role.
    pub sides: [Side; 2],
    follows_stalls: bool,
    next_introduction: Time,
    first_seen: Time,
    last_seen: Time,
    requests: u64,
    lanes: HashMap<LaneId, Lane>,
    parked_sessions: ParkedSessions,
    spares: Spares,
    habits: Habits,
    numberings: Numberings,
    /// When Metadata last told this client about each topic.
    refreshed: HashMap<TopicKey, Time>,
    /// The cluster's trouble generation that its suspicions reflect.
    suspected_at: u64,
    /// When it last had a stall open.
    last_trouble: Time,
    settling: HashMap<PartitionKey, Settling>,
    candidates: Vec<Candidate>,
    next_upkeep: Time,
}

impl Client {
    pub fn new(name: ClientName, now: Time) -> Self {
        Self {
            name,
            software: None,
            ledger: Ledger::new(now),
            sides: [Side::default(), Side::default()],
            follows_stalls: true,
            next_introduction: now,
            first_seen: now,
            last_seen: now,
            requests: 0,
            lanes: HashMap::default(),
            parked_sessions: ParkedSessions::default(),
            spares: Spares::default(),
            habits: Habits::default(),
            numberings: Numberings::default(),
            refreshed: HashMap::default(),
            suspected_at: 0,
            last_trouble: Time::LONG_AGO,
            settling: HashMap::default(),
            candidates: Vec::new(),
            next_upkeep: now,
        }
    }

    /// A stand-in for many clients, whose requests cannot be tied to one another.
    pub fn counting_only(name: ClientName) -> Self {
        Self { follows_stalls: false, ..Self::new(name, Time::ZERO) }
    }

    /// Returns whether the connection is new to this client.
    pub fn join(&mut self, lane: LaneId, endpoint: EndpointId) -> bool {
        self.follows_stalls && !self.lanes.contains_key(&lane) && self.lanes.insert(lane, Lane::new(endpoint)).is_none()
    }

    /// Takes the partitions out of `request`, leaving it an empty list to reuse.
    pub fn request(
        &mut self,
        lane: LaneId,
        endpoint: EndpointId,
        request: &mut Request,
        first_byte: Time,
        cx: &mut Context<'_>,
    ) -> Ticket {
        super::faults::tripwire(&self.name.client_id, "request");
        self.requests += 1;
        self.last_seen = cx.now;
        let sent = Sent { number: self.requests, at: first_byte, endpoint };
        let ticket = Ticket { lane, api: request.api, sent };
        let second_process = self.ledger.count_request(&ticket, request.bytes, cx.stamp(), &cx.tracker.series_budget);
        self.ledger.transactional |= request.transactional;
        if !self.follows_stalls {
            return ticket;
        }
        if cx.now >= self.next_introduction || (request.software.is_some() && self.software.is_none()) {
            self.introduce(request.software.take(), cx);
        }
        let role = match request.api {
            Api::PRODUCE => Role::Produce,
            Api::FETCH => Role::Fetch,
            Api::JOIN_GROUP => {
                self.rebalancing(cx.now);
                return ticket;
            }
            _ => return ticket,
        };
        self.side(role).used = true;
        if second_process {
            self.side(role).shared_until = cx.now + SHARED_ID_MEMORY;
        }
        self.update_suspicions(cx);
        let flight = InFlight::take_from(request, role, sent, &mut self.spares, cx);
        match role {
            Role::Produce if !request.expects_response => self.sent_unacknowledged(lane, flight, cx),
            Role::Produce => self.produce_sent(lane, flight, cx),
            Role::Fetch => self.fetch_sent(lane, request.session_id, flight, cx),
        }
        ticket
    }

    /// `topics` holds the keys of the response's topics. Returns false if the response shows that
    /// the connection leads to another cluster.
    pub fn response(&mut self, ticket: Ticket, response: &Response, topics: &[TopicKey], cx: &mut Context<'_>) -> bool {
        let (tracker, now, endpoint) = (cx.tracker, cx.now, ticket.sent.endpoint);
        self.update_suspicions(cx);
        if ticket.api == Api::METADATA {
            if !cx.cluster().metadata(tracker, endpoint, response, topics, now) {
                return false;
            }
        } else if !response.brokers.is_empty() && !matches!(ticket.api, Api::FIND_COORDINATOR | Api::DESCRIBE_CLUSTER) {
            cx.cluster().brokers.list(response, false, tracker.stamp(now));
        }
        self.ledger.count_response(&ticket, response, cx.stamp());
        for (topic, key) in response.topics.iter().zip(topics).filter(|(topic, _)| topic.error.is_error()) {
            self.ledger.count_error(Scope::Topic(*key), ticket.api, topic.error, cx);
        }
        for answer in
            response.answers.iter().filter(|answer| answer.error.is_error() || answer.acknowledge_error.is_error())
        {
            let key = PartitionKey::of(topics, answer.topic, answer.partition);
            for (api, error) in [(ticket.api, answer.error), (Api::SHARE_ACKNOWLEDGE, answer.acknowledge_error)] {
                self.ledger.count_error(Scope::Partition(key), api, error, cx);
            }
            if let Some(hint) = answer.leader.filter(|_| ticket.api != Api::METADATA) {
                cx.cluster().hint(tracker, endpoint, key, hint, now);
            }
        }
        if response.throttle_ms > 0 {
            let broker = cx.cluster().brokers.id_of(endpoint);
            cx.stamp().sign(SignKind::Throttled, Some(&self.name), broker, |sign| {
                sign.detail = format!("{} throttled for {} ms", ticket.api, response.throttle_ms)
            });
        }
        match ticket.api {
            Api::METADATA if self.follows_stalls => self.metadata_received(response, topics, cx),
            Api::PRODUCE | Api::FETCH => self.answered(ticket, response, topics, cx),
            _ => {}
        }
        true
    }

    /// The response to a request will not be seen, or could not be read.
    pub fn forget(&mut self, ticket: Ticket) {
        if let Some(flight) = self.lanes.get_mut(&ticket.lane).and_then(|lane| lane.land(ticket.sent.number)) {
            self.spares.keep(flight);
        }
    }

    fn answered(&mut self, ticket: Ticket, response: &Response, topics: &[TopicKey], cx: &mut Context<'_>) {
        let Some(mut flight) = self.lanes.get_mut(&ticket.lane).and_then(|lane| lane.land(ticket.sent.number)) else {
            return;
        };
        match flight.role {
            Role::Produce => self.produce_answered(&mut flight, response, topics, cx),
            Role::Fetch => self.fetch_answered(ticket.lane, &flight, response, topics, cx),
        }
        self.spares.keep(flight);
    }

    fn metadata_received(&mut self, response: &Response, topics: &[TopicKey], cx: &mut Context<'_>) {
        let now = cx.now;
        // A client that asks for every topic is remembered only for those it uses.
        for topic in topics {
            if let Some(refreshed) = self.refreshed.get_mut(topic) {
                *refreshed = now;
            }
        }
        self.update_suspicions(cx);
        for answer in &response.answers {
            let key = PartitionKey::of(topics, answer.topic, answer.partition);
            let Some(leader) = answer.leader else { continue };
            if leader.id.is_none() {
                self.suspect_before_first_batch(key, cx);
            }
            self.tell(key, leader, cx);
        }
    }

    fn tell(&mut self, key: PartitionKey, leader: Leader, cx: &mut Context<'_>) {
        let now = cx.now;
        for stall in self.sides.iter_mut().filter_map(|side| side.stalls.get_mut(&key)).flatten() {
            stall.told(leader, cx.cluster(), now);
        }
    }

    fn introduce(&mut self, software: Option<(String, String)>, cx: &Context<'_>) {
        // Processes that share an id may run different versions; the first one stands for all.
        let software = self.software.take().or(software.map(|(name, version)| (Name::from(name), Name::from(version))));
        if software.as_ref().is_some_and(|(name, _)| name.eq_ignore_ascii_case("sarama")) {
            self.habits.restamps = true;
        }
        (self.next_introduction, self.software) = (cx.now + INTRODUCE_EVERY, software.clone());
        let (software_name, software_version) = software.unzip();
        cx.stamp().emit(Body::Client(ClientSeen { client: self.name.clone(), software_name, software_version }));
    }

    fn rebalancing(&mut self, now: Time) {
        for stall in self.side(Role::Fetch).stalls.values_mut().flatten().filter(|stall| !stall.rebalanced) {
            stall.rebalanced = true;
            stall.step(now, StepKind::Rebalance, None, None);
        }
    }

    fn side(&mut self, role: Role) -> &mut Side {
        &mut self.sides[role as usize]
    }
}
