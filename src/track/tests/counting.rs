//! Error counts, their labels, and their limits.

use crate::event::{BlindReason, Body, Role, SignKind};
use crate::frames::{self, Records};
use crate::sim::{BROKERS, Sim, TOPIC};
use crate::track::{IdFolding, Pattern, Settings, TopicFilter};

fn series(sim: &Sim) -> Vec<String> {
    let clients = sim.tracker.client_snapshots(sim.now());
    let rows = clients.iter().flat_map(|client| {
        client.partition_errors.iter().map(|row| {
            let labels = std::collections::HashMap::<_, _>::from_iter(row.labels_as_text());
            let [topic, partition, api, error] =
                ["topic", "partition", "api", "error"].map(|it| labels.get(it).map_or("-", |it| it));
            format!("{} {topic}/{partition} {api} {error} {}", client.name.client_id, row.count)
        })
    });
    let mut rows: Vec<String> = rows.collect();
    rows.sort();
    rows
}

#[test]
fn a_topic_id_stands_in_until_any_connection_learns_the_name() {
    let sim = Sim::new();
    let mut link = sim.connect("c", 1);
    let mut refuse = || {
        link.send(13, &frames::produce(TOPIC, -1, &[(0, sim.batch())]));
        link.reply(&frames::produced(TOPIC, &[(0, 6)]));
    };
    refuse();
    assert_eq!(series(&sim), ["c c2V0dGxlbWVudHMuLi4uLg/0 Produce NOT_LEADER_OR_FOLLOWER 1"]);
    sim.connect("other", 2).metadata(&[(1, 1)]);
    refuse();
    assert_eq!(series(&sim), ["c settlements/0 Produce NOT_LEADER_OR_FOLLOWER 2"]);
}

#[test]
fn metadata_errors_belong_to_a_partition_or_to_the_topic() {
    let sim = Sim::new();
    let mut link = sim.connect("c", 1);
    link.metadata(&[(1, 1), (-1, 1)]);
    let mut unknown = frames::metadata(&BROKERS, "missing", &[]);
    unknown.topics[0].error_code = 3;
    link.metadata_says(&unknown);
    assert_eq!(
        series(&sim),
        ["c missing/ Metadata UNKNOWN_TOPIC_OR_PARTITION 1", "c settlements/1 Metadata LEADER_NOT_AVAILABLE 1"]
    );
}

#[test]
fn past_the_limits_labels_fold_and_totals_stay_true_and_idle_clients_make_room() {
    let sim = Sim::with(Settings {
        max_clients: 1,
        max_series: 2,
        idle_expiry: std::time::Duration::from_secs(100),
        ..Settings::default()
    });
    let refuse = |client: &str| {
        let mut link = sim.connect(client, 1);
        link.produce_to(&[(0, sim.batch()), (1, sim.batch()), (2, sim.batch())]);
        link.answer(6);
        link.client_closes();
    };
    ["a", "b", "c"].into_iter().for_each(refuse);
    let error = "Produce NOT_LEADER_OR_FOLLOWER";
    assert_eq!(
        series(&sim),
        [
            format!("__other__ __other__/__other__ {error} 6"),
            format!("a __other__/__other__ {error} 2"),
            format!("a settlements/2 {error} 1")
        ]
    );
    assert_eq!(sim.errors(), 9);

    sim.at(110_000);
    refuse("d");
    assert_eq!(series(&sim)[1..], [format!("d __other__/__other__ {error} 2"), format!("d settlements/2 {error} 1")]);
}

#[test]
fn without_the_partition_label_a_topic_is_one_series_and_events_still_name_partitions() {
    let sim = Sim::with(Settings { partition_label: false, max_series: 2, ..Settings::default() });
    let mut link = sim.connect("c", 1);
    link.produce_to(&[(0, sim.batch()), (1, sim.batch()), (2, sim.batch())]);
    link.answer(6);
    assert_eq!(series(&sim), ["c settlements/- Produce NOT_LEADER_OR_FOLLOWER 3"]);
    sim.wait(600);
    let errors = sim.events().into_iter().filter_map(|event| {
        if let Body::Errors(errors) = event.body { Some((errors.partition, errors.count)) } else { None }
    });
    assert_eq!(errors.collect::<Vec<_>>(), [(Some(0), 1), (Some(1), 1), (Some(2), 1)]);
}

