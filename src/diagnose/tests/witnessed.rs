//! What a witness adds, beside the same traffic without one.

use super::faults::{assert_causes, causes};
use crate::event::{FindingKind, Listing, PartitionState, Reach, Sighting};
use crate::sim::{Sim, TOPIC};
use crate::track::Tcp;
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
    for (witnessed, fault, charges) in [
        (false, "broker_hang 1 or broker_isolated 1", "election_unseen 30000 (several)"),
        (
            true,
            "broker_hang 1",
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
        new.metadata_without(1, &[(2, 2)]);
        new.succeed(batch, 0);
        assert_causes(&sim, fault, charges);
        assert_eq!(sim.overview().summary.leader_changes, 1);
    }
}

#[test]
fn a_broker_that_was_fenced_before_it_went_restarted_and_one_that_led_on_did_not() {
    for (leads_on, fault) in [(false, "broker_restart 1"), (true, "broker_loss 1")] {
        let sim = Sim::new();
        let _idle = sim.producer("c");
        watch_until(&sim, 2000, &[1, 2, 3], &[]);
        if leads_on {
            saw(&sim, reach(1, Reach::Unreachable, 0));
            watch_until(&sim, 11_000, &[2, 3], &[1]);
        }
        [elected(2, 2, 60), unlisted(1)].into_iter().for_each(|sighting| saw(&sim, sighting));
        sim.wait(500);
        (!leads_on).then(|| saw(&sim, reach(1, Reach::Unreachable, 0)));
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
fn a_write_that_hangs_is_a_silent_followers_and_no_hang_of_a_leader_that_answers_the_witness() {
    for silent in [None, Some(3)] {
        let sim = Sim::new();
        let [mut link, _] = sim.producer("c");
        link.produce(sim.batch());
        sim.at(2000);
        silent.into_iter().for_each(|broker| saw(&sim, reach(broker, Reach::Silent, 1900)));
        watch_until(&sim, 8000, if silent.is_some() { &[1, 2] } else { &[1, 2, 3] }, &[]);
        saw(&sim, reach(3, Reach::Answering, 0));
        link.answer(0);
        let faults = causes(&sim).0;
        assert!(if silent.is_some() { faults == "broker_hang 3" } else { !faults.contains("hang") }, "{faults}");
    }
}

#[test]
fn unacknowledged_bytes_are_a_dead_host_or_the_path_and_the_witness_tells_which() {
    for (witnessed, fault) in [(false, "broker_hang 1 or network_path 1"), (true, "network_path 1")] {
        let sim = Sim::new();
        let _warm = sim.producer("c");
        let mut link = sim.connect("c", 1).with_tcp(Tcp::Resending);
        link.produce(sim.batch());
        witnessed.then(|| watch_until(&sim, 8000, &[1, 2, 3], &[]));
        sim.at(8000);
        link.answer(0);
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

#[test]
fn a_crash_that_the_witness_meets_just_before_the_client_does_is_not_the_paths() {
    let sim = Sim::new();
    let [mut old, _] = sim.producer("c");
    old.produce(sim.batch());
    saw(&sim, reach(1, Reach::Unreachable, 0));
    sim.wait(100);
    old.broker_closes();
    sim.dial(1, false);
    watch_until(&sim, 4000, &[2, 3], &[1]);
    let faults = sim.overview().faults.items;
    assert!(faults[0].candidates.iter().any(|candidate| candidate.kind.label() == "broker_crash"), "{faults:#?}");
}
