//! How long `leaderlens report` takes over a million events, and in how much memory:
//! `cargo bench --bench report`.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[path = "../tests/support/mod.rs"]
mod support;

use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;
use support::process::Process;

const EVENTS: usize = 1_000_000;
const DEMO_LOG: &str = include_str!("../tests/fixtures/events-v1.jsonl");
const DEMO_LENGTH: Duration = Duration::from_secs(20);

/// Repeats the demo's events, each time later and under one of 200 topics and 50 sets of clients.
fn write_log(path: &Path, only: Option<&str>) -> usize {
    let events: Vec<Value> = DEMO_LOG
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .filter(|event: &Value| only.is_none_or(|kind| event["type"] == kind))
        .collect();
    let (mut file, mut stalls) = (BufWriter::new(std::fs::File::create(path).unwrap()), 0);
    for (round, event) in (0..).flat_map(|round: u32| events.iter().map(move |event| (round, event))).take(EVENTS) {
        let mut event = event.clone();
        for (field, value) in event.as_object_mut().unwrap().iter_mut().filter(|(_, value)| value.is_string()) {
            let text = value.as_str().unwrap();
            *value = match field.as_str() {
                "time" | "start" => {
                    humantime::format_rfc3339_millis(humantime::parse_rfc3339(text).unwrap() + DEMO_LENGTH * round)
                        .to_string()
                }
                "topic" => format!("{text}-{}", round % 200),
                "client_id" => format!("{text}-{}", round % 50),
                _ => continue,
            }
            .into();
        }
        stalls += usize::from(event["type"] == "stall");
        writeln!(file, "{event}").unwrap();
    }
    stalls
}

fn main() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("events.jsonl");
    println!("| A million events | File, MB | Seconds (target 5) | Peak MB (target 200) |\n|---|--:|--:|--:|");
    for (name, only) in [("the demo's mix", None), ("all stalls", Some("stall"))] {
        let (stalls, began, mut peak_kib) = (write_log(&log, only), Instant::now(), 0);
        let mut report = Process::spawn(
            Command::new(support::proxy::BINARY).args(["report", "--format", "json"]).arg(&log),
            &folder.path().join("report"),
        );
        while report.exited().is_none() {
            peak_kib = report.try_memory_kib("VmHWM").unwrap_or(peak_kib);
            support::sleep_ms(5);
        }
        let seconds = began.elapsed().as_secs_f64();
        assert_eq!(serde_json::from_str::<Value>(&report.stdout()).unwrap()["summary"]["stalls"], stalls);
        println!(
            "| {name} | {} | {seconds:.1} | {} |",
            log.metadata().unwrap().len() / 1_000_000,
            peak_kib * 1024 / 1_000_000
        );
    }
}
