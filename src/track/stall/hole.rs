//! The time in a stall from which no record has been seen. Records that expire unsent leave no other trace.

use std::ops::Range;
use std::time::Duration;

use super::facts::Facts;
use super::inference::{self, HELD_AFTER_RECOVERY};
use super::input::Attempt;
use super::record::Stall;
use crate::event::{Role, SHORTEST_RECORD_LIFE};
use crate::track::Time;
use crate::track::partition_use::PartitionUse;
use crate::wire::Payload;

/// Records that come at random hardly ever leave a gap of this many times their longest recent one.
const MISSED_TURNS: f64 = 4.0;

#[derive(Debug, Clone)]
pub struct Hole {
    pub span: Range<Time>,
    /// How long the client had to keep a record that was made as the hole began.
    pub wait: Duration,
    /// Whether the app made records steadily before the hole, and was making them again before the stall ended.
    pub in_steady_flow: bool,
}

/// `next` is the first batch since the trouble began, if one has come, and `before` the partition's use until then.
pub fn find(stall: &Stall, before: Option<PartitionUse>, next: Option<Attempt>, facts: &Facts<'_>) -> Option<Hole> {
    // Clients drop their oldest records first, so none is missing if the one that met the trouble is not.
    let first_survived = next.is_some_and(|next| stall.met_the_trouble() && stall.is_repeated_by(next.payload));
    if facts.key.role != Role::Produce || facts.key.is_wait() || first_survived {
        return None;
    }
    let start = before.map_or(stall.troubled_since, |usage| usage.last_success.max(stall.troubled_since));
    let stamped = next.and_then(|Attempt { sent, payload }| {
        let Payload::Batch(batch) = payload else { return None };
        let (begun, usual_age) = inference::usable_timestamp(&batch, stall.troubled_since, facts)?;
        Some((begun, sent.at.since(begun) > usual_age + HELD_AFTER_RECOVERY))
    });
    let could_send = match (next, stall.payload) {
        (Some(next), Some(_)) => next.sent.at,
        _ => inference::recovery(stall),
    };
    let (end, was_held) = stamped.map_or((could_send, false), |(begun, was_held)| (begun.min(could_send), was_held));
    let steady = before.and_then(|usage| Some((usage.last_success, usage.steady_interval()?)));
    let missed = |turns: f64| steady.map(|(last, interval)| end.since(last) > interval.mul_f64(turns));
    let was_flowing = steady.is_some_and(|(last, interval)| start.since(last) <= interval * 2 + SHORTEST_RECORD_LIFE);
    let (wait, in_steady_flow) =
        (could_send.since(start), was_held && was_flowing && missed(MISSED_TURNS) == Some(true));
    let is_long = end.since(start) >= SHORTEST_RECORD_LIFE && missed(1.5) != Some(false);
    // A pause just longer than a record's life leaves a short hole, and so does a hiccup of the app.
    let is_suspect = in_steady_flow && wait >= SHORTEST_RECORD_LIFE;
    (is_long || is_suspect).then_some(Hole { span: start..end, wait, in_steady_flow: in_steady_flow && is_long })
}
