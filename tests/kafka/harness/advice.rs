//! Tries the product's advice: runs apps through faults, gives each the settings that it was advised, and does it again.

use std::ops::Range;
use std::process::Command;

use serde_json::Value;

use super::cluster::{Cluster, Extras, Listener};
use super::driver::{Client, Driver, Library, Pace};
use super::ledger::{Damage, Ledger};
use super::pauses;
use crate::support::process::Signal;
use crate::support::proxy::{BINARY, Proxy};
use crate::support::{free_ports, sleep_ms, unix_micros};

/// It is no controller, so that its successors are named after one session timeout.
const VICTIM: i32 = 4;
const REPLICAS: [&[i32]; 3] = [&[VICTIM, 1, 2], &[1, 2, VICTIM], &[2, VICTIM, 1]];
const PARTITIONS: i32 = 3;
const PACE_MS: u64 = 200;
/// What the consumers read.
const FED: &str = "fed";
/// Records that were handed over this long before a fault can still be on their way.
const ON_THEIR_WAY: i64 = 1_000_000;

/// So long that a Java client is still backing off when a crashed broker has been replaced.
pub const SLOW_JAVA: &str =
    "retry.backoff.ms=20000 retry.backoff.max.ms=20000 reconnect.backoff.ms=20000 reconnect.backoff.max.ms=20000";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    Move,
    /// For longer than any library's request timeout.
    Hang,
    Crash,
}

#[derive(Debug, Clone, PartialEq)]
pub struct App {
    pub name: String,
    pub library: Library,
    /// With a `group.id` it is a consumer.
    pub settings: Vec<String>,
}

impl App {
    pub fn new(name: &str, library: Library, settings: &str) -> Self {
        Self { name: name.to_owned(), library, settings: settings.split_whitespace().map(str::to_owned).collect() }
    }

    /// Later settings take the place of earlier ones.
    pub fn advised(&self, name: String, settings: &[String]) -> Self {
        let key = |setting: &str| setting.split('=').next().unwrap().to_owned();
        let mut settings = Vec::from_iter(settings.iter().map(|setting| setting.replace(">=", "=")));
        settings.extend(self.consumes().then(|| format!("group.id={name}")));
        let kept = self.settings.iter().filter(|old| settings.iter().all(|new| key(new) != key(old)));
        Self { name, library: self.library, settings: kept.chain(&settings).cloned().collect() }
    }

    fn consumes(&self) -> bool {
        self.settings.iter().any(|setting| setting.starts_with("group.id="))
    }
}

/// What one fault did to one app.
#[derive(Debug)]
pub struct Felt {
    pub pause_ms: f64,
    pub damage: Damage,
    /// The sidecar's entry for its longest pause. Null if it has none.
    pub reported: Value,
}

impl Felt {
    pub fn advised_settings(&self) -> Vec<String> {
        serde_json::from_value(self.reported["advised_settings"].clone()).unwrap_or_default()
    }

    /// Whether a pause is within a quarter of what this one's advice promised, or under its bound.
    pub fn promise_is_kept_by(&self, pause_ms: f64) -> bool {
        let promised = self.reported["advised_pause_ms"].as_f64().unwrap();
        if self.reported["advice"].as_str().unwrap().contains("have been under") {
            pause_ms < promised
        } else {
            (pause_ms - promised).abs() <= promised / 4.0
        }
    }
}

pub struct Outcome {
    /// For each fault in turn.
    pub felt: Vec<Felt>,
    pub damage: Damage,
    pub delivery: Value,
    /// How `report --max-unacknowledged 0` exits on its log.
    pub gate: i32,
    pub sidecar: Proxy,
}

pub struct Trial {
    pub cluster: Cluster,
    feeder: Driver,
}

impl Trial {
    /// The brokers have Kafka's own timings, but for `settings`.
    pub fn start(settings: &str) -> Self {
        let defaults =
            "broker.heartbeat.interval.ms=2000\nbroker.session.timeout.ms=9000\nreplica.fetch.backoff.ms=1000\n";
        let mut cluster =
            Cluster::start_with(Extras { settings: format!("{defaults}{settings}"), ..Extras::default() });
        cluster.start_node(VICTIM);
        cluster.operator.create(FED, &REPLICAS);
        cluster.operator.create("__consumer_offsets", &[&[1, 2, 3]]);
        let (bootstrap, settings) = (cluster.bootstrap(Listener::Direct), &super::wide::EAGER);
        let client = Client { settings, ..super::driver::java(&cluster, "feeder", &bootstrap, FED) };
        Self { feeder: client.produce(Pace::steady(PARTITIONS, PACE_MS)), cluster }
    }

