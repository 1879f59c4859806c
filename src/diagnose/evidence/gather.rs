//! Takes clues and proofs out of events.

use super::cluster_state::{ClusterState, MAX_NEEDED};
use super::partition::News;
use super::{Bytes, Clue, Evidence, Proof, REPEATS_WITHIN_MS, SAME_RUN_MS, Seen, Span, alias};
use crate::cluster::BrokerHistory;
use crate::event::{
    Activity, BlindReason, BrokerChange, BrokerState, Exchange, Fate, LeaderChange, Name, Need, Reach, Sighting, Sign,
    SignKind, StallHead, Step, StepKind, Timestamp,
};
use crate::wire::{BrokerId, ErrorCode};

/// A change whose state before was seen longer ago than this could have happened at any time.
const DATED_WITHIN_MS: u32 = 5000;

impl Evidence {
    pub fn exchange(&mut self, instance: &Name, exchange: &Exchange, time: Timestamp, cluster: &ClusterState) {
        let Exchange { need, fate, ago_ms, .. } = *exchange;
        let span = Span::new(time.0 - i64::from(ago_ms[0]), time.0 - i64::from(ago_ms[1]));
        let broker = exchange.broker.or_else(|| self.identify(exchange.address.as_ref()?, span.start, cluster));
        let seen = match (need, fate) {
            (Need::Proxy, _) => Seen::ProxyLate,
            (Need::Dial, _) if self.is_barred(broker, span) => Seen::Barred,
            (Need::Dial, _) => Seen::Undialled,
            (Need::Process, Fate::Answered) => return self.answered(instance, broker, span),
            (_, Fate::Answered) => {
                let partition = exchange.of.as_ref().and_then(|place| cluster.get(place));
                for follower in partition.iter().flat_map(|partition| partition.isr()).filter(|id| Some(**id) != broker)
                {
                    self.prove(Some(*follower), Proof::Replicated, span);
                }
                return self.prove(broker, Proof::Wrote, span);
            }
            (_, Fate::Late) => Seen::Silence(need, Bytes::Arrived),
            // A broker reads no more of a connection while a write waits for followers, so its window can close then too.
            (_, Fate::Acknowledged | Fate::WindowClosed) => Seen::Silence(need, Bytes::Acknowledged),
            (_, Fate::Unacknowledged) => Seen::Silence(need, Bytes::Unacknowledged),
            (_, Fate::Dropped) => Seen::Dropped,
            (_, Fate::Closed) => Seen::Closed,
            (Need::Coordinator, Fate::Refused) => Seen::CoordinatorRefusal,
            (_, Fate::Refused) => Seen::Refusal,
        };
        if seen.is_silence()
            && self.blind.as_ref().is_some_and(|(who, at)| who == instance && (span.end - at).abs() <= SAME_RUN_MS)
        {
            return;
        }
        self.note(Clue {
            instance: Some(instance.clone()),
            error: exchange.code.map(ErrorCode),
            bytes: exchange.bytes,
            followers: if seen.is_held() { self.needed_by(broker, need, cluster) } else { Vec::new() },
            is_before_metadata: seen.is_held() && cluster.brokers.is_empty(),
            ..Clue::new(seen, broker, span)
        });
    }

    fn needed_by(&self, broker: Option<BrokerId>, need: Need, cluster: &ClusterState) -> Vec<BrokerId> {
        let aliases = (0..self.aliases.len()).map(alias).filter(|other| Some(*other) != broker);
        if cluster.brokers.is_empty() { aliases.take(MAX_NEEDED).collect() } else { cluster.needed_by(broker, need) }
    }

    fn answered(&mut self, instance: &Name, broker: Option<BrokerId>, span: Span) {
        let is_over = |clue: &&mut Clue| {
            (clue.seen, clue.broker, clue.instance.as_ref()) == (Seen::Undialled, broker, Some(instance))
                && clue.span.is_open()
                && clue.span.start < span.start
        };
        self.clues.iter_mut().filter(is_over).for_each(|clue| clue.span.end = span.start);
        self.prove(broker, Proof::Answered, span);
    }

    /// Whether dials have failed without a break since the broker was listed again.
    fn is_barred(&self, broker: Option<BrokerId>, span: Span) -> bool {
        let just_before = span.widened(REPEATS_WITHIN_MS, 0);
        let was = |seen| {
            self.clues.iter().any(|clue| (clue.seen, clue.broker) == (seen, broker) && clue.span.overlaps(just_before))
        };
        let since = |proof| self.last(broker, proof, just_before.start, span.start);
        (was(Seen::Barred) || (was(Seen::Undialled) && since(Proof::Listed).is_some()))
            && since(Proof::Reachable).is_none()
    }

