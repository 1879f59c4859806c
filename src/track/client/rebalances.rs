//! A rebalance that keeps a consumer from reading for longer than the members need to hear of it.

use super::Client;
use super::connection::Purpose;
use crate::event::{Cause, Role};
use crate::track::shared::Context;
use crate::track::stall::{Input, Key, Standstill};
use crate::wire::Call;

impl Client {
    /// A cooperative member goes on fetching, and a spare one has nothing to read.
    pub(super) fn look_for_long_rebalances(&mut self, cx: &mut Context<'_>) {
        if !self.coordinators.any_joining() {
            return;
        }
        let oldest = self.connections.values().filter_map(|connection| connection.in_flight.front());
        let held = oldest.filter(|flight| !flight.overdue).filter_map(|flight| match flight.purpose {
            Purpose::Coordinator(group, Call::Rebalance) => Some((group, flight.call())),
            _ => None,
        });
        for (group, attempt) in Vec::from_iter(held) {
            let Some(since) = self.coordinators.kept_from_reading(group, self.last_fetch) else { continue };
            if cx.now.since(since) >= cx.shared.settings.stale_client_after {
                let standstill = Standstill { cause: Cause::Rebalance, attempt, since, waited: None };
                self.feed(Key::new(Role::Fetch, group), attempt.payload, Input::StoodStill(standstill), cx);
            }
        }
    }
}
