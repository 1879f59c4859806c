//! Shutting down without cutting a request short.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Poll, Waker};
use std::time::Duration;

use dashmap::DashMap;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::Relay;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// An app between two connections is not yet an app that has gone.
const GONE_AFTER: Duration = Duration::from_millis(300);
/// How long requests in flight get, once the grace period is over.
const CLOSE_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Drain {
    closing: AtomicBool,
    began_closing: Notify,
    /// Connections register once and then only read the flag: they are polled for every request.
    wakers: DashMap<u64, Waker>,
    next_seat: AtomicU64,
}

impl Drain {
    pub async fn closing(&self) {
        let notified = self.began_closing.notified();
        if !self.closing.load(Ordering::SeqCst) {
            notified.await;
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
        Self { relay: Arc::clone(relay), id: relay.drain.next_seat.fetch_add(1, Ordering::Relaxed) }
    }

    pub fn relay(&self) -> &Arc<Relay> {
        &self.relay
    }

    /// Must stay in one task, whose waker it registers.
    pub fn closing(&self) -> impl Future<Output = ()> {
        let (drain, mut registered) = (&self.relay.drain, false);
        poll_fn(move |cx| {
            if !std::mem::replace(&mut registered, true) {
                drain.wakers.insert(self.id, cx.waker().clone());
            }
            if drain.closing.load(Ordering::SeqCst) { Poll::Ready(()) } else { Poll::Pending }
        })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.relay.drain.wakers.remove(&self.id);
        self.relay.stats.open.subtract(1);
    }
}

impl Relay {
    /// Serves as usual, new connections too, until the app has gone or `grace` is over.
    pub async fn linger(&self, grace: Duration) {
        let (began, mut last_needed) = (Instant::now(), Instant::now());
        while began.elapsed() < grace && last_needed.elapsed() < GONE_AFTER {
            sleep(POLL_INTERVAL).await;
            if self.stats.open.get() > 0 || self.tracker.has_confirmed_stalls() {
                last_needed = Instant::now();
            }
        }
    }

    /// Stops accepting and closes each connection once nothing is in flight on it. Returns how
    /// many were still busy at the deadline.
    pub async fn close(&self) -> u64 {
        self.interception.stop_redirecting().await;
        self.drain.closing.store(true, Ordering::SeqCst);
        self.drain.began_closing.notify_waiters();
        self.drain.wakers.iter().for_each(|waker| waker.wake_by_ref());
        let began = Instant::now();
        while self.stats.open.get() > 0 && began.elapsed() < CLOSE_DEADLINE {
            sleep(POLL_INTERVAL).await;
        }
        self.stats.open.get()
    }
}
