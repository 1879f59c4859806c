//! Apps on 24 partitions, with transactions and groups, through faults that hit many partitions or a
//! coordinator. Each app has a proxy to itself.

use std::ops::Range;
use std::process::Command;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::cluster::{Cluster, Listener};
use super::driver::{Client, Driver, Library, Message, Pace, java};
use super::pauses::{self, span_of};
use super::tcpdump::{Tcpdump, Viewpoint};
use crate::support::process::{Signal, run};
use crate::support::proxy::{BINARY, Proxy};
use crate::support::spans::Spans;
use crate::support::{free_ports, sleep_ms, unix_micros};

const PARTITIONS: i32 = 24;
const PACE_MS: u64 = 100;
const TOPICS: [&str; 3] = ["written", "read", "read-copy"];
const COORDINATOR_TOPICS: [&str; 2] = ["__consumer_offsets", "__transaction_state"];
const COORDINATOR: i32 = 2;
/// How much longer than its own median an app must wait to feel it.
const FELT_MICROS: i64 = 50_000;
pub const CALM: &str = "undisturbed";

/// The feeder recovers as fast as a client can, so that consumers have something to wait for.
pub const EAGER: [&str; 6] = [
    "linger.ms=0",
    "retry.backoff.ms=10",
    "retry.backoff.max.ms=10",
    "reconnect.backoff.ms=10",
    "reconnect.backoff.max.ms=50",
    "request.timeout.ms=500",
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    MassMove,
    Kill,
    Freeze,
    KillCoordinator,
    FreezeCoordinator,
    LoseQuorum,
}

impl Fault {
    pub const ALL: [Self; 6] =
        [Self::MassMove, Self::Kill, Self::Freeze, Self::KillCoordinator, Self::FreezeCoordinator, Self::LoseQuorum];

