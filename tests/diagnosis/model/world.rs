//! The model as a stage: its clock, and what each act of a script means in it.

use std::ops::Range;

use super::app::App;
use super::cluster::{Cluster, Process, Reach};
use super::network::Network;
use super::pod::Pod;
use super::setup::{MILLI, Setup};
use super::sidecar::Sidecar;
use crate::scoring::faults::Fault;
use crate::scoring::replay::Log;
use crate::scoring::script::{Act, Cut, Layout, Stage};
use crate::scoring::truth::{self, Billing, Injected, SECOND, Truth};

/// 2026-01-05T10:00:00Z.
const EPOCH: i64 = 1_767_607_200 * SECOND;
/// Packets move this often, so a shorter round trip takes one or two steps.
const STEP: i64 = 2 * MILLI;
const CLUSTER_STEP: i64 = 20 * MILLI;
const WARM_UP_MS: u64 = 10_000;
const CALM_MS: u64 = 5000;
/// From the handover until a stopping broker closes its sockets.
const STOPPING_TAKES_MS: u64 = 2000;
const RECOVERS_WITHIN: i64 = 130 * SECOND;
const REST_MS: u64 = 7000;

#[derive(PartialEq)]
enum PodState {
    Running,
    Frozen,
}

pub struct World {
    now: i64,
    began: i64,
    setup: Setup,
    usual: Vec<Vec<i32>>,
    cluster: Cluster,
    network: Network,
    pod: Pod,
    pod_state: PodState,
    injected: Vec<Injected>,
    unserved: Vec<Range<i64>>,
    /// Of the sidecars that have ended.
    log: Log,
}

impl World {
    /// It has run calmly for a while.
    pub fn new(setup: Setup, seed: u64) -> Self {
        let (mut random, now) = (fastrand::Rng::with_seed(!seed), EPOCH);
        let replicas = |first: i32| (first..first + 3).map(|index| index % setup.hosting + 1).collect();
        let usual: Vec<Vec<i32>> = (0..setup.partitions).map(replicas).collect();
        let app = App::new(setup.client.clone(), setup.partitions, now, random.fork());
        let mut world = Self {
            now,
            began: now + WARM_UP_MS as i64 * MILLI,
            cluster: Cluster::new(&setup, &usual, now, random.fork()),
            network: Network { round_trip: setup.round_trip, cut: None, nameless: None, random: random.fork() },
            pod: Pod::new(app, setup.login_round_trips, now, random.fork()),
            pod_state: PodState::Running,
            setup,
            usual,
            injected: Vec::new(),
            unserved: Vec::new(),
            log: Vec::new(),
        };
        world.wait(WARM_UP_MS + CALM_MS + random.u64(..15_000));
        world
    }

    pub fn finish(mut self) -> (Truth, Log) {
        self.log.extend(self.pod.sidecar.take().unwrap().stop(self.now));
        let App { profile, waits, first_failure, .. } = self.pod.app;
        let app = truth::App {
            name: "app".into(),
            usage: profile.usage,
            waits,
            first_failure,
            lost: Vec::new(),
            lost_acknowledged: 0,
        };
        let truth = Truth {
            span: self.began..self.now,
            injected: self.injected,
            unserved: self.unserved.into_iter().collect(),
            apps: vec![app],
        };
        (truth, self.log)
    }

    fn step(&mut self) {
        self.now += STEP;
        let Self { now, cluster, network, pod, unserved, .. } = self;
        if *now % CLUSTER_STEP == 0 {
            cluster.step(*now);
            match unserved.last_mut() {
                _ if cluster.serves_all() => {}
                Some(last) if last.end == *now => last.end += CLUSTER_STEP,
                _ => unserved.push(*now..*now + CLUSTER_STEP),
            }
        }
        pod.step_links(cluster, network, *now);
        if self.pod_state == PodState::Running {
            pod.step(cluster, network, *now);
        }
    }

    fn wait_until(&mut self, is_so: impl Fn(&Self) -> bool) {
        let deadline = self.now + RECOVERS_WITHIN;
        while !is_so(self) {
            assert!(self.now < deadline, "the model is stuck after {:?}, with {:?}", self.injected, self.setup);
            self.wait(100);
        }
    }

    fn start_broker(&mut self, id: i32) {
        self.wait((self.setup.start_takes / MILLI) as u64);
        // The controller takes no new registration while the old session lasts.
        self.wait_until(|world| !world.cluster.metadata.listed.contains(&id));
        self.cluster.start(id);
        self.wait_until(|world| world.cluster.metadata.listed.contains(&id));
    }

