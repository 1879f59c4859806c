//! A small cluster, a network and one app with its sidecar, in simulated time. Real frames go through the real
//! pipeline. It is written from Kafka's and TCP's behaviour, and shares no constant or logic with the diagnosis.
#![allow(dead_code, reason = "each target uses a part of it")]

mod answers;
mod app;
pub mod calibration;
mod cluster;
mod link;
mod network;
mod pod;
pub mod setup;
mod sidecar;
mod world;

use self::setup::Setup;
use self::world::World;
use crate::scoring::faults::Fault;
use crate::scoring::replay::Log;
use crate::scoring::score::{Score, View};
use crate::scoring::script::Stage;
use crate::scoring::truth::Truth;

/// The model has no coordinators.
pub fn faults() -> impl Iterator<Item = Fault> {
    Fault::ALL.iter().copied().filter(|fault| *fault != Fault::CoordinatorMove)
}

/// Draws a setup and one or two faults.
pub fn run(seed: u64) -> (Truth, Log) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (setup, all) = (Setup::drawn(&mut random), Vec::from_iter(faults()));
    let mut draw = || (*random.choice(&all).unwrap(), random.i32(1..=3), 0.5 + random.f64());
    let ((fault, broker, stretch), second) = (draw(), draw());
    let (mut second, mut world) = (Some(second).filter(|_| random.u8(..3) == 0), World::new(setup, seed));
    let play = |world: &mut World, (fault, broker, stretch): (Fault, i32, f64)| {
        world.inject(fault, broker, |world, millis| world.wait((millis as f64 * stretch) as u64));
    };
    world.inject(fault, broker, |world, millis| {
        let half = (millis as f64 * stretch / 2.0) as u64;
        world.wait(half);
        // These are of a broker's process, and those of the network or a quota, so one can fall within the other.
        let fits_within = |(inner, ..): &mut (Fault, i32, f64)| {
            matches!(inner, Fault::Crash | Fault::Hang | Fault::Restart | Fault::ShortPause)
                && matches!(fault, Fault::BlackHole | Fault::Firewall | Fault::PacketLoss | Fault::Quota)
        };
        second.take_if(fits_within).into_iter().for_each(|inner| play(world, inner));
        world.wait(half);
    });
    world.clear_up();
    if let Some(second) = second.filter(|_| fault != Fault::Replacement) {
        play(&mut world, second);
        world.clear_up();
    }
    world.finish()
}

pub fn score(seeds: impl Iterator<Item = u64>) -> Score {
    let mut score = Score::default();
    for seed in seeds {
        let ((truth, log), known) = (run(seed), score.mistakes.len());
        score.add(&truth, View::Alone, &[&truth.apps[0]], &[&log]);
        score.mistakes[known..].iter_mut().for_each(|(whose, _)| *whose = format!("seed {seed}"));
    }
    score
}
