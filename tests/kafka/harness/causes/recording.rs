//! One run through one schedule: many clients behind one proxy and a lone client behind another, or the
//! many with no proxy at all.

use std::path::Path;
use std::process::Command;

use super::injection::{Dialers, Fault, Injector, THROTTLED, TOPICS, TRANSACTIONS};
use super::truth::Truth;
use crate::harness::cluster::{Cluster, Listener};
use crate::harness::driver::{Client, Driver, Library, Message, Pace, java};
use crate::harness::spans::Spans;
use crate::harness::tcpdump::{Tcpdump, Viewpoint};
use crate::harness::wide::EAGER;
use crate::harness::{controller_log, pauses};
use crate::support::process::{Process, Signal, run};
use crate::support::proxy::{BINARY, Proxy};
use crate::support::{free_ports, sleep_ms, unix_micros};

/// Light, so that two cores keep up while a broker starts, and only what is injected is a fault.
const PARTITIONS: i32 = 6;
const PACE_MS: u64 = 200;
const PROBE_PACE_MS: u64 = 100;
const CALM_MS: u64 = 20_000;
const COSTLY_MICROS: i64 = 500_000;
const DEAD_AFTER: i64 = 70_000_000;
/// Each is a proxy, and the name of its files.
const CASTS: [&str; 2] = ["many", "lone"];
const CAPTURED: &str = "captured";

struct App {
    cast: usize,
    consumes: bool,
    driver: Driver,
}

/// Writes `SEED-CAST.jsonl.gz` and `SEED-CAST.truth.json` for each cast, and from behind proxies
/// `SEED-witness.jsonl.gz` too.
pub fn record(seed: u64, viewpoint: Viewpoint, folder: &Path) {
    let mut cluster = Cluster::start();
    let replicas: Vec<&[i32]> =
        [&[1, 2, 3][..], &[2, 3, 1], &[3, 1, 2]].into_iter().cycle().take(PARTITIONS as usize).collect();
    TOPICS.iter().for_each(|topic| cluster.operator.create(topic, &replicas));
    cluster.operator.create(TRANSACTIONS, &replicas[..1]);
    let (direct, witnessed) = (cluster.bootstrap(Listener::Direct), cluster.folder().join("witness.jsonl"));
    let (mut proxies, mut witness, mut tcpdump, mut bootstraps) = (Vec::new(), None, None, Vec::new());
    match viewpoint {
        Viewpoint::Proxy => {
            for (cast, port) in CASTS.map(|cast| (cast, free_ports(8))) {
                proxies
                    .push(Proxy::start(&format!("--bootstrap {direct} --listen {port} --instance {cast} --witness")));
                bootstraps.push(format!("127.0.0.1:{port}"));
            }
            let mut command = Command::new(BINARY);
            command.args(["witness", "--instance", "witness", "--bootstrap", &direct, "--topics", &TOPICS.join(",")]);
            witness = Some(Process::spawn(command.arg("--events").arg(&witnessed), &witnessed));
        }
        Viewpoint::Capture => (tcpdump, bootstraps) = (Some(Tcpdump::of_brokers(&cluster)), vec![direct]),
    }
    // On a listener of its own, where no capture learns from it.
    let (eager, peers) =
        ([&EAGER[..], &["socket.connection.setup.timeout.ms=500"]].concat(), cluster.bootstrap(Listener::Peer));
    let mut probe = Client { settings: &eager, ..java(&cluster, "probe", &peers, TOPICS[1]) }
        .produce(Pace::steady(PARTITIONS, PROBE_PACE_MS));
    let apps = start_apps(&cluster, &bootstraps, seed);
    let dialers = match viewpoint {
        Viewpoint::Proxy => Dialers::Proxies(proxies),
        Viewpoint::Capture => Dialers::App(apps[0].driver.process.id()),
    };
    let mut injector = Injector { cluster, dialers, injected: Vec::new(), random: fastrand::Rng::with_seed(seed) };

    settle(&apps);
    let began = unix_micros();
    sleep_ms(CALM_MS);
    let calm = began..unix_micros();
    run_schedule(&mut injector, &apps);

    let fed = probe.finish();
    let unserved: Spans = pauses::of_producer(&fed).into_iter().filter(|pause| pause.felt).map(|p| p.span).collect();
    let save = |log: &Path, name: &str| {
        let copy = folder.join(format!("{seed}-{name}.jsonl"));
        std::fs::copy(log, &copy).unwrap();
        run(Command::new("gzip").arg("-9fn").arg(copy));
    };
    if let Some(witness) = &mut witness {
        witness.signal(Signal::INT);
        assert!(witness.wait().success());
        save(&witnessed, "witness");
    }
    let mut logs = Vec::new();
    for (proxy, name) in injector.dialers.proxies().iter_mut().zip(CASTS) {
        proxy.stop();
        logs.push((proxy.events_file(), name));
    }
    if let Some(tcpdump) = &mut tcpdump {
        tcpdump.finish();
        logs.push((tcpdump.events_file(), CAPTURED));
        std::fs::copy(tcpdump.file(), folder.join(format!("{seed}-{CAPTURED}.pcap"))).unwrap();
    }
    let mut elections = controller_log::elections(&injector.cluster);
    elections.retain(|election| election.topic == TOPICS[0] && election.at > calm.start);
    for (cast, (log, name)) in logs.iter().enumerate() {
        let truth = Truth {
            injected: injector.injected.clone(),
            calm: calm.clone(),
            unserved: unserved.0.clone(),
            felt: apps.iter().filter(|app| app.cast == cast).flat_map(|app| costly_pauses(app, &fed).0).collect(),
            elections: elections.clone(),
        };
        std::fs::write(folder.join(format!("{seed}-{name}.truth.json")), serde_json::to_vec(&truth).unwrap()).unwrap();
        save(log, name);
    }
}

