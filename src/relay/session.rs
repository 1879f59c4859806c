//! One client connection from accept to close: find its broker, dial, secure both transports, pump.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};

use super::choice::Choice;
use super::dial::Dialled;
use super::drain::Seat;
use super::listener::{Listener, Target};
use super::pump::{self, Outcome, SessionState};
use super::rewrite::Patcher;
use super::{Relay, socket};
use crate::dial::{Connected, DialError, Order, first_to_succeed};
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
    let Some(mut dialled) = Box::pin(reach_broker(relay, &listener, &client, peer)).await else {
        return socket::reset(&client);
    };
    let Some((mut client, asked_for)) = Box::pin(relay.secure_client(client, peer)).await else { return };
    let mut unanswered = Vec::new();
    for tried in 1.. {
        let choice = Choice::new(relay, &listener, &dialled, tried);
        let Dialled { connected: Connected { stream, prepared: _own, .. }, address, endpoint, .. } = dialled;
        #[cfg(target_os = "linux")]
        let ends = stream.local_addr().ok().zip(stream.peer_addr().ok());
        let (began, securing) =
            (Instant::now(), relay.secure_broker(stream, &address, &listener.target, asked_for.clone()));
        match Box::pin(timeout(choice.limit().unwrap_or(Duration::MAX), securing)).await {
            Ok(Some(broker)) => {
                let patcher = Patcher::for_connection(relay, &listener, client.socket(), &address);
                let connection = Connection::new(Arc::clone(&relay.tracker), peer.ip(), endpoint);
                #[cfg(target_os = "linux")]
                let connection = connection.with_tcp(move || ends.and_then(crate::sockets::tcp_state));
                let state = SessionState::new(relay, seat.watch(connection), patcher, peer);
                match pump::run(&mut client, broker, &state, &choice, unanswered).await {
                    Outcome::Over => return,
                    Outcome::Unanswered(requests) => unanswered = requests,
                }
            }
            Ok(None) => {
                choice.pass_over_if_silent_for(Some(began.elapsed()));
                break;
            }
            Err(_silent) => choice.pass_over_if_silent_for(Some(began.elapsed())),
        }
        let Some(another) = Box::pin(reach_broker(relay, &listener, client.socket(), peer)).await else { break };
        dialled = another;
    }
    socket::reset(client.socket());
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
    let order = if matches!(listener.target, Target::Bootstrap(_)) { Order::Shuffled } else { Order::AsResolved };
    let attempts: Vec<_> = addresses
        .iter()
        .map(|address| relay.dial(address, front.as_ref(), order).map_err(move |error| (address, error)))
        .collect();
    let reached_before = listener.times_reached();
    let (dialled, errors) = first_to_succeed(attempts).await;
    let (mut down, mut failures, mut our_failure) = (Vec::new(), Vec::new(), None);
    let mut refusal = Refusal::NameServer;
    for (address, error) in errors {
        match error {
            DialError::Ours(cause) => our_failure = Some(format!("cannot open a connection to {address}: {cause}")),
            DialError::NameServer(_) => failures.push(format!("{address}: {error}")),
            DialError::Broker(cause) => {
                refusal = Refusal::BrokerUnreachable;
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
        let outrun = addresses.iter().take_while(|address| **address != dialled.address);
        outrun.for_each(|address| listener.passed_over.add(address.clone()));
        listener.note_reached();
        return Some(dialled);
    }
    if let Some(message) = our_failure {
        relay.refuse(Refusal::OutOfResources, "dial", message);
        return None;
    }
    let failures = if failures.is_empty() {
        refusal = Refusal::BrokerUnreachable;
        "whose address now belongs to another broker".to_owned()
    } else {
        failures.join(", ")
    };
    relay.refuse(
        refusal,
        &failures,
        format_args!("cannot reach broker {failures}; clients are refused until it is back"),
    );
    None
}
