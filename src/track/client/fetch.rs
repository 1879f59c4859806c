//! What a Fetch request and its response mean for a client's stalls.

use super::Client;
use super::connection::{ConnectionId, InFlight};
use crate::event::{Bound, Role};
use crate::track::shared::Context;
use crate::track::stall::{Attempt, Input, Key, Sent, State, Success};
use crate::track::topics::{PartitionKey, TopicKey};
use crate::wire::{Payload, Response};

const ROLE: Role = Role::Fetch;

impl Client {
    pub(super) fn fetch_sent(&mut self, id: ConnectionId, session_id: i32, flight: InFlight, cx: &mut Context<'_>) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        if !std::mem::replace(&mut connection.fetches, true) {
            connection.session = self.parked_sessions.resume(connection.endpoint, session_id);
        }
        let session = &mut connection.session;
        let (watching, mut advanced) = (self.stalls.any_wait() && self.library.fetches_on_demand(), false);
        let earlier = (watching && !flight.incremental).then(|| session.clone());
        if !flight.incremental {
            session.clear();
        }
        for (partition, payload) in flight.parts() {
            advanced |= watching
                && matches!(payload, Payload::FetchFrom(offset) if earlier.as_ref().unwrap_or(session).get(&partition).is_some_and(|before| offset > *before));
            match payload {
                Payload::FetchFrom(offset) if session.len() < cx.shared.settings.max_partitions => {
                    session.insert(partition, offset)
                }
                _ => session.remove(&partition),
            };
        }
        let covered = self.stalls.iter().filter(|(key, ..)| key.role == ROLE);
        let covered = covered.filter_map(|(key, stall, _)| {
            Some((key.resource.partition().filter(|key| session.contains_key(key))?, stall))
        });
        let mut retried = false;
        for (partition, stall) in covered.collect::<Vec<_>>() {
            retried |= self
                .step(Key::new(ROLE, partition), Some(stall), Input::Polled(self.poll(id, partition, flight.sent)), cx)
                .retried;
        }
        if advanced {
            self.consumer_advanced(cx);
        }
        self.last_fetch = cx.now;
        self.counters.retries += u64::from(retried);
        self.launch(id, flight);
    }

    pub(super) fn fetch_answered(
        &mut self,
        id: ConnectionId,
        flight: &InFlight,
        response: &Response,
        topics: &[TopicKey],
        cx: &mut Context<'_>,
    ) {
        let sent = flight.sent;
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.session_id = response.session_id;
            connection.fetches_answered += u64::from(response.throttle_ms <= 0 && !response.error.is_error());
        }
        for answer in &response.answers {
            let partition = PartitionKey::of(topics, answer.topic, answer.partition);
            if partition.topic == TopicKey::OTHER {
                continue;
            }
            if answer.error.is_error() {
                let attempt = self.poll(id, partition, sent);
                self.fetch_failed(partition, attempt.payload, cx.now);
                self.refused(Key::new(ROLE, partition), attempt, answer, cx);
            } else if let Some(replica) = answer.read_replica {
                self.feed_each(Key::new(ROLE, partition), |_, _| true, Input::Redirected(replica), cx);
            } else {
                self.fetch_succeeded(id, partition, sent, answer.base_offset, cx);
            }
        }
        if !self.stalls.any(ROLE) {
            return;
        }
        // An incremental response leaves out partitions that are healthy and idle. A throttled or
        // failed one leaves out everything, errors included.
        let silence_is_success = flight.incremental && !response.error.is_error() && response.throttle_ms <= 0;
        let omitted = self.select(|key, state| {
            let waiting =
                state.open().is_some_and(|stall| stall.newest_request == sent.number && stall.has_request_out());
            key.role == ROLE && waiting && (silence_is_success || matches!(state, State::Overdue(_)))
        });
        for partition in omitted.into_iter().filter_map(|(key, _)| key.resource.partition()) {
            self.fetch_succeeded(id, partition, sent, -1, cx);
        }
    }

    /// The log ends at `end`, or that is -1.
    #[inline]
    fn fetch_succeeded(
        &mut self,
        id: ConnectionId,
        partition: PartitionKey,
        sent: Sent,
        end: i64,
        cx: &mut Context<'_>,
    ) {
        if self.positions.any_interrupted() {
            self.check_for_cut_log(partition, self.poll(id, partition, sent), end, cx);
        }
        let (key, before) =
            (Key::new(ROLE, partition), self.role(ROLE).succeeded(partition, sent.endpoint, end, true, cx));
        if self.stalls.is_open(key) {
            let attempt = self.poll(id, partition, sent);
            let success =
                Success { attempt, before, recovered_at: sent.at, bound_if_untied: Bound::Estimate, later_than: None };
            self.feed(key, attempt.payload, Input::Succeeded(success), cx);
        }
    }

    /// What a fetch asks of a partition, whether it lists it or its session does.
    fn poll(&self, id: ConnectionId, partition: PartitionKey, sent: Sent) -> Attempt {
        let offset = self.connections.get(&id).and_then(|connection| connection.session.get(&partition));
        Attempt { sent, payload: offset.map_or(Payload::Unreadable, |offset| Payload::FetchFrom(*offset)) }
    }
}
