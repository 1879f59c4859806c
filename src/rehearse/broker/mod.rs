//! What a stand-in answers. It asks its real broker whatever it can, and changes only what the scene calls for.

mod coordinating;
mod describing;
mod leading;

use std::rc::Rc;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Decodable, HeaderVersion, StrBytes};
use tokio::io::AsyncWriteExt;

use super::frames::{Request, read_frame};
use super::ledger::Batches;
use super::scene::StandIn;
use super::stage::Stage;
use crate::client::Stream;

/// The connection ends, as it would with a real broker.
#[derive(Debug)]
pub struct HangUp;

impl std::fmt::Display for HangUp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the broker closed the connection")
    }
}

pub struct Broker {
    stage: Rc<Stage>,
    me: StandIn,
    /// Under which the app reaches the stand-ins.
    host: StrBytes,
    real: Box<dyn Stream>,
}

pub async fn reach(stage: &Stage, stand_in: StandIn) -> Result<Box<dyn Stream>> {
    let mut failures = Vec::new();
    for address in stage.real_addresses(stand_in) {
        match stage.dialer.stream(&address).await {
            Ok(stream) => return Ok(stream),
            Err(failure) => failures.push(format!("{address}: {failure}")),
        }
    }
    Err(anyhow!("cannot reach {}", failures.join("; ")))
}

impl Broker {
    pub async fn dial(stage: Rc<Stage>, me: StandIn, host: String) -> Result<Self> {
        Ok(Self { real: reach(&stage, me).await?, stage, me, host: StrBytes::from_string(host) })
    }

    /// `None` for a write with acks=0.
    pub async fn take(&mut self, request: &Request, batches: Batches) -> Result<Option<Bytes>> {
        let answer = match request.api {
            ApiKey::Produce => return self.produce(request, batches).await,
            ApiKey::Fetch => self.fetch(request).await,
            ApiKey::ListOffsets => self.list_offsets(request).await,
            ApiKey::OffsetForLeaderEpoch => self.epoch_ends(request).await,
            ApiKey::ApiVersions => self.versions(request).await,
            ApiKey::Metadata => self.metadata(request).await,
            ApiKey::FindCoordinator => self.find_coordinator(request).await,
            api if coordinating::APIS.contains(&api) => self.coordinate(request).await,
            _ => self.exchange(&request.frame).await,
        };
        answer.map(Some)
    }

    async fn send(&mut self, frame: &[u8]) -> Result<()> {
        self.real.write_all(frame).await.or(Err(anyhow!(HangUp)))?;
        self.real.flush().await.or(Err(anyhow!(HangUp)))
    }

    pub async fn exchange(&mut self, frame: &[u8]) -> Result<Bytes> {
        self.send(frame).await?;
        read_frame(&mut self.real).await?.ok_or(anyhow!(HangUp))
    }

    async fn ask<T: Decodable + HeaderVersion>(&mut self, request: &Request, frame: &[u8]) -> Result<T> {
        request.decode_answer(&self.exchange(frame).await?)
    }

    fn leads(&self, partition: i32) -> bool {
        self.stage.scene().leads(self.me, partition)
    }

    fn port(&self, stand_in: StandIn) -> Result<i32> {
        self.stage.port(stand_in).map(i32::from)
    }
}
