//! The `run` command: start the proxy, wait for a signal, drain, print the summary.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::runtime::{Builder, Runtime};

use super::run_flags::RunFlags;
use super::{check, environment, print, resolve, warn};
use crate::sidecar::proxy::{Proxy, Settings};
use crate::system::logging;
use crate::system::supervisor::{Stop, Supervisor};
use crate::text::{counted, printable};
use crate::{relay, report};

/// File reads, which must not block a worker.
const MAX_BLOCKING_THREADS: usize = 16;
/// At the end. A slow disk takes longer, and then they are let go first.
const CLIENTS_WAIT_FOR_THE_LOG: Duration = Duration::from_millis(100);

pub fn run(flags: &RunFlags) -> Result<()> {
    ensure!(flags.routes.key_log.is_none() || flags.routes.capture.is_some(), "--key-log needs --capture");
    if flags.routes.sockets {
        #[cfg(target_os = "linux")]
        return super::sockets::run(flags);
        #[cfg(not(target_os = "linux"))]
        anyhow::bail!("--sockets needs Linux");
    }
    if let Some(path) = &flags.routes.capture {
        return super::capture::run(path, flags);
    }
    let brokers = flags.brokers.resolve()?;
    let settings = resolve::settings(flags, &brokers)?;
    if settings.relay.mark.is_some() {
        relay::take_up_net_admin();
    }
    let warnings = environment::misspellings().into_iter().chain(brokers.warnings().map(str::to_owned));
    if flags.check {
        warnings.for_each(|line| warn(&line));
        return check::run(flags, &settings, &brokers);
    }
    let logs = logging::start(flags.output.logs.log_format, flags.output.logs.log_level);
    warnings.for_each(|line| tracing::warn!("{}", printable(&line)));
    let runtime = runtime(flags.tuning.workers.into()).context("cannot start the runtime")?;
    let proxy = runtime.block_on(serve(settings, flags))?;
    // The sockets close last, so that a client finds the next process as soon as can be.
    let finishing = std::thread::Builder::new().name("finish".into()).spawn(|| proxy.finish())?;
    runtime.block_on(async {
        let began = Instant::now();
        while !finishing.is_finished() && began.elapsed() < CLIENTS_WAIT_FOR_THE_LOG {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    });
    runtime.shutdown_background();
    let sources = finishing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    drop(logs);
    Ok(print(&report::exit_summary(&sources.pipeline.diagnosis.lock()))?)
}

fn runtime(workers: usize) -> std::io::Result<Runtime> {
    let mut builder = if workers == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.worker_threads(workers).max_blocking_threads(MAX_BLOCKING_THREADS).thread_name("relay").enable_all().build()
}

async fn serve(settings: Settings, flags: &RunFlags) -> Result<Proxy> {
    let mut supervisor = Supervisor::catch_signals()?;
    let edits_addresses = settings.relay.rewrite.is_some();
    let forgot_tls =
        settings.relay.broker_tls.is_none() && flags.routes.bootstrap.as_ref().is_some_and(|list| list.mentions_tls);
    let proxy = Proxy::start(settings).await?;
    for route in &proxy.routes {
        tracing::info!("listening: {}", route.description);
    }
    if let Some(ports) = &flags.routes.redirect_ports {
        tracing::info!("redirecting new connections to the ports {:?} here", ports.0);
    }
    if forgot_tls {
        tracing::warn!(
            "--bootstrap has an SSL:// prefix, but the proxy dials in plaintext; if the brokers expect TLS, set --broker-tls"
        );
    }
    if edits_addresses {
        tracing::info!(
            "this route edits addresses: broker hosts and ports in responses are rewritten to lead here; every other byte is unchanged"
        );
    }
    tracing::info!("ready with {}; admin on http://{}", counted(flags.tuning.workers, "worker"), proxy.admin);
    supervisor.tell_of_readiness();

    // Ctrl-C comes from a person, who is not waiting for an app to flush.
    let grace = match supervisor.stop().await {
        Stop::Terminate => flags.tuning.grace_period,
        Stop::Interrupt => Duration::ZERO,
    };
    let serving = if grace.is_zero() { String::new() } else { format!("; serving for up to {grace:?} more") };
    tracing::info!("shutting down{serving}. A second signal exits at once");
    tokio::select! {
        () = proxy.drain(grace) => {}
        _ = supervisor.stop() => {}
    }
    Ok(proxy)
}
