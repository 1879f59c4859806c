//! The cluster that the app is shown. Each real broker has three stand-ins, which share its partitions, so that a
//! request to one of them never has to be split among real brokers.

use crate::event::labels;

pub const STAND_INS_PER_BROKER: i32 = 3;

labels!(Fault { Move = "move", Restart = "restart", Crash = "crash", Hang = "hang", BlackHole = "black-hole", });

impl Fault {
    pub fn hides_attempts(self) -> bool {
        matches!(self, Self::Crash | Self::BlackHole)
    }
}

/// Its broker id, and how far above the bootstrap port it listens.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StandIn(pub i32);

impl StandIn {
    /// It is not listed, leads nothing and never fails.
    pub const BOOTSTRAP: Self = Self(0);

    /// The first of the stand-ins of the real broker with that index.
    pub fn first_of(index: usize) -> Self {
        Self(index as i32 * STAND_INS_PER_BROKER + 1)
    }

    pub fn real_index(self) -> Option<usize> {
        usize::try_from((self.0 - 1).div_euclid(STAND_INS_PER_BROKER)).ok()
    }

    /// The one of its three that is that many places on.
    pub fn after(self, places: i32) -> Self {
        let place = (self.0 - 1).rem_euclid(STAND_INS_PER_BROKER);
        Self(self.0 - place + (place + places.rem_euclid(STAND_INS_PER_BROKER)) % STAND_INS_PER_BROKER)
    }

    /// The one of its three that usually leads that partition. Coordinators go with partition 0.
    pub fn preferred_for(self, partition: i32) -> Self {
        self.after(1 - self.0).after(partition)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Up,
    /// Its connections are closed, and dials are refused.
    Gone,
    /// Its kernel accepts dials and bytes, and nothing answers.
    Frozen,
    /// Every packet is dropped, so dials hang.
    Dark,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lead {
    Victim,
    /// The successor leads, and its followers have yet to fetch from it.
    Unfollowed,
    Successor,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Scene {
    pub victim: Option<StandIn>,
    pub state: State,
    pub lead: Lead,
}

impl Scene {
    pub const CALM: Self = Self { victim: None, state: State::Up, lead: Lead::Victim };

    pub fn state_of(self, stand_in: StandIn) -> State {
        if self.victim == Some(stand_in) { self.state } else { State::Up }
    }

    /// `among` is any stand-in of the real leader.
    pub fn leader(self, among: StandIn, partition: i32) -> StandIn {
        let preferred = among.preferred_for(partition);
        if self.victim == Some(preferred) && self.lead != Lead::Victim { preferred.after(1) } else { preferred }
    }

    pub fn leads(self, stand_in: StandIn, partition: i32) -> bool {
        stand_in != StandIn::BOOTSTRAP && self.leader(stand_in, partition) == stand_in
    }

    pub fn is_fenced(self, stand_in: StandIn) -> bool {
        self.state_of(stand_in) != State::Up && self.lead == Lead::Successor
    }

    /// A dead broker is an in-sync replica until it is fenced, so no write anywhere is fully replicated.
    pub fn holds_writes(self, leader: StandIn) -> bool {
        let is_successor = self.victim.is_some_and(|victim| victim.after(1) == leader);
        (self.state != State::Up && self.lead == Lead::Victim) || (is_successor && self.lead == Lead::Unfollowed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leadership_stays_among_the_stand_ins_of_the_real_leader() {
        let leaders = |scene: Scene| [0, 1, 2, 3, i32::MAX, -1].map(|partition| scene.leader(StandIn(5), partition).0);
        assert_eq!(leaders(Scene::CALM), [4, 5, 6, 4, 5, 6]);
        let replaced = Scene { victim: Some(StandIn(6)), state: State::Dark, lead: Lead::Successor };
        assert_eq!(leaders(replaced), [4, 5, 4, 4, 5, 4]);
        assert_eq!([0, 1, 3, 4].map(|id| StandIn(id).real_index()), [None, Some(0), Some(0), Some(1)]);
    }
}