    /// Each app has a sidecar with a witness, and a topic, of its own.
    pub fn run(&mut self, apps: &[App], faults: &[Fault]) -> Vec<Outcome> {
        let mut running: Vec<(Proxy, Driver)> = apps.iter().map(|app| self.start_app(app)).collect();
        let mut topics: Vec<&str> = apps.iter().filter(|app| !app.consumes()).map(|app| app.name.as_str()).collect();
        topics.push(FED);
        let settle = || {
            running.iter().for_each(|(_, driver)| driver.wait_for_progress(PARTITIONS));
            sleep_ms(5000);
        };
        settle();
        let strike = |fault: &Fault| {
            eprintln!("{fault:?}");
            let began = unix_micros();
            self.inject(*fault, &topics);
            settle();
            let span = began - ON_THEIR_WAY..unix_micros() - ON_THEIR_WAY;
            self.repair(&topics);
            settle();
            span
        };
        let spans: Vec<Range<i64>> = faults.iter().map(strike).collect();
        let handed: Vec<_> = apps
            .iter()
            .zip(&mut running)
            .map(|(app, (_, driver))| if app.consumes() { driver.messages() } else { driver.finish() })
            .collect();
        let (fed, direct) = (self.feeder.messages(), self.cluster.bootstrap(Listener::Direct));
        let outcome = |((app, (mut sidecar, _driver)), messages): ((&App, (Proxy, Driver)), Vec<_>)| {
            let (pauses, ledger) = if app.consumes() {
                let read_by_now = spans.last().unwrap().end;
                let due: Vec<_> = fed.iter().filter(|record| record.ok && record.done < read_by_now).copied().collect();
                (pauses::of_consumer(&messages, &fed), Ledger::of(&due, &messages))
            } else {
                let reader = super::driver::java(&self.cluster, "reader", &direct, &app.name);
                (pauses::of_producer(&messages), Ledger::read_back(&messages, reader))
            };
            let overview = sidecar.api("overview?limit=10000");
            sidecar.stop();
            let felt = |span: &Range<i64>| {
                let mut listed = overview["pauses"]["items"].as_array().unwrap().iter();
                let reported =
                    listed.find(|pause| span.contains(&pauses::span_of(pause).start)).cloned().unwrap_or_default();
                Felt { pause_ms: pauses::longest_ms(&pauses, span), damage: ledger.damage(span), reported }
            };
            let gate =
                Command::new(BINARY).args(["report", "--max-unacknowledged", "0"]).arg(sidecar.events_file()).output();
            Outcome {
                felt: spans.iter().map(felt).collect(),
                damage: ledger.damage(&(0..i64::MAX)),
                delivery: overview["clients"]["items"][0]["delivery"].clone(),
                gate: gate.unwrap().status.code().unwrap(),
                sidecar,
            }
        };
        apps.iter().zip(running).zip(handed).map(outcome).collect()
    }

    fn start_app(&mut self, app: &App) -> (Proxy, Driver) {
        let (topic, port) = (if app.consumes() { FED } else { &app.name }, free_ports(8));
        if !app.consumes() {
            self.cluster.operator.create(topic, &REPLICAS);
        }
        let sidecar = Proxy::start(&format!(
            "--bootstrap {} --listen {port} --witness",
            self.cluster.bootstrap(Listener::Direct)
        ));
        let (bootstrap, settings) =
            (&format!("127.0.0.1:{port}"), &Vec::from_iter(app.settings.iter().map(String::as_str)));
        let client =
            Client { library: app.library, id: &app.name, bootstrap, topic, settings, folder: self.cluster.folder() };
        let driver = if app.consumes() { client.consume() } else { client.produce(Pace::steady(PARTITIONS, PACE_MS)) };
        driver.wait_for_progress(PARTITIONS);
        (sidecar, driver)
    }

    fn inject(&mut self, fault: Fault, topics: &[&str]) {
        match fault {
            Fault::Move => {
                topics.iter().for_each(|topic| self.cluster.operator.reassign(topic, 0, &[1, VICTIM, 2]));
                self.cluster.operator.elect_all();
            }
            Fault::Hang => {
                self.cluster.signal_node(VICTIM, Signal::STOP);
                sleep_ms(65_000);
                self.cluster.signal_node(VICTIM, Signal::CONT);
            }
            Fault::Crash => {
                self.cluster.kill_node(VICTIM);
                sleep_ms(12_000);
            }
        }
    }

    fn repair(&mut self, topics: &[&str]) {
        if !self.cluster.is_running(VICTIM) {
            self.cluster.start_node(VICTIM);
        }
        for topic in topics {
            self.cluster.operator.wait_until_in_sync(topic);
            self.cluster.operator.reassign(topic, 0, REPLICAS[0]);
        }
        self.cluster.operator.elect_all();
        topics.iter().for_each(|topic| self.cluster.operator.wait_until_settled(topic));
    }
}
