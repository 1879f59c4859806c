//! Waits on coordinators, logins and topics, each beside what only looks like one.

use kafka_protocol::messages::{ApiVersionsRequest, JoinGroupRequest};

use super::{blame, final_blames, gist};
use crate::diagnose::view::Health;
use crate::event::{FindingKind, Role, Stall};
use crate::frames;
use crate::sim::{GROUP, Link, Sim, TRANSACTION};

/// Its coordinator is broker 1, which has served it until time 0.
fn member(sim: &Sim) -> [Link<'_>; 2] {
    let [mut old, new] = [1, 2].map(|broker| sim.connect("c", broker));
    old.metadata(&[(1, 1)]);
    sim.at(0);
    old.heartbeat(0);
    [old, new]
}

fn on(stall: &Stall) -> String {
    format!("{} {} {}", stall.head.role, stall.head.resource.unwrap(), stall.head.name.as_ref().unwrap())
}

/// Party, reason, broker and milliseconds of each charge of the longest pause.
fn charges(sim: &Sim) -> Vec<String> {
    let pause = sim.overview().pauses.items.remove(0);
    pause
        .charges
        .iter()
        .map(|charge| {
            format!("{} {} {} {}", charge.party, charge.reason, charge.broker.map_or(-1, |id| id.0), charge.ms)
        })
        .collect()
}

#[test]
fn a_coordinator_that_is_named_and_refuses_is_charged() {
    let sim = Sim::new();
    let [mut old, mut new] = member(&sim);
    old.heartbeat(16);
    for _ in 0..60 {
        sim.wait(100);
        old.find(GROUP, 2);
        new.join(0, 16);
    }
    let summary = sim.overview().summary;
    assert!(
        summary.health == Health::Stalled
            && summary.basis.as_ref().unwrap().contains("the coordinator of group billing"),
        "{summary:?}"
    );
    sim.wait(100);
    new.join(3000, 0);
    let wait = sim.stall();
    assert_eq!(
        (on(&wait), gist(&wait)),
        ("fetch group billing".into(), "6100 coordinator recovered retry exact".into())
    );
    assert_eq!(charges(&sim), ["cluster coordinator 2 6000", "unknown recovery_unseen 2 100"]);
    assert_eq!(sim.overview().clients.items[0].stalled_ms, 6100.0);
}

#[test]
fn a_rebalance_is_no_wait_however_long_the_other_members_take() {
    let sim = Sim::new();
    let [mut link, _] = member(&sim);
    link.heartbeat(27);
    link.commit(27);
    link.join(0, 79);
    link.join(45_000, 0);
    link.heartbeat(0);
    assert!(sim.stalls().is_empty());
    assert_eq!((sim.errors(), sim.overview().summary.health), (0, Health::Calm));
}

#[test]
fn a_transaction_waits_on_a_frozen_coordinator() {
    let sim = Sim::new();
    let [mut old, mut new] = sim.producer("c");
    old.end_txn(0);
    old.send_end_txn();
    sim.at(20_000);
    let overview = sim.overview();
    assert_eq!((overview.summary.health, overview.pauses.items[0].duration_ms), (Health::Stalled, 20_000.0));
    assert_eq!(sim.tracker.client_snapshots(sim.now())[0].roles[0].paused_for.as_secs(), 20);
    sim.at(30_000);
    old.client_closes();
    for _ in 0..59 {
        sim.wait(100);
        new.find(TRANSACTION, -1);
    }
    sim.at(36_000);
    new.find(TRANSACTION, 2);
    new.end_txn(0);
    let wait = sim.stall();
    assert_eq!(
        (on(&wait), wait.duration_ms, blame(&wait)),
        ("produce transaction transfer".into(), 36_000.0, [5900.0, 0.0, 30_100.0])
    );
    assert_eq!(charges(&sim)[..2], ["unknown unclear -1 30000", "cluster coordinator 1 5900"]);
    sim.wait(7000);
    let paused = sim.paused(Role::Produce);
    assert_eq!((paused.durations.count(), paused.stalled_nanos as f64 / 1e6), (1, 36_000.0));
}

