//! Three Kafka nodes on loopback, and a fourth that a test may add.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::operator::Operator;
use super::{node, tools};
use crate::support::certificates::Authority;
use crate::support::process::{Process, Signal};
use crate::support::{free_ports, wait_until};

pub const NODES: [i32; 3] = [1, 2, 3];
pub const USER: &str = "app";
pub const PASSWORD: &str = "correct-horse-battery";

/// Each node has a port for each of these.
#[derive(Debug, Clone, Copy)]
pub enum Listener {
    /// Plaintext that advertises itself.
    Direct,
    /// Plaintext that advertises `Front`, for `--forward`.
    Fronted,
    /// Where the proxy listens with `--forward`.
    Front,
    /// Replication, and the harness's own admin client.
    Peer,
    Controller,
    /// SASL_SSL with PLAIN, SCRAM and OAUTHBEARER, and re-authentication every two seconds.
    Sasl,
    MutualTls,
    /// TLS that asks for no certificate.
    Tls,
    /// The Prometheus JMX exporter.
    Jmx,
}

/// What makes a node slower to start, and so is off unless a test needs it.
#[derive(Debug, Default, Clone)]
pub struct Extras {
    /// The `Sasl`, `MutualTls` and `Tls` listeners.
    pub secure: bool,
    pub jmx_exporter: bool,
    /// Lines that override each node's properties.
    pub settings: String,
}

pub struct Cluster {
    pub operator: Operator,
    /// Issued the brokers' certificate, which is for `localhost` alone.
    pub authority: Authority,
    nodes: BTreeMap<i32, Process>,
    _zookeeper: Option<Process>,
    first_port: u16,
    extras: Extras,
    folder: TempDir,
}

impl Cluster {
    pub fn start() -> Self {
        Self::start_with(Extras::default())
    }

