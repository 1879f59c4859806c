//! A listener and what it leads to. It stops listening while that is dead, so that clients are
//! refused just as the broker would refuse them.

use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::{Relay, session, socket};
use crate::logging::warn_limited;
use crate::stats::Refusal;
use crate::wire::{BrokerId, HostPort};

/// Out of descriptors, accept fails at once and would spin.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

pub enum Target {
    Forward(HostPort),
    Transparent,
    Bootstrap(Vec<HostPort>),
    /// A broker's own port on the rewriting route. The port map knows where it is now.
    Broker(BrokerId),
}

pub struct Door {
    pub address: SocketAddr,
    pub target: Target,
    /// The bootstrap address that answered last, which is tried first.
    pub preferred: AtomicUsize,
    dead: AtomicBool,
    died: Notify,
}

impl Door {
    pub fn bind(address: SocketAddr, flag: &str, target: Target) -> Result<(Self, std::net::TcpListener)> {
        let listener = socket::listen(address, flag)?;
        Ok((
            Self {
                address: listener.local_addr()?,
                target,
                preferred: AtomicUsize::new(0),
                dead: AtomicBool::new(false),
                died: Notify::new(),
            },
            listener,
        ))
    }

    pub fn open(self, listener: std::net::TcpListener, relay: &Arc<Relay>) {
        let (door, relay) = (Arc::new(self), Arc::clone(relay));
        tokio::spawn(async move {
            tokio::select! {
                () = door.serve(listener, &relay) => {}
                () = relay.drain.closing() => {}
            }
        });
    }

    /// Where connections go, in the order to try. The transparent route asks each connection.
    pub fn addresses(&self, relay: &Relay) -> Vec<HostPort> {
        match &self.target {
            Target::Forward(broker) => vec![broker.clone()],
            Target::Transparent => Vec::new(),
            Target::Bootstrap(brokers) => {
                brokers.iter().cycle().skip(self.preferred.load(Relaxed)).take(brokers.len()).cloned().collect()
            }
            Target::Broker(_) => {
                relay.ports.iter().filter_map(|ports| ports.entry(self.address.port())?.address).collect()
            }
        }
    }

    pub fn report_dead(&self) {
        self.dead.store(true, Relaxed);
        self.died.notify_one();
    }

    async fn serve(self: &Arc<Self>, listener: std::net::TcpListener, relay: &Arc<Relay>) {
        let mut listener = Ok(listener);
        loop {
            match listener.and_then(TcpListener::from_std) {
                Ok(listener) => self.accept_until_dead(listener, relay).await,
                Err(error) => warn_limited(
                    &format!("listen {}", self.address),
                    format_args!("cannot listen on {} again: {error}; still trying", self.address),
                ),
            }
            let reserved = socket::reserve(self.address);
            relay.probe_until_up(|| self.addresses(relay)).await;
            self.dead.store(false, Relaxed);
            listener = reserved.or_else(|_| socket::reserve(self.address)).and_then(socket::start_listening);
        }
    }

    async fn accept_until_dead(self: &Arc<Self>, listener: TcpListener, relay: &Arc<Relay>) {
        while !self.dead.load(Relaxed) {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((client, peer)) => session::start(relay, self, client, peer),
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    Err(error) => {
                        relay.refuse(Refusal::OutOfResources, "accept", format_args!("cannot accept on {}: {error}; raise the limit of open files (ulimit -n)", self.address));
                        sleep(ACCEPT_BACKOFF).await;
                    }
                },
                () = self.died.notified() => {}
            }
        }
    }
}

impl fmt::Display for Door {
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
