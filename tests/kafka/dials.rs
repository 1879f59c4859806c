//! Dialling when names, the network or the machine let the proxy down. Brokers are played by hand.

use std::io::ErrorKind;
use std::net::{TcpStream, UdpSocket};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use kafka_protocol::messages::ApiVersionsRequest;

use crate::harness::namespace;
use crate::support::frames::{metadata, request};
use crate::support::peer::{Broker, Peer};
use crate::support::process::run;
use crate::support::proxy::Proxy;
use crate::support::{sleep_ms, wait_until};

#[test]
fn a_name_that_moves_is_followed_and_each_of_its_addresses_is_tried() {
    namespace::inside(|| {
        let (hosts, _multi) =
            (namespace::replace_file("/etc/hosts", ""), namespace::replace_file("/etc/host.conf", "multi on\n"));
        let _proxy = Proxy::start("--forward 19092=kafka.test:9092");
        for (entries, alive) in [
            ("127.0.0.2 kafka.test\n", "127.0.0.2"),
            ("127.0.0.2 kafka.test\n127.0.0.3 kafka.test\n", "127.0.0.3"),
            ("127.0.0.4 kafka.test\n", "127.0.0.4"),
        ] {
            std::fs::write(&hosts, entries).unwrap();
            Broker::start_at((alive, 9092)).link(19092).exchange(b"ping", b"pong");
        }
    });
}

/// A name server that leaves names with `hangs` in them unanswered, fails on those with `fails`, and knows no
/// other. It counts the queries that it answers and those that it does not.
fn name_server() -> Arc<[AtomicUsize; 2]> {
    std::mem::forget(namespace::replace_file(
        "/etc/resolv.conf",
        "nameserver 127.0.0.1\noptions timeout:30 attempts:5\n",
    ));
    let (socket, counts) = (UdpSocket::bind("127.0.0.1:53").unwrap(), Arc::new(<[AtomicUsize; 2]>::default()));
    let seen = Arc::clone(&counts);
    std::thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((size, from)) = socket.recv_from(&mut query) {
            let hangs = query[..size].windows(5).any(|text| text == b"hangs");
            seen[usize::from(hangs)].fetch_add(1, Relaxed);
            if !hangs {
                let (server_failure, no_such_name) = (0x82, 0x83);
                let fails = query[..size].windows(5).any(|text| text == b"fails");
                query[2..4].copy_from_slice(&[0x81, if fails { server_failure } else { no_such_name }]);
                socket.send_to(&query[..size], from).unwrap();
            }
        }
    });
    counts
}

#[test]
fn a_name_that_hangs_holds_up_no_other_and_is_looked_up_once() {
    namespace::inside(|| {
        let (queries, hosts) =
            (name_server(), namespace::replace_file("/etc/hosts", "127.0.0.2 healthy.test was.hangs.test\n"));
        let routes =
            "--forward 19091=hangs.test:9092 --forward 19092=healthy.test:9092 --forward 19093=was.hangs.test:9092";
        let (proxy, broker) =
            (Proxy::start(&format!("{routes} --dial-timeout 10m")), Broker::start_at("127.0.0.2:9092"));
        broker.link(19093).exchange(b"ping", b"pong");
        let _waiting: Vec<Peer> = (0..40).map(|_| Peer::connect(19091)).collect();
        proxy.wait_for_metric("open_connections", &[], 40.0);
        broker.link(19092).exchange(b"ping", b"pong");
        assert!((1..=2).contains(&queries[1].load(Relaxed)), "one query for each address family");

        // A name whose server stops answering keeps its last address.
        std::fs::write(&hosts, "").unwrap();
        sleep_ms(2100);
        broker.link(19093).exchange(b"ping", b"pong");
    });
}

#[test]
fn a_name_server_that_fails_at_once_takes_no_address_away_and_marks_no_broker() {
    namespace::inside(|| {
        let (_queries, hosts) = (name_server(), namespace::replace_file("/etc/hosts", "127.0.0.2 now.fails.test\n"));
        let proxy = Proxy::start("--forward 19091=always.fails.test:9092 --forward 19092=now.fails.test:9092");
        let broker = Broker::start_at("127.0.0.2:9092");
        broker.link(19092).exchange(b"ping", b"pong");
        std::fs::write(&hosts, "").unwrap();
        sleep_ms(2100);
        broker.link(19092).exchange(b"ping", b"pong");
        assert!(Peer::connect(19091).ending().is_err());
        proxy.wait_for_log("check the name server");
        proxy.wait_for_event("sign", |sign| sign["sign"] == "proxy_refused");
        assert!(proxy.events("broker").iter().all(|event| event["state"] != "unreachable"));
    });
}

fn two_addresses() -> [tempfile::NamedTempFile; 2] {
    let hosts = namespace::replace_file("/etc/hosts", "127.0.0.2 kafka.test\n127.0.0.3 kafka.test\n");
    [hosts, namespace::replace_file("/etc/host.conf", "multi on\n")]
}

