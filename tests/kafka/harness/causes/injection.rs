//! How each kind of fault is brought about, and undone.

use std::process::Command;

use super::truth::Injected;
use crate::harness::cluster::{Cluster, Listener, NODES};
use crate::harness::namespace;
use crate::support::process::{Signal, run};
use crate::support::proxy::Proxy;
use crate::support::{sleep_ms, unix_micros};

pub const TOPICS: [&str; 2] = ["written", "probed"];
pub const TRANSACTIONS: &str = "__transaction_state";
/// Each proxy has a client with this id.
pub const THROTTLED: &str = "java";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    Move,
    Restart,
    Crash,
    Hang,
    Slow,
    Refusal,
    LostQuorum,
    LostLastReplica,
    CoordinatorMove,
    ProxyKilled,
    Quota,
    BlackHole,
}

impl Fault {
    pub const ALL: [Self; 12] = [
        Self::Move,
        Self::Restart,
        Self::Crash,
        Self::Hang,
        Self::Slow,
        Self::Refusal,
        Self::LostQuorum,
        Self::LostLastReplica,
        Self::CoordinatorMove,
        Self::ProxyKilled,
        Self::Quota,
        Self::BlackHole,
    ];

    /// Whether another fault can be injected while it lasts.
    pub fn can_overlap(self) -> bool {
        matches!(self, Self::Quota | Self::BlackHole)
    }
}

/// Who holds the connections to the brokers.
pub enum Dialers {
    Proxies(Vec<Proxy>),
    /// The process id of the app whose connection is to be cut.
    App(u32),
}

impl Dialers {
    pub fn proxies(&mut self) -> &mut [Proxy] {
        match self {
            Self::Proxies(proxies) => proxies,
            Self::App(_) => &mut [],
        }
    }

    fn process_ids(&self) -> Vec<u32> {
        match self {
            Self::Proxies(proxies) => proxies.iter().map(|proxy| proxy.process.id()).collect(),
            Self::App(id) => vec![*id],
        }
    }
}

pub struct Injector {
    pub cluster: Cluster,
    pub dialers: Dialers,
    pub injected: Vec<Injected>,
    pub random: fastrand::Rng,
}

impl Injector {
    pub fn inject(&mut self, fault: Fault, meanwhile: Option<Fault>) {
        let (broker, lasts) = (self.random.choice(NODES).unwrap(), self.random.u64(6000..10_000));
        eprintln!("{fault:?} {broker}");
        let last = move |this: &mut Self| {
            sleep_ms(lasts);
            meanwhile.into_iter().for_each(|other| this.inject(other, None));
        };
        match fault {
            Fault::Move => self.note("leader_move", None, |this| this.cluster.operator.move_all_leaders(&TOPICS)),
            Fault::Restart => self.note("broker_restart", Some(broker), |this| {
                this.cluster.stop_node(broker);
                this.cluster.start_all();
            }),
            Fault::Crash => self.crash(broker, last),
            Fault::Hang => self.note("broker_hang", Some(broker), |this| this.freeze(broker, lasts)),
            Fault::Slow => self.note("broker_slow", Some(broker), |this| {
                for _ in 0..lasts / 2000 {
                    // Any longer, and a controller that it holds up would fence healthy brokers.
                    this.freeze(broker, 1300);
                    sleep_ms(700);
                }
            }),
            Fault::Refusal => self.note("broker_refusing", Some(broker), |this| {
                this.cluster.operator.configure_broker(broker, "message.max.bytes", Some(1));
                last(this);
                this.cluster.operator.configure_broker(broker, "message.max.bytes", None);
            }),
            Fault::LostQuorum => self.note("no_election", None, |this| {
                this.crash(broker, |this| this.crash(broker % 3 + 1, |_| sleep_ms(25_000)));
            }),
            Fault::LostLastReplica => self.lose_last_replica(broker, last),
            Fault::CoordinatorMove => {
                self.note("coordinator_move", None, |this| this.cluster.operator.move_all_leaders(&[TRANSACTIONS]));
            }
            Fault::ProxyKilled => self.note("proxy", None, |this| {
                this.dialers.proxies().iter().for_each(|proxy| proxy.process.signal(Signal::KILL));
                sleep_ms(lasts / 3);
                this.dialers.proxies().iter_mut().for_each(Proxy::restart);
            }),
            Fault::Quota => self.note("throttling", None, |this| {
                this.cluster.operator.limit_writes(THROTTLED, Some(1000));
                last(this);
                this.cluster.operator.limit_writes(THROTTLED, None);
            }),
            Fault::BlackHole => self.note("network_path", Some(broker), |this| {
                this.cut_connections(broker);
                last(this);
                namespace::load(&["nft", "-f", "-"], "delete table inet holes");
            }),
        }
        self.restore_leaders();
    }

