//! The table of clients, and the ways into the tracker that are not a connection's.

use std::future::poll_fn;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Poll;
use std::time::{Duration, SystemTime};

use dashmap::DashMap;
use parking_lot::Mutex;

use super::budget::Budget;
use super::client::{Client, ConnectionId};
use super::exchanges::{Outcome, SYN_RESENT_AFTER, Weight};
use super::outbox::DRAIN_AT;
use super::shared::{Context, Shared};
use super::{EndpointId, Settings, Time};
use crate::event::{
    BlindReason, Body, ClientName, Event, Fate, Listing, Name, Need, OTHER, Sighting, SignKind, StillOpen, Timestamp,
};
use crate::memory::{KEPT_FOR, Memory, Pressure};
use crate::wire::{BrokerId, HostPort};

/// How often a table of topics that is nearly full is searched for dead ones.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const AGEING_INTERVAL: Duration = Duration::from_secs(3600);
const IDS_PER_ROLL_CALL: usize = 10_000;

pub type SharedClient = Arc<Mutex<Client>>;

pub struct Tracker {
    pub(super) shared: Shared,
    clients: DashMap<ClientName, SharedClient>,
    /// Counts for every client past the limit. It follows no stalls.
    pub(super) overflow_client: SharedClient,
    client_budget: Budget,
    next_connection_id: AtomicU64,
    swept: Mutex<Time>,
}

impl Tracker {
    /// `wall` is what the wall clock read at `Time::ZERO`.
    pub fn new(settings: Settings, wall: SystemTime) -> Self {
        let other = ClientName { client_id: OTHER.into(), client_host: OTHER.into() };
        Self {
            clients: DashMap::new(),
            overflow_client: Arc::new(Mutex::new(Client::counting_only(other))),
            client_budget: Budget::new("--max-clients", settings.max_clients, size_of::<Client>() * 2),
            next_connection_id: AtomicU64::new(1),
            swept: Mutex::new(Time::ZERO - SWEEP_INTERVAL),
            shared: Shared::new(settings, wall),
        }
    }

    /// The handle for an address that the proxy dials. `front` is the listener that leads to it,
    /// on routes where brokers advertise that instead.
    pub fn endpoint(&self, address: &HostPort, front: Option<&HostPort>) -> EndpointId {
        self.contain(|| self.shared.cluster.lock().brokers.endpoint(address, front)).unwrap_or(EndpointId::OTHER)
    }

    /// Reports how a dial that began at `started` went.
    pub fn dialled(&self, endpoint: EndpointId, reachable: bool, started: Time, now: Time) {
        let shared = &self.shared;
        self.contain(|| {
            let is_newest = shared.cluster.lock().brokers.dialled(endpoint, reachable, started, shared.stamp(now));
            if !reachable && is_newest {
                let fate = if now.since(started) < SYN_RESENT_AFTER { Fate::Refused } else { Fate::Unacknowledged };
                shared.exchanges.note(Outcome::new(endpoint, Need::Dial, fate), started..=now, Weight::Trouble);
            }
        });
    }

    /// A bare dial has found that a broker still cannot be reached.
    pub fn still_unreachable(&self, endpoint: EndpointId, now: Time) {
        self.contain(|| {
            if self.shared.cluster.lock().brokers.is_advertised(endpoint) {
                self.shared.exchanges.note(
                    Outcome::new(endpoint, Need::Dial, Fate::Refused),
                    now..=now,
                    Weight::Trouble,
                );
            }
        });
    }

    /// Call from the relay's thread each `BEAT_EVERY`.
    pub fn beat(&self, now: Time) {
        self.contain(|| self.shared.exchanges.beat(now, self.shared.settings.slow_after));
    }

    /// The brokers that Metadata lists, at the addresses it gives.
    pub fn advertised(&self) -> Vec<(BrokerId, HostPort)> {
        self.contain(|| self.shared.cluster.lock().brokers.advertised()).unwrap_or_default()
    }

    /// Says what a broker's advertised name resolves to, and whether it leads past the proxy.
    pub fn resolved(&self, broker: BrokerId, addresses: Vec<IpAddr>, bypass: Option<String>, now: Time) {
        let shared = &self.shared;
        self.contain(|| shared.cluster.lock().brokers.resolved(broker, addresses, bypass, shared.stamp(now)));
    }

    /// The proxy itself has turned a client away. `kind` is `ProxyRefused` or `TlsFailed`.
    pub fn turned_away(&self, kind: SignKind, detail: impl std::fmt::Display, now: Time) {
        self.contain(|| self.shared.stamp(now).sign(kind, None, None, |sign| sign.detail = detail.to_string()));
    }