#[test]
fn of_one_names_addresses_a_frozen_one_is_passed_over() {
    namespace::inside(|| {
        let (_files, _proxy) = (two_addresses(), Proxy::start("--bootstrap kafka.test:9092 --listen 19092"));
        // The other is not up yet, so the first connection comes here whichever is tried first.
        let frozen = Broker::start_at("127.0.0.2:9092");
        let (mut link, healthy) = (frozen.link(19092), Broker::start_at("127.0.0.3:9092"));
        let greeting = request(0, 1, "app", &ApiVersionsRequest::default());
        link.client.send(&greeting);
        assert_eq!(healthy.accept().frame(), greeting);
        healthy.link(19092).metadata("app", &metadata(&[], "t", &[]));
    });
}

#[test]
fn the_witness_gets_past_an_address_that_is_a_black_hole() {
    namespace::inside(|| {
        let (_files, broker) = (two_addresses(), Broker::start_at("127.0.0.3:9092"));
        let hole = "table inet holes { chain in { type filter hook input priority 0; ip daddr 127.0.0.2 drop; }; }";
        namespace::load(&["nft", "-f", "-"], hole);
        let _proxy = Proxy::start("--bootstrap kafka.test:9092 --listen 19092 --witness");
        assert!(broker.accept().frame().ends_with(b"leaderlens-witness"));
    });
}

#[test]
fn probes_of_a_dead_broker_share_their_lookups() {
    namespace::inside(|| {
        let (queries, proxy) = (name_server(), Proxy::start("--forward 19092=gone.test:9092"));
        let began = Instant::now();
        assert!(Peer::connect(19092).ending().is_err());
        proxy.wait_for_log("cannot reach broker gone.test");
        let per_lookup = queries[0].load(Relaxed);
        wait_until("two more lookups", || queries[0].load(Relaxed) >= per_lookup * 3);
        assert!(began.elapsed().as_secs() >= 4);
    });
}

#[test]
fn after_a_black_hole_all_bootstrap_brokers_are_probed_at_once() {
    namespace::inside(|| {
        let holes = "table inet holes { chain in { type filter hook input priority 0; tcp dport 9092 drop; }; }";
        namespace::load(&["nft", "-f", "-"], holes);
        let flags = "--bootstrap 127.0.0.2:9092,127.0.0.3:9092,127.0.0.4:9092 --listen 19092 --dial-timeout 2s";
        let (proxy, _last) = (Proxy::start(flags), Broker::start_at("127.0.0.4:9092"));
        assert!(Peer::connect(19092).ending().is_err());
        // Each of the three gets a new SYN several times in one dial timeout.
        let count =
            "add counter inet holes syns; insert rule inet holes in tcp dport 9092 tcp flags syn counter name syns";
        run(Command::new("nft").arg(count));
        sleep_ms(2000);
        let listing = run(Command::new("nft").args(["list", "counter", "inet", "holes", "syns"]));
        assert!(listing.split_once("packets ").unwrap().1.split(' ').next().unwrap().parse::<u32>().unwrap() >= 6);
        run(Command::new("nft").arg("insert rule inet holes in ip daddr 127.0.0.4 accept"));
        proxy.wait_for_log("broker 127.0.0.4:9092 accepts connections again");
        wait_until("clients to be accepted", || TcpStream::connect("127.0.0.1:19092").is_ok());
    });
}

#[test]
fn running_out_of_local_ports_is_not_the_brokers_fault() {
    namespace::inside(|| {
        let (proxy, broker) = (
            Proxy::start("--bootstrap 127.0.0.2:9092 --listen 19092 --admin 9892"),
            Broker::start_at("127.0.0.2:9092"),
        );
        let mut first = broker.link(19092);
        first.metadata("app", &metadata(&[(1, "127.0.0.2", 9092)], "t", &[(1, 1)]));
        std::fs::write("/proc/sys/net/ipv4/ip_local_port_range", "40000 40019").unwrap();
        let _all_taken: Vec<TcpStream> =
            std::iter::from_fn(|| TcpStream::connect(broker.address).ok()).take(21).collect();
        for _still_listening in 0..3 {
            assert_eq!(Peer::connect(19093).ending(), Err(ErrorKind::ConnectionReset));
        }
        proxy.wait_for_log("out of local ports");
        assert_eq!(proxy.metric("connections_refused_total", &[("reason", "out_of_resources")]), 3.0);
        assert_eq!(
            (proxy.metric("broker_up", &[]), proxy.metric("findings_raised_total", &[("kind", "broker_loss")])),
            (1.0, 0.0)
        );
    });
}

#[test]
fn a_volume_that_has_become_read_only_stops_nothing() {
    namespace::inside(|| {
        let (mut proxy, broker) =
            (Proxy::start("--bootstrap 127.0.0.2:9092 --listen 19092"), Broker::start_at("127.0.0.2:9092"));
        broker.link(19092).metadata("app", &metadata(&[(1, "127.0.0.2", 9092)], "t", &[]));
        let files = [proxy.folder.path().join("leaderlens"), proxy.events_file()];
        files.iter().for_each(|file| drop(run(Command::new("mount").args(["--bind", "-o", "ro"]).args([file, file]))));
        proxy.restart();
        proxy.wait_for_log("Read-only file system");
        proxy.wait_for_log("cannot write the event log");
        let listing = broker.link(19093).metadata("app", &metadata(&[(1, "127.0.0.2", 9092), (2, "b", 1)], "t", &[]));
        assert_eq!(listing.brokers[1].port, 19094);
        run(Command::new("umount").args(&files));
    });
}
