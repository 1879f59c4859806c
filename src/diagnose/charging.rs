//! Cuts one stall into slices, each with its reason and the fault that set it off. It is a pure function
//! of the stall's steps and the cluster's history, so it serves open stalls and merged logs alike.

use smallvec::SmallVec;

use super::ClientKey;
use super::cluster_state::{ClusterState, Readiness};
use super::faults::{ClueKind, Clues, Fault, FaultKind, Span};
use crate::cluster::LeaderTerm;
use crate::event::Reason::{self, *};
use crate::event::{Cause, Outcome, ResourceKind, Role, Slice, Slices, Stall, Step, StepKind, Timestamp, Why};
use crate::wire::BrokerId;

const NANOS_PER_MILLI: i64 = 1_000_000;
/// A request that is out for longer is being kept waiting, and one that is out for that is being ignored.
const SLOW_MS: f64 = 100.0;
const IGNORED_MS: f64 = 950.0;
/// A fault this close to a stall can have set it off.
const NEAR_MS: i64 = 3000;

pub struct Scene<'a, F> {
    pub cluster: &'a ClusterState,
    pub clues: &'a Clues,
    pub faults: F,
}

impl<'a, F: Iterator<Item = &'a Fault> + Clone> Scene<'a, F> {
    pub fn slices(&self, client: &ClientKey, stall: &Stall) -> Slices {
        let (span, start) = (stall.nanos(), stall.head.start.0);
        let around = Span::new(start, stall.end().0).widened(NEAR_MS, NEAR_MS);
        let concerns = |fault: &&Fault| {
            fault.span.overlaps(around)
                && (!matches!(fault.kind, FaultKind::NetworkPath | FaultKind::Throttling)
                    || fault.client.as_ref().is_none_or(|only| only == client))
        };
        let partition = stall.head.place().and_then(|place| self.cluster.partitions.get(&place));
        let charging = Charging {
            client,
            stall,
            clues: self.clues,
            terms: partition.map_or(&[], |partition| &partition.terms),
            last_refusal: partition.map_or(0, |partition| partition.last_refusal.0),
            readiness: partition.and_then(|partition| partition.readiness),
            faults: self.faults.clone().filter(concerns).map(|fault| -> &Fault { fault }).collect(),
        };
        let terms = charging.terms.iter().flat_map(|term| [term.first_seen.0, term.last_seen.0]);
        let faults =
            charging.faults.iter().flat_map(|fault| [fault.span.start, fault.span.end, fault.unreplaced_until]);
        let readiness = charging
            .readiness
            .into_iter()
            .flat_map(|seen| seen.refused.into_iter().chain([seen.ready]))
            .map(|time| time.0);
        let moments =
            terms.chain(faults).chain(readiness).chain([charging.last_refusal]).map(|millis| Timestamp(millis).nanos());
        let offsets = stall
            .steps
            .iter()
            .map(|step| step.at_ms)
            .chain([stall.blame_ms.cluster])
            .map(|millis| span.start.saturating_add(nanos(millis)));
        let mut edges: SmallVec<[i64; 32]> =
            moments.chain(offsets).filter(|edge| span.contains(edge)).chain([span.start, span.end]).collect();
        edges.sort_unstable();
        edges.dedup();
        let mut slices = Slices::default();
        for (from, to) in edges.iter().zip(edges.iter().skip(1)) {
            let offset = (from - span.start + (to - from) / 2) as f64 / NANOS_PER_MILLI as f64;
            slices.push(Slice { start: *from, end: *to, why: charging.why(offset) });
        }
        slices
    }
}

fn nanos(millis: f64) -> i64 {
    (millis * NANOS_PER_MILLI as f64).round() as i64
}

struct Charging<'a> {
    client: &'a ClientKey,
    stall: &'a Stall,
    clues: &'a Clues,
    terms: &'a [LeaderTerm<Timestamp>],
    last_refusal: i64,
    readiness: Option<Readiness>,
    faults: SmallVec<[&'a Fault; 4]>,
}

