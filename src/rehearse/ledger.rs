//! Follows each record from when it is sent until it is acknowledged. A retry may come in another batch, under
//! another timestamp or for another partition, so a record is known by a keyed hash of its content, which is all that is kept of it.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::records::{Record, RecordBatchDecoder};

use super::stage::Place;

/// Of records that wait to be sent again, and of those in one batch.
const MAX_RECORDS: usize = 2_000_000;

#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub struct Damage {
    /// Extra copies.
    pub written_twice: u64,
    /// Never acknowledged, and not sent again.
    pub given_up: u64,
    /// Batches that could not be read, and records past the limit.
    pub uncounted: u64,
}

/// Producer, epoch and partition, and the sequence, by which a broker knows a copy.
type Numbering = Option<((i64, i16, i32), i32)>;

struct Entry {
    app: Rc<str>,
    /// In which it was first sent.
    act: Option<usize>,
    numbering: Numbering,
    /// Each copy that the cluster holds.
    copies: Vec<Numbering>,
    is_transactional: bool,
}

#[derive(Default)]
pub struct Ledger {
    /// The fault that is being played.
    pub act: Option<usize>,
    hasher: RandomState,
    /// The app has been refused these, or will hear nothing of them.
    in_doubt: HashMap<u64, Vec<Entry>>,
    count_in_doubt: usize,
    settled: BTreeMap<(usize, Rc<str>), Damage>,
}

impl Ledger {
    pub fn damage(&self) -> BTreeMap<(usize, Rc<str>), Damage> {
        let mut damage = self.settled.clone();
        for entry in self.in_doubt.values().flatten() {
            let Some(act) = entry.act else { continue };
            let damage = damage.entry((act, Rc::clone(&entry.app))).or_default();
            damage.given_up += 1;
            damage.written_twice += entry.extra_copies();
        }
        damage
    }

    fn settle(&mut self, act: Option<usize>, app: &Rc<str>, change: impl FnOnce(&mut Damage)) {
        if let Some(act) = act {
            change(self.settled.entry((act, Rc::clone(app))).or_default());
        }
    }

    fn sent(&mut self, app: &Rc<str>, place: &Place, record: &Record) -> (u64, Entry) {
        let hash =
            self.hasher.hash_one((app, place.topic(), &record.key, &record.value, Vec::from_iter(&record.headers)));
        let numbering = (record.producer_id >= 0)
            .then_some(((record.producer_id, record.producer_epoch, place.partition), record.sequence));
        // Under one producer id and epoch, only the sequence tells a retry from another record with the same content.
        let is_it =
            |entry: &Entry| entry.numbering.zip(numbering).is_none_or(|(old, new)| old == new || old.0 != new.0);
        let retried =
            self.in_doubt.get_mut(&hash).and_then(|alike| Some(alike.swap_remove(alike.iter().position(is_it)?)));
        if self.in_doubt.get(&hash).is_some_and(Vec::is_empty) {
            self.in_doubt.remove(&hash);
        }
        self.count_in_doubt -= usize::from(retried.is_some());
        let new = || Entry {
            app: Rc::clone(app),
            act: self.act,
            numbering,
            copies: Vec::new(),
            is_transactional: record.transactional,
        };
        (hash, Entry { numbering, ..retried.unwrap_or_else(new) })
    }
}

impl Entry {
    /// The copy of a transaction that was aborted is hidden from its readers.
    fn extra_copies(&self) -> u64 {
        let is_new = |(index, copy): &(usize, &Numbering)| {
            copy.is_none() || !self.copies.iter().take(*index).any(|it| it == *copy)
        };
        if self.is_transactional {
            0
        } else {
            self.copies.iter().enumerate().filter(is_new).count().saturating_sub(1) as u64
        }
    }
}

/// The records of one request. Those that are not acknowledged by the time that it is dropped are in doubt.
#[derive(Default)]
pub struct Batches {
    ledger: Rc<RefCell<Ledger>>,
    records: HashMap<Place, Vec<(u64, Entry)>>,
    /// Whether each has a copy that may yet turn out not to have been written.
    are_passed_on: bool,
}

fn decode(mut batches: Bytes) -> Option<Vec<Record>> {
    let headers = RecordBatchDecoder::decode_batch_info(&mut batches.clone()).ok()?;
    let is_sane =
        headers.iter().all(|header| usize::try_from(header.record_count).is_ok_and(|count| count <= MAX_RECORDS));
    Some(
        is_sane
            .then(|| RecordBatchDecoder::decode_all(&mut batches).ok())??
            .into_iter()
            .flat_map(|set| set.records)
            .collect(),
    )
}

impl Batches {
    pub fn sent(shared: &Rc<RefCell<Ledger>>, app: &Rc<str>, write: &ProduceRequest) -> Self {
        let (mut ledger, mut records) = (shared.borrow_mut(), HashMap::<_, Vec<_>>::new());
        for topic in &write.topic_data {
            for partition in &topic.partition_data {
                let (place, act) = (Place::new(&topic.name, topic.topic_id.as_u128(), partition.index), ledger.act);
                match partition.records.clone().and_then(decode) {
                    Some(all) => records
                        .entry(place.clone())
                        .or_default()
                        .extend(all.iter().map(|it| ledger.sent(app, &place, it))),
                    None => ledger.settle(act, app, |damage| damage.uncounted += 1),
                }
            }
        }
        Self { ledger: Rc::clone(shared), records, are_passed_on: false }
    }

