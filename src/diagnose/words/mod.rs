//! Sentences about faults, incidents and charges, and what to do next.

mod faults;
pub mod next_steps;
pub mod phrases;
pub mod story;

pub use faults::{basis, evidence, next_step};

/// The evidence, and the next step.
pub type Wording = (String, String);
