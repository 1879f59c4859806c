//! Producer stalls that begin with a failed request.

use super::{blame, gist, phases};
use crate::event::{Body, Line, Origin, Role, SignKind};
use crate::frames::Records;
use crate::sim::Sim;

fn idempotent(batch: Records, producer: i64, sequence: i32) -> Records {
    Records { producer, epoch: 0, sequence, ..batch }
}

#[test]
fn a_stall_of_600_ms_has_550_ms_of_overhead() {
    let sim = Sim::new();
    let [mut old, mut new] = sim.producer("payments");
    let batch = Records { count: 12, ..idempotent(sim.batch(), 4012, 0) };
    old.produce(batch);
    sim.at(100);
    old.answer(6);
    sim.at(300);
    new.metadata(&[(2, 2)]);
    sim.at(500);
    new.succeed(batch, 100);

    sim.stall();
    let event = sim.events().into_iter().find(|event| matches!(event.body, Body::Stall(_))).unwrap();
    let line =
        serde_json::to_value(Line::new(&Origin { instance: "pay-7d9".into(), run_id: "8f2c41d0".into() }, &event))
            .unwrap();
    let expected = serde_json::json!({
        "v": 1, "type": "stall", "time": "2026-01-05T10:00:00.600Z", "instance": "pay-7d9", "run_id": "8f2c41d0", "stall_id": 1,
        "cluster_id": "main", "start": "2026-01-05T10:00:00.000Z", "client_id": "payments", "client_host": "127.0.0.1",
        "producer_id": 4012, "role": "produce", "topic": "settlements", "partition": 0, "from_broker": 1, "from_address": "b1:9092", "to_broker": 2,
        "cause": "leadership_error", "error": "NOT_LEADER_OR_FOLLOWER", "outcome": "recovered", "evidence": "retry", "bound": "exact",
        "failed_attempts": 1, "records_delayed": 12, "records_unacknowledged": 0, "unresolved_ms": null, "duration_ms": 600.0, "baseline_ms": 50.0, "overhead_ms": 550.0,
        "phases_ms": {"detect": 100.0, "no_leader": 0.0, "discover": 200.0, "backoff": 200.0, "retry": 100.0},
        "blame_ms": {"cluster": 0.0, "client": 200.0, "unknown": 400.0},
        "steps": [
            {"at_ms": 0.0, "step": "sent", "broker": 1}, {"at_ms": 100.0, "step": "refused", "broker": 1, "error": "NOT_LEADER_OR_FOLLOWER"},
            {"at_ms": 300.0, "step": "told_leader", "broker": 2}, {"at_ms": 500.0, "step": "sent", "broker": 2}, {"at_ms": 600.0, "step": "acknowledged", "broker": 2},
        ],
    });
    assert_eq!(line, expected);
}

#[test]
fn a_long_backoff_is_the_clients_fault() {
    let sim = Sim::new();
    let ([mut old, mut new], batch) = (sim.producer("c"), sim.batch());
    old.produce(batch);
    old.answer(6);
    sim.at(20);
    new.metadata(&[(2, 2)]);
    sim.at(2000);
    assert_eq!(sim.open(Role::Produce), [0, 1]);
    new.succeed(batch, 5);
    let stall = sim.stall();
    assert_eq!((phases(&stall), blame(&stall)), ([0.0, 0.0, 20.0, 1980.0, 5.0], [0.0, 1980.0, 25.0]));
    assert_eq!(sim.events().iter().filter(|event| matches!(event.body, Body::StallOpened(_))).count(), 1);
}

#[test]
fn the_cluster_is_blamed_only_while_it_was_seen_leaderless_and_the_client_once_anyone_knew_better() {
    let sim = Sim::new();
    let ([mut old, mut new], batch, mut neighbour) = (sim.producer("c"), sim.batch(), sim.connect("neighbour", 3));
    old.produce(batch);
    old.answer(6);
    for ms in [100, 1000] {
        sim.at(ms);
        new.metadata(&[(-1, 2)]);
    }
    sim.at(1200);
    neighbour.metadata(&[(2, 3)]);
    sim.at(3000);
    new.metadata(&[(2, 3)]);
    new.succeed(batch, 10);
    let stall = sim.stall();
    assert_eq!((phases(&stall), blame(&stall)), ([0.0, 2900.0, 100.0, 0.0, 10.0], [1000.0, 1800.0, 210.0]));
}

