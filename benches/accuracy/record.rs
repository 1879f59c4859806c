//! Runs the clients through the faults, and records what they and their proxies saw.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::harness::cluster::{Cluster, Listener};
use crate::harness::driver::{Client, Driver, Library, Message, Pace};
use crate::harness::faults::Fault;
use crate::harness::tcpdump::{Tcpdump, Viewpoint};
use crate::harness::undisturbed;
use crate::harness::wide::EAGER;
use crate::support::proxy::Proxy;
use crate::support::{free_ports, sleep_ms, unix_micros};

pub const UNDISTURBED: &str = "undisturbed";
/// The producers write to the first topic. The consumers read the second, which a feeder fills.
const TOPICS: [&str; 2] = ["written", "read"];
const PARTITIONS: i32 = 2;

/// One client's whole run.
#[derive(Serialize, Deserialize)]
pub struct Recording {
    pub client: String,
    pub messages: Vec<Message>,
    /// For a consumer, the messages of the producer that fed it.
    pub fed: Option<Vec<Message>>,
    pub viewpoint: Viewpoint,
    pub stalls: Vec<Value>,
    /// Each fault's name and span. A span runs on through the repair.
    pub faults: Vec<(String, Range<i64>)>,
    /// When each repair began.
    pub repairs: Vec<i64>,
}

/// Each client has a proxy to itself, as a sidecar's app does, and a twin that has none and is captured.
struct Subject {
    name: String,
    client_id: String,
    consumes: bool,
    driver: Driver,
    proxy: Option<Proxy>,
}

pub fn run(faults: &[Fault], rounds: usize, undisturbed: bool) -> Vec<Recording> {
    let mut recordings = Vec::new();
    if undisturbed {
        eprintln!("{UNDISTURBED}");
        let (began, mut cluster) = (unix_micros(), Cluster::start());
        let mut tcpdump = Tcpdump::of_brokers(&cluster);
        let clients = undisturbed::run(&mut cluster, &Library::TIMED, 20_000);
        tcpdump.finish();
        for (client, messages, stalls) in clients {
            let captured = [tcpdump.events("stall", &client), tcpdump.events("wait", &client)].concat();
            recordings.extend([(Viewpoint::Proxy, stalls), (Viewpoint::Capture, captured)].map(
                |(viewpoint, stalls)| Recording {
                    client: client.clone(),
                    messages: messages.clone(),
                    fed: None,
                    viewpoint,
                    stalls,
                    faults: vec![(UNDISTURBED.to_owned(), began..unix_micros())],
                    repairs: Vec::new(),
                },
            ));
        }
    }
    for flipped in [false, true].into_iter().filter(|_| !faults.is_empty()) {
        recordings.extend(run_faults(faults, rounds, flipped));
    }
    recordings
}

fn run_faults(faults: &[Fault], rounds: usize, flipped: bool) -> Vec<Recording> {
    let mut cluster = Cluster::start();
    cluster.operator.create(TOPICS[0], &[&[1, 2, 3], &[3, 1, 2]]);
    cluster.operator.create(TOPICS[1], &[&[1, 2, 3]]);
    let (direct, mut tcpdump) = (cluster.bootstrap(Listener::Direct), Tcpdump::of_brokers(&cluster));
    let mut feeder = Client {
        library: Library::Java,
        id: "feeder",
        bootstrap: &direct,
        topic: TOPICS[1],
        settings: &EAGER,
        folder: cluster.folder(),
    }
    .produce(Pace::steady(1, if flipped { 1000 } else { 10 }));

    let producers = Library::TIMED.map(|library| (library, false));
    let consumers = Library::CONSUMERS.map(|library| (library, true));
    let cast = producers.into_iter().chain(consumers.into_iter().filter(|_| !flipped));
    let mut subjects: Vec<Subject> = cast
        .flat_map(|(library, consumes)| {
            [true, false].map(|proxied| Subject::start(&cluster, library, consumes, flipped, proxied))
        })
        .collect();
    sleep_ms(5000);

    let (mut spans, mut repairs) = (Vec::new(), Vec::new());
    for fault in faults.iter().cycle().take(faults.len() * rounds) {
        eprintln!("{}{}", fault.name(), if flipped { ", idempotence the other way" } else { "" });
        let began = unix_micros();
        sleep_ms(500);
        fault.prepare(&mut cluster, &TOPICS);
        fault.strike(&mut cluster, &TOPICS);
        settle(&subjects);
        repairs.push(unix_micros());
        sleep_ms(200);
        Fault::repair(&mut cluster, &TOPICS);
        settle(&subjects);
        spans.push((fault.name().to_owned(), began..unix_micros()));
    }
    let fed = feeder.finish();
    subjects.iter_mut().flat_map(|subject| &mut subject.proxy).for_each(|proxy| drop(proxy.stop()));
    tcpdump.finish();
    std::fs::copy(tcpdump.file(), crate::harness::tools::cache().join(format!("accuracy-{}.pcap", u8::from(flipped))))
        .unwrap();
    let recording = |subject: &Subject| {
        let (viewpoint, stalls) = match &subject.proxy {
            Some(proxy) => (Viewpoint::Proxy, proxy.events("stall")),
            None => (Viewpoint::Capture, tcpdump.events("stall", &subject.client_id)),
        };
        Recording {
            client: subject.name.clone(),
            messages: subject.driver.messages(),
            fed: subject.consumes.then(|| fed.clone()),
            viewpoint,
            stalls,
            faults: spans.clone(),
            repairs: repairs.clone(),
        }
    };
    subjects.iter().map(recording).collect()
}

/// A client that never recovers is a result too, so this gives up quietly and the score shows it.
fn settle(subjects: &[Subject]) {
    let since = unix_micros();
    for subject in subjects {
        while !subject.driver.has_progressed(subject.partitions(), since) && unix_micros() - since < 40_000_000 {
            sleep_ms(250);
        }
    }
    sleep_ms(1500);
}

impl Subject {
    fn start(cluster: &Cluster, library: Library, consumes: bool, flipped: bool, proxied: bool) -> Self {
        let idempotent = library.is_idempotent_by_default() != flipped;
        let variant = match (consumes, flipped, idempotent) {
            (true, ..) => " consumer",
            (_, false, _) => "",
            (_, true, true) => " idempotent",
            (_, true, false) => " not idempotent",
        };
        let (name, direct, listen) =
            (format!("{}{variant}", library.name()), cluster.bootstrap(Listener::Direct), free_ports(8));
        let proxy = proxied.then(|| Proxy::start(&format!("--bootstrap {direct} --listen {listen}")));
        let (id, bootstrap) = (
            format!("{}-{proxied}", name.replace(' ', "-")),
            if proxied { format!("127.0.0.1:{listen}") } else { direct },
        );
        let setting = format!("enable.idempotence={idempotent}");
        let client = Client {
            library,
            id: &id,
            bootstrap: &bootstrap,
            topic: TOPICS[usize::from(consumes)],
            settings: &[setting.as_str()][..usize::from(flipped)],
            folder: cluster.folder(),
        };
        let subject = Self {
            name,
            client_id: id.clone(),
            consumes,
            driver: if consumes { client.consume() } else { client.produce(Pace::steady(PARTITIONS, 50)) },
            proxy,
        };
        subject.driver.wait_for_progress(subject.partitions());
        subject
    }

    fn partitions(&self) -> i32 {
        if self.consumes { 1 } else { PARTITIONS }
    }
}
