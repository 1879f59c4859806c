//! What a screen leads with, the proof of innocence, and the errors by client and partition.

use super::{feed, origin};
use crate::diagnose::view::{ErrorCounts, Overview};
use crate::diagnose::{Diagnosis, Filter, Order, Search, Thresholds};
use crate::event::{Event, Timestamp};
use crate::sim::{Sim, TOPIC, ZERO_MS};

fn between(since: i64, until: i64) -> Filter {
    Filter { since: Some(Timestamp(ZERO_MS + since)), until: Some(Timestamp(ZERO_MS + until)), ..Filter::default() }
}

/// As a report gives it, and as a running proxy does.
fn seen_through(events: &[Event], filter: &Filter) -> [Overview; 2] {
    let mut report = Diagnosis::new(Thresholds::default(), filter.clone());
    events.iter().for_each(|event| report.feed(&origin("pod"), event));
    report.conclude();
    [report, feed(events.iter().map(|event| (origin("pod"), event.clone())))].map(|it| it.view(filter, 100).overview())
}

/// Broker 1 refuses the batch, and broker 2 takes it that much later.
fn meets_a_move(sim: &Sim, client: &str, partition: i32, refusals: &[i16], ms: i64) {
    let ([mut old, mut new], batch) = ([1, 2].map(|broker| sim.connect(client, broker)), [(partition, sim.batch())]);
    for error in refusals {
        old.produce_to(&batch);
        old.answer(*error);
    }
    sim.wait(ms);
    new.produce_to(&batch);
    new.answer(0);
}

#[test]
fn a_calm_window_shows_how_promptly_it_was_answered_or_that_nothing_was_sent() {
    let sim = Sim::new();
    let mut link = sim.connect("pay", 1);
    link.metadata(&[(1, 1)]);
    // Answers take 4 ms, then 20 ms, and after a silence 4 ms again, for far more stretches than are kept.
    for (from, to, latency) in [(0, 300, 4), (300, 400, 20), (500, 1000, 4)] {
        for second in from..to {
            sim.at(second * 1000 + 500);
            link.succeed(sim.batch(), latency);
        }
    }
    let answered =
        |ms| format!("Brokers answered every request within {ms}, beyond any long poll, and the proxy was on time.");
    let silent = "No request reached the proxy in this time, and the proxy was on time.".to_owned();
    for (since, until, verdict, basis) in [
        (100, 200, "No app paused.", answered("4.0 ms")),
        (250, 350, "No app paused.", answered("20 ms")),
        (430, 480, "No app sent anything.", silent),
        (600, 900, "No app paused.", answered("4.0 ms")),
    ] {
        for Overview { summary, .. } in seen_through(&sim.events(), &between(since * 1000, until * 1000)) {
            assert_eq!((&*summary.verdict, summary.basis.as_ref()), (verdict, Some(&basis)), "from {since} s");
        }
    }
    assert_eq!(sim.overview().apps.items[0].retries.usual_latency_ms, Some(4.0));
}

#[test]
fn kafka_is_not_cleared_of_a_time_in_which_writes_went_unanswered_by_design() {
    let sim = Sim::new();
    let mut link = sim.connect("pay", 1);
    link.metadata(&[(1, 1)]);
    link.produce_unacknowledged();
    assert!(!super::overview(&sim).summary.basis.unwrap_or_default().contains("answered every request"));
}

#[test]
fn the_costliest_fault_leads_and_a_lost_record_stands_beside_it() {
    let sim = Sim::new();
    sim.connect("pay-1", 1).metadata(&[(1, 1); 3]);
    sim.at(0);
    meets_a_move(&sim, "pay-1", 0, &[6], 4000);
    sim.wait(120_000);
    meets_a_move(&sim, "audit", 1, &[6], 300);
    let mut link = sim.connect("audit", 2);
    let numbered =
        |epoch, sequence| [(2, crate::frames::Records { producer: 9, epoch, sequence, count: 1, ..sim.batch() })];
    let held = numbered(0, 10);
    for _ in 0..20 {
        link.produce_to(&held);
        link.answer(19);
        sim.wait(100);
    }
    link.produce_to(&numbered(1, 0));
    link.answer(0);
    sim.wait(2000);
    let Overview { summary, faults, .. } = super::overview(&sim);
    assert_eq!(summary.verdict, "At 10:00:00Z pay-1 paused for 4.0 s: a leader refused or was missing for a moment.");
    assert_eq!(summary.loss.as_deref(), Some("At least 1 record, given up by audit."));
    let first = faults.items.last().unwrap();
    assert_eq!((&*first.apps[0].app, first.apps[0].paused_ms, first.fault_id), ("pay", 4000.0, ZERO_MS as u64));
}

