//! What a client knows and has waiting, whatever its connections do. It times its own waits, as the lab's apps do.

use std::collections::VecDeque;
use std::ops::Range;

use fastrand::Rng;

use super::answers::{Ask, MESSAGE_TOO_LARGE, NOT_LEADER, Outcome};
use super::cluster::Metadata;
use super::setup::{MILLI, Profile};
use crate::scoring::truth::{COSTLY, Usage};
use crate::support::frames::Records;

struct Batch {
    records: Records,
    /// When its first record was made.
    made: i64,
    /// `None` while it is out.
    due: Option<i64>,
    tries: u32,
}

#[derive(Default)]
struct Partition {
    leader: Option<i32>,
    epoch: i32,
    next_record: i64,
    unbatched: Vec<i64>,
    batches: VecDeque<Batch>,
    sequence: i32,
    /// A consumer's, and from when it may fetch again.
    position: i64,
    fetch_due: i64,
    last_success: i64,
    /// When the oldest record was made that has been rejected since then.
    rejected_since: Option<i64>,
}

pub struct App {
    pub profile: Profile,
    pub listed: Vec<i32>,
    pub waits: Vec<Range<i64>>,
    pub first_failure: Option<i64>,
    partitions: Vec<Partition>,
    last_metadata: i64,
    /// How many answers in a row have left it wanting another.
    fruitless_refreshes: u32,
    wants_metadata: bool,
    random: Rng,
}

/// It doubles with each try, and is a fifth longer or shorter by chance.
pub fn backoff((first, longest): (i64, i64), tries: u32, random: &mut Rng) -> i64 {
    (first << tries.min(16)).min(longest) * random.i64(80..=120) / 100
}

impl App {
    pub fn new(profile: Profile, partitions: i32, now: i64, mut random: Rng) -> Self {
        let partitions = if profile.usage == Usage::Sparse { 1 } else { partitions };
        let first = now + random.i64(0..profile.interval);
        Self {
            partitions: (0..partitions)
                .map(|_| Partition { next_record: first, last_success: now, ..Partition::default() })
                .collect(),
            profile,
            listed: vec![1, 2, 3],
            waits: Vec::new(),
            first_failure: None,
            last_metadata: 0,
            fruitless_refreshes: 0,
            wants_metadata: true,
            random,
        }
    }

    /// It knows nothing of the cluster, and has no record waiting.
    pub fn start_again(&mut self, now: i64) {
        for partition in &mut self.partitions {
            let position = partition.position;
            *partition = Partition { next_record: now, last_success: now, position, ..Partition::default() };
        }
        (self.listed, self.wants_metadata, self.last_metadata) = (vec![1, 2, 3], true, 0);
    }

    pub fn make_records(&mut self, now: i64) {
        for partition in self.partitions.iter_mut().filter(|partition| now >= partition.next_record) {
            partition.next_record = now + self.profile.interval;
            partition.unbatched.extend((self.profile.usage != Usage::Consumer).then_some(now));
        }
    }

    pub fn has_got_through(&self, since: i64) -> bool {
        self.partitions
            .iter()
            .all(|partition| partition.last_success > since && partition.batches.iter().all(|batch| batch.made > since))
    }

    pub fn is_metadata_due(&self, now: i64) -> bool {
        let (first, longest) = self.profile.backoff;
        let is_wanted = self.wants_metadata || self.partitions.iter().any(|partition| partition.leader.is_none());
        now - self.last_metadata
            >= if is_wanted {
                (first << self.fruitless_refreshes.min(16)).min(longest)
            } else {
                self.profile.metadata_age
            }
    }

    pub fn want_metadata(&mut self) {
        self.wants_metadata = true;
    }

    /// Whether it has something for that broker now.
    pub fn needs(&self, broker: i32, now: i64) -> bool {
        self.partitions.iter().any(|partition| partition.leader == Some(broker) && self.is_due(partition, now))
    }

    fn is_due(&self, partition: &Partition, now: i64) -> bool {
        match (self.profile.usage, partition.batches.iter().find_map(|batch| batch.due)) {
            (Usage::Consumer, _) => now >= partition.fetch_due,
            (_, Some(retry)) => now >= retry,
            (_, None) => !partition.unbatched.is_empty(),
        }
    }

    pub fn next_request(&mut self, broker: i32, now: i64) -> Ask {
        let is_due = |index: &usize| {
            self.partitions[*index].leader == Some(broker) && self.is_due(&self.partitions[*index], now)
        };
        let due = Vec::from_iter((0..self.partitions.len()).filter(is_due)).into_iter();
        match self.profile.usage {
            Usage::Consumer => Ask::Fetch(due.map(|index| (index as i32, self.partitions[index].position)).collect()),
            _ => Ask::Produce(due.map(|index| (index as i32, self.next_batch(index))).collect()),
        }
    }

