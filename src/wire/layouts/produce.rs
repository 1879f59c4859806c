//! Produce, versions 0 to 13.

use super::fields;
use super::walk::{Layout, Stage};
use crate::wire::batch::HEADER_BYTES;
use crate::wire::facts::room_in;
use crate::wire::reader::{Parse, Reader};
use crate::wire::{Answer, Batch, Part, Payload, Request, Response};

pub struct ProduceRequest(pub i16);

impl Layout for ProduceRequest {
    type Facts = Request;

    fn prelude(&self, reader: &mut Reader<'_>, _: &mut Stage, request: &mut Request) -> Parse<()> {
        if self.0 >= 3 {
            request.transactional = !reader.string()?.is_empty();
        }
        request.acks = reader.i16()?;
        let _timeout = reader.i32()?;
        Ok(())
    }

    fn topic(&self, reader: &mut Reader<'_>, request: &mut Request) -> Parse<()> {
        request.topics.push(fields::topic(reader, self.0 >= 13)?)
    }

    #[inline]
    fn partition(&self, reader: &mut Reader<'_>, stage: &mut Stage, request: &mut Request) -> Parse<()> {
        if stage.at(0) {
            let (partition, size) = (reader.i32()?, reader.length()?);
            let header = reader.take(size.min(HEADER_BYTES))?;
            request.push(partition, Batch::from_header(header).map_or(Payload::Unreadable, Payload::Batch))?;
            stage.advance(reader);
            reader.skip_opaque(size - header.len())?;
        }
        reader.skip_tags()
    }

    fn ordinary_partitions(&self, reader: &mut Reader<'_>, most: usize, request: &mut Request) -> usize {
        let (flexible, topic, most) = (reader.flexible, request.topics.current(), most.min(room_in(&request.parts)));
        reader.take_while(most, |bytes| {
            let (partition, bytes) = bytes.split_first_chunk()?;
            let (size, bytes) = match (flexible, bytes) {
                (true, [low @ ..0x80, rest @ ..]) => (usize::from(*low).checked_sub(1)?, rest),
                (true, [low, high @ ..0x80, rest @ ..]) => {
                    ((usize::from(low & 0x7f) | usize::from(*high) << 7).checked_sub(1)?, rest)
                }
                (false, [0, 0, high, low, rest @ ..]) => (u16::from_be_bytes([*high, *low]).into(), rest),
                _ => return None,
            };
            let (records, bytes) = bytes.split_at_checked(size)?;
            let (batch, rest) =
                (Batch::from_header(records)?, if flexible { bytes.strip_prefix(&[0])? } else { bytes });
            request.parts.push(Part {
                topic,
                partition: i32::from_be_bytes(*partition),
                payload: Payload::Batch(batch),
            });
            Some(rest)
        })
    }
}

pub struct ProduceResponse(pub i16);

impl Layout for ProduceResponse {
    type Facts = Response;

    fn prelude(&self, _: &mut Reader<'_>, _: &mut Stage, _: &mut Response) -> Parse<()> {
        Ok(())
    }

    fn topic(&self, reader: &mut Reader<'_>, response: &mut Response) -> Parse<()> {
        response.topics.push(fields::topic(reader, self.0 >= 13)?)
    }

    #[inline]
    fn partition(&self, reader: &mut Reader<'_>, stage: &mut Stage, response: &mut Response) -> Parse<()> {
        if stage.at(0) {
            let (partition, error, base_offset) = (reader.i32()?, reader.i16()?, reader.i64()?);
            reader.pass_if(self.0 >= 2, 8)?; // append time
            reader.pass_if(self.0 >= 5, 8)?; // log start offset
            response.push(partition, error, base_offset)?;
            stage.advance(reader);
        }
        if self.0 < 8 {
            return Ok(());
        }
        stage.each(1, reader, |record_error| {
            let (_index, _message) = (record_error.i32()?, record_error.string()?);
            record_error.skip_tags()
        })?;
        let _message = reader.string()?;
        if self.0 >= 10 { fields::partition_tags(reader, 0, response) } else { reader.skip_tags() }
    }

    fn ordinary_partitions(&self, reader: &mut Reader<'_>, most: usize, response: &mut Response) -> usize {
        // No record errors, no message and no tags.
        const BARE_END: &[u8; 3] = &[1, 0, 0];
        if !matches!(self.0, 5..=7 | 9..) {
            return 0;
        }
        let (flexible, topic, most) =
            (reader.flexible, response.topics.current(), most.min(room_in(&response.answers)));
        reader.take_while(most, |bytes| {
            let (fixed, bytes) = bytes.split_first_chunk::<30>()?;
            let (rest, mut fixed) =
                (if flexible { bytes.strip_prefix(BARE_END)? } else { bytes }, Reader::new(fixed, 0));
            response.answers.push(Answer::new(topic, fixed.i32().ok()?, fixed.i16().ok()?, fixed.i64().ok()?));
            Some(rest)
        })
    }

    fn epilogue(&self, reader: &mut Reader<'_>, _: &mut Stage, response: &mut Response) -> Parse<()> {
        if self.0 >= 1 {
            response.throttle_ms = reader.i32()?;
        }
        fields::closing_tags(reader, self.0 >= 10, response)
    }
}
