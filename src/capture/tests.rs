use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::time::Duration;

use super::*;
use crate::support::packets::{self, BROKER, CLIENT, DataLink, START, Tap, Tcp, pcap, pcapng};

/// What was delivered, in words.
#[derive(Default)]
struct Told(Vec<String>);

impl Observer for Told {
    type Conversation = ();

    fn begin(&mut self, _: [SocketAddr; 2]) {}

    fn deliver(&mut self, (): &mut (), from: End, delivery: Delivery<'_>, at: Duration) {
        let what = match delivery {
            Delivery::Sent(bytes, _) if bytes.len() > 20 => format!("{} bytes", bytes.len()),
            Delivery::Sent(bytes, _) => String::from_utf8_lossy(bytes).into_owned(),
            Delivery::Dialled { accepted, .. } => if accepted { "accepted" } else { "not accepted" }.to_owned(),
            Delivery::Heard { .. } | Delivery::Resending(false) => return,
            other => format!("{other:?}"),
        };
        self.0.push(format!("{} {} {what}", at.as_millis(), if from == End::First { '>' } else { '<' }));
    }

    fn skippable(&self, (): &(), _: End) -> usize {
        0
    }

    fn is_wanted(&self, (): &()) -> bool {
        false
    }

    fn end(&mut self, (): (), _: Duration) {}
}

fn read(file: &[u8]) -> (Connections<Told>, Ending, Census) {
    let (mut connections, mut census) = (Connections::new(Told::default()), Census::default());
    let ending = read_packets(file, |packet| {
        let (decoded, now) = (decode(&packet), packet.time - START);
        census.count(&decoded);
        connections.tick(now);
        decoded.into_iter().for_each(|segment| connections.take(&segment, now));
        ControlFlow::Continue(())
    });
    (connections, ending.unwrap(), census)
}

fn told(packets: &[packets::Packet]) -> Vec<String> {
    let (mut connections, ..) = read(&pcap(DataLink::RAW, packets));
    connections.flush();
    connections.observer.0
}

/// A handshake, then "ab", "cd" and "ef" at 10, 20 and 30 ms, then "ok" at 40.
fn exchange(tcp: Tcp) -> Vec<packets::Packet> {
    let mut tap = Tap::default();
    let mut tcp = tap.dial(tcp);
    for (side, bytes) in [(CLIENT, b"ab"), (CLIENT, b"cd"), (CLIENT, b"ef"), (BROKER, b"ok")] {
        tap.wait(10);
        tap.segment(&mut tcp, side, bytes, |_| {});
    }
    tap.packets
}

const WHOLE: [&str; 5] = ["0 > accepted", "10 > ab", "20 > cd", "30 > ef", "40 < ok"];

#[test]
fn every_link_type_tunnel_and_file_format_gives_the_same_streams() {
    type Wrap = fn(&packets::Packet) -> packets::Packet;
    let links: [(DataLink, Wrap); 11] = [
        (DataLink::RAW, Clone::clone),
        (DataLink::ETHERNET, packets::Packet::in_ethernet),
        (DataLink::ETHERNET, |ip| packets::Packet { bytes: [ip.in_ethernet().bytes, vec![0; 9]].concat(), ..*ip }),
        (DataLink::ETHERNET, |ip| {
            ip.behind(&[&[2; 12][..], &[0x88, 0xa8, 0, 5, 0x81, 0, 0, 7], &ip.ether_type()].concat())
        }),
        (DataLink::LINUX_SLL, |ip| ip.behind(&[&[0; 14][..], &ip.ether_type()].concat())),
        (DataLink::LINUX_SLL2, |ip| ip.behind(&[&ip.ether_type()[..], &[0; 18]].concat())),
        (DataLink::NULL, |ip| ip.behind(&[2, 0, 0, 0])),
        (DataLink::RAW, |ip| ip.in_ethernet().behind(&[8; 8]).in_udp(4789)),
        (DataLink::ETHERNET, |ip| ip.in_ethernet().behind(&[8; 8]).in_udp(8472).in_ethernet()),
        (DataLink::RAW, |ip| ip.in_ethernet().behind(&[1, 0, 0x65, 0x58, 0, 0, 1, 0, 9, 9, 9, 0]).in_udp(6081)),
        (DataLink::RAW, |ip| ip.behind(&[&[0, 0][..], &ip.ether_type(), &[0; 4]].concat()).in_udp(6081)),
    ];
    for tcp in [Tcp::to_broker(1), Tcp::between("[fd00::7]:4", "[fd00::1]:9092")] {
        for (link, wrap) in links {
            let packets: Vec<_> = exchange(tcp.clone()).iter().map(wrap).collect();
            for file in [pcap(link, &packets), pcapng(link, &packets)] {
                assert_eq!(read(&file).0.observer.0, WHOLE, "{link:?}");
            }
        }
    }
}

