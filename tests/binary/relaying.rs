//! What goes in comes out, and a connection ends the way its peer ended it.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::support::frames::{Records, fetch, fetched, framed, produce, request, response};
use crate::support::peer::{Broker, Link, Peer};
use crate::support::proxy::Proxy;
use crate::support::{free_ports, sleep_ms, wait_for, wait_until};
use crate::{Forwarded, REFUSALS, limited, produce_request, produce_response};

fn noise(seed: u64, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Real frames, real frames with a byte changed, frames of noise, and plain noise.
fn stream() -> impl Strategy<Value = Vec<u8>> {
    let size = || prop_oneof![61..2000usize, 200_000..900_000usize];
    let real = || {
        prop_oneof![
            size().prop_map(|size| produce_request("c", size)),
            size().prop_map(|size| response(12, 1, &fetched("t", &[(0, 0), (1, 0)], size))),
            Just(request(12, 1, "c", &fetch("t", 0, &[(0, 0)], &[])))
        ]
    };
    let damaged = (real(), 0..60usize, any::<u8>()).prop_map(|(mut frame, at, byte)| {
        frame[at] = byte;
        frame
    });
    let pieces = prop_oneof![3 => real(), 2 => damaged, 2 => (any::<u64>(), size()).prop_map(|(seed, size)| framed(&noise(seed, size))), 1 => (any::<u64>(), 0..50usize).prop_map(|(seed, size)| noise(seed, size))];
    prop::collection::vec(pieces, 0..5).prop_map(|pieces| pieces.concat())
}

#[test]
fn whatever_the_bytes_what_comes_out_is_what_went_in() {
    for flags in ["", "--splice=false --workers 2"] {
        let setup = Forwarded::start(flags);
        let config = ProptestConfig {
            cases: 60,
            rng_seed: RngSeed::Fixed(951),
            failure_persistence: None,
            max_shrink_iters: 0,
            ..ProptestConfig::default()
        };
        let relay = |(requests, responses, first_write): (Vec<u8>, Vec<u8>, usize)| {
            let Link { mut client, mut broker } = setup.link();
            for (bytes, from, to) in [
                (&requests, &mut client.0.try_clone().map(Peer).unwrap(), &mut broker.0.try_clone().map(Peer).unwrap()),
                (&responses, &mut broker, &mut client),
            ] {
                let (head, rest) = bytes.split_at(first_write.min(bytes.len()));
                from.pass(head, to);
                from.pass(rest, to);
                from.0.shutdown(Shutdown::Write).unwrap();
                assert_eq!(to.ending(), Ok(()));
            }
            Ok(())
        };
        TestRunner::new(config).run(&(stream(), stream(), 0..200usize), relay).unwrap();
        assert_eq!(setup.proxy.metric("observer_faults_total", &[]), 0.0);
        assert_eq!(setup.proxy.metric("spliced_bytes_total", &[]) > 0.0, flags.is_empty() && cfg!(target_os = "linux"));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_100_mib_frame_to_a_slow_broker_moves_no_memory_and_holds_up_nobody() {
    for flags in ["", "--splice=false"] {
        let setup = Forwarded::start(flags);
        let (mut big, mut other) = (setup.link(), setup.link());
        other.exchange(&produce_request("other", 500_000), &produce_response(0));
        let (before, frame) = (setup.proxy.process.memory_kib("RssAnon"), produce_request("big", 100 << 20));
        let (most, last) = frame.split_at(frame.len() - 1);
        std::thread::scope(|scope| {
            scope.spawn(|| big.client.send(most));
            for piece in most.chunks(10 << 20) {
                other.exchange(&produce_request("other", 100), &produce_response(0));
                assert!(big.broker.receive(piece.len()) == piece);
            }
        });
        // Not a memory target: holding any real share of the frame would exceed it many times.
        assert!(setup.proxy.process.memory_kib("RssAnon") < before + 4096);
        big.exchange(last, &produce_response(6));
        assert_eq!(setup.proxy.metric("partition_errors_total", REFUSALS), 1.0);
    }
}

#[test]
fn records_that_stop_coming_in_mid_run_are_passed_on_and_so_is_a_small_frame_after_them() {
    let setup = Forwarded::start("");
    let (mut link, frame) = (setup.link(), produce_request("halting", 1 << 20));
    for piece_bytes in [frame.len(), 100_000, 7_000] {
        frame.chunks(piece_bytes).for_each(|piece| link.client.pass(piece, &mut link.broker));
        link.broker.pass(&produce_response(0), &mut link.client);
        link.exchange(&produce_request("halting", 100), &produce_response(6));
    }
    assert_eq!(setup.proxy.metric("partition_errors_total", REFUSALS), 3.0);
}

#[test]
fn a_large_unacknowledged_write_survives_the_clients_close() {
    let setup = Forwarded::start("");
    let Link { mut client, mut broker } = setup.link();
    let frame = request(9, 1, "c", &produce("t", 0, &[(0, Records { size: 1 << 20, ..Records::default() })]));
    let sent = frame.clone();
    let writer = std::thread::spawn(move || client.send(&sent));
    for piece in frame.chunks(100_000) {
        sleep_ms(20);
        assert!(broker.receive(piece.len()) == piece);
    }
    writer.join().unwrap();
    assert_eq!(broker.ending(), Ok(()));
}

#[test]
fn a_reset_is_passed_on_after_the_last_response_even_while_the_client_is_writing() {
    let setup = Forwarded::start("");
    for _ in 0..30 {
        let Link { mut client, mut broker } = setup.link();
        let mut writer = client.0.try_clone().unwrap();
        std::thread::spawn(move || {
            writer.write_all(&[produce_request("c", 100), produce_request("c", 4 << 20)].concat())
        });
        broker.frame();
        broker.send(&produce_response(6));
        broker.reset();
        assert_eq!(client.frame(), produce_response(6));
    }
    assert_eq!(setup.proxy.metric("partition_errors_total", REFUSALS), 30.0);

    let Link { mut client, broker } = setup.link();
    broker.reset();
    assert_eq!(client.ending(), Err(ErrorKind::ConnectionReset));
    let Link { client, mut broker } = setup.link();
    client.reset();
    assert_eq!(broker.ending(), Err(ErrorKind::ConnectionReset));
}

#[test]
#[cfg(target_os = "linux")]
fn an_idle_close_frees_both_sockets_and_is_no_stall() {
    let mut setup = Forwarded::start("");
    let files = setup.proxy.process.open_files();
    let mut link = setup.link();
    link.exchange(&produce_request("c", 100), &produce_response(0));
    drop(link.broker);
    assert_eq!(link.client.ending(), Ok(()));
    drop(link.client);
    wait_until("the sockets to be freed", || setup.proxy.process.open_files() <= files);
    assert_eq!(setup.proxy.stop(), "Observed 1 client: no partition errors and no stalls.\n");
}

#[test]
fn requests_in_two_writes_are_not_delayed_by_nagle() {
    let setup = Forwarded::start("");
    let (mut link, frame) = (setup.link(), produce_request("c", 100));
    let mut delayed = 0;
    for _ in 0..1000 {
        let began = std::time::Instant::now();
        link.client.send(&frame[..20]);
        link.broker.0.peek(&mut [0]).unwrap();
        link.client.send(&frame[20..]);
        link.broker.frame();
        link.broker.send(&produce_response(0));
        link.client.frame();
        delayed += usize::from(began.elapsed().as_millis() >= 40);
    }
    // Nagle would delay nearly every one; a busy machine delays a few.
    assert!(delayed < 500, "{delayed}");
}

#[test]
fn the_proxy_starts_with_its_broker_down_and_then_refuses_as_the_broker_would() {
    let port = free_ports(2);
    let proxy = Proxy::start(&format!("--forward {port}=127.0.0.1:{}", port + 1));
    assert_eq!(Peer::connect(port).ending(), Err(ErrorKind::ConnectionReset));
    wait_until("a refusal", || {
        TcpStream::connect(("127.0.0.1", port)).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    });
    assert_eq!((proxy.get("/readyz").0, proxy.get("/healthz").0), (200, 200));
    proxy.wait_for_log("cannot reach broker 127.0.0.1");
    wait_until("the verdict to say so", || {
        proxy.api("summary")["verdict"].as_str().unwrap().contains("cannot be reached")
    });

    let broker = Broker::start_at(("127.0.0.1", port + 1));
    assert_eq!(broker.accept().ending(), Ok(()), "the probe sends nothing");
    let client = Peer::new(wait_for("the listener", || TcpStream::connect(("127.0.0.1", port)).ok()));
    Link { client, broker: broker.accept() }.exchange(&produce_request("c", 100), &produce_response(0));
}

#[test]
fn connections_past_the_limit_are_reset() {
    let setup = Forwarded::start("--max-connections 1");
    let mut link = setup.link();
    assert_eq!(Peer::connect(setup.port).ending(), Err(ErrorKind::ConnectionReset));
    setup.proxy.wait_for_log("raise --max-connections");
    link.exchange(&produce_request("c", 100), &produce_response(0));
}

#[test]
#[cfg(target_os = "linux")]
fn running_out_of_descriptors_spares_open_connections_and_blames_no_broker() {
    let (port, broker) = (free_ports(1), Broker::start());
    let proxy = Proxy::start_with(limited("-n 40"), &format!("--forward {port}=localhost:{}", broker.port()));
    let mut link = broker.link(port);
    // Scrapers take all but the one descriptor that accepting the next client needs.
    let free =
        || (0..40).filter(|fd| std::fs::read_link(format!("/proc/{}/fd/{fd}", proxy.process.id())).is_err()).count();
    let scrapers: Vec<TcpStream> = (1..free()).map(|_| TcpStream::connect(&proxy.admin).unwrap()).collect();
    wait_until("the scrapers to be accepted", || free() == 1);
    assert_eq!(reset_on_connecting(port), Err(ErrorKind::ConnectionReset));
    proxy.wait_for_log("raise the limit of open files");
    link.exchange(&produce_request("c", 1 << 20), &produce_response(0));

    drop(scrapers);
    assert_eq!(proxy.metric("connections_refused_total", &[("reason", "broker_unreachable")]), 0.0);
    broker.link(port).exchange(&produce_request("c", 100), &produce_response(0));
}

/// The reset can be so quick that connecting already reports it.
fn reset_on_connecting(port: u16) -> Result<(), ErrorKind> {
    Peer::new(TcpStream::connect(("127.0.0.1", port)).map_err(|error| error.kind())?).ending()
}

#[test]
fn connections_never_take_the_descriptors_that_health_checks_need() {
    let (port, broker) = (free_ports(1), Broker::start());
    let proxy = Proxy::start_with(limited("-n 300"), &format!("--forward {port}={}", broker.address));
    let _scrapers: Vec<TcpStream> = (0..31).map(|_| TcpStream::connect(&proxy.admin).unwrap()).collect();
    let _crowd: Vec<Link> = (0..77).map(|_| broker.link(port)).collect();
    assert_eq!(reset_on_connecting(port), Err(ErrorKind::ConnectionReset));
    assert_eq!(proxy.get("/healthz").0, 200);
    proxy.wait_for_log("77 are open; raise the limit of open files");
}

#[test]
fn other_protocols_are_relayed_and_named() {
    for (bytes, from_client, reason, message) in [
        (&b"\x16\x03\x01\x02\x00\x01"[..], true, "tls", "the client speaks TLS"),
        (b"\x15\x03\x03\x00\x02\x02\x50", false, "tls", "the broker speaks TLS"),
        (b"GET / HTTP/1.1\r\n\r\n", true, "http", "the client speaks HTTP"),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", false, "http", "the broker speaks HTTP"),
    ] {
        let setup = Forwarded::start("");
        let Link { client, broker } = &mut setup.link();
        let (from, to) = if from_client { (client, broker) } else { (broker, client) };
        from.pass(bytes, to);
        to.pass(bytes, from);
        assert_eq!(setup.proxy.metric("unobserved_connections", &[("reason", reason)]), 1.0);
        setup.proxy.wait_for_log(message);
        assert_eq!(setup.proxy.log().matches("WARN").count(), 1);
        from.0.shutdown(Shutdown::Both).unwrap();
        assert_eq!(to.0.read(&mut [0]).unwrap(), 0);
    }
}
