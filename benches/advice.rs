//! Holds every piece of advice to real Kafka: `cargo bench --bench advice`. `docs/figures.md` has the method.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[path = "../tests/kafka/harness/mod.rs"]
mod harness;
#[path = "../tests/support/mod.rs"]
mod support;

use std::process::ExitCode;

use harness::advice::{App, Fault, Outcome, SLOW_JAVA, Trial};
use harness::driver::Library::{self, *};
use harness::tools;

const FAULTS: [Fault; 3] = [Fault::Move, Fault::Hang, Fault::Crash];
const CRASH: usize = 2;

fn apps() -> Vec<App> {
    let mut apps = Vec::from(Library::ALL.map(|library| App::new(library.name(), library, "")));
    apps.extend([
        App::new("java-acks-1", Java, "acks=1"),
        App::new("java-slow", Java, SLOW_JAVA),
        App::new("librdkafka-slow", Librdkafka, "retry.backoff.ms=3000 retry.backoff.max.ms=3000"),
        App::new("librdkafka-hasty", Librdkafka, "socket.timeout.ms=5000"),
        App::new("librdkafka-expiring", Librdkafka, "message.timeout.ms=3000"),
        App::new("librdkafka-consumer", Librdkafka, "group.id=readers fetch.wait.max.ms=1000"),
        App::new("franz-go-slow", FranzGo, "kgo.MetadataMinAge=7s kgo.RetryBackoffFn=3s"),
    ]);
    apps
}

fn main() -> ExitCode {
    let (mut trial, apps) = (Trial::start(""), apps());
    let before = trial.run(&apps, &FAULTS);
    let mut all_met = print_deliveries(&apps, &before);

    // An app that is given one set for several faults is run once.
    let (mut advised, mut pieces) = (Vec::<(usize, Vec<String>)>::new(), Vec::new());
    for (app, outcome) in before.iter().enumerate() {
        for (fault, felt) in outcome.felt.iter().enumerate() {
            let case = (app, felt.advised_settings());
            if !case.1.is_empty() {
                let run = advised.iter().position(|known| *known == case).unwrap_or(advised.len());
                advised.extend((run == advised.len()).then_some(case));
                pieces.push((app, fault, run));
            }
        }
    }
    let again = |(run, (app, settings)): (usize, &(usize, Vec<String>))| {
        apps[*app].advised(format!("{}-{run}", apps[*app].name), settings)
    };
    let advised_apps: Vec<App> = advised.iter().enumerate().map(again).collect();
    let after = trial.run(&advised_apps, &FAULTS);
    all_met &= print_deliveries(&advised_apps, &after);

    println!(
        "\n| App | Fault | Settings | Before | Promised | After | Lost | Doubled |\n|---|---|---|--:|--:|--:|--:|--:|"
    );
    for (app, fault, run) in pieces {
        let (was, is) = (&before[app].felt[fault], &after[run].felt[fault]);
        let [old, new] = [&before[app], &after[run]].map(|outcome| {
            let struck = || outcome.felt.iter().enumerate().filter(|(index, _)| [fault, CRASH].contains(index));
            [
                struck().map(|(_, felt)| felt.damage.lost).sum::<usize>(),
                struck().map(|(_, felt)| felt.damage.doubled).sum(),
            ]
        });
        let met = [was.promise_is_kept_by(is.pause_ms), new[0] <= old[0], new[1] <= old[1]];
        all_met &= met == [true; 3];
        let ([pause, lost, doubled], promised) = (met.map(mark), was.reported["advised_pause_ms"].as_f64().unwrap());
        println!(
            "| {} | {:?} | {} | {:.1} s | {:.1} s | {:.1} s{pause} | {} → {}{lost} | {} → {}{doubled} |",
            apps[app].name,
            FAULTS[fault],
            advised[run].1.join(" "),
            was.pause_ms / 1000.0,
            promised / 1000.0,
            is.pause_ms / 1000.0,
            old[0],
            new[0],
            old[1],
            new[1]
        );
    }
    if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Also keeps each log. Returns whether no loss passed the gate, and no second copy went uncounted.
fn print_deliveries(apps: &[App], outcomes: &[Outcome]) -> bool {
    let (logs, mut all_met) = (tools::cache().join("advice"), true);
    std::fs::create_dir_all(&logs).unwrap();
    println!(
        "\n| App | Move | Hang | Crash | Lost | Gate exits | Doubled | Said, at most |\n|---|{}",
        "--:|".repeat(7)
    );
    for (app, Outcome { felt, damage, delivery, gate, sidecar }) in apps.iter().zip(outcomes) {
        std::fs::copy(sidecar.events_file(), logs.join(format!("{}.jsonl", app.name))).unwrap();
        let twice = delivery["records_maybe_twice"].as_u64().unwrap();
        let met = [damage.lost == 0 || *gate != 0, twice >= damage.doubled as u64];
        all_met &= met == [true; 2];
        let ([gated, counted], pauses) =
            (met.map(mark), felt.iter().map(|felt| format!("{:.1} s", felt.pause_ms / 1000.0)));
        let pauses = pauses.collect::<Vec<_>>().join(" | ");
        println!(
            "| {} | {pauses} | {} | {gate}{gated} | {} | {twice}{counted} |",
            app.name, damage.lost, damage.doubled
        );
    }
    all_met
}

fn mark(met: bool) -> &'static str {
    if met { "" } else { ": **missed**" }
}
