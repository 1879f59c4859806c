//! One client's stalls that are not yet reported: their states, their room in the budgets, what the
//! log has been told of them, and when each is due.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::facts::{Facts, Key};
use super::input::{Input, Output, Outputs, Traffic};
use super::machine;
use super::record::Excuse;
use super::state::State;
use crate::event::{Body, OpenState, Role, StallDismissed, StallOpened};
use crate::track::Time;
use crate::track::budget::Budget;
use crate::track::shared::Shared;
use crate::track::topics::PartitionKey;
use crate::wire::Payload;

/// A stall still open after this long is written to the log, so that it outlives a kill.
const ANNOUNCE_AFTER: Duration = Duration::from_secs(1);
/// One whose steps go on is written again. A client writes about this many such events in `ANNOUNCE_AFTER`.
const ANNOUNCED_AGAIN_AT_ONCE: usize = 50;

pub type StallId = u64;

#[derive(Clone, Copy, PartialEq)]
enum Announced {
    As {
        state: OpenState,
        steps_taken: u32,
        at: Time,
    },
    /// The event may have been lost.
    InDoubt,
}

struct Entry {
    state: State,
    announced: Option<Announced>,
    due: Time,
}

#[derive(Default)]
pub struct StallTable {
    /// More than one is open for a key only where producer ids tell processes apart.
    entries: BTreeMap<(Key, StallId), Entry>,
    /// The stalls of one request are stepped in a row, so the next most likely shares this one's fate.
    last_stepped: Option<(Key, StallId)>,
    /// None is due sooner. Those that share a fate are due together, so an index of the times would save little.
    first_due: Time,
    /// By role: how many there are, and how many of those people see.
    held: [usize; 2],
    shown: [usize; 2],
    /// How many are on something other than a partition.
    waits: usize,
    next_id: Option<StallId>,
    /// The cluster view's version and the traffic that the deadlines were set under.
    premises: (u64, Vec<u64>, bool, [bool; 2]),
    /// The oldest request whose answer a stall is waiting for.
    awaited: Option<u64>,
}

impl StallTable {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn any(&self, role: Role) -> bool {
        self.held[role as usize] > 0
    }

    pub fn any_wait(&self) -> bool {
        self.waits > 0
    }

    pub fn state(&self, key: Key, id: StallId) -> Option<&State> {
        self.entries.get(&(key, id)).map(|entry| &entry.state)
    }

    pub fn any_shown(&self, role: Role) -> bool {
        self.shown[role as usize] > 0
    }

    pub fn any_confirmed(&self) -> bool {
        self.iter().any(|(.., state)| matches!(state, State::Stalled(_)))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, StallId, &State)> {
        self.entries.iter().map(|((key, id), entry)| (*key, *id, &entry.state))
    }

    /// Oldest first.
    pub fn of(&self, key: Key) -> impl Iterator<Item = (StallId, &State)> {
        let its_own = self.entries.range((key, 0)..).take_while(move |((other, _), _)| *other == key);
        its_own.map(|((_, id), entry)| (*id, &entry.state))
    }

    pub fn is_open(&self, key: Key) -> bool {
        self.any(key.role) && self.of(key).any(|(_, state)| state.open().is_some())
    }

    /// The open stall that `payload` belongs to. A producer can change its id in mid-stall, so a
    /// repeated batch belongs whatever id it has.
    pub fn find(&self, key: Key, payload: Payload) -> Option<StallId> {
        let producer = if let Payload::Batch(batch) = &payload { batch.producer() } else { None };
        let open = || self.of(key).filter_map(|(_, state)| state.open());
        let own = open().find(|stall| stall.payload.is_some() && stall.producer() == producer);
        own.or_else(|| open().find(|stall| stall.payload.is_none() || stall.is_repeated_by(payload)))
            .map(|stall| stall.id)
    }

    pub fn next_id(&mut self, shared: &Shared) -> StallId {
        *self.next_id.get_or_insert_with(|| shared.next_stall_id.fetch_add(1, Relaxed))
    }

    /// Runs the machine on one stall, or on `State::Idle` if `id` is `None`.
    pub fn step(&mut self, id: Option<StallId>, input: Input<'_>, facts: &Facts<'_>) -> Outputs {
        let (stamp, budgets) = (facts.shared.stamp(facts.now), &facts.shared.stall_budgets);
        let key = facts.key;
        let (state, mut announced) = match id.and_then(|id| self.entries.get_mut(&(key, id))) {
            Some(entry) => {
                self.shown[key.role as usize] -= usize::from(entry.state.shown().is_some());
                entry.state.budget().into_iter().for_each(|budget| budgets[budget].release(1));
                (std::mem::replace(&mut entry.state, State::Idle), entry.announced)
            }
            None => (State::Idle, None),
        };
        let (mut state, outputs) = machine::step(state, input, facts);
        let reported = outputs.iter().any(|output| matches!(output, Output::Report(_)));
        if reported || state.id() == Some(facts.new_id) {
            self.next_id = None;
        }
        let has_room = |budget: &Budget| if state.id() == id { budget.reclaim(stamp) } else { budget.claim(stamp) };
        if state.budget().is_some_and(|budget| !has_room(&budgets[budget])) {
            state = State::Idle;
        }
        if let Some(stall_id) = id.filter(|id| state.id() != Some(*id)) {
            self.take(key, stall_id);
            if announced.take().is_some() && !reported {
                stamp.emit(Body::StallDismissed(StallDismissed { stall_id }));
            }
        }
        let Some(id) = state.id() else { return outputs };
        if let Some(before) = self.last_stepped.replace((key, id)).and_then(|last| self.entries.get(&last)) {
            state = state.shared_with(&before.state);
        }
        let mut entry = Entry { state, announced, due: facts.now };
        match (input, entry.state.open()) {
            (Input::Timer(_), Some(stall)) if facts.now.since(stall.start) < ANNOUNCE_AFTER => {
                entry.due = machine::deadline(&entry.state, facts).min(stall.start + ANNOUNCE_AFTER)
            }
            (Input::Timer(_) | Input::Shutdown, _) => {
                entry.due = machine::deadline(&entry.state, facts);
                entry.announce(ANNOUNCE_AFTER * (1 + self.entries.len() / ANNOUNCED_AGAIN_AT_ONCE) as u32, facts);
            }
            _ => {}
        }
        self.insert(key, id, entry);
        outputs
    }

