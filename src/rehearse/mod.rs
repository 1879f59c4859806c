//! Acts out faults for one app, between it and a real cluster that notices nothing.

mod app;
mod broker;
mod costs;
mod door;
mod frames;
mod ledger;
mod scene;
mod script;
mod session;
mod stage;
mod table;

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
pub use scene::Fault;
pub use table::Costs;

use self::app::App;
use self::scene::StandIn;
use self::script::Script;
use self::stage::Stage;
use crate::client::{self, Dialer};
use crate::diagnose::Thresholds;
use crate::event::{Body, Event, Origin, RecordsAtRisk, Run};
use crate::pipeline::{Loss, Pipeline, Sink};
use crate::system::clock::Clock;
use crate::system::interrupts::Interrupts;
use crate::track::{self, Time, Tracker};

const TICK_EVERY: Duration = Duration::from_millis(100);

pub struct Settings {
    pub cluster: client::Settings,
    pub listen: SocketAddr,
    pub advertise: Option<String>,
    pub faults: Vec<Fault>,
    pub command: Vec<OsString>,
    pub calm_for: Duration,
    pub timeout: Duration,
    pub thresholds: Thresholds,
    pub tell: fn(&str),
}

pub struct Rehearsed {
    /// Of the faults that were played to their end.
    pub costs: Costs,
    pub pipeline: Pipeline,
    pub failure: Option<anyhow::Error>,
}

#[derive(Default)]
struct Risks(Vec<RecordsAtRisk>);

impl Sink for Risks {
    fn write(&mut self, _: &Origin, events: &[Event], _: Time) -> Option<Loss> {
        self.0.extend(
            events.iter().filter_map(|event| {
                if let Body::RecordsAtRisk(it) = &event.body { Some((**it).clone()) } else { None }
            }),
        );
        None
    }
}

/// It needs a `LocalSet`.
pub async fn run(settings: &Settings) -> Result<Rehearsed> {
    let ((clock, wall), mut interrupts) = (Clock::start(), Interrupts::catch("the rehearsal")?);
    let tracker = Arc::new(Tracker::new(track::Settings::default(), wall));
    let pipeline = Pipeline::new(Arc::clone(&tracker), Origin::of_new_run("rehearsal"), settings.thresholds.clone());
    // The app logs in by itself, through the stand-ins.
    let dialer = Dialer::new(client::Settings { command_config: None, ..settings.cluster.clone() }, "leaderlens")?;
    let stage = Stage::new(dialer, tracker, clock, settings.listen, settings.advertise.clone());
    interrupts.unless_interrupted(broker::reach(&stage, StandIn::BOOTSTRAP)).await??;
    door::open(&stage, StandIn::BOOTSTRAP)?;
    let ip = Some(settings.listen.ip()).filter(|ip| !ip.is_unspecified()).unwrap_or(Ipv4Addr::LOCALHOST.into());
    let bootstrap = SocketAddr::new(ip, settings.listen.port()).to_string();
    (settings.tell)(&format!("Listening for the app on {bootstrap}."));
    let mut app =
        settings.command.split_first().map(|(program, rest)| App::start(program, rest, &bootstrap)).transpose()?;

    let (mut acts, mut risks, run) = (Vec::new(), Risks::default(), Run::of_this_release(Vec::new()));
    pipeline.start(run.clone(), clock.now(), &mut []);
    let played = async {
        let ticking = async {
            loop {
                tokio::time::sleep(TICK_EVERY).await;
                pipeline.tick(clock.now(), SystemTime::now(), &mut [&mut risks]);
                if let Some(failure) = stage.failure.take() {
                    break failure;
                }
            }
        };
        let app_ended =
            async { if let Some(app) = &mut app { app.ended().await } else { std::future::pending().await } };
        let script = Script { stage: &stage, settings };
        tokio::select! {
            played = script.play(&mut acts) => played,
            failure = ticking => Err(failure),
            failure = app_ended => Err(failure),
        }
    };
    let failure = interrupts.unless_interrupted(played).await.flatten().err();
    pipeline.finish(run, clock.now(), &mut [&mut risks]);
    let rehearsal = costs::of(&acts, &pipeline.diagnosis.lock(), &stage.ledger.borrow(), &risks.0);
    if let Some(app) = &mut app {
        stage.set_state(scene::State::Up);
        let _killed_at_once = interrupts.unless_interrupted_twice(app.stop()).await;
    }
    Ok(Rehearsed { costs: Costs { rehearsal }, pipeline, failure })
}
