//! Holds a connection's responses until they can be patched, within a budget that all share.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::SemaphorePermit;

use super::Ports;
use crate::relay::Relay;
use crate::relay::door::{Door, Target};
use crate::relay::pump::Tap;
use crate::wire::{AddressBook, BrokerId, HostPort, Rewriter};

/// Frames up to this size do not wait for the budget, so that large fetches never delay Metadata.
const UNBUDGETED_BYTES: usize = 64 * 1024;
const BUDGET_PATIENCE: Duration = Duration::from_secs(30);
/// Emptied buffers that a worker keeps, since faulting in fresh pages costs more than the copy.
const MAX_POOLED: usize = 4;
const MAX_POOLED_BYTES: usize = 8 << 20;

thread_local! {
    static POOL: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

pub struct Holder<'r> {
    book: Book<'r>,
    cluster: Option<String>,
    buffer: Vec<u8>,
    ready: usize,
    permit: Option<SemaphorePermit<'r>>,
}

struct Book<'r> {
    relay: &'r Arc<Relay>,
    ports: &'r Ports,
    host: String,
}

impl AddressBook for Book<'_> {
    fn local_address(
        &mut self,
        cluster: Option<&str>,
        id: BrokerId,
        real: &HostPort,
        listed: &[&HostPort],
    ) -> Result<HostPort, String> {
        Ok(HostPort { host: self.host.clone(), port: self.ports.port_for(self.relay, cluster, id, real, listed)? })
    }
}

impl<'r> Holder<'r> {
    /// `None` on the routes that alter nothing.
    pub fn for_connection(relay: &'r Arc<Relay>, door: &Door, client: &TcpStream) -> Option<Self> {
        let ports = relay.ports.as_ref().filter(|_| matches!(door.target, Target::Bootstrap(_) | Target::Broker(_)))?;
        // On a wildcard listener, the address that this client reached is one that it can reach.
        let reached = || HostPort::from(client.local_addr().unwrap_or(door.address)).host;
        let book = Book { relay, ports, host: ports.settings.advertise.clone().unwrap_or_else(reached) };
        let cluster = ports.entry(door.address.port()).and_then(|entry| entry.cluster_id);
        Some(Self { book, cluster, buffer: Vec::new(), ready: 0, permit: None })
    }

    pub fn rewriter(&self) -> Box<Rewriter> {
        Box::new(Rewriter::new(self.book.ports.settings.max_held_frame, self.cluster.clone()))
    }

    /// The buffer, while it has room reserved for a large frame that can be read straight into it.
    pub fn room(&mut self) -> Option<&mut Vec<u8>> {
        self.permit.is_some().then_some(&mut self.buffer)
    }

    /// The last `count` bytes that were read or appended.
    pub fn newest(&self, count: usize) -> &[u8] {
        self.buffer.get(self.buffer.len().saturating_sub(count)..).unwrap_or_default()
    }

    pub fn append(&mut self, bytes: &[u8]) -> usize {
        if self.buffer.capacity() == 0 {
            self.buffer = POOL.with_borrow_mut(Vec::pop).unwrap_or_default();
        }
        self.buffer.extend_from_slice(bytes);
        bytes.len()
    }

    /// The bytes that may be sent on. Call [`advance`](Self::advance) once they are.
    pub async fn patch(&mut self, tap: &Tap<'_>) -> Result<&[u8], String> {
        let patched = tap.with_rewriter(|rewriter| rewriter.patch(&mut self.buffer, &mut self.book));
        self.ready = patched.transpose().map_err(|error| error.to_string())?.unwrap_or(0);
        self.book.ports.save().await;
        Ok(self.buffer.get(..self.ready).unwrap_or_default())
    }

    /// Drops what was sent, and waits until there is room for the frame that is now being held.
    pub async fn advance(&mut self, tap: &Tap<'_>) -> Result<(), String> {
        if self.ready > 0 {
            self.buffer.drain(..std::mem::take(&mut self.ready));
            self.release();
        }
        let held = tap.with_rewriter(|rewriter| rewriter.holding()).flatten();
        let Some(bytes) = held.filter(|bytes| *bytes > UNBUDGETED_BYTES && self.permit.is_none()) else {
            return Ok(());
        };
        let ports = self.book.ports;
        let Ok(Ok(permit)) =
            Box::pin(tokio::time::timeout(BUDGET_PATIENCE, ports.budget.acquire_many(bytes.div_ceil(1024) as u32)))
                .await
        else {
            return Err(format!(
                "a response of {bytes} bytes found no room among the held frames for {BUDGET_PATIENCE:?}; raise --max-held-bytes"
            ));
        };
        self.book.relay.stats.bytes_held.add(permit.num_permits() * 1024);
        self.permit = Some(permit);
        self.buffer.reserve_exact(bytes.saturating_sub(self.buffer.len()) + UNBUDGETED_BYTES);
        Ok(())
    }

    /// Gives back the budget, and the large buffer that it paid for.
    fn release(&mut self) {
        let was_budgeted = self
            .permit
            .take()
            .inspect(|permit| self.book.relay.stats.bytes_held.subtract(permit.num_permits() * 1024))
            .is_some();
        if !self.buffer.is_empty() && !was_budgeted {
            return;
        }
        let leftover = self.buffer.clone();
        let mut emptied = std::mem::replace(&mut self.buffer, leftover);
        emptied.clear();
        // The pool is gone when a thread drops its last tasks on exit.
        let _ = POOL.try_with(|pool| {
            let mut pool = pool.borrow_mut();
            if pool.len() < MAX_POOLED && (1..=MAX_POOLED_BYTES).contains(&emptied.capacity()) {
                pool.push(emptied);
            }
        });
    }
}

impl Drop for Holder<'_> {
    fn drop(&mut self) {
        self.buffer.clear();
        self.release();
    }
}
