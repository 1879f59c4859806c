//! What a Fetch request and its response mean for a client's stalls.

use super::lane::InFlight;
use super::produce::was_interrupted;
use super::{Client, LaneId};
use crate::event::{Bound, Cause, Evidence, Outcome, Role, StepKind};
use crate::track::context::Context;
use crate::track::stall::{Sent, Stall, Standing};
use crate::track::topics::{PartitionKey, TopicKey};
use crate::wire::{Payload, Response};

const ROLE: Role = Role::Fetch;

impl Client {
    pub(super) fn fetch_sent(&mut self, lane_id: LaneId, session_id: i32, flight: InFlight, cx: &mut Context<'_>) {
        let Some(lane) = self.lanes.get_mut(&lane_id) else { return };
        if !std::mem::replace(&mut lane.fetches, true) {
            lane.session = self.parked_sessions.resume(lane.endpoint, session_id);
        }
        if !flight.incremental {
            lane.session.clear();
        }
        for (key, payload) in flight.parts() {
            match payload {
                Payload::FetchFrom(offset) if lane.session.len() < cx.tracker.settings.max_partitions => {
                    lane.session.insert(key, offset)
                }
                _ => lane.session.remove(&key),
            };
        }
        let covered = self.sides[ROLE as usize].take_if(|stall| lane.session.contains_key(&stall.key));
        self.ledger.retries += u64::from(!covered.is_empty());
        for stall in covered {
            let payload = self.session_payload(lane_id, stall.key);
            self.fetched_during(stall, flight.sent, payload, cx);
        }
        self.launch(lane_id, flight);
    }

    fn fetched_during(&mut self, mut stall: Stall, sent: Sent, payload: Payload, cx: &mut Context<'_>) {
        let now = cx.now;
        if stall.payload.is_none() {
            // No fetch was out when the broker went, so the consumer may not have been waiting.
            if !self.side(ROLE).slots.get(&stall.key).is_some_and(|slot| was_interrupted(slot, &stall, sent.at)) {
                return self.dismiss(stall, cx);
            }
            (stall.evidence, stall.bound) = (Evidence::Gap, Bound::Upper);
        }
        if stall.standing != Standing::Confirmed {
            stall.supersede_attempts(cx.cluster(), now);
            self.confirm(&mut stall, Cause::Connection, now);
        }
        stall.sent(sent, payload, cx.cluster());
        self.side(ROLE).put(stall);
    }

    pub(super) fn fetch_answered(
        &mut self,
        lane: LaneId,
        flight: &InFlight,
        response: &Response,
        topics: &[TopicKey],
        cx: &mut Context<'_>,
    ) {
        let (sent, now) = (flight.sent, cx.now);
        self.lanes.entry(lane).and_modify(|lane| lane.session_id = response.session_id);
        for answer in &response.answers {
            let key = PartitionKey::of(topics, answer.topic, answer.partition);
            if key.topic == TopicKey::OTHER {
                continue;
            }
            if answer.error.is_error() {
                self.refused(ROLE, key, sent, self.session_payload(lane, key), answer, cx);
            } else if let Some(replica) = answer.read_replica {
                self.side(ROLE)
                    .stalls
                    .get_mut(&key)
                    .into_iter()
                    .flatten()
                    .for_each(|stall| stall.redirected(replica, now));
            } else {
                self.fetch_succeeded(lane, key, sent, cx);
            }
        }
        // An incremental response leaves out partitions that are healthy and idle. A throttled or
        // failed one leaves out everything, errors included.
        let silence_is_success = flight.incremental && !response.error.is_error() && response.throttle_ms <= 0;
        let waiting = |stall: &&Stall| stall.newest_request == sent.number && stall.has_request_out();
        let omitted: Vec<PartitionKey> =
            self.side(ROLE).stalls.values().flatten().filter(waiting).map(|stall| stall.key).collect();
        for key in omitted {
            if silence_is_success || self.is_only_slow(key) {
                self.fetch_succeeded(lane, key, sent, cx);
            }
        }
    }

    fn is_only_slow(&mut self, key: PartitionKey) -> bool {
        self.side(ROLE).stalls.get(&key).into_iter().flatten().any(|stall| stall.standing == Standing::Suspected)
    }

    fn fetch_succeeded(&mut self, lane: LaneId, key: PartitionKey, sent: Sent, cx: &mut Context<'_>) {
        let before = self.side(ROLE).succeeded(key, sent.endpoint, -1, true, cx);
        if self.side(ROLE).stalls.is_empty() {
            return;
        }
        let payload = self.session_payload(lane, key);
        let Some(mut stall) = self.side(ROLE).take(key, payload) else { return };
        let (outcome, at) = match stall.standing {
            Standing::Suspected if stall.payload.is_some() && sent.number == stall.first_request => {
                (Outcome::Slow, cx.now)
            }
            // The wait for records that follows is long polling, not the stall.
            Standing::Confirmed if sent.number > stall.first_request || stall.evidence == Evidence::Gap => {
                (Outcome::Recovered, sent.at)
            }
            _ if stall.payload.is_none() => return self.dismiss(stall, cx),
            _ => return self.side(ROLE).put(stall),
        };
        if stall.rebalanced {
            stall.bound = stall.bound.and(Bound::Upper);
        } else if !stall.is_repeated_by(payload) {
            stall.bound = Bound::Estimate;
        }
        stall.step(at, StepKind::Acknowledged, cx.cluster().brokers.id_of(sent.endpoint), None);
        self.close(ROLE, stall, outcome, at, Some(sent.endpoint), cx);
        self.side(ROLE).settle(key, before, at);
    }

    fn session_payload(&self, lane: LaneId, key: PartitionKey) -> Payload {
        self.lanes
            .get(&lane)
            .and_then(|lane| lane.session.get(&key))
            .map_or(Payload::Unreadable, |offset| Payload::FetchFrom(*offset))
    }
}
