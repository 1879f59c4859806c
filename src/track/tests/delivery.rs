//! Which records a pause put at risk, and what the gate on lost records makes of that.

use crate::diagnose::view::Delivery;
use crate::event::{Body, FindingKind, WireSettings};
use crate::frames::{self, Records};
use crate::report::Gates;
use crate::sim::{BROKERS, Link, Sim, TOPIC};

fn delivery(sim: &Sim) -> Delivery {
    sim.wait(2000);
    sim.overview().clients.items.remove(0).delivery
}

/// How `report --max-unacknowledged 0` exits.
fn gate(sim: &Sim) -> u8 {
    let (gates, overview) = (Gates { max_unacknowledged: Some(0), ..Gates::default() }, sim.overview());
    match (gates.exceeded(&overview).first(), gates.cannot_rule_out_loss(&overview)) {
        (Some(_), _) => 1,
        (None, Some(_)) => 2,
        (None, None) => 0,
    }
}

/// Broker 1 dies at 0 with nothing out, and has a successor after 9 s.
fn crash<'a>(sim: &'a Sim, software: &str, [old, mut new]: [Link<'a>; 2]) -> Link<'a> {
    new.introduce(software);
    old.broker_closes();
    sim.dial(1, false);
    new.polls_until(9000, &frames::metadata(&BROKERS, TOPIC, &[(1, 1), (1, 1)]));
    new.metadata(&[(2, 2), (2, 2)]);
    new
}

#[test]
fn records_that_expire_unsent_fail_the_gate_and_those_that_wait_pass_it() {
    for (oldest, dropped, exit) in [(6000, true, 1), (50, false, 0)] {
        let sim = Sim::new();
        crash(&sim, "librdkafka", sim.producer("c")).succeed(sim.batch_from(oldest), 5);
        let delivery = delivery(&sim);
        assert_eq!((delivery.records_maybe_dropped, gate(&sim)), (Some(dropped), exit));
        assert_eq!(sim.found(FindingKind::RecordsGivenUp), dropped);
        assert_eq!(delivery.uncounted.is_some_and(|why| why.contains("from the first 6.0 s")), dropped);
    }
}

#[test]
fn a_pause_just_longer_than_a_records_life_does_not_pass() {
    for (oldest, exit) in [(280, 2), (20, 0)] {
        let sim = Sim::new();
        let [mut old, new] = sim.producer("c");
        for _ in 0..30 {
            sim.wait(9);
            old.succeed(sim.batch(), 1);
        }
        let ms = sim.ms();
        crash(&sim, "librdkafka", [old, new]).succeed(sim.batch_from(ms + oldest), 5);
        sim.wait(2000);
        assert_eq!(gate(&sim), exit);
    }
}

#[test]
fn nor_does_one_in_which_the_producer_leaves() {
    let sim = Sim::new();
    crash(&sim, "librdkafka", sim.producer("c")).client_closes();
    sim.wait(60_000);
    assert_eq!(gate(&sim), 2);
}

#[test]
fn nor_does_an_election_under_acks_1() {
    for (leader, exit) in [(2, 2), (1, 0)] {
        let sim = Sim::new();
        let ([mut old, mut new], batch) = (sim.producer("c"), sim.batch());
        (old.acks, new.acks) = (1, 1);
        old.produce(batch);
        old.refuse_with_hint(leader, 2);
        sim.wait(100);
        if leader == 1 { old } else { new }.succeed(batch, 5);
        sim.wait(6000);
        assert_eq!(gate(&sim), exit);
    }
}

#[test]
fn an_app_that_waits_for_each_record_has_dropped_none() {
    let sim = Sim::new();
    let [mut old, new] = sim.producer("c");
    for _ in 0..6 {
        old.produce_to(&[(0, sim.batch()), (1, sim.batch())]);
        old.answer(0);
        sim.wait(100);
    }
    let blocked_on = sim.batch();
    let mut new = crash(&sim, "apache-kafka-java", [old, new]);
    new.succeed(blocked_on, 5);
    new.produce_to(&[(1, sim.batch())]);
    new.answer(0);
    assert_eq!((delivery(&sim).records_maybe_dropped, gate(&sim)), (Some(false), 0));
}

#[test]
fn batches_that_are_sent_again_in_another_order_are_not_given_up() {
    let sim = Sim::new();
    let [mut old, mut new] = sim.producer("c");
    new.introduce("apache-kafka-java");
    let batches = [0, 300, 600].map(|ms| {
        sim.at(ms);
        let batch = sim.batch();
        old.produce(batch);
        batch
    });
    sim.at(30_000);
    old.client_closes();
    batches.into_iter().rev().for_each(|batch| new.succeed(batch, 5));
    assert_eq!((delivery(&sim).records_maybe_dropped, gate(&sim)), (Some(false), 0));
}

#[test]
fn where_timestamps_cannot_tell_the_gate_proves_nothing() {
    // One stamps a batch when it sends it, and the other gives each record the time of its event.
    for (software, lag) in [("sarama", 0), ("apache-kafka-java", 3_600_000)] {
        let sim = Sim::new();
        let links = sim.producer_of("c", |ms| sim.batch_from(ms - lag));
        crash(&sim, software, links).succeed(sim.batch_from(9000 - lag), 5);
        assert_eq!((delivery(&sim).records_maybe_dropped, gate(&sim)), (None, 2), "{software}");
        assert!(!sim.found(FindingKind::RecordsGivenUp));
    }
}

#[test]
fn nor_does_it_if_a_steady_producer_never_writes_again() {
    let sim = Sim::new();
    let _link = crash(&sim, "librdkafka", sim.producer("c"));
    assert_eq!(gate(&sim), 2);
    sim.wait(6000);
    assert_eq!((delivery(&sim).records_maybe_dropped, gate(&sim)), (None, 2));
}

#[test]
fn a_pause_that_no_library_drops_a_record_in_passes_whatever_the_timestamps() {
    let sim = Sim::new();
    let [mut old, mut new] = sim.producer("c");
    new.introduce("sarama");
    old.produce(sim.batch());
    old.refuse_with_hint(2, 2);
    sim.wait(110);
    new.succeed(sim.batch(), 5);
    assert_eq!((delivery(&sim).records_maybe_dropped, gate(&sim)), (Some(false), 0));
}

#[test]
fn a_batch_may_be_written_twice_only_if_its_first_copy_may_have_been_and_it_has_no_producer_id() {
    let unanswered = |link: Link<'_>| link.client_closes();
    let refused = |mut link: Link<'_>| link.answer(6);
    let refused_once_appended = |mut link: Link<'_>| {
        let mut answer = link.answer_with(6);
        answer.responses[0].partition_responses[0].base_offset = 40;
        link.reply(&answer);
    };
    type Fate = fn(Link<'_>);
    let cases: [(Fate, _, _, _); 5] = [
        (unanswered, -1, 0, 6),
        (unanswered, 7, 0, 0),
        (unanswered, -1, 1000, 0),
        (refused, -1, 0, 0),
        (refused_once_appended, -1, 0, 6),
    ];
    for (fate, producer, next_begun, twice) in cases {
        let sim = Sim::new();
        let ([mut old, mut new], batch) = (sim.producer("c"), Records { count: 6, producer, ..sim.batch() });
        new.introduce("librdkafka");
        old.produce(batch);
        sim.wait(2000);
        fate(old);
        new.succeed(Records { timestamp: batch.timestamp + next_begun, ..batch }, 5);
        assert_eq!(delivery(&sim).records_maybe_twice, Some(twice));
    }
}

#[test]
fn a_producer_that_starts_its_numbering_afresh_can_write_a_batch_twice_too() {
    let sim = Sim::new();
    let ([mut old, mut new], batch) = (sim.producer("c"), Records { count: 6, producer: 7, epoch: 0, ..sim.batch() });
    old.produce(batch);
    sim.wait(2000);
    old.client_closes();
    new.succeed(Records { epoch: 1, ..batch }, 5);
    assert_eq!(delivery(&sim).records_maybe_twice, Some(6));
}

#[test]
fn the_weakest_settings_of_the_last_minute_stand_for_a_client() {
    let sim = Sim::new();
    let told = || {
        sim.wait(5000);
        let mut clients = sim
            .events()
            .into_iter()
            .filter_map(|event| if let Body::Client(seen) = event.body { Some(seen) } else { None });
        let WireSettings { acks, idempotent, weak_ack_topics, .. } = clients.next_back().unwrap().settings;
        (acks, idempotent, weak_ack_topics.len())
    };
    let (mut link, safely) = (sim.connect("c", 1), || Records { producer: 7, ..sim.batch() });
    link.acks = 1;
    link.succeed(sim.batch(), 1);
    link.acks = -1;
    link.succeed(safely(), 1);
    assert_eq!(told(), (Some(1), Some(false), 1));
    sim.wait(60_000);
    assert_eq!(told(), (Some(1), Some(false), 0), "it has stopped, and nothing newer is known");
    link.succeed(safely(), 1);
    assert_eq!(told(), (Some(-1), Some(true), 0));
}

#[test]
fn a_newer_batch_that_went_to_the_new_leader_before_the_refusal_came_gives_nothing_up() {
    let sim = Sim::new();
    let [mut old, mut new] = sim.producer("c");
    new.introduce("apache-kafka-java");
    old.produce(sim.batch());
    sim.at(100);
    new.metadata(&[(2, 2)]);
    new.produce(sim.batch());
    old.answer(6);
    sim.at(200);
    new.answer(0);
    sim.wait(1000);
    assert_eq!(sim.stall().records_unacknowledged, Some(0));
}
