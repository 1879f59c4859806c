//! The lab: `cargo bench --bench causes [-- OPTIONS]`. `docs/figures.md` describes it.
//!
//! `--seeds 1,2,3` chooses the runs, `--faults Crash,Firewall` plays only those, and `--again` scores the saved
//! runs without a cluster. `--encrypted` has SASL_SSL apps go direct, watched in the socket table, and `--calm SECONDS` sets
//! the wait before the first fault.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[path = "../../tests/kafka/harness/mod.rs"]
mod harness;
#[path = "../../tests/diagnosis/scoring/mod.rs"]
mod scoring;
#[path = "../../tests/support/mod.rs"]
mod support;

mod cluster;
mod encrypted;
mod felt;
mod lab;
mod load;
mod network;
mod pods;
mod recording;
mod twins;

use std::collections::BTreeMap;
use std::process::ExitCode;

use harness::{namespace, tools};
use scoring::faults::Fault;
use scoring::saved::Run;
use scoring::tables;

fn option(name: &str) -> Option<String> {
    std::env::args().skip_while(|argument| argument != name).nth(1)
}

fn has_flag(name: &str) -> bool {
    std::env::args().any(|argument| argument == name)
}

fn main() -> ExitCode {
    let folder_of = |seed: &str| tools::cache().join("lab").join(seed);
    // Each run has namespaces of its own, and so a process of its own.
    if let Some(seed) = option("--record") {
        return namespace::run_program_inside().unwrap_or_else(|| {
            let named =
                |list: String| list.split(',').map(|name| serde_json::from_value(name.into()).unwrap()).collect();
            let faults: Vec<Fault> = option("--faults").map_or(Fault::ALL.to_vec(), named);
            if recording::record(seed.parse().unwrap(), &faults, &folder_of(&seed)) {
                ExitCode::SUCCESS
            } else {
                ExitCode::FAILURE
            }
        });
    }
    let (seeds, mut scores, mut runs, mut all_met) =
        (option("--seeds").unwrap_or("1,2,3".to_owned()), BTreeMap::new(), Vec::new(), true);
    let mut felt = felt::Table::default();
    for seed in seeds.split(',') {
        if !has_flag("--again") {
            let mut record = std::process::Command::new(std::env::current_exe().unwrap());
            all_met &= record.args(std::env::args().skip(1)).args(["--record", seed]).status().unwrap().success();
        }
        let folder = folder_of(seed);
        recording::read_captures(&folder);
        let run = Run::read(&folder);
        let (load, faults, apps) = (&run.load, run.truth.leads().count(), run.truth.apps.len());
        let verdict = if load.is_saturated() { " It was saturated, so the run proves little." } else { "" };
        println!(
            "Run {seed}: {faults} faults and {apps} apps. The machine was {:.0}% busy in calm, and woke a thread {:.1} ms late.{verdict}",
            load.busy_in_calm * 100.0,
            load.late_ms
        );
        all_met &= !load.is_saturated();
        run.score(&folder, &mut scores);
        if has_flag("--encrypted") {
            all_met &= encrypted::print(&run, &folder);
        }
        felt.add(&run, &folder);
        runs.push(run);
    }
    all_met &= tables::print(&Vec::from_iter(scores.iter().map(|(view, score)| (format!("{view:?}"), score))));
    all_met &= felt.print();
    all_met &= twins::print(&runs);
    if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
