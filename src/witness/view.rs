//! The newest state of the cluster, put together from the answers of brokers that may lag.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::notes::{Notes, millis};
use crate::client::{Metadata, Topic};
use crate::event::{Listing, Name, PartitionState, Place, Sighting};
use crate::track::Time;
use crate::wire::{BrokerId, ErrorCode, HostPort};

const PARTITIONS_PER_SIGHTING: usize = 200;
const REMIND_OF_LEADERLESS: Duration = Duration::from_secs(10);

struct Known {
    state: PartitionState,
    epoch_since: Time,
    /// When the last request was sent whose answer showed this state.
    confirmed: Time,
    told: Time,
}

#[derive(Default)]
struct KnownTopic {
    id: Option<[u8; 16]>,
    /// The brokers whose latest answer called it unknown, or gave it another id.
    denied_by: BTreeSet<BrokerId>,
    partitions: BTreeMap<i32, Known>,
}

#[derive(Default)]
pub struct View {
    pub listed: BTreeMap<BrokerId, HostPort>,
    /// Rises with each change. A first sight is none.
    pub version: u64,
    pub changed: Time,
    topics: BTreeMap<Name, KnownTopic>,
}

/// How an answer stands to the view. Where several apply, the last one counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Same,
    /// In something that has no epoch, such as an ISR, so it may be older or newer.
    Differs,
    /// It lacks an epoch that has been known since then.
    Older(std::cmp::Reverse<Time>),
    Newer,
}

/// A partition that has got another leader.
pub struct Election {
    pub place: Place,
    pub leader: BrokerId,
    pub epoch: Option<i32>,
}

impl View {
    pub fn compare(&self, answer: &Metadata) -> Standing {
        let mut standing =
            if self.listed.is_empty() || self.listed == answer.brokers { Standing::Same } else { Standing::Differs };
        for (topic, known) in answer.topics.iter().filter_map(|topic| Some((topic, self.topics.get(&topic.name)?))) {
            if known.is_gone_from(topic) {
                standing = standing.max(Standing::Differs);
                continue;
            }
            let pairs = topic
                .partitions
                .iter()
                .filter_map(|state| Some(known.partitions.get(&state.partition)?.compare(state)));
            standing = pairs.fold(standing, Standing::max);
        }
        standing
    }

    /// One broker that lags or has lost its state denies topics that exist. So a denial is taken out of the answer,
    /// until more than half of the `answering` brokers agree. Returns whether this broker's is new.
    pub fn set_aside_lone_denials(&mut self, whom: Option<BrokerId>, answer: &mut Metadata, answering: usize) -> bool {
        let mut is_news = false;
        answer.topics.retain(|topic| {
            let (Some(known), Some(broker)) = (self.topics.get_mut(&topic.name), whom) else { return true };
            if !known.is_gone_from(topic) {
                known.denied_by.remove(&broker);
                return true;
            }
            is_news |= known.denied_by.insert(broker);
            known.denied_by.retain(|id| self.listed.contains_key(id));
            2 * known.denied_by.len() > answering
        });
        is_news
    }

