//! Sentences about faults, incidents and charges, and what to do next.

mod faults;
pub mod next_steps;
pub mod phrases;
pub mod story;

pub use faults::{basis, cause, evidence, facts, next_step, step_to_take};

/// The evidence, and the next step.
pub type Wording = (String, String);
