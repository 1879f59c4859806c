//! Knows a connection for the copy of another, as a capture of all interfaces has wherever a port is published.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::net::SocketAddr;
use std::time::Duration;

use crate::capture::Mark;
use crate::track::Time;
use crate::wire::Api;
use crate::wire::resync::RequestHead;

/// A client sends its first Produce or Fetch within this many requests: after its versions, a login and Metadata.
pub const REQUESTS_COMPARED: u8 = 8;
const MAX_KEPT: usize = 256;
const FORWARDED_WITHIN: Duration = Duration::from_millis(50);
/// It takes in the first batch's checksum, and no relay cuts a request any smaller.
const BYTES_COMPARED: usize = 512;

pub struct SeenRequest {
    print: u64,
    is_for_records: bool,
    client: SocketAddr,
    server: SocketAddr,
    mark: Mark,
    at: Time,
}

impl SeenRequest {
    /// `None` unless the bytes begin with one.
    pub fn of(bytes: &[u8], [client, server]: [SocketAddr; 2], mark: Mark, at: Time) -> Option<Self> {
        let is_for_records = matches!(RequestHead::at(bytes)?.api, Api::PRODUCE | Api::FETCH);
        let print = foldhash::fast::FixedState::default().hash_one(bytes.get(..BYTES_COMPARED).unwrap_or(bytes));
        Some(Self { print, is_for_records, client, server, mark, at })
    }

    /// One app greets several brokers with the same bytes, and so do its other instances. So unless they are for
    /// records, they must have gone through NAT, or come from where the original went.
    fn is_copy_of(&self, original: &Self) -> bool {
        let went_through_nat = self.mark.seq == original.mark.seq && self.mark.hops_left < original.mark.hops_left;
        let came_from_there = self.client.ip() != original.client.ip()
            && (original.server.ip().is_loopback() || original.server.ip() == self.client.ip());
        let was_relayed = self.server != original.server && (self.is_for_records || came_from_there);
        self.print == original.print
            && self.at.since(original.at) < FORWARDED_WITHIN
            && (went_through_nat || was_relayed)
    }
}

/// The early requests of all connections that have not been answered.
#[derive(Default)]
pub struct Originals(VecDeque<SeenRequest>);

impl Originals {
    /// False for a copy.
    pub fn admit(&mut self, request: SeenRequest) -> bool {
        if self.0.iter().any(|original| request.is_copy_of(original)) {
            return false;
        }
        self.0.truncate(MAX_KEPT - 1);
        self.0.push_front(request);
        true
    }

    /// A relay passes a request on before it can answer it. The same bytes after that are the client's own retry.
    pub fn answered(&mut self, client: SocketAddr, server: SocketAddr) {
        self.0.retain(|original| (original.client, original.server) != (client, server));
    }
}