#[test]
fn a_consumer_that_is_blocked_on_a_dead_coordinator_is_not_blamed_for_fetching_late() {
    let sim = Sim::new();
    let [mut old, mut new] = member(&sim);
    old.metadata(&[(1, 2)]);
    old.fetch(0, &[(0, 40)], &[]);
    old.send_commit();
    old.broker_closes();
    sim.dial(1, false);
    new.metadata(&[(2, 3)]);
    for _ in 0..80 {
        sim.wait(100);
        new.find(GROUP, 1);
    }
    new.find(GROUP, 2);
    new.commit(0);
    new.read(&[(0, 40, 40)]);
    assert_eq!(final_blames(&sim), [[0.0, 0.0, 8000.0]]);
    assert!(charges(&sim).iter().all(|charge| charge.starts_with("unknown ")), "{:?}", charges(&sim));
    assert!(!sim.found(FindingKind::SlowRetry) && sim.found(FindingKind::CoordinatorWait));
}

#[test]
fn a_coordinator_that_dies_between_two_commits_is_waited_on_from_then() {
    let sim = Sim::new();
    let [old, mut new] = member(&sim);
    sim.at(20);
    old.broker_closes();
    sim.at(500);
    sim.dial(1, false);
    sim.at(3000);
    new.find(GROUP, 2);
    new.commit(0);
    assert_eq!(gist(&sim.stall()), "2980 connection recovered retry estimate");
}

#[test]
fn a_java_consumer_that_goes_on_reading_is_not_held_up_by_its_coordinator() {
    let sim = Sim::new();
    let [mut old, mut new] = member(&sim);
    new.introduce("apache-kafka-java");
    for offset in 0..50 {
        old.heartbeat(15);
        sim.wait(100);
        new.read(&[(0, offset, offset + 1)]);
    }
    old.heartbeat(0);
    assert!(sim.stalls().is_empty());
}

#[test]
fn concurrent_transactions_count_only_if_they_last() {
    for (tries, on_produce) in [(2, false), (2, true), (100, false), (100, true)] {
        let sim = Sim::new();
        let ([mut link, _], batch) = (sim.producer("c"), sim.batch());
        link.end_txn(0);
        for error in std::iter::repeat_n(51, tries).chain([0]) {
            if on_produce {
                link.produce(batch);
                link.answer(error);
            } else {
                link.end_txn(error);
            }
            sim.wait(20);
        }
        sim.wait(6000);
        let stalls: Vec<String> = sim.stalls().iter().map(gist).collect();
        assert_eq!(stalls, ["2000 coordinator recovered retry exact"][..tries / 100]);
    }
}

#[test]
fn beside_trouble_a_wait_for_the_last_transaction_counts_only_if_it_is_long_for_that_client() {
    for (tries, expected) in [(7, None), (30, Some("600 coordinator recovered retry exact"))] {
        let sim = Sim::new();
        let [mut old, mut new] = sim.producer("c");
        let mut commit = |tries| {
            for error in std::iter::repeat_n(51, tries).chain([0]) {
                old.end_txn(error);
                sim.wait(20);
            }
        };
        [0, 7, 7, 7].into_iter().for_each(&mut commit);
        sim.wait(6000);
        let batch = sim.batch();
        for error in [6, 0] {
            new.produce(batch);
            new.answer(error);
        }
        commit(tries);
        sim.wait(6000);
        let waits = Vec::from_iter(sim.stalls().iter().filter(|it| it.head.resource.is_some()).map(gist));
        assert_eq!(waits, Vec::from_iter(expected));
    }
}

#[test]
fn refused_logins_are_the_brokers_time_and_not_the_clients() {
    let sim = Sim::new();
    let ([mut old, _], batch) = (sim.producer("c"), sim.batch());
    old.produce(batch);
    old.answer(6);
    old.metadata(&[(2, 2)]);
    for _ in 0..6 {
        let mut new = sim.connect("c", 2);
        new.log_in(0);
        new.log_in(58);
        new.broker_closes();
        sim.wait(500);
    }
    let mut new = sim.connect("c", 2);
    new.log_in(0);
    new.succeed(batch, 10);
    let stalls = sim.stalls();
    assert_eq!(
        (on(&stalls[0]), stalls[0].duration_ms, blame(&stalls[1])),
        ("produce broker 2".into(), 3000.0, [2500.0, 0.0, 510.0])
    );
    assert!(charges(&sim)[0].starts_with("cluster refused 2 25"));
    sim.wait(2000);
    assert!(!sim.found(FindingKind::SlowRetry) && sim.found(FindingKind::LoginRefused));
}

