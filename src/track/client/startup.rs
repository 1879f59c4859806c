//! Waits before the first request for records: for a login or a handshake, and for a topic's Metadata.

use super::Client;
use super::connection::{InFlight, Purpose};
use crate::event::{Cause, Role};
use crate::track::resource::Resource;
use crate::track::shared::Context;
use crate::track::stall::{Attempt, Input, Key, Refusal, Sent, State};
use crate::track::topics::TopicKey;
use crate::wire::{Api, Call, Payload, Response};

/// Of the topics that one request names.
const MAX_TOPIC_WAITS: usize = 100;

impl Client {
    /// The role of a wait that does not tell by itself.
    pub(super) fn likely_role(&self) -> Role {
        let [produces, fetches] = self.roles.each_ref().map(|role| role.is_used());
        if !produces && (fetches || self.coordinators.any_group()) { Role::Fetch } else { Role::Produce }
    }

    /// The key of a wait that is open, whichever role it began in, or else of a new one.
    fn wait_key(&self, resource: Resource) -> Key {
        let open = [Role::Produce, Role::Fetch]
            .map(|role| Key::new(role, resource))
            .into_iter()
            .find(|key| self.stalls.is_open(*key));
        open.unwrap_or_else(|| Key::new(self.likely_role(), resource))
    }

    /// What waits on a handshake or a Metadata request that gets no answer. A client that is under way
    /// also dials brokers that it does not need, so for it only a new topic does, or a coordinator that it was sent to.
    pub(super) fn held_up_by(&self, flight: &InFlight, cx: &mut Context<'_>) -> Vec<Key> {
        let under_way = self.roles.iter().any(|role| role.is_used()) || self.coordinators.any_served();
        let mut is_new =
            |topic: &&TopicKey| self.awaits(**topic) && !(under_way && cx.cluster().has_partitions_of(**topic));
        let mut resources: Vec<_> = flight
            .topics
            .iter()
            .filter(|topic| is_new(topic))
            .take(MAX_TOPIC_WAITS)
            .map(|topic| Resource::Topic(*topic))
            .collect();
        if resources.is_empty() && !under_way {
            resources.push(Resource::Broker(flight.sent.endpoint));
        }
        let coordinated =
            (flight.purpose == Purpose::Handshake).then(|| self.coordinators.awaited_at(flight.sent.endpoint));
        resources.into_iter().map(|resource| self.wait_key(resource)).chain(coordinated.into_iter().flatten()).collect()
    }

    /// A consumer that is reading goes on without a topic that it cannot find.
    fn awaits(&self, topic: TopicKey) -> bool {
        let [produces, fetches] = self.roles.each_ref().map(|role| role.is_used());
        topic != TopicKey::OTHER && !self.refreshed.contains_key(&topic) && (produces || !fetches)
    }

    pub(super) fn handshake_answered(
        &mut self,
        api: Api,
        flight: &InFlight,
        response: &Response,
        cx: &mut Context<'_>,
    ) {
        let now = cx.now;
        cx.cluster().brokers.greeted(flight.sent.endpoint, now);
        // Being refused a too-new ApiVersions is how versions are negotiated.
        if api != Api::API_VERSIONS && response.error.is_error() {
            let (key, attempt) = (self.wait_key(Resource::Broker(flight.sent.endpoint)), flight.call());
            let refusal = Refusal {
                attempt,
                error: Some(response.error),
                hint: None,
                cause: Some(Cause::Refused),
                routine: false,
            };
            self.tried_again(key, attempt, cx);
            self.feed(key, attempt.payload, Input::Refused(refusal), cx);
        }
    }

    /// A request other than a handshake was answered. A login may take several steps, so only that
    /// shows that one has worked. A client that was not being answered at all is content with any broker.
    pub(super) fn got_through(&mut self, sent: Sent, cx: &mut Context<'_>) {
        let over = self.select(|key, state| match (key.resource, state.open()) {
            (Resource::Broker(endpoint), Some(stall)) => endpoint == sent.endpoint || stall.error.is_none(),
            _ => false,
        });
        for (key, _) in over {
            let attempt = Attempt { sent, payload: Payload::Call(Call::Plain) };
            let own_answer = self
                .stalls
                .of(key)
                .any(|(_, state)| state.open().is_some_and(|stall| stall.first_request == sent.number));
            self.tried_again(key, attempt, cx);
            self.call_succeeded(key, attempt, if own_answer { cx.now } else { sent.at }, cx);
        }
    }

    pub(super) fn topics_answered(
        &mut self,
        flight: &InFlight,
        response: &Response,
        topics: &[TopicKey],
        cx: &mut Context<'_>,
    ) {
        if flight.topics.is_empty() {
            return;
        }
        let (attempt, mut room) = (flight.call(), MAX_TOPIC_WAITS);
        for (entry, topic) in response.topics.iter().zip(topics) {
            let is_missing = entry.error.means_no_such_topic_yet() && room > 0 && self.awaits(*topic);
            if !is_missing && !self.stalls.any_wait() {
                continue;
            }
            let key = self.wait_key(Resource::Topic(*topic));
            self.tried_again(key, attempt, cx);
            if is_missing {
                room -= 1;
                // A topic that is made on first use is missing for a moment.
                let refusal = Refusal {
                    attempt,
                    error: Some(entry.error),
                    hint: None,
                    cause: Some(Cause::NoLeader),
                    routine: true,
                };
                self.feed(key, attempt.payload, Input::Refused(refusal), cx);
            } else if entry.error.is_error() {
                self.feed_each(key, |_, _| true, Input::Gone, cx);
            } else if self.stalls.is_open(key) {
                self.call_succeeded(key, attempt, cx.now, cx);
            }
        }
    }

    /// These waits learn of a request only from its answer.
    pub(super) fn tried_again(&mut self, key: Key, attempt: Attempt, cx: &mut Context<'_>) {
        let is_newer = |state: &State| state.open().is_some_and(|stall| attempt.sent.number > stall.newest_request);
        self.feed_each(key, |_, state| is_newer(state), Input::Sent { attempt, ahead: None }, cx);
    }
}
