//! The `rehearse` command.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::secured::ClusterFlags;
use super::threshold_flags::ThresholdFlags;
use super::verdict::{Against, Format, GateFlags};
use super::{print, tell, values, warn};
use crate::diagnose::Filter;
use crate::rehearse::{self, Costs, Fault, Rehearsed};
use crate::report::{as_html, as_markdown, as_text};
use crate::system::logging::{self, LogFormat};
use crate::text::printable;

#[derive(Args)]
pub struct Flags {
    /// The app's bootstrap address. Three ports above it are used for each real broker
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:19092", value_parser = values::listen_address)]
    listen: SocketAddr,
    /// Let --listen be off loopback, where any app that connects will meet the faults
    #[arg(long)]
    allow_remote: bool,
    /// The host under which the app reaches this machine [default: the address that it dialled]
    #[arg(long, value_name = "HOST", value_parser = values::host)]
    advertise: Option<String>,
    /// What to act out, in order
    #[arg(long, value_name = "FAULTS", value_delimiter = ',', ignore_case = true, value_parser = fault(), default_value = "move,restart,crash,hang,black-hole")]
    faults: Vec<Fault>,
    /// The app is calm once it has not stalled for this long
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = values::calm_for)]
    calm_for: Duration,
    /// The longest that the app is waited for, to start or to recover
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = values::duration)]
    timeout: Duration,
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
    /// Set each figure beside that of an earlier rehearsal, saved with --format json
    #[arg(long, value_name = "FILE", value_parser = values::path())]
    baseline: Option<PathBuf>,
    /// Start the app with this, with its address in KAFKA_BOOTSTRAP_SERVERS, and stop it at the end
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten, next_help_heading = "The cluster")]
    cluster: ClusterFlags,
    #[command(flatten, next_help_heading = "Exit 1 if")]
    gates: GateFlags,
    /// More records than this were written twice
    #[arg(long, value_name = "COUNT")]
    max_written_twice: Option<u64>,
    /// A pause is over this much longer than in --baseline, or records are lost or doubled where they were not
    #[arg(long, value_name = "PERCENT", requires = "baseline", value_parser = values::number)]
    no_worse_than: Option<f64>,
    #[command(flatten, next_help_heading = "Findings")]
    thresholds: ThresholdFlags,
}

fn fault() -> impl TypedValueParser<Value = Fault> {
    let faults = || Fault::ALL.iter().copied();
    PossibleValuesParser::new(faults().map(Fault::label))
        .try_map(move |name| faults().find(|fault| fault.label().eq_ignore_ascii_case(&name)).ok_or("no such fault"))
}

pub fn run(flags: Flags) -> Result<ExitCode> {
    let Flags { listen, advertise, faults, command, calm_for, timeout, mut gates, .. } = flags;
    ensure!(
        listen.ip().is_loopback() || flags.allow_remote,
        "--listen {listen} is off loopback, so any app that finds it would meet the faults; add --allow-remote if that is meant"
    );
    ensure!(listen.port() > 0, "--listen needs a port, since the stand-ins take those above it");
    let baseline = flags.baseline.as_deref().map(Costs::read).transpose()?;
    let (cluster, thresholds) = (flags.cluster.client(warn)?, flags.thresholds.thresholds());
    let settings =
        rehearse::Settings { cluster, listen, advertise, faults, command, calm_for, timeout, thresholds, tell };
    crate::relay::raise_file_limit();
    let logs = logging::start(LogFormat::Text, tracing::Level::WARN.into());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let rehearsed = tokio::task::LocalSet::new().block_on(&runtime, rehearse::run(&settings));
    runtime.shutdown_background();
    drop(logs);

    let Rehearsed { mut costs, pipeline, failure } = rehearsed?;
    baseline.iter().for_each(|baseline| costs.set_beside(baseline));
    let printed = print(&match flags.format {
        _ if costs.rehearsal.is_empty() => String::new(),
        Format::Text => as_text(costs.blocks()),
        Format::Markdown => as_markdown(costs.blocks()),
        Format::Html => as_html(costs.blocks()),
        Format::Json => serde_json::to_string(&costs)? + "\n",
    });
    failure.map_or(Ok(()), Err)?;
    let mut worse = costs.over_limits(gates.max_pause.take(), gates.max_unacknowledged, flags.max_written_twice);
    if let Some(percent) = flags.no_worse_than {
        worse.extend(
            costs
                .worse_than_before(percent)
                .context("--no-worse-than proves nothing, as --baseline has none of these apps and faults")?,
        );
    }
    let guards_records = gates.max_unacknowledged.or(flags.max_written_twice).is_some();
    if let Some(why) = costs.uncounted().filter(|_| guards_records && worse.is_empty()) {
        bail!("the gates on records prove nothing, as {}", printable(&why));
    }
    let against = if worse.is_empty() { Against::Nothing } else { Against::Worse(worse) };
    let exceeded = gates.judge(&pipeline.diagnosis.lock(), &Filter::default(), against, None)?;
    exceeded.map_or(printed.map(|()| ExitCode::SUCCESS).map_err(Into::into), Ok)
}
