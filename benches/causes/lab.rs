//! The lab as a stage: what each act of a script means on real hosts.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::cluster::{self, CLIENT_PORT, CONTROLLER, Cluster, Login, PEER_PORT};
use crate::network::{APP_HOSTS, CLUSTER_HOSTS, Network};
use crate::pods::{PARTITIONS, PROBED, Pod, Spec, Way};
use crate::scoring::script::{Act, Cut, Layout, Stage};
use crate::scoring::truth::{Injected, SECOND, Usage};
use crate::support::process::{Signal, run};
use crate::support::{sleep_ms, unix_micros};

const COORDINATORS: [&str; 2] = ["__consumer_offsets", "__transaction_state"];
/// An app that never recovers is a result too, so it is waited for only so long, and then no more.
const RECOVERS_WITHIN: i64 = 65 * SECOND;
const DEAD_AFTER: i64 = 150 * SECOND;
/// Longer than a reported fault's date may be off, so that no report can be taken for that of the next.
const REST_MS: u64 = 7000;

#[derive(Debug, Clone, Copy)]
pub struct Shape {
    /// The apps' topics are on the first three.
    pub brokers: i32,
    pub round_trip_ms: u64,
    pub login: Login,
    pub ways: &'static [Way],
}

impl Shape {
    pub fn of(seed: u64) -> Self {
        let plain = Self { brokers: 3, round_trip_ms: 0, login: Login::None, ways: &[Way::Sidecar] };
        match seed % 3 {
            _ if crate::has_flag("--encrypted") => {
                Self { login: Login::Encrypted, ways: &[Way::Sockets, Way::Direct], ..plain }
            }
            1 => plain,
            2 => Self { brokers: 5, ways: &[Way::Sidecar, Way::Direct], ..plain },
            _ => Self { round_trip_ms: 50, login: Login::Plain, ..plain },
        }
    }
}

pub struct Lab {
    pub pods: Vec<Pod>,
    pub cluster: Cluster,
    pub injected: Vec<Injected>,
    network: Network,
    shape: Shape,
    topics: Vec<String>,
    /// The replicas of each partition of the apps' topics, and of the coordinators'.
    usual: Vec<Vec<i32>>,
    coordinators: Vec<Vec<i32>>,
    scratch: PathBuf,
    saved: PathBuf,
}

impl Lab {
    /// It makes the topics of `specs`, and starts none of them.
    pub fn start(shape: Shape, specs: &[Spec], scratch: &Path, saved: &Path) -> Self {
        let mut network = Network::start(shape.round_trip_ms, scratch);
        let mut cluster = Cluster::start(shape.brokers, shape.login, &mut network, scratch);
        let in_turn = |partitions: i32, brokers: i32| -> Vec<Vec<i32>> {
            (0..partitions).map(|first| (first..first + 3).map(|index| index % brokers + 1).collect()).collect()
        };
        let (usual, coordinators) = (in_turn(PARTITIONS, 3), in_turn(shape.brokers, shape.brokers));
        let producers = specs.iter().chain([&Spec::LATECOMER]).filter(|spec| spec.usage != Usage::Consumer);
        let ids = producers.flat_map(|spec| shape.ways.iter().map(|way| way.id(spec)));
        let topics: Vec<String> = ids.chain([PROBED.to_owned()]).collect();
        let layouts =
            topics.iter().map(|topic| (topic.as_str(), &usual)).chain(COORDINATORS.map(|topic| (topic, &coordinators)));
        for (topic, layout) in layouts {
            cluster.operator.create(topic, &Vec::from_iter(layout.iter().map(Vec::as_slice)));
        }
        let (scratch, saved) = (scratch.to_owned(), saved.to_owned());
        Self {
            pods: Vec::new(),
            cluster,
            injected: Vec::new(),
            network,
            shape,
            topics,
            usual,
            coordinators,
            scratch,
            saved,
        }
    }

    pub fn start_app(&mut self, spec: Spec) {
        let capture = self.saved.join(format!("{}.pcap", spec.name));
        for way in self.shape.ways {
            let capture = (Some(way) == self.shape.ways.last()).then_some(capture.as_path());
            self.pods.push(Pod::start(spec, *way, self.pods.len(), self.shape.login, &self.scratch, capture));
        }
    }

    fn all_topics(&self) -> Vec<String> {
        self.topics.iter().cloned().chain(COORDINATORS.map(str::to_owned)).collect()
    }

    fn lay_out(&mut self, layout: Layout) {
        let layout = layout.of(&self.usual, &self.cluster.brokers());
        let topics = self.topics.iter().map(|topic| (topic.as_str(), &layout[..]));
        self.cluster
            .operator
            .lay_out(&Vec::from_iter(topics.chain(COORDINATORS.map(|topic| (topic, &self.coordinators[..])))));
    }

