//! Compares the proxy's stalls with what real clients felt on real Kafka:
//! `cargo bench --bench accuracy [-- OPTIONS]`.
//!
//! `--rounds N` repeats the faults (default 1), `--only TEXT` keeps those whose name holds the
//! text, and `--again` scores the last recording once more without running anything.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[path = "../../tests/kafka/harness/mod.rs"]
mod harness;
#[path = "../../tests/support/mod.rs"]
mod support;

mod record;
mod score;
mod tables;

use std::process::ExitCode;

use harness::faults::Fault;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().collect();
    let value = |flag: &str| arguments.iter().skip_while(|argument| *argument != flag).nth(1).map(String::as_str);
    let file = harness::tools::cache().join("accuracy.json");
    if !arguments.iter().any(|argument| argument == "--again") {
        let chosen = |name: &str| value("--only").is_none_or(|only| only.split(',').any(|text| name.contains(text)));
        let faults: Vec<Fault> = Fault::ALL.into_iter().filter(|fault| chosen(fault.name())).collect();
        let recordings = record::run(
            &faults,
            value("--rounds").map_or(1, |rounds| rounds.parse().unwrap()),
            chosen(record::UNDISTURBED),
        );
        std::fs::write(&file, serde_json::to_vec(&recordings).unwrap()).unwrap();
    }
    let recordings: Vec<record::Recording> = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    if tables::print(&recordings) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
