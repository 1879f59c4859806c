//! One client's stalls that are not yet reported: their states, their room in the budgets, what the
//! log has been told of them, and when each is due.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::HashMap;
use smallvec::SmallVec;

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
    key: Key,
    state: State,
    announced: Option<Announced>,
    due: Time,
}

#[derive(Default)]
pub struct StallTable {
    entries: BTreeMap<StallId, Entry>,
    /// More than one is open for a key only where producer ids tell processes apart.
    by_key: HashMap<Key, SmallVec<[StallId; 2]>>,
    deadlines: BTreeSet<(Time, StallId)>,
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

    pub fn state(&self, id: StallId) -> Option<&State> {
        self.entries.get(&id).map(|entry| &entry.state)
    }

    pub fn any_shown(&self, role: Role) -> bool {
        self.shown[role as usize] > 0
    }

    pub fn any_confirmed(&self) -> bool {
        self.iter().any(|(.., state)| matches!(state, State::Stalled(_)))
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (Key, StallId, &State)> {
        self.entries.iter().map(|(id, entry)| (entry.key, *id, &entry.state))
    }

    pub fn of(&self, key: Key) -> impl Iterator<Item = (StallId, &State)> {
        self.by_key.get(&key).into_iter().flatten().filter_map(|id| Some((*id, &self.entries.get(id)?.state)))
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
        let (key, state, mut announced) = match id.and_then(|id| self.entries.get_mut(&id)) {
            Some(entry) => {
                self.shown[entry.key.role as usize] -= usize::from(entry.state.shown().is_some());
                entry.state.budget().into_iter().for_each(|budget| budgets[budget].release(1));
                (entry.key, std::mem::replace(&mut entry.state, State::Idle), entry.announced)
            }
            None => (facts.key, State::Idle, None),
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
            self.take(stall_id);
            if announced.take().is_some() && !reported {
                stamp.emit(Body::StallDismissed(StallDismissed { stall_id }));
            }
        }
        let Some(id) = state.id() else { return outputs };
        // The stalls of one request have ids in a row, and are stepped in that order.
        if let Some((_, before)) = self.entries.range(..id).next_back() {
            state = state.shared_with(&before.state);
        }
        let mut entry = Entry { key, state, announced, due: facts.now };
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
        self.insert(id, entry);
        outputs
    }

    /// The stalls that a tick must visit: those that are due, or all if what their deadlines rested on
    /// has changed. The first list has the open ones.
    pub fn due(&mut self, traffic: &Traffic, cluster_version: u64, now: Time) -> [Vec<(Key, StallId)>; 2] {
        let premises =
            (cluster_version, traffic.hung.iter().map(|sent| sent.number).collect(), traffic.in_group, traffic.waiting);
        let answered = self.awaited.is_some_and(|awaited| traffic.oldest_out.is_none_or(|oldest| oldest > awaited));
        let mut ids: Vec<StallId> = if answered || premises != self.premises {
            (self.premises, self.awaited) = (premises, None);
            self.entries.keys().copied().collect()
        } else {
            self.deadlines.range(..=(now, StallId::MAX)).map(|(_, id)| *id).collect()
        };
        ids.sort_unstable();
        let entries = || ids.iter().filter_map(|id| Some((self.entries.get(id)?, *id)));
        [true, false].map(|open| {
            entries()
                .filter(|(entry, _)| entry.state.open().is_some() == open)
                .map(|(entry, id)| (entry.key, id))
                .collect()
        })
    }

    /// The stalls that the log has been told are open.
    pub fn announced(&self) -> impl Iterator<Item = StallId> {
        self.entries.iter().filter(|(_, entry)| entry.announced.is_some()).map(|(id, _)| *id)
    }

    /// Has the next tick tell the log of each again.
    pub fn announce_again(&mut self, now: Time) {
        for id in Vec::from_iter(self.announced()) {
            let Some(entry) = self.take(id) else { continue };
            self.insert(id, Entry { announced: entry.announced.map(|_| Announced::InDoubt), due: now, ..entry });
        }
    }

    /// Forgets every stall without reporting it. Returns the ids of those that the log shows as open.
    pub fn clear(&mut self, shared: &Shared) -> Vec<StallId> {
        let ids: Vec<StallId> = self.entries.keys().copied().collect();
        ids.into_iter().filter(|id| self.remove(*id, shared).is_some_and(|entry| entry.announced.is_some())).collect()
    }

    /// Moves each stall whose partition has a new key.
    pub fn rename(&mut self, renamed: impl Fn(&PartitionKey) -> Option<PartitionKey>) {
        let moved: Vec<_> =
            self.iter().filter_map(|(key, id, _)| Some((id, renamed(&key.resource.partition()?)?))).collect();
        for (id, partition) in moved {
            let Some(Entry { key, state, announced, due }) = self.take(id) else { continue };
            let state = state.noting(|stall| stall.key = Some(partition));
            self.insert(id, Entry { key: Key::new(key.role, partition), state, announced, due });
        }
    }

    /// An entry that is there has the same key, and has been left `Idle` by a step.
    fn insert(&mut self, id: StallId, entry: Entry) {
        let (key, due) = (entry.key, entry.due);
        self.shown[key.role as usize] += usize::from(entry.state.shown().is_some());
        if let Some(stall) = entry.state.open().filter(|stall| stall.excuse == Excuse::AwaitsAnswer) {
            self.awaited = Some(self.awaited.map_or(stall.newest_request, |oldest| oldest.min(stall.newest_request)));
        }
        if let Some(before) = self.entries.insert(id, entry) {
            self.deadlines.remove(&(before.due, id));
        } else {
            self.held[key.role as usize] += 1;
            self.waits += usize::from(key.is_wait());
            let ids = self.by_key.entry(key).or_default();
            ids.insert(ids.partition_point(|other| *other < id), id);
        }
        self.deadlines.insert((due, id));
    }

    fn remove(&mut self, id: StallId, shared: &Shared) -> Option<Entry> {
        let entry = self.take(id)?;
        entry.state.budget().into_iter().for_each(|budget| shared.stall_budgets[budget].release(1));
        Some(entry)
    }

    /// The entry keeps its claim on the budget.
    fn take(&mut self, id: StallId) -> Option<Entry> {
        let entry = self.entries.remove(&id)?;
        let role = entry.key.role as usize;
        self.held[role] -= 1;
        self.waits -= usize::from(entry.key.is_wait());
        self.shown[role] -= usize::from(entry.state.shown().is_some());
        self.deadlines.remove(&(entry.due, id));
        let ids = self.by_key.entry(entry.key).or_default();
        ids.retain(|other| *other != id);
        if ids.is_empty() {
            self.by_key.remove(&entry.key);
        }
        if self.entries.is_empty() {
            self.by_key.shrink_to(8);
        }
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
