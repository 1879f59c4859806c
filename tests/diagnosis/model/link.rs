//! One TCP connection between the sidecar and a broker: the dial, both streams, and the broker's end of it.

use std::collections::VecDeque;

use super::answers::{self, Answer, Ask};
use super::cluster::{Cluster, Process};
use super::network::{Network, Stream};
use crate::scoring::truth::SECOND;

pub enum Arrival {
    Connected,
    Refused,
    Answer(Answer),
    Closed,
}

enum State {
    /// The SYN is sent again after a second, and then after twice as long each time.
    Dialling { next_syn: i64, wait: i64 },
    /// To that life of the broker.
    Open(u32),
    /// The broker's side is gone, and a segment that says so is on its way.
    Closing,
}

pub struct Link {
    pub broker: i32,
    pub opened: i64,
    state: State,
    up: Stream<Ask>,
    down: Stream<Arrival>,
    /// A broker works on one request of a connection at a time. This is since when, or from when it will read again.
    turn_began: i64,
    received: VecDeque<Ask>,
}

impl Link {
    pub fn dial(broker: i32, now: i64) -> Self {
        let state = State::Dialling { next_syn: now, wait: SECOND };
        Self {
            broker,
            opened: now,
            state,
            up: Stream::default(),
            down: Stream::default(),
            turn_began: now,
            received: VecDeque::new(),
        }
    }

    pub fn send(&mut self, ask: Ask, network: &Network, now: i64) {
        self.up.send(ask, now + network.round_trip / 2);
    }

    pub fn is_resending(&self) -> bool {
        self.up.is_resending()
    }

    /// What the network and the broker do, whether or not the app's pod runs.
    pub fn step(&mut self, acks: i16, cluster: &Cluster, network: &mut Network, now: i64) {
        let (id, opened, round_trip) = (self.broker, self.opened, network.round_trip);
        let (broker, back) = (&cluster.brokers[&id], now + round_trip / 2);
        let is_dead = broker.process == Process::Dead;
        match &mut self.state {
            State::Dialling { next_syn, wait } if now >= *next_syn => {
                (*next_syn, *wait) = (now + *wait, *wait * 2);
                // A frozen broker's kernel still accepts.
                let is_refused = is_dead || network.resets(id) || network.nameless == Some(id);
                if network.passes(id, opened) || network.nameless == Some(id) {
                    self.down.send(if is_refused { Arrival::Refused } else { Arrival::Connected }, now + round_trip);
                    self.state = if is_refused { State::Closing } else { State::Open(broker.life) };
                }
            }
            State::Dialling { .. } => {}
            State::Closing => while self.up.receive(now, round_trip, || network.passes(id, opened)).is_some() {},
            State::Open(life) => {
                let mut was_reset = false;
                while let Some(ask) = self.up.receive(now, round_trip, || network.passes(id, opened)) {
                    self.turn_began = if self.received.is_empty() { self.turn_began.max(now) } else { self.turn_began };
                    self.received.push_back(ask);
                    was_reset |= network.resets(id);
                }
                if is_dead || *life != broker.life || was_reset {
                    self.down.send(Arrival::Closed, back);
                    self.state = State::Closing;
                    return;
                }
                while let Some(ask) = self.received.front().filter(|_| cluster.is_serving(id) && now >= self.turn_began)
                {
                    let Some(answer) = answers::answer(ask, acks, id, cluster, self.turn_began, now) else { break };
                    self.turn_began = now + if let Answer::Partitions { throttle, .. } = answer { throttle } else { 0 };
                    self.down.send(Arrival::Answer(answer), back);
                    self.received.pop_front();
                }
            }
        }
    }

    pub fn receive(&mut self, network: &mut Network, now: i64) -> Option<Arrival> {
        let is_nameless = network.nameless == Some(self.broker) && matches!(self.state, State::Closing);
        self.down.receive(now, network.round_trip, || is_nameless || network.passes(self.broker, self.opened))
    }
}
