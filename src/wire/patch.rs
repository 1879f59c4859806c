//! Works out the edits that point a response's broker addresses at the proxy.

use std::ops::Range;

use bytes::BufMut;

use super::{Api, BrokerId, HostPort, Response};

/// Says where clients should dial to reach a broker.
pub trait AddressBook {
    /// The address must accept connections by the time this returns. `listed` is every broker in the response.
    fn local_address(
        &mut self,
        cluster: Option<&str>,
        id: BrokerId,
        real: &HostPort,
        listed: &[&HostPort],
    ) -> Result<HostPort, String>;
}

/// Replaces a range of the frame, counted from the byte after the size prefix.
pub(super) struct Edit {
    pub range: Range<usize>,
    pub bytes: Vec<u8>,
}

/// The edits are in frame order.
pub(super) fn address_edits(
    response: &Response,
    flexible: bool,
    cluster: Option<&str>,
    book: &mut impl AddressBook,
) -> Result<Vec<Edit>, String> {
    let mut edits = Vec::new();
    let listed: Vec<&HostPort> = response.brokers.iter().map(|broker| &broker.address).collect();
    for broker in &response.brokers {
        let local = book.local_address(cluster, broker.id, &broker.address, &listed)?;
        let mut bytes = Vec::new();
        if flexible {
            put_uvarint(&mut bytes, local.host.len() + 1);
        } else {
            bytes.put_u16(local.host.len() as u16);
        }
        bytes.put_slice(local.host.as_bytes());
        bytes.put_i32(local.port.into());
        edits.push(Edit { range: broker.span.clone(), bytes });
    }
    if let Some([size_at, start, end]) = response.endpoints_tag.filter(|_| !edits.is_empty()) {
        let mut bytes = Vec::new();
        put_uvarint(&mut bytes, edited_length(end - start, &edits));
        edits.insert(0, Edit { range: size_at..start, bytes });
    }
    Ok(edits)
}

/// Keeps clients from choosing a version in which an address could pass unpatched.
pub(super) fn version_edits(response: &Response, body: &[u8]) -> Vec<Edit> {
    let cap = |&(api, offset): &(Api, usize)| {
        let limit = api.newest_scanned().filter(|newest| api.carries_addresses(*newest))?;
        let range = offset + 2..offset + 4;
        let offered = i16::from_be_bytes(body.get(range.clone())?.try_into().ok()?);
        (offered > limit).then(|| Edit { range, bytes: limit.to_be_bytes().to_vec() })
    };
    response.offers.iter().filter_map(cap).collect()
}

pub(super) fn edited_length(length: usize, edits: &[Edit]) -> usize {
    edits.iter().fold(length, |length, edit| length + edit.bytes.len() - edit.range.len())
}

fn put_uvarint(bytes: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}
