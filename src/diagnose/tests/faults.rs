//! Each fault and what is charged to it, beside what looks like it.

use std::collections::BTreeSet;

use kafka_protocol::messages::{MetadataRequest, metadata_request::MetadataRequestTopic};

use super::overview;
use crate::event::FindingKind;
use crate::frames::{self, text};
use crate::sim::{BROKERS, Link, Sim, TOPIC, ZERO_MS};

/// Each fault's kind and broker, oldest first; and the charges of the longest pause.
pub fn causes(sim: &Sim) -> (String, String) {
    let overview = overview(sim);
    let mut faults = overview.faults.items;
    faults.sort_by_key(|fault| fault.start);
    let named = |id| {
        let fault = faults.iter().find(|fault| Some(fault.fault_id) == id);
        let candidates = fault.iter().flat_map(|fault| &fault.candidates);
        let each = candidates.map(|it| format!("{} {}", it.kind.label(), it.broker.map_or(0, |id| id.0)));
        each.reduce(|some, next| format!("{some} or {next}")).unwrap_or("none".to_owned())
    };
    let short = |id| Some(named(id)).filter(|name| !name.contains(" or ")).unwrap_or("several".to_owned());
    let charges = overview.pauses.items.iter().take(1).flat_map(|pause| &pause.charges);
    let charges = charges.map(|charge| format!("{} {} ({})", charge.reason.label(), charge.ms, short(charge.fault_id)));
    let faults: Vec<_> = faults.iter().map(|fault| named(Some(fault.fault_id))).collect();
    (faults.join(", "), charges.collect::<Vec<_>>().join(", "))
}

#[track_caller]
pub fn assert_causes(sim: &Sim, faults: &str, charges: &str) {
    assert_eq!(causes(sim), (faults.to_owned(), charges.to_owned()));
}

/// Writes each 100 ms until then, and is answered at once.
pub fn is_served(sim: &Sim, link: &mut Link<'_>, until: i64) {
    while sim.ms() < until {
        link.succeed(sim.batch(), 10);
        sim.wait(90);
    }
}

#[test]
fn a_move_is_a_restart_only_if_the_broker_then_goes() {
    for (goes, fault) in [(false, "leader_move 1"), (true, "broker_restart 1")] {
        let sim = Sim::new();
        let ([mut old, mut new], batch) = (sim.producer("c"), sim.batch());
        old.produce(batch);
        old.refuse_with_hint(2, 2);
        sim.at(100);
        new.succeed(batch, 0);
        if goes {
            sim.at(600);
            old.broker_closes();
            sim.dial(1, false);
        }
        assert_causes(&sim, fault, &format!("backoff 100 ({fault})"));
    }
}

#[test]
fn a_crash_is_told_from_a_firewall_by_its_fencing_and_is_charged_until_then() {
    let sim = Sim::new();
    let ([mut old, mut new], batch) = (sim.producer("payments"), sim.batch());
    old.produce(batch);
    old.broker_closes();
    sim.dial(1, false);
    new.polls_until(9000, &frames::metadata(&BROKERS, TOPIC, &[(1, 1)]));
    let meanwhile = sim.overview();
    let verdict = &meanwhile.summary.verdict;
    assert!(verdict.contains("broker 1 crashed or was out of this host's reach"), "{verdict}");
    assert!(verdict.contains("payments has been paused for 9.0 s: "), "{verdict}");
    assert_eq!(meanwhile.pauses.items[0].charges[0].reason.label(), "unclear");
    new.metadata(&[(1, 1)]);
    new.metadata_without(1, &[(2, 2)]);
    sim.at(10_000);
    new.succeed(batch, 0);
    assert_causes(
        &sim,
        "broker_crash 1",
        "leader_down 8600 (broker_crash 1), election_unseen 400 (broker_crash 1), backoff 1000 (broker_crash 1)",
    );
    assert_eq!(sim.overview().faults.items[0].fault_id, meanwhile.faults.items[0].fault_id);
}

