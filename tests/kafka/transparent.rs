//! The firewall's side of the transparent route, with brokers played by hand.

use std::io::ErrorKind;
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::harness::namespace::{self, Container};
use crate::support::certificates::Authority;
use crate::support::frames::{Records, metadata, produce, produced, request, response};
use crate::support::peer::{Broker, Link, Peer};
use crate::support::process::{Signal, run};
use crate::support::proxy::{BINARY, Proxy};
use crate::support::{bystander, wait_until};

fn load_rules(flags: &str) {
    let rules = run(Command::new(BINARY).arg("redirect").args(flags.split(' ')));
    let loader: &[&str] = if flags.contains("iptables") { &["sh"] } else { &["nft", "-f", "-"] };
    for _twice in 0..2 {
        namespace::load(loader, &rules);
    }
}

/// Dials the broker as an app would, and returns whether the proxy saw the exchange.
fn is_observed(proxy: &Proxy, broker: &Broker, dial: &str) -> bool {
    is_observed_on(proxy, broker, TcpStream::connect(dial).unwrap())
}

fn is_observed_on(proxy: &Proxy, broker: &Broker, stream: TcpStream) -> bool {
    let before = proxy.metric("partition_errors_total", &[]);
    let mut link = Link { client: Peer::new(stream), broker: broker.accept() };
    link.exchange(
        &request(9, 1, "app", &produce("t", -1, &[(0, Records::default())])),
        &response(9, 1, &produced("t", &[(0, 6)])),
    );
    proxy.metric("partition_errors_total", &[]) > before
}

fn assert_redirects_both_families(proxy: &Proxy) {
    let (four, six) = (Broker::start_at("127.0.0.2:9092"), Broker::start_at("[::1]:9092"));
    assert!(is_observed(proxy, &four, "127.0.0.2:9092"));
    assert!(is_observed(proxy, &four, "[::ffff:127.0.0.2]:9092"));
    assert!(is_observed(proxy, &six, "[::1]:9092"));
    assert!(!is_observed(proxy, &Broker::start_at("127.0.0.2:5432"), "127.0.0.2:5432"));
}

#[test]
fn the_printed_rules_redirect_ipv4_and_ipv6() {
    namespace::inside(|| {
        for format in ["nftables", "iptables"] {
            load_rules(&format!("--format {format}"));
            assert_redirects_both_families(&Proxy::start("--transparent 15001 --mark 0x4c4c"));
            run(Command::new("nft").args(["flush", "ruleset"]));
            if namespace::has_many_users() {
                // A copy, since another user may not be able to reach the checkout.
                let folder = tempfile::tempdir().unwrap();
                run(Command::new("install").args(["-m", "755", BINARY]).arg(folder.path()));
                run(Command::new("chmod").arg("755").arg(folder.path()));
                let mut as_other_user = Command::new(folder.path().join("leaderlens"));
                as_other_user.uid(9892);
                load_rules(&format!("--format {format} --uid 9892"));
                assert_redirects_both_families(&Proxy::start_with(as_other_user, "--transparent 15001"));
            } else {
                load_rules(&format!("--format {format} --uid 0"));
                assert!(!is_observed(
                    &Proxy::start("--transparent 15001"),
                    &Broker::start_at("127.0.0.2:9092"),
                    "127.0.0.2:9092"
                ));
            }
            run(Command::new("nft").args(["flush", "ruleset"]));
        }
    });
}

#[test]
fn containers_are_redirected_if_their_bridge_is_named() {
    namespace::inside(|| {
        let containers =
            [("docker0", 1), ("br-4f2a", 2), ("virbr0", 3)].map(|(name, network)| Container::behind(name, network));
        namespace::load(&["sh"], "ip address add 10.9.0.9 dev lo && ip address add fd00:9::9 dev lo nodad");
        let brokers = ["10.9.0.9:9092", "[fd00:9::9]:9092"].map(|address| (Broker::start_at(address), address));
        let observed = |flags: &str| {
            let mut proxy = Proxy::start(&format!("--transparent [::]:15001 {flags}"));
            let observed = containers.each_ref().map(|container| {
                brokers.each_ref().map(|(broker, address)| is_observed_on(&proxy, broker, container.connect(address)))
            });
            assert_redirects_both_families(&proxy);
            assert_eq!(Peer::new(containers[0].connect("10.1.0.1:15001")).ending(), Err(ErrorKind::ConnectionReset));
            proxy.stop();
            wait_until("the rules to go", || {
                Command::new("nft").args(["flush", "ruleset"]).status().unwrap().success()
            });
            observed
        };
        let named_ones = [[true; 2], [true; 2], [false; 2]];
        for format in ["nftables", "iptables"] {
            load_rules(&format!("--format {format} --bridges docker0,br-*"));
            assert_eq!(observed("--mark 0x4c4c"), named_ones, "{format}");
        }
        assert_eq!(observed("--redirect-ports 9092 --redirect-bridges docker0,br-*"), named_ones);
        assert_eq!(observed("--redirect-ports 9092"), [[false; 2]; 3]);
    });
}

