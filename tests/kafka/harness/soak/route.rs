//! One proxy of the soak, with the clients that stay for all of it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::process::Command;

use super::GUEST;
use crate::harness::cluster::{Cluster, Listener, NODES};
use crate::harness::driver::{Client, Driver, Message, Pace, java};
use crate::support::process::run;
use crate::support::proxy::{BINARY, Proxy};
use crate::support::{free_ports, sleep_ms, wait_until};

/// Of each producer. The idempotent one has the first ones, and the transactional one the rest.
pub const PARTITIONS: i32 = 3;
/// A short history fills early, so that its filling does not pass for a leak. Tables with other limits still grow.
const FLAGS: &str = "--max-history 200 --log-level trace";
/// The two ends of each pipe that a worker keeps for splicing.
const POOLED_PIPE_ENDS: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Rewriting,
    Forward,
    /// Rewriting, with TLS to the brokers and a witness of its own.
    Tls,
    /// It needs a network namespace.
    Transparent,
}

impl Kind {
    fn name(self) -> &'static str {
        ["rewriting", "forward", "tls", "transparent"][self as usize]
    }

    /// The proxy's flags, and where its clients start.
    fn set_up(self, cluster: &Cluster, all: &[Self]) -> (String, String) {
        let (direct, listen) = (cluster.bootstrap(Listener::Direct), free_ports(8));
        // So few ports that new broker ids must take those of retired ones.
        let (ports, local) = (format!("--listen {listen} --broker-ports 6"), format!("127.0.0.1:{listen}"));
        match self {
            Self::Rewriting => {
                let exemption = if all.contains(&Self::Transparent) { "--mark 0x4c4c" } else { "" };
                (format!("--bootstrap {direct} {ports} {exemption}"), local)
            }
            Self::Forward => {
                let [front, fronted] =
                    [Listener::Front, Listener::Fronted].map(|listener| cluster.port(GUEST, listener));
                (
                    format!("{} --forward {front}=127.0.0.1:{fronted}", cluster.forward_flags()),
                    cluster.bootstrap(Listener::Front),
                )
            }
            Self::Tls => {
                let (brokers, ca) = (cluster.bootstrap(Listener::Tls), cluster.authority.file.display());
                (format!("--bootstrap {brokers} {ports} --broker-tls-ca {ca} --witness"), local)
            }
            Self::Transparent => {
                let ports = [1, 2, 3, GUEST].map(|node| cluster.port(node, Listener::Direct).to_string());
                (format!("--transparent {listen} --redirect-ports {}", ports.join(",")), direct)
            }
        }
    }
}

#[derive(Debug, Default)]
pub struct RouteOutcome {
    pub name: &'static str,
    pub proxy_kills: u32,
    pub acknowledged: usize,
    pub aborted: usize,
    pub overtaken_acknowledgements: usize,
    pub stalls: u64,
    /// The evidence of each `suspected_data_loss` finding. Nothing is lost, so each is a false alarm.
    pub false_alarms: Vec<String>,
    /// After each round of the proxy's last life.
    pub resident_kib: Vec<u64>,
    /// Apart from pipes and brokers' ports, and with no client connected: before the first round, and after the last.
    pub descriptors: [usize; 2],
}

pub struct Route {
    kind: Kind,
    pub proxy: Proxy,
    pub bootstrap: String,
    /// The idempotent one, and the transactional one.
    producers: [Driver; 2],
    group: [Driver; 2],
    pub outcome: RouteOutcome,
}

