//! Resolves the names that brokers advertise, so that the tracker can tell which broker a dialled
//! IP address is, and so that a broker whose address leads past the proxy is noticed.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::lookup_host;
use tokio::time::timeout;

use super::Relay;
use crate::wire::{BrokerId, HostPort};

const RESOLVE_AGAIN_AFTER: Duration = Duration::from_secs(30);

pub async fn follow_advertised_addresses(relay: Arc<Relay>, forward_listeners: Vec<SocketAddr>) {
    let settings = &relay.settings;
    if forward_listeners.is_empty() && settings.transparent.is_none() {
        return;
    }
    // On the other two routes the advertised address is meant to be the broker's own.
    let check_bypass = settings.check_bypass && settings.transparent.is_none() && settings.rewrite.is_none();
    loop {
        let _elapsed = timeout(RESOLVE_AGAIN_AFTER, relay.new_addresses.notified()).await;
        for (id, advertised) in relay.tracker.advertised() {
            let resolved =
                timeout(settings.dial_timeout, lookup_host((advertised.host.as_str(), advertised.port))).await;
            // A name that does not resolve here may well resolve for the client.
            let Ok(Ok(resolved)) = resolved else { continue };
            let ips: Vec<IpAddr> = resolved.map(|address| address.ip().to_canonical()).collect();
            let bypassed = check_bypass && !leads_here(&ips, advertised.port, &forward_listeners);
            relay.tracker.resolved(id, ips, bypassed.then(|| explain_bypass(id, &advertised)), relay.clock.now());
        }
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