    /// Call before the cluster's state takes it in.
    pub fn broker(&mut self, instance: &Name, change: &BrokerChange, time: Timestamp, cluster: &ClusterState) {
        let (broker, now) = (change.broker.or_else(|| self.identify(&change.address, time.0, cluster)), Span::at(time));
        change.broker.into_iter().for_each(|id| self.name(&change.address, id));
        let known = broker.and_then(|id| cluster.brokers.get(&id));
        match change.state {
            BrokerState::Unlisted if known.is_some_and(|known| known.unlisted) => {}
            BrokerState::Unlisted => self.note(Clue::new(Seen::Unlisted, broker, now)),
            BrokerState::Listed if known.is_some_and(|known| known.unlisted) => {
                self.end(broker, &[Seen::Undialled], time.0);
                self.prove(broker, Proof::Listed, now);
            }
            BrokerState::Listed => {}
            BrokerState::Unreachable => {
                let lasting = Clue::new(Seen::Undialled, broker, Span::new(time.0, Span::OPEN));
                self.note(Clue { instance: Some(instance.clone()), ..lasting });
            }
            BrokerState::Reachable => {
                self.end(broker, &[Seen::Undialled], time.0);
                self.prove(broker, Proof::Reachable, now);
            }
        }
    }

    pub fn leader_changed(&mut self, change: &LeaderChange, time: Timestamp) {
        let is_dated = change.unseen_ms.is_some_and(|unseen| unseen <= DATED_WITHIN_MS);
        self.note(Clue { is_dated, ..Clue::new(Seen::LostLead, change.from_broker, Span::at(time)) });
    }

    /// A witness had a current answer then that named the broker as a leader.
    pub fn led_until(&mut self, broker: Option<BrokerId>, time: Timestamp) {
        self.prove(broker, Proof::Leading, Span::at(time));
    }

    pub fn partition_changed(&mut self, news: &News, time: Timestamp, cluster: &ClusterState) {
        let now = Span::at(time);
        news.left_isr.iter().for_each(|broker| self.note(Clue::new(Seen::LeftIsr, Some(*broker), now)));
        news.deposed.into_iter().for_each(|broker| self.note(Clue::new(Seen::Deposed, Some(broker), now)));
        let Some(partition) = cluster.get(&news.place).filter(|_| !news.is_new) else { return };
        if let Some(old) = news.relieved {
            self.prove(Some(old), Proof::StayedInSync, now);
            let is_it = |clue: &&mut Clue| (clue.seen, clue.broker) == (Seen::LostLead, Some(old));
            let is_preferred = partition.replicas().first().copied() == partition.leader();
            self.clues.iter_mut().rfind(is_it).into_iter().for_each(|clue| clue.preferred += u64::from(is_preferred));
        }
        let gap = partition.terms.iter().rev().nth(news.regained_leader.into());
        let Some(gap) = gap.filter(|term| term.leader.id.is_none() && term.leader.epoch != Some(0)) else { return };
        let could_lead = |broker: &_| cluster.is_usable(Some(*broker), time) && !partition.offline().contains(broker);
        match (news.regained_leader, partition.isr().iter().any(could_lead)) {
            (false, true) => self.note(Clue::new(Seen::Leaderless, None, Span::new(gap.first_seen.0, time.0))),
            (false, false) => self.note(Clue::new(Seen::Offline, None, Span::new(gap.first_seen.0, Span::OPEN))),
            (true, _) if cluster.leaderless.is_empty() => self.none_offline(time),
            (true, _) => {}
        }
    }

    /// Metadata has shown no leader for some partition, since the one time and until the other.
    pub fn still_leaderless(&mut self, since: Timestamp, until: Timestamp) {
        let is_it = |clue: &&mut Clue| clue.seen == Seen::Leaderless && (since.0..until.0).contains(&clue.span.end);
        if let Some(clue) = self.clues.iter_mut().rfind(is_it) {
            clue.span.end = until.0;
            self.version += 1;
        }
    }

    /// No partition is known to have been offline since then.
    pub fn none_offline(&mut self, since: Timestamp) {
        self.end(None, &[Seen::Offline], since.0);
    }

    /// A sidecar that is calm writes no exchanges, and says only this.
    pub fn activity(&mut self, activity: &Activity, time: Timestamp) {
        for broker in activity.writes_served_by.iter().chain(&activity.reads_served_by) {
            self.prove(Some(*broker), Proof::AnsweredLately, Span::at(time));
        }
    }

