//! The `report` command: the overview, rebuilt from event logs and captures.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::filter_flags::FilterFlags;
use super::threshold_flags::ThresholdFlags;
use super::values::{self, List, joined};
use super::verdict::{Against, Baseline, FormatFlags, GateFlags};
use super::warn;
use crate::diagnose::{Calendar, Diagnosis, Filter};
use crate::report::compare::{compare, worse_than};
use crate::report::{LogWriter, Logs, Merging, Sniffing, replay};
use crate::security::KeyLog;
use crate::track;

const SKIPPED_LINES: &str = "the skipped lines may have exceeded them; repair or remove those lines";
const SKIPPED_PACKETS: &str = "the packets that were left out may have exceeded them; capture again";

#[derive(Args)]
pub struct Flags {
    /// Event logs of proxies and witnesses, or packet captures; plain or gzipped, in any order; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Set this run's logs beside the others, as the run before a change. Repeat it for each file
    #[arg(long, value_name = "FILE")]
    baseline: Vec<PathBuf>,
    /// Exit 1 if an app's median pause at some kind of fault is over this much longer than in --baseline
    #[arg(long, value_name = "PERCENT", requires = "baseline", value_parser = values::number)]
    no_worse_than: Option<f64>,
    /// Read only the logs of the cluster with this id
    #[arg(long, value_name = "ID")]
    cluster: Option<String>,
    /// Do not correct clocks that the elections show to be off
    #[arg(long)]
    trust_clocks: bool,
    /// Also save the events as one log. Those of a capture hold no payload, and can be shared
    #[arg(long, value_name = "FILE", value_parser = values::path())]
    events: Option<PathBuf>,
    /// In a capture, look for Kafka only on these ports [default: on all]
    #[arg(long, value_name = "PORTS", value_parser = values::ports)]
    kafka_ports: Vec<List<u16>>,
    /// Read a capture's TLS with the secrets that the app logged to this file, as for Wireshark
    #[arg(long, value_name = "FILE", value_parser = values::path())]
    key_log: Option<PathBuf>,
    /// In a capture, further clients are counted as __other__
    #[arg(long, value_name = "COUNT", default_value_t = 10_000, value_parser = values::count)]
    max_clients: usize,
    #[command(flatten)]
    format: FormatFlags,
    #[command(flatten, next_help_heading = "Filters")]
    filter: FilterFlags,
    #[command(flatten, next_help_heading = "Exit 1 if")]
    gates: GateFlags,
    #[command(flatten, next_help_heading = "Findings")]
    thresholds: ThresholdFlags,
}

pub fn run(flags: Flags) -> Result<ExitCode> {
    let Flags { files, baseline, no_worse_than, cluster, trust_clocks, format, filter, gates, thresholds, .. } = flags;
    crate::relay::raise_file_limit();
    let (thresholds, mut missing) = (thresholds.thresholds(), None);
    let track = track::Settings { max_clients: flags.max_clients, ..track::Settings::default() };
    let keys = flags.key_log.as_deref().map(KeyLog::open).transpose()?;
    let sniffing = Sniffing { ports: joined(&flags.kafka_ports), keys, track, thresholds: thresholds.clone() };
    if let Some(events) = flags.events.as_ref().and_then(|events| events.canonicalize().ok()) {
        let is_read = files
            .iter()
            .chain(&baseline)
            .chain(&flags.key_log)
            .any(|file| file.canonicalize().is_ok_and(|file| file == events));
        ensure!(!is_read, "--events {} is one of the files to read; choose a new name", events.display());
    }
    let mut read = |mut logs: Logs, filter: &Filter, cluster, events: Option<&PathBuf>| -> Result<Diagnosis> {
        let mut copy = events.map(|path| LogWriter::create(path)).transpose()?;
        let mut diagnosis = Diagnosis::new(thresholds.clone(), filter.clone());
        let replayed = replay(&mut logs, &Merging { cluster, trust_clocks }, &mut diagnosis, copy.as_mut())?;
        copy.as_mut().map(LogWriter::flush).transpose().context("cannot write the file of --events")?;
        logs.warnings.iter().chain(&replayed.warnings).for_each(|warning| warn(warning));
        missing = missing
            .or(replayed.skipped_lines.then_some(SKIPPED_LINES))
            .or(logs.skipped_packets.then_some(SKIPPED_PACKETS));
        Ok(diagnosis)
    };
    let (mut logs, now) = (Logs::of(&files, &sniffing)?, SystemTime::now().into());
    let days = if filter.window().needs_the_events_days() { logs.first_and_last()? } else { None };
    let (first, last) = days.unwrap_or((now, now));
    // The run before was at another time, and may have been on another cluster.
    let (timeless, filter) = (filter.without_times(), filter.filter(Calendar { now, first, last }));
    let diagnosis = read(logs, &filter, cluster, flags.events.as_ref())?;
    let before = (!baseline.is_empty()).then(|| read(Logs::of(&baseline, &sniffing)?, &timeless, None, None));
    let baseline = before.transpose()?.map(|before| {
        let comparison =
            compare(&before.view(&timeless, usize::MAX).overview(), &diagnosis.view(&filter, usize::MAX).overview());
        Baseline { diagnosis: before, filter: timeless, comparison }
    });

    // A closed pipe must not turn a failed drill into a passed one.
    let printed = format.print(&diagnosis, &filter, baseline.as_ref(), |_, _| String::new());
    let worse = baseline
        .zip(no_worse_than)
        .map(|(baseline, percent)| worse_than(&baseline.comparison, percent).map_or(Against::TooFew, Against::Worse));
    let worse = worse.unwrap_or(Against::Nothing);
    gates.judge(&diagnosis, &filter, worse, missing)?.map_or(printed.map(|()| ExitCode::SUCCESS), Ok)
}
