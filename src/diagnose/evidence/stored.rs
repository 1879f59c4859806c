//! Reads the exchanges of a log that has no `exchanges` events out of its stalls' steps.

use super::cluster_state::ClusterState;
use super::{ANSWERED_WITHIN_MS, Bytes, Clue, Evidence, Proof, Seen, Span};
use crate::event::{self, Activity, Name, Need, Outcome, Role, Stall, Step, StepKind, Timestamp};
use crate::wire::ErrorCode;

/// Such a log keeps this many of a stall's steps, and does not mark where it cut.
const STEPS_KEPT: usize = 24;

impl Evidence {
    /// Such a log has no acks, so each write is taken to need followers.
    pub fn stored_activity(&mut self, activity: &Activity, time: Timestamp) {
        let earliest = Span::new(time.0 - ANSWERED_WITHIN_MS, time.0 - ANSWERED_WITHIN_MS);
        activity.writes_served_by.iter().for_each(|broker| self.prove(Some(*broker), Proof::Wrote, earliest));
    }

    pub fn stored_stall(&mut self, instance: &Name, stall: &Stall, cluster: &ClusterState) {
        let (head, steps) = (&stall.head, &stall.steps);
        let at = |step: &Step| head.start.0 + step.at_ms as i64;
        let need = match (head.is_wait(), head.role) {
            (true, _) => Need::Coordinator,
            (false, Role::Produce) => Need::Followers,
            (false, Role::Fetch) => Need::Process,
        };
        let nameless = head
            .from_address
            .as_ref()
            .filter(|_| head.from_broker.is_none())
            .and_then(|address| self.identify(address, stall.head.start.0, cluster));
        let clue = |seen, step: &Step, span| Clue {
            instance: Some(instance.clone()),
            error: step.error.as_deref().and_then(ErrorCode::named),
            ..Clue::new(seen, step.broker.or(nameless), span)
        };
        let silence = |sent: &Step, until| Clue {
            followers: cluster.needed_by(sent.broker, need),
            ..clue(Seen::Silence(need, Bytes::Unrecorded), sent, Span::new(at(sent), until))
        };
        let mut out: Option<&Step> = None;
        for (index, step) in steps.iter().enumerate().filter(|_| !stall.is_self_inflicted()) {
            out.take_if(|_| steps.len() >= STEPS_KEPT && index == STEPS_KEPT / 2);
            let now = Span::new(at(step), at(step));
            let seen = match step.step {
                StepKind::Sent => {
                    out = out.filter(|sent| sent.broker == step.broker).or(Some(step));
                    continue;
                }
                StepKind::Refused if head.is_denied() || step.error.is_none() => None,
                StepKind::Refused if head.is_wait() => Some(Seen::CoordinatorRefusal),
                StepKind::Refused => Some(Seen::Refusal),
                StepKind::Dropped => Some(Seen::Dropped),
                StepKind::Acknowledged | StepKind::ClientClosed => None,
                _ => continue,
            };
            if let Some(sent) = out.take_if(|sent| sent.broker == step.broker) {
                self.note(silence(sent, now.end));
            }
            if matches!(step.step, StepKind::Acknowledged | StepKind::Refused) {
                self.prove(step.broker.or(nameless), Proof::Answered, now);
            }
            if (step.step, need) == (StepKind::Acknowledged, Need::Followers) {
                self.prove(step.broker.or(nameless), Proof::Wrote, now);
            }
            seen.into_iter().for_each(|seen| self.note(clue(seen, step, now)));
        }
        if let Some(sent) = out.filter(|_| stall.outcome == Outcome::Open && head.cause == event::Cause::Slow) {
            self.note(silence(sent, stall.end().0));
        }
    }
}
