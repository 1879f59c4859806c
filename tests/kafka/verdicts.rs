//! Real faults get the right verdict, and the stalls that apps felt are found and attributed.

use std::process::Command;

use serde_json::Value;

use crate::harness::cluster::{Cluster, Listener};
use crate::harness::driver::{Client, Driver, Library, Pace};
use crate::harness::faults::Fault;
use crate::harness::{pauses, undisturbed};
use crate::support::process::{Signal, run};
use crate::support::proxy::{BINARY, Proxy};
use crate::support::{free_ports, sleep_ms, wait_for, wait_until};
use crate::{java, turn};

/// A proxy that has seen nothing else, and a Java producer behind it.
struct Watch {
    proxy: Proxy,
    producer: Driver,
    bootstrap: String,
}

const FLAGS: &str = "--offline-after 3s";

impl Watch {
    fn start(cluster: &Cluster, topic: &str) -> Self {
        Self::start_with(cluster, topic, "")
    }

    fn start_with(cluster: &Cluster, topic: &str, flags: &str) -> Self {
        let listen = free_ports(8);
        let (proxy, bootstrap) = (
            Proxy::start(&format!(
                "--bootstrap {} --listen {listen} {FLAGS} {flags}",
                cluster.bootstrap(Listener::Direct)
            )),
            format!("127.0.0.1:{listen}"),
        );
        // Refreshing often lets the proxy see an ISR shrink, as a busy fleet would.
        let producer = Client {
            settings: &["metadata.max.age.ms=500"],
            folder: proxy.folder.path(),
            ..java(cluster, "java", &bootstrap, topic)
        }
        .produce(Pace::steady(1, 20));
        producer.wait_for_progress(1);
        Self { proxy, producer, bootstrap }
    }

    #[track_caller]
    fn assert_verdict(&mut self, kind: &str) -> String {
        self.assert_one_of(&[kind])
    }

    /// Checks the verdict live, and then that `report` on the log says the same. Returns its evidence.
    #[track_caller]
    fn assert_one_of(&mut self, kinds: &[&str]) -> String {
        self.producer.wait_for_progress(1);
        self.producer.finish();
        // Until then, charges can change.
        sleep_ms(7500);
        let live = wait_for("the incident to be over", || {
            Some(self.proxy.api("overview")).filter(|live| live["summary"]["open_stalls"] == 0)
        });
        let incidents = live["incidents"]["items"].as_array().unwrap();
        let incident = incidents
            .iter()
            .find(|incident| kinds.iter().any(|kind| incident["kind"] == *kind))
            .unwrap_or_else(|| panic!("none of {kinds:?}: {incidents:#?}"));
        let kind = incident["kind"].as_str().unwrap();
        assert_eq!(incidents.len(), 1, "{incidents:#?}");
        println!("{kind}: {}", incident["story"]);

        self.proxy.stop();
        let report: Value = serde_json::from_str(&run(Command::new(BINARY)
            .args(["report", "--format", "json"])
            .args(FLAGS.split(' '))
            .arg(self.proxy.events_file())))
        .unwrap();
        for field in ["kind", "start", "brokers", "leader_changes", "partitions"] {
            assert_eq!(report["incidents"]["items"][0][field], incident[field], "{field}");
        }
        let producer = |overview: &Value| {
            overview["clients"]["items"]
                .as_array()
                .unwrap()
                .iter()
                .find(|client| client["client_id"] == "java")
                .cloned()
                .map(|mut client| {
                    // The proxy measures it once more as it stops.
                    client["usual_latency_ms"].take();
                    client
                })
        };
        assert_eq!(producer(&report), producer(&live));
        incident["evidence"].as_str().unwrap().to_owned()
    }
}

/// Each long pause has a stall on its partition, which leaves broker 1 for broker 2.
fn assert_found(proxy: &Proxy, id: &str, producer: &Driver, cause: &str) {
    let longest = pauses::of_producer(&producer.messages())
        .into_iter()
        .skip(5)
        .max_by_key(|pause| pause.span.end - pause.span.start)
        .unwrap();
    let stalls: Vec<Value> = proxy.events("stall").into_iter().filter(|stall| stall["client_id"] == id).collect();
    let stall = longest
        .best_match(stalls.iter())
        .unwrap_or_else(|| panic!("{id} felt {longest:?}, and the proxy saw {stalls:#?}"));
    assert!(stall["cause"] == cause && stall["from_broker"] == 1 && stall["to_broker"] == 2, "{stall}");
    // Which pause it is, not how accurately it is timed: that is the benchmark's job.
    assert!(longest.overlap(stall) * 2 > longest.span.end - longest.span.start, "{longest:?} {stall}");
}

