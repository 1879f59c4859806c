//! Packets in, ordered byte streams with their times out. Nothing here knows Kafka or reads a clock.

mod census;
mod connections;
mod file;
mod flow;
mod segment;
mod sender_clock;
mod stream;

#[cfg(test)]
mod tests;

pub use census::Census;
pub use connections::Connections;
pub use file::{Ending, Packet, is_capture, read_files, read_packets};
pub use flow::{Delivery, End, Loss, Observer};
#[cfg(any(test, feature = "fuzzing"))]
pub use segment::Control;
pub use segment::{Mark, Other, Segment, decode};
