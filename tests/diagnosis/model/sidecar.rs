//! The real pipeline, fed as the relay feeds it. Like the relay, it refuses clients for a broker that it cannot reach.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use leaderlens::internals::{
    Connection, EndpointId, Event, HostPort, Origin, Pipeline, Run, Settings, Tcp, Thresholds, Time, Tracker,
};

use super::answers::{PORT, host_of};
use super::cluster::Cluster;
use super::link::{Arrival, Link};
use super::network::Network;
use super::setup::MILLI;
use crate::scoring::replay::Log;
use crate::scoring::truth::SECOND;

const TICK: i64 = 100 * MILLI;
/// The relay's defaults.
pub const DIAL_TIMEOUT: i64 = 5 * SECOND;
const PROBE_EVERY: i64 = 100 * MILLI;
const PROBE_PATIENCE: i64 = 500 * MILLI;

pub struct Sidecar {
    pipeline: Pipeline,
    events: Vec<Event>,
    started: i64,
    next_tick: i64,
    /// For each broker that it cannot reach, the newest bare dial.
    probes: BTreeMap<i32, Option<Link>>,
}

fn wall(now: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_micros(now as u64)
}

fn run() -> Run {
    Run::of_this_release(vec!["bootstrap".to_owned()])
}

impl Sidecar {
    pub fn start(now: i64) -> Self {
        let origin = Origin { instance: "app".into(), run_id: now.to_string().into() };
        let pipeline =
            Pipeline::new(Arc::new(Tracker::new(Settings::default(), wall(now))), origin, Thresholds::default());
        let mut events = Vec::new();
        pipeline.start(run(), Time::from_nanos(0), &mut [&mut events]);
        Self { pipeline, events, started: now, next_tick: now + TICK, probes: BTreeMap::new() }
    }

    pub fn time(&self, now: i64) -> Time {
        Time::from_nanos((now - self.started) * 1000)
    }

    pub fn refuses(&self, broker: i32) -> bool {
        self.probes.contains_key(&broker)
    }

    pub fn dial_failed(&mut self, broker: i32, began: i64, now: i64) {
        self.dialled(broker, false, began, now);
        self.probes.insert(broker, None);
    }

    pub fn connected(&self, link: &Link, is_resending: Arc<AtomicBool>, now: i64) -> Connection {
        let endpoint = self.dialled(link.broker, true, link.opened, now);
        Connection::new(Arc::clone(&self.pipeline.tracker), Ipv4Addr::LOCALHOST.into(), endpoint)
            .with_tcp(move || Some(if is_resending.load(Relaxed) { Tcp::Resending } else { Tcp::Acknowledged }))
    }

    fn endpoint(&self, broker: i32) -> EndpointId {
        self.pipeline.tracker.endpoint(&HostPort { host: host_of(broker), port: PORT }, None)
    }

    fn dialled(&self, broker: i32, reached: bool, began: i64, now: i64) -> EndpointId {
        let endpoint = self.endpoint(broker);
        self.pipeline.tracker.dialled(endpoint, reached, self.time(began), self.time(now));
        endpoint
    }

    pub fn step(&mut self, cluster: &Cluster, network: &mut Network, now: i64) {
        let mut is_back = |broker: &i32, probe: &mut Option<Link>| {
            if now % PROBE_EVERY == 0 && probe.as_ref().is_none_or(|link| now - link.opened >= PROBE_PATIENCE) {
                *probe = Some(Link::dial(*broker, now));
            }
            let Some(link) = probe else { return false };
            link.step(-1, cluster, network, now);
            let arrival = link.receive(network, now);
            probe.take_if(|_| arrival.is_some());
            matches!(arrival, Some(Arrival::Connected))
        };
        for broker in Vec::from_iter(
            self.probes.iter_mut().filter_map(|(broker, probe)| is_back(broker, probe).then_some(*broker)),
        ) {
            self.probes.remove(&broker);
            self.dialled(broker, true, now, now);
        }
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            let tracker = &self.pipeline.tracker;
            tracker.beat(self.time(now));
            self.probes.keys().for_each(|broker| tracker.still_unreachable(self.endpoint(*broker), self.time(now)));
            self.pipeline.tick(self.time(now), wall(now), &mut [&mut self.events]);
        }
    }

    pub fn stop(mut self, now: i64) -> Log {
        self.pipeline.finish(run(), self.time(now), &mut [&mut self.events]);
        self.kill()
    }

    pub fn kill(self) -> Log {
        self.events.into_iter().map(|event| (self.pipeline.origin.clone(), event)).collect()
    }
}