/// A request that is out: to whom, and for how long in all.
struct Out {
    broker: Option<BrokerId>,
    length_ms: f64,
}

impl<'a> Charging<'a> {
    /// `offset` is in milliseconds since the stall's start.
    fn why(&self, offset: f64) -> Why {
        let (stall, time) = (self.stall, self.stall.head.start.0 + offset as i64);
        let from = stall.head.from_broker;
        let on_path =
            |fault: &Fault| fault.kind == FaultKind::NetworkPath && fault.broker == from && fault.span.contains(time);
        if stall.is_self_inflicted() {
            Why { reason: NotReading, broker: from, fault_id: None }
        } else if let Some(fault) = self.fault(|fault| fault.kind == FaultKind::Proxy && fault.span.contains(time)) {
            because(ProxyRefusing, fault)
        } else if let Some(fault) = self.fault(on_path) {
            because(ConnectionHung, fault)
        } else if let Some(fault) = self.fault(|fault| {
            fault.kind == FaultKind::Throttling && fault.broker == from && fault.span.widened(1000, 1000).contains(time)
        }) {
            because(Throttled, fault)
        } else if stall.head.is_wait()
            || matches!(stall.head.cause, Cause::Stuck | Cause::Coordinator | Cause::Refused)
            || self.is_denied()
        {
            self.of_wait(offset, time)
        } else {
            self.of_partition(offset, time)
        }
    }

    fn is_denied(&self) -> bool {
        self.stall.head.cause == Cause::NoLeader
            && self.stall.head.error.as_deref() == Some("UNKNOWN_TOPIC_OR_PARTITION")
    }

    fn is_open(&self) -> bool {
        self.stall.outcome == Outcome::Open && self.stall.blame_ms.unknown == self.stall.duration_ms
    }

    fn of_wait(&self, offset: f64, time: i64) -> Why {
        let (stall, head) = (self.stall, &self.stall.head);
        let failing = self.is_open() || offset < stall.blame_ms.cluster;
        let reason = match (head.resource, head.cause) {
            (_, Cause::Stuck) => Stuck,
            (Some(ResourceKind::Topic), _) if self.is_denied() => NoSuchTopic,
            _ if !failing => RecoveryUnseen,
            (_, Cause::Refused) => Refused,
            (None, Cause::NoLeader) => TopicDenied,
            (Some(ResourceKind::Topic | ResourceKind::Broker), Cause::NoLeader) => LeaderDown,
            (Some(ResourceKind::Topic | ResourceKind::Broker), _) => SlowAnswer,
            _ => Coordinator,
        };
        let broker = stall.failing_broker();
        let own_kind = match reason {
            Refused => FaultKind::BrokerRefusing,
            TopicDenied => FaultKind::StaleMetadata,
            _ => FaultKind::CoordinatorMove,
        };
        let fault = self
            .unelected(time)
            .or_else(|| self.absence(head.from_broker, time))
            .or_else(|| self.fault(|fault| fault.kind == own_kind))
            .or_else(|| self.origin(time));
        let fault = fault.filter(|_| !matches!(reason, Stuck | NoSuchTopic));
        // A coordinator that is up waits for the same followers and leaders as everybody else.
        Why {
            reason,
            broker: fault.filter(|fault| fault.kind.is_absence()).map_or(broker, |fault| fault.broker),
            fault_id: fault.map(|fault| fault.id),
        }
    }

