//! How often something has happened lately, and whether that amounts to a storm.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::event::Timestamp;
use crate::wire::BrokerId;

/// A storm must show in each of this many parts of its window.
const STORM_PARTS: usize = 5;

const HANDOVER: Duration = Duration::from_secs(10);

/// Counts by the second, and by the broker that lost something.
#[derive(Default)]
pub struct Rate {
    seconds: VecDeque<(Timestamp, BrokerId, u64)>,
    pub total: u64,
}

impl Rate {
    pub fn add(&mut self, time: Timestamp, loser: BrokerId) {
        self.total += 1;
        let mut this_second =
            self.seconds.iter_mut().rev().take_while(|(second, ..)| time.since(*second).as_secs() < 1);
        match this_second.find(|(_, other, _)| *other == loser) {
            Some((.., count)) => *count += 1,
            None => self.seconds.push_back((time, loser, 1)),
        }
    }

    /// What a broker hands over to restart is no sign of instability.
    pub fn excuse_restart(&mut self, broker: Option<BrokerId>, at: Timestamp) {
        self.seconds.retain(|(time, loser, count)| {
            let excused = Some(*loser) == broker && (at - HANDOVER..at + HANDOVER).contains(time);
            self.total -= if excused { *count } else { 0 };
            !excused
        });
    }

    /// Whether it has stayed over `limit` a second for the whole window. Each part counts for at
    /// most twice its share, so that one mass move is not enough.
    pub fn is_storm(&mut self, now: Timestamp, window: Duration, limit: f64) -> bool {
        while let Some((.., count)) = self.seconds.front().filter(|(time, ..)| now.since(*time) >= window) {
            self.total -= count;
            self.seconds.pop_front();
        }
        let needed = limit * window.as_secs_f64();
        if self.total as f64 <= needed {
            return false;
        }
        let mut parts = [0.0; STORM_PARTS];
        for (time, _, count) in &self.seconds {
            parts[((now.since(*time).div_duration_f64(window) * STORM_PARTS as f64) as usize).min(STORM_PARTS - 1)] +=
                *count as f64;
        }
        parts.iter().all(|part| *part > 0.0)
            && parts.iter().map(|part| part.min(needed * 2.0 / STORM_PARTS as f64)).sum::<f64>() > needed
    }

    pub fn redate(&mut self, millis: i64) {
        self.seconds.iter_mut().for_each(|(time, ..)| time.redate(millis));
    }

    /// A tie names nobody.
    pub fn worst_broker(&self) -> Option<(BrokerId, u64)> {
        let mut counts = BTreeMap::<BrokerId, u64>::new();
        self.seconds.iter().for_each(|(_, broker, count)| *counts.entry(*broker).or_default() += count);
        let (worst, most) = counts.iter().max_by_key(|(_, count)| **count)?;
        (counts.values().filter(|count| *count == most).count() == 1).then_some((*worst, *most))
    }
}
