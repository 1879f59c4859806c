//! What the scanners take from a frame. Each struct is cleared and reused, frame after frame.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::reader::{Parse, Stop};
use super::{Api, Batch, Coordinator, ErrorCode};

/// The most partitions in one frame. Each topic and broker list has a fifth of it.
const MAX_ENTRIES: usize = 500_000;
/// Less than any real partition takes in Metadata.
const BYTES_PER_METADATA_ENTRY: usize = 16;
/// Kafka allows 249 characters; a longer name can only be a request that will be refused.
const MAX_NAME_BYTES: usize = 255;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct BrokerId(pub i32);

impl BrokerId {
    /// Kafka writes -1 for "nobody".
    pub fn from_wire(id: i32) -> Option<Self> {
        (id >= 0).then_some(Self(id))
    }
}

impl fmt::Display for BrokerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A host name or bare IP address, and a port.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HostPort {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

impl From<std::net::SocketAddr> for HostPort {
    fn from(address: std::net::SocketAddr) -> Self {
        Self { host: address.ip().to_canonical().to_string(), port: address.port() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TopicRef<'a> {
    /// Empty where the frame gives only an id.
    pub name: &'a [u8],
    pub id: Option<[u8; 16]>,
    /// A topic-level error; only Metadata has them.
    pub error: ErrorCode,
}

#[derive(Debug, Default)]
pub struct Topics {
    names: Vec<u8>,
    entries: Vec<(Range<usize>, Option<[u8; 16]>, ErrorCode)>,
    /// Room beyond the usual limit.
    extra_room: usize,
}

impl Topics {
    pub(super) fn push(&mut self, topic: TopicRef<'_>) -> Parse<()> {
        if self.entries.len() >= MAX_ENTRIES / 5 + self.extra_room {
            return Err(Stop::TooLarge);
        }
        let start = self.names.len();
        self.names.extend_from_slice(topic.name.get(..MAX_NAME_BYTES).unwrap_or(topic.name));
        self.entries.push((start..self.names.len(), topic.id.filter(|id| *id != [0; 16]), topic.error));
        Ok(())
    }

    /// The index that entries of the newest topic refer to.
    #[inline]
    pub(super) fn current(&self) -> u32 {
        self.entries.len().saturating_sub(1) as u32
    }

    pub fn iter(&self) -> impl Iterator<Item = TopicRef<'_>> {
        self.after(0)
    }

    /// All but the first `count`.
    pub fn after(&self, count: usize) -> impl Iterator<Item = TopicRef<'_>> {
        self.entries.iter().skip(count).map(|(name, id, error)| TopicRef {
            name: self.names.get(name.clone()).unwrap_or_default(),
            id: *id,
            error: *error,
        })
    }

