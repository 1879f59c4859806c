//! How stalls begin and end, in either role.

use std::time::Duration;

use super::Client;
use super::side::Slot;
use crate::event::{self, Body, Bound, Cause, Evidence, Outcome, Role, SignKind, StallDismissed};
use crate::track::context::Context;
use crate::track::stall::{Ending, Failure, Sent, Stall, Standing, Subject};
use crate::track::topics::PartitionKey;
use crate::track::{EndpointId, Time};
use crate::wire::{Answer, ErrorCode, Payload};

/// How long a recovered stall's event waits for the batches that queued up behind it.
const BACKLOG_WAIT: Duration = Duration::from_millis(250);
/// A batch that waited this much longer than usual before it was first sent was already delayed.
pub const UNUSUAL_WAIT: Duration = Duration::from_millis(10);

/// A finished stall whose backlog is still being counted.
pub struct Settling {
    pub event: event::Stall,
    start: Time,
    pub end: Time,
}

impl Client {
    /// `None` if the limit of open stalls is reached.
    pub(super) fn new_stall(
        &mut self,
        role: Role,
        key: PartitionKey,
        cause: Cause,
        from: Option<EndpointId>,
        start: Time,
        cx: &Context<'_>,
    ) -> Option<Stall> {
        let id = || cx.tracker.next_stall_id.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let start = start.max(self.side(role).settled(key));
        cx.tracker.stall_budget.claim(cx.stamp()).then(|| Stall::suspect(id(), key, cause, from, start))
    }

    /// The stall that a request in trouble belongs to, begun with it if there is none.
    pub(super) fn stall_for(
        &mut self,
        role: Role,
        key: PartitionKey,
        sent: Sent,
        payload: Payload,
        start: Time,
        cx: &mut Context<'_>,
    ) -> Option<Stall> {
        match self.side(role).take(key, payload) {
            Some(stall) if stall.payload.is_some() && stall.standing != Standing::Dormant => return Some(stall),
            Some(superseded) => self.dismiss(superseded, cx),
            None => {}
        }
        // A thawed broker goes on refusing its backlog after the client has moved to the new leader.
        // Under a shared id, though, the success may have been another process's.
        let shared = self.side(role).is_shared(cx.now);
        let recovered_elsewhere =
            |slot: &Slot| !shared && slot.endpoint != sent.endpoint && slot.last_success > sent.at;
        if self.side(role).slots.get(&key).is_some_and(recovered_elsewhere) {
            return None;
        }
        let mut stall = self.new_stall(role, key, Cause::Slow, Some(sent.endpoint), start, cx)?;
        stall.begin_with(sent, payload, cx.cluster());
        if stall.start > start || self.waited_unusually(payload, sent, cx).is_some() {
            stall.bound = Bound::Lower;
        }
        let told_meanwhile = self.refreshed.get(&key.topic).copied().filter(|at| *at >= sent.at);
        if let (Some(at), Some(partition)) = (told_meanwhile, cx.cluster().partitions.get(&key))
            && partition.leader_since() <= at
        {
            let leader = partition.leader();
            stall.told(leader, cx.cluster(), at);
        }
        Some(stall)
    }

    /// When the batch was begun, if it then waited in the client for longer than its batches do.
    pub(super) fn waited_unusually(&self, payload: Payload, sent: Sent, cx: &Context<'_>) -> Option<Time> {
        let Payload::Batch(batch) = payload else { return None };
        let begun = cx.tracker.time_of(batch.base_timestamp);
        (sent.at.since(begun) > self.habits.usual_age()? + UNUSUAL_WAIT).then_some(begun)
    }

    /// `cause` replaces the cause of a stall that was so far only slow.
    pub(super) fn confirm(&mut self, stall: &mut Stall, cause: Cause, now: Time) {
        if stall.cause == Cause::Slow {
            stall.cause = cause;
        }
        stall.standing = Standing::Confirmed;
        self.last_trouble = now;
    }

    /// A partition of a request was answered with an error.
    pub(super) fn refused(
        &mut self,
        role: Role,
        key: PartitionKey,
        sent: Sent,
        payload: Payload,
        answer: &Answer,
        cx: &mut Context<'_>,
    ) {
        let (error, now) = (answer.error, cx.now);
        let stall = if error.is_leadership() || error.is_replication() {
            self.stall_for(role, key, sent, payload, if role == Role::Fetch { now } else { sent.at }, cx)
        } else {
            self.side(role).take(key, payload)
        };
        let Some(mut stall) = stall else { return };
        if stall.payload.is_none() || stall.standing == Standing::Dormant {
            return self.dismiss(stall, cx);
        }
        self.check_for_stale_client(&stall, sent, error, cx);
        self.confirm(&mut stall, if error.is_leadership() { Cause::LeadershipError } else { Cause::Slow }, now);
        let failure = if error == ErrorCode::FENCED_LEADER_EPOCH { Failure::Fenced } else { Failure::Refused };
        stall.failed(sent, failure, Some(error), answer.leader, cx.cluster(), now);
        if error.is_retried() {
            stall.error.get_or_insert(error);
            self.side(role).put(stall);
        } else {
            stall.error = Some(error);
            self.close(role, stall, Outcome::Failed, now, None, cx);
        }
    }