/// Every kind once, in the seed's order: after a rest, back to back, or one within another.
fn run_schedule(injector: &mut Injector, apps: &[App]) {
    let mut schedule = Fault::ALL.to_vec();
    injector.random.shuffle(&mut schedule);
    schedule.retain(|fault| *fault != Fault::ProxyKilled || matches!(injector.dialers, Dialers::Proxies(_)));
    while let Some(fault) = schedule.pop() {
        let inner = schedule.iter().position(|other| matches!(other, Fault::Crash | Fault::Hang | Fault::Restart));
        let inner = inner.filter(|_| fault.can_overlap() && injector.random.bool());
        injector.inject(fault, inner.map(|index| schedule.remove(index)));
        if schedule.is_empty() || injector.random.u8(..3) > 0 {
            settle(apps);
        } else {
            sleep_ms(1000);
        }
    }
}

/// Even seeds leave every timeout at its default.
fn start_apps(cluster: &Cluster, bootstraps: &[String], seed: u64) -> Vec<App> {
    let start = |cast: usize, library, id: &str, consumes, settings: &[&str]| {
        let (bootstrap, folder) = (&bootstraps[cast], cluster.folder().join(CASTS[cast]));
        std::fs::create_dir_all(&folder).unwrap();
        let timeout = &["request.timeout.ms=5000"][..usize::from(library == Library::Java && seed % 2 == 1)];
        let (settings, topic) = (&[settings, timeout].concat(), TOPICS[usize::from(consumes)]);
        let client = Client { library, id, bootstrap, topic, settings, folder: &folder };
        let driver = if consumes { client.consume() } else { client.produce(Pace::steady(PARTITIONS, PACE_MS)) };
        driver.wait_for_progress(PARTITIONS);
        App { cast, consumes, driver }
    };
    let mut apps: Vec<App> = Library::TIMED.map(|library| start(0, library, library.name(), false, &[])).into();
    apps.push(start(0, Library::Librdkafka, "transactional", false, &["transactional.id=t", "driver.transaction=6"]));
    apps.push(start(0, Library::FranzGo, "consumer", true, &[]));
    if bootstraps.len() > 1 {
        apps.push(start(1, Library::TIMED[(seed / 2) as usize % Library::TIMED.len()], THROTTLED, false, &[]));
    }
    apps
}

/// An app that never recovers is a result too, so this gives up quietly, and does not wait for it again.
fn settle(apps: &[App]) {
    let since = unix_micros();
    let alive: Vec<_> = apps.iter().filter(|app| app.driver.has_progressed(PARTITIONS, since - DEAD_AFTER)).collect();
    while alive.iter().any(|app| !app.driver.has_progressed(PARTITIONS, since)) && unix_micros() - since < 35_000_000 {
        sleep_ms(500);
    }
    sleep_ms(4000);
}

fn costly_pauses(app: &App, fed: &[Message]) -> Spans {
    let messages = app.driver.messages();
    let pauses = if app.consumes { pauses::of_consumer(&messages, fed) } else { pauses::of_producer(&messages) };
    let waits = pauses.into_iter().map(|pause| pause.waiting_since..pause.span.end);
    waits.filter(|wait| wait.end - wait.start > COSTLY_MICROS).collect()
}
