//! A real three-broker cluster to play with: `cargo run --example cluster`.
#![allow(clippy::unwrap_used, reason = "it shares the tests' harness, which fails by panicking")]

mod harness;
#[path = "../support/mod.rs"]
mod support;

use harness::cluster::{Cluster, Listener, NODES};
use harness::driver::{Client, Library, Pace};
use support::process::Signal;

const TOPIC: &str = "play";
const COMMANDS: &str = "\
  produce BOOTSTRAP   start a Java producer, such as: produce 127.0.0.1:19092
  move PARTITION N    give a partition to broker N
  stop N | kill N | start N | freeze N | thaw N
  show                leaders and ISR
  quit";

fn main() {
    println!("Starting three Kafka nodes...");
    let mut cluster = Cluster::start();
    cluster.operator.create(TOPIC, &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]]);
    println!("Topic '{TOPIC}' has partitions 0 to 2. In another terminal, run either of:\n");
    println!("  leaderlens run --bootstrap {} --listen 19092", cluster.bootstrap(Listener::Direct));
    println!(
        "  leaderlens run {}\n\nand point clients at 127.0.0.1:19092 or 127.0.0.1:{}. Commands:\n  {COMMANDS}",
        cluster.forward_flags(),
        cluster.port(1, Listener::Front)
    );

    let mut producers = Vec::new();
    for line in std::io::stdin().lines().map_while(Result::ok) {
        let words: Vec<&str> = line.split_whitespace().collect();
        let node = words.last().and_then(|word| word.parse().ok()).filter(|node| NODES.contains(node));
        match (&words[..], node, node.is_some_and(|node| cluster.is_running(node))) {
            (["quit"], ..) => break,
            (["show"], ..) => cluster
                .operator
                .describe(TOPIC)
                .iter()
                .enumerate()
                .for_each(|(index, partition)| println!("{index}: {partition:?}")),
            (["produce", bootstrap], ..) => {
                let id = format!("player-{}", producers.len() + 1);
                producers.push(
                    Client {
                        library: Library::Java,
                        id: &id,
                        bootstrap,
                        topic: TOPIC,
                        settings: &[],
                        folder: cluster.folder(),
                    }
                    .produce(Pace::steady(3, 20)),
                );
            }
            (["move", partition @ ("0" | "1" | "2"), _], Some(node), true) => {
                cluster.operator.move_leader(TOPIC, partition.parse().unwrap(), node)
            }
            (["stop", _], Some(node), true) => cluster.stop_node(node),
            (["kill", _], Some(node), true) => cluster.kill_node(node),
            (["freeze", _], Some(node), true) => cluster.signal_node(node, Signal::STOP),
            (["thaw", _], Some(node), true) => cluster.signal_node(node, Signal::CONT),
            (["start", _], Some(node), false) => cluster.start_node(node),
            _ => {
                println!("That cannot be done. N is 1, 2 or 3, and must be running for all but `start`.\n  {COMMANDS}");
                continue;
            }
        }
        println!("done");
    }
}
