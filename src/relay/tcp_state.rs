//! Asks Linux what has become of the bytes that a connection sent. A frozen broker's kernel still acknowledges
//! them, so this tells a dead path from a silent broker. It is what `ss` asks, and needs no privilege.

use std::net::{IpAddr, SocketAddr};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with};

use crate::track::Tcp;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST: u16 = 1;
const REQUEST_BYTES: u32 = 72;
const TCP: u8 = 6;
const RETRANSMIT_TIMER: u8 = 1;
const PROBE_TIMER: u8 = 4;

pub fn read(local: SocketAddr, peer: SocketAddr) -> Option<Tcp> {
    Some(match timer(local, peer)? {
        // Probes that get no answer, as when this host's own firewall drops them, show no closed window.
        (RETRANSMIT_TIMER, 1..) | (PROBE_TIMER, 2..) => Tcp::Resending,
        (PROBE_TIMER, _) => Tcp::WindowClosed,
        _ => Tcp::Acknowledged,
    })
}

/// The `idiag_timer` and `idiag_retrans` of sock_diag(7).
fn timer(local: SocketAddr, peer: SocketAddr) -> Option<(u8, u8)> {
    let padded = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    };
    let family = if local.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let (sequence_and_sender, any_state, any_interface, no_cookie) = ([0; 8], [0xff; 4], [0; 4], [0xff; 8]);
    let request: [&[u8]; 12] = [
        &REQUEST_BYTES.to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &REQUEST.to_ne_bytes(),
        &sequence_and_sender,
        &[family.as_raw() as u8, TCP, 0, 0],
        &any_state,
        &local.port().to_be_bytes(),
        &peer.port().to_be_bytes(),
        &padded(local),
        &padded(peer),
        &any_interface,
        &no_cookie,
    ];
    let socket =
        socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, Some(netlink::SOCK_DIAG)).ok()?;
    send(&socket, &request.concat(), SendFlags::DONTWAIT).ok()?;
    let mut answer = [0; 20];
    recv(&socket, &mut answer, RecvFlags::DONTWAIT).ok()?;
    let [_, _, _, _, low, high, .., timer, retransmissions] = answer;
    (u16::from_ne_bytes([low, high]) == SOCK_DIAG_BY_FAMILY).then_some((timer, retransmissions))
}
