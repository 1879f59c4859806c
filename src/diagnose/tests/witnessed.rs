//! What a witness adds, beside the same traffic without one.

use super::faults::{assert_causes, causes};
use crate::event::{FindingKind, Listing, PartitionState, Reach, Sighting};
use crate::sim::{Sim, TOPIC};
use crate::wire::BrokerId;

fn saw(sim: &Sim, sighting: Sighting) {
    sim.tracker.witnessed(sighting, sim.now());
}

fn elected(leader: i32, epoch: i32, unseen_ms: u32) -> Sighting {
    let state = PartitionState { leader: Some(BrokerId(leader)), epoch: Some(epoch), ..PartitionState::default() };
    Sighting::Partitions { topic: TOPIC.into(), partitions: vec![state], unseen_ms: Some(unseen_ms), cluster_id: None }
}

fn reach(broker: i32, state: Reach, for_ms: u32) -> Sighting {
    Sighting::Reach { broker: BrokerId(broker), state, for_ms }
}

fn unlisted(broker: i32) -> Sighting {
    Sighting::Listing { broker: BrokerId(broker), address: "b1:9092".into(), state: Listing::Unlisted }
}

fn watch_until(sim: &Sim, until: i64, answering: &[i32], still_leading: &[i32]) {
    let ids = |ids: &[i32]| ids.iter().copied().map(BrokerId).collect();
    while sim.ms() + 1000 <= until {
        sim.wait(1000);
        let (answering, still_leading) = (ids(answering), ids(still_leading));
        saw(
            sim,
            Sighting::Watching {
                for_ms: 1000,
                requests: 17,
                topics: 1,
                answering,
                still_leading,
                quorum_answered: true,
            },
        );
    }
    sim.at(until);
}

#[test]
fn the_election_that_a_lone_client_never_asks_about_is_timed() {
    for (witnessed, charges) in [
        (false, "election_unseen 30000 (broker_hang 1)"),
        (
            true,
            "leader_down 8940 (broker_hang 1), election_unseen 60 (broker_hang 1), request_timeout 21000 (broker_hang 1)",
        ),
    ] {
        let sim = Sim::new();
        let ([mut old, mut new], batch) = (sim.producer("c"), sim.batch());
        old.produce(batch);
        if witnessed {
            sim.at(2000);
            saw(&sim, reach(1, Reach::Silent, 1000));
            watch_until(&sim, 8900, &[2, 3], &[1]);
            sim.at(9000);
            [elected(2, 2, 60), unlisted(1)].into_iter().for_each(|sighting| saw(&sim, sighting));
        }
        sim.at(30_000);
        old.client_closes();
        new.metadata(&[(2, 2)]);
        new.succeed(batch, 0);
        assert_causes(&sim, "broker_hang 1", charges);
        assert_eq!(sim.overview().summary.leader_changes, 1);
    }
}

#[test]
fn a_broker_that_was_fenced_as_it_went_restarted_and_one_that_led_on_crashed() {
    for (fenced_at, fault) in [(100, "broker_restart 1"), (9000, "broker_crash 1")] {
        let sim = Sim::new();
        let _idle = sim.producer("c");
        saw(&sim, reach(1, Reach::Unreachable, 0));
        watch_until(&sim, fenced_at, &[2, 3], &[1]);
        [elected(2, 2, 60), unlisted(1)].into_iter().for_each(|sighting| saw(&sim, sighting));
        assert_eq!(causes(&sim).0, fault);
    }
}

#[test]
fn a_broker_that_only_the_witness_cannot_reach_is_no_fault() {
    for state in [Reach::Silent, Reach::Unreachable] {
        let sim = Sim::new();
        let [mut link, _] = sim.producer("c");
        saw(&sim, reach(1, state, 0));
        for _ in 0..40 {
            watch_until(&sim, sim.ms() + 1000, &[2, 3], &[1]);
            link.succeed(sim.batch(), 10);
        }
        assert_causes(&sim, "", "");
        assert_eq!(sim.overview().findings.total, 0);
    }
}

#[test]
fn a_write_that_hangs_is_the_paths_if_its_broker_answers_the_witness_and_no_follower_is_silent() {
    for (silent, fault) in [(None, "network_path 1"), (Some(3), "broker_hang 3")] {
        let sim = Sim::new();
        let [mut link, _] = sim.producer("c");
        link.produce(sim.batch());
        sim.at(2000);
        silent.into_iter().for_each(|broker| saw(&sim, reach(broker, Reach::Silent, 1000)));
        watch_until(&sim, 8000, &[1, 2], &[]);
        saw(&sim, reach(3, Reach::Answering, 0));
        link.answer(0);
        assert_eq!(causes(&sim).0, fault);
    }
}

#[test]
fn a_write_that_hangs_is_the_paths_if_its_packets_are_lost() {
    for (lost, fault) in [(true, "network_path 1"), (false, "broker_slow 1")] {
        let sim = Sim::new();
        let _warm = sim.producer("c");
        let mut link = sim.connect("c", 1).with_tcp(if lost {
            crate::track::Tcp::Resending
        } else {
            crate::track::Tcp::Acknowledged
        });
        link.succeed(sim.batch(), 8000);
        assert_eq!(causes(&sim).0, fault);
    }
}

#[test]
fn a_lost_quorum_and_a_lagging_broker_are_raised_until_they_end_or_the_witness_does() {
    let lost = Sighting::Quorum { has_leader: false, leader: None, for_ms: 3000 };
    for (sighting, fault, finding, words) in [
        (lost, "no_election 0", FindingKind::NoElection, "no leader since 09:59:57Z"),
        (
            Sighting::Lag { broker: BrokerId(3), behind_ms: Some(2000) },
            "stale_metadata 3",
            FindingKind::MetadataLag,
            "2.0 s behind",
        ),
    ] {
        let sim = Sim::new();
        let _idle = sim.producer("c");
        saw(&sim, sighting);
        assert_eq!(causes(&sim).0, fault);
        let meanwhile = sim.overview();
        assert!(sim.found(finding) && meanwhile.faults.items[0].end.is_none());
        assert!(meanwhile.witness.unwrap().verdict.contains(words));
        sim.at(100_000);
        assert!(sim.overview().faults.items[0].end.is_some());
        assert_eq!(sim.overview().witness.unwrap().verdict, "It has said nothing since 10:00:00Z.");
    }
}

#[test]
fn a_backoff_is_the_clients_from_when_the_new_leader_is_seen_ready() {
    let sim = Sim::new();
    let ([_, mut new], batch) = (sim.producer("c"), sim.batch());
    new.metadata(&[(2, 2)]);
    new.produce(batch);
    new.answer(6);
    sim.at(300);
    saw(
        &sim,
        Sighting::Ready {
            broker: BrokerId(2),
            topic: TOPIC.into(),
            partitions: vec![0],
            named_ms: 300,
            refused_ms: Some(100),
        },
    );
    sim.at(1000);
    new.succeed(batch, 0);
    assert_causes(
        &sim,
        "leader_move 1",
        "leader_not_ready 200 (leader_move 1), recovery_unseen 100 (leader_move 1), backoff 700 (leader_move 1)",
    );
}
