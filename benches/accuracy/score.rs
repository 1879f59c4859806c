//! Matches each client's pauses with its proxy's stalls.

use std::ops::Range;

use serde_json::Value;

use crate::harness::pauses::{self, Pause, span_of};
use crate::record::Recording;

/// The target for `exact`, and the allowance for clock and scheduling noise on a bound.
const TOLERANCE_MS: f64 = 15.0;
const TOLERANCE_SHARE: f64 = 0.05;

pub struct Scored<'a> {
    pub recording: &'a Recording,
    pub pauses: Vec<Pause>,
}

impl<'a> Scored<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        let pauses = match &recording.fed {
            Some(fed) => pauses::of_consumer(&recording.messages, fed),
            None => pauses::of_producer(&recording.messages),
        };
        Self { recording, pauses }
    }

    pub fn fault_at(&self, time: i64) -> Option<&'a str> {
        self.recording.faults.iter().find(|(_, span)| span.contains(&time)).map(|(name, _)| name.as_str())
    }

    pub fn stalls(&self) -> impl Iterator<Item = &'a Value> {
        self.recording.stalls.iter().filter(|stall| self.fault_at(span_of(stall).start).is_some())
    }

    pub fn felt(&self) -> impl Iterator<Item = &Pause> {
        self.pauses.iter().filter(|pause| pause.felt && self.fault_at(pause.span.start).is_some())
    }

    pub fn stall_for(&self, pause: &Pause) -> Option<&'a Value> {
        pause.best_match(self.recording.stalls.iter())
    }

    /// The wait that overlaps the stall most, however short. `None` if the app had nothing to wait for.
    pub fn pause_for(&self, stall: &Value) -> Option<&Pause> {
        self.pauses
            .iter()
            .filter(|pause| pause.overlap(stall) > 0)
            .max_by_key(|pause| pause.overlap(stall))
            .filter(|pause| pause.own)
    }

    /// For each time that the fault struck, the longest pause on the partition that it hit.
    pub fn worst_pauses(&self, fault: &str) -> Vec<&Pause> {
        let strikes = self
            .recording
            .faults
            .iter()
            .zip(&self.recording.repairs)
            .filter(|((name, _), _)| name == fault)
            .map(|((_, span), repair)| span.start..*repair);
        let worst = |strike: Range<i64>| {
            self.pauses
                .iter()
                .filter(|pause| pause.partition == 0 && strike.contains(&pause.span.start))
                .max_by_key(|pause| pause.span.end - pause.span.start)
        };
        strikes.filter_map(worst).collect()
    }
}

pub fn duration_ms(stall: &Value) -> f64 {
    stall["duration_ms"].as_f64().unwrap()
}

/// Whether the stall's figure is what its bound claims.
pub fn holds(stall: &Value, pause: &Pause) -> bool {
    let (excess, tolerance) = (duration_ms(stall) - pause.millis(), TOLERANCE_MS.max(pause.millis() * TOLERANCE_SHARE));
    match stall["bound"].as_str().unwrap() {
        "lower" => excess <= TOLERANCE_MS,
        "upper" => excess >= -TOLERANCE_MS,
        _ => excess.abs() <= tolerance,
    }
}
