//! The scoreboard of causes against injected truth: `cargo bench --bench causes [-- OPTIONS]`.
//!
//! `--seeds 1,2` chooses the schedules, `--capture` runs them under `tcpdump` with no proxy, and `--again`
//! scores their saved logs without a cluster.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[path = "../../tests/kafka/harness/mod.rs"]
mod harness;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::process::ExitCode;

use harness::causes::{
    recording,
    score::{NEVER, Score, Witness},
};
use harness::tcpdump::Viewpoint;
use harness::{namespace, tools};

/// A heading, and the casts that are scored under it.
type Column = (&'static str, &'static [&'static str]);
const BEHIND_PROXIES: [Column; 3] =
    [("Many clients", &["many"]), ("Lone client", &["lone"]), ("Both", &["many", "lone"])];

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().collect();
    let seeds = arguments.iter().skip_while(|argument| *argument != "--seeds").nth(1).map_or("1,2", String::as_str);
    let folder = tools::cache().join("causes");
    let has = |flag: &str| arguments.iter().any(|argument| argument == flag);
    let (viewpoint, witnesses, columns): (_, &[Witness], &[Column]) = if has("--capture") {
        (Viewpoint::Capture, &[Witness::None], &[("From a capture", &["captured"])])
    } else {
        (Viewpoint::Proxy, &[Witness::None, Witness::Own, Witness::Standalone], &BEHIND_PROXIES)
    };
    if !has("--again") {
        if let Some(status) = namespace::run_program_inside() {
            return status;
        }
        std::fs::create_dir_all(&folder).unwrap();
        seeds.split(',').for_each(|seed| recording::record(seed.parse().unwrap(), viewpoint, &folder));
    }
    let mut all_met = true;
    for &witness in witnesses {
        let of = |casts: &[&str]| {
            Score::of(&folder, witness, |name| {
                name.split_once('-')
                    .is_some_and(|(seed, cast)| seeds.split(',').any(|s| s == seed) && casts.contains(&cast))
            })
        };
        let scores: Vec<Score> = columns.iter().map(|(_, casts)| of(casts)).collect();
        let whole = scores.last().unwrap();
        whole.mistakes.iter().for_each(|mistake| eprintln!("{witness:?}: {mistake}"));
        println!("\n## Witness: {witness:?}\n\n| Injected | Reported | Times |\n|---|---|--:|");
        for ((injected, reported), times) in &whole.confusion {
            println!("| {injected} | {reported} | {times} |");
        }
        all_met &= print_targets(columns, &scores, witness);
    }
    if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Returns whether all were met.
fn print_targets(columns: &[Column], scores: &[Score], witness: Witness) -> bool {
    let headings: Vec<&str> = columns.iter().map(|(heading, _)| *heading).collect();
    println!("\n| Measure | Target | {} |\n|---|---|{}", headings.join(" | "), "--:|".repeat(columns.len()));
    let mut all_met = true;
    let mut row = |measure: &str, target: &str, judge: &dyn Fn(&Score) -> (String, bool)| {
        let cells = scores.iter().map(judge).map(|(figure, met)| {
            all_met &= met;
            if met { figure } else { figure + ": **missed**" }
        });
        println!("| {measure} | {target} | {} |", cells.collect::<Vec<_>>().join(" | "));
    };
    let share = |part: f64, score: &Score, met: fn(f64) -> bool| {
        let percent = 100.0 * part / score.paused_s;
        (format!("{percent:.1}%"), met(percent))
    };
    row("Costly faults with the right kind and broker", "95%", &|score| {
        (format!("{} of {}", score.found, score.costly), score.found * 100 >= score.costly * 95)
    });
    row("Faults that name an untouched broker", "none", &|score| (score.innocents.to_string(), score.innocents == 0));
    row("Paused time charged to the right fault", "95%", &|score| share(score.right_fault_s, score, |p| p >= 95.0));
    row("Time charged to the wrong one of client and cluster", "under 2%", &|score| {
        share(score.wrong_party_s, score, |percent| percent < 2.0)
    });
    row("Faults and findings while undisturbed", "none", &|score| (score.in_calm.to_string(), score.in_calm == 0));
    let unknown = "Paused time charged to `unknown`";
    if witness == Witness::None {
        row(unknown, "", &|score| share(score.unknown_s, score, |_| true));
    } else {
        row(unknown, "5%", &|score| share(score.unknown_s, score, |percent| percent <= 5.0));
        row("Elections timed within 150 ms of the controllers' log", "all", &|score| {
            let mut errors = score.election_errors_ms.clone();
            errors.sort_unstable();
            let (good, median) = (errors.iter().filter(|error| **error <= 150).count(), errors[errors.len() / 2]);
            (format!("{good} of {}, median {median} ms", errors.len()), good == errors.len())
        });
    }
    row(
        "Longest time from a lost quorum to `no_election`",
        if witness == Witness::None { "" } else { "15 s" },
        &|score| {
            let longest = *score.no_election_after_ms.iter().max().unwrap();
            let figure =
                if longest == NEVER { "never".to_owned() } else { format!("{:.1} s", longest as f64 / 1000.0) };
            (figure, witness == Witness::None || longest <= 15_000)
        },
    );
    row("Paused time", "", &|score| (format!("{:.0} s", score.paused_s), true));
    all_met
}
