//! The path between the app's host and the brokers, and one direction of a TCP connection over it.

use std::collections::VecDeque;

use fastrand::Rng;

use super::setup::MILLI;
use crate::scoring::script::Cut;
use crate::scoring::truth::SECOND;

/// Linux's bounds on its retransmission timer.
const LEAST_TIMEOUT: i64 = 200 * MILLI;
const LONGEST_TIMEOUT: i64 = 120 * SECOND;

pub struct Network {
    pub round_trip: i64,
    /// And since when.
    pub cut: Option<(Cut, i64)>,
    /// The broker whose name does not resolve.
    pub nameless: Option<i32>,
    pub random: Rng,
}

impl Network {
    /// Whether a packet gets through, of a connection to that broker that was opened then.
    pub fn passes(&mut self, broker: i32, opened: i64) -> bool {
        match self.cut {
            Some((Cut::Host(cut) | Cut::FromApps(cut), _)) => cut != broker,
            Some((Cut::Connections(cut), since)) => cut != broker || opened > since,
            Some((Cut::Loss, _)) => self.random.u8(..5) > 0,
            Some((Cut::Fetches(_) | Cut::FromCluster(_) | Cut::Resets(_), _)) | None => true,
        }
    }

    pub fn resets(&self, broker: i32) -> bool {
        matches!(self.cut, Some((Cut::Resets(cut), _)) if cut == broker)
    }
}

/// It delivers in order, and sends a lost segment again after a timeout that doubles.
pub struct Stream<T> {
    segments: VecDeque<(i64, T)>,
    /// How often the first has been lost.
    losses: u32,
}

impl<T> Default for Stream<T> {
    fn default() -> Self {
        Self { segments: VecDeque::new(), losses: 0 }
    }
}

impl<T> Stream<T> {
    pub fn send(&mut self, segment: T, arrives: i64) {
        self.segments.push_back((arrives, segment));
    }

    pub fn is_resending(&self) -> bool {
        self.losses > 0
    }

    pub fn receive(&mut self, now: i64, round_trip: i64, passes: impl FnOnce() -> bool) -> Option<T> {
        let (due, _) = self.segments.front_mut().filter(|(due, _)| *due <= now)?;
        if passes() {
            self.losses = 0;
            return self.segments.pop_front().map(|(_, segment)| segment);
        }
        *due = now + ((LEAST_TIMEOUT + round_trip) << self.losses.min(16)).min(LONGEST_TIMEOUT);
        self.losses += 1;
        None
    }
}