    /// A capture lacks something. `detail` runs only for the first time in an interval.
    pub fn blind(&self, reason: BlindReason, now: Time, detail: impl FnOnce() -> String) {
        self.contain(|| self.shared.stamp(now).blind(reason, None, detail));
    }

    /// For a capture that shows only one broker. Returns whether a stall was left without its end.
    pub fn lose_sight_of_retries(&self, now: Time) -> bool {
        let mut any = false;
        self.for_each_client(now, |client, cx| any |= client.lose_sight_of_retries(cx));
        any
    }

    pub fn witnessed(&self, sighting: Sighting, now: Time) {
        if let Sighting::Listing { address, state, .. } = &sighting {
            self.contain(|| self.shared.cluster.lock().brokers.witnessed(address, *state == Listing::Listed));
        }
        self.shared.stamp(now).emit(Body::Sighting(Box::new(sighting)));
    }

    /// The followed topics that some client writes to, reads from or is stalled on.
    pub fn topics_in_use(&self) -> Vec<Name> {
        let mut keys = foldhash::HashSet::default();
        self.all_clients().iter().for_each(|client| client.lock().mark_used_topics(&mut keys));
        keys.into_iter().map(|key| self.shared.topics.name(key)).filter(|name| &**name != OTHER).collect()
    }

    /// Call about ten times a second.
    pub fn tick(&self, now: Time, wall: SystemTime) {
        self.tick_draining(now, wall, || {});
    }

    /// `drain` is called whenever it is time to take the events.
    pub fn tick_draining(&self, now: Time, wall: SystemTime, drain: impl FnMut()) {
        self.shared.outbox.follow_wall_clock(now, wall);
        self.contain(|| self.shared.cluster.lock().brokers.prolong_trouble(now));
        self.contain(|| self.forget_topics(now));
        if self.shared.outbox.take_roll_call(now, false) {
            self.call_the_roll(now);
        }
        let pressure = self.memory().measure();
        if pressure > Pressure::None {
            self.shared.stamp(now).short_of_memory(pressure);
        }
        self.for_each_client_draining(now, Client::tick, drain);
        self.contain(|| self.shared.exchanges.write_if_due(&self.shared, now, false));
        self.contain(|| self.retire_idle_clients(now));
        self.contain(|| self.remind_of_blind_spots(now));
        self.shared.outbox.flush_signs(now, false);
    }

    /// Ends every open stall and reports whatever was waiting for its turn.
    pub fn finish(&self, now: Time) {
        self.finish_draining(now, || {});
    }

    pub fn finish_draining(&self, now: Time, drain: impl FnMut()) {
        self.for_each_client_draining(now, Client::finish, drain);
        self.contain(|| self.shared.exchanges.write_if_due(&self.shared, now, true));
        if self.shared.outbox.take_roll_call(now, true) {
            self.call_the_roll(now);
        }
        self.contain(|| self.shared.topics.remind_if_all_are_filtered(self.shared.stamp(now)));
        self.shared.outbox.flush_signs(now, true);
    }

    pub fn memory(&self) -> &Arc<Memory> {
        &self.shared.settings.memory
    }

