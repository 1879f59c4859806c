//! How long something has kept happening, with no long break.

use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use crate::diagnose::tables::HashMap;
use crate::event::Timestamp;

const MAX_STREAKS: usize = 20_000;
const BROKEN_AFTER: Duration = Duration::from_secs(30);

/// The first and the last time of each, under a hash of what it is about.
#[derive(Default)]
pub struct Streaks(HashMap<u64, (Timestamp, Timestamp)>);

impl Streaks {
    /// Returns how long it has lasted.
    pub fn extend(&mut self, key: impl Hash, time: Timestamp) -> Duration {
        if self.0.len() >= MAX_STREAKS {
            self.0.retain(|_, (first, last)| time.since(*last) <= BROKEN_AFTER && last.since(*first) > BROKEN_AFTER);
        }
        let (first, last) = self.0.entry(hash(key)).or_insert((time, time));
        (*first, *last) = (if time.since(*last) > BROKEN_AFTER { time } else { *first }, time);
        time.since(*first)
    }

    pub fn end<K: Hash>(&mut self, key: impl FnOnce() -> K) {
        if !self.0.is_empty() {
            self.0.remove(&hash(key()));
        }
    }

    pub fn forget_broken(&mut self, now: Timestamp) {
        self.0.retain(|_, (_, last)| now.since(*last) <= BROKEN_AFTER);
        self.0.shrink_to(2 * self.0.len());
    }

    pub fn redate(&mut self, millis: i64) {
        self.0.values_mut().flat_map(|(first, last)| [first, last]).for_each(|time| time.redate(millis));
    }
}

fn hash(key: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(key)
}