    fn clear(&mut self) {
        self.names.clear();
        self.entries.clear();
        self.extra_room = 0;
    }
}

/// What a request asks of one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Payload {
    Batch(Batch),
    FetchFrom(i64),
    /// Dropped from the fetch session.
    Forgotten,
    /// Records too short to hold a batch header.
    Unreadable,
    /// It is about a group, a transaction, a topic's Metadata or a login, and no partition.
    Call(Call),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Call {
    Plain,
    /// The broker holds it until the other members of a group are there.
    Rebalance,
    /// It could not be sent, as its broker was unreachable.
    Unsent,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Part {
    /// An index into the frame's topics.
    pub topic: u32,
    pub partition: i32,
    pub payload: Payload,
}

#[derive(Debug, Default)]
pub struct Request {
    /// With the size prefix.
    pub bytes: usize,
    pub api: Api,
    pub version: i16,
    pub correlation: i32,
    pub client_id: Vec<u8>,
    /// Of a Produce. Any other request has -1, as it is answered too.
    pub acks: i16,
    /// Whether a Produce names a transactional id.
    pub transactional: bool,
    /// Whether a Metadata request asks for every topic.
    pub all_topics: bool,
    /// The coordinator that it is for, or asks about, and the group or transactional id.
    pub coordinator: Option<Coordinator>,
    pub coordinator_key: Vec<u8>,
    /// How long the broker may hold a Fetch or a JoinGroup.
    pub max_wait_ms: i32,
    /// Whether a Fetch lists only the changes to its session.
    pub incremental: bool,
    /// Whether a Fetch stops at the first record of an open transaction.
    pub read_committed: bool,
    /// Of a Fetch; 0 for none.
    pub session_id: i32,
    pub topics: Topics,
    pub parts: Vec<Part>,
    /// The client library's name and version, from ApiVersions.
    pub software: Option<(String, String)>,
}

impl Request {
    pub fn expects_response(&self) -> bool {
        self.acks != 0
    }

    pub(super) fn reset(&mut self, size: usize) {
        self.bytes = size + 4;
        (self.acks, self.transactional, self.max_wait_ms, self.incremental) = (-1, false, 0, false);
        self.client_id.clear();
        self.topics.clear();
        self.parts.clear();
        (self.software, self.session_id, self.all_topics) = (None, 0, false);
        (self.coordinator, self.read_committed) = (None, false);
    }

    pub(super) fn set_coordinator(&mut self, coordinator: Option<Coordinator>, key: &[u8]) {
        self.coordinator = coordinator;
        self.coordinator_key.clear();
        self.coordinator_key.extend_from_slice(key.get(..MAX_NAME_BYTES).unwrap_or(key));
    }

    #[inline]
    pub(super) fn push(&mut self, partition: i32, payload: Payload) -> Parse<()> {
        push_bounded(&mut self.parts, Part { topic: self.topics.current(), partition, payload })
    }
}

/// A broker's word on who leads a partition: a Metadata entry or a KIP-951 hint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Leader {
    pub id: Option<BrokerId>,
    pub epoch: Option<i32>,
}

impl Leader {
    pub fn from_wire(id: i32, epoch: i32) -> Self {
        Self { id: BrokerId::from_wire(id), epoch: (epoch >= 0).then_some(epoch) }
    }
}

/// One partition's entry in a response.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Answer {
    /// An index into the frame's topics.
    pub topic: u32,
    pub partition: i32,
    pub error: ErrorCode,
    /// ShareFetch reports the fate of piggybacked acknowledgements apart from the fetch.
    pub acknowledge_error: ErrorCode,
    /// Where a produced batch was appended; or up to where a fetch could have read; or -1.
    pub base_offset: i64,
    pub leader: Option<Leader>,
    /// The follower that a Fetch is sent on to.
    pub read_replica: Option<BrokerId>,
}

impl Answer {
    #[inline]
    pub(super) fn new(topic: u32, partition: i32, error: i16, base_offset: i64) -> Self {
        Self {
            topic,
            partition,
            error: ErrorCode(error),
            acknowledge_error: ErrorCode::NONE,
            base_offset,
            leader: None,
            read_replica: None,
        }
    }
}

/// What only a Fetch says of a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Read {
    pub high_watermark: i64,
    /// The first batch of its records.
    pub batch: Option<Batch>,
}

/// A broker address in a response, and where its host and port fields lie in the frame.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Advertised {
    pub id: BrokerId,
    pub address: HostPort,
    pub(super) span: Range<usize>,
}

#[derive(Debug, Default)]
pub struct Response {
    /// With the size prefix.
    pub bytes: usize,
    pub error: ErrorCode,
    pub throttle_ms: i32,
    /// Of a Fetch; 0 for none.
    pub session_id: i32,
    /// In a group with server-side assignment. It rises when the member's partitions may have changed.
    pub member_epoch: Option<i32>,
    pub topics: Topics,
    pub answers: Vec<Answer>,
    /// Of a Fetch, one for each answer.
    pub reads: Vec<Read>,
    pub brokers: Vec<Advertised>,
    pub cluster_id: Option<String>,
    /// Metadata's replicas, ISR and offline replicas, as four bounds into `replica_ids` an answer.
    pub(super) replica_bounds: Vec<[u32; 4]>,
    pub(super) replica_ids: Vec<BrokerId>,
    /// Where the size and the data of the NodeEndpoints tag begin, and where the data ends.
    pub(super) endpoints_tag: Option<[usize; 3]>,
    /// Where the part that may hold NodeEndpoints begins, once the scanner has got there.
    pub(super) tail_at: Option<usize>,
    /// Each API that an ApiVersions response offers, its newest version, and where that stands.
    pub(super) offers: Vec<(Api, i16, usize)>,
    max_answers: usize,
}

