//! Text, JSON and HTML for people.

mod exit_summary;
mod table;

pub use exit_summary::exit_summary;
pub use table::table;
