//! What became of a client's records, as far as the wire shows.

use serde::{Deserialize, Serialize};

use crate::event::{Outcome, RecordsAtRisk, Risk, Role, SHORTEST_RECORD_LIFE, Stall, WireSettings};
use crate::text::span;

/// Null stands for what is unknown.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Delivery {
    pub acks: Option<i16>,
    pub idempotent: Option<bool>,
    pub transactional: Option<bool>,
    /// At most this many extra copies.
    pub records_maybe_twice: Option<u64>,
    pub records_maybe_dropped: Option<bool>,
    /// Why it may have dropped more than `records_unacknowledged`.
    pub uncounted: Option<String>,
}

#[derive(Debug, Default, Clone)]
pub struct Risks {
    written_twice: u64,
    /// The first of each.
    expired: Option<RecordsAtRisk>,
    unaccounted: Option<RecordsAtRisk>,
    long_write_stalls: LongStalls,
    /// Write stalls that ended at another broker.
    elections: u64,
}

/// Stalls in which a record could have been dropped.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum LongStalls {
    #[default]
    None,
    AllEnded,
    SomeLeftOpen,
}

impl Risks {
    pub fn add(&mut self, at_risk: &RecordsAtRisk) {
        match at_risk.risk {
            Risk::WrittenTwice => self.written_twice = self.written_twice.saturating_add(at_risk.records.unwrap_or(0)),
            Risk::Expired => _ = self.expired.get_or_insert_with(|| at_risk.clone()),
            Risk::Unaccounted => _ = self.unaccounted.get_or_insert_with(|| at_risk.clone()),
        }
    }

    pub fn add_stall(&mut self, stall: &Stall) {
        let lasted = stall.followed_until().since(stall.head.start);
        let has_moved = stall.to_broker.is_some() && stall.to_broker != stall.head.from_broker;
        self.elections += u64::from(stall.head.role == Role::Produce && has_moved);
        if stall.head.role == Role::Produce && lasted >= SHORTEST_RECORD_LIFE {
            let this = if stall.outcome == Outcome::Open { LongStalls::SomeLeftOpen } else { LongStalls::AllEnded };
            self.long_write_stalls = self.long_write_stalls.max(this);
        }
    }

    pub fn absorb(&mut self, other: Self) {
        self.written_twice = self.written_twice.saturating_add(other.written_twice);
        self.elections += other.elections;
        other.expired.iter().chain(&other.unaccounted).for_each(|at_risk| self.add(at_risk));
        self.long_write_stalls = self.long_write_stalls.max(other.long_write_stalls);
    }

    pub fn any_expired(&self) -> bool {
        self.expired.is_some()
    }

    /// `is_waiting` to write now.
    pub fn delivery(&self, settings: &WireSettings, dropped: bool, is_waiting: bool) -> Delivery {
        let was_not_followed = settings.acks.is_none() && self.long_write_stalls > LongStalls::None;
        let uncounted = self.expired.as_ref().or(self.unaccounted.as_ref()).map(in_words).or_else(|| {
            let reasons = [
                (settings.acks == Some(0), "it writes with acks=0, so nothing says which records arrived"),
                (
                    settings.acks == Some(1) && self.elections > 0,
                    "it writes with acks=1, so an election may have dropped acknowledged records",
                ),
                (
                    is_waiting || self.long_write_stalls == LongStalls::SomeLeftOpen,
                    "the end of one of its pauses was not seen",
                ),
                (was_not_followed, "it paused, and these events do not say what became of its records"),
            ];
            reasons.into_iter().find_map(|(applies, reason)| applies.then(|| reason.to_owned()))
        });
        Delivery {
            acks: settings.acks,
            idempotent: settings.idempotent,
            transactional: settings.transactional,
            records_maybe_twice: (!was_not_followed).then_some(self.written_twice),
            records_maybe_dropped: (dropped || uncounted.is_none()).then_some(dropped),
            uncounted,
        }
    }
}

/// A clause about the client.
pub fn in_words(RecordsAtRisk { risk, topic, partition, duration_ms, records, .. }: &RecordsAtRisk) -> String {
    let length = span(*duration_ms);
    match risk {
        Risk::WrittenTwice => format!("it may have written {} records of {topic} twice", records.unwrap_or(0)),
        Risk::Expired => format!(
            "it wrote to {topic}/{partition} steadily, and no record from the first {length} of a pause was sent after it, so those seem to have expired"
        ),
        Risk::Unaccounted => format!(
            "its timestamps do not show whether it dropped records during {length} in which it could not write to {topic}/{partition}"
        ),
    }
}
