//! Captures made by hand, in simulated time.

mod encrypted;

use crate::diagnose::Filter;
use crate::diagnose::view::Overview;
use crate::event::{Body, Event};
use crate::frames::{Records, fetch, fetched, framed, metadata, produce, produced, raw_request, request, response};
use crate::support::packets::{BROKER, BROKERS, CLIENT, DataLink, Packet, START, Tap, Tcp, a_move, pcap};

const NAMED: [(i32, &str, u16); 3] = [(1, "kafka-1", 9092), (2, "kafka-2", 9092), (3, "kafka-3", 9092)];

struct Seen {
    events: Vec<Event>,
    overview: Overview,
}

fn seen(packets: &[Packet]) -> Seen {
    let (pipeline, events) = crate::fuzzing::sniff(&pcap(DataLink::RAW, packets));
    Seen::of(&pipeline, events)
}

impl Seen {
    fn of(pipeline: &crate::pipeline::Pipeline, events: Vec<Event>) -> Self {
        Self { events, overview: pipeline.diagnosis.lock().view(&Filter::default(), 100).overview() }
    }

    fn stalls(&self) -> Vec<(f64, &'static str)> {
        let stalls = self
            .events
            .iter()
            .filter_map(|event| if let Body::Stall(stall) = &event.body { Some(stall) } else { None });
        stalls.map(|stall| (stall.duration_ms, stall.outcome.label())).collect()
    }

    fn blind(&self) -> Vec<&'static str> {
        let signs =
            self.events.iter().filter_map(|event| if let Body::Sign(sign) = &event.body { sign.reason } else { None });
        std::collections::BTreeSet::from_iter(signs.map(|reason| reason.label())).into_iter().collect()
    }

    fn faults(&self) -> Vec<(&'static str, Option<i32>)> {
        self.overview.faults.items.iter().map(|fault| (fault.kind.label(), fault.broker.map(|id| id.0))).collect()
    }

    fn findings(&self) -> Vec<&'static str> {
        self.overview.findings.items.iter().map(|finding| finding.kind.label()).collect()
    }

    fn clients(&self) -> Vec<String> {
        let names = self.overview.clients.items.iter().map(|client| &client.key.name);
        names.map(|name| format!("{} on {}", name.client_id, name.client_host)).collect()
    }

    #[track_caller]
    fn is_the_move(&self) {
        assert_eq!((self.stalls(), self.blind()), (vec![(600.0, "recovered")], vec![]));
        assert_eq!(self.clients(), ["payments on 10.0.1.7"]);
    }
}

fn without(packets: &[Packet], is_lost: impl Fn(&Packet) -> bool) -> Vec<Packet> {
    packets.iter().filter(|packet| !is_lost(packet)).cloned().collect()
}

#[test]
fn a_move_costs_what_it_would_on_the_relay_on_any_port() {
    seen(&a_move()).is_the_move();
    let ends = [1, 2].map(|id| Tcp::between(&format!("10.0.1.7:{id}"), &format!("10.0.0.{id}:36333")));
    let elsewhere = seen(&Tap::of_a_move(ends, &BROKERS.map(|(id, host, _)| (id, host, 36_333))).packets[8..]);
    elsewhere.is_the_move();
    assert_eq!(seen(&a_move()).faults(), [("leader_move", Some(1))]);
}

#[test]
fn it_may_begin_at_any_packet_before_the_move() {
    let packets = a_move();
    let refused = packets.iter().position(|packet| packet.ms() == 3000).unwrap();
    (0..30).chain(refused - 30..=refused).for_each(|first| seen(&packets[first..]).is_the_move());
}

