//! The page, the metrics and a report over the log say the same after a storm, and after events are lost.

use super::{feed, origin};
use crate::diagnose::view::{Health, Summary};
use crate::diagnose::{Diagnosis, Filter, Thresholds};
use crate::event::{BlindReason, Body, Errors, Event, FindingKind, Role, Sighting, SignKind, Stall};
use crate::frames::{self, Records};
use crate::sim::{BROKERS, Link, Sim, TOPIC};

struct Storm<'a> {
    sim: &'a Sim,
    clients: Vec<[Link<'a>; 2]>,
    batches: Vec<(i32, Records)>,
}

impl<'a> Storm<'a> {
    /// Broker 1 refuses every client every partition at time 0.
    fn begin(sim: &'a Sim, clients: usize, partitions: i32) -> Self {
        let connect = |index| [1, 2].map(|broker| sim.connect(&format!("client-{index}"), broker));
        let batches = || Vec::from_iter((0..partitions).map(|partition| (partition, sim.batch())));
        let mut storm = Self { sim, clients: (0..clients).map(connect).collect(), batches: batches() };
        sim.at(-200);
        storm.clients[0][0].metadata(&vec![(1, 1); partitions as usize]);
        storm.send(.., 0, 0);
        sim.at(0);
        storm.batches = batches();
        storm.send(.., 0, 6);
        storm.clients[0][0].metadata(&vec![(2, 2); partitions as usize]);
        storm
    }

    fn send(
        &mut self,
        clients: impl std::slice::SliceIndex<[[Link<'a>; 2]], Output = [[Link<'a>; 2]]>,
        link: usize,
        error: i16,
    ) {
        for links in &mut self.clients[clients] {
            links[link].produce_to(&self.batches);
            links[link].answer(error);
        }
    }

    /// By the metrics: how many stalls have ended, and how many are open.
    fn metrics(&self) -> (u64, usize) {
        let clients = self.sim.tracker.client_snapshots(self.sim.now());
        let ended = clients.iter().flat_map(|client| client.roles[0].figures.counts.values()).sum();
        (ended, self.sim.open(Role::Produce).iter().sum::<u64>() as usize)
    }
}

fn counts(summary: &Summary) -> (u64, usize) {
    (summary.stalls, summary.open_stalls)
}

fn replayed(events: impl IntoIterator<Item = Event>) -> Summary {
    feed(events.into_iter().map(|event| (origin("pod"), event))).view(&Filter::default(), 0).overview().summary
}

#[test]
fn twenty_five_clients_refused_on_two_thousand_partitions_lose_no_event() {
    let sim = Sim::new();
    let mut storm = Storm::begin(&sim, 25, 2000);
    // No tick comes while a scrape and a page are being rendered, so all of it falls due at once.
    sim.skip_to(2900);
    sim.at(3000);
    assert_eq!(storm.metrics(), (0, 50_000));
    assert_eq!(counts(&sim.overview().summary), (0, 50_000));
    storm.send(.., 1, 0);
    sim.skip_to(5900);
    sim.at(20_000);
    assert_eq!(sim.tracker.cluster_snapshot(sim.now()).dropped_events, 0);
    assert_eq!(storm.metrics(), (50_000, 0));
    for summary in [sim.overview().summary, replayed(sim.events())] {
        assert_eq!(counts(&summary), (50_000, 0));
        assert_eq!((summary.pauses, summary.longest_stall_ms), (25, Some(3000.0)));
        assert_eq!(summary.errors["NOT_LEADER_OR_FOLLOWER"], 50_000);
    }
}

#[test]
fn partitions_that_share_a_fate_share_one_row_until_their_fates_part() {
    let sim = Sim::new();
    let mut storm = Storm::begin(&sim, 1, 100);
    // Each distinct row's stalls and errors, and how many partitions have it.
    let rows = || {
        let diagnosis = sim.pipeline.diagnosis.lock();
        let mut rows = Vec::from_iter(diagnosis.tally.rows.iter().map(|(.., row)| row));
        rows.sort_by_key(|row| (row.error_count(), std::ptr::from_ref(*row)));
        let twins = rows.chunk_by(|one, other| std::ptr::eq(*one, *other));
        Vec::from_iter(twins.map(|twins| (twins[0].stalls, twins[0].error_count(), twins.len())))
    };
    sim.at(3000);
    storm.send(.., 1, 0);
    sim.at(20_000);
    assert_eq!(rows(), [(1, 1, 100)]);
    storm.batches = Vec::from_iter((0..100).step_by(4).map(|partition| (partition, sim.batch())));
    storm.send(.., 1, 6);
    sim.at(21_000);
    storm.send(.., 1, 0);
    sim.at(40_000);
    assert_eq!(rows(), [(1, 1, 75), (2, 2, 25)]);
}