#[test]
fn errors_are_listed_by_client_and_partition_with_their_zeros_and_can_be_sorted_and_filtered() {
    let sim = Sim::new();
    sim.connect("pay-1", 1).metadata(&[(1, 1); 12]);
    meets_a_move(&sim, "pay-1", 10, &[6, 6, 6], 100);
    meets_a_move(&sim, "pay-2", 5, &[5, 7], 900);
    meets_a_move(&sim, "audit", 5, &[6], 500);
    sim.wait(11_000);
    let diagnosis = feed(sim.events().into_iter().map(|event| (origin("pod"), event)));
    let rows = |filter: &Filter, search: Search| {
        let rows = diagnosis.view(filter, 100).searching(search).errors().items.into_iter().map(|row| {
            let ErrorCounts { not_leader, leader_not_available, other_errors } = row.counts;
            format!(
                "{} {} {not_leader}/{leader_not_available}/{other_errors}",
                row.key.name.client_id,
                row.partition.unwrap()
            )
        });
        Vec::from_iter(rows).join(", ")
    };
    let (all, [one, two, audit]) = (Filter::default(), ["pay-1 10 3/0/0", "pay-2 5 0/1/1", "audit 5 1/0/0"]);
    for (order, expected) in [
        (Order::Errors, [one, two, audit]),
        (Order::NotLeader, [one, audit, two]),
        (Order::LeaderNotAvailable, [two, audit, one]),
        (Order::Client, [audit, one, two]),
        (Order::Partition, [audit, two, one]),
    ] {
        assert_eq!(rows(&all, Search::ordered(order)), expected.join(", "), "{order}");
    }
    assert_eq!(rows(&Filter { client: Some("pay".into()), ..all.clone() }, Search::default()), [one, two].join(", "));
    let (topic, partition) = Some(Filter::parse_partition(&format!("{TOPIC}-5")).unwrap()).unzip();
    assert_eq!(rows(&Filter { topic, partition, ..all.clone() }, Search::default()), [two, audit].join(", "));
    let mut search = Search::default();
    search.find(&format!("{}-10", TOPIC.to_uppercase()));
    assert_eq!(rows(&all, search), one);
    let pay = diagnosis.view(&all, 100).apps().items.remove(0);
    assert_eq!(pay.retries.counts, ErrorCounts { not_leader: 3, leader_not_available: 1, other_errors: 1 });
    let nobody = Filter { client: Some("pays".into()), ..all };
    assert_eq!(
        diagnosis.view(&nobody, 1).summary().verdict,
        "Nothing matches: no client or app is called 'pays' in these events. Among the apps are: audit, pay."
    );
}

#[test]
fn a_lane_of_many_stalls_keeps_its_longest_and_every_error() {
    let sim = Sim::new();
    sim.connect("pay", 1).metadata(&[(1, 1)]);
    for round in 0..300 {
        meets_a_move(&sim, "pay", 0, &[6], if round == 3 { 4000 } else { 100 });
        sim.wait(1000);
    }
    let lane = super::overview(&sim).partitions.items.remove(0);
    assert!(lane.stall_times.len() <= 100 && lane.stall_times.iter().any(|(_, millis)| *millis == 4000.0));
    for marks in [&lane.error_times, &lane.clients[0].error_times] {
        assert!(marks.len() <= 100 && marks.iter().map(|(.., count)| count).sum::<u64>() == 300);
    }
}
