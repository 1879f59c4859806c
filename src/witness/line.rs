//! The witness's one connection to one broker, which is kept warm.

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::mpsc::{Receiver, Sender};
use tokio::time::{sleep, timeout};

use super::question::{Ask, Question, Reply, Report, Whom};
use crate::client::{Connection, Dialer, Failure};
use crate::wire::HostPort;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
/// A process that dies closes its connections a moment before its listener.
const PROBE_AFTER: Duration = Duration::from_millis(20);
const PROBE_TIMEOUT: Duration = Duration::from_millis(200);

pub struct Line {
    pub whom: Whom,
    pub dialer: Rc<Dialer>,
    pub reports: Sender<(Whom, Report)>,
}

impl Line {
    /// Ends when `asks` does.
    pub async fn serve(self, mut asks: Receiver<Ask>) {
        let mut idle: Option<(HostPort, Connection)> = None;
        loop {
            let ask = match &mut idle {
                None => asks.recv().await,
                Some((address, connection)) => tokio::select! {
                    biased;
                    () = connection.closed() => {
                        self.probe(address).await;
                        idle = None;
                        continue;
                    }
                    ask = asks.recv() => ask,
                },
            };
            let Some(Ask { address, question, .. }) = ask else { return };
            let warm = idle.take().filter(|(to, connection)| *to == address && !connection.has_expired());
            let connected = match warm {
                Some((_, connection)) => Ok(connection),
                None => self.connect(&address).await,
            };
            match connected {
                Ok(connection) => idle = self.ask(connection, question).await.map(|connection| (address, connection)),
                Err(failure) => self.report(Report::CannotConnect(failure)).await,
            }
        }
    }

    /// A bare dial tells a broker that has gone from a balancer that closes idle connections.
    async fn probe(&self, address: &HostPort) {
        sleep(PROBE_AFTER).await;
        if let Ok(Err(Failure::Unreachable(_))) = timeout(PROBE_TIMEOUT, self.dialer.dial(address)).await {
            self.report(Report::Vanished).await;
        }
    }

    async fn connect(&self, address: &HostPort) -> Result<Connection, Failure> {
        let identity = self.dialer.identity().await?;
        self.report(Report::Connecting).await;
        timeout(CONNECT_TIMEOUT, self.dialer.connect(address, identity)).await.unwrap_or(Err(Failure::TimedOut))
    }

    /// Returns the connection if it can be used again.
    async fn ask(&self, mut connection: Connection, question: Question) -> Option<Connection> {
        self.report(Report::Sent).await;
        let outcome =
            timeout(question.timeout(), put(&mut connection, &question)).await.unwrap_or(Err(Failure::TimedOut));
        let (is_sound, bytes) =
            (matches!(outcome, Ok(_) | Err(Failure::Unsupported(_))), std::mem::take(&mut connection.bytes));
        self.report(outcome.map_or_else(Report::Failed, |reply| Report::Answered(reply, bytes))).await;
        is_sound.then_some(connection)
    }

    async fn report(&self, report: Report) {
        let _witness_has_stopped = self.reports.send((self.whom, report)).await;
    }
}

async fn put(connection: &mut Connection, question: &Question) -> Result<Reply, Failure> {
    Ok(match question {
        Question::Metadata(topics) => Reply::Metadata(connection.metadata(Some(topics)).await?),
        Question::Topics => {
            Reply::Topics(connection.metadata(None).await?.topics.into_iter().map(|topic| topic.name).collect())
        }
        Question::Readiness(partitions) => Reply::Readiness(connection.readiness(partitions).await?),
        Question::Quorum => Reply::Quorum(connection.quorum().await?),
        Question::Fenced => Reply::Fenced(connection.fenced_brokers().await?),
    })
}
