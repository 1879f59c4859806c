//! Simulated sidecars, followed in simulated time.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;

use super::merge::{Merge, News};
use crate::diagnose::view::{Health, Overview};
use crate::diagnose::{Diagnosis, Filter, Thresholds};
use crate::event::{Body, Event, Origin, Party, Run, Timestamp};
use crate::fleet::sidecar::Page;
use crate::frames;
use crate::sim::{BROKERS, Sim, TOPIC, ZERO_MS};

#[derive(Clone)]
struct Pod {
    origin: Origin,
    unsent: Vec<Event>,
    down: Range<i64>,
    ahead_ms: i64,
}

fn pod(name: &str, scenario: impl Fn(&Sim)) -> Pod {
    let sim = Sim::new();
    scenario(&sim);
    sim.wait(11_000);
    let run = Run { routes: vec!["forward".to_owned()], ..Run::default() };
    let started = Event { time: Timestamp(ZERO_MS - 3000), body: Body::RunStarted(run) };
    let origin = Origin { instance: name.into(), run_id: format!("{name}-run").into() };
    Pod { origin, unsent: [started].into_iter().chain(sim.events()).collect(), down: 0..0, ahead_ms: 0 }
}

struct Fleet {
    pods: Vec<Pod>,
    merge: Merge,
    diagnosis: Diagnosis,
    ms: i64,
}

impl Fleet {
    fn of(pods: impl Into<Vec<Pod>>) -> Self {
        let (merge, diagnosis) =
            (Merge::new(None, Timestamp(ZERO_MS - 3000)), Diagnosis::new(Thresholds::default(), Filter::default()));
        Self { pods: pods.into(), merge, diagnosis, ms: -3000 }
    }

    fn at(&mut self, ms: i64) -> Overview {
        while self.ms < ms {
            self.ms += 100;
            let now = Timestamp(ZERO_MS + self.ms);
            for (port, pod) in (1..).zip(&mut self.pods) {
                let answer = if pod.down.contains(&self.ms) { Err("refused".to_owned()) } else { Ok(pod.page(now)) };
                self.merge.hear(News::Asked(SocketAddr::from((Ipv4Addr::LOCALHOST, port)), answer), now);
            }
            self.merge.tick(&mut self.diagnosis, now);
        }
        self.diagnosis.view(&Filter::default(), 100).overview()
    }
}

impl Pod {
    fn page(&mut self, now: Timestamp) -> Page {
        let due = self.unsent.iter().take_while(|event| event.time <= now).count();
        let mut events: Vec<_> = self.unsent.drain(..due).map(|event| (self.origin.clone(), event)).collect();
        events.iter_mut().for_each(|(_, event)| event.redate(self.ahead_ms));
        Page { cursor: format!("{}-0", self.origin.run_id), missed: false, least_ahead_ms: self.ahead_ms, events }
    }
}

/// Broker 1 crashes at 0, and broker 2 is elected at 6 s. The client writes again at 9 s.
fn crash(polls: bool) -> impl Fn(&Sim) {
    move |sim| {
        let ([mut old, mut new], batch) = (sim.producer("payments"), sim.batch());
        old.produce(batch);
        old.broker_closes();
        sim.dial(1, false);
        if polls {
            new.polls_until(6000, &frames::metadata(&BROKERS, TOPIC, &[(1, 1)]));
            new.metadata(&[(1, 1)]);
        } else {
            sim.at(9000);
        }
        new.metadata_without(1, &[(2, 2)]);
        sim.at(9000);
        new.succeed(batch, 0);
    }
}

fn served(sim: &Sim) {
    let [mut leader, _] = sim.producer("payments");
    while sim.ms() < 15_000 {
        leader.succeed(sim.batch(), 10);
        sim.wait(90);
    }
}

fn faults(overview: &Overview) -> Vec<&'static str> {
    overview.faults.items.iter().map(|fault| fault.kind.label()).collect()
}

fn pauses(overview: &Overview) -> Vec<f64> {
    overview.pauses.items.iter().map(|pause| pause.duration_ms).collect()
}

#[test]
fn one_election_is_one_fault_whatever_the_clocks_say() {
    let overview = Fleet::of([pod("a", crash(true)), Pod { ahead_ms: 120_000, ..pod("b", crash(true)) }]).at(20_000);
    assert_eq!((faults(&overview), pauses(&overview)), (vec!["broker_crash"], vec![9000.0, 9000.0]));
    assert_eq!((overview.summary.leader_changes, overview.apps.items[0].clients), (1, 2));
    assert_eq!(
        overview.summary.clock_skews.iter().map(|skew| (&*skew.instance, skew.ahead_ms)).collect::<Vec<_>>(),
        [("b", 120_000)]
    );
}

