//! Every transition of a stall, as one pure function. `State` says what each state means.
#![warn(clippy::wildcard_enum_match_arm, reason = "a new state must be thought about at every input")]

use std::time::Duration;

use super::effects::{BACKLOG_WAIT, Step};
use super::facts::Facts;
use super::history::{Failure, Phase, Whom};
use super::inference::{self, GAVE_UP_AFTER, NEARBY};
use super::input::{
    Attempt, Closer, Disruption, Input, Output, Outputs, Refusal, Standstill, Success, Traffic, Unread,
};
use super::record::{Excuse, Sent, Stall};
use super::state::State::{self, *};
use crate::event::{Bound, Cause, Evidence, Outcome, Role, StepKind};
use crate::track::Time;
use crate::track::baseline::NOTICEABLE;
use crate::track::resource::Resource;
use crate::wire::{Call, ErrorCode, Payload};

/// Other records that come up to this long after the last attempt more likely overtook the retry.
const OVERTAKEN_WITHIN: Duration = Duration::from_secs(1);
/// With a usable leader and no request for this long, a client is taken to be idle, not stalled.
const IDLE_AFTER: Duration = Duration::from_secs(5);

/// Routine refusals are over within this time, even with a backoff or two.
const BEYOND_ROUTINE: Duration = Duration::from_millis(100);

/// The next state, and what the client must do about it. It changes nothing else.
pub fn step(state: State, input: Input<'_>, facts: &Facts<'_>) -> (State, Outputs) {
    let (mut step, now, cluster) = (Step { facts, outputs: Outputs::new() }, facts.now, facts.cluster);
    let state = state.noting(|stall| stall.excused_at(facts.last_tick));
    let next = match input {
        Input::Sent { attempt, ahead } => step.sent(state, attempt, ahead),
        Input::Polled(attempt) => step.polled(state, attempt),
        Input::Refused(refusal) => step.refused(state, refusal),
        Input::Lost { attempt, closer, hung } => step.lost(state, attempt, closer, hung),
        Input::Unanswered(attempt, due) => step.unanswered(state, attempt, due),
        Input::Succeeded(success) => step.succeeded(state, success),
        Input::HeldByClient(attempt, start, length) => step.held_by_client(attempt, start, length),
        Input::Disrupted(disruption) => step.disrupted(state, disruption),
        Input::SeenUnserved { cause, since, polling } => match state {
            Idle => Dormant(step.begin(cause, None, since)),
            Dormant(stall) if polling => Suspected(stall).noting(|stall| stall.last_excuse = now),
            same @ (Dormant(_) | Suspected(_) | Overdue(_) | ClientClosed(_) | Routine(_) | Stalled(_) | Stuck(_)
            | BrieflyLate(..) | CountingBacklog(_)) => same,
        },
        Input::StoodStill(standstill) => step.stood_still(state, standstill),
        Input::WaitedUnseen(attempt, start, end) => step.waited_unseen(attempt, start, end),
        Input::Moved(outcome) => match state {
            Stuck(stall) => step.end(&stall, outcome, now, stall.from),
            same @ (Idle | Dormant(_) | Suspected(_) | Overdue(_) | ClientClosed(_) | Routine(_) | Stalled(_)
            | BrieflyLate(..) | CountingBacklog(_)) => same,
        },
        Input::Denied(sent) => step.denied(state, sent),
        Input::Told(leader) => state.noting(|stall| stall.told(leader, cluster, now)),
        Input::Redirected(replica) => state.noting(|stall| stall.redirected(replica, now)),
        Input::ClusterChanged => state.noting(|stall| stall.reconsider(cluster, now)),
        Input::Rebalanced => state.noting(|stall| stall.rebalancing(now)),
        Input::Timer(traffic) => step.timer(state, traffic),
        Input::Gone => match state {
            Stalled(stall) if !facts.key.is_wait() => step.give_up(&stall, Outcome::Abandoned, stall.last_attempt),
            over @ (BrieflyLate(..) | CountingBacklog(_)) => over,
            Idle | Dormant(_) | Suspected(_) | Overdue(_) | ClientClosed(_) | Routine(_) | Stalled(_) | Stuck(_) => {
                Idle
            }
        },
        Input::Unseen => match state {
            Stalled(mut stall) | Stuck(mut stall) => {
                stall.bound = stall.bound.and(Bound::Lower);
                step.end(&stall, Outcome::Open, stall.last_attempt, None)
            }
            Suspected(stall) if stall.interrupted_steady_use => {
                step.look_for_hole(&stall, facts.usage, None);
                Idle
            }
            over @ (BrieflyLate(..) | CountingBacklog(_)) => over,
            Idle | Dormant(_) | Suspected(_) | Overdue(_) | ClientClosed(_) | Routine(_) => Idle,
        },
        Input::Shutdown => step.shutdown(state),
    };
    (next, step.outputs)
}

