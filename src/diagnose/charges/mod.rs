//! Cuts one stall into slices, each with its reason and the fault that set it off. It is a pure function of the
//! stall's steps, the partition's leaders and the faults, so it serves open stalls and merged logs alike.

mod moment;

use smallvec::SmallVec;

use self::moment::{Doing, Moment, has_error, is_failure};
use crate::cluster::LeaderTerm;
use crate::diagnose::evidence::Span;
use crate::diagnose::evidence::cluster_state::ClusterState;
use crate::diagnose::evidence::partition::Readiness;
use crate::diagnose::faults::{Fault, FaultKind, Faults, SETTLING_MS, SPREAD_MS};
use crate::event::Reason::{self, *};
use crate::event::{Cause, Name, Outcome, Party, ResourceKind, Slice, Slices, Stall, Step, StepKind, Timestamp, Why};
use crate::wire::{BrokerId, ErrorCode};

const NANOS_PER_MILLI: f64 = 1e6;
/// A request that is answered within this time was only on its way.
const PROMPT_MS: f64 = 250.0;

/// What saw the stall.
#[derive(Clone, Copy)]
pub struct Observer<'a> {
    pub instance: &'a Name,
    pub is_capture: bool,
}

/// A client cannot retry while it `waits` for a coordinator or a login, so that time is charged as the wait is.
pub fn slices<'a>(
    observer: Observer<'_>,
    stall: &Stall,
    waits: impl Iterator<Item = &'a Stall>,
    cluster: &ClusterState,
    faults: &Faults,
) -> Slices {
    let (span, mut slices) = (stall.nanos(), own_slices(observer, stall, cluster, faults));
    for wait in waits {
        let clipped =
            |slice: &Slice| Slice { start: slice.start.max(span.start), end: slice.end.min(span.end), ..*slice };
        let lent = own_slices(observer, wait, cluster, faults);
        slices.overlay(&Vec::from_iter(lent.iter().map(clipped).filter(|slice| slice.start < slice.end)));
    }
    slices
}

/// Whether two stalls of one run are sure to get the same slices, so that those need be worked out only once.
pub fn are_alike(one: &Stall, other: &Stall, cluster: &ClusterState) -> bool {
    let known = |stall: &Stall| stall.head.place().and_then(|place| cluster.get(&place));
    one.is_twin_of(other)
        && match (known(one), known(other)) {
            (Some(one), Some(other)) => {
                let course = |term: &LeaderTerm<Timestamp>| {
                    (term.leader.id, term.first_seen, term.last_seen, term.leader.epoch == Some(0))
                };
                (&one.readiness, one.isr().len()) == (&other.readiness, other.isr().len())
                    && one.terms.iter().map(course).eq(other.terms.iter().map(course))
            }
            (one, other) => one.is_none() && other.is_none(),
        }
}

