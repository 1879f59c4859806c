//! Findings about the cluster that need no incident: lasting states, rates and signs.

use std::collections::BTreeMap;
use std::time::Duration;

use super::clients::{LINGER, LINGER_AFTER_LOSS};
use super::findings::{Findings, Subject};
use super::offline::OfflineTopics;
use super::rate::Rate;
use crate::diagnose::evidence::cluster_state::ClusterState;
use crate::diagnose::evidence::partition::News;
use crate::diagnose::faults::{FaultKind, Faults};
use crate::diagnose::thresholds::Thresholds;
use crate::diagnose::words::next_steps::{next_step, to_regain_sight};
use crate::diagnose::words::story::ids;
use crate::event::FindingKind::*;
use crate::event::{BlindReason, Place, Sign, SignKind, Timestamp};
use crate::text::{counted, span};
use crate::wire::BrokerId;

/// For each broker. One that flaps loses the same partitions each time, so a sample of them shows it.
const MAX_DEPOSED: usize = 100;

#[derive(Default)]
pub struct ClusterChecks {
    elections: Rate,
    shrinks: Rate,
    offline: OfflineTopics,
    /// When each broker was deposed as a partition's leader.
    depositions: BTreeMap<BrokerId, BTreeMap<Place, Vec<Timestamp>>>,
    /// Each flapping broker's evidence, and until when it counts.
    flapping: BTreeMap<BrokerId, (String, Timestamp)>,
    under_replicated_since: Option<Timestamp>,
    displaced_since: BTreeMap<BrokerId, Timestamp>,
}

impl ClusterChecks {
    fn leader_deposed(&mut self, loser: BrokerId, place: &Place, time: Timestamp, thresholds: &Thresholds) {
        self.elections.add(time, loser);
        let lost = self.depositions.entry(loser).or_default();
        if lost.len() >= MAX_DEPOSED && !lost.contains_key(place) {
            return;
        }
        let losses = lost.entry(place.clone()).or_default();
        losses.retain(|lost| time.since(*lost) <= thresholds.flap_window);
        losses.push(time);
        if losses.len() >= thresholds.flap_count {
            let evidence = format!(
                "Broker {loser} has lost the leadership of {}/{} {} times within {}, leaving the ISR each time.",
                place.0,
                place.1,
                losses.len(),
                duration(thresholds.flap_window)
            );
            self.flapping.insert(loser, (evidence, time + thresholds.flap_window / 2));
        }
    }

    pub fn partition_changed(
        &mut self,
        news: &News,
        time: Timestamp,
        thresholds: &Thresholds,
        findings: &mut Findings,
    ) {
        if let Some(loser) = news.deposed {
            self.leader_deposed(loser, &news.place, time, thresholds);
        }
        if let Some(broker) = news.left_isr.first() {
            self.shrinks.add(time, *broker);
        }
        if let (Some((leader, isr)), (topic, partition)) = (&news.unclean, &news.place) {
            let evidence =
                format!("Broker {leader} leads {topic}/{partition} but was not in its last known ISR ({}).", ids(isr));
            findings.raise(
                Subject { topic: Some(topic.clone()), ..Subject::of(SuspectedDataLoss) },
                time,
                time + LINGER_AFTER_LOSS,
                (evidence, next_step(SuspectedDataLoss)),
            );
        }
    }

    pub fn keep_only(&mut self, cluster: &ClusterState) {
        self.displaced_since.retain(|broker, _| cluster.brokers.contains_key(broker));
    }

    pub fn redate(&mut self, millis: i64) {
        self.elections.redate(millis);
        self.shrinks.redate(millis);
        self.flapping
            .values_mut()
            .map(|(_, until)| until)
            .chain(self.depositions.values_mut().flat_map(BTreeMap::values_mut).flatten())
            .chain(&mut self.under_replicated_since)
            .chain(self.displaced_since.values_mut())
            .for_each(|time| time.redate(millis));
    }

    /// Returns whether something is being watched that time alone could turn into a finding.
    pub fn judge(
        &mut self,
        now: Timestamp,
        cluster: &ClusterState,
        faults: &Faults,
        thresholds: &Thresholds,
        findings: &mut Findings,
    ) -> bool {
        for fault in
            faults.recent.iter().map(|recent| &recent.fault).filter(|fault| fault.kind() == FaultKind::BrokerRestart)
        {
            [&mut self.elections, &mut self.shrinks]
                .into_iter()
                .for_each(|rate| rate.excuse_restart(fault.broker(), Timestamp(fault.span.start)));
        }
        self.offline.judge(now, cluster, thresholds, findings);
        let mut raise = |subject: Subject, evidence: String| {
            let wording = (evidence, next_step(subject.kind));
            findings.raise(subject, now, now, wording);
        };
        self.replication(now, cluster, thresholds, &mut raise);
        self.imbalance(now, cluster, thresholds, &mut raise);
        self.flapping(now, faults, thresholds, &mut raise);
        if self.elections.is_storm(now, thresholds.storm_window, thresholds.election_rate) {
            let worst = self.elections.worst_broker().map_or(String::new(), |(broker, count)| {
                format!(" Broker {broker} lost leadership most often, {count} times.")
            });
            raise(
                Subject::of(ElectionStorm),
                format!(
                    "{} elections for leaders that failed in the last {}, spread over all of it.{worst}",
                    self.elections.total,
                    duration(thresholds.storm_window)
                ),
            );
        }
        self.under_replicated_since.is_some() || !self.displaced_since.is_empty()
    }

