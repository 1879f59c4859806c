//! What a consumer has been answered for each partition, and how long the records that it gets had waited for it.

use std::ops::Range;
use std::time::Duration;

use super::Client;
use crate::event::Role;
use crate::track::baseline::NOTICEABLE;
use crate::track::shared::Context;
use crate::track::stall::{Sent, Unread};
use crate::track::topics::PartitionKey;
use crate::track::{EndpointId, Time};
use crate::wire::Read;

/// Records that are usually further from the clock than this carry event time, or their reader lags.
const FRESH_WITHIN: Duration = Duration::from_secs(2);
/// A consumer that has not asked for a partition for longer than clients back off was not waiting for it.
pub const ASKS_WITHIN: Duration = Duration::from_secs(5);

pub struct Reading {
    pub endpoint: EndpointId,
    /// Where the first open transaction begins, or else the high watermark.
    pub stable_end: i64,
    pub high_watermark: i64,
    /// The latest stretch in which it kept asking.
    pub asked: Range<Time>,
    last_records: Time,
    /// How old records are when nothing holds them up, in nanoseconds. It falls at once, and rises slowly.
    usual_age: Option<i64>,
}

impl Reading {
    pub fn was_asked(&mut self, now: Time) {
        self.asked = if now.since(self.asked.end) > ASKS_WITHIN { now } else { self.asked.start }..now;
    }
}

impl Client {
    /// Call before the success is noted. A record's age includes its producer's delays, so it counts only where
    /// the consumer could not have had it sooner: its answer was overdue, or came from another broker.
    #[inline]
    pub(super) fn note_read(
        &mut self,
        partition: PartitionKey,
        sent: Sent,
        due: Time,
        stable_end: i64,
        Read { high_watermark, batch }: Read,
        cx: &Context<'_>,
    ) -> Option<Unread> {
        let (now, stamped) = (cx.now, batch.map(|batch| cx.shared.time_of(batch.base_timestamp)));
        let age = stamped.map(|stamped| now.nanos().saturating_sub(stamped.nanos()));
        let readings = &mut self.positions.readings;
        let Some(reading) = readings.get_mut(&partition) else {
            // They share the limit on partitions in use.
            if !cx.shared.use_budget.is_spent() || self.roles[Role::Fetch as usize].uses.contains_key(&partition) {
                let (endpoint, asked) = (sent.endpoint, now..now);
                readings.insert(
                    partition,
                    Reading { endpoint, stable_end, high_watermark, asked, last_records: now, usual_age: age },
                );
            }
            return None;
        };
        let has_moved = std::mem::replace(&mut reading.endpoint, sent.endpoint) != sent.endpoint;
        (reading.stable_end, reading.high_watermark) = (stable_end, high_watermark);
        let (stamped, age) = stamped.zip(age)?;
        let (usual_age, last_records) = (reading.usual_age, std::mem::replace(&mut reading.last_records, now));
        reading.usual_age = Some(usual_age.map_or(age, |usual| age.min(usual.saturating_add(age / 8 - usual / 8))));
        let usual_age = usual_age.filter(|usual| Duration::from_nanos(usual.unsigned_abs()) < FRESH_WITHIN)?;
        let readable = Time::from_nanos(stamped.nanos().saturating_add(usual_age)).max(last_records);
        if has_moved && now.since(reading.asked.end) <= ASKS_WITHIN {
            Some(Unread::Elsewhere(readable.max(reading.asked.start)))
        } else {
            (now.since(due) >= NOTICEABLE).then(|| Unread::OnTheWay(readable.max(sent.at)))
        }
    }

    /// It is no progress, but it says where the log ends.
    pub(super) fn note_redirect(
        &mut self,
        partition: PartitionKey,
        sent: Sent,
        end: i64,
        read: Read,
        cx: &Context<'_>,
    ) {
        if !self.role(Role::Fetch).uses.contains_key(&partition) {
            self.role(Role::Fetch).succeeded(partition, sent.endpoint, end, true, cx);
        }
        self.note_read(partition, sent, cx.now, end, read, cx);
    }
}
