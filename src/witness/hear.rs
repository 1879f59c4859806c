//! What the witness makes of an answer, or of the lack of one.

use std::cmp::Reverse;
use std::time::Duration;

use kafka_protocol::ResponseError::{NotController, TopicAuthorizationFailed};

use super::pace::CALM_INTERVAL;
use super::peer::{Agreement, Peer};
use super::question::{Reply, Report, Whom};
use super::view::Standing;
use super::watch::{MAX_BROKERS, Out, Watch};
use crate::client::{Failure, Metadata};
use crate::event::{Listing, Reach, Sighting, Source};
use crate::track::Time;
use crate::wire::admin::{Quorum, Registry};

/// A broker answers from memory. Connecting and logging in take several round trips.
const SILENT_AFTER: Duration = Duration::from_secs(1);
const SILENT_AFTER_CONNECTING: Duration = Duration::from_secs(3);
/// An ACL may be granted, or the cluster upgraded.
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(600);
const LOOK_FOR_TOPICS_EVERY: Duration = Duration::from_secs(30);
/// A broker that ends this many connections on one kind of request does not take it.
const MAX_HANG_UPS: u8 = 3;
/// By now every healthy broker has heard of the last change, so a majority that disputes it is right.
const DISPUTES_COUNT_AFTER: Duration = Duration::from_secs(1);

impl Watch {
    pub fn hear(&mut self, whom: Whom, report: Report, now: Time) {
        match (report, self.out.remove(&whom)) {
            (Report::Vanished(ago), out) => {
                self.out.extend(out.map(|out| (whom, out)));
                self.away(whom, Reach::Unreachable, now - ago, now);
            }
            (_, None) => {}
            (Report::Connecting, Some(out)) => {
                self.out.insert(whom, Out { since: now, patience: Some(SILENT_AFTER_CONNECTING), ..out });
            }
            (Report::Sent, Some(out)) => {
                let patience = (out.source != Source::Quorum).then_some(SILENT_AFTER);
                self.requests += 1;
                self.out.insert(whom, Out { since: now, patience, ..out });
            }
            (Report::CannotConnect(failure), Some(out)) => {
                self.failed(whom, &Out { source: Source::Brokers, ..out }, failure, now)
            }
            (Report::Failed(failure), Some(out)) => self.failed(whom, &out, failure, now),
            (Report::Answered(reply, bytes), Some(out)) => {
                self.pace.transferred(bytes);
                self.hang_ups.remove(&out.source);
                if whom.and_then(|id| self.peers.get_mut(&id)).is_some_and(|peer| peer.answered(now, &mut self.notes)) {
                    self.pace.news(now);
                }
                self.answered(whom, reply, out.since, now);
            }
        }
    }

    fn away(&mut self, whom: Whom, state: Reach, since: Time, now: Time) {
        let Some(peer) = whom.and_then(|id| self.peers.get_mut(&id)) else { return };
        if peer.reached(state, peer.hung_up.unwrap_or(since).min(since), now, &mut self.notes) {
            self.pace.news(now);
        }
    }

    fn failed(&mut self, whom: Whom, out: &Out, failure: Failure, now: Time) {
        match (&failure, whom.and_then(|id| self.peers.get_mut(&id))) {
            (Failure::TimedOut, _) if out.source == Source::Quorum => return self.quorum.unanswered(out.since, now),
            (Failure::TimedOut, Some(_)) => return self.away(whom, Reach::Silent, out.since, now),
            (Failure::Unreachable(_), Some(_)) => return self.away(whom, Reach::Unreachable, out.since, now),
            (Failure::Closed, Some(peer)) => {
                let hang_ups = self.hang_ups.entry(out.source).or_default();
                (peer.hung_up, *hang_ups) = (peer.hung_up.or(Some(now)), hang_ups.saturating_add(1));
                if *hang_ups < MAX_HANG_UPS {
                    return self.pace.trouble(now);
                }
            }
            // One dead address in the bootstrap list is nothing to speak of.
            (Failure::Unreachable(_) | Failure::TimedOut, None) if self.seeds_asked.0 < self.seeds.len() => return,
            _ => {}
        }
        let cause = format!("{} cannot be asked: {failure}", out.address);
        if out.source != Source::Brokers {
            return self.do_without(out.source, cause, now);
        }
        if !matches!(failure, Failure::Unreachable(_) | Failure::TimedOut) {
            self.resting.insert(Source::Brokers, now + CALM_INTERVAL);
            whom.and_then(|id| self.peers.get_mut(&id))
                .into_iter()
                .for_each(|peer| peer.shunned_until = now + CALM_INTERVAL);
        }
        self.notes.unavailable(Source::Brokers, || cause);
    }

