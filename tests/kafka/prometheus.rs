//! The shipped rules and dashboard, on a real Prometheus that scrapes two sidecars and three brokers.

use std::process::Command;

use serde_json::Value;

use crate::harness::cluster::{Cluster, Extras, Listener, NODES};
use crate::harness::driver::Pace;
use crate::support::process::{Process, run};
use crate::support::proxy::Proxy;
use crate::support::{free_ports, wait_until};
use crate::{java, turn};

const CONFIGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/configs");
const RULES: &str = include_str!("../../configs/prometheus/rules.yaml");

#[test]
fn the_rules_pass_their_unit_tests_and_link_to_the_runbook() {
    run(Command::new("promtool").args(["test", "rules", &format!("{CONFIGS}/prometheus/rules.test.yaml")]));
    let runbook = include_str!("../../docs/runbook.md");
    let anchors: Vec<String> =
        runbook.lines().filter_map(|line| Some(line.strip_prefix("### ")?.to_lowercase().replace(' ', "-"))).collect();
    let fixed = RULES
        .lines()
        .filter_map(|line| Some(line.split_once("runbook.md#")?.1))
        .filter(|anchor| !anchor.starts_with("{{"));
    let kinds = RULES
        .lines()
        .filter_map(|line| Some(line.split_once("leaderlens_findings{kind=~\"")?.1.split_once('"')?.0))
        .flat_map(|kinds| kinds.split('|'));
    let linked: Vec<&str> = fixed.chain(kinds).collect();
    assert!(linked.len() > 20, "{linked:?}");
    linked.iter().for_each(|anchor| assert!(anchors.iter().any(|known| known == anchor), "no entry for {anchor}"));
}

#[test]
fn every_dashboard_query_and_recording_rule_has_data() {
    let _turn = turn();
    let mut cluster = Cluster::start_with(Extras { jmx_exporter: true, ..Extras::default() });
    cluster.operator.create("t", &[&[1, 2, 3]]);
    let sidecars = ["payments", "audit"].map(|client| {
        let listen = free_ports(8);
        let proxy = Proxy::start(&format!("--bootstrap {} --listen {listen}", cluster.bootstrap(Listener::Direct)));
        (java(&cluster, client, &format!("127.0.0.1:{listen}"), "t").produce(Pace::steady(1, 20)), proxy)
    });
    let (proxies, brokers) = (
        sidecars.each_ref().map(|(_, proxy)| &proxy.admin),
        NODES.map(|node| format!("127.0.0.1:{}", cluster.port(node, Listener::Jmx))),
    );
    let job = |name: &str, targets: String| {
        format!("  - {{ job_name: {name}, static_configs: [{{ targets: {targets} }}] }}\n")
    };
    let jobs = job("sidecars", format!("{proxies:?}")) + &job("brokers", format!("{brokers:?}"));
    let (config, address) = (cluster.folder().join("prometheus.yaml"), format!("127.0.0.1:{}", free_ports(1)));
    std::fs::write(&config, format!("global: {{ scrape_interval: 1s, evaluation_interval: 1s }}\nrule_files: [{CONFIGS}/prometheus/rules.yaml]\nscrape_configs:\n{jobs}")).unwrap();
    let mut prometheus = Command::new("prometheus");
    prometheus
        .args(["--web.listen-address", &address, "--config.file"])
        .arg(config)
        .arg("--storage.tsdb.path")
        .arg(cluster.folder().join("tsdb"));
    let _prometheus = Process::spawn(&mut prometheus, &cluster.folder().join("prometheus"));

    let query = |expression: &str| -> Vec<f64> {
        let output = Command::new("promtool")
            .args(["query", "instant", "-o", "json", &format!("http://{address}"), expression])
            .output()
            .unwrap();
        let samples: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap_or_default();
        samples
            .iter()
            .map(|sample| sample["value"][1].as_str().unwrap().parse::<f64>().unwrap())
            .filter(|value| !value.is_nan())
            .collect()
    };
    wait_until("both producers to be scraped", || {
        query("count(leaderlens_retry_overhead_seconds_count{cause='leadership_error'})") == [2.0]
    });
    for leader in [2, 3] {
        cluster.operator.move_leader("t", 0, leader);
        sidecars.iter().for_each(|(producer, _)| producer.wait_for_progress(1));
    }

    let dashboard: Value = serde_json::from_str(include_str!("../../configs/grafana-dashboard.json")).unwrap();
    let panels =
        dashboard["panels"].as_array().unwrap().iter().map(|panel| panel["targets"][0]["expr"].as_str().unwrap());
    // With no stall open, there is rightly no count of stalled clients.
    let recorded = RULES
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- record: "))
        .filter(|name| !name.contains("stalled_clients"));
    for expression in panels.chain(recorded) {
        let expression =
            expression.replace("$instance", ".*").replace("$client", ".*").replace("$__rate_interval", "2m");
        wait_until(&format!("data for {expression}"), || !query(&expression).is_empty());
    }
    // Each series began with its first error.
    for (growth, whole) in
        [("partition_errors", "partition_errors_total"), ("client_paused_seconds", "client_paused_seconds_total")]
    {
        wait_until(&format!("the rule to count all of {whole}"), || {
            query(&format!("abs(sum(leaderlens:{growth}:increase5m) / sum(leaderlens_{whole}) - 1) < bool 0.001"))
                == [1.0]
        });
    }
    assert_eq!(query("ALERTS{alertname='KafkaLeadershipTrouble'}"), [0.0; 0]);
    assert_eq!(
        (query("kafka:active_controllers:sum"), query("max(leaderlens_leader_changes_observed_total)")),
        (vec![1.0], vec![2.0])
    );
    assert_eq!(
        !query("kafka_controller_controllereventmanager_eventqueuesize").is_empty(),
        crate::harness::node::has_zookeeper(),
        "the rules say that only ZooKeeper mode has this metric"
    );
}
