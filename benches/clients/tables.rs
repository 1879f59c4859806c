//! The published table, and how true to it the rehearsal is.

use std::collections::BTreeMap;

use crate::{Cost, Costs, FAULTS};

pub fn median_ms(rounds: &[Cost]) -> f64 {
    let mut pauses = Vec::from_iter(rounds.iter().map(|cost| cost.pause_ms));
    pauses.sort_by(f64::total_cmp);
    pauses[(pauses.len() - 1) / 2].midpoint(pauses[pauses.len() / 2])
}

/// The set that came with the longest pause that had one.
pub fn advised(rehearsed: &BTreeMap<String, Vec<Cost>>) -> Vec<String> {
    let with_advice = rehearsed.values().flatten().filter(|cost| !cost.advised.is_empty());
    with_advice.max_by(|a, b| a.pause_ms.total_cmp(&b.pause_ms)).map(|cost| cost.advised.clone()).unwrap_or_default()
}

fn range(rounds: &[Cost]) -> String {
    let [least, most] =
        [f64::min, f64::max].map(|pick| rounds.iter().map(|cost| cost.pause_ms / 1000.0).reduce(pick).unwrap());
    if most - least < 0.05 { format!("{most:.1}") } else { format!("{least:.1} to {most:.1}") }
}

pub fn print_real(real: &Costs, rehearsed: &Costs) {
    println!("\n| Seconds | {} |\n|---|{}", FAULTS.join(" | "), "---|".repeat(FAULTS.len()));
    for (app, by_fault) in real {
        let cells = FAULTS.map(|fault| {
            let most = |what: &str, count: fn(&Cost) -> u64| {
                by_fault[fault]
                    .iter()
                    .map(count)
                    .max()
                    .filter(|most| *most > 0)
                    .map(|most| format!(", {most} {what}"))
                    .unwrap_or_default()
            };
            format!(
                "{:.1}{}{}",
                median_ms(&by_fault[fault]) / 1000.0,
                most("lost", |it| it.lost),
                most("twice", |it| it.doubled)
            )
        });
        println!("| {app} | {} |", cells.join(" | "));
    }
    println!();
    rehearsed.iter().for_each(|(app, by_fault)| println!("{app} was advised: {}", advised(by_fault).join(" ")));
}

/// Lists the pairs that miss, and returns whether there is none.
pub fn print_fidelity(real: &Costs, rehearsed: &Costs) -> bool {
    println!("\n| Library | Fault | Real, s | Rehearsed, s | Misses |\n|---|---|--:|--:|---|");
    let (mut pairs, mut true_pauses, mut true_records) = (0, 0, 0);
    for (app, fault) in rehearsed.keys().flat_map(|app| FAULTS.map(|fault| (app, fault))) {
        let both = [&real[app][fault], &rehearsed[app][fault]];
        let [was, seems] = both.map(|rounds| median_ms(rounds));
        let loses = both.map(|rounds| rounds.iter().any(|cost| cost.lost > 0 || cost.uncounted_losses == "some"));
        let doubles = both.map(|rounds| rounds.iter().any(|cost| cost.doubled > 0));
        let mut misses = Vec::from_iter(((seems - was).abs() > (0.2 * was).max(500.0)).then(|| "the pause".to_owned()));
        (pairs, true_pauses) = (pairs + 1, true_pauses + usize::from(misses.is_empty()));
        for (what, [really, seemingly]) in [("loses", loses), ("doubles", doubles)] {
            misses.extend(
                (really != seemingly)
                    .then(|| format!("only the {} {what} records", if really { "real one" } else { "rehearsal" })),
            );
        }
        if loses == [true, false] && both[1].iter().all(|cost| cost.uncounted_losses == "unknown") {
            misses.push("the rehearsal says unknown".to_owned());
        }
        true_records += usize::from(loses[0] == loses[1] && doubles[0] == doubles[1]);
        if !misses.is_empty() {
            println!("| {app} | {fault} | {} | {} | {} |", range(both[0]), range(both[1]), misses.join("; "));
        }
    }
    println!("\nOf {pairs} pairs, {true_pauses} are true in their pause, and {true_records} in their records.");
    true_pauses == pairs && true_records == pairs
}
