//! Ninety simulated days of one sidecar, in which clients, topics and brokers come and go: `cargo bench --bench ageing`.
//! Real frames go through the real pipeline. It fails unless the heap at the end is that of day 10.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[path = "../tests/support/mod.rs"]
mod support;

use std::alloc::System;
use std::net::Ipv4Addr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use leaderlens::internals::{
    Connection, EndpointId, Filter, HostPort, Origin, Pipeline, Run, Settings, Thresholds, Time, Tracker,
};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use support::frames::{Records, metadata, produce, produced, request, response};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const EPOCH_MS: i64 = 1_767_607_200_000;
const HOUR_MS: i64 = 3_600_000;
const PARTITIONS: i32 = 12;
/// Hash tables double and halve at their own times.
const SAME_WITHIN: f64 = 0.05;

struct Sidecar {
    pipeline: Pipeline,
    now_ms: i64,
    brokers: [i32; 3],
    epoch: i32,
}

/// A client, with a connection to each broker.
struct App {
    id: String,
    topic: String,
    links: Vec<Connection>,
}

impl Sidecar {
    fn now(&self) -> Time {
        Time::from_nanos(self.now_ms * 1_000_000)
    }

    fn wait(&mut self, ticks: i64, each_ms: i64) {
        for _ in 0..ticks {
            self.now_ms += each_ms;
            self.pipeline.tick(
                self.now(),
                UNIX_EPOCH + Duration::from_millis((EPOCH_MS + self.now_ms) as u64),
                &mut [],
            );
        }
    }

    fn dial(&self, broker: i32, reached: bool) -> EndpointId {
        let endpoint = self.pipeline.tracker.endpoint(&HostPort { host: format!("b{broker}"), port: 9092 }, None);
        self.pipeline.tracker.dialled(endpoint, reached, self.now(), self.now());
        endpoint
    }

    fn connect(&self, broker: i32) -> Connection {
        Connection::new(Arc::clone(&self.pipeline.tracker), Ipv4Addr::LOCALHOST.into(), self.dial(broker, true))
    }

    fn start(&self, id: String, topic: String) -> App {
        App { id, topic, links: self.brokers.iter().map(|broker| self.connect(*broker)).collect() }
    }

    fn listing(&self, topic: &str, leader: usize) -> MetadataResponse {
        let hosts = self.brokers.map(|id| format!("b{id}"));
        let listed = Vec::from_iter(self.brokers.iter().zip(&hosts).map(|(id, host)| (*id, &**host, 9092)));
        let mut answer = metadata(&listed, topic, &[(self.brokers[leader], self.epoch); PARTITIONS as usize]);
        for partition in &mut answer.topics[0].partitions {
            partition.replica_nodes = self.brokers.map(Into::into).into();
            partition.isr_nodes.clone_from(&partition.replica_nodes);
        }
        answer
    }

    fn refresh(&self, app: &mut App, leader: usize) {
        app.links[2].client_sent(0, &request(12, 1, &app.id, &MetadataRequest::default()), self.now());
        app.links[2].broker_sent(0, &response(12, 1, &self.listing(&app.topic, leader)), self.now());
    }

    fn write(&self, app: &mut App, link: usize, begun_ms: i64, error: i16) {
        let batches = Vec::from_iter(
            (0..PARTITIONS).map(|it| (it, Records { timestamp: EPOCH_MS + begun_ms, ..Records::default() })),
        );
        let answers = Vec::from_iter((0..PARTITIONS).map(|it| (it, error)));
        app.links[link].client_sent(0, &request(9, 1, &app.id, &produce(&app.topic, -1, &batches)), self.now());
        app.links[link].broker_sent(0, &response(9, 1, &produced(&app.topic, &answers)), self.now());
    }

    /// Every app is refused by the one broker, and a second later is served by the other.
    fn move_leaders(&mut self, apps: &mut [&mut App], from: usize, to: usize) {
        for _ in 0..10 {
            apps.iter_mut().for_each(|app| self.write(app, from, self.now_ms, 0));
            self.wait(1, 100);
        }
        let begun = self.now_ms;
        apps.iter_mut().for_each(|app| self.write(app, from, begun, 6));
        self.epoch += 1;
        self.wait(12, 100);
        for app in apps {
            self.refresh(app, to);
            self.write(app, to, begun, 0);
        }
        self.wait(20, 500);
    }
}

fn main() -> ExitCode {
    let tracker = Arc::new(Tracker::new(Settings::default(), UNIX_EPOCH + Duration::from_millis(EPOCH_MS as u64)));
    let pipeline = Pipeline::new(tracker, Origin::of_new_run("pod"), Thresholds::default());
    pipeline.start(Run::of_this_release(Vec::new()), Time::from_nanos(0), &mut []);
    let mut sidecar = Sidecar { pipeline, now_ms: 0, brokers: [1, 2, 3], epoch: 1 };
    let (mut steady, mut heaps) = (sidecar.start("payments".into(), "orders".into()), Vec::with_capacity(90));
    println!("| Day | Stalls so far | Clients, partitions and brokers known | Heap, KB |\n|--:|--:|---|--:|");
    for hour in 0..90 * 24 {
        let mut visitor = sidecar.start(format!("job-{hour:04}"), format!("scratch-{hour:04}"));
        [&mut steady, &mut visitor].into_iter().for_each(|app| sidecar.refresh(app, 0));
        sidecar.move_leaders(&mut [&mut steady, &mut visitor], 0, 1);
        visitor.links.iter_mut().for_each(|link| link.client_closed(sidecar.now()));
        drop(visitor);
        if hour % 6 == 0 {
            steady.links[0].broker_closed(sidecar.now());
            sidecar.dial(sidecar.brokers[0], false);
            sidecar.wait(20, 500);
            sidecar.brokers[0] = 10 + hour;
            steady.links[0] = sidecar.connect(sidecar.brokers[0]);
        }
        sidecar.wait(20, 60_000);
        sidecar.refresh(&mut steady, 1);
        sidecar.move_leaders(&mut [&mut steady], 1, 0);
        sidecar.wait(20, ((i64::from(hour) + 1) * HOUR_MS - sidecar.now_ms) / 20);
        if (hour + 1) % 24 == 0 {
            let (day, counts) = ((hour + 1) / 24, HEAP.stats());
            heaps.push((counts.bytes_allocated - counts.bytes_deallocated) as f64);
            if [1, 5, 10, 30, 60, 90].contains(&day) {
                let (everything, diagnosis) = (Filter::default(), sidecar.pipeline.diagnosis.lock());
                let seen = diagnosis.view(&everything, 0).overview();
                let known = [seen.clients.total, seen.partitions.total, seen.brokers.total];
                println!("| {day} | {} | {known:?} | {:.0} |", seen.summary.stalls, heaps[heaps.len() - 1] / 1000.0);
            }
        }
    }
    let ratio = heaps[89] / heaps[9];
    println!("\nDay 90 has {ratio:.3} times the heap of day 10.");
    if ratio <= 1.0 + SAME_WITHIN { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
