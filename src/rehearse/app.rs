//! The command that is rehearsed, with its process group.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::process::{Child, Command};

/// For it to flush and to leave its group.
const ENDS_WITHIN: Duration = Duration::from_secs(10);

pub struct App {
    name: String,
    child: Child,
    group: Pid,
}

impl App {
    pub fn start(program: &OsString, arguments: &[OsString], bootstrap: &str) -> Result<Self> {
        // Outside the terminal's process group, a read from the terminal would stop it.
        let input = if std::io::stdin().is_terminal() { Stdio::null() } else { Stdio::inherit() };
        let (name, mut command) = (program.to_string_lossy().into_owned(), Command::new(program));
        command.args(arguments).env("KAFKA_BOOTSTRAP_SERVERS", bootstrap).stdin(input).stdout(std::io::stderr());
        let child = command.process_group(0).spawn().with_context(|| format!("cannot run {name}"))?;
        let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).context("it has no process id")?;
        Ok(Self { name, child, group })
    }

    pub async fn ended(&mut self) -> anyhow::Error {
        match self.child.wait().await {
            Ok(status) if status.success() => {
                anyhow!("{} ended before the rehearsal did; give a command that keeps running", self.name)
            }
            Ok(status) => anyhow!("{} failed with {status}", self.name),
            Err(error) => error.into(),
        }
    }

    pub async fn stop(&mut self) {
        let _already_gone = kill_process_group(self.group, Signal::TERM);
        let all_ended = async {
            let _how_is_ours = self.child.wait().await;
            while test_kill_process_group(self.group).is_ok() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        let _killed_when_dropped = tokio::time::timeout(ENDS_WITHIN, all_ended).await;
    }
}

impl Drop for App {
    fn drop(&mut self) {
        let _already_gone = kill_process_group(self.group, Signal::KILL);
    }
}
