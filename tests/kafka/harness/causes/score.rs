//! Compares the report over a saved event log with the truth that is saved beside it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::truth::{Injected, Truth};
use crate::harness::spans::Spans;
use crate::support::process::run;
use crate::support::proxy::BINARY;

/// A fault shows no sooner than it is injected, and no later than this after it is undone.
const SHOWS_WITHIN: i64 = 5_000_000;
/// Clients can feel it for a default request timeout more.
const FELT_WITHIN: i64 = 35_000_000;
/// The probe writes each 100 ms, and has a retry of its own to make.
const PROBE_ERROR: i64 = 250_000;
pub const NEVER: i64 = i64::MAX;
pub const NOTHING: &str = "nothing";

/// Every proxy is recorded with `--witness`, which changes none of its other events.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Witness {
    /// Its sightings are left out.
    None,
    Own,
    /// They are left out, and the log of `leaderlens witness` is merged in.
    Standalone,
}

#[derive(Debug, Default)]
pub struct Score {
    /// From what was injected to what was reported, for faults that cost an app over half a second.
    pub confusion: BTreeMap<(String, String), u32>,
    pub costly: u32,
    pub found: u32,
    /// Faults that name a broker to which nothing was done.
    pub innocents: u32,
    /// Faults and findings from before anything was done.
    pub in_calm: u32,
    pub paused_s: f64,
    pub right_fault_s: f64,
    pub wrong_party_s: f64,
    pub unknown_s: f64,
    /// For each election in the controllers' log, how much later the witness dates it.
    pub election_errors_ms: Vec<i64>,
    /// For each lost quorum, how much later `no_election` was raised.
    pub no_election_after_ms: Vec<i64>,
    /// Each mistake, in words.
    pub mistakes: Vec<String>,
}

impl Score {
    /// Scores every log in the folder whose name is `chosen`.
    pub fn of(folder: &Path, witness: Witness, chosen: impl Fn(&str) -> bool) -> Self {
        let mut names: Vec<String> =
            folder.read_dir().unwrap().map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        let mut score = Self::default();
        for name in names.iter().filter_map(|name| name.strip_suffix(".truth.json")).filter(|name| chosen(name)) {
            let truth = std::fs::read(folder.join(format!("{name}.truth.json"))).unwrap();
            let report = report(folder, name, witness);
            let (truth, report) = (serde_json::from_slice(&truth).unwrap(), serde_json::from_str(&report).unwrap());
            score.add_faults(name, &truth, &report);
            score.add_charges(name, &truth, &report);
            score.add_timings(&truth, &report);
        }
        score
    }

    /// What was never seen counts as `NEVER`.
    fn add_timings(&mut self, truth: &Truth, report: &Value) {
        let seen = report["witness"]["elections"]["items"].as_array().map_or(&[][..], Vec::as_slice);
        for election in &truth.elections {
            let is_it = |seen: &&Value| {
                let has_partition = seen["partitions"].as_array().unwrap().contains(&election.partition.into());
                seen["topic"] == election.topic && seen["leader"] == election.leader && has_partition
            };
            self.election_errors_ms.push(delay_ms(election.at, seen.iter().filter(is_it).map(|seen| &seen["named"])));
        }
        for lost in truth.injected.iter().filter(|injected| injected.kind == "no_election") {
            let second_kill =
                truth.injected.iter().map(|other| other.span.start).filter(|at| lost.span.contains(at)).max();
            let findings = items(&report["findings"]).iter().filter(|finding| finding["kind"] == "no_election");
            self.no_election_after_ms.push(delay_ms(second_kill.unwrap(), findings.map(|finding| &finding["raised"])));
        }
    }

    fn add_faults(&mut self, name: &str, truth: &Truth, report: &Value) {
        let faults = items(&report["faults"]);
        for injected in truth.injected.iter().filter(|injected| was_costly(injected, truth)) {
            let during: Vec<&Value> = faults.iter().filter(|fault| began_during(fault, injected)).collect();
            let right = during.iter().find(|fault| is(fault, injected));
            let nearest = during.iter().min_by_key(|fault| (micros(&fault["start"]) - injected.span.start).abs());
            let reported = match right.or(nearest).map(|fault| fault["kind"].as_str().unwrap()) {
                Some(kind) if right.is_none() && kind == injected.kind => format!("{kind}, but not its broker"),
                kind => kind.unwrap_or(NOTHING).to_owned(),
            };
            if right.is_none() {
                self.mistakes.push(format!("{name}: {injected:?} was reported as {reported}"));
            }
            *self.confusion.entry((injected.kind.clone(), reported)).or_default() += 1;
            self.costly += 1;
            self.found += u32::from(right.is_some());
        }
        for fault in faults.iter().filter(|fault| !fault["broker"].is_null()) {
            let touched = |injected: &Injected| {
                let to_all = injected.broker.is_none() && fault["kind"] == injected.kind;
                began_during(fault, injected) && (to_all || injected.broker.is_some_and(|id| fault["broker"] == id))
            };
            if !truth.injected.iter().any(touched) {
                self.innocents += 1;
                self.mistakes
                    .push(format!("{name}: innocent: {} {} {}", fault["kind"], fault["broker"], fault["start"]));
            }
        }
        let starts = faults.iter().map(|fault| &fault["start"]);
        let starts = starts.chain(items(&report["findings"]).iter().map(|finding| &finding["raised"]));
        // A hang is dated by the first request that it left unanswered, which was sent just before it.
        let calm = truth.calm.start..truth.calm.end - PROBE_ERROR;
        self.in_calm += starts.filter(|start| calm.contains(&micros(start))).count() as u32;
    }

