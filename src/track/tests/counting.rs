//! Error counts, their labels, and their limits.

use crate::frames;
use crate::track::Settings;
use crate::track::sim::{BROKERS, Sim, TOPIC};

fn series(sim: &Sim) -> Vec<String> {
    let clients = sim.tracker.client_snapshots(sim.now());
    let rows = clients.iter().flat_map(|client| {
        client.partition_errors.iter().map(|row| {
            format!("{} {}/{} {} {} {}", client.name.client_id, row.topic, row.partition, row.api, row.error, row.count)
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
