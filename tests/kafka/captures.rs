//! What `tcpdump` sees of real clients, with and without a proxy in their path.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::harness::cluster::{Cluster, Listener, NODES};
use crate::harness::driver::{Client, Library, Message, Pace, java};
use crate::harness::namespace::{self, Container};
use crate::harness::tcpdump::Tcpdump;
use crate::support::frames::{Records, produce, produced, request, response};
use crate::support::peer::{Broker, Link, Peer};
use crate::support::process::run;
use crate::support::proxy::{BINARY, Proxy};
use crate::support::{free_ports, sleep_ms, unix_micros, wait_until};

const PARTITIONS: i32 = 3;

/// Each client's time in pauses of over a second.
fn paused_ms(report: &Value) -> BTreeMap<&str, f64> {
    let mut sums = BTreeMap::new();
    for pause in report["pauses"]["items"].as_array().unwrap() {
        let millis = pause["duration_ms"].as_f64().unwrap();
        *sums.entry(pause["client_id"].as_str().unwrap()).or_default() += if millis > 1000.0 { millis } else { 0.0 };
    }
    sums.retain(|_, millis| *millis > 0.0);
    sums
}

fn lost_brokers(report: &Value) -> Vec<(&str, i64)> {
    let faults = report["faults"]["items"].as_array().unwrap().iter();
    let named = faults.filter_map(|fault| Some((fault["kind"].as_str()?, fault["broker"].as_i64()?)));
    named.filter(|(kind, _)| ["broker_crash", "broker_loss", "broker_hang", "broker_restart"].contains(kind)).collect()
}

#[test]
fn a_capture_shows_a_crash_as_the_proxy_does_even_when_it_begins_in_mid_connection() {
    namespace::inside(|| {
        let _turn = crate::turn();
        let mut cluster = Cluster::start();
        cluster.operator.create("orders", &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]]);
        let (direct, listen) = (cluster.bootstrap(Listener::Direct), free_ports(8));
        let (front, mut in_front) = (format!("127.0.0.1:{listen}"), Tcpdump::start(listen..listen + 8));
        let brokers = NODES.map(|node| cluster.port(node, Listener::Direct));
        let mut both_sides = Tcpdump::start((listen..listen + 8).chain(brokers));
        let mut proxy = Proxy::start(&format!("--bootstrap {direct} --listen {listen}"));
        let produce = |library, id, bootstrap| {
            let driver =
                Client { library, ..java(&cluster, id, bootstrap, "orders") }.produce(Pace::steady(PARTITIONS, 50));
            driver.wait_for_progress(PARTITIONS);
            driver
        };
        let drivers = [
            produce(Library::Java, "java", &front),
            produce(Library::Librdkafka, "librdkafka", &front),
            produce(Library::Java, "unproxied", &direct),
        ];
        // A broker that has just started can fall behind, which is a second fault.
        wait_until("the brokers to keep up", || {
            let is_prompt = |message: &Message| message.done - message.sent < 100_000;
            drivers
                .iter()
                .all(|it| it.messages().rchunks_exact(120).next().is_some_and(|last| last.iter().all(is_prompt)))
        });
        let mut late = Tcpdump::of_brokers(&cluster);
        sleep_ms(5000);

        cluster.kill_node(1);
        let killed = unix_micros();
        wait_until("every client to recover", || {
            drivers.iter().all(|driver| driver.has_progressed(PARTITIONS, killed))
        });
        sleep_ms(4000);
        let (in_front, both_sides, late) = (in_front.finish(), both_sides.finish(), late.finish());
        proxy.stop();
        let report =
            run(std::process::Command::new(BINARY).args(["report", "--format", "json"]).arg(proxy.events_file()));
        let relayed: Value = serde_json::from_str(&report).unwrap();

        let (by_proxy, by_capture) = (paused_ms(&relayed), paused_ms(&in_front));
        eprintln!("paused by the proxy {by_proxy:?}, by the capture {by_capture:?}");
        assert!(by_proxy.keys().eq(&["java", "librdkafka"]) && by_capture.keys().eq(by_proxy.keys()), "{in_front:#}");
        for (client, millis) in by_proxy {
            assert!((by_capture[client] - millis).abs() <= 0.02 * millis, "{client}: {in_front:#}");
        }
        assert_eq!(lost_brokers(&late), [("broker_crash", 1)], "{late:#}");
        let felt = crate::harness::pauses::of_producer(&drivers[2].messages())
            .iter()
            .map(|pause| pause.millis())
            .fold(0.0, f64::max);
        let pauses =
            late["pauses"]["items"].as_array().unwrap().iter().filter(|pause| pause["client_id"] == "unproxied");
        let found = pauses.filter_map(|pause| pause["longest_wait_ms"].as_f64()).fold(0.0, f64::max);
        assert!((found - felt).abs() <= 0.05 * felt, "felt {felt}: {late:#}");
        // The proxy stands for any relay in userland, whose two sides are in one capture.
        let errors = |report: &Value| {
            let clients = report["clients"]["items"].as_array().unwrap().iter();
            let relayed = clients.filter(|client| client["client_id"] != "unproxied");
            relayed.filter_map(|client| client["errors"]["NOT_LEADER_OR_FOLLOWER"].as_u64()).sum::<u64>()
        };
        assert_eq!((errors(&both_sides), lost_brokers(&both_sides).len()), (errors(&in_front), 1), "{both_sides:#}");
    });
}

#[test]
fn a_connection_through_a_published_port_counts_once() {
    namespace::inside(|| {
        let (app, kafka) = (Container::behind("docker0", 1), Container::behind("br-4f2a", 2));
        let publish = "set -e; echo 1 > /proc/sys/net/ipv4/ip_forward
            iptables -t nat -A PREROUTING -p tcp --dport 29092 -j DNAT --to-destination 10.2.0.2:9092
            iptables -t nat -A POSTROUTING -s 10.1.0.0/24 -j MASQUERADE";
        namespace::load(&["sh"], publish);
        let (broker, mut tcpdump) =
            (kafka.open(|| Broker::start_at("10.2.0.2:9092")), Tcpdump::on("any", [29092, 9092]));
        let mut link = Link { client: Peer::new(app.connect("10.1.0.1:29092")), broker: broker.accept() };
        for (correlation, error) in (1..).zip([0, 6, 6, 0]) {
            link.exchange(
                &request(9, correlation, "app", &produce("t", -1, &[(0, Records::default())])),
                &response(9, correlation, &produced("t", &[(0, error)])),
            );
            sleep_ms(200);
        }
        let report = tcpdump.finish();
        let [client] = &report["clients"]["items"].as_array().unwrap()[..] else { panic!("{report:#}") };
        assert_eq!(client["client_host"], "10.1.0.2");
        assert_eq!(
            (&client["stalls"], &client["errors"]["NOT_LEADER_OR_FOLLOWER"]),
            (&1.into(), &2.into()),
            "{client:#}"
        );
    });
}
