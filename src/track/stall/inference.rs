//! Weighs the evidence for a wait that no refusal shows: a batch's age, or a gap in steady use.

use std::ops::Range;
use std::time::Duration;

use super::facts::{Facts, UNUSUAL_WAIT};
use super::history::{Phase, Try};
use super::input::{Attempt, Success, Traffic};
use super::record::{Excuse, Stall};
use crate::cluster::BrokerHistory;
use crate::event::{Bound, Cause, Evidence, Role, SignKind};
use crate::track::Time;
use crate::track::baseline::NOTICEABLE;
use crate::wire::{Batch, BrokerId, Payload};

/// Other records that come this long after the last attempt show that the client gave up.
pub const GAVE_UP_AFTER: Duration = Duration::from_secs(5);
/// How far before or after a short delay trouble may lie and still explain it.
pub const NEARBY: Duration = Duration::from_secs(5);
/// A dead broker is noticed seconds after it began to delay writes; a leader change is not.
const JUST_AFTER: Duration = Duration::from_secs(1);
/// How far a batch's timestamp may lie before the disruption and still be the client's own clock.
const STAMP_SLACK: Duration = Duration::from_secs(1);
/// A batch begun after the recovery needs this much extra age to count as held by the disruption.
pub const HELD_AFTER_RECOVERY: Duration = Duration::from_millis(30);

/// A client that has just been seen for the first time has tried every broker that it needs within this time.
pub const STARTING: Duration = Duration::from_secs(10);
/// librdkafka's default. No library keeps a record for longer.
pub const LONGEST_RECORD_LIFE: Duration = Duration::from_secs(300);

/// A client that waits for a leader asks more often than this, so an older answer proves nothing.
const LEADERLESS_MEMORY: Duration = Duration::from_secs(15);

/// A wait's start, and how well that is known.
pub type Onset = (Time, Evidence, Bound);

/// The first batch after a disruption shows by its age whether the client was waiting. Where its
/// timestamp cannot be trusted, and `gap_counts`, a gap does.
pub fn held_back(stall: &Stall, attempt: Attempt, gap_counts: bool, facts: &Facts<'_>) -> Option<Onset> {
    let Payload::Batch(batch) = attempt.payload else { return None };
    let Some((begun, usual_age)) = usable_timestamp(&batch, stall.start, facts) else {
        let Some(last_success) = facts.usage.map(|usage| usage.last_success) else {
            let was_waiting = gap_counts && came_at_recovery(stall, attempt.sent.at);
            return was_waiting.then_some((stall.start, Evidence::Gap, Bound::Upper));
        };
        return (gap_counts && was_interrupted(stall, attempt.sent.at, facts)).then_some((
            last_success,
            Evidence::Gap,
            Bound::Upper,
        ));
    };
    let margin = if begun < recovery(stall) { UNUSUAL_WAIT } else { HELD_AFTER_RECOVERY };
    let bound = if begun + usual_age < stall.start { Bound::Lower } else { Bound::Estimate };
    let start = begun.max(stall.start);
    (attempt.sent.at.since(start) > usual_age + margin).then_some((start, Evidence::BatchAge, bound))
}

/// Whether the first request for a partition came as soon as the client knew where to send it.
pub fn came_at_recovery(stall: &Stall, sent: Time) -> bool {
    stall.told.is_some() && !stall.rebalanced && sent.since(recovery(stall)) < GAVE_UP_AFTER
}

/// From when the client could have sent again.
pub fn recovery(stall: &Stall) -> Time {
    let told = stall.told.filter(|(leader, _)| leader.id.is_some());
    told.map_or(stall.last_excuse, |(_, since)| since.max(stall.last_excuse))
}

