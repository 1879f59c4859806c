//! Watches one connection: scans both directions and pairs responses with requests.

mod feeding;
mod unobserved;

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

pub use feeding::Read;

use self::feeding::Unfinished;
use super::client::{Arrival, Client, ConnectionId, Tcp, TcpProbe, Ticket};
use super::cluster::{Intake, Liveness, Work};
use super::encrypted::{Encrypted, host_name};
use super::shared::Context;
use super::stall::Closer;
use super::topics::TopicKey;
use super::tracker::SharedClient;
use super::unread::Unread;
use super::{EndpointId, Time, Tracker};
use crate::event::{BlindReason, ClientName, Name};
use crate::memory::Pressure;
use crate::wire::{Api, Flaw, RequestKind, RequestScanner, Response, ResponseScanner};

/// How often a client that was past the limit is given another chance.
const RETRY_LOOKUP_EVERY: Duration = Duration::from_secs(1);
/// More than a Java client has out on one connection.
const ALWAYS_QUEUED: usize = 8;
const KEPT_QUEUED: usize = 256;
const QUEUE_LOOKED_AT: usize = 16;
/// A Metadata response is taken in before its end once this many partitions wait. So a large one is
/// never held whole, and other connections get their turn in between.
const INSTALMENT: usize = 512;
/// This much Metadata takes about a millisecond to work through when all of it is news.
pub const METADATA_TURN_BYTES: usize = 48 * 1024;

struct Pending {
    correlation: i32,
    version: i16,
    /// `None` for a request that was not understood; its response is passed over.
    owner: Option<(SharedClient, Ticket)>,
}

/// Feed it each slice before writing the slice on. Otherwise a retry on another connection could
/// be seen ahead of the refusal that caused it.
pub struct Connection {
    tracker: Arc<Tracker>,
    id: ConnectionId,
    host: Name,
    endpoint: EndpointId,
    requests: RequestScanner,
    responses: ResponseScanner,
    request_began: Time,
    /// Since when the rest of the request is up to the client, and how long it has made us wait so far.
    ready_for_more: Time,
    request_paused: Duration,
    unread: Arc<Unread>,
    tcp: Option<TcpProbe>,
    /// Set once the broker has answered something here.
    liveness: Option<Arc<Liveness>>,
    pending: VecDeque<Pending>,
    answering: Option<Pending>,
    /// The client of the newest request, under the id it had on the wire, and until when that holds.
    current: Option<(Vec<u8>, SharedClient, Time)>,
    /// Every client that has used it. Nearly always one.
    users: Vec<SharedClient>,
    response_topics: Vec<TopicKey>,
    intake: Intake,
    unfinished: Option<Unfinished>,
    /// Bare SASL tokens are being exchanged, which have no correlation ids.
    in_sasl: bool,
    wrote_unanswered: bool,
    closed_by: Option<Closer>,
    blind: Option<BlindReason>,
    /// Set while it is blind for TLS.
    encrypted: Option<Encrypted>,
    learned_addresses: bool,
}

impl Connection {
    pub fn new(tracker: Arc<Tracker>, peer: IpAddr, endpoint: EndpointId) -> Self {
        Self {
            id: tracker.new_connection_id(),
            tracker,
            host: host_name(peer),
            endpoint,
            requests: RequestScanner::default(),
            responses: ResponseScanner::default(),
            request_began: Time::ZERO,
            ready_for_more: Time::ZERO,
            request_paused: Duration::ZERO,
            unread: Arc::default(),
            tcp: None,
            liveness: None,
            pending: VecDeque::new(),
            answering: None,
            current: None,
            users: Vec::new(),
            response_topics: Vec::new(),
            intake: Intake::default(),
            unfinished: None,
            in_sasl: false,
            wrote_unanswered: false,
            closed_by: None,
            blind: None,
            encrypted: None,
            learned_addresses: false,
        }
    }

    /// `read` is called only while a request is late.
    pub fn with_tcp(mut self, read: impl Fn() -> Option<Tcp> + Send + Sync + 'static) -> Self {
        self.tcp = Some(Arc::new(read));
        self
    }

    /// The broker's socket was full, and has taken what the client sent only now.
    pub fn broker_caught_up(&mut self, now: Time) {
        self.ready_for_more = now;
    }