fn own_slices(observer: Observer<'_>, stall: &Stall, cluster: &ClusterState, faults: &Faults) -> Slices {
    let (span, start) = (stall.nanos(), stall.head.start.0);
    let around = Span::new(start, stall.end().0).widened(SETTLING_MS, SETTLING_MS);
    let concerns = |fault: &&Fault| {
        let is_local = fault.party() != Party::Cluster || fault.kind() == FaultKind::Throttling;
        let is_felt = fault.span.overlaps(around) || fault.felt.iter().any(|(_, felt)| felt.overlaps(around));
        is_felt && (!is_local || fault.instance.as_ref().is_none_or(|only| only == observer.instance))
    };
    let partition = stall.head.place().and_then(|place| cluster.get(&place));
    let charging = Charging {
        stall,
        is_captured: observer.is_capture,
        terms: partition.map_or(&[], |partition| &partition.terms),
        readiness: partition.and_then(|partition| partition.readiness.as_deref().copied()),
        has_successor: partition.is_none_or(|partition| partition.isr().len() != 1),
        faults: faults.since(start).filter(concerns).collect(),
    };
    let terms = charging.terms.iter().flat_map(|term| [term.first_seen.0, term.last_seen.0]);
    let faults = charging.faults.iter().flat_map(|fault| {
        let felt = fault.felt.iter().flat_map(|(_, felt)| [felt.start, felt.end]);
        [fault.span.start, fault.span.end, fault.unreplaced_until].into_iter().chain(fault.replaced_by).chain(felt)
    });
    let readiness = charging.readiness.into_iter().flat_map(|seen| seen.refused.into_iter().chain([seen.ready]));
    let moments = terms.chain(faults).chain(readiness.map(|time| time.0)).map(|millis| Timestamp(millis).nanos());
    let steps = stall.steps.iter().map(|step| span.start.saturating_add((step.at_ms * NANOS_PER_MILLI).round() as i64));
    let mut edges: SmallVec<[i64; 32]> =
        moments.chain(steps).filter(|edge| span.contains(edge)).chain([span.start, span.end]).collect();
    edges.sort_unstable();
    edges.dedup();
    let mut slices = Slices::default();
    for (from, to) in edges.iter().zip(edges.iter().skip(1)) {
        let offset = (from - span.start + (to - from) / 2) as f64 / NANOS_PER_MILLI;
        slices.push(Slice { start: *from, end: *to, why: charging.why(&Moment::of(stall, offset)) });
    }
    slices
}

struct Charging<'a> {
    stall: &'a Stall,
    is_captured: bool,
    terms: &'a [LeaderTerm<Timestamp>],
    readiness: Option<Readiness>,
    /// Whether another replica was last known to be in sync.
    has_successor: bool,
    faults: SmallVec<[&'a Fault; 4]>,
}

impl<'a> Charging<'a> {
    fn why(&self, at: &Moment<'_>) -> Why {
        let (stall, head, time) = (self.stall, &self.stall.head, at.time);
        let plainly = |reason| Why { reason, broker: None, fault_id: None };
        let at_target = |fault: &Fault| fault.felt.iter().any(|(broker, _)| *broker == at.target);
        if stall.is_self_inflicted() {
            Why { broker: head.from_broker, ..plainly(NotReading) }
        } else if let Some(fault) = self.fault(|fault| fault.kind() == FaultKind::Proxy && fault.span.contains(time)) {
            because(ProxyRefusing, fault)
        } else if let Some(reason) = evident(head.cause) {
            plainly(reason)
        } else if head.cause == Cause::Backlog {
            self.blaming(Backlog, None, time)
        } else if head.cause == Cause::Rebalance && self.by_fault(at).is_none() {
            self.in_doubt(plainly(Rebalance), time)
        } else if head.is_denied() && head.is_wait() {
            plainly(NoSuchTopic)
        } else if let Some(fault) = self.fault(|fault| {
            fault.kind() == FaultKind::Throttling
                && at_target(fault)
                && fault.span.widened(SPREAD_MS, SPREAD_MS).contains(time)
        }) {
            Why { broker: at.target, ..because(Throttled, fault) }
        } else {
            let why = self
                .by_fault(at)
                .unwrap_or_else(|| if head.is_wait() { self.of_wait(at) } else { self.of_partition(at) });
            self.in_doubt(why, time)
        }
    }

