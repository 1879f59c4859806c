//! The `report` command: the overview, rebuilt from event logs.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use super::filter_flags::FilterFlags;
use super::threshold_flags::ThresholdFlags;
use super::verdict::{FormatFlags, GateFlags};
use super::warn;
use crate::diagnose::Diagnosis;
use crate::report::replay;

#[derive(Args)]
pub struct Flags {
    /// Event logs of proxies and witnesses, plain or gzipped, in any order; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    format: FormatFlags,
    #[command(flatten, next_help_heading = "Filters")]
    filter: FilterFlags,
    #[command(flatten, next_help_heading = "Exit 1 if")]
    gates: GateFlags,
    #[command(flatten, next_help_heading = "Findings")]
    thresholds: ThresholdFlags,
}

pub fn run(Flags { files, format, filter, gates, thresholds }: Flags) -> Result<ExitCode> {
    crate::relay::raise_file_limit();
    let filter = filter.filter();
    let mut diagnosis = Diagnosis::new(thresholds.thresholds(), filter.clone());
    let replayed = replay(&files, &mut diagnosis)?;
    replayed.warnings.iter().for_each(|warning| warn(warning));
    // A closed pipe must not turn a failed drill into a passed one.
    let printed = format.print(&diagnosis, &filter, |_, _| String::new());
    let missing =
        replayed.skipped_lines.then_some("the skipped lines may have exceeded them; repair or remove those lines");
    gates.judge(&diagnosis, &filter, missing)?.map_or(printed.map(|()| ExitCode::SUCCESS), Ok)
}
