//! Stalls that a connection shows with no error code: it is lost, or its requests go unanswered.

use std::time::Duration;

use super::Client;
use super::connection::{ClientConnection, ConnectionId, InFlight, Purpose};
use super::inferred::RECENTLY_USED;
use crate::event::{Cause, Role, SignKind};
use crate::track::partition_use::PartitionUse;
use crate::track::shared::Context;
use crate::track::stall::{Attempt, Closer, Disruption, Failure, Input, Key, Refusal, Sent};
use crate::track::topics::{PartitionKey, TopicKey};
use crate::wire::{Payload, Response};

/// A consumer that got records this recently is between two fetches, not paused.
const BETWEEN_FETCHES: Duration = Duration::from_millis(500);
/// A broker that refuses an acks=0 write closes the connection as soon as it reads it.
const UNACKNOWLEDGED_WINDOW: Duration = Duration::from_secs(5);

impl Client {
    /// The connection has ended for this client, with whatever was still out on it.
    pub fn connection_closed(&mut self, id: ConnectionId, closer: Closer, cx: &mut Context<'_>) {
        let Some(mut connection) = self.connections.remove(&id) else { return };
        connection.note_conduct(cx.shared, cx.now);
        let hung = connection.is_hung();
        for flight in &connection.in_flight {
            flight.parts().for_each(|(key, payload)| self.copies.left_in_doubt(key, payload, flight.sent.at));
            for (key, attempt) in self.at_stake(&connection, flight, cx) {
                let input = match (flight.purpose, key.resource.partition()) {
                    // Brokers close on an old client's first request, and then it tries an older one.
                    (Purpose::Handshake | Purpose::Metadata, _) if closer == Closer::Broker => {
                        Input::Refused(Refusal {
                            attempt,
                            error: None,
                            hint: None,
                            cause: Some(Cause::Connection),
                            routine: true,
                        })
                    }
                    (_, partition) => {
                        partition
                            .into_iter()
                            .for_each(|partition| self.fetch_failed(partition, attempt.payload, None, cx.now));
                        Input::Lost { attempt, closer, hung }
                    }
                };
                self.feed(key, attempt.payload, input, cx);
            }
        }
        if closer == Closer::Broker {
            self.consumer_cut_off(&connection, cx);
            self.check_for_misrouted_writes(&connection, cx);
        }
        if connection.in_flight.is_empty() {
            self.parked_sessions.park(connection, cx.now);
        }
    }

    /// What waits on a request.
    fn at_stake(&self, connection: &ClientConnection, flight: &InFlight, cx: &mut Context<'_>) -> Vec<(Key, Attempt)> {
        let (role, sent) = (flight.role, flight.sent);
        match flight.purpose {
            Purpose::Records => {}
            Purpose::Coordinator(resource, _) | Purpose::FindCoordinator(resource) => {
                return vec![(Key::new(role, resource), flight.call())];
            }
            Purpose::Metadata | Purpose::Handshake => {
                return self.held_up_by(flight, cx).into_iter().map(|key| (key, flight.call())).collect();
            }
        }
        let mut parts: Vec<_> = flight.parts().collect();
        if role == Role::Fetch {
            let moved_on = |usage: &PartitionUse| usage.endpoint != sent.endpoint && usage.last_success > sent.at;
            let waiting = connection
                .session
                .iter()
                .filter(|(key, _)| !self.roles[role as usize].uses.get(*key).is_some_and(moved_on));
            parts = waiting.map(|(key, offset)| (*key, Payload::FetchFrom(*offset))).collect();
            parts.sort_unstable_by_key(|(key, _)| *key);
        }
        parts.into_iter().map(|(partition, payload)| (Key::new(role, partition), Attempt { sent, payload })).collect()
    }

    /// Stalls the partitions that the consumer was about to fetch again.
    fn consumer_cut_off(&mut self, connection: &ClientConnection, cx: &mut Context<'_>) {
        let (now, endpoint) = (cx.now, connection.endpoint);
        let between_fetches = |usage: &PartitionUse| {
            connection.fetches && usage.endpoint == endpoint && now.since(usage.last_success) < BETWEEN_FETCHES
        };
        let attempt = Attempt { sent: Sent { number: self.requests, at: now, endpoint }, payload: Payload::Unreadable };
        for (partition, _) in self.unstalled(Role::Fetch, between_fetches) {
            self.feed(
                Key::new(Role::Fetch, partition),
                attempt.payload,
                Input::Lost { attempt, closer: Closer::Broker, hung: false },
                cx,
            );
        }
    }

    fn check_for_misrouted_writes(&self, connection: &ClientConnection, cx: &mut Context<'_>) {
        let now = cx.now;
        let recent = || connection.unacknowledged.iter().filter(|(_, at)| now.since(**at) < UNACKNOWLEDGED_WINDOW);
        if recent().next().is_none() {
            return;
        }
        let cluster = cx.cluster();
        let broker = cluster.brokers.id_of(connection.endpoint);
        let led_elsewhere = |key: PartitionKey| {
            cluster
                .leader(key)
                .and_then(|leader| leader.id)
                .filter(|leader| broker.is_some_and(|broker| broker != *leader))
        };
        let Some((&key, _)) = recent().max_by_key(|(key, at)| (led_elsewhere(**key).is_some(), **at)) else { return };
        let closer = cluster.brokers.label_of(connection.endpoint);
        let detail = match led_elsewhere(key) {
            Some(leader) => format!(
                "broker {closer} closed the connection after an acks=0 write to a partition that broker {leader} leads"
            ),
            None => format!(
                "broker {closer} closed the connection after an acks=0 write, which is how it refuses one; no other leader had been seen yet"
            ),
        };
        self.sign(SignKind::MisroutedWrite, broker, Some(key), detail, cx);
    }

