//! The elections that the controllers wrote down, read from their own log with Kafka's tool.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::cluster::Cluster;
use super::tools;
use crate::support::process::run;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Election {
    pub topic: String,
    pub partition: i64,
    pub leader: i64,
    /// When the controller appended it, in microseconds since the epoch.
    pub at: i64,
}

pub fn elections(cluster: &Cluster) -> Vec<Election> {
    let class =
        if tools::is_kafka_3() { "kafka.tools.DumpLogSegments" } else { "org.apache.kafka.tools.DumpLogSegments" };
    let segment = cluster.folder().join("data1/__cluster_metadata-0/00000000000000000000.log");
    let dump = run(tools::java(class).args(["--cluster-metadata-decoder", "--files"]).arg(segment));
    let (mut names, mut leaders, mut elections) = (HashMap::new(), HashMap::new(), Vec::new());
    for (head, payload) in dump.lines().filter_map(|line| line.split_once(" payload: ")) {
        let record: Value = serde_json::from_str(payload).unwrap();
        let data = &record["data"];
        if record["type"] == "TOPIC_RECORD" {
            names.insert(data["topicId"].to_string(), data["name"].as_str().unwrap().to_owned());
        }
        let (Some(partition), Some(leader)) = (data["partitionId"].as_i64(), data["leader"].as_i64()) else { continue };
        let topic: String = names[&data["topicId"].to_string()].clone();
        // A record may name the same leader again, only to raise the epoch.
        if leaders.insert((topic.clone(), partition), leader).is_some_and(|before| before != leader) && leader >= 0 {
            let millis: i64 = head.split_once("CreateTime: ").unwrap().1.split(' ').next().unwrap().parse().unwrap();
            elections.push(Election { topic, partition, leader, at: millis * 1000 });
        }
    }
    elections
}
