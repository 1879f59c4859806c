//! Compares the proxy's stalls with what real clients felt on real Kafka:
//! `cargo bench --bench accuracy [-- OPTIONS]`.
//!
//! `--rounds N` repeats the faults (default 1), `--only TEXT` keeps those whose name holds the text,
//! `--suite narrow|wide` runs one of the two suites, `--app TEXT` keeps the wide suite's apps whose name
//! holds the text, `--capture` runs the wide suite under `tcpdump` with no proxy (the narrow one always does
//! both), and `--again` scores the last recording once more without running anything.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[path = "../../tests/kafka/harness/mod.rs"]
mod harness;
#[path = "../../tests/support/mod.rs"]
mod support;

mod by_time;
mod record;
mod score;
mod tables;

use std::process::ExitCode;

use harness::faults::Fault;
use harness::tcpdump::Viewpoint;
use harness::wide;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().collect();
    let value = |flag: &str| arguments.iter().skip_while(|argument| *argument != flag).nth(1).map(String::as_str);
    let keeps = |flag: &str, name: &str| value(flag).is_none_or(|only| only.split(',').any(|text| name.contains(text)));
    let (again, rounds) = (
        arguments.iter().any(|argument| argument == "--again"),
        value("--rounds").map_or(1, |rounds| rounds.parse().unwrap()),
    );
    if let Some(status) = harness::namespace::run_program_inside() {
        return status;
    }
    let (viewpoint, wide_file) = match arguments.iter().any(|argument| argument == "--capture") {
        true => (Viewpoint::Capture, "accuracy-wide-captured.json"),
        false => (Viewpoint::Proxy, "accuracy-wide.json"),
    };
    let mut met = true;
    if keeps("--suite", "narrow") {
        let faults: Vec<Fault> = Fault::ALL.into_iter().filter(|fault| keeps("--only", fault.name())).collect();
        met &= tables::print(&recorded("accuracy.json", again, || {
            record::run(&faults, rounds, keeps("--only", record::UNDISTURBED))
        }));
    }
    if keeps("--suite", "wide") {
        let faults = wide::Fault::ALL
            .into_iter()
            .filter(|fault| keeps("--only", fault.name()))
            .collect::<Vec<_>>()
            .repeat(rounds);
        let casts =
            wide::CASTS.map(|cast| cast.iter().copied().filter(|app| keeps("--app", app.name)).collect::<Vec<_>>());
        let run = || {
            casts
                .iter()
                .filter(|cast| !cast.is_empty())
                .flat_map(|cast| wide::record(cast, viewpoint, &faults, 20_000, |_, _, _| ()))
                .collect()
        };
        println!();
        met &= by_time::print(&recorded(wide_file, again, run));
    }
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn recorded<T: serde::Serialize + serde::de::DeserializeOwned>(
    name: &str,
    again: bool,
    run: impl FnOnce() -> Vec<T>,
) -> Vec<T> {
    let file = harness::tools::cache().join(name);
    if !again {
        std::fs::write(&file, serde_json::to_vec(&run()).unwrap()).unwrap();
    }
    serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap()
}
