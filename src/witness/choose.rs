//! Whom the witness asks next, and what.

use std::time::Duration;

use super::pace::{CALM_INTERVAL, MIN_INTERVAL};
use super::peer::Peer;
use super::question::{Ask, Question, Whom};
use super::watch::{Out, Watch};
use crate::event::{Reach, Source};
use crate::track::Time;
use crate::wire::{BrokerId, HostPort};

/// A broker that refuses connections is dialled this many times less often than the others are asked.
const REDIAL_SLOWER: u32 = 10;
/// Each bootstrap address is tried quickly once, and from then on one is tried this often.
const BOOTSTRAP_EVERY: Duration = Duration::from_secs(1);
const IDLE_WAKE: Duration = Duration::from_millis(250);

impl Watch {
    /// When `step` should be called at the latest.
    pub fn next_step(&self, now: Time) -> Time {
        let interval = self.pace.interval(now).or(self.is_starting().then_some(MIN_INTERVAL));
        let due = interval.map_or(Time::NEVER, |interval| self.pace.next_request(interval));
        if due > now { due.min(now + IDLE_WAKE) } else { now + MIN_INTERVAL / 2 }
    }

    pub(super) fn choose(&mut self, now: Time) -> Vec<Ask> {
        let interval = self.pace.interval(now);
        // A refused dial is no request, and must not delay the news from the brokers that answer.
        let redial_after = interval.map_or(CALM_INTERVAL, |interval| interval * REDIAL_SLOWER);
        let dead = self
            .idle_peers(now)
            .find(|(_, peer)| peer.reach == Some(Reach::Unreachable) && now.since(peer.last_asked) >= redial_after);
        let redial = dead.map(|(id, peer)| (Some(id), peer.address.clone(), self.metadata()));
        let turn = self.of_broker(interval, now).or_else(|| self.of_seed(interval, now));
        if let Some((.., question)) = &turn {
            self.pace.requested(now);
            self.last_source = question.source();
        }
        redial.into_iter().chain(turn).map(|(whom, address, question)| self.ask(whom, address, question, now)).collect()
    }

    fn is_starting(&self) -> bool {
        (self.peers.is_empty() && self.seeds_asked.0 < self.seeds.len())
            || self.peers.values().any(|peer| peer.last_asked == Time::LONG_AGO)
    }

    fn idle_peers(&self, now: Time) -> impl Iterator<Item = (BrokerId, &Peer)> {
        let is_idle = move |(id, peer): &(&BrokerId, &Peer)| {
            !self.out.contains_key(&Some(**id))
                && self.out.get(&None).is_none_or(|seed| seed.address != peer.address)
                && now >= peer.shunned_until
        };
        self.peers.iter().filter(is_idle).map(|(id, peer)| (*id, peer))
    }

    fn of_broker(&mut self, interval: Option<Duration>, now: Time) -> Option<(Whom, HostPort, Question)> {
        let in_calm = if self.is_starting() {
            MIN_INTERVAL
        } else {
            (CALM_INTERVAL / self.peers.len().max(1) as u32).max(MIN_INTERVAL)
        };
        if now < self.pace.next_request(interval.unwrap_or(in_calm)) {
            return None;
        }
        for (id, peer) in &mut self.peers {
            peer.keep_unready(now, |place| self.view.leader_of(place) == Some(*id));
        }
        let may_be_asked = |(_, peer): &(BrokerId, &Peer)| {
            peer.reach != Some(Reach::Unreachable)
                && (interval.is_some() || now.since(peer.last_asked) >= CALM_INTERVAL)
        };
        let candidates = || self.idle_peers(now).filter(may_be_asked);
        let (next, peer) = candidates().min_by_key(|(_, peer)| peer.last_asked)?;
        let is_sound = |peer: &Peer| !peer.is_away() && peer.hung_up.is_none() && peer.unlisted_since.is_none();
        // Every other request is for Metadata, which is what times an election.
        let is_due = |source: Source| {
            self.last_source == Source::Brokers
                && self.resting.get(&source).is_none_or(|until| now >= *until)
                && self.out.values().all(|out| out.source != source)
        };
        let successor = candidates()
            .filter(|(_, peer)| is_sound(peer) && peer.has_unready())
            .min_by_key(|(_, peer)| peer.last_asked);
        let (id, peer, question) = match successor {
            Some((id, peer)) if is_due(Source::Readiness) => (id, peer, Question::Readiness(peer.unready())),
            _ if !is_sound(peer) => (next, peer, self.metadata()),
            _ if is_due(Source::Topics) && !self.patterns.is_empty() => (next, peer, Question::Topics),
            _ if is_due(Source::Fencing) => (next, peer, Question::Fenced),
            _ if is_due(Source::Quorum) && self.quorum.is_due(self.pace.is_alert(now), now) => {
                (next, peer, Question::Quorum)
            }
            _ => (next, peer, self.metadata()),
        };
        Some((Some(id), peer.address.clone(), question))
    }

    /// The cluster may have moved to addresses that only its bootstrap name leads to.
    fn of_seed(&mut self, interval: Option<Duration>, now: Time) -> Option<(Whom, HostPort, Question)> {
        let (count, last) = self.seeds_asked;
        let every = match interval {
            _ if self.is_starting() => MIN_INTERVAL,
            Some(_) if self.resting.get(&Source::Brokers).is_none_or(|until| now >= *until) => BOOTSTRAP_EVERY,
            _ => CALM_INTERVAL,
        };
        if !self.peers.values().all(Peer::is_away)
            || self.out.contains_key(&None)
            || now.since(last) < every
            || now < self.pace.next_request(MIN_INTERVAL)
        {
            return None;
        }
        let unknown: Vec<&HostPort> =
            self.seeds.iter().filter(|seed| self.peers.values().all(|peer| peer.address != **seed)).collect();
        let seed = HostPort::clone(unknown.get(count.checked_rem(unknown.len())?)?);
        self.seeds_asked = (count + 1, now);
        Some((None, seed, self.metadata()))
    }

    fn metadata(&self) -> Question {
        Question::Metadata(self.topics.clone())
    }

    fn ask(&mut self, whom: Whom, address: HostPort, question: Question, now: Time) -> Ask {
        if let Some(peer) = whom.and_then(|id| self.peers.get_mut(&id)) {
            peer.last_asked = now;
        }
        self.out.insert(whom, Out { source: question.source(), address: address.clone(), since: now, patience: None });
        Ask { whom, address, question }
    }
}
