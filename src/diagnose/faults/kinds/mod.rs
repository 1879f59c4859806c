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
use super::inquiry::{Clues, HEARTBEAT_MS, IN_TRANSIT_MS, Inquiry, REDIAL_MS, SETTLING_MS, SPREAD_MS};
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
    pub explains: Clues<'a>,
    /// What follows from it, and so needs no other fault, but is no reason to prefer it.
    pub aftermath: Clues<'a>,
    /// For one that lasts until its broker is seen back: when that was, or `Span::OPEN`.
    pub back: Option<i64>,
}

pub enum Part {
    /// The row is tried for each broker that the onset needed.
    Broker,
    Other,
}

type Row = for<'a> fn(&Inquiry<'a>) -> Option<Account<'a>>;

/// The clues that such a fault can begin with. Its row is not tried on others.
type Onsets = fn(&Clue) -> bool;

pub const ROWS: [(Part, Row, Onsets); 16] = [
    (Part::Broker, crashed, |it| is_unserved(it) || is_waiting(it) || matches!(it.seen, Unlisted | LostLead)),
    (Part::Broker, restarted, |it| is_unserved(it) || is_of_election(it) || it.seen == Unlisted),
    (Part::Broker, stopped, |it| is_unserved(it) || is_waiting(it) || matches!(it.seen, Unlisted | LostLead)),
    (Part::Broker, isolated, |it| is_waiting(it) || is_of_election(it) || is_stale(it) || it.seen == Unlisted),
    (Part::Broker, starving, |it| it.seen == Starved),
    (Part::Broker, slow, is_waiting),
    (Part::Broker, lagging, is_waiting),
    (Part::Broker, refusing, |it| matches!(it.seen, Refusal | Dropped | TlsFailed)),
    (Part::Broker, out_of_reach, |it| is_unserved(it) || it.seen == Barred),
    (Part::Other, unauthorized, |it| has_error(it, ErrorCode::is_authorization)),
    (Part::Other, losing_packets, is_unserved),
    (Part::Other, moved, |it| is_of_election(it) || it.seen.is_held()),
    (Part::Other, coordinator_moved, |it| it.seen == CoordinatorRefusal),
    (Part::Other, throttled, |it| it.seen == Throttled || it.seen.is_silence()),
    (Part::Other, proxy, |it| it.seen.is_proxys() || it.seen.is_silence()),
    (Part::Other, self_evident, |_| true),
];

fn account<'a>(kind: FaultKind, explains: Clues<'a>) -> Option<Account<'a>> {
    Some(Account { kind, explains, aftermath: Clues::new(), back: None })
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

fn is_unserved(clue: &Clue) -> bool {
    is_gone(clue) || clue.seen.is_silence() || clue.seen == WitnessIgnored
}

fn is_waiting(clue: &Clue) -> bool {
    clue.seen.is_silence() || is_timeout(clue)
}

fn is_stale(clue: &Clue) -> bool {
    matches!(clue.seen, Lagging | StaleAnswer | Starved)
}
