//! `run --capture`: the live page, metrics and log, from packets as they come.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::resolve::{admin_settings, track_settings};
use super::run::{ignore_stray_signals, stop_signal};
use super::run_flags::RunFlags;
use super::values::joined;
use super::{environment, print};
use crate::capture::{Ending, read_packets};
use crate::event::Origin;
use crate::export::{self, EventLog, Outputs, Sources, TICK};
use crate::pipeline::Pipeline;
use crate::report::{self, input};
use crate::security::KeyLog;
use crate::sniffer::Sniffer;
use crate::text::printable;
use crate::track::Tracker;
use crate::{logging, relay};

/// Without `--immediate-mode`, tcpdump holds packets for up to a second. Time must not get ahead of them.
const PACKETS_COME_WITHIN: Duration = Duration::from_millis(1500);

/// `None` once the run has ended.
type Shared = Arc<Mutex<Option<(Sniffer<Outputs>, Instant)>>>;

pub fn run(path: &Path, flags: &RunFlags) -> Result<()> {
    let RunFlags { routes, output, .. } = flags;
    ensure!(
        routes.forward.is_empty() && routes.transparent.or(routes.listen).is_none() && routes.bootstrap.is_none(),
        "--capture relays nothing, so it goes with no route; run one process for each"
    );
    ensure!(!output.witness, "--witness needs a route; beside --capture, run `leaderlens witness` and merge the logs");
    let (name, admin) = (
        input::name_of(path),
        admin_settings(output.admin, output.admin_token.as_deref(), flags.limits.max_admin_requests)?,
    );
    let first_packet = if path == Path::new("-") { None } else { first_packet_time(path)? };
    let keys = routes.key_log.as_deref().map(KeyLog::open).transpose()?;
    if flags.check {
        return Ok(print("The settings are valid.\n")?);
    }
    let logs = logging::start(output.logs.log_format, output.logs.log_level);
    environment::misspellings().iter().for_each(|line| tracing::warn!("{}", printable(line)));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let _inside = runtime.enter();
    let (stopped, listener) = (stop_signal()?, relay::listen(admin.address, "--admin")?);
    ignore_stray_signals()?;
    let log = output.logs.event_log().as_ref().map(EventLog::open).transpose()?;

    let wall = first_packet.map_or_else(|| UNIX_EPOCH.elapsed().map(|now| now - PACKETS_COME_WITHIN), Ok)?;
    let tracker = Arc::new(Tracker::new(track_settings(flags), UNIX_EPOCH + wall));
    let pipeline = Pipeline::new(tracker, Origin::of_new_run(&output.logs.instance()), flags.thresholds.thresholds());
    let sources = Arc::new(Sources::new(pipeline.clone(), None, Arc::default()));
    let outputs = Outputs::new(Arc::clone(&sources), log);
    let sniffer = Sniffer::start(pipeline.clone(), wall, &name, joined(&routes.kafka_ports), outputs).with_keys(keys);
    let shared = Arc::new(Mutex::new(Some((sniffer, Instant::now()))));
    admin.warn_if_unguarded();
    tracing::info!("reading packets from {name}; admin on http://{}", listener.local_addr()?);
    runtime.spawn(export::serve(
        tokio::net::TcpListener::from_std(listener)?,
        admin,
        export::all_routes(sources),
        Arc::clone(pipeline.tracker.memory()),
    ));
    runtime.spawn(export::keep_giving_back());

    let ended = read_in_background(path, Arc::clone(&shared))?;
    let ending = runtime.block_on(async {
        tokio::select! {
            ending = ended => ending.context("reading it failed, which is a bug in leaderlens")?.map(Some),
            () = tick_in_silence(&shared) => Ok(None),
            () = stopped => Ok(None),
        }
    });
    let found = shared.lock().take().map_or(Ok(()), |(mut sniffer, _)| {
        let found = sniffer.finish();
        sniffer.sink().close();
        found
    });
    match ending.with_context(|| format!("cannot read the capture {name}"))? {
        Some(Ending::Damaged(cause)) => bail!("{name} is damaged ({cause}); the packets before that were read"),
        Some(ending) => {
            tracing::info!("the capture has ended{}", if ending == Ending::CutShort { ", cut short" } else { "" });
            found.context(name)?;
        }
        None => {}
    }
    drop(logs);
    Ok(print(&report::exit_summary(&pipeline.diagnosis.lock()))?)
}

/// `None` for a pipe, which can be read only once.
fn first_packet_time(path: &Path) -> Result<Option<Duration>> {
    let (mut time, unreadable) = (None, || format!("cannot read the capture {}", path.display()));
    if path.metadata().with_context(unreadable)?.is_file() {
        let read = read_packets(input::open(path, &Arc::default())?, |packet| {
            time = Some(packet.time.min(Duration::from_secs(u32::MAX.into())));
            ControlFlow::Break(())
        });
        read.with_context(unreadable)?;
    }
    Ok(time)
}

fn read_in_background(path: &Path, shared: Shared) -> Result<oneshot::Receiver<Result<Ending>>> {
    let ((report, ended), path) = (oneshot::channel(), path.to_owned());
    let read = move || {
        read_packets(input::open(&path, &Arc::default())?, |packet| {
            let mut shared = shared.lock();
            let Some((sniffer, last_packet)) = shared.as_mut() else { return ControlFlow::Break(()) };
            sniffer.take(&packet);
            *last_packet = Instant::now();
            ControlFlow::Continue(())
        })
    };
    std::thread::Builder::new().name("capture".into()).spawn(move || report.send(read()))?;
    Ok(ended)
}

async fn tick_in_silence(shared: &Shared) {
    loop {
        tokio::time::sleep(TICK).await;
        if let Some((sniffer, last_packet)) = shared.lock().as_mut() {
            sniffer.wait(last_packet.elapsed().saturating_sub(PACKETS_COME_WITHIN));
        }
    }
}