    pub fn sign(&mut self, instance: &Name, sign: &Sign, time: Timestamp) {
        let seen = match sign.sign {
            SignKind::StaleMetadata => Seen::StaleAnswer,
            SignKind::Throttled => Seen::Throttled,
            SignKind::ProxyRefused => Seen::ProxyRefused,
            SignKind::TlsFailed => Seen::TlsFailed,
            // A sign is written up to half a second late.
            SignKind::StillNamedLeader => {
                return self.prove(sign.broker, Proof::Leading, Span::new(time.0 - 500, time.0 - 500));
            }
            SignKind::Blind if matches!(sign.reason, Some(BlindReason::LostPackets | BlindReason::OneDirection)) => {
                return self.answers_missed(instance, time);
            }
            _ => return,
        };
        let span = Span::at(time).widened(0, sign.duration_ms.unwrap_or(0).into());
        self.note(Clue { instance: Some(instance.clone()), ..Clue::new(seen, sign.broker, span) });
    }

    /// What looked like silence until now may have been answered. A wait that does go on is reported again, whole.
    fn answers_missed(&mut self, instance: &Name, time: Timestamp) {
        let is_in_doubt = |clue: &Clue| {
            clue.seen.is_silence()
                && clue.instance.as_ref() == Some(instance)
                && clue.span.end >= time.0 - REPEATS_WITHIN_MS
        };
        self.clues.retain(|clue| !is_in_doubt(clue));
        self.blind = Some((instance.clone(), time.0));
        self.version += 1;
    }

    /// Neither a denial of a topic in use nor an empty answer is a failed exchange, so only the stall shows them.
    pub fn stall(&mut self, head: &StallHead, steps: &[Step]) {
        let denials =
            steps.iter().filter(|step| step.step == StepKind::Refused).filter(|_| head.is_denied() && !head.is_wait());
        let at = |step: &Step| head.start.0 + step.at_ms as i64;
        if let Some((first, last)) = denials.clone().next().zip(denials.clone().next_back()) {
            let error = Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
            self.note(Clue { error, ..Clue::new(Seen::DeniedTopic, last.broker, Span::new(at(first), at(last))) });
        }
        if let [first @ Step { step: StepKind::AnsweredEmpty, .. }, next, ..] = steps {
            self.note(Clue::new(Seen::Starved, first.broker, Span::new(at(first), at(next))));
        }
    }

    pub fn sighting(&mut self, sighting: &Sighting, time: Timestamp) {
        let since = |millis: &u32| Span::new(time.0 - i64::from(*millis), Span::OPEN);
        match sighting {
            Sighting::Reach { broker, state, for_ms } => {
                let (broker, from_now_on) = (Some(*broker), since(for_ms));
                let was_away = self.end(broker, &[Seen::WitnessIgnored, Seen::WitnessRefused], from_now_on.start);
                match state {
                    Reach::Silent => self.note(Clue::new(Seen::WitnessIgnored, broker, from_now_on)),
                    Reach::Unreachable => self.note(Clue::new(Seen::WitnessRefused, broker, from_now_on)),
                    Reach::Answering if was_away => self.prove(broker, Proof::Answered, Span::at(time)),
                    Reach::Answering => {}
                }
            }
            Sighting::Lag { broker, behind_ms: Some(millis) } => {
                self.note(Clue::new(Seen::Lagging, Some(*broker), since(millis)))
            }
            Sighting::Lag { broker, behind_ms: None } => _ = self.end(Some(*broker), &[Seen::Lagging], time.0),
            Sighting::Quorum { has_leader: false, for_ms, .. } => {
                self.note(Clue::new(Seen::NoQuorum, None, since(for_ms)))
            }
            Sighting::Quorum { has_leader: true, .. } => _ = self.end(None, &[Seen::NoQuorum], time.0),
            Sighting::Watching { answering, still_leading, quorum_answered, .. } => {
                answering.iter().for_each(|id| self.prove(Some(*id), Proof::AnsweredLately, Span::at(time)));
                still_leading.iter().for_each(|id| self.prove(Some(*id), Proof::Leading, Span::at(time)));
                if *quorum_answered {
                    self.prove(None, Proof::Quorum, Span::at(time));
                }
            }
            _ => {}
        }
    }

    /// What it had said no longer stands.
    pub fn witness_went(&mut self, last_heard: Timestamp) {
        let its_own = [Seen::WitnessIgnored, Seen::WitnessRefused, Seen::Lagging, Seen::NoQuorum];
        for clue in self.clues.iter_mut().filter(|clue| its_own.contains(&clue.seen) && clue.span.is_open()) {
            clue.span = Span::new(clue.span.start, last_heard.0);
            self.version += 1;
        }
    }

    /// The run that seemed to have been replaced is still there.
    pub fn proxy_went_on(&mut self, instance: &Name) {
        self.clues.retain(|clue| clue.seen != Seen::ProxyRestarted || clue.instance.as_ref() != Some(instance));
        self.version += 1;
    }

    /// A calm proxy writes little, so its last event does not say when it went.
    pub fn proxy_restarted(&mut self, instance: &Name, started: Timestamp) {
        self.note(Clue {
            instance: Some(instance.clone()),
            ..Clue::new(Seen::ProxyRestarted, None, Span::at(started))
        });
    }
}
