//! Structs that several messages have in common.

use crate::wire::facts::{Advertised, short_text};
use crate::wire::reader::{Parse, Reader, Stop};
use crate::wire::{BrokerId, ErrorCode, HostPort, Leader, Response, TopicRef};

pub fn topic<'a>(reader: &mut Reader<'a>, by_id: bool) -> Parse<TopicRef<'a>> {
    let (name, id) = if by_id { (&[][..], Some(*reader.array()?)) } else { (reader.string()?, None) };
    Ok(TopicRef { name, id, error: ErrorCode::NONE })
}

/// CurrentLeader. A broker with nothing to say sends the defaults, -1 and -1.
pub fn hint(reader: &mut Reader<'_>) -> Parse<Option<Leader>> {
    let leader = Leader::from_wire(reader.i32()?, reader.i32()?);
    reader.skip_tags()?;
    Ok((leader.id.is_some() || leader.epoch.is_some()).then_some(leader))
}

/// A partition's closing tags, of which `hint_tag` is CurrentLeader.
#[inline]
pub fn partition_tags(reader: &mut Reader<'_>, hint_tag: u32, response: &mut Response) -> Parse<()> {
    reader.tags(|tag, _, data| {
        if tag == hint_tag {
            response.newest()?.leader = hint(data)?;
        }
        Ok(())
    })
}

/// A node id, a host and a port. `None` for the placeholder that comes with an error.
pub fn broker(reader: &mut Reader<'_>) -> Parse<Option<Advertised>> {
    let id = reader.i32()?;
    let start = reader.offset();
    let (host, port) = (reader.string()?, reader.i32()?);
    let span = start..reader.offset();
    let Some(id) = BrokerId::from_wire(id).filter(|_| !host.is_empty()) else { return Ok(None) };
    let port = u16::try_from(port).map_err(|_| Stop::Corrupt)?;
    Ok(Some(Advertised { id, address: HostPort { host: short_text(host), port }, span }))
}

pub fn node_endpoint(reader: &mut Reader<'_>, response: &mut Response) -> Parse<()> {
    let broker = broker(reader)?;
    let _rack = reader.string()?;
    reader.skip_tags()?;
    response.push_broker(broker)
}

/// The closing tags of a Produce or Fetch response, of which tag 0 is NodeEndpoints.
pub fn closing_tags(reader: &mut Reader<'_>, has_endpoints: bool, response: &mut Response) -> Parse<()> {
    response.brokers.clear();
    (response.endpoints_tag, response.tail_at) = (None, Some(reader.offset()));
    reader.tags(|tag, size_offset, data| {
        if tag != 0 || !has_endpoints {
            return Ok(());
        }
        if response.endpoints_tag.is_some() {
            return Err(Stop::Corrupt);
        }
        let start = data.offset();
        response.endpoints_tag = Some([size_offset, start, start + data.uncommitted()]);
        (0..data.length()?).try_for_each(|_| node_endpoint(data, response))
    })
}
