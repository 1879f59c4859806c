//! Plays each fault as Kafka does, and waits for the app in between.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::{Instant, sleep, timeout};

use super::Settings;
use super::scene::{Fault, Lead, Scene, StandIn, State};
use super::stage::{Stage, Use};
use crate::event::Timestamp;
use crate::text::generated_ids::app_of;
use crate::text::span;

const LOOK_EVERY: Duration = Duration::from_millis(100);
const PROGRESS_EVERY: Duration = Duration::from_secs(5);
/// In a planned move, followers often ask the successor before it knows, and then wait for `replica.fetch.backoff.ms`.
const FOLLOWERS_BACK_OFF: Duration = Duration::from_secs(1);

pub struct Act {
    pub fault: Fault,
    pub start: Timestamp,
    /// From then on the cluster was ready for the app.
    pub replaced: Timestamp,
    pub end: Timestamp,
    /// The apps that were at work before it.
    pub apps: BTreeSet<String>,
    /// Those that had not come back when it ended.
    pub stuck: BTreeSet<String>,
    pub came_back: BTreeMap<String, Timestamp>,
}

pub struct Script<'a> {
    pub stage: &'a Stage,
    pub settings: &'a Settings,
}

impl Script<'_> {
    pub async fn play(&self, acts: &mut Vec<Act>) -> Result<()> {
        let Settings { faults, tell, timeout, .. } = self.settings;
        let has_sent = self.wait("for the app to write or read", Duration::ZERO, || self.victim().is_some()).await;
        ensure!(
            has_sent,
            "no app wrote or read within {timeout:?}; set its bootstrap.servers to {}",
            self.settings.listen
        );
        for (index, fault) in faults.iter().enumerate() {
            let victim = self.calm_down().await?;
            tell(&format!("{} of {}: {fault}, at stand-in {}.", index + 1, faults.len(), victim.0));
            self.stage.ledger.borrow_mut().act = Some(index);
            acts.push(self.act(*fault, victim).await);
            self.stage.ledger.borrow_mut().act = None;
            if index + 1 < faults.len() {
                self.restore(victim).await;
            }
        }
        Ok(())
    }

    /// The one that the app depends on most.
    fn victim(&self) -> Option<StandIn> {
        let mut uses = BTreeMap::<StandIn, (bool, usize)>::new();
        for ((_, usage), (stand_in, _)) in self.stage.served.borrow().iter() {
            let (coordinates, partitions) = uses.entry(*stand_in).or_default();
            if *usage == Use::Coordinator { *coordinates = true } else { *partitions += 1 }
        }
        let leaders = uses.into_iter().filter(|(_, (_, partitions))| *partitions > 0);
        leaders.min_by_key(|(_, uses)| Reverse(*uses)).map(|(stand_in, _)| stand_in)
    }

    fn apps(&self, is_chosen: impl Fn(StandIn) -> bool) -> BTreeSet<String> {
        let served = self.stage.served.borrow();
        served.iter().filter(|(_, (stand_in, _))| is_chosen(*stand_in)).map(|((client, _), _)| app_of(client)).collect()
    }

    async fn calm_down(&self) -> Result<StandIn> {
        self.stage.served.borrow_mut().clear();
        let is_calm = || self.victim().is_some() && !self.stage.tracker.has_confirmed_stalls();
        let is_calm = self.wait("for the app to be calm", self.settings.calm_for, is_calm).await;
        // What the app has stopped using must not be waited for.
        let (mut served, within) = (self.stage.served.take(), self.settings.calm_for);
        let is_partitions = |(_, usage): &(_, Use)| *usage != Use::Coordinator;
        let latest =
            served.iter().filter(|(key, _)| is_partitions(key)).map(|(_, (_, at))| *at).max().unwrap_or_default();
        served.retain(|key, (_, at)| latest.since(*at) <= if is_partitions(key) { within / 2 } else { within });
        self.stage.served.replace(served);
        self.victim().filter(|_| is_calm).with_context(|| {
            format!(
                "the app was idle or stalled for {:?} with no fault; check its log and the cluster, or raise --timeout",
                self.settings.timeout
            )
        })
    }

    async fn act(&self, fault: Fault, victim: StandIn) -> Act {
        let (stage, apps) = (self.stage, self.apps(|_| true));
        stage.came_back.take();
        stage.scene.send_replace(Scene { victim: Some(victim), ..Scene::CALM });
        let start = match fault {
            Fault::Move | Fault::Restart => stage.now(),
            Fault::Crash => self.fail(State::Gone).await,
            Fault::Hang => self.fail(State::Frozen).await,
            Fault::BlackHole => self.fail(State::Dark).await,
        };
        if stage.scene().state == State::Up {
            stage.elect(Lead::Unfollowed);
            sleep(FOLLOWERS_BACK_OFF).await;
            stage.scene.send_modify(|scene| scene.lead = Lead::Successor);
        } else {
            stage.elect(Lead::Successor);
        }
        let replaced = stage.now();
        if fault == Fault::Restart {
            stage.set_state(State::Gone);
        }
        let stuck = || self.apps(|stand_in| stand_in == victim);
        let has_recovered = || stuck().is_empty() && !stage.tracker.has_confirmed_stalls();
        self.wait("for the app to recover", self.settings.calm_for, has_recovered).await;
        Act { fault, start, replaced, end: stage.now(), apps, stuck: stuck(), came_back: stage.came_back.take() }
    }

    /// Strikes at the worst moment, and returns when that was once the controller has noticed.
    async fn fail(&self, state: State) -> Timestamp {
        let stage = self.stage;
        stage.trap.set(Some(state));
        let _no_such_write = timeout(self.settings.calm_for, stage.until(|scene| scene.state == state)).await;
        stage.trap.take().into_iter().for_each(|state| stage.set_state(state));
        let start = stage.now();
        sleep(self.settings.thresholds.broker_session_timeout).await;
        start
    }

    async fn restore(&self, victim: StandIn) {
        let (stage, successor) = (self.stage, victim.after(1));
        stage.set_state(State::Up);
        stage.elect(Lead::Victim);
        let is_misplaced = |((_, usage), (stand_in, _)): (&(_, Use), &(StandIn, _))| {
            let partition = if let Use::Write(place) | Use::Read(place) = usage { place.partition } else { 0 };
            *stand_in == successor && !stage.scene().leads(successor, partition)
        };
        self.wait("for the app to follow the leaders back", Duration::ZERO, || {
            !stage.served.borrow().iter().any(is_misplaced)
        })
        .await;
    }

    /// Until that has been so for `steadily`. Returns false at the timeout.
    async fn wait(&self, what: &str, steadily: Duration, is_so: impl Fn() -> bool) -> bool {
        let began = Instant::now();
        let (mut since, mut told) = (began, began);
        while began.elapsed() < self.settings.timeout + steadily {
            sleep(LOOK_EVERY).await;
            if is_so() && since.elapsed() >= steadily {
                return true;
            } else if !is_so() {
                since = Instant::now();
                if told.elapsed() >= PROGRESS_EVERY {
                    (self.settings.tell)(&format!("  waiting {what}: {}", span(began.elapsed().as_millis() as f64)));
                    told = since;
                }
            }
        }
        false
    }
}
