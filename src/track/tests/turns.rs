//! A frame that touches many stalls is worked through in turns, and comes to the same figures.

use super::{gist, phases};
use crate::event::Role;
use crate::frames::{self, Records};
use crate::sim::{Link, Sim, TOPIC};
use crate::track::{Read, Turn};

const PARTITIONS: i32 = 100;

fn each<T: Copy>(value: T) -> Vec<(i32, T)> {
    (0..PARTITIONS).map(|partition| (partition, value)).collect()
}

fn ended(sim: &Sim) -> Vec<(String, [f64; 5])> {
    sim.stalls().iter().map(|stall| (gist(stall), phases(stall))).collect()
}

/// Has sent a batch for every partition to broker 1 at time 0, in its third request. It is now 10.
fn producer(sim: &Sim) -> (Link<'_>, Vec<(i32, Records)>) {
    let mut link = sim.connect("wide", 1);
    link.metadata(&[(1, 1); PARTITIONS as usize]);
    link.produce_to(&each(sim.batch()));
    link.answer(0);
    sim.at(0);
    let batches = each(sim.batch());
    link.produce_to(&batches);
    sim.at(10);
    (link, batches)
}

fn refusal() -> Vec<u8> {
    frames::response(12, 3, &frames::with_hint(frames::produced(TOPIC, &each(6)), 2, 2, None))
}

fn retry(sim: &Sim, batches: &[(i32, Records)]) {
    sim.at(310);
    let mut link = sim.connect("wide", 2);
    link.produce_to(batches);
    sim.at(320);
    link.answer(0);
}

fn assert_all_recovered(sim: &Sim) {
    let each = ("320 leadership_error recovered retry exact".to_owned(), [10.0, 0.0, 0.0, 300.0, 10.0]);
    assert_eq!(ended(sim), vec![each; PARTITIONS as usize]);
}

#[test]
fn a_turn_opens_four_stalls_and_time_between_turns_is_in_no_figure() {
    let sim = Sim::new();
    let (mut link, batches) = producer(&sim);
    let (refusal, mut open) = (refusal(), Vec::new());
    let mut read = Read { skipped: 0, bytes: &refusal, at: sim.now() };
    while link.connection.brokers_turn(&mut read) == Turn::MoreToDo {
        open.push(sim.open(Role::Produce)[1]);
        sim.wait(10);
    }
    assert_eq!(open, Vec::from_iter((4..=100).step_by(4).chain([100])));
    retry(&sim, &batches);
    assert_all_recovered(&sim);
}

#[test]
fn a_connection_that_closes_between_turns_loses_no_refusal() {
    let sim = Sim::new();
    let (mut link, batches) = producer(&sim);
    assert_eq!(
        link.connection.brokers_turn(&mut Read { skipped: 0, bytes: &refusal(), at: sim.now() }),
        Turn::MoreToDo
    );
    link.client_closes();
    assert_eq!(sim.open(Role::Produce), [0, 100]);
    retry(&sim, &batches);
    assert_all_recovered(&sim);
}

#[test]
fn the_other_direction_waits_for_the_frame_that_came_first() {
    let sim = Sim::new();
    let (mut link, batches) = producer(&sim);
    let refusal = refusal();
    let mut read = Read { skipped: 0, bytes: &refusal, at: sim.now() };
    assert_eq!(link.connection.brokers_turn(&mut read), Turn::MoreToDo);
    sim.at(20);
    link.produce_to(&batches);
    assert_eq!(link.connection.brokers_turn(&mut read), Turn::Last);
    sim.at(30);
    link.connection.broker_sent(0, &frames::response(12, 4, &frames::produced(TOPIC, &each(0))), sim.now());
    assert_eq!(sim.tracker.client_snapshots(sim.now()).iter().map(|client| client.retries).sum::<u64>(), 1);
    let stalls = sim.stalls();
    assert_eq!(stalls.len(), 100);
    assert!(stalls.iter().all(|stall| (stall.duration_ms, stall.phases_ms.retry) == (30.0, 10.0)), "{stalls:#?}");
}

#[test]
fn a_consumer_recovers_on_the_partitions_that_a_response_lists_and_on_those_it_leaves_out() {
    let sim = Sim::new();
    let mut link = sim.connect("reader", 1);
    link.metadata(&[(1, 1); PARTITIONS as usize]);
    link.fetch(0, &each(40), &[]);
    link.fetched(&each(0));
    sim.at(0);
    link.fetch(1, &[], &[]);
    link.fetched(&each(74));
    assert_eq!(sim.open(Role::Fetch), [0, 100]);
    link.metadata(&[(1, 2); PARTITIONS as usize]);
    sim.at(120);
    link.fetch(2, &each(40), &[]);
    sim.at(200);
    link.fetched(&each(0)[..50]);
    let gists = Vec::from_iter(sim.stalls().iter().map(gist));
    assert_eq!(gists, ["120 leadership_error recovered retry exact"; 100]);
}
