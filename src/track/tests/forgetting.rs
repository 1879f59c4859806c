//! What is dead makes room, what is old proves nothing, and no limit changes a figure.

use std::time::Duration;

use kafka_protocol::messages::MetadataRequest;

use super::gist;
use crate::diagnose::view::Health;
use crate::event::{Body, Bound, FindingKind, Outcome, Role, SignKind};
use crate::frames::{metadata, produce, produced};
use crate::sim::{BROKERS, Link, Sim, TOPIC};
use crate::track::Settings;

/// Asks for all topics, and is told of `topic` alone.
fn lists_only(link: &mut Link<'_>, topic: &str, leaders: &[(i32, i32)]) {
    link.send(12, &MetadataRequest::default().with_topics(None));
    link.reply(&metadata(&BROKERS, topic, leaders));
}

fn refused_for(sim: &Sim, link: &mut Link<'_>, ms: i64) {
    let batch = sim.batch();
    link.produce(batch);
    link.answer(6);
    link.succeed(batch, ms);
}

#[test]
fn a_topic_made_anew_is_followed_without_its_id_and_a_lagging_broker_is_not() {
    for (from, epoch, leader) in [(2, 0, 2), (1, 49, 1), (2, 49, 1)] {
        let sim = Sim::new();
        let mut links = [1, 2].map(|broker| sim.connect("c", broker));
        let say = |link: &mut Link<'_>, leader, epoch| {
            link.send(7, &MetadataRequest::default());
            link.reply(&metadata(&BROKERS, TOPIC, &[(leader, epoch)]));
        };
        let acknowledge = |link: &mut Link<'_>, offset| {
            link.produce(sim.batch());
            let mut answer = link.answer_with(0);
            answer.responses[0].partition_responses[0].base_offset = offset;
            link.reply(&answer);
        };
        say(&mut links[0], 1, 50);
        acknowledge(&mut links[0], 900);
        sim.at(1000);
        say(&mut links[from - 1], 2, epoch);
        acknowledge(&mut links[leader - 1], if epoch == 0 { 0 } else { 901 });
        assert!(sim.signs(SignKind::OffsetRegression).is_empty());
        let overview = sim.overview();
        assert_eq!(overview.partitions.items[0].leader.unwrap().0, leader as i32);
        assert!(!sim.found(FindingKind::SuspectedDataLoss));
    }
}

#[test]
fn a_partition_is_offline_only_if_answers_go_on_saying_so() {
    for asks_again in [false, true] {
        let sim = Sim::new();
        let [mut link, _] = sim.producer("c");
        link.metadata(&[(-1, 2)]);
        for _ in 0..100 {
            sim.wait(1000);
            if asks_again {
                link.metadata(&[(-1, 2)]);
            }
        }
        assert_eq!(
            (sim.found(FindingKind::OfflinePartition), sim.overview().findings.total),
            (asks_again, if asks_again { 2 } else { 0 })
        );
        assert_eq!(
            (sim.open(Role::Produce)[0], sim.overview().incidents.items[0].ongoing),
            (asks_again.into(), asks_again)
        );
    }
}

#[test]
fn a_deleted_topic_is_forgotten_but_not_one_that_is_hidden_from_another_client() {
    let sim = Sim::new();
    let [mut link, _] = sim.producer("c");
    link.produce(sim.batch());
    link.answer(6);
    for _ in 0..70 {
        sim.wait(1000);
        lists_only(&mut link, TOPIC, &[(-1, 2)]);
    }
    lists_only(&mut sim.connect("restricted", 1), "other", &[(1, 0)]);
    sim.wait(2000);
    assert_eq!((sim.open(Role::Produce), sim.overview().summary.active_findings), ([0, 1], 2));

    lists_only(&mut link, "other", &[(1, 0)]);
    sim.wait(2000);
    assert_eq!((sim.stall().outcome, sim.open(Role::Produce)), (Outcome::Abandoned, [0, 0]));
    let raised = sim.overview().findings.items.into_iter().filter(|finding| finding.cleared.is_none());
    assert!(raised.map(|finding| finding.kind).eq([FindingKind::RecordsGivenUp]));
    assert_eq!(sim.tracker.cluster_snapshot(sim.now()).partitions, 1);
}

