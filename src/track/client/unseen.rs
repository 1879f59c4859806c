//! What is not seen of a client, because a capture lacks packets or memory is short. Such a gap is no stall.

use std::time::Duration;

use super::Client;
use super::connection::ConnectionId;
use crate::event::Role;
use crate::track::partition_use::PartitionUse;
use crate::track::shared::Context;
use crate::track::stall::{Input, Key, State};
use crate::track::topics::PartitionKey;
use crate::wire::{Api, Request};

/// A client that is going to retry at the same broker does so within its default backoff.
const RETRIED_WITHIN: Duration = Duration::from_millis(1500);

impl Client {
    /// A retry can have gone on any connection, so only a stall with a request out on another one goes on.
    pub fn lose_sight_of(&mut self, id: ConnectionId, cx: &mut Context<'_>) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        connection.in_flight.clear();
        connection.session.clear();
        let uses = self.roles.iter_mut().flat_map(|role| role.uses.values_mut());
        uses.filter(|usage| usage.endpoint == connection.endpoint).for_each(|usage| usage.last_success = cx.now);
        let flights = self.connections.values().flat_map(|connection| &connection.in_flight);
        let in_sight: foldhash::HashSet<u64> = flights.map(|flight| flight.sent.number).collect();
        let is_unseen = |state: &State| state.open().is_some_and(|stall| !in_sight.contains(&stall.newest_request));
        self.feed_all(|_, state| is_unseen(state), Input::Unseen, cx);
    }

    /// Frees all that it has for requests and stalls. Each stall ends as a lower bound.
    pub(super) fn let_go(&mut self, cx: &mut Context<'_>) {
        for connection in self.connections.values_mut() {
            (connection.in_flight, connection.session, connection.unacknowledged) = Default::default();
        }
        (self.spares, self.copies.in_doubt) = Default::default();
        self.feed_all(|_, state| state.open().is_some(), Input::Unseen, cx);
        let uses = self.roles.iter_mut().map(|role| role.forget_uses(|_, _| true));
        cx.shared.use_budget.release(uses.sum());
    }

    /// A request that is not followed may be the retry that ends a stall, or the write that keeps a partition in use.
    pub(super) fn pass_over(&mut self, request: &mut Request, cx: &mut Context<'_>) {
        let mut topics = Vec::new();
        cx.shared.topics.resolve(&request.topics, &mut topics, cx.stamp());
        let role = if request.api == Api::PRODUCE { Role::Produce } else { self.likely_role() };
        for part in std::mem::take(&mut request.parts) {
            let partition = PartitionKey::of(&topics, part.topic, part.partition);
            self.role(role).uses.get_mut(&partition).into_iter().for_each(|usage| usage.last_success = cx.now);
            self.feed_each(Key::new(role, partition), |_, state| state.open().is_some(), Input::Unseen, cx);
        }
        if request.api != Api::PRODUCE && !self.stalls.is_empty() {
            self.feed_all(
                |key, state| state.open().is_some() && (key.is_wait() || key.role == Role::Fetch),
                Input::Unseen,
                cx,
            );
        }
    }

    /// For a capture that shows only one broker. Returns whether a stall was left without its end.
    pub fn lose_sight_of_retries(&mut self, cx: &mut Context<'_>) -> bool {
        let now = cx.now;
        let has_left = |state: &State| {
            state
                .open()
                .is_some_and(|stall| !stall.has_request_out() && now.since(stall.last_attempt) >= RETRIED_WITHIN)
        };
        let any_stalled = self.stalls.iter().any(|(.., state)| matches!(state, State::Stalled(_)) && has_left(state));
        self.feed_all(|_, state| has_left(state), Input::Unseen, cx);
        any_stalled
    }

    /// Where it was last served each partition, unless it has been refused there since.
    pub fn served_partitions(&self) -> impl Iterator<Item = (Role, PartitionKey, &PartitionUse)> {
        let uses = |role: Role| self.roles[role as usize].uses.iter().map(move |(key, usage)| (role, *key, usage));
        [Role::Produce, Role::Fetch].into_iter().flat_map(uses).filter(|(role, partition, _)| {
            let mut stalls = self.stalls.of(Key::new(*role, *partition));
            stalls.all(|(_, state)| state.open().is_none_or(|stall| stall.error.is_none()))
        })
    }
}
