//! What a client's requests show of its settings.

use std::time::Duration;

use foldhash::HashMap;

use super::connection::InFlight;
use crate::event::WireSettings;
use crate::track::Time;
use crate::track::topics::{TopicKey, TopicTable};
use crate::wire::{Payload, Request};

/// An app that is started again with safer settings keeps its client id, so older requests stop counting.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct SeenSettings {
    /// When it last wrote in each way. Weakest first.
    acks_0: Option<Time>,
    acks_1: Option<Time>,
    without_producer_id: Option<Time>,
    outside_transaction: Option<Time>,
    last_write: Option<Time>,
    fetch_wait: Option<Duration>,
    /// No larger than the table of topics.
    weak_ack_topics: HashMap<TopicKey, Time>,
    /// Whether anything was seen for the first time since it was last summed up.
    pub has_news: bool,
}

impl SeenSettings {
    #[inline]
    pub fn wrote(&mut self, request: &Request, flight: &InFlight, now: Time) {
        let has_id = matches!(flight.parts().next(), Some((_, Payload::Batch(batch))) if batch.producer().is_some());
        let ways = [
            (request.acks == 0, &mut self.acks_0),
            (request.acks == 1, &mut self.acks_1),
            (!has_id && flight.parts().next().is_some(), &mut self.without_producer_id),
            (!request.transactional, &mut self.outside_transaction),
            (true, &mut self.last_write),
        ];
        for (_, last) in ways.into_iter().filter(|(applies, _)| *applies) {
            self.has_news |= last.replace(now).is_none();
        }
        for topic in flight.topics.iter().filter(|_| request.acks >= 0) {
            self.has_news |= self.weak_ack_topics.insert(*topic, now).is_none();
        }
    }

    #[inline]
    pub fn fetched(&mut self, wait: Duration) {
        if Some(wait) > self.fetch_wait {
            (self.fetch_wait, self.has_news) = (Some(wait), true);
        }
    }

    pub fn topics(&self) -> impl Iterator<Item = TopicKey> {
        self.weak_ack_topics.keys().copied()
    }

    pub fn sum_up(&mut self, topics: &TopicTable, now: Time) -> WireSettings {
        self.has_news = false;
        self.weak_ack_topics.retain(|_, written| now.since(*written) < REMEMBERED_FOR);
        for way in [&mut self.acks_0, &mut self.acks_1, &mut self.without_producer_id, &mut self.outside_transaction] {
            way.take_if(|last| self.last_write.is_some_and(|write| write.since(*last) >= REMEMBERED_FOR));
        }
        let mut weak_ack_topics = Vec::from_iter(self.topics().map(|topic| topics.name(topic)));
        weak_ack_topics.sort_unstable();
        WireSettings {
            acks: self.acks_0.and(Some(0)).or(self.acks_1.and(Some(1))).or(self.last_write.and(Some(-1))),
            idempotent: self.last_write.and(Some(self.without_producer_id.is_none())),
            transactional: self.last_write.and(Some(self.outside_transaction.is_none())),
            fetch_wait_ms: self.fetch_wait.map(|wait| wait.as_millis() as u32),
            weak_ack_topics,
        }
    }
}
