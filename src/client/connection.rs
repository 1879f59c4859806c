//! One request at a time, in the newest version that both sides know.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::messages::{ApiVersionsRequest, RequestHeader};
use kafka_protocol::protocol::{Encodable, Request, StrBytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::Failure;
use crate::wire::{Api, admin};

/// Metadata for some 150,000 partitions.
pub const MAX_ANSWER_BYTES: u32 = 8 << 20;
/// An answer up to this size is read at once. Larger ones share a budget.
const SMALL_ANSWER_BYTES: u32 = 64 << 10;
const NOT_KAFKA: &str =
    "it does not answer in Kafka's protocol; if it expects TLS, set --broker-tls or security.protocol";

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<S: AsyncRead + AsyncWrite + Unpin> Stream for S {}

/// After a failure, or a request that was given up, it must be dropped.
pub struct Connection {
    stream: Box<dyn Stream>,
    client_id: &'static str,
    budget: Arc<Semaphore>,
    versions: Vec<(Api, RangeInclusive<i16>)>,
    correlation: i32,
    pub(super) login_expires: Option<Instant>,
    /// Sent and received.
    pub bytes: usize,
}

impl Connection {
    pub(super) async fn open(
        stream: Box<dyn Stream>,
        client_id: &'static str,
        budget: Arc<Semaphore>,
    ) -> Result<Self, Failure> {
        let versions = vec![(Api::API_VERSIONS, 0..=0)];
        let mut connection =
            Self { stream, client_id, budget, versions, correlation: 0, login_expires: None, bytes: 0 };
        connection.versions =
            connection.ask(0..=0, |_| ApiVersionsRequest::default(), |frame, _| admin::versions(frame)).await?;
        Ok(connection)
    }

    pub(super) fn newest_in_common(&self, api: Api, known: RangeInclusive<i16>) -> Result<i16, Failure> {
        let offered = self.versions.iter().find(|(offered, _)| *offered == api).map(|(_, versions)| versions);
        known
            .rev()
            .find(|version| offered.is_some_and(|offered| offered.contains(version)))
            .ok_or(Failure::Unsupported(api))
    }

    /// A broker closes a connection that is used after its login has run out.
    pub fn has_expired(&self) -> bool {
        self.login_expires.is_some_and(|expiry| Instant::now() >= expiry)
    }

    /// Returns when the broker ends an idle connection.
    pub async fn closed(&mut self) {
        let _anything_unasked_for = self.stream.read(&mut [0]).await;
    }

    /// `request` and `read` are given the version. `read` gets the answer after its correlation id.
    pub(super) async fn ask<R: Request, T>(
        &mut self,
        known: RangeInclusive<i16>,
        request: impl FnOnce(i16) -> R,
        read: impl FnOnce(&[u8], i16) -> Option<T>,
    ) -> Result<T, Failure> {
        let api = Api(R::KEY);
        let version = self.newest_in_common(api, known)?;
        let frame = self
            .encode(&request(version), version)
            .map_err(|error| Failure::Unusable(format!("cannot encode {api}: {error}")))?;
        self.stream.write_all(&frame).await.map_err(ended)?;
        self.stream.flush().await.map_err(ended)?;

        let size = self.stream.read_u32().await.map_err(ended)?;
        let most = if api.is_handshake() { SMALL_ANSWER_BYTES } else { MAX_ANSWER_BYTES };
        if size > most {
            let too_large = format!("its {api} answer of {size} bytes is over the limit of {most}");
            return Err(Failure::Unusable(if api == Api::API_VERSIONS { NOT_KAFKA.to_owned() } else { too_large }));
        }
        let _share = self.budget.acquire_many(size.saturating_sub(SMALL_ANSWER_BYTES)).await;
        let mut answer = vec![0; size as usize];
        self.stream.read_exact(&mut answer).await.map_err(ended)?;
        self.bytes += frame.len() + answer.len();
        let answer = answer.strip_prefix(&self.correlation.to_be_bytes()).and_then(|answer| read(answer, version));
        answer.ok_or_else(|| Failure::Unusable(format!("its {api} answer cannot be read")))
    }

    fn encode<R: Request>(&mut self, request: &R, version: i16) -> anyhow::Result<Vec<u8>> {
        self.correlation = self.correlation.wrapping_add(1) & i32::MAX;
        let mut payload = Vec::new();
        RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation)
            .with_client_id(Some(StrBytes::from_static_str(self.client_id)))
            .encode(&mut payload, R::header_version(version))?;
        request.encode(&mut payload, version)?;
        Ok([&u32::try_from(payload.len())?.to_be_bytes()[..], &payload].concat())
    }
}

/// Under TLS 1.3, a broker rejects our certificate only at the first read.
fn ended(error: std::io::Error) -> Failure {
    match error.kind() {
        std::io::ErrorKind::InvalidData => Failure::Unusable(format!(
            "TLS failed: {error}; try `leaderlens run --check --handshake` with the same flags"
        )),
        _ => Failure::Closed,
    }
}