    fn of_partition(&self, offset: f64, time: i64) -> Why {
        let (stall, out) = (self.stall, self.out(offset));
        let term = self.terms.iter().rfind(|term| term.first_seen.0 <= time);
        // Until a later term is seen, the broker that the client used is the best word on who led.
        let leader = term.map_or(stall.head.from_broker, |term| term.leader.id);
        if let (Some(term), None) = (term, leader) {
            let fault = self
                .fault(|fault| matches!(fault.kind, FaultKind::OfflinePartition | FaultKind::NoElection))
                .or_else(|| self.origin(time));
            let seen = time < term.last_seen.0
                || offset < stall.blame_ms.cluster
                || (self.is_open() && self.terms.last().is_some_and(|last| last.leader.id.is_none()));
            return blaming(if seen { LeaderDown } else { ElectionUnseen }, fault, stall.head.from_broker);
        }
        if let Some(gone) =
            self.absence(leader, time).filter(|fault| fault.kind != FaultKind::BrokerRestart || out.is_none())
        {
            let never_replaced = gone.successors_seen.is_none() && (stall.to_broker == gone.broker || self.is_open());
            let seen = time < gone.unreplaced_until
                || term.is_some_and(|term| time < term.last_seen.0)
                || never_replaced
                || (offset < stall.blame_ms.cluster && stall.outcome != Outcome::Slow);
            return Why {
                broker: gone.broker,
                ..because(if seen { LeaderDown } else { ElectionUnseen }, self.unelected(time).unwrap_or(gone))
            };
        }
        match out {
            Some(out)
                if out.broker != leader
                    && out.broker.is_some()
                    && out.length_ms >= IGNORED_MS
                    && (stall.to_broker != out.broker || self.absence(out.broker, time).is_some()) =>
            {
                blaming(RequestTimeout, self.origin(time), out.broker)
            }
            Some(out) if out.length_ms >= SLOW_MS => self.kept_waiting(out.broker, time),
            _ if self.refuses_again(leader, offset, time) => self.refused(leader, offset, time),
            _ if self.readiness_at(time).is_some_and(|seen| seen.refused > Some(Timestamp(time))) => {
                blaming(LeaderNotReady, self.origin(time), leader)
            }
            Some(out) => blaming(InFlight, self.origin(time), out.broker),
            None => self.not_sending(leader, offset, time),
        }
    }

    /// What a witness saw of the leader of that time.
    fn readiness_at(&self, time: i64) -> Option<Readiness> {
        let began = self.terms.last()?.first_seen;
        self.readiness.filter(|seen| began.0 <= time && began <= seen.ready)
    }

    /// A broker has a request and is not answering it, or a connection to it is full of such.
    fn kept_waiting(&self, broker: Option<BrokerId>, time: i64) -> Why {
        let writes = self.stall.head.role == Role::Produce;
        let follower = self.unelected(time).or_else(|| {
            self.fault(|fault| {
                writes
                    && fault.kind.is_absence()
                    && fault.kind != FaultKind::BrokerRestart
                    && fault.broker != broker
                    && fault.grip().contains(time)
                    && fault.successors_seen.is_none_or(|seen| time < seen + 300)
            })
        });
        let slow = self.fault(|fault| fault.kind == FaultKind::BrokerSlow && fault.span.contains(time));
        let catching_up =
            || self.fault(|fault| writes && slow.is_none() && fault.broker != broker && fault.is_catching_up(time));
        if let Some(fault) = follower.or_else(catching_up) {
            return because(FollowerDown, fault);
        }
        let fault = slow.or_else(|| self.origin(time));
        let is_new_leader = fault.is_some_and(|fault| fault.kind != FaultKind::BrokerSlow && fault.span.start <= time);
        Why {
            reason: if is_new_leader { LeaderNotReady } else { SlowAnswer },
            broker,
            fault_id: fault.map(|fault| fault.id),
        }
    }

    /// Whether the broker that serves in the end has a refusal still to give.
    fn refuses_again(&self, leader: Option<BrokerId>, offset: f64, time: i64) -> bool {
        let serves = self.stall.to_broker.is_none_or(|broker| Some(broker) == leader);
        let refuses = |step: &Step| {
            step.step == StepKind::Refused
                && step.broker == leader
                && step.error.as_deref() != Some("FENCED_LEADER_EPOCH")
        };
        serves
            && (self.stall.steps.iter().any(|step| step.at_ms > offset && refuses(step))
                || (self.is_open() && time < self.last_refusal))
    }

