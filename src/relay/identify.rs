//! Resolves the names that brokers advertise, so that the tracker can tell which broker a dialled
//! IP address is, and so that a broker whose address leads past the proxy is noticed.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use tokio::time::{Instant, timeout};

use super::Relay;
use crate::dial::FRESH_FOR;
use crate::wire::{BrokerId, HostPort};

const RESOLVE_AGAIN_AFTER: Duration = Duration::from_secs(30);
const LOOKUPS_AT_ONCE: usize = 16;

pub async fn follow_advertised_addresses(relay: Arc<Relay>, forward_listeners: Vec<SocketAddr>) {
    let settings = &relay.settings;
    if forward_listeners.is_empty() && settings.transparent.is_none() {
        return;
    }
    // On the other two routes the advertised address is meant to be the broker's own.
    let check_bypass = settings.check_bypass && settings.transparent.is_none() && settings.rewrite.is_none();
    let identify = |(id, advertised): (BrokerId, HostPort)| {
        let (relay, forward_listeners) = (&relay, &forward_listeners);
        async move {
            let resolved =
                relay.dialler.resolver.resolve(&advertised.host, Instant::now() - FRESH_FOR, settings.dial_timeout);
            // A name that does not resolve here may well resolve for the client.
            let Ok(ips) = resolved.await else { return };
            let ips: Vec<IpAddr> = ips.iter().map(IpAddr::to_canonical).collect();
            let bypassed = check_bypass && !leads_here(&ips, advertised.port, forward_listeners);
            relay.tracker.resolved(id, ips, bypassed.then(|| explain_bypass(id, &advertised)), relay.clock.now());
        }
    };
    loop {
        let _elapsed = timeout(RESOLVE_AGAIN_AFTER, relay.new_addresses.notified()).await;
        futures_util::stream::iter(relay.tracker.advertised()).for_each_concurrent(LOOKUPS_AT_ONCE, identify).await;
    }
}

impl Relay {
    /// The host names under which brokers advertise an IP address and port.
    pub(super) async fn names_of(&self, ip: IpAddr, port: u16) -> Vec<String> {
        let advertised = self.tracker.advertised().into_iter().filter(|(_, address)| address.port == port);
        let hosts: BTreeSet<String> = advertised.map(|(_, address)| address.host.to_lowercase()).collect();
        let leads_there = |host: String| async move {
            self.dialler.resolver.recall(&host).await.iter().any(|known| known.to_canonical() == ip).then_some(host)
        };
        join_all(hosts.into_iter().map(leads_there)).await.into_iter().flatten().collect()
    }
}

fn leads_here(ips: &[IpAddr], port: u16, listeners: &[SocketAddr]) -> bool {
    // Only an address of this machine can be bound.
    let is_local = |ip: &IpAddr| UdpSocket::bind((*ip, 0)).is_ok();
    listeners
        .iter()
        .filter(|listener| listener.port() == port)
        .any(|listener| ips.contains(&listener.ip()) || (listener.ip().is_unspecified() && ips.iter().any(is_local)))
}

fn explain_bypass(id: BrokerId, advertised: &HostPort) -> String {
    format!(
        "bypass: broker {id} advertises {advertised}, which is no --forward listener, so clients go straight to it unobserved; \
         make it advertise the proxy's address (advertised.listeners), or use --bootstrap or --transparent"
    )
}
