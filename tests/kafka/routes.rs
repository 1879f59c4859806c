//! Every kind of Java client on each route.

use std::io::Write;
use std::process::Command;

use crate::harness::cluster::{Cluster, Listener};
use crate::harness::driver::Pace;
use crate::harness::{namespace, tools};
use crate::support::process::{Process, run};
use crate::support::proxy::{BINARY, Proxy};
use crate::support::{free_ports, wait_until};
use crate::{assert_all_arrived, java, turn};

/// Runs a producer, transactions, a consumer group, a share consumer and an admin client, with
/// every leader moved halfway through, and checks that the proxy saw them all.
fn tour(cluster: &mut Cluster, proxy: &Proxy, bootstrap: &str, topic: &str, halfway: impl FnOnce(&mut Cluster)) {
    let readers: &[&str] = if tools::is_kafka_3() { &["group"] } else { &["group", "share"] };
    let mut tour =
        Process::spawn(tools::java("Tour").args([bootstrap, topic, &readers.join(",")]), &cluster.folder().join(topic));
    wait_until("the first half of the tour", || tour.exited().is_some() || tour.stdout().contains("pause"));
    for partition in 0..3 {
        let leader = cluster.operator.describe(topic)[partition].leader;
        cluster.operator.move_leader(topic, partition, leader % 3 + 1);
    }
    halfway(cluster);
    writeln!(tour.take_stdin()).unwrap();
    assert!(tour.wait().success());
    let brokers = cluster.operator.brokers().len();
    let read: String = readers.iter().map(|reader| format!("{reader} read 120\n")).collect();
    assert_eq!(tour.stdout(), format!("pause\nwrote 120\n{read}brokers {brokers}, committed 3\n"));

    let scrape = proxy.scrape();
    for client in ["producer", "transactions"].iter().chain(readers).map(|name| format!("tour-{name}")) {
        let errors = |error: &str| {
            scrape.sum("partition_errors_total", &[("client_id", &client), ("topic", topic), ("error", error)])
        };
        assert!(errors("NOT_LEADER_OR_FOLLOWER") + errors("FENCED_LEADER_EPOCH") > 0.0, "{client} saw no leader move");
    }
    assert!(scrape.sum("requests_total", &[("client_id", "tour-admin")]) > 0.0);
    assert_eq!(
        scrape.sum("unobserved_frames_total", &[]) + scrape.sum("unobserved_connections", &[]),
        0.0,
        "{}",
        proxy.log()
    );
    for broker in ["1", "2", "3"] {
        assert!(
            scrape.sum("requests_total", &[("broker", broker), ("api", "Produce")]) > 0.0,
            "broker {broker} was not identified"
        );
    }
}

/// Connections to the brokers' own ports that do not carry the proxy's mark.
fn leaked_connections() -> u64 {
    let listing = run(Command::new("nft").args(["list", "counter", "inet", "watch", "leaks"]));
    listing.split_once("packets ").unwrap().1.split(' ').next().unwrap().parse().unwrap()
}

#[test]
fn every_client_works_on_all_three_routes_and_none_gets_round_the_proxy() {
    let _turn = turn();
    namespace::inside(|| {
        let mut cluster = Cluster::start();
        let (direct, front) = (cluster.bootstrap(Listener::Direct), cluster.bootstrap(Listener::Front));
        let ports = [1, 2, 3, 4].map(|node| cluster.port(node, Listener::Direct).to_string()).join(",");
        // Counted on the way in, after any redirect.
        let watch = format!(
            "table inet watch {{\n counter leaks {{}}\n chain in {{ type filter hook input priority 0; tcp flags & (syn|ack) == syn tcp dport {{ {ports} }} meta mark != 0x4c4c counter name leaks; }}\n}}\n"
        );
        namespace::load(&["nft", "-f", "-"], &watch);

        let proxy = Proxy::start(&cluster.forward_flags());
        tour(&mut cluster, &proxy, &front, "forward", |_| {});

        let listen = free_ports(8);
        let proxy = Proxy::start(&format!("--bootstrap {direct} --listen {listen} --mark 0x4c4c"));
        tour(&mut cluster, &proxy, &format!("127.0.0.1:{listen}"), "rewriting", |cluster| {
            cluster.start_node(4);
            cluster.operator.reassign("rewriting", 0, &[4, 1, 2]);
            cluster.operator.wait_until_settled("rewriting");
        });
        assert!(proxy.metric("requests_total", &[("broker", "4"), ("api", "Produce")]) > 0.0);
        assert_eq!(leaked_connections(), 0);
        cluster.stop_node(4);
        wait_until("broker 4 to be unlisted", || cluster.operator.brokers().len() == 3);

        let proxy = Proxy::start("--transparent 15001 --mark 0x4c4c");
        namespace::load(&["nft", "-f", "-"], &run(Command::new(BINARY).args(["redirect", "--ports", &ports])));
        tour(&mut cluster, &proxy, &direct, "transparent", |_| {});
        assert_eq!(leaked_connections(), 0);

        run(Command::new("nft").args(["delete", "table", "inet", "leaderlens"]));
        std::net::TcpStream::connect(("127.0.0.1", cluster.port(1, Listener::Direct))).unwrap();
        assert_eq!(leaked_connections(), 1, "the counter must be able to see a leak");
    });
}

#[test]
fn a_producer_loses_nothing_when_the_proxy_is_killed_and_bypass_is_noticed() {
    let _turn = turn();
    namespace::inside(|| {
        let mut cluster = Cluster::start();
        let direct = cluster.bootstrap(Listener::Direct);
        for topic in ["restarted", "failed-open"] {
            cluster.operator.create(topic, &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]]);
        }

        let listen = free_ports(8);
        let (mut proxy, bootstrap) =
            (Proxy::start(&format!("--bootstrap {direct} --listen {listen}")), format!("127.0.0.1:{listen}"));
        let mut producer = java(&cluster, "survivor", &bootstrap, "restarted").produce(Pace::steady(3, 5));
        for _ in 0..3 {
            producer.wait_for_progress(3);
            proxy.restart();
        }
        producer.wait_for_progress(3);
        assert!(proxy.metric("requests_total", &[("client_id", "survivor"), ("api", "Produce")]) > 0.0);
        assert_all_arrived(&java(&cluster, "reader", &bootstrap, "restarted"), &producer.finish());

        let ports = [1, 2, 3].map(|node| cluster.port(node, Listener::Direct).to_string()).join(",");
        let mut proxy = Proxy::start(&format!("--transparent 15001 --redirect-ports {ports}"));
        let mut producer = java(&cluster, "unaware", &direct, "failed-open").produce(Pace::steady(3, 5));
        producer.wait_for_progress(3);
        assert!(proxy.metric("requests_total", &[("client_id", "unaware"), ("api", "Produce")]) > 0.0);
        proxy.process.kill();
        producer.wait_for_progress(3);
        assert_all_arrived(&java(&cluster, "reader", &direct, "failed-open"), &producer.finish());

        let proxy = Proxy::start(&format!("--forward {}=127.0.0.1:{}", listen + 7, cluster.port(1, Listener::Direct)));
        let _producer =
            java(&cluster, "stray", &format!("127.0.0.1:{}", listen + 7), "restarted").produce(Pace::steady(3, 100));
        proxy.wait_for_metric("broker_bypassed", &[], 3.0);
        assert!(
            proxy
                .wait_for_log("bypass: broker 2")
                .contains(&format!("advertises 127.0.0.1:{}", cluster.port(2, Listener::Direct)))
        );
    });
}
