//! Watches the apps through their sidecars, and the cluster through a witness, while something is done to them.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use parking_lot::Mutex;

use super::recording::Recording;
use super::{Measured, Settings};
use crate::client;
use crate::diagnose::{Diagnosis, Filter};
use crate::event::{Name, Origin};
use crate::system::clock::Clock;
use crate::text::{counted, span};
use crate::track::{self, Pattern, Tracker};
use crate::witness::{self, MIN_INTERVAL, Polling, Witness};

const LOOK_EVERY: Duration = Duration::from_millis(100);
const PROGRESS_EVERY: Duration = Duration::from_secs(2);
const CLIENTS_NAMED: usize = 3;
/// A sidecar reports a busy client every 10 s, and a slow producer may write no more often.
const SHOWS_UP_WITHIN: Duration = Duration::from_secs(12);
/// A sidecar that has not answered for this long may hold events that we lack.
const SILENT_AFTER: Duration = Duration::from_secs(2);

pub struct Measuring<'a> {
    settings: &'a Settings,
    pub recording: Arc<Mutex<Recording>>,
    /// The tracker only holds its sightings.
    witness: Option<(Witness, Arc<Tracker>)>,
}

impl<'a> Measuring<'a> {
    /// `topics` are those whose clients are waited for, or none for all.
    pub fn start(
        settings: &'a Settings,
        topics: Vec<Name>,
        witnessed: Option<(client::Settings, Vec<Pattern>)>,
    ) -> Result<Self> {
        let start_witness = |(client, topics)| {
            let (clock, wall) = Clock::start();
            let tracker = Arc::new(Tracker::new(track::Settings::default(), wall));
            let settings = witness::Settings { client, polling: Polling::Steady(MIN_INTERVAL), topics: Some(topics) };
            Witness::start(settings, Arc::clone(&tracker), clock).map(|witness| (witness, tracker))
        };
        Ok(Self {
            settings,
            recording: Recording::start(&settings.sidecars, topics)?,
            witness: witnessed.map(start_witness).transpose()?,
        })
    }

    /// Returns false if they were not calm within the timeout.
    pub async fn wait_until_calm(&self) -> bool {
        let (Settings { calm_for, timeout, tell, .. }, began) = (self.settings, Instant::now());
        let mut told = began;
        while began.elapsed() < *timeout + *calm_for {
            tokio::time::sleep(LOOK_EVERY).await;
            let recording = self.recording.lock();
            let (stalled, quiet) = (
                recording.stalled_clients(),
                recording.complete_until().duration_since(recording.last_trouble.max(began)),
            );
            if stalled.is_empty() && quiet >= *calm_for && (recording.saw_use || quiet >= SHOWS_UP_WITHIN) {
                return true;
            }
            if told.elapsed() >= PROGRESS_EVERY {
                let names: Vec<&str> = stalled.iter().take(CLIENTS_NAMED).map(|name| &**name).collect();
                let state = match stalled.len() {
                    0 if recording.complete_until().elapsed() >= SILENT_AFTER => "a proxy does not answer".to_owned(),
                    0 if !recording.saw_use => "no client has shown up yet".to_owned(),
                    0 => "no client is stalled".to_owned(),
                    count => format!("{} stalled: {}", counted(count, "client"), names.join(", ")),
                };
                tell(&format!("  after {}: {state}", span(began.elapsed().as_millis() as f64)));
                told = Instant::now();
            }
        }
        tell(&format!("The apps are not calm after {timeout:?}; going on."));
        false
    }

    /// `failure` is what went wrong so far, if anything did.
    pub fn finish(self, failure: Option<anyhow::Error>) -> Measured {
        let (mut recording, mut diagnosis) =
            (self.recording.lock(), Diagnosis::new(self.settings.thresholds.clone(), Filter::default()));
        if let Some((_, tracker)) = &self.witness {
            recording.add_witnessed(&Origin::of_new_run("drill"), tracker.take_events());
        }
        recording.replay(&mut diagnosis);
        diagnosis.advance(SystemTime::now().into());
        diagnosis.conclude();
        let silent =
            (recording.complete_until().elapsed() >= SILENT_AFTER).then(|| "a proxy stopped answering".to_owned());
        Measured { diagnosis, saw_clients: recording.saw_use, gap: recording.gap.take().or(silent), failure }
    }
}
