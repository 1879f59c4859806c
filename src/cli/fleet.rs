//! The `fleet` command.

use std::net::SocketAddr;

use anyhow::Result;
use clap::Args;
use tracing::level_filters::LevelFilter;

use super::resolve::admin_settings;
use super::run::{ignore_stray_signals, stop_signal, tell_systemd_of_readiness};
use super::run_flags::DEFAULT_ADMIN;
use super::threshold_flags::ThresholdFlags;
use super::values::{self, List, joined};
use crate::logging::{self, LogFormat};
use crate::memory::Memory;
use crate::wire::HostPort;
use crate::{export, fleet, relay};

const MAX_ADMIN_REQUESTS: usize = 32;

#[derive(Args)]
#[command(mut_arg("max_history", |history| history.default_value("50000")))]
pub struct Flags {
    /// The admin address of a proxy or a witness. A name stands for all its addresses, and is looked up again
    #[arg(value_name = "SIDECAR", required = true, value_parser = values::brokers)]
    sidecars: Vec<List<HostPort>>,
    /// Where to serve the page, /metrics and /api/v1
    #[arg(long, value_name = "ADDR", env = "LEADERLENS_ADMIN", default_value = DEFAULT_ADMIN, value_parser = values::listen_address)]
    admin: SocketAddr,
    /// The sidecars' token, which is then required here too. Prefer the variable, which `ps` does not show
    #[arg(long, value_name = "TOKEN", env = "LEADERLENS_ADMIN_TOKEN", hide_env_values = true)]
    admin_token: Option<String>,
    /// Follow only the sidecars of the cluster with this id [default: the first that is seen]
    #[arg(long, value_name = "ID")]
    cluster: Option<String>,
    /// How logs are written to stderr
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    log_format: LogFormat,
    #[command(flatten, next_help_heading = "Findings")]
    thresholds: ThresholdFlags,
}

pub fn run(Flags { sidecars, admin, admin_token, cluster, log_format, thresholds }: Flags) -> Result<()> {
    let (_logs, admin) = (
        logging::start(log_format, LevelFilter::INFO),
        admin_settings(admin, admin_token.as_deref(), MAX_ADMIN_REQUESTS)?,
    );
    relay::raise_file_limit();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (stopped, listener) = (stop_signal()?, relay::listen(admin.address, "--admin")?);
        ignore_stray_signals()?;
        let settings = fleet::Settings {
            sidecars: joined(&sidecars),
            token: admin.token.clone(),
            cluster,
            thresholds: thresholds.thresholds(),
        };
        let routes = export::fleet_routes(fleet::start(settings)?);
        admin.warn_if_unguarded();
        tracing::info!("following the fleet; admin on http://{}", listener.local_addr()?);
        tokio::spawn(export::serve(
            tokio::net::TcpListener::from_std(listener)?,
            admin,
            routes,
            Memory::of_this_process(usize::MAX).into(),
        ));
        tokio::spawn(export::keep_giving_back());
        tell_systemd_of_readiness();
        stopped.await;
        Ok(())
    })
}
