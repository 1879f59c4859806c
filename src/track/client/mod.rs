//! Everything known about one client. Each file turns one kind of traffic into inputs for its stalls.

mod connection;
mod coordinators;
mod copies;
mod counters;
mod disruption;
mod encrypted;
mod exchanges;
mod fetch;
mod inferred;
mod late_batches;
mod library;
mod lifecycle;
mod losses;
mod merging;
mod offsets;
mod positions;
mod produce;
mod reading;
mod rebalances;
mod role;
mod settings;
mod startup;
mod timers;
mod turns;
mod unseen;

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

pub use connection::{Arrival, ConnectionId, Tcp, TcpProbe, Ticket};
pub use counters::{Counters, OTHER_API, OTHER_ERROR, Scope, Traffic};
use foldhash::HashMap;
pub use role::{Figures, RoleState};
pub use turns::{Leftover, Turn};

use self::connection::{ClientConnection, InFlight, ParkedSessions, Purpose, Spares};
use self::coordinators::Coordinators;
use self::copies::Copies;
use self::encrypted::Lines;
use self::late_batches::FirstBatch;
use self::library::Library;
use self::losses::Losses;
use self::offsets::OffsetCheck;
use self::positions::Positions;
use self::settings::SeenSettings;
use super::baseline::{Baseline, NOTICEABLE};
use super::cluster::{Asker, Intake, Source};
use super::shared::Context;
use super::stall::{Sent, StallTable};
use super::topics::{PartitionKey, TopicKey};
use super::unread::Unread;
use super::{EndpointId, Time};
use crate::event::{Body, ClientName, ClientSeen, Name, Role, SignKind, WireSettings};
use crate::wire::{Api, ErrorCode, Request, Response};

/// A client says who it is again this often, since the log's beginning may have been rotated away.
const INTRODUCE_EVERY: Duration = Duration::from_secs(600);
/// The usual timeout of an administrative request.
const UNFOLLOWED_MAY_TAKE: Duration = Duration::from_secs(30);

pub struct Client {
    pub name: ClientName,
    pub software: Option<(Name, Name)>,
    pub counters: Counters,
    /// Indexed by role.
    pub roles: [RoleState; 2],
    pub stalls: StallTable,
    /// What the last call left for later turns. Its caller takes it.
    pub leftover: Option<Leftover>,
    follows_stalls: bool,
    requests: u64,
    /// In bytes.
    largest_answered: usize,
    connections: HashMap<ConnectionId, ClientConnection>,
    /// Set once it has had a connection that cannot be read.
    lines: Option<Box<Lines>>,
    parked_sessions: ParkedSessions,
    spares: Spares,
    baseline: Baseline,
    /// How many slow answers it has had, and no other.
    slow_from_the_start: u64,
    library: Library,
    settings: SeenSettings,
    /// As they were last reported.
    told_settings: WireSettings,
    copies: Copies,
    losses: Losses,
    offsets: OffsetCheck,
    positions: Positions,
    first_batches: Vec<FirstBatch>,
    coordinators: Coordinators,
    /// When Metadata last told this client about each topic.
    refreshed: HashMap<TopicKey, Time>,
    /// The cluster's trouble generation that its inferred stalls reflect.
    inferred_at: u64,
    topic_merges_seen: u64,
    first_seen: Time,
    last_seen: Time,
    /// When it last had a stall open.
    last_trouble: Time,
    last_fetch: Time,
    last_asked_by_name: Time,
    last_tick: Time,
    next_introduction: Time,
    next_cleanup: Time,
}

impl Client {
    pub fn new(name: ClientName, now: Time) -> Self {
        Self {
            name,
            software: None,
            counters: Counters::new(now),
            roles: Default::default(),
            stalls: StallTable::default(),
            leftover: None,
            follows_stalls: true,
            requests: 0,
            largest_answered: 0,
            connections: HashMap::default(),
            lines: None,
            parked_sessions: ParkedSessions::default(),
            spares: Spares::default(),
            baseline: Baseline::default(),
            slow_from_the_start: 0,
            library: Library::Unknown,
            settings: SeenSettings::default(),
            told_settings: WireSettings::default(),
            copies: Copies::default(),
            losses: Losses::default(),
            offsets: OffsetCheck::default(),
            positions: Positions::default(),
            first_batches: Vec::new(),
            coordinators: Coordinators::default(),
            refreshed: HashMap::default(),
            inferred_at: 0,
            topic_merges_seen: 0,
            first_seen: now,
            last_seen: now,
            last_trouble: Time::LONG_AGO,
            last_fetch: Time::LONG_AGO,
            last_asked_by_name: Time::LONG_AGO,
            last_tick: now,
            next_introduction: now,
            next_cleanup: now,
        }
    }

