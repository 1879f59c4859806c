//! What a Produce request and its response mean for a client's stalls.

use std::time::Duration;

use super::closing::UNUSUAL_WAIT;
use super::lane::InFlight;
use super::side::Slot;
use super::{Client, LaneId};
use crate::event::{BlindReason, Bound, Cause, Evidence, Outcome, Role, StepKind};
use crate::track::Time;
use crate::track::context::Context;
use crate::track::stall::{Sent, Stall, Standing};
use crate::track::topics::{PartitionKey, TopicKey};
use crate::wire::{Batch, ErrorCode, Payload, Response};

const ROLE: Role = Role::Produce;
/// Other records that come this long after the last attempt show that the client gave up.
const GAVE_UP_AFTER: Duration = Duration::from_secs(5);
/// Up to this long after it, they more likely overtook the retry.
const OVERTAKEN_WITHIN: Duration = Duration::from_secs(1);
/// How far a batch's timestamp may lie before the disruption and still be the client's own clock.
pub(super) const STAMP_SLACK: Duration = Duration::from_secs(1);
/// A batch begun after the recovery needs this much extra age to count as held by the disruption.
const HELD_AFTER_RECOVERY: Duration = Duration::from_millis(30);
/// Batches sent during a stall, or this soon after one, are its backlog, and no sample of what is usual.
const AFTERMATH: Duration = Duration::from_millis(500);
/// Partitions remembered per connection as written with acks=0.
const MAX_UNACKNOWLEDGED: usize = 4096;

impl Client {
    pub(super) fn produce_sent(&mut self, lane: LaneId, flight: InFlight, cx: &mut Context<'_>) {
        self.numberings.note(&flight);
        if !self.side(ROLE).stalls.is_empty() || !self.settling.is_empty() {
            let oldest_here =
                self.lanes.get(&lane).and_then(|lane| lane.in_flight.front()).map(|oldest| oldest.sent.number);
            let mut retried = false;
            for (key, payload) in flight.parts() {
                self.count_backlog(key, payload, cx);
                if let Some(stall) = self.side(ROLE).take(key, payload) {
                    retried |= self.sent_during(stall, flight.sent, payload, oldest_here, cx);
                }
            }
            self.ledger.retries += u64::from(retried);
        }
        self.launch(lane, flight);
    }

    pub(super) fn launch(&mut self, lane: LaneId, flight: InFlight) {
        for topic in &flight.topics {
            self.refreshed.entry(*topic).or_insert(Time::LONG_AGO);
        }
        if let Some(lane) = self.lanes.get_mut(&lane) {
            lane.in_flight.push_back(flight);
        }
    }

    pub(super) fn sent_unacknowledged(&mut self, lane: LaneId, flight: InFlight, cx: &Context<'_>) {
        cx.tracker.blind.frame(BlindReason::AcksZero);
        if let Some(lane) = self.lanes.get_mut(&lane).filter(|_| flight.parts().next().is_some()) {
            if lane.unacknowledged.is_empty() {
                let client = &self.name.client_id;
                cx.stamp().blind(BlindReason::AcksZero, None, || format!("client {client} produces with acks=0: brokers do not answer, so its errors and stalls cannot be seen"));
            } else if lane.unacknowledged.len() >= MAX_UNACKNOWLEDGED {
                lane.unacknowledged.clear();
            }
            lane.unacknowledged.extend(flight.parts().map(|(key, _)| (key, cx.now)));
        }
        self.spares.keep(flight);
    }