    /// Where a fault is keeping the client from the broker that it needs.
    fn by_fault(&self, at: &Moment<'_>) -> Option<Why> {
        let (stall, time) = (self.stall, at.time);
        let is_felt =
            |fault: &Fault| fault.felt.iter().any(|(broker, felt)| *broker == at.target && felt.contains(time));
        let is_away = |fault: &Fault| {
            let can_be_away =
                fault.candidates.iter().any(|it| it.kind.gets_replaced() || it.kind == FaultKind::NetworkPath);
            can_be_away
                && fault.broker().is_some()
                && fault.broker() == at.target
                && (fault.span.contains(time)
                    || is_felt(fault)
                        && time > fault.span.end
                        && matches!(at.doing, Doing::Waiting(length) if length > SETTLING_MS as f64))
        };
        let is_outage = |fault: &Fault| {
            !matches!(
                fault.kind(),
                FaultKind::Throttling
                    | FaultKind::StaleMetadata
                    | FaultKind::BrokerRefusing
                    | FaultKind::CoordinatorMove
            )
        };
        let is_kept_waiting = !matches!(at.doing, Doing::Waiting(length) if length < PROMPT_MS);
        let away = self.fault(|fault| {
            is_away(fault) && (fault.kind() != FaultKind::BrokerRestart || at.doing == Doing::NotSending)
        });
        let fault = away.or_else(|| {
            self.fault(|fault| is_outage(fault) && is_felt(fault) && is_kept_waiting && !self.is_refused(at))
        })?;
        let reason = match fault.party() {
            Party::Network if away.is_some() && !is_felt(fault) && self.has_left(at) => return None,
            Party::Network => return Some(Why { broker: at.target, ..because(ConnectionHung, fault) }),
            Party::Cluster
                if stall.head.is_wait()
                    && stall.head.resource != Some(ResourceKind::Topic)
                    && stall.head.resource != Some(ResourceKind::Broker) =>
            {
                if fault.replaced_by.is_some_and(|at| at <= time) && away.is_some() {
                    self.after_election(at)
                } else {
                    Coordinator
                }
            }
            Party::Cluster if away.is_some() && fault.is_all(FaultKind::gets_replaced) => self.while_away(fault, at),
            Party::Cluster => self.while_held(fault, at),
            Party::Unknown | Party::Proxy | Party::Client => Unclear,
        };
        let is_offline = self.term(time).is_some_and(|term| term.leader.id.is_none());
        let prolongs = |kind| kind == FaultKind::NoElection || (is_offline && kind == FaultKind::OfflinePartition);
        let unelected = self.fault(|other| prolongs(other.kind()) && other.span.contains(time));
        let broker = if matches!(reason, LeaderNotReady | RequestTimeout) { at.target } else { fault.broker() };
        Some(Why { reason, broker, fault_id: Some(unelected.unwrap_or(fault).id) })
    }

    fn has_left(&self, at: &Moment<'_>) -> bool {
        self.leader(at.time) != at.target
    }

    fn is_refused(&self, at: &Moment<'_>) -> bool {
        at.doing == Doing::NotSending
            && at
                .before
                .iter()
                .rfind(|step| is_failure(step))
                .is_some_and(|step| step.step == StepKind::Refused && !has_error(step, ErrorCode::is_replication))
    }

    /// The client's broker is gone.
    fn while_away(&self, fault: &Fault, at: &Moment<'_>) -> Reason {
        let term = self.term(at.time);
        let is_offline = term.is_some_and(|term| term.leader.id.is_none());
        let served_in_the_end = self.stall.to_broker == at.target && fault.replaced_by.is_none();
        match fault.replaced_by {
            _ if is_offline => self.leaderless(at.time),
            _ if at.doing == Doing::Starving && fault.kind() == FaultKind::BrokerIsolated => StaleLeader,
            _ if fault.kind() == FaultKind::BrokerRestart => self.after_election(at),
            _ if served_in_the_end && fault.kind() == FaultKind::BrokerHang => SlowAnswer,
            _ if at.time < fault.unreplaced_until || served_in_the_end => LeaderDown,
            Some(replaced) if replaced <= at.time && self.had_successor(at) => self.after_election(at),
            _ => ElectionUnseen,
        }
    }

    /// A broker's successors are named at one stroke, but a partition may have had no replica left to succeed it.
    fn had_successor(&self, at: &Moment<'_>) -> bool {
        let next = self.terms.iter().find(|term| term.first_seen.0 > at.time);
        self.has_left(at) || next.map_or(self.has_successor, |term| term.leader.id.is_some())
    }

    fn after_election(&self, at: &Moment<'_>) -> Reason {
        match at.doing {
            Doing::Waiting(_) => RequestTimeout,
            // A client that has a connection full of requests sends no more on it.
            Doing::NotSending if !at.before.iter().any(is_failure) && self.stall.head.cause == Cause::Slow => {
                RequestTimeout
            }
            Doing::NotSending | Doing::Connecting => StaleMetadata,
            Doing::Starving => ElectionUnseen,
            Doing::Unknown => RecoveryUnseen,
        }
    }

