//! Prints the results as Markdown, and each miss to stderr.

use crate::harness::faults::Fault;
use crate::harness::pauses::span_of;
use crate::harness::tcpdump::Viewpoint;
use crate::record::{Recording, UNDISTURBED};
use crate::score::{Scored, duration_ms, holds};

/// Returns whether every target was met.
pub fn print(recordings: &[Recording]) -> bool {
    let [(proxied, proxied_calm), (direct, direct_calm)] = [Viewpoint::Proxy, Viewpoint::Capture].map(|viewpoint| {
        let seen = recordings.iter().filter(|recording| recording.viewpoint == viewpoint);
        seen.map(Scored::new).partition::<Vec<_>, _>(|scored| scored.recording.faults[0].0 != UNDISTURBED)
    });
    cells(&proxied, &direct);
    observer_effect(&proxied, &direct);
    targets("Through the proxy", &proxied, &proxied_calm) & targets("From a capture", &direct, &direct_calm)
}

fn targets(heading: &str, disturbed: &[Scored<'_>], calm: &[Scored<'_>]) -> bool {
    eprintln!("{heading}");
    println!("\n| Measure | {heading} | Target |\n|---|---|---|");
    let mut met = found(disturbed);
    for (bound, claim, target) in [
        ("exact", "within 5% or 15 ms of the app's figure", Some(95.0)),
        ("lower", "at most the app's figure", Some(100.0)),
        ("upper", "at least the app's figure", Some(100.0)),
        ("estimate", "within 5% or 15 ms", None),
    ] {
        met &= row(&format!("`{bound}` stalls {claim}"), &verdicts(disturbed, bound), target);
    }
    let unmatched = disturbed
        .iter()
        .map(|scored| scored.stalls().filter(|stall| scored.pause_for(stall).is_none()).count())
        .sum::<usize>();
    println!("| Stalls with no figure to compare: the consumer had nothing to read | {unmatched} | none |");
    let false_alarms: Vec<_> =
        calm.iter().flat_map(Scored::stalls).inspect(|stall| eprintln!("false alarm: {stall}")).collect();
    println!("| Stalls in {} undisturbed runs | {} | 0 |", calm.len(), false_alarms.len());
    met && false_alarms.is_empty()
}

fn row(measure: &str, verdicts: &[bool], target: Option<f64>) -> bool {
    let good = verdicts.iter().filter(|good| **good).count();
    let share = 100.0 * good as f64 / verdicts.len() as f64;
    let missed = target.is_some_and(|target| share < target);
    let target =
        target.map_or("none".to_owned(), |target| format!("{target}%{}", if missed { ": **missed**" } else { "" }));
    let result = if verdicts.is_empty() {
        "none occurred".to_owned()
    } else {
        format!("{good} of {} ({share:.1}%)", verdicts.len())
    };
    println!("| {measure} | {result} | {target} |");
    !missed
}

fn found(disturbed: &[Scored<'_>]) -> bool {
    let (mut all, mut long) = (Vec::new(), Vec::new());
    for scored in disturbed {
        for pause in scored.felt() {
            let found = scored.stall_for(pause).is_some();
            all.push(found);
            long.extend((pause.millis() > 250.0).then_some(found));
            if !found {
                eprintln!(
                    "not found: {}, {}: {:.0} ms on partition {} at {}",
                    scored.recording.client,
                    scored.fault_at(pause.span.start).unwrap(),
                    pause.millis(),
                    pause.partition,
                    pause.span.start
                );
            }
        }
    }
    row("Pauses over 50 ms that were found", &all, Some(95.0)) & row("Of those over 250 ms", &long, None)
}

fn verdicts(disturbed: &[Scored<'_>], bound: &str) -> Vec<bool> {
    let mut verdicts = Vec::new();
    for scored in disturbed {
        for (stall, pause) in scored
            .stalls()
            .filter(|stall| stall["bound"] == bound)
            .filter_map(|stall| Some((stall, scored.pause_for(stall)?)))
        {
            verdicts.push(holds(stall, pause));
            if !holds(stall, pause) {
                let (span, fault) = (span_of(stall), scored.fault_at(span_of(stall).start).unwrap());
                let (late, early) = ((span.start - pause.span.start) / 1000, (pause.span.end - span.end) / 1000);
                let kind = ["stall_id", "cause", "outcome", "evidence"].map(|field| stall[field].to_string()).join(" ");
                eprintln!(
                    "not {bound}: {}, {fault}: app {:.0} ms, proxy {:.0} (begins {late} later, ends {early} earlier) {kind}",
                    scored.recording.client,
                    pause.millis(),
                    duration_ms(stall)
                );
            }
        }
    }
    verdicts
}

/// The last round of each cell.
fn cells(proxied: &[Scored<'_>], direct: &[Scored<'_>]) {
    println!(
        "| Client | Fault | App, ms | Proxy, ms | Error, ms | Evidence | Bound | No proxy, ms |\n|---|---|--:|--:|--:|---|---|--:|"
    );
    for (scored, twin) in proxied.iter().zip(direct) {
        for fault in Fault::ALL.map(Fault::name) {
            let Some(pause) = scored.worst_pauses(fault).pop() else { continue };
            let measured = scored.stall_for(pause).map_or("no stall | | |".to_owned(), |stall| {
                let error = if pause.own {
                    format!("{:+.0}", duration_ms(stall) - pause.millis())
                } else {
                    "nothing to read".to_owned()
                };
                format!(
                    "{:.0} | {error} | {} | {}",
                    duration_ms(stall),
                    stall["evidence"].as_str().unwrap(),
                    stall["bound"].as_str().unwrap()
                )
            });
            let unproxied =
                twin.worst_pauses(fault).pop().map_or(String::new(), |pause| format!("{:.0}", pause.millis()));
            println!("| {} | {fault} | {:.0} | {measured} | {unproxied} |", scored.recording.client, pause.millis());
        }
    }
}

fn observer_effect(proxied: &[Scored<'_>], direct: &[Scored<'_>]) {
    println!(
        "\n| Fault | Pairs | Median pause with no proxy, ms | Median difference with it, ms | Middle half of the differences, ms |\n|---|--:|--:|--:|--:|"
    );
    for fault in Fault::ALL.map(Fault::name) {
        let pairs = proxied
            .iter()
            .zip(direct)
            .flat_map(|(scored, twin)| scored.worst_pauses(fault).into_iter().zip(twin.worst_pauses(fault)));
        let (mut plain, mut differences): (Vec<f64>, Vec<f64>) =
            pairs.map(|(with, without)| (without.millis(), with.millis() - without.millis())).unzip();
        if plain.is_empty() {
            continue;
        }
        plain.sort_by(f64::total_cmp);
        differences.sort_by(f64::total_cmp);
        let [low, median, high] = [1, 2, 3].map(|quarter| differences[differences.len() * quarter / 4]);
        println!(
            "| {fault} | {} | {:.0} | {median:+.0} | {low:+.0} to {high:+.0} |",
            plain.len(),
            plain[plain.len() / 2]
        );
    }
}
