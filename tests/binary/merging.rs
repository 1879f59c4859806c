//! `report` over several logs, beside a baseline, and as Markdown.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::support::process::run;
use crate::support::proxy::BINARY;

fn outage(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/outages/{name}.jsonl.gz"))
}

/// A real outage as another pod would have logged it.
fn copy(folder: &Path, instance: &str, cluster: &str, ahead: Duration) -> PathBuf {
    let log = run(Command::new("gzip").arg("-dc").arg(outage("four-faults")));
    let changed = log.lines().map(|line| {
        let mut event: Value = serde_json::from_str(line).unwrap();
        for (field, value) in event.as_object_mut().unwrap().iter_mut().filter(|(_, value)| value.is_string()) {
            *value = match field.as_str() {
                "time" | "start" => {
                    humantime::format_rfc3339_millis(humantime::parse_rfc3339(value.as_str().unwrap()).unwrap() + ahead)
                        .to_string()
                        .into()
                }
                "instance" | "run_id" => instance.into(),
                "cluster_id" => cluster.into(),
                _ => continue,
            };
        }
        format!("{event}\n")
    });
    let file = folder.join(format!("{instance}.jsonl"));
    std::fs::write(&file, changed.collect::<String>()).unwrap();
    file
}

fn report(files: &[PathBuf], flags: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.arg("report").args(files).args(flags.split_whitespace());
    command
}

fn json(files: &[PathBuf], flags: &str) -> Value {
    serde_json::from_str(&run(report(files, flags).args(["--format", "json"]))).unwrap()
}

#[track_caller]
fn assert_ends(mut command: Command, code: i32, said: &str) {
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(code) && errors.contains(said), "{}: {errors}", output.status);
}

#[test]
fn logs_of_two_clusters_are_refused_unless_one_is_chosen() {
    let folder = tempfile::tempdir().unwrap();
    let logs = [("a", "east"), ("b", "west")].map(|(pod, cluster)| copy(folder.path(), pod, cluster, Duration::ZERO));
    assert_ends(report(&logs, ""), 2, "these logs are of 2 clusters (east in");
    assert_ends(report(&logs, "--cluster north"), 2, "no log is of the cluster 'north'");
    assert_eq!(json(&logs, "--cluster west")["summary"]["instances"], serde_json::json!(["b"]));
}

#[test]
fn with_clocks_two_minutes_apart_each_election_counts_once_and_the_skew_is_stated() {
    let folder = tempfile::tempdir().unwrap();
    let logs = [("a", 0), ("b", 120), ("c", 0)]
        .map(|(pod, ahead)| copy(folder.path(), pod, "east", Duration::from_secs(ahead)));
    let (alone, merged) = (json(&logs[..1], ""), json(&logs, ""));
    assert_eq!(
        (&merged["faults"]["total"], &merged["summary"]["leader_changes"]),
        (&alone["faults"]["total"], &alone["summary"]["leader_changes"])
    );
    assert_eq!(merged["summary"]["clock_skews"], serde_json::json!([{"instance": "b", "ahead_ms": 120_000}]));
    assert!(run(&mut report(&logs, "")).contains("That of b is 2.0 min ahead"));
    assert_eq!(json(&[logs[0].clone(), logs[2].clone()], "")["summary"]["clock_skews"], serde_json::json!([]));
}

#[test]
fn more_logs_than_may_be_open_at_once_merge_whole() {
    let (folder, log) = (tempfile::tempdir().unwrap(), include_str!("../fixtures/events-v1.jsonl"));
    let first: Value = serde_json::from_str(log.lines().next().unwrap()).unwrap();
    let write = |pod: usize| {
        let file = folder.path().join(format!("pod{pod}.jsonl"));
        std::fs::write(&file, log.replace(first["run_id"].as_str().unwrap(), &format!("run{pod}"))).unwrap();
        file
    };
    let mut few_files = crate::limited("-n 100");
    few_files.args(["report", "--format", "json", "--limit", "1"]).args((0..150).map(write));
    let merged: Value = serde_json::from_str(&run(&mut few_files)).unwrap();
    assert_eq!(merged["summary"]["stalls"], 150 * log.matches(r#""type":"stall""#).count());
}

#[test]
fn a_run_is_no_worse_than_itself_and_too_few_faults_prove_nothing() {
    let beside_itself =
        |name: &str| ([outage(name)], format!("--baseline {} --no-worse-than 10", outage(name).display()));
    let (log, flags) = beside_itself("rolling-restart");
    let compared = json(&log, &flags);
    assert_eq!(compared["baseline"]["faults"], compared["faults"]);
    assert_eq!(compared["comparison"][0]["change"], "no_clear_difference");
    let (log, flags) = beside_itself("four-faults");
    assert_ends(report(&log, &flags), 2, "no app met 3 faults of one kind in both runs");
}

#[test]
fn names_stay_text_in_markdown() {
    let (folder, log) = (tempfile::tempdir().unwrap(), include_str!("../fixtures/events-v1.jsonl"));
    let file = folder.path().join("events.jsonl");
    std::fs::write(&file, log.replace(r#""audit""#, r#""<b>|[x](y)*""#)).unwrap();
    let markdown = run(&mut report(&[file], "--format markdown"));
    assert!(markdown.starts_with("## What happened") && markdown.contains(r"| \<b\>\|\[x\](y)\* |"), "{markdown}");
    assert!(!markdown.contains("<b>"), "{markdown}");
}
