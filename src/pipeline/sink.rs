//! Where a pipeline hands its events on.

use crate::event::{Event, Origin};
use crate::track::Time;

/// Events that a sink could not keep.
pub struct Loss {
    pub count: u64,
    pub reason: String,
}

pub trait Sink: Send {
    /// Returns what has been lost since the last call.
    fn write(&mut self, origin: &Origin, events: &[Event], now: Time) -> Option<Loss>;
}

impl Sink for Vec<Event> {
    fn write(&mut self, _: &Origin, events: &[Event], _: Time) -> Option<Loss> {
        self.extend_from_slice(events);
        None
    }
}

pub type Sinks<'a, 'b> = &'a mut [&'b mut dyn Sink];
