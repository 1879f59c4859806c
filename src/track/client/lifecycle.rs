//! Feeds inputs to a client's stalls, and acts on what the machine makes of them.

use itertools::Itertools;
use smallvec::SmallVec;

use super::Client;
use crate::event::{Body, Cause, SignKind};
use crate::track::resource::Resource;
use crate::track::shared::Context;
use crate::track::stall::{Attempt, Facts, Input, Key, Output, Refusal, StallId, State};
use crate::track::topics::PartitionKey;
use crate::wire::{Answer, BrokerId, Payload};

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

    /// A partition's entry in a response has an error.
    pub(super) fn refused(&mut self, key: Key, attempt: Attempt, answer: &Answer, cx: &mut Context<'_>) {
        let (error, routine) = (answer.error, answer.error.awaits_transaction());
        let causes = [
            (error.is_leadership(), Cause::LeadershipError),
            (error.is_replication(), Cause::Slow),
            (routine || error.is_coordinator(), Cause::Coordinator),
        ];
        let cause = causes.into_iter().find_map(|(applies, cause)| applies.then_some(cause));
        self.feed(
            key,
            attempt.payload,
            Input::Refused(Refusal { attempt, error: Some(error), hint: answer.leader, cause, routine }),
            cx,
        );
    }

    /// Feeds each of the key's stalls that is `chosen`.
    pub(super) fn feed_each(
        &mut self,
        key: Key,
        chosen: impl Fn(StallId, &State) -> bool,
        input: Input<'_>,
        cx: &mut Context<'_>,
    ) {
        let ids: SmallVec<[StallId; 2]> =
            self.stalls.of(key).filter(|(id, state)| chosen(*id, state)).map(|(id, _)| id).collect();
        for id in ids {
            self.step(key, Some(id), input, cx);
        }
    }

    pub(super) fn feed_all(&mut self, chosen: impl Fn(Key, &State) -> bool, input: Input<'_>, cx: &mut Context<'_>) {
        for (key, id) in self.select(chosen) {
            self.step(key, Some(id), input, cx);
        }
    }

    /// Oldest first.
    pub(super) fn select(&self, chosen: impl Fn(Key, &State) -> bool) -> Vec<(Key, StallId)> {
        let chosen = self.stalls.iter().filter(|(key, _, state)| chosen(*key, state));
        chosen.map(|(key, id, _)| (key, id)).sorted_unstable_by_key(|(_, id)| *id).collect()
    }

    pub(super) fn step(&mut self, key: Key, id: Option<StallId>, input: Input<'_>, cx: &mut Context<'_>) -> Effect {
        cx.steps += 1;
        if let Input::Refused(refusal) = &input {
            self.note_refusal(key, refusal, cx);
        }
        let (shared, now, role) = (cx.shared, cx.now, &self.roles[key.role as usize]);
        let facts = Facts {
            now,
            key,
            new_id: self.stalls.next_id(shared),
            shared,
            cluster: cx.cluster(),
            client: &self.name,
            baseline: &self.baseline,
            name: self.coordinators.name(key.resource),
            retries_in_order: self.library.retries_in_order(),
            usage: key.resource.partition().and_then(|partition| role.uses.get(&partition)).copied(),
            shared_id: role.is_shared(now),
            refreshed: key.resource.topic().and_then(|topic| self.refreshed.get(&topic)).copied(),
            first_seen: self.first_seen,
            last_seen: self.last_seen,
            last_trouble: self.last_trouble,
            last_tick: self.last_tick,
        };
        let (new_id, mut effect) = (facts.new_id, Effect::default());
        let stall_id = id.unwrap_or(new_id);
        let mut has_ended = false;
        for output in self.stalls.step(id, input, &facts) {
            match output {
                Output::Trouble => self.last_trouble = now,
                Output::Ended(ended) => self.role(key.role).figures.count(ended),
                Output::Retried => effect.retried = true,
                Output::Recovered => effect.recovered = true,
                Output::Hole(hole) => {
                    key.resource.partition().into_iter().for_each(|key| self.losses.note_hole(key, &hole, now))
                }
                Output::Restamps => self.baseline.restamps = true,
                Output::AwaitedTransaction(wait) => self.baseline.record_transaction_wait(wait),
                Output::Settled { at, before } => {
                    let usage = key
                        .resource
                        .partition()
                        .and_then(|partition| self.roles[key.role as usize].uses.get_mut(&partition));
                    usage.into_iter().for_each(|usage| usage.settle(before, at));
                }
                Output::Sign(kind, broker, detail) => self.sign(kind, broker, key.resource.partition(), detail, cx),
                Output::Report(report) => {
                    self.role(key.role).add(&report);
                    has_ended = true;
                    cx.stamp().emit_at(report.end, Body::Stall(Box::new(report.event)));
                }
            }
        }
        if matches!(key.resource, Resource::Group(_) | Resource::Transaction(_) | Resource::Broker(_)) {
            let current = [stall_id, new_id].into_iter().find_map(|id| Some((id, self.stalls.state(key, id)?)));
            let lasting = current.filter(|(_, state)| !has_ended && state.felt().is_some()).map(|(id, _)| id);
            self.role(key.role).note_wait(stall_id, lasting);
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
        key: Option<PartitionKey>,
        detail: String,
        cx: &Context<'_>,
    ) {
        cx.stamp().sign(kind, Some(&self.name), broker, |sign| {
            (sign.topic, sign.partition, sign.detail) =
                (key.map(|key| cx.shared.topics.name(key.topic)), key.map(|key| key.partition), detail);
        });
    }
}
