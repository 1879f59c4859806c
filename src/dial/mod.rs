//! From a broker's name to a connected socket, for the relay, the witness and the drill alike.

mod passed_over;
mod resolver;
mod socket;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;
use std::{fmt, io};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
pub use passed_over::PassedOver;
pub use resolver::{FRESH_FOR, Resolver};
pub use socket::{reset, tune};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{Instant, timeout};

use crate::wire::HostPort;

/// An address that has not answered in this time is not waited for before the next is tried too.
const HEAD_START: Duration = Duration::from_millis(250);

#[derive(Debug, Clone)]
pub enum DialError {
    Broker(String),
    /// The name server gave no answer, which says nothing about the broker.
    NameServer(String),
    /// The cause and the fix of a failure on this machine, which says nothing about it either.
    Ours(String),
}

impl From<io::Error> for DialError {
    fn from(error: io::Error) -> Self {
        socket::shortage(&error)
            .map_or_else(|| Self::Broker(error.to_string()), |fix| Self::Ours(format!("{error}; {fix}")))
    }
}

impl fmt::Display for DialError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Broker(cause) | Self::Ours(cause) => f.write_str(cause),
            Self::NameServer(cause) => write!(f, "its name cannot be looked up ({cause}); check the name server"),
        }
    }
}

pub struct Connected<T> {
    pub stream: TcpStream,
    pub peer: SocketAddr,
    /// How many addresses the name has.
    pub choices: usize,
    pub prepared: T,
}

/// In which a name's addresses are tried, but for those that are passed over.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Order {
    AsResolved,
    /// Each may be another broker. The family that the resolver prefers still comes first.
    Shuffled,
}

/// Sees each socket before it connects.
pub trait Prepare<T>: Fn(&TcpSocket, SocketAddr) -> io::Result<T> + Copy {}

impl<T, F: Fn(&TcpSocket, SocketAddr) -> io::Result<T> + Copy> Prepare<T> for F {}

#[derive(Default)]
pub struct Dialler {
    pub resolver: Resolver,
    pub passed_over: PassedOver<SocketAddr>,
    /// Set on every socket, so that firewall rules can tell ours from the app's.
    mark: Option<u32>,
}

impl Dialler {
    pub fn marking(mark: Option<u32>) -> Self {
        Self { mark, ..Self::default() }
    }

    /// A broker may come back at another address, so a cached one that fails is looked up again.
    pub async fn dial<T>(
        &self,
        address: &HostPort,
        order: Order,
        limit: Duration,
        prepare: impl Prepare<T>,
    ) -> Result<Connected<T>, DialError> {
        let began = Instant::now();
        let cached = self.resolver.resolve(&address.host, began - FRESH_FOR, limit).await?;
        let failure = match self.connect(&cached, address.port, order, limit, prepare).await {
            Err(failure @ DialError::Broker(_)) => failure,
            outcome => return outcome,
        };
        match self.resolver.resolve(&address.host, began, limit).await {
            Ok(current) if current.iter().any(|ip| !cached.contains(ip)) => {
                self.connect(&current, address.port, order, limit, prepare).await
            }
            _ => Err(failure),
        }
    }

    pub async fn connect<T>(
        &self,
        ips: &[IpAddr],
        port: u16,
        order: Order,
        limit: Duration,
        prepare: impl Prepare<T>,
    ) -> Result<Connected<T>, DialError> {
        let attempt = |peer: SocketAddr| async move {
            let no_answer = |_| Err(DialError::Broker(format!("no answer within {limit:?}")));
            let (stream, prepared) = timeout(limit, self.connect_to(peer, prepare)).await.unwrap_or_else(no_answer)?;
            Ok(Connected { stream, peer, choices: ips.len(), prepared })
        };
        let mut peers: Vec<_> = ips.iter().map(|ip| SocketAddr::new(*ip, port)).collect();
        if order == Order::Shuffled {
            fastrand::shuffle(&mut peers);
            peers.sort_by_key(|peer| Some(peer.is_ipv4()) != ips.first().map(IpAddr::is_ipv4));
        }
        self.passed_over.put_last(&mut peers);
        let (connected, failures) = first_to_succeed(Vec::from_iter(peers.into_iter().map(attempt))).await;
        // An address that we could not try may be the one where the broker is.
        let failure = failures.into_iter().max_by_key(|failure| matches!(failure, DialError::Ours(_)));
        connected.ok_or_else(|| failure.unwrap_or_else(|| DialError::Broker("its name has no address".into())))
    }

    async fn connect_to<T>(&self, address: SocketAddr, prepare: impl Prepare<T>) -> Result<(TcpStream, T), DialError> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        #[cfg(target_os = "linux")]
        if let Some(mark) = self.mark {
            let unmarked = |error| DialError::Ours(format!("{error}; --mark needs CAP_NET_ADMIN or CAP_NET_RAW"));
            socket2::SockRef::from(&socket).set_mark(mark).map_err(unmarked)?;
        }
        let prepared = prepare(&socket, address)?;
        let stream = socket.connect(address).await.map_err(|error| {
            if error.kind() == io::ErrorKind::AddrNotAvailable && socket::lacks_source_address(address) {
                DialError::Broker(format!("this machine has no address from which to reach {}", address.ip()))
            } else {
                error.into()
            }
        })?;
        // Redialling a closed local port can end with the kernel connecting the socket to itself.
        if stream.local_addr()? == address {
            reset(&stream);
            return Err(io::Error::from(io::ErrorKind::ConnectionRefused).into());
        }
        tune(&stream);
        Ok((stream, prepared))
    }
}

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
