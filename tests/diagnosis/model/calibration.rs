//! Holds the model to the lab: the same fault, the same timings, and a client with the same settings.

use super::setup::{Profile, Setup};
use super::world::World;
use crate::scoring::faults::Fault;
use crate::scoring::script::Stage;
use crate::scoring::truth::{COSTLY, Injected, Truth};

/// The lab's apps that the model has the settings of.
const APPS: [(&str, Profile); 2] = [("java", Profile::JAVA), ("librdkafka", Profile::LIBRDKAFKA)];

pub struct Comparison {
    pub fault: Fault,
    pub app: &'static str,
    /// The app's longest wait in the lab, in microseconds. One that is not costly counts as the least that is.
    pub real: i64,
    /// The same in each of the model's runs, in order.
    pub modelled: Vec<i64>,
}

impl Comparison {
    pub fn median(&self) -> i64 {
        self.modelled[self.modelled.len() / 2]
    }

    pub fn is_within_a_fifth(&self) -> bool {
        (self.median() - self.real).abs() * 5 <= self.real
    }
}

/// `lab` must be a run of the first shape.
pub fn compare(lab: &Truth, is_wanted: impl Fn(Fault) -> bool, runs: u64) -> Vec<Comparison> {
    let leads = lab.leads().filter(|lead| is_wanted(lead.fault) && super::faults().any(|fault| fault == lead.fault));
    let comparison = |(lead, (app, profile)): (&Injected, (&'static str, Profile))| {
        // What this fault is about happens to an app that starts in it.
        let name = if lead.fault == Fault::AppStartsInOutage && app == "librdkafka" { "latecomer" } else { app };
        let real = lab.apps.iter().find(|real| real.name == name)?.longest_wait(&lab.waits_begin(lead)).max(COSTLY);
        let mut modelled: Vec<i64> = (0..runs).map(|seed| longest_wait(lead.fault, profile.clone(), seed)).collect();
        modelled.sort_unstable();
        Some(Comparison { fault: lead.fault, app, real, modelled })
    };
    let mut all: Vec<Comparison> = leads.flat_map(|lead| APPS.map(|app| (lead, app))).filter_map(comparison).collect();
    all.sort_by_key(|comparison| comparison.fault);
    all
}

fn longest_wait(fault: Fault, profile: Profile, seed: u64) -> i64 {
    let mut world = World::new(Setup::of_the_lab(profile), seed);
    world.inject(fault, 1 + seed as i32 % 3, |world, millis| world.wait(millis));
    world.clear_up();
    let (truth, _) = world.finish();
    truth.apps[0].longest_wait(&truth.waits_begin(truth.leads().next().unwrap())).max(COSTLY)
}
