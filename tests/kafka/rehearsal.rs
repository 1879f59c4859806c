//! `rehearse` with real clients, on a secured cluster that another test has started.

use std::process::Command;

use serde_json::Value;

use crate::harness::cluster::{Cluster, Listener};
use crate::harness::driver::{Client, Pace};
use crate::java;
use crate::security::sasl;
use crate::support::process::Process;
use crate::support::proxy::BINARY;
use crate::support::{free_ports, wait_until};

const PARTITIONS: i32 = 3;

/// Each app has a rehearsal of its own, and they run side by side.
pub fn assert_transactions_and_groups_come_through(cluster: &mut Cluster) {
    cluster.operator.create("rehearsed", &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]]);
    let (before, file) = (cluster.operator.describe("rehearsed"), cluster.folder().join("rehearsal.properties"));
    let (brokers, authority) = (cluster.bootstrap(Listener::Sasl), cluster.authority.file.display());
    std::fs::write(
        &file,
        format!("bootstrap.servers={brokers}\nsecurity.protocol=SASL_SSL\nssl.ca.location={authority}\n"),
    )
    .unwrap();
    let start = |id: &str, settings: &[&str]| {
        let (bootstrap, mut command) = (format!("127.0.0.1:{}", free_ports(10)), Command::new(BINARY));
        command.args("rehearse --faults move,crash --broker-session-timeout 2s --calm-for 2s --format json".split(' '));
        command.args(["--listen", &bootstrap, "--command-config"]).arg(&file);
        let rehearsal = Process::spawn(&mut command, &cluster.folder().join(format!("{id}-rehearsal")));
        let login = sasl("SASL_PLAINTEXT", "PLAIN");
        let settings = Vec::from_iter(login.iter().map(String::as_str).chain(settings.iter().copied()));
        let client = Client { settings: &settings, ..java(cluster, id, &bootstrap, "rehearsed") };
        (rehearsal, if id == "writer" { client.produce(Pace::steady(PARTITIONS, 100)) } else { client.consume() })
    };
    let mut writer = start("writer", &["transactional.id=rehearsed", "driver.transaction=3"]);
    let mut reader =
        start("reader", &["group.id=rehearsed", "enable.auto.commit=false", "isolation.level=read_committed"]);
    for (rehearsal, driver) in [&mut writer, &mut reader] {
        wait_until("the last fault", || rehearsal.stderr().contains("2 of 2"));
        assert!(rehearsal.wait().success() && !rehearsal.stderr().contains("WARN"), "{}", rehearsal.stderr());
        let costs: Value = serde_json::from_str(&rehearsal.stdout()).unwrap();
        let [moved, crashed] = &costs["rehearsal"].as_array().unwrap()[..] else { panic!("{costs}") };
        assert!(
            moved["recovered"] == true && crashed["recovered"] == true && crashed["pause_ms"].as_f64() > Some(1900.0),
            "{costs}"
        );
        assert!(crashed["records_written_twice"] == 0 && crashed["records_given_up"] == 0, "{costs}");
        let messages = driver.messages();
        for partition in 0..PARTITIONS {
            let numbers =
                Vec::from_iter(messages.iter().filter(|it| it.ok && it.partition == partition).map(|it| it.number));
            assert!(numbers.len() > 20 && numbers.iter().copied().eq(0..numbers.len() as u64), "{numbers:?}");
        }
    }
    assert_eq!(
        cluster.operator.describe("rehearsed").iter().map(|it| it.leader).collect::<Vec<_>>(),
        Vec::from_iter(before.iter().map(|it| it.leader))
    );
}
