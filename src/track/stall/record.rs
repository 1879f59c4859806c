//! What is known of one stall: what it holds up, what the client was told, and what it has tried.

use std::cmp::Ordering;
use std::ops::Range;
use std::time::Duration;

use super::held::HeldBatches;
use super::history::{Failure, Happened, History, Phase, Whom};
use crate::cluster::BrokerHistory;
use crate::event::{Bound, Cause, Evidence, StepKind};
use crate::track::Time;
use crate::track::cluster::{Cluster, EndpointId};
use crate::track::topics::PartitionKey;
use crate::wire::{BrokerId, ErrorCode, Leader, Payload};

/// For how long a client is known to have a reason not to send, so that no tick has to renew it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Excuse {
    None,
    Until(Time),
    AwaitsAnswer,
}

impl Excuse {
    /// The last moment up to `time` at which it held.
    pub fn last_held(self, time: Time) -> Option<Time> {
        match self {
            Self::None => None,
            Self::Until(until) => Some(until.min(time)),
            Self::AwaitsAnswer => Some(time),
        }
    }
}

/// One request, as far as a stall cares.
#[derive(Debug, Clone, Copy)]
pub struct Sent {
    /// Orders a client's requests, even those that arrived in one read.
    pub number: u64,
    pub at: Time,
    pub endpoint: EndpointId,
}

#[derive(Debug)]
pub struct Stall {
    pub id: u64,
    /// `None` for a wait.
    pub key: Option<PartitionKey>,
    pub cause: Cause,
    pub error: Option<ErrorCode>,
    pub evidence: Evidence,
    pub bound: Bound,
    pub start: Time,
    /// Before `start`, where a batch's age shows that the client began to wait only later.
    pub troubled_since: Time,
    pub from: Option<EndpointId>,
    /// What is being held up. `None` while only a disruption is known, and no request.
    pub payload: Option<Payload>,
    /// The first and the newest request that carried it.
    pub first_request: u64,
    pub newest_request: u64,
    pub last_attempt: Time,
    /// The last moment at which the client had either tried or had a reason not to.
    pub last_excuse: Time,
    pub excuse: Excuse,
    /// The newest word on the leader that this client got during the stall, and since when.
    pub told: Option<(Leader, Time)>,
    pub rebalanced: bool,
    pub interrupted_steady_use: bool,
    /// Whether the client's connection to the leader has been full of overdue requests, so that it could not send.
    pub was_blocked: bool,
    pub failed_attempts: u32,
    pub history: History,
    pub rejected_records: u64,
    pub held: HeldBatches,
    /// Of a backlog.
    pub longest_wait: Option<Duration>,
}

impl Stall {
    /// A suspicion with no request behind it yet.
    pub fn suspect(id: u64, key: Option<PartitionKey>, cause: Cause, from: Option<EndpointId>, start: Time) -> Self {
        Self {
            id,
            key,
            cause,
            error: None,
            evidence: Evidence::Retry,
            bound: Bound::Exact,
            start,
            troubled_since: start,
            from,
            payload: None,
            first_request: 0,
            newest_request: 0,
            last_attempt: start,
            last_excuse: start,
            excuse: Excuse::None,
            told: None,
            rebalanced: false,
            was_blocked: false,
            failed_attempts: 0,
            history: History::new(Phase::Discover, start),
            rejected_records: 0,
            held: HeldBatches::default(),
            longest_wait: None,
            interrupted_steady_use: false,
        }
    }

    /// Makes `sent` the doomed request that the stall begins with.
    pub fn begin_with(&mut self, sent: Sent, payload: Payload, cluster: &Cluster) {
        self.history = History::new(Phase::Detect, self.start);
        (self.payload, self.first_request) = (Some(payload), sent.number);
        self.note_attempt(sent, payload, cluster);
    }

    pub fn phase(&self) -> Phase {
        self.history.phase()
    }

