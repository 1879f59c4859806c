//! `cargo bench --bench soak`: 30 minutes of leader moves and kills on real Kafka. `-- MINUTES` sets
//! another length. It fails if a record is lost, doubled or out of order, or if a process grows.
#![allow(clippy::unwrap_used, reason = "benchmarks fail by panicking")]

#[path = "../tests/kafka/harness/mod.rs"]
mod harness;
#[path = "../tests/support/mod.rs"]
mod support;

use std::process::ExitCode;
use std::time::Duration;

use harness::soak::{Kind, soak};

/// From the second quarter of the proxy's last life to the fourth. The first is its warm-up.
const MAX_GROWTH_KIB: u64 = 1024;
/// Shorter runs have too few rounds to compare.
const FEWEST_MINUTES: u64 = 8;

fn main() -> ExitCode {
    let minutes = std::env::args().skip(1).find(|word| word != "--bench").map_or(Ok(30), |word| word.parse());
    let Some(minutes) = minutes.ok().filter(|minutes| *minutes >= FEWEST_MINUTES) else {
        eprintln!("the length is a whole number of minutes, at least {FEWEST_MINUTES}: cargo bench --bench soak -- 30");
        return ExitCode::from(2);
    };
    if let Some(ended) = harness::namespace::run_program_inside() {
        return ended;
    }
    let outcome =
        soak(Duration::from_secs(minutes * 60), &[Kind::Rewriting, Kind::Forward, Kind::Tls, Kind::Transparent]);
    println!("{minutes} minutes, {} leader moves, {} brokers killed", outcome.leader_moves, outcome.broker_kills);
    println!("{} broker ids and topics came and went, with {} records\n", outcome.visits, outcome.visitors_records);
    println!("| Route | Proxy kills | Acknowledged | Aborted | Stalls | Peak KiB, by quarter | Descriptors |");
    println!("|---|--:|--:|--:|--:|---|---|");
    let mut level = true;
    let mut judge = |samples: &[u64]| {
        let peaks = [0, 1, 2, 3].map(|quarter| {
            *samples[samples.len() * quarter / 4..samples.len() * (quarter + 1) / 4].iter().max().unwrap()
        });
        level &= peaks[3] <= peaks[1] + MAX_GROWTH_KIB;
        peaks
    };
    for route in &outcome.routes {
        let peaks = judge(&route.resident_kib);
        let [before, after] = route.descriptors;
        println!(
            "| {} | {} | {} | {} | {} | {peaks:?} | {before}, then {after} |",
            route.name, route.proxy_kills, route.acknowledged, route.aborted, route.stalls
        );
    }
    for (name, samples) in [("`fleet`", &outcome.fleet_kib), ("`witness`", &outcome.witness_kib)] {
        println!("| {name} | | | | | {:?} | |", judge(samples));
    }
    for route in &outcome.routes {
        println!(
            "\n{}: {} acknowledgements were overtaken; false alarms of data loss: {:?}",
            route.name, route.overtaken_acknowledgements, route.false_alarms
        );
    }
    println!(
        "\nEvery acknowledged record was read once and in order. Memory {}.",
        if level { "is level" } else { "GREW" }
    );
    if level { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
