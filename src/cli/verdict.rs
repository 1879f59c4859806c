//! How `report` and `drill` print a diagnosis, and hold it to the gates.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};

use super::{THRESHOLD_EXCEEDED, print, values, warn};
use crate::diagnose::view::Overview;
use crate::diagnose::{Diagnosis, Filter};
use crate::event::FindingKind;
use crate::logging::wants_colour;
use crate::report::{Gates, Screen, page};
use crate::text::printable;

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Html,
}

#[derive(Args)]
pub struct FormatFlags {
    /// HTML is the page as one self-contained file
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
    /// The most entries of each list [default: 20 in text, otherwise 10000]
    #[arg(long, value_name = "COUNT", value_parser = values::count)]
    limit: Option<usize>,
}

#[derive(Args)]
pub struct GateFlags {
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

impl FormatFlags {
    /// `lead` comes first in the text, and is given how many entries it may list.
    pub fn print(&self, diagnosis: &Diagnosis, filter: &Filter, lead: fn(&Overview, usize) -> String) -> Result<()> {
        let overview = |limit: usize| diagnosis.view(filter, limit).overview();
        let (rows, entries) = (self.limit.unwrap_or(20), self.limit.unwrap_or(10_000));
        Ok(print(&match self.format {
            Format::Text => {
                let screen = Screen { paragraphs: rows, rows, live: false, colour: wants_colour(&std::io::stdout()) };
                let overview = overview(rows.max(2000));
                lead(&overview, rows) + &screen.render(&overview)
            }
            Format::Json => serde_json::to_string(&overview(entries))? + "\n",
            Format::Html => page(Some(&overview(entries)))?,
        })?)
    }
}

impl GateFlags {
    /// `None` if no gate is set or none is exceeded. `missing` says why events may be missing, and the fix.
    pub fn judge(self, diagnosis: &Diagnosis, filter: &Filter, missing: Option<&str>) -> Result<Option<ExitCode>> {
        let Self { max_stall, max_p99_overhead, max_stalled_time, max_errors, max_unacknowledged, fail_on } = self;
        let gates = Gates { max_stall, max_p99_overhead, max_stalled_time, max_errors, max_unacknowledged, fail_on };
        if gates == Gates::default() {
            return Ok(None);
        }
        let everything = diagnosis.view(filter, 20_000).overview();
        ensure!(
            everything.summary.clients > 0,
            "no client appears in these events, so the thresholds prove nothing; check that traffic went through the proxy, and the filters"
        );
        ensure!(
            !diagnosis.followed_no_topic(),
            "the thresholds prove nothing, as the run's --topics and --ignore-topics left out every topic"
        );
        if let Some(reason) = diagnosis.rules_out(filter) {
            bail!("the thresholds prove nothing, so check the filters. {reason}");
        }
        let exceeded = gates.exceeded(&everything);
        if !exceeded.is_empty() {
            exceeded.iter().for_each(|line| warn(line));
            return Ok(Some(ExitCode::from(THRESHOLD_EXCEEDED)));
        }
        if let Some(missing) = missing {
            bail!("the thresholds prove nothing, as {missing}");
        }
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
        Ok(None)
    }
}
