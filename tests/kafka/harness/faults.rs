//! The ways a leader moves. Each hits partition 0 of some topics, which broker 1 must lead.

use super::cluster::{Cluster, NODES};
use crate::support::process::Signal;
use crate::support::{sleep_ms, wait_until};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    PreferredElection,
    Reassignment,
    ControlledShutdown,
    Kill,
    /// SIGSTOP, for longer than most clients wait for an answer.
    Freeze,
    NoLiveReplica,
    RollingRestart,
}

impl Fault {
    pub const ALL: [Self; 7] = [
        Self::PreferredElection,
        Self::Reassignment,
        Self::ControlledShutdown,
        Self::Kill,
        Self::Freeze,
        Self::NoLiveReplica,
        Self::RollingRestart,
    ];

    pub fn name(self) -> &'static str {
        [
            "preferred election",
            "reassignment",
            "controlled shutdown",
            "kill -9",
            "SIGSTOP",
            "no live replica",
            "rolling restart",
        ][self as usize]
    }

    /// Sets the stage without moving a leader.
    pub fn prepare(self, cluster: &mut Cluster, topics: &[&str]) {
        if self == Self::NoLiveReplica {
            topics.iter().for_each(|topic| cluster.operator.reassign(topic, 0, &[1]));
        }
    }

    /// Returns once the partitions have leaders again.
    pub fn strike(self, cluster: &mut Cluster, topics: &[&str]) {
        match self {
            Self::PreferredElection => topics.iter().for_each(|topic| cluster.operator.move_leader(topic, 0, 2)),
            Self::Reassignment => topics.iter().for_each(|topic| cluster.operator.reassign(topic, 0, &[2, 3])),
            Self::ControlledShutdown => cluster.stop_node(1),
            Self::Kill => cluster.kill_node(1),
            Self::Freeze => {
                cluster.signal_node(1, Signal::STOP);
                sleep_ms(35_000);
                cluster.signal_node(1, Signal::CONT);
            }
            Self::NoLiveReplica => {
                cluster.kill_node(1);
                wait_until("the partition to go offline", || cluster.operator.describe(topics[0])[0].leader == -1);
                sleep_ms(1000);
                cluster.start_node(1);
            }
            Self::RollingRestart => {
                for node in NODES {
                    cluster.stop_node(node);
                    cluster.start_node(node);
                    topics.iter().for_each(|topic| cluster.operator.wait_until_in_sync(topic));
                }
            }
        }
        let serves = |leader: i32| leader > 1 || (leader == 1 && cluster.is_running(1));
        let serving: Vec<i32> = NODES.into_iter().filter(|node| serves(*node)).collect();
        for topic in topics {
            wait_until("new leaders", || {
                cluster.operator.describe(topic).iter().all(|partition| serving.contains(&partition.leader))
            });
        }
    }

    /// Brings the cluster back to how it was, which moves the leaders once more.
    pub fn repair(cluster: &mut Cluster, topics: &[&str]) {
        if !cluster.is_running(1) {
            cluster.start_node(1);
        }
        for topic in topics {
            cluster.operator.reassign(topic, 0, &NODES);
            cluster.operator.wait_until_settled(topic);
        }
    }
}
