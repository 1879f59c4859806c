//! Consumers that get nowhere, and records that are given up or lost.

use super::gist;
use crate::diagnose::view::Health;
use crate::event::{FindingKind, Outcome, Role, SignKind};
use crate::frames::Records;
use crate::report::Gates;
use crate::sim::Sim;

#[test]
fn a_consumer_is_stuck_only_if_records_are_waiting_and_it_does_not_move() {
    for (step, waiting, stuck) in [(0, 500, true), (0, 0, false), (1, 500, false)] {
        let sim = Sim::new();
        let mut link = sim.connect("c", 1);
        sim.at(0);
        for round in 0..100 {
            link.read(&[(0, 100 + round * step, 100 + waiting)]);
            sim.wait(100);
        }
        assert_eq!(
            (sim.overview().summary.health == Health::Stalled, sim.found(FindingKind::StuckConsumer)),
            (stuck, stuck)
        );
        link.read(&[(0, 600, 600)]);
        sim.wait(500);
        assert_eq!(
            sim.stalls().iter().map(gist).collect::<Vec<_>>(),
            ["10000 stuck recovered retry estimate"][..stuck.into()]
        );
    }
}

#[test]
fn a_partition_that_a_member_drops_is_stuck_for_as_long_as_no_rebalance_takes_it_away() {
    for rebalances in [false, true] {
        let sim = Sim::new();
        let mut link = sim.connect("c", 1);
        link.metadata(&[(1, 1), (1, 1)]);
        link.read(&[(0, 5, 5), (1, 0, 0)]);
        sim.at(0);
        link.fetch(0, &[(0, 5), (1, 0)], &[]);
        link.fetched(&[(0, 6), (1, 0)]);
        link.metadata(&[(2, 2), (1, 1)]);
        if rebalances {
            link.join(0, 0);
        }
        for second in 0..200 {
            link.heartbeat(0);
            link.read(&[(1, second, second + 1)]);
            sim.wait(1000);
        }
        assert_eq!(
            (sim.open(Role::Fetch)[1], sim.found(FindingKind::StuckConsumer)),
            ((!rebalances).into(), !rebalances)
        );
        assert_eq!(sim.overview().summary.oldest_open_stall_ms, (!rebalances).then_some(200_000.0));
    }
}

#[test]
fn a_log_that_ends_before_what_was_read_has_lost_records_and_one_that_retention_has_cut_has_not() {
    for (reset_to, end, lost) in [(0, 60, true), (60, 60, true), (150, 200, false)] {
        let sim = Sim::new();
        let [mut old, mut new] = [1, 2].map(|broker| sim.connect("c", broker));
        old.read(&[(0, 90, 100)]);
        old.fetch(0, &[(0, 100)], &[]);
        old.broker_closes();
        new.fetch(0, &[(0, 100)], &[]);
        new.fetched(&[(0, 1)]);
        new.read(&[(0, reset_to, end)]);
        let details: Vec<String> = sim.signs(SignKind::OffsetRegression).into_iter().map(|sign| sign.detail).collect();
        assert_eq!(
            details,
            ["a consumer had read to offset 100, and the log now ends at 60, so 40 records that it read are gone"]
                [..lost.into()]
        );
        assert_eq!(sim.found(FindingKind::SuspectedDataLoss), lost);
    }
}

#[test]
fn a_batch_that_is_passed_over_is_given_up_and_one_that_is_renumbered_or_restamped_is_not() {
    // The library, and whether the batch that gets through has a new epoch and a new timestamp.
    for (software, renumbered, restamped, given_up) in
        [("", true, true, 7), ("librdkafka", false, true, 7), ("", true, false, 0), ("sarama", true, true, 0)]
    {
        let sim = Sim::new();
        let [mut link, _] = sim.producer("c");
        link.introduce(software);
        let held =
            Records { producer: if renumbered { 9 } else { -1 }, epoch: 0, sequence: 10, count: 7, ..sim.batch() };
        for _ in 0..20 {
            link.produce(held);
            link.answer(19);
            sim.wait(100);
        }
        let stamped = if restamped { sim.batch() } else { held };
        link.succeed(Records { producer: held.producer, epoch: renumbered.into(), sequence: 0, ..stamped }, 10);
        assert_eq!(sim.stall().records_unacknowledged, Some(given_up), "{software}");
        sim.wait(2000);
        let (overview, lost) = (sim.overview(), given_up > 0);
        let pause = &overview.pauses.items[0];
        assert_eq!(
            (pause.duration_ms, pause.outcome == Outcome::Recovered, pause.records_unacknowledged),
            (2010.0, !lost, given_up)
        );
        assert_eq!(
            (overview.incidents.items[0].story.contains("Recovered"), sim.found(FindingKind::RecordsGivenUp)),
            (!lost, lost)
        );
        assert_eq!(
            Gates { max_unacknowledged: Some(0), ..Gates::default() }.exceeded(&overview).len(),
            usize::from(lost)
        );
    }
}

#[test]
fn a_pipelined_batch_that_gets_through_first_gives_nothing_up() {
    let sim = Sim::new();
    let ([mut link, _], first) = (sim.producer("c"), sim.batch());
    link.introduce("apache-kafka-java");
    link.produce(first);
    sim.wait(5);
    link.produce(sim.batch());
    sim.wait(5);
    link.answer(6);
    link.answer(0);
    link.succeed(first, 10);
    assert_eq!(sim.stall().records_unacknowledged, Some(0));
}

#[test]
fn a_producer_that_never_sends_again_passes_no_gate() {
    for seconds in [12, 100] {
        let sim = Sim::new();
        let [mut link, _] = sim.producer("c");
        link.produce(sim.batch());
        link.refuse_with_hint(2, 2);
        sim.at(seconds * 1000);
        sim.pipeline.finish(Default::default(), sim.now(), &mut []);
        let gates = Gates { max_stall: Some(std::time::Duration::from_secs(2)), ..Gates::default() };
        assert_eq!(
            gates.exceeded(&sim.overview()),
            [format!(
                "--max-stall 2s is exceeded: client c had a stall that stayed unresolved for {}.0 s",
                seconds.min(60)
            )]
        );
    }
}

#[test]
fn a_flood_of_repeated_errors_takes_few_lines_and_keeps_its_counts() {
    let sim = Sim::new();
    let offline = crate::frames::metadata(&crate::sim::BROKERS, "wide", &[(-1, 2); 2000]);
    sim.connect("c", 1).polls_until(17_000, &offline);
    sim.pipeline.finish(Default::default(), sim.now(), &mut []);
    assert!(sim.events().iter().filter(|event| matches!(event.body, crate::event::Body::Errors(_))).count() <= 3);
    let overview = sim.overview();
    assert_eq!((overview.summary.errors["LEADER_NOT_AVAILABLE"], overview.partitions.items[999].errors), (40_000, 20));
}
