//! How often something has happened lately, and whether that amounts to a storm.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::event::Timestamp;
use crate::wire::BrokerId;

/// A storm must show in each of this many parts of its window.
const STORM_PARTS: usize = 5;

const HANDOVER: Duration = Duration::from_secs(10);
/// A restarted broker gets its leaders back within this time, as Kafka looks every five minutes.
const RETURNS_WITHIN: Duration = Duration::from_secs(600);

/// The broker that lost something, and the one that got it.
type Between = [Option<BrokerId>; 2];

/// Counts by the second.
#[derive(Default)]
pub struct Rate {
    seconds: VecDeque<(Timestamp, Between, u64)>,
    pub total: u64,
    /// When each broker last shut down in order, and how many it handed over and has yet to get back.
    restarts: BTreeMap<BrokerId, (Timestamp, u64)>,
}

impl Rate {
    pub fn add(&mut self, time: Timestamp, between: Between) {
        let owed = between[1]
            .and_then(|gainer| self.restarts.get_mut(&gainer))
            .filter(|(at, owed)| *owed > 0 && time.since(*at) < RETURNS_WITHIN);
        if let Some((_, owed)) = owed {
            return *owed -= 1;
        }
        self.total += 1;
        let mut this_second =
            self.seconds.iter_mut().rev().take_while(|(second, ..)| time.since(*second).as_secs() < 1);
        match this_second.find(|(_, other, _)| *other == between) {
            Some((.., count)) => *count += 1,
            None => self.seconds.push_back((time, between, 1)),
        }
    }

    /// What a broker hands over to restart, and then gets back, is no sign of instability.
    pub fn excuse_restart(&mut self, broker: Option<BrokerId>, at: Timestamp) {
        let (Some(id), before) = (broker, self.total) else { return };
        self.seconds.retain(|(time, [loser, _], count)| {
            let excused = *loser == broker && (at - HANDOVER..at + HANDOVER).contains(time);
            self.total -= if excused { *count } else { 0 };
            !excused
        });
        if self.total < before {
            self.restarts.retain(|_, (restarted, _)| at.since(*restarted) < RETURNS_WITHIN);
            let (restarted, owed) = self.restarts.entry(id).or_default();
            (*restarted, *owed) = (at, *owed + before - self.total);
        }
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
        self.seconds
            .iter()
            .filter_map(|(_, [broker, _], count)| Some(((*broker)?, count)))
            .for_each(|(broker, count)| *counts.entry(broker).or_default() += count);
        let (worst, most) = counts.iter().max_by_key(|(_, count)| **count)?;
        (counts.values().filter(|count| *count == most).count() == 1).then_some((*worst, *most))
    }
}