/// When the batch was begun and how old batches usually are, if its timestamp tells that.
pub fn usable_timestamp(batch: &Batch, disruption: Time, facts: &Facts<'_>) -> Option<(Time, Duration)> {
    let (begun, baseline) = (facts.shared.time_of(batch.base_timestamp), facts.baseline);
    let (usual_age, earliest) = match baseline.usual_age() {
        // Nothing was seen of the time before, so the client may have kept it for as long as any does.
        Some(usual_age) if facts.usage.is_none() && disruption.since(facts.first_seen) < STARTING => {
            (usual_age, disruption - LONGEST_RECORD_LIFE)
        }
        Some(usual_age) => (usual_age, disruption.min(facts.last_trouble.max(disruption - GAVE_UP_AFTER))),
        // A client that started in mid-outage has no baseline yet, but cannot predate itself.
        None if !baseline.knows_ages() && !baseline.restamps => (Duration::ZERO, facts.first_seen),
        None => return None,
    };
    (begun + usual_age + STAMP_SLACK >= earliest && begun <= facts.now + STAMP_SLACK).then_some((begun, usual_age))
}

/// Whether a partition in steady use until the disruption then went unusually long without use.
pub fn was_interrupted(stall: &Stall, resumed: Time, facts: &Facts<'_>) -> bool {
    steady_until(stall, facts).is_some_and(|due| resumed > due)
}

/// If the partition was in steady use until the disruption: by when it would have been used again.
pub fn steady_until(stall: &Stall, facts: &Facts<'_>) -> Option<Time> {
    let usage = facts.usage?;
    let due = usage.last_success + usage.steady_interval()? * 2 + HELD_AFTER_RECOVERY;
    (stall.start <= due + STAMP_SLACK).then_some(due)
}

/// How many records at least the client gave up on, to send the batch that has been acknowledged.
pub fn given_up(stall: &Stall, Attempt { sent, payload }: Attempt, facts: &Facts<'_>) -> u64 {
    let Payload::Batch(batch) = payload else { return 0 };
    // Some libraries stamp a batch anew when they retry it, or let newer ones go first.
    let in_order = facts.retries_in_order
        || (!facts.baseline.restamps && (stall.held.any_repeated || stall.held.renumbered_by(&batch)));
    let one_process = !facts.shared_id || batch.producer().is_some();
    // With no sequence to keep, batches that failed together are sent again in any order.
    let in_order = in_order && (batch.producer().is_some() || stall.moves_on_with(sent));
    if in_order && one_process && stall.follows_failures(sent) { stall.held.passed_over_by(&batch) } else { 0 }
}

/// Since when a late success held its partition up, if noticeably. While earlier, pipelined requests
/// were still being acknowledged it was making progress, however long this one had been out.
pub fn delay(success: Success, facts: &Facts<'_>) -> Option<Onset> {
    let (Success { attempt, before, .. }, threshold) = (success, success.later_than?);
    let last_progress = before.map_or(Time::LONG_AGO, |usage| usage.last_success);
    let begun =
        facts.waited_unusually(attempt).filter(|begun| before.is_some() && *begun + STAMP_SLACK >= last_progress);
    let (since, linger, evidence, bound) = match begun {
        Some(begun) => (begun, facts.baseline.median_age(), Evidence::BatchAge, Bound::Estimate),
        None => (attempt.sent.at, Duration::ZERO, Evidence::Retry, Bound::Exact),
    };
    // Behind a queue that is itself overdue, every noticeable gap between successes is waiting.
    let is_backlogged = facts.now.since(attempt.sent.at) >= facts.baseline.patience(facts.shared.settings.slow_after);
    let threshold = if is_backlogged { NOTICEABLE } else { threshold };
    if facts.now.since(since.max(last_progress)) >= threshold + linger.saturating_sub(NOTICEABLE / 2) {
        return Some((since.max(last_progress), evidence, if last_progress > since { Bound::Lower } else { bound }));
    }
    let usual_gap = before?.steady_interval().filter(|_| facts.baseline.usual_age().is_none())?;
    let silence = attempt.sent.at.since(last_progress);
    (silence > usual_gap + NOTICEABLE / 2 + usual_gap / 4
        && facts.now.since(last_progress) >= threshold
        && silence < NEARBY)
        .then_some((last_progress, Evidence::Gap, Bound::Upper))
}