#[test]
fn pipelined_batches_are_one_stall_and_their_backlog_counts_as_delayed() {
    let sim = Sim::new();
    let [mut old, mut new] = sim.producer("c");
    let batches = [0, 1, 2].map(|index| Records { count: 10, ..idempotent(sim.batch(), 7, index * 10) });
    batches.into_iter().for_each(|batch| old.produce(batch));
    sim.at(10);
    old.refuse_with_hint(2, 2);
    old.refuse_with_hint(2, 2);
    sim.at(110);
    batches.into_iter().for_each(|batch| new.produce(batch));
    old.refuse_with_hint(2, 2);
    sim.at(120);
    (0..3).for_each(|_| new.answer(0));
    new.succeed(Records { count: 25, ..idempotent(sim.batch_from(15), 7, 30) }, 5);
    new.succeed(idempotent(sim.batch(), 7, 55), 5);
    let stall = sim.stall();
    assert_eq!(
        (gist(&stall), phases(&stall)),
        ("120 leadership_error recovered retry exact".into(), [10.0, 0.0, 0.0, 100.0, 10.0])
    );
    assert_eq!((stall.failed_attempts, stall.records_delayed, sim.errors()), (3, Some(55), 3));
}

#[test]
fn a_retry_is_tied_to_what_was_refused_by_more_than_one_field() {
    type Resend = fn(Records) -> Records;
    let cases: [(&str, Resend, &str, u64); 4] = [
        ("rebuilt and grown", |batch| Records { crc: 999, count: 40, ..batch }, "exact", 40),
        ("an epoch bump", |batch| Records { crc: 999, epoch: 1, sequence: 0, ..batch }, "exact", 1),
        ("a new producer id", |batch| Records { crc: 999, producer: 8, sequence: 0, ..batch }, "exact", 1),
        (
            "another record under the same sequence",
            |batch| Records { crc: 999, timestamp: batch.timestamp + 100, ..batch },
            "lower",
            2,
        ),
    ];
    for (case, resend, bound, records) in cases {
        let sim = Sim::new();
        let ([mut old, mut new], batch) = (sim.producer("c"), idempotent(sim.batch(), 7, 50));
        old.produce(batch);
        old.refuse_with_hint(2, 2);
        sim.at(100);
        new.succeed(resend(batch), 10);
        let stall = sim.stall();
        assert_eq!(
            (gist(&stall), stall.records_delayed),
            (format!("110 leadership_error recovered retry {bound}"), Some(records)),
            "{case}"
        );
    }
}

#[test]
fn a_leader_that_moves_twice_is_one_stall() {
    let sim = Sim::new();
    let ([mut first, mut second], mut third, batch) = (sim.producer("c"), sim.connect("c", 3), sim.batch());
    first.produce(batch);
    first.refuse_with_hint(2, 2);
    sim.at(100);
    second.produce(batch);
    sim.at(110);
    second.refuse_with_hint(3, 3);
    sim.at(310);
    third.succeed(batch, 10);
    let stall = sim.stall();
    assert_eq!((phases(&stall), blame(&stall)), ([0.0, 0.0, 0.0, 300.0, 20.0], [0.0, 200.0, 120.0]));
    assert_eq!((stall.head.from_broker.unwrap().0, stall.to_broker.unwrap().0, stall.failed_attempts), (1, 3, 2));
}

#[test]
fn a_new_leader_that_refuses_at_first_is_the_clusters_time() {
    let sim = Sim::new();
    let ([mut old, mut new], batch) = (sim.producer("c"), sim.batch());
    old.produce(batch);
    old.refuse_with_hint(2, 2);
    sim.at(100);
    new.produce(batch);
    sim.at(110);
    new.answer(6);
    new.metadata(&[(2, 2)]);
    sim.at(310);
    new.succeed(batch, 10);
    let stall = sim.stall();
    assert_eq!((phases(&stall), blame(&stall)), ([0.0, 200.0, 0.0, 100.0, 20.0], [110.0, 0.0, 210.0]));
}

