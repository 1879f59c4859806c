//! One captured connection: whether it is Kafka, which end is the client, and where its frames begin.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::copies::{REQUESTS_COMPARED, SeenRequest};
use super::listener::Listener;
use super::own_traffic::{Sender, sender};
use crate::capture::{Delivery, End, Loss, Mark};
use crate::event::BlindReason;
use crate::track::{Connection, Tcp, Time};
use crate::wire::resync::{REQUEST_HEAD_BYTES, RequestHead, RequestSearch, Responses, find_response};

/// On a port that is not known to be Kafka's, only the beginnings of segments are looked at after this much.
const SEARCHED_BYTES: usize = 4 << 20;
/// Bytes that were on their way when the capture began are acknowledged within this time.
const IN_FLIGHT_AT_START: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Search {
    /// Indexed by the end that would be the client.
    requests: [RequestSearch; 2],
    /// A client may write a frame's size by itself.
    stub: Vec<u8>,
    searched: usize,
}

enum Sight {
    Searching(Box<Search>),
    /// The client's frames have been found, and not yet the broker's.
    Requests,
    Both,
    /// It is TLS, of which only the rhythm is followed.
    Rhythm,
    /// It is the cluster's own, or a copy of another.
    Ignored,
}

struct Watched {
    connection: Connection,
    tcp: Arc<Mutex<Tcp>>,
    is_reading: bool,
}

pub struct Conversation {
    ends: [SocketAddr; 2],
    client: Option<End>,
    heard: [bool; 2],
    /// A dial that was accepted by a server that was not known to be a broker.
    unreported_dial: Option<Time>,
    requests_compared: u8,
    /// How many of those there had been at the last answer.
    compared_when_answered: u8,
    sight: Sight,
    watched: Option<Box<Watched>>,
}

impl Conversation {
    pub fn new(ends: [SocketAddr; 2]) -> Self {
        let sight = Sight::Searching(Box::default());
        Self {
            ends,
            client: None,
            heard: [false; 2],
            unreported_dial: None,
            requests_compared: 0,
            compared_when_answered: 0,
            sight,
            watched: None,
        }
    }

    pub fn is_watched(&self) -> bool {
        self.watched.is_some()
    }

    pub fn is_searching(&self) -> bool {
        matches!(self.sight, Sight::Searching(_))
    }

    /// It is TLS that cannot be opened. `began` is when its hello was sent, if that still waits.
    pub fn follow_rhythm(
        &mut self,
        listener: &mut Listener,
        client: End,
        name: Option<&str>,
        began: Option<Time>,
        now: Time,
    ) {
        let (app, server) = (self.ends[client as usize], self.ends[client.other() as usize]);
        if !listener.may_be_broker(server) {
            listener.saw_tls(app, server, now);
            return (self.sight, self.watched) = (Sight::Ignored, None);
        }
        listener.note_request(app, server);
        self.sight = Sight::Rhythm;
        self.watch(listener, client).connection.follow_rhythm(name, began, now);
    }

    pub fn skippable(&self, from: End) -> usize {
        match (&self.sight, &self.watched) {
            (Sight::Ignored | Sight::Rhythm, _) => usize::MAX,
            (Sight::Requests | Sight::Both, Some(watched)) if Some(from) == self.client => {
                watched.connection.client_skippable()
            }
            (Sight::Both, Some(watched)) => watched.connection.broker_skippable(),
            _ => 0,
        }
    }

    pub fn take(&mut self, listener: &mut Listener, from: End, delivery: Delivery<'_>, now: Time) {
        let (from_client, is_rhythm) = (Some(from) == self.client, matches!(self.sight, Sight::Rhythm));
        match (delivery, self.watched.as_deref_mut()) {
            (Delivery::Dialled { began, accepted }, _) => self.dialled(listener, Time::ZERO + began, accepted, now),
            (Delivery::Unseen(usize::MAX, _), Some(watched)) if is_rhythm => watched.connection.lose_sight(now),
            (Delivery::Sent(bytes, _), Some(watched)) if is_rhythm => watched.moved(from_client, bytes.len(), now),
            (Delivery::Unseen(count, _), Some(watched)) if is_rhythm => watched.moved(from_client, count, now),
            (Delivery::Sent(bytes, mark), _) => self.sent(listener, from, bytes, mark, now),
            (Delivery::Unseen(count, loss), _) => self.unseen(listener, from, count, loss, now),
            (Delivery::Heard { has_room }, watched) => {
                self.heard[from as usize] = true;
                watched.into_iter().for_each(|watched| watched.heard(from_client, has_room, now));
            }
            (Delivery::Resending(is_resending), Some(watched)) if from_client => {
                *watched.tcp.lock() = if is_resending { Tcp::Resending } else { Tcp::Acknowledged };
            }
            (Delivery::Closed, Some(watched)) if from_client => watched.connection.client_closed(now),
            (Delivery::Closed, Some(watched)) => watched.connection.broker_closed(now),
            (Delivery::Resending(_) | Delivery::Closed, _) => {}
        }
    }

