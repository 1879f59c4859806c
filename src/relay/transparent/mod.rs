//! The transparent route: connections that the firewall redirected, and where each was headed.

mod capability;
mod owned_table;
mod rules;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
pub use capability::take_up_net_admin;
use dashmap::DashSet;
pub use rules::{DEFAULT_MARK, Exemption, Rules};
use tokio::net::{TcpSocket, TcpStream};

use self::owned_table::OwnedTable;
use super::listener::{Listener, Target};
use super::{Relay, Transparent};
use crate::wire::HostPort;

/// A dial's own port and its destination.
type OwnDials = Arc<DashSet<(u16, SocketAddr)>>;

/// Redirected IPv4 arrives at 127.0.0.1 and IPv6 at ::1, so a loopback address stands for both.
pub fn bind(address: SocketAddr) -> Result<Vec<Arc<Listener>>> {
    anyhow::ensure!(
        cfg!(target_os = "linux"),
        "--transparent needs Linux's netfilter; use --bootstrap or --forward here"
    );
    let first = Listener::bind(address, "--transparent", Target::Transparent)?;
    let twin: Option<IpAddr> = match address.ip() {
        IpAddr::V4(ip) if ip.is_loopback() || ip.is_unspecified() => Some(Ipv6Addr::LOCALHOST.into()),
        IpAddr::V6(ip) if ip.is_loopback() => Some(Ipv4Addr::LOCALHOST.into()),
        _ => None,
    };
    // A machine that lacks the other family has no connections of it either.
    let twin = twin.filter(|ip| std::net::UdpSocket::bind((*ip, 0)).is_ok());
    let second = twin
        .map(|ip| Listener::bind(SocketAddr::new(ip, first.address.port()), "--transparent", Target::Transparent))
        .transpose()?;
    Ok([first].into_iter().chain(second).collect())
}

#[derive(Default)]
pub struct Interception {
    own_dials: Option<OwnDials>,
    table: Option<OwnedTable>,
}

/// While it lives, a connection that matches it is known to be the proxy's own.
pub struct OwnDial(OwnDials, (u16, SocketAddr));

impl Drop for OwnDial {
    fn drop(&mut self) {
        self.0.remove(&self.1);
    }
}

impl Interception {
    pub async fn start(route: Option<(&Transparent, u16)>) -> Result<Self> {
        let Some((settings, port)) = route else { return Ok(Self::default()) };
        let rules = Rules {
            proxy_port: port,
            broker_ports: settings.owned_ports.clone(),
            exemption: Exemption::Mark(settings.mark),
            bridges: settings.owned_bridges.clone(),
        };
        let table = if settings.owned_ports.is_empty() { None } else { Some(OwnedTable::create(rules).await?) };
        Ok(Self { own_dials: Some(OwnDials::default()), table })
    }

    /// Where the client was going, or why it must be refused.
    pub fn destination(&self, client: &TcpStream, peer: SocketAddr) -> Result<SocketAddr, &'static str> {
        let canonical = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
        let local = client.local_addr().map(canonical).ok();
        let destination = original_destination(client, canonical(peer).is_ipv4())
            .map(canonical)
            .filter(|destination| Some(*destination) != local);
        let destination = destination
            .ok_or("it was not redirected, and this listener relays nothing else; see `leaderlens redirect`")?;
        if self.own_dials.as_ref().is_some_and(|dials| dials.contains(&(peer.port(), destination))) {
            return Err(
                "it is the proxy's own connection to a broker, redirected back; exempt the proxy in the firewall rules by its uid or by --mark",
            );
        }
        Ok(destination)
    }

    /// Binds the socket first, so that its port is known before its connection can be redirected to us.
    pub fn note_own_dial(&self, socket: &TcpSocket, destination: SocketAddr) -> io::Result<Option<OwnDial>> {
        let Some(dials) = &self.own_dials else { return Ok(None) };
        socket.bind(SocketAddr::new(
            if destination.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() },
            0,
        ))?;
        let dial = (socket.local_addr()?.port(), destination);
        dials.insert(dial);
        Ok(Some(OwnDial(Arc::clone(dials), dial)))
    }

    /// Leaves connections to a dead broker alone, so that clients meet the real refusal.
    pub async fn let_through(&self, address: &HostPort, dead: bool) {
        if let (Some(table), Ok(ip)) = (&self.table, address.host.parse()) {
            table.let_through(SocketAddr::new(ip, address.port), dead).await;
        }
    }

    pub async fn stop_redirecting(&self) {
        if let Some(table) = &self.table {
            table.stop_redirecting().await;
        }
    }
}

/// Runs on the relay's own runtime, so that a hung relay stops renewing and traffic goes round it.
pub async fn keep_rules_alive(relay: Arc<Relay>) {
    if let Some(table) = &relay.interception.table {
        table.renew_forever().await;
    }
}

/// Java's sockets are IPv6 even toward IPv4 brokers, so the peer's family decides, not the socket's.
#[cfg(target_os = "linux")]
fn original_destination(client: &TcpStream, ipv4: bool) -> Option<SocketAddr> {
    let socket = socket2::SockRef::from(client);
    if ipv4 { socket.original_dst_v4() } else { socket.original_dst_v6() }.ok()?.as_socket()
}

#[cfg(not(target_os = "linux"))]
fn original_destination(_: &TcpStream, _: bool) -> Option<SocketAddr> {
    None
}