#[test]
fn a_gap_inside_records_loses_nothing() {
    let packets = a_move();
    let is_inside = |index: usize| packets[index].carried > 0 && packets[index - 1].carried == 1400;
    let kept: Vec<_> =
        (1..packets.len()).filter(|index| !is_inside(*index) || packets[*index].carried < 1400).collect();
    assert!(kept.len() + 100 < packets.len());
    seen(&kept.into_iter().map(|index| packets[index].clone()).collect::<Vec<_>>()).is_the_move();
    let snapped = |packet: &Packet| packet.snapped_at(if packet.carried == 1400 { 400 } else { usize::MAX });
    seen(&packets.iter().map(snapped).collect::<Vec<_>>()).is_the_move();
}

/// Whatever is lost, no stall is invented, and a loss that matters is owned up to. A connection is read from its
/// first packet, so if the retry is lost with its beginning, or reordered behind that, the next write ends the stall.
#[test]
fn seeded_starts_losses_copies_and_reordering() {
    let (whole, mut exact) = (a_move(), 0);
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (first, lost_in_1000) = (random.usize(..300), [0, 5, 30, 200][seed as usize % 4]);
        let mut packets: Vec<Packet> = Vec::new();
        for packet in &whole[first..] {
            let copies = if random.u32(..1000) < lost_in_1000 { 0 } else { 1 + usize::from(random.u8(..10) == 0) };
            packets.extend(std::iter::repeat_n(packet.clone(), copies));
        }
        for _ in 0..100 {
            let index = random.usize(3..packets.len());
            if packets[index].ms() - packets[index - 3].ms().min(packets[index].ms()) <= 10 {
                packets.swap(index, index - random.usize(1..=3));
            }
        }
        let seen = seen(&packets);
        let is_exact = seen.stalls() == [(600.0, "recovered")];
        let is_one_write_longer = seen.stalls() == [(610.0, "recovered")];
        let is_owned_up_to = lost_in_1000 > 0 && !seen.blind().is_empty();
        assert!(is_exact || is_one_write_longer || is_owned_up_to, "{seed}: {:?}", seen.stalls());
        let writes_lost = if is_owned_up_to { 3 } else { 0 };
        let real = START.as_millis() as i64 + 3000..=START.as_millis() as i64 + 3610 + 50 * writes_lost;
        for stall in seen.overview.stalls.items.iter().map(|row| &row.stall) {
            assert!(real.contains(&stall.head.start.0) && real.contains(&stall.end().0), "{seed}: {stall:?}");
        }
        assert_eq!(seen.overview.summary.records_unacknowledged, 0, "{seed}");
        assert!(seen.faults().iter().all(|(kind, _)| *kind == "leader_move"), "{seed}: {:?}", seen.faults());
        exact += u32::from(is_exact);
    }
    assert!(exact >= 120, "{exact}");
}

fn calm(millis: u64) -> (Tap, [Tcp; 2]) {
    let mut tap = Tap::default();
    let [mut leader, mut other] = [1, 2].map(|id| tap.dial(Tcp::to_broker(id)));
    tap.metadata(&mut other, &metadata(&BROKERS, "orders", &[(1, 1)]));
    tap.calm(&mut leader, millis);
    (tap, [leader, other])
}

#[test]
fn seconds_of_lost_packets_are_a_blind_spot_and_no_hang() {
    let (mut tap, [_, mut other]) = calm(30_000);
    let is_lost = |packet: &Packet| (5005..25_000).contains(&packet.ms());
    let mut packets = without(&tap.packets, is_lost);
    for is_alone in [true, false] {
        let seen = seen(&packets);
        assert_eq!((seen.stalls(), seen.faults(), seen.blind()), (vec![], vec![], vec!["lost_packets"]), "{is_alone}");
        assert_eq!(seen.findings(), ["blind_spot"], "{is_alone}");
        // Packets of a connection that lost none go on meanwhile.
        (tap.packets, tap.now) = (Vec::new(), START + std::time::Duration::from_millis(24_900));
        tap.ack(&mut other, CLIENT);
        packets.append(&mut tap.packets);
        packets.sort_by_key(|packet| packet.time);
    }
}

