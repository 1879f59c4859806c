//! The finding for each topic with partitions that have long had no leader.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::findings::{Findings, Subject};
use crate::diagnose::evidence::cluster_state::{ClusterState, IDLE_REFRESH, Place};
use crate::diagnose::thresholds::Thresholds;
use crate::diagnose::words::next_steps::next_step;
use crate::diagnose::words::story::ids;
use crate::event::FindingKind::OfflinePartition;
use crate::event::{Name, Timestamp};
use crate::text::{counted, span};

/// An outage can last for days, so the partitions are gone through only when there is news of them.
#[derive(Default)]
pub struct OfflineTopics {
    raised: Vec<Subject>,
    /// The cluster's version and its count of reports, as they were then.
    judged_at: (u64, u64),
    /// After this, the last report of one of the partitions is too old to count.
    good_until: Option<Timestamp>,
}

impl OfflineTopics {
    pub fn judge(&mut self, now: Timestamp, cluster: &ClusterState, thresholds: &Thresholds, findings: &mut Findings) {
        let state = (cluster.version, cluster.leaderless_reports);
        if std::mem::replace(&mut self.judged_at, state) == state && self.good_until.is_none_or(|until| now <= until) {
            return self.raised.iter().for_each(|subject| _ = findings.renew(subject, now));
        }
        (self.raised, self.good_until) = (Vec::new(), None);
        let mut by_topic: BTreeMap<&Name, (usize, (Duration, Reverse<&Place>))> = BTreeMap::new();
        for (place, term) in cluster.seen_leaderless(now, IDLE_REFRESH) {
            let seen_for = (term.last_seen.since(term.first_seen), Reverse(place));
            if seen_for.0 > thresholds.offline_after {
                let (count, longest) = by_topic.entry(&place.0).or_insert((0, seen_for));
                (*count, *longest) = (*count + 1, seen_for.max(*longest));
                self.good_until = self.good_until.into_iter().chain([term.last_seen + IDLE_REFRESH]).min();
            }
        }
        for (topic, (count, (seen_for, Reverse(place)))) in by_topic {
            let Some(partition) = cluster.get(place) else { continue };
            let others = if count > 1 {
                format!(" So have {} of the topic.", counted(count - 1, "more partition"))
            } else {
                String::new()
            };
            let evidence = format!(
                "{topic}/{} has had no leader for {}; ISR {}, offline replicas {}.{others}",
                place.1,
                span(seen_for.as_millis() as f64),
                ids(partition.isr()),
                ids(partition.offline())
            );
            let subject = Subject { topic: Some(topic.clone()), ..Subject::of(OfflinePartition) };
            findings.raise(subject.clone(), now, now, (evidence, next_step(OfflinePartition)));
            self.raised.push(subject);
        }
    }
}
