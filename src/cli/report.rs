//! The `report` command: the overview, rebuilt from event logs.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};

use super::filter_flags::FilterFlags;
use super::threshold_flags::ThresholdFlags;
use super::{THRESHOLD_EXCEEDED, print, values, warn};
use crate::diagnose::Diagnosis;
use crate::event::FindingKind;
use crate::logging::wants_colour;
use crate::report::{Gates, Screen, page, replay};
use crate::text::printable;

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Html,
}

#[derive(Args)]
pub struct Flags {
    /// Event logs, plain or gzipped, in any order; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// HTML is the page as one self-contained file
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
    /// The most entries of each list [default: 20 in text, otherwise 10000]
    #[arg(long, value_name = "COUNT", value_parser = values::count)]
    limit: Option<usize>,
    #[command(flatten, next_help_heading = "Filters")]
    filter: FilterFlags,
    #[command(flatten, next_help_heading = "Exit 1 if")]
    gates: GateFlags,
    #[command(flatten, next_help_heading = "Findings")]
    thresholds: ThresholdFlags,
}

#[derive(Args)]
struct GateFlags {
    /// One stall or wait is longer than this, even if only by its upper bound or because it is still open
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    max_stall: Option<Duration>,
    /// A client's 99th percentile of retry overhead is over this
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    max_p99_overhead: Option<Duration>,
    /// A client's stalled time adds up to more than this
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    max_stalled_time: Option<Duration>,
    /// There are more errors than this, not counting CONCURRENT_TRANSACTIONS
    #[arg(long, value_name = "COUNT")]
    max_errors: Option<u64>,
    /// Clients gave up on more records than this: sent, never acknowledged and not sent again
    #[arg(long, value_name = "COUNT")]
    max_unacknowledged: Option<u64>,
    /// A finding of one of these kinds was raised
    #[arg(long, value_name = "KINDS", value_delimiter = ',', ignore_case = true, value_parser = finding_kind())]
    fail_on: Vec<FindingKind>,
}

fn finding_kind() -> impl TypedValueParser<Value = FindingKind> {
    let kinds = || FindingKind::ALL.iter().copied();
    PossibleValuesParser::new(kinds().map(FindingKind::label))
        .try_map(move |name| kinds().find(|kind| kind.label().eq_ignore_ascii_case(&name)).ok_or("no such kind"))
}

pub fn run(Flags { files, format, limit, filter, gates, thresholds }: Flags) -> Result<ExitCode> {
    let GateFlags { max_stall, max_p99_overhead, max_stalled_time, max_errors, max_unacknowledged, fail_on } = gates;
    let (gates, filter) = (
        Gates { max_stall, max_p99_overhead, max_stalled_time, max_errors, max_unacknowledged, fail_on },
        filter.filter(),
    );
    crate::relay::raise_file_limit();
    let mut diagnosis = Diagnosis::new(thresholds.thresholds(), filter.clone());
    let replayed = replay(&files, &mut diagnosis)?;
    replayed.warnings.iter().for_each(|warning| warn(warning));

    let overview = |limit: usize| diagnosis.view(&filter, limit).overview();
    let (rows, entries) = (limit.unwrap_or(20), limit.unwrap_or(10_000));
    let printed = print(&match format {
        Format::Text => Screen { paragraphs: rows, rows, live: false, colour: wants_colour(&std::io::stdout()) }
            .render(&overview(rows.max(2000))),
        Format::Json => serde_json::to_string(&overview(entries))? + "\n",
        Format::Html => page(Some(&overview(entries)))?,
    });
    // A closed pipe must not turn a failed drill into a passed one.
    if gates != Gates::default() {
        let everything = overview(20_000);
        ensure!(
            everything.summary.clients > 0,
            "no client appears in these events, so the thresholds prove nothing; check that traffic went through the proxy, and the filters"
        );
        ensure!(
            !diagnosis.followed_no_topic(),
            "the thresholds prove nothing, as the run's --topics and --ignore-topics left out every topic"
        );
        if let Some(reason) = diagnosis.rules_out(&filter) {
            bail!("the thresholds prove nothing, so check the filters. {reason}");
        }
        let exceeded = gates.exceeded(&everything);
        if !exceeded.is_empty() {
            exceeded.iter().for_each(|line| warn(line));
            return Ok(ExitCode::from(THRESHOLD_EXCEEDED));
        }
        ensure!(
            !replayed.skipped_lines,
            "the thresholds prove nothing, as the skipped lines may have exceeded them; repair or remove those lines"
        );
        if let Some(gap) = &diagnosis.gaps.hiding_stalls {
            bail!(
                "the thresholds prove nothing, as stalls may be missing from these events: {}; give --since or --until to leave that time out",
                printable(gap)
            );
        }
        diagnosis
            .gaps
            .unobserved
            .values()
            .for_each(|gap| warn(&format!("the thresholds hold only for what was observed: {gap}")));
    }
    Ok(printed.map(|()| ExitCode::SUCCESS)?)
}
