//! What dials and answers show of whether a broker can be reached.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::{Broker, Brokers, Endpoint, EndpointId};
use crate::cluster::BrokerHistory;
use crate::event::{Body, BrokerChange, BrokerState};
use crate::track::Time;
use crate::track::cluster::{Liveness, Work};
use crate::track::exchanges::SYN_RESENT_AFTER;
use crate::track::outbox::Stamp;
use crate::wire::BrokerId;

/// A failed dial dates its outage from a dropped connection this recent. Clients wait up to 10 s
/// before they dial again.
const DROP_MEMORY: Duration = Duration::from_secs(15);

/// This many connections in a row that end unanswered show a load balancer with nobody behind it.
const MUTE_CLOSES: u32 = 3;
const HUNG_LATELY: Duration = Duration::from_secs(1);

impl Endpoint {
    /// When it closed a connection, if that was lately and it has answered nothing since.
    fn fell_silent(&self, now: Time) -> Option<Time> {
        self.last_drop.filter(|drop| now.since(*drop) < DROP_MEMORY && *drop > self.liveness.last_of_any())
    }
}

impl Brokers {
    /// The broker ended a connection. Alone that means nothing: it also closes idle ones.
    pub fn dropped(&mut self, endpoint: EndpointId, now: Time) {
        if let Some(endpoint) = self.endpoints.get_mut(&endpoint) {
            endpoint.last_drop = Some(now);
        }
    }

    /// The broker ended a connection on which it had answered nothing.
    pub fn closed_mutely(&mut self, id: EndpointId, stamp: Stamp<'_>) {
        let Some(endpoint) = self.endpoints.get_mut(&id) else { return };
        let lost = endpoint.fell_silent(stamp.now);
        let (count, since) = &mut endpoint.mute_closes;
        if *count == 0 || endpoint.liveness.last_of_any() >= *since {
            (*count, *since) = (0, lost.unwrap_or(stamp.now));
        }
        *count = count.saturating_add(1);
        if let (MUTE_CLOSES.., since) = endpoint.mute_closes {
            self.set_reachable(id, false, since, stamp);
        }
    }

    /// A new connection has had its first answer.
    pub fn answered(&mut self, id: EndpointId, stamp: Stamp<'_>) {
        if self
            .endpoints
            .get_mut(&id)
            .is_some_and(|endpoint| std::mem::take(&mut endpoint.mute_closes.0) >= MUTE_CLOSES)
        {
            self.set_reachable(id, true, stamp.now, stamp);
        }
    }

    pub fn liveness(&self, endpoint: EndpointId) -> Arc<Liveness> {
        self.get(endpoint).map_or_else(Arc::default, |endpoint| Arc::clone(&endpoint.liveness))
    }

    pub fn note_hung(&mut self, endpoint: EndpointId, now: Time) {
        self.endpoints.get_mut(&endpoint).into_iter().for_each(|endpoint| endpoint.last_hung = now);
    }

    /// The brokers that cannot be reached, or are leaving a request unanswered.
    pub fn suspect(&self, now: Time) -> impl Iterator<Item = BrokerId> {
        let is_hung = move |broker: &Broker| {
            broker
                .endpoint
                .and_then(|id| self.get(id))
                .is_some_and(|endpoint| now.since(endpoint.last_hung) < HUNG_LATELY)
        };
        self.brokers
            .iter()
            .filter(move |(id, broker)| !self.is_usable(Some(**id), now) || is_hung(broker))
            .map(|(id, _)| *id)
    }

    /// The brokers that have promptly done such work, sent to them since then.
    pub fn serving(&self, work: Work, since: Time) -> Vec<BrokerId> {
        let serves = |broker: &Broker| {
            broker.endpoint.and_then(|id| self.get(id)).is_some_and(|endpoint| endpoint.liveness.last(work) >= since)
        };
        self.brokers.iter().filter(|(_, broker)| serves(broker)).map(|(id, _)| *id).collect()
    }

    /// Returns false for a failure that a newer dial has overtaken.
    pub fn dialled(&mut self, id: EndpointId, reachable: bool, started: Time, stamp: Stamp<'_>) -> bool {
        let Some(endpoint) = self.endpoints.get_mut(&id) else { return false };
        if reachable {
            endpoint.last_reached = stamp.now;
            endpoint.connecting = Some(started..stamp.now);
        } else if started < endpoint.last_reached {
            return false;
        } else if stamp.now.since(started) >= SYN_RESENT_AFTER {
            let earlier = endpoint.dialling_in_vain.take().filter(|earlier| started <= earlier.end + SYN_RESENT_AFTER);
            endpoint.dialling_in_vain = Some(earlier.map_or(started, |earlier| earlier.start.min(started))..stamp.now);
        }
        endpoint.last_dial = stamp.now;
        if let Some(broker) =
            endpoint.broker.and_then(|broker| self.brokers.get_mut(&broker)).filter(|broker| broker.is_behind(endpoint))
        {
            broker.endpoint = Some(id);
        }
        let last_drop =
            endpoint.last_drop.filter(|drop| started.since(*drop) < DROP_MEMORY && *drop >= endpoint.last_reached);
        let since = if reachable { stamp.now } else { last_drop.map_or(started, |drop| drop.min(started)) };
        // Behind a load balancer every dial succeeds.
        if !reachable || endpoint.mute_closes.0 < MUTE_CLOSES {
            self.set_reachable(id, reachable, since, stamp);
        }
        true
    }

    /// A handshake or a step of a login has been answered there.
    pub fn greeted(&mut self, id: EndpointId, now: Time) {
        let connecting = self.endpoints.get_mut(&id).and_then(|endpoint| endpoint.connecting.as_mut());
        connecting.into_iter().for_each(|connecting| connecting.end = now);
    }

    pub fn last_connecting(&self, id: EndpointId) -> Option<Range<Time>> {
        self.get(id)?.connecting.clone()
    }

    pub fn dialling_in_vain(&self, id: EndpointId) -> Option<Range<Time>> {
        self.get(id)?.dialling_in_vain.clone()
    }

    fn set_reachable(&mut self, id: EndpointId, reachable: bool, since: Time, stamp: Stamp<'_>) {
        let Some(endpoint) = self.endpoints.get_mut(&id) else { return };
        if !endpoint.outages.set_away(!reachable, since) {
            return;
        }
        let state = if reachable { BrokerState::Reachable } else { BrokerState::Unreachable };
        stamp.emit(Body::Broker(BrokerChange {
            broker: endpoint.broker,
            address: endpoint.address.to_string().into(),
            state,
        }));
        self.trouble.broker_changed(stamp.now);
    }
}