#[test]
fn an_unanswered_handshake_holds_up_a_new_client_and_not_one_that_does_without_that_broker() {
    for under_way in [false, true] {
        let sim = Sim::new();
        let _links = under_way.then(|| sim.producer("c"));
        sim.at(0);
        let mut frozen = sim.connect("c", 3);
        frozen.send(3, &ApiVersionsRequest::default());
        sim.at(10_000);
        assert_eq!(sim.overview().summary.health, if under_way { Health::Trouble } else { Health::Stalled });
        frozen.client_closes();
        sim.connect("c", 1).metadata(&[(1, 1)]);
        assert_eq!(
            sim.stalls().iter().map(gist).collect::<Vec<_>>(),
            ["10000 connection recovered retry exact"][..usize::from(!under_way)]
        );
    }
}

#[test]
fn a_topic_that_stays_missing_is_waited_on_and_one_that_is_made_at_once_is_not() {
    for tries in [3, 40] {
        let sim = Sim::new();
        let mut link = sim.connect("c", 1);
        for _ in 0..tries {
            link.ask_by_name(&[]);
            sim.wait(100);
        }
        assert_eq!(sim.overview().summary.health, if tries == 3 { Health::Calm } else { Health::Stalled });
        link.ask_by_name(&[(1, 0)]);
        sim.wait(6000);
        let waits: Vec<String> = sim.stalls().iter().map(|wait| format!("{} {}", on(wait), wait.duration_ms)).collect();
        assert_eq!(waits, ["produce topic settlements 4000"][..tries / 40]);
        assert_eq!(
            sim.overview().incidents.items.iter().map(|incident| incident.kind).collect::<Vec<_>>(),
            [Some(FindingKind::TopicCreation)]
        );
    }
}

#[test]
fn a_tool_that_asks_once_for_a_missing_topic_waits_for_nothing() {
    let sim = Sim::new();
    let mut link = sim.connect("tool", 1);
    link.ask_by_name(&[]);
    sim.wait(30_000);
    link.ask_by_name(&[(1, 0)]);
    assert!(sim.stalls().is_empty());
}

#[test]
fn a_client_that_keeps_asking_about_a_leaderless_partition_is_not_calm_though_it_was_never_seen_using_it() {
    let sim = Sim::new();
    let mut link = sim.connect("c", 1);
    link.ask_by_name(&[(-1, 4)]);
    assert_eq!(sim.overview().summary.health, Health::Trouble);
    for _ in 0..3 {
        sim.wait(1000);
        link.ask_by_name(&[(-1, 4)]);
    }
    assert_eq!((sim.open(Role::Produce), sim.overview().summary.health), ([1, 0], Health::Stalled));
}

#[test]
fn a_cluster_that_is_slow_from_the_first_request_on_never_becomes_the_baseline() {
    for (ms, slow) in [(400, false), (2000, true)] {
        let sim = Sim::new();
        let mut link = sim.connect("c", 1);
        (0..20).for_each(|_| link.succeed(sim.batch(), ms));
        assert_eq!(sim.stalls().len(), if slow { 20 } else { 0 });
        assert_eq!(sim.overview().summary.health, if slow { Health::Trouble } else { Health::Calm });
    }
}

#[test]
fn a_join_is_waited_on_once_its_coordinator_is_no_longer_listed() {
    let sim = Sim::new();
    let [mut old, mut other] = member(&sim);
    old.send(9, &kafka_protocol::messages::JoinGroupRequest::default());
    sim.at(9000);
    assert_eq!(sim.open(Role::Fetch), [0, 0]);
    other.metadata_says(&crate::frames::metadata(&crate::sim::BROKERS[1..], crate::sim::TOPIC, &[(2, 1)]));
    sim.at(11_000);
    assert_eq!(sim.open(Role::Fetch), [1, 0]);
}

#[test]
fn a_group_is_not_forgotten_while_its_join_is_held() {
    let sim = Sim::new();
    let [mut old, mut new] = member(&sim);
    let join = JoinGroupRequest::default().with_group_id(frames::text(GROUP).into());
    old.send(9, &join.with_rebalance_timeout_ms(900_000));
    sim.at(700_000);
    old.broker_closes();
    sim.wait(2000);
    let basis = sim.overview().summary.basis.unwrap();
    assert!(basis.contains("the coordinator of group billing"), "{basis}");
    new.find(GROUP, 2);
    new.join(0, 0);
    let wait = sim.stall();
    assert_eq!((on(&wait), wait.duration_ms), ("fetch group billing".into(), 2000.0));
}
