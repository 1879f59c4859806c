//! Injects a seeded schedule of faults into a real cluster, and scores the causes that are named.

mod injection;
pub mod recording;
pub mod score;
pub mod truth;
