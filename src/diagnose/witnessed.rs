//! What the witnesses last said, for people to read.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::diagnose::evidence::Span;
use crate::diagnose::view::{ElectionView, Page, QuorumView, WitnessView, WitnessedBroker};
use crate::diagnose::words::story::clock;
use crate::event::{Listing, Name, Reach, Sighting, Source, Timestamp};
use crate::text::{counted, span};
use crate::wire::BrokerId;

/// Longer than between two of its heartbeats in calm.
const GONE_AFTER: Duration = Duration::from_secs(90);
const MAX_ELECTIONS: usize = 1000;
const MAX_BROKERS: usize = 4096;
const BROKERS_TOLD: usize = 3;
/// Of the newest elections, in which a partition is looked for.
const MAX_COMPARED: usize = 64;
const MAX_PARTITIONS_LISTED: usize = 200;
/// Witnesses that name one successor within this time saw one election.
const SAME_ELECTION: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Witnessed {
    last_heard: Option<Timestamp>,
    requests: u64,
    topics: u32,
    quorum: Option<QuorumView>,
    brokers: BTreeMap<BrokerId, WitnessedBroker>,
    elections: VecDeque<ElectionView>,
    forgotten: usize,
    unavailable: BTreeMap<Source, String>,
}

impl Witnessed {
    /// When it was last heard, if that is too long ago for what it said to stand.
    pub fn gone_since(&self, now: Timestamp) -> Option<Timestamp> {
        self.last_heard.filter(|heard| now.since(*heard) > GONE_AFTER)
    }

    pub fn redate(&mut self, millis: i64) {
        self.last_heard.iter_mut().for_each(|heard| heard.redate(millis));
    }

    pub fn forget_before(&mut self, horizon: Timestamp) {
        self.forgotten += self.elections.drain(..self.elections.partition_point(|it| it.named < horizon)).count();
        self.brokers.retain(|_, it| {
            it.listing == Some(Listing::Listed) || it.listing_since.max(it.reach_since) >= Some(horizon)
        });
    }

    pub fn note(&mut self, sighting: &Sighting, time: Timestamp) {
        self.last_heard = self.last_heard.max(Some(time));
        match sighting {
            Sighting::Listing { broker, state, .. } => {
                self.change(*broker, |known| (known.listing, known.listing_since) = (Some(*state), Some(time)))
            }
            Sighting::Reach { broker, state, for_ms } => {
                self.change(*broker, |known| {
                    (known.reach, known.reach_since) = (Some(*state), Some(before(time, *for_ms)))
                });
            }
            Sighting::Lag { broker, behind_ms } => self.change(*broker, |known| known.behind_ms = *behind_ms),
            Sighting::Quorum { has_leader, leader, for_ms } => {
                self.quorum =
                    Some(QuorumView { has_leader: *has_leader, leader: *leader, since: before(time, *for_ms) });
            }
            Sighting::Watching { requests, topics, .. } => {
                (self.requests, self.topics) = (self.requests.saturating_add((*requests).into()), *topics);
            }
            Sighting::Unavailable { source, cause: Some(cause) } => {
                drop(self.unavailable.insert(*source, cause.clone()))
            }
            Sighting::Unavailable { source, cause: None } => drop(self.unavailable.remove(source)),
            Sighting::Ready { broker, topic, partitions, .. } => {
                let is_it = |election: &&mut ElectionView| {
                    (election.leader, &election.topic) == (*broker, topic)
                        && partitions.iter().any(|index| election.partitions.contains(index))
                };
                let mut recent = self.elections.iter_mut().rev().take(MAX_COMPARED);
                recent.find(is_it).into_iter().for_each(|election| election.ready = election.ready.or(Some(time)));
            }
            Sighting::Partitions { .. } | Sighting::TopicsDeleted { .. } | Sighting::Other => {}
        }
    }

    pub fn election(&mut self, topic: &Name, partition: i32, leader: BrokerId, unseen_ms: u32, named: Timestamp) {
        let recent = self
            .elections
            .iter_mut()
            .rev()
            .take(MAX_COMPARED)
            .take_while(|known| named.since(known.named) <= SAME_ELECTION);
        for known in recent.filter(|known| (known.leader, &known.topic) == (leader, topic)) {
            if known.partitions.contains(&partition) {
                return;
            } else if known.named == named && known.partitions.len() < MAX_PARTITIONS_LISTED {
                return known.partitions.push(partition);
            }
        }
        self.forgotten += self.elections.drain(..self.elections.len().saturating_sub(MAX_ELECTIONS - 1)).count();
        self.elections.push_back(ElectionView {
            topic: topic.clone(),
            partitions: vec![partition],
            leader,
            named,
            unseen_ms,
            ready: None,
        });
    }

