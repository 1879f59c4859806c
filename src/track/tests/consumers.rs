//! Fetch stalls.

use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use super::{blame, gist, phases};
use crate::event::Role;
use crate::frames;
use crate::sim::{Link, Sim, TOPIC};

/// Has a session on broker 1 for partitions 0 and 1, and an incremental fetch out since time 0.
fn consumer(sim: &Sim) -> [Link<'_>; 2] {
    let [mut old, new] = [1, 2].map(|broker| sim.connect("reader", broker));
    old.metadata(&[(1, 1), (1, 1)]);
    old.fetch(0, &[(0, 40), (1, 70)], &[]);
    old.fetched(&[(0, 0), (1, 0)]);
    sim.at(0);
    old.fetch(1, &[(0, 41)], &[]);
    [old, new]
}

#[test]
fn a_fenced_fetch_stalls_until_the_next_is_sent_and_long_polling_is_left_out() {
    let sim = Sim::new();
    let [mut old, mut new] = consumer(&sim);
    sim.at(300);
    old.fetched(&[(0, 74)]);
    old.fetch(2, &[], &[0]);
    sim.at(320);
    new.metadata(&[(2, 2), (1, 1)]);
    sim.at(420);
    new.fetch(0, &[(0, 41)], &[]);
    sim.at(800);
    old.fetched(&[]);
    sim.at(920);
    new.fetched(&[(0, 0)]);
    let stall = sim.stall();
    assert_eq!(
        (gist(&stall), stall.head.role, stall.head.error.as_deref()),
        ("120 leadership_error recovered retry exact".into(), Role::Fetch, Some("FENCED_LEADER_EPOCH"))
    );
    assert_eq!(
        (phases(&stall), blame(&stall), stall.baseline_ms, stall.overhead_ms),
        ([0.0, 0.0, 20.0, 100.0, 0.0], [0.0, 100.0, 20.0], None, None)
    );
}

#[test]
fn an_epoch_bump_without_a_move_is_the_clients_wait() {
    let sim = Sim::new();
    let [mut link, mut other] = consumer(&sim);
    link.fetched(&[(0, 74)]);
    sim.at(10);
    other.metadata(&[(1, 2), (1, 1)]);
    sim.at(110);
    link.fetch(2, &[(0, 41)], &[]);
    link.fetched(&[(0, 0)]);
    let stall = sim.stall();
    assert_eq!((phases(&stall), blame(&stall)), ([0.0, 0.0, 10.0, 100.0, 0.0], [0.0, 110.0, 0.0]));
}

#[test]
fn a_lost_connection_stalls_the_idle_partitions_that_only_the_session_lists() {
    let sim = Sim::new();
    let [old, mut new] = consumer(&sim);
    sim.at(200);
    old.broker_closes();
    sim.at(2200);
    new.fetch(0, &[(0, 41), (1, 70)], &[]);
    sim.at(2700);
    new.fetched(&[(0, 0), (1, 0)]);
    assert_eq!(sim.stalls().iter().map(gist).collect::<Vec<_>>(), ["2000 connection recovered retry exact"; 2]);
}

#[test]
fn an_omitted_partition_has_succeeded_unless_the_response_was_throttled() {
    let sim = Sim::new();
    let [mut link, _] = consumer(&sim);
    link.fetched(&[(1, 75)]);
    sim.at(100);
    link.fetch(2, &[], &[]);
    link.reply(&frames::fetched(TOPIC, &[], 0).with_throttle_time_ms(200));
    sim.at(300);
    link.fetch(3, &[], &[]);
    link.fetched(&[]);
    assert_eq!(gist(&sim.stall()), "300 leadership_error recovered retry exact");
}

#[test]
fn being_sent_on_to_a_follower_is_not_yet_progress_and_names_no_leader() {
    let sim = Sim::new();
    let ([mut old, mut leader], mut follower) = (consumer(&sim), sim.connect("reader", 3));
    old.fetched(&[(0, 6)]);
    leader.metadata(&[(2, 2), (1, 1)]);
    sim.at(100);
    leader.fetch(0, &[(0, 41)], &[]);
    let mut redirect = frames::fetched(TOPIC, &[(0, 0)], 0);
    redirect.responses[0].partitions[0].preferred_read_replica = 3.into();
    sim.at(110);
    leader.reply(&redirect);
    sim.at(150);
    follower.fetch(0, &[(0, 41)], &[]);
    follower.fetched(&[(0, 0)]);
    let stall = sim.stall();
    assert_eq!((phases(&stall), stall.to_broker.unwrap().0), ([0.0, 0.0, 0.0, 140.0, 10.0], 3));

    sim.dial(2, false);
    sim.wait(200);
    assert_eq!(sim.open(Role::Fetch), [0, 0], "a follower's reader does not miss the leader");
    assert_eq!(sim.tracker.cluster_snapshot(sim.now()).leader_changes[TOPIC], 1);
}