    pub(super) fn look_at_connections(&mut self, cx: &mut Context<'_>) {
        let now = cx.now;
        for connection in self.connections.values_mut() {
            connection.note_conduct(cx.shared, now);
            if connection.is_hung() {
                cx.cluster().brokers.note_hung(connection.endpoint, now);
            }
        }
    }

    /// A connection that is full, or that cannot be opened, also holds back partitions with no request out.
    fn suspect_those_behind(&mut self, oldest: &InFlight, cx: &mut Context<'_>) {
        let (Sent { endpoint, at: since, .. }, now) = (oldest.sent, cx.now);
        let disruption = Disruption { cause: Cause::Slow, failure: Some((endpoint, Failure::Ignored)), since };
        let held_back = match (oldest.purpose, oldest.role) {
            (Purpose::Records, Role::Produce) => self.unstalled(Role::Produce, |usage| {
                usage.endpoint == endpoint && now.since(usage.last_success) < RECENTLY_USED
            }),
            (Purpose::Handshake, _) => {
                let (mut idle, cluster) =
                    (self.unstalled(oldest.role, |usage| usage.last_success < since), cx.cluster());
                let broker = cluster.brokers.id_of(endpoint);
                idle.retain(|(partition, _)| {
                    broker.is_some() && cluster.leader(*partition).is_some_and(|leader| leader.id == broker)
                });
                idle
            }
            _ => Vec::new(),
        };
        held_back.into_iter().for_each(|(partition, _)| self.disrupt(Key::new(oldest.role, partition), disruption, cx));
    }

    /// The client paused in the middle of its request, or left the response unread, for `own_time`.
    pub(super) fn held_itself_up(
        &mut self,
        flight: &InFlight,
        own_time: Duration,
        response: &Response,
        topics: &[TopicKey],
        cx: &mut Context<'_>,
    ) {
        let start = if flight.paused * 2 > own_time { flight.sent.at - flight.paused } else { cx.now - own_time };
        let served = response.answers.iter().filter(|answer| !answer.error.is_error());
        for partition in served.map(|answer| PartitionKey::of(topics, answer.topic, answer.partition)) {
            let (key, attempt) =
                (Key::new(flight.role, partition), Attempt { sent: flight.sent, payload: Payload::Unreadable });
            if partition.topic != TopicKey::OTHER && !self.stalls.is_open(key) {
                self.step(key, None, Input::HeldByClient(attempt, start, own_time), cx);
            }
        }
    }

    /// Looks for requests that have gone unanswered for too long.
    pub(super) fn notice_overdue(&mut self, cx: &mut Context<'_>) {
        let (slow_after, now) = (cx.shared.settings.slow_after, cx.now);
        let produce_patience = self.baseline.patience(slow_after);
        let is_due = |connection: &ClientConnection, flight: &InFlight| {
            let produces = (flight.role, flight.purpose) == (Role::Produce, Purpose::Records);
            let patience = flight.max_wait + if produces { produce_patience } else { slow_after };
            !flight.overdue && connection.brokers_time(flight, now) >= patience
        };
        let mut late: Vec<_> = self
            .connections
            .extract_if(|_, connection| connection.in_flight.iter().any(|flight| is_due(connection, flight)))
            .collect();
        late.sort_unstable_by_key(|(id, _)| *id);
        for (id, mut connection) in late {
            let due = connection.in_flight.iter().filter(|flight| is_due(&connection, flight));
            let newest_due = due.map(|flight| flight.sent.number).max();
            // Those ahead of a late one are late too, unless the broker may still hold them.
            let newly_overdue = |flight: &InFlight| {
                !flight.overdue && Some(flight.sent.number) <= newest_due && flight.due(&connection.unread, now) <= now
            };
            for flight in connection.in_flight.iter().filter(|flight| newly_overdue(flight)) {
                // A write was waiting behind the client's own long poll too.
                let is_write = (flight.purpose, flight.role) == (Purpose::Records, Role::Produce);
                let queued = if is_write { flight.wait_for_turn() } else { Duration::ZERO };
                let due = flight.due(&connection.unread, now) - queued;
                for (key, attempt) in self.at_stake(&connection, flight, cx) {
                    self.feed(key, attempt.payload, Input::Unanswered(attempt, due), cx);
                }
            }
            if let Some(oldest) = connection.in_flight.front().filter(|oldest| newly_overdue(oldest)) {
                self.suspect_those_behind(oldest, cx);
            }
            connection.in_flight.iter_mut().for_each(|flight| flight.overdue |= newly_overdue(flight));
            self.connections.insert(id, connection);
        }
    }
}
