//! The `fleet` command.

use std::net::SocketAddr;

use anyhow::Result;
use clap::Args;
use tracing::level_filters::LevelFilter;

use super::admin_flags::{AccessFlags, DEFAULT_ADMIN, MAX_ADMIN_REQUESTS};
use super::service::Service;
use super::threshold_flags::ThresholdFlags;
use super::values::{self, List, joined};
use crate::memory::Memory;
use crate::system::logging::LogFormat;
use crate::wire::HostPort;
use crate::{export, fleet, relay};

#[derive(Args)]
#[command(mut_arg("max_history", |history| history.default_value("50000")))]
#[command(mut_arg("admin_token", |token| token.help("The sidecars' token, which is then required here too. Prefer the variable, which `ps` does not show")))]
pub struct Flags {
    /// The admin address of a proxy or a witness. A name stands for all its addresses, and is looked up again
    #[arg(value_name = "SIDECAR", required = true, value_parser = values::brokers)]
    sidecars: Vec<List<HostPort>>,
    /// Where to serve the page, /metrics and /api/v1
    #[arg(long, value_name = "ADDR", env = "LEADERLENS_ADMIN", default_value = DEFAULT_ADMIN, value_parser = values::listen_address)]
    admin: SocketAddr,
    #[command(flatten)]
    access: AccessFlags,
    /// Follow only the sidecars of the cluster with this id [default: the first that is seen]
    #[arg(long, value_name = "ID")]
    cluster: Option<String>,
    /// How logs are written to stderr
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    log_format: LogFormat,
    #[command(flatten, next_help_heading = "Findings")]
    thresholds: ThresholdFlags,
}

pub fn run(Flags { sidecars, admin, access, cluster, log_format, thresholds }: Flags) -> Result<()> {
    let admin = access.settings(admin, MAX_ADMIN_REQUESTS)?;
    let mut service = Service::start(log_format, LevelFilter::INFO, Vec::new())?;
    relay::raise_file_limit();
    let listener = relay::listen(admin.address, "--admin")?;
    let (sidecars, token, thresholds) = (joined(&sidecars), admin.token.clone(), thresholds.thresholds());
    let routes = export::fleet_routes(fleet::start(fleet::Settings { sidecars, token, cluster, thresholds })?);
    tracing::info!("following the fleet; admin on http://{}", listener.local_addr()?);
    export::serve_on(&service.runtime, listener, admin, routes, Memory::of_this_process(usize::MAX).into())?;
    service.runtime.spawn(export::keep_giving_back());
    service.serve();
    Ok(())
}