fn filtering(only: &[&str], except: &[&str]) -> Sim {
    let [only, except] = [only, except].map(|list| list.iter().map(|pattern| Pattern::new(pattern)).collect());
    Sim::with(Settings { topics: TopicFilter { only, except }, ..Settings::default() })
}

#[test]
fn a_filtered_topic_counts_as_other_by_name_or_by_id_and_has_no_stalls_or_leaders() {
    let sim = filtering(&["se*"], &["*-retry"]);
    let mut link = sim.connect("c", 1);
    for topic in [TOPIC, "settle-retry", "audit"] {
        for version in [13, 12, 13] {
            link.send(version, &frames::produce(topic, -1, &[(0, sim.batch())]));
            link.reply(&frames::produced(topic, &[(0, 6)]));
            link.metadata_says(&frames::metadata(&BROKERS, topic, &[(1, 1)]));
        }
    }
    // The first refusal of each came by an id that had no name yet.
    let error = "Produce NOT_LEADER_OR_FOLLOWER";
    assert_eq!(series(&sim), [format!("c __other__/__other__ {error} 7"), format!("c settlements/0 {error} 2")]);
    assert_eq!(sim.open(Role::Produce), [0, 1]);
    let cluster = sim.tracker.cluster_snapshot(sim.now());
    assert_eq!((cluster.partitions, Vec::from_iter(cluster.leader_changes)), (1, vec![(TOPIC.into(), 0)]));
    sim.wait(11_000);
    assert_eq!(sim.signs(SignKind::Blind), []);
}

#[test]
fn a_filter_that_leaves_out_every_topic_is_a_blind_spot() {
    let sim = filtering(&["setlements"], &[]);
    sim.producer("c");
    let [sign] = &sim.signs(SignKind::Blind)[..] else { panic!("not one sign") };
    assert_eq!(sign.reason, Some(BlindReason::Filtered));
    assert!(sign.detail.ends_with("such as settlements"));
}

#[test]
fn folded_ids_are_one_client_whose_producers_are_still_told_apart() {
    let client_ids = IdFolding { patterns: vec![Pattern::new("producer-*")], generated: false };
    let sim = Sim::with(Settings { client_ids, max_clients: 1, ..Settings::default() });
    let mut producers = [1, 2].map(|producer| {
        (sim.connect(&format!("producer-{producer}"), 1), Records { producer, ..sim.batch_from(sim.ms() - producer) })
    });
    for (link, batch) in &mut producers {
        link.produce(*batch);
        link.answer(6);
    }
    producers.iter_mut().for_each(|(link, batch)| link.succeed(*batch, 100));
    assert_eq!(series(&sim), ["producer-* settlements/0 Produce NOT_LEADER_OR_FOLLOWER 2"]);
    let stalls: Vec<_> = sim.stalls().into_iter().map(|stall| (stall.head.producer_id, stall.duration_ms)).collect();
    assert_eq!(stalls, [(Some(1), 100.0), (Some(2), 200.0)]);
}

#[test]
fn a_filter_that_sees_only_bare_ids_is_a_blind_spot() {
    let sim = filtering(&[TOPIC], &[]);
    sim.connect("c", 1).fetch(0, &[(0, 0)], &[]);
    assert!(sim.signs(SignKind::Blind)[0].detail.ends_with("no Metadata has named"));
}

#[test]
fn unacknowledged_writes_to_a_filtered_topic_are_no_blind_spot() {
    let sim = filtering(&[], &[TOPIC]);
    let mut link = sim.connect("c", 1);
    link.metadata_says(&frames::metadata(&BROKERS, "followed", &[(1, 1)]));
    link.produce_unacknowledged();
    assert_eq!(sim.signs(SignKind::Blind), []);
}
