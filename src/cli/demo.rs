//! The `demo` command.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::values;

#[derive(Args)]
pub struct Flags {
    /// Keep moving leaders until interrupted
    #[arg(long)]
    keep_running: bool,
    /// Where to serve the page and the metrics; a free port if the default is taken
    #[arg(long, value_name = "ADDR", value_parser = values::listen_address)]
    admin: Option<SocketAddr>,
    /// Write the event log here
    #[arg(long, value_name = "FILE")]
    events: Option<PathBuf>,
}

#[cfg(feature = "demo")]
pub fn run(Flags { keep_running, admin, events }: Flags) -> Result<()> {
    use std::ffi::OsString;

    use clap::{Command, FromArgMatches};

    use super::admin_flags::DEFAULT_ADMIN;
    use super::resolve;
    use super::run_flags::RunFlags;

    let default_is_free = || std::net::TcpListener::bind(DEFAULT_ADMIN).is_ok();
    let admin = admin.map_or_else(
        || if default_is_free() { DEFAULT_ADMIN } else { "127.0.0.1:0" }.to_owned(),
        |admin| admin.to_string(),
    );
    crate::demo::run(keep_running, |bootstrap| {
        let flags = [
            "run",
            "--listen",
            "0",
            "--bootstrap",
            bootstrap,
            "--admin",
            &admin,
            // Its names are made up.
            "--admin-without-token",
            "--instance",
            "demo",
            "--incident-gap",
            "2500ms",
        ]
        .map(OsString::from);
        let events = events.iter().flat_map(|file| ["--events".into(), file.into()]);
        // Without the environment: the demo must not pick up a real deployment's settings.
        let command = RunFlags::augment_args(Command::new("run")).mut_args(|arg| arg.env(None));
        let flags = RunFlags::from_arg_matches(&command.try_get_matches_from(flags.into_iter().chain(events))?)?;
        resolve::settings(&flags, &flags.brokers.resolve()?)
    })
}

#[cfg(not(feature = "demo"))]
pub fn run(_: Flags) -> Result<()> {
    Err(anyhow::anyhow!(
        "this build has no demo, which links librdkafka; build with: cargo run --features demo -- demo"
    ))
}
