//! Records that may have been written twice: sent again after a request that may have written them, with no
//! producer id or under a new one.

use std::time::Duration;

use foldhash::HashMap;

use super::Client;
use crate::event::Risk;
use crate::track::Time;
use crate::track::shared::Context;
use crate::track::topics::{PartitionKey, TopicKey};
use crate::wire::{Batch, Payload};

/// librdkafka keeps a record for five minutes, which is longer than any other library that has a limit.
const RESENT_WITHIN: Duration = Duration::from_secs(330);
const MAX_PARTITIONS: usize = 50_000;

#[derive(Clone, Copy)]
pub(super) struct InDoubt {
    records: u64,
    first_sent: Time,
    newest_timestamp: i64,
    numbering: Option<(i64, i16)>,
}

#[derive(Default)]
pub struct Copies {
    pub(super) in_doubt: HashMap<PartitionKey, InDoubt>,
    /// Not yet reported, with the first partition of each topic.
    resent: HashMap<TopicKey, (PartitionKey, InDoubt)>,
}

impl Copies {
    /// The broker may have written it, and the client has not been told so.
    pub fn left_in_doubt(&mut self, key: PartitionKey, payload: Payload, sent: Time) {
        let Payload::Batch(batch) = payload else { return };
        let none = InDoubt { records: 0, first_sent: sent, newest_timestamp: i64::MIN, numbering: numbering(&batch) };
        // With no room to wait for the second copy, one is taken to come.
        let doubt = if self.in_doubt.len() < MAX_PARTITIONS {
            self.in_doubt.entry(key).or_insert(none)
        } else if none.numbering.is_some() {
            return;
        } else {
            &mut self.resent.entry(key.topic).or_insert((key, none)).1
        };
        doubt.records += u64::try_from(batch.records).unwrap_or(0).max(1);
        doubt.newest_timestamp = doubt.newest_timestamp.max(batch.base_timestamp.saturating_add(batch.span_ms.into()));
    }

    #[inline]
    pub fn any_in_doubt(&self) -> bool {
        !self.in_doubt.is_empty()
    }

    /// Where timestamps `are_kept` through a retry, a younger batch shows that the others were dropped instead.
    pub fn sent(&mut self, key: PartitionKey, payload: Payload, are_kept: bool) {
        let (Payload::Batch(batch), Some(doubt)) = (payload, self.in_doubt.remove(&key)) else { return };
        let broker_knows_copies = doubt.numbering.is_some() && doubt.numbering == numbering(&batch);
        if !broker_knows_copies && (!are_kept || batch.base_timestamp <= doubt.newest_timestamp) {
            self.resent.entry(key.topic).or_insert((key, InDoubt { records: 0, ..doubt })).1.records += doubt.records;
        }
    }

    pub fn expire(&mut self, now: Time) {
        self.in_doubt.retain(|_, doubt| now.since(doubt.first_sent) < RESENT_WITHIN);
        self.in_doubt.shrink_to(2 * self.in_doubt.len());
    }
}

fn numbering(batch: &Batch) -> Option<(i64, i16)> {
    Some((batch.producer()?, batch.producer_epoch))
}

impl Client {
    pub(super) fn report_copies(&mut self, cx: &Context<'_>) {
        let mut resent = Vec::from_iter(std::mem::take(&mut self.copies.resent).into_values());
        resent.sort_unstable_by_key(|(key, _)| *key);
        for (key, doubt) in resent {
            self.report_risk(Risk::WrittenTwice, key, doubt.first_sent..cx.now, Some(doubt.records), cx);
        }
    }
}
