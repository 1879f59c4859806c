//! Which leaders a drill moves and where to, and why it would rather not.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::client::{Metadata, Topic};
use crate::event::{Name, PartitionState, Place};
use crate::text::counted;
use crate::track::Pattern;
use crate::wire::{BrokerId, ErrorCode};

const MOVES_SHOWN: usize = 20;
const REFUSALS_SHOWN: usize = 3;

#[derive(Debug, Clone)]
pub struct Choice {
    pub topics: Vec<Pattern>,
    pub partition: Option<i32>,
    /// Only the partitions that it leads.
    pub broker: Option<BrokerId>,
}

/// One partition as it was found, and who is to lead it meanwhile.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Move {
    pub topic: Name,
    /// Tells the topic from one that was made anew under its name.
    pub topic_id: Option<String>,
    pub partition: i32,
    pub replicas: Vec<BrokerId>,
    pub leader: BrokerId,
    pub stand_in: BrokerId,
}

impl Move {
    pub fn place(&self) -> Place {
        (self.topic.clone(), self.partition)
    }

    /// The same replicas, so that no data is copied.
    pub fn preferring(&self, first: BrokerId) -> Vec<BrokerId> {
        let mut order = self.replicas.clone();
        order.sort_by_key(|replica| *replica != first);
        order
    }

    /// Whether the drill found the replicas so, or may have put them so.
    pub fn accounts_for(&self, replicas: &[BrokerId]) -> bool {
        [self.replicas.clone(), self.preferring(self.stand_in), self.preferring(self.leader)]
            .iter()
            .any(|order| order == replicas)
    }

    /// `None` if the topic is gone, or is another by now.
    pub fn state_in<'a>(&self, metadata: &'a Metadata) -> Option<&'a PartitionState> {
        let topic = metadata.topics.iter().find(|topic| topic.name == self.topic && id_of(topic) == self.topic_id)?;
        topic.partitions.get(topic.partitions.binary_search_by_key(&self.partition, |state| state.partition).ok()?)
    }
}

fn id_of(topic: &Topic) -> Option<String> {
    topic.id.map(|id| base64::Engine::encode(&base64::prelude::BASE64_URL_SAFE_NO_PAD, id))
}

impl Choice {
    /// `None` if every topic has to be looked at.
    pub fn names(&self) -> Option<Vec<Name>> {
        self.topics
            .iter()
            .map(|pattern| Some(pattern.pattern()).filter(|name| !name.contains(['*', '?'])).map(Name::from))
            .collect()
    }

    /// In the order of their places. One partition that is unfit stops the whole drill.
    pub fn plan(&self, metadata: &Metadata, reassigning: &BTreeSet<Place>) -> Result<Vec<Move>> {
        let takes = |pattern: &Pattern, topic: &Topic| {
            if topic.name.starts_with("__") { pattern.pattern() == *topic.name } else { pattern.matches(&topic.name) }
        };
        if let Some(pattern) =
            self.topics.iter().find(|pattern| !metadata.topics.iter().any(|topic| takes(pattern, topic)))
        {
            bail!("no topic matches '{}'; check it, and give an internal topic by its whole name", pattern.pattern());
        }
        let (mut moves, mut refusals) = (Vec::new(), Vec::new());
        for topic in metadata.topics.iter().filter(|topic| self.topics.iter().any(|pattern| takes(pattern, topic))) {
            ensure!(
                topic.error != ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
                "there is no topic {}; check --topic",
                topic.name
            );
            ensure!(
                !topic.error.is_error(),
                "Metadata for {} gives {}; the drill needs Describe on the topic",
                topic.name,
                topic.error
            );
            let is_chosen = |state: &&PartitionState| {
                self.partition.is_none_or(|index| index == state.partition)
                    && self.broker.is_none_or(|broker| state.leader == Some(broker))
            };
            for state in topic.partitions.iter().filter(is_chosen) {
                match plan_one(topic, state, reassigning) {
                    Ok(planned) => moves.push(planned),
                    Err(cause) => refusals.push(format!("{}/{} {cause}", topic.name, state.partition)),
                }
            }
        }
        if !refusals.is_empty() {
            let more = refusals.drain(refusals.len().min(REFUSALS_SHOWN)..).count();
            refusals.extend((more > 0).then(|| format!("and {} unfit", counted(more, "more partition"))));
            bail!(
                "{}. Nothing was changed; mend that first, or leave it out with --partition or --broker",
                refusals.join("; ")
            );
        }
        ensure!(!moves.is_empty(), "--partition and --broker leave no partition of those topics");
        moves.sort_by_key(Move::place);
        Ok(moves)
    }
}

