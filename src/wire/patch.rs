//! Works out the edits that point a response's broker addresses at the proxy.

use std::ops::Range;

use bytes::BufMut;

use super::{Advertised, Api, HostPort, Response};

/// Says where clients should dial to reach a broker.
pub trait AddressBook {
    /// One address for each broker, which must accept connections by the time this returns. A
    /// `complete` list names every live broker of the cluster.
    fn local_addresses(
        &mut self,
        cluster: Option<&str>,
        brokers: &[Advertised],
        complete: bool,
    ) -> Result<Vec<HostPort>, String>;

    /// By how much patching can lengthen a response's hints: see [`room_for_hints`](super::room_for_hints).
    fn room_for_hints(&self) -> usize;
}

/// Replaces a range of the frame, counted from the byte after the size prefix.
pub(super) struct Edit {
    range: Range<usize>,
    bytes: Vec<u8>,
}

/// `local` holds the new address of each broker in the response. The edits are in frame order.
pub(super) fn address_edits(response: &Response, local: &[HostPort], flexible: bool) -> Vec<Edit> {
    let edit = |(broker, local): (&Advertised, &HostPort)| {
        let mut bytes = Vec::new();
        put_address(&mut bytes, local, flexible);
        Edit { range: broker.span.clone(), bytes }
    };
    let mut edits: Vec<Edit> = response.brokers.iter().zip(local).map(edit).collect();
    if let Some([size_at, start, end]) = response.endpoints_tag.filter(|_| !edits.is_empty()) {
        let mut bytes = Vec::new();
        put_uvarint(&mut bytes, edited_length(end - start, &edits));
        edits.insert(0, Edit { range: size_at..start, bytes });
    }
    edits
}

/// Keeps clients from choosing a version in which an address could pass unpatched.
pub(super) fn version_edits(response: &Response) -> Vec<Edit> {
    let cap = |&(api, offered, offset): &(Api, i16, usize)| {
        let limit = api.newest_scanned().filter(|newest| api.carries_addresses(*newest))?;
        (offered > limit).then(|| Edit { range: offset..offset + 2, bytes: limit.to_be_bytes().to_vec() })
    };
    response.offers.iter().filter_map(cap).collect()
}

pub(super) fn edited_length(length: usize, edits: &[Edit]) -> usize {
    edits.iter().fold(length, |length, edit| length + edit.bytes.len() - edit.range.len())
}

/// The beginning of a frame, with its new size prefix and its edits.
pub(super) fn apply(size_prefix: [u8; 4], body: &[u8], edits: &[Edit]) -> Vec<u8> {
    let (mut patched, mut copied) = (Vec::with_capacity(4 + edited_length(body.len(), edits)), 0);
    patched.put_slice(&size_prefix);
    for edit in edits {
        patched.put_slice(body.get(copied..edit.range.start).unwrap_or_default());
        patched.put_slice(&edit.bytes);
        copied = edit.range.end;
    }
    patched.put_slice(body.get(copied..).unwrap_or_default());
    patched
}

pub(super) fn put_address(bytes: &mut Vec<u8>, address: &HostPort, flexible: bool) {
    if flexible {
        put_uvarint(bytes, address.host.len() + 1);
    } else {
        bytes.put_u16(address.host.len() as u16);
    }
    bytes.put_slice(address.host.as_bytes());
    bytes.put_i32(address.port.into());
}

pub(super) fn put_uvarint(bytes: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

pub(super) fn uvarint_length(value: usize) -> usize {
    value.max(1).ilog2() as usize / 7 + 1
}
