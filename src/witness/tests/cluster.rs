//! A cluster in simulated time, which answers at once or not at all.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::client::{Failure, Metadata, Topic};
use crate::event::{PartitionState, Sighting, Source};
use crate::track::Time;
use crate::wire::admin::{Quorum, Registry};
use crate::wire::{BrokerId, ErrorCode, HostPort};
use crate::witness::Polling;
use crate::witness::question::{Ask, Question, Reply, Report, Whom};
use crate::witness::watch::Watch;

const STEP_MS: i64 = 5;

#[derive(Clone)]
pub enum Broker {
    Well,
    Frozen,
    Dead,
    Stale(Metadata),
    Refusing(Failure),
}

pub struct Cluster {
    pub watch: Watch,
    pub ms: i64,
    pub brokers: BTreeMap<i32, Broker>,
    pub metadata: Metadata,
    /// `None` for one that gives no answer.
    pub quorum: Option<Quorum>,
    pub readiness: ErrorCode,
    pub answer_bytes: usize,
    /// When, to which broker, and of what kind.
    pub requests: Vec<(i64, i32, Source)>,
    pub sightings: Vec<(i64, Sighting)>,
    timeouts: BTreeMap<Whom, i64>,
}

fn address(id: i32) -> HostPort {
    HostPort { host: "broker".into(), port: id as u16 }
}

pub fn ids(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

impl Cluster {
    /// Broker 1 leads `orders/0` and the quorum. The witness has been watching for a minute, until time 0.
    pub fn new(polling: Polling, brokers: i32) -> Self {
        let replicas = Some(ids(&[1, 2, 3]).into());
        let state = PartitionState {
            partition: 0,
            leader: Some(BrokerId(1)),
            epoch: Some(1),
            isr: replicas.clone(),
            replicas,
            offline: None,
        };
        let metadata = Metadata {
            cluster_id: None,
            brokers: (1..=brokers).map(|id| (BrokerId(id), address(id))).collect(),
            topics: vec![Topic { name: "orders".into(), id: None, error: ErrorCode::NONE, partitions: vec![state] }],
        };
        let mut watch = Watch::new(polling, fastrand::Rng::with_seed(7), time(-60_000));
        watch.set_seeds(vec![address(1)]);
        watch.set_topics(vec!["orders".into()]);
        let mut cluster = Self {
            watch,
            ms: -60_000,
            brokers: (1..=brokers).map(|id| (id, Broker::Well)).collect(),
            metadata,
            quorum: Some(Quorum { error: ErrorCode::NONE, leader: Some(BrokerId(1)), voters: ids(&[1, 2, 3]) }),
            readiness: ErrorCode::NONE,
            answer_bytes: 100,
            requests: Vec::new(),
            sightings: Vec::new(),
            timeouts: BTreeMap::new(),
        };
        cluster.until(0);
        (cluster.requests, cluster.sightings) = (Vec::new(), Vec::new());
        cluster
    }

    pub fn partition(&mut self) -> &mut PartitionState {
        &mut self.metadata.topics[0].partitions[0]
    }

    pub fn elect(&mut self, leader: i32) {
        let partition = self.partition();
        (partition.leader, partition.epoch) = (Some(BrokerId(leader)), partition.epoch.map(|epoch| epoch + 1));
    }

    pub fn kill(&mut self, broker: i32) {
        self.brokers.insert(broker, Broker::Dead);
        self.watch.hear(Some(BrokerId(broker)), Report::Vanished(Duration::ZERO), time(self.ms));
    }

    /// With a client in trouble all along.
    pub fn alarmed_until(&mut self, until: i64) {
        while self.ms < until {
            self.watch.alarm(time(self.ms));
            self.until(self.ms + 100);
        }
    }

    pub fn until(&mut self, until: i64) {
        while self.ms < until {
            let (ms, now) = (self.ms, time(self.ms));
            for (whom, _) in self.timeouts.extract_if(.., |_, due| *due <= ms).collect::<Vec<_>>() {
                self.watch.hear(whom, Report::Failed(Failure::TimedOut), now);
            }
            self.watch.step(now).into_iter().for_each(|ask| self.answer(ask));
            self.sightings.extend(self.watch.take_sightings().into_iter().map(|sighting| (ms, sighting)));
            self.ms += STEP_MS;
        }
    }

    /// The times of the sightings that are `chosen`.
    pub fn when(&self, chosen: impl Fn(&Sighting) -> bool) -> Vec<i64> {
        self.sightings.iter().filter(|(_, sighting)| chosen(sighting)).map(|(ms, _)| *ms).collect()
    }

    fn answer(&mut self, Ask { whom, address, question }: Ask) {
        let (id, now) = (i32::from(address.port), time(self.ms));
        assert!(!self.timeouts.contains_key(&whom), "two requests are out to broker {id}");
        let broker = self.brokers[&id].clone();
        if let Broker::Dead = broker {
            return self.watch.hear(whom, Report::CannotConnect(Failure::Unreachable("refused".into())), now);
        }
        self.requests.push((self.ms, id, question.source()));
        self.watch.hear(whom, Report::Sent, now);
        let reply = match (broker, &question) {
            (Broker::Refusing(failure), _) => return self.watch.hear(whom, Report::Failed(failure), now),
            (Broker::Frozen, _) => None,
            (Broker::Stale(old), Question::Metadata(_)) => Some(Reply::Metadata(old)),
            (_, Question::Metadata(_)) => Some(Reply::Metadata(self.metadata.clone())),
            (_, Question::Topics) => {
                Some(Reply::Topics(self.metadata.topics.iter().map(|topic| topic.name.clone()).collect()))
            }
            (_, Question::Readiness(asked)) => {
                Some(Reply::Readiness(asked.iter().map(|(place, _)| (place.clone(), self.readiness)).collect()))
            }
            (_, Question::Quorum) => self.quorum.clone().map(Reply::Quorum),
            (_, Question::Fenced) => Some(Reply::Fenced(Registry { fenced: ids(&[1]), ..Registry::default() })),
        };
        match reply {
            Some(reply) => self.watch.hear(whom, Report::Answered(reply, self.answer_bytes), now),
            None => drop(self.timeouts.insert(whom, self.ms + question.timeout().as_millis() as i64)),
        }
    }
}

fn time(ms: i64) -> Time {
    Time::from_nanos(ms * 1_000_000)
}
