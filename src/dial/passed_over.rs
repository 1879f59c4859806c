//! Addresses that have lately let a client down, and so are tried last.

use std::hash::Hash;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

/// Long enough for a client that gave up on one to come back, even after its longest backoff.
const PASSED_OVER_FOR: Duration = Duration::from_secs(60);
const MAX_ADDRESSES: usize = 4096;

pub struct PassedOver<A>(Mutex<HashMap<A, Instant>>);

impl<A> Default for PassedOver<A> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<A: Hash + Eq> PassedOver<A> {
    pub fn add(&self, address: A) {
        let mut addresses = self.0.lock();
        addresses.retain(|_, since| since.elapsed() < PASSED_OVER_FOR);
        if addresses.len() < MAX_ADDRESSES {
            addresses.insert(address, Instant::now());
        }
    }

    pub fn remove(&self, address: &A) {
        self.0.lock().remove(address);
    }

    /// The others keep their order, and of these the one that failed longest ago comes first.
    pub fn put_last(&self, addresses: &mut [A]) {
        addresses.sort_by_cached_key(|address| self.since(address));
    }

    fn since(&self, address: &A) -> Option<Instant> {
        self.0.lock().get(address).copied().filter(|since| since.elapsed() < PASSED_OVER_FOR)
    }
}
