//! Leaders, epochs and cluster ids.

use kafka_protocol::messages::{MetadataRequest, MetadataResponse};

use crate::event::{BlindReason, Body, Event, SignKind};
use crate::frames::{self, text};
use crate::sim::{BROKERS, Link, Sim, TOPIC};
use crate::track::topics::PartitionKey;

fn changes(sim: &Sim) -> Vec<(i32, i32, Option<i32>)> {
    sim.events()
        .into_iter()
        .filter_map(|event| {
            if let Body::LeaderChange(change) = event.body {
                Some((change.from_broker.unwrap().0, change.to_broker.0, change.epoch))
            } else {
                None
            }
        })
        .collect()
}

#[test]
fn a_change_needs_another_leader_and_a_higher_epoch() {
    let sim = Sim::new();
    let mut link = sim.connect("c", 3);
    // An epoch bump, a spell with no leader, a move, a stale answer, a rival, and a return after none.
    for leader in [(1, 1), (1, 2), (-1, 3), (2, 4), (1, 2), (3, 4), (-1, 5), (2, 6)] {
        link.metadata(&[leader]);
    }
    assert_eq!(changes(&sim), [(1, 2, Some(4))]);
    assert_eq!(
        sim.signs(SignKind::StaleMetadata).iter().map(|sign| (sign.broker.unwrap().0, sign.count)).collect::<Vec<_>>(),
        [(3, 1)]
    );
}

#[test]
fn without_epochs_any_other_leader_is_a_change() {
    let sim = Sim::new();
    let mut link = sim.connect("c", 1);
    [1, 1, 2].into_iter().for_each(|leader| link.metadata(&[(leader, -1)]));
    assert_eq!(changes(&sim), [(1, 2, None)]);
}

#[test]
fn a_topic_made_anew_starts_its_epochs_afresh() {
    let sim = Sim::new();
    let mut link = sim.connect("c", 1);
    link.metadata(&[(1, 50)]);
    for leader in [(2, 0), (3, 1)] {
        sim.wait(10);
        let mut response = frames::metadata(&BROKERS, TOPIC, &[leader]);
        response.topics[0].topic_id = frames::topic_id("again");
        link.metadata_says(&response);
    }
    assert_eq!(changes(&sim), [(2, 3, Some(1))]);
}

#[test]
fn a_new_cluster_id_at_the_same_addresses_resets_the_view() {
    let sim = Sim::new();
    let mut link = sim.connect("c", 1);
    link.metadata(&[(1, 50)]);
    [(2, 0), (3, 1)].into_iter().for_each(|leader| {
        link.metadata_says(&frames::metadata(&BROKERS, TOPIC, &[leader]).with_cluster_id(Some(text("rebuilt"))))
    });
    assert_eq!((changes(&sim), sim.signs(SignKind::Blind)), (vec![(2, 3, Some(1))], vec![]));
}

#[test]
fn a_second_cluster_is_named_and_left_unobserved() {
    let sim = Sim::new();
    sim.connect("c", 1).metadata(&[(1, 1)]);
    let [mut bootstrap, mut other] = [8, 9].map(|broker| sim.connect("c", broker));
    bootstrap
        .metadata_says(&frames::metadata(&[(1, "b9", 9092)], TOPIC, &[(2, 9)]).with_cluster_id(Some(text("staging"))));
    other.produce(sim.batch());
    other.answer(6);
    assert!(sim.signs(SignKind::Blind)[0].detail.contains("cluster staging is relayed unobserved"));
    assert_eq!((changes(&sim), sim.errors()), (vec![], 0));
    assert!(sim.tracker.cluster_snapshot(sim.now()).unobserved_connections.contains(&(BlindReason::OtherCluster, 2)));
}

#[test]
fn metadata_that_comes_in_many_reads_tells_the_same_as_in_one() {
    let listing = |topics: &[&str], leader: fn(i32) -> (i32, i32)| {
        let leaders: Vec<_> = (0..1500).map(leader).collect();
        let topics = topics.iter().flat_map(|topic| frames::metadata(&BROKERS, topic, &leaders).topics);
        frames::metadata(&BROKERS, TOPIC, &[]).with_topics(topics.collect())
    };
    let told = |read_bytes: usize| {
        let sim = Sim::new();
        let [mut link, mut other] = sim.producer("c");
        let mut ask = |ms, answer| {
            sim.at(ms);
            other.send(12, &kafka_protocol::messages::MetadataRequest::default().with_topics(None));
            other.reply_in_reads(&answer, read_bytes);
        };
        ask(0, listing(&[TOPIC, "b", "gone"], |_| (1, 1)));
        ask(100, listing(&[TOPIC, "b", "gone"], |_| (1, 1)));
        let batch = sim.batch();
        link.produce(batch);
        link.answer(6);
        ask(200, listing(&[TOPIC, "b"], |partition| if partition % 500 == 499 { (-1, 2) } else { (2, 2) }));
        sim.at(400);
        other.succeed(batch, 5);
        sim.at(5000);
        let (mut states, mut rest) = (Vec::new(), Vec::new());
        for event in sim.events() {
            match event.body {
                Body::Partitions(listed) => states.extend(listed.partitions),
                body => rest.push(serde_json::to_string(&body).unwrap()),
            }
        }
        rest.sort();
        let view = sim.tracker.cluster_snapshot(sim.now());
        assert_eq!((view.partitions, view.leaderless, changes(&sim).len(), sim.errors()), (3000, 6, 2994, 7));
        (serde_json::to_string(&states).unwrap(), rest)
    };
    let whole = told(usize::MAX);
    assert!([1000, 30_000].into_iter().all(|read_bytes| told(read_bytes) == whole));
}

