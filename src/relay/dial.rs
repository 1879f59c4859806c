//! Connecting to brokers, and telling their failures from our own.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{Instant, timeout};

use super::resolver::FRESH_FOR;
use super::transparent::OwnDial;
use super::{Relay, socket};
use crate::track::EndpointId;
use crate::wire::HostPort;

/// An address that has not answered in this time is not waited for before the next is tried too.
const HEAD_START: Duration = Duration::from_millis(250);

#[derive(Debug, Clone)]
pub enum DialError {
    Broker(String),
    /// The cause and the fix of a failure on this machine, which says nothing about the broker.
    Ours(String),
}

impl From<io::Error> for DialError {
    fn from(error: io::Error) -> Self {
        socket::shortage(&error)
            .map_or_else(|| Self::Broker(error.to_string()), |fix| Self::Ours(format!("{error}; {fix}")))
    }
}

pub struct Dialled {
    pub stream: TcpStream,
    pub address: HostPort,
    pub endpoint: EndpointId,
    /// Must live as long as the connection.
    pub own: Option<OwnDial>,
}

type Connected = (TcpStream, Option<OwnDial>);

/// Starts the attempts in turn, each when the one before has failed or has had its head start.
/// Returns the first success, and the failures until then.
pub async fn first_to_succeed<T, E>(
    attempts: impl IntoIterator<Item = impl Future<Output = Result<T, E>>>,
) -> (Option<T>, Vec<E>) {
    let (mut waiting, mut running, mut failures) = (attempts.into_iter(), FuturesUnordered::new(), Vec::new());
    loop {
        running.extend(waiting.next());
        match timeout(HEAD_START, running.next()).await {
            Ok(Some(Ok(success))) => return (Some(success), failures),
            Ok(Some(Err(failure))) => failures.push(failure),
            Ok(None) => return (None, failures),
            Err(_head_start_is_over) => {}
        }
    }
}

impl Relay {
    /// Dials one address and tells the tracker how it went. `front` is the listener that leads there.
    pub(super) async fn dial(&self, address: &HostPort, front: Option<&HostPort>) -> Result<Dialled, DialError> {
        let (endpoint, started) = (self.tracker.endpoint(address, front), self.clock.now());
        let result = self.connect_anew_if_moved(address).await;
        if !matches!(result, Err(DialError::Ours(_))) {
            self.tracker.dialled(endpoint, result.is_ok(), started, self.clock.now());
        }
        result.map(|(stream, own)| Dialled { stream, address: address.clone(), endpoint, own })
    }

    /// A broker may come back at another address, so a cached one that fails is looked up again.
    async fn connect_anew_if_moved(&self, address: &HostPort) -> Result<Connected, DialError> {
        let (began, limit) = (Instant::now(), self.settings.dial_timeout);
        let cached = self.resolver.resolve(&address.host, began - FRESH_FOR, limit).await?;
        let failure = match self.connect(&cached, address.port, limit).await {
            Err(failure @ DialError::Broker(_)) => failure,
            outcome => return outcome,
        };
        match self.resolver.resolve(&address.host, began, limit).await {
            Ok(current) if current.iter().any(|ip| !cached.contains(ip)) => {
                self.connect(&current, address.port, limit).await
            }
            _ => Err(failure),
        }
    }

    pub(super) async fn connect(&self, ips: &[IpAddr], port: u16, limit: Duration) -> Result<Connected, DialError> {
        let attempt = |address: SocketAddr| async move {
            let no_answer = |_| Err(DialError::Broker(format!("no answer within {limit:?}")));
            timeout(limit, self.connect_to(address)).await.unwrap_or_else(no_answer)
        };
        let attempts: Vec<_> = ips.iter().map(|ip| attempt(SocketAddr::new(*ip, port))).collect();
        let (connected, failures) = first_to_succeed(attempts).await;
        // An address that we could not try may be the one where the broker is.
        let failure = failures.into_iter().max_by_key(|failure| matches!(failure, DialError::Ours(_)));
        connected.ok_or_else(|| failure.unwrap_or_else(|| DialError::Broker("its name has no address".into())))
    }

    async fn connect_to(&self, address: SocketAddr) -> Result<Connected, DialError> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        #[cfg(target_os = "linux")]
        if let Some(mark) = self.settings.mark {
            let unmarked = |error| DialError::Ours(format!("{error}; --mark needs CAP_NET_ADMIN or CAP_NET_RAW"));
            socket2::SockRef::from(&socket).set_mark(mark).map_err(unmarked)?;
        }
        let own = self.interception.note_own_dial(&socket, address)?;
        let stream = socket.connect(address).await.map_err(|error| {
            if error.kind() == io::ErrorKind::AddrNotAvailable && lacks_source_address(address) {
                DialError::Broker(format!("this machine has no address from which to reach {}", address.ip()))
            } else {
                error.into()
            }
        })?;
        // Redialling a closed local port can end with the kernel connecting the socket to itself.
        if stream.local_addr()? == address {
            socket::reset(&stream);
            return Err(io::Error::from(io::ErrorKind::ConnectionRefused).into());
        }
        socket::tune(&stream);
        Ok((stream, own))
    }
}

/// The kernel gives one error for "no local port" and "no local address", as where IPv6 is off.
/// UDP has ports of its own, and connecting it sends nothing.
fn lacks_source_address(to: SocketAddr) -> bool {
    let any: IpAddr = if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    UdpSocket::bind((any, 0)).is_ok_and(|socket| socket.connect(to).is_err())
}