fn hang(tap: &mut Tap, tcp: &mut Tcp) {
    tap.produce(tcp, tap.batch());
    tap.wait(20_000);
    tap.send(tcp, BROKER, &response(12, tcp.correlation, &produced("orders", &[(0, 0)])));
    tap.calm(tcp, 1000);
}

#[test]
fn the_same_silence_with_nothing_lost_is_a_fault() {
    let (mut tap, [mut leader, _]) = calm(5000);
    hang(&mut tap, &mut leader);
    let all = seen(&tap.packets);
    assert_eq!((all.stalls(), all.blind()), (vec![(20_000.0, "slow")], vec![]));
    assert_eq!(all.faults(), [("unclear", None)], "a lone write may have waited for a follower");

    let without_metadata = seen(&tap.packets[20..]).overview.faults.items;
    assert_eq!(without_metadata.iter().map(|fault| fault.broker).collect::<Vec<_>>(), [None]);
    assert!(without_metadata[0].evidence.contains("the broker at 10.0.0.1:9092 "), "{}", without_metadata[0].evidence);
}

#[test]
fn a_crash_is_named_whether_brokers_advertise_addresses_or_names() {
    // In the last, the connection is dropped before any Metadata says whose it is.
    for (brokers, first) in [(BROKERS, 0), (NAMED, 0), (NAMED, 40)] {
        let mut tap = Tap::default();
        let [mut old, mut new] = [1, 2].map(|id| tap.dial(Tcp::to_broker(id)));
        tap.metadata(&mut new, &metadata(&brokers, "orders", &[(1, 1)]));
        tap.calm(&mut old, 3000);
        let batch = tap.batch();
        tap.produce(&mut old, batch);
        tap.reset(&mut old, BROKER);
        for round in 0..6 {
            tap.refuse(Tcp::between(&format!("10.0.1.7:{}", 500 + round), "10.0.0.1:9092"));
            tap.metadata(&mut new, &metadata(&brokers, "orders", &[(1, 1)]));
            tap.wait(1000);
        }
        tap.metadata(&mut new, &metadata(&brokers[1..], "orders", &[(2, 2)]));
        tap.write(&mut new, batch, 0);
        tap.calm(&mut new, 1000);
        let seen = seen(&tap.packets[first..]);
        assert_eq!(
            (seen.stalls(), seen.faults()),
            (vec![(6010.0, "recovered")], vec![("broker_crash", Some(1))]),
            "{first}"
        );
    }
}

/// Metadata waits behind writes that wait for the dead follower, so the first answer comes after the election.
#[test]
fn a_crash_before_the_first_metadata_is_named_and_ends_under_the_topics_name() {
    for (listed, broker) in [(&BROKERS[1..], Some(1)), (&BROKERS[1..2], None)] {
        let mut tap = Tap::default();
        let [mut old, mut new] = [1, 2].map(|id| tap.dial(Tcp::to_broker(id)));
        tap.calm(&mut old, 3000);
        let batch = tap.batch();
        let write_by_id = |tap: &mut Tap, tcp: &mut Tcp| {
            tcp.correlation += 1;
            tap.send(tcp, CLIENT, &request(13, tcp.correlation, "payments", &produce("orders", -1, &[(0, batch)])));
        };
        write_by_id(&mut tap, &mut old);
        tap.wait(10);
        tap.reset(&mut old, BROKER);
        tap.refuse(Tcp::between("10.0.1.7:500", "10.0.0.1:9092"));
        tap.wait(3000);
        tap.metadata(&mut new, &metadata(listed, "orders", &[(2, 2)]));
        write_by_id(&mut tap, &mut new);
        tap.wait(10);
        let answer = response(13, new.correlation, &produced("orders", &[(0, 0)]));
        tap.send(&mut new, BROKER, &answer);
        tap.calm(&mut new, 2000);
        let seen = seen(&tap.packets);
        let stalls = seen.overview.stalls.items.iter().map(|row| &row.stall);
        let retried: Vec<_> =
            stalls.map(|stall| (stall.head.topic.as_deref(), stall.duration_ms, stall.outcome.label())).collect();
        assert_eq!(retried, [(Some("orders"), 3020.0, "recovered")]);
        // With two replicas missing the address could be either's, and it is not that of the one that is left.
        assert_eq!(seen.faults(), [(if broker.is_some() { "broker_loss" } else { "unclear" }, broker)]);
    }
}