    /// Waits until it is time to take the events, however soon the next tick comes.
    pub async fn many_events(&self) {
        poll_fn(|task| {
            self.shared.outbox.drainer.register(task.waker());
            if self.shared.outbox.queued() < DRAIN_AT { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
    }

    pub fn take_events(&self) -> Vec<Event> {
        self.shared.outbox.take()
    }

    /// Counts events that were lost after they were taken, so that the loss shows as a blind spot.
    pub fn events_lost(&self, count: u64, detail: String, now: Time) {
        self.shared.outbox.lost(count, detail, self.shared.stamp(now));
    }

    pub fn has_confirmed_stalls(&self) -> bool {
        self.contain(|| self.all_clients().iter().any(|client| client.lock().stalls.any_confirmed())).unwrap_or(false)
    }

    pub fn timestamp(&self, time: Time) -> Timestamp {
        self.shared.outbox.wall.timestamp(time)
    }

    /// `None` if `work` panicked, which is counted and reported as a blind spot.
    pub fn contain<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        self.shared.contain(work)
    }

    pub(super) fn new_connection_id(&self) -> ConnectionId {
        ConnectionId(self.next_connection_id.fetch_add(1, Relaxed))
    }

    /// `None` if it is new, and there is no room.
    pub(super) fn client(&self, name: ClientName, now: Time) -> Option<SharedClient> {
        if let Some(client) = self.clients.get(&name) {
            return Some(Arc::clone(&client));
        }
        match self.clients.entry(name) {
            dashmap::Entry::Occupied(entry) => Some(Arc::clone(entry.get())),
            dashmap::Entry::Vacant(entry) => self.client_budget.claim(self.shared.stamp(now)).then(|| {
                let client = Arc::new(Mutex::new(Client::new(entry.key().clone(), now)));
                Arc::clone(&entry.insert(client))
            }),
        }
    }

    pub(super) fn for_each_client(&self, now: Time, work: impl FnMut(&mut Client, &mut Context<'_>)) {
        self.for_each_client_draining(now, work, || {});
    }

    /// A client that faults loses what it had open, so that it does not fault at every tick.
    fn for_each_client_draining(
        &self,
        now: Time,
        mut work: impl FnMut(&mut Client, &mut Context<'_>),
        mut drain: impl FnMut(),
    ) {
        for client in self.all_clients() {
            if self.shared.outbox.queued() >= DRAIN_AT {
                drain();
            }
            if self.contain(|| work(&mut client.lock(), &mut Context::new(&self.shared, now))).is_none() {
                self.contain(|| client.lock().start_afresh(&Context::new(&self.shared, now)));
            }
        }
    }

    /// Lets a reader that has missed events close what has ended, and open what has not.
    fn call_the_roll(&self, now: Time) {
        let mut open = Vec::new();
        self.for_each_client(now, |client, _| {
            open.extend(client.stalls.announced());
            client.stalls.announce_again(now);
        });
        open.sort_unstable();
        let last_of_all = self.shared.next_stall_id.load(Relaxed);
        let (mut first_id, mut parts) = (0, open.chunks(IDS_PER_ROLL_CALL).peekable());
        while first_id <= last_of_all {
            let stall_ids = parts.next().into_iter().flatten().copied().collect();
            let last_id = parts.peek().and_then(|next| next.first()).map_or(last_of_all, |next| next - 1);
            self.shared.stamp(now).emit(Body::StillOpen(StillOpen { first_id, last_id, stall_ids }));
            first_id = last_id + 1;
        }
    }

    fn forget_topics(&self, now: Time) {
        let Shared { cluster, topics, .. } = &self.shared;
        let (is_full, stamp) = (topics.is_nearly_full(), self.shared.stamp(now));
        let sweeping = now.since(*self.swept.lock()) >= if is_full { SWEEP_INTERVAL } else { AGEING_INTERVAL };
        if sweeping {
            *self.swept.lock() = now;
            cluster.lock().forget_before(now - KEPT_FOR, topics, stamp);
        }
        if sweeping && is_full {
            cluster.lock().make_room(topics, stamp);
        }
        let forgotten = std::mem::take(&mut cluster.lock().forgotten);
        if !forgotten.is_empty() {
            self.for_each_client(now, |client, cx| client.forget_topics(&forgotten, cx));
        }
        if sweeping {
            let (newest, mut needed) = (topics.newest(), foldhash::HashSet::default());
            self.for_each_client(now, |client, _| client.mark_topics(&mut needed));
            needed.extend(cluster.lock().topics.keys());
            topics.keep_only(&needed, newest);
        }
    }

    /// A client that a connection still refers to is not idle, however quiet.
    fn retire_idle_clients(&self, now: Time) {
        self.clients.retain(|_, client| {
            let expired = Arc::strong_count(client) == 1 && client.lock().retire_if_idle(&self.shared, now);
            self.client_budget.release(expired.into());
            !expired
        });
        if self.clients.capacity() > 4 * self.clients.len() + 256 {
            self.clients.shrink_to_fit();
        }
    }

    fn remind_of_blind_spots(&self, now: Time) {
        let (Shared { blind, topics, cluster, .. }, stamp) = (&self.shared, self.shared.stamp(now));
        if blind.reminder_due(now) {
            blind.remind(stamp);
            topics.remind_if_all_are_filtered(stamp);
            cluster.lock().brokers.remind_of_bypasses(stamp);
        }
    }

    /// Handles rather than guards, so that no shard stays locked while a client is worked on.
    pub(super) fn all_clients(&self) -> Vec<SharedClient> {
        self.clients.iter().map(|entry| Arc::clone(entry.value())).chain([Arc::clone(&self.overflow_client)]).collect()
    }
}