    /// Returns whether the request is a retry. `oldest_here` is the oldest one out on its connection.
    fn sent_during(
        &mut self,
        mut stall: Stall,
        sent: Sent,
        payload: Payload,
        oldest_here: Option<u64>,
        cx: &mut Context<'_>,
    ) -> bool {
        let (now, repeated) = (cx.now, stall.is_repeated_by(payload));
        let behind_the_first = oldest_here.is_some_and(|oldest| oldest <= stall.first_request);
        match (stall.payload, stall.standing) {
            (None, _) => {
                if !self.weigh_suspicion(&mut stall, sent, payload, cx) {
                    self.dismiss(stall, cx);
                    return false;
                }
                let cause = if stall.from == Some(sent.endpoint) && oldest_here.is_some() {
                    Cause::Slow
                } else {
                    Cause::Connection
                };
                stall.supersede_attempts(cx.cluster(), now);
                self.confirm(&mut stall, cause, now);
            }
            (_, Standing::Confirmed) if repeated || behind_the_first || stall.has_request_out() => {}
            (_, Standing::Confirmed) => {
                let ready = self.waited_unusually(payload, sent, cx).unwrap_or(sent.at);
                let silence = ready.since(stall.last_excuse);
                if silence > GAVE_UP_AFTER {
                    let at = stall.last_attempt;
                    self.close(ROLE, stall, Outcome::Abandoned, at, None, cx);
                    return false;
                }
                if silence > OVERTAKEN_WITHIN {
                    stall.bound = Bound::Estimate;
                }
            }
            (_, Standing::Suspected) if behind_the_first => stall.hold_up(payload),
            _ if repeated => {
                stall.supersede_attempts(cx.cluster(), now);
                self.confirm(&mut stall, Cause::Connection, now);
            }
            _ => {}
        }
        let confirmed = stall.standing == Standing::Confirmed;
        if confirmed {
            stall.sent(sent, payload, cx.cluster());
        }
        self.side(ROLE).put(stall);
        confirmed && repeated
    }

    /// The first batch after a disruption shows whether the client was waiting. If so, this sets
    /// the stall's start and evidence.
    fn weigh_suspicion(&mut self, stall: &mut Stall, sent: Sent, payload: Payload, cx: &Context<'_>) -> bool {
        let Payload::Batch(batch) = payload else { return false };
        if let Some((begun, usual_age)) = self.usable_timestamp(&batch, stall.start, cx) {
            let recovery = stall
                .told
                .filter(|(leader, _)| leader.id.is_some())
                .map_or(stall.last_excuse, |(_, since)| since.max(stall.last_excuse));
            let margin = if begun < recovery { UNUSUAL_WAIT } else { HELD_AFTER_RECOVERY };
            stall.bound = if begun + usual_age < stall.start { Bound::Lower } else { Bound::Estimate };
            (stall.evidence, stall.start) = (Evidence::BatchAge, begun.max(stall.start));
            return sent.at.since(stall.start) > usual_age + margin;
        }
        let Some(slot) = self.side(ROLE).slots.get(&stall.key).copied() else { return false };
        let held_up = was_interrupted(&slot, stall, sent.at);
        (stall.evidence, stall.bound, stall.start) = (Evidence::Gap, Bound::Upper, slot.last_success);
        held_up
    }

    /// When the batch was begun and how old batches usually are, if its timestamp tells that.
    fn usable_timestamp(&self, batch: &Batch, disruption: Time, cx: &Context<'_>) -> Option<(Time, Duration)> {
        let begun = cx.tracker.time_of(batch.base_timestamp);
        let (usual_age, earliest) = match self.habits.usual_age() {
            Some(usual_age) => (usual_age, disruption.min(self.last_trouble.max(disruption - GAVE_UP_AFTER))),
            // A client that started in mid-outage has no habits yet, but cannot predate itself.
            None if !self.habits.knows_ages() && !self.habits.restamps => (Duration::ZERO, self.first_seen),
            None => return None,
        };
        (begun + usual_age + STAMP_SLACK >= earliest && begun <= cx.now + STAMP_SLACK).then_some((begun, usual_age))
    }

    fn count_backlog(&mut self, key: PartitionKey, payload: Payload, cx: &Context<'_>) {
        if let (Some(settling), Payload::Batch(batch), Some(usual_age)) =
            (self.settling.get_mut(&key), payload, self.habits.usual_age())
            && cx.tracker.time_of(batch.base_timestamp) + usual_age < settling.end
            && settling.event.head.producer_id == batch.producer()
            && let (Some(delayed), Ok(records)) = (&mut settling.event.records_delayed, u64::try_from(batch.records))
        {
            *delayed += records;
        }
    }

