//! Fetch, versions 0 to 18.

use super::fields;
use super::walk::{Layout, Stage};
use crate::wire::batch::HEADER_BYTES;
use crate::wire::reader::{Parse, Reader};
use crate::wire::{Batch, BrokerId, ErrorCode, Payload, Read, Request, Response};

pub struct FetchRequest(pub i16);

impl Layout for FetchRequest {
    type Facts = Request;

    fn prelude(&self, reader: &mut Reader<'_>, _: &mut Stage, request: &mut Request) -> Parse<()> {
        reader.pass_if(self.0 <= 14, 4)?; // replica id
        request.max_wait_ms = reader.i32()?;
        let _min_bytes = reader.i32()?;
        reader.pass_if(self.0 >= 3, 4)?; // max bytes
        request.read_committed = self.0 >= 4 && *reader.array()? == [1];
        if self.0 >= 7 {
            (request.session_id, request.incremental) = (reader.i32()?, reader.i32()? > 0);
        }
        Ok(())
    }

    fn topic(&self, reader: &mut Reader<'_>, request: &mut Request) -> Parse<()> {
        request.topics.push(fields::topic(reader, self.0 >= 13)?)
    }

    fn partition(&self, reader: &mut Reader<'_>, _: &mut Stage, request: &mut Request) -> Parse<()> {
        let partition = reader.i32()?;
        reader.pass_if(self.0 >= 9, 4)?; // current leader epoch
        let offset = reader.i64()?;
        reader.pass_if(self.0 >= 12, 4)?; // last fetched epoch
        reader.pass_if(self.0 >= 5, 8)?; // log start offset
        let _max_bytes = reader.i32()?;
        reader.skip_tags()?;
        request.push(partition, Payload::FetchFrom(offset))
    }

    fn epilogue(&self, reader: &mut Reader<'_>, stage: &mut Stage, request: &mut Request) -> Parse<()> {
        if self.0 < 7 {
            return Ok(());
        }
        stage.each(0, reader, |forgotten| {
            let (topic, mut partitions) = (fields::topic(forgotten, self.0 >= 13)?, forgotten.i32_array()?);
            forgotten.skip_tags()?;
            request.topics.push(topic)?;
            partitions.try_for_each(|partition| request.push(partition, Payload::Forgotten))
        })
    }
}

pub struct FetchResponse(pub i16);

impl Layout for FetchResponse {
    type Facts = Response;

    fn prelude(&self, reader: &mut Reader<'_>, _: &mut Stage, response: &mut Response) -> Parse<()> {
        if self.0 >= 1 {
            response.throttle_ms = reader.i32()?;
        }
        if self.0 >= 7 {
            response.error = ErrorCode(reader.i16()?);
            response.session_id = reader.i32()?;
        }
        Ok(())
    }

    fn topic(&self, reader: &mut Reader<'_>, response: &mut Response) -> Parse<()> {
        response.topics.push(fields::topic(reader, self.0 >= 13)?)
    }

    fn partition(&self, reader: &mut Reader<'_>, stage: &mut Stage, response: &mut Response) -> Parse<()> {
        if stage.at(0) {
            let (partition, error, high_watermark) = (reader.i32()?, reader.i16()?, reader.i64()?);
            let last_stable = if self.0 >= 4 { reader.i64()? } else { -1 };
            reader.pass_if(self.0 >= 5, 8)?; // log start offset
            response.push(
                partition,
                error,
                if last_stable < 0 { high_watermark } else { last_stable.min(high_watermark) },
            )?;
            response.reads.push(Read { high_watermark, batch: None });
            stage.advance(reader);
        }
        if self.0 >= 4 {
            stage.each(1, reader, |aborted_transaction| {
                aborted_transaction.take(16)?;
                aborted_transaction.skip_tags()
            })?;
        } else if stage.at(1) {
            stage.advance(reader);
        }
        if stage.at(2) {
            if self.0 >= 11 {
                response.newest()?.read_replica = BrokerId::from_wire(reader.i32()?);
            }
            let records = reader.length()?;
            let header = reader.take(records.min(HEADER_BYTES))?;
            response.reads.last_mut().into_iter().for_each(|read| read.batch = Batch::from_header(header));
            stage.advance(reader);
            reader.skip_opaque(records - header.len())?;
        }
        fields::partition_tags(reader, 1, response)
    }

    fn epilogue(&self, reader: &mut Reader<'_>, _: &mut Stage, response: &mut Response) -> Parse<()> {
        fields::closing_tags(reader, self.0 >= 16, response)
    }
}
