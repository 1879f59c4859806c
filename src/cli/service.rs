//! The start and the end that the commands share which serve until they are stopped, and relay nothing.

use anyhow::Result;
use tokio::runtime::{Builder, Runtime};
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::WorkerGuard;

use crate::system::logging::{self, LogFormat};
use crate::system::supervisor::Supervisor;
use crate::text::printable;

pub struct Service {
    pub runtime: Runtime,
    supervisor: Supervisor,
    _logs: WorkerGuard,
}

impl Service {
    pub fn start(format: LogFormat, level: LevelFilter, warnings: Vec<String>) -> Result<Self> {
        let logs = logging::start(format, level);
        warnings.iter().for_each(|line| tracing::warn!("{}", printable(line)));
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let supervisor = runtime.block_on(async { Supervisor::catch_signals() })?;
        Ok(Self { runtime, supervisor, _logs: logs })
    }

    pub fn serve(&mut self) {
        self.serve_during(std::future::pending::<()>());
    }

    /// `None` if it was stopped first.
    pub fn serve_during<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        self.supervisor.tell_of_readiness();
        self.runtime.block_on(async {
            tokio::select! {
                done = work => Some(done),
                _ = self.supervisor.stop() => None,
            }
        })
    }
}
