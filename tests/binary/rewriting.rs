//! The rewriting route: addresses, streaming, and what it refuses to let through.

use std::io::ErrorKind;

use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{
    ApiVersionsRequest, ApiVersionsResponse, FetchResponse, ProduceResponse, fetch_response,
};

use crate::support::frames::{
    Records, decode_response, fetch, fetched, metadata, produce, produced, raw_request, request, response, text,
    with_hint,
};
use crate::support::free_ports;
use crate::support::peer::{Broker, Link, Peer};
use crate::support::proxy::Proxy;

pub const HOST: &str = "127.0.0.1";

pub fn start(flags: &str) -> (Proxy, Broker, u16) {
    let (listen, seed) = (free_ports(8), Broker::start());
    (Proxy::start(&format!("--bootstrap {} --listen {listen} {flags}", seed.address)), seed, listen)
}

/// The ports that the client is told, for these brokers.
pub fn told(link: &mut Link, brokers: &[(i32, &str, u16)]) -> Vec<u16> {
    let answer = link.metadata("c", &metadata(brokers, "t", &[]));
    assert!(answer.brokers.iter().all(|broker| broker.host.as_str() == HOST));
    answer.brokers.iter().map(|broker| broker.port as u16).collect()
}

#[test]
fn a_hint_to_an_unseen_broker_is_kept_and_its_port_is_ready() {
    let (proxy, seed, listen) = start("");
    assert!(proxy.log().contains("this route edits addresses"));
    let (mut link, second, third) = (seed.link(listen), Broker::start(), Broker::start());

    let refusal = |port| with_hint(produced("t", &[(0, 6)]), 2, 5, Some((HOST, port)));
    let answer = link.ask(
        &request(10, 1, "c", &produce("t", -1, &[(0, Records::default())])),
        &response(10, 1, &refusal(second.port())),
    );
    assert_eq!(
        decode_response::<ProduceResponse>(10, &answer),
        decode_response(10, &response(10, 1, &refusal(listen + 1)))
    );
    second.link(listen + 1);

    let endpoint = |host: &str, port: u16| {
        fetch_response::NodeEndpoint::default().with_node_id(3.into()).with_host(text(host)).with_port(port.into())
    };
    let records = |host, port| -> FetchResponse {
        fetched("t", &[(0, 0), (1, 6)], 3 << 20).with_node_endpoints(vec![endpoint(host, port)])
    };
    let answer = link.ask(
        &request(16, 2, "c", &fetch("t", 0, &[(0, 0)], &[])),
        &response(16, 2, &records("localhost", third.port())),
    );
    assert!(answer == response(16, 2, &records(HOST, listen + 2)));
    third.link(listen + 2);
    proxy.wait_for_metric("held_bytes", &[], 0.0);
}

#[test]
fn a_version_that_could_leak_is_not_offered_and_not_relayed() {
    let (proxy, seed, listen) = start("");
    let mut link = seed.link(listen);
    let offer = |newest| {
        ApiVersionsResponse::default()
            .with_api_keys(vec![ApiVersion::default().with_api_key(3).with_max_version(newest)])
    };
    assert_eq!(
        link.ask(&request(3, 1, "c", &ApiVersionsRequest::default()), &response(3, 1, &offer(99))),
        response(3, 1, &offer(13))
    );
    link.client.send(&raw_request(3, 99, 2, None, b"?"));
    assert_eq!(link.client.ending(), Err(ErrorKind::ConnectionReset));
    proxy.wait_for_log("Metadata v99 may hold broker addresses");
}

#[test]
fn every_bootstrap_address_and_every_address_of_a_name_is_tried() {
    let (listen, dead) = (free_ports(8), free_ports(1));
    // Whichever address `localhost` gives first, one of these two refuses at it.
    let localhost: Vec<_> = std::net::ToSocketAddrs::to_socket_addrs(&("localhost", free_ports(1))).unwrap().collect();
    let (last, six) = (Broker::start_at(localhost.last().unwrap()), Broker::start_at(("::1", free_ports(1))));
    let _proxy =
        Proxy::start(&format!("--bootstrap PLAINTEXT://{HOST}:{dead},[::1]:{}, --listen {listen}", six.port()));
    last.link(told(&mut six.link(listen), &[(1, "localhost", last.port())])[0]);
}

#[test]
fn the_advertised_host_can_be_set() {
    let (_proxy, seed, listen) = start("--advertise proxy.example");
    assert_eq!(
        seed.link(listen).metadata("c", &metadata(&[(1, "a", 1)], "t", &[])).brokers[0].host.as_str(),
        "proxy.example"
    );
}

