//! Shutting down so that it costs each client one dropped connection, and no write its answer.
//!
//! Nothing is closed here. Clients are served until the process ends, and then lose every connection at once: one that
//! is refused while the old process lingers backs off, and comes late to the new one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::Relay;
use crate::track::Connection;
use crate::wire::Api;

const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// An app between two connections is not yet an app that has gone.
const GONE_AFTER: Duration = Duration::from_millis(300);
/// How long slow requests get, once the grace period is over. Everybody is served meanwhile.
const SLOW_REQUESTS_GET: Duration = Duration::from_secs(5);
/// How long new requests are held back for the answers to those that are out. Every client waits this out.
const MAX_HOLD: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Drain {
    holding: AtomicBool,
    connections: DashMap<u64, Arc<Mutex<Connection>>>,
    next_seat: AtomicU64,
}

impl Drain {
    pub fn is_holding(&self) -> bool {
        self.holding.load(Relaxed)
    }

    /// It is so rare that it can look again and again, which spares every connection a waker.
    pub async fn released(&self) {
        while self.is_holding() {
            sleep(POLL_INTERVAL).await;
        }
    }
}

/// A connection's place among those that are open.
pub struct Seat {
    relay: Arc<Relay>,
    id: u64,
}

impl Seat {
    pub fn take(relay: &Arc<Relay>) -> Self {
        relay.stats.open.add(1);
        Self { relay: Arc::clone(relay), id: relay.drain.next_seat.fetch_add(1, Relaxed) }
    }

    pub fn relay(&self) -> &Arc<Relay> {
        &self.relay
    }

    pub fn watch(&self, connection: Connection) -> Arc<Mutex<Connection>> {
        let shared = Arc::new(Mutex::new(connection));
        self.relay.drain.connections.insert(self.id, Arc::clone(&shared));
        shared
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.relay.drain.connections.remove(&self.id);
        self.relay.stats.open.subtract(1);
    }
}

impl Relay {
    /// Serves as usual, new connections too, until the app has gone or `grace` is over.
    pub async fn linger(&self, grace: Duration) {
        let (began, mut last_needed) = (Instant::now(), Instant::now());
        while began.elapsed() < grace && last_needed.elapsed() < GONE_AFTER {
            sleep(POLL_INTERVAL * 4).await;
            if self.stats.open.get() > 0 || self.tracker.has_confirmed_stalls() {
                last_needed = Instant::now();
            }
        }
    }

    /// Brings the traffic to a point at which it can be cut. Returns how many connections still wait for an answer.
    pub async fn come_to_rest(&self) -> usize {
        self.interception.stop_redirecting().await;
        let deadline = Instant::now() + SLOW_REQUESTS_GET;
        loop {
            self.await_answers(MAX_HOLD / 2, deadline).await;
            self.drain.holding.store(true, Relaxed);
            let unanswered = self.await_answers(Duration::ZERO, Instant::now() + MAX_HOLD).await;
            let is_last_try = unanswered == 0 || Instant::now() >= deadline;
            self.drain.holding.store(is_last_try, Relaxed);
            // An answer is seen just before it is written on, and held requests need a moment to go.
            sleep(POLL_INTERVAL * 2).await;
            if is_last_try {
                return unanswered;
            }
        }
    }

    /// Returns how many connections still have a request out that is at least that old.
    async fn await_answers(&self, age: Duration, deadline: Instant) -> usize {
        // The broker holds these on purpose, and to ask again costs nothing.
        let is_awaited = |api| !matches!(api, Api::FETCH | Api::SHARE_FETCH | Api::JOIN_GROUP | Api::SYNC_GROUP);
        loop {
            let sent = self.drain.connections.iter().filter_map(|each| each.lock().unanswered_since(is_awaited));
            let waiting = sent.filter(|sent| self.clock.now().since(*sent) >= age).count();
            if waiting == 0 || Instant::now() >= deadline {
                return waiting;
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}
