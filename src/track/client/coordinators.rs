//! What requests to a group's or a transaction's coordinator mean for a client's waits.

use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::HashMap;

use super::Client;
use super::connection::{InFlight, Purpose, Ticket};
use crate::cluster::BrokerHistory;
use crate::event::{Bound, Cause, Name, Outcome, Role};
use crate::track::resource::Resource;
use crate::track::shared::{Context, Shared};
use crate::track::stall::{Attempt, Closer, Input, Key, Refusal, Sent, State, Success};
use crate::track::{EndpointId, Time};
use crate::wire::{Api, Call, Coordinator, Leader, Payload, Request, Response};

/// For each client. An app has one or two, and a tool that watches lag has one for every group.
const MAX_COORDINATED: usize = 1024;
const FORGOTTEN_AFTER: Duration = Duration::from_secs(600);
/// A client that was served this shortly before its coordinator went would have called again at once.
const BUSY_WITHIN: Duration = Duration::from_secs(1);
/// Several heartbeats, at any usual interval.
const MEMBERSHIP_LASTS: Duration = Duration::from_secs(30);
/// How long a SyncGroup may be held, if no JoinGroup has said. It is the Java client's default.
const USUAL_REBALANCE_TIMEOUT: Duration = Duration::from_secs(300);

/// A client's business with one group or transactional id.
struct Coordinated {
    name: Name,
    last_used: Time,
    /// Who last served it, and when.
    served: Option<(EndpointId, Time)>,
    /// Whom a lookup has named since then.
    named: Option<EndpointId>,
    member_epoch: Option<i32>,
    joining_since: Option<Time>,
    rebalance_timeout: Duration,
}

#[derive(Default)]
pub struct Coordinators {
    all: HashMap<Resource, Coordinated>,
    last_heartbeat: Option<Time>,
    newest_transaction: Option<Resource>,
}

impl Coordinators {
    pub fn name(&self, resource: Resource) -> Option<&Name> {
        self.all.get(&resource).map(|coordinated| &coordinated.name)
    }

    pub fn in_group(&self, now: Time) -> bool {
        self.last_heartbeat.is_some_and(|at| now.since(at) < MEMBERSHIP_LASTS)
    }

    pub fn any_group(&self) -> bool {
        self.all.keys().any(|resource| matches!(resource, Resource::Group(_)))
    }

    pub fn any_joining(&self) -> bool {
        self.all.values().any(|coordinated| coordinated.joining_since.is_some())
    }

    /// Since when it has been joining with no fetch, if it had been reading until then, or is new.
    pub fn kept_from_reading(&self, group: Resource, last_fetch: Time) -> Option<Time> {
        let since = self.all.get(&group)?.joining_since?;
        let wants_to_read = since.since(last_fetch) < MEMBERSHIP_LASTS || self.last_heartbeat.is_none();
        wants_to_read.then_some(since.max(last_fetch))
    }

    /// Those that the client has been sent to that broker for, and has not got through to.
    pub fn awaited_at(&self, endpoint: EndpointId) -> Vec<Key> {
        let mut awaited =
            Vec::from_iter(self.all.iter().filter(|(_, it)| it.named == Some(endpoint) && it.served.is_some()));
        awaited.sort_unstable_by_key(|(_, coordinated)| &coordinated.name);
        awaited.into_iter().map(|(resource, _)| key_of(*resource)).collect()
    }

    pub fn any_served(&self) -> bool {
        self.all.values().any(|coordinated| coordinated.served.is_some())
    }

    /// Forgets those unused at `now`, unless they are `awaited`.
    pub fn expire(&mut self, now: Time, awaited: impl Fn(Resource) -> bool, shared: &Shared) {
        let expired = self.all.extract_if(|resource, coordinated| {
            now.since(coordinated.last_used) > FORGOTTEN_AFTER && !awaited(*resource)
        });
        shared.use_budget.release(expired.count());
        self.newest_transaction.take_if(|newest| !self.all.contains_key(newest));
    }
}

fn key_of(resource: Resource) -> Key {
    Key::new(if matches!(resource, Resource::Group(_)) { Role::Fetch } else { Role::Produce }, resource)
}

