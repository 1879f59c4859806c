//! A client in one role: the partitions that it uses, and the figures of its past stalls.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;

use super::connection::ConnectionId;
use crate::event::{Cause, Evidence, Outcome, StalledTime};
use crate::track::partition_use::PartitionUse;
use crate::track::shared::Context;
use crate::track::stall::Report;
use crate::track::topics::{PartitionKey, TopicKey};
use crate::track::{EndpointId, Histogram, Time};
use crate::wire::Answer;

/// How long after two processes were last seen sharing a client id its figures stay estimates.
const SHARED_ID_MEMORY: Duration = Duration::from_secs(600);

#[derive(Debug, Default, Clone)]
pub struct Figures {
    /// Indexed by cause.
    pub durations: [Histogram; Cause::ALL.len()],
    pub overheads: [Histogram; Cause::ALL.len()],
    pub counts: BTreeMap<(Cause, Outcome, Evidence), u64>,
    pub stalled: StalledTime,
    pub records_delayed: u64,
}

impl Figures {
    pub(super) fn add(&mut self, Report { event, start, end }: &Report) {
        let cause = event.head.cause;
        *self.counts.entry((cause, event.outcome, event.evidence)).or_default() += 1;
        self.records_delayed += event.records_delayed.unwrap_or(0);
        if event.is_billed() {
            self.durations[cause as usize].record(end.since(*start));
            self.stalled.add(start.nanos()..end.nanos(), &event.blame_ms);
            if let Some(overhead) = event.overhead_ms {
                self.overheads[cause as usize].record(Duration::from_secs_f64(overhead / 1000.0));
            }
        }
    }
}

#[derive(Default)]
pub struct RoleState {
    pub figures: Figures,
    pub(super) uses: HashMap<PartitionKey, PartitionUse>,
    newest_connections: HashMap<EndpointId, ConnectionId>,
    shared_until: Time,
}

impl RoleState {
    pub fn is_used(&self) -> bool {
        !self.newest_connections.is_empty()
    }

    pub(super) fn is_shared(&self, now: Time) -> bool {
        now < self.shared_until
    }

    /// One process does not go back to an older connection to a broker after it has used a newer
    /// one, so that shows a second process with the same client id.
    #[inline]
    pub(super) fn sent_on(&mut self, connection: ConnectionId, endpoint: EndpointId, now: Time) {
        let newest = self.newest_connections.entry(endpoint).or_insert(connection);
        if connection < *newest {
            self.shared_until = now + SHARED_ID_MEMORY;
        }
        *newest = connection.max(*newest);
    }

    /// Notes a success, and returns the partition's use as it was before.
    #[inline]
    pub(super) fn succeeded(
        &mut self,
        key: PartitionKey,
        endpoint: EndpointId,
        offset: i64,
        typical: bool,
        cx: &Context<'_>,
    ) -> Option<PartitionUse> {
        let Some(usage) = self.uses.get_mut(&key) else {
            if key.topic != TopicKey::OTHER && cx.shared.use_budget.claim(cx.stamp()) {
                self.uses.insert(key, PartitionUse::first(endpoint, offset, cx.now));
            }
            return None;
        };
        let before = *usage;
        usage.succeeded(endpoint, offset, typical, cx.now);
        Some(before)
    }

    /// Notes successes for as long as there is nothing else to them, and returns the answers that
    /// are left. A calm client's wide request spends most of its tracking time here.
    pub(super) fn succeeded_plainly<'a>(
        &mut self,
        answers: &'a [Answer],
        topics: &[TopicKey],
        endpoint: EndpointId,
        now: Time,
    ) -> &'a [Answer] {
        let plain = answers.iter().take_while(|answer| {
            let usage = self.uses.get_mut(&PartitionKey::of(topics, answer.topic, answer.partition));
            let usage = usage.filter(|usage| !answer.error.is_error() && answer.base_offset >= usage.offset);
            usage.map(|usage| usage.succeeded(endpoint, answer.base_offset, true, now)).is_some()
        });
        answers.get(plain.count()..).unwrap_or_default()
    }
}
