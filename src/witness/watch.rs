//! The witness with no socket or clock in it. `choose` says whom it asks what, and `hear` what it makes
//! of the outcome.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::notes::{Notes, millis};
use super::pace::{Pace, Polling};
use super::peer::Peer;
use super::question::{Ask, Whom};
use super::quorum::QuorumWatch;
use super::view::View;
use crate::event::{Name, Reach, Sighting, Source};
use crate::track::{Pattern, Time};
use crate::wire::{BrokerId, HostPort};

pub const MAX_BROKERS: usize = 128;
pub const MAX_TOPICS: usize = 10_000;
/// Long enough to see how a broker that was fenced ends.
const FORGET_UNLISTED_AFTER: Duration = Duration::from_secs(60);

/// A question that has no outcome yet.
pub(super) struct Out {
    pub source: Source,
    pub address: HostPort,
    /// When its last stage began, and how long that may take before the broker counts as silent.
    pub since: Time,
    pub patience: Option<Duration>,
}

pub struct Watch {
    pub(super) pace: Pace,
    pub(super) view: View,
    pub(super) peers: BTreeMap<BrokerId, Peer>,
    pub(super) quorum: QuorumWatch,
    pub(super) notes: Notes,
    pub(super) out: BTreeMap<Whom, Out>,
    /// Asked in turn while no broker answers.
    pub(super) seeds: Vec<HostPort>,
    pub(super) seeds_asked: (usize, Time),
    pub(super) topics: Arc<[Name]>,
    /// For topics that have to be looked for.
    pub(super) patterns: Vec<Pattern>,
    /// Each is not asked until then.
    pub(super) resting: BTreeMap<Source, Time>,
    pub(super) hang_ups: BTreeMap<Source, u8>,
    pub(super) last_source: Source,
    /// When the last request was sent whose answer agreed with the view.
    pub(super) confirmed: Time,
    /// The brokers that lead, with `None` if a partition has no leader.
    pub(super) leaders: Vec<Option<BrokerId>>,
    pub(super) requests: u32,
    last_heartbeat: Time,
}

impl Watch {
    pub fn new(polling: Polling, random: fastrand::Rng, now: Time) -> Self {
        Self {
            pace: Pace::new(polling, random),
            view: View::default(),
            peers: BTreeMap::new(),
            quorum: QuorumWatch::default(),
            notes: Notes::default(),
            out: BTreeMap::new(),
            seeds: Vec::new(),
            seeds_asked: (0, Time::LONG_AGO),
            topics: Arc::default(),
            patterns: Vec::new(),
            resting: [(Source::Fencing, Time::NEVER)].into(),
            hang_ups: BTreeMap::new(),
            last_source: Source::Topics,
            confirmed: Time::LONG_AGO,
            leaders: Vec::new(),
            requests: 0,
            last_heartbeat: now,
        }
    }

    pub fn set_seeds(&mut self, seeds: Vec<HostPort>) {
        self.seeds = seeds;
    }

    pub fn set_topics(&mut self, mut topics: Vec<Name>) {
        topics.sort_unstable();
        topics.dedup();
        if topics.len() > MAX_TOPICS {
            self.notes.unavailable(Source::Topics, || {
                format!("it follows only the first {MAX_TOPICS}; narrow them with --topics")
            });
            topics.truncate(MAX_TOPICS);
        }
        self.view.keep_only(&topics);
        self.topics = topics.into();
    }

    /// Topics are looked for only if some pattern is not a plain name.
    pub fn set_patterns(&mut self, patterns: Vec<Pattern>) {
        if patterns.iter().any(|pattern| pattern.pattern().contains(['*', '?'])) {
            self.patterns = patterns;
        } else {
            self.set_topics(patterns.iter().map(|pattern| pattern.pattern().into()).collect());
        }
    }

    /// A client is in trouble.
    pub fn alarm(&mut self, now: Time) {
        self.pace.trouble(now);
    }

    pub fn knows(&self, whom: Whom) -> bool {
        self.out.contains_key(&whom) || whom.is_some_and(|broker| self.peers.contains_key(&broker))
    }

    pub fn take_sightings(&mut self) -> Vec<Sighting> {
        std::mem::take(&mut self.notes.sightings)
    }

    /// Lets time pass, and returns what is to be asked now.
    pub fn step(&mut self, now: Time) -> Vec<Ask> {
        self.notice_silence(now);
        self.peers.retain(|id, peer| {
            self.out.contains_key(&Some(*id))
                || peer.unlisted_since.is_none_or(|since| now.since(since) < FORGET_UNLISTED_AFTER)
        });
        let away: Vec<BrokerId> = self.peers.iter().filter(|(_, peer)| peer.is_away()).map(|(id, _)| *id).collect();
        let still_leading: Vec<BrokerId> =
            away.iter().copied().filter(|id| self.leaders.contains(&Some(*id))).collect();
        if self.quorum.judge(&away, !still_leading.is_empty(), self.confirmed, now, &mut self.notes) {
            self.pace.news(now);
        }
        if self.quorum.is_in_doubt() || self.leaders.contains(&None) || self.peers.values().any(Peer::is_in_trouble) {
            self.pace.trouble(now);
        }
        self.heartbeat(still_leading, now);
        self.choose(now)
    }

    fn notice_silence(&mut self, now: Time) {
        for (id, peer) in &mut self.peers {
            let overdue =
                self.out.get(&Some(*id)).filter(|out| out.patience.is_some_and(|most| now.since(out.since) >= most));
            if overdue.is_some_and(|out| peer.reached(Reach::Silent, out.since, now, &mut self.notes)) {
                self.pace.news(now);
            }
        }
    }

    fn heartbeat(&mut self, mut still_leading: Vec<BrokerId>, now: Time) {
        let every = match (self.pace.is_alert(now), self.pace.interval(now)) {
            (true, _) => 1,
            (false, Some(_)) => 2,
            (false, None) => 60,
        };
        let since = self.last_heartbeat;
        if now.since(since) < Duration::from_secs(every) {
            return;
        }
        still_leading.retain(|_| now.since(self.confirmed) <= Duration::from_millis(300));
        let answering = self.peers.iter().filter(|(_, peer)| peer.has_answered_all_along(since, now));
        self.notes.saw(Sighting::Watching {
            for_ms: millis(now.since(since)),
            requests: std::mem::take(&mut self.requests),
            topics: self.topics.len() as u32,
            answering: answering.map(|(id, _)| *id).collect(),
            still_leading,
            quorum_answered: self.quorum.has_answered_since(since),
        });
        self.last_heartbeat = now;
    }
}
