//! Takes the link layer, tunnels and IP off a packet. Checksums are not checked, since offloading leaves them wrong.

use std::net::{IpAddr, SocketAddr};

use etherparse::{
    EtherType, IpNumber, LaxNetSlice, LaxSlicedPacket, LenSource, TcpOptionElement, TransportSlice, UdpSlice,
};
use pcap_file::DataLink;

use super::file::Packet;

const VXLAN_PORTS: [u16; 2] = [4789, 8472];
const GENEVE_PORT: u16 = 6081;
const BRIDGED_ETHERNET: u16 = 0x6558;
const MAX_TUNNELS: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Control {
    None,
    Syn,
    Fin,
    Reset,
}

/// What shows a segment to be a copy of another that has been forwarded, whatever became of its addresses.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Mark {
    pub seq: u32,
    pub hops_left: u8,
}

#[derive(Debug, Clone, Copy)]
pub struct Segment<'a> {
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub mark: Mark,
    pub ack: Option<u32>,
    pub control: Control,
    pub is_window_open: bool,
    /// Its sender's own clock, which nobody sets.
    pub ticks: Option<u32>,
    pub payload: &'a [u8],
    /// How many bytes the snap length cut off the payload.
    pub snapped: usize,
}

/// What a packet is that is no TCP segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Other {
    Udp,
    Icmp,
    Fragment,
    NotIp,
    UnknownProtocol,
    HeadersCut,
    UnknownLink(u32),
}

pub fn decode<'a>(packet: &Packet<'a>) -> Result<Segment<'a>, Other> {
    let mut sliced = unlink(packet.link, packet.bytes)?;
    for _ in 0..MAX_TUNNELS {
        let Some(TransportSlice::Udp(udp)) = &sliced.transport else { break };
        sliced = untunnel(udp).ok_or(Other::Udp)?;
    }
    let (from, to, hops_left, carried): (IpAddr, IpAddr, _, _) = match &sliced.net {
        Some(LaxNetSlice::Ipv4(ip)) => {
            let header = ip.header();
            (header.source_addr().into(), header.destination_addr().into(), header.ttl(), ip.payload())
        }
        Some(LaxNetSlice::Ipv6(ip)) => {
            let header = ip.header();
            (header.source_addr().into(), header.destination_addr().into(), header.hop_limit(), ip.payload())
        }
        _ => return Err(Other::NotIp),
    };
    let tcp = match (&sliced.transport, carried.ip_number) {
        (Some(TransportSlice::Tcp(tcp)), _) => tcp,
        _ if carried.fragmented => return Err(Other::Fragment),
        (_, IpNumber::TCP) => return Err(Other::HeadersCut),
        (_, IpNumber::UDP) => return Err(Other::Udp),
        (_, IpNumber::ICMP | IpNumber::IPV6_ICMP) => return Err(Other::Icmp),
        _ => return Err(Other::UnknownProtocol),
    };
    let controls = [(tcp.rst(), Control::Reset), (tcp.syn(), Control::Syn), (tcp.fin(), Control::Fin)];
    // An offloaded packet can have a length of zero in its IP header.
    let runs_to_the_end = carried.incomplete || carried.len_source == LenSource::Slice;
    Ok(Segment {
        from: (from, tcp.source_port()).into(),
        to: (to, tcp.destination_port()).into(),
        mark: Mark { seq: tcp.sequence_number(), hops_left },
        ack: tcp.ack().then(|| tcp.acknowledgment_number()),
        control: controls.into_iter().find_map(|(is_set, control)| is_set.then_some(control)).unwrap_or(Control::None),
        is_window_open: tcp.window_size() > 0,
        ticks: tcp.options_iterator().find_map(|option| match option {
            Ok(TcpOptionElement::Timestamp(ticks, _)) => Some(ticks),
            _ => None,
        }),
        payload: tcp.payload(),
        snapped: if runs_to_the_end { packet.snapped } else { 0 },
    })
}

fn unlink(link: DataLink, bytes: &[u8]) -> Result<LaxSlicedPacket<'_>, Other> {
    let cooked = |type_at: usize, header: usize| {
        Some(LaxSlicedPacket::from_ether_type(EtherType(u16_at(bytes, type_at)?), bytes.get(header..)?))
    };
    let sliced = match link {
        DataLink::ETHERNET => LaxSlicedPacket::from_ethernet(bytes).ok(),
        DataLink::LINUX_SLL => cooked(14, 16),
        DataLink::LINUX_SLL2 => cooked(0, 20),
        DataLink::NULL | DataLink::LOOP => bytes.get(4..).and_then(|ip| LaxSlicedPacket::from_ip(ip).ok()),
        DataLink::RAW | DataLink::IPV4 | DataLink::IPV6 => LaxSlicedPacket::from_ip(bytes).ok(),
        other => return Err(Other::UnknownLink(other.into())),
    };
    sliced.ok_or(Other::NotIp)
}

fn untunnel<'a>(udp: &UdpSlice<'a>) -> Option<LaxSlicedPacket<'a>> {
    let bytes = udp.payload();
    let (carried_type, header) = match udp.destination_port() {
        GENEVE_PORT => (u16_at(bytes, 2)?, 8 + 4 * usize::from(bytes.first()? & 0x3f)),
        port if VXLAN_PORTS.contains(&port) => (BRIDGED_ETHERNET, 8),
        _ => return None,
    };
    match carried_type {
        BRIDGED_ETHERNET => LaxSlicedPacket::from_ethernet(bytes.get(header..)?).ok(),
        other => Some(LaxSlicedPacket::from_ether_type(EtherType(other), bytes.get(header..)?)),
    }
}

fn u16_at(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}
