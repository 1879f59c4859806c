//! A cluster and its clients in simulated time. Real frames go through the real scanners.

mod calls;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub use calls::{GROUP, TRANSACTION};
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request};

use crate::diagnose::PauseCounters;
use crate::diagnose::view::Overview;
use crate::diagnose::{Filter, Thresholds};
use crate::event::{Body, Event, FindingKind, Origin, Role, Run, Sign, SignKind, Stall};
use crate::frames::{self, Records};
use crate::pipeline::Pipeline;
use crate::track::{Connection, EndpointId, Settings, Time, Tracker};
use crate::wire::HostPort;

pub const TOPIC: &str = "settlements";
pub const BROKERS: [(i32, &str, u16); 3] = [(1, "b1", 9092), (2, "b2", 9092), (3, "b3", 9092)];
/// Time 0 of a scenario: 2026-01-05T10:00:00Z. Warming up happens at negative times.
pub const ZERO_MS: i64 = 1_767_607_200_000;
const WARM_UP_MS: i64 = 3000;

pub struct Sim {
    pub tracker: Arc<Tracker>,
    pub pipeline: Pipeline,
    now_ms: Cell<i64>,
    events: RefCell<Vec<Event>>,
    next_crc: Cell<u32>,
    /// How far the wall clock has been set forward.
    wall_step_ms: Cell<i64>,
    pub expected_faults: Cell<u64>,
}

impl Sim {
    pub fn new() -> Self {
        Self::with(Settings::default())
    }

    pub fn with(settings: Settings) -> Self {
        let tracker = Arc::new(Tracker::new(settings, wall(-WARM_UP_MS)));
        let origin = Origin { instance: "pod".into(), run_id: "pod-run".into() };
        let (pipeline, mut events) = (Pipeline::new(Arc::clone(&tracker), origin, Thresholds::default()), Vec::new());
        pipeline.start(Run::of_this_release(Vec::new()), Time::ZERO, &mut [&mut events]);
        Self {
            pipeline,
            tracker,
            now_ms: Cell::new(-WARM_UP_MS),
            events: RefCell::new(events),
            next_crc: Cell::new(0),
            wall_step_ms: Cell::new(0),
            expected_faults: Cell::new(0),
        }
    }

    pub fn ms(&self) -> i64 {
        self.now_ms.get()
    }

    pub fn now(&self) -> Time {
        Time::from_nanos((self.ms() + WARM_UP_MS) * 1_000_000)
    }

    /// Moves to a later time, with a tick at every multiple of 100 ms on the way.
    pub fn at(&self, ms: i64) {
        assert!(ms >= self.ms(), "{ms} is in the past");
        for tick in self.ms().div_euclid(100) + 1..=ms.div_euclid(100) {
            self.now_ms.set(tick * 100);
            self.pipeline.tick(self.now(), self.wall(), &mut [&mut *self.events.borrow_mut()]);
        }
        self.now_ms.set(ms);
    }

    /// Moves to a later time with no tick, as when the export thread is busy.
    pub fn skip_to(&self, ms: i64) {
        self.now_ms.set(ms);
    }

    pub fn wall(&self) -> SystemTime {
        wall(self.ms() + self.wall_step_ms.get())
    }

    pub fn wait(&self, ms: i64) {
        self.at(self.ms() + ms);
    }

    pub fn step_wall_clock(&self, ms: i64) {
        self.wall_step_ms.set(self.wall_step_ms.get() + ms);
    }

    /// A new batch of one record, begun now.
    pub fn batch(&self) -> Records {
        self.batch_from(self.ms())
    }

    pub fn batch_from(&self, ms: i64) -> Records {
        Records {
            crc: self.next_crc.replace(self.next_crc.get() + 1),
            timestamp: ZERO_MS + ms + self.wall_step_ms.get(),
            ..Records::default()
        }
    }

