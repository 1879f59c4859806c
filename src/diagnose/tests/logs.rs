//! What only happens over logs: many sidecars, and runs that were killed.

use super::{feed, origin};
use crate::diagnose::Filter;
use crate::event::{Body, BrokerChange, BrokerState, Event, LeaderChange, Origin, Outcome, Run, Timestamp};
use crate::sim::Sim;
use crate::wire::BrokerId;

#[test]
fn one_election_seen_by_ten_sidecars_is_one_election() {
    let mut events = Vec::new();
    for pod in 0..10 {
        let sim = Sim::new();
        let ([mut old, mut new], batch) = (sim.producer("payments"), sim.batch());
        // The last is idle, and hears of it only when the epoch has risen again.
        sim.at(if pod == 9 { 20_000 } else { pod * 30 });
        old.produce(batch);
        old.refuse_with_hint(2, if pod == 9 { 3 } else { 2 });
        new.succeed(batch, 100);
        sim.at(sim.ms().max(10_000));
        new.metadata(&[(2, 3)]);
        sim.stalls();
        events.extend(sim.events().into_iter().map(|event| (origin(&format!("pod-{pod}")), event)));
    }
    events.sort_by_key(|(_, event)| event.time);
    let summary = feed(events).view(&Filter::default(), 0).summary();
    assert_eq!((summary.leader_changes, summary.incidents, summary.stalls, summary.clients), (1, 1, 10, 10));
}

#[test]
fn a_stall_outlives_the_kill_of_its_proxy() {
    let sim = Sim::new();
    let [mut link, _] = sim.producer("c");
    link.produce(sim.batch());
    link.answer(6);
    sim.at(1500);
    let restarted = (
        Origin { run_id: "next".into(), ..origin("pod") },
        Event { time: sim.tracker.timestamp(sim.now()), body: Body::RunStarted(Run::default()) },
    );
    let mut diagnosis = feed(sim.events().into_iter().map(|event| (origin("pod"), event)).chain([restarted]));
    diagnosis.conclude();
    let overview = diagnosis.view(&Filter::default(), 10).overview();
    let stall = &overview.stalls.items[0].stall;
    assert_eq!((stall.outcome, stall.duration_ms, overview.summary.open_stalls), (Outcome::Open, 1000.0, 0));
}

#[test]
fn a_killed_sidecars_stall_does_not_grow_on_the_clocks_of_others() {
    let sim = Sim::new();
    let [mut link, _] = sim.producer("c");
    link.produce(sim.batch());
    link.answer(6);
    sim.at(1500);
    let hours_later = Event {
        time: sim.tracker.timestamp(sim.now()) + std::time::Duration::from_secs(10_000),
        body: Body::RunStarted(Run::default()),
    };
    let mut diagnosis = feed(
        sim.events().into_iter().map(|event| (origin("pod"), event)).chain([(origin("replacement"), hours_later)]),
    );
    diagnosis.conclude();
    let summary = diagnosis.view(&Filter::default(), 0).summary();
    assert_eq!((summary.longest_stall_ms, summary.open_stalls), (Some(1000.0), 0));
}

#[test]
fn a_pod_that_is_killed_in_mid_stall_keeps_no_incident_going() {
    let refused_at = |ms: i64, recovers: bool| {
        let sim = Sim::new();
        let [mut old, mut new] = sim.producer("c");
        super::faults::is_served(&sim, &mut old, ms);
        let batch = sim.batch();
        old.produce(batch);
        old.answer(6);
        sim.wait(1500);
        if recovers {
            new.succeed(batch, 0);
            sim.wait(1000);
        }
        sim.events()
    };
    let mut events = Vec::from_iter(refused_at(0, false).into_iter().map(|event| (origin("killed"), event)));
    events.extend(refused_at(200_000, true).into_iter().map(|event| (origin("other"), event)));
    events.sort_by_key(|(_, event)| event.time);
    let mut diagnosis = feed(events);
    diagnosis.conclude();
    let incidents = diagnosis.view(&Filter::default(), 10).incidents().items;
    assert_eq!(Vec::from_iter(incidents.iter().map(|incident| incident.end.0 - incident.start.0)), [1500, 1000]);
}

#[test]
fn a_second_pod_under_the_same_name_ends_no_stall_and_is_no_restart() {
    let sim = Sim::new();
    let ([mut old, mut new], batch) = (sim.producer("c"), sim.batch());
    old.produce(batch);
    old.answer(6);
    sim.at(2000);
    let mut events = Vec::from_iter(sim.events().into_iter().map(|event| (origin("pod"), event)));
    let (known, time) = (events.len(), sim.tracker.timestamp(sim.now()));
    events.push((
        Origin { run_id: "twin".into(), ..origin("pod") },
        Event { time, body: Body::RunStarted(Run::default()) },
    ));
    new.succeed(batch, 6000);
    sim.wait(2000);
    events.extend(sim.events().into_iter().skip(known).map(|event| (origin("pod"), event)));
    let mut diagnosis = feed(events);
    diagnosis.conclude();
    let overview = diagnosis.view(&Filter::default(), 10).overview();
    assert_eq!((overview.summary.stalls, overview.summary.longest_stall_ms), (1, Some(8000.0)));
    assert!(overview.faults.items.iter().all(|fault| fault.kind.label() != "proxy"), "{:#?}", overview.faults);
}