#[test]
fn it_is_no_open_relay_and_does_not_loop_when_the_rules_forget_to_exempt_it() {
    namespace::inside(|| {
        let (proxy, broker) = (Proxy::start("--transparent 15001"), Broker::start_at("127.0.0.2:9092"));
        assert_eq!(Peer::connect(15001).ending(), Err(ErrorKind::ConnectionReset));
        load_rules("--uid 4242");
        assert_eq!(Peer::connect(15001).ending(), Err(ErrorKind::ConnectionReset));
        proxy.wait_for_log("it was not redirected");

        assert!(Peer::new(TcpStream::connect("127.0.0.2:9092").unwrap()).ending().is_err());
        proxy.wait_for_log("exempt the proxy");
        assert!(!broker.was_dialled());
        assert!(proxy.metric("connections_accepted_total", &[]) < 20.0);
    });
}

#[test]
fn with_its_own_table_a_dead_broker_refuses_and_a_hung_or_stopped_proxy_is_gone_round() {
    namespace::inside(|| {
        let mut proxy = Proxy::start("--transparent 15001 --redirect-ports 9092");
        assert_redirects_both_families(&proxy);

        let is_refused =
            || TcpStream::connect("127.0.0.3:9092").is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused);
        wait_until("the dead broker to refuse", is_refused);
        let broker = Broker::start_at("127.0.0.3:9092");
        proxy.wait_for_log("accepts connections again");
        assert!(broker.was_dialled());
        wait_until("the broker to be redirected again", || is_observed(&proxy, &broker, "127.0.0.3:9092"));

        let goes_direct = || {
            let _client = TcpStream::connect("127.0.0.3:9092");
            broker.was_dialled()
        };
        proxy.process.signal(Signal::STOP);
        wait_until("the redirect to expire", goes_direct);
        proxy.process.signal(Signal::CONT);
        proxy.stop();
        wait_until("the table to go", || run(Command::new("nft").args(["list", "tables"])).is_empty());
    });
}

#[test]
fn whatever_other_peers_do_a_bystanders_exchange_completes() {
    namespace::inside(|| {
        let (_proxy, broker) =
            (Proxy::start("--transparent 15001 --redirect-ports 9092"), Broker::start_at("127.0.0.1:9092"));
        bystander::always_completes(3, || broker.link(9092));
    });
}

#[test]
fn brokers_that_only_sni_tells_apart_are_refused_rather_than_mixed_up() {
    namespace::inside(|| {
        let _hosts = namespace::replace_file("/etc/hosts", "127.0.0.2 b1.test b2.test\n127.0.0.3 b3.test\n");
        let folder = tempfile::tempdir().unwrap();
        let authority = Authority::new(folder.path(), "ca");
        let identity = authority.issue("brokers", &["seed.test", "b1.test", "b2.test", "b3.test"]);
        let proxy = Proxy::start(&format!(
            "--transparent 15001 --redirect-ports 9092 --broker-tls-name seed.test --broker-tls-ca {}",
            authority.file.display()
        ));
        let (shared, lone) = (Broker::start_at("127.0.0.2:9092"), Broker::start_at("127.0.0.3:9092"));
        let listing = metadata(&[(1, "b1.test", 9092), (2, "b2.test", 9092), (3, "b3.test", 9092)], "t", &[]);
        for (broker, name) in [(&shared, "seed.test"), (&lone, "b3.test")] {
            let mut client = Peer::new(TcpStream::connect(broker.address).unwrap());
            let mut server = crate::support::certificates::as_server(broker.accept().0, &identity);
            client.send(&request(12, 1, "app", &kafka_protocol::messages::MetadataRequest::default()));
            crate::support::peer::read_frame(&mut server).unwrap();
            std::io::Write::write_all(&mut server, &response(12, 1, &listing)).unwrap();
            client.frame();
            assert_eq!(server.conn.server_name(), Some(name));
        }
        assert_eq!(Peer::new(TcpStream::connect(shared.address).unwrap()).ending(), Err(ErrorKind::ConnectionReset));
        assert!(proxy.wait_for_log("b1.test and b2.test share that address").contains("use --bootstrap"));
    });
}
