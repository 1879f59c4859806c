//! TCP packets made by hand, and the capture files that hold them.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use etherparse::{PacketBuilder, TcpHeader, TcpOptionElement};
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
pub use pcap_file::DataLink;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriter};
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketBlock;
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionBlock;

use super::frames::{Records, metadata, produce, produced, request, response};

/// 2026-01-05T10:00:00Z.
pub const START: Duration = Duration::from_secs(1_767_607_200);
pub const CLIENT: usize = 0;
pub const BROKER: usize = 1;
pub const BROKERS: [(i32, &str, u16); 3] = [(1, "10.0.0.1", 9092), (2, "10.0.0.2", 9092), (3, "10.0.0.3", 9092)];

#[derive(Debug, Clone)]
pub struct Packet {
    pub time: Duration,
    /// An IP packet, unless it has been wrapped.
    pub bytes: Vec<u8>,
    pub snapped: usize,
    pub side: usize,
    /// How many bytes of the stream it carries.
    pub carried: usize,
}

impl Packet {
    pub fn snapped_at(&self, length: usize) -> Self {
        let kept = self.bytes.len().min(length);
        Self { bytes: self.bytes[..kept].into(), snapped: self.bytes.len() - kept, ..*self }
    }

    pub fn behind(&self, header: &[u8]) -> Self {
        Self { bytes: [header, &self.bytes].concat(), ..*self }
    }

    pub fn ether_type(&self) -> [u8; 2] {
        if self.bytes[0] >> 4 == 4 { [0x08, 0] } else { [0x86, 0xdd] }
    }

    pub fn in_ethernet(&self) -> Self {
        self.behind(&[&[2; 12][..], &self.ether_type()].concat())
    }

    pub fn in_udp(&self, port: u16) -> Self {
        let mut bytes = Vec::new();
        PacketBuilder::ipv4([192, 0, 2, 1], [192, 0, 2, 2], 64)
            .udp(50_000, port)
            .write(&mut bytes, &self.bytes)
            .unwrap();
        Self { bytes, ..*self }
    }

    pub fn ms(&self) -> u64 {
        (self.time - START).as_millis() as u64
    }
}

#[derive(Debug, Clone)]
pub struct Tcp {
    pub ends: [SocketAddr; 2],
    pub next: [u32; 2],
    pub windows: [u16; 2],
    pub hops: u8,
    pub correlation: i32,
}

impl Tcp {
    /// Its sequence numbers wrap within the first few requests.
    pub fn between(client: &str, broker: &str) -> Self {
        let ends: [SocketAddr; 2] = [client, broker].map(|end| end.parse().unwrap());
        let first = u32::MAX - u32::from(ends[0].port());
        Self { ends, next: [first, u32::MAX - 200], windows: [500; 2], hops: 64, correlation: 0 }
    }

    pub fn to_broker(id: u16) -> Self {
        Self::between(&format!("10.0.1.7:{}", 40_000 + id), &format!("10.0.0.{id}:9092"))
    }
}

/// Records what connections send. Its clock moves only when it is told to.
pub struct Tap {
    pub packets: Vec<Packet>,
    pub now: Duration,
    pub segment_bytes: usize,
    pub client_id: &'static str,
    pub has_timestamps: bool,
}

impl Default for Tap {
    fn default() -> Self {
        Self { packets: Vec::new(), now: START, segment_bytes: 1400, client_id: "payments", has_timestamps: false }
    }
}

impl Tap {
    pub fn wait(&mut self, millis: u64) {
        self.now += Duration::from_millis(millis);
    }

    pub fn segment(&mut self, tcp: &mut Tcp, side: usize, payload: &[u8], flag: impl FnOnce(&mut TcpHeader)) {
        let (from, to) = (tcp.ends[side], tcp.ends[1 - side]);
        let mut header = TcpHeader::new(from.port(), to.port(), tcp.next[side], tcp.windows[side]);
        (header.ack, header.acknowledgment_number) = (true, tcp.next[1 - side]);
        let ticks = self.has_timestamps.then_some(TcpOptionElement::Timestamp(self.now.as_millis() as u32, 0));
        header.set_options(ticks.as_slice()).unwrap();
        flag(&mut header);
        tcp.next[side] = tcp.next[side].wrapping_add(payload.len() as u32 + u32::from(header.syn || header.fin));
        let builder = match (from.ip(), to.ip()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => PacketBuilder::ipv4(from.octets(), to.octets(), tcp.hops),
            (IpAddr::V6(from), IpAddr::V6(to)) => PacketBuilder::ipv6(from.octets(), to.octets(), tcp.hops),
            _ => panic!("two families"),
        };
        let mut bytes = Vec::new();
        builder.tcp_header(header).write(&mut bytes, payload).unwrap();
        self.packets.push(Packet { time: self.now, bytes, snapped: 0, side, carried: payload.len() });
    }