impl Response {
    pub(super) fn reset(&mut self, size: usize) {
        (self.bytes, self.error, self.throttle_ms) = (size + 4, ErrorCode::NONE, 0);
        self.topics.clear();
        self.clear_answers();
        self.brokers.clear();
        (self.cluster_id, self.session_id, self.member_epoch) = (None, 0, None);
        (self.endpoints_tag, self.tail_at) = (None, None);
        self.offers.clear();
        self.max_answers = MAX_ENTRIES;
    }

    pub(super) fn clear_answers(&mut self) {
        self.answers.clear();
        self.reads.clear();
        self.replica_bounds.clear();
        self.replica_ids.clear();
    }

    /// Metadata grows with the cluster, so its size is limited by a setting, and its entries by its size.
    pub(super) fn allow_entries_by_size(&mut self) {
        self.max_answers = MAX_ENTRIES.max(self.bytes / BYTES_PER_METADATA_ENTRY);
        self.topics.extra_room = self.bytes / BYTES_PER_METADATA_ENTRY / 2;
    }

    #[inline]
    pub(super) fn push(&mut self, partition: i32, error: i16, base_offset: i64) -> Parse<()> {
        if self.answers.len() >= self.max_answers {
            return Err(Stop::TooLarge);
        }
        self.answers.push(Answer::new(self.topics.current(), partition, error, base_offset));
        Ok(())
    }

    #[inline]
    pub(super) fn newest(&mut self) -> Parse<&mut Answer> {
        self.answers.last_mut().ok_or(Stop::Corrupt)
    }

    pub(super) fn push_broker(&mut self, broker: Option<Advertised>) -> Parse<()> {
        if self.brokers.len() >= MAX_ENTRIES / 5 {
            return Err(Stop::TooLarge);
        }
        self.brokers.extend(broker);
        Ok(())
    }

    pub(super) fn push_replicas(&mut self, lists: [impl Iterator<Item = i32>; 3]) -> Parse<()> {
        let mut bounds = [self.replica_ids.len() as u32; 4];
        for (end, list) in bounds.iter_mut().skip(1).zip(lists) {
            self.replica_ids.extend(list.map(BrokerId));
            *end = self.replica_ids.len() as u32;
        }
        self.replica_bounds.push(bounds);
        if self.replica_ids.len() > self.max_answers * 10 { Err(Stop::TooLarge) } else { Ok(()) }
    }

    /// The replicas, the ISR and the offline replicas of a Metadata answer.
    pub fn replicas(&self, answer: usize) -> [&[BrokerId]; 3] {
        let [a, b, c, d] = self.replica_bounds.get(answer).copied().unwrap_or_default();
        [a..b, b..c, c..d].map(|ids| self.replica_ids.get(ids.start as usize..ids.end as usize).unwrap_or_default())
    }
}

pub(super) fn room_in<T>(entries: &[T]) -> usize {
    MAX_ENTRIES.saturating_sub(entries.len())
}

#[inline]
pub(super) fn push_bounded<T>(entries: &mut Vec<T>, entry: T) -> Parse<()> {
    if room_in(entries) == 0 {
        return Err(Stop::TooLarge);
    }
    entries.push(entry);
    Ok(())
}

/// A name from the wire, cut to a length that no real one reaches.
pub(super) fn short_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.get(..MAX_NAME_BYTES).unwrap_or(bytes)).into_owned()
}
