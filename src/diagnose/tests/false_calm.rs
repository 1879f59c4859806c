//! Ways in which an app waits though no request of its fails, or though its start was not seen. Each stands beside what
//! looks like it.

use kafka_protocol::messages::*;

use crate::diagnose::PauseKind;
use crate::diagnose::view::{Health, Overview};
use crate::event::FindingKind;
use crate::frames::{self, text};
use crate::sim::{BROKERS, GROUP, Link, Sim, TOPIC, TRANSACTION};

/// Each pause's length and reasons, the longest first.
fn pauses(overview: &Overview) -> Vec<(f64, Vec<&'static str>)> {
    let pauses = overview.pauses.items.iter();
    pauses
        .map(|pause| (pause.duration_ms, pause.charges.iter().map(|charge| charge.reason.label()).collect()))
        .collect()
}

fn faults(overview: &Overview) -> Vec<(&'static str, Option<i32>)> {
    overview.faults.items.iter().map(|fault| (fault.kind.label(), fault.broker.map(|id| id.0))).collect()
}

fn after(sim: &Sim) -> Overview {
    super::overview(sim)
}

/// It has read a fresh record from broker 1 each 100 ms until time 0, and is at offset 20.
fn reader(sim: &Sim) -> [Link<'_>; 2] {
    let [mut first, second] = [1, 2].map(|broker| sim.connect("reader", broker));
    first.metadata(&[(1, 1)]);
    sim.at(-2000);
    for offset in 0..20 {
        first.fetch(0, &[(0, offset)], &[]);
        sim.wait(100);
        first.deliver(Some(sim.ms()), offset + 1);
    }
    [first, second]
}

fn polls_in_vain(sim: &Sim, link: &mut Link<'_>, until: i64) {
    while sim.ms() < until {
        link.fetch(0, &[(0, 20)], &[]);
        sim.wait(500);
        link.deliver(None, 20);
    }
}

#[test]
fn a_consumer_on_a_broker_that_was_cut_off_has_waited_as_long_as_its_records() {
    let left_after_41_s = |made: Option<i64>, is_refused: bool| {
        let sim = Sim::new();
        let [mut old, mut new] = reader(&sim);
        polls_in_vain(&sim, &mut old, 41_000);
        if is_refused {
            old.fetch(0, &[(0, 20)], &[]);
            old.fetched(&[(0, 74)]);
        }
        new.metadata(&[(2, 2)]);
        new.fetch(0, &[(0, 20)], &[]);
        new.deliver(made, 400);
        after(&sim)
    };
    for is_refused in [true, false] {
        let overview = left_after_41_s(Some(100), is_refused);
        assert_eq!(pauses(&overview), [(40_900.0, vec!["stale_leader"])]);
        assert_eq!(faults(&overview), [("broker_isolated", Some(1))]);
        for caught_up in [None, Some(41_000)] {
            let overview = left_after_41_s(caught_up, is_refused);
            assert!(overview.pauses.items.iter().all(|pause| pause.duration_ms == 0.0), "{:#?}", overview.pauses);
            assert!(faults(&overview).iter().all(|(kind, _)| *kind == "leader_move"), "{:#?}", overview.faults);
        }
    }
}

#[test]
fn old_records_are_no_wait_of_a_consumer_that_was_not_asking_or_whose_producer_was_late() {
    let sim = Sim::new();
    let [mut old, mut new] = reader(&sim);
    polls_in_vain(&sim, &mut old, 20_000);
    old.fetch(0, &[(0, 20)], &[]);
    sim.wait(200);
    old.deliver(Some(100), 21);
    old.fetch(0, &[(0, 21)], &[]);
    old.deliver(Some(sim.ms()), 22);
    sim.wait(30_000);
    new.metadata(&[(2, 2)]);
    new.fetch(0, &[(0, 22)], &[]);
    new.deliver(Some(21_000), 400);
    assert_eq!(pauses(&after(&sim)), []);
}

#[test]
fn an_answer_that_is_slow_on_its_way_costs_its_records_their_age() {
    for (answered_after, made, paused) in [(1200, 100, vec![1100.0]), (3000, 100, vec![2900.0]), (1200, 1150, vec![])] {
        let sim = Sim::new();
        let [mut link, _] = reader(&sim);
        link.fetch(0, &[(0, 20)], &[]);
        sim.wait(answered_after);
        link.deliver(Some(made), 21);
        assert_eq!(Vec::from_iter(pauses(&after(&sim)).into_iter().map(|(length, _)| length)), paused);
    }
}

