//! What a consumer's positions show: that it is answered and gets nowhere, that it has stopped asking, or that
//! records are gone.

use std::time::Duration;

use foldhash::HashMap;

use super::Client;
use super::connection::ConnectionId;
use super::reading::Reading;
use crate::event::{Cause, Outcome, Role, SignKind};
use crate::text::counted;
use crate::track::Time;
use crate::track::shared::Context;
use crate::track::stall::{Attempt, Input, Key, Sent, Standstill, State};
use crate::track::topics::PartitionKey;
use crate::wire::{ErrorCode, Payload};

const SAMPLE_EVERY: Duration = Duration::from_millis(500);
/// A full response leaves some partitions out, and they get their turn in the next ones.
const ANSWERS_WITHOUT_MOVING: u64 = 3;
/// A client resets its position within this time of being told that it is out of range.
const RESET_WITHIN: Duration = Duration::from_secs(300);

/// Of partitions that the consumer has not read yet. The others share the limit on partitions in use.
const MAX_UNREAD_INTERRUPTIONS: usize = 4096;

/// A position that has records waiting behind it.
struct Behind {
    offset: i64,
    cause: Cause,
    since: Time,
    connection: ConnectionId,
    /// The connection's count of answers then, and at the last sample.
    answers: [u64; 2],
}

/// How far the consumer had got when a fetch failed.
struct Interruption {
    offset: i64,
    at: Time,
    /// Whether it got there by reading.
    was_read: bool,
    is_out_of_range: bool,
}

#[derive(Default)]
pub struct Positions {
    pub readings: HashMap<PartitionKey, Reading>,
    behind: HashMap<PartitionKey, Behind>,
    interruptions: HashMap<PartitionKey, Interruption>,
    next_sample: Time,
}

impl Positions {
    pub fn any_interrupted(&self) -> bool {
        !self.interruptions.is_empty()
    }
}

impl Client {
    /// Positions are sampled, so that an exchange does not pay for this.
    pub(super) fn sample_positions(&mut self, cx: &mut Context<'_>) {
        let (now, uses) = (cx.now, &self.roles[Role::Fetch as usize].uses);
        let Positions { readings, behind: all_behind, interruptions, next_sample } = &mut self.positions;
        if (uses.is_empty() && readings.is_empty() && interruptions.is_empty()) || now < *next_sample {
            return;
        }
        *next_sample = now + SAMPLE_EVERY;
        interruptions.retain(|_, interruption| now.since(interruption.at) < RESET_WITHIN);
        if readings.len() > uses.len() {
            readings.retain(|partition, _| uses.contains_key(partition));
        }
        let (mut before, mut still) = (std::mem::take(all_behind), Vec::new());
        for (id, connection) in &self.connections {
            let answers = connection.fetches_answered;
            for (partition, offset) in &connection.session {
                let reading = readings.get_mut(partition).filter(|reading| reading.endpoint == connection.endpoint);
                let Some(reading) = reading else { continue };
                if !connection.in_flight.is_empty() || now.since(connection.last_fetched) <= SAMPLE_EVERY {
                    reading.was_asked(now);
                }
                let cause = match *offset {
                    offset if offset < reading.stable_end => Cause::Stuck,
                    offset if offset < reading.high_watermark && connection.read_committed => Cause::OpenTransaction,
                    _ => continue,
                };
                let is_same =
                    |earlier: &Behind| (earlier.offset, earlier.cause, earlier.connection) == (*offset, cause, *id);
                let fresh = Behind { offset: *offset, cause, since: now, connection: *id, answers: [answers; 2] };
                let mut behind = before.remove(partition).filter(is_same).unwrap_or(fresh);
                let answered_again = std::mem::replace(&mut behind.answers[1], answers) < answers;
                if answered_again
                    && answers >= behind.answers[0] + ANSWERS_WITHOUT_MOVING
                    && now.since(behind.since) >= cx.shared.settings.stale_client_after
                {
                    let sent = Sent { number: self.requests, at: now, endpoint: connection.endpoint };
                    let attempt = Attempt { sent, payload: Payload::FetchFrom(*offset) };
                    still.push((*partition, Standstill { cause, attempt, since: behind.since, waited: None }));
                }
                all_behind.insert(*partition, behind);
            }
        }
        let moved = self.select(|key, state| match (key.role, key.resource.partition(), state) {
            (Role::Fetch, Some(partition), State::Stuck(stall)) => {
                self.positions.behind.get(&partition).is_none_or(|behind| {
                    (stall.payload, stall.cause) != (Some(Payload::FetchFrom(behind.offset)), behind.cause)
                })
            }
            _ => false,
        });
        moved.into_iter().for_each(|(key, id)| _ = self.step(key, Some(id), Input::Moved(Outcome::Recovered), cx));
        still.sort_unstable_by_key(|(partition, _)| *partition);
        for (partition, standstill) in still {
            self.feed(Key::new(Role::Fetch, partition), standstill.attempt.payload, Input::StoodStill(standstill), cx);
        }
    }