impl Route {
    pub fn start(cluster: &mut Cluster, kind: Kind, all: &[Kind]) -> Self {
        let (name, (flags, bootstrap)) = (kind.name(), kind.set_up(cluster, all));
        let replicas: [&[i32]; 3] = [&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]];
        cluster.operator.create(name, &replicas.repeat(2));
        let proxy = Proxy::start(&format!("{flags} {FLAGS} --instance {name} --admin {}", free_ports(1)));
        // The sockets that asked whether it is ready take a moment to close.
        let at_rest = (0..20).inspect(|_| sleep_ms(50)).map(|_| descriptors(&proxy)[0]).min().unwrap();
        let start = |role: &str, settings: &[&str], first_partition: Option<i32>| {
            let id = format!("{name}-{role}");
            let client = Client { settings, ..java(cluster, &id, &bootstrap, name) };
            first_partition.map_or_else(
                || client.consume(),
                |first_partition| client.produce(Pace { first_partition, burst: 10, ..Pace::steady(PARTITIONS, 250) }),
            )
        };
        let (padded, transactional) = ("driver.pad.every=1000", format!("transactional.id={name}"));
        let member = [&*format!("group.id={name}"), "isolation.level=read_committed"];
        let route = Self {
            producers: [
                start("idempotent", &[padded, "enable.idempotence=true"], Some(0)),
                start("transactional", &[padded, &transactional], Some(PARTITIONS)),
            ],
            group: ["member-a", "member-b"].map(|role| start(role, &member, None)),
            kind,
            proxy,
            bootstrap: bootstrap.clone(),
            outcome: RouteOutcome { name, descriptors: [at_rest, 0], ..RouteOutcome::default() },
        };
        route.wait_for_progress();
        route
    }

    pub fn topic(&self) -> &'static str {
        self.outcome.name
    }

    pub fn kill_proxy(&mut self) {
        self.check_for_faults();
        self.proxy.restart();
        self.outcome.proxy_kills += 1;
        self.outcome.resident_kib.clear();
    }

    pub fn wait_for_progress(&self) {
        self.producers.iter().for_each(|producer| producer.wait_for_progress(PARTITIONS));
    }

    /// Ends the clients, and accounts for every record.
    pub fn end_traffic(&mut self, cluster: &Cluster) {
        let [idempotent, transactional] = self.producers.each_mut().map(Driver::finish);
        assert!(idempotent.iter().all(|message| message.ok), "an idempotent send failed");
        let (mut acknowledged, aborted): (Vec<Message>, Vec<Message>) =
            idempotent.into_iter().chain(transactional).partition(|message| message.ok);
        assert!(!aborted.is_empty(), "no transaction was aborted, so read_committed was not put to the test");
        (self.outcome.acknowledged, self.outcome.aborted) = (acknowledged.len(), aborted.len());
        // The order that counts is that of sending. A batch that was refused after it had been appended
        // is acknowledged on its retry, which may be after the batch behind it.
        let overtaken = numbers(&acknowledged)
            .into_values()
            .map(|numbers| numbers.windows(2).filter(|pair| pair[0] > pair[1]).count());
        self.outcome.overtaken_acknowledgements = overtaken.sum();
        acknowledged.sort_by_key(|message| message.number);
        self.check_the_topic(cluster, &acknowledged);
        self.check_the_group(&acknowledged);

        self.group.iter_mut().for_each(|member| member.process.kill());
        self.proxy.wait_for_metric("open_connections", &[], 0.0);
    }

    /// Reads straight from the brokers, so that no fault of the proxy can hide another.
    fn check_the_topic(&self, cluster: &Cluster, acknowledged: &[Message]) {
        let (id, direct) = (format!("{}-auditor", self.topic()), cluster.bootstrap(Listener::Peer));
        let auditor =
            Client { settings: &["isolation.level=read_committed"], ..java(cluster, &id, &direct, self.topic()) }
                .consume();
        let wanted = numbers(acknowledged);
        wait_until("the last record of each partition to be read back", || {
            let read = numbers(&auditor.messages());
            wanted
                .iter()
                .all(|(partition, wanted)| read.get(partition).is_some_and(|read| read.last() >= wanted.last()))
        });
        assert!(numbers(&auditor.messages()) == wanted, "{} differs from what was acknowledged", self.topic());
    }

    /// A rebalance may hand a member records again, but none may be missed or come ahead of its turn.
    fn check_the_group(&self, acknowledged: &[Message]) {
        let first_deliveries = || {
            let (mut all, mut seen) =
                (self.group.iter().flat_map(Driver::messages).collect::<Vec<_>>(), HashSet::new());
            all.sort_by_key(|message| message.done);
            all.retain(|message| seen.insert((message.partition, message.number)));
            all
        };
        wait_until("the group to read everything", || first_deliveries().len() >= acknowledged.len());
        assert!(numbers(&first_deliveries()) == numbers(acknowledged), "the group of {} read otherwise", self.topic());
    }

    /// Before each kill too, which resets the counters.
    fn check_for_faults(&self) {
        let scrape = self.proxy.scrape();
        for name in ["observer_faults_total", "dropped_events_total", "unobserved_frames_total"] {
            assert_eq!(scrape.sum(name, &[]), 0.0, "{name}");
        }
    }

    pub fn finish(mut self) -> RouteOutcome {
        self.check_for_faults();
        assert_eq!(self.proxy.metric("held_bytes", &[]), 0.0);
        // A witness may have a connection to each broker. The scrape's own socket may take a moment to close.
        let leeway = if self.kind == Kind::Tls { NODES.len() } else { 0 };
        let broker_ports =
            ["listed", "retired"].map(|state| self.proxy.metric("broker_ports", &[("state", state)]) as usize);
        wait_until("the descriptors to be as at the start", || {
            let [others, pipes] = descriptors(&self.proxy);
            let [before, after] = &mut self.outcome.descriptors;
            *after = others - broker_ports.iter().sum::<usize>();
            after.abs_diff(*before) <= leeway && pipes <= POOLED_PIPE_ENDS
        });
        let pages = ["/metrics", "/api/v1/overview"].map(|path| self.proxy.get(path).1).concat();
        let (summary, events) = (self.proxy.stop(), self.proxy.events_file());
        let everything = [pages, summary, self.proxy.log(), std::fs::read_to_string(&events).unwrap()].concat();
        assert!(!everything.contains("record-contents"));

        // With a threshold, `report` fails if the kills left a line that it cannot read.
        let report = run(Command::new(BINARY).args(["report", "--format=json", "--max-stall=10m"]).arg(events));
        let overview: serde_json::Value = serde_json::from_str(&report).unwrap();
        let (summary, findings) = (&overview["summary"], overview["findings"]["items"].as_array().unwrap());
        let alarms = findings.iter().filter(|finding| finding["kind"] == "suspected_data_loss");
        self.outcome.false_alarms = alarms.map(|finding| finding["evidence"].to_string()).collect();
        self.outcome.stalls = summary["stalls"].as_u64().unwrap();
        assert!(self.outcome.stalls > 0 && summary["open_stalls"] == 0, "{summary}");
        self.outcome
    }
}

/// Each partition's record numbers, in the order given.
pub fn numbers(messages: &[Message]) -> BTreeMap<i32, Vec<u64>> {
    let partitions: BTreeSet<i32> = messages.iter().map(|message| message.partition).collect();
    let of = |partition| messages.iter().filter(move |message| message.partition == partition);
    partitions.into_iter().map(|partition| (partition, of(partition).map(|message| message.number).collect())).collect()
}

/// How many are not pipes, and how many are. Standard input is the harness's pipe.
fn descriptors(proxy: &Proxy) -> [usize; 2] {
    let all = proxy.process.descriptors();
    let pipes = all.iter().filter(|target| target.starts_with("pipe:")).count() - 1;
    [all.len() - pipes, pipes]
}