#[test]
fn a_crash_just_after_late_writes_is_no_hang() {
    for (late_elsewhere, served_for) in [(true, 500), (true, 2000), (false, 500), (false, 2000), (true, 5000)] {
        let sim = Sim::new();
        let [mut old, mut new] = sim.producer("c");
        let mut other = sim.connect("other", 2);
        old.produce(sim.batch());
        late_elsewhere.then(|| other.produce(sim.batch()));
        sim.at(1500);
        old.answer(0);
        late_elsewhere.then(|| other.answer(0));
        is_served(&sim, &mut old, 1500 + served_for);
        let (batch, crashed) = (sim.batch(), sim.ms());
        old.broker_closes();
        sim.dial(1, false);
        other.produce(sim.batch());
        new.polls_until(crashed + 9000, &frames::metadata(&BROKERS, TOPIC, &[(1, 1)]));
        other.answer(0);
        new.metadata_without(1, &[(2, 2)]);
        new.succeed(batch, 0);
        let faults = causes(&sim).0;
        let (late, crash) = faults.split_once(", ").unwrap();
        assert_eq!((late.contains("broker_slow 1"), crash), (true, "broker_crash 1"), "{faults}");
    }
}

#[test]
fn a_leader_that_is_fenced_handed_over_only_if_it_was_answering_until_then() {
    for (silent_for, fault) in [(9000, "broker_loss 1"), (100, "broker_restart 1")] {
        let sim = Sim::new();
        let [old, mut new] = sim.producer("c");
        let mut old = Some(old);
        old.take_if(|_| silent_for > 1000).into_iter().for_each(Link::broker_closes);
        new.polls_until(silent_for, &frames::metadata(&BROKERS, TOPIC, &[(1, 1)]));
        new.metadata_without(1, &[(2, 2)]);
        sim.wait(500);
        old.into_iter().for_each(Link::broker_closes);
        assert_eq!(causes(&sim).0, fault);
    }
}

#[test]
fn a_timeout_waited_out_on_a_replaced_broker_is_the_clients() {
    let sim = Sim::new();
    super::advice::wait_out_a_hang(&sim, sim.producer("c"), sim.batch(), -1, 30_000);
    assert_causes(
        &sim,
        "broker_hang 1 or broker_isolated 1",
        "leader_down 8600 (several), election_unseen 400 (several), request_timeout 21000 (several)",
    );
}

#[test]
fn a_write_that_waits_for_a_killed_follower_is_not_its_leaders_and_dates_the_kill() {
    let sim = Sim::new();
    let ([mut leader, _], mut follower) = (sim.producer("c"), sim.connect("c", 3));
    follower.metadata(&[(1, 1)]);
    follower.broker_closes();
    sim.dial(3, false);
    leader.succeed(sim.batch(), 9000);
    is_served(&sim, &mut leader, 30_000);
    leader.metadata_without(3, &[(1, 1)]);
    assert_causes(&sim, "broker_crash 3", "follower_down 9000 (broker_crash 3)");
    assert_eq!(sim.overview().faults.items[0].start.0, ZERO_MS);
}

#[test]
fn one_late_write_names_no_broker_and_says_what_would_tell() {
    let sim = Sim::new();
    let [mut leader, _] = sim.producer("c");
    leader.succeed(sim.batch(), 2500);
    is_served(&sim, &mut leader, 5000);
    let overview = overview(&sim);
    let [fault] = &overview.faults.items[..] else { panic!("{:#?}", overview.faults) };
    let suspects = BTreeSet::from_iter(fault.candidates.iter().filter_map(|candidate| Some(candidate.broker?.0)));
    assert_eq!((fault.kind.label(), fault.broker, suspects), ("unclear", None, [1, 2, 3].into()));
    assert!(fault.next_step.starts_with("To tell which"), "{}", fault.next_step);
}

#[test]
fn a_write_that_is_briefly_late_as_a_follower_returns_is_not_its_leaders() {
    for (back_for, late, faults, charge) in [
        (200, 1500, 1, "follower_down 1500 (broker_loss 3)"),
        (10_000, 1500, 2, "unclear 1500 (several)"),
        (200, 7000, 2, "unclear 7000 (several)"),
    ] {
        let sim = Sim::new();
        let [mut leader, _] = sim.producer("c");
        sim.dial(3, false);
        leader.metadata_says(&frames::metadata(&BROKERS[..2], TOPIC, &[(1, 1)]));
        is_served(&sim, &mut leader, 10_000);
        sim.dial(3, true);
        leader.metadata(&[(1, 1)]);
        is_served(&sim, &mut leader, 10_000 + back_for);
        leader.succeed(sim.batch(), late);
        assert_eq!((causes(&sim).1.as_str(), sim.overview().faults.total), (charge, faults));
    }
}