#[test]
fn two_processes_under_one_id_are_kept_apart_by_producer_id_or_marked_an_estimate() {
    for (producers, expected) in [
        ([7, 8], &["100 leadership_error recovered retry exact", "900 leadership_error recovered retry exact"][..]),
        ([-1, -1], &["100 leadership_error recovered retry estimate"]),
    ] {
        let sim = Sim::new();
        let ([mut first, mut new], mut second) = (sim.producer("rdkafka"), sim.connect("rdkafka", 1));
        let batches = producers.map(|producer| idempotent(sim.batch_from(producer), producer, 0));
        second.produce(batches[1]);
        first.produce(batches[0]);
        first.refuse_with_hint(2, 2);
        second.refuse_with_hint(2, 2);
        sim.at(100);
        new.succeed(batches[0], 0);
        sim.at(900);
        new.succeed(batches[1], 0);
        assert_eq!(
            sim.stalls().iter().filter(|stall| stall.failed_attempts > 0).map(gist).collect::<Vec<_>>(),
            expected
        );
    }
}

#[test]
fn a_client_that_gives_up_is_timed_to_its_last_attempt() {
    for sends_something_else in [false, true] {
        let sim = Sim::new();
        let ([mut old, mut new], batch) = (sim.producer("c"), sim.batch());
        for ms in [0, 100, 300] {
            sim.at(ms);
            old.produce(batch);
            old.answer(6);
        }
        sim.at(30_000);
        if sends_something_else {
            new.succeed(sim.batch(), 50);
        }
        sim.at(61_000);
        assert_eq!(
            (gist(&sim.stall()), sim.open(Role::Produce)),
            ("300 leadership_error abandoned retry lower".into(), [0, 0])
        );
    }
}

#[test]
fn a_stall_outlives_its_expiry_while_the_partition_has_no_leader() {
    let sim = Sim::new();
    let ([mut old, mut new], batch) = (sim.producer("c"), sim.batch());
    old.produce(batch);
    old.answer(6);
    new.polls_until(200_000, &crate::frames::metadata(&crate::sim::BROKERS, crate::sim::TOPIC, &[(-1, 2)]));
    new.metadata(&[(2, 3)]);
    new.succeed(batch, 10);
    assert_eq!(gist(&sim.stall()), "200010 leadership_error recovered retry exact");
}

#[test]
fn a_fatal_error_fails_the_stall_and_alone_opens_none() {
    let sim = Sim::new();
    let ([mut old, mut new], batch) = (sim.producer("c"), sim.batch());
    old.produce(batch);
    old.answer(6);
    for _ in 0..2 {
        sim.wait(100);
        new.produce(batch);
        new.answer(29);
    }
    let stall = sim.stall();
    assert_eq!(
        (gist(&stall), stall.head.error.as_deref(), stall.overhead_ms),
        ("100 leadership_error failed retry exact".into(), Some("TOPIC_AUTHORIZATION_FAILED"), None)
    );
}

#[test]
fn one_pause_over_many_partitions_is_billed_once() {
    let sim = Sim::new();
    let [mut old, mut new] = sim.producer("c");
    let batches: Vec<_> = (0..100).map(|partition| (partition, sim.batch())).collect();
    old.produce_to(&batches);
    old.answer(6);
    for (ms, half) in [(400, &batches[..50]), (600, &batches[50..])] {
        sim.at(ms);
        new.produce_to(half);
        new.answer(0);
    }
    assert_eq!(sim.stalls().len(), 100);
    assert_eq!(sim.paused(Role::Produce).stalled_nanos, 600_000_000);
}

#[test]
fn a_stall_that_is_open_at_shutdown_is_written() {
    let sim = Sim::new();
    let [mut old, _] = sim.producer("c");
    old.produce(sim.batch());
    old.answer(6);
    sim.at(700);
    sim.tracker.finish(sim.now());
    assert_eq!(gist(&sim.stall()), "700 leadership_error open retry lower");
}

#[test]
fn a_batch_that_was_already_late_makes_the_figure_a_lower_bound() {
    let sim = Sim::new();
    let ([mut old, mut new], batch) = (sim.producer("c"), sim.batch_from(-40));
    old.produce(batch);
    old.refuse_with_hint(2, 2);
    new.succeed(batch, 100);
    assert_eq!(gist(&sim.stall()), "100 leadership_error recovered retry lower");
}