    pub fn connect(&self, client: &str, broker: i32) -> Link<'_> {
        let endpoint = self.dial(broker, true);
        Link {
            sim: self,
            client: client.to_owned(),
            connection: Connection::new(Arc::clone(&self.tracker), Ipv4Addr::LOCALHOST.into(), endpoint),
            acks: -1,
            out: VecDeque::new(),
            next_correlation: 0,
        }
    }

    pub fn dial(&self, broker: i32, reachable: bool) -> EndpointId {
        let endpoint = self.tracker.endpoint(&HostPort { host: format!("b{broker}"), port: 9092 }, None);
        self.tracker.dialled(endpoint, reachable, self.now(), self.now());
        endpoint
    }

    /// A dial that began at `ms` times out now.
    pub fn dial_times_out(&self, broker: i32, ms: i64) {
        let endpoint = self.tracker.endpoint(&HostPort { host: format!("b{broker}"), port: 9092 }, None);
        let length = Duration::from_millis((self.ms() - ms) as u64);
        self.tracker.dialled(endpoint, false, self.now() - length, self.now());
    }

    /// A producer with links to brokers 1 and 2 that has sent partition 0 a batch every 100 ms,
    /// each acknowledged in 50 ms, until time 0. Broker 1 leads, at epoch 1.
    pub fn producer(&self, client: &str) -> [Link<'_>; 2] {
        self.producer_of(client, |ms| self.batch_from(ms))
    }

    pub fn producer_of(&self, client: &str, batch: impl Fn(i64) -> Records) -> [Link<'_>; 2] {
        let [mut first, second] = [1, 2].map(|broker| self.connect(client, broker));
        first.metadata(&[(1, 1)]);
        for ms in (-1000..0).step_by(100) {
            self.at(ms);
            first.produce(batch(ms));
            self.wait(50);
            first.answer(0);
        }
        self.at(0);
        [first, second]
    }

    pub fn events(&self) -> Vec<Event> {
        self.pipeline.flush(self.now(), &mut [&mut *self.events.borrow_mut()]);
        self.events.borrow().clone()
    }

    pub fn overview(&self) -> Overview {
        self.pipeline.flush(self.now(), &mut [&mut *self.events.borrow_mut()]);
        self.pipeline.diagnosis.lock().view(&Filter::default(), 1000).overview()
    }

    /// What the metrics hold of the only client's pauses.
    pub fn paused(&self, role: Role) -> PauseCounters {
        self.events();
        let counters = self.pipeline.diagnosis.lock().paused_times(|_| true);
        counters.into_iter().find(|((_, its), _)| *its == role).map(|(_, counters)| counters).unwrap_or_default()
    }

    /// Whether a finding of this kind has ever been raised.
    pub fn found(&self, kind: FindingKind) -> bool {
        self.pipeline.diagnosis.lock().finding_counts(kind).1 > 0
    }

    /// Waits until every stall that has ended has been reported.
    pub fn stalls(&self) -> Vec<Stall> {
        self.wait(400);
        self.events()
            .into_iter()
            .filter_map(|event| if let Body::Stall(stall) = event.body { Some(*stall) } else { None })
            .collect()
    }

    #[track_caller]
    pub fn stall(&self) -> Stall {
        let mut stalls = self.stalls();
        assert_eq!(stalls.len(), 1, "{stalls:#?}");
        stalls.remove(0)
    }

    pub fn signs(&self, kind: SignKind) -> Vec<Sign> {
        self.wait(600);
        self.events()
            .into_iter()
            .filter_map(|event| if let Body::Sign(sign) = event.body { Some(*sign) } else { None })
            .filter(|sign| sign.sign == kind)
            .collect()
    }

    /// How many stalls are suspected and confirmed now.
    pub fn open(&self, role: Role) -> [u64; 2] {
        let clients = self.tracker.client_snapshots(self.now());
        [0, 1].map(|state| clients.iter().map(|client| client.roles[role as usize].open[state].0).sum())
    }

    pub fn errors(&self) -> u64 {
        self.tracker
            .client_snapshots(self.now())
            .iter()
            .flat_map(|client| &client.errors)
            .map(|(.., count)| count)
            .sum()
    }
}

/// The tracker contains its panics, which must not hide them from the tests.
impl Drop for Sim {
    fn drop(&mut self) {
        assert!(
            std::thread::panicking()
                || self.tracker.cluster_snapshot(self.now()).observer_faults == self.expected_faults.get(),
            "the tracker panicked"
        );
    }
}

fn wall(ms: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis((ZERO_MS + ms) as u64)
}

pub struct Link<'a> {
    sim: &'a Sim,
    client: String,
    pub connection: Connection,
    pub acks: i16,
    /// Each unanswered request's correlation id, version, and the partitions that it produces to.
    out: VecDeque<(i32, i16, Vec<i32>)>,
    next_correlation: i32,
}

