//! The rewriting route's ports: handing them out, keeping them, and taking them back.

use std::io::ErrorKind;
use std::net::{TcpListener, TcpStream};

use kafka_protocol::messages::MetadataRequest;

use crate::rewriting::{HOST, start, told};
use crate::support::frames::{metadata, request, response};
use crate::support::peer::Broker;
use crate::support::{free_ports, wait_until};

fn is_refused(port: u16) -> bool {
    TcpStream::connect((HOST, port)).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}

#[test]
fn any_node_id_gets_a_port_until_more_brokers_live_than_there_are_ports() {
    let (proxy, seed, listen) = start("--broker-ports 3");
    let mut link = seed.link(listen);
    assert_eq!(told(&mut link, &[(1001, "a", 1)]), [listen + 1]);
    let three = [(1, "b", 1), (1001, "a", 1), (i32::MAX, "c", 1)];
    assert_eq!(told(&mut link, &three), [listen + 2, listen + 1, listen + 3]);
    link.client.pass(&request(12, 8, "c", &MetadataRequest::default()), &mut link.broker);
    link.broker.send(&response(12, 8, &metadata(&[&three[..], &[(4, "d", 1)]].concat(), "t", &[])));
    assert_eq!(link.client.ending(), Err(ErrorKind::ConnectionReset));
    assert!(proxy.wait_for_log("no port is left for broker 4").contains("raise --broker-ports"));
}

#[test]
fn brokers_can_be_replaced_for_ever_and_the_port_that_was_retired_longest_is_reused() {
    let (mut proxy, seed, listen) = start("--broker-ports 7");
    let (mut link, newest) = (seed.link(listen), Broker::start());
    for first in 0..150 {
        let hosts = [0, 1, 2].map(|offset| format!("127.0.1.{}", first + offset + 1));
        let mut brokers = [0, 1, 2].map(|offset| (first + offset, hosts[offset as usize].as_str(), 1));
        if first == 149 {
            brokers[2] = (151, HOST, newest.port());
        }
        let ports = told(&mut link, &brokers);
        assert_eq!(ports, brokers.map(|(id, ..)| listen + 1 + id as u16 % 7));
        match first {
            2 => assert!(!proxy.log().contains("broker ports are given out")),
            3 => drop(proxy.wait_for_log("6 of 7 broker ports are given out, 3 of them to retired")),
            70 => {
                proxy.restart();
                link = seed.link(listen);
            }
            145 => wait_until("the port of a dead broker to refuse", || is_refused(listen + 1 + 151 % 7)),
            149 => newest.link(ports[2]).exchange(&request(0, 1, "c", &MetadataRequest::default()), &[]),
            _ => {}
        }
    }
    assert_eq!(
        ["listed", "retired", "free"].map(|state| proxy.metric("broker_ports", &[("state", state)])),
        [3.0, 4.0, 0.0]
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_dead_brokers_port_cannot_be_taken_by_another_proxy() {
    let (_proxy, seed, listen) = start("");
    let dead = free_ports(1);
    let port = told(&mut seed.link(listen), &[(1, HOST, dead)])[0];
    for _twice in 0..2 {
        wait_until("the port to refuse", || is_refused(port));
        // The standard library sets SO_REUSEADDR, as another proxy would.
        assert_eq!(TcpListener::bind((HOST, port)).unwrap_err().kind(), ErrorKind::AddrInUse);
        let _back = Broker::start_at((HOST, dead));
        wait_until("the port to listen", || !is_refused(port));
    }
}

#[test]
fn two_brokers_at_one_address_both_keep_their_ports() {
    let (proxy, seed, listen) = start("");
    let (mut link, front) = (seed.link(listen), Broker::start());
    for _again in 0..3 {
        for port in told(&mut link, &[(1, HOST, front.port()), (2, HOST, front.port())]) {
            front.link(port);
        }
    }
    assert_eq!(proxy.log().matches("leads to broker").count(), 2);
}

#[test]
fn a_stored_port_that_is_taken_costs_only_that_port() {
    let (mut proxy, seed, listen) = start("");
    let second = Broker::start();
    let brokers = [(1, HOST, seed.port()), (2, HOST, second.port()), (3, "retired", 1)];
    let ports = told(&mut seed.link(listen), &brokers);
    proxy.process.kill();
    let (_taken, taken_for_a_while) = (Broker::start_at((HOST, ports[1])), Broker::start_at((HOST, ports[2])));
    proxy.restart();
    proxy.wait_for_log(&format!("port {} of broker 3 is not ours", ports[2]));
    assert_eq!(told(&mut seed.link(ports[0]), &brokers[..2]), [ports[0], listen + 4]);
    second.link(listen + 4);
    drop(taken_for_a_while);
    proxy.wait_for_log(&format!("listening on {HOST}:{} again", ports[2]));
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
fn a_local_brokers_own_port_is_never_handed_out_even_while_it_is_down() {
    let (proxy, seed, listen) = start("");
    let mut link = seed.link(listen);
    assert_eq!(told(&mut link, &[(1, HOST, seed.port()), (2, "localhost", listen + 1)]), [listen + 2, listen + 3]);
    link.client.pass(&request(12, 8, "c", &MetadataRequest::default()), &mut link.broker);
    link.broker.send(&response(12, 8, &metadata(&[(3, HOST, listen + 2)], "t", &[])));
    assert_eq!(link.client.ending(), Err(ErrorKind::ConnectionReset));
    proxy.wait_for_log("one of the proxy's own ports");
}

#[test]
fn a_port_map_that_cannot_be_written_stops_nothing_and_is_written_later() {
    let (mut proxy, seed, listen) = start("");
    let file = proxy.folder.path().join(format!("leaderlens/ports-127.0.0.1-{listen}.json"));
    proxy.process.kill();
    let _cut_short = std::fs::remove_file(file.with_extension("tmp"));
    std::fs::create_dir_all(file.with_extension("tmp")).unwrap();
    proxy.restart();
    let mut link = seed.link(listen);
    told(&mut link, &[(1, "remembered", 1)]);
    proxy.wait_for_log("cannot write the port map");
    std::fs::remove_dir(file.with_extension("tmp")).unwrap();
    wait_until("the map to be written", || std::fs::read_to_string(&file).is_ok_and(|map| map.contains("remembered")));
}