/// When time alone next changes a state that a timer has just visited.
pub fn deadline(state: &State, facts: &Facts<'_>) -> Time {
    let expiry = facts.shared.settings.stall_expiry;
    match (state, state.open()) {
        (CountingBacklog(report), _) => report.end + BACKLOG_WAIT,
        (_, None) => facts.now,
        (_, Some(Stall { excuse: Excuse::AwaitsAnswer, .. })) => Time::NEVER,
        (_, Some(Stall { excuse: Excuse::Until(until), .. })) if *until > facts.now => *until,
        (Stuck(stall), _) if stall.cause == Cause::Backlog => stall.last_excuse + BACKLOG_WAIT,
        (Stalled(stall), _) if was_only_looked_up(stall) => stall.last_excuse + IDLE_AFTER.min(expiry),
        (Routine(stall), _) if stall.has_request_out() => facts.now,
        (Suspected(stall) | Routine(stall) | Stuck(stall), _) => stall.last_excuse + IDLE_AFTER.min(expiry),
        (_, Some(stall)) => stall.last_excuse + expiry,
    }
}

/// Some libraries keep track of a coordinator that they never call. This one has long known a usable one.
fn was_only_looked_up(stall: &Stall) -> bool {
    stall.payload == Some(Payload::Call(Call::Unsent)) && stall.phase() == Phase::Backoff
}