#[test]
fn a_name_is_not_matched_to_the_broker_that_lost_the_partition_unseen() {
    let packets = Tap::of_a_move([1, 2].map(Tcp::to_broker), &NAMED).packets;
    let from_broker =
        |first: usize| seen(&packets[first..]).overview.stalls.items[0].stall.head.from_broker.map(|id| id.0);
    assert_eq!([from_broker(0), from_broker(40)], [Some(1), None]);
}

#[test]
fn a_client_that_does_not_read_is_charged_for_it() {
    let (mut tap, [mut leader, _]) = calm(3000);
    tap.produce(&mut leader, tap.batch());
    leader.windows[CLIENT] = 0;
    tap.ack(&mut leader, CLIENT);
    tap.wait(4000);
    leader.windows[CLIENT] = 500;
    tap.ack(&mut leader, CLIENT);
    let answer = response(12, leader.correlation, &produced("orders", &[(0, 0)]));
    tap.send(&mut leader, BROKER, &answer);
    let seen = seen(&tap.packets);
    assert_eq!((seen.overview.pauses.items[0].charges[0].reason.label(), seen.faults()), ("not_reading", vec![]));
}

#[test]
fn each_kind_of_incomplete_capture_is_its_own_blind_spot() {
    let packets = a_move();
    let one_way = seen(&without(&packets, |packet| packet.side == BROKER));
    assert_eq!((one_way.stalls(), one_way.blind()), (vec![], vec!["one_direction"]));
    let snapped = seen(&packets.iter().map(|packet| packet.snapped_at(96)).collect::<Vec<_>>());
    assert_eq!((snapped.stalls(), snapped.blind()), (vec![], vec!["snap_length"]));

    for (server, blind) in [("10.0.0.3:9093", vec!["encrypted"]), ("10.0.0.3:443", vec![])] {
        let (mut tap, _) = calm(1000);
        tap.send(&mut Tcp::between("10.0.1.7:7", server), CLIENT, &[&[0x17, 3, 3, 0, 40][..], &[9; 40]].concat());
        assert_eq!(seen(&tap.packets).blind(), blind);
    }
}

#[test]
fn on_a_brokers_host_replication_is_no_client_and_a_retry_elsewhere_is_unseen() {
    let (mut tap, [mut leader, _]) = calm(0);
    tap.packets.clear();
    let mut follower = Tcp::between("10.0.0.2:7", "10.0.0.1:9092");
    tap.send(&mut follower, CLIENT, &request(16, 1, "broker-2-fetcher-0", &fetch("orders", 0, &[(0, 5)], &[])));
    tap.send(&mut follower, BROKER, &response(16, 1, &fetched("orders", &[(0, 6)], 0)));
    tap.send(&mut Tcp::between("10.0.0.1:8", "10.0.0.9:9093"), CLIENT, &raw_request(63, 1, 1, Some(b"1"), &[0; 9]));
    tap.calm(&mut leader, 2000);
    tap.write(&mut leader, tap.batch(), 6);
    tap.wait(70_000);
    tap.ack(&mut follower, CLIENT);
    let seen = seen(&tap.packets);
    assert_eq!((seen.clients(), seen.blind()), (vec!["payments on 10.0.1.7".to_owned()], vec!["one_broker"]));
    assert_eq!((seen.stalls(), seen.overview.summary.records_unacknowledged), (vec![(10.0, "open")], 0));
}

