//! Scores the wide runs by time: how much of what an app felt was reported, and the other way round.

use crate::harness::wide::{CALM, Recording};
use crate::support::spans::Spans;

const TARGET: f64 = 95.0;
/// Pauses this long are also counted one by one, and printed to stderr if they are missed.
const LONG_MICROS: i64 = 250_000;

/// Returns whether every target was met.
pub fn print(recordings: &[Recording]) -> bool {
    println!(
        "| App | Felt, s | Of that found | Pauses over 250 ms found | Reported, s | Of that felt | Waits in calm |\n|---|--:|--:|--:|--:|--:|--:|"
    );
    let mut met = true;
    for recording in recordings {
        let faults: Spans =
            recording.faults.iter().filter(|(name, _)| name != CALM).map(|(_, span)| span.clone()).collect();
        let (felt, reported) = (recording.felt().within(&faults), recording.reported().within(&faults));
        let (missed, invented) = (felt.without(&reported), reported.without(&recording.without_progress()));
        let long: Vec<_> = felt.0.iter().filter(|span| span.end - span.start > LONG_MICROS).collect();
        let found = long
            .iter()
            .filter(|span| reported.0.iter().any(|other| other.start < span.end && span.start < other.end))
            .count();
        let false_waits = recording.waits_in_calm();
        let mut share = |wrong: &Spans, all: &Spans| {
            let share = 100.0 * (1.0 - wrong.seconds() / all.seconds());
            met &= share >= TARGET;
            format!("{share:.1}%{}", if share >= TARGET { "" } else { ": **missed**" })
        };
        let (recall, precision) = (share(&missed, &felt), share(&invented, &reported));
        println!(
            "| {} | {:.1} | {recall} | {found} of {} | {:.1} | {precision} | {false_waits} |",
            recording.app,
            felt.seconds(),
            long.len(),
            reported.seconds()
        );
        met &= false_waits == 0;
        for (what, spans) in [("not found", missed), ("not felt", invented)] {
            for span in spans.0.iter().filter(|span| span.end - span.start > LONG_MICROS) {
                let (fault, _) = recording.faults.iter().rfind(|(_, fault)| fault.start <= span.start).unwrap();
                let at = humantime::format_rfc3339_millis(
                    std::time::UNIX_EPOCH + std::time::Duration::from_micros(span.start as u64),
                );
                eprintln!("{what}: {}, {fault}: {} ms at {at}", recording.app, (span.end - span.start) / 1000);
            }
        }
    }
    met
}
