//! What all of a rehearsal's connections share.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result};
use kafka_protocol::messages::TopicName;
use tokio::sync::watch;

use super::door;
use super::frames::Request;
use super::ledger::Ledger;
use super::scene::{Lead, STAND_INS_PER_BROKER, Scene, StandIn, State};
use crate::client::Dialer;
use crate::event::Timestamp;
use crate::system::clock::Clock;
use crate::track::Tracker;
use crate::wire::HostPort;

/// Of partitions whose epochs or use are remembered. Past it, a refusal has no hint, and a recovery is not waited for.
const MAX_PARTITIONS: usize = 200_000;

/// A topic goes by its name or by its id, and the other is then empty.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Place {
    topic: String,
    topic_id: u128,
    pub partition: i32,
}

impl Place {
    pub fn new(topic: &TopicName, topic_id: u128, partition: i32) -> Self {
        Self { topic: topic.to_string(), topic_id, partition }
    }

    pub fn topic(&self) -> (&str, u128) {
        (&self.topic, self.topic_id)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Use {
    Write(Place),
    Read(Place),
    Coordinator,
}

pub struct Stage {
    pub dialer: Dialer,
    pub tracker: Arc<Tracker>,
    pub clock: Clock,
    pub listen: SocketAddr,
    pub advertise: Option<String>,
    pub scene: watch::Sender<Scene>,
    /// The victim goes into this state as soon as it has written a batch that it has yet to acknowledge.
    pub trap: Cell<Option<State>>,
    pub ledger: Rc<RefCell<Ledger>>,
    /// Who last served each client id in each of its uses, and when.
    pub served: RefCell<HashMap<(String, Use), (StandIn, Timestamp)>>,
    /// When each app was last served, for the first time, by the victim's successor.
    pub came_back: RefCell<BTreeMap<String, Timestamp>>,
    /// Why the rehearsal cannot go on.
    pub failure: RefCell<Option<anyhow::Error>>,
    /// In the order in which they were first heard of.
    real_brokers: RefCell<Vec<(i32, HostPort)>>,
    real_epochs: RefCell<HashMap<Place, i32>>,
    /// How often each stand-in's own partitions have changed leader.
    elections: RefCell<BTreeMap<StandIn, i32>>,
}

impl Stage {
    pub fn new(
        dialer: Dialer,
        tracker: Arc<Tracker>,
        clock: Clock,
        listen: SocketAddr,
        advertise: Option<String>,
    ) -> Rc<Self> {
        Rc::new(Self {
            dialer,
            tracker,
            clock,
            listen,
            advertise,
            scene: watch::Sender::new(Scene::CALM),
            trap: Cell::default(),
            ledger: Rc::default(),
            served: RefCell::default(),
            came_back: RefCell::default(),
            failure: RefCell::default(),
            real_brokers: RefCell::default(),
            real_epochs: RefCell::default(),
            elections: RefCell::default(),
        })
    }

    pub fn now(&self) -> Timestamp {
        self.tracker.timestamp(self.clock.now())
    }

    pub fn scene(&self) -> Scene {
        *self.scene.borrow()
    }

    pub async fn until(&self, is_so: impl FnMut(&Scene) -> bool) {
        let _the_sender_is_ours = self.scene.subscribe().wait_for(is_so).await.map(drop);
    }

    pub fn set_state(&self, state: State) {
        self.scene.send_modify(|scene| scene.state = state);
    }

    pub fn elect(&self, lead: Lead) {
        self.scene().victim.into_iter().for_each(|victim| *self.elections.borrow_mut().entry(victim).or_default() += 1);
        self.scene.send_modify(|scene| scene.lead = lead);
    }

    pub fn port(&self, stand_in: StandIn) -> Result<u16> {
        let port = u16::try_from(i32::from(self.listen.port()) + stand_in.0);
        port.context("the stand-ins' ports would pass 65535; choose a lower one with --listen")
    }

    /// Returns the first of its stand-ins, which listen from now on.
    pub fn meet(self: &Rc<Self>, id: i32, host: &str, port: i32) -> Result<StandIn> {
        let address = HostPort { host: host.to_owned(), port: port.try_into().context("a broker has no valid port")? };
        let mut brokers = self.real_brokers.borrow_mut();
        if let Some((index, known)) = brokers.iter_mut().enumerate().find(|(_, known)| known.0 == id) {
            known.1 = address;
            return Ok(StandIn::first_of(index));
        }
        let first = StandIn::first_of(brokers.len());
        if let Err(error) = (0..STAND_INS_PER_BROKER).try_for_each(|places| door::open(self, first.after(places))) {
            self.failure.borrow_mut().get_or_insert(error);
        }
        brokers.push((id, address));
        Ok(first)
    }

    pub fn first_stand_in(&self, real_id: i32) -> Option<StandIn> {
        self.real_brokers.borrow().iter().position(|(id, _)| *id == real_id).map(StandIn::first_of)
    }

    pub fn real_addresses(&self, stand_in: StandIn) -> Vec<HostPort> {
        let real = stand_in.real_index().and_then(|index| Some(self.real_brokers.borrow().get(index)?.1.clone()));
        real.map_or_else(|| self.dialer.settings.bootstrap.clone(), |address| vec![address])
    }

    pub fn note_epoch(&self, place: Place, real: i32) {
        let mut epochs = self.real_epochs.borrow_mut();
        if epochs.len() < MAX_PARTITIONS || epochs.contains_key(&place) {
            epochs.insert(place, real);
        }
    }

    /// Clients heed only a leader whose epoch is newer than the last one's.
    pub fn shown_epoch(&self, among: StandIn, partition: i32, real: i32) -> i32 {
        let elections = self.elections.borrow().get(&among.preferred_for(partition)).copied().unwrap_or(0);
        if real < 0 { real } else { real.saturating_add(elections) }
    }

    /// The leader and the epoch that a refusal names.
    pub fn hint(&self, from: StandIn, place: &Place) -> Option<(StandIn, i32)> {
        let real = *self.real_epochs.borrow().get(place).filter(|_| from != StandIn::BOOTSTRAP)?;
        Some((self.scene().leader(from, place.partition), self.shown_epoch(from, place.partition, real)))
    }

    pub fn note_served(&self, request: &Request, usage: Use, by: StandIn) {
        let (mut served, key) = (self.served.borrow_mut(), (request.client_id().to_owned(), usage));
        let has_room = served.len() < MAX_PARTITIONS || served.contains_key(&key);
        let before = has_room.then(|| served.insert(key, (by, self.now()))).flatten();
        if before.is_some_and(|(before, _)| before != by && Some(before) == self.scene().victim) {
            self.came_back.borrow_mut().insert(request.app.to_string(), self.now());
        }
    }
}
