//! Successes that came late, with no stall open. A long delay is a stall. A short one is ordinary
//! jitter, unless there is trouble around it.

use std::time::Duration;

use super::Client;
use super::habits::NOTICEABLE;
use super::produce::STAMP_SLACK;
use super::side::Slot;
use crate::event::{Bound, Cause, Evidence, Outcome, Role, StepKind};
use crate::track::Time;
use crate::track::context::Context;
use crate::track::stall::{Ending, Sent, Stall};
use crate::track::topics::PartitionKey;
use crate::wire::Payload;

const ROLE: Role = Role::Produce;
/// How far before or after a short delay trouble may lie and still explain it.
const NEARBY: Duration = Duration::from_secs(5);
/// A dead broker is noticed seconds after it began to delay writes; a leader change is not.
const JUST_AFTER: Duration = Duration::from_secs(1);

/// A short delay that is waiting to see whether trouble shows up.
pub struct Candidate {
    stall: Stall,
    ending: Ending,
}

impl Client {
    /// `before` is the partition as it was before this success, and `threshold` a noticeable delay.
    pub(super) fn answered_late(
        &mut self,
        key: PartitionKey,
        before: Option<Slot>,
        sent: Sent,
        payload: Payload,
        threshold: Duration,
        cx: &mut Context<'_>,
    ) {
        let now = cx.now;
        let Some((start, evidence, bound)) = self.delay(before, sent, payload, threshold, cx) else { return };
        let Some(mut stall) = self.new_stall(ROLE, key, Cause::Slow, Some(sent.endpoint), start, cx) else { return };
        stall.begin_with(sent, payload, cx.cluster());
        stall.step(now, StepKind::Acknowledged, cx.cluster().brokers.id_of(sent.endpoint), None);
        (stall.evidence, stall.bound) = (evidence, bound);
        self.side(ROLE).settle(key, before, now);
        if now.since(sent.at.max(start)) >= self.habits.patience(cx.tracker.settings.slow_after) {
            self.close(ROLE, stall, Outcome::Slow, now, Some(sent.endpoint), cx);
        } else {
            let ending = self.ending(ROLE, &stall, Outcome::Slow, now, Some(sent.endpoint));
            self.candidates.push(Candidate { stall, ending });
        }
    }

    /// Since when the partition was held up, if noticeably. While earlier, pipelined requests were
    /// still being acknowledged it was making progress, however long this one had been out.
    fn delay(
        &self,
        before: Option<Slot>,
        sent: Sent,
        payload: Payload,
        threshold: Duration,
        cx: &Context<'_>,
    ) -> Option<(Time, Evidence, Bound)> {
        let last_progress = before.map_or(Time::LONG_AGO, |slot| slot.last_success);
        let begun = self
            .waited_unusually(payload, sent, cx)
            .filter(|begun| before.is_some() && *begun + STAMP_SLACK >= last_progress);
        let (waiting_since, linger) =
            (begun.unwrap_or(sent.at), begun.map_or(Duration::ZERO, |_| self.habits.median_age()));
        if cx.now.since(waiting_since.max(last_progress)) >= threshold + linger.saturating_sub(NOTICEABLE / 2) {
            let (evidence, bound) =
                if begun.is_some() { (Evidence::BatchAge, Bound::Estimate) } else { (Evidence::Retry, Bound::Exact) };
            return Some((
                waiting_since.max(last_progress),
                evidence,
                if last_progress > waiting_since { Bound::Lower } else { bound },
            ));
        }
        let usual_gap = before?.steady_interval().filter(|_| self.habits.usual_age().is_none())?;
        let silence = sent.at.since(last_progress);
        (silence > usual_gap + NOTICEABLE / 2 + usual_gap / 4
            && cx.now.since(last_progress) >= threshold
            && silence < NEARBY)
            .then_some((last_progress, Evidence::Gap, Bound::Upper))
    }

    pub(super) fn decide_candidates(&mut self, cx: &mut Context<'_>) {
        for candidate in std::mem::take(&mut self.candidates) {
            let partition = cx.cluster().partitions.get(&candidate.stall.key).and_then(|partition| partition.disturbed);
            let (start, end) = (candidate.stall.start, candidate.ending.at);
            let own_trouble = partition
                .into_iter()
                .chain([self.last_trouble])
                .any(|at| (start - NEARBY..end + JUST_AFTER).contains(&at));
            if own_trouble || cx.tracker.trouble.last_broker_change() >= start - NEARBY {
                self.write_up(Role::Produce, candidate.stall, &candidate.ending, cx);
            } else if cx.now.since(candidate.ending.at) > NEARBY {
                self.dismiss(candidate.stall, cx);
            } else {
                self.candidates.push(candidate);
            }
        }
    }
}
