//! The scorer, on statements whose worth is plain.

use std::ops::Range;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::scoring::faults::Fault;
use crate::scoring::replay::Moment;
use crate::scoring::score::{Judge, Score, View};
use crate::scoring::truth::{App, Billing, Injected, SECOND, Truth, Usage};

const SHARP: [u32; 4] = [1, 0, 0, 0];
const OPEN: [u32; 4] = [0, 1, 0, 0];
const SILENT: [u32; 4] = [0, 0, 1, 0];
const WRONG: [u32; 4] = [0, 0, 0, 1];

fn seconds(start: i64, end: i64) -> Range<i64> {
    start * SECOND..end * SECOND
}

fn at(second: u64) -> String {
    humantime::format_rfc3339(UNIX_EPOCH + Duration::from_secs(second)).to_string()
}

/// Broker 2 crashes at 100 s. It has successors at 110 s, and the app gets through at 120 s.
fn crash() -> Truth {
    let app = App {
        name: "app".into(),
        usage: Usage::Steady,
        waits: Vec::from([seconds(100, 120)]),
        first_failure: None,
        lost: Vec::new(),
        lost_acknowledged: 0,
    };
    Truth {
        span: seconds(0, 200),
        injected: vec![Injected {
            fault: Fault::Crash,
            billing: Billing::Lead,
            broker: Some(2),
            span: seconds(100, 130),
        }],
        unserved: [seconds(100, 110)].into_iter().collect(),
        apps: vec![app],
    }
}

fn fault(kind: &str, broker: i32) -> Value {
    json!({"kind": kind, "broker": broker, "start": at(100)})
}

/// A right report, but for these parts.
fn saying(parts: Value) -> Value {
    let mut status = json!({
        "summary": {"health": "trouble", "verdict": "Broker 2 dropped its connections."},
        "faults": [fault("broker_crash", 2)], "findings": [], "pauses": [],
    });
    status.as_object_mut().unwrap().extend(parts.as_object().unwrap().clone());
    status
}

/// The grades and the wrong statements, after a live status at 108 s and the report.
fn judge(live: Value, last: Value) -> ([u32; 4], Vec<String>) {
    let (truth, mut score) = (crash(), Score::default());
    let apps = [&truth.apps[0]];
    let mut judge = Judge::new(&truth, View::Alone, &apps);
    judge.hear(Moment::Live, 108 * SECOND, &saying(live));
    let last = saying(last);
    judge.hear(Moment::Final, 200 * SECOND, &last);
    score.conclude(&judge, 200 * SECOND, &last);
    (score.totals(), score.mistakes.into_iter().map(|(_, mistake)| mistake.words).collect())
}

fn wrong(words: &str) -> ([u32; 4], Vec<String>) {
    (WRONG, vec![words.to_owned()])
}

#[test]
fn a_true_answer_is_sharp_or_open_and_none_is_silent() {
    let one_of = |candidates: [Value; 2]| json!({"kind": "broker_crash", "start": at(100), "candidates": candidates});
    for (faults, grade) in [
        (json!([fault("broker_crash", 2)]), SHARP),
        (json!([fault("broker_loss", 2)]), OPEN),
        (json!([one_of([fault("broker_crash", 1), fault("broker_crash", 2)])]), OPEN),
        (json!([one_of([fault("broker_crash", 1), fault("broker_crash", 3)])]), WRONG),
        (json!([]), SILENT),
    ] {
        assert_eq!(judge(json!({}), json!({"faults": faults})).0, grade, "{faults}");
    }
}

#[test]
fn one_false_statement_beside_the_right_one_is_wrong_even_if_it_is_taken_back() {
    let beside = |other: Value| json!({"faults": [fault("broker_crash", 2), other]});
    let finding = |kind: &str, broker: Value, evidence: &str| json!({"findings": [{"kind": kind, "broker": broker, "raised": at(105), "evidence": evidence}]});
    for (said, words) in [
        (beside(fault("broker_slow", 1)), "fault broker_slow 1"),
        (beside(fault("broker_restart", 2)), "fault broker_restart 2"),
        (beside(json!({"kind": "broker_crash", "broker": 2, "start": at(50)})), "fault broker_crash 2"),
        (finding("no_election", Value::Null, ""), "finding no_election null"),
        (finding("records_given_up", Value::Null, ""), "finding records_given_up null"),
        (finding("broker_loss", json!(2), "It is a rolling restart."), "a rolling restart"),
        (json!({"summary": {"health": "calm", "verdict": ""}}), "calm while an app waited"),
        (json!({"summary": {"health": "trouble", "verdict": "Broker 3 answered late."}}), "verdict on broker 3"),
    ] {
        assert_eq!(judge(said, json!({})).1, [words]);
    }
    assert_eq!(judge(beside(fault("broker_slow", 1)), json!({})), wrong("fault broker_slow 1"));
}

#[test]
fn time_is_the_clusters_for_just_as_long_as_the_probe_could_not_write() {
    let charged = |cluster_s: u32, broker: i32| {
        let charges = json!([
            {"ms": cluster_s * 1000, "party": "cluster", "reason": "leader_down", "broker": broker},
            {"ms": (20 - cluster_s) * 1000, "party": "client", "reason": "backoff"},
        ]);
        judge(json!({}), json!({"pauses": [{"start": at(100), "charges": charges}]}))
    };
    assert_eq!(charged(10, 2), (SHARP, Vec::new()));
    assert_eq!(charged(13, 2), wrong("charge to cluster"));
    assert_eq!(charged(7, 2), wrong("charge to client"));
    assert_eq!(charged(10, 1), wrong("charge leader_down to broker 1"));
}