#[test]
fn what_one_sidecar_saw_narrows_anothers_unknown() {
    let unknown = |pods: Vec<Pod>| {
        let overview = Fleet::of(pods).at(20_000);
        let quiet = overview.clients.items.iter().find(|client| &*client.key.instance == "quiet").unwrap();
        quiet.paused.charged_ms.get(&Party::Unknown).copied().unwrap_or(0.0)
    };
    assert_eq!(unknown(vec![pod("quiet", crash(false))]), 9000.0);
    assert_eq!(unknown(vec![pod("quiet", crash(false)), pod("eager", crash(true))]), 400.0);
}

#[test]
fn a_broker_that_one_pod_alone_cannot_reach_is_not_said_to_have_crashed() {
    let cut_off = |sim: &Sim| {
        let ([mut old, _], batch) = (sim.producer("payments"), sim.batch());
        old.produce(batch);
        old.broker_closes();
        sim.dial(1, false);
        sim.at(8000);
        sim.connect("payments", 1).succeed(batch, 0);
    };
    let overview = Fleet::of([pod("a", cut_off), pod("b", served)]).at(20_000);
    assert_eq!(faults(&overview), ["unclear"]);
    assert!(overview.faults.items[0].candidates.iter().any(|candidate| candidate.kind.label() == "network_path"));
}

#[test]
fn a_sidecar_that_is_down_is_a_blind_spot_and_is_caught_up_with_nothing_counted_twice() {
    let mut fleet = Fleet::of([pod("a", crash(true)), Pod { down: 2000..14_000, ..pod("b", crash(true)) }]);
    let meanwhile = fleet.at(13_000);
    assert_eq!((meanwhile.summary.blind_spots, meanwhile.summary.open_stalls), (1, 0));
    assert_eq!(meanwhile.summary.fleet.unwrap().problems, ["b has sent nothing for 11.1 s (refused)"]);
    let afterwards = fleet.at(30_000);
    assert_eq!((faults(&afterwards), pauses(&afterwards)), (vec!["broker_crash"], vec![9000.0, 9000.0]));
    assert_eq!((afterwards.summary.blind_spots, afterwards.summary.stalls), (0, 2));
}

#[test]
fn a_restart_is_a_blind_spot_and_leaves_nothing_open() {
    let mut fleet = Fleet::of([pod("a", crash(true))]);
    assert_eq!(fleet.at(4000).summary.health, Health::Stalled);
    let started = Event { time: Timestamp(ZERO_MS + 4000), body: Body::RunStarted(Run::default()) };
    (fleet.pods[0].origin.run_id, fleet.pods[0].unsent) = ("next".into(), vec![started]);
    let summary = fleet.at(6000).summary;
    assert_eq!((summary.open_stalls, summary.blind_spots), (0, 1));
    assert_eq!(summary.fleet.unwrap().problems, ["a restarted, so its last events may be missing"]);
}

#[test]
fn a_sidecar_under_two_addresses_counts_once() {
    let only = pod("a", crash(true));
    assert_eq!(Fleet::of([only.clone(), only]).at(20_000).summary.stalls, 1);
}

#[test]
fn a_fleet_that_starts_late_takes_over_its_sidecars_findings_and_says_what_it_missed() {
    let sim = Sim::new();
    let mut link = sim.connect("reader", 1);
    link.fetch(0, &[(0, 100)], &[]);
    link.fetched(&[(0, 1)]);
    link.read(&[(0, 900, 900)]);
    sim.at(20_000);
    let (origin, now) = (sim.pipeline.origin.clone(), Timestamp(ZERO_MS + 20_000));
    let recap = sim.pipeline.diagnosis.lock().recap(&origin).into_iter();
    let events = recap.map(|body| (origin.clone(), Event { time: now, body: Body::Recap(Box::new(body)) })).collect();
    let mut fleet = Fleet { ms: 20_000, ..Fleet::of([]) };
    let page = Page { cursor: "pod-run-170".to_owned(), missed: true, least_ahead_ms: 0, events };
    fleet.merge.hear(News::Asked(SocketAddr::from((Ipv4Addr::LOCALHOST, 1)), Ok(page)), now);
    let summary = fleet.at(22_500).summary;
    assert_eq!((summary.health, sim.overview().summary.health), (Health::Trouble, Health::Trouble));
    assert!(summary.verdict.starts_with("When pod was found, it said: Client reader on"), "{}", summary.verdict);
    assert_eq!(summary.fleet.unwrap().missed_events, 170);
}