#[test]
fn elections_a_new_topic_and_flapping_get_their_verdicts_and_calm_gets_none() {
    let _turn = turn();
    let mut cluster = Cluster::start();
    let calm = undisturbed::run(&mut cluster, &[Library::Java, Library::Librdkafka], 5000);
    assert!(calm.iter().all(|(_, _, stalls)| stalls.iter().all(|stall| stall["cause"] == "slow")), "{calm:#?}");

    Watch::start(&cluster, "brand-new").assert_verdict("topic_creation");

    cluster.operator.create("t", &[&[1, 2, 3]]);
    let mut watch = Watch::start(&cluster, "t");
    Fault::PreferredElection.strike(&mut cluster, &["t"]);
    watch.assert_verdict("preferred_election");

    let mut watch = Watch::start(&cluster, "t");
    for leader in [1, 2, 1, 2, 1, 2] {
        cluster.operator.move_leader("t", 0, leader);
        watch.producer.wait_for_progress(1);
    }
    // Only Metadata shows which replica is preferred, and moves this close together can fall between two answers.
    watch.assert_one_of(&["preferred_election", "transient_election"]);

    let watch = Watch::start_with(&cluster, "t", "--witness");
    for _ in 0..3 {
        cluster.signal_node(2, Signal::STOP);
        // In ZooKeeper mode a partition has no leader first.
        wait_until("broker 2 to be replaced", || {
            watch.proxy.api("partitions")["items"][0]["leader"].as_i64().is_some_and(|leader| leader != 2)
        });
        cluster.signal_node(2, Signal::CONT);
        // Just after its thaw it still says that it leads, so the operator may have to look again.
        wait_until("broker 2 to lead again", || {
            cluster.operator.wait_until_settled("t");
            watch.proxy.api("partitions")["items"][0]["leader"] == 2
        });
    }
    let flapping = watch.proxy.wait_for_event("finding", |finding| finding["kind"] == "flapping_broker");
    assert_eq!(flapping["broker"], 2);
}

#[test]
fn a_kill_stalls_every_library_without_an_error_and_restarts_in_turn_are_a_rolling_restart() {
    let _turn = turn();
    let mut cluster = Cluster::start();
    cluster.operator.create("t", &[&[1, 2, 3]]);
    let mut watch = Watch::start(&cluster, "t");
    // librdkafka's consumer asks for a coordinator even when it joins no group.
    cluster.operator.create("__consumer_offsets", &[&[2, 3, 1]]);
    let client = |library: Library, id| {
        // With sarama's default of acks=1, a kill can really lose a record, and that would be the verdict.
        let settings: &[&str] = if library == Library::Sarama { &["enable.idempotence=true"] } else { &[] };
        Client { library, settings, ..java(&cluster, id, &watch.bootstrap, "t") }
    };
    let producers: Vec<_> = Library::TIMED[1..]
        .iter()
        .map(|library| (library.name(), client(*library, library.name()).produce(Pace::steady(1, 50))))
        .collect();
    let consumers = [
        (Library::Java, "java-reader"),
        (Library::Librdkafka, "librdkafka-reader"),
        (Library::FranzGo, "franz-go-reader"),
    ]
    .map(|(library, id)| (id, client(library, id).consume()));
    let everyone = || producers.iter().chain(&consumers).for_each(|(_, driver)| driver.wait_for_progress(1));
    everyone();
    sleep_ms(1500);
    Fault::Kill.strike(&mut cluster, &["t"]);
    everyone();
    assert!(watch.assert_verdict("broker_loss").starts_with("Broker 1 dropped its connections"));
    producers
        .iter()
        .map(|(id, driver)| (*id, driver))
        .chain([("java", &watch.producer)])
        .for_each(|(id, driver)| assert_found(&watch.proxy, id, driver, "connection"));
    for (id, _) in consumers {
        watch.proxy.wait_for_event("stall", |stall| {
            stall["client_id"] == id
                && stall["role"] == "fetch"
                && stall["cause"] == "connection"
                && stall["from_broker"] == 1
                && stall["to_broker"] == 2
        });
    }
    drop(producers);

    Fault::repair(&mut cluster, &["t"]);
    let watch = Watch::start(&cluster, "t");
    Fault::RollingRestart.strike(&mut cluster, &["t"]);
    // The producer may never have talked to broker 3, and then sees only that it is no longer listed.
    sleep_ms(3000);
    let faults = watch.proxy.api("faults");
    assert!(faults.to_string().contains("one rolling restart of brokers 1,2,"), "{faults:#}");
    let may_be_planned =
        |candidate: &Value| candidate["kind"] == "broker_restart" || candidate["kind"] == "broker_loss";
    let of_third = faults["items"]
        .as_array()
        .unwrap()
        .iter()
        .find(|fault| fault["broker"] == 3 && fault["kind"] != "leader_move")
        .unwrap();
    assert!(of_third["candidates"].as_array().unwrap().iter().any(may_be_planned), "{faults:#}");
}

#[test]
fn an_offline_partition_and_an_unclean_election_get_their_verdicts() {
    let _turn = turn();
    let mut cluster = Cluster::start();
    cluster.start_node(4);
    cluster.operator.create("alone", &[&[4]]);
    cluster.operator.create("pair", &[&[4, 1]]);
    let (mut alone, mut pair) = (Watch::start(&cluster, "alone"), Watch::start(&cluster, "pair"));

    cluster.stop_node(1);
    wait_until("the ISR to be seen to shrink", || {
        pair.proxy.api("partitions")["items"][0]["isr"] == serde_json::json!([4])
    });
    pair.producer.wait_for_progress(1);
    cluster.kill_node(4);
    wait_until("the partition to go offline", || cluster.operator.describe("pair")[0].leader == -1);
    cluster.start_node(1);
    cluster.operator.elect("UNCLEAN", "pair", 0, 1);
    pair.assert_verdict("suspected_data_loss");

    alone.proxy.wait_for_metric("findings", &[("kind", "offline_partition")], 1.0);
    let findings = alone.proxy.api("findings");
    assert!(findings.to_string().contains("offline replicas 4"), "{findings:#}");
    cluster.start_node(4);
    assert!(alone.assert_verdict("offline_partition").contains("no in-sync replica alive"));
}
