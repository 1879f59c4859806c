//! Kinds of trouble that Kafka's users have reported, each beside what looks like it.

use super::faults::{assert_causes, causes, is_served};
use super::overview;
use crate::diagnose::FaultKind;
use crate::event::{Finding, FindingKind, Party};
use crate::frames::{self, Records};
use crate::sim::{BROKERS, Sim, TOPIC};
use crate::track::BEAT_EVERY;

/// Broker 1 refuses one batch each 100 ms until then, and stays the leader.
fn is_refused(sim: &Sim, error: i16, until: i64) {
    let ([mut link, mut other], batch) = (sim.producer("c"), sim.batch());
    while sim.ms() < until {
        link.produce(batch);
        link.answer(error);
        other.metadata(&[(1, 1)]);
        sim.wait(100);
    }
}

#[test]
fn a_refusal_that_goes_on_is_told_as_it_stands_with_its_error() {
    for (error, name, next) in
        [(19, "NOT_ENOUGH_REPLICAS", "min.insync.replicas"), (56, "KAFKA_STORAGE_ERROR", "log"), (6, "NOT_LEADER", "")]
    {
        let sim = Sim::new();
        is_refused(&sim, error, 9000);
        let overview = sim.overview();
        let [fault] = &overview.faults.items[..] else { panic!("{:#?}", overview.faults) };
        assert_eq!((fault.kind, fault.broker.unwrap().0, fault.end.is_none()), (FaultKind::BrokerRefusing, 1, true));
        assert!(fault.evidence.contains(name) && fault.evidence.contains("9.0 s"), "{}", fault.evidence);
        assert!(fault.next_step.contains(next), "{}", fault.next_step);
        let is_raised = |finding: &Finding| finding.kind == FindingKind::BrokerRefusing && finding.cleared.is_none();
        assert!(overview.findings.items.iter().any(is_raised), "{:#?}", overview.findings);
    }
}

#[test]
fn a_broker_that_is_back_behind_a_balancer_that_admits_nobody_is_the_paths() {
    let sim = Sim::new();
    let ([mut old, mut other], batch) = (sim.producer("c"), sim.batch());
    old.produce(batch);
    old.answer(6);
    other.metadata_without(1, &[(2, 2)]);
    other.succeed(batch, 0);
    sim.wait(500);
    old.broker_closes();
    while sim.ms() < 20_000 {
        sim.dial(1, false);
        is_served(&sim, &mut other, sim.ms() + 500);
    }
    let batch = sim.batch();
    other.produce(batch);
    other.answer(6);
    while sim.ms() < 27_000 {
        other.metadata(&[(1, 3)]);
        sim.dial(1, false);
        sim.wait(500);
    }
    sim.connect("c", 1).succeed(batch, 0);
    let overview = overview(&sim);
    let kinds = Vec::from_iter(overview.faults.items.iter().map(|fault| fault.kind));
    assert!(
        kinds.contains(&FaultKind::NetworkPath) && kinds.contains(&FaultKind::BrokerRestart),
        "{:?}",
        overview.faults
    );
    assert!(!kinds.contains(&FaultKind::BrokerCrash) && !kinds.contains(&FaultKind::NoElection), "{kinds:?}");
    let pause = &overview.pauses.items[0];
    // The last half second follows the last dial that failed.
    let charges = Vec::from_iter(pause.charges.iter().map(|charge| (charge.party, charge.ms)));
    assert_eq!(charges, [(Party::Network, 6500.0), (Party::Client, 500.0)]);
    assert_eq!(pause.advice, None);
}

#[test]
fn a_write_behind_the_clients_own_long_poll_names_no_broker() {
    let sim = Sim::new();
    let [mut link, _] = sim.producer("c");
    link.send(17, &frames::fetch(TOPIC, 0, &[(0, 70)], &[]).with_max_wait_ms(2000));
    link.produce(sim.batch());
    sim.at(2000);
    link.fetched(&[(0, 0)]);
    link.answer(0);
    assert_eq!((causes(&sim).0.as_str(), sim.overview().findings.total), ("", 0));
    assert_eq!(sim.stall().blame_ms.client, 2000.0);
}

#[test]
fn a_broker_that_closes_on_one_oversized_request_is_refusing_it_and_one_that_closes_on_any_is_not() {
    for size in [200_000, 0] {
        let sim = Sim::new();
        let (_warm, batch) = (sim.producer("c"), Records { size: size.max(sim.batch().size), ..sim.batch() });
        for _ in 0..10 {
            let mut link = sim.connect("c", 1);
            link.metadata(&[(1, 1)]);
            sim.wait(100);
            link.produce(batch);
            link.broker_closes();
            sim.wait(700);
        }
        let fault = overview(&sim).faults.items.remove(0);
        assert_eq!(fault.kind == FaultKind::BrokerRefusing, size > 0, "{fault:#?}");
        assert_eq!(fault.evidence.contains("bytes"), size > 0, "{}", fault.evidence);
    }
}

#[test]
fn a_wait_is_the_proxys_if_its_own_timer_was_late_too() {
    for is_starved in [true, false] {
        let sim = Sim::new();
        let [mut link, _] = sim.producer("c");
        let beat = BEAT_EVERY.as_millis() as i64;
        sim.tracker.beat(sim.now());
        link.produce(sim.batch());
        for _ in 0..5000 / beat {
            sim.wait(beat);
            (!is_starved).then(|| sim.tracker.beat(sim.now()));
        }
        sim.tracker.beat(sim.now());
        link.answer(0);
        for _ in 0..8 {
            sim.wait(beat);
            sim.tracker.beat(sim.now());
        }
        let faults = causes(&sim).0;
        assert_eq!((faults == "proxy 0", sim.found(FindingKind::ProxyStarved)), (is_starved, is_starved), "{faults}");
    }
}

#[test]
fn a_broker_that_never_returns_is_a_fault_that_ends_and_is_counted_once() {
    let sim = Sim::new();
    let ([mut old, mut new], batch) = (sim.producer("c"), sim.batch());
    old.produce(batch);
    old.broker_closes();
    sim.dial(1, false);
    new.polls_until(9000, &frames::metadata(&BROKERS, TOPIC, &[(1, 1)]));
    new.metadata(&[(1, 1)]);
    new.metadata_without(1, &[(2, 2)]);
    new.succeed(batch, 0);
    sim.wait(420_000);
    assert_causes(&sim, "broker_crash 1", "leader_down 8600 (broker_crash 1), election_unseen 400 (broker_crash 1)");
    let overview = sim.overview();
    let loss = overview.findings.items.iter().find(|finding| finding.kind == FindingKind::BrokerLoss).unwrap();
    assert!(overview.faults.items[0].end.is_some() && loss.cleared.is_some());
    assert_eq!(sim.pipeline.diagnosis.lock().fault_counts().iter().map(|(_, _, count, _)| count).sum::<u64>(), 1);
}
