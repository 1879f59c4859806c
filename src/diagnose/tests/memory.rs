//! What is given up, and what never is, as memory runs short and as history grows old.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{feed, origin};
use crate::diagnose::Filter;
use crate::diagnose::view::Health;
use crate::event::{BlindReason, Body, Bound, Outcome, Role, SignKind};
use crate::frames;
use crate::memory::Memory;
use crate::sim::{BROKERS, Link, Sim, TOPIC};
use crate::track::Settings;

const DAY_MS: i64 = 86_400_000;

/// The number says how many eighths of the budget are in use.
fn with_gauge() -> (Sim, Arc<AtomicUsize>) {
    let eighths = Arc::new(AtomicUsize::new(0));
    let gauge = Arc::clone(&eighths);
    let memory = Memory::measured_by(256 << 20, move || gauge.load(Relaxed) * (32 << 20)).into();
    (Sim::with(Settings { memory, ..Settings::default() }), eighths)
}

/// It takes 500 ms.
fn move_leader(sim: &Sim, from: &mut Link<'_>, to: &mut Link<'_>, (leader, epoch): (i32, i32)) {
    let batch = sim.batch();
    from.produce(batch);
    from.refuse_with_hint(leader, epoch);
    sim.wait(450);
    to.succeed(batch, 50);
}

#[test]
fn history_goes_first_and_new_stalls_are_still_measured() {
    let (sim, eighths) = with_gauge();
    let [mut first, mut second] = sim.producer("payments");
    move_leader(&sim, &mut first, &mut second, (2, 2));
    sim.at(60_000);
    eighths.store(5, Relaxed);
    sim.at(62_000);
    move_leader(&sim, &mut second, &mut first, (1, 3));
    sim.at(64_000);
    let seen = sim.overview();
    assert_eq!(Vec::from_iter(seen.stalls.items.iter().map(|it| it.stall.to_broker.unwrap().0)), [1]);
    assert_eq!(
        (seen.summary.stalls, seen.pauses.items.len(), seen.summary.errors["NOT_LEADER_OR_FOLLOWER"]),
        (2, 2, 2)
    );
    assert!(seen.summary.forgotten_until.is_some() && seen.summary.health == Health::Blind);
    let sign = &sim.signs(SignKind::Blind)[0];
    assert_eq!(sign.reason, Some(BlindReason::Memory));
    assert!(sign.detail.contains("256.0 MiB set by --max-memory, so older history is forgotten"), "{sign:?}");
}

#[test]
fn detail_goes_next_errors_are_still_counted_and_all_comes_back() {
    let (sim, eighths) = with_gauge();
    let [mut first, mut second] = sim.producer("payments");
    eighths.store(6, Relaxed);
    sim.at(100);
    move_leader(&sim, &mut first, &mut second, (2, 2));
    assert_eq!((sim.stalls().len(), sim.errors(), sim.overview().summary.errors["NOT_LEADER_OR_FOLLOWER"]), (0, 1, 1));
    eighths.store(4, Relaxed);
    sim.at(40_000);
    move_leader(&sim, &mut second, &mut first, (1, 3));
    assert_eq!((sim.stall().duration_ms, sim.errors(), sim.overview().summary.blind_spots), (500.0, 2, 0));
}

#[test]
fn a_stall_that_is_let_go_is_a_lower_bound_and_no_lost_record() {
    let (sim, eighths) = with_gauge();
    let [mut first, mut second] = sim.producer("payments");
    let batch = sim.batch();
    first.produce(batch);
    sim.at(300);
    first.answer(6);
    sim.at(2000);
    eighths.store(7, Relaxed);
    sim.at(2100);
    second.succeed(batch, 50);
    sim.at(120_000);
    let stall = sim.stall();
    assert_eq!((stall.outcome, stall.bound, stall.duration_ms), (Outcome::Open, Bound::Lower, 300.0));
    assert_eq!((stall.records_unacknowledged, sim.open(Role::Produce)), (Some(0), [0, 0]));
}

#[test]
fn after_a_week_only_the_totals_and_what_is_in_use_are_left() {
    let sim = Sim::new();
    let [mut first, mut second] = sim.producer("gone");
    move_leader(&sim, &mut first, &mut second, (2, 2));
    sim.at(200_000);
    [first, second].into_iter().for_each(Link::client_closes);
    let mut steady = sim.connect("steady", 2);
    let mut known_after = |days: i64| {
        while sim.ms() < days * DAY_MS {
            sim.skip_to(sim.ms() + DAY_MS / 8);
            steady.metadata_says(&frames::metadata(&BROKERS, "other", &[(1, 1); 2]));
            sim.wait(100);
        }
        let seen = sim.overview();
        let lists = [
            seen.clients.total,
            seen.partitions.total,
            seen.stalls.total,
            seen.pauses.items.len(),
            seen.incidents.total,
        ];
        (lists, seen.summary.stalls, sim.tracker.cluster_snapshot(sim.now()).partitions)
    };
    assert_eq!([known_after(6), known_after(8)], [([2, 3, 1, 1, 1], 1, 3), ([1, 2, 0, 0, 0], 1, 2)]);
}

#[test]
fn only_partitions_in_use_keep_their_leaders_and_every_change_is_counted_once() {
    for (is_used, remembered) in [(true, 4), (false, 1)] {
        let sim = Sim::new();
        let mut link = sim.connect("payments", 1);
        if is_used {
            link.succeed(sim.batch(), 5);
        }
        for (leader, epoch) in [(1, 1), (2, 2), (3, 3), (1, 4)] {
            link.metadata(&[(leader, epoch)]);
            sim.wait(1000);
        }
        let events = sim.events();
        assert!(events.iter().all(|event| !matches!(&event.body, Body::Partitions(it) if it.unused == is_used)));
        // A second sidecar says it all again, late.
        let merged =
            feed(["pod", "late"].into_iter().flat_map(|pod| events.iter().map(move |it| (origin(pod), it.clone()))));
        let seen = merged.view(&Filter::default(), 10).overview();
        let partition = &seen.partitions.items[0];
        assert_eq!((&*partition.topic, partition.leaders.len(), partition.leader_changes), (TOPIC, remembered, 3));
        assert_eq!(seen.summary.leader_changes, 3);
    }
}
