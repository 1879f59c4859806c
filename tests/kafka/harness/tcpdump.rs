//! Debian's `tcpdump`, and what leaderlens makes of its file. It needs a namespace.

use std::path::PathBuf;
use std::process::Command;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tempfile::TempDir;

use super::cluster::{Cluster, Listener, NODES};
use crate::support::process::{Process, Signal, run};
use crate::support::proxy::BINARY;
use crate::support::wait_until;

/// From where leaderlens sees an app's traffic.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Viewpoint {
    Proxy,
    /// The app talks straight to the brokers.
    Capture,
}

pub struct Tcpdump {
    process: Process,
    folder: TempDir,
}

impl Tcpdump {
    pub fn start(ports: impl IntoIterator<Item = u16>) -> Self {
        Self::on("lo", ports)
    }

    pub fn on(interface: &str, ports: impl IntoIterator<Item = u16>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let filter = ports.into_iter().map(|port| format!("tcp port {port}")).collect::<Vec<_>>().join(" or ");
        let mut command = Command::new("tcpdump");
        command.args(["-i", interface, "-B", "65536", "--immediate-mode", "-Z", "root", "-w"]);
        command.arg(folder.path().join("kafka.pcap")).arg(filter);
        let process = Process::spawn(&mut command, &folder.path().join("tcpdump"));
        wait_until("tcpdump to listen", || process.stderr().contains("listening on"));
        Self { process, folder }
    }

    /// On the listener that clients use.
    pub fn of_brokers(cluster: &Cluster) -> Self {
        Self::start(NODES.map(|node| cluster.port(node, Listener::Direct)))
    }

    pub fn file(&self) -> PathBuf {
        self.folder.path().join("kafka.pcap")
    }

    pub fn events_file(&self) -> PathBuf {
        self.folder.path().join("events.jsonl")
    }

    pub fn stop(&mut self) {
        self.process.signal(Signal::INT);
        assert!(self.process.wait().success(), "{}", self.process.stderr());
    }

    /// Ends the capture, saves its events, and returns its JSON report.
    pub fn finish(&mut self) -> Value {
        self.stop();
        let mut report = Command::new(BINARY);
        report.args(["report", "--format", "json", "--events"]).arg(self.events_file()).arg(self.file());
        serde_json::from_str(&run(&mut report)).unwrap()
    }

    pub fn events(&self, kind: &str, client_id: &str) -> Vec<Value> {
        let log = std::fs::read_to_string(self.events_file()).unwrap();
        let events = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        events.filter(|event| event["type"] == kind && event["client_id"] == client_id).collect()
    }
}
