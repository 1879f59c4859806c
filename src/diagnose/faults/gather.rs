//! Takes the clues out of events.

use std::time::Duration;

use super::clues::{Clue, ClueKind};
use super::{Faults, Span};
use crate::cluster::BrokerHistory;
use crate::diagnose::ClientKey;
use crate::diagnose::cluster_state::{ClusterState, News};
use crate::event::{
    Activity, BrokerChange, BrokerState, Evidence, LeaderChange, Origin, Sign, SignKind, Stall, Timestamp,
};
use crate::wire::BrokerId;

/// A client that waits for a leader asks about it at least this often.
pub const ASKS_WITHIN: Duration = Duration::from_secs(35);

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
        self.clues.add_stall(client, stall, false, stall.evidence != Evidence::Gap || stall.to_broker.is_some());
        self.changed = true;
    }

    /// What one sidecar is served matters only while another has trouble with that broker.
    pub fn activity(&mut self, activity: &Activity, time: Timestamp, several_sidecars: bool) {
        for (kind, brokers) in
            [(ClueKind::SeenWriting, &activity.writes_served_by), (ClueKind::SeenReading, &activity.reads_served_by)]
        {
            for broker in brokers.iter().filter(|_| several_sidecars) {
                if self.recent.iter().any(|recent| recent.fault.span.is_open() && recent.fault.broker == Some(*broker))
                {
                    self.note(Clue::new(kind, Some(*broker), Span::at(time)));
                }
            }
        }
    }

    pub fn sign(&mut self, origin: &Origin, sign: &Sign, time: Timestamp) {
        let kind = match sign.sign {
            SignKind::AnsweringOthers => ClueKind::ServedOthers,
            SignKind::AnsweringReads => ClueKind::ServedReads,
            SignKind::StillNamedLeader => ClueKind::StillNamedLeader,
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

    /// Whether a broker has just been leaving requests unanswered.
    pub fn was_silent(&self, broker: Option<BrokerId>, time: Timestamp) -> bool {
        self.clues_now.any(broker, &[ClueKind::LostWrite, ClueKind::SilentRead], Span::at(time).widened(2000, 0))
    }

    pub fn proxy_restarted(&mut self, stopped: Timestamp, started: Timestamp) {
        self.note(Clue::new(ClueKind::ProxyRestarted, None, Span::new(stopped.0, started.0)));
    }
}