    fn next_batch(&mut self, index: usize) -> Records {
        let partition = &mut self.partitions[index];
        if let Some(retry) = partition.batches.iter_mut().find(|batch| batch.due.is_some()) {
            retry.due = None;
            return retry.records;
        }
        let (made, count) = (partition.unbatched[0], partition.unbatched.drain(..).count() as i32);
        let plain = Records { crc: self.random.u32(..), timestamp: made / MILLI, count, ..Records::default() };
        let records = if self.profile.idempotent {
            Records { producer: 7, epoch: 0, sequence: partition.sequence, ..plain }
        } else {
            plain
        };
        partition.sequence += count;
        partition.batches.push_back(Batch { records, made, due: None, tries: 0 });
        records
    }

    pub fn take_metadata(&mut self, metadata: &Metadata, now: i64) {
        let mut has_news = false;
        for (own, told) in
            self.partitions.iter_mut().zip(&metadata.partitions).filter(|(own, told)| told.epoch > own.epoch)
        {
            (own.leader, own.epoch, has_news) = (told.leader, told.epoch, true);
        }
        self.fruitless_refreshes = if has_news || !self.wants_metadata { 0 } else { self.fruitless_refreshes + 1 };
        (self.listed, self.last_metadata, self.wants_metadata) = (metadata.listed.clone(), now, false);
    }

    /// `committed` has when each record of each partition could first be read.
    pub fn take_outcome(&mut self, ask: &Ask, outcome: &Outcome, committed: &[Vec<i64>], now: i64) {
        let index = outcome.partition as usize;
        let partition = &mut self.partitions[index];
        let waiting_since = match (ask, outcome.error) {
            (Ask::Fetch(_), 0) if outcome.offset <= partition.position => return,
            (Ask::Fetch(_), 0) => committed[index][std::mem::replace(&mut partition.position, outcome.offset) as usize],
            (_, 0 | MESSAGE_TOO_LARGE) => {
                let position = partition.batches.iter().position(|batch| Some(batch.records.crc) == crc_in(ask, index));
                let made = partition.batches.remove(position.unwrap()).unwrap().made;
                if outcome.error != 0 {
                    partition.rejected_since.get_or_insert(made);
                    self.first_failure.get_or_insert(now);
                    return;
                }
                partition.rejected_since.take().unwrap_or(made)
            }
            _ => {
                let hint = outcome.hint.filter(|(_, epoch)| *epoch > partition.epoch);
                if let Some((leader, epoch)) = hint {
                    (partition.leader, partition.epoch) = (Some(leader), epoch);
                }
                self.wants_metadata |= outcome.error == NOT_LEADER;
                return self.retry(ask, index, hint.is_some() && self.profile.retries_at_once_on_a_hint, now);
            }
        };
        let wait = waiting_since.max(std::mem::replace(&mut partition.last_success, now))..now;
        self.waits.extend((wait.end - wait.start > COSTLY).then_some(wait));
        self.fruitless_refreshes = if self.has_got_through(self.last_metadata) { 0 } else { self.fruitless_refreshes };
    }

    /// Its connection ended.
    pub fn take_back(&mut self, ask: &Ask, now: i64) {
        let partitions: Vec<i32> = match ask {
            Ask::Produce(batches) => batches.iter().map(|(partition, _)| *partition).collect(),
            Ask::Fetch(positions) => positions.iter().map(|(partition, _)| *partition).collect(),
            Ask::ApiVersions | Ask::Login | Ask::Metadata => Vec::new(),
        };
        partitions.into_iter().for_each(|partition| self.retry(ask, partition as usize, false, now));
    }

    fn retry(&mut self, ask: &Ask, index: usize, at_once: bool, now: i64) {
        let partition = &mut self.partitions[index];
        let mut due = |tries| now + if at_once { 0 } else { backoff(self.profile.backoff, tries, &mut self.random) };
        match partition.batches.iter_mut().find(|batch| Some(batch.records.crc) == crc_in(ask, index)) {
            Some(batch) => (batch.due, batch.tries) = (Some(due(batch.tries)), batch.tries + 1),
            None => partition.fetch_due = due(0),
        }
    }
}

fn crc_in(ask: &Ask, index: usize) -> Option<u32> {
    let Ask::Produce(batches) = ask else { return None };
    batches.iter().find(|(partition, _)| *partition as usize == index).map(|(_, records)| records.crc)
}
