//! Gathers how exchanges with the brokers went, and writes that down around trouble.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::shared::Shared;
use super::topics::PartitionKey;
use super::{EndpointId, Time};
use crate::event::{Body, Exchange, Exchanges, Fate, Need};
use crate::wire::ErrorCode;

/// Longer than a round trip between continents, and shorter than any wait that is worth explaining.
pub const PROMPT: Duration = Duration::from_millis(250);
/// A dial that fails sooner had an answer.
pub const SYN_RESENT_AFTER: Duration = Duration::from_secs(1);
/// How often the relay's thread says that it is running.
pub const BEAT_EVERY: Duration = Duration::from_millis(250);
const WRITE_EVERY: Duration = Duration::from_millis(500);
/// Answers that are closer together than this are one run.
const SAME_RUN: Duration = Duration::from_millis(600);
const KEPT_BEFORE_TROUBLE: Duration = Duration::from_secs(8);
const WRITTEN_AFTER_TROUBLE: Duration = Duration::from_secs(5);
/// Of one kind with one broker. Past it the oldest goes.
const MAX_SPANS: usize = 16;
const MAX_KINDS: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Outcome {
    pub endpoint: EndpointId,
    pub need: Need,
    pub fate: Fate,
    pub error: Option<ErrorCode>,
    pub bytes: Option<usize>,
}

impl Outcome {
    pub fn new(endpoint: EndpointId, need: Need, fate: Fate) -> Self {
        Self { endpoint, need, fate, error: None, bytes: None }
    }
}

/// Whether an outcome is by itself a reason to write down what is known.
#[derive(Clone, Copy, PartialEq)]
pub enum Weight {
    Trouble,
    Background,
}

type Spans = SmallVec<[(RangeInclusive<Time>, Option<PartitionKey>); 2]>;

#[derive(Default)]
struct Notes {
    unwritten: HashMap<Outcome, Spans>,
    /// Those whose next answer is news, because they have not answered since their trouble.
    troubled: HashSet<EndpointId>,
    last_trouble: Option<Time>,
    next_write: Time,
}

pub struct ExchangeLog {
    notes: Mutex<Notes>,
    /// In nanoseconds: the relay's last beat, which a capture has none of, and its last one that was late.
    beats: [AtomicI64; 2],
}

impl Default for ExchangeLog {
    fn default() -> Self {
        Self { notes: Mutex::default(), beats: [Time::NEVER, Time::LONG_AGO].map(|time| time.nanos().into()) }
    }
}

impl ExchangeLog {
    pub fn note(&self, outcome: Outcome, span: RangeInclusive<Time>, weight: Weight) {
        self.note_of(outcome, span, None, weight);
    }

    pub fn note_of(&self, outcome: Outcome, span: RangeInclusive<Time>, of: Option<PartitionKey>, weight: Weight) {
        let (notes, (start, end)) = (&mut *self.notes.lock(), span.into_inner());
        let is_news = match (weight, outcome.fate) {
            (_, Fate::Answered) => !notes.troubled.is_empty() && notes.troubled.remove(&outcome.endpoint),
            (Weight::Trouble, _) => notes.troubled.insert(outcome.endpoint) | true,
            (Weight::Background, _) => false,
        };
        notes.last_trouble = notes.last_trouble.max(is_news.then_some(end));
        if notes.unwritten.len() >= MAX_KINDS && !notes.unwritten.contains_key(&outcome) {
            return;
        }
        let spans = notes.unwritten.entry(outcome).or_default();
        // Two waits are never joined, since an answer may have come between them.
        let is_part = |known: &RangeInclusive<Time>| match outcome.fate {
            Fate::Answered | Fate::Refused | Fate::Closed => start <= *known.end() + SAME_RUN,
            Fate::Dropped => start == *known.start(),
            Fate::Late | Fate::Acknowledged | Fate::WindowClosed | Fate::Unacknowledged => {
                start == *known.start() || (known.contains(&start) && known.contains(&end))
            }
        };
        match spans.iter_mut().rfind(|(known, _)| is_part(known)) {
            Some((known, sample)) => (*known, *sample) = (start.min(*known.start())..=end.max(*known.end()), of),
            None => {
                spans.drain(..spans.len().saturating_sub(MAX_SPANS - 1));
                spans.push((start..=end, of));
            }
        }
    }

    /// The relay's thread is running now.
    pub fn beat(&self, now: Time, slow_after: Duration) {
        let due = Time::from_nanos(self.beats[0].load(Relaxed)) + BEAT_EVERY;
        if now.since(due) >= slow_after / 2 {
            self.beats[1].store(now.nanos(), Relaxed);
            self.note(Outcome::new(EndpointId::OTHER, Need::Proxy, Fate::Late), due..=now, Weight::Trouble);
        }
        self.beats[0].store(now.nanos(), Relaxed);
    }

    /// The latest stretch in which the relay is known to have been running. Only that counts against a broker.
    pub fn while_running(&self, now: Time) -> RangeInclusive<Time> {
        let [last, resumed] = self.beats.each_ref().map(|beat| Time::from_nanos(beat.load(Relaxed)));
        resumed..=now.min(last + BEAT_EVERY)
    }

    pub fn write_if_due(&self, shared: &Shared, now: Time, force: bool) {
        let mut unwritten = {
            let notes = &mut *self.notes.lock();
            if now < notes.next_write && !force {
                return;
            }
            if notes.last_trouble.is_none_or(|last| now.since(last) > WRITTEN_AFTER_TROUBLE) {
                return notes.unwritten.retain(|_, spans| {
                    spans.retain(|(span, _)| now.since(*span.end()) < KEPT_BEFORE_TROUBLE);
                    !spans.is_empty()
                });
            }
            notes.next_write = now + WRITE_EVERY;
            Vec::from_iter(notes.unwritten.drain())
        };
        unwritten.sort_unstable_by_key(|(outcome, _)| *outcome);
        let (cluster, mut exchanges) = (shared.cluster.lock(), Vec::new());
        for (Outcome { endpoint, need, fate, error, bytes }, spans) in unwritten {
            let broker = cluster.brokers.id_of(endpoint);
            let is_nameless = broker.is_none() && endpoint != EndpointId::OTHER;
            exchanges.extend(spans.into_iter().map(|(span, of)| Exchange {
                broker,
                address: is_nameless.then(|| cluster.brokers.address_of(endpoint)),
                need,
                fate,
                ago_ms:
                    [span.start(), span.end()].map(|time| now.since(*time).as_millis().try_into().unwrap_or(u32::MAX)),
                code: error.map(|error| error.0),
                of: of.map(|key| (shared.topics.name(key.topic), key.partition)),
                bytes: bytes.map(|bytes| bytes as u64),
            }));
        }
        drop(cluster);
        if !exchanges.is_empty() {
            shared.stamp(now).emit(Body::Exchanges(Exchanges { exchanges }));
        }
    }
}
