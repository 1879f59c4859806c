//! Tells a connection that hangs from a broker that does.

use super::clues::ClueKind::*;
use super::clues::{Clue, Clues, SILENCES};
use super::span::Span;

/// Busy clients that one broker holds up all notice within this time.
pub const ONSET_MS: i64 = 1500;
/// By now a witness has been woken, and has asked every broker a few times.
const WITNESSED_AFTER_MS: i64 = 3000;
/// A follower that went longer ago has been fenced, and holds no write up.
const FENCING_MS: i64 = 15_000;

/// Whether its broker was well when the silence began.
pub fn served_others(clues: &Clues, silence: &Clue) -> bool {
    let elsewhere = if silence.kind == SilentRead { &[SeenWriting, SeenReading][..] } else { &[SeenWriting] };
    let throughout = silence.span.widened(-ONSET_MS, -500);
    // Several clients that hang together share the broker, and not a connection.
    let onset =
        Span::new(silence.span.start, (silence.span.start + 2 * ONSET_MS).min(silence.span.end.saturating_add(600)));
    silence.kind != WitnessIgnored
        && (clues.about(silence.broker, &[ServedOthers], onset).any(|sign| !sign.several_clients)
            || (throughout.start < throughout.end && clues.any(silence.broker, elsewhere, throughout))
            || answered_witness(clues, silence))
}

/// A write also waits for the followers, so all of them must have been well, and no other write late.
fn answered_witness(clues: &Clues, silence: &Clue) -> bool {
    let (start, shown) = (silence.span.start, silence.span.start + WITNESSED_AFTER_MS);
    let onset = Span::new(start, start + ONSET_MS);
    let holds_writes_up =
        |away: &Clue| away.span.overlaps(Span::new(start, shown)) && away.span.start > start - FENCING_MS;
    !silence.several_clients
        && silence.longest_ms >= WITNESSED_AFTER_MS
        && clues.any(silence.broker, &[WitnessAnswered], Span::new(shown, shown))
        && !clues.of(&[WitnessIgnored, WitnessRefused]).any(holds_writes_up)
        && !clues.of(&SILENCES).any(|other| other.broker != silence.broker && other.span.overlaps(onset))
}