#[test]
fn copies_overlaps_and_wrapping_change_nothing() {
    let packets = exchange(Tcp { next: [u32::MAX - 3, u32::MAX - 1], ..Tcp::to_broker(1) });
    assert_eq!(told(&packets.iter().flat_map(|packet| [packet.clone(), packet.clone()]).collect::<Vec<_>>()), WHOLE);

    let mut tap = Tap::default();
    let mut tcp = tap.dial(Tcp::to_broker(1));
    tap.segment(&mut tcp.clone(), CLIENT, b"abc", |_| {});
    tap.segment(&mut tcp, CLIENT, b"abcde", |_| {});
    assert_eq!(told(&tap.packets), ["0 > accepted", "0 > abc", "0 > de"]);
}

#[test]
fn an_answer_waits_for_what_it_answers() {
    let mut packets = exchange(Tcp::to_broker(1));
    packets[3..].reverse();
    packets[3..].iter_mut().for_each(|packet| packet.time = START + Duration::from_millis(40));
    assert_eq!(told(&packets), ["0 > accepted", "40 > ab", "40 > cd", "40 > ef", "40 < ok"]);
}

#[test]
fn what_the_capture_lacks_is_counted_exactly_and_delays_nothing() {
    let mut packets = exchange(Tcp::to_broker(1));
    packets[5] = packets[5].snapped_at(41);
    packets.remove(4);
    let expected = ["10 > ab", "30 > Unseen(2, Dropped)", "30 > e", "30 > Unseen(1, Snapped)", "40 < ok"];
    assert_eq!(told(&packets)[1..], expected);
}

#[test]
fn what_the_network_lost_arrives_when_it_is_sent_again() {
    let mut packets = exchange(Tcp::to_broker(1));
    packets.pop();
    let lost = packets.remove(4);
    packets.extend([230, 700].map(|ms| packets::Packet { time: START + Duration::from_millis(ms), ..lost.clone() }));
    assert_eq!(told(&packets)[1..], ["10 > ab", "230 > cd", "230 > ef", "700 > Resending(true)"]);
}

#[test]
fn an_offloaded_packet_may_have_no_length() {
    let mut packets = exchange(Tcp::to_broker(1));
    packets[3].bytes[2..4].fill(0);
    assert_eq!(told(&packets), WHOLE);
}

#[test]
fn dials_closes_and_a_port_that_is_used_again() {
    let (mut tap, from) = (Tap::default(), |seq| Tcp { next: [seq, 9], ..Tcp::to_broker(1) });
    tap.refuse(from(100));
    tap.wait(1000);
    tap.syn(&mut from(200));
    tap.wait(5000);
    let mut tcp = tap.dial(from(300));
    tap.send(&mut tcp, CLIENT, b"a");
    tap.fin(&mut tcp, BROKER);
    let mut tcp = tap.dial(from(50));
    tap.send(&mut tcp, CLIENT, b"b");
    tap.reset(&mut tcp, CLIENT);
    let later = ["> not accepted", "> accepted", "> a", "< Closed", "> accepted", "> b", "> Closed"];
    assert_eq!(
        told(&tap.packets),
        [vec!["0 > not accepted".to_owned()], later.map(|what| format!("6000 {what}")).into()].concat()
    );
}

#[test]
fn what_waits_behind_a_hole_is_bounded() {
    let mut tap = Tap::default();
    let mut tcp = tap.dial(Tcp::to_broker(1));
    tcp.next[CLIENT] = tcp.next[CLIENT].wrapping_add(1);
    (0..300).for_each(|_| tap.segment(&mut tcp, CLIENT, &[0; 60_000], |_| {}));
    let (connections, ..) = read(&pcap(DataLink::RAW, &tap.packets));
    assert_eq!((connections.held_bytes(), &*connections.observer.0[1]), (0, "0 > Unseen(1, Dropped)"));
    assert_eq!(connections.observer.0.len(), 302);
}

#[test]
fn a_file_is_read_up_to_a_cut_or_to_damage() {
    let packets = exchange(Tcp::to_broker(1));
    for file in [pcap(DataLink::RAW, &packets), pcapng(DataLink::RAW, &packets)] {
        let (connections, ending, _) = read(&file[..file.len() - 9]);
        assert_eq!((connections.observer.0.len(), ending), (4, Ending::CutShort));
    }
    let damaged = [pcap(DataLink::RAW, &packets), vec![0x77; 2 << 20]].concat();
    assert_eq!(read(&damaged).1, Ending::Damaged("a record claims to be over 1 MiB".to_owned()));
}

#[test]
fn the_census_says_what_there_was() {
    let mut packets = exchange(Tcp::between("10.0.1.7:40000", "10.0.0.1:443"));
    packets.extend([packets[6].in_udp(53), packets[6].snapped_at(30)]);
    let expected = "9 packets: TCP on port 443 (7), UDP (1), TCP that is cut within its header (1)";
    assert_eq!(read(&pcap(DataLink::RAW, &packets)).2.describe(), expected);
}

#[test]
fn seeded_scripts_of_segments_come_out_in_order() {
    for mut random in (0..300).map(fastrand::Rng::with_seed) {
        let script: Vec<u8> = (0..random.usize(..400)).map(|at| random.u8(..=[255, 60, 30, 60, 12][at % 5])).collect();
        crate::fuzzing::reassembly(&script);
    }
}
