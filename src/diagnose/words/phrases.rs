//! Times and charges as people say them.

use crate::event::Reason::{self, *};
use crate::event::{Charge, Timestamp};
use crate::text::span;
use crate::wire::BrokerId;

const REASONS_TOLD: usize = 3;
const LEAST_SHARE_TOLD: f64 = 0.05;

/// The time of day in UTC, with its date unless that is the same as `now`'s.
pub fn moment(time: Timestamp, now: Timestamp) -> String {
    let (text, today) = (time.to_string().replace('T', " "), now.to_string());
    let start = if text.get(..10) == today.get(..10) { 11 } else { 0 };
    format!("{}Z", text.get(start..19).unwrap_or_default())
}

fn by_reason(charges: &[Charge]) -> Vec<Charge> {
    let mut sums: Vec<Charge> = Vec::new();
    for charge in charges {
        match sums.iter_mut().find(|sum| sum.reason == charge.reason) {
            Some(sum) => sum.ms += charge.ms,
            None => sums.push(*charge),
        }
    }
    sums
}

/// Such as "mostly in its own backoff". Where no reason has half of the time, it tells of the largest few.
pub fn chief_charge(charges: &[Charge]) -> String {
    let whole: f64 = charges.iter().map(|charge| charge.ms).sum();
    match by_reason(charges).into_iter().find(|sum| sum.ms > whole / 2.0) {
        Some(chief) if chief.ms >= whole * (1.0 - LEAST_SHARE_TOLD) => phrase(chief.reason, chief.broker),
        Some(chief) => format!("mostly {}", phrase(chief.reason, chief.broker)),
        None => format!("of which {}", charges_in_words(charges)),
    }
}

/// Such as "4.1 s with no working leader, then 3.9 s still waiting on broker 3".
pub fn charges_in_words(charges: &[Charge]) -> String {
    let sums = by_reason(charges);
    let mut sizes: Vec<f64> = sums.iter().map(|sum| sum.ms).collect();
    sizes.sort_by(|a, b| b.total_cmp(a));
    let whole: f64 = sizes.iter().sum();
    let least = sizes.get(REASONS_TOLD - 1).copied().unwrap_or(0.0).max(whole * LEAST_SHARE_TOLD);
    let told = sums.iter().filter(|sum| sum.ms >= least).take(REASONS_TOLD);
    told.map(|sum| format!("{} {}", span(sum.ms), phrase(sum.reason, sum.broker))).collect::<Vec<_>>().join(", then ")
}

fn phrase(reason: Reason, broker: Option<BrokerId>) -> String {
    let who = broker.map_or("a broker".to_owned(), |id| format!("broker {id}"));
    match reason {
        ProxyRefusing => "held up by the proxy or its host".into(),
        ConnectionHung => format!("cut off from {who}"),
        LeaderDown => "with no working leader".into(),
        StaleLeader => format!("reading from {who}, which was cut off and had nothing new"),
        FollowerDown => "waiting for a replica that was gone or behind".into(),
        Throttled => "under a quota".into(),
        Refused => format!("refused by {who}"),
        Coordinator => "waiting for its coordinator".into(),
        TopicDenied => format!("told by {who} that its topic was unknown"),
        LeaderNotReady => "until the new leader was ready".into(),
        SlowAnswer => format!("waiting for {who} to answer"),
        Unclear => "for one of several reasons".into(),
        Connecting => format!("connecting to {who} and logging in"),
        ElectionUnseen => "in which nobody saw when the election fell".into(),
        NoSuchTopic => "waiting for a topic to exist".into(),
        OpenTransaction => "held by a producer's open transaction".into(),
        NotPolling => "not fetching, with records waiting".into(),
        Backlog => "working off a backlog".into(),
        Stuck => "answered but getting nowhere".into(),
        RequestTimeout => format!("still waiting on {who}"),
        StaleMetadata => "before it asked who leads".into(),
        NotReading => "not reading its answer, or behind its own long poll".into(),
        Rebalance => "in a rebalance".into(),
        Backoff => "in its own backoff".into(),
        InFlight => "with a request on its way".into(),
        HeldInClient => "inside the client, for no visible reason".into(),
        RecoveryUnseen => "in which nobody saw when the broker recovered".into(),
    }
}

/// Such as "a, b and c".
pub fn listed(items: impl Iterator<Item = String>, last_joint: &str) -> String {
    let mut items: Vec<String> = items.collect();
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} {last_joint} {last}", items.join(", ")) }
}