#[test]
fn a_packet_that_is_seen_before_and_after_nat_counts_once() {
    let outside = [1, 2].map(|id| {
        let inside = Tcp::to_broker(id);
        Tcp { ends: [([192, 168, 0, 9], 700 + id).into(), inside.ends[1]], hops: 63, ..inside }
    });
    let both = a_move().into_iter().zip(Tap::of_a_move(outside, &BROKERS).packets);
    let packets: Vec<_> =
        both.flat_map(|(near, far)| if near.side == CLIENT { [near, far] } else { [far, near] }).collect();
    seen(&packets).is_the_move();
    seen(&packets[101..]).is_the_move();
}

/// No segment begins with a frame, and the records are full of another client's requests.
#[test]
fn a_saturated_stream_is_joined_by_what_the_broker_answers() {
    let inner: Vec<u8> =
        (70..73).flat_map(|id| request(12, id, "secret", &produce("s", -1, &[(0, Records::default())]))).collect();
    let write = |correlation| {
        let mut frame = request(
            12,
            correlation,
            "payments",
            &produce("orders", -1, &[(0, Records { size: 2000, ..Records::default() })]),
        );
        frame[300..300 + inner.len()].copy_from_slice(&inner);
        frame
    };
    let (stream, size): (Vec<u8>, _) = ((1..=12).flat_map(write).collect(), write(1).len());
    for first in [100, 299, 300, 301] {
        let (mut tap, mut tcp) = (Tap::default(), Tcp::between("10.0.1.7:7", "10.0.0.1:1234"));
        for (chunk, correlation) in stream[first..].chunks(size).zip(1..) {
            tap.send(&mut tcp, CLIENT, chunk);
            tap.send(
                &mut tcp,
                BROKER,
                &response(12, correlation, &produced("orders", &[(0, 6 * i16::from(correlation == 12))])),
            );
        }
        let seen = seen(&tap.packets);
        assert_eq!((seen.clients(), seen.blind()), (vec!["payments on 10.0.1.7".to_owned()], vec![]), "{first}");
        assert_eq!(seen.overview.summary.errors.values().sum::<u64>(), 1);
    }
}

#[test]
fn other_protocols_and_responses_are_not_taken_for_requests() {
    let postgres = [&[0, 0, 0, 148, 0, 3, 0, 0][..], b"user\0postgres\0", &[b'x'; 126]].concat();
    let answer = response(12, 3, &produced("", &[]).with_responses(Vec::new()));
    for bytes in [postgres, b"GET / HTTP/1.1\r\n\r\n".into(), framed(&[0; 40]), answer, vec![0; 900]] {
        let mut tap = Tap::default();
        let mut dialled = tap.dial(Tcp::between("10.0.1.7:7", "10.0.0.1:5432"));
        tap.send(&mut dialled, CLIENT, &bytes);
        tap.send(&mut Tcp::between("10.0.1.7:8", "10.0.0.1:5432"), BROKER, &bytes);
        let seen = seen(&tap.packets);
        assert_eq!((seen.clients(), seen.blind()), (vec![], vec![]), "{bytes:?}");
    }
}

#[test]
fn a_size_that_is_written_by_itself_and_a_client_with_no_id() {
    let (mut tap, frame) = (Tap::default(), request(12, 1, "", &produce("orders", -1, &[(0, Records::default())])));
    let mut tcp = tap.dial(Tcp::to_broker(1));
    tap.send(&mut tcp, CLIENT, &frame[..4]);
    tap.send(&mut tcp, CLIENT, &frame[4..]);
    tap.send(&mut tcp, BROKER, &response(12, 1, &produced("orders", &[(0, 6)])));
    assert_eq!(seen(&tap.packets).overview.summary.errors.values().sum::<u64>(), 1);
}

