//! How a diagnosis is printed, and held to the gates.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};

use super::{THRESHOLD_EXCEEDED, print, values, warn};
use crate::diagnose::view::{Comparison, Overview};
use crate::diagnose::{Diagnosis, Filter, Order, Search};
use crate::event::FindingKind;
use crate::report::compare::MIN_FAULTS;
use crate::report::{Gates, Grouping, Screen, page};
use crate::system::logging::wants_colour;
use crate::text::printable;

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Text,
    Markdown,
    Json,
    Html,
}

#[derive(Args)]
pub struct FormatFlags {
    /// HTML is the page as one self-contained file
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
    /// The most entries of each list [default: 20 in text and Markdown, otherwise 10000]
    #[arg(long, value_name = "COUNT", value_parser = values::count)]
    limit: Option<usize>,
    #[command(flatten)]
    tables: TableFlags,
}

#[derive(Args)]
pub struct TableFlags {
    /// List each client id, and not one row for each app
    #[arg(long)]
    pub each_client: bool,
    /// Order the errors by client and partition by: errors, not_leader, leader_not_available, other_errors, overhead, client or partition
    #[arg(long, value_name = "COLUMN", default_value_t)]
    pub sort: Order,
}

impl TableFlags {
    pub fn grouping(&self) -> Grouping {
        if self.each_client { Grouping::ByClient } else { Grouping::ByApp }
    }
}

/// Another run's diagnosis and filter, and how this run compares.
pub struct Baseline {
    pub diagnosis: Diagnosis,
    pub filter: Filter,
    pub comparison: Vec<Comparison>,
}

#[derive(Args)]
pub struct GateFlags {
    /// One stall or wait is longer than this, even if only by its upper bound or because it is still open
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    max_stall: Option<Duration>,
    /// One pause, which can be many stalls in a row, is longer than this, even if it is still open
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    pub max_pause: Option<Duration>,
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
    pub max_unacknowledged: Option<u64>,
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
    pub fn print(
        &self,
        diagnosis: &Diagnosis,
        filter: &Filter,
        baseline: Option<&Baseline>,
        lead: fn(&Overview, usize) -> String,
    ) -> Result<()> {
        let comparison = baseline.map(|baseline| baseline.comparison.clone());
        let view = |limit| diagnosis.view(filter, limit).searching(Search::ordered(self.tables.sort));
        let overview = |limit: usize| Overview { comparison, ..view(limit).overview() };
        let (rows, entries) = (self.limit.unwrap_or(20), self.limit.unwrap_or(10_000));
        let screen = Screen { rows, live: false, grouping: self.tables.grouping() };
        Ok(print(&match self.format {
            Format::Text => {
                let overview = overview(rows.max(2000));
                lead(&overview, rows) + &screen.text(&overview, wants_colour(&std::io::stdout()))
            }
            Format::Markdown => screen.markdown(&overview(rows.max(2000))),
            Format::Json => {
                let baseline =
                    baseline.map(|baseline| baseline.diagnosis.view(&baseline.filter, entries).overview().into());
                serde_json::to_string(&Overview { baseline, ..overview(entries) })? + "\n"
            }
            Format::Html => page(Some(&overview(entries)))?,
        })?)
    }
}

/// How a run stands to the gate on its baseline.
#[derive(PartialEq)]
pub enum Against {
    Nothing,
    TooFew,
    /// A line for each way in which it is worse, if it is.
    Worse(Vec<String>),
}

impl GateFlags {
    /// `None` if no gate is set or none is exceeded. `missing` says why events may be missing, and the fix.
    pub fn judge(
        self,
        diagnosis: &Diagnosis,
        filter: &Filter,
        against: Against,
        missing: Option<&str>,
    ) -> Result<Option<ExitCode>> {
        let Self { max_stall, max_pause, max_p99_overhead, max_stalled_time, max_errors, max_unacknowledged, fail_on } =
            self;
        let gates =
            Gates { max_stall, max_pause, max_p99_overhead, max_stalled_time, max_errors, max_unacknowledged, fail_on };
        if gates == Gates::default() && against == Against::Nothing {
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
        let mut exceeded = gates.exceeded(&everything);
        if let Against::Worse(lines) = &against {
            exceeded.extend_from_slice(lines);
        }
        if !exceeded.is_empty() {
            exceeded.iter().for_each(|line| warn(line));
            return Ok(Some(ExitCode::from(THRESHOLD_EXCEEDED)));
        }
        ensure!(
            against != Against::TooFew,
            "--no-worse-than proves nothing, as no app met {MIN_FAULTS} faults of one kind in both runs; repeat the drill"
        );
        if let Some(missing) = missing {
            bail!("the thresholds prove nothing, as {missing}");
        }
        if let Some(gap) = &diagnosis.gaps.hiding_stalls {
            bail!(
                "the thresholds prove nothing, as stalls may be missing from these events: {}; give --since or --until to leave that time out",
                printable(gap)
            );
        }
        if let Some(client) = gates.cannot_see(&everything) {
            bail!(
                "gates on errors, retries, records and findings prove nothing, as only the waits of {} are seen; use --max-pause, or a way in that reads its traffic",
                printable(client)
            );
        }
        if let Some(why) = gates.cannot_rule_out_loss(&everything) {
            bail!(
                "the gate on lost records proves nothing for {}; count its failed sends in the app, and give --client to judge another",
                printable(&why)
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