impl Step<'_> {
    fn sent(&mut self, state: State, attempt: Attempt, ahead: Option<u64>) -> State {
        let (facts, Attempt { sent, payload }) = (self.facts, attempt);
        let repeated = state.open().is_some_and(|stall| stall.is_repeated_by(payload));
        let pipelined = state.open().zip(ahead).is_some_and(|(stall, ahead)| ahead <= stall.first_request);
        let gap_counts = matches!(state, Suspected(_));
        let mut stall = match state {
            Dormant(mut stall) | Suspected(mut stall) => {
                let Some(onset) = inference::held_back(&stall, attempt, gap_counts, facts) else {
                    if facts.usage.is_some() {
                        self.look_for_hole(&stall, facts.usage, Some(attempt));
                    }
                    return Idle;
                };
                (stall.start, stall.evidence, stall.bound) = onset;
                let behind_others = stall.from == Some(sent.endpoint) && ahead.is_some();
                self.given_up_on(stall, if behind_others { Cause::Slow } else { Cause::Connection })
            }
            Overdue(mut stall) if pipelined => {
                stall.hold_up(payload);
                return Overdue(stall);
            }
            Overdue(stall) | ClientClosed(stall) if repeated => self.given_up_on(stall, Cause::Connection),
            Stalled(stall) if repeated || pipelined || stall.has_request_out() => stall,
            Stalled(mut stall) => {
                let silence =
                    facts.waited_unusually(attempt).unwrap_or(sent.at).since(inference::busy_until(&stall, facts));
                if silence > GAVE_UP_AFTER {
                    return self.give_up(&stall, Outcome::Abandoned, stall.last_attempt);
                }
                stall.bound = if silence > OVERTAKEN_WITHIN { Bound::Estimate } else { stall.bound };
                stall
            }
            Routine(mut stall) => {
                stall.sent(sent, payload, facts.cluster);
                return Routine(stall);
            }
            CountingBacklog(mut report) => {
                report.count_backlog(payload, facts);
                return CountingBacklog(report);
            }
            same @ (Idle | Overdue(_) | ClientClosed(_) | Stuck(_) | BrieflyLate(..)) => return same,
        };
        stall.sent(sent, payload, facts.cluster);
        self.outputs.extend(repeated.then_some(Output::Retried));
        Stalled(stall)
    }

    fn polled(&mut self, state: State, attempt: Attempt) -> State {
        self.outputs.extend((!matches!(state, Stuck(_))).then_some(Output::Retried));
        let mut stall = match state {
            // Nothing was out when the broker went, so the consumer may not have been waiting.
            Suspected(mut stall) if inference::was_interrupted(&stall, attempt.sent.at, self.facts) => {
                (stall.evidence, stall.bound) = (Evidence::Gap, Bound::Upper);
                self.given_up_on(stall, Cause::Connection)
            }
            // It has been asking who leads since it was first seen.
            Dormant(mut stall) | Suspected(mut stall)
                if self.facts.usage.is_none() && inference::came_at_recovery(&stall, attempt.sent.at) =>
            {
                stall.bound = Bound::Estimate;
                self.given_up_on(stall, Cause::Connection)
            }
            Dormant(_) | Suspected(_) => return Idle,
            Overdue(stall) | ClientClosed(stall) => self.given_up_on(stall, Cause::Connection),
            Stalled(stall) => stall,
            same @ (Idle | Routine(_) | Stuck(_) | BrieflyLate(..) | CountingBacklog(_)) => return same,
        };
        stall.sent(attempt.sent, attempt.payload, self.facts.cluster);
        Stalled(stall)
    }

    fn refused(&mut self, state: State, Refusal { attempt, error, hint, cause, routine }: Refusal) -> State {
        let (Facts { now, cluster, key, shared, .. }, sent) = (*self.facts, attempt.sent);
        let fatal = !key.is_wait() && error.is_some_and(|error| !error.is_retried());
        // One request that is rejected for good is the app's business. Nothing but rejections is a stall.
        let rejected =
            fatal && state.open().is_none_or(|stall| stall.cause == Cause::Refused || matches!(state, Routine(_)));
        let cause = if rejected { Some(Cause::Refused) } else { cause };
        let routine = (routine || rejected) && !matches!(state, Overdue(_) | Stalled(_) | Stuck(_));
        let stall = match state {
            Overdue(stall) | Routine(stall) | Stalled(stall) | Stuck(stall) => Some(stall),
            Idle | Dormant(_) | Suspected(_) | ClientClosed(_) | BrieflyLate(..) | CountingBacklog(_) => {
                cause.and_then(|_| self.begin_with(attempt, self.failed_since(attempt)))
            }
        };
        let Some(mut stall) = stall else { return Idle };
        if cause == Some(Cause::LeadershipError) {
            let broker = cluster.brokers.id_of(sent.endpoint);
            let sign = inference::stale_client(&stall, sent.at, broker, self.facts);
            self.outputs.extend(sign.map(|(kind, detail)| Output::Sign(kind, broker, detail)));
        }
        let failure = match error {
            Some(ErrorCode::FENCED_LEADER_EPOCH) => Failure::Fenced,
            Some(_) => Failure::Refused,
            None => Failure::Dropped,
        };
        stall.failed(sent, failure, error, hint, cluster, now);
        if let (true, Payload::Batch(batch)) = (rejected, attempt.payload) {
            stall.rejected_records += super::held::records(&batch);
        }
        stall.error =
            if fatal || stall.error.is_none_or(ErrorCode::is_routine) { error.or(stall.error) } else { stall.error };
        if routine && now.since(stall.start) < shared.settings.slow_after {
            stall.cause = cause.unwrap_or(stall.cause);
            return Routine(stall);
        }
        self.confirm(&mut stall, cause.unwrap_or(Cause::Slow));
        if fatal && !rejected { self.give_up(&stall, Outcome::Failed, now) } else { Stalled(stall) }
    }

    fn lost(&mut self, state: State, attempt: Attempt, closer: Closer, hung: bool) -> State {
        let (brokers_doing, confirmed) = (closer == Closer::Broker || hung, matches!(state, Stalled(_) | Stuck(_)));
        let stall = match state {
            Overdue(stall) | Routine(stall) | Stalled(stall) | Stuck(stall) => Some(stall),
            // Cancelling a long poll is how a consumer stops or changes its partitions.
            Idle if (self.facts.key.role == Role::Fetch || self.facts.key.is_wait()) && !brokers_doing => None,
            Idle | Dormant(_) | Suspected(_) | ClientClosed(_) | BrieflyLate(..) | CountingBacklog(_) => {
                self.begin_with(attempt, self.failed_since(attempt))
            }
        };
        let (Some(mut stall), sent) = (stall, attempt.sent) else { return Idle };
        if brokers_doing {
            self.confirm(&mut stall, Cause::Connection);
        }
        // A client that sent the request again elsewhere has already been through this failure.
        if sent.number >= stall.newest_request || stall.from != Some(sent.endpoint) || stall.phase() != Phase::Retry {
            stall.hold_up(attempt.payload);
            let failure = if closer == Closer::Broker { Failure::Dropped } else { Failure::Ignored };
            stall.failed(sent, failure, None, None, self.facts.cluster, self.facts.now);
        }
        if brokers_doing || confirmed { Stalled(stall) } else { ClientClosed(stall) }
    }

    fn unanswered(&mut self, state: State, attempt: Attempt, due: Time) -> State {
        let start = self.facts.usage.map_or(due, |usage| due.max(usage.last_success));
        let state = match state {
            Overdue(_) | Stalled(_) | Stuck(_) => state,
            Routine(stall) => Stalled(stall),
            Idle | Dormant(_) | Suspected(_) | ClientClosed(_) | BrieflyLate(..) | CountingBacklog(_) => {
                self.begin_with(attempt, start).map_or(Idle, Overdue)
            }
        };
        state.noting(|stall| {
            if start > attempt.sent.at && stall.first_request == attempt.sent.number {
                // It was out before that: long polling, or behind requests that were being answered.
                stall.bound = Bound::Lower;
            }
            stall.hold_up(attempt.payload);
        })
    }

    fn succeeded(&mut self, state: State, success: Success) -> State {
        let (facts, Attempt { sent, payload }) = (self.facts, success.attempt);
        let (mut stall, outcome, at) = match state {
            Idle if success.unread.is_some() => return self.read_late(success),
            Idle => return self.answered_late(success),
            Dormant(_) | Suspected(_) if facts.key.role == Role::Fetch => return Idle,
            Routine(stall) if stall.is_rejected() => return Idle,
            Stalled(mut stall) if stall.is_rejected() => {
                stall.held.records = stall.rejected_records;
                return self.give_up(&stall, Outcome::Failed, facts.now);
            }
            Overdue(stall) if sent.number == stall.first_request => (stall, Outcome::Slow, facts.now),
            Overdue(stall) if sent.number < stall.first_request && facts.now.since(stall.start) >= NOTICEABLE => {
                (stall, Outcome::Slow, facts.now)
            }
            // An earlier request of the pipeline got through at once, so the partition has not stalled yet.
            Overdue(mut stall) if sent.number < stall.first_request => {
                (stall.start, stall.bound) = (facts.now, Bound::Lower);
                return Overdue(stall);
            }
            Stalled(stall)
                if stall.cause == Cause::Slow && stall.error.is_none() && sent.number >= stall.first_request =>
            {
                (stall, Outcome::Slow, facts.now)
            }
            Stalled(stall)
                if sent.number > stall.first_request
                    || (sent.number == stall.first_request && stall.evidence != Evidence::Retry) =>
            {
                self.outputs.push(Output::Recovered);
                (stall, Outcome::Recovered, success.recovered_at)
            }
            Routine(stall) if sent.number > stall.first_request => return self.routine_ended(stall, success),
            same @ (Dormant(_) | Suspected(_) | Overdue(_) | ClientClosed(_) | Routine(_) | Stalled(_) | Stuck(_)
            | BrieflyLate(..) | CountingBacklog(_)) => return same,
        };
        self.date_by_records(&mut stall, success);
        self.look_for_hole(&stall, success.before, Some(success.attempt));
        let given_up = inference::given_up(&stall, success.attempt, facts);
        if stall.rebalanced {
            stall.bound = stall.bound.and(Bound::Upper);
        } else if !stall.is_repeated_by(payload) {
            stall.bound = stall.bound.and(success.bound_if_untied);
            // One process, one batch outstanding, and its successor is younger: it was stamped anew.
            let at_once = stall.evidence == Evidence::Retry && stall.bound == Bound::Lower && !facts.shared_id;
            let restamped = at_once
                && given_up == 0
                && stall.was_retried_as_other_batch()
                && facts.waited_unusually(success.attempt).is_none();
            self.outputs.extend(restamped.then_some(Output::Restamps));
        }
        self.acknowledge(&mut stall, success, at);
        let mut ending =
            stall.ending(if given_up > 0 { Outcome::Abandoned } else { outcome }, at, Some(sent.endpoint), facts);
        ending.given_up = given_up;
        self.outputs.push(Output::Trouble);
        self.report(&stall, &ending)
    }

    /// It is a stall if it was long, and one that is not quite routine waits for trouble to explain it.
    fn routine_ended(&mut self, mut stall: Box<Stall>, success: Success) -> State {
        let (at, served_by) = (success.recovered_at, Some(success.attempt.sent.endpoint));
        self.acknowledge(&mut stall, success, at);
        if at.since(stall.start) >= self.facts.shared.settings.slow_after {
            return self.end(&stall, Outcome::Recovered, at, served_by);
        }
        let (waited, mut routine) = (at.since(stall.start), BEYOND_ROUTINE);
        if stall.error.is_some_and(ErrorCode::awaits_transaction) {
            routine = routine.max(self.facts.baseline.long_transaction_wait());
            self.outputs.push(Output::AwaitedTransaction(waited));
        }
        let ending = stall.ending(Outcome::Recovered, at, served_by, self.facts);
        if waited >= routine { BrieflyLate(stall, ending.into()) } else { Idle }
    }

    fn stood_still(&mut self, state: State, Standstill { cause, attempt, since, waited }: Standstill) -> State {
        // Of an encrypted connection it is known that a request waited, and not what became of the app after that.
        let is_unread = matches!(self.facts.key.resource, Resource::Broker(_));
        let mut stall = match state {
            Idle => {
                let mut stall = self.begin(cause, Some(attempt.sent.endpoint), since);
                let began_with = if cause == Cause::Connection { StepKind::Dropped } else { StepKind::Sent };
                if is_unread {
                    stall.step(since, began_with, Whom::at(attempt.sent.endpoint, self.facts.cluster));
                }
                stall
            }
            Stuck(stall) => stall,
            same @ (Dormant(_) | Suspected(_) | Overdue(_) | ClientClosed(_) | Routine(_) | Stalled(_)
            | BrieflyLate(..) | CountingBacklog(_)) => return same,
        };
        (stall.payload, stall.bound) = (Some(attempt.payload), if is_unread { Bound::Lower } else { Bound::Estimate });
        (stall.last_attempt, stall.last_excuse) = (self.facts.now, self.facts.now);
        stall.longest_wait = stall.longest_wait.max(waited);
        Stuck(stall)
    }

    fn waited_unseen(&mut self, Attempt { sent, payload }: Attempt, start: Time, end: Time) -> State {
        let mut stall = self.begin(Cause::Slow, Some(sent.endpoint), start);
        stall.backdate(start, Bound::Estimate, Some((StepKind::Omitted, Whom::NOBODY)));
        stall.hold_up(payload);
        let report = stall.report(&stall.ending(Outcome::Slow, end, Some(sent.endpoint), self.facts), self.facts);
        self.outputs.extend([Output::Ended(report.ended()), Output::Report(Box::new(report))]);
        Idle
    }

    /// A consumer's stall began no later than its records began to wait.
    fn date_by_records(&self, stall: &mut Stall, Success { unread, before, .. }: Success) {
        let (Some(unread), Some(before)) = (unread, before) else { return };
        let old = Whom::at(before.endpoint, self.facts.cluster);
        let (since, least, bound, first) = match unread {
            // Their producer may have been held up too.
            Unread::Elsewhere(since) => {
                (since, self.facts.shared.settings.slow_after, Bound::Upper, Some((StepKind::AnsweredEmpty, old)))
            }
            Unread::OnTheWay(since) => (since, NOTICEABLE, Bound::Estimate, None),
        };
        let start = since.max(before.settled);
        if stall.start.since(start) >= least {
            stall.from = stall.from.filter(|_| first.is_none()).or(Some(before.endpoint));
            stall.backdate(start, bound, first);
        }
    }

    /// Nothing was overdue, and yet the records are old.
    fn read_late(&mut self, success: Success) -> State {
        let (now, Attempt { sent, payload }) = (self.facts.now, success.attempt);
        let mut stall = self.begin(Cause::Slow, Some(sent.endpoint), now);
        stall.begin_with(sent, payload, self.facts.cluster);
        self.date_by_records(&mut stall, success);
        if now.since(stall.start) < self.facts.shared.settings.slow_after / 2 {
            return Idle;
        }
        self.acknowledge(&mut stall, success, now);
        self.end(&stall, Outcome::Slow, now, Some(sent.endpoint))
    }

    /// A long delay is a stall by itself, and a short one has to wait for trouble to explain it.
    fn answered_late(&mut self, success: Success) -> State {
        let (facts, Attempt { sent, payload }) = (self.facts, success.attempt);
        let Some((start, evidence, bound)) = inference::delay(success, facts) else { return Idle };
        let mut stall = self.begin(Cause::Slow, Some(sent.endpoint), start);
        stall.begin_with(sent, payload, facts.cluster);
        (stall.evidence, stall.bound) = (evidence, bound);
        self.acknowledge(&mut stall, success, facts.now);
        if facts.now.since(sent.at.max(start)) >= facts.baseline.patience(facts.shared.settings.slow_after) {
            return self.end(&stall, Outcome::Slow, facts.now, Some(sent.endpoint));
        }
        let ending = stall.ending(Outcome::Slow, facts.now, Some(sent.endpoint), facts);
        BrieflyLate(stall, ending.into())
    }

    fn held_by_client(&mut self, Attempt { sent, payload }: Attempt, start: Time, length: Duration) -> State {
        let mut stall = self.begin(Cause::Slow, Some(sent.endpoint), start);
        stall.begin_with(sent, payload, self.facts.cluster);
        stall.step(start, StepKind::HeldByClient, Whom::NOBODY);
        let report =
            stall.report(&stall.ending(Outcome::Slow, start + length, Some(sent.endpoint), self.facts), self.facts);
        self.outputs.push(Output::Settled { at: report.end, before: self.facts.usage });
        self.outputs.extend([Output::Ended(report.ended()), Output::Report(Box::new(report))]);
        Idle
    }

    fn disrupted(&mut self, state: State, Disruption { cause, failure, since }: Disruption) -> State {
        // The request that the client closed on is old news once its broker is in trouble.
        if !matches!(&state, Idle) && !matches!(&state, ClientClosed(stall) if since > stall.last_attempt) {
            return state;
        }
        let mut stall = self.begin(cause, self.facts.usage.map(|usage| usage.endpoint), since);
        if let Some((endpoint, failure)) = failure {
            stall.disrupted(endpoint, failure, since, self.facts.cluster);
        }
        stall.last_excuse = self.facts.now;
        stall.interrupted_steady_use = inference::steady_until(&stall, self.facts).is_some();
        Suspected(stall)
    }

    fn denied(&mut self, state: State, sent: Sent) -> State {
        let (facts, error) = (self.facts, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
        let mut stall = match state {
            Idle => self.begin(Cause::NoLeader, facts.usage.map(|usage| usage.endpoint), facts.now),
            Dormant(stall) | Suspected(stall) if stall.is_denied() => stall,
            same @ (Dormant(_) | Suspected(_) | Overdue(_) | ClientClosed(_) | Routine(_) | Stalled(_) | Stuck(_)
            | BrieflyLate(..) | CountingBacklog(_)) => return same,
        };
        stall.error = Some(error);
        stall.failed(sent, Failure::Refused, Some(error), None, facts.cluster, facts.now);
        Suspected(stall)
    }

    fn timer(&mut self, state: State, traffic: &Traffic) -> State {
        let (facts, now) = (self.facts, self.facts.now);
        let state = state.noting(|stall| {
            stall.was_blocked |= inference::is_blocked(stall, traffic, facts);
            stall.excuse = inference::excuse(stall, traffic, facts);
            if stall.excuse.last_held(now) == Some(now) {
                stall.last_excuse = now;
            }
        });
        let silence = state.open().map_or(Duration::ZERO, |stall| now.since(stall.last_excuse));
        let expired = state.open().is_some() && silence >= facts.shared.settings.stall_expiry;
        match state {
            Stalled(stall) if expired => self.unresolved(&stall, Outcome::Abandoned, stall.last_attempt),
            Stalled(stall) if was_only_looked_up(&stall) && silence >= IDLE_AFTER => Idle,
            Stuck(stall) if stall.cause == Cause::Backlog && silence >= BACKLOG_WAIT => {
                let lasted = stall.last_attempt.since(stall.start) >= BEYOND_ROUTINE;
                if lasted { self.end(&stall, Outcome::Slow, stall.last_attempt, None) } else { Idle }
            }
            Stuck(stall) if silence >= IDLE_AFTER => self.end(&stall, Outcome::Abandoned, stall.last_attempt, None),
            Routine(_) if silence >= IDLE_AFTER => Idle,
            _ if expired => Idle,
            Suspected(stall) if silence >= IDLE_AFTER => {
                if stall.interrupted_steady_use {
                    self.look_for_hole(&stall, facts.usage, None);
                }
                Dormant(stall)
            }
            Dormant(stall) if silence < IDLE_AFTER && stall.from.is_some() => Suspected(stall),
            BrieflyLate(stall, ending) if inference::has_trouble_nearby(stall.start, ending.at, facts) => {
                self.report(&stall, &ending)
            }
            BrieflyLate(_, ending) if now.since(ending.at) > NEARBY => Idle,
            CountingBacklog(ref report) if now.since(report.end) >= BACKLOG_WAIT => self.shutdown(state),
            same @ (Idle | Dormant(_) | Suspected(_) | Overdue(_) | ClientClosed(_) | Routine(_) | Stalled(_)
            | Stuck(_) | BrieflyLate(..) | CountingBacklog(_)) => same,
        }
    }

    fn shutdown(&mut self, state: State) -> State {
        match state {
            Overdue(stall) | Stalled(stall) | Stuck(stall) => {
                let waiting = self.facts.now.since(stall.last_excuse) < IDLE_AFTER;
                self.unresolved(&stall, Outcome::Open, if waiting { self.facts.now } else { stall.last_attempt })
            }
            CountingBacklog(report) => {
                self.outputs.push(Output::Report(report));
                Idle
            }
            same @ (Idle | Dormant(_) | Suspected(_) | ClientClosed(_) | Routine(_) | BrieflyLate(..)) => same,
        }
    }
}
