//! The shipped alerts over a saved run of the lab: each fault's metrics by themselves, played through `promtool`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::Command;

use flate2::read::GzDecoder;
use leaderlens::internals::{Diagnosis, Filter, Origin, Resolution, Thresholds, Timestamp, parse_line};
use serde_json::{Value, json};

use crate::support::process::run;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SCRAPE_MS: i64 = 5000;
/// The lab waits this long in calm before its next fault, by when a pause is counted.
const CALM_MS: i64 = 7000;

type Scrape = BTreeMap<String, f64>;

/// The series that the alerts about pauses and findings read.
fn scrape(diagnosis: &mut Diagnosis) -> Scrape {
    let mut series = Scrape::new();
    for ((_, role), counters) in diagnosis.paused_times(|_| true) {
        let labels = format!("instance='a',client_id='java',role='{role}'");
        series
            .insert(format!("leaderlens_pause_duration_seconds_count{{{labels}}}"), counters.durations.count() as f64);
        let short = counters
            .durations
            .buckets(Resolution::Fine)
            .into_iter()
            .filter(|(bound, _)| *bound <= 5.0)
            .map(|(_, count)| count as f64)
            .sum();
        series.insert(format!("leaderlens_pause_duration_seconds_bucket{{{labels},le='5.0'}}"), short);
    }
    let everything = Filter::default();
    let overview = diagnosis.view(&everything, 100).overview();
    for pause in overview.pauses.items.iter().filter(|pause| pause.end.is_none()) {
        let name = format!("leaderlens_open_pause_seconds{{instance='a',client_id='java',role='{}'}}", pause.role);
        series.insert(name, pause.duration_ms / 1000.0);
    }
    for finding in overview.findings.items.iter().filter(|finding| finding.cleared.is_none()) {
        series.insert(format!("leaderlens_findings{{instance='a',kind='{}'}}", finding.kind), 1.0);
    }
    series
}

/// One for each second of the Java app's sidecar.
fn scrapes() -> BTreeMap<i64, Scrape> {
    let log = File::open(format!("{ROOT}/tests/fixtures/lab/13/java.jsonl.gz")).unwrap();
    let mut diagnosis = Diagnosis::new(Thresholds::default(), Filter::default());
    let (mut origin, mut next, mut scrapes) = (Origin::default(), None, BTreeMap::new());
    for line in BufReader::new(GzDecoder::new(log)).lines() {
        let Ok(Some(event)) = parse_line(&line.unwrap(), &mut origin) else { continue };
        let next = next.get_or_insert(event.time.0);
        while *next < event.time.0 {
            diagnosis.advance(Timestamp(*next));
            scrapes.insert(*next, scrape(&mut diagnosis));
            *next += 1000;
        }
        diagnosis.feed(&origin, &event);
    }
    scrapes
}

/// Calm before and after: counters stand still, and gauges are at zero.
fn input_series(scrapes: &[&Scrape]) -> Vec<Value> {
    let names = BTreeMap::from_iter(scrapes.iter().flat_map(|scrape| scrape.keys()).map(|name| (name, ())));
    let series = names.into_keys().map(|name| {
        let value = |scrape: &Scrape| scrape.get(name).copied().unwrap_or(0.0);
        let (first, last) = (value(scrapes[0]), value(scrapes[scrapes.len() - 1]));
        let (first, last) = if name.contains("pause_duration") { (first, last) } else { (0.0, 0.0) };
        let during = Vec::from_iter(scrapes.iter().map(|scrape| value(scrape).to_string())).join(" ");
        json!({ "series": name.replace('\'', "\""), "values": format!("{first}+0x72 {during} {last}+0x72") })
    });
    series.collect()
}

#[test]
fn the_labs_costly_faults_page_and_its_harmless_ones_raise_nothing() {
    let lab: Value =
        serde_json::from_reader(File::open(format!("{ROOT}/tests/fixtures/lab/13/run.json")).unwrap()).unwrap();
    let millis = |span: &Value, end: &str| span[end].as_i64().unwrap() / 1000;
    let list = |value: &Value| value.as_array().unwrap().clone();
    let java = list(&lab["truth"]["apps"]).into_iter().find(|app| app["name"] == "java").unwrap();
    let mut faults = list(&lab["truth"]["injected"]);
    // Two that overlap, or that one long wait joins, are played as one.
    let is_waiting = |at: i64| {
        let long = list(&java["waits"]).into_iter().filter(|wait| millis(wait, "end") - millis(wait, "start") >= 2000);
        long.into_iter()
            .any(|wait| (millis(&wait, "start") + 1000..millis(&wait, "end") + CALM_MS + 1000).contains(&at))
    };
    faults.dedup_by(|later, first| {
        let start = millis(&later["span"], "start");
        start < millis(&first["span"], "end") || is_waiting(start)
    });
    let (scrapes, mut cases, mut counts) = (scrapes(), Vec::new(), [0, 0]);
    for (fault, next) in faults.iter().zip(&faults[1..]) {
        let (start, end) = (millis(&fault["span"], "start"), millis(&next["span"], "start"));
        let waits =
            list(&java["waits"]).into_iter().filter(|wait| (start - 1000..end - 1000).contains(&millis(wait, "start")));
        let longest = waits.map(|wait| millis(&wait, "end") - millis(&wait, "start")).max().unwrap_or(0);
        // While its sidecar is dead an app has no metrics, and Prometheus's own `up` is what tells.
        let is_costly = match longest {
            _ if fault["fault"] == "SidecarStartsInOutage" => continue,
            6000.. => true,
            ..2000 => false,
            _ => continue,
        };
        counts[usize::from(is_costly)] += 1;
        let during = scrapes.range(start..end.max(start + CALM_MS)).rev().step_by(SCRAPE_MS as usize / 1000);
        let mut during = Vec::from_iter(during.map(|(_, scrape)| scrape));
        during.push(scrapes.range(..start + 1000).next_back().unwrap().1);
        during.reverse();
        let name = format!("{} at {start}, for which the app waited {longest} ms", fault["fault"]);
        let alerts = if is_costly { "alertname='KafkaClientStalled'," } else { "" };
        let fired = json!({
            "expr": format!("max(max_over_time(ALERTS{{{alerts}alertstate='firing'}}[1h])) or vector(0) # {name}"),
            "eval_time": "12m",
            "exp_samples": [{ "labels": "{}", "value": u8::from(is_costly) }],
        });
        cases.push(json!({ "name": name, "interval": "5s", "input_series": input_series(&during), "promql_expr_test": [fired] }));
    }
    println!("{} harmless and {} costly faults", counts[0], counts[1]);
    assert!(counts.iter().all(|count| *count >= 8), "{counts:?}");
    let (rules, file) = (format!("{ROOT}/configs/prometheus/rules.yaml"), tempfile::NamedTempFile::new().unwrap());
    serde_json::to_writer(&file, &json!({ "rule_files": [rules], "evaluation_interval": "30s", "tests": cases }))
        .unwrap();
    run(Command::new("promtool").args(["test", "rules"]).arg(file.path()));
}