    /// The client's broker leaves its request unanswered, and is not known to be gone.
    fn while_held(&self, fault: &Fault, at: &Moment<'_>) -> Reason {
        let may_be_replaced = fault.candidates.iter().any(|it| it.broker == at.target && it.kind.gets_replaced());
        let is_aftermath = fault.replaced_by.is_some_and(|replaced| replaced <= at.time) || at.time > fault.span.end;
        let leads_anew =
            fault.broker() == at.target || self.terms.iter().skip(1).any(|term| term.first_seen.0 >= fault.span.start);
        match fault.broker() {
            _ if fault.kind() == FaultKind::LeaderMove => LeaderNotReady,
            // Without Metadata no election shows.
            _ if may_be_replaced && at.target.is_none() => ElectionUnseen,
            _ if may_be_replaced && at.time >= fault.unreplaced_until && self.stall.to_broker != at.target => {
                ElectionUnseen
            }
            _ if (is_aftermath || fault.kind() == FaultKind::BrokerRestart) && leads_anew => LeaderNotReady,
            // Its broker is back and has caught up, so this may be the start of something else.
            _ if at.time > fault.span.end + SETTLING_MS && fault.is_all(FaultKind::gets_replaced) => Unclear,
            Some(culprit) if Some(culprit) != at.target => FollowerDown,
            _ => SlowAnswer,
        }
    }

    fn leaderless(&self, time: i64) -> Reason {
        if self.term(time).is_some_and(|term| time < term.last_seen.0) { LeaderDown } else { ElectionUnseen }
    }

    fn of_wait(&self, at: &Moment<'_>) -> Why {
        let head = &self.stall.head;
        let fails_again = at.after.iter().any(is_failure) || self.stall.outcome == Outcome::Open;
        let reason = match (head.resource, head.cause) {
            (_, Cause::Refused) if fails_again => Refused,
            (Some(ResourceKind::Topic | ResourceKind::Broker), _) if matches!(at.doing, Doing::Waiting(_)) => InFlight,
            (Some(ResourceKind::Group | ResourceKind::Transaction), _)
                if at.after.iter().any(|step| step.step == StepKind::Refused) =>
            {
                Coordinator
            }
            _ => RecoveryUnseen,
        };
        self.blaming(reason, self.stall.failing_broker(), at.time)
    }

    fn of_partition(&self, at: &Moment<'_>) -> Why {
        let (stall, time, leader) = (self.stall, at.time, self.leader(at.time));
        if self.term(time).is_some_and(|term| term.leader.id.is_none()) {
            let fault = self.fault(|fault| matches!(fault.kind(), FaultKind::OfflinePartition | FaultKind::NoElection));
            return Why {
                broker: None,
                ..fault.map_or(self.blaming(self.leaderless(time), None, time), |fault| {
                    because(self.leaderless(time), fault)
                })
            };
        }
        if stall.head.is_denied() {
            let is_denied_again = at.after.iter().any(is_failure) || stall.outcome == Outcome::Open;
            return self.blaming(
                if is_denied_again { TopicDenied } else { RecoveryUnseen },
                stall.failing_broker(),
                time,
            );
        }
        if let Some(refusal) = self.refusal_to_come(leader, at) {
            return self.refused(refusal, at);
        }
        let reason = match at.doing {
            _ if self.readiness_at(time).is_some_and(|seen| seen.refused > Some(Timestamp(time))) => LeaderNotReady,
            Doing::Waiting(length)
                if length >= SPREAD_MS as f64 && at.target != leader && stall.to_broker == leader =>
            {
                RequestTimeout
            }
            Doing::Waiting(_) => InFlight,
            Doing::Connecting => Connecting,
            Doing::Starving => ElectionUnseen,
            Doing::Unknown => RecoveryUnseen,
            Doing::NotSending => self.not_sending(leader, at),
        };
        self.blaming(reason, at.target, time)
    }

