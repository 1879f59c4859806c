//! Holds each fault and finding that is reported against what was injected.

use serde_json::Value;

use super::faults::{Fault, Side};
use super::truth::{App, Injected, SECOND, Truth};

/// A fault is dated by a request, and a consumer's can be out for 5 s before anything is wrong.
const DATED_WITHIN: i64 = 6 * SECOND;
/// A finding can wait for the evidence of a client's request timeout.
const FOUND_WITHIN: i64 = 65 * SECOND;
/// A broker that has just started can really be slow.
const COLD_FOR: i64 = 90 * SECOND;

/// From the best to the worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grade {
    /// It names the one true kind and broker.
    Sharp,
    /// It is true, and leaves room for other answers.
    Open,
    Silent,
    Wrong,
}

pub fn micros(time: &Value) -> i64 {
    let time = humantime::parse_rfc3339(time.as_str().unwrap()).unwrap();
    time.duration_since(std::time::UNIX_EPOCH).unwrap().as_micros() as i64
}

fn broker_of(claim: &Value) -> Option<i32> {
    claim["broker"].as_i64().map(|id| id as i32)
}

/// How well a kind and a broker, said at `now`, describe one injected fault.
fn fit(kind: &str, broker: Option<i32>, injected: &Injected, now: i64) -> Grade {
    let nature = injected.fault.nature();
    let is_true = kind == nature.kind
        || nature.vaguer.contains(&kind)
        || (nature.while_it_lasts.contains(&kind) && now < injected.span.end);
    match (broker, injected.broker) {
        // These name whoever refused or let go, and accuse nobody.
        _ if kind == "coordinator_move" && nature.kind != kind && injected.fault.moves_leaders() => Grade::Silent,
        (Some(named), Some(true_one)) if named != true_one => Grade::Wrong,
        (Some(_), _) | (None, None) if kind == nature.kind => Grade::Sharp,
        (None, _) if kind == "broker_slow" && injected.fault.holds_up_writes() => Grade::Open,
        _ if is_true => Grade::Open,
        _ => Grade::Wrong,
    }
}

/// Its grade as an account of `injected`. Of several candidates, one must be true.
pub fn grade(fault: &Value, injected: &Injected, now: i64) -> Grade {
    let fit = |claim: &Value| fit(claim["kind"].as_str().unwrap(), broker_of(claim), injected, now);
    match fault["candidates"].as_array().filter(|candidates| candidates.len() > 1) {
        _ if !injected.around(DATED_WITHIN, DATED_WITHIN).contains(&micros(&fault["start"])) => Grade::Wrong,
        Some(candidates) => candidates.iter().map(fit).min().unwrap().max(Grade::Open),
        None => fit(fault),
    }
}

fn was_slow_by_itself(truth: &Truth, broker: Option<i32>, at: i64) -> bool {
    let has_just_started = |injected: &Injected| {
        injected.fault.nature().vaguer.contains(&"broker_loss")
            && broker.is_none_or(|broker| injected.broker == Some(broker) || injected.fault == Fault::Replacement)
            && (injected.span.end..injected.span.end + COLD_FOR).contains(&at)
    };
    let probe_waited = truth.unserved.0.iter().any(|span| (span.start - SECOND..span.end + 3 * SECOND).contains(&at));
    probe_waited && truth.injected.iter().any(has_just_started)
}

fn clean_restarts(truth: &Truth, until: i64) -> usize {
    let clean =
        truth.injected.iter().filter(|done| done.fault.nature().kind == "broker_restart" && done.span.start < until);
    clean.map(|done| done.broker).collect::<std::collections::BTreeSet<_>>().len()
}

/// What is wrong with a reported fault, if anything is.
pub fn check_fault(fault: &Value, truth: &Truth, now: i64) -> Option<String> {
    let (kind, start) = (fault["kind"].as_str().unwrap(), micros(&fault["start"]));
    let mut told_of = truth.injected.iter().filter(|injected| grade(fault, injected, now) != Grade::Wrong).peekable();
    if told_of.peek().is_none() {
        let is_true =
            |claim: &Value| claim["kind"] == "broker_slow" && was_slow_by_itself(truth, broker_of(claim), start);
        let is_excused = is_true(fault) || fault["candidates"].as_array().is_some_and(|all| all.iter().any(is_true));
        return (!is_excused).then(|| format!("fault {kind} {}", fault["broker"]));
    }
    let is_rolling = told_of.any(|done| done.fault.nature().kind == "broker_restart") && clean_restarts(truth, now) > 1;
    (!fault["rolling_restart"].is_null() && !is_rolling).then(|| "a rolling restart".to_owned())
}

pub fn check_finding(finding: &Value, truth: &Truth, apps: &[&App], now: i64) -> Option<String> {
    let (kind, broker, raised) = (finding["kind"].as_str().unwrap(), broker_of(finding), micros(&finding["raised"]));
    let recent = || truth.injected.iter().filter(|injected| injected.around(SECOND, FOUND_WITHIN).contains(&raised));
    // It is judged by what was true when it was raised, and stays raised for a while after that.
    let is = |kinds: &[&str]| {
        recent().any(|injected| kinds.iter().any(|kind| fit(kind, broker, injected, raised) <= Grade::Open))
    };
    let absences = |broker: Option<i32>, within: i64| {
        let gone = truth.injected.iter().filter(|injected| {
            injected.fault.nature().vaguer.contains(&"broker_loss") || injected.fault == Fault::StuckFollower
        });
        gone.filter(|injected| {
            broker.is_none_or(|_| injected.broker == broker) && injected.around(0, within).contains(&raised)
        })
        .count()
    };
    // A capture's instance is its file.
    let is_about =
        |app: &&&App| apps.len() == 1 || finding["client_instance"].as_str().is_none_or(|name| name == app.name);
    let mut about = apps.iter().filter(is_about);
    let is_true = match kind {
        "broker_loss" | "broker_hang" | "broker_refusing" | "network_path" | "no_election" | "offline_partition" => {
            is(&[kind])
        }
        "slow_broker" => is(&["broker_slow", "throttling"]) || was_slow_by_itself(truth, broker, raised),
        "metadata_lag" => is(&["stale_metadata"]),
        "proxy_refusing" => is(&["proxy"]),
        "flapping_broker" => absences(broker, 600 * SECOND) >= 3,
        "election_storm" => absences(None, 300 * SECOND) >= 3,
        "suspected_data_loss" => about.any(|app| app.lost_acknowledged > 0),
        "records_given_up" => about.any(|app| app.first_failure.is_some_and(|failed| failed < now + SECOND)),
        "stuck_consumer" => {
            about.any(|app| app.waits.iter().any(|wait| (wait.start..wait.end + DATED_WITHIN).contains(&raised)))
        }
        "coordinator_wait" | "isr_shrink" => truth.injected.iter().any(|done| done.span.start < raised),
        "tls_failure" | "login_refused" | "missing_topic" | "topic_creation" | "misrouted_write" => false,
        // These say that nothing is broken.
        "transient_election" | "preferred_election" => recent().any(|injected| injected.fault.moves_leaders()),
        "slow_retry" | "stale_client" => {
            !truth.injected.iter().any(|cut| cut.fault.nature().side == Side::Network && cut.span.contains(&raised))
        }
        _ => true,
    };
    let is_rolling = finding["evidence"].as_str().unwrap().contains("rolling restart");
    if is_rolling && (clean_restarts(truth, now) < 2 || !is(&["broker_restart"])) {
        return Some("a rolling restart".to_owned());
    }
    (!is_true).then(|| format!("finding {kind} {}", finding["broker"]))
}
