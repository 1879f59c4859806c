//! The `report` command: the overview, rebuilt from event logs.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use super::filter_flags::FilterFlags;
use super::threshold_flags::ThresholdFlags;
use super::verdict::{Against, Baseline, FormatFlags, GateFlags};
use super::{values, warn};
use crate::diagnose::{Diagnosis, Filter};
use crate::report::compare::{compare, worse_than};
use crate::report::{Merging, replay};

#[derive(Args)]
pub struct Flags {
    /// Event logs of proxies and witnesses, plain or gzipped, in any order; - is standard input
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
    let Flags { files, baseline, no_worse_than, cluster, trust_clocks, format, filter, gates, thresholds } = flags;
    crate::relay::raise_file_limit();
    let (filter, mut skipped_lines) = (filter.filter(), false);
    let mut read = |files: &[PathBuf], filter: &Filter, cluster| -> Result<Diagnosis> {
        let mut diagnosis = Diagnosis::new(thresholds.thresholds(), filter.clone());
        let replayed = replay(files, &Merging { cluster, trust_clocks }, &mut diagnosis)?;
        replayed.warnings.iter().for_each(|warning| warn(warning));
        skipped_lines |= replayed.skipped_lines;
        Ok(diagnosis)
    };
    let diagnosis = read(&files, &filter, cluster)?;
    // The run before was at another time, and may have been on another cluster.
    let timeless = Filter { since: None, until: None, ..filter.clone() };
    let baseline = (!baseline.is_empty()).then(|| read(&baseline, &timeless, None)).transpose()?.map(|before| {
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
    let missing = skipped_lines.then_some("the skipped lines may have exceeded them; repair or remove those lines");
    gates.judge(&diagnosis, &filter, worse, missing)?.map_or(printed.map(|()| ExitCode::SUCCESS), Ok)
}
