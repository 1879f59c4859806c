//! The only source of settings to change. A piece of advice is a whole set, which `benches/advice` has shown to
//! shorten the pause and to lose or double no more records. Where there is none, it says why.

mod libraries;

use self::libraries::{Library, Wait};
use crate::event::{Charge, ClientSeen, Reason, Role};
use crate::text::span;

pub const NOTHING: &str = "Nothing; no setting of its own would have saved much.";
/// A longer backoff has no set of its own, as nothing on the wire shows how long a client keeps its records.
pub const AGAINST_A_STORM: &str = "No setting is safe to advise: with a longer backoff, records can expire that would have got through. Mend what it retries for.";

/// Every set has this request timeout. A shorter one fails healthy writes.
const TIMEOUT_MS: f64 = 5000.0;
/// And this backoff, which is the first of most libraries.
const BACKOFF_MS: f64 = 100.0;
/// A wait this long is no single default backoff, so a setting can shorten it.
const ADVISABLE_MS: f64 = 250.0;
/// Below this, a pause is decided by how soon the new leader is ready, and so only this bound is promised.
const BRIEF_MS: f64 = 500.0;

pub struct Advice {
    pub words: String,
    /// Each is `NAME=VALUE`, or `NAME>=VALUE` where a higher one will do. It is empty where no set is safe.
    pub settings: Vec<String>,
    /// What the pause would have been with them.
    pub pause_ms: Option<f64>,
}

/// What advice has to fit.
pub struct Patient<'a> {
    pub seen: Option<&'a ClientSeen>,
    pub role: Role,
    pub drops_records: bool,
}

/// `None` if no setting would have saved a tenth of the pause that these charges make up.
pub fn on_pause(Patient { seen, role, drops_records }: Patient<'_>, charges: &[Charge]) -> Option<Advice> {
    could_save_ms(charges)?;
    let (whole, (timeout, backoff)) = (charges.iter().map(|charge| charge.ms).sum::<f64>(), savings(charges));
    let wait = if timeout > backoff { Wait::Timeout } else { Wait::Backoff };
    let refusal = |why: &str| {
        let words = format!("No safe way is known to shorten {}: {why}.", wait.name());
        Some(Advice { words, settings: Vec::new(), pause_ms: None })
    };
    let Some((client, library)) = seen.and_then(|client| Some((client, Library::of(client)?))) else {
        return refusal("its library does not name itself, and lower settings can lose records or write them twice");
    };
    if wait == Wait::Backoff && drops_records {
        return refusal("it drops records that have waited too long, which looks like a backoff and is worse");
    }
    let piece = match library.piece(client, role, wait) {
        Ok(piece) => piece,
        Err(why) => return refusal(&why),
    };
    // A client that gives up on a broker sooner must then ask who leads, and a long backoff would undo the gain.
    let sooner = library.piece(client, role, Wait::Backoff).ok();
    let saved = if wait == Wait::Timeout { timeout } else { 0.0 } + if sooner.is_some() { backoff } else { 0.0 };
    let settings = library.whole_set(client, role, [piece].into_iter().chain(sooner));
    let (how, would_be) = if whole - saved < BRIEF_MS { ("under", BRIEF_MS) } else { ("about", whole - saved) };
    let words = format!(
        "In {}, set all of {}. This pause would then have been {how} {}, not {}.",
        library.name,
        settings.join(", "),
        span(would_be),
        span(whole)
    );
    Some(Advice { words, settings, pause_ms: Some(would_be) })
}

/// `None` unless it is over a tenth of the pause.
pub fn could_save_ms(charges: &[Charge]) -> Option<f64> {
    let (whole, (timeout, backoff)) = (charges.iter().map(|charge| charge.ms).sum::<f64>(), savings(charges));
    Some(timeout + backoff).filter(|saved| (whole - saved).max(BRIEF_MS) < whole * 0.9)
}

/// What a short request timeout would have saved, and then a short backoff.
fn savings(charges: &[Charge]) -> (f64, f64) {
    let until = |index: usize| charges.iter().take(index).map(|charge| charge.ms).sum::<f64>();
    let is_timeout = |charge: &Charge| charge.reason == Reason::RequestTimeout;
    // Other partitions' brief delays cut the wait into pieces, and none of them would have outlasted it.
    let waited = charges.iter().position(is_timeout).zip(charges.iter().rposition(is_timeout)).map(|(first, last)| {
        let had_no_leader = |charge: &Charge| matches!(charge.reason, Reason::LeaderDown | Reason::ElectionUnseen);
        charges.iter().take(first).rposition(had_no_leader).map_or(first, |index| index + 1)..last + 1
    });
    // A shorter wait does not show that the timeout is any longer than that already.
    let waited = waited.filter(|waited| until(waited.end) - until(waited.start) > TIMEOUT_MS).unwrap_or(0..0);
    let (elected, gave_up) = (until(waited.start), until(waited.end));
    // After its first timeout, the client learns of the new leader at once, or only at its next.
    let next_timeout = (elected / TIMEOUT_MS).ceil().max(1.0) * TIMEOUT_MS;
    let timeout = (gave_up - elected.max(TIMEOUT_MS).midpoint(next_timeout)).max(0.0);
    let backoffs = charges.iter().enumerate().filter(|(index, charge)| {
        !waited.contains(index)
            && matches!(charge.reason, Reason::Backoff | Reason::StaleMetadata)
            && charge.ms >= ADVISABLE_MS
    });
    (timeout, backoffs.map(|(_, charge)| charge.ms - BACKOFF_MS).sum())
}