#[test]
fn a_rotated_log_still_says_which_library_a_client_uses() {
    let sim = Sim::new();
    let [mut link, _] = sim.producer("c");
    sim.at(700_000);
    link.succeed(sim.batch(), 10);
    let last = sim.events().into_iter().rfind(|event| matches!(event.body, Body::Client(_))).unwrap();
    assert_eq!(last.time.0 - crate::sim::ZERO_MS, 700_000);
}

#[test]
fn a_step_of_the_wall_clock_neither_ages_nor_freezes_what_is_going_on() {
    let after = |step: i64, seconds: i64| {
        let sim = Sim::new();
        let [mut link, _] = sim.producer("c");
        link.produce(sim.batch());
        link.answer(6);
        let leaderless = crate::frames::metadata(&crate::sim::BROKERS, crate::sim::TOPIC, &[(-1, 2)]);
        link.polls_until(5000, &leaderless);
        sim.step_wall_clock(step);
        link.polls_until(seconds * 1000, &leaderless);
        let overview = super::overview(&sim);
        let findings: Vec<String> = overview
            .findings
            .items
            .into_iter()
            .map(|finding| finding.evidence.rsplit(":00:00Z").next().unwrap().to_owned())
            .collect();
        (overview.summary.oldest_open_stall_ms, overview.summary.incidents, findings)
    };
    assert_eq!(after(0, 10), (Some(21_000.0), 1, vec![]));
    assert!(after(0, 70).2[0].contains("no leader for 69.1 s"));
    for (step, seconds) in [(-3_600_000, 10), (-3_600_000, 70), (3_600_000, 10), (3_600_000, 70)] {
        assert_eq!(after(step, seconds), after(0, seconds), "{step}");
    }
}

#[test]
fn a_client_shows_the_age_of_its_open_stall_beside_its_total() {
    let sim = Sim::new();
    let [mut link, _] = sim.producer("c");
    link.produce(sim.batch());
    link.answer(6);
    let client = super::overview(&sim).clients.items.remove(0);
    assert_eq!((client.stalled_ms, client.open_stalls, client.oldest_open_stall_ms), (0.0, 1, Some(11_000.0)));
}

#[test]
fn the_same_leader_one_epoch_later_is_no_second_change_and_two_epochs_later_it_is() {
    for (epoch, changes) in [(3, 1), (4, 2)] {
        let seen_by = |(pod, epoch)| {
            let sim = Sim::new();
            let [mut link, _] = sim.producer("payments");
            sim.at(i64::from(epoch) * 100);
            link.metadata(&[(2, epoch)]);
            sim.events().into_iter().map(move |event| (origin(pod), event))
        };
        let mut events = Vec::from_iter([("first", 2), ("second", epoch)].into_iter().flat_map(seen_by));
        events.sort_by_key(|(_, event)| event.time);
        assert_eq!(feed(events).cluster.leader_changes, changes);
    }
}

#[test]
fn brokers_that_have_left_keep_their_history_and_take_no_room_in_later_samples() {
    let at = |second: i32| Timestamp(1_700_000_000_000 + i64::from(second) * 1000);
    // Each new broker takes over the one partition, and the one before it leaves.
    let events = (1..=100).flat_map(|id| {
        let (topic, epoch) = ("orders".into(), Some(id));
        let moved = LeaderChange {
            topic,
            partition: 0,
            from_broker: None,
            to_broker: BrokerId(id),
            epoch,
            cluster_id: None,
            unseen_ms: None,
        };
        let left =
            BrokerChange { broker: Some(BrokerId(id - 1)), address: "kafka:9092".into(), state: BrokerState::Unlisted };
        [Body::Broker(left), Body::LeaderChange(moved)].map(|body| (origin("pod"), Event { time: at(id), body }))
    });
    let diagnosis = feed(events);
    assert_eq!(diagnosis.cluster.samples.back(), Some(&(at(100), vec![(BrokerId(100), 1)])));
    let brokers = diagnosis.view(&Filter::default(), 200).brokers().items;
    let seventh = brokers.iter().find(|broker| broker.broker == BrokerId(7)).unwrap();
    assert_eq!(seventh.leaders_over_time, [(at(7), 1), (at(8), 0)]);
}

#[test]
fn brokers_that_have_left_make_room_for_new_ones_unless_a_partition_counts_on_them() {
    let change =
        |id, state| Body::Broker(BrokerChange { broker: Some(BrokerId(id)), address: "kafka:9092".into(), state });
    let (topic, to_broker) = ("orders".into(), BrokerId(1));
    let led = LeaderChange {
        topic,
        partition: 0,
        from_broker: None,
        to_broker,
        epoch: Some(1),
        cluster_id: None,
        unseen_ms: None,
    };
    let visits = (1..=4095).flat_map(|id| [BrokerState::Listed, BrokerState::Unlisted].map(|state| change(id, state)));
    let newcomers = [5000, 5001].map(|id| change(id, BrokerState::Listed));
    let bodies = [Body::LeaderChange(led)].into_iter().chain(visits).chain(newcomers);
    let diagnosis = feed(bodies.map(|body| (origin("pod"), Event { time: Timestamp(1_700_000_000_000), body })));
    assert_eq!(Vec::from_iter(diagnosis.cluster.brokers.keys().map(|id| id.0)), [1, 5000, 5001]);
}
