//! Feeds inputs to a client's stalls, and acts on what the machine makes of them.

use super::Client;
use crate::event::{Body, SignKind};
use crate::track::shared::Context;
use crate::track::stall::{Facts, Input, Key, Output, StallId, State};
use crate::track::topics::PartitionKey;
use crate::wire::{BrokerId, Payload};

/// What one input meant for the request that it came from.
#[derive(Default, Clone, Copy)]
pub struct Effect {
    pub retried: bool,
    pub recovered: bool,
}

impl Client {
    /// Feeds the stall that `payload` belongs to, if there is one, or else `State::Idle`.
    pub(super) fn feed(&mut self, key: Key, payload: Payload, input: Input<'_>, cx: &mut Context<'_>) -> Effect {
        self.step(key, self.stalls.find(key, payload), input, cx)
    }

    /// Feeds each of the key's stalls that is `chosen`.
    pub(super) fn feed_each(
        &mut self,
        key: Key,
        chosen: impl Fn(StallId, &State) -> bool,
        input: Input<'_>,
        cx: &mut Context<'_>,
    ) {
        for id in self.stalls.of(key).filter(|(id, state)| chosen(*id, state)).map(|(id, _)| id).collect::<Vec<_>>() {
            self.step(key, Some(id), input, cx);
        }
    }

    pub(super) fn feed_all(&mut self, chosen: impl Fn(Key, &State) -> bool, input: Input<'_>, cx: &mut Context<'_>) {
        for (key, id) in self.select(chosen) {
            self.step(key, Some(id), input, cx);
        }
    }

    pub(super) fn select(&self, chosen: impl Fn(Key, &State) -> bool) -> Vec<(Key, StallId)> {
        self.stalls.iter().filter(|(key, _, state)| chosen(*key, state)).map(|(key, id, _)| (key, id)).collect()
    }

    pub(super) fn step(&mut self, key: Key, id: Option<StallId>, input: Input<'_>, cx: &mut Context<'_>) -> Effect {
        let (shared, now, role) = (cx.shared, cx.now, &self.roles[key.role as usize]);
        let facts = Facts {
            now,
            key,
            new_id: self.stalls.next_id(shared),
            shared,
            cluster: cx.cluster(),
            client: &self.name,
            baseline: &self.baseline,
            usage: role.uses.get(&key.resource).copied(),
            shared_id: role.is_shared(now),
            refreshed: self.refreshed.get(&key.resource.topic).copied(),
            first_seen: self.first_seen,
            last_seen: self.last_seen,
            last_trouble: self.last_trouble,
            last_tick: self.last_tick,
        };
        let (stall_id, mut effect) = (id.unwrap_or(facts.new_id), Effect::default());
        for output in self.stalls.step(id, input, &facts) {
            match output {
                Output::Trouble => self.last_trouble = now,
                Output::Retried => effect.retried = true,
                Output::Recovered => effect.recovered = true,
                Output::Restamps => self.baseline.restamps = true,
                Output::Settled { at, before } => {
                    self.role(key.role).uses.entry(key.resource).and_modify(|usage| usage.settle(before, at));
                }
                Output::Sign(kind, broker, detail) => self.sign(kind, broker, key.resource, detail, cx),
                // The blame of overlapping stalls depends on their order, so it is added in that of the events.
                Output::Report(report) => {
                    self.role(key.role).figures.add(&report);
                    cx.stamp().emit_at(report.end, Body::Stall(Box::new(report.event)));
                }
            }
        }
        // Only a partition's latest stall can have a backlog.
        let counting = |state: &State| matches!(state, State::CountingBacklog(_));
        if self.stalls.of(key).filter(|(_, state)| counting(state)).count() > 1 {
            self.feed_each(key, |id, state| id != stall_id && counting(state), Input::Shutdown, cx);
        }
        effect
    }

    pub(super) fn sign(
        &self,
        kind: SignKind,
        broker: Option<BrokerId>,
        key: PartitionKey,
        detail: String,
        cx: &Context<'_>,
    ) {
        cx.stamp().sign(kind, Some(&self.name), broker, |sign| {
            (sign.topic, sign.partition, sign.detail) =
                (Some(cx.shared.topics.name(key.topic)), Some(key.partition), detail);
        });
    }
}
