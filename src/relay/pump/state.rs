//! Shows a connection's bytes to the observer and the rewriter, and holds what its two flows share.

use std::borrow::Cow;
use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::Side;
use super::flow::End;
use crate::memory::Memory;
use crate::relay::Relay;
use crate::relay::rewrite::Patcher;
use crate::security::Peer;
use crate::stats::{Refusal, RelayStats};
use crate::track::{Connection, Read, Time, Turn};
use crate::wire::Api;

/// A connection opens with ApiVersions, and at most a Metadata request behind it.
const MAX_OPENING_BYTES: usize = 16 << 10;
const MAX_OPENING_SLICES: usize = 16;

/// Shared by a connection's two flows, which run in one task, so its locks are contended only at shutdown.
pub struct SessionState<'r> {
    relay: &'r Relay,
    peer: SocketAddr,
    observer: Arc<Mutex<Connection>>,
    patcher: Option<Mutex<Box<Patcher<'r>>>>,
    /// What the client has sent, until the broker has sent anything. `None` from then on.
    opening: Mutex<Option<Vec<u8>>>,
    slices_moved: AtomicUsize,
    reset: AtomicBool,
}

impl<'r> SessionState<'r> {
    pub fn new(
        relay: &'r Relay,
        observer: Arc<Mutex<Connection>>,
        patcher: Option<Box<Patcher<'r>>>,
        peer: SocketAddr,
    ) -> Self {
        Self {
            relay,
            peer,
            observer,
            patcher: patcher.map(Mutex::new),
            opening: Mutex::new(Some(Vec::new())),
            slices_moved: AtomicUsize::new(0),
            reset: AtomicBool::new(false),
        }
    }

    /// Takes `skipped` unseen bytes and then `bytes`. Returns what to send for `bytes`, and how many
    /// of the next need not be seen.
    pub(super) async fn see<'a>(
        &self,
        side: Side,
        skipped: usize,
        bytes: &'a [u8],
    ) -> Result<(Cow<'a, [u8]>, usize), End> {
        if self.slices_moved() <= MAX_OPENING_SLICES {
            self.note_opening(side, skipped, bytes);
        }
        let mut read = Read { skipped, bytes, at: self.relay.clock.now() };
        let skippable = loop {
            match self.observe_for_a_turn(side, &mut read) {
                Some(skippable) => break skippable,
                None => tokio::task::yield_now().await,
            }
        };
        let Some(patcher) = &self.patcher else { return Ok((bytes.into(), skippable)) };
        let patched = match side {
            Side::Client => patcher.lock().client_sent(skipped, bytes).map(|skippable| (bytes.into(), skippable)),
            Side::Broker => patcher.lock().broker_sent(skipped, bytes),
        };
        let (bytes, patchers_skippable) = patched.map_err(|reason| self.unpatchable(reason))?;
        Ok((bytes, skippable.min(patchers_skippable)))
    }

    /// After the last turn, how many of the next bytes the observer need not see.
    fn observe_for_a_turn(&self, side: Side, read: &mut Read<'_>) -> Option<usize> {
        let mut observer = self.observer.lock();
        match side {
            Side::Client => (observer.clients_turn(read) == Turn::Last).then(|| observer.client_skippable()),
            Side::Broker => {
                let turn = observer.brokers_turn(read);
                if observer.learned_addresses() {
                    self.relay.new_addresses.notify_one();
                }
                (turn == Turn::Last).then(|| observer.broker_skippable())
            }
        }
    }

    /// Returns at once unless the last response gave this client addresses.
    pub(super) async fn until_ports_are_saved(&self) {
        if let Some(ports) = self.patcher.as_ref().and_then(|patcher| patcher.lock().take_ports_named()) {
            Box::pin(ports.until_saved()).await;
        }
    }

    /// A write of what `side` sent has had to wait, or has got through after waiting.
    pub(super) fn write_waiting(&self, side: Side, waiting: bool) {
        self.observe(|observer, now| match side {
            Side::Client => observer.broker_caught_up(now),
            Side::Broker => observer.client_is_reading(!waiting, now),
        });
    }

    pub(super) fn closed(&self, side: Side) {
        self.observe(|observer, now| match side {
            Side::Client => observer.client_closed(now),
            Side::Broker => observer.broker_closed(now),
        });
    }

    fn observe(&self, work: impl FnOnce(&mut Connection, Time)) {
        work(&mut self.observer.lock(), self.relay.clock.now());
    }

    pub(super) fn read_failed(&self, side: Side, error: &io::Error) -> End {
        // Under TLS 1.3, a rejected client certificate shows only after the handshake.
        let (peer, side) =
            if side == Side::Broker { (Peer::Broker, "its broker") } else { (Peer::Client, "the client") };
        if let Some(cause) = self.relay.tls.explain(error, peer) {
            self.relay.refuse_for_tls(
                &cause,
                format_args!("closed the connection from {}: TLS with {side} failed: {cause}", self.peer),
            );
        }
        End::ReadFailed
    }

    fn unpatchable(&self, reason: impl Display) -> End {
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

    pub(super) fn count_slice(&self) {
        self.slices_moved.fetch_add(1, Relaxed);
    }

    /// A client sends again what was held, unless it expected no answer.
    pub(super) fn holds_requests(&self) -> bool {
        self.relay.drain.is_holding() && self.observer.lock().is_answered_for_every_write()
    }

    pub(super) async fn released(&self) {
        self.relay.drain.released().await;
    }

    fn note_opening(&self, side: Side, skipped: usize, bytes: &[u8]) {
        let mut opening = self.opening.lock();
        let goes_on = side == Side::Client && skipped == 0 && self.slices_moved() < MAX_OPENING_SLICES;
        match opening.as_mut().filter(|opening| goes_on && opening.len() + bytes.len() <= MAX_OPENING_BYTES) {
            Some(opening) => opening.extend_from_slice(bytes),
            None => *opening = None,
        }
    }

    /// Whether all that the client has sent can be sent again, to another broker, and nothing be done twice.
    pub(super) fn is_opening(&self) -> bool {
        let observer = self.observer.lock();
        self.opening.lock().is_some()
            && observer.is_answered_for_every_write()
            && observer.awaits_only(|api| is_answered_at_once(api) && api != Api::SASL_AUTHENTICATE)
    }

    pub(super) fn take_opening(&self) -> Vec<u8> {
        self.opening.lock().take().unwrap_or_default()
    }

    /// How long a request has been out that any live broker answers at once.
    pub(super) fn silent_for(&self) -> Option<Duration> {
        let since = self.observer.lock().unanswered_since(is_answered_at_once)?;
        Some(self.relay.clock.now().since(since))
    }

    pub(super) fn awaits_metadata(&self) -> bool {
        self.observer.lock().awaits_metadata()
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

    pub(super) fn memory(&self) -> &Memory {
        self.relay.tracker.memory()
    }

    pub(super) fn stats(&self) -> &RelayStats {
        &self.relay.stats
    }
}

fn is_answered_at_once(api: Api) -> bool {
    api.is_handshake() || api == Api::METADATA
}