    pub fn syn(&mut self, tcp: &mut Tcp) {
        self.segment(tcp, CLIENT, &[], |header| (header.syn, header.ack) = (true, false));
    }

    pub fn dial(&mut self, mut tcp: Tcp) -> Tcp {
        self.syn(&mut tcp);
        self.segment(&mut tcp, BROKER, &[], |header| header.syn = true);
        self.ack(&mut tcp, CLIENT);
        tcp
    }

    pub fn refuse(&mut self, mut tcp: Tcp) {
        self.syn(&mut tcp);
        self.reset(&mut tcp, BROKER);
    }

    pub fn ack(&mut self, tcp: &mut Tcp, side: usize) {
        self.segment(tcp, side, &[], |_| {});
    }

    pub fn fin(&mut self, tcp: &mut Tcp, side: usize) {
        self.segment(tcp, side, &[], |header| header.fin = true);
    }

    pub fn reset(&mut self, tcp: &mut Tcp, side: usize) {
        self.segment(tcp, side, &[], |header| header.rst = true);
    }

    /// The other end acknowledges it.
    pub fn send(&mut self, tcp: &mut Tcp, side: usize, bytes: &[u8]) {
        bytes.chunks(self.segment_bytes).for_each(|chunk| self.segment(tcp, side, chunk, |_| {}));
        self.ack(tcp, 1 - side);
    }

    pub fn metadata(&mut self, tcp: &mut Tcp, answer: &MetadataResponse) {
        tcp.correlation += 1;
        self.send(tcp, CLIENT, &request(12, tcp.correlation, self.client_id, &MetadataRequest::default()));
        self.send(tcp, BROKER, &response(12, tcp.correlation, answer));
    }

    /// A batch of 4 KB, begun now.
    pub fn batch(&self) -> Records {
        let millis = self.now.as_millis() as i64;
        Records { crc: millis as u32, timestamp: millis, size: 4000, ..Records::default() }
    }

    pub fn produce(&mut self, tcp: &mut Tcp, batch: Records) {
        tcp.correlation += 1;
        self.send(tcp, CLIENT, &request(12, tcp.correlation, self.client_id, &produce("orders", -1, &[(0, batch)])));
    }

    /// The answer comes after 10 ms.
    pub fn write(&mut self, tcp: &mut Tcp, batch: Records, error: i16) {
        self.produce(tcp, batch);
        self.wait(10);
        self.send(tcp, BROKER, &response(12, tcp.correlation, &produced("orders", &[(0, error)])));
    }

    /// Twenty writes a second.
    pub fn calm(&mut self, tcp: &mut Tcp, millis: u64) {
        for _ in 0..millis / 50 {
            self.write(tcp, self.batch(), 0);
            self.wait(40);
        }
    }

    /// Broker 1 refuses a write at 3 s, broker 2 has taken it 600 ms later, and 3 s of calm follow.
    pub fn of_a_move([old, new]: [Tcp; 2], brokers: &[(i32, &str, u16)]) -> Self {
        let mut tap = Self::default();
        let (mut old, mut new) = (tap.dial(old), tap.dial(new));
        tap.metadata(&mut old, &metadata(brokers, "orders", &[(1, 1)]));
        tap.calm(&mut old, 3000);
        let batch = tap.batch();
        tap.write(&mut old, batch, 6);
        tap.wait(290);
        tap.metadata(&mut old, &metadata(brokers, "orders", &[(2, 2)]));
        tap.wait(290);
        tap.write(&mut new, batch, 0);
        tap.calm(&mut new, 3000);
        tap
    }
}

pub fn a_move() -> Vec<Packet> {
    Tap::of_a_move([1, 2].map(Tcp::to_broker), &BROKERS).packets
}

pub fn pcap(datalink: DataLink, packets: &[Packet]) -> Vec<u8> {
    let header = PcapHeader { datalink, snaplen: 262_144, ..PcapHeader::default() };
    let mut writer = PcapWriter::with_header(Vec::new(), header).unwrap();
    for packet in packets {
        let length = (packet.bytes.len() + packet.snapped) as u32;
        writer.write_packet(&PcapPacket::new(packet.time, length, &packet.bytes[..]).unwrap()).unwrap();
    }
    writer.into_inner()
}

pub fn pcapng(datalink: DataLink, packets: &[Packet]) -> Vec<u8> {
    let mut writer = PcapNgWriter::new(Vec::new()).unwrap();
    writer.write_pcapng_block(InterfaceDescriptionBlock::new(datalink, 262_144)).unwrap();
    for packet in packets {
        let block = EnhancedPacketBlock {
            interface_id: 0,
            timestamp: packet.time,
            original_len: (packet.bytes.len() + packet.snapped) as u32,
            data: packet.bytes[..].into(),
            options: Vec::new(),
        };
        writer.write_pcapng_block(block).unwrap();
    }
    writer.into_inner()
}
