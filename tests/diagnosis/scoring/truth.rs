//! What was really done, and what the apps felt. Times are microseconds since the epoch.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::faults::Fault;
use crate::support::spans::Spans;

pub const SECOND: i64 = 1_000_000;
/// A shorter wait is not worth anybody's attention.
pub const COSTLY: i64 = SECOND / 2;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Billing {
    /// It is what the run set out to do, and has a row in the table.
    Lead,
    /// It sets the stage for one, or clears up after it.
    Supporting,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Injected {
    pub fault: Fault,
    pub billing: Billing,
    /// `None` for one that is done to no broker, or to all.
    pub broker: Option<i32>,
    /// Until it was undone. Apps may feel it for longer.
    pub span: Range<i64>,
}

impl Injected {
    pub fn around(&self, before: i64, after: i64) -> Range<i64> {
        self.span.start - before..self.span.end + after
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Usage {
    /// It writes to every partition all the time, as the probe does.
    Steady,
    Sparse,
    Consumer,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct App {
    /// Also its sidecar's instance.
    pub name: String,
    pub usage: Usage,
    /// Each costly wait of one partition, by its own timers. A consumer waits only while acknowledged records lie unread.
    pub waits: Vec<Range<i64>>,
    /// When it was first told that a send had failed.
    pub first_failure: Option<i64>,
    /// When each record that the topic lacks was handed to it.
    pub lost: Vec<i64>,
    pub lost_acknowledged: usize,
}

impl App {
    /// Of those that began in that time.
    pub fn longest_wait(&self, during: &Range<i64>) -> i64 {
        self.waits
            .iter()
            .filter(|wait| during.contains(&wait.start))
            .map(|wait| wait.end - wait.start)
            .max()
            .unwrap_or(0)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Truth {
    /// From when everything had started.
    pub span: Range<i64>,
    /// In the order of their starts.
    pub injected: Vec<Injected>,
    /// While a client beside the brokers, which retries at once, could not write to some partition.
    pub unserved: Spans,
    pub apps: Vec<App>,
}

impl Truth {
    pub fn while_any(&self, chosen: impl Fn(&Injected) -> bool, before: i64, after: i64) -> Spans {
        self.injected
            .iter()
            .filter(|injected| chosen(injected))
            .map(|injected| injected.around(before, after))
            .collect()
    }

    pub fn leads(&self) -> impl Iterator<Item = &Injected> {
        self.injected.iter().filter(|injected| injected.billing == Billing::Lead)
    }

    /// In which a wait is put down to it. A request that was sent just before it can be the first that it holds up.
    pub fn waits_begin(&self, injected: &Injected) -> Range<i64> {
        let next = self.injected.iter().map(|other| other.span.start).filter(|start| *start >= injected.span.end).min();
        injected.span.start - SECOND..(injected.span.end + 2 * SECOND).min(next.unwrap_or(i64::MAX))
    }
}
