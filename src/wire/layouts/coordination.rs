//! Requests to coordinators, and logins. Of each only the id that it is about and its error are read.

use super::walk::{Cursor, Layout, Stage, walk};
use crate::wire::reader::{Parse, Reader};
use crate::wire::{Api, Coordinator, ErrorCode, Request, Response};

/// Of a request about several groups, only the first is followed. Only tools send those.
pub fn request(reader: &mut Reader<'_>, request: &mut Request) -> Parse<()> {
    let (api, version) = (request.api, request.version);
    if api == Api::OFFSET_FETCH && version >= 8 && reader.length()? == 0 {
        return Ok(());
    }
    let key = reader.string()?;
    if api == Api::JOIN_GROUP {
        let session_timeout = reader.i32()?;
        request.max_wait_ms = if version >= 1 { reader.i32()? } else { session_timeout };
    }
    request.set_coordinator(api.coordinator(), key);
    Ok(())
}

pub fn find_coordinator_request(reader: &mut Reader<'_>, request: &mut Request) -> Parse<()> {
    let single_key = if request.version < 4 { Some(reader.string()?) } else { None };
    let coordinator = match if request.version >= 1 { *reader.array()? } else { [0] } {
        [0] => Coordinator::Group,
        [1] => Coordinator::Transaction,
        _ => return Ok(()),
    };
    let key = match single_key {
        Some(key) => key,
        None if reader.length()? > 0 => reader.string()?,
        None => return Ok(()),
    };
    request.set_coordinator(Some(coordinator), key);
    Ok(())
}

pub fn response(
    api: Api,
    version: i16,
    reader: &mut Reader<'_>,
    cursor: &mut Cursor,
    response: &mut Response,
) -> Parse<()> {
    if matches!(api, Api::OFFSET_COMMIT | Api::OFFSET_FETCH | Api::TXN_OFFSET_COMMIT | Api::ADD_PARTITIONS_TO_TXN) {
        return walk(&PartitionErrors { api, version }, reader, cursor, response);
    }
    throttle(api, version, reader, response)?;
    response.error = ErrorCode(reader.i16()?);
    if matches!(api, Api::CONSUMER_GROUP_HEARTBEAT | Api::SHARE_GROUP_HEARTBEAT | Api::STREAMS_GROUP_HEARTBEAT) {
        let (_message, _member) = (reader.string()?, reader.string()?);
        response.member_epoch = Some(reader.i32()?).filter(|_| !response.error.is_error());
    }
    Ok(())
}

fn throttle(api: Api, version: i16, reader: &mut Reader<'_>, response: &mut Response) -> Parse<()> {
    let first_version = match api {
        Api::SASL_HANDSHAKE | Api::SASL_AUTHENTICATE => i16::MAX,
        Api::OFFSET_COMMIT | Api::OFFSET_FETCH => 3,
        Api::JOIN_GROUP => 2,
        Api::SYNC_GROUP | Api::HEARTBEAT | Api::LEAVE_GROUP => 1,
        _ => 0,
    };
    if version >= first_version {
        response.throttle_ms = reader.i32()?;
    }
    Ok(())
}

/// A coordinator gives every partition the same error, so it is taken as the whole response's.
struct PartitionErrors {
    api: Api,
    version: i16,
}

fn note(error: i16, response: &mut Response) {
    if !response.error.is_error() || (ErrorCode(error).is_coordinator() && !response.error.is_coordinator()) {
        response.error = ErrorCode(error);
    }
}

impl Layout for PartitionErrors {
    type Facts = Response;

    fn prelude(&self, reader: &mut Reader<'_>, _: &mut Stage, response: &mut Response) -> Parse<()> {
        throttle(self.api, self.version, reader, response)?;
        if self.api == Api::OFFSET_FETCH && self.version >= 8 {
            let (_groups, _first_group) = (reader.length()?, reader.string()?);
        }
        Ok(())
    }

    fn topic(&self, reader: &mut Reader<'_>, _: &mut Response) -> Parse<()> {
        let by_id = self.version >= if self.api == Api::TXN_OFFSET_COMMIT { 6 } else { 10 };
        super::fields::topic(reader, by_id).map(drop)
    }

    fn partition(&self, reader: &mut Reader<'_>, _: &mut Stage, response: &mut Response) -> Parse<()> {
        let _partition = reader.i32()?;
        if self.api == Api::OFFSET_FETCH {
            let _offset = reader.i64()?;
            reader.pass_if(self.version >= 5, 4)?; // leader epoch
            let _metadata = reader.string()?;
        }
        note(reader.i16()?, response);
        reader.skip_tags()
    }

    fn epilogue(&self, reader: &mut Reader<'_>, _: &mut Stage, response: &mut Response) -> Parse<()> {
        if self.api == Api::OFFSET_FETCH && self.version >= 2 {
            note(reader.i16()?, response);
        }
        Ok(())
    }
}