    /// A stand-in for many clients, whose requests cannot be tied to one another.
    pub fn counting_only(name: ClientName) -> Self {
        Self { follows_stalls: false, ..Self::new(name, Time::ZERO) }
    }

    /// Returns whether the connection is new to this client.
    pub fn join(
        &mut self,
        id: ConnectionId,
        endpoint: EndpointId,
        unread: &Arc<Unread>,
        tcp: Option<&TcpProbe>,
    ) -> bool {
        self.follows_stalls
            && !self.connections.contains_key(&id)
            && self.connections.insert(id, ClientConnection::new(endpoint, Arc::clone(unread), tcp.cloned())).is_none()
    }

    /// Takes the partitions out of `request`, leaving it an empty list to reuse.
    pub fn request(&mut self, arrival: Arrival, request: &mut Request, cx: &mut Context<'_>) -> Ticket {
        self.requests += 1;
        self.last_seen = cx.now;
        let Arrival { connection, endpoint, first_byte, paused, .. } = arrival;
        let paused = if paused >= NOTICEABLE { paused } else { Duration::ZERO };
        let sent = Sent { number: self.requests, at: first_byte + paused, endpoint };
        let ticket = Ticket { connection, api: request.api, all_topics: request.all_topics, sent };
        self.counters.count_request(&ticket, request.bytes, cx.stamp(), &cx.shared.series_budget);
        self.counters.transactional |= request.transactional;
        if !self.follows_stalls {
            return ticket;
        }
        if cx.now >= self.next_introduction || (request.software.is_some() && self.software.is_none()) {
            self.introduce(request.software.take(), cx);
        }
        let bytes = size_of::<InFlight>() * 2 + size_of_val(request.parts.as_slice());
        if !self.spares.has_room_for(request) && !cx.stamp().has_room_for(bytes) {
            self.pass_over(request, cx);
            return ticket;
        }
        let role = match request.api {
            Api::PRODUCE => Role::Produce,
            Api::FETCH => Role::Fetch,
            _ => {
                self.call_sent(arrival, sent, request, cx);
                return ticket;
            }
        };
        self.role(role).sent_on(connection, endpoint, cx.now);
        self.follow_cluster(cx);
        let mut flight = InFlight::take_from(request, role, Purpose::Records, sent, &mut self.spares, cx);
        flight.paused = paused;
        self.note_topics(&flight, cx);
        match role {
            Role::Produce => {
                flight.max_wait = self.held_by_those_ahead(connection, sent.at);
                self.settings.wrote(request, &flight, cx.now);
            }
            Role::Fetch => self.settings.fetched(flight.max_wait),
        }
        match role {
            Role::Produce if !request.expects_response() => self.sent_unacknowledged(connection, flight, cx),
            Role::Produce => self.produce_sent(connection, flight, cx),
            Role::Fetch => self.fetch_sent(connection, request, flight, cx),
        }
        ticket
    }

    /// `topics` holds the keys of the response's topics. Returns false if the response shows that
    /// the connection leads to another cluster.
    pub fn response(
        &mut self,
        ticket: Ticket,
        response: &Response,
        topics: &[TopicKey],
        intake: &mut Intake,
        cx: &mut Context<'_>,
    ) -> bool {
        let source = Source { endpoint: ticket.sent.endpoint, topics: &cx.shared.topics, stamp: cx.stamp() };
        self.follow_cluster(cx);
        if ticket.api == Api::METADATA {
            if !cx.cluster().metadata(source, self.asker(), ticket.all_topics, response, topics, intake) {
                return false;
            }
        } else if !response.brokers.is_empty() && !matches!(ticket.api, Api::FIND_COORDINATOR | Api::DESCRIBE_CLUSTER) {
            cx.cluster().brokers.list(response, false, source.stamp);
        }
        self.counters.count_response(&ticket, response, source.stamp);
        for (topic, key) in response.topics.iter().zip(topics).filter(|(topic, _)| topic.error.is_error()) {
            self.counters.count_error(Scope::Topic(*key), ticket.api, topic.error, cx);
        }
        self.take_partition_errors(ticket.api, source, response, topics, cx);
        if response.throttle_ms > 0 {
            let broker = cx.cluster().brokers.id_of(source.endpoint);
            source.stamp.sign(SignKind::Throttled, Some(&self.name), broker, |sign| {
                sign.detail = format!("{} throttled for {} ms", ticket.api, response.throttle_ms);
                sign.duration_ms = Some(response.throttle_ms.cast_unsigned());
            });
            // What it holds back meanwhile is a stall, however briefly each batch waits.
            self.last_trouble = cx.now;
        }
        if self.stalls.any_wait() && !ticket.api.is_handshake() {
            self.got_through(ticket.sent, cx);
            self.coordinator_served_otherwise(ticket, cx);
        }
        self.answered(ticket, response, topics, cx);
        true
    }