    /// The real broker gets those that are left.
    pub fn passed_on(&mut self) {
        self.are_passed_on = true;
        self.records.values_mut().flatten().for_each(|(_, entry)| entry.copies.push(entry.numbering));
    }

    pub fn not_written(&mut self, place: &Place) {
        for (hash, mut entry) in self.records.remove(place).into_iter().flatten() {
            entry.copies.pop_if(|_| self.are_passed_on);
            self.doubt(hash, entry);
        }
    }

    pub fn acknowledged(&mut self, place: &Place) {
        for (_, entry) in self.records.remove(place).into_iter().flatten().filter(|(_, entry)| entry.copies.len() > 1) {
            self.ledger
                .borrow_mut()
                .settle(entry.act, &entry.app, |damage| damage.written_twice += entry.extra_copies());
        }
    }

    fn doubt(&self, hash: u64, entry: Entry) {
        let mut ledger = self.ledger.borrow_mut();
        if ledger.count_in_doubt >= MAX_RECORDS {
            return ledger.settle(entry.act, &entry.app, |damage| damage.uncounted += 1);
        }
        ledger.count_in_doubt += 1;
        // It may have been on its way when the fault began.
        let entry = Entry { act: entry.act.or(ledger.act), ..entry };
        ledger.in_doubt.entry(hash).or_default().push(entry);
    }
}

impl Drop for Batches {
    fn drop(&mut self) {
        std::mem::take(&mut self.records).into_values().flatten().for_each(|(hash, entry)| self.doubt(hash, entry));
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::TopicName;
    use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
    use kafka_protocol::records::{Compression, RecordBatchEncoder, RecordEncodeOptions, TimestampType};

    use super::*;

    #[derive(Clone, Copy)]
    enum Fate {
        Unheard,
        Refused,
        AnswerLost,
        Acknowledged,
    }

    /// Each request is its records' contents, its first sequence if it is idempotent, and its fate.
    fn damage(requests: &[(&str, Option<i32>, Fate)]) -> (u64, u64) {
        let (ledger, place) = (
            Rc::new(RefCell::new(Ledger { act: Some(0), ..Ledger::default() })),
            Place::new(&TopicName::default(), 0, 0),
        );
        for ((contents, sequence, fate), compression) in
            requests.iter().zip([Compression::Zstd, Compression::Snappy, Compression::Lz4, Compression::Gzip])
        {
            let record = |(offset, content): (i32, u8)| Record {
                transactional: false,
                control: false,
                delete_horizon: false,
                partition_leader_epoch: -1,
                producer_id: sequence.map_or(-1, |_| 7),
                producer_epoch: 0,
                timestamp_type: TimestampType::Creation,
                offset: offset.into(),
                sequence: sequence.unwrap_or(0) + offset,
                timestamp: compression as i64,
                key: None,
                value: Some(vec![content].into()),
                headers: Default::default(),
            };
            let (records, mut bytes) =
                (Vec::from_iter((0..).zip(contents.bytes()).map(record)), bytes::BytesMut::new());
            RecordBatchEncoder::encode(&mut bytes, &records, &RecordEncodeOptions { version: 2, compression }).unwrap();
            let partitions = vec![PartitionProduceData::default().with_records(Some(bytes.freeze()))];
            let write = ProduceRequest::default()
                .with_topic_data(vec![TopicProduceData::default().with_partition_data(partitions)]);
            let mut batches = Batches::sent(&ledger, &"app".into(), &write);
            match fate {
                Fate::Unheard => {}
                Fate::Refused => batches.not_written(&place),
                Fate::AnswerLost => batches.passed_on(),
                Fate::Acknowledged => {
                    batches.passed_on();
                    batches.acknowledged(&place);
                }
            }
        }
        let damage = ledger.borrow().damage().into_values().next().unwrap_or_default();
        assert_eq!(damage.uncounted, 0);
        (damage.written_twice, damage.given_up)
    }

    #[test]
    fn a_record_is_followed_through_other_batches_and_codecs() {
        use Fate::*;
        assert_eq!(
            damage(&[
                ("ab", None, AnswerLost),
                ("c", None, Unheard),
                ("abc", None, Refused),
                ("abcd", None, Acknowledged)
            ]),
            (2, 0)
        );
        assert_eq!(damage(&[("ab", None, Refused), ("c", None, Unheard), ("bd", None, Acknowledged)]), (0, 2));
        assert_eq!(damage(&[("ab", Some(0), AnswerLost), ("ab", Some(0), Acknowledged)]), (0, 0));
    }

    #[test]
    fn records_with_one_content_are_no_copies_of_each_other() {
        use Fate::*;
        assert_eq!(damage(&[("aa", None, Acknowledged), ("aa", None, Acknowledged)]), (0, 0));
        assert_eq!(
            damage(&[("a", Some(0), AnswerLost), ("a", Some(1), Unheard), ("aa", Some(0), Acknowledged)]),
            (0, 0)
        );
    }
}
