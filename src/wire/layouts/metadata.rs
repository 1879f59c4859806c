//! Metadata, versions 0 to 13.

use super::fields;
use super::walk::{Layout, Stage};
use crate::wire::facts::short_text;
use crate::wire::reader::{Parse, Reader};
use crate::wire::{ErrorCode, Leader, Request, Response, TopicRef};

pub fn request(reader: &mut Reader<'_>, stage: &mut Stage, request: &mut Request) -> Parse<()> {
    // A null list asks for all topics, and so does an empty one in version 0.
    let is_null = reader.rest().starts_with(if reader.flexible { &[0] } else { &[0xff; 4] });
    let version = request.version;
    stage.each(0, reader, |entry| {
        let id = if version >= 10 { Some(*entry.array()?) } else { None };
        let name = entry.string()?;
        entry.skip_tags()?;
        request.topics.push(TopicRef { name, id, error: ErrorCode::NONE })
    })?;
    request.all_topics = request.topics.iter().next().is_none() && (is_null || version == 0);
    Ok(())
}

pub struct MetadataResponse(pub i16);

impl Layout for MetadataResponse {
    type Facts = Response;

    fn prelude(&self, reader: &mut Reader<'_>, stage: &mut Stage, response: &mut Response) -> Parse<()> {
        if stage.at(0) {
            if self.0 >= 3 {
                response.throttle_ms = reader.i32()?;
            }
            stage.advance(reader);
        }
        stage.each(1, reader, |entry| {
            if self.0 >= 1 {
                fields::node_endpoint(entry, response)
            } else {
                response.push_broker(fields::broker(entry)?)
            }
        })?;
        if self.0 >= 2 {
            response.cluster_id = Some(short_text(reader.string()?)).filter(|id| !id.is_empty());
        }
        reader.pass_if(self.0 >= 1, 4) // controller id: under KRaft, a random live broker
    }

    fn topic(&self, reader: &mut Reader<'_>, response: &mut Response) -> Parse<()> {
        let (error, name) = (ErrorCode(reader.i16()?), reader.string()?);
        let id = if self.0 >= 10 { Some(*reader.array()?) } else { None };
        reader.pass_if(self.0 >= 1, 1)?; // is internal
        response.topics.push(TopicRef { name, id, error })
    }

    fn partition(&self, reader: &mut Reader<'_>, _: &mut Stage, response: &mut Response) -> Parse<()> {
        let (error, partition, leader) = (reader.i16()?, reader.i32()?, reader.i32()?);
        let epoch = if self.0 >= 7 { reader.i32()? } else { -1 };
        let (replicas, isr) = (reader.i32_array()?, reader.i32_array()?);
        let offline = if self.0 >= 5 { Some(reader.i32_array()?) } else { None };
        reader.skip_tags()?;
        response.push(partition, error, -1)?;
        response.newest()?.leader = Some(Leader::from_wire(leader, epoch));
        response.push_replicas([Some(replicas), Some(isr), offline].map(|list| list.into_iter().flatten()))
    }

    fn topic_end(&self, reader: &mut Reader<'_>) -> Parse<()> {
        reader.pass_if(self.0 >= 8, 4)?; // authorized operations
        reader.skip_tags()
    }

    fn epilogue(&self, reader: &mut Reader<'_>, _: &mut Stage, response: &mut Response) -> Parse<()> {
        reader.pass_if((8..=10).contains(&self.0), 4)?; // authorized operations
        if self.0 >= 13 {
            response.error = ErrorCode(reader.i16()?);
        }
        reader.skip_tags()
    }
}
