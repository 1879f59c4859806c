mod cluster;

use std::ops::Range;

use self::cluster::{Broker, Cluster, ids};
use super::{MIN_INTERVAL, Polling};
use crate::client::Failure;
use crate::event::{Listing, Reach, Sighting, Source};
use crate::wire::admin::Quorum;
use crate::wire::{BrokerId, ErrorCode};

const STEADY: Polling = Polling::Steady(MIN_INTERVAL);

fn per_second(cluster: &Cluster, during: Range<i64>) -> f64 {
    cluster.requests.iter().filter(|(ms, ..)| during.contains(ms)).count() as f64 * 1000.0
        / (during.end - during.start) as f64
}

fn is_change(sighting: &Sighting) -> bool {
    matches!(sighting, Sighting::Partitions { .. })
}

fn is_lost_quorum(sighting: &Sighting) -> bool {
    matches!(sighting, Sighting::Quorum { has_leader: false, .. })
}

fn is_unavailable(sighting: &Sighting) -> bool {
    matches!(sighting, Sighting::Unavailable { cause: Some(_), .. })
}

#[track_caller]
fn assert_once_within(times: Vec<i64>, span: Range<i64>) {
    assert!(matches!(times[..], [only] if span.contains(&only)), "{times:?}");
}

#[test]
fn in_calm_each_broker_is_asked_at_most_once_in_ten_seconds_and_nothing_is_told() {
    for brokers in [1, 3, 100] {
        let mut cluster = Cluster::new(Polling::OnTrouble, brokers);
        cluster.until(120_000);
        for broker in 1..=brokers {
            let times: Vec<i64> =
                cluster.requests.iter().filter(|request| request.1 == broker).map(|request| request.0).collect();
            assert!(times.len() >= 8 && times.windows(2).all(|pair| pair[1] - pair[0] >= 10_000), "{times:?}");
        }
        assert_eq!(cluster.when(|sighting| !matches!(sighting, Sighting::Watching { .. })), [0; 0]);
    }
}

#[test]
fn trouble_that_goes_on_is_capped_with_jitter_and_backs_off_until_there_is_news() {
    let mut cluster = Cluster::new(Polling::OnTrouble, 30);
    cluster.alarmed_until(400_000);
    let gaps: std::collections::BTreeSet<i64> = cluster.requests.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
    assert!(gaps.first() >= Some(&50) && gaps.range(..=70).count() >= 3, "{gaps:?}");
    for (during, rate) in
        [(0..20_000, 15.0..20.0), (20_000..60_000, 3.0..4.0), (60_000..300_000, 0.7..1.0), (300_000..400_000, 2.0..3.0)]
    {
        assert!(rate.contains(&per_second(&cluster, during.clone())), "{during:?}");
    }
    cluster.elect(2);
    cluster.alarmed_until(410_000);
    assert!(per_second(&cluster, 402_000..410_000) > 15.0);
}

#[test]
fn large_answers_slow_it_to_a_megabyte_a_second() {
    let mut cluster = Cluster::new(STEADY, 3);
    cluster.answer_bytes = 500_000;
    cluster.until(10_000);
    assert_eq!(per_second(&cluster, 0..10_000), 2.0);
}

#[test]
fn a_crash_is_followed_through_fencing_election_and_readiness() {
    let mut cluster = Cluster::new(Polling::OnTrouble, 3);
    cluster.kill(1);
    cluster.until(9000);
    cluster.elect(2);
    cluster.metadata.brokers.remove(&BrokerId(1));
    cluster.readiness = ErrorCode::NOT_LEADER_OR_FOLLOWER;
    cluster.until(10_000);
    cluster.readiness = ErrorCode::NONE;
    cluster.until(30_000);
    let leading = cluster
        .when(|sighting| matches!(sighting, Sighting::Watching { still_leading, .. } if *still_leading == ids(&[1])));
    assert!(leading.len() >= 8 && leading.iter().all(|ms| *ms < 9150), "{leading:?}");
    assert_once_within(
        cluster.when(|sighting| matches!(sighting, Sighting::Partitions { unseen_ms: Some(..=140), .. })),
        9000..9140,
    );
    assert_once_within(
        cluster.when(|sighting| matches!(sighting, Sighting::Ready { refused_ms: Some(_), .. })),
        10_000..10_140,
    );
    assert_once_within(
        cluster.when(|sighting| matches!(sighting, Sighting::Listing { state: Listing::Fenced, .. })),
        9000..10_500,
    );
    assert!(per_second(&cluster, 20_000..30_000) <= 0.3);
}

#[test]
fn a_frozen_broker_holds_up_no_other_and_its_old_word_on_thawing_changes_nothing() {
    let mut cluster = Cluster::new(STEADY, 3);
    let old = cluster.metadata.clone();
    cluster.brokers.insert(1, Broker::Frozen);
    cluster.until(8000);
    cluster.elect(2);
    cluster.metadata.brokers.remove(&BrokerId(1));
    cluster.until(9000);
    cluster.brokers.insert(1, Broker::Stale(old));
    cluster.until(11_000);
    cluster.brokers.insert(1, Broker::Well);
    cluster.until(20_000);
    assert_once_within(
        cluster.when(|sighting| matches!(sighting, Sighting::Reach { state: Reach::Silent, .. })),
        1000..1300,
    );
    assert_once_within(cluster.when(is_change), 8000..8140);
    assert_eq!(
        cluster.when(|sighting| matches!(
            sighting,
            Sighting::Lag { .. } | Sighting::Listing { state: Listing::Listed, .. }
        )),
        [0; 0]
    );
}

