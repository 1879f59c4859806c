//! Each kind of finding, raised from frames on the wire, and a near miss for each.

use kafka_protocol::messages::MetadataResponse;

use super::faults::is_served;
use super::{overview, raised_only_by_the_real_thing as check};
use crate::event::FindingKind::*;
use crate::frames;
use crate::sim::{BROKERS, Link, Sim, TOPIC};

/// One partition, with these replicas and this ISR.
fn listing(leader: i32, epoch: i32, replicas: &[i32], isr: &[i32]) -> MetadataResponse {
    let mut response = frames::metadata(&BROKERS, TOPIC, &[(leader, epoch)]);
    let (partition, ids) =
        (&mut response.topics[0].partitions[0], |ids: &[i32]| ids.iter().map(|id| (*id).into()).collect());
    (partition.replica_nodes, partition.isr_nodes) = (ids(replicas), ids(isr));
    partition.offline_replicas = if leader < 0 { ids(replicas) } else { Vec::new() };
    response
}

/// Refused by broker 1, told of broker 2 after `election` ms, and sending again `backoff` ms later.
fn stall(sim: &Sim, [mut old, mut new]: [Link<'_>; 2], election: i64, backoff: i64) {
    let batch = sim.batch();
    old.produce(batch);
    old.answer(6);
    new.metadata(&[(-1, 2)]);
    sim.wait(election);
    new.metadata(&[(-1, 2)]);
    new.metadata(&[(2, 3)]);
    sim.wait(backoff);
    new.succeed(batch, 0);
}

#[test]
fn transient_election() {
    let (evidence, next) =
        check(TransientElection, |sim, real| stall(sim, sim.producer("c"), if real { 20_000 } else { 30_000 }, 0));
    assert!(evidence.starts_with("At 10:00:00Z ") && next.starts_with("None"), "{evidence} {next}");
}

#[test]
fn preferred_election() {
    for near_miss in [[1, 2, 3], [2, 3, 4]] {
        check(PreferredElection, |sim, real| {
            let [mut link, _] = sim.producer("c");
            link.metadata_says(&listing(2, 2, &if real { [2, 1, 3] } else { near_miss }, &[1, 2, 3, 4]));
        });
    }
}

#[test]
fn broker_loss() {
    let (evidence, _) = check(BrokerLoss, |sim, real| {
        let [_, mut link] = sim.producer("c");
        sim.dial(if real { 1 } else { 7 }, false);
        sim.at(9000);
        link.metadata_without(if real { 1 } else { 7 }, &[(2, 2)]);
    });
    assert!(evidence.starts_with("Broker 1 was gone by 10:00:00Z"), "{evidence}");
}

#[test]
fn brokers_that_go_in_turn_are_a_rolling_restart_only_if_they_hand_over() {
    for hands_over in [true, false] {
        let sim = Sim::new();
        let [mut link, _] = sim.producer("c");
        for broker in 1..=3 {
            let (successor, batch) = (broker % 3 + 1, sim.batch());
            let mut next = sim.connect("c", successor);
            link.produce(batch);
            hands_over.then(|| link.answer(6));
            if hands_over {
                next.metadata_without(broker, &[(successor, broker + 1)]);
            }
            sim.wait(100);
            link.broker_closes();
            sim.dial(broker, false);
            if !hands_over {
                next.polls_until(sim.ms() + 9000, &frames::metadata(&BROKERS, TOPIC, &[(broker, broker)]));
                next.metadata_without(broker, &[(successor, broker + 1)]);
            }
            next.succeed(batch, 0);
            is_served(&sim, &mut next, sim.ms() + 10_000);
            sim.dial(broker, true);
            next.metadata(&[(successor, broker + 1)]);
            is_served(&sim, &mut next, sim.ms() + 10_000);
            link = next;
        }
        sim.wait(30_000);
        let overview = overview(&sim);
        let turns = overview.faults.items.iter().map(|fault| (fault.kind.label(), fault.rolling_restart.is_some()));
        let expected = if hands_over { ("broker_restart", true) } else { ("broker_crash", false) };
        assert_eq!((Vec::from_iter(turns), overview.summary.active_findings), (vec![expected; 3], 0));
        assert_eq!(overview.findings.items.iter().all(|finding| finding.kind.is_benign()), hands_over);
    }
}

#[test]
fn topic_creation() {
    for (error, delay) in [(3, 0), (3, 2000), (5, 2000)] {
        check(TopicCreation, |sim, real| {
            let (mut link, mut unknown) = (sim.connect("c", 1), frames::metadata(&BROKERS, TOPIC, &[]));
            unknown.topics[0].error_code = error;
            link.metadata_says(&unknown);
            sim.wait(delay);
            link.metadata_says(&if real { listing(1, 0, &[1], &[1]) } else { unknown });
        });
    }
}

#[test]
fn offline_partition() {
    let (evidence, next) = check(OfflinePartition, |sim, real| {
        let [mut link, _] = sim.producer("c");
        link.polls_until(if real { 63_000 } else { 59_000 }, &listing(-1, 2, &[1, 2], &[1]));
        link.metadata(&[(1, 3)]);
    });
    assert_eq!(evidence, "settlements/0 has had no leader for 62.1 s; ISR 1, offline replicas 1,2.");
    assert!(next.contains("--unavailable-partitions"));
}

#[test]
fn metadata_lag_from_errors_that_outlast_refreshing() {
    check(MetadataLag, |sim, real| {
        let ([mut link, mut other], batch) = (sim.producer("c"), sim.batch());
        for _ in 0..if real { 123 } else { 118 } {
            link.produce(batch);
            link.answer(6);
            other.metadata(&[(1, 1)]);
            sim.wait(1000);
        }
    });
}

#[test]
fn metadata_lag_names_the_broker_that_keeps_giving_an_old_leader() {
    let (evidence, _) = check(MetadataLag, |sim, real| {
        let ([mut link, _], mut lagging) = (sim.producer("c"), sim.connect("c", 3));
        link.metadata(&[(2, 2)]);
        for _ in 0..if real { 20 } else { 3 } {
            lagging.metadata(&[(1, 1)]);
            sim.wait(1000);
        }
    });
    assert!(evidence.starts_with("Broker 3 gave outdated Metadata from 10:00:00Z"), "{evidence}");
}

#[test]
fn stale_client() {
    for (told, expected) in [
        (true, "still sent to broker 1 5.1 s after it was told of broker 2"),
        (false, "refused for 5.1 s without once learning who leads"),
    ] {
        let (evidence, _) = check(StaleClient, |sim, real| {
            let ([mut link, _], batch) = (sim.producer("c"), sim.batch());
            for ms in [0, if real { 5100 } else { 4900 }] {
                sim.at(ms);
                link.produce(batch);
                if told { link.refuse_with_hint(2, 2) } else { link.answer(6) }
            }
        });
        assert_eq!(evidence, format!("Client c on settlements/0: {expected}."));
    }
}

#[test]
fn slow_retry() {
    check(SlowRetry, |sim, real| stall(sim, sim.producer("c"), 1000, if real { 1100 } else { 900 }));
}

#[test]
fn flapping_broker() {
    let flap = |sim: &Sim, isr_when_away: &[i32], apart: i64| {
        let [mut link, _] = sim.producer("c");
        for epoch in [2, 4, 6] {
            link.metadata_says(&listing(2, epoch, &[1, 2, 3], isr_when_away));
            sim.wait(apart);
            link.metadata_says(&listing(1, epoch + 1, &[1, 2, 3], &[1, 2, 3]));
            sim.wait(apart);
        }
    };
    let (evidence, _) = check(FlappingBroker, |sim, real| flap(sim, &[2, 3], if real { 60_000 } else { 200_000 }));
    assert!(evidence.starts_with("Broker 1 has lost the leadership of settlements/0 3 times"), "{evidence}");
    // A drill leaves the old leader in sync.
    check(FlappingBroker, |sim, real| flap(sim, if real { &[2, 3] } else { &[1, 2, 3] }, 5000));
}

/// In each step, `moving` says which partitions go from broker 1 to broker 2.
fn elections(sim: &Sim, moving: impl Fn(usize) -> std::ops::Range<usize>, isr: &[i32]) {
    let (mut link, mut answer) = (sim.connect("c", 1), frames::metadata(&BROKERS, TOPIC, &[(1, 1); 1000]));
    link.metadata_says(&answer);
    for step in 0..40 {
        for partition in &mut answer.topics[0].partitions[moving(step)] {
            (partition.leader_id, partition.leader_epoch) = (2.into(), 2);
            partition.isr_nodes = isr.iter().map(|id| (*id).into()).collect();
        }
        link.metadata_says(&answer);
        sim.wait(8000);
    }
}

#[test]
fn election_storm_is_not_one_mass_move() {
    // The near miss has far more elections, and even some in every minute.
    let at_once = |step| if step == 20 { 100..1000 } else { step..step + usize::from(step % 7 == 0) };
    check(ElectionStorm, |sim, real| elections(sim, |step| if real { step..step + 1 } else { at_once(step) }, &[2, 3]));
}

#[test]
fn election_storm_is_not_a_long_drill() {
    check(ElectionStorm, |sim, real| elections(sim, |step| step..step + 1, if real { &[2, 3] } else { &[1, 2, 3] }));
}

#[test]
fn isr_shrink() {
    let (evidence, _) = check(IsrShrink, |sim, real| {
        let [mut link, _] = sim.producer("c");
        link.metadata_says(&listing(1, 1, &[1, 2, 3], &[1, 2]));
        sim.wait(if real { 32_000 } else { 20_000 });
        link.metadata(&[(1, 1)]);
    });
    assert_eq!(
        evidence,
        "Clients last saw 1 partition under-replicated, such as settlements/0 with ISR 1,2 of replicas 1,2,3."
    );
    check(IsrShrink, |sim, real| {
        let [mut link, _] = sim.producer("c");
        link.produce(sim.batch());
        link.answer(if real { 19 } else { 6 });
    });
    check(IsrShrink, |sim, real| {
        let [mut link, _] = sim.producer("c");
        while sim.ms() < 310_000 {
            link.metadata_says(&listing(1, 1, &[1, 2, 3], &[1, 2]));
            link.metadata(&[(1, 1)]);
            sim.wait(if real { 1500 } else { 2500 });
        }
    });
}

#[test]
fn leader_imbalance() {
    let (evidence, _) = check(LeaderImbalance, |sim, real| {
        let mut leaders = [(1, 1); 20];
        leaders[..if real { 3 } else { 2 }].fill((2, 1));
        sim.connect("c", 1).metadata(&leaders);
        sim.wait(30_000);
    });
    assert_eq!(
        evidence,
        "Other brokers lead 3 of broker 1's 20 preferred partitions. Leaders per broker: 1: 17, 2: 3, 3: 0."
    );
}

#[test]
fn suspected_data_loss_is_not_an_isr_that_grew_unseen() {
    let (evidence, _) = check(SuspectedDataLoss, |sim, real| {
        let [mut link, _] = sim.producer("c");
        link.metadata_says(&listing(1, 1, &[1, 2], &[1]));
        link.metadata_says(&listing(2, 2, &[1, 2], if real { &[2] } else { &[1, 2] }));
    });
    assert_eq!(evidence, "Broker 2 leads settlements/0 but was not in its last known ISR (1).");
    check(SuspectedDataLoss, |sim, real| {
        let [mut link, _] = sim.producer("c");
        sim.dial(2, false);
        link.metadata_says(&listing(1, 1, &[1, 2], &[1]));
        sim.wait(1000);
        if real {
            link.metadata_says(&listing(-1, 2, &[1, 2], &[]));
        }
        sim.dial(2, true);
        sim.wait(1000);
        link.metadata_says(&listing(2, 3, &[1, 2], &[2]));
    });
}

#[test]
fn retry_storm() {
    let (evidence, _) = check(RetryStorm, |sim, real| {
        let [mut link, _] = sim.producer("c");
        sim.at(8000);
        (0..if real { 1000 } else { 100 }).for_each(|_| link.metadata(&[(1, 1)]));
    });
    assert_eq!(evidence, "Client c sent 100 Metadata requests a second, against its usual 0.1.");
}

#[test]
fn slow_broker_for_a_quota() {
    check(SlowBroker, |sim, real| {
        let [mut link, _] = sim.producer("c");
        link.produce(sim.batch());
        link.reply(&link.answer_with(0).with_throttle_time_ms(if real { 500 } else { 0 }));
    });
}

#[test]
fn misrouted_write() {
    check(MisroutedWrite, |sim, real| {
        let mut link = sim.connect("c", 1);
        link.metadata(&[(2, 2)]);
        link.produce_unacknowledged();
        if real { link.broker_closes() } else { link.client_closes() }
    });
}

#[test]
fn blind_spot_stays_raised_while_it_lasts() {
    let sim = Sim::new();
    let [mut link, _] = sim.producer("c");
    assert_eq!(overview(&sim).summary.blind_spots, 0);
    let mut encrypted = sim.connect("c", 1);
    encrypted.connection.client_sent(0, b"\x16\x03\x01\x02\x00", sim.now());
    encrypted.connection.broker_sent(0, b"\x16\x03\x03\x02\x00", sim.now());
    sim.wait(100_000);
    let during = overview(&sim);
    assert_eq!((during.findings.items[0].kind, during.summary.health.label()), (BlindSpot, "blind"));
    drop(encrypted);
    link.metadata(&[(1, 1)]);
    sim.wait(40_000);
    assert_eq!(overview(&sim).summary.health.label(), "calm");
}

#[test]
fn an_incident_is_told_with_its_clients_side_by_side() {
    let sim = Sim::new();
    let [mut payments, mut audit] =
        ["payments", "audit"].map(|client| [1, 2].map(|broker| sim.connect(client, broker)));
    payments[1].metadata(&[(1, 1); 34]);
    sim.at(0);
    let batch = sim.batch();
    for [link, _] in [&mut payments, &mut audit] {
        link.produce(batch);
        link.connection.broker_closed(sim.now());
    }
    sim.dial(1, false);
    sim.at(2400);
    payments[1].metadata(&[(1, 1); 34]);
    payments[1].metadata_without(1, &[(2, 2); 34]);
    for (ms, [_, link]) in [(2600, &mut payments), (7100, &mut audit)] {
        sim.at(ms);
        link.succeed(batch, 0);
    }
    let overview = overview(&sim);
    let [incident] = &overview.incidents.items[..] else { panic!("{:#?}", overview.incidents) };
    let story = "Broker 1 dropped its connections at 10:00:00Z without handing over, and has been gone for 18.1 s. \
                 Its 34 partitions had new leaders within 2.4 s. 34 leader changes. \
                 Client audit paused for 7.1 s, of which 4.7 s was its own wait; payments paused for 2.6 s, of which 200 ms was its own wait. Recovered.";
    assert_eq!(
        (&incident.story[..], &incident.kinds[..], incident.partitions.total),
        (story, &[BrokerLoss, SlowRetry][..], 34)
    );
}

#[test]
fn a_transaction_whose_coordinator_is_moving_is_no_isr_shrink() {
    check(IsrShrink, |sim, real| {
        let [mut link, _] = sim.producer("c");
        let request =
            frames::produce(TOPIC, -1, &[(0, sim.batch())]).with_transactional_id(Some(frames::text("t").into()));
        while sim.ms() < if real { 32_000 } else { 20_000 } {
            link.send(11, &request);
            link.reply(&frames::produced(TOPIC, &[(0, 19)]));
            sim.wait(1000);
        }
    });
}