    pub fn start_with(extras: Extras) -> Self {
        let first_port = free_ports(36);
        let folder = tempfile::tempdir().unwrap();
        let authority = Authority::new(folder.path(), "authority");
        authority.issue("broker", &["localhost"]);
        let peers = NODES.map(|node| format!("127.0.0.1:{}", port(first_port, node, Listener::Peer))).join(",");
        let zookeeper = node::has_zookeeper().then(|| {
            let (prefix, port) = (folder.path().join("zookeeper"), port(first_port, 1, Listener::Controller));
            let properties = || node::zookeeper("127.0.0.1", port, &prefix);
            Process::spawn(&mut node::command(&prefix.with_extension("properties"), None, properties), &prefix)
        });
        let mut cluster = Self {
            _zookeeper: zookeeper,
            operator: Operator::start(&peers, folder.path()),
            authority,
            nodes: BTreeMap::new(),
            first_port,
            extras,
            folder,
        };
        NODES.into_iter().for_each(|node| cluster.launch(node));
        NODES.into_iter().for_each(|node| cluster.wait_until_listed(node));
        if cluster.extras.secure {
            cluster.operator.add_scram_user(USER, PASSWORD);
        }
        cluster
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn port(&self, node: i32, listener: Listener) -> u16 {
        port(self.first_port, node, listener)
    }

    pub fn bootstrap(&self, listener: Listener) -> String {
        let host = if matches!(listener, Listener::Sasl | Listener::MutualTls | Listener::Tls) {
            "localhost"
        } else {
            "127.0.0.1"
        };
        NODES.map(|node| format!("{host}:{}", self.port(node, listener))).join(",")
    }

    /// The proxy's flags for the `Front` listener.
    pub fn forward_flags(&self) -> String {
        NODES
            .map(|node| {
                format!(
                    "--forward {}=127.0.0.1:{}",
                    self.port(node, Listener::Front),
                    self.port(node, Listener::Fronted)
                )
            })
            .join(" ")
    }

    /// Starts a node that is down, or adds one from 4 up, which is only a broker. Those share their ports.
    pub fn start_node(&mut self, node: i32) {
        self.launch(node);
        self.wait_until_listed(node);
    }

    /// Starts all that are down at once, since none may be able to join without the others.
    pub fn start_all(&mut self) {
        let down: Vec<i32> = NODES.into_iter().filter(|node| !self.is_running(*node)).collect();
        down.iter().for_each(|node| self.launch(*node));
        down.iter().for_each(|node| self.wait_until_listed(*node));
    }

    /// A controlled shutdown, which hands leadership over first.
    pub fn stop_node(&mut self, node: i32) {
        let mut process = self.nodes.remove(&node).unwrap();
        process.signal(Signal::TERM);
        wait_until("a node to shut down", || process.exited().is_some());
    }

    pub fn kill_node(&mut self, node: i32) {
        drop(self.nodes.remove(&node).unwrap());
    }

    pub fn signal_node(&self, node: i32, signal: Signal) {
        self.nodes[&node].signal(signal);
    }

    pub fn is_running(&self, node: i32) -> bool {
        self.nodes.contains_key(&node)
    }

    fn wait_until_listed(&mut self, node: i32) {
        let address = ("127.0.0.1", self.port(node, Listener::Peer));
        wait_until(&format!("node {node} to join"), || {
            assert_eq!(self.nodes.get_mut(&node).unwrap().exited(), None, "node {node} ended");
            std::net::TcpStream::connect(address).is_ok() && self.operator.brokers().contains(&node)
        });
    }

    fn launch(&mut self, node: i32) {
        let file = self.file(&format!("node{node}.properties"));
        let agent = self.extras.jmx_exporter.then(|| tools::jmx_agent(self.port(node, Listener::Jmx)));
        let mut command = node::command(&file, agent, || self.properties(node));
        self.nodes.insert(node, Process::spawn(&mut command, &self.file(&format!("node{node}"))));
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn properties(&self, node: i32) -> String {
        use Listener::*;
        let mut listeners = vec![
            ("DIRECT", Direct, Direct, "127.0.0.1"),
            ("FRONTED", Fronted, Front, "127.0.0.1"),
            ("PEER", Peer, Peer, "127.0.0.1"),
        ];
        listeners.extend(
            [
                ("SASL", Sasl, Sasl, "localhost"),
                ("MUTUAL", MutualTls, MutualTls, "localhost"),
                ("TLS", Tls, Tls, "localhost"),
            ]
            .into_iter()
            .filter(|_| self.extras.secure),
        );
        let advertised: Vec<String> = listeners
            .iter()
            .map(|(name, _, advertised, host)| format!("{name}://{host}:{}", self.port(node, *advertised)))
            .collect();
        let is_controller = NODES.contains(&node) && !node::has_zookeeper();
        listeners.extend(is_controller.then_some(("CONTROLLER", Controller, Controller, "")));
        let bound: Vec<String> = listeners
            .iter()
            .map(|(name, bound, ..)| format!("{name}://127.0.0.1:{}", self.port(node, *bound)))
            .collect();
        let own = [
            format!("node.id={node}"),
            format!("process.roles=broker{}", if is_controller { ",controller" } else { "" }),
            format!(
                "controller.quorum.voters={}",
                NODES.map(|voter| format!("{voter}@127.0.0.1:{}", self.port(voter, Controller))).join(",")
            ),
            format!("listeners={}", bound.join(",")),
            format!("advertised.listeners={}", advertised.join(",")),
            format!("log.dirs={}", self.file(&format!("data{node}")).display()),
            format!("ssl.keystore.location={}", self.file("broker.pem").display()),
            format!("ssl.truststore.location={}", self.authority.file.display()),
            format!(
                "listener.name.sasl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_{USER}=\"{PASSWORD}\";"
            ),
        ];
        own.join("\n") + "\n" + include_str!("node.properties") + &self.extras.settings
    }
}

fn port(first_port: u16, node: i32, listener: Listener) -> u16 {
    first_port + listener as u16 * 4 + node.min(4) as u16 - 1
}
