//! Admin commands, through one long-lived Java admin client that goes round the proxy.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};

use super::tools;
use crate::support::{wait_for, wait_until};

#[derive(Debug, Clone, PartialEq)]
pub struct Partition {
    /// -1 for none.
    pub leader: i32,
    pub replicas: Vec<i32>,
    pub isr: Vec<i32>,
}

pub struct Operator {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Operator {
    pub fn start(bootstrap: &str, folder: &Path) -> Self {
        let log = std::fs::File::create(folder.join("operator.err")).unwrap();
        let mut child = tools::java("Operator")
            .arg(bootstrap)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log)
            .spawn()
            .unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn brokers(&mut self) -> Vec<i32> {
        self.run("brokers").map(|ids| numbers(&ids)).unwrap_or_default()
    }

    /// One list of replicas for each partition; the first replica leads.
    pub fn create(&mut self, topic: &str, replicas: &[&[i32]]) {
        self.run(&format!("create {topic} {}", replicas.iter().map(|list| joined(list)).collect::<Vec<_>>().join(" ")))
            .unwrap();
        self.wait_until_settled(topic);
    }

    pub fn delete(&mut self, topic: &str) {
        self.run(&format!("delete {topic}")).unwrap();
    }

    pub fn describe(&mut self, topic: &str) -> Vec<Partition> {
        let parse = |entry: &str| {
            let fields: Vec<&str> = entry.split('/').collect();
            Partition { leader: fields[0].parse().unwrap(), replicas: numbers(fields[1]), isr: numbers(fields[2]) }
        };
        wait_for(&format!("topic {topic} to be described"), || self.run(&format!("describe {topic}")).ok())
            .split(' ')
            .map(parse)
            .collect()
    }

    pub fn reassign(&mut self, topic: &str, partition: usize, replicas: &[i32]) {
        wait_until("a reassignment to be accepted", || {
            self.run(&format!("reassign {topic} {partition} {}", joined(replicas))).is_ok()
        });
        wait_until("a reassignment to finish", || self.describe(topic)[partition].replicas == replicas);
    }

    /// Reassigns all the topics' partitions at once. Each has a list of replicas for each partition.
    pub fn lay_out(&mut self, topics: &[(&str, &[Vec<i32>])]) {
        for (topic, layout) in topics {
            let differing = self.describe(topic).into_iter().zip(*layout).enumerate();
            for (index, (_, replicas)) in differing.filter(|(_, (held, replicas))| held.replicas != **replicas) {
                wait_until("a reassignment to be accepted", || {
                    self.run(&format!("reassign {topic} {index} {}", joined(replicas))).is_ok()
                });
            }
        }
        for (topic, layout) in topics {
            wait_until("reassignments to finish", || {
                self.describe(topic).iter().map(|held| &held.replicas).eq(*layout)
            });
        }
    }

    /// Makes `broker` the first replica, and holds a preferred election.
    pub fn move_leader(&mut self, topic: &str, partition: usize, broker: i32) {
        let mut replicas = self.describe(topic).swap_remove(partition).replicas;
        replicas.sort_by_key(|replica| *replica != broker);
        self.reassign(topic, partition, &replicas);
        self.elect("PREFERRED", topic, partition, broker);
    }

    /// `kind` is PREFERRED or UNCLEAN.
    pub fn elect(&mut self, kind: &str, topic: &str, partition: usize, expected: i32) {
        wait_until(&format!("broker {expected} to lead {topic}/{partition}"), || {
            self.run(&format!("elect {kind} {topic} {partition}")).is_ok()
                && self.describe(topic)[partition].leader == expected
        });
    }

    /// Holds an unclean election, if that is what it takes.
    pub fn revive(&mut self, topic: &str, partition: usize, broker: i32) {
        wait_until(&format!("broker {broker} to lead {topic}/{partition}"), || {
            let _not_needed = self.run(&format!("elect UNCLEAN {topic} {partition}"));
            self.describe(topic)[partition].leader == broker
        });
    }

    /// Gives every partition of the topics to its next replica, in one election.
    pub fn move_all_leaders(&mut self, topics: &[&str]) {
        for topic in topics {
            for (index, mut partition) in self.describe(topic).into_iter().enumerate() {
                partition.replicas.rotate_left(1);
                self.reassign(topic, index, &partition.replicas);
            }
        }
        self.elect_all();
    }

    pub fn elect_all(&mut self) {
        wait_until("an election", || self.run("elect PREFERRED").is_ok());
    }

    /// `None` restores the default.
    pub fn configure_broker(&mut self, broker: i32, key: &str, value: Option<u64>) {
        let value = value.map(|value| value.to_string()).unwrap_or_default();
        wait_until("a setting to be accepted", || self.run(&format!("configure {broker} {key} {value}")).is_ok());
    }

    /// Sets a quota in bytes a second, or lifts it.
    pub fn limit_writes(&mut self, client_id: &str, rate: Option<u64>) {
        let rate = rate.map(|rate| rate.to_string()).unwrap_or_default();
        wait_until("a quota to be accepted", || self.run(&format!("quota {client_id} {rate}")).is_ok());
    }

    pub fn add_scram_user(&mut self, user: &str, password: &str) {
        wait_until("a user to be accepted", || self.run(&format!("scram {user} {password}")).is_ok());
    }

    /// Denies a user an operation on the cluster, such as ALTER.
    pub fn deny(&mut self, user: &str, operation: &str) {
        // A broker that was frozen has no session with ZooKeeper for a moment.
        wait_until("an ACL to be accepted", || self.run(&format!("deny {user} {operation}")).is_ok());
    }

    pub fn hide_topic(&mut self, user: &str, topic: &str) {
        self.run(&format!("hide {user} {topic}")).unwrap();
    }

    pub fn wait_until_in_sync(&mut self, topic: &str) {
        wait_until(&format!("{topic} to be in sync"), || {
            self.describe(topic)
                .iter()
                .all(|partition| partition.leader >= 0 && partition.isr.len() == partition.replicas.len())
        });
    }

    /// Waits until every replica is in sync, and gives each partition back to its first replica.
    pub fn wait_until_settled(&mut self, topic: &str) {
        self.wait_until_in_sync(topic);
        for (index, partition) in
            self.describe(topic).iter().enumerate().filter(|(_, partition)| partition.leader != partition.replicas[0])
        {
            self.elect("PREFERRED", topic, index, partition.replicas[0]);
        }
    }

    fn run(&mut self, command: &str) -> Result<String, String> {
        writeln!(self.child.stdin.as_ref().unwrap(), "{command}").unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        answer.strip_prefix("ok ").map(|result| result.trim().to_owned()).ok_or(answer)
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        let _already_gone = self.child.kill();
        self.child.wait().unwrap();
    }
}

fn numbers(list: &str) -> Vec<i32> {
    list.split(',').filter_map(|number| number.parse().ok()).collect()
}

fn joined(numbers: &[i32]) -> String {
    numbers.iter().map(i32::to_string).collect::<Vec<_>>().join(",")
}