    /// Takes in an answer that is known to be current.
    pub fn absorb(&mut self, answer: Metadata, asked: Time, now: Time, notes: &mut Notes) -> Vec<Election> {
        if self.compare(&answer) != Standing::Same {
            (self.version, self.changed) = (self.version + 1, now);
        }
        let (mut elections, mut deleted) = (Vec::new(), Vec::new());
        self.topics.retain(|name, known| {
            let is_gone = answer
                .topics
                .binary_search_by(|topic| topic.name.cmp(name))
                .ok()
                .and_then(|index| answer.topics.get(index));
            let is_gone = is_gone.is_some_and(|topic| known.is_gone_from(topic));
            deleted.extend(is_gone.then(|| name.clone()));
            !is_gone
        });
        if !deleted.is_empty() {
            notes.saw(Sighting::TopicsDeleted { topics: deleted });
        }
        // A broker is listed before it leads, and leads nothing by the time it is unlisted.
        let listing = |(broker, address): (&BrokerId, &HostPort), state| Sighting::Listing {
            broker: *broker,
            address: address.to_string().into(),
            state,
        };
        let joined = answer.brokers.iter().filter(|(id, address)| self.listed.get(id) != Some(address));
        joined.for_each(|broker| notes.saw(listing(broker, Listing::Listed)));
        for topic in answer.topics.into_iter().filter(|topic| !topic.partitions.is_empty()) {
            let known = self.topics.entry(topic.name.clone()).or_default();
            known.id = topic.id;
            let mut by_unseen: BTreeMap<Option<u32>, Vec<PartitionState>> = BTreeMap::new();
            for state in topic.partitions {
                let fresh = Known { state: state.clone(), epoch_since: now, confirmed: asked, told: now };
                let Some(before) = known.partitions.get_mut(&state.partition) else {
                    known.partitions.insert(state.partition, fresh);
                    by_unseen.entry(None).or_default().push(state);
                    continue;
                };
                let is_reminder_due = state.leader.is_none() && now.since(before.told) >= REMIND_OF_LEADERLESS;
                match before.compare(&state) {
                    Standing::Older(_) => {}
                    Standing::Same if !is_reminder_due => before.confirmed = before.confirmed.max(asked),
                    standing => {
                        let successor = state.leader.filter(|leader| before.state.leader != Some(*leader));
                        let place = (topic.name.clone(), state.partition);
                        elections.extend(successor.map(|leader| Election { place, leader, epoch: state.epoch }));
                        by_unseen.entry(Some(millis(now.since(before.confirmed)))).or_default().push(state);
                        *before = Known {
                            epoch_since: if standing == Standing::Newer { now } else { before.epoch_since },
                            ..fresh
                        };
                    }
                }
            }
            for (unseen_ms, states) in by_unseen {
                for partitions in states.chunks(PARTITIONS_PER_SIGHTING).map(<[_]>::to_vec) {
                    notes.saw(Sighting::Partitions {
                        topic: topic.name.clone(),
                        partitions,
                        unseen_ms,
                        cluster_id: answer.cluster_id.clone(),
                    });
                }
            }
        }
        let left = self.listed.iter().filter(|(id, _)| !answer.brokers.contains_key(id));
        left.for_each(|broker| notes.saw(listing(broker, Listing::Unlisted)));
        self.listed = answer.brokers;
        elections
    }

    pub fn keep_only(&mut self, topics: &[Name]) {
        self.topics.retain(|name, _| topics.binary_search(name).is_ok());
    }

    /// With `None` if some partition has no leader.
    pub fn leaders(&self) -> BTreeSet<Option<BrokerId>> {
        self.topics.values().flat_map(|topic| topic.partitions.values()).map(|known| known.state.leader).collect()
    }

    pub fn leader_of(&self, (topic, partition): &Place) -> Option<BrokerId> {
        self.topics.get(topic)?.partitions.get(partition)?.state.leader
    }
}

impl KnownTopic {
    fn is_gone_from(&self, topic: &Topic) -> bool {
        topic.error == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
            || topic.id.zip(self.id).is_some_and(|(new, old)| new != old)
    }
}

impl Known {
    fn compare(&self, state: &PartitionState) -> Standing {
        let known = &self.state;
        // Redpanda and AutoMQ name different leaders under one epoch, which is no election.
        let same_leader =
            known.leader == state.leader || (known.epoch.is_some() && known.leader.and(state.leader).is_some());
        match state.epoch.zip(known.epoch).map(|(new, old)| new.cmp(&old)) {
            Some(std::cmp::Ordering::Greater) => Standing::Newer,
            Some(std::cmp::Ordering::Less) => Standing::Older(std::cmp::Reverse(self.epoch_since)),
            _ if same_leader
                && (&known.replicas, &known.isr, &known.offline) == (&state.replicas, &state.isr, &state.offline) =>
            {
                Standing::Same
            }
            _ => Standing::Differs,
        }
    }
}
