//! Each library straight against three real brokers, one of which is broken. The apps time themselves.

use std::ops::Range;

use crate::cluster::{self, Cluster, Login};
use crate::harness::driver::{Client, Driver, Library, Pace};
use crate::harness::ledger::Ledger;
use crate::harness::pauses;
use crate::network::{Host, Network};
use crate::support::process::Signal;
use crate::support::{sleep_ms, unix_micros};
use crate::{Cost, Costs, PACE_MS, PARTITIONS, tables};

const VICTIM: i32 = 2;
/// The last in line for the victim's partition.
const FOLLOWER: i32 = 1;
const USUAL: [[i32; 3]; 3] = [[1, 2, 3], [VICTIM, 3, FOLLOWER], [3, 1, 2]];
const CALM_MS: u64 = 7000;
const RECOVERS_WITHIN: i64 = 180_000_000;

struct Stage {
    cluster: Cluster,
    network: Network,
    apps: Vec<(String, Driver)>,
}

pub fn record(faults: &[&str], rehearsed: &Costs) -> Costs {
    let scratch = tempfile::tempdir().unwrap();
    let (folder, mut network) = (scratch.path(), Network::start(0, scratch.path()));
    let mut cluster = Cluster::start(3, Login::None, &mut network, folder);
    let (host, bootstrap, mut apps) = (Host::new("apps", "10.77.2.1".to_owned()), &cluster::bootstrap(), Vec::new());
    for library in Library::ALL {
        let advised =
            Vec::from_iter(tables::advised(&rehearsed[library.name()]).iter().map(|it| it.replace(">=", "=")));
        let advised = (!advised.is_empty()).then(|| (format!("{}-advised", library.name()), advised));
        for (id, settings) in [(library.name().to_owned(), Vec::new())].into_iter().chain(advised) {
            cluster.operator.create(&id, &USUAL.each_ref().map(|replicas| &replicas[..]));
            let settings = &Vec::from_iter(settings.iter().map(String::as_str));
            let client = Client { library, id: &id, bootstrap, topic: &id, settings, folder };
            let driver = host.run(|| client.produce(Pace::steady(PARTITIONS, PACE_MS)));
            driver.wait_for_progress(PARTITIONS);
            apps.push((id, driver));
        }
    }
    let (mut stage, mut costs) = (Stage { cluster, network, apps }, Costs::new());
    stage.settle();
    let spans = Vec::from_iter(faults.iter().map(|fault| stage.play(fault)));
    for (id, driver) in &stage.apps {
        let (handed, reader) = (
            driver.messages(),
            Client { library: Library::FranzGo, id: "reader", bootstrap, topic: id, settings: &[], folder },
        );
        let (felt, ledger) = (pauses::of_producer(&handed), host.run(|| Ledger::read_back(&handed, reader)));
        for (fault, span) in faults.iter().zip(&spans) {
            let (pause_ms, damage) = (pauses::longest_ms(&felt, span), ledger.damage(span));
            let cost = Cost { pause_ms, lost: damage.lost as u64, doubled: damage.doubled as u64, ..Cost::default() };
            costs.entry(id.clone()).or_default().entry((*fault).to_owned()).or_default().push(cost);
        }
    }
    costs
}

impl Stage {
    /// The fault lasts until every app has recovered, as it does in a rehearsal.
    fn play(&mut self, fault: &str) -> Range<i64> {
        eprintln!("{fault}");
        if fault == "move" {
            self.lay_out([3, FOLLOWER, VICTIM]);
        }
        let began = unix_micros();
        match fault {
            "move" => self.cluster.operator.elect_all(),
            "restart" => self.cluster.end_node(VICTIM, Signal::TERM),
            _ => self.fail(fault),
        }
        self.settle();
        let span = began..unix_micros();
        if fault == "hang" {
            self.cluster.signal_node(VICTIM, Signal::CONT);
        } else if fault != "move" {
            (fault == "black-hole").then(|| self.network.mend());
            self.cluster.start_node(VICTIM);
        }
        self.lay_out(USUAL[1]);
        self.apps.iter().for_each(|(topic, _)| self.cluster.operator.wait_until_in_sync(topic));
        self.cluster.operator.elect_all();
        self.settle();
        span
    }

    /// A follower stands still just before, so that the victim dies with a write that it has replicated and not
    /// acknowledged. A busy app always has one.
    fn fail(&mut self, fault: &str) {
        self.cluster.signal_node(FOLLOWER, Signal::STOP);
        sleep_ms(PACE_MS + 50);
        if fault == "black-hole" {
            let address = &self.cluster.hosts[&VICTIM].address;
            self.network.cut(&["saddr", "daddr"].map(|end| format!("ip {end} {address} drop")));
        }
        self.cluster.signal_node(VICTIM, Signal::STOP);
        if fault != "hang" {
            self.cluster.end_node(VICTIM, Signal::KILL);
        }
        self.cluster.signal_node(FOLLOWER, Signal::CONT);
    }

    fn lay_out(&mut self, replicas: [i32; 3]) {
        let layout = [USUAL[0], replicas, USUAL[2]].map(Vec::from);
        self.cluster
            .operator
            .lay_out(&Vec::from_iter(self.apps.iter().map(|(topic, _)| (topic.as_str(), &layout[..]))));
    }

    fn settle(&self) {
        let since = unix_micros();
        while unix_micros() - since < RECOVERS_WITHIN
            && self.apps.iter().any(|(_, driver)| !driver.has_progressed(PARTITIONS, since))
        {
            sleep_ms(500);
        }
        sleep_ms(CALM_MS);
    }
}