    fn note(&mut self, kind: &str, broker: Option<i32>, act: impl FnOnce(&mut Self)) {
        let start = unix_micros();
        act(self);
        self.injected.push(Injected { kind: kind.to_owned(), broker, span: start..unix_micros() });
    }

    fn crash(&mut self, broker: i32, meanwhile: impl FnOnce(&mut Self)) {
        self.note("broker_crash", Some(broker), |this| {
            this.cluster.kill_node(broker);
            meanwhile(this);
            this.cluster.start_all();
        });
    }

    fn freeze(&self, broker: i32, millis: u64) {
        self.cluster.signal_node(broker, Signal::STOP);
        sleep_ms(millis);
        self.cluster.signal_node(broker, Signal::CONT);
    }

    fn lose_last_replica(&mut self, broker: i32, meanwhile: impl FnOnce(&mut Self)) {
        let mut index = 0;
        for topic in TOPICS {
            index = self.cluster.operator.describe(topic).iter().position(|held| held.leader == broker).unwrap();
            self.cluster.operator.reassign(topic, index, &[broker]);
        }
        self.note("offline_partition", None, |this| this.crash(broker, meanwhile));
        let replicas = [0, 1, 2].map(|step| (broker + step - 1) % 3 + 1);
        TOPICS.iter().for_each(|topic| self.cluster.operator.reassign(topic, index, &replicas));
    }

    /// Drops the packets of each dialer's busiest connection to the broker.
    fn cut_connections(&self, broker: i32) {
        let port = format!(":{}", self.cluster.port(broker, Listener::Direct));
        let sockets = run(Command::new("ss").args(["-HOtnpi", "state", "established", "dport", "=", &port]));
        let field =
            |line: &str, name: &str| -> Option<u64> { line.split_once(name)?.1.split(' ').next()?.parse().ok() };
        let busiest = |id: u32| {
            let own = sockets.lines().filter(|line| line.contains(&format!("pid={id},")));
            let local = own.max_by_key(|line| field(line, "bytes_sent:"))?.split_whitespace().nth(2)?;
            local.rsplit(':').next()
        };
        let ports = self.dialers.process_ids().into_iter().filter_map(busiest).collect::<Vec<_>>().join(", ");
        let rules = format!("tcp sport {{ {ports} }} drop; tcp dport {{ {ports} }} drop;");
        namespace::load(
            &["nft", "-f", "-"],
            &format!("table inet holes {{ chain in {{ type filter hook input priority 0; {rules} }}; }}"),
        );
    }

    /// The preferred election that follows a repair is a fault too.
    fn restore_leaders(&mut self) {
        let operator = &mut self.cluster.operator;
        TOPICS.iter().chain(&[TRANSACTIONS]).for_each(|topic| operator.wait_until_in_sync(topic));
        if !self.moves_of_an_election().is_empty() {
            sleep_ms(self.random.u64(500..5000));
            // A broker that had just thawed may have answered the first time, from what it knew before.
            let (moves, start) = (self.moves_of_an_election(), unix_micros());
            self.cluster.operator.elect_all();
            let span = start..unix_micros();
            self.injected.extend(moves.into_iter().map(|kind| Injected {
                kind: kind.into(),
                broker: None,
                span: span.clone(),
            }));
        }
    }

    /// The kinds of fault that a preferred election would be now.
    fn moves_of_an_election(&mut self) -> Vec<&'static str> {
        let mut displaced =
            |topic| self.cluster.operator.describe(topic).iter().any(|held| held.leader != held.replicas[0]);
        let moves = [("leader_move", TOPICS[0]), ("coordinator_move", TRANSACTIONS)];
        moves.into_iter().filter(|(_, topic)| displaced(topic)).map(|(kind, _)| kind).collect()
    }
}