#[test]
fn offsets_that_go_backwards_are_a_sign() {
    let sim = Sim::new();
    let [mut link, _] = sim.producer("c");
    for offset in [500, 501, 90] {
        sim.wait(10);
        link.produce(sim.batch());
        let mut response = link.answer_with(0);
        response.responses[0].partition_responses[0].base_offset = offset;
        link.reply(&response);
    }
    assert_eq!(
        sim.signs(SignKind::OffsetRegression).iter().map(|sign| (sign.count, &sign.detail[..])).collect::<Vec<_>>(),
        [(1, "a batch was acknowledged at offset 90 after one at offset 501")]
    );
}

#[test]
fn a_slow_first_request_does_not_stay_the_baseline_of_a_client_that_is_never_calm() {
    let sim = Sim::new();
    let mut link = sim.connect("c", 1);
    link.succeed(sim.batch(), 400);
    for _ in 0..3 {
        let batch = sim.batch();
        link.produce(batch);
        link.answer(6);
        link.succeed(batch, 100);
        (0..5).for_each(|_| link.succeed(sim.batch(), 10));
    }
    assert_eq!(
        sim.stalls().iter().map(|stall| stall.overhead_ms).collect::<Vec<_>>(),
        [Some(0.0), Some(90.0), Some(90.0)]
    );
}

#[test]
fn a_second_copy_is_acknowledged_at_its_old_offset_and_that_is_no_loss() {
    // Each batch's offset, and whether it was begun only after offset 501 was acknowledged.
    let under_epoch = |epoch: i16, resent: &[(i64, bool)]| {
        let sim = Sim::new();
        let [mut link, _] = sim.producer("c");
        for (index, (offset, is_new)) in [(500, false), (501, false)].iter().chain(resent).enumerate() {
            sim.wait(10);
            link.produce(Records {
                producer: 7,
                epoch: if index < 2 { 0 } else { epoch },
                ..sim.batch_from(if *is_new { sim.ms() } else { 0 })
            });
            let mut response = link.answer_with(0);
            response.responses[0].partition_responses[0].base_offset = *offset;
            link.reply(&response);
        }
        sim.signs(SignKind::OffsetRegression).into_iter().map(|sign| sign.detail).collect::<Vec<_>>()
    };
    assert_eq!(under_epoch(1, &[(500, false)]), ["a batch was acknowledged at offset 500 after one at offset 501"]);
    let regressions = |resent: &[(i64, bool)]| under_epoch(0, resent);
    assert_eq!(regressions(&[(500, false), (501, false), (502, true)]), [""; 0]);
    assert_eq!(
        regressions(&[(90, false), (91, true), (92, true)]),
        ["a batch was acknowledged at offset 91 after one at offset 501"]
    );
    assert_eq!(
        regressions(&Vec::from_iter((90..99).map(|offset| (offset, false)))),
        ["a batch was acknowledged at offset 95 after one at offset 501"]
    );
}

#[test]
fn waiting_behind_overdue_requests_to_the_new_leader_is_not_the_clients_fault() {
    let sim = Sim::new();
    let ([mut old, mut new], batch) = (sim.producer("c"), sim.batch());
    new.produce_to(&[(1, sim.batch())]);
    old.produce(batch);
    old.refuse_with_hint(2, 2);
    sim.at(6000);
    new.answer(0);
    sim.at(6030);
    new.succeed(batch, 20);
    let stall = sim.stalls().into_iter().find(|stall| stall.head.partition == Some(0)).unwrap();
    assert_eq!(blame(&stall), [0.0, 0.0, 6050.0]);
}

#[test]
fn a_client_that_was_dialling_has_not_given_up_even_if_it_stamps_its_batch_anew() {
    for (dials, told) in
        [(true, "15550 connection recovered retry lower"), (false, "10000 connection abandoned retry lower")]
    {
        let sim = Sim::new();
        let [mut old, mut new] = sim.producer("c");
        old.produce(sim.batch());
        sim.at(10_000);
        old.client_closes();
        new.metadata_without(1, &[(2, 2)]);
        sim.at(15_100);
        if dials {
            sim.dial_times_out(1, 10_100);
        }
        sim.at(15_500);
        new.succeed(sim.batch(), 50);
        sim.wait(7000);
        assert_eq!(gist(&sim.stalls()[0]), told);
    }
}
