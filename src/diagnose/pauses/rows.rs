//! Totals per client and partition. A storm makes 50,000 of them at once, so those that share a fate are kept once.

use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use super::distribution::Distribution;
use super::tally::ClientKey;
use crate::diagnose::tables::HashMap;
use crate::event::{Errors, Name, OTHER, Stall, Timestamp};

const MAX_ROWS: usize = 50_000;
/// A full table folds one part in this many.
const FOLDED_AT_ONCE: usize = 10;
pub const MAX_ERROR_NAMES: usize = 64;

#[derive(Debug, Default, Clone, PartialEq)]
pub struct Row {
    pub errors: SmallVec<[(Name, u64); 1]>,
    pub stalls: u64,
    pub stalled_ms: f64,
    /// Zero while every stall is only an upper bound.
    pub longest_ms: f64,
    pub overheads: Distribution,
    changed: Timestamp,
}

impl Row {
    fn count_errors(&mut self, error: &Name, count: u64) {
        let is_full = self.errors.len() >= MAX_ERROR_NAMES;
        match self.errors.iter_mut().find(|(name, _)| name == error || (is_full && &**name == OTHER)) {
            Some((_, total)) => *total = total.saturating_add(count),
            None => self.errors.push((if is_full { OTHER.into() } else { error.clone() }, count)),
        }
    }

    pub fn error_count(&self) -> u64 {
        self.errors.iter().fold(0, |sum, (_, count)| sum.saturating_add(*count))
    }

    fn absorb(&mut self, other: &Self) {
        other.errors.iter().for_each(|(error, count)| self.count_errors(error, *count));
        (self.stalls, self.stalled_ms) = (self.stalls + other.stalls, self.stalled_ms + other.stalled_ms);
        (self.longest_ms, self.changed) = (self.longest_ms.max(other.longest_ms), self.changed.max(other.changed));
        self.overheads.absorb(&other.overheads);
    }
}

/// In order. `None` is for the errors that were the topic's own.
type OfTopic = Vec<(Option<i32>, Arc<Row>)>;

/// At its limit it folds the oldest into `__other__`, so that the totals stay true.
#[derive(Debug, Default, Clone)]
pub struct Rows {
    groups: HashMap<(ClientKey, Name), OfTopic>,
    count: usize,
    changed_last: Weak<Row>,
}

impl Rows {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ClientKey, &Name, Option<i32>, &Row)> {
        let groups = self.groups.iter();
        groups.flat_map(|((client, topic), rows)| {
            rows.iter().map(move |(partition, row)| (client, topic, *partition, &**row))
        })
    }

    pub fn add_stall(&mut self, client: ClientKey, stall: &Stall) {
        let Some((topic, partition)) = stall.head.place() else { return };
        self.update((client, topic), [Some(partition)].into_iter(), stall.end(), |row| {
            row.stalls += 1;
            if stall.is_billed() {
                (row.stalled_ms, row.longest_ms) =
                    (row.stalled_ms + stall.duration_ms, row.longest_ms.max(stall.duration_ms));
                stall.overhead_ms.into_iter().for_each(|overhead| row.overheads.record(overhead));
            }
        });
    }

    pub fn add_errors(&mut self, client: ClientKey, errors: &Errors, time: Timestamp) {
        let Some(topic) = errors.topic.clone() else { return };
        self.update((client, topic), errors.rows(), time, |row| {
            row.count_errors(&errors.error, errors.count_per_row())
        });
    }

    fn update(
        &mut self,
        key: (ClientKey, Name),
        partitions: impl Iterator<Item = Option<i32>>,
        time: Timestamp,
        change: impl Fn(&mut Row),
    ) {
        let rows = self.groups.entry(key).or_default();
        for partition in partitions {
            let index = rows.binary_search_by_key(&partition, |(there, _)| *there).unwrap_or_else(|index| {
                if rows.len() == rows.capacity() {
                    rows.reserve_exact(1 + rows.len() / 8);
                }
                rows.insert(index, (partition, Arc::default()));
                self.count += 1;
                index
            });
            let (_, row) = &mut rows[index];
            let own = Arc::make_mut(row);
            own.changed = own.changed.max(time);
            change(own);
            match self.changed_last.upgrade().filter(|last| last == row) {
                Some(twin) => *row = twin,
                None => self.changed_last = Arc::downgrade(row),
            }
        }
        if self.count > MAX_ROWS {
            let mut ages = Vec::from_iter(self.iter().map(|(.., row)| row.changed));
            let mut excess = self.count - MAX_ROWS + MAX_ROWS / FOLDED_AT_ONCE;
            let (_, &mut cut, _) = ages.select_nth_unstable(excess);
            let (key, mut other) = ((ClientKey::other(), Name::from(OTHER)), Row::default());
            self.groups.remove(&key).into_iter().flatten().for_each(|(_, row)| other.absorb(&row));
            self.remove(|row| {
                let is_folded = row.changed <= cut && excess > 0;
                if is_folded {
                    other.absorb(row);
                    excess -= 1;
                }
                is_folded
            });
            self.groups.insert(key, vec![(None, other.into())]);
            self.count += 1;
        }
    }

    pub fn forget_before(&mut self, horizon: Timestamp) {
        self.remove(|row| row.changed < horizon);
    }

    fn remove(&mut self, mut chosen: impl FnMut(&Row) -> bool) {
        self.groups.retain(|_, rows| {
            rows.retain(|(_, row)| !chosen(row));
            rows.shrink_to(rows.len() + rows.len() / 8);
            !rows.is_empty()
        });
        self.groups.shrink_to_fit();
        self.count = self.groups.values().map(Vec::len).sum();
    }
}