#[test]
fn a_write_that_is_still_out_when_its_leader_moves_is_no_hang_if_others_were_acknowledged() {
    for acknowledges in [true, false] {
        let sim = Sim::new();
        let ([mut old, mut new], mut other, batch) = (sim.producer("c"), sim.connect("other", 1), sim.batch());
        old.produce(batch);
        if acknowledges {
            other.succeed(sim.batch(), 1200);
        }
        sim.at(2000);
        new.metadata(&[(2, 2)]);
        new.succeed(batch, 0);
        assert_eq!(causes(&sim).0.contains("broker_hang 1"), !acknowledges);
    }
}

#[test]
fn metadata_that_waits_behind_a_write_which_waits_for_a_dead_follower_is_no_hang() {
    let sim = Sim::new();
    let ([mut leader, _], mut newcomer) = (sim.producer("c"), sim.connect("d", 2));
    sim.dial(3, false);
    leader.produce(sim.batch());
    newcomer.produce(sim.batch());
    let other = MetadataRequestTopic::default().with_name(Some(frames::topic_name("other")));
    newcomer.send(12, &MetadataRequest::default().with_topics(Some(vec![other])));
    sim.wait(3000);
    leader.answer(0);
    newcomer.answer(0);
    newcomer.reply(&frames::metadata(&BROKERS[..2], "other", &[(1, 1)]));
    assert_eq!((causes(&sim).0.as_str(), overview(&sim).waits.total), ("broker_loss 3", 1));
}

#[test]
fn a_broker_that_answers_others_at_once_is_not_slow() {
    let sim = Sim::new();
    let ([mut hung, _], mut other) = (sim.producer("c"), sim.connect("other", 1));
    is_served(&sim, &mut other, 2000);
    let batch = sim.batch();
    hung.produce(batch);
    is_served(&sim, &mut other, 4500);
    hung.client_closes();
    sim.connect("c", 1).succeed(batch, 0);
    assert_causes(&sim, "network_path 1", "connection_hung 2500 (network_path 1)");
    assert!(!sim.found(FindingKind::SlowBroker));
}

#[test]
fn a_client_that_does_not_refresh_is_named_and_one_that_does_is_not() {
    for asks in [false, true] {
        let sim = Sim::new();
        let ([mut old, mut new], batch) = (sim.producer("c"), sim.batch());
        for _ in 0..6 {
            old.produce(batch);
            old.answer(6);
            asks.then(|| new.metadata(&[(1, 1)]));
            sim.wait(500);
        }
        new.metadata(&[(2, 2)]);
        new.succeed(batch, 0);
        let (_, charges) = causes(&sim);
        assert_eq!(
            (sim.found(FindingKind::StaleClient), charges.contains("stale_metadata")),
            (!asks, !asks),
            "{charges}"
        );
    }
}

#[test]
fn a_broker_that_denies_a_topic_in_use_is_stale_and_no_topic_is_new() {
    let sim = Sim::new();
    let ([mut leader, mut restarted], batch) = (sim.producer("c"), sim.batch());
    let mut denial = frames::metadata(&BROKERS, TOPIC, &[]);
    denial.topics[0].error_code = 3;
    restarted.polls_until(3000, &denial);
    restarted.metadata_says(&denial);
    restarted.metadata(&[(1, 1)]);
    leader.succeed(batch, 0);
    assert_causes(&sim, "stale_metadata 2", "topic_denied 3000 (stale_metadata 2)");
    assert!(!sim.found(FindingKind::TopicCreation));
}

#[test]
fn a_client_is_not_at_fault_for_a_leader_that_is_named_and_cannot_be_used() {
    for behind_a_balancer in [true, false] {
        let sim = Sim::new();
        let ([mut old, mut new], batch) = (sim.producer("c"), sim.batch());
        old.produce(batch);
        old.broker_closes();
        while sim.ms() < 11_000 {
            if behind_a_balancer {
                let mut accepted = sim.connect("c", 1);
                accepted.send(3, &kafka_protocol::messages::ApiVersionsRequest::default());
                accepted.broker_closes();
            }
            new.metadata_says(&frames::metadata(&BROKERS[usize::from(!behind_a_balancer)..], TOPIC, &[(1, 1)]));
            sim.wait(500);
        }
        new.metadata_says(&frames::metadata(&BROKERS[usize::from(!behind_a_balancer)..], TOPIC, &[(1, 1)]));
        new.metadata_without(1, &[(2, 2)]);
        new.succeed(batch, 0);
        assert_causes(
            &sim,
            "broker_crash 1",
            "leader_down 10600 (broker_crash 1), election_unseen 400 (broker_crash 1)",
        );
        assert!(!sim.found(FindingKind::StaleClient) && !sim.found(FindingKind::SlowRetry));
    }
}

