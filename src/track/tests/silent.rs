//! Producer stalls with no error code, and silences that are no stalls.

use super::{blame, gist, phases};
use crate::event::{Body, Role, SignKind};
use crate::frames::{self, Records};
use crate::sim::{Link, Sim, TOPIC};

/// Broker 1 dies at time 0 with nothing in flight, and is still named leader at 1 s. At 2 s the
/// client is told of broker 2.
fn crash<'a>(sim: &'a Sim, [dead, mut new]: [Link<'a>; 2]) -> Link<'a> {
    dead.broker_closes();
    sim.at(50);
    sim.dial(1, false);
    for ms in [100, 1000] {
        sim.at(ms);
        new.metadata(&[(1, 1)]);
    }
    assert_eq!(sim.open(Role::Produce), [1, 0]);
    sim.at(2000);
    new.metadata_without(1, &[(2, 2)]);
    sim.at(2100);
    new
}

#[test]
fn a_dropped_request_is_a_stall_and_no_error() {
    let sim = Sim::new();
    let ([mut old, mut new], batch) = (sim.producer("c"), sim.batch());
    old.produce(batch);
    old.broker_closes();
    sim.at(2000);
    new.succeed(batch, 0);
    let stall = sim.stall();
    assert_eq!(
        (gist(&stall), blame(&stall), stall.head.error, sim.errors()),
        ("2000 connection recovered retry exact".into(), [0.0, 0.0, 2000.0], None, 0)
    );
}

#[test]
fn a_request_that_is_cut_off_or_sent_after_the_close_is_lost_too() {
    for cut_off in [true, false] {
        let sim = Sim::new();
        let ([mut old, mut new], batch) = (sim.producer("c"), Records { size: 5000, ..sim.batch() });
        if cut_off {
            old.connection.client_sent(
                0,
                &frames::request(12, 99, "c", &frames::produce(TOPIC, -1, &[(0, batch)]))[..1000],
                sim.now(),
            );
        }
        old.connection.broker_closed(sim.now());
        if !cut_off {
            old.produce(batch);
        }
        sim.at(300);
        new.succeed(batch, 0);
        assert_eq!(gist(&sim.stall()), "300 connection recovered retry exact");
    }
}

#[test]
fn an_old_batch_after_a_crash_confirms_the_suspicion() {
    let sim = Sim::new();
    crash(&sim, sim.producer("c")).succeed(Records { count: 20, ..sim.batch_from(20) }, 50);
    let stall = sim.stall();
    assert_eq!(gist(&stall), "2130 connection recovered batch_age estimate");
    assert_eq!(phases(&stall), [0.0, 1900.0, 80.0, 100.0, 50.0]);
    assert_eq!((stall.records_delayed, stall.overhead_ms, stall.failed_attempts), (Some(20), Some(2080.0), 0));
}

#[test]
fn a_batch_from_before_the_crash_is_billed_only_from_the_crash() {
    let sim = Sim::new();
    crash(&sim, sim.producer("c")).succeed(sim.batch_from(-30), 50);
    assert_eq!(gist(&sim.stall()), "2150 connection recovered batch_age lower");
}

#[test]
fn a_fresh_batch_after_a_crash_dismisses_the_suspicion() {
    let sim = Sim::new();
    crash(&sim, sim.producer("c")).succeed(sim.batch(), 50);
    assert_eq!((sim.stalls(), sim.open(Role::Produce)), (vec![], [0, 0]));
    assert!(sim.events().iter().any(|event| matches!(event.body, Body::StallDismissed(_))));
}

#[test]
fn a_client_that_stays_silent_after_the_recovery_was_idle() {
    let sim = Sim::new();
    let _link = crash(&sim, sim.producer("c"));
    sim.at(8000);
    assert_eq!(sim.open(Role::Produce), [0, 0]);
    sim.at(100_000);
    assert_eq!(sim.stalls(), []);
}

#[test]
fn event_time_gives_only_a_gap_which_stays_out_of_the_totals() {
    let sim = Sim::new();
    let links = sim.producer_of("mirror", |ms| sim.batch_from(ms - 3_600_000));
    crash(&sim, links).succeed(sim.batch_from(-3_600_000), 50);
    let stall = sim.stall();
    assert_eq!((gist(&stall), stall.overhead_ms), ("2200 connection recovered gap upper".into(), None));
    let figures = &sim.tracker.client_snapshots(sim.now())[0].roles[0].figures;
    assert_eq!(
        (
            sim.paused(crate::event::Role::Produce).stalled_nanos,
            figures.durations.iter().map(|(_, histogram)| histogram.count()).sum::<u64>()
        ),
        (0, 0)
    );
}

#[test]
fn a_producer_that_starts_while_there_is_no_leader_is_measured() {
    let sim = Sim::new();
    sim.at(0);
    let mut link = sim.connect("c", 2);
    for ms in [0, 1900] {
        sim.at(ms);
        link.metadata(&[(-1, 2)]);
    }
    assert_eq!(sim.open(Role::Produce), [1, 0]);
    sim.at(2000);
    link.metadata(&[(2, 3)]);
    link.succeed(sim.batch_from(10), 10);
    let stall = sim.stall();
    assert_eq!(
        (gist(&stall), blame(&stall), stall.baseline_ms),
        ("2000 no_leader recovered batch_age estimate".into(), [1990.0, 0.0, 10.0], None)
    );
}

#[test]
fn waiting_out_a_hung_broker_is_the_clients_time_once_another_knows_the_new_leader() {
    let sim = Sim::new();
    let ([mut hung, mut new], mut neighbour, batch) = (sim.producer("c"), sim.connect("neighbour", 3), sim.batch());
    hung.produce(batch);
    sim.at(2000);
    assert_eq!(sim.open(Role::Produce), [1, 0]);
    neighbour.metadata(&[(1, 1)]);
    sim.at(3000);
    neighbour.metadata_without(1, &[(2, 2)]);
    sim.at(30_000);
    hung.client_closes();
    new.metadata_without(1, &[(2, 2)]);
    sim.at(30_100);
    new.succeed(batch, 10);
    let stall = sim.stall();
    assert_eq!(gist(&stall), "30110 connection recovered retry exact");
    assert_eq!((phases(&stall), blame(&stall)), ([30_000.0, 0.0, 0.0, 100.0, 10.0], [1600.0, 27_100.0, 1410.0]));
}

#[test]
fn a_retry_elsewhere_ends_a_hang_even_if_the_old_connection_is_never_seen_to_close() {
    let sim = Sim::new();
    let ([mut hung, mut new], batch) = (sim.producer("c"), sim.batch());
    hung.produce(batch);
    sim.at(10_000);
    new.succeed(batch, 10);
    sim.at(20_000);
    hung.answer(6);
    hung.broker_closes();
    sim.at(90_000);
    assert_eq!(gist(&sim.stall()), "10010 connection recovered retry exact");
}

#[test]
fn a_late_answer_is_slow_and_has_no_overhead() {
    let sim = Sim::new();
    let [mut link, _] = sim.producer("c");
    link.produce(sim.batch());
    sim.at(10);
    link.produce(sim.batch());
    sim.at(3000);
    link.answer(0);
    link.answer(0);
    let stall = sim.stall();
    assert_eq!(
        (gist(&stall), blame(&stall), stall.overhead_ms, stall.records_delayed),
        ("3000 slow slow retry exact".into(), [0.0, 0.0, 3000.0], None, Some(2))
    );
}

#[test]
fn a_short_delay_is_a_stall_only_near_trouble() {
    for (trouble, expected) in [(false, &[][..]), (true, &["400 slow slow retry exact"])] {
        let sim = Sim::new();
        let [mut link, _] = sim.producer("c");
        link.succeed(sim.batch(), 400);
        sim.at(2000);
        sim.dial(3, !trouble);
        sim.at(10_000);
        assert_eq!(sim.stalls().iter().map(gist).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_clients_own_close_opens_nothing_unless_it_sends_the_request_again() {
    for (again, expected) in [(false, &[][..]), (true, &["550 connection recovered retry exact"])] {
        let sim = Sim::new();
        let ([mut link, _], batch) = (sim.producer("c"), sim.batch());
        link.produce(batch);
        link.client_closes();
        sim.at(500);
        assert_eq!(sim.open(Role::Produce), [0, 0]);
        sim.connect("c", 1).succeed(if again { batch } else { sim.batch() }, 50);
        sim.at(100_000);
        assert_eq!(sim.stalls().iter().map(gist).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn an_idle_connection_that_the_broker_closes_is_no_stall() {
    let sim = Sim::new();
    let [link, _] = sim.producer("c");
    sim.at(20_000);
    link.broker_closes();
    sim.at(30_000);
    assert_eq!(sim.open(Role::Produce), [0, 0]);
    sim.connect("c", 1).succeed(sim.batch_from(29_990), 50);
    assert_eq!(sim.stalls(), []);
}

#[test]
fn a_close_after_acks_0_to_the_old_leader_is_a_misrouted_write_and_no_error() {
    let sim = Sim::new();
    let mut link = sim.connect("c", 1);
    link.metadata(&[(2, 2)]);
    link.produce_unacknowledged();
    link.broker_closes();
    assert_eq!(
        sim.signs(SignKind::MisroutedWrite)[0].detail,
        "broker 1 closed the connection after an acks=0 write to a partition that broker 2 leads"
    );
    assert_eq!((sim.stalls(), sim.errors()), (vec![], 0));
}

#[test]
fn a_slow_pipeline_that_keeps_acknowledging_is_stalled_only_between_acknowledgements() {
    let sim = Sim::new();
    let [mut link, _] = sim.producer("c");
    sim.dial(3, false);
    (0..3).for_each(|_| link.produce(sim.batch()));
    for ms in [100, 200, 600] {
        sim.at(ms);
        link.answer(0);
    }
    assert_eq!(sim.stalls().iter().map(gist).collect::<Vec<_>>(), ["400 slow slow retry lower"]);
}

#[test]
fn a_healthy_partition_is_measured_throughout_the_outage_of_another() {
    let fresh: fn(i64) -> i64 = |ms| ms;
    for (stamp, expected) in [(fresh, "800 slow slow batch_age estimate"), (|_| -3_600_000, "900 slow slow gap upper")]
    {
        let sim = Sim::new();
        let [mut link, mut other] = sim.producer_of("c", |ms| sim.batch_from(stamp(ms)));
        other.produce_to(&[(1, sim.batch())]);
        other.answer(6);
        for ms in (0..20_000).step_by(100) {
            sim.at(ms);
            link.succeed(sim.batch_from(stamp(ms)), 50);
        }
        // Busy with the other partition, the client holds this one back.
        sim.at(20_800);
        link.succeed(sim.batch_from(stamp(20_050)), 50);
        assert_eq!(gist(&sim.stall()), expected);
    }
}

#[test]
fn a_thawed_brokers_backlog_of_refusals_is_no_new_stall_while_the_new_leader_serves() {
    let sim = Sim::new();
    let ([mut frozen, mut new], batch) = (sim.producer("c"), sim.batch());
    frozen.produce(batch);
    sim.at(4900);
    frozen.produce(sim.batch());
    sim.at(5000);
    frozen.refuse_with_hint(2, 2);
    new.succeed(batch, 10);
    new.succeed(sim.batch(), 90);
    frozen.refuse_with_hint(2, 2);
    new.succeed(sim.batch(), 10);
    assert_eq!((gist(&sim.stall()), sim.errors()), ("5010 leadership_error recovered retry exact".into(), 2));
}

#[test]
fn an_overdue_request_is_not_billed_while_those_before_it_are_being_answered() {
    let sim = Sim::new();
    let [mut link, _] = sim.producer("c");
    (0..2).for_each(|_| link.produce(sim.batch()));
    sim.at(900);
    link.answer(0);
    sim.at(2500);
    link.answer(0);
    assert_eq!(
        sim.stalls().iter().map(gist).collect::<Vec<_>>(),
        ["900 slow slow retry exact", "1600 slow slow retry lower"]
    );
}

#[test]
fn behind_a_queue_that_is_overdue_every_gap_between_acknowledgements_counts() {
    let sim = Sim::new();
    let [mut link, _] = sim.producer("c");
    (0..3).for_each(|_| link.produce(sim.batch()));
    for ms in [1500, 1600, 1700] {
        sim.at(ms);
        link.answer(0);
    }
    assert_eq!(sim.stalls().iter().map(|stall| stall.duration_ms).collect::<Vec<_>>(), [1500.0, 100.0, 100.0]);
}

#[test]
fn a_second_silence_in_one_pipeline_is_not_lost_when_an_earlier_request_ends_it() {
    let sim = Sim::new();
    let [mut link, _] = sim.producer("c");
    (0..2).for_each(|_| link.produce(sim.batch()));
    sim.at(1400);
    link.produce(sim.batch());
    for ms in [1500, 3000, 3000] {
        sim.at(ms);
        link.answer(0);
    }
    assert_eq!(sim.stalls().iter().map(|stall| stall.duration_ms).collect::<Vec<_>>(), [1500.0, 1500.0]);
}