    /// Like [`response`](Self::response), for the partitions so far of a Metadata response that goes on.
    pub fn instalment(
        &mut self,
        ticket: Ticket,
        response: &Response,
        topics: &[TopicKey],
        intake: &mut Intake,
        cx: &mut Context<'_>,
    ) -> bool {
        let source = Source { endpoint: ticket.sent.endpoint, topics: &cx.shared.topics, stamp: cx.stamp() };
        if !cx.cluster().metadata(source, self.asker(), false, response, topics, intake) {
            return false;
        }
        self.take_partition_errors(ticket.api, source, response, topics, cx);
        if self.connections.contains_key(&ticket.connection) {
            self.leaders_told(!ticket.all_topics, response, topics, cx);
        }
        true
    }

    fn take_partition_errors(
        &mut self,
        api: Api,
        source: Source<'_>,
        response: &Response,
        topics: &[TopicKey],
        cx: &mut Context<'_>,
    ) {
        for answer in
            response.answers.iter().filter(|answer| answer.error.is_error() || answer.acknowledge_error.is_error())
        {
            let key = PartitionKey::of(topics, answer.topic, answer.partition);
            for (api, error) in [(api, answer.error), (Api::SHARE_ACKNOWLEDGE, answer.acknowledge_error)] {
                self.counters.count_error(Scope::Partition(key), api, error, cx);
            }
            let served_it =
                |role: &RoleState| role.uses.get(&key).is_some_and(|usage| usage.endpoint == source.endpoint);
            if answer.error == ErrorCode::NOT_LEADER_OR_FOLLOWER && self.roles.iter().any(served_it) {
                cx.cluster().stopped_leading(source, key);
            }
            if let Some(hint) = answer.leader.filter(|_| api != Api::METADATA) {
                cx.cluster().hint(source, key, hint);
            }
        }
    }

    /// The response to a request will not be seen, or could not be read.
    pub fn forget(&mut self, ticket: Ticket) {
        if let Some(flight) =
            self.connections.get_mut(&ticket.connection).and_then(|connection| connection.land(ticket.sent.number))
        {
            self.spares.keep(flight);
        }
    }

    /// Follows a request that is not for records, if a client can be kept waiting on it.
    fn call_sent(&mut self, arrival: Arrival, sent: Sent, request: &mut Request, cx: &mut Context<'_>) {
        let followed = match request.api {
            Api::METADATA => Some((self.likely_role(), Purpose::Metadata)),
            api if api.is_handshake() => Some((self.likely_role(), Purpose::Handshake)),
            _ => self.coordinator_purpose(request, cx),
        };
        let Some((role, purpose)) = followed else { return };
        let mut flight = InFlight::take_from(request, role, purpose, sent, &mut self.spares, cx);
        self.coordinator_called(request.api, &mut flight, self.oldest_out_on(arrival.connection), cx);
        flight.own_wait = flight.max_wait + if arrival.queued { UNFOLLOWED_MAY_TAKE } else { Duration::ZERO };
        flight.max_wait = flight.own_wait + self.held_by_those_ahead(arrival.connection, sent.at);
        self.launch(arrival.connection, flight);
    }

    /// A broker works on one request of a connection at a time.
    #[inline]
    fn held_by_those_ahead(&self, connection: ConnectionId, sent: Time) -> Duration {
        let ahead = self.connections.get(&connection).and_then(|connection| connection.in_flight.back());
        ahead.map_or(Duration::ZERO, |ahead| (ahead.sent.at + ahead.max_wait).since(sent))
    }

    fn oldest_out_on(&self, connection: ConnectionId) -> Option<u64> {
        Some(self.connections.get(&connection)?.in_flight.front()?.sent.number)
    }