#[test]
fn leaders_named_at_random_under_one_epoch_are_no_election() {
    // Redpanda also leads partitions away from their first replica, for good.
    for (cluster_id, second_leader) in [("redpanda.1234", 3), ("automq", 1)] {
        let sim = Sim::new();
        let mut link = sim.connect("c", 1);
        for turn in 0..700 {
            let answer = frames::metadata(&BROKERS, TOPIC, &[(turn % 3 + 1, 1), (second_leader, 1)]);
            link.metadata_says(&answer.with_cluster_id(Some(text(cluster_id))));
            link.succeed(sim.batch(), 10);
            sim.wait(90);
        }
        assert_causes(&sim, "", "");
        let overview = sim.overview();
        assert_eq!((overview.summary.leader_changes, overview.findings.total), (0, 0), "{:?}", overview.findings);
    }
}

#[test]
fn closed_incidents_never_push_out_an_open_one() {
    let sim = Sim::new();
    let ([mut link, _], mut other) = (sim.producer("c"), sim.connect("other", 2));
    link.produce(sim.batch());
    for number in 0..520 {
        sim.wait(1000);
        let topic = format!("new-{number}");
        let mut unknown = frames::metadata(&BROKERS, &topic, &[]);
        unknown.topics[0].error_code = 3;
        other.metadata_says(&unknown);
        other.metadata_says(&frames::metadata(&BROKERS, &topic, &[(2, 0)]));
    }
    let overview = overview(&sim);
    assert!(overview.summary.incidents > 520, "{}", overview.summary.incidents);
    assert!(overview.incidents.items.iter().any(|incident| incident.ongoing && incident.incident_id == 1));
}

#[test]
fn time_under_a_quota_is_the_quotas() {
    let sim = Sim::new();
    let [mut link, _] = sim.producer("c");
    link.produce(sim.batch());
    link.reply(&link.answer_with(0).with_throttle_time_ms(3000));
    let batch = sim.batch();
    sim.at(3000);
    link.succeed(batch, 0);
    assert_causes(&sim, "throttling 1", "throttled 3000 (throttling 1)");
}

#[test]
fn a_broker_that_rejects_every_batch_is_refusing_and_one_oversized_batch_is_nothing() {
    for (rejected, faults, charges, given_up) in [
        (1, "", "", None),
        (
            30,
            "broker_refusing 1",
            "refused 2900 (broker_refusing 1), recovery_unseen 100 (broker_refusing 1)",
            Some(30),
        ),
    ] {
        let sim = Sim::new();
        let [mut link, _] = sim.producer("c");
        for _ in 0..rejected {
            link.produce(sim.batch());
            link.answer(10);
            sim.wait(100);
        }
        link.succeed(sim.batch(), 0);
        assert_causes(&sim, faults, charges);
        assert_eq!(sim.overview().pauses.items.first().map(|pause| pause.records_unacknowledged), given_up);
    }
}

#[test]
fn a_crash_under_a_long_queue_that_was_moving_is_no_hang() {
    let sim = Sim::new();
    let ([mut old, mut new], last) = (sim.producer("c"), sim.batch());
    (0..80).for_each(|_| old.produce(last));
    for _ in 0..79 {
        sim.wait(100);
        old.answer(0);
    }
    old.broker_closes();
    sim.dial(1, false);
    new.polls_until(17_000, &frames::metadata(&BROKERS, TOPIC, &[(1, 1)]));
    new.metadata_without(1, &[(2, 2)]);
    new.succeed(last, 0);
    assert_eq!(causes(&sim).0, "broker_crash 1");
}

#[test]
fn a_write_to_a_connection_that_was_closed_long_ago_is_no_fault_of_the_path() {
    for (closed_before, faults) in [(true, ""), (false, "broker_restart 1 or broker_crash 1 or network_path 1")] {
        let sim = Sim::new();
        let [mut link, _] = sim.producer("c");
        if closed_before {
            link.connection.broker_closed(sim.now());
        }
        sim.at(30_000);
        let batch = sim.batch();
        link.produce(batch);
        sim.wait(1);
        link.broker_closes();
        sim.wait(200);
        sim.connect("c", 1).succeed(batch, 5);
        assert_eq!((causes(&sim).0.as_str(), sim.stalls().len()), (faults, 1));
    }
}

