//! Leaders, epochs and cluster ids.

use crate::event::{BlindReason, Body, SignKind};
use crate::frames::{self, text};
use crate::sim::{BROKERS, Sim, TOPIC};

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