#[test]
fn stalls_whose_ends_were_dropped_do_not_stay_open_and_the_others_do() {
    let sim = Sim::new();
    let mut storm = Storm::begin(&sim, 3, 10);
    sim.at(3000);
    storm.send(..2, 1, 0);
    (0..100_000).for_each(|_| sim.tracker.witnessed(Sighting::TopicsDeleted { topics: Vec::new() }, sim.now()));
    sim.skip_to(4000);
    sim.tracker.tick(sim.now(), sim.wall());
    assert_eq!(counts(&sim.overview().summary), (0, 30));
    sim.at(4100);
    assert_eq!(storm.metrics(), (20, 10));
    assert_eq!(counts(&sim.overview().summary), (0, 10));
    assert_eq!(sim.signs(SignKind::Blind)[0].reason, Some(BlindReason::DroppedEvents));
    storm.send(2.., 1, 0);
    sim.at(20_000);
    let summary = sim.overview().summary;
    assert_eq!((counts(&summary), summary.blind_spots), ((10, 0), 1));
    assert_ne!(summary.health, Health::Calm);
}

#[test]
fn a_log_that_lost_events_is_told_again_what_is_open() {
    let sim = Sim::new();
    let mut storm = Storm::begin(&sim, 7, 2000);
    sim.at(3000);
    let opened_for = |event: &Event, client: &str| matches!(&event.body, Body::StallOpened(opened) if &*opened.head.client.client_id == client);
    let before: Vec<Event> = sim.events().into_iter().filter(|event| !opened_for(event, "client-6")).collect();
    storm.send(..1, 1, 0);
    sim.at(4000);
    let lost_until = sim.events().len();
    sim.tracker.events_lost(4000, "the disk is full".into(), sim.now());
    sim.at(4100);
    let after = sim.events().split_off(lost_until);
    assert_eq!(after.iter().filter(|event| matches!(event.body, Body::StillOpen(_))).count(), 2);
    assert_eq!(replayed(before.clone()).open_stalls, 12_000);
    let log = feed(before.into_iter().chain(after).map(|event| (origin("pod"), event)));
    let open_for =
        |client: &str| log.history.open().filter(|(_, open)| &*open.opened.head.client.client_id == client).count();
    assert_eq!(["client-0", "client-1", "client-6"].map(open_for), [0, 2000, 2000]);
    assert_eq!(storm.metrics().1, 12_000);
    assert_eq!(sim.overview().summary.open_stalls, 12_000);
}

#[test]
fn one_line_for_many_partitions_reads_like_a_line_for_each() {
    let sim = Sim::new();
    let mut storm = Storm::begin(&sim, 2, 300);
    storm.clients[1][0].polls_until(40_000, &frames::metadata(&BROKERS, TOPIC, &[(-1, 3); 300]));
    let line_for_each = |event: &Event| match &event.body {
        Body::Errors(errors) => Vec::from_iter(errors.rows().map(|partition| {
            let errors = Errors { partition, partitions: Vec::new(), count: errors.count_per_row(), ..*errors.clone() };
            Event { time: event.time, body: Body::Errors(errors.into()) }
        })),
        _ => vec![event.clone()],
    };
    let together = sim.events();
    let apart = Vec::from_iter(together.iter().flat_map(line_for_each));
    assert!(apart.len() > together.len() + 1000);
    let diagnoses = [together, apart].map(|events| feed(events.into_iter().map(|event| (origin("pod"), event))));
    for filter in [Filter::default(), Filter { client: Some("client-1".into()), ..Filter::default() }] {
        let [together, apart] =
            diagnoses.each_ref().map(|log| serde_json::to_value(log.view(&filter, 1000).overview()).unwrap());
        assert_eq!(together, apart);
    }
}

#[test]
fn a_short_history_keeps_fewer_pauses_and_the_longest_of_them() {
    let sim = Sim::new();
    let mut storm = Storm::begin(&sim, 1, 1);
    sim.at(3000);
    storm.send(.., 1, 0);
    let longest = sim.stall();
    let kept = |history| {
        let mut diagnosis = Diagnosis::new(Thresholds { history, ..Thresholds::default() }, Filter::default());
        for index in 0..=2000 {
            let mut stall = Stall { duration_ms: if index == 0 { 3000.0 } else { 10.0 }, ..longest.clone() };
            stall.head.start.redate(index * 4000);
            diagnosis.feed(&origin("pod"), &Event { time: stall.end(), body: Body::Stall(stall.into()) });
        }
        let (filter, pauses) =
            (Filter::default(), diagnosis.tally.pauses.by_client.values().flat_map(|pauses| &pauses.0));
        let lengths = Vec::from_iter(pauses.map(|pause| pause.millis()));
        (diagnosis.view(&filter, 0).summary().pauses, lengths.len(), lengths[0])
    };
    assert_eq!([kept(200), kept(10_000)], [(2001, 1001, 3000.0), (2001, 2001, 3000.0)]);
}

#[test]
fn an_offline_partition_is_a_finding_for_six_minutes_after_it_was_last_seen() {
    let sim = Sim::new();
    let mut link = sim.connect("payments", 1);
    link.metadata(&[(1, 1)]);
    sim.at(0);
    link.polls_until(70_000, &frames::metadata(&BROKERS, TOPIC, &[(-1, 2)]));
    let is_raised = || sim.pipeline.diagnosis.lock().finding_counts(FindingKind::OfflinePartition).0 > 0;
    // The last answer came at 69 s.
    sim.at(429_000);
    assert!(is_raised());
    sim.at(430_000);
    assert!(!is_raised());
    sim.at(600_000);
    link.metadata(&[(-1, 2)]);
    sim.at(602_000);
    assert!(is_raised());
}
