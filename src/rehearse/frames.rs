//! Whole frames, and their bodies as values.

use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{ApiKey, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::text::generated_ids::app_of;
use crate::wire::{Progress, RequestKind, RequestScanner};

/// A broker's own limit, `socket.request.max.bytes`.
pub const MAX_FRAME_BYTES: u32 = 100 << 20;
const SIZE_BYTES: usize = 4;

/// With its size. `None` at the end of the stream.
pub async fn read_frame(from: &mut (impl AsyncRead + Unpin)) -> Result<Option<Bytes>> {
    let Ok(size) = from.read_u32().await else { return Ok(None) };
    ensure!(
        size <= MAX_FRAME_BYTES,
        "it is not Kafka's protocol in the clear; the app takes PLAINTEXT or SASL_PLAINTEXT, and --command-config has the brokers' TLS"
    );
    let mut frame = size.to_be_bytes().to_vec();
    let read = from.take(size.into()).read_to_end(&mut frame).await;
    Ok(read.is_ok_and(|count| count == size as usize).then(|| frame.into()))
}

fn framed(write: impl FnOnce(&mut BytesMut) -> Result<()>) -> Result<Bytes> {
    let mut frame = BytesMut::zeroed(SIZE_BYTES);
    write(&mut frame)?;
    let size = u32::try_from(frame.len() - SIZE_BYTES)?;
    (&mut frame[..]).put_u32(size);
    Ok(frame.freeze())
}

pub struct Request {
    pub frame: Bytes,
    pub api: ApiKey,
    pub version: i16,
    pub app: Rc<str>,
    header: RequestHeader,
    body: Bytes,
}

impl Request {
    /// `None` for what is no request that is known here, such as a bare SASL token.
    pub fn of(frame: &Bytes) -> Option<Self> {
        let mut body = frame.slice(SIZE_BYTES..);
        let [key, version] = [0, 2].map(|at| Some(i16::from_be_bytes(*body.get(at..)?.first_chunk()?)));
        let (api, version) = (ApiKey::try_from(key?).ok()?, version?);
        let header = RequestHeader::decode(&mut body, api.request_header_version(version)).ok()?;
        let app = app_of(header.client_id.as_deref().unwrap_or_default()).into();
        Some(Self { frame: frame.clone(), api, version, app, header, body })
    }

    pub fn client_id(&self) -> &str {
        self.header.client_id.as_deref().unwrap_or_default()
    }

    /// The decoders reserve whatever count a frame claims, so our own scanner goes first.
    pub fn decode<T: Decodable>(&self) -> Result<T> {
        let mut scanner = RequestScanner::default();
        let is_sound = matches!(scanner.feed(&mut &self.frame[..]), Progress::Frame(Ok(())));
        let decoded = (is_sound && scanner.kind() == RequestKind::Known)
            .then(|| T::decode(&mut self.body.clone(), self.version).ok());
        decoded
            .flatten()
            .with_context(|| format!("its {:?} request of version {} cannot be read", self.api, self.version))
    }

    pub fn with_body<T: Encodable + HeaderVersion>(&self, body: &T) -> Result<Bytes> {
        framed(|frame| {
            self.header.encode(frame, T::header_version(self.version)).and_then(|()| body.encode(frame, self.version))
        })
    }

    pub fn decode_answer<T: Decodable + HeaderVersion>(&self, frame: &Bytes) -> Result<T> {
        let mut rest = frame.slice(SIZE_BYTES..);
        let header = ResponseHeader::decode(&mut rest, T::header_version(self.version))?;
        ensure!(header.correlation_id == self.header.correlation_id, "the broker answered another request");
        T::decode(&mut rest, self.version)
    }

    pub fn answer<T: Encodable + HeaderVersion>(&self, body: &T) -> Result<Bytes> {
        self.answer_in(self.version, body)
    }

    pub fn answer_in<T: Encodable + HeaderVersion>(&self, version: i16, body: &T) -> Result<Bytes> {
        let header = ResponseHeader::default().with_correlation_id(self.header.correlation_id);
        framed(|frame| header.encode(frame, T::header_version(version)).and_then(|()| body.encode(frame, version)))
    }
}
