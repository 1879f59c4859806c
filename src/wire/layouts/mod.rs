//! The field layout of each scanned message, by version.

mod api_versions;
mod coordination;
mod discovery;
mod fetch;
mod fields;
mod metadata;
mod offsets;
mod produce;
mod share;
mod walk;

pub(super) use walk::Cursor;
use walk::{Layout, walk};

use super::reader::{Parse, Reader};
use super::{Api, Request, Response};

pub(super) fn request(
    reader: &mut Reader<'_>,
    cursor: &mut Cursor,
    request: &mut Request,
    headers_only: bool,
) -> Parse<()> {
    let version = request.version;
    match request.api {
        Api::PRODUCE if headers_only => produce::ProduceRequest(version).prelude(reader, &mut cursor.stage, request),
        _ if headers_only => Ok(()),
        Api::PRODUCE => walk(&produce::ProduceRequest(version), reader, cursor, request),
        Api::FETCH => walk(&fetch::FetchRequest(version), reader, cursor, request),
        Api::METADATA => metadata::request(reader, &mut cursor.stage, request),
        Api::FIND_COORDINATOR => coordination::find_coordinator_request(reader, request),
        api if api.coordinator().is_some() => coordination::request(reader, request),
        Api::API_VERSIONS => api_versions::request(reader, request),
        _ => Ok(()),
    }
}

pub(super) fn response(
    api: Api,
    version: i16,
    reader: &mut Reader<'_>,
    cursor: &mut Cursor,
    response: &mut Response,
    addresses_only: bool,
) -> Parse<()> {
    match api {
        Api::PRODUCE => walk(&produce::ProduceResponse(version), reader, cursor, response),
        Api::FETCH => walk(&fetch::FetchResponse(version), reader, cursor, response),
        Api::METADATA if addresses_only => {
            metadata::MetadataResponse(version).prelude(reader, &mut cursor.stage, response)
        }
        Api::METADATA => walk(&metadata::MetadataResponse(version), reader, cursor, response),
        Api::LIST_OFFSETS => walk(&offsets::ListOffsetsResponse(version), reader, cursor, response),
        Api::OFFSET_FOR_LEADER_EPOCH => walk(&offsets::OffsetForLeaderEpochResponse(version), reader, cursor, response),
        Api::SHARE_FETCH => walk(&share::ShareResponse { fetch: true, version }, reader, cursor, response),
        Api::SHARE_ACKNOWLEDGE => walk(&share::ShareResponse { fetch: false, version }, reader, cursor, response),
        Api::FIND_COORDINATOR => discovery::find_coordinator(version, reader, &mut cursor.stage, response),
        Api::DESCRIBE_CLUSTER => discovery::describe_cluster(version, reader, &mut cursor.stage, response),
        Api::API_VERSIONS => api_versions::response(reader, &mut cursor.stage, response),
        _ if api.coordinator().is_some() || api.is_handshake() => {
            coordination::response(api, version, reader, cursor, response)
        }
        _ => Ok(()),
    }
}
