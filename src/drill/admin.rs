//! Puts the drill's requests to whichever broker takes them.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use kafka_protocol::ResponseError::{ClusterAuthorizationFailed, NotController, RequestTimedOut};
use tokio::time::{Instant, sleep, timeout};

use crate::client::{Connection, Dialer, Failure, Metadata, Settings};
use crate::event::{Name, Place};
use crate::wire::admin::Outcomes;
use crate::wire::{Api, ErrorCode, HostPort};

const CLIENT_ID: &str = "leaderlens-drill";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// For a controller to be elected, or a replica to get back in sync.
pub const PATIENCE: Duration = Duration::from_secs(30);
pub const RETRY_AFTER: Duration = Duration::from_millis(200);
const NEEDS: &str = "the drill needs Alter and Describe on the cluster";

pub struct Admin {
    dialer: Dialer,
    /// The first is the one in use.
    addresses: Vec<HostPort>,
    connection: Option<Connection>,
    /// Zero until some broker has answered, so that a wrong address fails at once.
    patience: Duration,
}

impl Admin {
    pub fn new(settings: Settings) -> Result<Self> {
        let addresses = settings.bootstrap.clone();
        Ok(Self { dialer: Dialer::new(settings, CLIENT_ID)?, addresses, connection: None, patience: Duration::ZERO })
    }

    pub async fn metadata(&mut self, topics: Option<&[Name]>) -> Result<Metadata> {
        let metadata = self.ask(async |connection| connection.metadata(topics).await, |_| ErrorCode::NONE).await?;
        let listed: Vec<_> =
            metadata.brokers.values().filter(|address| !self.addresses.contains(address)).cloned().collect();
        self.addresses.extend(listed);
        Ok(metadata)
    }

    /// A broker that does not say is given the benefit of the doubt: a refused request changes nothing.
    pub async fn check_permission(&mut self) -> Result<()> {
        let may_alter = async |connection: &mut Connection| match connection.permissions().await {
            Err(Failure::Unsupported(_)) => Ok(None),
            answer => answer.map(|registry| registry.may_alter),
        };
        ensure!(
            self.ask(may_alter, |_| ErrorCode::NONE).await? != Some(false),
            "this login may not alter the cluster; {NEEDS}. Nothing was changed"
        );
        Ok(())
    }

    pub async fn missing_call(&mut self) -> Result<Option<Api>> {
        self.ask(async |connection| Ok(connection.lacks_to_move_leaders()), |_| ErrorCode::NONE).await
    }

    pub async fn reassigning(&mut self) -> Result<BTreeSet<Place>> {
        let listed = self
            .ask_controller("ListPartitionReassignments", async |connection| connection.reassignments().await)
            .await?;
        Ok(listed.into_iter().map(|(place, _)| place).collect())
    }

    /// Returns each partition's own error.
    pub async fn ask_controller(
        &mut self,
        api: &str,
        request: impl AsyncFn(&mut Connection) -> Result<Outcomes, Failure>,
    ) -> Result<Vec<(Place, ErrorCode)>> {
        let Outcomes { error, partitions } = self.ask(request, |outcomes| outcomes.error).await?;
        ensure!(!error.is_any(&[ClusterAuthorizationFailed]), "{api} gives {error}; {NEEDS}");
        ensure!(!error.is_error(), "{api} gives {error}; a hosted cluster may not allow it");
        Ok(partitions)
    }

    /// Every request here can safely be repeated. Under ZooKeeper, only one broker is the controller.
    async fn ask<T>(
        &mut self,
        request: impl AsyncFn(&mut Connection) -> Result<T, Failure>,
        error_of: impl Fn(&T) -> ErrorCode,
    ) -> Result<T> {
        let (began, mut tried) = (Instant::now(), 0);
        loop {
            let address =
                self.addresses.first().cloned().ok_or_else(|| anyhow!("no broker is known; give --bootstrap"))?;
            let cause = match self.ask_once(&address, &request).await {
                Ok(answer) if !error_of(&answer).is_any(&[NotController, RequestTimedOut]) => {
                    self.patience = PATIENCE;
                    return Ok(answer);
                }
                Ok(answer) => format!("it gives {}", error_of(&answer)),
                Err(failure @ (Failure::Unusable(_) | Failure::Unsupported(_)))
                    if tried + 1 >= self.addresses.len() =>
                {
                    bail!("the broker at {address} cannot be used: {failure}")
                }
                Err(failure) => failure.to_string(),
            };
            (self.connection, tried) = (None, tried + 1);
            self.addresses.rotate_left(1);
            if tried >= self.addresses.len() {
                ensure!(
                    began.elapsed() < self.patience,
                    "no broker takes the drill's request; the last was {address}: {cause}"
                );
                sleep(RETRY_AFTER).await;
            }
        }
    }

    async fn ask_once<T>(
        &mut self,
        address: &HostPort,
        request: &impl AsyncFn(&mut Connection) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut connection = match self.connection.take().filter(|connection| !connection.has_expired()) {
            Some(connection) => connection,
            None => {
                let identity = self.dialer.identity().await?;
                timeout(CONNECT_TIMEOUT, self.dialer.connect(address, identity))
                    .await
                    .map_err(|_| Failure::TimedOut)??
            }
        };
        let answer = timeout(REQUEST_TIMEOUT, request(&mut connection)).await.map_err(|_| Failure::TimedOut)??;
        self.connection = Some(connection);
        Ok(answer)
    }
}