/// A short delay is ordinary jitter, unless there is trouble around it.
pub fn has_trouble_nearby(start: Time, end: Time, facts: &Facts<'_>) -> bool {
    let disturbed = facts.key.resource.partition().and_then(|key| Some(facts.cluster.partition(key)?.disturbed));
    disturbed.into_iter().chain([facts.last_trouble]).any(|at| (start - NEARBY..end + JUST_AFTER).contains(&at))
        || facts.shared.trouble.last_broker_change() >= start - NEARBY
}

/// The client's reason not to send, if nothing changes.
pub fn excuse(stall: &Stall, traffic: &Traffic, facts: &Facts<'_>) -> Excuse {
    if stall.has_request_out() && traffic.oldest_out.is_some_and(|oldest| oldest <= stall.newest_request) {
        return Excuse::AwaitsAnswer;
    }
    if facts.key.is_wait() {
        return Excuse::None;
    }
    let still_owned = facts.key.role == Role::Fetch
        && traffic.in_group
        && !stall.rebalanced
        && stall.payload.is_some()
        && !matches!(stall.cause, Cause::Slow | Cause::Stuck | Cause::OpenTransaction | Cause::Refused);
    let (brokers, leader) = (&facts.cluster.brokers, facts.cluster.leader(stall.key));
    let broker_gone = stall.from.is_some_and(|from| {
        (stall.payload.is_none() && traffic.hung.iter().any(|sent| sent.endpoint == from))
            || (stall.told.is_none() && leader.is_none() && brokers.down_since(from).is_some())
    });
    let forgotten = facts.last_seen + facts.shared.settings.idle_expiry;
    match facts.cluster.terms(stall.key).last() {
        _ if broker_gone || still_owned || traffic.waiting[facts.key.role as usize] => Excuse::Until(forgotten),
        Some(term) if term.leader.id.is_none() => Excuse::Until(forgotten.min(term.last_seen + LEADERLESS_MEMORY)),
        Some(term) if !brokers.is_usable(term.leader.id, facts.now) => Excuse::Until(forgotten),
        _ => Excuse::None,
    }
}

/// When the client last had a reason not to send. A dial that hangs is one, and shows only once it has failed.
pub fn busy_until(stall: &Stall, facts: &Facts<'_>) -> Time {
    let dialling = stall.from.and_then(|from| facts.cluster.brokers.dialling_in_vain(from));
    let is_retry = |dials: &Range<Time>| dials.start <= stall.last_excuse + GAVE_UP_AFTER;
    dialling.filter(is_retry).map_or(stall.last_excuse, |dials| dials.end.max(stall.last_excuse))
}

/// Whether the client's connection to the leader that it knows is full of overdue requests.
pub fn is_blocked(stall: &Stall, traffic: &Traffic, facts: &Facts<'_>) -> bool {
    let leader = stall.told.and_then(|(leader, _)| leader.id).filter(|_| stall.phase() == Phase::Backoff);
    leader.is_some() && traffic.hung.iter().any(|sent| facts.cluster.brokers.id_of(sent.endpoint) == leader)
}

/// What a refusal for leadership by `broker` says of a client that should know better by now.
pub fn stale_client(
    stall: &Stall,
    sent: Time,
    broker: Option<BrokerId>,
    facts: &Facts<'_>,
) -> Option<(SignKind, String)> {
    // A request that was left unanswered for long told the client nothing.
    let first_refusal = stall.history.attempts().into_iter().find(Try::was_refused);
    let waited = sent.since(stall.told.map(|(_, since)| since).or(first_refusal.and_then(|attempt| attempt.ended))?);
    if waited < facts.shared.settings.stale_client_after {
        return None;
    }
    let seconds = waited.as_secs_f64();
    let Some((told, _)) = stall.told else {
        return Some((SignKind::NeverRefreshed, format!("refused for {seconds:.1} s without once learning who leads")));
    };
    let (new, old) = told.id.zip(broker).filter(|(new, old)| new != old)?;
    Some((
        SignKind::OldLeaderUsed,
        format!("still sent to broker {old} {seconds:.1} s after it was told of broker {new}"),
    ))
}