impl Client {
    /// `None` if the request names no id, or there is no room to follow another.
    pub(super) fn coordinator_purpose(&mut self, request: &Request, cx: &Context<'_>) -> Option<(Role, Purpose)> {
        let hash = foldhash::quality::FixedState::default().hash_one(&request.coordinator_key);
        let only_produces = !self.roles[Role::Fetch as usize].is_used() && self.coordinators.last_heartbeat.is_none();
        let Coordinators { all, newest_transaction, .. } = &mut self.coordinators;
        let resource = match (request.coordinator?, *newest_transaction) {
            (Coordinator::Transaction, _) => Resource::Transaction(hash),
            // A producer looks a group up to commit its offsets, which is part of the transaction.
            (Coordinator::Group, Some(transaction)) if request.api == Api::FIND_COORDINATOR && only_produces => {
                transaction
            }
            (Coordinator::Group, _) => Resource::Group(hash),
        };
        if !all.contains_key(&resource) {
            if all.len() >= MAX_COORDINATED || !cx.shared.use_budget.claim(cx.stamp()) {
                return None;
            }
            let name = String::from_utf8_lossy(&request.coordinator_key).into();
            all.insert(
                resource,
                Coordinated {
                    name,
                    last_used: cx.now,
                    served: None,
                    named: None,
                    member_epoch: None,
                    joining_since: None,
                    rebalance_timeout: USUAL_REBALANCE_TIMEOUT,
                },
            );
        }
        all.get_mut(&resource)?.last_used = cx.now;
        if request.coordinator == Some(Coordinator::Transaction) && !request.coordinator_key.is_empty() {
            *newest_transaction = Some(resource);
        }
        let purpose = match request.api {
            Api::FIND_COORDINATOR => Purpose::FindCoordinator(resource),
            Api::JOIN_GROUP | Api::SYNC_GROUP => Purpose::Coordinator(resource, Call::Rebalance),
            _ => Purpose::Coordinator(resource, Call::Plain),
        };
        Some((key_of(resource).role, purpose))
    }

    /// `ahead` is the oldest request before it on its connection.
    pub(super) fn coordinator_called(
        &mut self,
        api: Api,
        flight: &mut InFlight,
        ahead: Option<u64>,
        cx: &mut Context<'_>,
    ) {
        let Some(resource) = flight.purpose.coordinated() else { return };
        let Some(coordinated) = self.coordinators.all.get_mut(&resource) else { return };
        match (api, coordinated.served) {
            (Api::JOIN_GROUP | Api::SYNC_GROUP, _) => {
                coordinated.rebalance_timeout =
                    Some(flight.max_wait).filter(|given| !given.is_zero()).unwrap_or(coordinated.rebalance_timeout);
                flight.max_wait = coordinated.rebalance_timeout;
                coordinated.joining_since.get_or_insert(flight.sent.at);
            }
            (Api::FIND_COORDINATOR, Some((endpoint, _))) if !self.stalls.is_open(key_of(resource)) => {
                self.check_reachable(resource, endpoint, flight.sent, cx)
            }
            _ => {}
        }
        if api == Api::LEAVE_GROUP {
            self.left_group(cx);
        }
        if matches!(api, Api::JOIN_GROUP | Api::LEAVE_GROUP) {
            self.rebalancing(cx);
        }
        let (key, attempt) = (key_of(resource), flight.call());
        let is_lookup_in_wait =
            api == Api::FIND_COORDINATOR && self.stalls.of(key).any(|(_, state)| matches!(state, State::Stalled(_)));
        if self.stalls.is_open(key) && !is_lookup_in_wait {
            self.feed(key, attempt.payload, Input::Sent { attempt, ahead }, cx);
        }
    }

    pub(super) fn coordinator_answered(
        &mut self,
        api: Api,
        flight: &InFlight,
        response: &Response,
        cx: &mut Context<'_>,
    ) {
        let Some(resource) = flight.purpose.coordinated() else { return };
        let Some(coordinated) = self.coordinators.all.get_mut(&resource) else { return };
        let (key, attempt, error) = (key_of(resource), flight.call(), response.error);
        if error.is_coordinator() || error.awaits_transaction() {
            // A cluster makes a coordinator's topic, and its block of producer ids, when first asked.
            let routine = error.awaits_transaction() || coordinated.served.is_none();
            let refusal = Refusal { attempt, error: Some(error), hint: None, cause: Some(Cause::Coordinator), routine };
            self.feed(key, attempt.payload, Input::Refused(refusal), cx);
            return;
        }
        if api == Api::FIND_COORDINATOR {
            return self.coordinator_found(key, attempt, response, cx);
        }
        // The group's coordinator takes a transaction's offsets.
        if api != Api::TXN_OFFSET_COMMIT {
            (coordinated.served, coordinated.named) = (Some((flight.sent.endpoint, cx.now)), None);
        }
        let has_joined = !error.is_error() && matches!(api, Api::SYNC_GROUP | Api::HEARTBEAT | Api::LEAVE_GROUP);
        let was_joining = coordinated.joining_since.take_if(|_| has_joined).is_some();
        let reassigned =
            response.member_epoch.is_some_and(|epoch| coordinated.member_epoch.replace(epoch) != Some(epoch));
        if !error.is_error() && (api == Api::HEARTBEAT || response.member_epoch.is_some()) {
            self.coordinators.last_heartbeat = Some(cx.now);
        }
        if was_joining {
            self.feed_each(key, |_, _| true, Input::Moved(Outcome::Recovered), cx);
        }
        // Under server-side assignment, a member leaves with a negative epoch.
        if reassigned && response.member_epoch < Some(0) {
            self.left_group(cx);
        }
        if reassigned {
            self.rebalancing(cx);
        }
        if self.stalls.is_open(key) {
            // The time for which it was held is the other members', not the coordinator's.
            let at = if attempt.payload == Payload::Call(Call::Rebalance) { flight.sent.at } else { cx.now };
            self.call_succeeded(key, attempt, at, cx);
        }
    }

