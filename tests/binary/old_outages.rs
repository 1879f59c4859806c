//! Logs with no exchanges, written in front of real Kafka, and what was done to the cluster.

use std::process::Command;

use serde_json::Value;

use crate::support::process::run;
use crate::support::proxy::BINARY;

fn report(names: &[&str]) -> Value {
    let logs =
        names.iter().map(|name| format!("{}/tests/fixtures/outages/{name}.jsonl.gz", env!("CARGO_MANIFEST_DIR")));
    serde_json::from_str(&run(Command::new(BINARY).args(["report", "--format", "json"]).args(logs))).unwrap()
}

fn items<'a>(report: &'a Value, list: &str) -> impl DoubleEndedIterator<Item = &'a Value> {
    report[list]["items"].as_array().unwrap().iter()
}

/// Oldest first, with the minute and second of each.
fn faults(report: &Value) -> Vec<String> {
    let mut faults: Vec<&Value> = items(report, "faults").collect();
    faults.sort_by_key(|fault| fault["start"].as_str());
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let told =
        |fault: &&Value| format!("{} {} {}", &text(&fault["start"])[14..19], text(&fault["kind"]), fault["broker"]);
    faults.iter().map(told).collect()
}

fn has_finding(report: &Value, kind: &str) -> bool {
    items(report, "findings").any(|finding| finding["kind"] == kind)
}

/// After a slow start, every leader was moved, broker 2 killed, a preferred election held, and broker 3 frozen for 8 s.
#[test]
fn four_faults_in_half_a_minute_are_kept_apart_and_the_costliest_is_the_verdict() {
    let report = report(&["four-faults"]);
    assert_eq!(
        faults(&report),
        [
            "16:17 unclear null",
            "16:21 leader_move null",
            "16:25 broker_loss 2",
            "16:44 leader_move 3",
            "16:47 unclear 3"
        ]
    );
    assert!(!has_finding(&report, "slow_broker"), "a hang that ends in an election is told once");
    let verdict = report["summary"]["verdict"].as_str().unwrap();
    assert!(verdict.ends_with("paused for up to 9.5 s: broker 3 froze or was cut off from the cluster."), "{verdict}");
    assert!(!has_finding(&report, "stale_client"));
}

/// Each broker was stopped gracefully and started again, with a preferred election after each.
#[test]
fn a_clean_rolling_restart_is_no_storm() {
    let report = report(&["rolling-restart"]);
    let restarts: Vec<String> = faults(&report).into_iter().filter(|fault| !fault.contains("leader_move")).collect();
    assert_eq!(restarts, ["43:46 broker_restart 1", "45:09 broker_restart 2", "46:32 broker_restart 3"]);
    assert_eq!(items(&report, "faults").filter(|fault| !fault["rolling_restart"].is_null()).count(), 3);
    assert!(!has_finding(&report, "election_storm"));
}

/// Nodes 2 and 3 were killed for over two minutes, and 906 records expired.
#[test]
fn a_lost_quorum_is_named_and_its_loss_is_neither_invented_nor_ruled_out() {
    let report = report(&["quorum-lost"]);
    assert_eq!(faults(&report), ["39:02 broker_crash 2", "39:03 broker_loss 3", "39:11 no_election null"]);
    let incident = items(&report, "incidents").next_back().unwrap();
    assert_eq!(incident["kind"], "no_election");
    assert!(!has_finding(&report, "records_given_up") && report["summary"]["records_unacknowledged"] == 0);
    let unknown = items(&report, "clients").filter(|client| client["delivery"]["records_maybe_dropped"].is_null());
    assert_eq!(unknown.count(), 1, "the producer, and not the consumer");
    let log = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/outages/quorum-lost.jsonl.gz");
    let gate = Command::new(BINARY).args(["report", "--max-unacknowledged", "0", log]).output().unwrap();
    assert_eq!(gate.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&gate.stderr).contains("do not say what became of its records"));
}

/// With Kafka's default timeouts: broker 1 restarted, broker 2 was paused and then lost power, broker 3 stopped
/// replicating, packets were lost, broker 3 was cut off from the cluster, and a firewall hid broker 1.
#[test]
fn a_bad_day_names_no_innocent_broker_and_the_witness_makes_it_sharp() {
    let without_moves = |names| {
        let report = report(names);
        assert!(
            items(&report, "faults").all(|fault| fault["rolling_restart"].is_null())
                && !has_finding(&report, "no_election")
        );
        faults(&report).into_iter().filter(|fault| !fault.contains("leader_move")).collect::<Vec<_>>().join(", ")
    };
    assert_eq!(
        without_moves(&["day-java"]),
        "42:03 broker_restart 1, 42:53 unclear null, 43:13 unclear 2, 45:16 unclear null, 46:51 unclear null, \
         47:29 unclear 3, 49:03 network_path 1"
    );
    assert_eq!(
        without_moves(&["day-java", "day-witness"]),
        "42:03 broker_restart 1, 42:53 broker_hang 2, 43:13 broker_hang 2, 45:16 follower_lag 3, 46:51 unclear null, \
         47:29 broker_isolated 3, 49:03 network_path 1"
    );
}

#[test]
fn one_log_always_gives_one_report() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/lab/13");
    let logs = ["java", "java.captured", "witness"].map(|name| folder.join(format!("{name}.jsonl.gz")));
    let report = || {
        let mut command = std::process::Command::new(crate::support::proxy::BINARY);
        crate::support::process::run(command.args(["report", "--format", "json"]).args(&logs))
    };
    assert!(report() == report());
}
