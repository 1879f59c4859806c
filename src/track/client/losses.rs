//! Weighs the holes in a client's stalls, once its other batches have shown how long it keeps a record.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use foldhash::HashMap;

use super::Client;
use crate::event::{Body, RecordsAtRisk, Risk, Role, SHORTEST_RECORD_LIFE};
use crate::track::Time;
use crate::track::shared::Context;
use crate::track::stall::{Attempt, Hole};
use crate::track::time::millis;
use crate::track::topics::{PartitionKey, TopicKey};
use crate::wire::Payload;

/// The batches that waited together arrive within this time of one another.
const ARRIVE_WITHIN: Duration = Duration::from_secs(1);
/// A stall that goes on for longer is not waited for.
const WEIGHED_WITHIN: Duration = Duration::from_secs(30);
/// A partition's next batch can show a hole for as long as its stall is remembered.
const SURVIVORS_KEPT_FOR: Duration = Duration::from_secs(900);
const MAX_RELEASES: usize = 64;

/// A batch that was acknowledged after a long wait.
struct Survivor {
    life: Range<Time>,
    /// The client keeps a record for at least this long.
    kept: Duration,
}

/// Its tables have at most one entry for each topic and risk.
#[derive(Default)]
pub struct Losses {
    /// The one that asked most patience of the client.
    holes: BTreeMap<(TopicKey, Risk), (PartitionKey, Hole)>,
    /// From the first of them to the last.
    found: Option<Range<Time>>,
    survivors: HashMap<TopicKey, Survivor>,
    /// When a batch was acknowledged that the app may have been blocked on.
    releases: VecDeque<Time>,
}

impl Losses {
    pub fn note_hole(&mut self, key: PartitionKey, hole: &Hole, now: Time) {
        let app_was_blocked = self
            .releases
            .iter()
            .any(|at| (*at - Duration::from_millis(1)..*at + SHORTEST_RECORD_LIFE).contains(&hole.span.end));
        let risk = if hole.in_steady_flow && !app_was_blocked { Risk::Expired } else { Risk::Unaccounted };
        let worst = self.holes.entry((key.topic, risk)).or_insert((key, hole.clone()));
        if hole.wait > worst.1.wait {
            *worst = (key, hole.clone());
        }
        self.found.get_or_insert(now..now).end = now;
    }

    pub fn expire(&mut self, now: Time) {
        self.survivors.retain(|_, survivor| now.since(survivor.life.end) < SURVIVORS_KEPT_FOR);
    }

    fn is_cleared(&self, topic: TopicKey, hole: &Hole) -> bool {
        // Had the hole's records expired, the oldest survivor would be younger by the whole of it.
        let slack = SHORTEST_RECORD_LIFE.min(hole.span.end.since(hole.span.start) / 2);
        self.survivors.get(&topic).is_some_and(|Survivor { life, kept }| {
            life.end >= hole.span.start && life.start <= hole.span.end && *kept + slack >= hole.wait
        })
    }
}

impl Client {
    /// Whether it sends its oldest batch first, under the time at which the app made it.
    pub(super) fn keeps_timestamps(&self) -> bool {
        self.library.retries_in_order() && self.baseline.usual_age().is_some()
    }

    pub(super) fn note_late_success(&mut self, topic: TopicKey, Attempt { sent, payload }: Attempt, cx: &Context<'_>) {
        let Payload::Batch(batch) = payload else { return };
        let begun = if self.keeps_timestamps() { cx.shared.time_of(batch.base_timestamp) } else { sent.at };
        // A batch can expire while it is out and still be acknowledged, so the two waits are not added up.
        let new = Survivor { life: begun..cx.now, kept: sent.at.since(begun).max(cx.now.since(sent.at)) };
        if new.kept < SHORTEST_RECORD_LIFE {
            return;
        }
        let releases = &mut self.losses.releases;
        if releases.back().is_none_or(|last| cx.now.since(*last) >= SHORTEST_RECORD_LIFE / 2) {
            releases.push_back(cx.now);
            releases.drain(..releases.len().saturating_sub(MAX_RELEASES));
        }
        // The other libraries count tries, so one batch's long wait says nothing of another's.
        let is_better = |old: &Survivor| new.kept > old.kept || new.life.start > old.life.end + ARRIVE_WITHIN;
        if self.keeps_timestamps() && self.losses.survivors.get(&topic).is_none_or(is_better) {
            self.losses.survivors.insert(topic, new);
        }
    }

    /// Reports those that had been found by `settled`.
    pub(super) fn report_holes(&mut self, settled: Time, cx: &Context<'_>) {
        let is_due = |found: &mut Range<Time>| {
            (settled.since(found.end) >= ARRIVE_WITHIN && !self.stalls.any_shown(Role::Produce))
                || settled.since(found.start) >= WEIGHED_WITHIN
        };
        if self.losses.found.take_if(is_due).is_none() {
            return;
        }
        for ((topic, risk), (key, hole)) in std::mem::take(&mut self.losses.holes) {
            if !self.losses.is_cleared(topic, &hole) {
                self.report_risk(risk, key, hole.span, None, cx);
            }
        }
    }

    pub(super) fn report_risk(
        &self,
        risk: Risk,
        key: PartitionKey,
        made: Range<Time>,
        records: Option<u64>,
        cx: &Context<'_>,
    ) {
        cx.stamp().emit(Body::RecordsAtRisk(Box::new(RecordsAtRisk {
            client: self.name.clone(),
            risk,
            topic: cx.shared.topics.name(key.topic),
            partition: key.partition,
            start: cx.shared.outbox.wall.timestamp(made.start),
            duration_ms: millis(made.end.since(made.start)),
            records,
        })));
    }
}