    fn add_charges(&mut self, name: &str, truth: &Truth, report: &Value) {
        let widened = |by: i64| -> Spans { truth.unserved.iter().map(|span| span.start - by..span.end + by).collect() };
        let (surely_unserved, maybe_unserved) = (widened(-PROBE_ERROR), widened(PROBE_ERROR));
        for pause in items(&report["pauses"]).iter().filter(|pause| micros(&pause["start"]) > truth.calm.start) {
            let mut start = micros(&pause["start"]);
            for charge in pause["charges"].as_array().unwrap() {
                let span = start..start + (charge["ms"].as_f64().unwrap() * 1000.0) as i64;
                let (slice, reason) = (Spans(vec![span.clone()]), charge["reason"].as_str().unwrap());
                let fault = items(&report["faults"]).iter().find(|fault| fault["fault_id"] == charge["fault_id"]);
                let is_right = truth.injected.iter().any(|injected| {
                    fault.is_some_and(|fault| is(fault, injected)) && overlaps(&span, injected, FELT_WITHIN)
                });
                let wrong_party = match charge["party"].as_str().unwrap() {
                    "client" => slice.within(&surely_unserved).seconds(),
                    // The probe has no quota and no coordinator.
                    "cluster" if !matches!(reason, "throttled" | "coordinator") => {
                        slice.without(&maybe_unserved).seconds()
                    }
                    _ => 0.0,
                };
                if (!is_right && slice.seconds() > 2.0) || wrong_party > 1.0 {
                    let client = &pause["client_id"];
                    self.mistakes.push(format!("{name}: {client} at {start}: {charge}, wrong party {wrong_party} s"));
                }
                self.paused_s += slice.seconds();
                self.right_fault_s += if is_right { slice.seconds() } else { 0.0 };
                self.wrong_party_s += wrong_party;
                self.unknown_s += if charge["party"] == "unknown" { slice.seconds() } else { 0.0 };
                start = span.end;
            }
        }
    }
}

fn report(folder: &Path, name: &str, witness: Witness) -> String {
    let log = run(Command::new("gzip").arg("-dc").arg(folder.join(format!("{name}.jsonl.gz"))));
    let kept =
        log.split_inclusive('\n').filter(|line| witness == Witness::Own || !line.contains(r#""type":"sighting""#));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, kept.collect::<String>()).unwrap();
    let standalone = folder.join(format!("{}-witness.jsonl.gz", name.split_once('-').unwrap().0));
    run(Command::new(BINARY)
        .args(["report", "--format", "json"])
        .arg(file.path())
        .args((witness == Witness::Standalone).then_some(standalone)))
}

/// To the first of the times that is not before `from`.
fn delay_ms<'a>(from: i64, times: impl Iterator<Item = &'a Value>) -> i64 {
    times.map(|time| (micros(time) - from) / 1000).filter(|delay| *delay >= -1).min().unwrap_or(NEVER)
}

fn items(page: &Value) -> &[Value] {
    page["items"].as_array().unwrap()
}

fn micros(time: &Value) -> i64 {
    let time = humantime::parse_rfc3339(time.as_str().unwrap()).unwrap();
    time.duration_since(std::time::UNIX_EPOCH).unwrap().as_micros() as i64
}

/// Whether a pause began while it lasted, and no later fault had been injected by then.
fn was_costly(injected: &Injected, truth: &Truth) -> bool {
    // Where one election moves both, the apps' timers cannot say which of the two they felt.
    let beside_leaders = |other: &Injected| other.kind == "leader_move" && other.span == injected.span;
    if injected.kind == "coordinator_move" && truth.injected.iter().any(beside_leaders) {
        return false;
    }
    let starts = truth.injected.iter().map(|other| other.span.start);
    let next = starts.filter(|start| *start > injected.span.end).min().unwrap_or(i64::MAX);
    let during = injected.span.start - PROBE_ERROR..(injected.span.end + 1_000_000).min(next - PROBE_ERROR);
    truth.felt.iter().any(|pause| during.contains(&pause.start))
}

fn overlaps(span: &Range<i64>, injected: &Injected, late: i64) -> bool {
    span.end > injected.span.start - 1_000_000 && span.start < injected.span.end + late
}

fn began_during(fault: &Value, injected: &Injected) -> bool {
    overlaps(&(micros(&fault["start"])..micros(&fault["start"])), injected, SHOWS_WITHIN)
}

fn is(fault: &Value, injected: &Injected) -> bool {
    fault["kind"] == injected.kind
        && injected.broker.is_none_or(|broker| fault["broker"] == broker)
        && began_during(fault, injected)
}
