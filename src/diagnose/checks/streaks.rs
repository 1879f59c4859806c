//! How long something has kept happening, with no long break.

use std::hash::Hash;
use std::time::Duration;

use crate::diagnose::tables::HashMap;
use crate::event::Timestamp;

const MAX_STREAKS: usize = 20_000;
const BROKEN_AFTER: Duration = Duration::from_secs(30);

/// The first and the last time of each.
pub struct Streaks<K>(HashMap<K, (Timestamp, Timestamp)>);

impl<K> Default for Streaks<K> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Hash + Eq> Streaks<K> {
    /// Returns how long it has lasted.
    pub fn extend(&mut self, key: K, time: Timestamp) -> Duration {
        if self.0.len() >= MAX_STREAKS {
            self.0.retain(|_, (first, last)| time.since(*last) <= BROKEN_AFTER && last.since(*first) > BROKEN_AFTER);
        }
        let (first, last) = self.0.entry(key).or_insert((time, time));
        (*first, *last) = (if time.since(*last) > BROKEN_AFTER { time } else { *first }, time);
        time.since(*first)
    }

    pub fn end(&mut self, key: impl FnOnce() -> K) {
        if !self.0.is_empty() {
            self.0.remove(&key());
        }
    }

    pub fn redate(&mut self, millis: i64) {
        self.0.values_mut().flat_map(|(first, last)| [first, last]).for_each(|time| time.redate(millis));
    }
}
