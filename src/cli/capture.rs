//! `run --capture`: the live page, metrics and log, from packets as they come.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::resolve::sidecar_settings;
use super::run_flags::RunFlags;
use super::service::Service;
use super::values::joined;
use super::{check, environment, print};
use crate::capture::{Ending, read_packets};
use crate::export::{self, Outputs, Sources, TICK};
use crate::report::{self, input};
use crate::security::KeyLog;
use crate::sniffer::Sniffer;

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
    let (name, settings, warnings) = (input::name_of(path), sidecar_settings(flags)?, environment::misspellings());
    let first_packet = if path == Path::new("-") { None } else { first_packet_time(path)? };
    let keys = routes.key_log.as_deref().map(KeyLog::open).transpose()?;
    if flags.check {
        return check::sidecar(&settings, None, &warnings);
    }
    let mut service = Service::start(output.logs.log_format, output.logs.log_level, warnings)?;
    let (listener, destinations) = (settings.bind_admin()?, settings.open_destinations()?);

    let wall = first_packet.map_or_else(|| UNIX_EPOCH.elapsed().map(|now| now - PACKETS_COME_WITHIN), Ok)?;
    let pipeline = settings.pipeline(UNIX_EPOCH + wall);
    let sources = Arc::new(Sources::new(pipeline.clone(), None, Arc::default()));
    let outputs = Outputs::new(Arc::clone(&sources), destinations);
    let sniffer = Sniffer::start(pipeline.clone(), wall, &name, joined(&routes.kafka_ports), outputs).with_keys(keys);
    let shared = Arc::new(Mutex::new(Some((sniffer, Instant::now()))));
    tracing::info!("reading packets from {name}; admin on http://{}", listener.local_addr()?);
    let memory = Arc::clone(pipeline.tracker.memory());
    export::serve_on(&service.runtime, listener, settings.admin, export::all_routes(sources), memory)?;
    service.runtime.spawn(export::keep_giving_back());

    let ended = read_in_background(path, Arc::clone(&shared))?;
    service.runtime.spawn(tick_in_silence(Arc::clone(&shared)));
    let ending =
        service.serve_during(async { ended.await.context("reading it failed, which is a bug in leaderlens")? });
    let found = shared.lock().take().map_or(Ok(()), |(mut sniffer, _)| {
        let found = sniffer.finish();
        sniffer.sink().close();
        found
    });
    match ending.transpose().with_context(|| format!("cannot read the capture {name}"))? {
        Some(Ending::Damaged(cause)) => bail!("{name} is damaged ({cause}); the packets before that were read"),
        Some(ending) => {
            tracing::info!("the capture has ended{}", if ending == Ending::CutShort { ", cut short" } else { "" });
            found.context(name)?;
        }
        None => {}
    }
    drop(service);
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

async fn tick_in_silence(shared: Shared) {
    loop {
        tokio::time::sleep(TICK).await;
        if let Some((sniffer, last_packet)) = shared.lock().as_mut() {
            sniffer.wait(last_packet.elapsed().saturating_sub(PACKETS_COME_WITHIN));
        }
    }
}
