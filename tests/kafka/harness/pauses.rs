//! The pauses that an application felt, worked out from its own timings alone.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use serde_json::Value;

use super::driver::Message;
use crate::support::spans::Spans;

pub const FELT_MICROS: i64 = 50_000;

/// A wait on one partition, in microseconds since the epoch.
#[derive(Debug, Clone)]
pub struct Pause {
    pub partition: i32,
    pub span: Range<i64>,
    /// Since when a message had been waiting: later than its start if a consumer had nothing to read.
    pub waiting_since: i64,
    /// Whether a message waited over 50 ms for it.
    pub felt: bool,
    /// False for a consumer that was only waiting for its producer.
    pub own: bool,
}

impl Pause {
    pub fn millis(&self) -> f64 {
        (self.span.end - self.span.start) as f64 / 1000.0
    }

    pub fn overlap(&self, stall: &Value) -> i64 {
        let stall_span = span_of(stall);
        if stall["partition"] == self.partition {
            self.span.end.min(stall_span.end) - self.span.start.max(stall_span.start)
        } else {
            0
        }
    }

    pub fn best_match<'a>(&self, stalls: impl Iterator<Item = &'a Value>) -> Option<&'a Value> {
        stalls.filter(|stall| self.overlap(stall) > 0).max_by_key(|stall| self.overlap(stall))
    }
}

pub fn span_of(stall: &Value) -> Range<i64> {
    let start = humantime::parse_rfc3339(stall["start"].as_str().unwrap())
        .unwrap()
        .duration_since(std::time::UNIX_EPOCH)
        .unwrap()
        .as_micros() as i64;
    start..start + (stall["duration_ms"].as_f64().unwrap() * 1000.0) as i64
}

/// A pause runs from when a message is handed to the client until it, or a later one on its
/// partition, is acknowledged. Messages that queued up behind it belong to the same pause; one that
/// is still waiting when that ends begins the next.
pub fn of_producer(messages: &[Message]) -> Vec<Pause> {
    let mut by_partition: BTreeMap<i32, Vec<Message>> = BTreeMap::new();
    messages.iter().for_each(|message| by_partition.entry(message.partition).or_default().push(*message));
    let mut pauses = Vec::new();
    for (partition, mut messages) in by_partition {
        messages.sort_by_key(|message| message.number);
        let mut first_success = i64::MAX;
        for message in messages.iter_mut().rev() {
            first_success = first_success.min(if message.ok { message.done } else { i64::MAX });
            message.done = first_success;
        }
        let mut previous_end = 0;
        for message in messages.iter().filter(|message| message.done != i64::MAX) {
            let span = message.sent.max(previous_end)..message.done;
            previous_end = message.done;
            pauses.push(Pause {
                partition,
                felt: span.end - span.start > FELT_MICROS,
                own: true,
                waiting_since: span.start,
                span,
            });
        }
    }
    pauses
}

/// The longest time for which some partition was waited on, of those that touch `during`.
pub fn longest_ms(pauses: &[Pause], during: &Range<i64>) -> f64 {
    let felt: Spans = pauses.iter().filter(|pause| pause.felt).map(|pause| pause.span.clone()).collect();
    let touching = felt.0.iter().filter(|span| span.start < during.end && span.end > during.start);
    touching.map(|span| span.end - span.start).max().unwrap_or(0) as f64 / 1000.0
}

/// A pause is the time between two deliveries from a partition. It was felt if the second record
/// had been acknowledged to its producer over 50 ms before it was delivered.
pub fn of_consumer(received: &[Message], fed: &[Message]) -> Vec<Pause> {
    let readable: HashMap<(i32, u64), i64> =
        fed.iter().map(|message| ((message.partition, message.number), message.done)).collect();
    let mut previous: HashMap<i32, i64> = HashMap::new();
    let pause = |message: &Message| {
        let before = previous.insert(message.partition, message.done)?;
        let waited = message.done - readable.get(&(message.partition, message.number))?.max(&before);
        Some(Pause {
            partition: message.partition,
            span: before..message.done,
            waiting_since: message.done - waited.max(0),
            felt: waited > FELT_MICROS,
            own: waited > FELT_MICROS / 2,
        })
    };
    received.iter().filter_map(pause).collect()
}
