//! Large answers are written straight into gzip, and wait for their reader in that form. A scrape
//! of a thousand clients is over 20 MB of text, and each stuck scraper would otherwise pin a copy.

use std::fmt;
use std::io::{self, BufWriter, Cursor, Read, Write};

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;

use super::accept::weight;

const CHUNK_BYTES: usize = 32 << 10;

pub struct Packer {
    gzip: BufWriter<GzEncoder<Vec<u8>>>,
    plain_bytes: usize,
}

impl Write for Packer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.gzip.write(bytes).inspect(|written| self.plain_bytes += written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.gzip.flush()
    }
}

impl fmt::Write for Packer {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.write_all(text.as_bytes()).map_err(|_| fmt::Error)
    }
}

/// A client that does not take gzip gets the answer unpacked as fast as it reads.
pub fn answer(
    request: &HeaderMap,
    content_type: &'static str,
    write: impl FnOnce(&mut Packer) -> anyhow::Result<()>,
) -> Response {
    let Ok((gzip, plain_bytes)) = pack(write) else {
        return (StatusCode::INTERNAL_SERVER_ERROR, "the answer could not be encoded\n").into_response();
    };
    let headers = [(header::CONTENT_TYPE, content_type), (header::VARY, "accept, accept-encoding")];
    if weight(request, header::ACCEPT_ENCODING, "gzip") > 0.0 {
        return (headers, [(header::CONTENT_ENCODING, "gzip")], gzip).into_response();
    }
    let mut plain = GzDecoder::new(Cursor::new(gzip));
    let chunks = std::iter::from_fn(move || {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        let read = (&mut plain).take(CHUNK_BYTES as u64).read_to_end(&mut chunk);
        read.map(|count| (count > 0).then_some(chunk)).transpose()
    });
    (headers, [(header::CONTENT_LENGTH, plain_bytes)], Body::from_stream(futures_util::stream::iter(chunks)))
        .into_response()
}

fn pack(write: impl FnOnce(&mut Packer) -> anyhow::Result<()>) -> anyhow::Result<(Vec<u8>, usize)> {
    let gzip = BufWriter::with_capacity(CHUNK_BYTES, GzEncoder::new(Vec::new(), Compression::fast()));
    let mut packer = Packer { gzip, plain_bytes: 0 };
    write(&mut packer)?;
    Ok((packer.gzip.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?, packer.plain_bytes))
}
