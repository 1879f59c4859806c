//! Connecting to brokers, and noticing when one that was down is back.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpSocket, TcpStream, lookup_host};
use tokio::time::{Instant, sleep, timeout};

use super::transparent::OwnDial;
use super::{Relay, socket};
use crate::track::EndpointId;
use crate::wire::HostPort;

/// A broker that is back is noticed this soon, which bounds what the proxy adds to a stall.
const PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// One that has been down for long is probed less often; clients have backed off further by then.
const LONG_OUTAGE: Duration = Duration::from_secs(60);
const LONG_OUTAGE_PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// Addresses that no listener depends on are probed for this long, and this many at a time.
const BACKGROUND_PROBE_TIME: Duration = Duration::from_secs(3600);
const MAX_BACKGROUND_PROBES: usize = 256;

pub struct Dialled {
    pub stream: TcpStream,
    pub address: HostPort,
    pub endpoint: EndpointId,
    /// Must live as long as the connection.
    pub own: Option<OwnDial>,
}

impl Relay {
    /// Dials one address and tells the tracker how it went. `front` is the listener that leads there.
    pub(super) async fn dial(&self, address: &HostPort, front: Option<&HostPort>) -> io::Result<Dialled> {
        let (endpoint, started) = (self.tracker.endpoint(address, front), self.clock.now());
        let result = self.connect(address).await;
        if !result.as_ref().is_err_and(socket::is_shortage) {
            self.tracker.dialled(endpoint, result.is_ok(), started, self.clock.now());
        }
        result.map(|(stream, own)| Dialled { stream, address: address.clone(), endpoint, own })
    }

    /// The name is resolved each time, because a broker may come back at another address.
    async fn connect(&self, address: &HostPort) -> io::Result<(TcpStream, Option<OwnDial>)> {
        let limit = self.settings.dial_timeout;
        let timed_out = |what: &str| io::Error::new(io::ErrorKind::TimedOut, format!("{what} within {limit:?}"));
        let resolved = timeout(limit, lookup_host((address.host.as_str(), address.port)))
            .await
            .map_err(|_| timed_out("its name did not resolve"))?
            // A resolver that is out of descriptors says something else.
            .map_err(|error| TcpSocket::new_v4().err().filter(socket::is_shortage).unwrap_or(error))?;
        let mut failure = io::Error::other("its name has no address");
        for candidate in resolved {
            match timeout(limit, self.connect_to(candidate)).await {
                Ok(Ok(connected)) => return Ok(connected),
                Ok(Err(error)) => failure = error,
                Err(_) => failure = timed_out("no answer"),
            }
        }
        Err(failure)
    }

    async fn connect_to(&self, address: SocketAddr) -> io::Result<(TcpStream, Option<OwnDial>)> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        #[cfg(target_os = "linux")]
        if let Some(mark) = self.settings.mark {
            socket2::SockRef::from(&socket).set_mark(mark)?;
        }
        let own = self.interception.note_own_dial(&socket, address)?;
        let stream = socket.connect(address).await?;
        // Redialling a closed local port can end with the kernel connecting the socket to itself.
        if stream.local_addr()? == address {
            socket::reset(&stream);
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        socket::tune(&stream);
        Ok((stream, own))
    }

    /// Returns once a bare TCP connect to one of the addresses succeeds. Nothing is sent on it.
    pub(super) async fn probe_until_up(&self, addresses: impl Fn() -> Vec<HostPort>) {
        let began = Instant::now();
        loop {
            sleep(if began.elapsed() < LONG_OUTAGE { PROBE_INTERVAL } else { LONG_OUTAGE_PROBE_INTERVAL }).await;
            for address in addresses() {
                if self.dial(&address, None).await.is_ok() {
                    return tracing::info!(
                        "broker {} accepts connections again",
                        crate::text::printable(&address.to_string())
                    );
                }
            }
        }
    }

    /// For an address whose listener also fronts live brokers, and so stays open.
    pub(super) fn probe_in_background(self: &Arc<Self>, address: HostPort) {
        if self.probed.len() >= MAX_BACKGROUND_PROBES || !self.probed.insert(address.clone()) {
            return;
        }
        let relay = Arc::clone(self);
        tokio::spawn(async move {
            relay.interception.let_through(&address, true).await;
            let _gave_up = timeout(BACKGROUND_PROBE_TIME, relay.probe_until_up(|| vec![address.clone()])).await;
            relay.interception.let_through(&address, false).await;
            relay.probed.remove(&address);
        });
    }
}
