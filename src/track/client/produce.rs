//! What a Produce request and its response mean for a client's stalls.

use std::time::Duration;

use super::Client;
use super::connection::{ConnectionId, InFlight};
use super::turns::FrameWork;
use crate::event::{BlindReason, Bound, Role, SignKind};
use crate::text::span;
use crate::track::cluster::Source;
use crate::track::shared::Context;
use crate::track::stall::{Attempt, Input, Key, Sent, State, Success};
use crate::track::time::millis;
use crate::track::topics::{PartitionKey, TopicKey};
use crate::wire::{Answer, ErrorCode, Payload, Response};

const ROLE: Role = Role::Produce;
/// Batches sent during a stall, or this soon after one, are its backlog, and no sample of what is usual.
const AFTERMATH: Duration = Duration::from_millis(500);
/// Partitions remembered per connection as written with acks=0.
const MAX_UNACKNOWLEDGED: usize = 4096;
const SLOW_ANSWERS_IN_A_ROW: u64 = 3;

/// A request from a client that has stalls.
struct Sending {
    sent: Sent,
    /// The oldest request before it on its connection.
    ahead: Option<u64>,
    retried: bool,
}

impl FrameWork for Sending {
    type Partition = (PartitionKey, Payload);

    fn partition(&mut self, (partition, payload): Self::Partition, client: &mut Client, cx: &mut Context<'_>) {
        let key = Key::new(ROLE, partition);
        let input = Input::Sent { attempt: Attempt { sent: self.sent, payload }, ahead: self.ahead };
        client.feed_each(key, |_, state| matches!(state, State::CountingBacklog(_)), input, cx);
        self.retried |= client.stalls.is_open(key) && client.feed(key, payload, input, cx).retried;
    }

    fn finish(self, client: &mut Client, _: &mut Context<'_>) {
        client.counters.retries += u64::from(self.retried);
    }
}

struct Answering {
    flight: InFlight,
    /// Whether it went out during a stall, or in the aftermath of one.
    in_trouble: bool,
    later_than: Option<Duration>,
    /// Whether anything makes it no sample of what is usual.
    disturbed: bool,
}

impl FrameWork for Answering {
    type Partition = (PartitionKey, Answer);

    fn partition(&mut self, (partition, answer): Self::Partition, client: &mut Client, cx: &mut Context<'_>) {
        let Self { flight, in_trouble, later_than, disturbed } = self;
        let (key, sent, later_than) = (Key::new(ROLE, partition), flight.sent, *later_than);
        if answer.error.is_error() && answer.error != ErrorCode::DUPLICATE_SEQUENCE_NUMBER {
            *disturbed = true;
            if let Some(payload) = flight.payload_for(partition) {
                // An error that comes with an offset was met after the append, while the followers were awaited.
                if answer.base_offset >= 0 {
                    client.copies.left_in_doubt(partition, payload, sent.at);
                }
                client.refused(key, Attempt { sent, payload }, &answer, cx);
            }
            return;
        }
        let before = client.role(ROLE).succeeded(partition, sent.endpoint, answer.base_offset, !*in_trouble, cx);
        if before.is_none_or(|before| before.endpoint != sent.endpoint) {
            let source = Source { endpoint: sent.endpoint, topics: &cx.shared.topics, stamp: cx.stamp() };
            cx.cluster().took_write(source, partition);
        }
        if before.is_none()
            && let Some(payload) = flight.payload_for(partition)
        {
            *disturbed |= client.note_first_batch(partition, Attempt { sent, payload }, cx);
        }
        if let Some(before) = before.filter(|before| answer.base_offset < before.offset) {
            client.check_offsets(partition, before, flight, answer.base_offset, cx);
        }
        if (later_than.is_some() || client.stalls.is_open(key))
            && let Some(payload) = flight.payload_for(partition)
        {
            let attempt = Attempt { sent, payload };
            let success = Success {
                attempt,
                before,
                recovered_at: cx.now,
                bound_if_untied: Bound::Lower,
                later_than,
                unread: None,
            };
            *disturbed |= client.feed(key, payload, Input::Succeeded(success), cx).recovered;
            client.note_late_success(partition.topic, attempt, cx);
        }
    }

