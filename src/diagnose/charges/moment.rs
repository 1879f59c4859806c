//! What a client was doing at one moment of a stall, from the stall's steps alone.

use crate::event::{Stall, Step, StepKind};
use crate::wire::{BrokerId, ErrorCode};

#[derive(Clone, Copy, PartialEq)]
pub enum Doing {
    /// It has a request out, which is out for this many milliseconds in all.
    Waiting(f64),
    Connecting,
    NotSending,
    /// Its fetches are answered with nothing, while records wait at another broker.
    Starving,
    /// The steps are missing.
    Unknown,
}

/// How a stall stood at one time.
pub struct Moment<'a> {
    pub time: i64,
    pub doing: Doing,
    /// The broker that the client is using, or last heard that it should.
    pub target: Option<BrokerId>,
    pub before: &'a [Step],
    pub after: &'a [Step],
}

impl<'a> Moment<'a> {
    /// `offset` is in milliseconds since the stall's start.
    pub fn of(stall: &'a Stall, offset: f64) -> Self {
        let (before, after) = stall.steps.split_at(stall.steps.partition_point(|step| step.at_ms <= offset));
        let (mut doing, mut target, mut sent) = (Doing::NotSending, stall.head.from_broker, 0.0);
        for step in before {
            let (is_out, is_there) = (matches!(doing, Doing::Waiting(_)), step.broker == target);
            match step.step {
                StepKind::Sent if is_out && is_there => {}
                StepKind::Sent => (doing, target, sent) = (Doing::Waiting(0.0), step.broker, step.at_ms),
                StepKind::Dialled => (doing, target) = (Doing::Connecting, step.broker),
                StepKind::AnsweredEmpty => (doing, target) = (Doing::Starving, step.broker),
                StepKind::Omitted => doing = Doing::Unknown,
                StepKind::ToldLeader if !is_out => target = step.broker,
                StepKind::ToldLeader | StepKind::ToldNoLeader | StepKind::Rebalance | StepKind::HeldByClient => {}
                _ if is_out && !is_there => {}
                StepKind::Connected
                | StepKind::Refused
                | StepKind::Dropped
                | StepKind::ClientClosed
                | StepKind::Unreachable
                | StepKind::Acknowledged => doing = Doing::NotSending,
            }
        }
        if let Doing::Waiting(length) = &mut doing {
            let ends_it = |step: &&Step| match step.step {
                StepKind::Sent => step.broker != target,
                kind => {
                    kind == StepKind::Omitted
                        || (is_failure(step) || kind == StepKind::Acknowledged) && step.broker == target
                }
            };
            *length = after.iter().find(ends_it).map_or(stall.duration_ms, |step| step.at_ms) - sent;
        }
        Self { time: stall.head.start.0 + offset as i64, doing, target, before, after }
    }
}

pub fn is_failure(step: &Step) -> bool {
    matches!(step.step, StepKind::Refused | StepKind::Dropped | StepKind::Unreachable | StepKind::ClientClosed)
}

pub fn has_error(step: &Step, chosen: fn(ErrorCode) -> bool) -> bool {
    step.error.as_deref().and_then(ErrorCode::named).is_some_and(chosen)
}