#[test]
fn a_consumer_whose_acls_are_gone_is_paused_for_authorization() {
    let refused_until = |until: i64| {
        let sim = Sim::new();
        let mut links = reader(&sim);
        while sim.ms() < until {
            for (partition, link) in (0..).zip(&mut links) {
                link.fetch(0, &[(partition, 20)], &[]);
                link.fetched(&[(partition, 29)]);
            }
            sim.wait(50);
        }
        sim.overview()
    };
    let overview = refused_until(20_000);
    assert_eq!((overview.summary.health, pauses(&overview)[0].0), (Health::Stalled, 20_000.0));
    assert_eq!(faults(&overview), [("broker_refusing", None)]);
    assert!(overview.summary.verdict.contains("authorization"), "{}", overview.summary.verdict);
    assert!(overview.summary.next_step.unwrap().contains("ACLs"));
    assert_eq!(refused_until(1).summary.health, Health::Calm);
}

#[test]
fn a_long_rebalance_is_a_pause_with_no_broker_in_it() {
    let joined_after = |ms: i64, goes_on_reading: bool| {
        let sim = Sim::new();
        let [mut leader, mut coordinator] = reader(&sim);
        coordinator.heartbeat(0);
        let join = JoinGroupRequest::default().with_group_id(GroupId(text(GROUP))).with_rebalance_timeout_ms(300_000);
        coordinator.send(9, &join);
        if goes_on_reading {
            polls_in_vain(&sim, &mut leader, ms);
        }
        sim.at(ms);
        let health = sim.overview().summary.health;
        coordinator.reply(&JoinGroupResponse::default());
        coordinator.sync();
        (health, after(&sim))
    };
    let (health, overview) = joined_after(70_000, false);
    assert_eq!(
        (health, pauses(&overview), faults(&overview)),
        (Health::Stalled, vec![(70_000.0, vec!["rebalance"])], vec![])
    );
    assert_eq!(
        Vec::from_iter(overview.findings.items.iter().map(|it| (it.kind, it.broker))),
        [(FindingKind::LongRebalance, None)]
    );
    for (health, overview) in [joined_after(3000, false), joined_after(70_000, true)] {
        assert_eq!((health, pauses(&overview)), (Health::Calm, vec![]));
    }
}

#[test]
fn an_open_transaction_holds_only_a_consumer_of_committed_records_and_only_if_it_lasts() {
    let open_for = |ms: i64, isolation_level: i8| {
        let sim = Sim::new();
        let [mut link, _] = reader(&sim);
        while sim.ms() < ms {
            link.send(17, &frames::fetch(TOPIC, 0, &[(0, 20)], &[]).with_isolation_level(isolation_level));
            sim.wait(500);
            let mut answer = frames::fetched(TOPIC, &[(0, 0)], 0);
            let entry = &mut answer.responses[0].partitions[0];
            (entry.last_stable_offset, entry.high_watermark) = (20, 20 + sim.ms());
            link.reply(&answer);
        }
        sim.overview()
    };
    let overview = open_for(20_000, 1);
    assert_eq!(pauses(&overview), [(19_300.0, vec!["open_transaction"])]);
    assert_eq!(overview.summary.verdict, "reader has been paused for 19.3 s, held by a producer's open transaction.");
    assert_eq!([open_for(3000, 1), open_for(20_000, 0)].map(|overview| overview.summary.health), [Health::Calm; 2]);
}

#[test]
fn a_consumer_that_ignores_a_redirect_is_stuck() {
    for follows in [false, true] {
        let sim = Sim::new();
        let [mut leader, mut follower] = reader(&sim);
        let mut redirect = frames::fetched(TOPIC, &[(0, 0)], 0);
        let entry = &mut redirect.responses[0].partitions[0];
        (entry.preferred_read_replica, entry.high_watermark) = (2.into(), 500);
        for offset in 20..85 {
            if follows && offset > 20 {
                follower.read(&[(0, offset, 500)]);
            } else {
                leader.fetch(0, &[(0, 20)], &[]);
                leader.reply(&redirect);
            }
            sim.wait(100);
        }
        assert_eq!(sim.found(FindingKind::StuckConsumer), !follows);
    }
}

#[test]
fn a_consumer_that_stops_polling_and_leaves_has_paused_by_itself() {
    let leaves = |at: i64, end: i64| {
        let sim = Sim::new();
        let [mut leader, mut coordinator] = reader(&sim);
        leader.fetch(0, &[(0, 20)], &[]);
        leader.deliver((end > 20).then_some(0), end);
        while sim.ms() < at {
            coordinator.heartbeat(0);
            sim.wait(1000);
        }
        coordinator.leave();
        after(&sim)
    };
    let overview = leaves(30_000, 900);
    assert_eq!(pauses(&overview), [(30_000.0, vec!["not_polling"])]);
    assert_eq!(overview.clients.items[0].blame_ms.client, 30_000.0);
    assert_eq!([leaves(1000, 900), leaves(30_000, 20)].map(|overview| overview.pauses.total), [0, 0]);
}

