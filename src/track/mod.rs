//! Turns the facts of frames into counters, a view of the cluster, and stalls.
//!
//! Time is an argument everywhere. A [`Connection`] takes each connection's bytes,
//! [`Tracker::tick`] drives what depends on time passing, and results leave through
//! [`Tracker::take_events`] and the snapshots.
//!
//! Locks are taken in this order: one client, the cluster view, then the topic table or the
//! outbox. An undisturbed request or response takes only its client's lock, once.

mod blind;
mod client;
mod cluster;
mod connection;
mod context;
mod faults;
mod histogram;
mod naming;
mod outbox;
mod settings;
mod snapshot;
mod stall;
mod time;
mod topics;
mod wall_clock;

#[cfg(test)]
pub mod sim;
#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::SystemTime;

pub use client::Traffic;
pub use cluster::EndpointId;
pub use connection::Connection;
use dashmap::DashMap;
pub use histogram::{Histogram, bucket_bounds};
pub use naming::{IdFolding, Pattern, TopicFilter};
use parking_lot::Mutex;
pub use settings::Settings;
pub use snapshot::{BrokerSnapshot, ClientSnapshot, ClusterSnapshot, RoleSnapshot};
pub use time::Time;

use self::blind::BlindSpots;
use self::client::Client;
use self::cluster::{Cluster, Trouble};
use self::context::{Budget, Context};
use self::outbox::Outbox;
use self::topics::TopicTable;
use crate::event::{ClientName, Event, OTHER, Timestamp};
use crate::wire::{BrokerId, HostPort};

type SharedClient = Arc<Mutex<Client>>;

pub struct Tracker {
    settings: Settings,
    clients: DashMap<ClientName, SharedClient>,
    /// Counts for every client past the limit. It follows no stalls.
    overflow_client: SharedClient,
    cluster: Mutex<Cluster>,
    trouble: Arc<Trouble>,
    topics: TopicTable,
    outbox: Outbox,
    blind: BlindSpots,
    client_budget: Budget,
    series_budget: Budget,
    slot_budget: Budget,
    stall_budget: Budget,
    next_stall_id: AtomicU64,
    next_connection_id: AtomicU64,
}

impl Tracker {
    /// `wall` is what the wall clock read at `Time::ZERO`.
    pub fn new(settings: Settings, wall: SystemTime) -> Self {
        let trouble = Arc::new(Trouble::default());
        let other = ClientName { client_id: OTHER.into(), client_host: OTHER.into() };
        Self {
            clients: DashMap::new(),
            overflow_client: Arc::new(Mutex::new(Client::counting_only(other))),
            cluster: Mutex::new(Cluster::new(Arc::clone(&trouble))),
            trouble,
            topics: TopicTable::new(settings.max_topics, settings.topics.clone()),
            outbox: Outbox::new(wall),
            blind: BlindSpots::default(),
            client_budget: Budget::new("--max-clients", settings.max_clients),
            series_budget: Budget::new("--max-series", settings.max_series),
            slot_budget: Budget::new("--max-partitions", settings.max_partitions),
            stall_budget: Budget::new("--max-open-stalls", settings.max_open_stalls),
            next_stall_id: AtomicU64::new(1),
            next_connection_id: AtomicU64::new(1),
            settings,
        }
    }

    /// The handle for an address that the proxy dials. `front` is the listener that leads to it,
    /// on routes where brokers advertise that instead.
    pub fn endpoint(&self, address: &HostPort, front: Option<&HostPort>) -> EndpointId {
        self.contain(|| self.cluster.lock().brokers.endpoint(address, front)).unwrap_or(EndpointId::OTHER)
    }

    /// Reports how a dial that began at `started` went.
    pub fn dialled(&self, endpoint: EndpointId, reachable: bool, started: Time, now: Time) {
        self.contain(|| self.cluster.lock().brokers.dialled(endpoint, reachable, started, self.stamp(now)));
    }

    /// The brokers that Metadata lists, at the addresses it gives.
    pub fn advertised(&self) -> Vec<(BrokerId, HostPort)> {
        self.contain(|| self.cluster.lock().brokers.advertised()).unwrap_or_default()
    }

