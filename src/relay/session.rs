//! One client connection from accept to close: find its broker, dial, secure both legs, pump.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::net::TcpStream;

use super::dial::Dialled;
use super::door::{Door, Target};
use super::drain::Seat;
use super::pump::{self, Leg, Tap};
use super::rewrite::Holder;
use super::{Relay, socket};
use crate::stats::Refusal;
use crate::track::Connection;
use crate::wire::HostPort;

pub fn start(relay: &Arc<Relay>, door: &Arc<Door>, client: TcpStream, peer: SocketAddr) {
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
    tokio::spawn(run(Seat::take(relay), Arc::clone(door), client, peer));
}

async fn run(seat: Seat, door: Arc<Door>, client: TcpStream, peer: SocketAddr) {
    let relay = seat.relay();
    // Boxed, because an idle connection would otherwise carry the handshakes' state for life.
    let Some(Dialled { stream, address, endpoint, own: _own }) =
        Box::pin(reach_broker(relay, &door, &client, peer)).await
    else {
        return socket::reset(&client);
    };
    let holder = Holder::for_connection(relay, &door, &client);
    let Some((client, broker)) = Box::pin(relay.secure(client, peer, stream, &address, endpoint)).await else { return };
    let tap = Tap::new(
        relay,
        Connection::new(Arc::clone(&relay.tracker), peer.ip(), endpoint),
        holder.as_ref().map(Holder::rewriter),
        peer,
    );
    let legs: [Leg; 2] = [client, broker];
    pump::run(legs, &tap, holder, seat.closing()).await;
}

async fn reach_broker(relay: &Arc<Relay>, door: &Door, client: &TcpStream, peer: SocketAddr) -> Option<Dialled> {
    let addresses = match door.target {
        Target::Transparent => match relay.interception.destination(client, peer) {
            Ok(destination) => vec![HostPort::from(destination)],
            Err(reason) => {
                relay.refuse(
                    Refusal::NotRedirected,
                    reason,
                    format_args!("refused a connection from {peer} to {}: {reason}", door.address),
                );
                return None;
            }
        },
        _ => door.addresses(relay),
    };
    let front = matches!(door.target, Target::Forward(_)).then(|| HostPort::from(door.address));
    let mut failures = Vec::new();
    for (skipped, address) in addresses.iter().enumerate() {
        match relay.dial(address, front.as_ref()).await {
            Ok(dialled) => {
                door.preferred.store((door.preferred.load(Relaxed) + skipped) % addresses.len(), Relaxed);
                addresses.iter().take(skipped).for_each(|down| relay.probe_in_background(down.clone()));
                return Some(dialled);
            }
            Err(error) if socket::is_shortage(&error) => {
                relay.refuse(
                    Refusal::OutOfResources,
                    "dial",
                    format_args!(
                        "cannot open a connection to {address}: {error}; raise the limit of open files (ulimit -n)"
                    ),
                );
                return None;
            }
            Err(error) => failures.push(format!("{address}: {error}")),
        }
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
    match door.target {
        Target::Transparent => addresses.into_iter().for_each(|down| relay.probe_in_background(down)),
        _ => door.report_dead(),
    }
    None
}
