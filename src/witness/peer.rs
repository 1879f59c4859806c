//! What the witness knows of one broker: whether it answers, whether it lags, and what it is new to leading.

use std::collections::BTreeMap;
use std::time::Duration;

use super::notes::{Notes, millis};
use crate::event::{Name, Place, Reach, Sighting};
use crate::track::Time;
use crate::wire::{BrokerId, ErrorCode, HostPort};

/// A broker that has just thawed, or is applying a large change, is behind for less.
const LAGS_AFTER: Duration = Duration::from_secs(2);
const TELL_LAG_EVERY: Duration = Duration::from_secs(5);
/// Answers that are further apart do not show that it was answering in between.
const UNBROKEN_WITHIN: Duration = Duration::from_millis(2500);
const GIVE_UP_ON_READINESS: Duration = Duration::from_secs(60);
const MAX_ASKED_IF_READY: usize = 2000;

pub struct Peer {
    id: BrokerId,
    pub address: HostPort,
    pub reach: Option<Reach>,
    pub last_asked: Time,
    /// While we cannot use it, for a cause of our own.
    pub shunned_until: Time,
    pub unlisted_since: Option<Time>,
    pub fenced: bool,
    pub agreement: Agreement,
    /// When it first ended a connection since its last answer.
    pub hung_up: Option<Time>,
    pub last_answer: Time,
    unbroken_since: Time,
    lag: Option<Lag>,
    unready: BTreeMap<Place, Successor>,
}

/// With that version of the view.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Agreement {
    Unknown,
    Confirms(u64),
    Disputes(u64),
}

struct Lag {
    first_seen: Time,
    told: Option<Time>,
}

struct Successor {
    epoch: Option<i32>,
    named: Time,
    refused: Option<Time>,
}

impl Peer {
    pub fn new(id: BrokerId, address: HostPort) -> Self {
        Self {
            id,
            address,
            reach: None,
            last_asked: Time::LONG_AGO,
            shunned_until: Time::LONG_AGO,
            unlisted_since: None,
            fenced: false,
            agreement: Agreement::Unknown,
            hung_up: None,
            last_answer: Time::LONG_AGO,
            unbroken_since: Time::NEVER,
            lag: None,
            unready: BTreeMap::new(),
        }
    }

    pub fn is_away(&self) -> bool {
        matches!(self.reach, Some(Reach::Silent | Reach::Unreachable))
    }

    pub fn is_in_trouble(&self) -> bool {
        self.unlisted_since.is_none() && (self.is_away() || self.lag.is_some() || !self.unready.is_empty())
    }

    pub fn has_answered_all_along(&self, since: Time, now: Time) -> bool {
        !self.is_away() && self.unbroken_since <= since && now.since(self.last_answer) <= UNBROKEN_WITHIN / 2
    }

    /// Returns whether it had been away.
    pub fn answered(&mut self, now: Time, notes: &mut Notes) -> bool {
        if self.is_away() || now.since(self.last_answer) > UNBROKEN_WITHIN {
            self.unbroken_since = now;
        }
        (self.last_answer, self.hung_up) = (now, None);
        let was_away = self.is_away();
        self.reached(Reach::Answering, now, now, notes);
        was_away
    }

    /// Returns whether that is news.
    pub fn reached(&mut self, state: Reach, since: Time, now: Time, notes: &mut Notes) -> bool {
        // A broker that is starting accepts connections before it answers.
        if self.reach == Some(state) || (self.reach, state) == (Some(Reach::Unreachable), Reach::Silent) {
            return false;
        }
        if state == Reach::Unreachable {
            self.agreement = Agreement::Unknown;
        }
        if state != Reach::Answering {
            self.caught_up(notes);
        }
        self.reach = Some(state);
        notes.saw(Sighting::Reach { broker: self.id, state, for_ms: millis(now.since(since)) });
        true
    }

    /// Its answer lacks what another broker gave at `known_since`.
    pub fn lags(&mut self, known_since: Time, now: Time, notes: &mut Notes) {
        let lag = self.lag.get_or_insert(Lag { first_seen: now, told: None });
        if now.since(lag.first_seen) >= LAGS_AFTER && lag.told.is_none_or(|told| now.since(told) >= TELL_LAG_EVERY) {
            lag.told = Some(now);
            notes.saw(Sighting::Lag { broker: self.id, behind_ms: Some(millis(now.since(known_since))) });
        }
    }

    pub fn caught_up(&mut self, notes: &mut Notes) {
        if self.lag.take().is_some_and(|lag| lag.told.is_some()) {
            notes.saw(Sighting::Lag { broker: self.id, behind_ms: None });
        }
    }

    pub fn elected(&mut self, place: Place, epoch: Option<i32>, now: Time) {
        self.unready.insert(place, Successor { epoch, named: now, refused: None });
    }

    pub fn has_unready(&self) -> bool {
        !self.unready.is_empty()
    }

    pub fn keep_unready(&mut self, now: Time, still_leads: impl Fn(&Place) -> bool) {
        self.unready.retain(|place, successor| now.since(successor.named) < GIVE_UP_ON_READINESS && still_leads(place));
    }

    pub fn unready(&self) -> Vec<(Place, Option<i32>)> {
        self.unready
            .iter()
            .take(MAX_ASKED_IF_READY)
            .map(|(place, successor)| (place.clone(), successor.epoch))
            .collect()
    }

    /// Returns an error that says nothing of readiness, if there was one.
    pub fn readiness(
        &mut self,
        answers: Vec<(Place, ErrorCode)>,
        asked: Time,
        now: Time,
        notes: &mut Notes,
    ) -> Option<ErrorCode> {
        let (mut ready, mut other) = (BTreeMap::<(Name, Time, Option<Time>), Vec<i32>>::new(), None);
        for (place, error) in answers {
            if error.is_leadership() && error != ErrorCode::FENCED_LEADER_EPOCH {
                self.unready.entry(place).and_modify(|successor| successor.refused = Some(asked));
            } else if let Some(Successor { named, refused, .. }) = self.unready.remove(&place) {
                // A fenced epoch means that it leads under a later one.
                if error.is_error() && error != ErrorCode::FENCED_LEADER_EPOCH {
                    other = Some(error);
                } else {
                    ready.entry((place.0, named, refused)).or_default().push(place.1);
                }
            }
        }
        for ((topic, named, refused), partitions) in ready {
            let (named_ms, refused_ms) = (millis(now.since(named)), refused.map(|at| millis(now.since(at))));
            notes.saw(Sighting::Ready { broker: self.id, topic, partitions, named_ms, refused_ms });
        }
        other
    }
}
