//! Text, Markdown, JSON and HTML for people, and reading event logs and captures back.

mod captures;
pub mod compare;
mod document;
mod exit_summary;
mod gates;
mod html;
pub mod input;
mod log_line;
mod log_reader;
mod log_writer;
mod pauses;
mod progress;
mod replay;
mod screen;
mod survey;
mod table;
mod tables;

pub use captures::{Logs, Sniffing};
pub use document::{Block, Table, as_html, as_markdown, as_text, wrapped};
pub use exit_summary::exit_summary;
pub use gates::Gates;
pub use html::{content_security_policy, page};
pub use log_line::parse_line;
#[cfg(any(test, feature = "fuzzing"))]
pub use log_reader::LogReader;
pub use log_reader::MAX_LINE_BYTES;
pub use log_writer::LogWriter;
pub use pauses::pauses_by_client;
pub use replay::{Merging, replay};
pub use screen::{Grouping, Screen};
#[cfg(feature = "demo")]
pub use table::table_of;
