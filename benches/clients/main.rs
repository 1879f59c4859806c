//! What each fault costs each client library, on real Kafka and in a rehearsal: `cargo bench --bench clients`.
//! It writes the tables and the chart of `docs/clients.md`, which has the method.
//!
//! `--rounds N` repeats each fault, and `--parts rehearsed,real` chooses what is run again. The rest is read as it was saved.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[path = "../../tests/kafka/harness/mod.rs"]
mod harness;
#[path = "../../tests/support/mod.rs"]
mod support;

#[path = "../causes/cluster.rs"]
#[allow(dead_code, reason = "the lab uses the rest")]
mod cluster;
#[path = "../causes/network.rs"]
#[allow(dead_code, reason = "the lab uses the rest")]
mod network;

mod chart;
mod real;
mod rehearsed;
mod tables;

use std::collections::BTreeMap;
use std::process::{Command, ExitCode};

use harness::{namespace, tools};
use serde::{Deserialize, Serialize};

const FAULTS: [&str; 5] = ["move", "restart", "crash", "hang", "black-hole"];
const PARTITIONS: i32 = 3;
const PACE_MS: u64 = 200;

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
struct Cost {
    pause_ms: f64,
    lost: u64,
    doubled: u64,
    /// Only a rehearsal has these two.
    uncounted_losses: String,
    advised: Vec<String>,
}

/// By app and fault, one for each round.
type Costs = BTreeMap<String, BTreeMap<String, Vec<Cost>>>;

fn option(name: &str) -> Option<String> {
    std::env::args().skip_while(|argument| argument != name).nth(1)
}

fn main() -> ExitCode {
    let file = |part: &str| tools::cache().join(format!("clients-{part}.json"));
    let saved = |part: &str| -> Costs { serde_json::from_slice(&std::fs::read(file(part)).unwrap()).unwrap() };
    // Each part has namespaces of its own, and so a process of its own.
    if let Some(part) = option("--record") {
        return namespace::run_program_inside().unwrap_or_else(|| {
            let faults = FAULTS.repeat(option("--rounds").map_or(3, |count| count.parse().unwrap()));
            let costs =
                if part == "real" { real::record(&faults, &saved("rehearsed")) } else { rehearsed::record(&faults) };
            std::fs::write(file(&part), serde_json::to_vec(&costs).unwrap()).unwrap();
            ExitCode::SUCCESS
        });
    }
    for part in option("--parts").unwrap_or("rehearsed,real".to_owned()).split_terminator(',') {
        let mut record = Command::new(std::env::current_exe().unwrap());
        assert!(record.args(std::env::args().skip(1)).args(["--record", part]).status().unwrap().success());
    }
    let (real, rehearsed) = (saved("real"), saved("rehearsed"));
    std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/clients.svg"), chart::draw(&real)).unwrap();
    tables::print_real(&real, &rehearsed);
    if tables::print_fidelity(&real, &rehearsed) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
