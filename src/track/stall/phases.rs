//! Which state a stall was in when. Time accumulates in the current state, so the phases are never
//! negative and add up to the duration.

use std::time::Duration;

use crate::event::Phases;
use crate::track::Time;
use crate::track::time::millis;

/// Past this, the oldest transitions are added up and dropped.
const MAX_TRANSITIONS: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Detect,
    NoLeader,
    Discover,
    Backoff,
    Retry,
}

/// Keeps transitions rather than totals, because a stall's start and end are settled late: by the
/// next batch's age, or by its last attempt.
#[derive(Debug)]
pub struct PhaseLog {
    folded: [Duration; 5],
    transitions: Vec<(Time, Phase)>,
}

impl PhaseLog {
    pub fn new(phase: Phase, at: Time) -> Self {
        Self { folded: [Duration::ZERO; 5], transitions: vec![(at, phase)] }
    }

    pub fn current(&self) -> (Time, Phase) {
        self.transitions.last().copied().unwrap_or((Time::ZERO, Phase::Detect))
    }

    /// `settled` is the stretch that will lie inside the stall however it ends.
    pub fn enter(&mut self, phase: Phase, at: Time, settled: std::ops::Range<Time>) {
        let (since, current) = self.current();
        if phase == current {
            return;
        }
        if self.transitions.len() >= MAX_TRANSITIONS {
            match self.transitions.first_chunk() {
                Some(&[(from, oldest), (to, _)]) if to <= settled.end => {
                    let unfolded_from = if self.folded.iter().all(Duration::is_zero) { settled.start } else { from };
                    self.folded[oldest as usize] += to.since(unfolded_from);
                    self.transitions.remove(0);
                }
                _ => drop(self.transitions.pop()),
            }
        }
        self.transitions.push((at.max(since), phase));
    }

    pub fn totals(&self, start: Time, end: Time) -> Phases {
        let mut totals = self.folded;
        let mut from = start + totals.iter().sum();
        let ends = self.transitions.iter().skip(1).map(|(at, _)| *at).chain([end]);
        for ((_, phase), until) in self.transitions.iter().zip(ends) {
            let until = until.min(end).max(from);
            totals[*phase as usize] += until.since(from);
            from = until;
        }
        let [detect, no_leader, discover, backoff, retry] = totals.map(millis);
        Phases { detect, no_leader, discover, backoff, retry }
    }
}
