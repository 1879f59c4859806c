//! Stalls that a connection shows with no error code: it is lost, or its requests go unanswered.

use std::time::Duration;

use super::lane::{InFlight, Lane};
use super::side::Slot;
use super::suspicion::RECENTLY_USED;
use super::{Client, Closer, LaneId};
use crate::event::{Bound, Cause, Role, SignKind};
use crate::track::context::Context;
use crate::track::stall::{Failure, Phase, Sent, Standing};
use crate::track::topics::PartitionKey;
use crate::wire::Payload;

/// A consumer that got records this recently is between two fetches, not paused.
const BETWEEN_FETCHES: Duration = Duration::from_millis(500);
/// A broker that refuses an acks=0 write closes the connection as soon as it reads it.
const UNACKNOWLEDGED_WINDOW: Duration = Duration::from_secs(5);

impl Client {
    /// The connection has ended for this client, with whatever was still out on it.
    pub fn lane_closed(&mut self, id: LaneId, closer: Closer, cx: &mut Context<'_>) {
        let Some(mut lane) = self.lanes.remove(&id) else { return };
        let (hung, was_idle) = (lane.is_hung(), lane.in_flight.is_empty());
        for flight in std::mem::take(&mut lane.in_flight) {
            for (key, payload) in self.at_stake(&lane, &flight) {
                self.request_lost(&flight, key, payload, closer, hung, cx);
            }
        }
        if closer == Closer::Broker {
            self.consumer_cut_off(&lane, cx);
            self.check_for_misrouted_writes(&lane, cx);
        }
        if was_idle {
            self.parked_sessions.park(lane, cx.now);
        }
    }

    /// The partitions that wait on a request.
    fn at_stake(&self, lane: &Lane, flight: &InFlight) -> Vec<(PartitionKey, Payload)> {
        if flight.role == Role::Produce {
            return flight.parts().collect();
        }
        let slots = &self.sides[Role::Fetch as usize].slots;
        let moved_on = |key: &PartitionKey| {
            slots.get(key).is_some_and(|slot| slot.endpoint != lane.endpoint && slot.last_success > flight.sent.at)
        };
        let mut parts: Vec<_> = lane
            .session
            .iter()
            .filter(|(key, _)| !moved_on(key))
            .map(|(key, offset)| (*key, Payload::FetchFrom(*offset)))
            .collect();
        parts.sort_unstable_by_key(|(key, _)| *key);
        parts
    }

    fn request_lost(
        &mut self,
        flight: &InFlight,
        key: PartitionKey,
        payload: Payload,
        closer: Closer,
        hung: bool,
        cx: &mut Context<'_>,
    ) {
        let (role, sent, now) = (flight.role, flight.sent, cx.now);
        let brokers_doing = closer == Closer::Broker || hung;
        // Cancelling a long poll is how a consumer stops or changes its partitions.
        if role == Role::Fetch && !brokers_doing && !self.side(role).stalls.contains_key(&key) {
            return;
        }
        let start = if role == Role::Fetch { now } else { sent.at };
        let Some(mut stall) = self.stall_for(role, key, sent, payload, start, cx) else { return };
        if brokers_doing {
            self.confirm(&mut stall, Cause::Connection, now);
        } else if stall.standing != Standing::Confirmed {
            stall.standing = Standing::Dormant;
        }
        // A client that sent the request again elsewhere has already been through this failure.
        let already_retrying =
            sent.number < stall.newest_request && stall.from == Some(sent.endpoint) && stall.phase().1 == Phase::Retry;
        if !already_retrying {
            stall.hold_up(payload);
            stall.failed(
                sent,
                if closer == Closer::Broker { Failure::Dropped } else { Failure::Ignored },
                None,
                None,
                cx.cluster(),
                now,
            );
        }
        self.side(role).put(stall);
    }

