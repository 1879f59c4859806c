//! What old batches show when their requests are answered promptly: a backlog, or a wait from before anything was seen.

use std::time::Duration;

use super::Client;
use super::connection::InFlight;
use crate::event::{Cause, Role};
use crate::track::Time;
use crate::track::baseline::NOTICEABLE;
use crate::track::resource::Resource;
use crate::track::shared::Context;
use crate::track::stall::{Attempt, Input, Key, LONGEST_RECORD_LIFE, Standstill};
use crate::track::topics::{PartitionKey, TopicKey};
use crate::wire::Payload;

/// The Java producer expires what is older, so timestamps that lag for longer are not those of a queue.
const LONGEST_BACKLOG: Duration = Duration::from_secs(120);
/// Long enough for a sparse client to show how old its batches usually are.
const DOUBTED_FOR: Duration = Duration::from_secs(60);
const MAX_DOUBTED: usize = 1024;

/// A partition's first batch was old. Whether it had waited depends on what the client's timestamps turn out to be.
pub struct FirstBatch {
    partition: PartitionKey,
    attempt: Attempt,
    begun: Time,
    /// Its acknowledgement, or the start of the stall that was seen.
    until: Time,
}

fn begun(attempt: Attempt, cx: &Context<'_>) -> Option<Time> {
    let Payload::Batch(batch) = attempt.payload else { return None };
    Some(cx.shared.time_of(batch.base_timestamp)).filter(|begun| cx.now.since(*begun) < LONGEST_RECORD_LIFE)
}

impl Client {
    /// A batch that is late, and went out no later than its connection's `previous` answer, was in a queue.
    #[inline]
    pub(super) fn note_backlog(&mut self, flight: &InFlight, previous: Time, cx: &mut Context<'_>) {
        let (Some(begun), Some(usual_age)) = (flight.oldest_batch, self.baseline.unqueued_age) else { return };
        let (age, slow_after) = (flight.sent.at.since(begun), cx.shared.settings.slow_after);
        let is_queued = flight.sent.at <= previous + NOTICEABLE && cx.now.since(previous) < slow_after;
        if age < usual_age + slow_after / 2 || age > LONGEST_RECORD_LIFE || !is_queued || self.baseline.restamps {
            return;
        }
        let Some(topic) = flight.topics.first().filter(|topic| **topic != TopicKey::OTHER) else { return };
        let key = Key::new(Role::Produce, Resource::Topic(*topic));
        let start = self.stalls.of(key).find_map(|(_, state)| state.start());
        match start {
            Some(start) if cx.now.since(start) > LONGEST_BACKLOG => self.baseline.forget_ages(),
            None if age < usual_age + slow_after && cx.now.since(self.last_trouble) > slow_after => {}
            _ => {
                let attempt = Attempt { sent: flight.sent, payload: Payload::Unreadable };
                let (since, waited) = (previous.max(begun), Some(cx.now.since(begun)));
                let standstill = Standstill { cause: Cause::Backlog, attempt, since, waited };
                self.feed(key, attempt.payload, Input::StoodStill(standstill), cx);
            }
        }
    }

    /// Call before its success is fed. Returns whether it is in doubt. Any app's first batch takes a moment, so
    /// only one counts that is older than this run, or than a broker's going or coming.
    #[cold]
    pub(super) fn note_first_batch(&mut self, partition: PartitionKey, attempt: Attempt, cx: &Context<'_>) -> bool {
        let seen = self.stalls.of(Key::new(Role::Produce, partition)).find_map(|(_, state)| state.felt());
        let until = seen.map_or(cx.now, |stall| stall.start);
        let is_in_doubt = |begun: &Time| {
            let met_trouble =
                *begun < Time::ZERO || (*begun..=cx.now).contains(&cx.shared.trouble.last_broker_change());
            met_trouble && until.since(*begun) >= cx.shared.settings.slow_after / 2
        };
        let Some(begun) = begun(attempt, cx).filter(is_in_doubt) else { return false };
        if self.first_batches.len() < MAX_DOUBTED {
            let attempt = Attempt { payload: seen.map_or(attempt.payload, |_| Payload::Unreadable), ..attempt };
            self.first_batches.push(FirstBatch { partition, attempt, begun, until });
        }
        true
    }

    pub(super) fn settle_first_batches(&mut self, cx: &mut Context<'_>) {
        self.first_batches.retain(|first| cx.now.since(first.attempt.sent.at) < DOUBTED_FOR);
        let Some(usual_age) = self.baseline.usual_age() else { return };
        for FirstBatch { partition, attempt, begun, until } in std::mem::take(&mut self.first_batches) {
            if until.since(begun) >= usual_age + cx.shared.settings.slow_after / 2 {
                self.step(Key::new(Role::Produce, partition), None, Input::WaitedUnseen(attempt, begun, until), cx);
            }
        }
    }
}
