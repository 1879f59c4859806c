//! ShareFetch and ShareAcknowledge responses, versions 1 and 2. The second is the first without
//! its records. Unlike in Fetch, the hint and the endpoints are ordinary fields.

use super::fields;
use super::walk::{Layout, Stage};
use crate::wire::reader::{Parse, Reader};
use crate::wire::{ErrorCode, Response};

pub struct ShareResponse {
    pub fetch: bool,
    pub version: i16,
}

impl Layout for ShareResponse {
    type Facts = Response;

    fn prelude(&self, reader: &mut Reader<'_>, _: &mut Stage, response: &mut Response) -> Parse<()> {
        (response.throttle_ms, response.error) = (reader.i32()?, ErrorCode(reader.i16()?));
        let _message = reader.string()?;
        reader.pass_if(self.fetch || self.version >= 2, 4) // acquisition lock timeout
    }

    fn topic(&self, reader: &mut Reader<'_>, response: &mut Response) -> Parse<()> {
        response.topics.push(fields::topic(reader, true)?)
    }

    fn partition(&self, reader: &mut Reader<'_>, stage: &mut Stage, response: &mut Response) -> Parse<()> {
        if stage.at(0) {
            let (partition, error, _message) = (reader.i32()?, reader.i16()?, reader.string()?);
            let (acknowledge_error, _message) =
                if self.fetch { (reader.i16()?, reader.string()?) } else { (0, &[][..]) };
            let hint = fields::hint(reader)?;
            let records = if self.fetch { reader.length()? } else { 0 };
            response.push(partition, error, -1)?;
            let answer = response.newest()?;
            answer.acknowledge_error = ErrorCode(acknowledge_error);
            // The field is always there, and reads as broker 0 at epoch 0 when it was not set.
            // An acknowledgement's error in a ShareFetch does not set it.
            answer.leader = hint.filter(|_| matches!(error, 6 | 74));
            stage.advance(reader);
            reader.skip_opaque(records)?;
        }
        if self.fetch {
            stage.each(1, reader, |acquired_range| {
                acquired_range.take(18)?;
                acquired_range.skip_tags()
            })?;
        }
        reader.skip_tags()
    }

    fn epilogue(&self, reader: &mut Reader<'_>, stage: &mut Stage, response: &mut Response) -> Parse<()> {
        response.tail_at.get_or_insert(reader.offset());
        stage.each(0, reader, |entry| fields::node_endpoint(entry, response))?;
        reader.skip_tags()
    }
}