    /// Stalls the partitions that the consumer was about to fetch again.
    fn consumer_cut_off(&mut self, lane: &Lane, cx: &mut Context<'_>) {
        let now = cx.now;
        let between_fetches = |slot: &Slot| {
            lane.fetches && slot.endpoint == lane.endpoint && now.since(slot.last_success) < BETWEEN_FETCHES
        };
        for (key, _) in self.unstalled(Role::Fetch, between_fetches) {
            let sent = Sent { number: self.requests, at: now, endpoint: lane.endpoint };
            let Some(mut stall) = self.stall_for(Role::Fetch, key, sent, Payload::Unreadable, now, cx) else {
                continue;
            };
            self.confirm(&mut stall, Cause::Connection, now);
            stall.failed(sent, Failure::Dropped, None, None, cx.cluster(), now);
            self.side(Role::Fetch).put(stall);
        }
    }

    fn check_for_misrouted_writes(&self, lane: &Lane, cx: &mut Context<'_>) {
        let now = cx.now;
        let recent = || lane.unacknowledged.iter().filter(|(_, at)| now.since(**at) < UNACKNOWLEDGED_WINDOW);
        if recent().next().is_none() {
            return;
        }
        let cluster = cx.cluster();
        let broker = cluster.brokers.id_of(lane.endpoint);
        let led_elsewhere = |key: PartitionKey| {
            cluster
                .leader(key)
                .and_then(|leader| leader.id)
                .filter(|leader| broker.is_some_and(|broker| broker != *leader))
        };
        let Some((&key, _)) = recent().max_by_key(|(key, at)| (led_elsewhere(**key).is_some(), **at)) else { return };
        let closer = cluster.brokers.label_of(lane.endpoint);
        let detail = match led_elsewhere(key) {
            Some(leader) => format!(
                "broker {closer} closed the connection after an acks=0 write to a partition that broker {leader} leads"
            ),
            None => format!(
                "broker {closer} closed the connection after an acks=0 write, which is how it refuses one; no other leader had been seen yet"
            ),
        };
        self.sign(SignKind::MisroutedWrite, broker, key, detail, cx);
    }

    /// Opens suspicions for requests that have gone unanswered for too long.
    pub(super) fn notice_overdue(&mut self, cx: &mut Context<'_>) {
        let (slow_after, now) = (cx.tracker.settings.slow_after, cx.now);
        let produce_patience = self.habits.patience(slow_after);
        let newly_overdue = |flight: &InFlight| {
            !flight.overdue
                && now.since(flight.sent.at)
                    >= if flight.role == Role::Fetch { flight.max_wait + slow_after } else { produce_patience }
        };
        let ids: Vec<LaneId> =
            self.lanes.iter().filter(|(_, lane)| lane.in_flight.iter().any(newly_overdue)).map(|(id, _)| *id).collect();
        for id in ids {
            let Some(mut lane) = self.lanes.remove(&id) else { continue };
            for flight in lane.in_flight.iter().filter(|flight| newly_overdue(flight)) {
                self.suspect_overdue(&lane, flight, cx);
            }
            if let Some(oldest) =
                lane.in_flight.front().filter(|oldest| newly_overdue(oldest) && oldest.role == Role::Produce)
            {
                // A full connection also holds back the partitions that were not in these requests.
                let held_back =
                    |slot: &Slot| slot.endpoint == lane.endpoint && now.since(slot.last_success) < RECENTLY_USED;
                for (key, _) in self.unstalled(Role::Produce, held_back) {
                    self.suspect(
                        Role::Produce,
                        key,
                        Cause::Slow,
                        Some((lane.endpoint, Failure::Ignored)),
                        oldest.sent.at,
                        cx,
                    );
                }
            }
            for flight in &mut lane.in_flight {
                flight.overdue |= newly_overdue(flight);
            }
            self.lanes.insert(id, lane);
        }
    }

    fn suspect_overdue(&mut self, lane: &Lane, flight: &InFlight, cx: &mut Context<'_>) {
        for (key, payload) in self.at_stake(lane, flight) {
            let due = flight.sent.at + flight.max_wait;
            let start = self.side(flight.role).slots.get(&key).map_or(due, |slot| due.max(slot.last_success));
            let Some(mut stall) = self.stall_for(flight.role, key, flight.sent, payload, start, cx) else { continue };
            if start > flight.sent.at && stall.first_request == flight.sent.number {
                // It was out before that: long polling, or behind requests that were being answered.
                stall.bound = Bound::Lower;
            }
            stall.hold_up(payload);
            self.side(flight.role).put(stall);
        }
    }
}