    /// Says what a broker's advertised name resolves to, and whether it leads past the proxy.
    pub fn resolved(&self, broker: BrokerId, addresses: Vec<IpAddr>, bypass: Option<String>, now: Time) {
        self.contain(|| self.cluster.lock().brokers.resolved(broker, addresses, bypass, self.stamp(now)));
    }

    /// Call about ten times a second.
    pub fn tick(&self, now: Time, wall: SystemTime) {
        self.outbox.follow_wall_clock(now, wall);
        self.contain(|| self.cluster.lock().brokers.prolong_trouble(now));
        self.for_each_client(now, Client::tick);
        self.contain(|| self.retire_idle_clients(now));
        self.contain(|| self.remind_of_blind_spots(now));
        self.outbox.flush_signs(now, false);
    }

    /// Ends every open stall and reports whatever was waiting for its turn.
    pub fn finish(&self, now: Time) {
        self.for_each_client(now, Client::finish);
        self.contain(|| self.topics.remind_if_all_are_filtered(self.stamp(now)));
        self.outbox.flush_signs(now, true);
    }

    pub fn take_events(&self) -> Vec<Event> {
        self.outbox.take()
    }

    /// Counts events that were lost after they were taken, so that the loss shows as a blind spot.
    pub fn events_lost(&self, count: u64, detail: String, now: Time) {
        self.outbox.lost(count, detail, self.stamp(now));
    }

    pub fn has_confirmed_stalls(&self) -> bool {
        self.contain(|| self.all_clients().iter().any(|client| client.lock().has_confirmed_stalls())).unwrap_or(false)
    }

    pub fn timestamp(&self, time: Time) -> Timestamp {
        self.outbox.wall.timestamp(time)
    }

    /// When, on our own clock, a client stamped a batch.
    fn time_of(&self, unix_millis: i64) -> Time {
        self.outbox.wall.time_of(unix_millis)
    }

    fn stamp(&self, now: Time) -> outbox::Stamp<'_> {
        outbox::Stamp { outbox: &self.outbox, now }
    }

    fn client(&self, name: ClientName, now: Time) -> SharedClient {
        if let Some(client) = self.clients.get(&name) {
            return Arc::clone(&client);
        }
        match self.clients.entry(name) {
            dashmap::Entry::Occupied(entry) => Arc::clone(entry.get()),
            dashmap::Entry::Vacant(entry) if self.client_budget.claim(self.stamp(now)) => {
                let client = Arc::new(Mutex::new(Client::new(entry.key().clone(), now)));
                Arc::clone(&entry.insert(client))
            }
            dashmap::Entry::Vacant(_) => Arc::clone(&self.overflow_client),
        }
    }

    /// A client that faults loses what it had open, so that it does not fault at every tick.
    fn for_each_client(&self, now: Time, work: fn(&mut Client, &mut Context<'_>)) {
        for client in self.all_clients() {
            if self.contain(|| work(&mut client.lock(), &mut Context::new(self, now))).is_none() {
                self.contain(|| client.lock().start_afresh(&Context::new(self, now)));
            }
        }
    }

    /// A client that a connection still refers to is not idle, however quiet.
    fn retire_idle_clients(&self, now: Time) {
        self.clients.retain(|_, client| {
            let expired = Arc::strong_count(client) == 1 && client.lock().retire_if_idle(self, now);
            self.client_budget.release(expired.into());
            !expired
        });
    }

    fn remind_of_blind_spots(&self, now: Time) {
        if self.blind.reminder_due(now) {
            self.blind.remind(self.stamp(now));
            self.topics.remind_if_all_are_filtered(self.stamp(now));
            self.cluster.lock().brokers.remind_of_bypasses(self.stamp(now));
        }
    }

    /// Handles rather than guards, so that no shard stays locked while a client is worked on.
    fn all_clients(&self) -> Vec<SharedClient> {
        self.clients.iter().map(|entry| Arc::clone(entry.value())).chain([Arc::clone(&self.overflow_client)]).collect()
    }
}