    fn check_for_stale_client(&self, stall: &Stall, sent: Sent, error: ErrorCode, cx: &mut Context<'_>) {
        let (patience, broker) = (cx.tracker.settings.stale_client_after, cx.cluster().brokers.id_of(sent.endpoint));
        let (kind, detail) = match stall.told {
            _ if !error.is_leadership() => return,
            None if sent.at.since(stall.start) >= patience => (
                SignKind::NeverRefreshed,
                format!(
                    "refused for {:.1} s without once learning who leads",
                    sent.at.since(stall.start).as_secs_f64()
                ),
            ),
            Some((leader, since)) if sent.at.since(since) >= patience => match (leader.id, broker) {
                (Some(new), Some(old)) if new != old => (
                    SignKind::OldLeaderUsed,
                    format!(
                        "still sent to broker {old} {:.1} s after it was told of broker {new}",
                        sent.at.since(since).as_secs_f64()
                    ),
                ),
                _ => return,
            },
            _ => return,
        };
        self.sign(kind, broker, stall.key, detail, cx);
    }

    pub(super) fn sign(
        &self,
        kind: SignKind,
        broker: Option<crate::wire::BrokerId>,
        key: PartitionKey,
        detail: String,
        cx: &Context<'_>,
    ) {
        cx.stamp().sign(kind, Some(&self.name), broker, |sign| {
            (sign.topic, sign.partition, sign.detail) =
                (Some(cx.tracker.topics.name(key.topic)), Some(key.partition), detail);
        });
    }

    pub(super) fn dismiss(&mut self, stall: Stall, cx: &Context<'_>) {
        cx.tracker.stall_budget.release(1);
        if stall.announced.is_some() {
            cx.stamp().emit(Body::StallDismissed(StallDismissed { stall_id: stall.id }));
        }
    }

    pub(super) fn ending(
        &self,
        role: Role,
        stall: &Stall,
        outcome: Outcome,
        at: Time,
        served_by: Option<EndpointId>,
    ) -> Ending {
        // A batch's age includes its lingering, which it would have done anyway.
        let linger = if stall.evidence == Evidence::BatchAge { self.habits.median_age() } else { Duration::ZERO };
        let baseline = self.habits.baseline().filter(|_| role == Role::Produce).map(|baseline| baseline + linger);
        Ending { outcome, at, served_by, baseline }
    }

    pub(super) fn close(
        &mut self,
        role: Role,
        stall: Stall,
        outcome: Outcome,
        at: Time,
        served_by: Option<EndpointId>,
        cx: &mut Context<'_>,
    ) {
        if outcome != Outcome::Abandoned {
            self.last_trouble = cx.now;
        }
        let ending = self.ending(role, &stall, outcome, at, served_by);
        self.write_up(role, stall, &ending, cx);
    }

    pub(super) fn write_up(&mut self, role: Role, mut stall: Stall, ending: &Ending, cx: &mut Context<'_>) {
        cx.tracker.stall_budget.release(1);
        if self.side(role).is_shared(cx.now) && stall.producer().is_none() && ending.outcome != Outcome::Slow {
            stall.bound = Bound::Estimate;
        }
        let end = ending.at.max(stall.start);
        let event = stall.report(Subject { client: &self.name, role }, ending, cx);
        self.side(role).bill(&event, end.since(stall.start));
        let settling = Settling { event, start: stall.start, end };
        let backlog_follows = role == Role::Produce && ending.served_by.is_some() && cx.now.since(end) < BACKLOG_WAIT;
        let ready = if backlog_follows { self.settling.insert(stall.key, settling) } else { Some(settling) };
        ready.into_iter().for_each(|settling| self.emit_stall(settling, cx));
    }

    pub(super) fn release_settled(&mut self, force: bool, cx: &Context<'_>) {
        let mut ready: Vec<Settling> = self
            .settling
            .extract_if(|_, settling| force || cx.now.since(settling.end) >= BACKLOG_WAIT)
            .map(|(_, settling)| settling)
            .collect();
        ready.sort_unstable_by_key(|settling| settling.event.head.stall_id);
        ready.into_iter().for_each(|settling| self.emit_stall(settling, cx));
    }

    /// The blame of overlapping stalls depends on their order, so it is added in that of the events.
    fn emit_stall(&mut self, Settling { event, start, end }: Settling, cx: &Context<'_>) {
        let figures = &mut self.side(event.head.role).figures;
        figures.records_delayed += event.records_delayed.unwrap_or(0);
        if event.is_billed() {
            figures.stalled.add(start.nanos()..end.nanos(), &event.blame_ms);
        }
        cx.stamp().emit_at(end, Body::Stall(Box::new(event)));
    }
}