    /// The client's socket has filled up, or has taken what was waiting for it.
    pub fn client_is_reading(&mut self, reading: bool, now: Time) {
        self.unread.set_reading(reading, now);
    }

    /// How many of the client's next bytes need not be seen.
    pub fn client_skippable(&self) -> usize {
        self.requests.skippable()
    }

    /// How many of the broker's next bytes need not be seen.
    pub fn broker_skippable(&self) -> usize {
        self.responses.skippable()
    }

    /// Whether the broker's next bytes may be Metadata, all of which has to be worked through.
    pub fn awaits_metadata(&self) -> bool {
        let next = self.answering.as_ref().or(self.pending.front());
        next.and_then(|next| next.owner.as_ref()).is_some_and(|(_, ticket)| ticket.api == Api::METADATA)
    }

    /// When the oldest of the `chosen` requests that have no answer yet was sent.
    pub fn unanswered_since(&self, chosen: impl Fn(Api) -> bool) -> Option<Time> {
        let out = self.pending.iter().filter(|_| self.blind.is_none());
        let mut tickets = out.filter_map(|pending| Some(pending.owner.as_ref()?.1));
        tickets.find(|ticket| chosen(ticket.api)).map(|ticket| ticket.sent.at)
    }

    pub fn awaits_only(&self, chosen: impl Fn(Api) -> bool) -> bool {
        self.pending.iter().all(|pending| pending.owner.as_ref().is_some_and(|(_, ticket)| chosen(ticket.api)))
    }

    /// False if it has carried a write with acks=0, or cannot be read.
    pub fn is_answered_for_every_write(&self) -> bool {
        !self.wrote_unanswered && self.blind.is_none()
    }

    /// Whether a response since the last call advertised an address that was not known.
    pub fn learned_addresses(&mut self) -> bool {
        std::mem::take(&mut self.learned_addresses)
    }

    pub fn client_closed(&mut self, now: Time) {
        self.guarded(now, |this| this.closed(Closer::Client, now));
    }

    pub fn broker_closed(&mut self, now: Time) {
        self.guarded(now, |this| {
            if this.closed_by.is_none() {
                let (shared, only_wrote_blindly) =
                    (&this.tracker.shared, this.pending.is_empty() && !this.users.is_empty());
                let brokers = &mut shared.cluster.lock().brokers;
                if this.liveness.is_none() && this.blind.is_none() && !only_wrote_blindly {
                    brokers.closed_mutely(this.endpoint, shared.stamp(now));
                }
                brokers.dropped(this.endpoint, now);
            }
            this.closed(Closer::Broker, now);
        });
    }

    fn closed(&mut self, closer: Closer, now: Time) {
        if self.closed_by.is_some() {
            return;
        }
        self.encrypted.take().into_iter().for_each(|encrypted| encrypted.closed(Some(closer), now));
        self.finish_frame();
        // A request that was cut off while being written failed like one that was sent whole.
        let cut_off = !self.requests.between_frames()
            && self.requests.kind() == RequestKind::Known
            && self.requests.request().api == Api::PRODUCE;
        if cut_off && self.blind.is_none() {
            self.request_ended(Ok(()), now);
            self.requests.request().parts.clear();
        }
        self.closed_by = Some(closer);
        for client in self.users.iter().filter(|_| closer == Closer::Broker) {
            client.lock().note_close_by_broker(self.id, &Context::new(&self.tracker.shared, now));
        }
        self.leave_clients(closer, now);
    }

    fn leave_clients(&mut self, closer: Closer, now: Time) {
        self.finish_frame();
        for client in self.users.drain(..) {
            client.lock().connection_closed(self.id, closer, &mut Context::new(&self.tracker.shared, now));
        }
    }

