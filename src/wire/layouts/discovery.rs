//! FindCoordinator and DescribeCluster responses, scanned for the broker addresses they hold.

use super::fields;
use super::walk::Stage;
use crate::wire::facts::short_text;
use crate::wire::reader::{Parse, Reader};
use crate::wire::{ErrorCode, Response};

const ENDPOINT_TYPE_BROKERS: [u8; 1] = [1];

pub fn find_coordinator(
    version: i16,
    reader: &mut Reader<'_>,
    stage: &mut Stage,
    response: &mut Response,
) -> Parse<()> {
    if stage.at(0) {
        if version >= 1 {
            response.throttle_ms = reader.i32()?;
        }
        stage.advance(reader);
    }
    if version < 4 {
        response.error = ErrorCode(reader.i16()?);
        if version >= 1 {
            let _message = reader.string()?;
        }
        return response.push_broker(fields::broker(reader)?);
    }
    stage.each(1, reader, |entry| {
        let (_key, broker) = (entry.string()?, fields::broker(entry)?);
        let (error, _message) = (ErrorCode(entry.i16()?), entry.string()?);
        entry.skip_tags()?;
        if error.is_error() {
            response.error = error;
        }
        response.push_broker(broker)
    })
}

pub fn describe_cluster(
    version: i16,
    reader: &mut Reader<'_>,
    stage: &mut Stage,
    response: &mut Response,
) -> Parse<()> {
    if stage.at(0) {
        (response.throttle_ms, response.error) = (reader.i32()?, ErrorCode(reader.i16()?));
        let _message = reader.string()?;
        if version >= 1 && *reader.array()? != ENDPOINT_TYPE_BROKERS {
            return Ok(());
        }
        response.cluster_id = Some(short_text(reader.string()?)).filter(|id| !id.is_empty());
        let _controller = reader.i32()?;
        stage.advance(reader);
    }
    stage.each(1, reader, |entry| {
        let (broker, _rack) = (fields::broker(entry)?, entry.string()?);
        entry.pass_if(version >= 2, 1)?; // is fenced
        entry.skip_tags()?;
        response.push_broker(broker)
    })
}
