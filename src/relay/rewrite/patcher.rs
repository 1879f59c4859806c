//! Joins one connection's rewriter to the port map, and charges it for the bytes that it holds.

use std::borrow::Cow;
use std::sync::Arc;

use tokio::net::TcpStream;

use super::Ports;
use crate::relay::Relay;
use crate::relay::listener::{Listener, Target};
use crate::wire::{AddressBook, Advertised, HostPort, Rewriter, room_for_hints};

/// A connection may always hold this much, whatever the others hold. It is room for a list of
/// about a thousand brokers.
const OWN_ALLOWANCE: usize = 64 * 1024;

pub struct Patcher<'r> {
    rewriter: Rewriter,
    book: Book<'r>,
    charged: usize,
}

struct Book<'r> {
    relay: &'r Arc<Relay>,
    ports: &'r Ports,
    local_host: String,
    dialled_host: String,
    cluster: Option<String>,
    named_ports: bool,
}

impl AddressBook for Book<'_> {
    fn local_addresses(
        &mut self,
        cluster: Option<&str>,
        brokers: &[Advertised],
        complete: bool,
    ) -> Result<Vec<HostPort>, String> {
        self.cluster = cluster.map(str::to_owned).or(self.cluster.take());
        self.named_ports = true;
        let ports = self.ports.ports_for(self.relay, self.cluster.as_deref(), brokers, complete)?;
        Ok(ports.into_iter().map(|port| HostPort { host: self.local_host.clone(), port }).collect())
    }

    fn room_for_hints(&self) -> usize {
        self.ports
            .room_for_hints(self.cluster.as_deref(), &self.local_host)
            .unwrap_or_else(|| room_for_hints(&self.local_host, [self.dialled_host.as_str()].into_iter()))
    }
}

impl<'r> Patcher<'r> {
    /// `None` on the routes that alter nothing.
    pub fn for_connection(
        relay: &'r Arc<Relay>,
        listener: &Listener,
        client: &TcpStream,
        dialled: &HostPort,
    ) -> Option<Box<Self>> {
        let ports =
            relay.ports.as_ref().filter(|_| matches!(listener.target, Target::Bootstrap(_) | Target::Broker(_)))?;
        // On a wildcard listener, the address that this client reached is one that it can reach.
        let reached = || HostPort::from(client.local_addr().unwrap_or(listener.address)).host;
        let book = Book {
            relay,
            ports,
            local_host: ports.settings.advertise.clone().unwrap_or_else(reached),
            dialled_host: dialled.host.clone(),
            cluster: ports.entry(listener.address.port()).and_then(|entry| entry.cluster_id),
            named_ports: false,
        };
        Some(Box::new(Self { rewriter: Rewriter::new(ports.settings.max_held_frame), book, charged: 0 }))
    }

    /// Returns how many of the client's next bytes need not be seen.
    pub fn client_sent(&mut self, skipped: usize, bytes: &[u8]) -> Result<usize, String> {
        self.rewriter.client_sent(skipped, bytes).map_err(|error| error.to_string())?;
        Ok(self.rewriter.client_skippable())
    }

    /// Returns what to send for `bytes`, and how many of the broker's next bytes need not be seen.
    pub fn broker_sent<'a>(&mut self, skipped: usize, bytes: &'a [u8]) -> Result<(Cow<'a, [u8]>, usize), String> {
        let patched = self.rewriter.broker_sent(skipped, bytes, &mut self.book).map_err(|error| error.to_string())?;
        let grown = self.rewriter.held_bytes().saturating_sub(self.charged);
        self.charge(self.rewriter.held_bytes());
        // Patching copies it once. The only other way out is that the kernel ends every connection.
        if grown > 0 && self.charged > OWN_ALLOWANCE && !self.book.relay.tracker.memory().fits(2 * self.charged) {
            return Err("a response that is being patched does not fit in memory; raise --max-memory".to_owned());
        }
        let limit = self.book.ports.settings.max_held_bytes;
        if self.charged > OWN_ALLOWANCE && self.book.relay.stats.bytes_held.get() > limit as u64 {
            return Err(format!("responses that are being patched take over {limit} bytes; raise --max-held-bytes"));
        }
        Ok((patched, self.rewriter.broker_skippable()))
    }

    pub fn take_ports_named(&mut self) -> Option<&'r Ports> {
        std::mem::take(&mut self.book.named_ports).then_some(self.book.ports)
    }

    fn charge(&mut self, bytes: usize) {
        let (held, before) = (&self.book.relay.stats.bytes_held, std::mem::replace(&mut self.charged, bytes));
        if bytes != before {
            held.add(bytes);
            held.subtract(before);
        }
    }
}

impl Drop for Patcher<'_> {
    fn drop(&mut self) {
        self.charge(0);
    }
}
