//! Text, JSON and HTML for people, and reading event logs back.

mod exit_summary;
mod gates;
mod html;
mod log_line;
mod log_reader;
mod pauses;
mod replay;
mod screen;
mod table;

pub use exit_summary::exit_summary;
pub use gates::Gates;
pub use html::{content_security_policy, page};
pub use log_line::parse_line;
#[cfg(any(test, feature = "fuzzing"))]
pub use log_reader::LogReader;
pub use pauses::pauses_by_client;
pub use replay::replay;
pub use screen::{Screen, wrapped};
#[cfg(feature = "demo")]
pub use table::table;