    /// The stalls that a tick must visit: those that are due, or all if what their deadlines rested on
    /// has changed. The first list has the open ones, and each has the oldest first.
    pub fn due(&mut self, traffic: &Traffic, cluster_version: u64, now: Time) -> [Vec<(Key, StallId)>; 2] {
        let premises =
            (cluster_version, traffic.hung.iter().map(|sent| sent.number).collect(), traffic.in_group, traffic.waiting);
        let answered = self.awaited.is_some_and(|awaited| traffic.oldest_out.is_none_or(|oldest| oldest > awaited));
        let mut due = [Vec::new(), Vec::new()];
        let are_all_due = answered || premises != self.premises;
        if are_all_due {
            (self.premises, self.awaited) = (premises, None);
        } else if now < self.first_due {
            return due;
        }
        self.first_due = Time::NEVER;
        for (stall, entry) in &self.entries {
            if are_all_due || entry.due <= now {
                due[usize::from(entry.state.open().is_none())].push(*stall);
            } else {
                self.first_due = self.first_due.min(entry.due);
            }
        }
        due.iter_mut().for_each(|stalls| stalls.sort_unstable_by_key(|(_, id)| *id));
        due
    }

    /// The stalls that the log has been told are open.
    pub fn announced(&self) -> impl Iterator<Item = StallId> {
        self.entries.iter().filter(|(_, entry)| entry.announced.is_some()).map(|((_, id), _)| *id)
    }

    /// Has the next tick tell the log of each again.
    pub fn announce_again(&mut self, now: Time) {
        for entry in self.entries.values_mut().filter(|entry| entry.announced.is_some()) {
            (entry.announced, entry.due) = (Some(Announced::InDoubt), now);
        }
        self.first_due = self.first_due.min(now);
    }

    /// Forgets every stall without reporting it. Returns the ids of those that the log shows as open.
    pub fn clear(&mut self, shared: &Shared) -> Vec<StallId> {
        let announced = self.announced().collect();
        self.iter().filter_map(|(.., state)| state.budget()).for_each(|budget| shared.stall_budgets[budget].release(1));
        *self = Self { next_id: self.next_id, ..Self::default() };
        announced
    }

    /// Moves each stall whose partition has a new key.
    pub fn rename(&mut self, renamed: impl Fn(&PartitionKey) -> Option<PartitionKey>) {
        let moved: Vec<_> =
            self.iter().filter_map(|(key, id, _)| Some((key, id, renamed(&key.resource.partition()?)?))).collect();
        for (key, id, partition) in moved {
            let Some(Entry { state, announced, due }) = self.take(key, id) else { continue };
            let state = state.noting(|stall| stall.key = Some(partition));
            self.insert(Key::new(key.role, partition), id, Entry { state, announced, due });
        }
    }

    /// An entry that is there has been left `Idle` by a step.
    fn insert(&mut self, key: Key, id: StallId, entry: Entry) {
        self.first_due = self.first_due.min(entry.due);
        self.shown[key.role as usize] += usize::from(entry.state.shown().is_some());
        if let Some(stall) = entry.state.open().filter(|stall| stall.excuse == Excuse::AwaitsAnswer) {
            self.awaited = Some(self.awaited.map_or(stall.newest_request, |oldest| oldest.min(stall.newest_request)));
        }
        if self.entries.insert((key, id), entry).is_none() {
            self.held[key.role as usize] += 1;
            self.waits += usize::from(key.is_wait());
        }
    }

    /// The entry keeps its claim on the budget.
    fn take(&mut self, key: Key, id: StallId) -> Option<Entry> {
        let entry = self.entries.remove(&(key, id))?;
        self.held[key.role as usize] -= 1;
        self.waits -= usize::from(key.is_wait());
        self.shown[key.role as usize] -= usize::from(entry.state.shown().is_some());
        Some(entry)
    }
}

impl Entry {
    /// Writes to the log whatever has changed about an open stall. New steps wait until `spacing` after the last time.
    fn announce(&mut self, spacing: Duration, facts: &Facts<'_>) {
        let (Some(stall), stamp) = (self.state.open(), facts.shared.stamp(facts.now)) else { return };
        match (self.state.shown(), self.announced) {
            (None, None) => {}
            (None, Some(_)) => {
                self.announced = None;
                stamp.emit(Body::StallDismissed(StallDismissed { stall_id: stall.id }));
            }
            (Some(shown), Some(Announced::As { state, steps_taken, at }))
                if shown == state && (steps_taken == stall.history.steps_taken || facts.now < at + spacing) =>
            {
                self.due = if steps_taken == stall.history.steps_taken { self.due } else { self.due.min(at + spacing) };
            }
            (Some(state), _) => {
                self.announced = Some(Announced::As { state, steps_taken: stall.history.steps_taken, at: facts.now });
                stamp.emit(Body::StallOpened(Box::new(StallOpened {
                    head: stall.head(facts),
                    state,
                    evidence: stall.payload.map(|_| stall.evidence),
                    busy: self.state.felt().is_some(),
                    steps: stall.wire_steps(facts.cluster),
                })));
            }
        }
    }
}