#[test]
fn a_broker_that_led_nothing_and_is_unlisted_as_it_closes_is_not_said_to_have_crashed() {
    let sim = Sim::new();
    let ([mut leader, _], mut bystander) = (sim.producer("c"), sim.connect("c", 3));
    bystander.metadata(&[(1, 1)]);
    bystander.broker_closes();
    sim.wait(400);
    leader.metadata_says(&frames::metadata(&BROKERS[..2], TOPIC, &[(1, 1)]));
    assert_eq!(causes(&sim).0, "broker_loss 3");
}

#[test]
fn a_broker_that_is_unlisted_only_briefly_may_have_restarted_since_metadata_does_not_say_when_it_stopped() {
    let sim = Sim::new();
    let [mut leader, _] = sim.producer("c");
    leader.polls_until(1500, &frames::metadata(&BROKERS[..2], TOPIC, &[(1, 1)]));
    leader.metadata(&[(1, 1)]);
    assert_eq!(causes(&sim).0, "broker_restart 3 or broker_crash 3 or broker_hang 3 or broker_isolated 3");
}

#[test]
fn a_write_that_waited_before_any_metadata_can_have_waited_for_any_broker() {
    let sim = Sim::new();
    let [mut leader, mut follower] = [1, 3].map(|broker| sim.connect("c", broker));
    while sim.ms() < 0 {
        [&mut leader, &mut follower].into_iter().for_each(|link| link.succeed(sim.batch(), 50));
    }
    leader.produce(sim.batch());
    sim.wait(100);
    follower.broker_closes();
    sim.dial(3, false);
    sim.at(8000);
    leader.answer(0);
    leader.metadata(&[(1, 1)]);
    assert_eq!(causes(&sim).0, "broker_crash 3");
}

#[test]
fn a_restart_is_no_move_even_if_its_leaders_are_back_within_seconds() {
    let sim = Sim::new();
    let ([mut first, mut second], batch) = (sim.producer("c"), sim.batch());
    first.produce(batch);
    first.answer(6);
    second.metadata_without(1, &[(2, 2)]);
    second.succeed(batch, 0);
    sim.wait(300);
    first.broker_closes();
    is_served(&sim, &mut second, 4600);
    second.metadata(&[(2, 2)]);
    let (mut first, batch) = (sim.connect("c", 1), sim.batch());
    second.produce(batch);
    second.refuse_with_hint(1, 3);
    first.succeed(batch, 0);
    let faults = super::overview(&sim).faults.items;
    assert_eq!(
        Vec::from_iter(faults.iter().map(|it| (it.kind.label(), it.broker.map(|id| id.0)))),
        [("broker_restart", Some(1))]
    );
}

#[test]
fn a_coordinator_whose_commits_got_through_again_was_not_cut_off_when_it_is_fenced_later() {
    for (commits_again, is_blamed) in [(true, false), (false, true)] {
        let sim = Sim::new();
        let [mut coordinator, mut other] = [1, 2].map(|broker| sim.connect("c", broker));
        other.metadata(&[(1, 1)]);
        coordinator.commit(0);
        coordinator.send_commit();
        sim.at(4000);
        coordinator.answer_commit(0);
        sim.at(5000);
        if commits_again {
            coordinator.commit(0);
        }
        sim.at(40_000);
        other.metadata_without(1, &[(2, 2)]);
        let faults = overview(&sim).faults.items;
        let first = faults.iter().min_by_key(|fault| fault.start).unwrap();
        assert_eq!(first.basis.iter().any(|fact| fact.contains("no longer listed")), is_blamed, "{:?}", first.basis);
    }
}

#[test]
fn the_health_is_not_calm_while_an_open_fault_changes_its_name() {
    let sim = Sim::new();
    let [old, mut new] = sim.producer("c");
    old.broker_closes();
    sim.dial(1, false);
    new.polls_until(9000, &frames::metadata(&BROKERS, TOPIC, &[(1, 1)]));
    new.metadata_without(1, &[(2, 2)]);
    new.succeed(sim.batch(), 0);
    for _ in 0..15 {
        sim.wait(100);
        assert_eq!(sim.overview().summary.health.label(), "trouble", "at {}", sim.ms());
    }
}
