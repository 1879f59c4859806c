//! The end of a response whose size has already been sent: its NodeEndpoints and its tagged fields.
//!
//! The patched tail must fill the announced size exactly. Clients skip a tagged field that they do
//! not know, so one of those takes up the slack.

use bytes::BufMut;

use super::patch::{put_address, put_uvarint, uvarint_length};
use super::reader::{MAX_TAGS, Parse, Reader, Stop};
use super::{Api, HostPort};

const NODE_ENDPOINTS_TAG: u32 = 0;
/// The highest tag that takes one byte. Kafka hands them out from 0.
const PADDING_TAG: u32 = 127;
const NULL_STRING: &[u8] = &[0];
/// Room is also kept for this many brokers that no response has named yet.
const UNSEEN_BROKERS: usize = 4;
/// The size of the NodeEndpoints field is a varint, which can grow with it.
const LONGER_VARINT: usize = 2;

/// How much a tail can grow when `local_host` takes the place of these brokers' hosts.
pub fn room_for_hints<'a>(local_host: &str, real_hosts: impl Iterator<Item = &'a str>) -> usize {
    let encoded = |host: &str| uvarint_length(host.len() + 1) + host.len();
    let growths = real_hosts.map(|host| encoded(local_host).saturating_sub(encoded(host)));
    let (total, most) = growths.fold((0, 0), |(total, most), growth| (total + growth, growth.max(most)));
    if total == 0 { 0 } else { total + most * UNSEEN_BROKERS + LONGER_VARINT }
}

struct Endpoint<'a> {
    id_and_address: Vec<u8>,
    rack: &'a [u8],
    tags: &'a [u8],
}

#[derive(Clone, Copy, PartialEq)]
enum Placement {
    /// An ordinary field before the tagged ones, as in the share APIs.
    Field,
    Tag,
}

pub(super) struct Tail<'a> {
    placement: Placement,
    endpoints: Vec<Endpoint<'a>>,
    other_tags: Vec<(u32, &'a [u8])>,
    /// Whatever a broker sent past the end of the message.
    surplus: &'a [u8],
}

impl<'a> Tail<'a> {
    /// `local` holds the address to give for each broker that the tail names, in its order.
    pub fn read(api: Api, bytes: &'a [u8], local: &[HostPort]) -> Parse<Self> {
        let placement = if matches!(api, Api::PRODUCE | Api::FETCH) { Placement::Tag } else { Placement::Field };
        let (mut reader, mut endpoints, mut other_tags) = (Reader::new(bytes, 0), Vec::new(), Vec::new());
        reader.flexible = true;
        if placement == Placement::Field {
            endpoints = read_endpoints(&mut reader, local)?;
        }
        reader.tags(|tag, _, data| {
            if placement == Placement::Tag && tag == NODE_ENDPOINTS_TAG {
                endpoints = read_endpoints(data, local)?;
            } else {
                other_tags.push((tag, data.rest()));
            }
            Ok(())
        })?;
        Ok(Self { placement, endpoints, other_tags, surplus: reader.rest() })
    }

    /// The tail in exactly `size` bytes. It can be too long only if it names a new broker whose
    /// host is shorter than the room allowed for. Racks go first then, and last the endpoint itself,
    /// which the client then finds in Metadata. The partitions' hints are not in the tail, and stay.
    pub fn fitted(mut self, size: usize) -> Option<Vec<u8>> {
        if self.other_tags.len() + 2 > MAX_TAGS as usize {
            return None;
        }
        loop {
            if let Some(slack) = size.checked_sub(self.encode(0).len()) {
                return Some(self.encode(slack)).filter(|tail| tail.len() == size);
            }
            match self.endpoints.iter_mut().rfind(|endpoint| endpoint.rack.len() > NULL_STRING.len()) {
                Some(endpoint) => endpoint.rack = NULL_STRING,
                None => drop(self.endpoints.pop()?),
            }
        }
    }

    fn encode(&self, slack: usize) -> Vec<u8> {
        let (mut endpoints, mut tags, mut bytes) = (Vec::new(), self.other_tags.clone(), Vec::new());
        put_uvarint(&mut endpoints, self.endpoints.len() + 1);
        for endpoint in &self.endpoints {
            endpoints.extend([&endpoint.id_and_address, endpoint.rack, endpoint.tags].concat());
        }
        match self.placement {
            Placement::Field => bytes.put_slice(&endpoints),
            Placement::Tag if self.endpoints.is_empty() => {}
            Placement::Tag => tags.insert(0, (NODE_ENDPOINTS_TAG, &endpoints)),
        }

        let field_size = |data: usize| 1 + uvarint_length(data) + data;
        let padding = (0..slack).rev().find(|data| field_size(*data) <= slack).map(|data| vec![0; data]);
        let free_tag = (1..=PADDING_TAG).rev().find(|free| tags.iter().all(|(tag, _)| tag != free));
        if let Some((tag, padding)) = free_tag.zip(padding.as_ref()) {
            tags.insert(tags.partition_point(|(earlier, _)| *earlier < tag), (tag, padding));
        }
        // No field is one byte long, so an odd byte goes into a longer spelling of the count.
        if slack > padding.as_ref().map_or(0, |padding| field_size(padding.len())) {
            bytes.put_slice(&[tags.len() as u8 | 0x80, 0]);
        } else {
            put_uvarint(&mut bytes, tags.len());
        }
        for (tag, data) in tags {
            put_uvarint(&mut bytes, tag as usize);
            put_uvarint(&mut bytes, data.len());
            bytes.put_slice(data);
        }
        bytes.put_slice(self.surplus);
        bytes
    }
}

fn read_endpoints<'a>(reader: &mut Reader<'a>, local: &[HostPort]) -> Parse<Vec<Endpoint<'a>>> {
    let (mut endpoints, mut local) = (Vec::new(), local.iter());
    for _ in 0..reader.length()? {
        let (id, host, _port) = (reader.i32()?, reader.string()?, reader.i32()?);
        let (rack, tags) = (reader.raw(|rack| rack.string().map(drop))?, reader.raw(Reader::skip_tags)?);
        // The scanner passes over the placeholder that comes with an error.
        if id >= 0 && !host.is_empty() {
            let mut id_and_address = id.to_be_bytes().to_vec();
            put_address(&mut id_and_address, local.next().ok_or(Stop::Corrupt)?, true);
            endpoints.push(Endpoint { id_and_address, rack, tags });
        }
    }
    Ok(endpoints)
}