    pub(super) fn call_succeeded(&mut self, key: Key, attempt: Attempt, recovered_at: Time, cx: &mut Context<'_>) {
        let success = Success {
            attempt,
            before: None,
            recovered_at,
            bound_if_untied: Bound::Exact,
            later_than: None,
            unread: None,
        };
        self.feed(key, attempt.payload, Input::Succeeded(success), cx);
    }

    /// A tool looks a coordinator up for requests that are not followed, such as DescribeGroups.
    pub(super) fn coordinator_served_otherwise(&mut self, Ticket { api, sent, .. }: Ticket, cx: &mut Context<'_>) {
        if api.newest_scanned().is_some() {
            return;
        }
        let served = self.coordinators.all.iter().filter(|(_, coordinated)| coordinated.named == Some(sent.endpoint));
        let attempt = Attempt { sent, payload: Payload::Call(Call::Plain) };
        for key in Vec::from_iter(served.map(|(resource, _)| key_of(*resource))) {
            self.tried_again(key, attempt, cx);
            self.call_succeeded(key, attempt, cx.now, cx);
        }
    }

    /// A rebalance is not what keeps a broker from answering that the cluster has given up on.
    pub(super) fn stop_excusing_rebalances(&mut self, cx: &mut Context<'_>) {
        let (now, brokers) = (cx.now, &cx.cluster().brokers);
        let is_gone = |endpoint| brokers.id_of(endpoint).is_some_and(|id| !brokers.is_usable(Some(id), now));
        for flight in self.connections.values_mut().filter_map(|connection| connection.in_flight.front_mut()) {
            if matches!(flight.purpose, Purpose::Coordinator(_, Call::Rebalance)) && is_gone(flight.sent.endpoint) {
                flight.max_wait = flight.max_wait.min(now.since(flight.sent.at));
                flight.own_wait = flight.own_wait.min(flight.max_wait);
            }
        }
    }

    /// A consumer that goes on taking records is not held up by its coordinator.
    pub(super) fn consumer_advanced(&mut self, cx: &mut Context<'_>) {
        self.feed_all(
            |key, state| matches!((key.resource, state), (Resource::Group(_), State::Stalled(_) | State::Overdue(_))),
            Input::Gone,
            cx,
        );
    }

    fn coordinator_found(&mut self, key: Key, attempt: Attempt, response: &Response, cx: &mut Context<'_>) {
        let named = response.brokers.first().map(|broker| broker.id);
        if self.stalls.of(key).any(|(_, state)| matches!(state, State::Overdue(_))) {
            self.call_succeeded(key, attempt, cx.now, cx);
        }
        if let Some(endpoint) = named.and_then(|id| cx.cluster().brokers.endpoint_of(id)) {
            self.coordinators.all.entry(key.resource).and_modify(|coordinated| coordinated.named = Some(endpoint));
            self.check_reachable(key.resource, endpoint, attempt.sent, cx);
        }
        self.feed_each(key, |_, _| named.is_some(), Input::Told(Leader { id: named, epoch: None }), cx);
    }

    /// A client that looks for a coordinator which cannot be dialled has something to send it.
    fn check_reachable(&mut self, resource: Resource, endpoint: EndpointId, lookup: Sent, cx: &mut Context<'_>) {
        let Some(down_since) = cx.cluster().brokers.down_since(endpoint) else { return };
        let served = self.coordinators.all.get(&resource).and_then(|coordinated| coordinated.served);
        let busy_until = served
            .filter(|(by, at)| *by == endpoint && down_since.since(*at) <= BUSY_WITHIN)
            .map(|(_, at)| at.max(down_since));
        let (key, at) =
            (key_of(resource), busy_until.filter(|_| !self.stalls.is_open(key_of(resource))).unwrap_or(lookup.at));
        // One wait is dated back to the loss, and no later one.
        self.coordinators
            .all
            .entry(resource)
            .and_modify(|coordinated| coordinated.served = served.map(|(by, _)| (by, Time::LONG_AGO)));
        let attempt = Attempt { sent: Sent { at, endpoint, ..lookup }, payload: Payload::Call(Call::Unsent) };
        self.feed(key, attempt.payload, Input::Lost { attempt, closer: Closer::Broker, hung: false }, cx);
    }

    fn rebalancing(&mut self, cx: &mut Context<'_>) {
        self.feed_all(|key, _| key.role == Role::Fetch && !key.is_wait(), Input::Rebalanced, cx);
    }
}