impl Link<'_> {
    pub fn with_tcp(self, tcp: crate::track::Tcp) -> Self {
        Self { connection: self.connection.with_tcp(move || Some(tcp)), ..self }
    }

    pub fn send<R: Request>(&mut self, version: i16, body: &R) {
        self.next_correlation += 1;
        self.out.push_back((self.next_correlation, version, Vec::new()));
        self.connection.client_sent(
            0,
            &frames::request(version, self.next_correlation, &self.client, body),
            self.sim.now(),
        );
    }

    /// Answers the oldest request.
    pub fn reply<R: Encodable + HeaderVersion>(&mut self, body: &R) {
        self.reply_in_reads(body, usize::MAX);
    }

    pub fn reply_in_reads<R: Encodable + HeaderVersion>(&mut self, body: &R, read_bytes: usize) {
        let (correlation, version, _) = self.out.pop_front().unwrap();
        for read in frames::response(version, correlation, body).chunks(read_bytes) {
            self.connection.broker_sent(0, read, self.sim.now());
        }
    }

    pub fn unanswered(&self) -> usize {
        self.out.len()
    }

    pub fn produce(&mut self, batch: Records) {
        self.produce_to(&[(0, batch)]);
    }

    pub fn produce_to(&mut self, batches: &[(i32, Records)]) {
        self.send(12, &frames::produce(TOPIC, self.acks, batches));
        self.out.back_mut().unwrap().2 = batches.iter().map(|(partition, _)| *partition).collect();
    }

    pub fn produce_unacknowledged(&mut self) {
        self.send(12, &frames::produce(TOPIC, 0, &[(0, self.sim.batch())]));
        self.out.pop_back();
    }

    /// Gives every partition of the oldest Produce this error code, in reverse order.
    pub fn answer(&mut self, error: i16) {
        self.reply(&self.answer_with(error));
    }

    pub fn refuse_with_hint(&mut self, leader: i32, epoch: i32) {
        self.reply(&frames::with_hint(self.answer_with(6), leader, epoch, None));
    }

    pub fn answer_with(&self, error: i16) -> kafka_protocol::messages::ProduceResponse {
        frames::produced(TOPIC, &self.out[0].2.iter().rev().map(|partition| (*partition, error)).collect::<Vec<_>>())
    }

    /// Sends a batch, and has it acknowledged after `ms`.
    pub fn succeed(&mut self, batch: Records, ms: i64) {
        self.produce(batch);
        self.sim.wait(ms);
        self.answer(0);
    }

    pub fn fetch(&mut self, session_epoch: i32, offsets: &[(i32, i64)], forgotten: &[i32]) {
        self.send(17, &frames::fetch(TOPIC, session_epoch, offsets, forgotten));
    }

    pub fn fetched(&mut self, answers: &[(i32, i16)]) {
        self.reply(&frames::fetched(TOPIC, answers, 100));
    }

    /// Asks for Metadata and is told each partition's leader and epoch at once.
    pub fn metadata(&mut self, leaders: &[(i32, i32)]) {
        self.metadata_says(&frames::metadata(&BROKERS, TOPIC, leaders));
    }

    pub fn metadata_says(&mut self, response: &MetadataResponse) {
        self.send(12, &MetadataRequest::default());
        self.reply(response);
    }

    /// The same, from a cluster that has fenced that broker: it is not listed, and is in no ISR.
    pub fn metadata_without(&mut self, fenced: i32, leaders: &[(i32, i32)]) {
        let mut response = frames::metadata(&BROKERS, TOPIC, leaders);
        response.brokers.retain(|broker| broker.node_id != fenced);
        response.topics[0].partitions.iter_mut().for_each(|partition| partition.isr_nodes.retain(|id| *id != fenced));
        self.metadata_says(&response);
    }

    /// Asks every second until then, as a client does that waits for a leader.
    pub fn polls_until(&mut self, ms: i64, answer: &MetadataResponse) {
        while self.sim.ms() < ms {
            self.metadata_says(answer);
            self.sim.at(ms.min(self.sim.ms() + 1000));
        }
    }

    pub fn broker_closes(mut self) {
        self.connection.broker_closed(self.sim.now());
    }

    pub fn client_closes(mut self) {
        self.connection.client_closed(self.sim.now());
    }
}
