//! A listening port and what it leads to. It stops listening while that is dead, so that clients are
//! refused just as the broker would refuse them, and it keeps the port meanwhile.

use std::fmt;
use std::future::pending;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::sleep;

use super::probe::LONG_OUTAGE;
use super::{Relay, session, socket};
use crate::dial::PassedOver;
use crate::stats::Refusal;
use crate::system::logging::warn_limited;
use crate::wire::{BrokerId, HostPort};

/// Out of descriptors, accept fails at once and would spin.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);
const BIND_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub enum Target {
    Forward(HostPort),
    Transparent,
    Bootstrap(Vec<HostPort>),
    /// A broker's port on the rewriting route. The port map knows whose it is now, and where.
    Broker(BrokerId),
}

#[derive(Clone)]
enum Port {
    Listening(Arc<TcpListener>),
    /// Bound but not listening, so that nobody else can take it.
    Refusing(Arc<TcpListener>),
    /// Another process has it.
    Lost,
    Closed,
}

pub struct Listener {
    pub address: SocketAddr,
    pub target: Target,
    /// Of the bootstrap addresses.
    pub passed_over: PassedOver<HostPort>,
    times_reached: AtomicUsize,
    port: watch::Sender<Port>,
}

impl Listener {
    /// `flag` is the setting that the address came from.
    pub fn bind(address: SocketAddr, flag: &str, target: Target) -> Result<Arc<Self>> {
        let bound = TcpListener::from_std(socket::listen(address, flag)?)?;
        Ok(Self::new(bound.local_addr()?, target, Port::Listening(Arc::new(bound))))
    }

    /// A listener that will take its port as soon as it can.
    pub fn lost(address: SocketAddr, target: Target) -> Arc<Self> {
        Self::new(address, target, Port::Lost)
    }

    fn new(address: SocketAddr, target: Target, port: Port) -> Arc<Self> {
        Arc::new(Self {
            address,
            target,
            passed_over: PassedOver::default(),
            times_reached: AtomicUsize::new(0),
            port: watch::Sender::new(port),
        })
    }

    pub fn open(self: &Arc<Self>, relay: &Arc<Relay>) {
        let (listener, relay) = (Arc::clone(self), Arc::clone(relay));
        tokio::spawn(async move { listener.serve(&relay).await });
    }

    /// Where connections go, in the order to try. The transparent route asks each connection.
    pub fn addresses(&self, relay: &Relay) -> Vec<HostPort> {
        match &self.target {
            Target::Forward(broker) => vec![broker.clone()],
            Target::Transparent => Vec::new(),
            Target::Bootstrap(brokers) => {
                let mut in_turn = brokers.clone();
                in_turn.rotate_left(self.times_reached() % brokers.len().max(1));
                self.passed_over.put_last(&mut in_turn);
                in_turn
            }
            Target::Broker(_) => {
                relay.ports.iter().filter_map(|ports| ports.entry(self.address.port())?.address).collect()
            }
        }
    }

    pub fn note_reached(&self) {
        self.times_reached.fetch_add(1, Relaxed);
    }

    pub fn times_reached(&self) -> usize {
        self.times_reached.load(Relaxed)
    }

    pub fn is_lost(&self) -> bool {
        matches!(*self.port.borrow(), Port::Lost)
    }

    /// Refuses clients until a probe gets through, or until [`resume`](Self::resume).
    pub fn refuse(&self) {
        self.change(|port| match port {
            Port::Listening(bound) => {
                socket::stop_listening(bound);
                Some(Port::Refusing(Arc::clone(bound)))
            }
            _ => None,
        });
    }

    pub fn resume(&self) {
        self.change(|port| match port {
            Port::Refusing(bound) => match socket::listen_again(bound) {
                Ok(listening) => Some(Port::Listening(Arc::new(listening))),
                Err(error) => {
                    warn_limited(
                        "listen",
                        format_args!("cannot listen on {} again: {error}; still trying", self.address),
                    );
                    (error.kind() == io::ErrorKind::AddrInUse).then_some(Port::Lost)
                }
            },
            _ => None,
        });
    }

    pub fn close(&self) {
        self.change(|_| Some(Port::Closed));
    }

    fn change(&self, next: impl FnOnce(&Port) -> Option<Port>) {
        self.port.send_if_modified(|port| next(port).map(|next| *port = next).is_some());
    }

    async fn serve(self: &Arc<Self>, relay: &Arc<Relay>) {
        let mut changes = self.port.subscribe();
        loop {
            let port = changes.borrow_and_update().clone();
            let work = async {
                match &port {
                    Port::Listening(bound) => self.accept(bound, relay).await,
                    Port::Refusing(_) => self.await_broker(relay).await,
                    Port::Lost | Port::Closed => self.bind_again().await,
                }
            };
            if matches!(port, Port::Closed) {
                return;
            }
            tokio::select! {
                biased;
                _changed = changes.changed() => {}
                () = work => {}
            }
        }
    }

    async fn accept(self: &Arc<Self>, listening: &TcpListener, relay: &Arc<Relay>) {
        let error = loop {
            match listening.accept().await {
                Ok((client, peer)) => session::start(relay, self, client, peer),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => break error,
            }
        };
        // A port that has just begun to refuse fails in its own way.
        if error.kind() != io::ErrorKind::InvalidInput {
            relay.refuse(
                Refusal::OutOfResources,
                "accept",
                format_args!("cannot accept on {}: {error}; raise the limit of open files (ulimit -n)", self.address),
            );
        }
        sleep(ACCEPT_BACKOFF).await;
    }

    async fn await_broker(&self, relay: &Arc<Relay>) {
        let is_retired = || {
            relay
                .ports
                .iter()
                .any(|ports| ports.entry(self.address.port()).is_some_and(|entry| entry.retired.is_some()))
        };
        let retired = async {
            sleep(LONG_OUTAGE).await;
            while !is_retired() {
                sleep(LONG_OUTAGE).await;
            }
        };
        let addresses = self.addresses(relay);
        let back = tokio::select! {
            back = relay.probe_until_up(&addresses) => Some(back),
            () = retired => None,
        };
        // A retired broker is not probed for ever. Its port resumes when Metadata names it again.
        let Some(back) = back else { return pending().await };
        self.passed_over.remove(back);
        self.note_reached();
        self.resume();
        addresses.iter().filter(|address| *address != back).for_each(|down| relay.probe_in_background(down.clone()));
    }

    async fn bind_again(&self) {
        sleep(BIND_AGAIN_AFTER).await;
        if let Ok(Ok(bound)) = socket::listen(self.address, "--listen").map(TcpListener::from_std) {
            tracing::info!("listening on {} again", self.address);
            self.change(|port| matches!(port, Port::Lost).then(|| Port::Listening(Arc::new(bound))));
        }
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.target {
            Target::Forward(broker) => write!(f, "forward {} -> {broker}", self.address),
            Target::Transparent => write!(f, "transparent {}", self.address),
            Target::Bootstrap(brokers) => write!(
                f,
                "bootstrap {} -> {}",
                self.address,
                brokers.iter().map(HostPort::to_string).collect::<Vec<_>>().join(",")
            ),
            Target::Broker(id) => write!(f, "broker port {} -> broker {id}", self.address),
        }
    }
}