#[test]
fn a_topic_that_nobody_uses_is_only_a_digest_and_its_changes_are_still_seen() {
    let sim = Sim::new();
    let mut link = sim.connect("c", 1);
    let list = |link: &mut Link<'_>, ms, leaders: [(i32, i32); 2]| {
        let topics = [TOPIC, "other"].into_iter().zip(leaders);
        let topics = topics.flat_map(|(topic, leader)| frames::metadata(&BROKERS, topic, &[leader]).topics);
        sim.at(ms);
        link.metadata_says(&frames::metadata(&BROKERS, TOPIC, &[]).with_topics(topics.collect()));
    };
    let whole = || {
        let cluster = sim.tracker.shared.cluster.lock();
        cluster
            .topics
            .keys()
            .filter_map(|topic| cluster.partition(PartitionKey { topic: *topic, partition: 0 }))
            .count()
    };
    list(&mut link, 0, [(1, 1), (1, 1)]);
    list(&mut link, 1000, [(1, 1), (1, 1)]);
    // The topic that changed last stays whole.
    assert_eq!((whole(), sim.tracker.cluster_snapshot(sim.now()).partitions), (1, 2));
    list(&mut link, 4000, [(2, 2), (3, 2)]);
    list(&mut link, 5000, [(1, 1), (3, 2)]);
    list(&mut link, 7000, [(3, 3), (2, 4)]);
    let unseen = |event: Event| if let Body::LeaderChange(change) = event.body { change.unseen_ms } else { None };
    assert_eq!(Vec::from_iter(sim.events().into_iter().filter_map(unseen)), [3000, 3000, 3000, 2000]);
    assert_eq!(changes(&sim), [(1, 2, Some(2)), (1, 3, Some(2)), (2, 3, Some(3)), (3, 2, Some(4))]);
    assert_eq!((sim.signs(SignKind::StaleMetadata).len(), whole()), (1, 1));
    link.produce(sim.batch());
    assert_eq!(whole(), 2);
}

/// Names `TOPIC` and then another, which leaves `TOPIC` a digest unless something needs it.
fn two_topics(leaders: &[(i32, i32)], others_epoch: i32) -> MetadataResponse {
    let mut answer = frames::metadata(&BROKERS, TOPIC, leaders);
    answer.topics.extend(frames::metadata(&BROKERS, "other", &[(3, others_epoch)]).topics);
    answer
}

#[test]
fn a_digest_remembers_who_told_of_each_partition() {
    for (from, stale, leader) in [(0, 0, 3), (1, 1, 1)] {
        let sim = Sim::new();
        let mut links = [1, 2].map(|broker| sim.connect("c", broker));
        let mut say = |link: usize, ms: i64, leaders: [(i32, i32); 2]| {
            sim.at(ms);
            links[link].send(7, &MetadataRequest::default());
            links[link].reply(&two_topics(&leaders, ms as i32));
        };
        say(0, 0, [(1, 1), (1, 0)]);
        say(1, 1000, [(1, 1), (2, 1)]);
        // Only the broker that gave epoch 1 shows, by going back, that the topic was made anew.
        say(from, 5000, [(3, 0), (2, 1)]);
        assert_eq!(sim.signs(SignKind::StaleMetadata).len(), stale);
        let told = sim.events().into_iter().rev().find_map(|event| match event.body {
            Body::Partitions(listed) if &*listed.topic == TOPIC => {
                listed.partitions.into_iter().find(|it| it.partition == 0)
            }
            _ => None,
        });
        assert_eq!(told.unwrap().leader.unwrap().0, leader);
    }
}

#[test]
fn a_partition_that_a_new_client_may_be_waiting_for_is_no_digest() {
    let sim = Sim::new();
    let mut link = sim.connect("c", 2);
    for _ in 0..2 {
        link.send_metadata_by_name();
        link.reply(&two_topics(&[(1, 1)], 1));
        sim.dial(1, false);
        sim.wait(100);
    }
    let cluster = sim.tracker.shared.cluster.lock();
    let leader = |topic: &_| Some(cluster.leader(PartitionKey { topic: *topic, partition: 0 })?.id?.0);
    assert!(cluster.topics.keys().filter_map(leader).any(|leader| leader == 1));
}
