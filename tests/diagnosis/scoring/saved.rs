//! A run of the lab as a folder: `run.json`, `witness.jsonl.gz`, and for each app `APP.jsonl.gz` and `APP.captured.jsonl.gz`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use leaderlens::internals::{Origin, parse_line};
use serde::{Deserialize, Serialize};

use super::replay::Log;
use super::score::{Score, View};
use super::truth::{App, Truth};
use crate::support::spans::Spans;

#[derive(Serialize, Deserialize)]
pub struct Run {
    pub truth: Truth,
    /// Each has the name of an app, and no proxy.
    pub twins: Vec<App>,
    /// By the name of an app, or of a twin with `-twin` after it.
    #[serde(default)]
    pub timings: BTreeMap<String, Timing>,
    pub round_trip_ms: u64,
    pub load: Load,
}

/// By an app's own timers.
#[derive(Serialize, Deserialize)]
pub struct Timing {
    /// While some record had waited for over half a second.
    pub late: Spans,
    /// While some record waited that took over 50 ms, or a consumer's next was that much overdue.
    pub felt: Spans,
}

#[derive(Serialize, Deserialize)]
pub struct Load {
    /// The share of the machine that was busy before the first fault.
    pub busy_in_calm: f64,
    /// How late a sleeping thread woke, at the 99th percentile over the whole run.
    pub late_ms: f64,
}

impl Load {
    /// A starting broker needs a core, and a tenth of a costly wait must not be the scheduler's.
    pub fn is_saturated(&self) -> bool {
        self.busy_in_calm > 0.6 || self.late_ms > 50.0
    }
}

impl Run {
    pub fn read(folder: &Path) -> Self {
        let file = folder.join("run.json");
        serde_json::from_slice(&std::fs::read(&file).unwrap_or_else(|error| panic!("{}: {error}", file.display())))
            .unwrap()
    }

    pub fn score(&self, folder: &Path, scores: &mut BTreeMap<View, Score>) {
        let (truth, witness) = (&self.truth, read_log(folder, "witness"));
        let (apps, logs): (Vec<&App>, Vec<Log>) =
            truth.apps.iter().map(|app| (app, read_log(folder, &app.name))).unzip();
        let mut add = |view, apps: &[&App], logs: &[&Log]| scores.entry(view).or_default().add(truth, view, apps, logs);
        for (app, log) in apps.iter().zip(&logs) {
            add(View::Alone, &[app], &[log]);
            // One that reads the socket table needs a witness of its own, for the brokers' names.
            match format!("{}.witnessed", app.name) {
                own if folder.join(format!("{own}.jsonl.gz")).exists() => {
                    add(View::Witnessed, &[app], &[&read_log(folder, &own)])
                }
                _ => add(View::Witnessed, &[app], &[log, &witness]),
            }
            // Where an app has a twin, it is the twin's packets that were captured.
            let captured = self.twins.iter().find(|twin| twin.name == app.name).unwrap_or(app);
            add(View::Captured, &[captured], &[&read_log(folder, &format!("{}.captured", app.name))]);
        }
        add(View::Merged, &apps, &Vec::from_iter(&logs));
    }
}

/// Each has the whole truth. One also has an app's logs.
pub fn fixture(seed: u64) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/lab/{seed}"))
}

pub fn read_log(folder: &Path, name: &str) -> Log {
    let (file, mut origin) = (File::open(folder.join(format!("{name}.jsonl.gz"))).unwrap(), Origin::default());
    let lines = BufReader::new(GzDecoder::new(file)).lines().map(Result::unwrap);
    // A sidecar that was killed may have left a line cut short.
    lines
        .filter_map(|line| parse_line(&line, &mut origin).ok().flatten().map(|event| (origin.clone(), event)))
        .collect()
}
