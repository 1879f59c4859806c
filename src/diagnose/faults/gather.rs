//! Takes the clues out of events.

use std::time::Duration;

use super::clues::{Clue, ClueKind};
use super::{Faults, Span};
use crate::cluster::BrokerHistory;
use crate::diagnose::ClientKey;
use crate::diagnose::cluster_state::{ClusterState, News};
use crate::diagnose::sightings::before;
use crate::event::{
    Activity, BrokerChange, BrokerState, Evidence, LeaderChange, Origin, Reach, Sighting, Sign, SignKind, Stall,
    Timestamp,
};
use crate::wire::BrokerId;

/// A client that waits for a leader asks about it at least this often.
pub const ASKS_WITHIN: Duration = Duration::from_secs(35);
/// A busy client says which brokers serve it more often than this.
const SERVED_IN_A_ROW: Duration = Duration::from_secs(12);
const MAX_SIDECARS: usize = 2000;

impl Faults {
    fn note(&mut self, clue: Clue) {
        self.clues.add(clue);
        self.changed = true;
    }

    pub fn broker(&mut self, change: &BrokerChange, time: Timestamp) {
        let (broker, away) = (change.broker, Span::new(time.0, Span::OPEN));
        let kind = if matches!(change.state, BrokerState::Listed | BrokerState::Unlisted) {
            ClueKind::Unlisted
        } else {
            ClueKind::Unreachable
        };
        match change.state {
            _ if broker.is_none() => {}
            BrokerState::Unlisted | BrokerState::Unreachable => self.note(Clue::new(kind, broker, away)),
            // A broker that has registered again is up, wherever it listens now.
            BrokerState::Listed => {
                [kind, ClueKind::Unreachable].into_iter().for_each(|kind| self.clues.end(kind, broker, time.0))
            }
            BrokerState::Reachable => self.clues.end(kind, broker, time.0),
        }
        self.changed = true;
    }

    pub fn leader_changed(&mut self, change: &LeaderChange, time: Timestamp) {
        self.note(Clue::new(ClueKind::LostLeaders, change.from_broker, Span::at(time)));
    }

    pub fn partition_changed(&mut self, news: &News, time: Timestamp, cluster: &ClusterState) {
        for broker in &news.left_isr {
            self.note(Clue::new(ClueKind::LeftIsr, Some(*broker), Span::at(time)));
        }
        let Some(partition) = cluster.partitions.get(&news.place).filter(|_| !news.is_new) else { return };
        let Some(term) = partition
            .terms
            .iter()
            .rev()
            .nth(news.regained_leader.into())
            .filter(|term| term.leader.id.is_none() && term.leader.epoch != Some(0))
        else {
            return;
        };
        let was_offline = self.clues.any(None, &[ClueKind::Offline], Span::at(term.first_seen));
        let could_lead = |broker: &_| cluster.is_usable(Some(*broker), time) && !partition.offline.contains(broker);
        let is_offline = if news.regained_leader { was_offline } else { !partition.isr.iter().any(could_lead) };
        // Nobody may have asked in between.
        let until = if news.regained_leader { time.0.min((term.last_seen + ASKS_WITHIN).0) } else { time.0 };
        self.note(Clue::new(
            if is_offline { ClueKind::Offline } else { ClueKind::Leaderless },
            None,
            Span::new(term.first_seen.0, until),
        ));
    }

    /// A leaderless partition is reported only now and then, and is one fault in between.
    pub fn still_leaderless(&mut self, any: bool) {
        self.changed |= std::mem::replace(&mut self.leaderless, any) != any;
    }

    pub fn stall(&mut self, client: &ClientKey, stall: &Stall) {
        self.served.remove(&client.instance);
        self.clues.add_stall(client, stall, false, stall.evidence != Evidence::Gap || stall.to_broker.is_some());
        self.changed = true;
    }

    /// What one sidecar is served matters only while another has trouble with that broker. A busy one that
    /// is served twice running, with no stall between, was served all along.
    pub fn activity(&mut self, origin: &Origin, activity: &Activity, time: Timestamp) {
        let is_busy = activity.retries == 0 && activity.requests.saturating_mul(1000) >= activity.interval_ms;
        let before = self.served.insert(origin.instance.clone(), (time, activity.writes_served_by.clone()));
        for (kind, brokers) in
            [(ClueKind::SeenWriting, &activity.writes_served_by), (ClueKind::SeenReading, &activity.reads_served_by)]
        {
            for broker in brokers {
                let since = before.as_ref().filter(|(then, brokers)| {
                    is_busy && time.since(*then) < SERVED_IN_A_ROW && brokers.contains(broker)
                });
                let span = Span::new(since.map_or(time.0, |(then, _)| then.0), time.0);
                if self
                    .recent
                    .iter()
                    .any(|recent| recent.fault.broker == Some(*broker) && recent.fault.span.overlaps(span))
                {
                    self.note(Clue::new(kind, Some(*broker), span));
                }
            }
        }
        if self.served.len() > MAX_SIDECARS {
            self.served.pop_first();
        }
    }