    /// A refusal by the leader that shows it unable to serve now: the next one, or the last if they are going on.
    fn refusal_to_come<'m>(&self, leader: Option<BrokerId>, at: &Moment<'m>) -> Option<&'m Step> {
        let refuses = |step: &&Step| {
            step.step == StepKind::Refused
                && step.broker == leader
                && !has_error(step, |error| error == ErrorCode::FENCED_LEADER_EPOCH)
        };
        let goes_on = self.fault(|fault| fault.is_refusal_by(leader) && fault.span.contains(at.time));
        let is_next = self.stall.to_broker.is_none_or(|broker| Some(broker) == leader) || goes_on.is_some();
        let so_far = at.before.iter().rfind(refuses).filter(|_| goes_on.is_some());
        at.after
            .iter()
            .find(refuses)
            .filter(|_| {
                is_next
                    && at.before.iter().any(|step| {
                        refuses(&step) || matches!(at.doing, Doing::Waiting(_)) || step.step == StepKind::ToldLeader
                    })
            })
            .or(so_far)
    }

    fn refused(&self, refusal: &Step, at: &Moment<'_>) -> Why {
        let refusing = self.fault(|fault| fault.is_refusal_by(refusal.broker));
        let missed = self.fault(|fault| {
            fault.party() == Party::Cluster && fault.span.contains(at.time) && fault.broker() != refusal.broker
        });
        match (refusing, missed.filter(|_| has_error(refusal, ErrorCode::is_replication))) {
            (Some(fault), _) => Why { broker: refusal.broker, ..because(Refused, fault) },
            (None, Some(fault)) => because(FollowerDown, fault),
            (None, None) if has_error(refusal, ErrorCode::is_leadership) => {
                self.blaming(LeaderNotReady, refusal.broker, at.time)
            }
            (None, None) if self.stall.head.cause == Cause::Coordinator => self.blaming(Coordinator, None, at.time),
            (None, None) => self.blaming(Refused, None, at.time),
        }
    }

    /// The leader is not known to be in trouble, and the client has no request out.
    fn not_sending(&self, leader: Option<BrokerId>, at: &Moment<'_>) -> Reason {
        let (stall, time) = (self.stall, at.time);
        let failure = at.before.iter().rfind(|step| is_failure(step));
        let told = at.before.iter().rfind(|step| matches!(step.step, StepKind::ToldLeader | StepKind::ToldNoLeader));
        let leader_changed = self.terms.iter().any(|term| (stall.head.start.0..=time).contains(&term.first_seen.0));
        let was_wrong = stall.to_broker.map_or(
            failure.is_some_and(|step| {
                step.broker == leader && (step.error.is_none() || has_error(step, ErrorCode::is_leadership))
            }) && !leader_changed,
            |broker| Some(broker) != leader,
        );
        let was_ready = |since: &Step| {
            self.readiness_at(time)
                .is_some_and(|seen| (stall.head.start.0 + since.at_ms as i64..=time).contains(&seen.ready.0))
        };
        let is_fenced = |step: &Step| has_error(step, |error| error == ErrorCode::FENCED_LEADER_EPOCH);
        match failure {
            None if !leader_changed => HeldInClient,
            // Whoever it had been told of before, it could have asked again.
            Some(failure)
                if was_wrong
                    && told.is_none()
                    && has_error(failure, ErrorCode::is_leadership)
                    && self.went_on_without_asking() =>
            {
                StaleMetadata
            }
            _ if was_wrong => ElectionUnseen,
            // It has to dial again, and a capture does not show a lookup that fails.
            Some(failure) if self.is_captured && failure.broker == leader && failure.step == StepKind::Dropped => {
                RecoveryUnseen
            }
            Some(failure)
                if failure.broker == leader
                    && failure.step != StepKind::Dropped
                    && !is_fenced(failure)
                    && !was_ready(failure) =>
            {
                RecoveryUnseen
            }
            _ if at.before.iter().any(|step| step.step == StepKind::Rebalance) => Rebalance,
            _ if told.is_none_or(|told| told.broker != leader)
                && at.after.iter().any(|step| step.step == StepKind::ToldLeader) =>
            {
                StaleMetadata
            }
            _ => Backoff,
        }
    }

    /// Whether it was refused again and again by one broker, and the first that it then heard named another.
    fn went_on_without_asking(&self) -> bool {
        let steps = &self.stall.steps;
        let told = steps.iter().position(|step| matches!(step.step, StepKind::ToldLeader | StepKind::ToldNoLeader));
        let refusals = steps.iter().take(told.unwrap_or(steps.len())).filter(|step| step.step == StepKind::Refused);
        let mut times = refusals.map(|step| step.at_ms);
        times.next().zip(times.next_back()).is_some_and(|(first, last)| last - first >= SPREAD_MS as f64)
            && told
                .and_then(|index| steps.get(index))
                .is_none_or(|told| told.broker.is_some() && told.broker != self.stall.head.from_broker)
    }

    /// A client that waits for one partition may hold back the others, so no time is its own while a fault grips any.
    fn in_doubt(&self, why: Why, time: i64) -> Why {
        let grips = |fault: &Fault| match fault.kind() {
            FaultKind::LeaderMove
            | FaultKind::CoordinatorMove
            | FaultKind::BrokerRestart
            | FaultKind::StaleMetadata => false,
            _ => fault.span.contains(time) && fault.replaced_by.is_none_or(|replaced| time < replaced),
        };
        match self.fault(grips).filter(|_| why.reason.party() == Party::Client) {
            Some(fault) => because(HeldInClient, fault),
            None => why,
        }
    }

    fn term(&self, time: i64) -> Option<&LeaderTerm<Timestamp>> {
        self.terms.iter().rfind(|term| term.first_seen.0 <= time)
    }

    /// Until a later term is seen, the broker that the client used is the best word on who led.
    fn leader(&self, time: i64) -> Option<BrokerId> {
        self.term(time).map_or(self.stall.head.from_broker, |term| term.leader.id)
    }

    /// What a witness saw of the leader of that time.
    fn readiness_at(&self, time: i64) -> Option<Readiness> {
        let began = self.terms.last()?.first_seen;
        self.readiness.filter(|seen| began.0 <= time && began <= seen.ready)
    }

    /// The latest that is `chosen`.
    fn fault(&self, chosen: impl Fn(&Fault) -> bool) -> Option<&'a Fault> {
        self.faults.iter().copied().filter(|fault| chosen(fault)).max_by_key(|fault| (fault.span.start, fault.id))
    }

    /// With the fault that set the stall off: one that was felt at the broker that it began with, or else the nearest.
    fn blaming(&self, reason: Reason, broker: Option<BrokerId>, time: i64) -> Why {
        let (start, from) = (self.stall.head.start.0, self.stall.head.from_broker);
        let began = Span::new(start, time).widened(SPREAD_MS, SPREAD_MS);
        let is_own = |fault: &Fault| fault.felt.iter().any(|(broker, felt)| *broker == from && felt.overlaps(began));
        let distance = |fault: &&Fault| {
            ((fault.span.start - time).max(start - fault.span.end).max(0), (fault.span.start - start).abs())
        };
        let fault = self.fault(is_own).or_else(|| self.faults.iter().copied().min_by_key(distance));
        Why { reason, broker, fault_id: fault.map(|fault| fault.id) }
    }
}

/// The causes that no fault can be behind.
fn evident(cause: Cause) -> Option<Reason> {
    match cause {
        Cause::Stuck => Some(Stuck),
        Cause::OpenTransaction => Some(OpenTransaction),
        Cause::NotPolling => Some(NotPolling),
        _ => None,
    }
}

fn because(reason: Reason, fault: &Fault) -> Why {
    Why { reason, broker: fault.broker(), fault_id: Some(fault.id) }
}
