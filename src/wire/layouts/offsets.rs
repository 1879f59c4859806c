//! ListOffsets and OffsetForLeaderEpoch responses: what consumers ask around a leader change.

use super::fields;
use super::walk::{Layout, Stage};
use crate::wire::Response;
use crate::wire::reader::{Parse, Reader};

fn throttle(version: i16, reader: &mut Reader<'_>, response: &mut Response) -> Parse<()> {
    if version >= 2 {
        response.throttle_ms = reader.i32()?;
    }
    Ok(())
}

pub struct ListOffsetsResponse(pub i16);

impl Layout for ListOffsetsResponse {
    type Facts = Response;

    fn prelude(&self, reader: &mut Reader<'_>, _: &mut Stage, response: &mut Response) -> Parse<()> {
        throttle(self.0, reader, response)
    }

    fn topic(&self, reader: &mut Reader<'_>, response: &mut Response) -> Parse<()> {
        response.topics.push(fields::topic(reader, false)?)
    }

    fn partition(&self, reader: &mut Reader<'_>, _: &mut Stage, response: &mut Response) -> Parse<()> {
        let (partition, error) = (reader.i32()?, reader.i16()?);
        // Version 0 has a list of offsets; later ones a timestamp and an offset.
        let longs = if self.0 == 0 { reader.length()? } else { 2 };
        reader.take(longs.saturating_mul(8))?;
        reader.pass_if(self.0 >= 4, 4)?; // leader epoch
        reader.skip_tags()?;
        response.push(partition, error, -1)
    }
}

pub struct OffsetForLeaderEpochResponse(pub i16);

impl Layout for OffsetForLeaderEpochResponse {
    type Facts = Response;

    fn prelude(&self, reader: &mut Reader<'_>, _: &mut Stage, response: &mut Response) -> Parse<()> {
        throttle(self.0, reader, response)
    }

    fn topic(&self, reader: &mut Reader<'_>, response: &mut Response) -> Parse<()> {
        response.topics.push(fields::topic(reader, false)?)
    }

    fn partition(&self, reader: &mut Reader<'_>, _: &mut Stage, response: &mut Response) -> Parse<()> {
        let (error, partition) = (reader.i16()?, reader.i32()?);
        reader.pass_if(self.0 >= 1, 4)?; // leader epoch
        let _end_offset = reader.i64()?;
        reader.skip_tags()?;
        response.push(partition, error, -1)
    }
}