    /// Whether it is held up by Metadata that calls its topic unknown.
    pub fn is_denied(&self) -> bool {
        (self.cause, self.error) == (Cause::NoLeader, Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION))
    }

    /// Whether it began with a request, and not with a disruption that a later one showed to matter.
    pub fn met_the_trouble(&self) -> bool {
        self.evidence == Evidence::Retry
    }

    pub fn excused_at(&mut self, time: Time) {
        self.last_excuse = self.excuse.last_held(time).map_or(self.last_excuse, |held| held.max(self.last_excuse));
    }

    pub fn has_request_out(&self) -> bool {
        matches!(self.phase(), Phase::Detect | Phase::Retry)
    }

    pub fn producer(&self) -> Option<i64> {
        if let Some(Payload::Batch(batch)) = &self.payload { batch.producer() } else { None }
    }

    /// Whether `payload` is what the stall began with, sent again.
    pub fn is_repeated_by(&self, payload: Payload) -> bool {
        match (self.payload, payload) {
            (Some(Payload::Batch(first)), Payload::Batch(batch)) => batch.repeats(&first),
            (Some(Payload::FetchFrom(first)), Payload::FetchFrom(offset)) => first == offset,
            (Some(Payload::Call(_)), Payload::Call(_)) => true,
            _ => false,
        }
    }

    pub fn first_refusal_by(&self, broker: Option<BrokerId>) -> Option<Time> {
        self.history.attempts().iter().find(|attempt| attempt.was_refused() && attempt.broker == broker)?.ended
    }

    /// Whether the newest request went out only after every earlier one had failed.
    pub fn was_retried_as_other_batch(&self) -> bool {
        self.history.attempts().split_last().is_some_and(|(newest, earlier)| {
            !earlier.is_empty() && earlier.iter().all(|attempt| attempt.had_ended_by(newest.sent))
        })
    }

    /// A request that is sent while the first is still out is pipelined, not a retry.
    pub fn sent(&mut self, sent: Sent, payload: Payload, cluster: &Cluster) {
        let pipelined =
            self.phase() == Phase::Detect && self.from == Some(sent.endpoint) && !self.is_repeated_by(payload);
        if self.payload.is_none() {
            (self.payload, self.first_request) = (Some(payload), sent.number);
        }
        self.held.any_repeated |= sent.number > self.first_request && self.is_repeated_by(payload);
        self.note_attempt(sent, payload, cluster);
        if !pipelined {
            self.history.enter(Phase::Retry, sent.at);
        }
    }

    /// A request came to nothing. `hint` is the leader that the refusal named.
    pub fn failed(
        &mut self,
        sent: Sent,
        failure: Failure,
        error: Option<ErrorCode>,
        hint: Option<Leader>,
        cluster: &Cluster,
        now: Time,
    ) {
        self.failed_attempts += 1;
        let failed =
            Happened::Failed { number: sent.number, sent: sent.at, failure, error, epoch: self.epoch(cluster) };
        self.history.note(now, Whom::at(sent.endpoint, cluster), failed);
        (self.last_attempt, self.last_excuse) = (now, now);
        if let Some(leader) = hint {
            self.remember(leader, now);
        }
        // The refusal of an older, pipelined request does not end a retry that is out.
        if self.phase() != Phase::Retry || sent.number >= self.newest_request {
            self.history.enter(self.waiting_phase(cluster, now), now);
        }
    }

    /// The broker let the client down at `since` with no request of this partition involved.
    pub fn disrupted(&mut self, endpoint: EndpointId, failure: Failure, since: Time, cluster: &Cluster) {
        let disrupted = Happened::Disrupted { failure, epoch: self.epoch(cluster) };
        self.history.note(since, Whom::at(endpoint, cluster), disrupted);
    }

    /// Ends the attempts that were still out when the client gave up on them and sent again.
    pub fn supersede_attempts(&mut self, cluster: &Cluster, now: Time) {
        let attempts = self.history.attempts();
        let out = attempts.iter().filter(|attempt| attempt.ended.is_none() && attempt.failure.is_none());
        self.failed_attempts += out.count() as u32;
        self.history.note(now, Whom::NOBODY, Happened::Superseded { epoch: self.epoch(cluster) });
    }

    /// The client heard who leads, from Metadata or a redirect.
    pub fn told(&mut self, leader: Leader, cluster: &Cluster, now: Time) {
        self.remember(leader, now);
        self.reconsider(cluster, now);
    }

    /// The request was answered by being sent on to a follower.
    pub fn redirected(&mut self, replica: BrokerId, now: Time) {
        self.history.note(now, Whom::NOBODY, Happened::Redirected);
        self.remember(Leader { id: Some(replica), epoch: None }, now);
        (self.last_attempt, self.last_excuse) = (now, now);
        self.history.enter(Phase::Backoff, now);
    }

    /// A broker went or came, which may change whether the leader it was told of is usable.
    pub fn reconsider(&mut self, cluster: &Cluster, now: Time) {
        if !self.has_request_out() {
            self.history.enter(self.waiting_phase(cluster, now), now);
        }
    }

    /// Records show that it began before anything else did. `first` says what the client was doing.
    pub fn backdate(&mut self, start: Time, bound: Bound, first: Option<(StepKind, Whom)>) {
        (self.start, self.evidence, self.bound) = (start, Evidence::BatchAge, bound);
        first.into_iter().for_each(|(kind, whom)| self.step(start, kind, whom));
    }

    pub fn rebalancing(&mut self, now: Time) {
        if !std::mem::replace(&mut self.rebalanced, true) {
            self.step(now, StepKind::Rebalance, Whom::NOBODY);
        }
    }

    pub fn step(&mut self, at: Time, kind: StepKind, whom: Whom) {
        self.history.note(at, whom, Happened::Step(kind));
    }

    /// Whether its batches are refused with errors that no client retries.
    pub fn is_rejected(&self) -> bool {
        self.rejected_records > 0
    }

    pub fn hold_up(&mut self, payload: Payload) {
        if let Payload::Batch(batch) = payload {
            self.held.add(batch);
        }
    }

    /// Whether the request went out only after one had failed, and none from before it is still out.
    pub fn follows_failures(&self, sent: Sent) -> bool {
        let attempts = self.history.attempts();
        let earlier = || attempts.iter().filter(|attempt| attempt.number < sent.number);
        // One that the history lacks went out before there was a stall to note it.
        attempts.iter().any(|attempt| attempt.number == sent.number)
            && earlier().any(|attempt| attempt.failure.is_some() && attempt.had_ended_by(sent.at))
            && earlier().all(|attempt| attempt.ended.is_some())
    }

    /// Whether the request has a new batch, and went out only when every earlier one had failed.
    pub fn moves_on_with(&self, sent: Sent) -> bool {
        self.history.attempts().iter().all(|attempt| match attempt.number.cmp(&sent.number) {
            Ordering::Less => attempt.had_ended_by(sent.at),
            Ordering::Equal => !attempt.is_resend,
            Ordering::Greater => true,
        })
    }

    fn note_attempt(&mut self, sent: Sent, payload: Payload, cluster: &Cluster) {
        let is_resend = matches!(payload, Payload::Batch(batch) if self.held.has(&batch));
        let whom = Whom::at(sent.endpoint, cluster);
        let is_new = |connecting: &Range<Time>| self.last_attempt < connecting.end && connecting.end <= sent.at;
        if let Some(connecting) = cluster.brokers.last_connecting(sent.endpoint).filter(is_new) {
            self.step(connecting.start, StepKind::Dialled, whom);
            self.step(connecting.end, StepKind::Connected, whom);
        }
        self.history.note(sent.at, whom, Happened::Sent { number: sent.number, is_resend });
        self.hold_up(payload);
        self.newest_request = sent.number;
        self.last_attempt = self.last_attempt.max(sent.at);
        self.last_excuse = self.last_excuse.max(sent.at);
    }

    fn epoch(&self, cluster: &Cluster) -> Option<i32> {
        cluster.leader(self.key).and_then(|leader| leader.epoch)
    }

    fn remember(&mut self, leader: Leader, now: Time) {
        match &mut self.told {
            // Clients ignore an answer from an older epoch.
            Some((known, _)) if leader.epoch.zip(known.epoch).is_some_and(|(new, known)| new < known) => {}
            Some((known, _)) if known.id == leader.id => *known = leader,
            _ => {
                self.told = Some((leader, now));
                self.step(
                    now,
                    if leader.id.is_some() { StepKind::ToldLeader } else { StepKind::ToldNoLeader },
                    Whom::Named(leader.id),
                );
            }
        }
    }

    fn waiting_phase(&self, cluster: &Cluster, now: Time) -> Phase {
        let Some((told, _)) = self.told else { return Phase::Discover };
        if !cluster.brokers.is_usable(told.id, now) {
            return Phase::NoLeader;
        }
        let refuses = self.history.attempts().iter().filter(|attempt| attempt.broker == told.id).any(|attempt| {
            match attempt.failure {
                Some(Failure::Refused | Failure::Ignored) => {
                    told.epoch.zip(attempt.epoch).is_none_or(|(told, failed)| told <= failed)
                }
                Some(Failure::Fenced) => cluster.leader(self.key).is_some_and(|newest| newest.id != told.id),
                Some(Failure::Dropped) | None => false,
            }
        });
        if refuses { Phase::NoLeader } else { Phase::Backoff }
    }
}
