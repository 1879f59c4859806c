//! The rewriting route: ports, addresses and what it refuses to let through.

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

const HOST: &str = "127.0.0.1";

fn start(flags: &str) -> (Proxy, Broker, u16) {
    let (listen, seed) = (free_ports(8), Broker::start());
    (Proxy::start(&format!("--bootstrap {} --listen {listen} {flags}", seed.address)), seed, listen)
}

/// The ports that the client is told, for these brokers.
fn told(link: &mut Link, brokers: &[(i32, &str, u16)]) -> Vec<u16> {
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
fn any_node_id_gets_a_port_until_they_run_out() {
    let (proxy, seed, listen) = start("--broker-ports 3");
    let mut link = seed.link(listen);
    assert_eq!(told(&mut link, &[(1001, "a", 1)]), [listen + 1]);
    assert_eq!(
        told(&mut link, &[(1, "b", 1), (1001, "a", 1), (i32::MAX, "c", 1)]),
        [listen + 2, listen + 1, listen + 3]
    );
    link.client.pass(&request(12, 8, "c", &kafka_protocol::messages::MetadataRequest::default()), &mut link.broker);
    link.broker.send(&response(12, 8, &metadata(&[(4, "d", 1)], "t", &[])));
    assert_eq!(link.client.ending(), Err(ErrorKind::ConnectionReset));
    assert!(proxy.wait_for_log("no port is left for broker 4").contains("raise --broker-ports"));
}

#[test]
fn a_port_leads_to_its_broker_after_a_kill_and_after_the_broker_moves() {
    let (mut proxy, seed, listen) = start("");
    let (second, moved) = (Broker::start(), Broker::start_at(("::1", free_ports(1))));
    let ports = told(&mut seed.link(listen), &[(1, HOST, seed.port()), (2, HOST, second.port())]);
    proxy.restart();
    let mut link = second.link(ports[1]);
    assert_eq!(told(&mut link, &[(2, "::1", moved.port()), (1, HOST, seed.port())]), [ports[1], ports[0]]);
    moved.link(ports[1]);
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

#[test]
fn held_frames_wait_for_the_budget_and_one_over_the_limit_is_refused() {
    let (proxy, seed, listen) = start("--max-held-frame 1MiB --max-held-bytes 1MiB");
    let ask = request(16, 1, "c", &fetch("t", 0, &[(0, 0)], &[]));
    let (answer, mut links) =
        (response(16, 1, &fetched("t", &[(0, 0)], 700_000)), [seed.link(listen), seed.link(listen)]);
    let [first, second] = &mut links;
    first.client.pass(&ask, &mut first.broker);
    first.broker.send(&answer[..1000]);
    proxy.wait_for_metric("held_bytes", &[], answer.len().next_multiple_of(1024) as f64);
    std::thread::scope(|scope| {
        scope.spawn(|| assert!(second.ask(&ask, &answer) == answer));
        assert_eq!(told(&mut seed.link(listen), &[(1, "a", 1)]).len(), 1, "small responses do not wait");
        first.broker.send(&answer[1000..]);
        assert!(first.client.frame() == answer);
    });

    first.client.pass(&ask, &mut first.broker);
    first.broker.send(&response(16, 1, &fetched("t", &[(0, 0)], 2 << 20))[..1000]);
    assert_eq!(first.client.ending(), Err(ErrorKind::ConnectionReset));
    proxy.wait_for_log("raise --max-held-frame");
}

#[test]
fn tls_from_the_client_is_refused_because_its_addresses_would_get_through() {
    let (proxy, _seed, listen) = start("");
    let mut client = Peer::connect(listen);
    client.send(b"\x16\x03\x01\x02\x00");
    assert_eq!(client.ending(), Err(ErrorKind::ConnectionReset));
    proxy.wait_for_log("set --broker-tls");
}

#[test]
fn a_local_brokers_own_port_is_never_handed_out_even_while_it_is_down() {
    let (proxy, seed, listen) = start("");
    let mut link = seed.link(listen);
    assert_eq!(told(&mut link, &[(1, HOST, seed.port()), (2, "localhost", listen + 1)]), [listen + 2, listen + 3]);
    link.client.pass(&request(12, 8, "c", &kafka_protocol::messages::MetadataRequest::default()), &mut link.broker);
    link.broker.send(&response(12, 8, &metadata(&[(3, HOST, listen + 2)], "t", &[])));
    assert_eq!(link.client.ending(), Err(ErrorKind::ConnectionReset));
    proxy.wait_for_log("one of the proxy's own ports");
}

#[test]
fn a_port_map_that_could_not_be_written_is_written_later() {
    let (proxy, seed, listen) = start("");
    let file = proxy.folder.path().join(format!("leaderlens/ports-127.0.0.1-{listen}.json"));
    std::fs::create_dir(file.with_extension("tmp")).unwrap();
    let mut link = seed.link(listen);
    told(&mut link, &[(1, "remembered", 1)]);
    proxy.wait_for_log("cannot write the port map");
    std::fs::remove_dir(file.with_extension("tmp")).unwrap();
    crate::support::wait_until("the map to be written", || {
        told(&mut link, &[]).is_empty() && std::fs::read_to_string(&file).unwrap().contains("remembered")
    });
}
