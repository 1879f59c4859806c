//! What a Produce request and its response mean for a client's stalls.

use std::time::Duration;

use super::Client;
use super::connection::{ConnectionId, InFlight};
use crate::event::{BlindReason, Bound, Role, SignKind};
use crate::text::span;
use crate::track::cluster::Source;
use crate::track::shared::Context;
use crate::track::stall::{Attempt, Input, Key, State, Success};
use crate::track::time::millis;
use crate::track::topics::{PartitionKey, TopicKey};
use crate::wire::{ErrorCode, Response};

const ROLE: Role = Role::Produce;
/// Batches sent during a stall, or this soon after one, are its backlog, and no sample of what is usual.
const AFTERMATH: Duration = Duration::from_millis(500);
/// Partitions remembered per connection as written with acks=0.
const MAX_UNACKNOWLEDGED: usize = 4096;
const SLOW_ANSWERS_IN_A_ROW: u64 = 3;

impl Client {
    pub(super) fn produce_sent(&mut self, id: ConnectionId, flight: InFlight, cx: &mut Context<'_>) {
        self.offsets.note(&flight);
        if self.stalls.any(ROLE) {
            let ahead = self.oldest_out_on(id);
            let mut retried = false;
            for (partition, payload) in flight.parts() {
                let (key, input) =
                    (Key::new(ROLE, partition), Input::Sent { attempt: Attempt { sent: flight.sent, payload }, ahead });
                self.feed_each(key, |_, state| matches!(state, State::CountingBacklog(_)), input, cx);
                retried |= self.stalls.is_open(key) && self.feed(key, payload, input, cx).retried;
            }
            self.counters.retries += u64::from(retried);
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
        flight: &mut InFlight,
        delayed: bool,
        response: &Response,
        topics: &[TopicKey],
        cx: &mut Context<'_>,
    ) {
        let (sent, now) = (flight.sent, cx.now);
        let in_trouble = sent.at.since(self.last_trouble) <= AFTERMATH;
        let later_than = self.threshold_passed(flight, in_trouble, cx).filter(|_| !delayed);
        let answers = if later_than.is_none() && !in_trouble && !self.stalls.any(ROLE) {
            self.role(ROLE).succeeded_plainly(&response.answers, topics, sent.endpoint, now)
        } else {
            &response.answers
        };
        let mut disturbed = delayed;
        for answer in answers {
            let partition = PartitionKey::of(topics, answer.topic, answer.partition);
            let key = Key::new(ROLE, partition);
            if answer.error.is_error() && answer.error != ErrorCode::DUPLICATE_SEQUENCE_NUMBER {
                disturbed = true;
                if let Some(payload) = flight.payload_for(partition) {
                    self.refused(key, Attempt { sent, payload }, answer, cx);
                }
                continue;
            }
            let before = self.role(ROLE).succeeded(partition, sent.endpoint, answer.base_offset, !in_trouble, cx);
            if before.is_none_or(|before| before.endpoint != sent.endpoint) {
                let source = Source { endpoint: sent.endpoint, topics: &cx.shared.topics, stamp: cx.stamp() };
                cx.cluster().took_write(source, partition);
            }
            if let Some(before) = before.filter(|before| answer.base_offset < before.offset) {
                self.check_offsets(partition, before, flight, answer.base_offset, cx);
            }
            if (later_than.is_some() || self.stalls.is_open(key))
                && let Some(payload) = flight.payload_for(partition)
            {
                let attempt = Attempt { sent, payload };
                let success = Success { attempt, before, recovered_at: now, bound_if_untied: Bound::Lower, later_than };
                disturbed |= self.feed(key, payload, Input::Succeeded(success), cx).recovered;
            }
        }
        if disturbed {
            return;
        }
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
