//! What happened in one stall, in the order in which it was learned. Its attempts, its steps and its phases are all
//! read from this one list.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use crate::event::{Phases, StepKind, share};
use crate::track::Time;
use crate::track::cluster::{Cluster, EndpointId};
use crate::track::time::millis;
use crate::wire::{BrokerId, ErrorCode};

/// Past each of these, the beginning and the latest are kept.
const MAX_ENTRIES: usize = 64;
const MAX_STEPS: usize = 24;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Detect,
    NoLeader,
    Discover,
    Backoff,
    Retry,
}

const PHASES: [Phase; 5] = [Phase::Detect, Phase::NoLeader, Phase::Discover, Phase::Backoff, Phase::Retry];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    Refused,
    /// Refused for the client's own old epoch, which says nothing against the broker.
    Fenced,
    Dropped,
    Ignored,
}

/// The broker that an entry is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Whom {
    Named(Option<BrokerId>),
    /// No Metadata had said whose address it is. One may have by the time the stall is reported.
    Unidentified(EndpointId),
}

impl Whom {
    pub const NOBODY: Self = Self::Named(None);

    pub fn at(endpoint: EndpointId, cluster: &Cluster) -> Self {
        cluster.brokers.id_of(endpoint).map_or(Self::Unidentified(endpoint), |broker| Self::Named(Some(broker)))
    }

    pub fn id(self, cluster: &Cluster) -> Option<BrokerId> {
        match self {
            Self::Named(broker) => broker,
            Self::Unidentified(endpoint) => cluster.brokers.id_of(endpoint),
        }
    }
}

