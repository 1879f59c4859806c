//! What a consumer's positions show: that it is answered and gets nowhere, or that records which it
//! has read are gone.

use std::time::Duration;

use foldhash::HashMap;

use super::Client;
use super::connection::ConnectionId;
use crate::event::{Role, SignKind};
use crate::text::counted;
use crate::track::Time;
use crate::track::partition_use::PartitionUse;
use crate::track::shared::Context;
use crate::track::stall::{Attempt, Input, Key, Sent, State};
use crate::track::topics::PartitionKey;
use crate::wire::Payload;

const SAMPLE_EVERY: Duration = Duration::from_millis(500);
/// A full response leaves some partitions out, and they get their turn in the next ones.
const ANSWERS_WITHOUT_MOVING: u64 = 3;
/// A client resets its position within this time of being told that it is out of range.
const RESET_WITHIN: Duration = Duration::from_secs(300);

/// A position that has records waiting behind it.
struct Behind {
    offset: i64,
    since: Time,
    connection: ConnectionId,
    /// The connection's count of answers then, and at the last sample.
    answers: [u64; 2],
}

#[derive(Default)]
pub struct Positions {
    behind: HashMap<PartitionKey, Behind>,
    /// How far the consumer had read when a fetch failed, and when that was.
    interrupted_at: HashMap<PartitionKey, (i64, Time)>,
    next_sample: Time,
}

impl Positions {
    pub fn any_interrupted(&self) -> bool {
        !self.interrupted_at.is_empty()
    }
}

impl Client {
    /// Positions are sampled, so that an exchange does not pay for this.
    pub(super) fn sample_positions(&mut self, cx: &mut Context<'_>) {
        let (now, uses) = (cx.now, &self.roles[Role::Fetch as usize].uses);
        if uses.is_empty() || now < self.positions.next_sample {
            return;
        }
        self.positions.next_sample = now + SAMPLE_EVERY;
        self.positions.interrupted_at.retain(|_, (_, at)| now.since(*at) < RESET_WITHIN);
        let (mut before, mut still) = (std::mem::take(&mut self.positions.behind), Vec::new());
        for (id, connection) in &self.connections {
            let answers = connection.fetches_answered;
            let is_behind =
                |usage: &PartitionUse, offset: i64| usage.endpoint == connection.endpoint && usage.offset > offset;
            for (partition, offset) in connection
                .session
                .iter()
                .filter(|(key, offset)| uses.get(key).is_some_and(|usage| is_behind(usage, **offset)))
            {
                let earlier =
                    before.remove(partition).filter(|earlier| (earlier.offset, earlier.connection) == (*offset, *id));
                let mut behind =
                    earlier.unwrap_or(Behind { offset: *offset, since: now, connection: *id, answers: [answers; 2] });
                let answered_again = std::mem::replace(&mut behind.answers[1], answers) < answers;
                if answered_again
                    && answers >= behind.answers[0] + ANSWERS_WITHOUT_MOVING
                    && now.since(behind.since) >= cx.shared.settings.stale_client_after
                {
                    let sent = Sent { number: self.requests, at: now, endpoint: connection.endpoint };
                    still.push((*partition, Attempt { sent, payload: Payload::FetchFrom(*offset) }, behind.since));
                }
                self.positions.behind.insert(*partition, behind);
            }
        }
        let moved = self.select(|key, state| match (key.resource.partition(), state) {
            (Some(partition), State::Stuck(stall)) => self
                .positions
                .behind
                .get(&partition)
                .is_none_or(|behind| stall.payload != Some(Payload::FetchFrom(behind.offset))),
            _ => false,
        });
        moved.into_iter().for_each(|(key, id)| _ = self.step(key, Some(id), Input::Moved, cx));
        still.sort_unstable_by_key(|(partition, ..)| *partition);
        for (partition, attempt, since) in still {
            self.feed(Key::new(Role::Fetch, partition), attempt.payload, Input::StoodStill(attempt, since), cx);
        }
    }

    /// Remembers the position, if the consumer got there by reading.
    pub(super) fn fetch_failed(&mut self, partition: PartitionKey, payload: Payload, now: Time) {
        self.positions.behind.remove(&partition);
        if let (Payload::FetchFrom(offset), Some(usage)) =
            (payload, self.roles[Role::Fetch as usize].uses.get(&partition))
            && offset <= usage.offset
        {
            self.positions.interrupted_at.entry(partition).or_insert((offset, now));
        }
    }

    /// A fetch that follows a failure has succeeded, in a log that ends at `end`.
    pub(super) fn check_for_cut_log(
        &mut self,
        partition: PartitionKey,
        attempt: Attempt,
        end: i64,
        cx: &mut Context<'_>,
    ) {
        let Some((read_to, at)) = self.positions.interrupted_at.remove(&partition) else { return };
        let went_back = matches!(attempt.payload, Payload::FetchFrom(offset) if offset < read_to);
        let recreated =
            cx.cluster().topics.get(&partition.topic).is_some_and(|topic| topic.recreated >= Some(at - RESET_WITHIN));
        if went_back && (0..read_to).contains(&end) && !recreated {
            let detail = format!(
                "a consumer had read to offset {read_to}, and the log now ends at {end}, so {} that it read are gone",
                counted(read_to - end, "record")
            );
            self.sign(
                SignKind::OffsetRegression,
                cx.cluster().brokers.id_of(attempt.sent.endpoint),
                Some(partition),
                detail,
                cx,
            );
        }
    }
}
