//! Time that the client itself spends, and look-alikes in which it is the broker's.

use super::{blame, gist};
use crate::event::{FindingKind, Role};
use crate::frames::{fetched, produce, request, response};
use crate::sim::{Sim, TOPIC};

#[test]
fn a_pause_in_mid_request_is_the_clients_unless_the_broker_was_not_reading() {
    for broker_was_full in [false, true] {
        let sim = Sim::new();
        let [mut link, _] = sim.producer("c");
        let frame = request(12, 99, "c", &produce(TOPIC, -1, &[(0, sim.batch())]));
        link.connection.client_sent(0, &frame[..60], sim.now());
        sim.at(3000);
        if broker_was_full {
            link.connection.broker_caught_up(sim.now());
        }
        link.connection.client_sent(0, &frame[60..], sim.now());
        sim.at(3050);
        link.connection.broker_sent(0, &response(12, 99, &crate::frames::produced(TOPIC, &[(0, 0)])), sim.now());
        sim.wait(6000);
        assert_eq!(blame(&sim.stall()), if broker_was_full { [0.0, 0.0, 3050.0] } else { [0.0, 3000.0, 0.0] });
    }
}

#[test]
fn a_response_left_unread_is_the_clients_and_one_that_stops_coming_is_not() {
    for client_was_full in [true, false] {
        let sim = Sim::new();
        let mut link = sim.connect("c", 1);
        sim.at(0);
        link.fetch(0, &[(0, 0)], &[]);
        let frame = response(17, 1, &fetched(TOPIC, &[(0, 0)], 20 << 20));
        link.connection.broker_sent(0, &frame[..1 << 20], sim.now());
        link.connection.client_is_reading(!client_was_full, sim.now());
        sim.at(4000);
        assert_eq!(sim.open(Role::Fetch), [(!client_was_full).into(), 0]);
        link.connection.client_is_reading(true, sim.now());
        link.connection.broker_sent(0, &frame[1 << 20..], sim.now());
        sim.wait(6000);
        assert_eq!(blame(&sim.stall()), if client_was_full { [0.0, 4000.0, 0.0] } else { [0.0, 0.0, 3500.0] });
        assert_eq!(
            (sim.found(FindingKind::UnclearFault), sim.overview().incidents.total),
            (!client_was_full, (!client_was_full).into())
        );
    }
}

#[test]
fn a_request_that_the_client_closed_on_does_not_hide_a_later_crash() {
    let sim = Sim::new();
    let [mut old, mut new] = sim.producer("c");
    old.produce(sim.batch());
    old.client_closes();
    let mut again = sim.connect("c", 1);
    for _ in 0..20 {
        sim.wait(50);
        again.succeed(sim.batch(), 50);
    }
    let held = sim.batch();
    sim.wait(1);
    again.broker_closes();
    sim.dial(1, false);
    sim.wait(2950);
    new.metadata(&[(2, 2)]);
    new.succeed(held, 50);
    assert_eq!(gist(&sim.stall()), "3000 connection recovered batch_age lower");
}
