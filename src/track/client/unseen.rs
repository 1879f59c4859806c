//! What a capture does not show of a client. A wait that may only be missing packets is no stall.

use std::time::Duration;

use super::Client;
use super::connection::ConnectionId;
use crate::event::Role;
use crate::track::partition_use::PartitionUse;
use crate::track::shared::Context;
use crate::track::stall::{Input, Key, State};
use crate::track::topics::PartitionKey;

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
