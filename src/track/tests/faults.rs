//! Panics in the observer, and a wall clock that is set.

use super::gist;
use crate::event::{BlindReason, Body, Event, Origin, Role, SignKind};
use crate::pipeline::{Loss, Sink};
use crate::sim::Sim;
use crate::track::Time;

fn refused_then_served(sim: &Sim, client: &str, ms: i64) {
    let (mut link, batch) = (sim.connect(client, 1), sim.batch());
    link.produce(batch);
    link.answer(6);
    link.succeed(batch, ms);
}

#[test]
fn a_panic_blinds_its_connection_and_no_other() {
    let sim = Sim::new();
    let mut unlucky = sim.connect("unlucky", 1);
    unlucky.connection.guarded(sim.now(), |_| panic!("a bug"));
    for _ in 0..3 {
        unlucky.produce(sim.batch());
        unlucky.answer(6);
    }
    sim.expected_faults.set(1);
    let blinded = || sim.tracker.cluster_snapshot(sim.now()).unobserved_connections.contains(&(BlindReason::Fault, 1));
    assert!(blinded() && unlucky.connection.unanswered_since(|_| true).is_none());

    refused_then_served(&sim, "healthy", 100);
    assert_eq!((sim.errors(), sim.stall().duration_ms), (1, 100.0));
    assert_eq!(sim.signs(SignKind::Blind)[0].reason, Some(BlindReason::Fault));
    unlucky.client_closes();
    assert!(!blinded());
}

#[test]
fn a_client_that_panics_in_a_tick_loses_its_stalls_once_and_starves_nobody() {
    let sim = Sim::new();
    let mut unlucky = sim.connect("unlucky", 1);
    unlucky.produce(sim.batch());
    unlucky.answer(6);
    sim.expected_faults.set(1);
    sim.tracker.for_each_client(sim.now(), |client, _| assert!(client.stalls.is_empty(), "a bug"));
    refused_then_served(&sim, "healthy", 1000);
    assert_eq!(&*sim.stall().head.client.client_id, "healthy");
    assert_eq!((sim.open(Role::Produce), sim.errors()), ([0, 0], 2));
}

#[test]
fn a_sink_that_panics_costs_the_other_sinks_nothing() {
    struct Panicking;
    impl Sink for Panicking {
        fn write(&mut self, _: &Origin, events: &[Event], _: Time) -> Option<Loss> {
            assert!(events.is_empty(), "a bug");
            None
        }
    }
    let (sim, mut events) = (Sim::new(), Vec::new());
    sim.dial(1, false);
    sim.pipeline.flush(sim.now(), &mut [&mut Panicking, &mut events]);
    assert!(matches!(events[..], [Event { body: Body::Broker(_), .. }]));
    sim.expected_faults.set(1);
}

#[test]
fn a_step_of_the_wall_clock_changes_no_duration_and_opens_no_stall() {
    for step in [-3_600_000, -2000, 2000, 3_600_000] {
        let sim = Sim::new();
        let ([mut old, mut new], batch) = (sim.producer("c"), sim.batch());
        old.produce(batch);
        old.answer(6);
        sim.at(210);
        sim.step_wall_clock(step);
        sim.at(500);
        new.succeed(batch, 100);
        for round in 0..40 {
            // And back again, between two ticks and amid calm traffic.
            sim.step_wall_clock(if round == 21 { -step } else { 0 });
            new.succeed(sim.batch(), 50);
        }
        sim.wait(6000);
        assert_eq!(gist(&sim.stall()), "600 leadership_error recovered retry exact", "{step}");
        let steps = sim
            .events()
            .into_iter()
            .filter_map(|event| if let Body::ClockStep(step) = event.body { Some(step.by_ms) } else { None });
        assert_eq!(steps.collect::<Vec<_>>(), [step, -step]);
    }
}