    fn do_without(&mut self, source: Source, cause: String, now: Time) {
        if source == Source::Quorum {
            self.quorum.give_up();
        }
        self.resting.insert(source, now + TRY_AGAIN_AFTER);
        self.notes.unavailable(source, || cause);
    }

    fn answered(&mut self, whom: Whom, reply: Reply, asked: Time, now: Time) {
        match reply {
            Reply::Metadata(answer) => self.metadata_says(whom, answer, asked, now),
            Reply::Topics(mut topics) => {
                topics.retain(|topic| self.patterns.iter().any(|pattern| pattern.matches(topic)));
                self.set_topics(topics);
                self.resting.insert(Source::Topics, now + LOOK_FOR_TOPICS_EVERY);
            }
            Reply::Readiness(answers) => {
                let peer = whom.and_then(|id| self.peers.get_mut(&id));
                match peer.and_then(|peer| peer.readiness(answers, asked, now, &mut self.notes)) {
                    Some(error) => self.do_without(Source::Readiness, format!("ListOffsets gives {error}"), now),
                    None => self.notes.available(Source::Readiness),
                }
            }
            Reply::Quorum(Quorum { error, leader: Some(leader), voters }) if !error.is_error() => {
                self.notes.available(Source::Quorum);
                self.quorum.answered(leader, voters, now, &mut self.notes);
            }
            Reply::Quorum(Quorum { error, .. })
                if !error.is_error() || error.is_retried() || error.is_any(&[NotController]) =>
            {
                self.quorum.unanswered(asked, now);
            }
            Reply::Quorum(Quorum { error, .. }) => {
                self.do_without(
                    Source::Quorum,
                    format!("DescribeQuorum gives {error}; it needs Describe on the cluster"),
                    now,
                );
            }
            Reply::Fenced(Registry { error, .. }) if error.is_error() => {
                self.do_without(Source::Fencing, format!("DescribeCluster gives {error}"), now);
            }
            Reply::Fenced(Registry { fenced, .. }) => {
                self.notes.available(Source::Fencing);
                self.resting.insert(Source::Fencing, Time::NEVER);
                for (id, peer) in
                    self.peers.iter_mut().filter(|(id, peer)| peer.unlisted_since.is_some() && fenced.contains(id))
                {
                    if !std::mem::replace(&mut peer.fenced, true) {
                        self.notes.saw(Sighting::Listing {
                            broker: *id,
                            address: peer.address.to_string().into(),
                            state: Listing::Fenced,
                        });
                    }
                }
            }
        }
    }

