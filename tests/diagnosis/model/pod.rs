//! The app's connections, each through the sidecar: dialling, logging in, timing out and dialling again.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fastrand::Rng;
use leaderlens::internals::Connection;

use super::answers::{self, Answer, Ask};
use super::app::{App, backoff};
use super::cluster::Cluster;
use super::link::{Arrival, Link};
use super::network::Network;
use super::sidecar::{DIAL_TIMEOUT, Sidecar};
use crate::scoring::truth::Usage;

/// One connection, as the app and the sidecar have it.
struct Session {
    link: Link,
    /// `None` while the sidecar dials.
    observer: Option<Connection>,
    is_resending: Arc<AtomicBool>,
    /// Each request with no answer yet, its correlation id, and when it was sent.
    out: VecDeque<(Ask, i32, i64)>,
    /// How many answers it needs before it can be used.
    handshakes_left: u32,
    throttled_until: i64,
}

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    DialFailed,
    ByBroker,
    ByApp,
}

pub struct Pod {
    pub app: App,
    pub sidecar: Option<Sidecar>,
    sessions: BTreeMap<i32, Session>,
    /// For each broker, how often in a row it has failed, and from when it may be dialled again.
    failures: BTreeMap<i32, (u32, i64)>,
    login_round_trips: u32,
    correlation: i32,
    random: Rng,
}

impl Pod {
    pub fn new(app: App, login_round_trips: u32, now: i64, random: Rng) -> Self {
        let (sessions, failures) = (BTreeMap::new(), BTreeMap::new());
        Self { app, sidecar: Some(Sidecar::start(now)), sessions, failures, login_round_trips, correlation: 0, random }
    }

    pub fn close_all(&mut self, now: i64) {
        Vec::from_iter(self.sessions.keys().copied())
            .into_iter()
            .for_each(|broker| self.end(broker, Ending::ByApp, now));
    }

    /// What goes on outside the pod, even while that is frozen.
    pub fn step_links(&mut self, cluster: &Cluster, network: &mut Network, now: i64) {
        for session in self.sessions.values_mut() {
            session.link.step(self.app.profile.acks, cluster, network, now);
            session.is_resending.store(session.link.is_resending(), Relaxed);
        }
    }

    pub fn step(&mut self, cluster: &Cluster, network: &mut Network, now: i64) {
        self.app.make_records(now);
        for broker in 1..=cluster.brokers.len() as i32 {
            if let Some(ending) = self.receive(broker, cluster, network, now) {
                self.end(broker, ending, now);
            }
            // A client takes no broker that is not listed.
            if self.app.needs(broker, now) && !self.app.listed.contains(&broker) {
                self.app.want_metadata();
            } else if self.app.needs(broker, now) {
                self.dial(broker, now);
            }
            while self.has_room(broker, now) && self.app.needs(broker, now) {
                let ask = self.app.next_request(broker, now);
                self.send(broker, ask, network, now);
            }
        }
        self.ask_for_metadata(network, now);
        self.sidecar.iter_mut().for_each(|sidecar| sidecar.step(cluster, network, now));
    }

    fn has_room(&self, broker: i32, now: i64) -> bool {
        let most = if self.app.profile.usage == Usage::Consumer { 1 } else { self.app.profile.in_flight };
        self.sessions.get(&broker).is_some_and(|session| {
            session.handshakes_left == 0 && session.out.len() < most && now >= session.throttled_until
        })
    }

    /// It asks the broker with the fewest requests out. With none that has room, it dials another.
    fn ask_for_metadata(&mut self, network: &Network, now: i64) {
        let is_out = |session: &Session| session.out.iter().any(|(ask, ..)| matches!(ask, Ask::Metadata));
        if !self.app.is_metadata_due(now) || self.sessions.values().any(is_out) {
            return;
        }
        let has_room =
            |session: &&Session| session.handshakes_left == 0 && session.out.len() < self.app.profile.in_flight;
        let least_busy =
            self.sessions.values().filter(has_room).min_by_key(|session| (session.out.len(), self.random.u8(..)));
        match least_busy.map(|session| session.link.broker) {
            Some(broker) => self.send(broker, Ask::Metadata, network, now),
            None if self.sessions.values().all(|session| session.handshakes_left == 0) => {
                let broker = *self.random.choice(&self.app.listed).unwrap_or(&1);
                self.dial(broker, now);
            }
            None => {}
        }
    }

