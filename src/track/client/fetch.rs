//! What a Fetch request and its response mean for a client's stalls.

use itertools::Itertools;

use super::Client;
use super::connection::{ConnectionId, InFlight, Session};
use super::turns::FrameWork;
use crate::event::{Bound, Role};
use crate::track::Time;
use crate::track::shared::Context;
use crate::track::stall::{Attempt, Input, Key, Sent, StallId, State, Success, Unread};
use crate::track::topics::{PartitionKey, TopicKey};
use crate::wire::{Answer, Payload, Read, Request, Response};

const ROLE: Role = Role::Fetch;

/// A request, as it bears on the stalls of the partitions that it covers.
struct Polling {
    id: ConnectionId,
    sent: Sent,
    retried: bool,
    /// Whether it asks for a later offset than the last did.
    advanced: bool,
}

impl FrameWork for Polling {
    type Partition = (PartitionKey, StallId);

    fn partition(&mut self, (partition, stall): Self::Partition, client: &mut Client, cx: &mut Context<'_>) {
        let input = Input::Polled(client.poll(self.id, partition, self.sent));
        self.retried |= client.step(Key::new(ROLE, partition), Some(stall), input, cx).retried;
    }

    fn finish(self, client: &mut Client, cx: &mut Context<'_>) {
        if self.advanced {
            client.consumer_advanced(cx);
        }
        client.counters.retries += u64::from(self.retried);
    }
}

/// A response, as it bears on the partitions that it lists.
#[derive(Clone, Copy)]
struct Listed {
    id: ConnectionId,
    sent: Sent,
    /// From when the broker had no reason to hold it.
    due: Time,
    /// An incremental response leaves out partitions that are healthy and idle. A throttled or
    /// failed one leaves out everything, errors included.
    silence_is_success: bool,
}

impl FrameWork for Listed {
    type Partition = (PartitionKey, Answer, Read);

    #[inline]
    fn partition(&mut self, (partition, answer, read): Self::Partition, client: &mut Client, cx: &mut Context<'_>) {
        if answer.error.is_error() {
            let attempt = client.poll(self.id, partition, self.sent);
            client.fetch_failed(partition, attempt.payload, Some(answer.error), cx.now);
            client.refused(Key::new(ROLE, partition), attempt, &answer, cx);
        } else if let Some(replica) = answer.read_replica {
            client.feed_each(Key::new(ROLE, partition), |_, _| true, Input::Redirected(replica), cx);
            client.note_redirect(partition, self.sent, answer.base_offset, read, cx);
        } else {
            let unread = client.note_read(partition, self.sent, self.due, answer.base_offset, read, cx);
            client.fetch_succeeded(self.id, partition, self.sent, answer.base_offset, unread, cx);
        }
    }

    fn finish(self, client: &mut Client, cx: &mut Context<'_>) {
        if !client.stalls.any(ROLE) {
            return;
        }
        let omitted = client.select(|key, state| {
            let waiting =
                state.open().is_some_and(|stall| stall.newest_request == self.sent.number && stall.has_request_out());
            key.role == ROLE && waiting && (self.silence_is_success || matches!(state, State::Overdue(_)))
        });
        client.in_turns(Omitted(self), omitted.into_iter().filter_map(|(key, _)| key.resource.partition()), cx);
    }
}

/// The same response, as it bears on the stalled partitions that it leaves out.
struct Omitted(Listed);

impl FrameWork for Omitted {
    type Partition = PartitionKey;

    fn partition(&mut self, partition: PartitionKey, client: &mut Client, cx: &mut Context<'_>) {
        client.fetch_succeeded(self.0.id, partition, self.0.sent, -1, None, cx);
    }

    fn finish(self, _: &mut Client, _: &mut Context<'_>) {}
}

impl Client {
    pub(super) fn fetch_sent(&mut self, id: ConnectionId, request: &Request, flight: InFlight, cx: &mut Context<'_>) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        if !std::mem::replace(&mut connection.fetches, true) {
            connection.session = self.parked_sessions.resume(connection.endpoint, request.session_id);
        }
        connection.read_committed = request.read_committed;
        let session = &mut connection.session;
        let (watching, mut advanced) = (self.stalls.any_wait() && self.library.fetches_on_demand(), false);
        let earlier = (watching && !flight.incremental).then(|| session.clone());
        if !flight.incremental {
            session.clear();
        }
        let limit = cx.shared.settings.max_partitions;
        let may_grow = |session: &Session| session.len() < limit && cx.stamp().has_room_for(session.len() * 40);
        for (partition, payload) in flight.parts() {
            advanced |= watching
                && matches!(payload, Payload::FetchFrom(offset) if earlier.as_ref().unwrap_or(session).get(&partition).is_some_and(|before| offset > *before));
            match payload {
                Payload::FetchFrom(offset) if session.len() < session.capacity().min(limit) || may_grow(session) => {
                    session.insert(partition, offset)
                }
                _ => session.remove(&partition),
            };
        }
        let covered = self.stalls.iter().filter(|(key, ..)| key.role == ROLE);
        let covered = covered.filter_map(|(key, stall, _)| {
            Some((key.resource.partition().filter(|key| session.contains_key(key))?, stall))
        });
        let covered = covered.sorted_unstable_by_key(|(_, stall)| *stall);
        self.in_turns(Polling { id, sent: flight.sent, retried: false, advanced }, covered, cx);
        self.last_fetch = cx.now;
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
        if let Some(connection) = self.connections.get_mut(&id) {
            (connection.session_id, connection.last_fetched) = (response.session_id, cx.now);
            connection.fetches_answered += u64::from(response.throttle_ms <= 0 && !response.error.is_error());
        }
        let silence_is_success = flight.incremental && !response.error.is_error() && response.throttle_ms <= 0;
        let answers = response.answers.iter().zip(&response.reads);
        let answers =
            answers.map(|(answer, read)| (PartitionKey::of(topics, answer.topic, answer.partition), *answer, *read));
        let followed = answers.filter(|(partition, ..)| partition.topic != TopicKey::OTHER);
        let due = flight.sent.at + flight.max_wait;
        self.in_turns(Listed { id, sent: flight.sent, due, silence_is_success }, followed, cx);
    }

    /// The log ends at `end`, or that is -1.
    #[inline]
    fn fetch_succeeded(
        &mut self,
        id: ConnectionId,
        partition: PartitionKey,
        sent: Sent,
        end: i64,
        unread: Option<Unread>,
        cx: &mut Context<'_>,
    ) {
        if self.positions.any_interrupted() {
            self.check_for_jump(partition, self.poll(id, partition, sent), end, cx);
        }
        let (key, before) =
            (Key::new(ROLE, partition), self.role(ROLE).succeeded(partition, sent.endpoint, end, true, cx));
        if unread.is_some() || self.stalls.is_open(key) {
            let attempt = self.poll(id, partition, sent);
            let success = Success {
                attempt,
                before,
                recovered_at: sent.at,
                bound_if_untied: Bound::Estimate,
                later_than: None,
                unread,
            };
            self.feed(key, attempt.payload, Input::Succeeded(success), cx);
        }
    }

    /// What a fetch asks of a partition, whether it lists it or its session does.
    fn poll(&self, id: ConnectionId, partition: PartitionKey, sent: Sent) -> Attempt {
        let offset = self.connections.get(&id).and_then(|connection| connection.session.get(&partition));
        Attempt { sent, payload: offset.map_or(Payload::Unreadable, |offset| Payload::FetchFrom(*offset)) }
    }
}
