//! A packet that comes later than its sender's clock says was either held up on its way, or stamped by a clock that has
//! been set forward. The packets wait here until the clock at the connection's other end tells which.

use std::net::SocketAddr;
use std::time::Duration;

use crate::capture::{Packet, Segment};

/// TCP acknowledges sooner.
const ANSWERED_WITHIN: Duration = Duration::from_secs(1);
const MAX_BYTES: usize = 4 << 20;

pub struct Doubt {
    other_end: [SocketAddr; 2],
    /// The first packet's time, and how long after the one before it that was sent.
    pub time: Duration,
    pub passed: Duration,
    packets: Vec<(Packet<'static>, Vec<u8>)>,
    bytes: usize,
}

impl Doubt {
    pub fn about(segment: &Segment<'_>, time: Duration, passed: Duration) -> Self {
        Self { other_end: [segment.to, segment.from], time, passed, packets: Vec::new(), bytes: 0 }
    }

    pub fn is_settled_by(&self, segment: &Segment<'_>) -> bool {
        [segment.from, segment.to] == self.other_end
    }

    pub fn can_wait_until(&self, time: Duration) -> bool {
        time.abs_diff(self.time) < ANSWERED_WITHIN && self.bytes < MAX_BYTES
    }

    pub fn hold(&mut self, packet: &Packet<'_>) {
        self.bytes += packet.bytes.len() + size_of::<Packet<'_>>();
        self.packets.push((Packet { bytes: &[], ..*packet }, packet.bytes.to_vec()));
    }

    pub fn packets(&self) -> impl Iterator<Item = Packet<'_>> {
        self.packets.iter().map(|(packet, bytes)| Packet { bytes, ..*packet })
    }
}