fn plan_one(topic: &Topic, state: &PartitionState, reassigning: &BTreeSet<Place>) -> Result<Move, String> {
    let [replicas, isr] =
        [&state.replicas, &state.isr].map(|brokers| brokers.as_deref().map_or(&[][..], Vec::as_slice));
    let leader = state.leader.ok_or("has no leader")?;
    if reassigning.contains(&(topic.name.clone(), state.partition)) {
        return Err("is being reassigned".into());
    } else if replicas.iter().any(|replica| !isr.contains(replica)) {
        return Err(format!("has only {} of its {} replicas in sync", isr.len(), replicas.len()));
    }
    let stand_in = *replicas.iter().find(|replica| **replica != leader).ok_or("has only one replica")?;
    Ok(Move {
        topic: topic.name.clone(),
        topic_id: id_of(topic),
        partition: state.partition,
        replicas: replicas.to_vec(),
        leader,
        stand_in,
    })
}

pub fn topics_of(moves: &[Move]) -> Vec<Name> {
    moves.iter().map(|planned| planned.topic.clone()).collect::<BTreeSet<_>>().into_iter().collect()
}

/// A line for each of the first moves.
pub fn describe(moves: &[Move]) -> Vec<String> {
    let line = |Move { topic, partition, leader, stand_in, .. }: &Move| {
        format!("  {topic}/{partition}: from broker {leader} to broker {stand_in}, and back")
    };
    let more = moves.len().saturating_sub(MOVES_SHOWN);
    moves.iter().take(MOVES_SHOWN).map(line).chain((more > 0).then(|| format!("  ... and {more} more"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn topic(name: &str, partitions: &[(i32, &[i32], &[i32])]) -> Topic {
        let ids = |ids: &[i32]| Some(Vec::from_iter(ids.iter().copied().map(BrokerId)).into());
        let partitions = partitions.iter().zip(0..).map(|((leader, replicas, isr), partition)| PartitionState {
            partition,
            leader: BrokerId::from_wire(*leader),
            replicas: ids(replicas),
            isr: ids(isr),
            ..PartitionState::default()
        });
        Topic { name: name.into(), id: None, error: ErrorCode::NONE, partitions: partitions.collect() }
    }

    fn plan(pattern: &str, partition: Option<i32>, broker: Option<i32>) -> String {
        let sound: [(i32, &[i32], &[i32]); 2] = [(1, &[1, 2, 3], &[1, 2, 3]), (3, &[2, 3, 1], &[1, 2, 3])];
        let unfit = topic(
            "unfit",
            &[(1, &[1], &[1]), (1, &[1, 2], &[1]), (-1, &[1, 2], &[]), (1, &[1, 2], &[1, 2]), (2, &[2, 1], &[1, 2])],
        );
        let metadata =
            Metadata { topics: vec![topic("orders", &sound), topic("__orders", &sound), unfit], ..Metadata::default() };
        let choice = Choice { topics: vec![Pattern::new(pattern)], partition, broker: broker.map(BrokerId) };
        let shown =
            |planned: &Move| format!("{}/{} {}>{}", planned.topic, planned.partition, planned.leader, planned.stand_in);
        match choice.plan(&metadata, &[("unfit".into(), 3)].into()) {
            Ok(moves) => moves.iter().map(shown).collect::<Vec<_>>().join(", "),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn it_moves_what_is_named_and_an_internal_topic_only_by_its_whole_name() {
        assert_eq!(plan("*orders", None, None), "orders/0 1>2, orders/1 3>2");
        assert_eq!(plan("__orders", Some(1), None), "__orders/1 3>2");
        assert_eq!(plan("*", None, Some(2)), "unfit/4 2>1");
        assert!(plan("__*", None, None).starts_with("no topic matches '__*'"));
        assert!(plan("orders", Some(2), None).contains("leave no partition"));
    }

    #[test]
    fn one_unfit_partition_stops_it() {
        let causes =
            ["has only one replica", "has only 1 of its 2 replicas in sync", "has no leader", "is being reassigned"];
        for (index, cause) in (0..).zip(causes) {
            assert!(
                plan("unfit", Some(index), None).starts_with(&format!("unfit/{index} {cause}. Nothing was changed"))
            );
        }
        assert!(plan("*", None, None).contains("and 1 more partition unfit"));
    }
}