    pub fn name(self) -> &'static str {
        ["mass move", "kill", "freeze", "killed coordinator", "frozen coordinator", "lost quorum"][self as usize]
    }

    fn strike(self, cluster: &mut Cluster) {
        let freeze = |node, ms| {
            cluster.signal_node(node, Signal::STOP);
            sleep_ms(ms);
            cluster.signal_node(node, Signal::CONT);
        };
        match self {
            Self::Freeze => freeze(1, 12_000),
            Self::FreezeCoordinator => freeze(COORDINATOR, 35_000),
            Self::MassMove => cluster.operator.move_all_leaders(&TOPICS),
            Self::Kill => cluster.kill_node(1),
            Self::KillCoordinator => cluster.kill_node(COORDINATOR),
            Self::LoseQuorum => {
                [2, 3].into_iter().for_each(|node| cluster.kill_node(node));
                sleep_ms(15_000);
                cluster.start_all();
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct App {
    pub name: &'static str,
    library: Library,
    consumes: bool,
    settings: &'static [&'static str],
}

const fn app(name: &'static str, library: Library, consumes: bool, settings: &'static [&'static str]) -> App {
    App { name, library, consumes, settings }
}

pub const TRANSACTIONAL: App =
    app("java-transactional", Library::Java, false, &["transactional.id=java", "driver.transaction=24"]);
pub const COMMITTING: App =
    app("java-classic-group", Library::Java, true, &["group.id=classic", "enable.auto.commit=false"]);

/// Two cores do not carry all at once.
pub const CASTS: [&[App]; 2] = [
    &[
        app("java", Library::Java, false, &[]),
        app("librdkafka", Library::Librdkafka, false, &[]),
        app("franz-go", Library::FranzGo, false, &[]),
        app("sarama", Library::Sarama, false, &[]),
        app("kafka-python", Library::KafkaPython, false, &[]),
        TRANSACTIONAL,
        app(
            "librdkafka-transactional",
            Library::Librdkafka,
            false,
            &["transactional.id=rdkafka", "driver.transaction=24"],
        ),
    ],
    &[
        COMMITTING,
        app(
            "java-consumer-group",
            Library::Java,
            true,
            &["group.id=new", "group.protocol=consumer", "enable.auto.commit=false"],
        ),
        app("streams", Library::Java, true, &["application.id=streams", "processing.guarantee=exactly_once_v2"]),
    ],
];

/// What one app felt, and what its proxy said.
#[derive(Serialize, Deserialize)]
pub struct Recording {
    pub app: String,
    messages: Vec<Message>,
    fed: Option<Vec<Message>>,
    /// The JSON report over its proxy's event log, or over its part of the capture.
    pub report: Value,
    pub log: String,
    /// Each runs on through its repair. The first is `CALM`.
    pub faults: Vec<(String, Range<i64>)>,
}

impl Recording {
    pub fn reported(&self) -> Spans {
        self.report["pauses"]["items"].as_array().unwrap().iter().map(span_of).collect()
    }

    /// Those that the app did not feel: one that has just started can have a real backlog. A request that was out when
    /// the first fault struck began in the calm, and is rightly a wait.
    pub fn waits_in_calm(&self) -> usize {
        let ((_, calm), felt) = (&self.faults[0], self.felt());
        let waits = self.report["waits"]["items"].as_array().unwrap().iter().map(span_of);
        let in_calm = waits.filter(|wait| (calm.start..calm.end - 250_000).contains(&wait.start));
        in_calm.filter(|wait| felt.within(&Spans(vec![wait.clone()])).seconds() == 0.0).count()
    }

    /// When a message was waiting in the app, or for it, beyond what is usual.
    pub fn felt(&self) -> Spans {
        let pauses = self.pauses();
        let mut waits: Vec<i64> = pauses.iter().map(|pause| pause.span.end - pause.waiting_since).collect();
        let middle = waits.len() / 2;
        let usual = *waits.select_nth_unstable(middle).1;
        let felt = pauses.iter().filter(|pause| pause.span.end - pause.waiting_since > usual + FELT_MICROS);
        felt.map(|pause| pause.waiting_since + usual..pause.span.end).collect()
    }

    /// The same, from each wait's very start; and for a consumer also while its feeder was cut off too.
    pub fn without_progress(&self) -> Spans {
        let usual = if self.fed.is_some() { PACE_MS as i64 * 1000 } else { 0 };
        self.pauses()
            .into_iter()
            .map(|pause| pause.span)
            .filter(|span| span.end - span.start > usual + FELT_MICROS)
            .collect()
    }

    fn pauses(&self) -> Vec<pauses::Pause> {
        self.fed
            .as_ref()
            .map_or_else(|| pauses::of_producer(&self.messages), |fed| pauses::of_consumer(&self.messages, fed))
    }
}

struct Running {
    app: App,
    bootstrap: String,
    proxy: Option<Proxy>,
    driver: Driver,
}

/// `watch` is called a second after each fault has struck, with each app's proxy.
pub fn record(
    apps: &[App],
    viewpoint: Viewpoint,
    faults: &[Fault],
    calm_ms: u64,
    watch: impl Fn(Fault, App, &Proxy),
) -> Vec<Recording> {
    let mut cluster = set_up();
    let mut tcpdump = (viewpoint == Viewpoint::Capture).then(|| Tcpdump::of_brokers(&cluster));
    let direct = cluster.bootstrap(Listener::Direct);
    let feeder = || {
        Client { settings: &EAGER, ..java(&cluster, "feeder", &direct, TOPICS[1]) }
            .produce(Pace::steady(PARTITIONS, PACE_MS))
    };
    let mut feeder = apps.iter().any(|app| app.consumes).then(feeder);
    let running: Vec<Running> = apps.iter().map(|app| start(&cluster, *app, viewpoint)).collect();

    let began = unix_micros();
    rebalance_and_idle(&cluster, &running, calm_ms);
    let mut spans = vec![(CALM.to_owned(), began..unix_micros())];
    for fault in faults {
        eprintln!("{}", fault.name());
        let began = unix_micros();
        fault.strike(&mut cluster);
        sleep_ms(1000);
        for Running { app, proxy, .. } in &running {
            proxy.iter().for_each(|proxy| watch(*fault, *app, proxy));
        }
        settle(&running);
        cluster.start_all();
        TOPICS.iter().chain(&COORDINATOR_TOPICS).for_each(|topic| cluster.operator.wait_until_in_sync(topic));
        cluster.operator.elect_all();
        settle(&running);
        spans.push((fault.name().to_owned(), began..unix_micros()));
    }
    let fed = feeder.as_mut().map(Driver::finish);
    tcpdump.as_mut().map(Tcpdump::finish);
    let recording = |mut running: Running| {
        running.proxy.as_mut().map(Proxy::stop);
        let log =
            running.proxy.as_ref().map(Proxy::events_file).or(tcpdump.as_ref().map(Tcpdump::events_file)).unwrap();
        let report = run(Command::new(BINARY).args(["report", "--format", "json"]).arg(&log));
        let mut report: Value = serde_json::from_str(&report).unwrap();
        if viewpoint == Viewpoint::Capture {
            keep_only(running.app.name, &mut report);
        }
        Recording {
            app: running.app.name.to_owned(),
            messages: running.driver.messages(),
            fed: fed.clone().filter(|_| running.app.consumes),
            report,
            log: std::fs::read_to_string(log).unwrap(),
            faults: spans.clone(),
        }
    };
    running.into_iter().map(recording).collect()
}

/// A capture holds every app. Streams and a group's other members add to the id that they are given.
fn keep_only(app: &str, report: &mut Value) {
    let has_kin = app == "streams" || app.ends_with("-group");
    for list in ["pauses", "waits"] {
        let is_its = |id: &str| id == app || (has_kin && id.starts_with(app));
        report[list]["items"].as_array_mut().unwrap().retain(|item| is_its(item["client_id"].as_str().unwrap()));
    }
}

/// Both coordinators are on one broker.
fn set_up() -> Cluster {
    let mut cluster = Cluster::start();
    let replicas: Vec<&[i32]> =
        [&[1, 2, 3][..], &[2, 3, 1], &[3, 1, 2]].into_iter().cycle().take(PARTITIONS as usize).collect();
    TOPICS.iter().for_each(|topic| cluster.operator.create(topic, &replicas));
    cluster.operator.create("empty", &replicas[..3]);
    COORDINATOR_TOPICS.iter().for_each(|topic| cluster.operator.create(topic, &[&[COORDINATOR, 3, 1]]));
    cluster
}

fn start(cluster: &Cluster, app: App, viewpoint: Viewpoint) -> Running {
    let (direct, listen) = (cluster.bootstrap(Listener::Direct), free_ports(8));
    let (proxy, bootstrap) = match viewpoint {
        Viewpoint::Proxy => {
            (Some(Proxy::start(&format!("--bootstrap {direct} --listen {listen}"))), format!("127.0.0.1:{listen}"))
        }
        Viewpoint::Capture => (None, direct),
    };
    let state = format!("state.dir={}", cluster.folder().join("streams").display());
    let settings = [app.settings, &[state.as_str()][..usize::from(app.name == "streams")]].concat();
    let client = Client {
        library: app.library,
        settings: &settings,
        ..java(cluster, app.name, &bootstrap, TOPICS[usize::from(app.consumes)])
    };
    let driver = if app.consumes { client.consume() } else { client.produce(Pace::steady(PARTITIONS, PACE_MS)) };
    driver.wait_for_progress(PARTITIONS);
    Running { app, bootstrap, proxy, driver }
}

/// Each group gets a second member that reads a topic with no records, which makes it rebalance; and
/// beside it there is a group that has nothing to read at all.
fn rebalance_and_idle(cluster: &Cluster, running: &[Running], millis: u64) {
    let began = std::time::Instant::now();
    for Running { app, bootstrap, .. } in running.iter().filter(|running| running.app.name.ends_with("-group")) {
        let (member, idler, own_group) =
            (format!("{}-member", app.name), format!("{}-idle", app.name), format!("group.id=idle-{}", app.name));
        let idle_settings = [app.settings, &[own_group.as_str()]].concat();
        let mut others = [(&member, app.settings), (&idler, &idle_settings)].map(|(id, settings)| {
            let driver = Client { settings, ..java(cluster, id, bootstrap, "empty") }.consume();
            sleep_ms(millis / 4);
            driver
        });
        others.iter_mut().for_each(|driver| driver.leave());
    }
    sleep_ms(millis.saturating_sub(began.elapsed().as_millis() as u64));
    settle(running);
}

/// An app that never recovers is a result too, so this gives up quietly and the score shows it.
fn settle(running: &[Running]) {
    let since = unix_micros();
    for Running { driver, .. } in running {
        while !driver.has_progressed(PARTITIONS, since) && unix_micros() - since < 70_000_000 {
            sleep_ms(500);
        }
    }
    sleep_ms(3000);
}
