//! The witness's one connection to one broker, which is kept warm.

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::mpsc::{Receiver, Sender};
use tokio::time::{Instant, sleep, timeout};

use super::question::{Ask, Question, Reply, Report, Whom};
use crate::client::{Connection, Dialer, Failure};
use crate::wire::HostPort;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
/// A process that dies closes its connections a moment before its listener.
const PROBE_AFTER: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(300)];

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
            let ask = tokio::select! {
                biased;
                () = self.attend(&mut idle) => continue,
                ask = asks.recv() => ask,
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

    /// Returns once the idle connection has ended. A bare dial then tells a broker that has gone from a
    /// balancer that closes idle connections.
    async fn attend(&self, idle: &mut Option<(HostPort, Connection)>) {
        let Some((_, connection)) = idle else { return std::future::pending().await };
        connection.closed().await;
        let (Some((address, _)), closed) = (idle.take(), Instant::now()) else { return };
        for wait in PROBE_AFTER {
            sleep(wait).await;
            if let Err(Failure::Unreachable(_)) = self.dialer.dial(&address).await {
                return self.report(Report::Vanished(closed.elapsed())).await;
            }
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
