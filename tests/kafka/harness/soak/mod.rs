//! Producers and consumer groups on several routes, while leaders move, brokers die and the proxies
//! do, and topics, clients and broker ids come and go. A fleet with a witness watches it all.

mod route;

use std::process::Command;
use std::time::{Duration, Instant};

pub use self::route::Kind;
use self::route::{PARTITIONS, Route, RouteOutcome, numbers};
use super::cluster::{Cluster, Extras, Listener, NODES};
use super::driver::{Client, Driver, Library, Pace, java};
use crate::support::process::Process;
use crate::support::proxy::{BINARY, Fleet};
use crate::support::{free_ports, sleep_ms, wait_until};

/// The first id of the brokers that join for one round each.
const GUEST: i32 = 4;
/// Pages of the program are left out. The system takes them back when it likes, which would hide a leak.
const OWN_MEMORY: &str = "RssAnon";

#[derive(Debug, Default)]
pub struct Outcome {
    pub leader_moves: u32,
    pub broker_kills: u32,
    /// Each brought a broker id, a topic and a client for each route, and took them away again.
    pub visits: i32,
    pub visitors_records: usize,
    pub routes: Vec<RouteOutcome>,
    /// After each round.
    pub fleet_kib: Vec<u64>,
    pub witness_kib: Vec<u64>,
}

/// The proxies are killed in the first third only, so that the rest shows whether they leak.
/// Panics unless every record is accounted for, the descriptors are level and nothing is left open.
pub fn soak(length: Duration, kinds: &[Kind]) -> Outcome {
    let mut cluster = Cluster::start_with(Extras { secure: kinds.contains(&Kind::Tls), ..Extras::default() });
    let mut routes: Vec<Route> = kinds.iter().map(|kind| Route::start(&mut cluster, *kind, kinds)).collect();
    let (witness, fleet) = start_watchers(&cluster, &routes);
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
        outcome.visitors_records += visit(&mut cluster, &routes, GUEST + outcome.visits);
        outcome.visits += 1;
        for route in &mut routes {
            cluster.operator.wait_until_settled(route.topic());
            route.wait_for_progress();
            route.outcome.resident_kib.push(route.proxy.process.memory_kib(OWN_MEMORY));
        }
        outcome.fleet_kib.push(fleet.process.memory_kib(OWN_MEMORY));
        outcome.witness_kib.push(witness.memory_kib(OWN_MEMORY));
        let resident =
            routes.iter().map(|route| &route.outcome.resident_kib).chain([&outcome.fleet_kib, &outcome.witness_kib]);
        let resident: Vec<_> = resident.filter_map(|samples| samples.last()).collect();
        let (seconds, pauses) = (began.elapsed().as_secs(), &fleet.api("summary")["pauses"]);
        eprintln!("round {round} ended {seconds} s in, after {pauses} pauses; resident KiB {resident:?}");
        if !kills_proxies && began.elapsed() >= length {
            break;
        }
    }
    routes.iter_mut().for_each(|route| route.end_traffic(&cluster));
    wait_until("the fleet to show nothing open", || {
        let summary = &fleet.api("overview")["summary"];
        assert!(summary["stalls"].as_u64().unwrap() > 0 && !fleet.api("witness").is_null(), "{summary}");
        summary["open_stalls"] == 0
    });
    // Its connections would count among the proxies' descriptors.
    drop(fleet);
    Outcome { routes: routes.into_iter().map(Route::finish).collect(), ..outcome }
}

fn start_watchers(cluster: &Cluster, routes: &[Route]) -> (Process, Fleet) {
    let (port, brokers) = (free_ports(1), cluster.bootstrap(Listener::Peer));
    let arguments = format!("witness --bootstrap {brokers} --admin {port}");
    let witness = Process::spawn(Command::new(BINARY).args(arguments.split(' ')), &cluster.folder().join("witness"));
    let proxies: Vec<&str> = routes.iter().map(|route| route.proxy.admin.as_str()).collect();
    (witness, Fleet::start(&format!("--max-history 200 127.0.0.1:{port} {}", proxies.join(" "))))
}

/// A new broker leads a new topic, to which a new client writes over each route. The broker leaves under
/// them, then they leave, and the topic is deleted. Returns how many records were read back.
fn visit(cluster: &mut Cluster, routes: &[Route], guest: i32) -> usize {
    let topic = format!("visit-{guest}");
    cluster.start_node(guest);
    cluster.operator.create(&topic, &vec![&[guest, 1, 2][..]; routes.len()]);
    // With more in flight, a new leader can find a gap in the sequence. librdkafka then takes a new epoch, and may
    // write a record twice.
    let settings = &["enable.idempotence=true", "max.in.flight.requests.per.connection=1"];
    let start = |(route, first_partition): (&Route, i32)| {
        let id = format!("{}-visitor-{guest}", route.topic());
        Client { library: Library::Librdkafka, settings, ..java(cluster, &id, &route.bootstrap, &topic) }
            .produce(Pace { first_partition, ..Pace::steady(1, 50) })
    };
    let mut visitors: Vec<Driver> = routes.iter().zip(0..).map(start).collect();
    visitors.iter().for_each(|visitor| visitor.wait_for_progress(1));
    cluster.stop_node(guest);
    visitors.iter().for_each(|visitor| visitor.wait_for_progress(1));
    let mut sent: Vec<_> = visitors.iter_mut().flat_map(Driver::finish).collect();
    assert!(sent.iter().all(|message| message.ok), "a send to {topic} failed");
    sent.sort_by_key(|message| message.number);

    let (id, brokers) = (format!("{topic}-auditor"), cluster.bootstrap(Listener::Peer));
    let auditor = Client { library: Library::FranzGo, ..java(cluster, &id, &brokers, &topic) }.consume();
    wait_until("a visit's records to be read back", || auditor.messages().len() >= sent.len());
    assert_eq!(numbers(&auditor.messages()), numbers(&sent), "{topic} differs from what was acknowledged");
    drop(auditor);
    cluster.operator.delete(&topic);
    sent.len()
}