/// Each `epoch` is the newest leader epoch that was known then.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Happened {
    /// `is_resend` if its batch had been sent before.
    Sent {
        number: u64,
        is_resend: bool,
    },
    Failed {
        number: u64,
        sent: Time,
        failure: Failure,
        error: Option<ErrorCode>,
        epoch: Option<i32>,
    },
    /// The broker let the client down with no request of this partition involved.
    Disrupted {
        failure: Failure,
        epoch: Option<i32>,
    },
    /// The client gave up on what was still out, and sent again.
    Superseded {
        epoch: Option<i32>,
    },
    /// What was out was answered by being sent on to a follower.
    Redirected,
    Step(StepKind),
    /// Only the phase changed.
    Nothing,
    /// The entries that made room, as the time that they spent in each phase.
    Forgotten(Box<[Duration; PHASES.len()]>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Entry {
    at: Time,
    whom: Whom,
    happened: Happened,
    /// From here on.
    phase: Phase,
}

pub type Step = (Time, StepKind, Whom, Option<ErrorCode>);

impl Entry {
    fn step(&self) -> Option<Step> {
        let (kind, error) = match self.happened {
            Happened::Sent { .. } => (StepKind::Sent, None),
            Happened::Failed { failure: Failure::Refused | Failure::Fenced, error, .. } => (StepKind::Refused, error),
            Happened::Failed { failure: Failure::Dropped, error, .. } => (StepKind::Dropped, error),
            Happened::Failed { failure: Failure::Ignored, error, .. } => (StepKind::ClientClosed, error),
            Happened::Disrupted { failure: Failure::Dropped, .. } => (StepKind::Unreachable, None),
            Happened::Step(kind) => (kind, None),
            Happened::Forgotten(_) => (StepKind::Omitted, None),
            Happened::Disrupted { .. } | Happened::Superseded { .. } | Happened::Redirected | Happened::Nothing => {
                return None;
            }
        };
        Some((self.at, kind, self.whom, error))
    }
}

/// One attempt, and how it went.
#[derive(Debug, Clone, Copy)]
pub struct Try {
    pub number: u64,
    pub broker: Option<BrokerId>,
    pub sent: Time,
    /// `None` while it is out.
    pub ended: Option<Time>,
    pub failure: Option<Failure>,
    pub is_resend: bool,
    pub epoch: Option<i32>,
}

impl Try {
    pub fn had_ended_by(&self, time: Time) -> bool {
        self.ended.is_some_and(|ended| ended <= time)
    }

    pub fn was_refused(&self) -> bool {
        matches!(self.failure, Some(Failure::Refused | Failure::Fenced))
    }
}

#[derive(Debug)]
pub struct History {
    /// The partitions that share a fate share these.
    entries: Arc<Vec<Entry>>,
    /// Those that are forgotten too.
    pub steps_taken: u32,
}

impl History {
    pub fn new(phase: Phase, at: Time) -> Self {
        // Room for a request and its refusal, which is all that most of a storm's stalls have.
        let mut entries = Vec::with_capacity(3);
        entries.push(Entry { at, whom: Whom::NOBODY, happened: Happened::Nothing, phase });
        Self { entries: entries.into(), steps_taken: 0 }
    }

    pub fn share_with(&mut self, other: &Self) {
        share(&mut self.entries, &other.entries);
    }

    pub fn note(&mut self, at: Time, whom: Whom, happened: Happened) {
        if self.entries.len() >= MAX_ENTRIES {
            self.forget_one();
        }
        let entry = Entry { at, whom, happened, phase: self.phase() };
        self.steps_taken += u32::from(entry.step().is_some());
        Arc::make_mut(&mut self.entries).push(entry);
    }

    pub fn enter(&mut self, phase: Phase, at: Time) {
        let is_with_last = match self.entries.as_slice() {
            [.., last] if last.phase == phase => return,
            [.., before, last] => last.at == at && last.phase == before.phase,
            [_] | [] => false,
        };
        if !is_with_last {
            self.note(at, Whom::NOBODY, Happened::Nothing);
        }
        Arc::make_mut(&mut self.entries).last_mut().into_iter().for_each(|last| last.phase = phase);
    }

    fn forget_one(&mut self) {
        let entries = Arc::make_mut(&mut self.entries);
        let gone = entries.remove(MAX_ENTRIES / 2 + 1);
        let Some([first, next]) = entries.get_mut(MAX_ENTRIES / 2..MAX_ENTRIES / 2 + 2) else { return };
        if !matches!(first.happened, Happened::Forgotten(_)) {
            let spent = PHASES.map(|phase| if phase == first.phase { gone.at.since(first.at) } else { Duration::ZERO });
            (first.whom, first.happened) = (Whom::NOBODY, Happened::Forgotten(spent.into()));
        }
        if let Happened::Forgotten(spent) = &mut first.happened {
            spent[gone.phase as usize] += next.at.since(first.at + spent.iter().sum());
        }
    }

    pub fn phase(&self) -> Phase {
        self.entries.last().map_or(Phase::Detect, |last| last.phase)
    }

    /// When it entered that.
    pub fn phase_began(&self) -> Time {
        self.turns().last().map_or(Time::ZERO, |(at, _)| *at)
    }

    /// Each change of phase, in order. Of those that are forgotten only the sums are right.
    fn turns(&self) -> SmallVec<[(Time, Phase); 8]> {
        let mut turns = SmallVec::<[(Time, Phase); 8]>::new();
        let mut turn = |at: Time, phase| match turns.last() {
            Some((_, current)) if *current == phase => {}
            last => turns.push((last.map_or(at, |(since, _)| at.max(*since)), phase)),
        };
        for entry in self.entries.iter() {
            let Happened::Forgotten(spent) = &entry.happened else {
                turn(entry.at, entry.phase);
                continue;
            };
            let mut at = entry.at;
            for (phase, length) in PHASES.into_iter().zip(**spent).filter(|(_, length)| !length.is_zero()) {
                turn(at, phase);
                at = at + length;
            }
        }
        turns
    }

    /// They add up to the time from `start` to `end`, which are settled late: by the next batch's age, or by the last
    /// attempt.
    pub fn phases(&self, start: Time, end: Time) -> Phases {
        let (turns, mut totals, mut from) = (self.turns(), [Duration::ZERO; PHASES.len()], start);
        for ((_, phase), until) in turns.iter().zip(turns.iter().skip(1).map(|(at, _)| *at).chain([end])) {
            let until = until.min(end).max(from);
            totals[*phase as usize] += until.since(from);
            from = until;
        }
        let [detect, no_leader, discover, backoff, retry] = totals.map(millis);
        Phases { detect, no_leader, discover, backoff, retry }
    }

    /// In the order of their times.
    pub fn steps(&self) -> Vec<Step> {
        let mut steps = Vec::from_iter(self.entries.iter().filter_map(Entry::step));
        steps.sort_by_key(|(at, ..)| *at);
        if let Some(&(at, ..)) = steps.get(MAX_STEPS / 2).filter(|_| steps.len() > MAX_STEPS) {
            let omitted = MAX_STEPS / 2..=steps.len() - MAX_STEPS / 2;
            steps.splice(omitted, [(at, StepKind::Omitted, Whom::NOBODY, None)]);
        }
        steps
    }

    pub fn attempts(&self) -> SmallVec<[Try; 8]> {
        let mut tries = SmallVec::<[Try; 8]>::new();
        for &Entry { at, whom, ref happened, .. } in self.entries.iter() {
            let broker = if let Whom::Named(broker) = whom { broker } else { None };
            let out = Try { number: 0, broker, sent: at, ended: None, failure: None, is_resend: false, epoch: None };
            let is_out = |attempt: &&mut Try| attempt.ended.is_none();
            match *happened {
                Happened::Sent { number, is_resend } => tries.push(Try { number, is_resend, ..out }),
                Happened::Failed { number, sent, failure, epoch, .. } => {
                    let failed = Try { number, sent, ended: Some(at), failure: Some(failure), epoch, ..out };
                    match tries.iter_mut().rfind(|attempt| attempt.number == number) {
                        Some(attempt) => *attempt = failed,
                        None => tries.push(failed),
                    }
                }
                Happened::Disrupted { failure, epoch } => {
                    let ended = (failure != Failure::Ignored).then_some(at);
                    tries.push(Try { ended, failure: Some(failure), epoch, ..out });
                }
                Happened::Superseded { epoch } => tries.iter_mut().filter(is_out).for_each(|attempt| {
                    *attempt = Try { ended: Some(at), failure: Some(Failure::Ignored), epoch, ..*attempt }
                }),
                Happened::Redirected => tries.iter_mut().filter(is_out).for_each(|attempt| attempt.ended = Some(at)),
                // What became of them is not known.
                Happened::Forgotten(_) => tries.retain(|attempt| attempt.ended.is_some()),
                Happened::Step(_) | Happened::Nothing => {}
            }
        }
        tries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_history_keeps_its_ends_and_the_exact_time_in_each_phase() {
        let at = |ms| Time::ZERO + Duration::from_millis(ms);
        let mut history = History::new(Phase::Detect, at(0));
        for number in 1..=500 {
            let (sent, failed) = (at(number * 100), at(number * 100 + 10));
            history.note(sent, Whom::NOBODY, Happened::Sent { number, is_resend: true });
            history.enter(Phase::Retry, sent);
            let refused = Happened::Failed { number, sent, failure: Failure::Refused, error: None, epoch: None };
            history.note(failed, Whom::NOBODY, refused);
            history.enter(Phase::NoLeader, failed);
        }
        let Phases { detect, no_leader, retry, .. } = history.phases(at(0), at(50_100));
        assert_eq!([detect, no_leader, retry], [100.0, 45_000.0, 5000.0]);
        let (steps, attempts) = (history.steps(), history.attempts());
        assert_eq!((steps.len(), steps[12].1, steps[23].0), (24, StepKind::Omitted, at(50_010)));
        assert!(attempts.iter().all(Try::was_refused) && attempts.last().unwrap().number == 500);
        assert_eq!((history.entries.len(), history.steps_taken, history.phase_began()), (64, 1000, at(50_010)));
    }
}