    fn replication(
        &mut self,
        now: Timestamp,
        cluster: &ClusterState,
        thresholds: &Thresholds,
        raise: &mut impl FnMut(Subject, String),
    ) {
        self.under_replicated_since =
            (!cluster.under_replicated.is_empty()).then(|| self.under_replicated_since.unwrap_or(now));
        if self.shrinks.is_storm(now, thresholds.storm_window, thresholds.shrink_rate) {
            raise(
                Subject::of(IsrShrink),
                format!(
                    "ISRs shrank {} times in the last {}, spread over all of it.",
                    self.shrinks.total,
                    duration(thresholds.storm_window)
                ),
            );
        } else if self.under_replicated_since.is_some_and(|since| now.since(since) >= thresholds.settle_time) {
            let example = cluster.under_replicated.iter().next().and_then(|place| Some((cluster.get(&place)?, place)));
            let example = example.map_or(String::new(), |(partition, (topic, index))| {
                format!(
                    ", such as {topic}/{index} with ISR {} of replicas {}",
                    ids(partition.isr()),
                    ids(partition.replicas())
                )
            });
            raise(
                Subject::of(IsrShrink),
                format!(
                    "Clients last saw {} under-replicated{example}.",
                    counted(cluster.under_replicated.len(), "partition")
                ),
            );
        }
    }

    fn imbalance(
        &mut self,
        now: Timestamp,
        cluster: &ClusterState,
        thresholds: &Thresholds,
        raise: &mut impl FnMut(Subject, String),
    ) {
        for (id, broker) in &cluster.brokers {
            // A broker that is down cannot be elected; that is `broker_loss`.
            if broker.is_down()
                || cluster.ignores_preference
                || broker.displaced as f64 * 100.0 <= broker.preferred as f64 * thresholds.imbalance_percent
            {
                self.displaced_since.remove(id);
            } else if now.since(*self.displaced_since.entry(*id).or_insert(now)) >= thresholds.settle_time {
                let leaders: Vec<String> =
                    cluster.brokers.iter().take(12).map(|(id, broker)| format!("{id}: {}", broker.leads)).collect();
                let evidence = format!(
                    "Other brokers lead {} of broker {id}'s {}. Leaders per broker: {}.",
                    broker.displaced,
                    counted(broker.preferred, "preferred partition"),
                    leaders.join(", ")
                );
                raise(Subject { broker: Some(*id), ..Subject::of(LeaderImbalance) }, evidence);
            }
        }
    }

    fn flapping(
        &mut self,
        now: Timestamp,
        faults: &Faults,
        thresholds: &Thresholds,
        raise: &mut impl FnMut(Subject, String),
    ) {
        self.depositions.retain(|_, lost| {
            lost.retain(|_, losses| losses.last().is_some_and(|last| now.since(*last) <= thresholds.flap_window));
            !lost.is_empty()
        });
        self.flapping.retain(|_, (_, until)| *until >= now);
        let (since, mut absences) = ((now - thresholds.flap_window).0, BTreeMap::<BrokerId, usize>::new());
        let gone =
            faults.since(since).filter(|fault| fault.span.start >= since && fault.is_all(FaultKind::gets_replaced));
        let gone = gone.filter(|fault| {
            fault.replaced_by.is_some() || fault.is_all(|kind| kind.is_absence() && kind != FaultKind::BrokerHang)
        });
        gone.filter_map(|fault| fault.broker()).for_each(|id| *absences.entry(id).or_default() += 1);
        let went = absences.into_iter().filter(|(_, count)| *count >= thresholds.flap_count).map(|(id, count)| {
            (id, format!("Broker {id} has gone away {count} times within {}.", duration(thresholds.flap_window)))
        });
        let deposed = self.flapping.iter().map(|(id, (evidence, _))| (*id, evidence.clone()));
        for (id, evidence) in went.chain(deposed) {
            raise(Subject { broker: Some(id), ..Subject::of(FlappingBroker) }, evidence);
        }
    }
}

fn duration(duration: Duration) -> String {
    span(duration.as_millis() as f64)
}

/// What the proxy says of itself, and of offsets.
pub fn sign(sign: &Sign, time: Timestamp, findings: &mut Findings) {
    let detail = &sign.detail;
    let (subject, linger, evidence) = match sign.sign {
        SignKind::Blind => {
            let reason = sign.reason.unwrap_or(BlindReason::Corrupt);
            let subject = Subject { reason: Some(reason), broker: sign.broker, ..Subject::of(BlindSpot) };
            let wording = (format!("Not everything is observed: {detail}."), to_regain_sight(reason).to_owned());
            return findings.raise(subject, time, time + LINGER, wording);
        }
        SignKind::OffsetRegression => (
            Subject { topic: sign.topic.clone(), ..Subject::of(SuspectedDataLoss) },
            LINGER_AFTER_LOSS,
            format!("Offsets went backwards on {}: {detail}.", sign.place()),
        ),
        SignKind::ProxyRefused => {
            (Subject::of(ProxyRefusing), LINGER, format!("The proxy is turning clients away: {detail}."))
        }
        SignKind::TlsFailed => (Subject::of(TlsFailure), LINGER, format!("Clients cannot get through: {detail}.")),
        _ => return,
    };
    let wording = (evidence, next_step(subject.kind));
    findings.raise(subject, time, time + linger, wording);
}
