//! Shows a connection's bytes to the observer and the rewriter, and holds what its two flows share.

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Side;
use super::flow::End;
use crate::relay::Relay;
use crate::stats::Refusal;
use crate::track::{Connection, Time};
use crate::wire::Rewriter;

/// Shared by a connection's two flows, which run in one task, so its locks are never contended.
pub struct Tap<'r> {
    relay: &'r Relay,
    peer: SocketAddr,
    observer: Mutex<Connection>,
    rewriter: Option<Mutex<Box<Rewriter>>>,
    /// How many flows have read bytes that they have not written yet.
    busy: AtomicUsize,
    slices_moved: AtomicUsize,
    reset: AtomicBool,
}

pub struct Busy<'a>(&'a AtomicUsize);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl<'r> Tap<'r> {
    pub fn new(relay: &'r Relay, observer: Connection, rewriter: Option<Box<Rewriter>>, peer: SocketAddr) -> Self {
        Self {
            relay,
            peer,
            observer: Mutex::new(observer),
            rewriter: rewriter.map(Mutex::new),
            busy: AtomicUsize::new(0),
            slices_moved: AtomicUsize::new(0),
            reset: AtomicBool::new(false),
        }
    }

    pub fn with_rewriter<T>(&self, work: impl FnOnce(&mut Rewriter) -> T) -> Option<T> {
        self.rewriter.as_ref().map(|rewriter| work(&mut rewriter.lock()))
    }

    /// Takes `skipped` unseen bytes and then `bytes`. Returns how many of the next need not be seen.
    pub(super) fn see(&self, side: Side, skipped: usize, bytes: &[u8]) -> Result<usize, End> {
        let skippable = self.observe(|observer, now| match side {
            Side::Client => {
                observer.client_sent(skipped, bytes, now);
                observer.client_skippable()
            }
            Side::Broker => {
                observer.broker_sent(skipped, bytes, now);
                if observer.learned_addresses() {
                    self.relay.new_addresses.notify_one();
                }
                observer.broker_skippable()
            }
        });
        if side == Side::Broker {
            return Ok(skippable);
        }
        let rewriters_view =
            self.with_rewriter(|rewriter| rewriter.client_sent(skipped, bytes).map(|()| rewriter.client_skippable()));
        Ok(rewriters_view
            .transpose()
            .map_err(|error| self.unpatchable(error))?
            .map_or(skippable, |limit| limit.min(skippable)))
    }

    /// Takes what was just read, which is nothing at the end of the stream.
    pub(super) fn see_copied(&self, side: Side, bytes: &[u8]) -> Result<(Busy<'_>, usize), End> {
        if bytes.is_empty() {
            return Err(End::Fin);
        }
        self.relay.stats.bytes_copied.add(bytes.len());
        Ok((self.busy(), self.see(side, 0, bytes)?))
    }

    pub(super) fn closed(&self, side: Side) {
        self.observe(|observer, now| match side {
            Side::Client => observer.client_closed(now),
            Side::Broker => observer.broker_closed(now),
        });
    }

    fn observe<T>(&self, work: impl FnOnce(&mut Connection, Time) -> T) -> T {
        work(&mut self.observer.lock(), self.relay.clock.now())
    }

    pub(super) fn read_failed(&self, side: Side, error: &io::Error) -> End {
        // Under TLS 1.3, a rejected client certificate shows only after the handshake.
        if let Some(cause) = self.relay.tls.explain(error, side == Side::Broker) {
            let side = if side == Side::Broker { "its broker" } else { "the client" };
            self.relay.refuse(
                Refusal::Tls,
                &cause,
                format_args!("closed the connection from {}: TLS with {side} failed: {cause}", self.peer),
            );
        }
        End::ReadFailed
    }

    pub(super) fn unpatchable(&self, reason: impl Display) -> End {
        let reason = reason.to_string();
        let kind: String = reason.chars().filter(|letter| !letter.is_ascii_digit()).collect();
        self.relay.refuse(
            Refusal::Unpatchable,
            kind,
            format_args!(
                "closed the connection from {} rather than let a broker's address through: {reason}",
                self.peer
            ),
        );
        End::Unpatchable
    }

    pub(super) fn busy(&self) -> Busy<'_> {
        self.slices_moved.fetch_add(1, Relaxed);
        self.busy.fetch_add(1, Relaxed);
        Busy(&self.busy)
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.busy.load(Relaxed) == 0 && self.observer.lock().is_quiet()
    }

    pub(super) fn slices_moved(&self) -> usize {
        self.slices_moved.load(Relaxed)
    }

    pub(super) fn note_reset(&self) {
        self.reset.store(true, Relaxed);
    }

    pub(super) fn saw_reset(&self) -> bool {
        self.reset.load(Relaxed)
    }

    #[cfg(target_os = "linux")]
    pub(super) fn may_splice(&self) -> bool {
        self.relay.settings.splice
    }

    #[cfg(target_os = "linux")]
    pub(super) fn stats(&self) -> &crate::stats::RelayStats {
        &self.relay.stats
    }
}