    pub fn sign(&mut self, origin: &Origin, sign: &Sign, time: Timestamp) {
        let kind = match sign.sign {
            SignKind::AnsweringOthers => ClueKind::ServedOthers,
            SignKind::PacketsLost => ClueKind::PacketsLost,
            SignKind::AnsweringReads => ClueKind::ServedReads,
            SignKind::StillNamedLeader => ClueKind::StillNamedLeader,
            SignKind::ClosedBeforeUnlisted => ClueKind::ClosedBeforeUnlisted,
            SignKind::StaleMetadata => ClueKind::StaleAnswer,
            SignKind::Throttled => ClueKind::Throttled,
            SignKind::ProxyRefused => ClueKind::ProxyRefused,
            SignKind::TlsFailed => ClueKind::TlsFailed,
            _ => return,
        };
        let client = sign.client.as_ref().map(|name| ClientKey::new(&origin.instance, name));
        self.note(Clue {
            client,
            ..Clue::new(kind, sign.broker, Span::at(time).widened(0, sign.duration_ms.unwrap_or(0).into()))
        });
    }

    pub fn sighting(&mut self, sighting: &Sighting, time: Timestamp) {
        let since = |millis: &u32| Span::new(before(time, *millis).0, Span::OPEN);
        match sighting {
            Sighting::Reach { broker, state, for_ms } => {
                let (broker, from_now_on) = (Some(*broker), since(for_ms));
                [ClueKind::WitnessIgnored, ClueKind::WitnessRefused]
                    .into_iter()
                    .for_each(|kind| self.clues.end(kind, broker, from_now_on.start));
                match state {
                    Reach::Silent => self.note(Clue::new(ClueKind::WitnessIgnored, broker, from_now_on)),
                    Reach::Unreachable => self.note(Clue::new(ClueKind::WitnessRefused, broker, from_now_on)),
                    Reach::Answering => {}
                }
            }
            Sighting::Lag { broker, behind_ms: Some(millis) } => {
                self.note(Clue::new(ClueKind::Lagging, Some(*broker), since(millis)))
            }
            Sighting::Lag { broker, behind_ms: None } => self.clues.end(ClueKind::Lagging, Some(*broker), time.0),
            Sighting::Quorum { has_leader: false, for_ms, .. } => {
                self.note(Clue::new(ClueKind::NoQuorum, None, since(for_ms)))
            }
            Sighting::Quorum { has_leader: true, .. } => self.clues.end(ClueKind::NoQuorum, None, time.0),
            Sighting::Watching { for_ms, answering, still_leading, quorum_answered, .. } => {
                let all_along = Span::new(since(for_ms).start, time.0);
                answering
                    .iter()
                    .for_each(|broker| self.note(Clue::new(ClueKind::WitnessAnswered, Some(*broker), all_along)));
                still_leading.iter().for_each(|broker| self.led_until(Some(*broker), time));
                if *quorum_answered {
                    self.note(Clue::new(ClueKind::QuorumAnswered, None, all_along));
                }
                return;
            }
            _ => return,
        }
        self.changed = true;
    }

    /// A witness saw the broker named as a leader then.
    pub fn led_until(&mut self, broker: Option<BrokerId>, time: Timestamp) {
        self.note(Clue::new(ClueKind::WitnessedLeading, broker, Span::at(time)));
    }

    /// What it had said no longer stands.
    pub fn witness_went(&mut self, last_heard: Timestamp) {
        let its_own = [ClueKind::WitnessIgnored, ClueKind::WitnessRefused, ClueKind::Lagging, ClueKind::NoQuorum];
        for clue in self.clues.0.iter_mut().filter(|clue| its_own.contains(&clue.kind) && clue.span.is_open()) {
            clue.end_at(last_heard.0);
            self.changed = true;
        }
    }

    /// Whether a broker has just been leaving requests unanswered.
    pub fn was_silent(&self, broker: Option<BrokerId>, time: Timestamp) -> bool {
        self.clues_now.any(broker, &[ClueKind::LostWrite, ClueKind::SilentRead], Span::at(time).widened(2000, 0))
    }

    /// A calm proxy writes little, so its last event does not say when it went.
    pub fn proxy_restarted(&mut self, last_heard: Timestamp, started: Timestamp) {
        self.note(Clue {
            longest_ms: started.0 - last_heard.0,
            ..Clue::new(ClueKind::ProxyRestarted, None, Span::at(started))
        });
    }
}