    fn rules(&self, cut: Cut) -> Vec<String> {
        let at = |broker: i32| &self.cluster.hosts[&broker].address;
        let between = |one: &str, other: &str| {
            vec![format!("ip saddr {one} ip daddr {other} drop"), format!("ip saddr {other} ip daddr {one} drop")]
        };
        match cut {
            Cut::Host(broker) => between(at(broker), "0.0.0.0/0"),
            Cut::FromCluster(broker) => between(at(broker), CLUSTER_HOSTS),
            Cut::FromApps(broker) => between(at(broker), APP_HOSTS),
            Cut::Fetches(broker) => vec![format!("ip saddr {} tcp dport {PEER_PORT} drop", at(broker))],
            Cut::Resets(broker) => {
                vec![format!(
                    "ip saddr {APP_HOSTS} ip daddr {} tcp dport {CLIENT_PORT} reject with tcp reset",
                    at(broker)
                )]
            }
            Cut::Loss => {
                ["saddr", "daddr"].map(|end| format!("ip {end} {APP_HOSTS} numgen random mod 5 0 drop")).into()
            }
            Cut::Connections(broker) => {
                let ends = |pod: &Pod| {
                    let sockets = pod
                        .host
                        .run(|| run(Command::new("ss").args(["-Htn", "state", "established", "dst", at(broker)])));
                    let ports = sockets.lines().filter_map(|line| line.split_whitespace().nth(2)?.rsplit(':').next());
                    ports.map(|port| format!("{} . {port}", pod.host.address)).collect::<Vec<_>>()
                };
                let ends = self.pods.iter().flat_map(ends).collect::<Vec<_>>().join(", ");
                vec![
                    format!("ip saddr . tcp sport {{ {ends} }} drop"),
                    format!("ip daddr . tcp dport {{ {ends} }} drop"),
                ]
            }
        }
    }

    fn limit_writes(&mut self, rate: Option<u64>) {
        let producers = self.pods.iter().filter(|pod| pod.spec.usage == Usage::Steady);
        producers.for_each(|pod| self.cluster.operator.limit_writes(&pod.client_id, rate));
    }
}

impl Stage for Lab {
    fn now(&self) -> i64 {
        unix_micros()
    }

    fn wait(&mut self, millis: u64) {
        sleep_ms(millis);
    }

    fn act(&mut self, act: Act) {
        let Self { cluster, network, pods, .. } = self;
        match act {
            Act::Stop(broker) => cluster.end_node(broker, Signal::TERM),
            Act::Kill(broker) => cluster.end_node(broker, Signal::KILL),
            Act::Start(broker) => cluster.start_node(broker),
            Act::Readdress(broker) => cluster.readdress(broker, network),
            Act::Replace(broker) => {
                let new = cluster.add_broker(network);
                self.usual
                    .iter_mut()
                    .chain(&mut self.coordinators)
                    .flatten()
                    .filter(|id| **id == broker)
                    .for_each(|id| *id = new);
                self.lay_out(Layout::Usual);
            }
            Act::Freeze(broker) => cluster.signal_node(broker, Signal::STOP),
            Act::Thaw(broker) => cluster.signal_node(broker, Signal::CONT),
            Act::Refuse(broker) => cluster.operator.configure_broker(broker, "message.max.bytes", Some(1)),
            Act::StopRefusing(broker) => cluster.operator.configure_broker(broker, "message.max.bytes", None),
            Act::KillController => cluster.end_node(CONTROLLER, Signal::KILL),
            Act::StartController => cluster.start_node(CONTROLLER),
            Act::Throttle => self.limit_writes(Some(300)),
            Act::StopThrottling => self.limit_writes(None),
            Act::LayOut(layout) => self.lay_out(layout),
            Act::MoveCoordinators => {
                self.coordinators.iter_mut().for_each(|replicas| replicas.rotate_left(1));
                self.lay_out(Layout::Usual);
            }
            Act::CatchUp => self.all_topics().iter().for_each(|topic| self.cluster.operator.wait_until_in_sync(topic)),
            Act::Revive(broker) => {
                let partition = self.usual.iter().position(|replicas| replicas[0] == broker).unwrap();
                self.topics.iter().for_each(|topic| cluster.operator.revive(topic, partition, broker));
            }
            Act::Elect => cluster.operator.elect_all(),
            Act::Cut(cut) => self.network.cut(&self.rules(cut)),
            Act::Mend => network.mend(),
            Act::ForgetName(broker) => network.publish_names(Some(&cluster::client_name(broker))),
            Act::RestoreNames => network.publish_names(None),
            Act::KillSidecars => {
                pods.iter_mut().flat_map(|pod| &mut pod.sidecar).for_each(|sidecar| sidecar.process.kill())
            }
            Act::StartSidecars => {
                for Pod { host, sidecar, .. } in pods {
                    sidecar.iter_mut().for_each(|sidecar| host.run(|| sidecar.restart()));
                }
            }
            Act::FreezePods => pods.iter().for_each(|pod| pod.signal(Signal::STOP)),
            Act::ThawPods => pods.iter().for_each(|pod| pod.signal(Signal::CONT)),
            Act::StartApp => self.start_app(Spec::LATECOMER),
        }
    }

    fn settle(&mut self) {
        let since = unix_micros();
        let alive: Vec<&Pod> = self.pods.iter().filter(|pod| pod.has_progressed(since - DEAD_AFTER)).collect();
        while alive.iter().any(|pod| !pod.has_progressed(since)) && unix_micros() - since < RECOVERS_WITHIN {
            sleep_ms(500);
        }
        sleep_ms(REST_MS.saturating_sub((unix_micros() - since) as u64 / 1000).max(2000));
    }

    fn is_as_usual(&mut self) -> bool {
        let (probed, coordinators) = ([(PROBED, &self.usual)], COORDINATORS.map(|topic| (topic, &self.coordinators)));
        probed.into_iter().chain(coordinators).all(|(topic, layout)| {
            let held = self.cluster.operator.describe(topic);
            held.iter().zip(layout).all(|(held, replicas)| held.replicas == *replicas && held.leader == replicas[0])
        })
    }

    fn injected(&mut self) -> &mut Vec<Injected> {
        &mut self.injected
    }
}
