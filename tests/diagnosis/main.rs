//! The instruments that judge the diagnosis: the scorer, the model, and saved runs of the lab. `docs/figures.md` describes them.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod model;
mod scoring;
#[path = "../support/mod.rs"]
mod support;

mod judging;
mod runs;