    fn refused(&self, broker: Option<BrokerId>, offset: f64, time: i64) -> Why {
        let error =
            self.stall.steps.iter().filter(|step| step.at_ms > offset).find_map(|step| step.error.as_deref()).or(self
                .stall
                .head
                .error
                .as_deref());
        let lacks_replicas = error.is_some_and(|error| error.starts_with("NOT_ENOUGH") || error == "REQUEST_TIMED_OUT");
        if let Some(fault) = self
            .unelected(time)
            .or_else(|| self.fault(|fault| lacks_replicas && fault.kind.is_absence() && fault.span.contains(time)))
        {
            return because(FollowerDown, fault);
        }
        match self.fault(|fault| (fault.kind, fault.broker) == (FaultKind::BrokerRefusing, broker)) {
            Some(fault) => because(Refused, fault),
            None => Why {
                broker,
                ..blaming(if lacks_replicas { Refused } else { LeaderNotReady }, self.origin(time), broker)
            },
        }
    }

    /// The leader is up, and the client has no request out.
    fn not_sending(&self, leader: Option<BrokerId>, offset: f64, time: i64) -> Why {
        let (stall, origin) = (self.stall, self.origin(time));
        let (before, after) = stall.steps.split_at(stall.steps.partition_point(|step| step.at_ms <= offset));
        let is_failure = |step: &&Step| {
            matches!(step.step, StepKind::Refused | StepKind::Dropped | StepKind::Unreachable | StepKind::ClientClosed)
        };
        let (failure, told) = (
            before.iter().rfind(is_failure),
            before.iter().rfind(|step| matches!(step.step, StepKind::ToldLeader | StepKind::ToldNoLeader)),
        );
        let knows_leader = told.map_or(stall.head.from_broker, |told| told.broker) == leader;
        if knows_leader && stall.head.role == Role::Produce && self.holds_its_writes(leader, time) {
            return self.kept_waiting(leader, time);
        }
        let leader_changed = self.terms.iter().any(|term| (stall.head.start.0..=time).contains(&term.first_seen.0));
        let was_wrong = stall.to_broker.is_some_and(|broker| Some(broker) != leader)
            || (stall.to_broker.is_none() && failure.is_some_and(|step| step.broker == leader) && !leader_changed);
        let reason = match failure {
            None if !leader_changed && !stall.steps.is_empty() => HeldInClient,
            // Whoever it had been told of before, it could have asked again.
            Some(failure)
                if was_wrong
                    && told.is_none()
                    && failure.step == StepKind::Refused
                    && self.went_on_without_asking() =>
            {
                StaleMetadata
            }
            _ if was_wrong && offset < stall.blame_ms.cluster => LeaderDown,
            _ if was_wrong || (stall.steps.is_empty() && !leader_changed) => ElectionUnseen,
            Some(failure)
                if failure.step == StepKind::Refused
                    && failure.broker == leader
                    && failure.error.as_deref() != Some("FENCED_LEADER_EPOCH")
                    && !self.readiness_at(time).is_some_and(|seen| {
                        (stall.head.start.0 + failure.at_ms as i64..=time).contains(&seen.ready.0)
                    }) =>
            {
                RecoveryUnseen
            }
            _ if before.iter().any(|step| step.step == StepKind::Rebalance) => Rebalance,
            _ if told.is_none_or(|told| told.broker != leader)
                && after.iter().any(|step| step.step == StepKind::ToldLeader) =>
            {
                StaleMetadata
            }
            _ => Backoff,
        };
        blaming(reason, origin, stall.head.from_broker)
    }

    /// Another client's quota or dead connection holds up nothing of this one's.
    fn holds_its_writes(&self, leader: Option<BrokerId>, time: i64) -> bool {
        let now = Span::new(time, time);
        let is_throttling = self.clues.any(leader, &[ClueKind::Throttled], now.widened(NEAR_MS, NEAR_MS));
        let mut late = self.clues.about(leader, &[ClueKind::LateWrite, ClueKind::LostWrite], now);
        late.any(|clue| if clue.several_clients { !is_throttling } else { clue.client.as_ref() == Some(self.client) })
    }

