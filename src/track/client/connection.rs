//! One client's use of one connection: the requests that are out on it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::exchanges::Conduct;
use crate::event::{Need, Role};
use crate::track::resource::Resource;
use crate::track::shared::Context;
use crate::track::stall::{Attempt, Sent};
use crate::track::topics::{PartitionKey, TopicKey};
use crate::track::unread::Unread;
use crate::track::{EndpointId, Time};
use crate::wire::{Api, Call, Part, Payload, Request};

/// Lists kept for reuse per client: more than a busy producer has in flight.
const MAX_SPARES: usize = 256;
/// Beside working through a wider request, allocating its list costs nothing.
const MAX_SPARE_PARTS: usize = 1024;
const MAX_PARKED_SESSIONS: usize = 256;
/// Longer than a client waits before it dials again.
const PARKED_FOR: Duration = Duration::from_secs(60);

/// Later connections have higher ids.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ConnectionId(pub u64);

/// How a request reached the proxy.
#[derive(Debug, Clone, Copy)]
pub struct Arrival {
    pub connection: ConnectionId,
    pub endpoint: EndpointId,
    pub first_byte: Time,
    /// How long the client paused in the middle of it.
    pub paused: Duration,
    /// Whether it is behind a request that is not followed, and that the broker may hold for long.
    pub queued: bool,
}

/// A request on its way, as the connection remembers it.
#[derive(Debug, Clone, Copy)]
pub struct Ticket {
    pub connection: ConnectionId,
    pub api: Api,
    pub all_topics: bool,
    pub sent: Sent,
}

/// The partitions that the newest Fetch covers, listed or not, and their offsets.
pub type Session = HashMap<PartitionKey, i64>;

/// What has become of the bytes that were sent to a broker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tcp {
    Acknowledged,
    Resending,
    WindowClosed,
}

/// It gives `None` where the system does not say.
pub type TcpProbe = Arc<dyn Fn() -> Option<Tcp> + Send + Sync>;

pub struct ClientConnection {
    pub endpoint: EndpointId,
    pub unread: Arc<Unread>,
    pub tcp: Option<TcpProbe>,
    pub conduct: Conduct,
    pub in_flight: VecDeque<InFlight>,
    pub session: Session,
    /// As the broker last gave it.
    pub session_id: i32,
    pub fetches: bool,
    pub read_committed: bool,
    pub last_fetched: Time,
    pub fetches_answered: u64,
    /// When each partition was last written with acks=0.
    pub unacknowledged: HashMap<PartitionKey, Time>,
}

impl ClientConnection {
    pub fn new(endpoint: EndpointId, unread: Arc<Unread>, tcp: Option<TcpProbe>) -> Self {
        Self {
            endpoint,
            unread,
            tcp,
            conduct: Conduct::default(),
            in_flight: VecDeque::new(),
            session: HashMap::default(),
            session_id: 0,
            fetches: false,
            read_committed: false,
            last_fetched: Time::LONG_AGO,
            fetches_answered: 0,
            unacknowledged: HashMap::default(),
        }
    }

    /// Takes out a request. Brokers answer in order, so those before it will get no answer.
    pub fn land(&mut self, number: u64) -> Option<InFlight> {
        while self.in_flight.front()?.sent.number < number {
            self.in_flight.pop_front();
        }
        if self.in_flight.front()?.sent.number == number { self.in_flight.pop_front() } else { None }
    }

    /// How long a request has been out, less the time in which the client was not reading.
    pub fn brokers_time(&self, flight: &InFlight, now: Time) -> Duration {
        now.since(flight.sent.at).saturating_sub(flight.unread(&self.unread, now))
    }

    pub fn is_hung(&self) -> bool {
        self.in_flight.front().is_some_and(|flight| flight.overdue)
    }
}

/// The sessions of connections that were lost between two fetches. A session belongs to the broker,
/// so a client may carry it on over a new connection.
#[derive(Default)]
pub struct ParkedSessions(HashMap<(EndpointId, i32), (Session, Time)>);

impl ParkedSessions {
    pub fn park(&mut self, connection: ClientConnection, now: Time) {
        if connection.session_id != 0 && self.0.len() < MAX_PARKED_SESSIONS {
            self.0.insert((connection.endpoint, connection.session_id), (connection.session, now));
        }
    }

    pub fn resume(&mut self, endpoint: EndpointId, session_id: i32) -> Session {
        self.0.remove(&(endpoint, session_id)).unwrap_or_default().0
    }

    pub fn expire(&mut self, now: Time) {
        self.0.retain(|_, (_, parked)| now.since(*parked) < PARKED_FOR);
    }
}

/// What a request is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Produce or Fetch.
    Records,
    Coordinator(Resource, Call),
    FindCoordinator(Resource),
    Metadata,
    Handshake,
}

impl Purpose {
    /// The group or transaction that it is about.
    pub fn coordinated(self) -> Option<Resource> {
        match self {
            Self::Coordinator(resource, _) | Self::FindCoordinator(resource) => Some(resource),
            Self::Records | Self::Metadata | Self::Handshake => None,
        }
    }
}

