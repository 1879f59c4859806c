//! One incident: related leader changes and stalls, and what explains them.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};

use super::cluster_state::{ClusterState, Place};
use super::findings::{Subject, Wording};
use super::next_steps::next_step;
use super::story::{clock, ids};
use super::tally::ClientFigures;
use super::{ClientKey, Thresholds};
use crate::cluster::BrokerHistory;
use crate::event::FindingKind::{self, *};
use crate::event::{Cause, Name, Outcome, Stall, Timestamp};
use crate::text::{counted, span};
use crate::wire::BrokerId;

/// Kept while it is open. Once closed it keeps a sample, and the count.
const MAX_PARTITIONS: usize = 100_000;
const KEPT_PARTITIONS: usize = 100;
const MAX_CLIENTS: usize = 200;
/// Moves that are looked at to tell a preferred election.
const MAX_MOVES: usize = 200;
/// Brokers that went away one after another within this many seconds are a rolling restart.
const ROLLING_WITHIN_SECONDS: u64 = 1800;

#[derive(Default)]
pub struct Incident {
    pub id: u64,
    pub start: Timestamp,
    /// The last thing that happened in it.
    pub end: Timestamp,
    pub closed: bool,
    /// Whether a stall is still open or a partition still leaderless.
    pub unresolved: bool,
    /// Whether the last word on one of its partitions was that it had no leader, and that is old.
    pub end_unseen: bool,
    /// Whether anything has happened since it was last explained.
    pub changed: bool,
    pub created_topic: Option<Name>,
    pub brokers: BTreeSet<BrokerId>,
    pub partitions: HashSet<Place>,
    pub partition_count: usize,
    pub clients: HashMap<ClientKey, ClientFigures>,
    pub leader_changes: u64,
    /// From the first leader change to the last.
    pub moving: Option<(Timestamp, Timestamp)>,
    pub went_leaderless: bool,
    pub leadership_errors: u64,
    pub stalls: u64,
    pub waits: u64,
    pub records_unacknowledged: u64,
    pub unrecovered_stalls: u64,
    /// Brokers that went away, and when.
    pub lost: BTreeMap<BrokerId, Timestamp>,
    pub lost_address: Option<Name>,
    /// What the incident's own facts amount to.
    pub explanations: Vec<(Subject, Wording)>,
    /// The other findings that were raised during it.
    pub findings: BTreeMap<FindingKind, Wording>,
    pub moves: Vec<(Place, Option<BrokerId>, BrokerId)>,
    pub longest_stall_ms: f64,
}

impl Incident {
    pub fn touch(&mut self, start: Timestamp, end: Timestamp) -> &mut Self {
        (self.start, self.end, self.changed) = (self.start.min(start), self.end.max(end), true);
        self
    }

    pub fn involve(&mut self, place: impl Into<Option<Place>>, brokers: [Option<BrokerId>; 2]) {
        self.brokers.extend(brokers.into_iter().flatten());
        if let Some(place) = place.into().filter(|_| !self.closed && self.partitions.len() < MAX_PARTITIONS) {
            self.partitions.insert(place);
            self.partition_count = self.partitions.len();
        }
    }

    pub fn client(&mut self, key: ClientKey) -> Option<&mut ClientFigures> {
        (self.clients.len() < MAX_CLIENTS || self.clients.contains_key(&key))
            .then(|| self.clients.entry(key).or_default())
    }

    pub fn add_move(&mut self, place: Place, from: Option<BrokerId>, to: BrokerId, time: Timestamp) {
        self.leader_changes += 1;
        self.moving = Some(self.moving.map_or((time, time), |(first, last)| (first.min(time), last.max(time))));
        if self.moves.len() < MAX_MOVES {
            self.moves.push((place.clone(), from, to));
        }
        self.involve(place, [from, Some(to)]);
    }

    pub fn add_stall(&mut self, client: ClientKey, stall: &Stall) {
        let head = &stall.head;
        self.involve(head.place(), [head.from_broker, stall.to_broker]);
        self.client(client).into_iter().for_each(|client| client.add_stall(stall));
        *(if head.is_wait() { &mut self.waits } else { &mut self.stalls }) += 1;
        self.records_unacknowledged =
            self.records_unacknowledged.saturating_add(stall.records_unacknowledged.unwrap_or(0));
        self.unrecovered_stalls += u64::from(!matches!(stall.outcome, Outcome::Recovered | Outcome::Slow));
        self.longest_stall_ms = self.longest_stall_ms.max(stall.duration_ms);
        self.went_leaderless |= head.cause == Cause::NoLeader && !head.is_wait();
        self.leadership_errors =
            self.leadership_errors.max(matches!(head.cause, Cause::LeadershipError | Cause::Coordinator).into());
    }

    pub fn close(&mut self) {
        let mut kept: Vec<Place> = self.partitions.drain().collect();
        kept.sort_unstable();
        // One of each topic first, so that a filter by topic still finds the incident.
        let mut previous = None;
        let (firsts, rest): (Vec<Place>, Vec<Place>) =
            kept.into_iter().partition(|(topic, _)| previous.replace(topic.clone()).as_ref() != Some(topic));
        (self.partitions, self.moves, self.closed) =
            (firsts.into_iter().chain(rest).take(KEPT_PARTITIONS).collect(), Vec::new(), true);
    }