    /// Only its latest word on anything is kept, so what has changed since the `window` is left out.
    pub fn view(&self, window: Span, limit: usize) -> Option<WitnessView> {
        let (at, is_whole) =
            (Timestamp(window.end), self.elections.front().is_none_or(|first| window.contains(first.named.0)));
        let stood = |broker: &&WitnessedBroker| broker.reach_since.max(broker.listing_since) <= Some(at);
        let elections = self.elections.iter().rev().filter(|election| window.contains(election.named.0));
        let mut view = WitnessView {
            last_heard: self.last_heard?.min(at),
            verdict: String::new(),
            requests: self.requests,
            topics: self.topics,
            quorum: self.quorum.clone().filter(|quorum| quorum.since <= at),
            brokers: self.brokers.values().filter(stood).cloned().collect(),
            elections: Page {
                total: elections.clone().count() + if is_whole { self.forgotten } else { 0 },
                items: elections.take(limit).cloned().collect(),
            },
            unavailable: self.unavailable.clone(),
        };
        view.verdict = self
            .gone_since(at)
            .map_or_else(|| sum_up(&view), |heard| format!("It has said nothing since {}.", clock(heard)));
        Some(view)
    }

    fn change(&mut self, broker: BrokerId, change: impl FnOnce(&mut WitnessedBroker)) {
        if self.brokers.len() >= MAX_BROKERS {
            self.brokers
                .retain(|_, known| known.reach == Some(Reach::Answering) && known.listing == Some(Listing::Listed));
        }
        if self.brokers.len() < MAX_BROKERS {
            let unknown = WitnessedBroker {
                broker,
                listing: None,
                listing_since: None,
                reach: None,
                reach_since: None,
                behind_ms: None,
            };
            change(self.brokers.entry(broker).or_insert(unknown));
        }
    }
}

fn sum_up(view: &WitnessView) -> String {
    let mut sentences = Vec::from_iter(view.quorum.as_ref().map(|quorum| match quorum {
        QuorumView { has_leader: false, since, .. } => {
            format!("The controllers have had no leader since {}.", clock(*since))
        }
        QuorumView { leader: Some(leader), .. } => format!("Controller {leader} leads the quorum."),
        QuorumView { .. } => "The controllers have a leader.".to_owned(),
    }));
    let mut troubles: Vec<_> =
        view.brokers.iter().filter_map(|broker| Some((broker.reach_since, trouble_of(broker)?))).collect();
    troubles.sort_by_key(|(since, _)| std::cmp::Reverse(*since));
    let (sound, more) = (
        view.brokers.iter().filter(|broker| broker.reach.is_some() && trouble_of(broker).is_none()).count(),
        troubles.len().saturating_sub(BROKERS_TOLD),
    );
    sentences.extend(troubles.into_iter().take(BROKERS_TOLD).map(|(_, trouble)| trouble));
    sentences.extend((more > 0).then(|| format!("The API lists {} in trouble.", counted(more, "more broker"))));
    sentences.extend((sound > 0).then(|| {
        format!("{} with current Metadata.", counted(sound, "broker") + if sound == 1 { " answers" } else { " answer" })
    }));
    sentences.extend(view.unavailable.iter().map(|(source, cause)| format!("It cannot see the {source}: {cause}.")));
    if sentences.is_empty() { "No broker has answered yet.".to_owned() } else { sentences.join(" ") }
}

pub fn before(time: Timestamp, millis: u32) -> Timestamp {
    time - Duration::from_millis(millis.into())
}

fn trouble_of(broker: &WitnessedBroker) -> Option<String> {
    let since = |time: Option<Timestamp>| time.map_or(String::new(), |time| format!(" since {}", clock(time)));
    let reach = match broker.reach {
        Some(Reach::Silent) => Some(format!("has not answered{}", since(broker.reach_since))),
        Some(Reach::Unreachable) => Some(format!("has been unreachable{}", since(broker.reach_since))),
        _ => {
            broker.behind_ms.map(|behind| format!("gives Metadata that is {} behind the others'", span(behind.into())))
        }
    };
    let listing = broker.listing.filter(|listing| *listing != Listing::Listed);
    let listing = listing.map(|listing| format!("has been {listing}{}", since(broker.listing_since)));
    let parts: Vec<String> = reach.into_iter().chain(listing).collect();
    (!parts.is_empty()).then(|| format!("Broker {} {}.", broker.broker, parts.join(", and ")))
}