    fn request_ended(&mut self, result: Result<(), Flaw>, now: Time) {
        if self.tracker.shared.trouble.saw_second_cluster()
            && self.tracker.shared.cluster.lock().brokers.is_foreign(self.endpoint)
        {
            return self.leads_elsewhere(now);
        }
        let kind = self.requests.kind();
        let request = self.requests.request();
        let (api, version, correlation, expects_response) =
            (request.api, request.version, request.correlation, request.expects_response());
        self.wrote_unanswered |= !expects_response;
        self.in_sasl = kind == RequestKind::SaslToken;
        let owner = match (kind, result) {
            (RequestKind::SaslToken, _) => return,
            (RequestKind::Headless, _) => {
                return self.unobserved(BlindReason::Corrupt, now, || "a request has no readable header".to_owned());
            }
            (RequestKind::Known, Ok(())) => Some(self.observe_request(now)),
            (RequestKind::Known, Err(flaw)) => {
                self.flawed(flaw, api, version, "request", now);
                None
            }
            (RequestKind::UnknownApi, _) => {
                self.unobserved(BlindReason::UnknownApi, now, || format!("{api} is unknown to this release"));
                None
            }
            (RequestKind::UnknownVersion, _) => {
                self.unobserved(BlindReason::UnknownVersion, now, || {
                    format!("{api} v{version} is unknown to this release; upgrade leaderlens")
                });
                None
            }
        };
        if expects_response {
            let limit = self.tracker.shared.settings.max_pending_requests;
            if self.pending.len() >= limit {
                forget(self.pending.pop_front());
                self.tracker.shared.stamp(now).limit_reached("--max-pending-requests", limit);
            } else if self.pending.len() == self.pending.capacity() && !self.may_queue_more(now) {
                forget(self.pending.pop_front());
            }
            self.pending.push_back(Pending { correlation, version, owner });
        }
        // The client does not know yet that the broker has gone; this request is lost too.
        if let Some(closer) = self.closed_by {
            self.leave_clients(closer, now);
        }
    }

    /// Errors are counted for as long as responses can be paired, so this queue is the last thing to stop growing.
    #[cold]
    fn may_queue_more(&self, now: Time) -> bool {
        let (shared, count) = (&self.tracker.shared, self.pending.len());
        let may =
            count < ALWAYS_QUEUED || shared.settings.memory.taking(count * size_of::<Pending>()) < Pressure::Critical;
        if !may {
            shared.stamp(now).short_of_memory(Pressure::Critical);
        }
        may
    }

    fn observe_request(&mut self, now: Time) -> (SharedClient, Ticket) {
        let request = self.requests.request();
        let shared = match &self.current {
            Some((id, client, until)) if *id == request.client_id && now < *until => Arc::clone(client),
            _ => {
                let (tracker, id) = (&self.tracker, String::from_utf8_lossy(&request.client_id));
                let name = ClientName {
                    client_id: tracker.shared.settings.client_ids.fold(&id).into(),
                    client_host: self.host.clone(),
                };
                let (client, until) = match tracker.client(name, now) {
                    Some(client) => (client, Time::NEVER),
                    None => (Arc::clone(&tracker.overflow_client), now + RETRY_LOOKUP_EVERY),
                };
                Arc::clone(&self.current.insert((request.client_id.clone(), client, until)).1)
            }
        };
        let is_followed = |api: Api| {
            matches!(api, Api::PRODUCE | Api::FETCH | Api::METADATA | Api::FIND_COORDINATOR)
                || api.is_handshake()
                || api.coordinator().is_some()
        };
        let is_call = !matches!(request.api, Api::PRODUCE | Api::FETCH);
        let queued = is_call
            && self
                .pending
                .iter()
                .rev()
                .take(QUEUE_LOOKED_AT)
                .any(|ahead| ahead.owner.as_ref().is_none_or(|(_, ticket)| !is_followed(ticket.api)));
        let mut client = shared.lock();
        if client.join(self.id, self.endpoint, &self.unread, self.tcp.as_ref()) {
            self.users.push(Arc::clone(&shared));
        }
        let arrival = Arrival {
            connection: self.id,
            endpoint: self.endpoint,
            first_byte: self.request_began,
            paused: self.request_paused,
            queued,
        };
        let ticket = client.request(arrival, request, &mut Context::new(&self.tracker.shared, now));
        self.unfinished = Unfinished::take_from(&mut client, &shared, now);
        drop(client);
        (shared, ticket)
    }