    fn metadata_says(&mut self, whom: Whom, mut answer: Metadata, asked: Time, now: Time) {
        // A broker that is starting may know of nobody yet.
        if answer.brokers.is_empty() {
            return;
        }
        if answer.brokers.len() > MAX_BROKERS {
            return self.failed_to_fit(answer.brokers.len(), now);
        }
        answer.topics.retain(|topic| self.topics.binary_search(&topic.name).is_ok());
        answer.topics.sort_by(|a, b| a.name.cmp(&b.name));
        if let Some(hidden) = answer.topics.iter().find(|topic| topic.error.is_any(&[TopicAuthorizationFailed])) {
            self.notes.unavailable(Source::Topics, || {
                format!("it may not describe {}; it needs Describe on the topics", hidden.name)
            });
        }
        if self.peers.values().all(|peer| peer.shunned_until == Time::LONG_AGO || peer.last_answer > peer.shunned_until)
        {
            self.notes.available(Source::Brokers);
        }
        let answering = self.peers.values().filter(|peer| !peer.is_away() && peer.unlisted_since.is_none()).count();
        if self.view.set_aside_lone_denials(whom, &mut answer, answering) {
            self.pace.news(now);
        }
        let (standing, version) = (self.view.compare(&answer), self.view.version);
        let is_current = match standing {
            Standing::Same | Standing::Newer => true,
            Standing::Differs => self.may_overrule(whom, now),
            Standing::Older(_) => false,
        };
        if is_current {
            self.absorb(answer, asked, now);
        }
        let Some(peer) = whom.and_then(|id| self.peers.get_mut(&id)) else { return };
        peer.agreement = if is_current { Agreement::Confirms(self.view.version) } else { Agreement::Disputes(version) };
        match standing {
            Standing::Older(Reverse(known_since)) => peer.lags(known_since, now, &mut self.notes),
            _ => peer.caught_up(&mut self.notes),
        }
    }

    fn failed_to_fit(&mut self, brokers: usize, now: Time) {
        self.resting.insert(Source::Brokers, now + TRY_AGAIN_AFTER);
        self.peers.values_mut().for_each(|peer| peer.shunned_until = now + CALM_INTERVAL);
        self.notes.unavailable(Source::Brokers, || {
            format!("the cluster has {brokers} brokers, and it can follow {MAX_BROKERS}")
        });
    }

    /// Where no epoch says which is newer, a broker that agreed before has heard something since.
    fn may_overrule(&self, whom: Whom, now: Time) -> bool {
        let version = self.view.version;
        let others = |agreement: Agreement| {
            self.peers
                .iter()
                .filter(|(id, peer)| Some(**id) != whom && !peer.is_away() && peer.agreement == agreement)
                .count()
        };
        let (confirming, disputing) = (others(Agreement::Confirms(version)), 1 + others(Agreement::Disputes(version)));
        whom.and_then(|id| self.peers.get(&id)).is_some_and(|peer| peer.agreement == Agreement::Confirms(version))
            || (disputing > confirming && now.since(self.view.changed) >= DISPUTES_COUNT_AFTER)
    }

    fn absorb(&mut self, answer: Metadata, asked: Time, now: Time) {
        let version = self.view.version;
        let elections = self.view.absorb(answer, asked, now, &mut self.notes);
        (self.confirmed, self.leaders) = (self.confirmed.max(asked), self.view.leaders().into_iter().collect());
        if self.view.version != version {
            self.pace.news(now);
            self.quorum.cluster_changed(&mut self.notes);
        }
        for (_, peer) in self.peers.iter_mut().filter(|(id, _)| !self.view.listed.contains_key(id)) {
            if peer.unlisted_since.is_none() {
                peer.unlisted_since = Some(now);
                self.resting
                    .entry(Source::Fencing)
                    .and_modify(|until| *until = if *until == Time::NEVER { now } else { *until });
            }
        }
        for (id, address) in &self.view.listed {
            if self.peers.len() >= MAX_BROKERS && !self.peers.contains_key(id) {
                self.peers.retain(|_, peer| peer.unlisted_since.is_none());
            }
            let peer = self.peers.entry(*id).or_insert_with(|| Peer::new(*id, address.clone()));
            (peer.address, peer.unlisted_since, peer.fenced) = (address.clone(), None, false);
        }
        for election in
            elections.into_iter().filter(|_| self.resting.get(&Source::Readiness).is_none_or(|until| now >= *until))
        {
            self.peers.entry(election.leader).and_modify(|peer| peer.elected(election.place, election.epoch, now));
        }
    }
}
