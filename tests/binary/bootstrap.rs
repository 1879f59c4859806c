//! A client behind the bootstrap port gets away from a sick broker as one with the whole list does.

use std::io::ErrorKind;

use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse, MetadataRequest};

use crate::support::frames::{metadata, request, response};
use crate::support::peer::{Broker, Link, Peer};
use crate::support::proxy::Proxy;
use crate::support::{free_ports, sleep_ms};

fn start(brokers: &[Broker]) -> (Proxy, u16) {
    let (list, port) = (Vec::from_iter(brokers.iter().map(|broker| broker.address.to_string())), free_ports(8));
    (Proxy::start(&format!("--bootstrap {} --listen {port}", list.join(","))), port)
}

fn greeting() -> Vec<u8> {
    request(0, 1, "app", &ApiVersionsRequest::default())
}

fn greeted(broker: &Broker, port: u16) -> Link {
    let mut link = broker.link(port);
    link.exchange(&greeting(), &response(0, 1, &ApiVersionsResponse::default()));
    link
}

#[test]
fn connections_are_spread_and_a_client_is_taken_from_a_frozen_broker_to_the_next_unawares() {
    let brokers = [(); 3].map(|()| Broker::start());
    let (proxy, port) = start(&brokers);
    brokers.iter().for_each(|broker| drop(greeted(broker, port)));
    let mut frozen = brokers[0].link(port);
    frozen.client.pass(&greeting(), &mut frozen.broker);
    let mut healthy = brokers[1].accept();
    assert_eq!((healthy.frame(), frozen.broker.ending()), (greeting(), Err(ErrorKind::ConnectionReset)));
    healthy.pass(&response(0, 1, &ApiVersionsResponse::default()), &mut frozen.client);
    let listing = Link { client: frozen.client, broker: healthy }.metadata("app", &metadata(&[(7, "b", 1)], "t", &[]));
    assert_eq!(listing.brokers[0].port, i32::from(port) + 1);
    proxy.wait_for_log("accepts connections and does not answer");
    [2, 1, 1, 2].into_iter().for_each(|index| drop(greeted(&brokers[index], port)));
    assert!(!brokers[0].was_dialled());
}

#[test]
fn one_that_freezes_later_is_passed_over_once_the_client_has_given_up_on_it() {
    let brokers = [(); 2].map(|()| Broker::start());
    let (proxy, port) = start(&brokers);
    let mut link = greeted(&brokers[0], port);
    link.client.pass(&request(12, 2, "app", &MetadataRequest::default()), &mut link.broker);
    sleep_ms(2500);
    drop(link.client);
    proxy.wait_for_log("accepts connections and does not answer");
    [1, 1].into_iter().for_each(|index| drop(greeted(&brokers[index], port)));
}

#[test]
fn a_cluster_that_is_slow_all_over_is_waited_for_and_so_is_a_lone_broker() {
    for (count, left) in [(2, 1), (1, 0)] {
        let brokers: Vec<Broker> = (0..count).map(|_| Broker::start()).collect();
        let (_proxy, port) = start(&brokers);
        let mut client = Peer::connect(port);
        client.send(&greeting());
        let _left: Vec<Peer> = brokers[..left].iter().map(Broker::accept).collect();
        let mut slow = brokers[left].accept();
        assert_eq!(slow.frame(), greeting());
        sleep_ms(1200);
        slow.pass(&response(0, 1, &ApiVersionsResponse::default()), &mut client);
    }
}

#[test]
fn a_write_is_never_sent_to_a_second_broker() {
    let brokers = [(); 2].map(|()| Broker::start());
    let (_proxy, port) = start(&brokers);
    let mut link = brokers[0].link(port);
    link.client.pass(&[greeting(), crate::produce_request("app", 100)].concat(), &mut link.broker);
    sleep_ms(1500);
    assert!(!brokers[1].was_dialled());
}
