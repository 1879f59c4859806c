//! What a transition does to a stall: it begins, confirms, ends and reports it.

use std::time::Duration;

use super::facts::Facts;
use super::history::Whom;
use super::hole;
use super::input::{Attempt, Output, Outputs, Success};
use super::record::Stall;
use super::report::Ending;
use super::state::State::{self, *};
use crate::event::{Bound, Cause, Outcome, Role, StepKind};
use crate::track::partition_use::PartitionUse;
use crate::track::{EndpointId, Time};
use crate::wire::{Call, Payload};

/// How long a recovered stall's event waits for the batches that queued up behind it.
pub const BACKLOG_WAIT: Duration = Duration::from_millis(250);

pub struct Step<'a> {
    pub facts: &'a Facts<'a>,
    pub outputs: Outputs,
}

impl Step<'_> {
    pub fn look_for_hole(&mut self, stall: &Stall, before: Option<PartitionUse>, next: Option<Attempt>) {
        self.outputs.extend(hole::find(stall, before, next, self.facts).map(Output::Hole));
    }

    pub fn begin(&self, cause: Cause, from: Option<EndpointId>, start: Time) -> Box<Stall> {
        let Facts { new_id, key, usage, .. } = *self.facts;
        Box::new(Stall::suspect(
            new_id,
            key.resource.partition(),
            cause,
            from,
            usage.map_or(start, |usage| start.max(usage.settled)),
        ))
    }

    /// A stall that begins with a request in trouble.
    pub fn begin_with(&self, attempt: Attempt, start: Time) -> Option<Box<Stall>> {
        let (facts, Attempt { sent, payload }) = (self.facts, attempt);
        // A thawed broker goes on refusing its backlog after the client has moved to the new leader.
        // Under a shared id, though, the success may have been another process's.
        if !facts.shared_id
            && facts.usage.is_some_and(|usage| usage.endpoint != sent.endpoint && usage.last_success > sent.at)
        {
            return None;
        }
        let mut stall = self.begin(Cause::Slow, Some(sent.endpoint), start);
        stall.begin_with(sent, payload, facts.cluster);
        if stall.start > start || facts.waited_unusually(attempt).is_some() {
            stall.bound = Bound::Lower;
        }
        if payload == Payload::Call(Call::Unsent) {
            stall.bound = Bound::Estimate;
        }
        if let (Some(told), Some(term)) = (facts.refreshed, facts.cluster.terms(stall.key).last())
            && told >= sent.at.max(term.first_seen)
        {
            stall.told(term.leader, facts.cluster, told);
        }
        Some(stall)
    }

    /// A request that the broker may hold was not kept waiting until it failed, and nor was one in a long
    /// queue that kept moving.
    pub fn failed_since(&self, attempt: Attempt) -> Time {
        let held = match attempt.payload {
            Payload::Call(call) => call == Call::Rebalance,
            _ => self.facts.key.role == Role::Fetch,
        };
        let queued_until = self.facts.usage.map(|usage| usage.last_success);
        let queued_until = queued_until.filter(|at| at.since(attempt.sent.at) >= self.facts.shared.settings.slow_after);
        if held { self.facts.now } else { queued_until.unwrap_or(attempt.sent.at) }
    }

    /// The client sent anew without waiting for what was still out.
    pub fn given_up_on(&mut self, mut stall: Box<Stall>, cause: Cause) -> Box<Stall> {
        stall.supersede_attempts(self.facts.cluster, self.facts.now);
        self.confirm(&mut stall, cause);
        stall
    }

    /// `cause` replaces the cause of a stall that was so far only slow.
    pub fn confirm(&mut self, stall: &mut Stall, cause: Cause) {
        stall.cause = if stall.cause == Cause::Slow { cause } else { stall.cause };
        self.outputs.push(Output::Trouble);
    }

    pub fn acknowledge(&mut self, stall: &mut Stall, success: Success, at: Time) {
        let endpoint = success.attempt.sent.endpoint;
        stall.step(at, StepKind::Acknowledged, Whom::at(endpoint, self.facts.cluster));
        self.outputs.push(Output::Settled { at, before: success.before });
    }

    pub fn end(&mut self, stall: &Stall, outcome: Outcome, at: Time, served_by: Option<EndpointId>) -> State {
        self.outputs.extend((outcome != Outcome::Abandoned).then_some(Output::Trouble));
        self.report(stall, &stall.ending(outcome, at, served_by, self.facts))
    }

    /// It ends with none of its batches acknowledged.
    pub fn give_up(&mut self, stall: &Stall, outcome: Outcome, at: Time) -> State {
        self.outputs.extend((outcome != Outcome::Abandoned).then_some(Output::Trouble));
        self.report(stall, &Ending { given_up: stall.held.records, ..stall.ending(outcome, at, None, self.facts) })
    }

    /// We stop following it, with no sign that the client has got any further.
    pub fn unresolved(&mut self, stall: &Stall, outcome: Outcome, at: Time) -> State {
        let mut ending = stall.ending(outcome, at, None, self.facts);
        ending.given_up = if outcome == Outcome::Abandoned { stall.held.records } else { 0 };
        // A consumer that stays away has more often lost the partition, or left.
        let gone_elsewhere = self.facts.key.role == Role::Fetch && (outcome == Outcome::Abandoned || stall.rebalanced);
        ending.unresolved_until = (!gone_elsewhere).then_some(self.facts.now);
        self.report(stall, &ending)
    }

    pub fn report(&mut self, stall: &Stall, ending: &Ending) -> State {
        let report = Box::new(stall.report(ending, self.facts));
        self.outputs.push(Output::Ended(report.ended()));
        let served_batches =
            self.facts.key.role == Role::Produce && !self.facts.key.is_wait() && ending.served_by.is_some();
        if served_batches && self.facts.now.since(report.end) < BACKLOG_WAIT {
            return CountingBacklog(report);
        }
        self.outputs.push(Output::Report(report));
        Idle
    }
}