    pub fn end(mut self, listener: &mut Listener, now: Time) {
        let (Some(client), Some(mut watched)) = (self.client, self.watched.take()) else { return };
        let is_unanswered = !self.heard[client.other() as usize] && *watched.tcp.lock() != Tcp::Resending;
        if is_unanswered && matches!(self.sight, Sight::Requests) && now.since(Time::ZERO) > IN_FLIGHT_AT_START {
            self.missed(listener, BlindReason::OneDirection, now);
            watched.connection.lose_sight(now);
        }
        if !listener.capture_ended {
            watched.connection.client_closed(now);
        }
    }

    fn dialled(&mut self, listener: &mut Listener, began: Time, accepted: bool, now: Time) {
        let [_, server] = self.ends;
        self.client = Some(End::First);
        if !listener.is_broker(server) {
            self.unreported_dial = accepted.then_some(began);
            return;
        }
        listener.tracker.dialled(listener.tracker.endpoint(&server.into(), None), accepted, began, now);
        if accepted {
            self.watch(listener, End::First);
        }
    }

    fn watch(&mut self, listener: &Listener, client: End) -> &mut Watched {
        let (tracker, ends) = (&listener.tracker, self.ends);
        let dial = self.unreported_dial.take();
        self.client = Some(client);
        self.watched.get_or_insert_with(|| {
            let endpoint = tracker.endpoint(&ends[client.other() as usize].into(), None);
            dial.into_iter().for_each(|began| tracker.dialled(endpoint, true, began, began));
            let tcp = Arc::new(Mutex::new(Tcp::Acknowledged));
            let probe = Arc::clone(&tcp);
            let connection = Connection::new(Arc::clone(tracker), ends[client as usize].ip(), endpoint);
            Box::new(Watched { connection: connection.with_tcp(move || Some(*probe.lock())), tcp, is_reading: true })
        })
    }

    fn sent(&mut self, listener: &mut Listener, from: End, bytes: &[u8], mark: Mark, now: Time) {
        let is_request = matches!(self.sight, Sight::Requests | Sight::Both) && Some(from) == self.client;
        if is_request && self.is_copy(listener, from, bytes, mark, now) {
            return (self.sight, self.watched) = (Sight::Ignored, None);
        }
        let connection = match (&self.sight, self.watched.as_deref_mut()) {
            (Sight::Searching(_), _) => return self.search(listener, from, bytes, mark, now),
            (Sight::Requests | Sight::Both, Some(watched)) => &mut watched.connection,
            _ => return,
        };
        if Some(from) == self.client {
            return connection.client_sent(0, bytes, now);
        }
        if std::mem::replace(&mut self.compared_when_answered, self.requests_compared) < self.requests_compared {
            listener.originals.answered(self.ends[from.other() as usize], self.ends[from as usize]);
        }
        let found = match self.sight {
            Sight::Both => Responses::Awaited(0),
            _ => find_response(bytes, |correlation| connection.awaits(correlation)),
        };
        match found {
            Responses::Awaited(start) => {
                self.sight = Sight::Both;
                connection.broker_sent(0, bytes.get(start..).unwrap_or_default(), now);
                if connection.learned_addresses() {
                    listener.addresses_changed(now);
                }
            }
            Responses::Others => {}
            Responses::Unknown => connection.miss_responses(now),
        }
    }

    fn search(&mut self, listener: &mut Listener, from: End, bytes: &[u8], mark: Mark, now: Time) {
        let client = self.likely_client(listener);
        let Sight::Searching(search) = &mut self.sight else { return };
        search.requests[from.other() as usize].note_answer(bytes);
        if self.client == Some(from.other()) {
            return;
        }
        let stub = std::mem::take(&mut search.stub);
        let joined =
            (!stub.is_empty()).then(|| [&stub, bytes].concat()).filter(|joined| RequestHead::at(joined).is_some());
        let bytes = joined.as_deref().unwrap_or(bytes);
        if bytes.len() < REQUEST_HEAD_BYTES && client == Some(from) {
            return search.stub = bytes.into();
        }
        search.searched = search.searched.saturating_add(bytes.len());
        let thorough = client.map_or(search.searched < SEARCHED_BYTES, |client| client == from);
        let found = search.requests[from as usize].find(bytes, client == Some(from), thorough);
        if let Some(requests) = found.and_then(|start| bytes.get(start..)) {
            self.found(listener, from, requests, mark, now);
        }
    }

