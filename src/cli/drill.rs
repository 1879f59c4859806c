//! The `drill` command.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;

use super::admin_flags::DEFAULT_ADMIN;
use super::resolve::state_dir;
use super::secured::ClusterFlags;
use super::threshold_flags::ThresholdFlags;
use super::values::{self, List, joined};
use super::verdict::{Against, FormatFlags, GateFlags};
use super::{print, tell, warn};
use crate::diagnose::Filter;
use crate::drill::{self, Choice, Measured, WeakAcks};
use crate::fleet::sidecar::Sidecar;
use crate::report::pauses_by_client;
use crate::text::printable;
use crate::track::Pattern;
use crate::wire::BrokerId;

#[derive(Args)]
pub struct Flags {
    /// Move the leaders of these topics, such as 'orders,billing-*'. An internal topic must be named whole
    #[arg(long, value_name = "PATTERNS", value_parser = values::topic_patterns, required_unless_present_any = ["restore", "command"])]
    topic: Vec<List<Pattern>>,
    /// Only this partition of each
    #[arg(long, value_name = "INDEX", conflicts_with = "command")]
    partition: Option<i32>,
    /// Only the partitions that this broker leads
    #[arg(long, value_name = "ID", conflicts_with = "command")]
    broker: Option<i32>,
    /// Really move them. Without it, the drill only says what it would do
    #[arg(long, conflicts_with = "command")]
    execute: bool,
    /// Move them even though a client uses acks 0 or 1, whose records an election can drop
    #[arg(long, conflicts_with_all = ["restore", "command"])]
    allow_record_loss: bool,
    /// Undo a drill that was killed
    #[arg(long, conflicts_with_all = ["execute", "command"])]
    restore: bool,
    /// The admin address of a proxy whose clients are measured. Repeat it for each proxy
    #[arg(long, value_name = "ADDR", env = "LEADERLENS_ADMIN", default_value = DEFAULT_ADMIN, value_delimiter = ',', value_parser = values::listen_address)]
    admin: Vec<SocketAddr>,
    /// The proxies' token, if they have one
    #[arg(long, value_name = "TOKEN", env = "LEADERLENS_ADMIN_TOKEN", hide_env_values = true)]
    admin_token: Option<String>,
    /// The apps are calm once none has stalled for this long
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = values::calm_for)]
    calm_for: Duration,
    /// Go on if they are not calm by then
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = values::duration)]
    timeout: Duration,
    /// Where the leaders and the replica order are saved [default: $XDG_STATE_HOME/leaderlens]
    #[arg(long, value_name = "DIR", value_parser = values::path())]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    format: FormatFlags,
    /// Change nothing, and measure while this command runs
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten, next_help_heading = "The cluster")]
    cluster: ClusterFlags,
    #[command(flatten, next_help_heading = "Exit 1 if")]
    gates: GateFlags,
    #[command(flatten, next_help_heading = "Findings")]
    thresholds: ThresholdFlags,
}

pub fn run(mut flags: Flags) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    flags.admin.sort_unstable();
    flags.admin.dedup();
    let measured = runtime.block_on(measure(&flags));
    runtime.shutdown_background();
    let Some(Measured { diagnosis, saw_clients, gap, failure }) = measured? else { return Ok(ExitCode::SUCCESS) };
    tell("");
    let printed = flags.format.print(&diagnosis, &Filter::default(), None, pauses_by_client);
    gap.iter().for_each(|gap| warn(&format!("pauses may be missing, as {gap}")));
    failure.map_or(Ok(()), Err)?;
    ensure!(
        saw_clients,
        "no client was seen using {}, so the drill proves nothing; check that the app is busy, and goes through the proxy at --admin",
        if flags.command.is_empty() { "those topics" } else { "the cluster" }
    );
    let exceeded = flags.gates.judge(
        &diagnosis,
        &Filter::default(),
        Against::Nothing,
        gap.map(|_| "pauses may be missing; run it again"),
    )?;
    exceeded.map_or(printed.map(|()| ExitCode::SUCCESS), Ok)
}

/// `None` if there is nothing to measure.
async fn measure(flags: &Flags) -> Result<Option<Measured>> {
    let settings = drill::Settings {
        weak_acks: if flags.allow_record_loss { WeakAcks::Accept } else { WeakAcks::Refuse },
        sidecars: flags.admin.iter().map(|admin| Sidecar { admin: *admin, token: flags.admin_token.clone() }).collect(),
        calm_for: flags.calm_for,
        timeout: flags.timeout,
        thresholds: flags.thresholds.thresholds(),
        tell,
    };
    let topics = joined(&flags.topic);
    if !flags.command.is_empty() {
        let topics = if topics.is_empty() { vec![Pattern::new("*")] } else { topics };
        let client = flags.cluster.is_given().then(|| flags.cluster.client(warn)).transpose()?;
        return drill::observe(&settings, client.map(|client| (client, topics)), &flags.command).await.map(Some);
    }
    let (client, state_dir) = (flags.cluster.client(warn)?, state_dir(flags.state_dir.as_ref())?);
    let choice = Choice { topics, partition: flags.partition, broker: flags.broker.map(BrokerId) };
    if flags.restore {
        drill::restore(client, &state_dir, tell).await?;
    } else if flags.execute {
        return drill::execute(&settings, client, &choice, &state_dir).await.map(Some);
    } else {
        let lines = drill::preview(&settings, client, &choice, &state_dir).await?;
        print(&lines.iter().map(|line| format!("{}\n", printable(line))).collect::<String>())?;
    }
    Ok(None)
}
