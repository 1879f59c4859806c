//! What every connection's socket needs, and telling this machine's failures from a peer's.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use rustix::io::Errno;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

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

/// The fix for an error that is this machine's own shortage, and so says nothing about the peer.
pub fn shortage(error: &io::Error) -> Option<&'static str> {
    match Errno::from_io_error(error)? {
        Errno::MFILE | Errno::NFILE => Some("raise the limit of open files (ulimit -n)"),
        Errno::NOBUFS | Errno::NOMEM | Errno::NOSPC => Some("the kernel is short of memory for sockets"),
        Errno::ADDRNOTAVAIL | Errno::ADDRINUSE | Errno::AGAIN => {
            Some("this machine is out of local ports; widen net.ipv4.ip_local_port_range, or open fewer connections")
        }
        _ => None,
    }
}

/// The kernel gives one error for "no local port" and "no local address", as where IPv6 is off.
/// UDP has ports of its own, and connecting it sends nothing.
pub fn lacks_source_address(to: SocketAddr) -> bool {
    let any: IpAddr = if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    UdpSocket::bind((any, 0)).is_ok_and(|socket| socket.connect(to).is_err())
}
