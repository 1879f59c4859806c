//! Compares what a producer was handed with what its topic holds.

use std::collections::HashMap;
use std::ops::Range;

use super::driver::{Client, Library, Message};
use crate::support::{sleep_ms, wait_until};

#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub struct Damage {
    pub lost: usize,
    /// Extra copies.
    pub doubled: usize,
}

/// Each record that was handed over, and how many copies of it there are.
pub struct Ledger(Vec<(Message, usize)>);

impl Ledger {
    pub fn of(handed: &[Message], held: &[Message]) -> Self {
        let mut copies = HashMap::<_, usize>::new();
        held.iter().for_each(|record| *copies.entry((record.partition, record.number)).or_default() += 1);
        let copies_of = |record: &Message| copies.get(&(record.partition, record.number)).copied().unwrap_or(0);
        Self(handed.iter().map(|record| (*record, copies_of(record))).collect())
    }

    /// `reader` names the topic. Each partition's last record must have been written.
    pub fn read_back(handed: &[Message], reader: Client<'_>) -> Self {
        let reader = Client { library: Library::FranzGo, ..reader }.consume();
        let mut newest = HashMap::new();
        for record in handed.iter().filter(|record| record.ok) {
            newest
                .entry(record.partition)
                .and_modify(|number| *number = record.number.max(*number))
                .or_insert(record.number);
        }
        wait_until("the topic to be read back", || {
            let read = reader.messages();
            newest.iter().all(|last| read.iter().any(|record| (&record.partition, &record.number) == last))
        });
        sleep_ms(100);
        Self::of(handed, &reader.messages())
    }

    pub fn missing(&self) -> Vec<Message> {
        self.0.iter().filter(|(_, copies)| *copies == 0).map(|(record, _)| *record).collect()
    }

    /// Of the records that were handed over then.
    pub fn damage(&self, during: &Range<i64>) -> Damage {
        let copies = || self.0.iter().filter(|(record, _)| during.contains(&record.sent)).map(|(_, copies)| *copies);
        Damage {
            lost: copies().filter(|copies| *copies == 0).count(),
            doubled: copies().map(|copies| copies.saturating_sub(1)).sum(),
        }
    }
}
