//! The controller and the brokers: heartbeats, fencing, elections, replication and the ISR.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::setup::{MILLI, Setup};
use crate::scoring::truth::SECOND;

/// Somebody else writes a record this often to each partition that takes writes.
const FED_EVERY: i64 = 200 * MILLI;
const CATCHING_UP_TAKES: i64 = SECOND;
/// Kafka's default session is four and a half heartbeats long, and the controller looks eight times in one.
const HEARTBEATS_IN_TWO_SESSIONS: i64 = 9;
const CHECKS_IN_A_SESSION: i64 = 8;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Process {
    Running,
    /// It has handed over, and still serves.
    Stopping,
    Frozen,
    Dead,
}

/// What it can reach of the rest of the cluster.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reach {
    Everything,
    /// Its followers reach it, and it reaches the controller.
    NoLeader,
    Nothing,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Partition {
    pub replicas: Vec<i32>,
    pub isr: Vec<i32>,
    pub leader: Option<i32>,
    pub epoch: i32,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Metadata {
    pub partitions: Vec<Partition>,
    /// Those that are not fenced.
    pub listed: Vec<i32>,
}

pub struct Broker {
    pub process: Process,
    pub reach: Reach,
    pub rejects_writes: bool,
    /// Rises with each start, and connections belong to one.
    pub life: u32,
    /// As far as it has heard.
    pub metadata: Metadata,
    /// Up to where it lets consumers read each partition.
    pub high_watermarks: Vec<usize>,
    hears_after: i64,
    last_heartbeat: i64,
    /// For each partition, when it was last caught up, and when it last was not fetching.
    following: Vec<(i64, i64)>,
}

pub struct Cluster {
    pub brokers: BTreeMap<i32, Broker>,
    pub metadata: Metadata,
    pub throttles: bool,
    /// When each record of each partition was committed.
    pub committed: Vec<Vec<i64>>,
    controller_is_up: bool,
    changed_at: i64,
    next_check: i64,
    setup: Setup,
    random: Rng,
}

impl Cluster {
    pub fn new(setup: &Setup, layout: &[Vec<i32>], now: i64, mut random: Rng) -> Self {
        let partition = |replicas: &Vec<i32>| Partition {
            replicas: replicas.clone(),
            isr: replicas.clone(),
            leader: Some(replicas[0]),
            epoch: 1,
        };
        let metadata =
            Metadata { partitions: layout.iter().map(partition).collect(), listed: (1..=setup.brokers).collect() };
        let mut cluster = Self {
            brokers: BTreeMap::new(),
            metadata,
            throttles: false,
            committed: vec![Vec::new(); layout.len()],
            controller_is_up: true,
            changed_at: now,
            next_check: now + random.i64(0..setup.session_timeout / CHECKS_IN_A_SESSION),
            setup: setup.clone(),
            random,
        };
        (0..setup.brokers).for_each(|_| _ = cluster.add_broker(now));
        cluster
    }

    pub fn add_broker(&mut self, now: i64) -> i32 {
        let (id, partitions) = (self.brokers.len() as i32 + 1, self.committed.len());
        let broker = Broker {
            process: Process::Running,
            reach: Reach::Everything,
            rejects_writes: false,
            life: 0,
            metadata: self.metadata.clone(),
            high_watermarks: vec![0; partitions],
            hears_after: self.random.i64(0..=self.setup.propagation),
            last_heartbeat: now - self.random.i64(0..self.heartbeat_interval()),
            following: vec![(now, now); partitions],
        };
        self.brokers.insert(id, broker);
        id
    }

    pub fn broker(&mut self, id: i32) -> &mut Broker {
        self.brokers.get_mut(&id).unwrap()
    }

    /// A controller that starts gives every broker a whole session.
    pub fn set_controller(&mut self, is_up: bool, now: i64) {
        self.controller_is_up = is_up;
        self.brokers.values_mut().for_each(|broker| broker.last_heartbeat = now);
    }

    pub fn start(&mut self, id: i32) {
        let metadata = self.metadata.clone();
        let broker = self.broker(id);
        (broker.process, broker.life, broker.metadata) = (Process::Running, broker.life + 1, metadata);
    }

    /// Takes it out of every ISR in which it is not the last, and names successors.
    pub fn depose(&mut self, id: i32, now: i64) {
        for partition in &mut self.metadata.partitions {
            if partition.isr != [id] {
                partition.isr.retain(|member| *member != id);
            }
            if partition.leader == Some(id) {
                partition.leader =
                    partition.replicas.iter().copied().find(|other| *other != id && partition.isr.contains(other));
                partition.epoch += 1;
            }
        }
        self.changed_at = now;
    }

    pub fn fence(&mut self, id: i32, now: i64) {
        self.depose(id, now);
        self.metadata.listed.retain(|listed| *listed != id);
    }

    /// New replicas are taken to have caught up.
    pub fn lay_out(&mut self, layout: &[Vec<i32>], now: i64) {
        for (partition, replicas) in self.metadata.partitions.iter_mut().zip(layout) {
            (partition.replicas, partition.isr) = (replicas.clone(), replicas.clone());
            if partition.leader.is_none_or(|leader| !replicas.contains(&leader)) {
                (partition.leader, partition.epoch) = (Some(replicas[0]), partition.epoch + 1);
            }
        }
        self.brokers.values_mut().flat_map(|broker| &mut broker.following).for_each(|following| following.0 = now);
        self.changed_at = now;
    }

    pub fn elect_preferred(&mut self, now: i64) {
        for Partition { replicas, isr, leader, epoch } in &mut self.metadata.partitions {
            if *leader != Some(replicas[0]) && isr.contains(&replicas[0]) {
                (*leader, *epoch, self.changed_at) = (Some(replicas[0]), *epoch + 1, now);
            }
        }
    }

    pub fn is_in_sync(&self) -> bool {
        self.metadata
            .partitions
            .iter()
            .all(|partition| partition.leader.is_some() && partition.isr.len() == partition.replicas.len())
    }

    pub fn is_serving(&self, id: i32) -> bool {
        matches!(self.brokers[&id].process, Process::Running | Process::Stopping)
    }

    fn is_in_touch(&self, id: i32) -> bool {
        self.is_serving(id) && self.brokers[&id].reach != Reach::Nothing
    }

    fn replicates(&self, follower: i32, leader: i32, index: usize) -> bool {
        let Broker { process, reach, metadata, .. } = &self.brokers[&follower];
        (*process, *reach) == (Process::Running, Reach::Everything)
            && metadata.partitions[index].leader == Some(leader)
            && self.is_in_touch(leader)
    }

    pub fn lacks_replicas(&self, id: i32, index: usize) -> bool {
        let partition = &self.brokers[&id].metadata.partitions[index];
        partition.isr.len() < partition.replicas.len().min(2)
    }

    /// Whether that broker, by what it has heard, can get a write to every replica that is in sync.
    pub fn commits(&self, id: i32, index: usize) -> bool {
        let partition = &self.brokers[&id].metadata.partitions[index];
        self.is_serving(id)
            && partition.leader == Some(id)
            && !self.lacks_replicas(id, index)
            && partition.isr.iter().all(|member| *member == id || self.replicates(*member, id, index))
    }

    fn takes_writes(&self, index: usize) -> Option<i32> {
        self.metadata.partitions[index]
            .leader
            .filter(|leader| self.commits(*leader, index) && !self.brokers[leader].rejects_writes)
    }

    pub fn serves_all(&self) -> bool {
        (0..self.committed.len()).all(|index| self.takes_writes(index).is_some())
    }

    pub fn step(&mut self, now: i64) {
        if self.controller_is_up {
            self.follow_heartbeats(now);
            (0..self.committed.len()).for_each(|index| self.follow_replicas(index, now));
        }
        for id in 1..=self.brokers.len() as i32 {
            let broker = &self.brokers[&id];
            if self.is_in_touch(id) && now >= self.changed_at + broker.hears_after && broker.metadata != self.metadata {
                self.broker(id).metadata = self.metadata.clone();
            }
        }
        for index in 0..self.committed.len() {
            let Some(leader) = self.takes_writes(index) else { continue };
            if self.committed[index].last().is_none_or(|last| now - last >= FED_EVERY) {
                self.committed[index].push(now);
            }
            self.broker(leader).high_watermarks[index] = self.committed[index].len();
        }
    }

    fn heartbeat_interval(&self) -> i64 {
        self.setup.session_timeout * 2 / HEARTBEATS_IN_TWO_SESSIONS
    }

    fn follow_heartbeats(&mut self, now: i64) {
        let is_check_due = now >= self.next_check;
        if is_check_due {
            self.next_check = now + self.setup.session_timeout / CHECKS_IN_A_SESSION;
        }
        for id in 1..=self.brokers.len() as i32 {
            let (silence, is_listed) = (now - self.brokers[&id].last_heartbeat, self.metadata.listed.contains(&id));
            if self.is_in_touch(id)
                && self.brokers[&id].process == Process::Running
                && silence >= self.heartbeat_interval()
            {
                self.broker(id).last_heartbeat = now;
                if !is_listed {
                    self.metadata.listed.push(id);
                    self.changed_at = now;
                }
            } else if is_check_due && is_listed && silence > self.setup.session_timeout {
                self.fence(id, now);
            }
        }
    }

    fn follow_replicas(&mut self, index: usize, now: i64) {
        let partition = &self.metadata.partitions[index];
        let Some(leader) = partition.leader else {
            let is_back = |id: &i32| self.metadata.listed.contains(id) && self.brokers[id].process == Process::Running;
            if let Some(back) = partition.isr.iter().copied().find(is_back) {
                let partition = &mut self.metadata.partitions[index];
                (partition.leader, partition.epoch, self.changed_at) = (Some(back), partition.epoch + 1, now);
            }
            return;
        };
        // A leader looks for laggards twice in each lag time, by a clock of its own.
        let period = self.setup.replica_lag / 2;
        let last_look = now - (now + i64::from(leader) * 4 * SECOND) % period;
        for position in 0..partition.replicas.len() {
            let follower = self.metadata.partitions[index].replicas[position];
            let keeps_up = follower == leader || self.replicates(follower, leader, index);
            let (may_change, is_listed) = (self.is_in_touch(leader), self.metadata.listed.contains(&follower));
            let (caught_up, behind) = &mut self.brokers.get_mut(&follower).unwrap().following[index];
            *(if keeps_up { &mut *caught_up } else { &mut *behind }) = now;
            let isr = &mut self.metadata.partitions[index].isr;
            if may_change && isr.contains(&follower) && last_look - *caught_up > self.setup.replica_lag {
                isr.retain(|member| *member != follower);
                self.changed_at = now;
            } else if may_change && !isr.contains(&follower) && is_listed && now - *behind >= CATCHING_UP_TAKES {
                isr.push(follower);
                self.changed_at = now;
            }
        }
    }
}
