//! A client in one role: the partitions that it uses, and the figures of its past stalls.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use indexmap::IndexMap;

use super::connection::ConnectionId;
use crate::event::{Cause, Evidence, Outcome, ResourceKind};
use crate::stats::Histogram;
use crate::track::partition_use::PartitionUse;
use crate::track::shared::Context;
use crate::track::stall::{Ended, Report, StallId};
use crate::track::topics::{PartitionKey, TopicKey};
use crate::track::{EndpointId, Time};
use crate::wire::Answer;

/// How long after two processes were last seen sharing a client id its figures stay estimates.
const SHARED_ID_MEMORY: Duration = Duration::from_secs(600);
const MAX_WAITS: usize = 16;

/// Most clients meet one cause or none, so the others take no room.
#[derive(Debug, Default, Clone)]
pub struct ByCause([Option<Box<Histogram>>; Cause::ALL.len()]);

impl ByCause {
    fn record(&mut self, cause: Cause, value: Duration) {
        self.0[cause as usize].get_or_insert_default().record(value);
    }

    pub fn iter(&self) -> impl Iterator<Item = (Cause, Histogram)> {
        Cause::ALL.iter().map(|cause| (*cause, self.0[*cause as usize].as_deref().copied().unwrap_or_default()))
    }
}

#[derive(Debug, Default, Clone)]
pub struct Figures {
    pub durations: ByCause,
    pub overheads: ByCause,
    pub counts: BTreeMap<(Cause, Outcome, Evidence), u64>,
    pub records_delayed: u64,
    pub records_unacknowledged: u64,
    pub waits: BTreeMap<(ResourceKind, Cause, Outcome), u64>,
}

impl Figures {
    pub(super) fn count(&mut self, Ended { resource, cause, outcome, evidence, duration, overhead }: Ended) {
        if let Some(resource) = resource {
            return *self.waits.entry((resource, cause, outcome)).or_default() += 1;
        }
        *self.counts.entry((cause, outcome, evidence)).or_default() += 1;
        if evidence != Evidence::Gap {
            self.durations.record(cause, duration);
            overhead.into_iter().for_each(|overhead| self.overheads.record(cause, overhead));
        }
    }
}

#[derive(Default)]
pub struct RoleState {
    pub figures: Figures,
    /// In the order in which they were first served, which is how a response will most likely list them again.
    pub(super) uses: IndexMap<PartitionKey, PartitionUse, foldhash::fast::RandomState>,
    /// The waits on a coordinator or a login that it is in now.
    pub(super) waits: Vec<StallId>,
    newest_connections: HashMap<EndpointId, ConnectionId>,
    shared_until: Time,
}

impl RoleState {
    pub(super) fn add(&mut self, Report { event, .. }: &Report) {
        self.figures.records_delayed += event.records_delayed.unwrap_or(0);
        self.figures.records_unacknowledged += event.records_unacknowledged.unwrap_or(0);
    }

    /// The wait `before` goes on as `lasting`, if it does.
    pub(super) fn note_wait(&mut self, before: StallId, lasting: Option<StallId>) {
        self.waits.retain(|other| *other != before);
        self.waits.extend(lasting);
        self.waits.drain(..self.waits.len().saturating_sub(MAX_WAITS));
    }

    pub(super) fn is_waiting(&self) -> bool {
        !self.waits.is_empty()
    }

    pub fn is_used(&self) -> bool {
        !self.newest_connections.is_empty()
    }

    pub(super) fn has_sent_to(&self, endpoint: EndpointId) -> bool {
        self.newest_connections.contains_key(&endpoint)
    }

    pub(super) fn forget_endpoints(&mut self, gone: impl Fn(EndpointId) -> bool) {
        self.newest_connections.retain(|endpoint, _| !gone(*endpoint));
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

    /// Forgets its use of the partitions that are `chosen`, and returns how many those were.
    pub(super) fn forget_uses(&mut self, chosen: impl Fn(&PartitionKey, &PartitionUse) -> bool) -> usize {
        let before = self.uses.len();
        self.uses.retain(|key, usage| !chosen(key, usage));
        self.uses.shrink_to(2 * self.uses.len());
        before - self.uses.len()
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
        let mut next = 0;
        let plain = answers.iter().take_while(|answer| {
            let key = PartitionKey::of(topics, answer.topic, answer.partition);
            let is_next = self.uses.get_index(next).is_some_and(|(there, _)| *there == key);
            let Some(index) = (if is_next { Some(next) } else { self.uses.get_index_of(&key) }) else { return false };
            next = index + 1;
            let usage = self.uses.get_index_mut(index).map(|(_, usage)| usage);
            let usage = usage.filter(|usage| {
                !answer.error.is_error() && answer.base_offset >= usage.offset && usage.endpoint == endpoint
            });
            usage.map(|usage| usage.succeeded(endpoint, answer.base_offset, true, now)).is_some()
        });
        answers.get(plain.count()..).unwrap_or_default()
    }
}
