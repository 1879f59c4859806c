//! How long `leaderlens report` takes over a million events and over a long outage, and in how much memory:
//! `cargo bench --bench report`. With `-- --beside PATH`, another build reads the million events too.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[path = "../tests/support/mod.rs"]
mod support;

use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant, UNIX_EPOCH};

use serde_json::{Value, json};
use support::process::Process;
use support::proxy::BINARY;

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

/// Half a day in which 20 topics of 100 partitions have no leader. A client sends requests all along,
/// and is told of the first `polled` topics again every 30 s.
fn write_outage(path: &Path, polled: usize) {
    let mut file = BufWriter::new(std::fs::File::create(path).unwrap());
    let mut write = |second: u64, kind: &str, mut event: Value| {
        let time = humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_secs(1_767_607_200 + second));
        let envelope = json!({"v": 1, "type": kind, "time": time.to_string(), "instance": "pod", "run_id": "1",
            "client_id": "payments", "client_host": "127.0.0.1"});
        event.as_object_mut().unwrap().extend(envelope.as_object().unwrap().clone());
        writeln!(file, "{event}").unwrap();
    };
    let topics = Vec::from_iter((0..20).map(|index| format!("topic-{index}")));
    for (second, leader) in [(0, Some(1)), (1, None)] {
        let state =
            |index| json!({"partition": index, "leader": leader, "epoch": second + 1, "replicas": [1], "isr": [1]});
        let partitions = Vec::from_iter((0..100).map(state));
        topics.iter().for_each(|topic| write(second, "partitions", json!({"topic": topic, "partitions": partitions})));
    }
    for second in (10..=12 * 3600).step_by(10) {
        write(second, "activity", json!({"interval_ms": 10_000, "requests": 10, "metadata_requests": 1, "retries": 0}));
        for topic in topics.iter().take(if second % 30 == 0 { polled } else { 0 }) {
            let errors = json!({"topic": topic, "partitions": Vec::from_iter(0..100), "api": "Metadata",
                "error": "LEADER_NOT_AVAILABLE", "code": 5, "count": 100});
            write(second, "errors", errors);
        }
    }
}

/// Prints a row, and returns the report and the seconds that it took.
fn measure(name: &str, binary: &str, log: &Path) -> (Value, f64) {
    let (began, mut peak_kib) = (Instant::now(), 0);
    let mut report = Process::spawn(
        Command::new(binary).args(["report", "--format", "json"]).arg(log),
        &log.with_file_name("report"),
    );
    while report.exited().is_none() {
        peak_kib = report.try_memory_kib("VmHWM").unwrap_or(peak_kib);
        support::sleep_ms(5);
    }
    let (seconds, size) = (began.elapsed().as_secs_f64(), log.metadata().unwrap().len());
    println!("| {name} | {} | {seconds:.2} | {} |", size / 1_000_000, peak_kib * 1024 / 1_000_000);
    (serde_json::from_str(&report.stdout()).unwrap(), seconds)
}

fn main() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("events.jsonl");
    println!(
        "| Half a day, 2,000 leaderless partitions | File, MB | Seconds (target 1) | Peak MB |\n|---|--:|--:|--:|"
    );
    for (name, polled) in [("seen once", 0), ("100 of them seen every 30 s", 1), ("all seen every 30 s", 20)] {
        write_outage(&log, polled);
        assert_eq!(
            measure(name, BINARY, &log).0["summary"]["errors"]["LEADER_NOT_AVAILABLE"].as_u64().unwrap_or(0),
            polled as u64 * 144_000
        );
    }
    println!("\n| A million events | File, MB | Seconds | Peak MB (target 200) |\n|---|--:|--:|--:|");
    for (name, only) in [("the demo's mix", None), ("all stalls", Some("stall"))] {
        let stalls = write_log(&log, only);
        let (report, seconds) = measure(name, BINARY, &log);
        assert_eq!(report["summary"]["stalls"], stalls);
        if let Some(other) = std::env::args().skip_while(|argument| argument != "--beside").nth(1) {
            let theirs = measure("the same, by the other build", &other, &log).1;
            println!("| ratio (target 0.6) | | {:.2} | |", seconds / theirs);
        }
    }
}
