//! The table of TCP connections, and its limits.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::flow::{Flow, Observer};
use super::segment::{Control, Segment};

const MAX_CONNECTIONS: usize = 50_000;
/// Of segments that wait for earlier ones, over all connections. A window is a few MiB at most.
const MAX_HELD_BYTES: usize = 16 << 20;
/// Stragglers and copies still come for a moment.
const KEPT_AFTER_CLOSING: Duration = Duration::from_secs(10);
/// Brokers close an idle connection after ten minutes.
const KEPT_IDLE: Duration = Duration::from_secs(900);
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

/// Both ends, the lower first.
type Key = (SocketAddr, SocketAddr);

pub struct Connections<O: Observer> {
    pub observer: O,
    /// Segments of connections for which there was no room.
    pub turned_away: u64,
    flows: HashMap<Key, Box<Flow<O>>>,
    /// Those that have ended, up to `MAX_CONNECTIONS`.
    past: HashSet<Key>,
    waiting: BTreeSet<Key>,
    held_bytes: usize,
    next_sweep: Duration,
}

fn key_of(segment: &Segment<'_>) -> Key {
    (segment.from.min(segment.to), segment.from.max(segment.to))
}

impl<O: Observer> Connections<O> {
    pub fn new(observer: O) -> Self {
        Self {
            observer,
            turned_away: 0,
            flows: HashMap::default(),
            past: HashSet::default(),
            waiting: BTreeSet::new(),
            held_bytes: 0,
            next_sweep: Duration::ZERO,
        }
    }

    #[cfg(any(test, feature = "fuzzing"))]
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn knows(&self, segment: &Segment<'_>) -> bool {
        self.flows.contains_key(&key_of(segment))
    }

    pub fn ever_knew(&self, segment: &Segment<'_>) -> bool {
        self.knows(segment) || self.past.contains(&key_of(segment))
    }

    /// When the segment was sent by its sender's clock, if that is known.
    pub fn time_of(&self, segment: &Segment<'_>) -> Option<Duration> {
        self.flows.get(&key_of(segment))?.time_of(segment)
    }

    /// Whether the segment shows that packets before it are missing.
    pub fn are_overtaken_by(&self, segment: &Segment<'_>) -> bool {
        self.flows.get(&key_of(segment)).is_some_and(|flow| flow.is_overtaken_by(segment))
    }

    pub fn take(&mut self, segment: &Segment<'_>, now: Duration) {
        let key = key_of(segment);
        match self.flows.get(&key).map(|flow| flow.is_replaced_by(segment)) {
            Some(false) => {}
            Some(true) => {
                if segment.control != Control::Syn {
                    self.work_on(key, |flow, observer| flow.lose_track(observer, now));
                }
                self.remove(key, now);
                self.insert(segment, now);
            }
            None if segment.control == Control::Reset => return,
            None => self.insert(segment, now),
        }
        self.work_on(key, |flow, observer| flow.take(segment, observer, now));
        while self.held_bytes > MAX_HELD_BYTES {
            let held = |key: &&Key| self.flows.get(*key).map(|flow| flow.held_bytes());
            let Some(&largest) = self.waiting.iter().max_by_key(held) else { break };
            self.work_on(largest, |flow, observer| flow.catch_up(observer, Duration::MAX));
        }
    }

    /// Call about ten times a second.
    pub fn tick(&mut self, now: Duration) {
        for key in self.waiting.clone() {
            self.work_on(key, |flow, observer| flow.catch_up(observer, now));
        }
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP_INTERVAL;
            let kept_for = |flow: &Flow<O>| if flow.is_over() { KEPT_AFTER_CLOSING } else { KEPT_IDLE };
            self.remove_all(now, |flow, _| now.saturating_sub(flow.last_packet) >= kept_for(flow));
        }
    }

    /// Says that anything may have been sent on any connection since the last packet.
    pub fn lose_track(&mut self, now: Duration) {
        for key in self.keys(|_, _| true) {
            self.work_on(key, |flow, observer| flow.lose_track(observer, now));
        }
    }

    /// Delivers all that is held, and leaves the connections open.
    pub fn flush(&mut self) {
        for key in self.waiting.clone() {
            self.work_on(key, |flow, observer| flow.catch_up(observer, Duration::MAX));
        }
    }

    pub fn end_all(&mut self, now: Duration) {
        self.remove_all(now, |_, _| true);
    }

    fn insert(&mut self, segment: &Segment<'_>, now: Duration) {
        // Once it is full of wanted ones, only a sweep makes room.
        if self.flows.len() >= MAX_CONNECTIONS && self.turned_away == 0 {
            self.remove_all(now, |flow, observer| flow.is_over() || !observer.is_wanted(&flow.conversation));
        }
        if self.flows.len() >= MAX_CONNECTIONS {
            self.turned_away += 1;
        } else {
            self.flows.insert(key_of(segment), Box::new(Flow::new(segment, &mut self.observer, now)));
        }
    }

    fn work_on(&mut self, key: Key, work: impl FnOnce(&mut Flow<O>, &mut O)) {
        let Some(flow) = self.flows.get_mut(&key) else { return };
        let held_before = flow.held_bytes();
        work(flow, &mut self.observer);
        self.held_bytes = self.held_bytes - held_before + flow.held_bytes();
        if flow.is_waiting() {
            self.waiting.insert(key);
        } else {
            self.waiting.remove(&key);
        }
    }

    /// In order, so that one capture always gives the same events.
    fn keys(&self, chosen: impl Fn(&Flow<O>, &O) -> bool) -> BTreeSet<Key> {
        self.flows.iter().filter(|(_, flow)| chosen(flow, &self.observer)).map(|(key, _)| *key).collect()
    }

    fn remove_all(&mut self, now: Duration, chosen: impl Fn(&Flow<O>, &O) -> bool) {
        self.keys(chosen).into_iter().for_each(|key| self.remove(key, now));
    }

    fn remove(&mut self, key: Key, now: Duration) {
        self.work_on(key, |flow, observer| flow.catch_up(observer, Duration::MAX));
        self.waiting.remove(&key);
        if self.past.len() >= MAX_CONNECTIONS {
            self.past.clear();
        }
        self.past.insert(key);
        self.flows.remove(&key).into_iter().for_each(|flow| self.observer.end(flow.conversation, now));
    }
}
