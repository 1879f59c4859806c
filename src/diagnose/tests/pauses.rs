//! What a pause is called, and how pauses are counted.

use super::overview;
use crate::diagnose::{Diagnosis, Filter, PauseKind, Thresholds};
use crate::event::{Body, Event, Role, Timestamp};
use crate::sim::Sim;

#[test]
fn short_waits_in_a_row_are_a_slowdown_and_one_long_one_is_a_stop() {
    for (partitions, wait, kind, told) in
        [(5, 240, PauseKind::Slowdown, "was slowed for 1.2 s"), (1, 1200, PauseKind::Stop, "paused for 1.2 s")]
    {
        let sim = Sim::new();
        let [mut old, mut new] = sim.producer("c");
        for partition in 0..partitions {
            let batch = [(partition, sim.batch())];
            old.produce_to(&batch);
            old.answer(6);
            sim.wait(wait);
            new.produce_to(&batch);
            new.answer(0);
        }
        let overview = overview(&sim);
        let [pause] = &overview.pauses.items[..] else { panic!("{:#?}", overview.pauses) };
        assert_eq!((pause.duration_ms, pause.longest_wait_ms, pause.kind), (1200.0, wait as f64, kind));
        assert!(overview.summary.verdict.contains(told), "{}", overview.summary.verdict);
    }
}

#[test]
fn a_pause_keeps_its_id_while_its_stalls_come_and_go() {
    let sim = Sim::new();
    let [mut old, mut new] = sim.producer("c");
    let ids = || Vec::from_iter(sim.overview().pauses.items.iter().map(|pause| pause.pause_id));
    let (first, second, mut seen) = ([(0, sim.batch())], [(1, sim.batch_from(1500))], Vec::new());
    for batch in [&first, &second] {
        old.produce_to(batch);
        old.answer(6);
        sim.wait(1500);
        seen.push(ids());
    }
    for batch in [&first, &second] {
        new.produce_to(batch);
        new.answer(0);
        sim.wait(1500);
        seen.push(ids());
    }
    seen.dedup();
    assert!(matches!(&seen[..], [only] if only.len() == 1), "{seen:?}");
    old.produce(sim.batch());
    old.answer(6);
    sim.wait(1500);
    assert!(matches!(ids()[..], [open, ended] if ended == seen[0][0] && open > ended));
}

#[test]
fn pauses_that_are_no_longer_listed_still_count() {
    let sim = Sim::new();
    let ([mut old, mut new], batch) = (sim.producer("c"), sim.batch());
    old.produce(batch);
    old.answer(6);
    new.succeed(batch, 100);
    let (stall, origin) = (sim.stall(), super::origin("pod"));
    let mut diagnosis = Diagnosis::new(Thresholds { history: 100, ..Thresholds::default() }, Filter::default());
    for index in 0..2500 {
        let mut stall = stall.clone();
        (stall.head.stall_id, stall.head.start) = (index as u64, Timestamp(stall.head.start.0 + index * 200));
        diagnosis.feed(&origin, &Event { time: stall.end(), body: Body::Stall(Box::new(stall)) });
    }
    let overview = diagnosis.view(&Filter::default(), 5000).overview();
    let (client, listed) = (&overview.clients.items[0], overview.pauses.items.len());
    assert_eq!((client.paused.pauses, client.paused.paused_ms, client.stalled_ms), (2500, 250_000.0, 250_000.0));
    assert_eq!((client.paused.charged_ms.values().sum::<f64>(), listed < 2000), (250_000.0, true));
    diagnosis.advance(Timestamp(diagnosis.now().0 + 7000));
    for _scrape in 0..2 {
        let counters = diagnosis.paused_times(|_| true).into_values().next().unwrap();
        let charged: i64 = counters.charged_nanos.values().sum();
        assert_eq!((counters.durations.count(), counters.stalled_nanos, charged), (2500, 250e9 as i64, 250e9 as i64));
    }
}

#[test]
fn pauses_are_counted_once_each_when_the_clock_is_set_back() {
    let sim = Sim::new();
    let [mut old, mut new] = sim.producer("c");
    for count in 1..=3 {
        let batch = sim.batch();
        old.produce(batch);
        old.answer(6);
        new.succeed(batch, 100);
        sim.wait(8000);
        let counters = sim.paused(Role::Produce);
        assert_eq!((counters.durations.count(), counters.stalled_nanos), (count, count as i64 * 100_000_000));
        // The next one falls on the same time of day.
        sim.step_wall_clock(-9100);
        sim.wait(1000);
    }
}

#[test]
fn a_pause_across_a_step_of_the_clock_is_one() {
    for step in [60_000, -60_000] {
        let sim = Sim::new();
        let [mut old, mut new] = sim.producer("c");
        let batches = [(0, sim.batch()), (1, sim.batch())];
        old.produce_to(&batches);
        old.answer(6);
        for (ms, batch) in [(3000, &batches[..1]), (5000, &batches[1..])] {
            sim.at(ms);
            new.produce_to(batch);
            new.answer(0);
            sim.wait(1000);
            sim.step_wall_clock(if ms == 3000 { step } else { 0 });
        }
        sim.wait(8000);
        let counters = sim.paused(Role::Produce);
        assert_eq!((counters.durations.count(), (counters.stalled_nanos + 500_000) / 1_000_000), (1, 5000), "{step}");
    }
}
