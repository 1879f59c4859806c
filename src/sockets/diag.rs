//! Asks Linux about TCP sockets, through sock_diag(7). It is what `ss` asks, and needs no privilege.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with};

use super::socket::{Info, Phase, Socket};
use crate::track::Tcp;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const ERROR: u16 = 2;
const DONE: u16 = 3;
const REQUEST: u16 = 1;
const DUMP: u16 = 0x300;
const REQUEST_BYTES: u32 = 72;
const HEADER_BYTES: usize = 16;
const MESSAGE_BYTES: usize = 72;
const TCP: u8 = 6;
const INFO: u16 = 2;
const ESTABLISHED: u8 = 1;
const SYN_SENT: u8 = 2;
const CLOSE_WAIT: u8 = 8;
const LAST_ACK: u8 = 9;
const RETRANSMIT_TIMER: u8 = 1;
const PROBE_TIMER: u8 = 4;
/// So that their answers fit the socket's buffer.
const ASKED_AT_ONCE: usize = 32;

/// The local end, and the far one.
pub type Ends = (SocketAddr, SocketAddr);

pub struct Diag {
    socket: OwnedFd,
    buffer: Vec<u8>,
}

/// What has become of the bytes that a connection sent. A frozen broker's kernel still acknowledges them, so this tells
/// a dead path from a silent broker.
pub fn tcp_state(ends: Ends) -> Option<Tcp> {
    Some(Diag::with_buffer(1024).ok()?.look_up(&[ends]).ok()?.pop()?.tcp)
}

impl Diag {
    pub fn open() -> io::Result<Self> {
        Self::with_buffer(32 << 10)
    }

    fn with_buffer(bytes: usize) -> io::Result<Self> {
        let socket =
            socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, Some(netlink::SOCK_DIAG))?;
        Ok(Self { socket, buffer: vec![0; bytes] })
    }

    /// Those that are dialling or open. The kernel goes through its whole table for this.
    pub fn list(&mut self, wanted: impl Fn(&Socket) -> bool) -> io::Result<Vec<Socket>> {
        let mut sockets = Vec::new();
        for any in [IpAddr::from(Ipv4Addr::UNSPECIFIED), Ipv6Addr::UNSPECIFIED.into()].map(|ip| SocketAddr::new(ip, 0))
        {
            let request = request((any, any), REQUEST | DUMP, 1 << ESTABLISHED | 1 << SYN_SENT);
            send(&self.socket, &request, SendFlags::empty())?;
            while self.receive(|socket| sockets.extend(wanted(&socket).then_some(socket)))? != Some(DONE) {}
        }
        Ok(sockets)
    }

    /// Those of them that still exist.
    pub fn look_up(&mut self, all: &[Ends]) -> io::Result<Vec<Socket>> {
        let mut sockets = Vec::new();
        for some in all.chunks(ASKED_AT_ONCE) {
            let requests = Vec::from_iter(some.iter().flat_map(|ends| request(*ends, REQUEST, u32::MAX)));
            send(&self.socket, &requests, SendFlags::empty())?;
            for _ in some {
                self.receive(|socket| sockets.push(socket))?;
            }
        }
        Ok(sockets)
    }

    /// Returns `DONE` if no more is coming for the request. The kernel has answered by the time that it takes one.
    fn receive(&mut self, mut found: impl FnMut(Socket)) -> io::Result<Option<u16>> {
        let (length, _) = recv(&self.socket, &mut self.buffer[..], RecvFlags::DONTWAIT)?;
        let mut rest = self.buffer.get(..length).unwrap_or_default();
        while let Some((message, after)) = number(rest, 0)
            .filter(|size| *size as usize >= HEADER_BYTES)
            .and_then(|size| rest.split_at_checked(size as usize))
        {
            if matches!(field(message, 4).map(u16::from_ne_bytes), Some(DONE | ERROR)) {
                return Ok(Some(DONE));
            }
            message.get(HEADER_BYTES..).and_then(parse).into_iter().for_each(&mut found);
            rest = after;
        }
        Ok(None)
    }
}

fn request((local, peer): Ends, flags: u16, states: u32) -> Vec<u8> {
    let padded = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    };
    let family = if local.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let (sequence_and_sender, any_interface, no_cookie) = ([0; 8], [0; 4], [0xff; 8]);
    let fields: [&[u8]; 12] = [
        &REQUEST_BYTES.to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &sequence_and_sender,
        &[family.as_raw() as u8, TCP, 1 << (INFO - 1), 0],
        &states.to_ne_bytes(),
        &local.port().to_be_bytes(),
        &peer.port().to_be_bytes(),
        &padded(local),
        &padded(peer),
        &any_interface,
        &no_cookie,
    ];
    fields.concat()
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    field(bytes, at).map(u32::from_ne_bytes)
}

/// An `inet_diag_msg`, and the `tcp_info` among its attributes.
fn parse(message: &[u8]) -> Option<Socket> {
    let [family, state, timer, retransmissions] = field(message, 0)?;
    let end = |port: usize, address: usize| {
        let is_v4 = u16::from(family) == AddressFamily::INET.as_raw();
        let ip =
            if is_v4 { IpAddr::from(field::<4>(message, address)?) } else { field::<16>(message, address)?.into() };
        Some(SocketAddr::new(ip, u16::from_be_bytes(field(message, port)?)))
    };
    let (mut attributes, mut info) = (message.get(MESSAGE_BYTES..)?, None);
    while let Some(size) =
        field(attributes, 0).map(|size| usize::from(u16::from_ne_bytes(size))).filter(|size| *size >= 4)
    {
        if field(attributes, 2) == Some(INFO.to_ne_bytes()) {
            info = attributes.get(4..size).and_then(|bytes| parse_info(bytes, number(message, 60)?));
        }
        attributes = attributes.get(size.next_multiple_of(4)..).unwrap_or_default();
    }
    Some(Socket {
        ends: (end(4, 8)?, end(6, 24)?),
        phase: match state {
            SYN_SENT => Phase::Dialling,
            ESTABLISHED => Phase::Open,
            CLOSE_WAIT | LAST_ACK => Phase::ClosedByPeer,
            _ => Phase::ClosedHere,
        },
        tcp: match (timer, retransmissions) {
            // Probes that get no answer, as when this host's own firewall drops them, show no closed window.
            (RETRANSMIT_TIMER, 1..) | (PROBE_TIMER, 2..) => Tcp::Resending,
            (PROBE_TIMER, _) => Tcp::WindowClosed,
            _ => Tcp::Acknowledged,
        },
        uid: number(message, 64)?,
        inode: number(message, 68)?,
        info: info.unwrap_or_default(),
    })
}

/// Its count of resent segments is no sign of loss: TCP also resends when a broker that holds a write is slow to acknowledge.
fn parse_info(info: &[u8], unacknowledged: u32) -> Option<Info> {
    let ago = |at| number(info, at).map(|millis| Duration::from_millis(millis.into()));
    let count = |at| field(info, at).map(u64::from_ne_bytes);
    Some(Info {
        // The SYN counts as a byte.
        written: (count(120)? + u64::from(unacknowledged)).saturating_sub(1),
        received: count(128)?,
        is_acknowledged: unacknowledged == 0,
        sent_ago: ago(44)?,
        received_ago: ago(52)?,
        acknowledged_ago: ago(56)?,
    })
}
