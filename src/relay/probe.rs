//! Notices when a broker that was down is back, with bare TCP connects on which nothing is sent.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Relay;
use crate::dial::{FRESH_FOR, Order};
use crate::text::printable;
use crate::wire::HostPort;

/// A broker that is back is noticed this soon, which bounds what the proxy adds to a stall.
const INTERVAL: Duration = Duration::from_millis(100);
/// One that has been down for long is probed less often; clients have backed off further by then.
pub const LONG_OUTAGE: Duration = Duration::from_secs(60);
const LONG_OUTAGE_INTERVAL: Duration = Duration::from_secs(1);
/// The kernel sends a lost SYN again only after seconds, so an unanswered probe is soon replaced.
const QUICK_ANSWER: Duration = Duration::from_millis(500);
/// Addresses that no listener depends on are probed for this long, and this many at a time.
const BACKGROUND_TIME: Duration = Duration::from_secs(3600);
const MAX_IN_BACKGROUND: usize = 256;

impl Relay {
    /// Probes all the addresses at once, and returns the first that accepts.
    pub(super) async fn probe_until_up<'a>(&self, addresses: &'a [HostPort]) -> &'a HostPort {
        let mut probes: FuturesUnordered<_> = addresses.iter().map(|address| self.until_up(address)).collect();
        let Some(address) = probes.next().await else { return std::future::pending().await };
        let now = self.clock.now();
        self.tracker.dialled(self.tracker.endpoint(address, None), true, now, now);
        tracing::info!("broker {} accepts connections again", printable(&address.to_string()));
        address
    }

    /// For an address whose listener also fronts live brokers, and so stays open.
    pub(super) fn probe_in_background(self: &Arc<Self>, address: HostPort) {
        if self.probed.len() >= MAX_IN_BACKGROUND || !self.probed.insert(address.clone()) {
            return;
        }
        let relay = Arc::clone(self);
        tokio::spawn(async move {
            relay.interception.let_through(&address, true).await;
            let _gave_up = timeout(BACKGROUND_TIME, relay.probe_until_up(std::slice::from_ref(&address))).await;
            relay.interception.let_through(&address, false).await;
            relay.probed.remove(&address);
        });
    }

    async fn until_up<'a>(&self, address: &'a HostPort) -> &'a HostPort {
        let (began, patience) = (Instant::now(), self.settings.dial_timeout);
        let quick = async {
            let mut next = began + INTERVAL;
            loop {
                sleep_until(next).await;
                next = Instant::now() + if began.elapsed() < LONG_OUTAGE { INTERVAL } else { LONG_OUTAGE_INTERVAL };
                if self.accepts(address, QUICK_ANSWER.min(patience)).await {
                    return;
                }
                self.tracker.still_unreachable(self.tracker.endpoint(address, None), self.clock.now());
            }
        };
        // For a broker that is up, and slower to accept than the quick probes allow.
        let patient = async {
            sleep(patience).await;
            while !self.accepts(address, patience).await {
                sleep(patience).await;
            }
        };
        tokio::select! {
            () = quick => address,
            () = patient => address,
        }
    }

    async fn accepts(&self, address: &HostPort, limit: Duration) -> bool {
        match self.dialler.resolver.resolve(&address.host, Instant::now() - FRESH_FOR, limit).await {
            Ok(ips) => self
                .dialler
                .connect(&ips, address.port, Order::AsResolved, limit, self.noting_own_dials())
                .await
                .is_ok(),
            Err(_) => false,
        }
    }
}