#[test]
fn records_that_retention_took_before_they_were_read_are_counted() {
    let (evidence, _) = super::raised_only_by_the_real_thing(FindingKind::RecordsSkipped, |sim, is_out_of_range| {
        let [mut link, _] = reader(sim);
        link.fetch(0, &[(0, 100)], &[]);
        link.fetched(&[(0, if is_out_of_range { 1 } else { 0 })]);
        link.read(&[(0, 500_000, 500_000)]);
    });
    assert!(evidence.ends_with("so it skipped 499900 records."), "{evidence}");
}

#[test]
fn a_proxy_that_starts_in_an_outage_shows_the_wait_and_keeps_it() {
    let sim = Sim::new();
    let mut other = sim.connect("payments", 2);
    sim.dial(1, false);
    let write = |link: &mut Link<'_>, partition: i32, made: i64| {
        link.produce_to(&[(partition, sim.batch_from(made))]);
        link.answer(0);
    };
    while sim.ms() < 30_000 {
        other.ask_by_name(&[(1, 1), (2, 1)]);
        write(&mut other, 1, sim.ms());
        sim.wait(1000);
    }
    assert_eq!(sim.overview().summary.health, Health::Stalled);
    other.metadata_without(1, &[(2, 2), (2, 1)]);
    write(&mut other, 0, -7000);
    assert_eq!(pauses(&after(&sim))[0].0, 37_000.0);
}

#[test]
fn an_app_that_starts_in_an_outage_has_a_pause_unless_its_timestamps_are_not_its_own() {
    for (lag, paused) in [(0, vec![12_000.0]), (60_000, vec![])] {
        let sim = Sim::new();
        sim.at(0);
        let mut other = sim.connect("payments", 2);
        other.ask_by_name(&[(1, 1)]);
        sim.at(12_000);
        other.metadata_without(1, &[(2, 2)]);
        other.succeed(sim.batch_from(-lag), 0);
        for _ in 0..5 {
            sim.wait(1000);
            other.succeed(sim.batch_from(sim.ms() - lag), 0);
        }
        assert_eq!(Vec::from_iter(pauses(&after(&sim)).into_iter().map(|(length, _)| length)), paused);
    }
}

#[test]
fn a_backlog_behind_prompt_answers_is_a_slowdown() {
    let sends_each = |gap: i64| {
        let sim = Sim::new();
        let [mut link, _] = sim.producer("payments");
        while sim.ms() < 10_000 {
            // It gets through half as many records as are made.
            link.succeed(sim.batch_from(sim.ms() / 2), 20);
            sim.wait(gap);
        }
        after(&sim)
    };
    let overview = sends_each(0);
    let pause = &overview.pauses.items[0];
    assert_eq!((pause.duration_ms, pause.kind, pause.longest_wait_ms), (8000.0, PauseKind::Slowdown, 5010.0));
    assert_eq!(faults(&overview), []);
    assert_eq!(pauses(&sends_each(80)), [], "it has time to spare, so those are the times of events");
}

#[test]
fn a_handshake_that_hangs_at_the_coordinator_is_a_wait_and_one_elsewhere_is_not() {
    for (greeted, paused) in [(3, vec![8000.0]), (2, vec![])] {
        let sim = Sim::new();
        let [mut leader, mut coordinator] = sim.producer("payments");
        coordinator.end_txn(0);
        leader.metadata(&[(1, 1)]);
        let mut frozen = sim.connect("payments", greeted);
        leader.find(TRANSACTION, 3);
        frozen.send(3, &ApiVersionsRequest::default());
        sim.at(8000);
        leader.find(TRANSACTION, 2);
        coordinator.end_txn(0);
        assert_eq!(Vec::from_iter(pauses(&after(&sim)).into_iter().map(|(length, _)| length)), paused);
    }
}

#[test]
fn a_wait_for_a_dead_coordinator_ends_with_whatever_its_successor_answers() {
    let share = |link: &mut Link<'_>| {
        link.send(1, &ShareGroupHeartbeatRequest::default().with_group_id(GroupId(text(GROUP))));
        link.reply(&ShareGroupHeartbeatResponse::default());
    };
    let admin = |link: &mut Link<'_>| {
        link.send(5, &DescribeGroupsRequest::default());
        link.reply(&DescribeGroupsResponse::default());
    };
    let never_calls = |_: &mut Link<'_>| {};
    type Call<'a> = &'a dyn Fn(&mut Link<'_>);
    for (call, paused) in [(&share as Call<'_>, vec![9000.0]), (&admin, vec![9000.0]), (&never_calls, vec![])] {
        let sim = Sim::new();
        let mut link = sim.connect("tool", 2);
        link.metadata_says(&frames::metadata(&BROKERS, TOPIC, &[(2, 1)]));
        sim.at(0);
        sim.dial(1, false);
        while sim.ms() < 9000 {
            link.find(GROUP, 1);
            sim.wait(1000);
        }
        link.find(GROUP, 2);
        call(&mut link);
        let overview = after(&sim);
        assert_eq!(Vec::from_iter(pauses(&overview).into_iter().map(|(length, _)| length)), paused);
        assert_eq!(overview.summary.open_stalls, 0);
    }
}
