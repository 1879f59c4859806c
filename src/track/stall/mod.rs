//! A stall is one client unable to make progress on one resource, from its first sign to its end.

mod effects;
mod facts;
mod held;
mod history;
mod hole;
mod inference;
mod input;
mod machine;
mod record;
mod report;
mod state;
mod table;

pub use facts::{Facts, Key};
pub use history::{Failure, Phase};
pub use hole::Hole;
pub use inference::{LONGEST_RECORD_LIFE, STARTING};
pub use input::{Attempt, Closer, Disruption, Ended, Input, Output, Refusal, Standstill, Success, Traffic, Unread};
pub use record::Sent;
pub use report::Report;
pub use state::State;
pub use table::{StallId, StallTable};