    /// Until it leaves, a consumer that does not fetch may only be working on what it has.
    pub(super) fn left_group(&mut self, cx: &mut Context<'_>) {
        let (now, patience) = (cx.now, cx.shared.settings.stale_client_after);
        let mut unread = Vec::new();
        for (partition, behind) in self.positions.behind.iter().filter(|(_, behind)| behind.cause == Cause::Stuck) {
            let Some(connection) = self.connections.get(&behind.connection) else { continue };
            let (since, endpoint) = (connection.last_fetched, connection.endpoint);
            if now.since(self.last_fetch) >= patience && now.since(since) >= patience {
                let sent = Sent { number: self.requests, at: since, endpoint };
                let attempt = Attempt { sent, payload: Payload::FetchFrom(behind.offset) };
                unread.push((*partition, Standstill { cause: Cause::NotPolling, attempt, since, waited: None }));
            }
        }
        unread.sort_unstable_by_key(|(partition, _)| *partition);
        for (key, standstill) in unread.into_iter().map(|(partition, it)| (Key::new(Role::Fetch, partition), it)) {
            self.feed(key, standstill.attempt.payload, Input::StoodStill(standstill), cx);
            self.feed(key, standstill.attempt.payload, Input::Moved(Outcome::Abandoned), cx);
        }
    }

    pub(super) fn fetch_failed(
        &mut self,
        partition: PartitionKey,
        payload: Payload,
        error: Option<ErrorCode>,
        at: Time,
    ) {
        self.positions.behind.remove(&partition);
        let Payload::FetchFrom(offset) = payload else { return };
        let was_read =
            self.roles[Role::Fetch as usize].uses.get(&partition).is_some_and(|usage| offset <= usage.offset);
        let is_out_of_range = error == Some(ErrorCode::OFFSET_OUT_OF_RANGE);
        if was_read || (is_out_of_range && self.positions.interruptions.len() < MAX_UNREAD_INTERRUPTIONS) {
            let first = Interruption { offset, at, was_read, is_out_of_range };
            self.positions.interruptions.entry(partition).or_insert(first).is_out_of_range |= is_out_of_range;
        }
    }

    /// A fetch that follows a failure has succeeded, in a log that ends at `end`.
    pub(super) fn check_for_jump(&mut self, partition: PartitionKey, attempt: Attempt, end: i64, cx: &mut Context<'_>) {
        let Some(Interruption { offset: before, at, was_read, is_out_of_range }) =
            self.positions.interruptions.remove(&partition)
        else {
            return;
        };
        let Payload::FetchFrom(offset) = attempt.payload else { return };
        let recreated =
            cx.cluster().topics.get(&partition.topic).is_some_and(|topic| topic.recreated >= Some(at - RESET_WITHIN));
        let (kind, detail) = if is_out_of_range && (0..offset).contains(&before) {
            let skipped = counted(offset - before, "record");
            let detail =
                format!("offset {before} was out of range, and it went on from {offset}, so it skipped {skipped}");
            (SignKind::RecordsSkipped, detail)
        } else if was_read && offset < before && (0..before).contains(&end) && !recreated {
            let gone = counted(before - end, "record");
            let detail = format!(
                "a consumer had read to offset {before}, and the log now ends at {end}, so {gone} that it read are gone"
            );
            (SignKind::OffsetRegression, detail)
        } else {
            return;
        };
        self.sign(kind, cx.cluster().brokers.id_of(attempt.sent.endpoint), Some(partition), detail, cx);
    }
}