#[test]
fn a_broker_whose_metadata_stays_behind_is_named_with_how_far() {
    let mut cluster = Cluster::new(STEADY, 3);
    cluster.brokers.insert(3, Broker::Stale(cluster.metadata.clone()));
    cluster.elect(2);
    cluster.until(9000);
    cluster.brokers.insert(3, Broker::Well);
    cluster.until(10_000);
    let lags = cluster.sightings.iter().filter_map(|(_, sighting)| match sighting {
        Sighting::Lag { broker, behind_ms } => Some((broker.0, behind_ms.map(|millis| millis / 1000))),
        _ => None,
    });
    assert_eq!(lags.collect::<Vec<_>>(), [(3, Some(2)), (3, Some(7)), (3, None)]);
    assert_eq!(cluster.when(is_change).len(), 1);
}

#[test]
fn a_change_without_an_epoch_is_told_once_and_a_leader_named_at_random_never() {
    let mut cluster = Cluster::new(STEADY, 3);
    cluster.brokers.insert(3, Broker::Stale(cluster.metadata.clone()));
    cluster.partition().isr = Some(ids(&[1, 2]).into());
    for turn in 1..100 {
        cluster.until(turn * 200 + 1000);
        cluster.partition().leader = Some(BrokerId(turn as i32 % 3 + 1));
    }
    assert_once_within(cluster.when(is_change), 0..300);
}

#[test]
fn a_lost_quorum_is_told_sooner_the_more_else_shows_it_and_a_failover_is_none() {
    for (killed, back_at, expected) in [
        (&[1, 2][..], 60_000, Some(3000..6000)),
        (&[1], 60_000, Some(12_500..15_000)),
        (&[], 60_000, Some(40_000..50_000)),
        (&[1], 2500, None),
        (&[], 30_000, None),
        (&[1, 2, 3], 60_000, None),
    ] {
        let mut cluster = Cluster::new(Polling::OnTrouble, 3);
        let quorum = cluster.quorum.take();
        killed.iter().for_each(|broker| cluster.kill(*broker));
        cluster.until(back_at);
        cluster.quorum = quorum;
        cluster.until(80_000);
        match expected {
            Some(span) => {
                assert_once_within(cluster.when(is_lost_quorum), span);
                assert_once_within(
                    cluster.when(|sighting| matches!(sighting, Sighting::Quorum { has_leader: true, .. })),
                    60_000..67_000,
                );
            }
            None => assert_eq!(cluster.when(is_lost_quorum), [0; 0], "{killed:?}"),
        }
    }
}

#[test]
fn a_question_that_is_not_allowed_is_said_once_and_the_others_go_on() {
    let mut cluster = Cluster::new(STEADY, 3);
    cluster.quorum = Some(Quorum { error: ErrorCode(31), ..Quorum::default() });
    cluster.until(700_000);
    cluster.elect(2);
    cluster.until(701_000);
    assert_once_within(cluster.when(is_unavailable), 0..7000);
    assert_eq!(cluster.requests.iter().filter(|request| request.2 == Source::Quorum).count(), 2);
    assert_once_within(cluster.when(is_change), 700_000..700_140);
}

#[test]
fn a_refused_login_is_said_once_names_no_broker_and_is_not_hammered() {
    for failure in [Failure::Unusable("wrong password".into()), Failure::Closed] {
        let mut cluster = Cluster::new(STEADY, 3);
        cluster.brokers.values_mut().for_each(|broker| *broker = Broker::Refusing(failure.clone()));
        cluster.until(100_000);
        assert!(per_second(&cluster, 10_000..100_000) < 0.35);
        assert_eq!(
            cluster.when(|sighting| matches!(sighting, Sighting::Unavailable { source: Source::Brokers, .. })).len(),
            1
        );
        assert_eq!(cluster.when(|sighting| matches!(sighting, Sighting::Reach { .. })), [0; 0]);
    }
}

#[test]
fn one_broker_that_denies_a_topic_deletes_nothing_and_hides_no_election() {
    let mut cluster = Cluster::new(STEADY, 3);
    let is_deletion = |sighting: &Sighting| matches!(sighting, Sighting::TopicsDeleted { .. });
    let mut denial = cluster.metadata.clone();
    (denial.topics[0].error, denial.topics[0].partitions) = (ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, Vec::new());
    cluster.brokers.insert(3, Broker::Stale(denial.clone()));
    cluster.until(5000);
    cluster.elect(2);
    cluster.until(10_000);
    assert_eq!((cluster.when(is_deletion).len(), cluster.when(is_change).len()), (0, 1));
    cluster.metadata = denial;
    cluster.until(15_000);
    assert_eq!(cluster.when(is_deletion).len(), 1);
}