    /// The kind that explains most, with its evidence and next step. `None` if the wire cannot say.
    pub fn verdict(&self) -> Option<(FindingKind, &Wording)> {
        let own = self.explanations.iter().map(|(subject, wording)| (subject.kind, wording));
        own.chain(self.findings.iter().map(|(kind, wording)| (*kind, wording))).min_by_key(|(kind, _)| *kind)
    }

    pub fn explain(&self, now: Timestamp, cluster: &ClusterState, thresholds: &Thresholds) -> Vec<(Subject, Wording)> {
        let said = |subject: Subject, evidence: String| {
            let wording = (evidence, next_step(subject.kind));
            (subject, wording)
        };
        if let Some(topic) = &self.created_topic {
            return vec![said(
                Subject { topic: Some(topic.clone()), ..Subject::of(TopicCreation) },
                format!("Topic {topic} was unknown or leaderless at {}, and then appeared.", clock(self.start)),
            )];
        }
        if !self.lost.is_empty() {
            return self
                .lost
                .iter()
                .map(|(id, went)| {
                    said(
                        Subject { broker: Some(*id), ..Subject::of(BrokerLoss) },
                        describe_loss(*id, *went, now, cluster),
                    )
                })
                .collect();
        }
        let lasted_ms =
            if self.unresolved { now.since(self.end).as_millis() as f64 } else { 0.0 }.max(self.longest_stall_ms);
        let in_time = lasted_ms <= thresholds.transient_within.as_millis() as f64;
        let (kind, broker, evidence) = if let Some(address) = &self.lost_address {
            (BrokerLoss, None, format!("The broker at {address} could not be reached."))
        } else if self.is_preferred_election(cluster) {
            (
                PreferredElection,
                None,
                format!(
                    "At {} leadership went to the first replica, and the old leader is still up.",
                    clock(self.start)
                ),
            )
        } else if self.leader_changes > 0 || self.went_leaderless || self.leadership_errors > 0 {
            let what = if self.leader_changes > 0 {
                "Leadership changed"
            } else {
                "A leader or a coordinator refused or was missing"
            };
            let outcome = match (self.unresolved, self.stalls + self.waits) {
                (true, _) => "it is too early to say more".to_owned(),
                (_, 0) => "nothing went on failing".to_owned(),
                _ => format!("errors cleared within {}", span(self.longest_stall_ms)),
            };
            if !in_time || self.end_unseen {
                return Vec::new();
            }
            (TransientElection, None, format!("{what} at {}; {outcome}.", clock(self.start)))
        } else {
            return Vec::new();
        };
        vec![said(Subject { broker, ..Subject::of(kind) }, evidence)]
    }

    /// A reassignment also ends at the first replica, but leaves the old leader out of the replicas.
    fn is_preferred_election(&self, cluster: &ClusterState) -> bool {
        let is_preferred = |(place, from, to): &(Place, Option<BrokerId>, BrokerId)| {
            cluster.partitions.get(place).is_some_and(|partition| {
                let superseded = partition.leader() != Some(*to);
                (superseded || partition.replicas.first() == Some(to))
                    && from.is_some_and(|from| partition.replicas.contains(&from))
                    && partition.replicas.first().copied() == partition.leader()
            })
        };
        !self.moves.is_empty() && !self.went_leaderless && self.moves.iter().all(is_preferred)
    }
}

fn describe_loss(id: BrokerId, went: Timestamp, now: Timestamp, cluster: &ClusterState) -> String {
    let state = match cluster
        .brokers
        .get(&id)
        .map(|broker| (broker.unreachable, broker.unlisted, broker.outages.last().and_then(|outage| outage.back)))
    {
        Some((true, ..)) => " and is unreachable".to_owned(),
        Some((_, true, _)) => " and is no longer listed".to_owned(),
        Some((.., Some(back))) => format!(" and was back at {}", clock(back)),
        _ => String::new(),
    };
    let nearby = |(other, broker): (&BrokerId, &super::cluster_state::Broker)| {
        let mut others = broker.outages.iter().map(|outage| outage.went);
        Some((
            others.rfind(|other| other.since(went).max(went.since(*other)).as_secs() <= ROLLING_WITHIN_SECONDS)?,
            *other,
        ))
    };
    let mut turns: Vec<(Timestamp, BrokerId)> = cluster.brokers.iter().filter_map(nearby).collect();
    turns.sort_unstable();
    // An idle client learns of a return late, so going one after another is all that is asked.
    let in_turn = turns.len() > 1
        && turns.iter().zip(turns.iter().skip(1)).all(|((went, earlier), (next, _))| {
            next.since(*went).as_secs() >= 2 && cluster.is_usable(Some(*earlier), now)
        });
    let order: Vec<BrokerId> = turns.iter().map(|(_, id)| *id).collect();
    let rolling = if in_turn {
        format!(" {} went in turn ({}): a rolling restart.", counted(order.len(), "broker"), ids(&order))
    } else {
        String::new()
    };
    format!("Broker {id} went away at {}{state}.{rolling}", clock(went))
}
