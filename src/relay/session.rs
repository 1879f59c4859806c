//! One client connection from accept to close: find its broker, dial, secure both transports, pump.

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::TryFutureExt;
use tokio::net::TcpStream;

use super::dial::{DialError, Dialled, first_to_succeed};
use super::drain::Seat;
use super::listener::{Listener, Target};
use super::pump::{self, SessionState};
use super::rewrite::Patcher;
use super::{Relay, socket};
use crate::stats::Refusal;
use crate::track::Connection;
use crate::wire::HostPort;

pub fn start(relay: &Arc<Relay>, listener: &Arc<Listener>, client: TcpStream, peer: SocketAddr) {
    relay.stats.accepted.add(1);
    let open = relay.stats.open.get();
    let limits = [
        (relay.settings.max_connections as u64, Refusal::ConnectionLimit, "--max-connections"),
        (
            socket::connections_that_fit(relay.settings.spare_descriptors()),
            Refusal::OutOfResources,
            "the limit of open files (ulimit -n)",
        ),
    ];
    if let Some((limit, refusal, setting)) = limits.into_iter().find(|(limit, ..)| open >= *limit) {
        relay.refuse(refusal, "", format_args!("refused a connection from {peer}: {limit} are open; raise {setting}"));
        return socket::reset(&client);
    }
    socket::tune(&client);
    tokio::spawn(run(Seat::take(relay), Arc::clone(listener), client, peer));
}

async fn run(seat: Seat, listener: Arc<Listener>, client: TcpStream, peer: SocketAddr) {
    let relay = seat.relay();
    // Boxed, because an idle connection would otherwise carry the handshakes' state for life.
    let Some(Dialled { stream, address, endpoint, own: _own }) =
        Box::pin(reach_broker(relay, &listener, &client, peer)).await
    else {
        return socket::reset(&client);
    };
    let patcher = Patcher::for_connection(relay, &listener, &client, &address);
    #[cfg(target_os = "linux")]
    let ends = stream.local_addr().ok().zip(stream.peer_addr().ok());
    let Some(transports) = Box::pin(relay.secure(client, peer, stream, &address, &listener.target)).await else {
        return;
    };
    let connection = Connection::new(Arc::clone(&relay.tracker), peer.ip(), endpoint);
    #[cfg(target_os = "linux")]
    let connection =
        connection.with_path(move || ends.is_some_and(|(local, broker)| super::resending::is_resending(local, broker)));
    let state = SessionState::new(relay, connection, patcher, peer);
    pump::run(transports, &state, seat.closing()).await;
}

async fn reach_broker(
    relay: &Arc<Relay>,
    listener: &Listener,
    client: &TcpStream,
    peer: SocketAddr,
) -> Option<Dialled> {
    let addresses = match listener.target {
        Target::Transparent => match relay.interception.destination(client, peer) {
            Ok(destination) => vec![HostPort::from(destination)],
            Err(reason) => {
                relay.refuse(
                    Refusal::NotRedirected,
                    reason,
                    format_args!("refused a connection from {peer} to {}: {reason}", listener.address),
                );
                return None;
            }
        },
        _ => listener.addresses(relay),
    };
    let front = matches!(listener.target, Target::Forward(_)).then(|| HostPort::from(listener.address));
    let attempts: Vec<_> = addresses
        .iter()
        .map(|address| relay.dial(address, front.as_ref()).map_err(move |error| (address, error)))
        .collect();
    let reached_before = listener.times_reached();
    let (dialled, errors) = first_to_succeed(attempts).await;
    let (mut down, mut failures, mut our_failure) = (Vec::new(), Vec::new(), None);
    for (address, error) in errors {
        match error {
            DialError::Ours(cause) => our_failure = Some(format!("cannot open a connection to {address}: {cause}")),
            DialError::Broker(cause) => {
                down.push(address.clone());
                failures.push(format!("{address}: {cause}"));
            }
        }
    }
    if dialled.is_some() || our_failure.is_some() || matches!(listener.target, Target::Transparent) {
        down.into_iter().for_each(|address| relay.probe_in_background(address));
    } else if listener.times_reached() == reached_before
        && listener.addresses(relay).iter().all(|address| addresses.contains(address))
    {
        // Otherwise a newer dial has got through, or the broker has moved during this one.
        listener.refuse();
    }
    if let Some(dialled) = dialled {
        listener.prefer(&dialled.address);
        return Some(dialled);
    }
    if let Some(message) = our_failure {
        relay.refuse(Refusal::OutOfResources, "dial", message);
        return None;
    }
    let failures = if failures.is_empty() {
        "whose address now belongs to another broker".to_owned()
    } else {
        failures.join(", ")
    };
    relay.refuse(
        Refusal::BrokerUnreachable,
        &failures,
        format_args!("cannot reach broker {failures}; clients are refused until it is back"),
    );
    None
}
