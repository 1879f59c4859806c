//! Socket options, and the ways a socket is opened and ended.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};
use std::time::Duration;

use anyhow::{Result, anyhow};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::{TcpListener, TcpStream};

pub use crate::dial::{reset, tune};
use crate::wire::HostPort;

const BACKLOG: i32 = 4096;
/// How long a reset waits for the peer to take what was written before it.
const FLUSH_BEFORE_RESET: Duration = Duration::from_secs(5);

fn bind(address: SocketAddr) -> io::Result<Socket> {
    let everywhere = address.ip() == Ipv6Addr::UNSPECIFIED;
    let socket = match Socket::new(Domain::for_address(address), Type::STREAM, None) {
        // One manifest serves every cluster, also one whose kernels have no IPv6.
        Err(error) if everywhere && Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT) => {
            return bind((Ipv4Addr::UNSPECIFIED, address.port()).into());
        }
        socket => socket?,
    };
    if everywhere {
        socket.set_only_v6(false)?;
    }
    // Without it, a restart fails for as long as old connections sit in TIME_WAIT.
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    // A port that the system chose is given up when the socket stops listening; one asked for by number is not.
    match socket.local_addr()?.as_socket().filter(|_| address.port() == 0) {
        Some(chosen) => bind(chosen),
        None => Ok(socket),
    }
}

/// Refuses connections and keeps the port. With SO_REUSEADDR left on, any other server could take it.
/// Where the system cannot do this, the socket goes on listening.
pub fn stop_listening(listener: &TcpListener) {
    let socket = SockRef::from(listener);
    let _ = (socket.set_reuse_address(false), socket.shutdown(Shutdown::Read));
}

/// Returns the same socket under a new descriptor, since the runtime remembers that the old one hung up.
pub fn listen_again(listener: &TcpListener) -> io::Result<TcpListener> {
    let socket = SockRef::from(listener).try_clone()?;
    socket.set_reuse_address(true)?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

/// `flag` is the setting that the address came from.
pub fn listen(address: SocketAddr, flag: &str) -> Result<std::net::TcpListener> {
    bind(address).and_then(|socket| socket.listen(BACKLOG).map(|()| socket.into())).map_err(|error| {
        let cause = match error.kind() {
            io::ErrorKind::AddrInUse => "address in use".to_owned(),
            io::ErrorKind::AddrNotAvailable => "this machine has no such address".to_owned(),
            io::ErrorKind::PermissionDenied => "ports below 1024 need privileges".to_owned(),
            _ => error.to_string(),
        };
        anyhow!("cannot listen on {address}: {cause}; choose another with {flag}")
    })
}

/// Whether dialling `address` plainly reaches `listener`, without looking a name up.
pub fn leads_to(address: &HostPort, listener: SocketAddr) -> bool {
    let ip = if address.host.eq_ignore_ascii_case("localhost") {
        Ok(Ipv4Addr::LOCALHOST.into())
    } else {
        address.host.parse::<IpAddr>()
    };
    address.port == listener.port()
        && ip.is_ok_and(|ip| listener.ip() == ip || (listener.ip().is_unspecified() && ip.is_loopback()))
}

/// A reset discards what is unsent, which may be the broker's last error, so that goes out first.
pub async fn flush_and_reset(stream: &TcpStream) {
    let deadline = tokio::time::Instant::now() + FLUSH_BEFORE_RESET;
    while has_unsent_bytes(stream) && tokio::time::Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    reset(stream);
}

/// With a low-water mark of one byte, a socket polls as writable only once all is sent.
#[cfg(target_os = "linux")]
fn has_unsent_bytes(stream: &TcpStream) -> bool {
    SockRef::from(stream).set_tcp_notsent_lowat(1).is_ok()
        && poll(&mut [PollFd::new(stream, PollFlags::OUT)], Some(&Timespec::default())) == Ok(0)
}

#[cfg(not(target_os = "linux"))]
fn has_unsent_bytes(_: &TcpStream) -> bool {
    false
}

pub enum PeerState {
    Connected,
    HalfClosed,
    Reset,
}

/// What the peer has done, even behind bytes that are still unread.
pub fn peer_state(stream: &TcpStream) -> PeerState {
    #[cfg(target_os = "linux")]
    let half_closed = PollFlags::RDHUP;
    #[cfg(not(target_os = "linux"))]
    let half_closed = PollFlags::empty();
    let mut polled = [PollFd::new(stream, half_closed)];
    match poll(&mut polled, Some(&Timespec::default())).map(|_| polled[0].revents()) {
        Ok(seen) if seen.intersects(PollFlags::ERR | PollFlags::HUP) => PeerState::Reset,
        Ok(seen) if !seen.is_empty() => PeerState::HalfClosed,
        _ => PeerState::Connected,
    }
}

/// How many connections fit the limit of open files, with `spare` of those kept back if that is
/// no more than half.
pub fn connections_that_fit(spare: u64) -> u64 {
    getrlimit(Resource::Nofile).current.map_or(u64::MAX, |files| (files - spare.min(files / 2)) / 2)
}

/// Each connection takes two descriptors, and the usual soft limit is 1,024.
pub fn raise_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!("cannot raise the limit of open files: {error}");
    }
}
