//! Errors and stalls on the forward route, checked against the Java client's own account.

use crate::harness::cluster::{Cluster, Listener};
use crate::harness::driver::Pace;
use crate::support::proxy::Proxy;
use crate::support::wait_until;
use crate::{assert_all_arrived, java, turn};

#[test]
fn twenty_leader_moves_lose_nothing_and_every_refusal_is_counted() {
    let _turn = turn();
    let mut cluster = Cluster::start();
    cluster.operator.create("moving", &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]]);
    cluster.operator.create("still", &[&[1, 2, 3]]);
    // A cold broker on a busy machine can really take a second over anyone's request.
    let mut proxy = Proxy::start(&format!("{} --slow-after 20s", cluster.forward_flags()));
    let bootstrap = cluster.bootstrap(Listener::Front);
    let mut payments = java(&cluster, "payments", &bootstrap, "moving").produce(Pace::steady(3, 3));
    let mut bystander = java(&cluster, "bystander", &bootstrap, "still").produce(Pace::steady(1, 10));
    bystander.wait_for_progress(1);
    // A new cluster may refuse a first request, such as that for a producer id.
    let at_its_start = proxy.metric("client_errors_total", &[("client_id", "bystander")]);

    for partition in (0..3).cycle().take(20) {
        payments.wait_for_progress(3);
        let leader = cluster.operator.describe("moving")[partition].leader;
        cluster.operator.move_leader("moving", partition, leader % 3 + 1);
    }
    payments.wait_for_progress(3);
    let sent = payments.finish();
    bystander.finish();
    assert_all_arrived(&java(&cluster, "reader", &bootstrap, "moving"), &sent);

    let (scrape, warnings) = (proxy.scrape(), payments.process.stderr());
    for partition in ["0", "1", "2"] {
        let about = format!("on topic-partition moving-{partition}, retrying");
        let warned =
            warnings.lines().filter(|line| line.contains(&about) && line.contains("NOT_LEADER_OR_FOLLOWER")).count();
        let labels = [
            ("client_id", "payments"),
            ("topic", "moving"),
            ("partition", partition),
            ("api", "Produce"),
            ("error", "NOT_LEADER_OR_FOLLOWER"),
        ];
        println!(
            "moving/{partition}: the client warned {warned} times, the proxy counted {}",
            scrape.sum("partition_errors_total", &labels)
        );
        assert!(warned > 0);
        assert_eq!(scrape.sum("partition_errors_total", &labels), warned as f64);
    }
    assert_eq!(scrape.sum("leader_changes_observed_total", &[("topic", "moving")]), 20.0);
    assert_eq!(scrape.sum("unobserved_frames_total", &[]), 0.0);
    assert_eq!(scrape.sum("broker_bypassed", &[]), 0.0);

    let bystander = [("client_id", "bystander")];
    assert!(scrape.sum("requests_total", &bystander) > 100.0);
    assert_eq!(scrape.sum("client_errors_total", &bystander), at_its_start);
    // Its broker is busy with the moves too, and may really answer a little late.
    let its_stalls = proxy.events("stall").into_iter().filter(|stall| stall["client_id"] == "bystander");
    its_stalls.for_each(|stall| assert_eq!(stall["outcome"], "slow", "{stall}"));

    let summary = proxy.stop();
    println!("{} records\n{summary}", sent.len());
    let refused: Vec<_> =
        proxy.events("stall").into_iter().filter(|stall| stall["cause"] == "leadership_error").collect();
    assert!(refused.len() >= 15, "{} stalls", refused.len());
    assert!(
        refused.iter().all(|stall| stall["outcome"] == "recovered"
            && stall["from_broker"].is_i64()
            && stall["to_broker"].is_i64()),
        "{refused:#?}"
    );
    // The table of waits names it too, if the new cluster kept it waiting for its producer id.
    let apps = summary.split("\n\n").find(|table| table.starts_with("APP ")).unwrap();
    assert_eq!(apps.lines().filter(|line| line.starts_with("payments  ")).count(), 1);
}

#[test]
fn a_leaderless_partition_yields_leader_not_available_for_its_own_client() {
    let _turn = turn();
    let mut cluster = Cluster::start();
    cluster.operator.create("fragile", &[&[1], &[3]]);
    cluster.operator.create("sturdy", &[&[2]]);
    let proxy = Proxy::start(&cluster.forward_flags());
    let bootstrap = cluster.bootstrap(Listener::Front);
    let mut victim = java(&cluster, "victim", &bootstrap, "fragile").produce(Pace::steady(2, 20));
    let other = java(&cluster, "other", &bootstrap, "sturdy").produce(Pace::steady(1, 20));
    victim.wait_for_progress(2);
    other.wait_for_progress(1);

    cluster.stop_node(3);
    let not_available = [("error", "LEADER_NOT_AVAILABLE")];
    wait_until("the error to be counted", || proxy.metric("partition_errors_total", &not_available) > 0.0);
    assert_eq!(proxy.metric("open_stalls", &[("client_id", "victim")]), 1.0);
    cluster.start_node(3);
    victim.wait_for_progress(2);

    let scrape = proxy.scrape();
    let [(labels, _)] = scrape.series("partition_errors_total", &not_available)[..] else {
        panic!("more than one series")
    };
    assert_eq!(
        ["client_id", "topic", "partition", "api"].map(|label| labels[label].as_str()),
        ["victim", "fragile", "1", "Metadata"]
    );
    let stall = proxy.wait_for_event("stall", |stall| {
        stall["client_id"] == "victim" && stall["partition"] == 1 && stall["duration_ms"].as_f64() > Some(1000.0)
    });
    assert!(stall["blame_ms"]["cluster"].as_f64() > stall["blame_ms"]["client"].as_f64(), "{stall}");
    assert_eq!(scrape.sum("leader_changes_observed_total", &[]), 0.0);
    assert_all_arrived(&java(&cluster, "reader", &bootstrap, "fragile"), &victim.finish());
}
