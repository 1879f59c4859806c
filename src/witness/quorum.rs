//! Whether the controllers have a leader. A broker passes the question on to that leader, so with none
//! there is no answer, and silence alone is weak evidence.

use std::time::Duration;

use super::notes::{Notes, millis};
use crate::event::Sighting;
use crate::track::Time;
use crate::wire::BrokerId;

const EVERY_IN_CALM: Duration = Duration::from_secs(6);
const EVERY_IN_TROUBLE: Duration = Duration::from_secs(1);
const EVERY_WHILE_LEADERLESS: Duration = Duration::from_secs(4);

/// What else is known while the question goes unanswered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Corroboration {
    /// Most voters are brokers that do not answer.
    MajorityAway,
    /// A broker that does not answer is still named as a leader.
    NoSuccessor,
    None,
}

impl Corroboration {
    fn proven_after(self) -> Duration {
        match self {
            Self::MajorityAway => Duration::from_secs(3),
            // A new controller takes 2 s to be elected, and then a default session timeout to fence.
            Self::NoSuccessor => Duration::from_millis(12_500),
            // A broker waits 30 s on a frozen controller, even if that has been replaced.
            Self::None => Duration::from_secs(40),
        }
    }
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum State {
    #[default]
    Unknown,
    Led(Option<BrokerId>),
    Leaderless,
}

#[derive(Default)]
pub struct QuorumWatch {
    state: State,
    voters: Vec<BrokerId>,
    /// When the first and the last of the unanswered questions were sent.
    unanswered: Option<(Time, Time)>,
    last_outcome: Option<Time>,
}

impl QuorumWatch {
    pub fn is_due(&self, alert: bool, now: Time) -> bool {
        let every = match (self.state, alert) {
            (State::Leaderless, _) => EVERY_WHILE_LEADERLESS,
            (_, true) => EVERY_IN_TROUBLE,
            (_, false) => EVERY_IN_CALM,
        };
        self.last_outcome.is_none_or(|last| now.since(last) >= every)
    }

    pub fn has_answered_since(&self, since: Time) -> bool {
        matches!(self.state, State::Led(Some(_))) && !self.is_in_doubt() && self.last_outcome >= Some(since)
    }

    pub fn is_in_doubt(&self) -> bool {
        self.unanswered.is_some()
    }

    pub fn answered(&mut self, leader: BrokerId, voters: Vec<BrokerId>, now: Time, notes: &mut Notes) {
        (self.voters, self.last_outcome) = (voters, Some(now));
        self.led_by(Some(leader), notes);
    }

    pub fn unanswered(&mut self, asked: Time, now: Time) {
        self.unanswered = Some((self.unanswered.map_or(asked, |(first, _)| first), asked));
        self.last_outcome = Some(now);
    }

    /// Only a quorum with a leader can change the cluster.
    pub fn cluster_changed(&mut self, notes: &mut Notes) {
        self.unanswered = None;
        if self.state == State::Leaderless {
            self.led_by(None, notes);
        }
    }

    /// The question cannot be asked.
    pub fn give_up(&mut self) {
        self.unanswered = None;
    }

    /// `last_answer` is of any broker: a witness that reaches nobody knows nothing of the quorum.
    /// Returns whether it has just been found to have no leader.
    pub fn judge(
        &mut self,
        away: &[BrokerId],
        any_still_leads: bool,
        last_answer: Time,
        now: Time,
        notes: &mut Notes,
    ) -> bool {
        // One that has never answered may be behind a front that drops the question.
        let (State::Led(_), Some((first, last))) = (self.state, self.unanswered) else { return false };
        let corroboration = match self.voters.iter().filter(|voter| away.contains(voter)).count() {
            count if count > 0 && 2 * count >= self.voters.len() => Corroboration::MajorityAway,
            _ if any_still_leads => Corroboration::NoSuccessor,
            _ => Corroboration::None,
        };
        let is_proven = first < last && last_answer > last && now.since(first) >= corroboration.proven_after();
        if is_proven {
            self.state = State::Leaderless;
            notes.saw(Sighting::Quorum { has_leader: false, leader: None, for_ms: millis(now.since(first)) });
        }
        is_proven
    }

    fn led_by(&mut self, leader: Option<BrokerId>, notes: &mut Notes) {
        self.unanswered = None;
        if std::mem::replace(&mut self.state, State::Led(leader)) != self.state {
            notes.saw(Sighting::Quorum { has_leader: true, leader, for_ms: 0 });
        }
    }
}
