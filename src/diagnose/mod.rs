//! Events in, figures out.

mod distribution;
mod tally;

pub use tally::{ClientKey, Tally};

use crate::event::{Body, Event, Origin};

#[derive(Default)]
pub struct Diagnosis {
    pub tally: Tally,
}

impl Diagnosis {
    pub fn feed(&mut self, origin: &Origin, event: Event) {
        match &event.body {
            Body::Stall(stall) => self.tally.add_stall(&origin.instance, stall),
            Body::Errors(errors) => self.tally.add_errors(&origin.instance, errors),
            Body::Client(seen) => drop(self.tally.client(ClientKey::new(&origin.instance, &seen.client))),
            _ => {}
        }
    }
}
