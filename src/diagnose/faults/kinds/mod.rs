//! The table of faults. Each row is one part failing in one manner. It gives the clues that this would explain, or
//! nothing if the timeline rules it out.

mod absent;
mod elsewhere;
mod impaired;
mod waits;

use self::absent::{crashed, restarted, stopped};
use self::elsewhere::*;
use self::impaired::{isolated, lagging, out_of_reach, refusing, slow, starving};
use super::fault::FaultKind::{self, *};
use super::inquiry::{HEARTBEAT_MS, IN_TRANSIT_MS, Inquiry, REDIAL_MS, SETTLING_MS, SPREAD_MS};
use crate::diagnose::evidence::Seen::{self, *};
use crate::diagnose::evidence::{Bytes, Clue, Proof, Span};
use crate::event::Need;
use crate::wire::ErrorCode;

/// A broker that has handed over closes its sockets within this time, even with large logs to flush.
const STOPS_WITHIN_MS: i64 = 30_000;
/// A client is refused by a leader that it has used this lately, and so a move can show for as long.
const MOVE_SHOWS_FOR_MS: i64 = 5000;

pub struct Account<'a> {
    pub kind: FaultKind,
    pub explains: Vec<&'a Clue>,
    /// What follows from it, and so needs no other fault, but is no reason to prefer it.
    pub aftermath: Vec<&'a Clue>,
    /// For one that lasts until its broker is seen back: when that was, or `Span::OPEN`.
    pub back: Option<i64>,
}

pub enum Part {
    /// The row is tried for each broker that the onset needed.
    Broker,
    Other,
}

type Row = for<'a> fn(&Inquiry<'a>) -> Option<Account<'a>>;

pub const ROWS: [(Part, Row); 16] = [
    (Part::Broker, crashed),
    (Part::Broker, restarted),
    (Part::Broker, stopped),
    (Part::Broker, isolated),
    (Part::Broker, starving),
    (Part::Broker, slow),
    (Part::Broker, lagging),
    (Part::Broker, refusing),
    (Part::Broker, out_of_reach),
    (Part::Other, unauthorized),
    (Part::Other, losing_packets),
    (Part::Other, moved),
    (Part::Other, coordinator_moved),
    (Part::Other, throttled),
    (Part::Other, proxy),
    (Part::Other, self_evident),
];

fn account<'a>(kind: FaultKind, explains: Vec<&'a Clue>) -> Option<Account<'a>> {
    Some(Account { kind, explains, aftermath: Vec::new(), back: None })
}

fn unless(is_ruled_out: bool) -> Option<()> {
    (!is_ruled_out).then_some(())
}

fn is_fencing(clue: &Clue) -> bool {
    matches!(clue.seen, Deposed | LeftIsr | Unlisted)
}

fn has_error(clue: &Clue, chosen: fn(ErrorCode) -> bool) -> bool {
    clue.seen == Refusal && clue.error.is_some_and(chosen)
}

/// The leader had the write, and gave up on its followers.
fn is_timeout(clue: &Clue) -> bool {
    has_error(clue, |error| error.is_replication() && !error.is_too_few_replicas())
}

/// Whether it is what became of that wait.
fn ends(clue: &Clue, wait: &Clue) -> bool {
    wait.seen.is_silence() && wait.broker == clue.broker && (wait.span.end - clue.span.start).abs() <= IN_TRANSIT_MS
}

fn is_of_election(clue: &Clue) -> bool {
    matches!(clue.seen, LostLead | Leaderless | CoordinatorRefusal) || has_error(clue, ErrorCode::is_leadership)
}

fn is_gone(clue: &Clue) -> bool {
    matches!(clue.seen, Closed | Dropped | Undialled | WitnessRefused)
}
