//! Splits a stall into the cluster's time, the client's time, and what the wire cannot tell.
//!
//! It looks back from the stall's end, because only then is it known which leaders were usable.
//! The cluster is blamed up to the last answer that showed no usable leader, and the client from
//! the first that showed one. The election fell somewhere between the two: that is unknown.

use std::ops::Range;
use std::time::Duration;

use super::record::{Exchange, Failure};
use crate::cluster::{BrokerHistory, LeaderTerm};
use crate::event::Blame;
use crate::track::Time;
use crate::track::time::millis;
use crate::wire::BrokerId;

#[derive(Clone, Copy)]
enum Party {
    Cluster,
    Client,
    Unknown,
}

pub struct History<'a, B> {
    /// What any client was told of the partition's leader.
    pub terms: &'a [LeaderTerm<Time>],
    pub brokers: &'a B,
    pub attempts: &'a [Exchange],
    pub blocked: Option<Range<Time>>,
    /// When the client was waiting on a coordinator or a login, and so could not have sent.
    pub waits: &'a [(u64, Range<Time>)],
    pub served_by: Option<BrokerId>,
}

impl<B: BrokerHistory<Time>> History<'_, B> {
    pub fn blame(&self, span: Range<Time>) -> Blame {
        let terms = self.terms.iter().flat_map(|term| [term.first_seen, term.last_seen]);
        let attempts = self.attempts.iter().flat_map(|attempt| [attempt.sent, attempt.ended]);
        let leaders = self.terms.iter().filter_map(|term| term.leader.id);
        let outages = leaders
            .flat_map(|id| self.brokers.absences(id))
            .flat_map(|outage| [outage.went, outage.back.unwrap_or(Time::NEVER)]);
        let mut edges: Vec<Time> = terms
            .chain(attempts)
            .chain(outages)
            .chain(
                self.blocked
                    .iter()
                    .chain(self.waits.iter().map(|(_, wait)| wait))
                    .flat_map(|span| [span.start, span.end]),
            )
            .filter(|edge| span.contains(edge))
            .chain([span.start, span.end])
            .collect();
        edges.sort_unstable();

        let mut totals = [Duration::ZERO; 3];
        for (from, to) in edges.iter().zip(edges.iter().skip(1)) {
            totals[self.party_at(*from) as usize] += to.since(*from);
        }
        let [cluster, client, unknown] = totals.map(millis);
        Blame { cluster, client, unknown }
    }

    fn party_at(&self, time: Time) -> Party {
        if self.waits.iter().any(|(_, wait)| wait.contains(&time)) {
            return Party::Cluster;
        }
        let Some(term) = self.terms.iter().rfind(|term| term.first_seen <= time) else { return Party::Unknown };
        let term_end = self.terms.iter().map(|next| next.first_seen).find(|next| *next > time).unwrap_or(Time::NEVER);
        let while_seen_unusable = if time < term.last_seen { Party::Cluster } else { Party::Unknown };
        let Some(leader) = term.leader.id.filter(|leader| self.brokers.is_usable(Some(*leader), time)) else {
            return while_seen_unusable;
        };

        let to_leader =
            || self.attempts.iter().filter(move |attempt| attempt.broker.is_none_or(|broker| broker == leader));
        let sending = to_leader().any(|attempt| (attempt.sent..attempt.ended).contains(&time));
        let blocked = self.blocked.as_ref().is_some_and(|blocked| blocked.contains(&time));
        let while_usable = if sending || blocked { Party::Unknown } else { Party::Client };
        // A refusal that comes with the news of a new epoch belongs to the term before it.
        let failures = || {
            to_leader().filter(|attempt| {
                attempt.failure.is_some() && attempt.ended > term.first_seen && attempt.sent < term_end
            })
        };
        let (Some(first), Some(last)) = (failures().next(), failures().next_back()) else { return while_usable };

        let served_in_the_end = term_end == Time::NEVER && self.served_by == Some(leader);
        match last.failure {
            _ if !served_in_the_end && time < first.sent => while_usable,
            _ if !served_in_the_end => while_seen_unusable,
            // The leader was fine: the client had an old epoch, or lost one connection.
            Some(Failure::Fenced | Failure::Dropped) => while_usable,
            _ if time < last.ended => Party::Cluster,
            _ => Party::Unknown,
        }
    }
}

/// A wait is the cluster's up to its last failure. When it would have been served after that is unknown.
pub fn of_wait(attempts: &[Exchange], span: Range<Time>) -> Blame {
    let failing = attempts
        .iter()
        .filter(|attempt| attempt.failure.is_some() || attempt.ended == Time::NEVER && attempts.len() == 1);
    let until = failing.map(|attempt| attempt.ended).max().unwrap_or(span.start).clamp(span.start, span.end);
    Blame { cluster: millis(until.since(span.start)), client: 0.0, unknown: millis(span.end.since(until)) }
}