#[test]
fn after_a_rebalance_a_stall_is_an_upper_bound_or_abandoned() {
    for (keeps_partition, expected) in
        [(true, "3000 leadership_error recovered retry upper"), (false, "0 leadership_error abandoned retry lower")]
    {
        let sim = Sim::new();
        let [mut old, mut new] = consumer(&sim);
        old.fetched(&[(0, 74)]);
        new.metadata(&[(2, 2), (1, 1)]);
        new.send(5, &JoinGroupRequest::default());
        sim.at(3000);
        new.reply(&JoinGroupResponse::default());
        if keeps_partition {
            new.fetch(0, &[(0, 35)], &[]);
            new.fetched(&[(0, 0)]);
        }
        sim.at(70_000);
        assert_eq!(gist(&sim.stall()), expected);
    }
}

#[test]
fn a_hung_fetch_stalls_from_when_it_was_due() {
    let sim = Sim::new();
    let [hung, mut new] = consumer(&sim);
    sim.at(1400);
    assert_eq!(sim.open(Role::Fetch), [0, 0]);
    sim.at(30_000);
    assert_eq!(sim.open(Role::Fetch), [2, 0]);
    hung.client_closes();
    new.fetch(0, &[(0, 41), (1, 70)], &[]);
    new.fetched(&[(0, 0), (1, 0)]);
    assert_eq!(sim.stalls().iter().map(gist).collect::<Vec<_>>(), ["29500 connection recovered retry lower"; 2]);
}

#[test]
fn an_idle_consumer_that_polls_and_then_leaves_never_stalls() {
    let sim = Sim::new();
    let [mut link, _] = consumer(&sim);
    for epoch in 2..40 {
        sim.wait(500);
        link.fetched(&[]);
        link.fetch(epoch, &[], &[]);
    }
    link.client_closes();
    sim.at(100_000);
    assert_eq!(sim.stalls(), []);
}

#[test]
fn a_session_that_goes_on_over_a_new_connection_still_covers_its_idle_partitions() {
    let sim = Sim::new();
    let [mut old, _] = consumer(&sim);
    old.reply(&frames::fetched(TOPIC, &[(0, 0), (1, 0)], 100).with_session_id(7));
    sim.at(100);
    old.broker_closes();
    // Another process under the same id leaves a session of its own behind.
    let mut twin = sim.connect("reader", 1);
    twin.fetch(0, &[(2, 0)], &[]);
    twin.reply(&frames::fetched(TOPIC, &[(2, 0)], 100).with_session_id(8));
    twin.client_closes();
    sim.at(300);
    let mut again = sim.connect("reader", 1);
    again.send(17, &frames::fetch(TOPIC, 2, &[(0, 42)], &[]).with_session_id(7));
    again.fetched(&[(0, 0)]);
    assert_eq!(sim.stalls().iter().map(gist).collect::<Vec<_>>(), ["200 connection recovered retry estimate"; 2]);
}

/// An app that reads and writes through one client sends both on one connection.
#[test]
fn a_long_poll_is_not_overdue_because_a_write_behind_it_is() {
    for (answered_at, expected) in
        [(5000, vec![(Role::Produce, 5000.0)]), (8000, vec![(Role::Fetch, 3000.0), (Role::Produce, 8000.0)])]
    {
        let sim = Sim::new();
        let mut link = sim.connect("both", 1);
        link.metadata(&[(1, 1), (1, 1)]);
        sim.at(0);
        link.send(17, &frames::fetch(TOPIC, 0, &[(1, 70)], &[]).with_max_wait_ms(5000));
        link.produce(sim.batch());
        sim.at(4000);
        assert_eq!((sim.open(Role::Fetch), sim.open(Role::Produce)), ([0, 0], [0, 0]));
        sim.at(answered_at);
        link.fetched(&[(1, 0)]);
        link.answer(0);
        let stalls: Vec<_> = sim.stalls().iter().map(|stall| (stall.head.role, stall.duration_ms)).collect();
        assert_eq!(stalls, expected);
    }
}
