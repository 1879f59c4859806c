//! Socket options, and the ways a socket is opened and ended.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Result, anyhow};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::TcpStream;

use crate::wire::HostPort;

const BACKLOG: i32 = 4096;
/// How long a reset waits for the peer to take what was written before it.
const FLUSH_BEFORE_RESET: Duration = Duration::from_secs(5);

/// Holds a port without listening: connections are refused, and no outbound socket can take it.
pub fn reserve(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    // Without it, a restart fails for as long as old connections sit in TIME_WAIT.
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

pub fn start_listening(socket: Socket) -> io::Result<std::net::TcpListener> {
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

/// `flag` is the setting that the address came from.
pub fn listen(address: SocketAddr, flag: &str) -> Result<std::net::TcpListener> {
    reserve(address).and_then(start_listening).map_err(|error| {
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

/// Errors are ignored: they mean that the peer has already gone, which the first read reports.
pub fn tune(stream: &TcpStream) {
    let _ = stream.set_nodelay(true);
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(180)).with_interval(Duration::from_secs(30));
    let _ = SockRef::from(stream).set_tcp_keepalive(&keepalive);
}

/// Makes the coming close a reset. Clients back off after a reset as after a refusal, whereas a
/// FIN makes some of them redial hundreds of times a second.
pub fn reset(stream: &TcpStream) {
    let _ = stream.set_zero_linger();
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
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    SockRef::from(stream).set_tcp_notsent_lowat(1).is_ok()
        && poll(&mut [PollFd::new(stream, PollFlags::OUT)], Some(&Timespec::default())) == Ok(0)
}

#[cfg(not(target_os = "linux"))]
fn has_unsent_bytes(_: &TcpStream) -> bool {
    false
}

/// Whether an error is this process's own shortage, and so says nothing about the peer.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM))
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
