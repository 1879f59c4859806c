//! ApiVersions: the client library's name, and the versions that the broker offers.

use super::walk::Stage;
use crate::wire::facts::{push_bounded, short_text};
use crate::wire::reader::{Parse, Reader};
use crate::wire::{Api, ErrorCode, Request, Response};

pub fn request(reader: &mut Reader<'_>, request: &mut Request) -> Parse<()> {
    if request.version >= 3 {
        request.software = Some((short_text(reader.string()?), short_text(reader.string()?)));
    }
    Ok(())
}

pub fn response(reader: &mut Reader<'_>, stage: &mut Stage, response: &mut Response) -> Parse<()> {
    if stage.at(0) {
        response.error = ErrorCode(reader.i16()?);
        stage.advance(reader);
    }
    // A refusal comes in the version 0 layout and offers nothing that the client will use.
    if response.error.is_error() {
        return Ok(());
    }
    stage.each(1, reader, |entry| {
        let (api, _oldest, offset) = (Api(entry.i16()?), entry.i16()?, entry.offset());
        let offer = (api, entry.i16()?, offset);
        entry.skip_tags()?;
        push_bounded(&mut response.offers, offer)
    })
}
