//! Starts one node, in KRaft mode or, with `KAFKA_MODE=zookeeper` and Kafka 3, in ZooKeeper mode.

use std::path::Path;
use std::process::Command;

use super::tools;

const CLUSTER_ID: &str = "bGVhZGVybGVucy10ZXN0cw";

pub fn has_zookeeper() -> bool {
    let mode = std::env::var("KAFKA_MODE").unwrap_or("kraft".to_owned());
    assert!(
        mode == "kraft" || (mode == "zookeeper" && tools::is_kafka_3()),
        "KAFKA_MODE is kraft, or zookeeper for Kafka 3"
    );
    mode == "zookeeper"
}

/// `properties` are KRaft's, and are written to `file` on the first start.
pub fn command(file: &Path, agent: Option<String>, properties: impl FnOnce() -> String) -> Command {
    // Niced, so that a node which is starting does not starve the clients being timed.
    let (mut command, class) = (Command::new("nice"), if has_zookeeper() { "ZooKeeperNode" } else { "Node" });
    command.args(["-n", "5", "java"]).args(agent).args(tools::java_arguments(class)).arg(file);
    if !file.exists() && has_zookeeper() {
        std::fs::write(file, for_zookeeper(&properties())).unwrap();
    } else if !file.exists() {
        std::fs::write(file, properties()).unwrap();
        command.args(["format", "-t", CLUSTER_ID, "-c"]).arg(file);
    }
    command
}

/// The properties of ZooKeeper itself. Its ticks are short enough for a session of 3 s.
pub fn zookeeper(host: &str, port: u16, data: &Path) -> String {
    let timing = "tickTime=500\nmaxSessionTimeout=40000\nadmin.enableServer=false";
    format!("clientPortAddress={host}\nclientPort={port}\ndataDir={}\n{timing}\n", data.display())
}

/// ZooKeeper stands where the first controller would.
fn for_zookeeper(properties: &str) -> String {
    let translate = |line: &str| match line.split_once('=').unwrap_or_default() {
        ("controller.quorum.voters", voters) => Some(format!("zookeeper.connect={}", voters.split(['@', ',']).nth(1)?)),
        ("broker.session.timeout.ms", millis) => Some(format!("zookeeper.session.timeout.ms={millis}")),
        ("authorizer.class.name", _) => {
            Some("authorizer.class.name=kafka.security.authorizer.AclAuthorizer".to_owned())
        }
        ("process.roles" | "controller.listener.names", _) => None,
        _ => Some(line.to_owned()),
    };
    properties.lines().filter_map(translate).map(|line| line + "\n").collect()
}