    #[inline]
    fn finish(self, client: &mut Client, cx: &mut Context<'_>) {
        if !self.disturbed {
            client.sample_latency(&self.flight, self.in_trouble, cx);
        }
        client.spares.keep(self.flight);
    }
}

impl Client {
    pub(super) fn produce_sent(&mut self, id: ConnectionId, flight: InFlight, cx: &mut Context<'_>) {
        self.offsets.note(&flight);
        if self.copies.any_in_doubt() {
            let are_kept = self.keeps_timestamps();
            flight.parts().for_each(|(partition, payload)| self.copies.sent(partition, payload, are_kept));
        }
        if self.stalls.any(ROLE) {
            let sending = Sending { sent: flight.sent, ahead: self.oldest_out_on(id), retried: false };
            self.in_turns(sending, flight.parts(), cx);
        }
        self.launch(id, flight);
    }

    pub(super) fn sent_unacknowledged(&mut self, id: ConnectionId, flight: InFlight, cx: &Context<'_>) {
        cx.shared.blind.frame(BlindReason::AcksZero);
        if let Some(connection) = self.connections.get_mut(&id).filter(|_| flight.parts().next().is_some()) {
            if connection.unacknowledged.is_empty() {
                let client = &self.name.client_id;
                cx.stamp().blind(BlindReason::AcksZero, None, || format!("client {client} produces with acks=0: brokers do not answer, so its errors and stalls cannot be seen"));
            } else if connection.unacknowledged.len() >= MAX_UNACKNOWLEDGED {
                connection.unacknowledged.clear();
            }
            connection.unacknowledged.extend(flight.parts().map(|(key, _)| (key, cx.now)));
        }
        self.spares.keep(flight);
    }

    /// A request that the client itself `delayed` says nothing of how late the broker was.
    pub(super) fn produce_answered(
        &mut self,
        flight: InFlight,
        delayed: bool,
        response: &Response,
        topics: &[TopicKey],
        cx: &mut Context<'_>,
    ) {
        let in_trouble = flight.sent.at.since(self.last_trouble) <= AFTERMATH;
        let later_than = self.threshold_passed(&flight, in_trouble, cx).filter(|_| !delayed);
        let answers = if later_than.is_none() && !in_trouble && !self.stalls.any(ROLE) {
            self.role(ROLE).succeeded_plainly(&response.answers, topics, flight.sent.endpoint, cx.now)
        } else {
            &response.answers
        };
        let answers = answers.iter().map(|answer| (PartitionKey::of(topics, answer.topic, answer.partition), *answer));
        self.in_turns(Answering { flight, in_trouble, later_than, disturbed: delayed }, answers, cx);
    }

    fn sample_latency(&mut self, flight: &InFlight, in_trouble: bool, cx: &mut Context<'_>) {
        let (sent, now) = (flight.sent, cx.now);
        // Slowness from the first request on must not become what is usual.
        if self.baseline.latency().is_some() || now.since(sent.at) < cx.shared.settings.slow_after {
            return self.baseline.record(sent.at, now, flight.oldest_batch, in_trouble);
        }
        self.slow_from_the_start += 1;
        if self.slow_from_the_start >= SLOW_ANSWERS_IN_A_ROW {
            let detail = format!("the latest after {}", span(millis(now.since(sent.at))));
            self.sign(SignKind::AlwaysSlow, cx.cluster().brokers.id_of(sent.endpoint), None, detail, cx);
        }
    }

    /// The delay that is noticeable for this client, if the request may have had one.
    fn threshold_passed(&self, flight: &InFlight, in_trouble: bool, cx: &Context<'_>) -> Option<Duration> {
        let (slow_after, usual_age) = (cx.shared.settings.slow_after, self.baseline.usual_age());
        let extra_age = usual_age
            .zip(flight.oldest_batch)
            .map_or(Duration::ZERO, |(usual, begun)| flight.sent.at.since(begun + usual));
        let threshold = self.baseline.noticeably_late().unwrap_or(slow_after).min(self.baseline.patience(slow_after));
        // Without timestamps, only the gap between successes shows a batch that was held back.
        (cx.now.since(flight.sent.at) + extra_age >= threshold || (in_trouble && usual_age.is_none()))
            .then_some(threshold)
    }
}