fn fetch_request() -> Vec<u8> {
    request(16, 1, "c", &fetch("t", 0, &[(0, 0)], &[]))
}

#[test]
fn a_fetch_streams_and_keeps_its_hint_whether_the_real_host_is_shorter_or_longer() {
    for (host, changes_without_a_hint) in [("b", true), ("localhost1", false), ("broker-2.kafka.example", false)] {
        let (proxy, seed, listen) = start("--max-held-frame 1KiB --max-held-bytes 1KiB");
        let mut link = seed.link(listen);
        let port = told(&mut link, &[(1, HOST, seed.port()), (2, host, 1)])[1];
        let plain = fetched("t", &[(0, 0), (1, 6)], 3 << 20);
        let hinted = |host: &str, port: u16| {
            let endpoint = fetch_response::NodeEndpoint::default().with_node_id(2.into()).with_host(text(host));
            plain.clone().with_node_endpoints(vec![endpoint.with_port(port.into())])
        };
        for (real, expected) in [(plain.clone(), plain.clone()), (hinted(host, 1), hinted(HOST, port))] {
            let real = response(16, 1, &real);
            link.client.pass(&fetch_request(), &mut link.broker);
            link.broker.send(&real[..1000]);
            let mut sent = link.client.receive(1000);
            assert_eq!(proxy.metric("held_bytes", &[]), 0.0);
            let size = 4 + u32::from_be_bytes(sent[..4].try_into().unwrap()) as usize;
            std::thread::scope(|scope| {
                scope.spawn(|| link.broker.send(&real[1000..]));
                sent.extend(link.client.receive(size - 1000));
            });
            assert_eq!(sent != real, changes_without_a_hint || expected != plain);
            let mut body: FetchResponse = decode_response(16, &sent);
            body.unknown_tagged_fields.clear();
            assert!(response(16, 1, &body) == response(16, 1, &expected));
        }
        assert!(proxy.metric("spliced_bytes_total", &[]) > 0.0 || !cfg!(target_os = "linux"));
    }
}

#[test]
fn brokers_frozen_in_large_responses_hold_no_memory_and_nobody_up() {
    let (proxy, seed, listen) = start("--max-held-bytes 1MiB");
    let (huge, large) =
        (response(16, 1, &fetched("t", &[(0, 0)], 50 << 20)), response(16, 1, &fetched("t", &[(0, 0)], 7 << 20)));
    let _frozen = [(); 6].map(|()| {
        let mut link = seed.link(listen);
        link.client.pass(&fetch_request(), &mut link.broker);
        link.broker.pass(&huge[..300_000], &mut link.client);
        link
    });
    let mut bystander = seed.link(listen);
    bystander.exchange(&fetch_request(), &large);
    let listing = bystander.metadata("c", &metadata(&[(1, "a", 1)], "t", &[(1, 1); 20_000]));
    assert_eq!((listing.topics[0].partitions.len(), proxy.metric("held_bytes", &[])), (20_000, 0.0));
}

#[test]
fn what_is_held_is_charged_and_past_the_budget_only_the_large_holder_is_closed() {
    let (proxy, seed, listen) = start("--max-held-bytes 200KiB");
    let ask = request(12, 7, "c", &kafka_protocol::messages::MetadataRequest::default());
    let host = "h".repeat(200);
    let crowd = response(12, 7, &metadata(&(0..2000).map(|id| (id, &*host, 1)).collect::<Vec<_>>(), "t", &[]));
    let [mut first, mut second] = [(); 2].map(|()| seed.link(listen));
    first.client.pass(&ask, &mut first.broker);
    first.broker.send(&crowd[..100_000]);
    crate::support::wait_until("the charge", || proxy.metric("held_bytes", &[]) >= 100_000.0);
    second.client.pass(&ask, &mut second.broker);
    second.broker.send(&crowd[..110_000]);
    assert_eq!(second.client.ending(), Err(ErrorKind::ConnectionReset));
    proxy.wait_for_log("raise --max-held-bytes");
    assert_eq!(told(&mut seed.link(listen), &[(1, "a", 1)]), [listen + 1]);
    drop(first);
    proxy.wait_for_metric("held_bytes", &[], 0.0);
}

#[test]
fn tls_from_the_client_is_refused_because_its_addresses_would_get_through() {
    let (proxy, _seed, listen) = start("");
    let mut client = Peer::connect(listen);
    client.send(b"\x16\x03\x01\x02\x00");
    assert_eq!(client.ending(), Err(ErrorKind::ConnectionReset));
    proxy.wait_for_log("set --broker-tls");
}