    /// Whether it was refused again and again by one broker, and the first that it then heard named another.
    fn went_on_without_asking(&self) -> bool {
        let steps = &self.stall.steps;
        let told = steps.iter().position(|step| matches!(step.step, StepKind::ToldLeader | StepKind::ToldNoLeader));
        let refusals = steps.iter().take(told.unwrap_or(steps.len())).filter(|step| step.step == StepKind::Refused);
        let times = refusals.map(|step| step.at_ms);
        let for_long =
            times.clone().next_back().zip(times.clone().next()).is_some_and(|(last, first)| last - first >= IGNORED_MS);
        for_long
            && told
                .and_then(|index| steps.get(index))
                .is_none_or(|told| told.broker.is_some() && told.broker != self.stall.head.from_broker)
    }

    fn out(&self, offset: f64) -> Option<Out> {
        let (stall, mut out): (_, Option<&Step>) = (self.stall, None);
        for step in stall
            .steps
            .iter()
            .filter(|step| !matches!(step.step, StepKind::ToldLeader | StepKind::ToldNoLeader | StepKind::Rebalance))
        {
            let ended = out.take_if(|sent| (sent.broker == step.broker) != (step.step == StepKind::Sent));
            match ended {
                Some(sent) if (sent.at_ms..step.at_ms).contains(&offset) => {
                    return Some(Out { broker: sent.broker, length_ms: step.at_ms - sent.at_ms });
                }
                _ if step.step == StepKind::Sent => out = out.or(Some(step)),
                _ => {}
            }
        }
        // An open stall's steps end where it was announced, so only one that is slow is known to have a request out.
        let still_out = stall.outcome == Outcome::Open
            && (!self.is_open() || (stall.head.cause == Cause::Slow && stall.head.error.is_none()));
        let sent = out
            .map(|sent| (sent.broker, sent.at_ms))
            .or((stall.steps.is_empty() && stall.head.cause == Cause::Slow).then_some((stall.head.from_broker, 0.0)));
        sent.filter(|(_, at)| *at <= offset && (still_out || stall.steps.is_empty()))
            .map(|(broker, at)| Out { broker, length_ms: stall.duration_ms - at })
    }

    /// The latest that is `chosen`.
    fn fault(&self, chosen: impl Fn(&Fault) -> bool) -> Option<&'a Fault> {
        self.faults.iter().copied().filter(|fault| chosen(fault)).max_by_key(|fault| fault.span.start)
    }

    fn absence(&self, broker: Option<BrokerId>, time: i64) -> Option<&'a Fault> {
        self.fault(|fault| {
            fault.kind.is_absence()
                && fault.broker == broker
                && broker.is_some()
                && fault.span.widened(300, 0).contains(time)
        })
    }

    fn unelected(&self, time: i64) -> Option<&'a Fault> {
        self.fault(|fault| fault.kind == FaultKind::NoElection && fault.span.contains(time))
    }

    /// The fault that set the stall off: one of the broker that it began with, or else the nearest.
    fn origin(&self, time: i64) -> Option<&'a Fault> {
        let (start, from) = (self.stall.head.start.0, self.stall.head.from_broker);
        let began = Span::new(start, time.max(start));
        let own = |fault: &Fault| {
            fault.broker == from
                && if fault.kind.is_absence() {
                    fault.grip().overlaps(began)
                } else {
                    fault.span.widened(300, 300).overlaps(began)
                }
        };
        let nearest = || {
            self.faults.iter().copied().min_by_key(|fault| {
                ((fault.span.start - time).max(start - fault.grip_until).max(0), (fault.span.start - start).abs())
            })
        };
        self.fault(own).or_else(nearest)
    }
}

fn blaming(reason: Reason, fault: Option<&Fault>, broker: Option<BrokerId>) -> Why {
    Why { reason, broker: broker.or(fault.and_then(|fault| fault.broker)), fault_id: fault.map(|fault| fault.id) }
}

fn because(reason: Reason, fault: &Fault) -> Why {
    Why { reason, broker: fault.broker, fault_id: Some(fault.id) }
}