    fn lay_out(&mut self, layout: Layout) {
        let mut brokers = self.cluster.metadata.listed.clone();
        brokers.sort_unstable();
        self.cluster.lay_out(&layout.of(&self.usual, &brokers), self.now);
    }
}

impl Stage for World {
    fn now(&self) -> i64 {
        self.now
    }

    fn wait(&mut self, millis: u64) {
        (0..millis as i64 * MILLI / STEP).for_each(|_| self.step());
    }

    fn act(&mut self, act: Act) {
        let Self { cluster, network, pod, .. } = self;
        let now = self.now;
        match act {
            Act::Stop(id) => {
                cluster.depose(id, now);
                cluster.broker(id).process = Process::Stopping;
                self.wait(STOPPING_TAKES_MS);
                self.cluster.fence(id, self.now);
                self.cluster.broker(id).process = Process::Dead;
            }
            Act::Kill(id) => cluster.broker(id).process = Process::Dead,
            Act::Start(id) => self.start_broker(id),
            Act::Replace(id) => {
                self.wait((self.setup.start_takes / MILLI) as u64);
                let new = self.cluster.add_broker(self.now);
                self.wait_until(|world| {
                    world.cluster.metadata.listed.contains(&new) && !world.cluster.metadata.listed.contains(&id)
                });
                self.usual.iter_mut().flatten().filter(|replica| **replica == id).for_each(|replica| *replica = new);
                self.lay_out(Layout::Usual);
            }
            Act::Freeze(id) => cluster.broker(id).process = Process::Frozen,
            Act::Thaw(id) => cluster.broker(id).process = Process::Running,
            Act::Refuse(id) => cluster.broker(id).rejects_writes = true,
            Act::StopRefusing(id) => cluster.broker(id).rejects_writes = false,
            Act::KillController => cluster.set_controller(false, now),
            Act::StartController => {
                self.wait((self.setup.start_takes / MILLI) as u64 / 2);
                self.cluster.set_controller(true, self.now);
            }
            Act::Throttle => cluster.throttles = true,
            Act::StopThrottling => cluster.throttles = false,
            Act::LayOut(layout) => self.lay_out(layout),
            Act::CatchUp => self.wait_until(|world| world.cluster.is_in_sync()),
            Act::Elect => cluster.elect_preferred(now),
            Act::Cut(cut) => {
                network.cut = Some((cut, now));
                match cut {
                    Cut::Host(id) | Cut::FromCluster(id) => cluster.broker(id).reach = Reach::Nothing,
                    Cut::Fetches(id) => cluster.broker(id).reach = Reach::NoLeader,
                    Cut::FromApps(_) | Cut::Connections(_) | Cut::Resets(_) | Cut::Loss => {}
                }
            }
            Act::Mend => {
                network.cut = None;
                cluster.brokers.values_mut().for_each(|broker| broker.reach = Reach::Everything);
            }
            Act::ForgetName(id) => network.nameless = Some(id),
            Act::RestoreNames => network.nameless = None,
            Act::KillSidecars => {
                self.log.extend(pod.sidecar.take().unwrap().kill());
                pod.close_all(now);
            }
            Act::StartSidecars => pod.sidecar = Some(Sidecar::start(now)),
            Act::FreezePods => self.pod_state = PodState::Frozen,
            Act::ThawPods => self.pod_state = PodState::Running,
            Act::StartApp => {
                pod.close_all(now);
                pod.app.start_again(now);
                self.log.extend(pod.sidecar.replace(Sidecar::start(now)).unwrap().stop(now));
                // The new pod writes on in the old one's log, so its sidecar has restarted.
                self.note(Fault::ProxyKilled, Billing::Supporting, None, |_| {});
            }
            // It has names and no addresses, no coordinators, and elects a last replica by itself.
            Act::Readdress(_) | Act::MoveCoordinators | Act::Revive(_) => {}
        }
    }

    fn settle(&mut self) {
        let since = self.now;
        self.wait_until(|world| world.pod.app.has_got_through(since));
        self.wait(REST_MS);
    }

    fn is_as_usual(&mut self) -> bool {
        let mut partitions = self.cluster.metadata.partitions.iter().zip(&self.usual);
        partitions.all(|(held, replicas)| held.replicas == *replicas && held.leader == Some(replicas[0]))
    }

    fn injected(&mut self) -> &mut Vec<Injected> {
        &mut self.injected
    }
}
