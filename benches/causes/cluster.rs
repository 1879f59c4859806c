//! Brokers and a dedicated controller or ZooKeeper, each on a host of its own and known by name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::harness::cluster::{PASSWORD, USER};
use crate::harness::node;
use crate::harness::operator::Operator;
use crate::network::{Host, Network};
use crate::support::certificates::Authority;
use crate::support::process::{Process, Signal};
use crate::support::wait_until;

pub const CONTROLLER: i32 = 100;
pub const CLIENT_PORT: u16 = 9092;
/// For replication, the probe, the witness and the lab's own admin client.
pub const PEER_PORT: u16 = 9093;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Login {
    None,
    Plain,
    /// The same, inside TLS.
    Encrypted,
}

impl Login {
    pub fn protocol(self) -> &'static str {
        ["PLAINTEXT", "SASL_PLAINTEXT", "SASL_SSL"][self as usize]
    }
}

pub struct Cluster {
    pub operator: Operator,
    /// Beside the brokers.
    pub operators_host: Host,
    pub hosts: BTreeMap<i32, Host>,
    nodes: BTreeMap<i32, Process>,
    login: Login,
    /// Kafka's coordinators fail unless their settings agree with their topics.
    coordinator_partitions: i32,
    folder: PathBuf,
}

pub fn client_name(broker: i32) -> String {
    format!("kafka-{broker}.lab")
}

fn peer_name(node: i32) -> String {
    if node == CONTROLLER { "controller.lab".to_owned() } else { format!("peer-{node}.lab") }
}

pub fn bootstrap() -> String {
    [1, 2, 3].map(|broker| format!("{}:{CLIENT_PORT}", client_name(broker))).join(",")
}

pub fn peers() -> String {
    [1, 2, 3].map(|broker| format!("{}:{PEER_PORT}", peer_name(broker))).join(",")
}

impl Cluster {
    pub fn start(brokers: i32, login: Login, network: &mut Network, folder: &Path) -> Self {
        let ids = || [CONTROLLER].into_iter().chain(1..=brokers);
        let hosts = ids().map(|node| (node, new_host(node, network))).collect();
        let operators_host = Host::new("operator", "10.77.1.200".to_owned());
        let operator = operators_host.run(|| Operator::start(&peers(), folder));
        let names = Vec::from_iter((1..=2 * brokers).map(client_name));
        Authority::new(folder, "ca").issue("broker", &Vec::from_iter(names.iter().map(String::as_str)));
        let (nodes, folder) = (BTreeMap::new(), folder.to_owned());
        let mut cluster =
            Self { operator, operators_host, hosts, nodes, login, coordinator_partitions: brokers, folder };
        ids().for_each(|node| cluster.launch(node));
        ids().for_each(|node| cluster.wait_until_up(node));
        cluster
    }

    pub fn brokers(&self) -> Vec<i32> {
        self.nodes.keys().copied().filter(|node| *node != CONTROLLER).collect()
    }

    pub fn start_node(&mut self, node: i32) {
        self.launch(node);
        self.wait_until_up(node);
    }

    /// Returns its id.
    pub fn add_broker(&mut self, network: &mut Network) -> i32 {
        let id = self.hosts.len() as i32;
        self.hosts.insert(id, new_host(id, network));
        self.start_node(id);
        id
    }

    pub fn readdress(&mut self, broker: i32, network: &mut Network) {
        let host = self.hosts.get_mut(&broker).unwrap();
        let last: u8 = host.address.rsplit('.').next().unwrap().parse().unwrap();
        host.readdress(format!("10.77.1.{}", last + 10));
        publish(broker, host, network);
    }

    pub fn end_node(&mut self, node: i32, signal: Signal) {
        let mut process = self.nodes.remove(&node).unwrap();
        process.signal(signal);
        // To wait for it in the usual way would close its input, at which a node halts.
        wait_until("a node to end", || process.exited().is_some());
    }

    pub fn signal_node(&self, node: i32, signal: Signal) {
        self.nodes[&node].signal(signal);
    }

    fn wait_until_up(&mut self, node: i32) {
        let address = (self.hosts[&node].address.as_str(), if node == CONTROLLER { 9094 } else { PEER_PORT });
        wait_until(&format!("node {node} to join"), || {
            assert_eq!(self.nodes.get_mut(&node).unwrap().exited(), None, "node {node} ended");
            std::net::TcpStream::connect(address).is_ok()
                && (node == CONTROLLER || self.operator.brokers().contains(&node))
        });
    }

    fn launch(&mut self, node: i32) {
        let file = self.folder.join(format!("node{node}.properties"));
        let mut command = node::command(&file, None, || self.properties(node));
        let prefix = self.folder.join(format!("node{node}"));
        self.nodes.insert(node, self.hosts[&node].run(|| Process::spawn(&mut command, &prefix)));
    }

    fn properties(&self, node: i32) -> String {
        let (client, peer) = (client_name(node), peer_name(node));
        let role = match node {
            CONTROLLER if node::has_zookeeper() => {
                return node::zookeeper("0.0.0.0", 9094, &self.folder.join("zookeeper"));
            }
            CONTROLLER => format!(
                "controller\nlisteners=CONTROLLER://0.0.0.0:9094\nadvertised.listeners=CONTROLLER://{peer}:9094"
            ),
            _ => format!(
                "broker\nlisteners=CLIENT://0.0.0.0:{CLIENT_PORT},PEER://0.0.0.0:{PEER_PORT}\n\
                 advertised.listeners=CLIENT://{client}:{CLIENT_PORT},PEER://{peer}:{PEER_PORT}"
            ),
        };
        let protocol = self.login.protocol();
        let identity = self.folder.join("broker.pem").display().to_string();
        let partitions = self.coordinator_partitions;
        format!(
            "node.id={node}\nprocess.roles={role}\nlog.dirs={}\nssl.keystore.type=PEM\nssl.keystore.location={identity}\n\
             offsets.topic.num.partitions={partitions}\ntransaction.state.log.num.partitions={partitions}\n\
             listener.security.protocol.map=CLIENT:{protocol},PEER:PLAINTEXT,CONTROLLER:PLAINTEXT\n\
             listener.name.client.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_{USER}=\"{PASSWORD}\";\n{}",
            self.folder.join(format!("data{node}")).display(),
            include_str!("node.properties")
        )
    }
}

fn new_host(node: i32, network: &mut Network) -> Host {
    let host = Host::new(&format!("node{node}"), format!("10.77.1.{node}"));
    publish(node, &host, network);
    host
}

fn publish(node: i32, host: &Host, network: &mut Network) {
    network.names.extend([client_name(node), peer_name(node)].map(|name| (name, host.address.clone())));
    network.publish_names(None);
}