pub struct InFlight {
    pub role: Role,
    pub purpose: Purpose,
    pub sent: Sent,
    /// How long the broker may hold it: a long poll, its own or one ahead of it.
    pub max_wait: Duration,
    /// The same, from when its turn has come.
    pub own_wait: Duration,
    pub need: Need,
    pub bytes: usize,
    pub incremental: bool,
    pub overdue: bool,
    /// How long the client paused in the middle of it. `sent` is later by as much.
    pub paused: Duration,
    /// The connection's total when it went out.
    pub unread_before: Duration,
    /// When the client began the request's oldest batch.
    pub oldest_batch: Option<Time>,
    pub topics: Vec<TopicKey>,
    parts: Vec<Part>,
    sorted: bool,
}

impl InFlight {
    pub fn take_from(
        request: &mut Request,
        role: Role,
        purpose: Purpose,
        sent: Sent,
        spares: &mut Spares,
        cx: &Context<'_>,
    ) -> Self {
        let (mut topics, spare_parts) = spares.0.pop().unwrap_or_default();
        cx.shared.topics.resolve(&request.topics, &mut topics, cx.stamp());
        let parts = std::mem::replace(&mut request.parts, spare_parts);
        let stamps = parts.iter().filter_map(|part| {
            if let Payload::Batch(batch) = &part.payload { Some(batch.base_timestamp) } else { None }
        });
        let oldest_batch = stamps.min().map(|stamp| cx.shared.time_of(stamp));
        let max_wait = Duration::from_millis(request.max_wait_ms.try_into().unwrap_or(0));
        let need = match (purpose, role) {
            (Purpose::Records, Role::Produce) if request.transactional => Need::Coordinator,
            (Purpose::Records, Role::Produce) if request.acks < 0 => Need::Followers,
            (Purpose::Coordinator(..), _) => Need::Coordinator,
            (Purpose::Records | Purpose::FindCoordinator(_) | Purpose::Metadata | Purpose::Handshake, _) => {
                Need::Process
            }
        };
        Self {
            need,
            bytes: request.bytes,
            own_wait: max_wait,
            role,
            purpose,
            sent,
            max_wait,
            incremental: request.incremental,
            overdue: false,
            paused: Duration::ZERO,
            unread_before: Duration::ZERO,
            oldest_batch,
            topics,
            parts,
            sorted: false,
        }
    }

    #[inline]
    pub fn unread(&self, unread: &Unread, now: Time) -> Duration {
        unread.total(now).saturating_sub(self.unread_before)
    }

    /// How long those ahead of it may be held.
    pub fn wait_for_turn(&self) -> Duration {
        self.max_wait.saturating_sub(self.own_wait)
    }

    /// From when the broker has no reason to hold it.
    pub fn due(&self, unread: &Unread, now: Time) -> Time {
        self.sent.at + self.max_wait + self.unread(unread, now)
    }

    /// The request, as an attempt at something other than a partition. Any broker answers
    /// FindCoordinator, so its errors are not held against the one that does.
    pub fn call(&self) -> Attempt {
        match self.purpose {
            Purpose::Coordinator(_, call) => Attempt { sent: self.sent, payload: Payload::Call(call) },
            Purpose::FindCoordinator(_) => {
                Attempt { sent: Sent { endpoint: EndpointId::OTHER, ..self.sent }, payload: Payload::Call(Call::Plain) }
            }
            _ => Attempt { sent: self.sent, payload: Payload::Call(Call::Plain) },
        }
    }

    pub fn parts(&self) -> impl Iterator<Item = (PartitionKey, Payload)> {
        let keyed =
            self.parts.iter().map(|part| (PartitionKey::of(&self.topics, part.topic, part.partition), part.payload));
        keyed.filter(|(key, _)| key.topic != TopicKey::OTHER)
    }

    /// A response lists partitions in an order of its own, so the request is sorted on first use.
    pub fn payload_for(&mut self, key: PartitionKey) -> Option<Payload> {
        let key_of = |part: &Part| PartitionKey::of(&self.topics, part.topic, part.partition);
        if !std::mem::replace(&mut self.sorted, true) {
            self.parts.sort_unstable_by_key(key_of);
        }
        let index = self.parts.binary_search_by_key(&key, key_of).ok().filter(|_| key.topic != TopicKey::OTHER)?;
        self.parts.get(index).map(|part| part.payload)
    }
}

/// Emptied lists, so that a steady client allocates nothing per request.
#[derive(Default)]
pub struct Spares(Vec<(Vec<TopicKey>, Vec<Part>)>);

impl Spares {
    /// Whether following it takes no more memory.
    #[inline]
    pub fn has_room_for(&self, request: &Request) -> bool {
        self.0.last().is_some_and(|(_, parts)| parts.capacity() >= request.parts.len())
    }

    pub fn keep(&mut self, mut flight: InFlight) {
        if self.0.len() < MAX_SPARES && flight.parts.capacity() <= MAX_SPARE_PARTS {
            flight.topics.clear();
            flight.parts.clear();
            self.0.push((flight.topics, flight.parts));
        }
    }
}
