//! Producers and consumer groups on two routes, while leaders move, brokers die and the proxies do.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::process::Command;
use std::time::{Duration, Instant};

use super::cluster::{Cluster, Listener, NODES};
use super::driver::{Client, Driver, Message, Pace, java};
use crate::support::process::run;
use crate::support::proxy::{BINARY, Proxy};
use crate::support::{free_ports, sleep_ms, wait_until};

/// Of each producer. The idempotent one has the first ones, and the transactional one the rest.
const PARTITIONS: i32 = 3;
/// Every table must be full early in the run, or its filling would pass for a leak.
const FLAGS: &str = "--max-history 200 --log-level trace";
/// The two ends of each pipe that a worker keeps for splicing.
const POOLED_PIPE_ENDS: usize = 16;

#[derive(Debug, Default)]
pub struct Outcome {
    pub leader_moves: u32,
    pub broker_kills: u32,
    pub routes: Vec<RouteOutcome>,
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
    /// Apart from pipes and with no client connected: before the first round, and after the last.
    pub descriptors: [usize; 2],
}

/// The proxies are killed in the first third only, so that the rest shows whether they leak.
/// Panics unless every record is accounted for and the descriptors are level.
pub fn soak(length: Duration) -> Outcome {
    let mut cluster = Cluster::start();
    let listen = free_ports(8);
    let rewriting = format!("--bootstrap {} --listen {listen}", cluster.bootstrap(Listener::Direct));
    let (forward, front) = (cluster.forward_flags(), cluster.bootstrap(Listener::Front));
    let mut routes = [("rewriting", rewriting, format!("127.0.0.1:{listen}")), ("forward", forward, front)]
        .map(|(name, flags, bootstrap)| Route::start(&mut cluster, name, &flags, &bootstrap));
    let (mut outcome, mut random, began) = (Outcome::default(), fastrand::Rng::with_seed(951), Instant::now());
    for (round, victim) in NODES.into_iter().cycle().enumerate() {
        let kills_proxies = round == 0 || began.elapsed() < length / 3;
        for route in &mut routes {
            for _ in 0..3 {
                let partition = random.usize(..2 * PARTITIONS as usize);
                let leader = cluster.operator.describe(route.topic())[partition].leader;
                cluster.operator.move_leader(route.topic(), partition, leader % 3 + 1);
                outcome.leader_moves += 1;
            }
            if kills_proxies {
                route.kill_proxy();
            }
        }
        cluster.kill_node(victim);
        outcome.broker_kills += 1;
        if kills_proxies {
            // In mid-outage too, when clients redial ports that the new process has not been told of.
            sleep_ms(random.u64(..4000));
            routes.iter_mut().for_each(Route::kill_proxy);
        }
        routes.iter().for_each(Route::wait_for_progress);
        cluster.start_node(victim);
        for route in &mut routes {
            cluster.operator.wait_until_settled(route.topic());
            route.wait_for_progress();
            route.outcome.resident_kib.push(route.proxy.process.memory_kib("VmRSS"));
        }
        let resident = routes.each_ref().map(|route| route.outcome.resident_kib.last().unwrap());
        eprintln!("round {round} ended {} s in; resident KiB {resident:?}", began.elapsed().as_secs());
        if !kills_proxies && began.elapsed() >= length {
            break;
        }
    }
    Outcome { routes: routes.map(|route| route.finish(&cluster)).into(), ..outcome }
}

struct Route {
    proxy: Proxy,
    /// The idempotent one, and the transactional one.
    producers: [Driver; 2],
    group: [Driver; 2],
    outcome: RouteOutcome,
}

impl Route {
    fn start(cluster: &mut Cluster, name: &'static str, flags: &str, bootstrap: &str) -> Self {
        let replicas: [&[i32]; 3] = [&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]];
        cluster.operator.create(name, &replicas.repeat(2));
        let proxy = Proxy::start(&format!("{flags} {FLAGS}"));
        // The sockets that asked whether it is ready take a moment to close.
        let settled = (0..20).inspect(|_| sleep_ms(50)).map(|_| descriptors(&proxy)[0]).min().unwrap();
        // The rewriting route opens a listener for each broker at the first Metadata.
        let at_rest = settled + if name == "rewriting" { NODES.len() } else { 0 };
        let start = |role: &str, settings: &[&str], first_partition: Option<i32>| {
            let id = format!("{name}-{role}");
            let client = Client { settings, ..java(cluster, &id, bootstrap, name) };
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
            proxy,
            outcome: RouteOutcome { name, descriptors: [at_rest, 0], ..RouteOutcome::default() },
        };
        route.wait_for_progress();
        route
    }

    fn topic(&self) -> &'static str {
        self.outcome.name
    }

    fn kill_proxy(&mut self) {
        self.check_for_faults();
        self.proxy.restart();
        self.outcome.proxy_kills += 1;
        self.outcome.resident_kib.clear();
    }

    fn wait_for_progress(&self) {
        self.producers.iter().for_each(|producer| producer.wait_for_progress(PARTITIONS));
    }

    fn finish(mut self, cluster: &Cluster) -> RouteOutcome {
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
        self.check_the_proxy();
        self.outcome
    }

    /// Reads straight from the brokers, so that no fault of the proxy can hide another.
    fn check_the_topic(&self, cluster: &Cluster, acknowledged: &[Message]) {
        let (id, direct) = (format!("{}-auditor", self.topic()), cluster.bootstrap(Listener::Direct));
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

    fn check_the_proxy(&mut self) {
        self.check_for_faults();
        assert_eq!(self.proxy.metric("held_bytes", &[]), 0.0);
        // The scrape's own socket may take a moment to close.
        wait_until("the descriptors to be as at the start", || {
            let [others, pipes] = descriptors(&self.proxy);
            self.outcome.descriptors[1] = others;
            others == self.outcome.descriptors[0] && pipes <= POOLED_PIPE_ENDS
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
    }
}

/// Each partition's record numbers, in the order given.
fn numbers(messages: &[Message]) -> BTreeMap<i32, Vec<u64>> {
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