    fn pair(&mut self, correlation: i32) {
        let Some(index) = self.pending.iter().position(|pending| pending.correlation == correlation) else { return };
        // Brokers answer in order. What came before was of an unknown kind that gets no answer.
        self.pending.drain(..index).for_each(|pending| forget(Some(pending)));
        self.answering = self.pending.pop_front();
        if self.pending.is_empty() {
            self.pending.shrink_to(KEPT_QUEUED);
        }
        self.response_topics.clear();
        self.intake = Intake::default();
        if let Some(Pending { version, owner: Some((_, ticket)), .. }) = &self.answering
            && !self.is_oversized(ticket.api)
        {
            self.responses.expect(ticket.api, *version);
        }
    }

    fn is_oversized(&self, api: Api) -> bool {
        api == Api::METADATA && self.responses.response().bytes > self.tracker.shared.settings.max_metadata_bytes
    }

    fn take_instalment(&mut self, now: Time) {
        if let Some(Pending { owner: Some((client, ticket)), .. }) = &self.answering
            && ticket.api == Api::METADATA
            && self.responses.response().answers.len() >= INSTALMENT
        {
            self.observe_response(&Arc::clone(client), *ticket, Client::instalment, now);
            self.responses.clear_answers();
        }
    }

    fn response_ended(&mut self, result: Result<(), Flaw>, now: Time) {
        let shared = &self.tracker.shared;
        let liveness = self.liveness.get_or_insert_with(|| {
            let brokers = &mut shared.cluster.lock().brokers;
            brokers.answered(self.endpoint, shared.stamp(now));
            brokers.liveness(self.endpoint)
        });
        if let Some(Pending { owner: Some((_, ticket)), .. }) = &self.answering
            && now.since(ticket.sent.at) < shared.settings.slow_after
        {
            liveness.served(if ticket.api == Api::PRODUCE { Work::Write } else { Work::Other }, ticket.sent.at);
        }
        let Some(pending) = self.answering.take() else {
            if !self.in_sasl {
                self.unobserved(BlindReason::Unpaired, now, || {
                    "a response answers no request that is waiting for one".to_owned()
                });
            }
            return;
        };
        let Some((client, ticket)) = pending.owner else { return };
        match result {
            _ if self.is_oversized(ticket.api) => {
                client.lock().forget(ticket);
                self.unobserved(BlindReason::TooLarge, now, || {
                    let (bytes, limit) =
                        (self.responses.response().bytes, self.tracker.shared.settings.max_metadata_bytes);
                    format!("a Metadata response of {bytes} bytes is over the {limit} set by --max-metadata-size")
                })
            }
            Ok(()) => self.observe_response(&client, ticket, Client::response, now),
            // Nothing is taken from it, and librdkafka's mock broker always gets it wrong.
            Err(_) if ticket.api == Api::API_VERSIONS => client.lock().forget(ticket),
            Err(flaw) => {
                client.lock().forget(ticket);
                self.flawed(flaw, ticket.api, pending.version, "response", now);
            }
        }
        if self.responses.release_if_large(ticket.api) {
            self.response_topics = Vec::new();
        }
    }

    fn observe_response(
        &mut self,
        shared: &SharedClient,
        ticket: Ticket,
        take: impl FnOnce(&mut Client, Ticket, &Response, &[TopicKey], &mut Intake, &mut Context<'_>) -> bool,
        now: Time,
    ) {
        let response = self.responses.response();
        self.tracker.shared.topics.resolve(&response.topics, &mut self.response_topics, self.tracker.shared.stamp(now));
        let mut client = shared.lock();
        let mut cx = Context::new(&self.tracker.shared, now);
        let addresses_before = (!response.brokers.is_empty()).then(|| cx.cluster().brokers.address_changes);
        let same_cluster = take(&mut client, ticket, response, &self.response_topics, &mut self.intake, &mut cx);
        self.learned_addresses |= addresses_before.is_some_and(|before| before != cx.cluster().brokers.address_changes);
        self.unfinished = Unfinished::take_from(&mut client, shared, now);
        drop((cx, client));
        if !same_cluster {
            self.leads_elsewhere(now);
        }
    }
}

fn forget(pending: Option<Pending>) {
    if let Some((client, ticket)) = pending.and_then(|pending| pending.owner) {
        client.lock().forget(ticket);
    }
}
