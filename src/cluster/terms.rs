//! Who led something, and when.

use smallvec::SmallVec;

use crate::wire::Leader;

/// Enough to look back over a stall in which the leader moved many times.
const MAX_TERMS: usize = 32;

/// A stretch in which every current answer said the same about the leader.
#[derive(Debug, Clone, Copy)]
pub struct LeaderTerm<T> {
    pub leader: Leader,
    pub first_seen: T,
    pub last_seen: T,
    /// Whether a leader change has been counted for it.
    pub counted: bool,
}

/// The latest terms, oldest first.
#[derive(Debug, Default)]
pub struct Terms<T>(SmallVec<[LeaderTerm<T>; 1]>);

impl<T: Copy> Terms<T> {
    pub fn leader(&self) -> Option<Leader> {
        self.last().map(|term| term.leader)
    }

    pub fn begin(&mut self, leader: Leader, at: T, counted: bool) {
        self.0.drain(..self.0.len().saturating_sub(MAX_TERMS - 1));
        self.0.reserve_exact(1);
        self.0.push(LeaderTerm { leader, first_seen: at, last_seen: at, counted });
    }

    /// Forgets the terms that had ended by then.
    pub fn forget_before(&mut self, horizon: T)
    where
        T: Ord,
    {
        self.forget_oldest(self.iter().skip(1).take_while(|next| next.first_seen <= horizon).count());
    }

    /// Keeps the present term, and if that has no leader, the last that had one.
    pub fn forget_history(&mut self) {
        self.forget_oldest(usize::MAX);
    }

    fn forget_oldest(&mut self, count: usize) {
        let last_led = self.iter().rposition(|term| term.leader.id.is_some());
        let count = count.min(last_led.unwrap_or(self.len().saturating_sub(1)));
        if count > 0 {
            self.0.drain(..count);
            self.0.shrink_to_fit();
        }
    }
}

impl<T> std::ops::Deref for Terms<T> {
    type Target = [LeaderTerm<T>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> std::ops::DerefMut for Terms<T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