    #[inline]
    fn note_topics(&mut self, flight: &InFlight, cx: &mut Context<'_>) {
        for topic in &flight.topics {
            self.refreshed.entry(*topic).or_insert_with(|| {
                let now = cx.now;
                cx.cluster().keep([*topic].into_iter(), now);
                Time::LONG_AGO
            });
        }
    }

    fn launch(&mut self, id: ConnectionId, mut flight: InFlight) {
        if let Some(connection) = self.connections.get_mut(&id) {
            flight.unread_before = connection.unread.total(flight.sent.at);
            connection.in_flight.push_back(flight);
        }
    }

    fn answered(&mut self, ticket: Ticket, response: &Response, topics: &[TopicKey], cx: &mut Context<'_>) {
        let Some(connection) = self.connections.get_mut(&ticket.connection) else { return };
        let Some(flight) = connection.land(ticket.sent.number) else { return };
        let behind_own_poll = flight.wait_for_turn().min(connection.conduct.turn_began.since(flight.sent.at));
        let own_time = flight.paused + flight.unread(&connection.unread, cx.now) + behind_own_poll;
        self.counters.slowest = self.counters.slowest.max(cx.now.since(flight.due(&connection.unread, cx.now)));
        let written = response.answers.first().filter(|first| ticket.api == Api::PRODUCE && !first.error.is_error());
        connection.note_answer(
            &flight,
            written.map(|first| PartitionKey::of(topics, first.topic, first.partition)),
            cx,
        );
        if ticket.api == Api::OFFSET_COMMIT && !response.error.is_error() {
            connection.note_commit(&flight, cx.now);
        }
        // A broker reads no more of a connection for as long as it throttles it.
        let next_turn = cx.now + Duration::from_millis(response.throttle_ms.try_into().unwrap_or(0));
        let turn_began = std::mem::replace(&mut connection.conduct.turn_began, next_turn);
        self.largest_answered = self.largest_answered.max(flight.bytes);
        if own_time >= cx.shared.settings.slow_after && flight.purpose == Purpose::Records {
            self.held_itself_up(&flight, own_time, response, topics, cx);
        }
        match (flight.purpose, flight.role) {
            (Purpose::Records, Role::Produce) => {
                if written.is_some() {
                    self.note_backlog(&flight, turn_began, cx);
                }
                return self.produce_answered(flight, own_time >= NOTICEABLE, response, topics, cx);
            }
            (Purpose::Records, Role::Fetch) => self.fetch_answered(ticket.connection, &flight, response, topics, cx),
            (Purpose::Coordinator(..) | Purpose::FindCoordinator(_), _) => {
                self.coordinator_answered(ticket.api, &flight, response, cx)
            }
            (Purpose::Handshake, _) => self.handshake_answered(ticket.api, &flight, response, cx),
            (Purpose::Metadata, _) => {
                self.topics_denied(&flight, response, topics, cx);
                self.topics_answered(&flight, response, topics, cx);
                self.metadata_received(!ticket.all_topics, response, topics, cx);
            }
        }
        self.spares.keep(flight);
    }

    fn introduce(&mut self, software: Option<(String, String)>, cx: &Context<'_>) {
        // Processes that share an id may run different versions; the first one stands for all.
        let software = self.software.take().or(software.map(|(name, version)| (Name::from(name), Name::from(version))));
        self.library = software.as_ref().map_or(Library::Unknown, |(name, _)| Library::named(name));
        self.baseline.restamps |= self.library == Library::Sarama;
        (self.next_introduction, self.software) = (cx.now + INTRODUCE_EVERY, software);
        self.announce(cx);
    }

    fn announce_changed_settings(&mut self, cx: &Context<'_>) {
        let settings = self.settings.sum_up(&cx.shared.topics, cx.now);
        if settings != self.told_settings {
            self.told_settings = settings;
            self.announce(cx);
        }
    }

    fn announce(&self, cx: &Context<'_>) {
        let ((software_name, software_version), settings) = (self.software.clone().unzip(), self.told_settings.clone());
        cx.stamp().emit(Body::Client(Box::new(ClientSeen {
            client: self.name.clone(),
            software_name,
            software_version,
            encrypted: self.lines.is_some(),
            settings,
        })));
    }

    fn asker(&self) -> Asker {
        Asker(foldhash::quality::FixedState::default().hash_one(&self.name) as u32)
    }

    fn role(&mut self, role: Role) -> &mut RoleState {
        &mut self.roles[role as usize]
    }
}