    pub(super) fn produce_answered(
        &mut self,
        flight: &mut InFlight,
        response: &Response,
        topics: &[TopicKey],
        cx: &mut Context<'_>,
    ) {
        let (sent, now) = (flight.sent, cx.now);
        let extra_age = self
            .habits
            .usual_age()
            .zip(flight.oldest_batch)
            .map_or(Duration::ZERO, |(usual, begun)| sent.at.since(begun + usual));
        let threshold = self
            .habits
            .noticeably_late()
            .unwrap_or(cx.tracker.settings.slow_after)
            .min(self.habits.patience(cx.tracker.settings.slow_after));
        let late = now.since(sent.at) + extra_age >= threshold;
        let in_trouble = sent.at.since(self.last_trouble) <= AFTERMATH;
        // Without timestamps, only the gap between successes shows a batch that was held back.
        let late = late || (in_trouble && self.habits.usual_age().is_none());
        let mut undisturbed = true;
        let calm = !late && !in_trouble && self.side(ROLE).stalls.is_empty();
        let answers = if calm {
            self.side(ROLE).succeeded_plainly(&response.answers, topics, sent.endpoint, now)
        } else {
            &response.answers
        };
        for answer in answers {
            let key = PartitionKey::of(topics, answer.topic, answer.partition);
            if answer.error.is_error() && answer.error != ErrorCode::DUPLICATE_SEQUENCE_NUMBER {
                undisturbed = false;
                if let Some(payload) = flight.payload_for(key) {
                    self.refused(ROLE, key, sent, payload, answer, cx);
                }
                continue;
            }
            let side = self.side(ROLE);
            let before = side.succeeded(key, sent.endpoint, answer.base_offset, !in_trouble, cx);
            let stalled = !side.stalls.is_empty() && side.stalls.contains_key(&key);
            if let Some(before) = before.filter(|before| answer.base_offset < before.offset) {
                self.check_offsets(key, before, flight, answer.base_offset, cx);
            }
            if (stalled || late)
                && let Some(payload) = flight.payload_for(key)
            {
                match self.side(ROLE).take(key, payload) {
                    Some(stall) => undisturbed &= !self.acknowledged_during(stall, before, sent, payload, cx),
                    None if late => self.answered_late(key, before, sent, payload, threshold, cx),
                    None => {}
                }
            }
        }
        if undisturbed {
            self.habits.record(sent.at, now, flight.oldest_batch, in_trouble);
        }
    }

    /// Returns whether the success ended a stall with a failure in it.
    fn acknowledged_during(
        &mut self,
        mut stall: Stall,
        before: Option<Slot>,
        sent: Sent,
        payload: Payload,
        cx: &mut Context<'_>,
    ) -> bool {
        let (key, now) = (stall.key, cx.now);
        let outcome = match stall.standing {
            Standing::Suspected if stall.payload.is_some() && sent.number == stall.first_request => Outcome::Slow,
            Standing::Confirmed
                if stall.cause == Cause::Slow && stall.error.is_none() && sent.number >= stall.first_request =>
            {
                Outcome::Slow
            }
            Standing::Confirmed
                if sent.number > stall.first_request
                    || (sent.number == stall.first_request && stall.evidence != Evidence::Retry) =>
            {
                Outcome::Recovered
            }
            _ => {
                // An earlier request of the pipeline got through, so the partition has not stalled yet.
                if stall.standing == Standing::Suspected && stall.payload.is_some() && sent.number < stall.first_request
                {
                    (stall.start, stall.bound) = (now, Bound::Lower);
                }
                self.side(ROLE).put(stall);
                return false;
            }
        };
        if !stall.is_repeated_by(payload) {
            stall.bound = stall.bound.and(Bound::Lower);
            // One process, one batch outstanding, and its successor is younger: it was stamped anew.
            let resent_at_once =
                stall.evidence == Evidence::Retry && stall.bound == Bound::Lower && !self.side(ROLE).is_shared(now);
            self.habits.restamps |= resent_at_once
                && stall.was_retried_as_other_batch()
                && self.waited_unusually(payload, sent, cx).is_none();
        }
        stall.step(now, StepKind::Acknowledged, cx.cluster().brokers.id_of(sent.endpoint), None);
        self.close(ROLE, stall, outcome, now, Some(sent.endpoint), cx);
        self.side(ROLE).settle(key, before, now);
        outcome == Outcome::Recovered
    }
}

/// Whether a partition in steady use until the disruption then went unusually long without use.
pub(super) fn was_interrupted(slot: &Slot, stall: &Stall, resumed: Time) -> bool {
    let Some(allowance) = slot.steady_interval().map(|interval| interval * 2 + HELD_AFTER_RECOVERY) else {
        return false;
    };
    let active_until_then = stall.start.since(slot.last_success) <= allowance + STAMP_SLACK;
    stall.standing == Standing::Suspected && active_until_then && resumed.since(slot.last_success) > allowance
}
