//! Whether the pauses that the socket table shows are those that encrypted apps felt.

use std::ops::Range;
use std::path::Path;

use crate::scoring::replay::{Moment, replay};
use crate::scoring::saved::{Run, read_log};
use crate::scoring::truth::{SECOND, Usage};

/// Each with whether it is marked as a lower bound.
fn pauses(folder: &Path, log: &str) -> Vec<(Range<i64>, bool)> {
    let mut pauses = Vec::new();
    replay(&[&read_log(folder, log)], |moment, _, report| {
        for pause in report["pauses"].as_array().unwrap().iter().filter(|_| moment == Moment::Final) {
            let start = humantime::parse_rfc3339(pause["start"].as_str().unwrap()).unwrap();
            let start = start.duration_since(std::time::UNIX_EPOCH).unwrap().as_micros() as i64;
            pauses.push((
                start..start + (pause["duration_ms"].as_f64().unwrap() * 1000.0) as i64,
                pause["bound"] == "lower",
            ));
        }
    });
    pauses
}

/// An app's waits that overlap are one pause.
fn felt(waits: &[Range<i64>]) -> Vec<Range<i64>> {
    let mut joined = waits.to_vec();
    joined.sort_by_key(|wait| wait.start);
    joined.dedup_by(|later, first| (later.start <= first.end).then(|| first.end = first.end.max(later.end)).is_some());
    joined
}

/// Returns whether the targets are met.
pub fn print(run: &Run, folder: &Path) -> bool {
    let calm = run.truth.span.start..run.truth.injected.first().map_or(run.truth.span.end, |first| first.span.start);
    println!(
        "\n| View | App | Pauses over 2 s | Found | Of those within 20% | Too long | In {} s of calm |",
        (calm.end - calm.start) / SECOND
    );
    println!("|---|---|--:|--:|--:|--:|--:|");
    let mut all_met = true;
    for (view, ending) in [("Alone", ""), ("Witnessed", ".witnessed"), ("Captured", ".captured")] {
        let mut totals = [0; 5];
        // The witness's own TLS would be in the capture of an app's host, so that of its twin is read.
        let (apps, twin) = if view == "Captured" { (&run.twins, "-twin") } else { (&run.truth.apps, "") };
        for app in apps {
            let timing = &run.timings[&format!("{}{twin}", app.name)];
            let (shown, mut counts) = (pauses(folder, &format!("{}{ending}", app.name)), [0; 5]);
            for wait in felt(&app.waits).into_iter().filter(|wait| wait.end - wait.start > 2 * SECOND) {
                // A consumer's pause is the time between two deliveries, though at first nothing may have been readable.
                let gap = timing.felt.0.iter().find(|gap| app.usage == Usage::Consumer && gap.contains(&wait.start));
                let wait = gap.cloned().unwrap_or(wait);
                let overlapping = shown.iter().filter(|(pause, _)| pause.start < wait.end && wait.start < pause.end);
                let longest = overlapping.max_by_key(|(pause, _)| pause.end - pause.start);
                let ratio =
                    longest.map_or(0.0, |(pause, _)| (pause.end - pause.start) as f64 / (wait.end - wait.start) as f64);
                let is_found = ratio <= 1.2 && longest.is_some_and(|(_, is_lower)| *is_lower || ratio >= 0.8);
                if !is_found {
                    eprintln!(
                        "{view} {}: {:.1} s at {} read as {ratio:.2} of that",
                        app.name,
                        (wait.end - wait.start) as f64 / 1e6,
                        wait.start
                    );
                }
                let row = [true, is_found, is_found && ratio >= 0.8, ratio > 1.2];
                counts.iter_mut().zip(row).for_each(|(count, is_so)| *count += usize::from(is_so));
            }
            counts[4] = shown.iter().filter(|(pause, _)| calm.contains(&pause.end)).count();
            println!("| {view} | {} | {} |", app.name, counts.map(|count| count.to_string()).join(" | "));
            totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
        }
        let is_met = totals[1] * 10 >= totals[0] * 9 && totals[4] == 0;
        println!(
            "| {view} | all{} | {} |",
            if is_met { "" } else { ": **missed**" },
            totals.map(|it| it.to_string()).join(" | ")
        );
        all_met &= is_met;
    }
    all_met
}