#[test]
fn a_clock_that_is_set_back_makes_no_stall() {
    let (mut tap, [mut leader, _]) = calm(3000);
    tap.now -= std::time::Duration::from_secs(3600);
    tap.calm(&mut leader, 3000);
    let seen = seen(&tap.packets);
    assert!(seen.stalls().is_empty() && seen.events.iter().any(|event| matches!(event.body, Body::ClockStep(_))));
}

#[test]
fn a_clock_that_is_set_forward_hangs_no_broker_and_a_silence_or_a_slow_path_does() {
    // By how much the clock is set, the broker is late, and its answer is held up on the way.
    for (set, late, held_up) in [(3000, 0, 0), (0, 3000, 0), (0, 0, 3000)] {
        let mut tap = Tap { has_timestamps: true, ..Tap::default() };
        let mut tcp = tap.dial(Tcp::to_broker(1));
        tap.calm(&mut tcp, 2000);
        tap.produce(&mut tcp, tap.batch());
        let before = tap.packets.len();
        tap.wait(10 + late);
        let answer = response(12, tcp.correlation, &produced("orders", &[(0, 0)]));
        tap.segment(&mut tcp, BROKER, &answer, |_| {});
        tap.packets.iter_mut().skip(before).for_each(|it| it.time += std::time::Duration::from_millis(held_up));
        tap.wait(held_up);
        tap.ack(&mut tcp, CLIENT);
        tap.packets.iter_mut().skip(before).for_each(|it| it.time += std::time::Duration::from_millis(set));
        assert_eq!(seen(&tap.packets).stalls(), Vec::from_iter((set == 0).then_some((3010.0, "slow"))));
    }
}

#[test]
fn a_quick_retry_of_the_same_bytes_at_another_broker_is_no_relays_copy() {
    let mut tap = Tap::default();
    let ([mut old, mut new], batch) = ([1, 2].map(|id| tap.dial(Tcp::to_broker(id))), tap.batch());
    tap.write(&mut old, batch, 6);
    tap.wait(10);
    tap.write(&mut new, batch, 0);
    tap.calm(&mut new, 1000);
    assert!(matches!(seen(&tap.packets).stalls()[..], [(_, "recovered")]));
}

#[test]
fn tls_on_any_port_but_that_of_https_may_hide_kafka() {
    for (port, blind) in [(9443, vec!["encrypted"]), (30_092, vec!["encrypted"]), (443, vec![])] {
        let mut tap = Tap::of_a_move([1, 2].map(Tcp::to_broker), &BROKERS);
        let mut tcp = Tcp::between("10.0.1.7:50000", &format!("10.0.0.9:{port}"));
        tap.send(&mut tcp, BROKER, &[0x17, 3, 3, 0, 20].repeat(5));
        tap.wait(1000);
        tap.ack(&mut tcp, CLIENT);
        assert_eq!(seen(&tap.packets).blind(), blind, "{port}");
    }
}

#[test]
fn what_a_userland_relay_passes_on_is_counted_once() {
    let ends = |client: &str, brokers: [&str; 2]| {
        [0, 1].map(|index| Tcp::between(&format!("{client}{index}"), brokers[index]))
    };
    let outer = Tap::of_a_move(ends("127.0.0.1:4000", ["127.0.0.1:9092", "127.0.0.1:9093"]), &BROKERS).packets;
    for relay in ["172.17.0.1:5000", "127.0.0.1:5000"] {
        let inner = Tap::of_a_move(ends(relay, ["10.0.0.1:9092", "10.0.0.2:9092"]), &BROKERS).packets;
        let both = outer.iter().zip(&inner).flat_map(|(outer, inner)| [outer.clone(), inner.clone()]);
        let seen = seen(&Vec::from_iter(both));
        assert_eq!(
            (seen.stalls(), seen.clients()),
            (vec![(600.0, "recovered")], vec!["payments on 127.0.0.1".to_owned()])
        );
        assert_eq!(seen.overview.summary.errors.values().sum::<u64>(), 1, "{relay}");
    }
}