#[test]
fn short_lived_topics_make_room_for_the_one_that_lives() {
    for (settings, topics, partitions) in [
        (Settings { max_partitions: 25_000, ..Settings::default() }, 600, 50),
        (Settings { max_topics: 200, ..Settings::default() }, 1000, 1),
    ] {
        let sim = Sim::with(settings);
        let mut link = sim.connect("c", 1);
        for topic in (0..topics).map(|index| format!("job-{index}")) {
            link.metadata_says(&metadata(&BROKERS, &topic, &vec![(1, 0); partitions]));
            link.send(12, &produce(&topic, -1, &[(0, sim.batch())]));
            link.reply(&produced(&topic, &[(0, 0)]));
            sim.wait(if partitions == 1 { 100 } else { 1 });
        }
        link.metadata(&[(1, 1)]);
        link.metadata(&[(2, 2)]);
        assert!(sim.signs(SignKind::Blind).is_empty());
        let live = &sim.overview().partitions.items[0];
        assert_eq!((&*live.topic, live.leader_changes), (TOPIC, 1));
    }
}

#[test]
fn idle_clients_that_see_offline_partitions_do_not_crowd_out_a_real_stall() {
    let sim = Sim::new();
    let offline = metadata(&BROKERS, "offline", &[(-1, 2); 2000]);
    (0..26).for_each(|index| sim.connect(&format!("idle-{index}"), 1).metadata_says(&offline));
    refused_for(&sim, &mut sim.connect("busy", 1), 100);
    assert_eq!(gist(&sim.stall()), "100 leadership_error recovered retry exact");
}

#[test]
fn a_client_past_the_limit_is_observed_once_there_is_room() {
    let sim = Sim::with(Settings { idle_expiry: Duration::from_secs(60), ..Settings::default() });
    for index in 0..1000 {
        let mut link = sim.connect(&format!("job-{index}"), 1);
        link.metadata(&[(1, 1)]);
        link.client_closes();
    }
    let mut late = sim.connect("late", 1);
    for second in 1..=65 {
        late.succeed(sim.batch(), 5);
        sim.wait(995);
        assert!(second != 55 || sim.overview().summary.health == Health::Blind);
    }
    refused_for(&sim, &mut late, 100);
    assert_eq!(&*sim.stall().head.client.client_id, "late");
}

#[test]
fn the_live_client_is_named_after_ten_thousand_past_ones() {
    let sim = Sim::with(Settings { idle_expiry: Duration::from_millis(100), ..Settings::default() });
    for index in 0..10_500 {
        let mut link = sim.connect(&format!("job-{index}"), 1);
        link.produce(sim.batch());
        link.answer(29);
        link.client_closes();
        sim.wait(2);
    }
    refused_for(&sim, &mut sim.connect("live", 1), 100);
    sim.stall();
    let overview = sim.overview();
    assert_eq!(&*overview.clients.items[0].key.name.client_id, "live");
    assert_eq!(&*overview.partitions.items[0].clients[0].key.name.client_id, "live");
}

#[test]
fn the_limit_on_series_changes_no_event() {
    let [roomy, tight] = [1000, 0].map(|max_series| {
        let sim = Sim::with(Settings { max_series, ..Settings::default() });
        let [_, mut other] = sim.producer("c");
        other.succeed(sim.batch(), 50);
        let mut first = sim.connect("c", 1);
        first.succeed(sim.batch(), 50);
        refused_for(&sim, &mut other, 100);
        assert_eq!(sim.stall().bound, Bound::Exact);
        sim.events()
            .into_iter()
            .filter(|event| matches!(event.body, Body::Stall(_) | Body::Errors(_)))
            .collect::<Vec<_>>()
    });
    assert_eq!(roomy, tight);
}

#[test]
fn an_old_dial_that_fails_after_a_newer_one_succeeded_is_no_outage() {
    let sim = Sim::new();
    let (_links, began) = (sim.producer("c"), sim.now());
    sim.wait(3000);
    let endpoint = sim.dial(1, true);
    sim.wait(2000);
    sim.tracker.dialled(endpoint, false, began, sim.now());
    assert!(sim.stalls().is_empty() && sim.open(Role::Produce) == [0, 0]);
    assert!(sim.overview().brokers.items[0].outages.is_empty());
}
