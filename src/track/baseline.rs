//! What is normal for a client: its request latency, and the age of its batches when it sends them.

use std::time::Duration;

use super::Time;
use super::time::whole_nanos;

const SAMPLES: usize = 64;
/// Once warmed up, quantiles are worked out every this many samples rather than at each.
const REFRESH_EVERY: usize = 16;
/// Batches that are usually older than this carry event time, or linger too long to tell from it.
const FRESH: Duration = Duration::from_secs(1);
/// Batches from further in the future than this come from another clock.
const CLOCK_TOLERANCE: Duration = Duration::from_millis(50);
/// A request this far over its baseline is one that an application notices.
pub const NOTICEABLE: Duration = Duration::from_millis(35);

/// The latest values of something, with two of their quantiles.
#[derive(Default)]
struct Recent {
    values: Vec<i64>,
    count: usize,
    median: i64,
    ninetieth: i64,
}

impl Recent {
    fn record(&mut self, value: i64) {
        match self.values.get_mut(self.count % SAMPLES) {
            Some(oldest) => *oldest = value,
            None => self.values.push(value),
        }
        self.count += 1;
        if self.count <= SAMPLES || self.count.is_multiple_of(REFRESH_EVERY) {
            let mut copy = [0; SAMPLES];
            let copy = &mut copy[..self.values.len()];
            copy.copy_from_slice(&self.values);
            self.median = *copy.select_nth_unstable((copy.len() - 1) / 2).1;
            self.ninetieth = *copy.select_nth_unstable((copy.len() - 1) * 9 / 10).1;
        }
    }
}

#[derive(Default)]
pub struct Baseline {
    latencies: Recent,
    ages: Recent,
    /// Before Kafka 4, a busy producer is refused at the start of every transaction, until the last one is complete.
    transaction_waits: Recent,
    /// The least that its usual age has been. A queue that grows slowly drags that one up.
    pub unqueued_age: Option<Duration>,
    /// The client stamps a batch when it sends it, so a batch's age hides how long its records waited.
    pub restamps: bool,
}

impl Baseline {
    /// Takes in a request that itself went well. While the client is `in_trouble` elsewhere, only
    /// what is about usual counts: an outage must not become the baseline, yet a slow start must fade.
    pub fn record(&mut self, sent: Time, answered: Time, oldest_batch: Option<Time>, in_trouble: bool) {
        let about_usual = |value: i64, usual: i64| value <= usual.saturating_add(usual.abs() / 4);
        let latency = whole_nanos(answered.since(sent));
        if !in_trouble || self.latencies.count == 0 || about_usual(latency, self.latencies.median) {
            self.latencies.record(latency);
        }
        let age = oldest_batch.map(|begun| sent.nanos().saturating_sub(begun.nanos()));
        if let Some(age) =
            age.filter(|age| !in_trouble || (self.knows_ages() && about_usual(*age, self.ages.ninetieth)))
        {
            self.ages.record(age);
            self.unqueued_age = self.unqueued_age.into_iter().chain(self.usual_age()).min();
        }
    }

    /// The median latency of recent undisturbed requests.
    pub fn latency(&self) -> Option<Duration> {
        (self.latencies.count > 0).then(|| non_negative(self.latencies.median))
    }

    /// A latency past this is out of the ordinary for the client.
    pub fn noticeably_late(&self) -> Option<Duration> {
        self.latency().map(|baseline| baseline + NOTICEABLE.max(baseline * 2))
    }

    /// How long a request may take before it is a stall by itself.
    pub fn patience(&self, slow_after: Duration) -> Duration {
        self.latency().map_or(slow_after, |baseline| slow_after.max(baseline * 3))
    }

    pub fn record_transaction_wait(&mut self, wait: Duration) {
        self.transaction_waits.record(whole_nanos(wait));
    }

    /// A wait for its last transaction past this is out of the ordinary for the client.
    pub fn long_transaction_wait(&self) -> Duration {
        non_negative(self.transaction_waits.median) * 3
    }

    /// The timestamps have come to mean something else.
    pub fn forget_ages(&mut self) {
        (self.ages, self.unqueued_age) = (Recent::default(), None);
    }

    pub fn knows_ages(&self) -> bool {
        self.ages.count > 0
    }

    /// How old batches are at most when nothing is wrong. `None` if timestamps cannot be trusted.
    pub fn usual_age(&self) -> Option<Duration> {
        let fresh = self.ages.ninetieth <= whole_nanos(FRESH) && self.ages.median >= -whole_nanos(CLOCK_TOLERANCE);
        (self.knows_ages() && fresh && !self.restamps).then(|| non_negative(self.ages.ninetieth))
    }

    /// How long batches typically linger.
    pub fn median_age(&self) -> Duration {
        non_negative(self.ages.median)
    }
}

fn non_negative(nanos: i64) -> Duration {
    Duration::from_nanos(nanos.max(0).cast_unsigned())
}
