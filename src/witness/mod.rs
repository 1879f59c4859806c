//! The witness asks the brokers what no client's wire shows. It only reads, on connections and a thread
//! of its own.

mod alarm;
mod choose;
mod hear;
mod line;
mod notes;
mod pace;
mod peer;
mod question;
mod quorum;
mod view;
mod watch;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub use alarm::Alarm;
use anyhow::{Context, Result};
pub use pace::{MIN_INTERVAL, Polling};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::{LocalSet, spawn_local};
pub use watch::MAX_BROKERS;

use self::line::Line;
use self::question::{Ask, Whom};
use self::watch::Watch;
use crate::client::{self, Dialer};
use crate::system::clock::Clock;
use crate::track::{Pattern, Time, Tracker};

pub const CLIENT_ID: &str = "leaderlens-witness";
const FOLLOW_CLIENTS_EVERY: Duration = Duration::from_secs(2);
/// Name lookups, and a token endpoint.
const MAX_BLOCKING_THREADS: usize = 4;

#[derive(Debug, Clone)]
pub struct Settings {
    pub client: client::Settings,
    pub polling: Polling,
    /// `None` for the topics that the proxy's clients use.
    pub topics: Option<Vec<Pattern>>,
}

/// It stops when this is dropped.
pub struct Witness {
    bell: Arc<Notify>,
    _stop: oneshot::Sender<()>,
}

impl Witness {
    /// Its sightings leave through the tracker, in order with the other events.
    pub fn start(settings: Settings, tracker: Arc<Tracker>, clock: Clock) -> Result<Self> {
        let dialer = Dialer::new(settings.client, CLIENT_ID)?;
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().max_blocking_threads(MAX_BLOCKING_THREADS).thread_name("witness-lookup");
        let runtime = runtime.build().context("cannot start the witness")?;
        let (bell, (stop, stopped)) = (Arc::new(Notify::new()), oneshot::channel());
        let mut watch = Watch::new(settings.polling, fastrand::Rng::new(), clock.now());
        watch.set_seeds(dialer.settings.bootstrap.clone());
        let follow_clients_at = if settings.topics.is_some() { Time::NEVER } else { Time::ZERO };
        watch.set_patterns(settings.topics.unwrap_or_default());
        let driver = Driver { watch, tracker: Arc::clone(&tracker), clock, bell: Arc::clone(&bell), follow_clients_at };
        std::thread::Builder::new().name("witness".into()).spawn(move || {
            tracker.contain(|| LocalSet::new().block_on(&runtime, driver.run(Rc::new(dialer), stopped)));
            runtime.shutdown_background();
        })?;
        Ok(Self { bell, _stop: stop })
    }

    pub fn alarm(&self) -> Alarm {
        Alarm::new(Arc::clone(&self.bell))
    }
}

struct Driver {
    watch: Watch,
    tracker: Arc<Tracker>,
    clock: Clock,
    bell: Arc<Notify>,
    follow_clients_at: Time,
}

impl Driver {
    async fn run(mut self, dialer: Rc<Dialer>, mut stopped: oneshot::Receiver<()>) {
        let (reports, mut heard) = mpsc::channel(1);
        let mut lines: BTreeMap<Whom, mpsc::Sender<Ask>> = BTreeMap::new();
        loop {
            let now = self.clock.now();
            self.follow_clients(&dialer, now);
            for ask in self.watch.step(now) {
                let line = lines.entry(ask.whom).or_insert_with(|| {
                    let (line, asks) = mpsc::channel(1);
                    spawn_local(
                        Line { whom: ask.whom, dialer: Rc::clone(&dialer), reports: reports.clone() }.serve(asks),
                    );
                    line
                });
                let _never_two_at_once = line.try_send(ask);
            }
            lines.retain(|whom, _| self.watch.knows(*whom));
            self.watch.take_sightings().into_iter().for_each(|sighting| self.tracker.witnessed(sighting, now));
            tokio::select! {
                Some((whom, report)) = heard.recv() => self.watch.hear(whom, report, self.clock.now()),
                () = self.bell.notified() => self.watch.alarm(self.clock.now()),
                () = tokio::time::sleep(self.watch.next_step(now).since(now)) => {}
                _ = &mut stopped => return,
            }
        }
    }

    fn follow_clients(&mut self, dialer: &Dialer, now: Time) {
        if now < self.follow_clients_at {
            return;
        }
        self.follow_clients_at = now + FOLLOW_CLIENTS_EVERY;
        self.watch.set_topics(self.tracker.topics_in_use());
        if dialer.settings.bootstrap.is_empty() {
            self.watch.set_seeds(self.tracker.advertised().into_iter().map(|(_, address)| address).collect());
        }
    }
}