    fn dial(&mut self, broker: i32, now: i64) {
        if self.sessions.contains_key(&broker) || self.failures.get(&broker).is_some_and(|(_, until)| now < *until) {
            return;
        }
        if self.sidecar.as_ref().is_none_or(|sidecar| sidecar.refuses(broker)) {
            return self.back_off_from(broker, now);
        }
        let session = Session {
            link: Link::dial(broker, now),
            observer: None,
            is_resending: Arc::default(),
            out: VecDeque::new(),
            handshakes_left: 1 + self.login_round_trips,
            throttled_until: now,
        };
        self.sessions.insert(broker, session);
    }

    fn send(&mut self, broker: i32, ask: Ask, network: &Network, now: i64) {
        let (session, sidecar) = (self.sessions.get_mut(&broker).unwrap(), self.sidecar.as_ref().unwrap());
        self.correlation += 1;
        let frame = answers::request_frame(&ask, self.correlation, &self.app.profile);
        session.observer.as_mut().unwrap().client_sent(0, &frame, sidecar.time(now));
        session.link.send(ask.clone(), network, now);
        session.out.push_back((ask, self.correlation, now));
    }

    /// Returns how the connection ends, if it does now.
    fn receive(&mut self, broker: i32, cluster: &Cluster, network: &mut Network, now: i64) -> Option<Ending> {
        loop {
            let (session, sidecar) = (self.sessions.get_mut(&broker)?, self.sidecar.as_ref()?);
            let answer = match session.link.receive(network, now) {
                Some(Arrival::Answer(answer)) => answer,
                Some(Arrival::Connected) => {
                    session.observer = Some(sidecar.connected(&session.link, Arc::clone(&session.is_resending), now));
                    self.send(broker, Ask::ApiVersions, network, now);
                    continue;
                }
                Some(Arrival::Refused) => return Some(Ending::DialFailed),
                Some(Arrival::Closed) => return Some(Ending::ByBroker),
                None if session.observer.is_none() => {
                    return (now - session.link.opened >= DIAL_TIMEOUT).then_some(Ending::DialFailed);
                }
                None => {
                    return (now - session.out.front()?.2 >= self.app.profile.request_timeout).then_some(Ending::ByApp);
                }
            };
            let (ask, correlation, _) = session.out.pop_front().unwrap();
            session.observer.as_mut().unwrap().broker_sent(
                0,
                &answers::response_frame(&ask, &answer, correlation),
                sidecar.time(now),
            );
            match answer {
                Answer::Metadata(metadata) => self.app.take_metadata(&metadata, now),
                Answer::Partitions { outcomes, throttle } => {
                    session.throttled_until = now + throttle;
                    outcomes.iter().for_each(|outcome| self.app.take_outcome(&ask, outcome, &cluster.committed, now));
                }
                Answer::Done => {
                    session.handshakes_left -= 1;
                    match session.handshakes_left {
                        0 => drop(self.failures.remove(&broker)),
                        _ => self.send(broker, Ask::Login, network, now),
                    }
                }
            }
        }
    }

    fn end(&mut self, broker: i32, ending: Ending, now: i64) {
        let Session { link, observer, out, .. } = self.sessions.remove(&broker).unwrap();
        match (&mut self.sidecar, observer, ending) {
            (Some(sidecar), _, Ending::DialFailed) => sidecar.dial_failed(broker, link.opened, now),
            (Some(sidecar), Some(mut observer), Ending::ByBroker) => observer.broker_closed(sidecar.time(now)),
            (Some(sidecar), Some(mut observer), Ending::ByApp) => observer.client_closed(sidecar.time(now)),
            (None, ..) | (_, None, _) => {}
        }
        out.iter().for_each(|(ask, ..)| self.app.take_back(ask, now));
        self.back_off_from(broker, now);
    }

    fn back_off_from(&mut self, broker: i32, now: i64) {
        let (count, until) = self.failures.entry(broker).or_default();
        (*until, *count) = (now + backoff(self.app.profile.reconnect_backoff, *count, &mut self.random), *count + 1);
        self.app.want_metadata();
    }
}
