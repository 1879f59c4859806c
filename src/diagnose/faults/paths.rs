//! Tells a connection that hangs from a broker that does.

use super::clues::ClueKind::{self, *};
use super::clues::{Clue, Clues, SILENCES};
use super::span::Span;

/// Busy clients that one broker holds up all notice within this time.
pub const ONSET_MS: i64 = 1500;
/// By now the signs have been written, and a witness has been woken and has asked every broker.
const SHOWN_WITHIN_MS: i64 = 3000;
/// A follower that went longer ago has been fenced, and holds no write up.
const FENCING_MS: i64 = 15_000;
/// A broker that wakes answers one connection before another.
const WAKING_MS: i64 = 100;

/// Whether its broker was well when the silence began.
pub fn served_others(clues: &Clues, silence: &Clue) -> bool {
    let elsewhere = if silence.kind == SilentRead { &[SeenWriting, SeenReading][..] } else { &[SeenWriting] };
    let (start, throughout) = (silence.span.start, silence.span.widened(-ONSET_MS, -500));
    let onset = Span::new(start, (start + SHOWN_WITHIN_MS).min(silence.span.end - WAKING_MS));
    // Several clients that hang together share the broker, and not a connection.
    let shown = |kinds: &[ClueKind]| clues.about(silence.broker, kinds, onset).any(|sign| !sign.several_clients);
    let witnessed = silence.longest_ms >= SHOWN_WITHIN_MS
        && clues.any(silence.broker, &[WitnessAnswered], Span::new(onset.end, onset.end));
    silence.kind != WitnessIgnored
        && (shown(&[ServedOthers])
            || (throughout.start < throughout.end && clues.any(silence.broker, elsewhere, throughout))
            || ((witnessed || shown(&[PacketsLost])) && hung_alone(clues, silence)))
}

/// A host that is gone loses packets too, and a write also waits for the followers. Either would hold up
/// more than one connection.
fn hung_alone(clues: &Clues, silence: &Clue) -> bool {
    let start = silence.span.start;
    let holds_writes_up = |away: &Clue| {
        away.span.overlaps(Span::new(start, start + SHOWN_WITHIN_MS)) && away.span.start > start - FENCING_MS
    };
    !silence.several_clients
        && !clues.of(&[WitnessIgnored, WitnessRefused]).any(holds_writes_up)
        && !clues
            .of(&SILENCES)
            .any(|other| other.broker != silence.broker && other.span.overlaps(Span::new(start, start + ONSET_MS)))
}

/// A broker also holds back what a client sends while it is throttled.
pub fn was_throttled(clues: &Clues, silence: &Clue) -> bool {
    let covers =
        |quota: &Clue| quota.span.widened(ONSET_MS, ONSET_MS).contains(silence.span.start + silence.longest_ms);
    silence.kind != WitnessIgnored
        && !silence.several_clients
        && clues.about(silence.broker, &[Throttled], silence.span).any(covers)
}