    fn found(&mut self, listener: &mut Listener, from: End, requests: &[u8], mark: Mark, now: Time) {
        let (client, broker) = (self.ends[from as usize], self.ends[from.other() as usize]);
        match RequestHead::at(requests).map_or(Sender::Either, |head| sender(&head)) {
            Sender::Either => return,
            Sender::Client if !self.is_copy(listener, from, requests, mark, now) => {
                listener.note_request(client, broker);
                self.sight = Sight::Requests;
            }
            sender => {
                listener.has_cluster_traffic |= sender == Sender::Cluster;
                return (self.sight, self.watched) = (Sight::Ignored, None);
            }
        }
        self.watch(listener, from).connection.client_sent(0, requests, now);
    }

    fn is_copy(&mut self, listener: &mut Listener, from: End, bytes: &[u8], mark: Mark, now: Time) -> bool {
        let ends = [self.ends[from as usize], self.ends[from.other() as usize]];
        let request = (self.requests_compared < REQUESTS_COMPARED).then(|| SeenRequest::of(bytes, ends, mark, now));
        request.flatten().is_some_and(|request| {
            self.requests_compared += 1;
            !listener.originals.admit(request)
        })
    }

    fn unseen(&mut self, listener: &mut Listener, from: End, count: usize, loss: Loss, now: Time) {
        let (is_unneeded, from_client) = (count <= self.skippable(from), Some(from) == self.client);
        let was_under_way = loss == Loss::Dropped && now.since(Time::ZERO) < IN_FLIGHT_AT_START;
        match (&mut self.sight, self.watched.as_deref_mut()) {
            (Sight::Ignored, _) => return,
            (Sight::Searching(search), _) => {
                search.requests[from as usize].skip(count);
                if was_under_way {
                    return;
                }
            }
            (_, Some(watched)) if is_unneeded && from_client => return watched.connection.client_sent(count, &[], now),
            (_, Some(watched)) if is_unneeded => return watched.connection.broker_sent(count, &[], now),
            (Sight::Requests, Some(watched)) if was_under_way && !from_client && self.heard[from as usize] => {
                return watched.connection.miss_responses(now);
            }
            (_, watched) => {
                watched.into_iter().for_each(|watched| watched.connection.lose_sight(now));
                self.sight = Sight::Searching(Box::default());
            }
        }
        let reason = match loss {
            Loss::Snapped => BlindReason::SnapLength,
            Loss::Dropped if self.heard[from as usize] => BlindReason::LostPackets,
            Loss::Dropped => BlindReason::OneDirection,
        };
        self.missed(listener, reason, now);
    }

    /// `None` unless the other end may be a broker.
    pub fn likely_client(&self, listener: &Listener) -> Option<End> {
        let is_client = |end: &End| {
            self.client.is_none_or(|client| client == *end) && listener.may_be_broker(self.ends[end.other() as usize])
        };
        End::BOTH.into_iter().find(is_client)
    }

    fn missed(&self, listener: &mut Listener, reason: BlindReason, now: Time) {
        if let Some(client) = self.likely_client(listener) {
            listener.missed(reason, self.ends[client as usize], self.ends[client.other() as usize], now);
        }
    }
}

impl Watched {
    fn moved(&mut self, from_client: bool, bytes: usize, now: Time) {
        if from_client {
            self.connection.client_sent(bytes, &[], now)
        } else {
            self.connection.broker_sent(bytes, &[], now)
        }
    }

    fn heard(&mut self, from_client: bool, has_room: bool, now: Time) {
        if !from_client {
            // Until then, the rest of a request may have been waiting for this very packet.
            self.connection.broker_caught_up(now);
            let tcp = &mut *self.tcp.lock();
            *tcp = match (*tcp, has_room) {
                (_, false) => Tcp::WindowClosed,
                (Tcp::Resending, true) => Tcp::Resending,
                (Tcp::Acknowledged | Tcp::WindowClosed, true) => Tcp::Acknowledged,
            };
        } else if std::mem::replace(&mut self.is_reading, has_room) != has_room {
            self.connection.client_is_reading(has_room, now);
        }
    }
}
