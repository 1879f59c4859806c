//! The sightings that are waiting to be taken.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::event::{Sighting, Source};

#[derive(Default)]
pub struct Notes {
    pub sightings: Vec<Sighting>,
    unavailable: BTreeSet<Source>,
}

impl Notes {
    pub fn saw(&mut self, sighting: Sighting) {
        self.sightings.push(sighting);
    }

    /// It is said once, until it has worked again.
    pub fn unavailable(&mut self, source: Source, cause: impl FnOnce() -> String) {
        if self.unavailable.insert(source) {
            self.saw(Sighting::Unavailable { source, cause: Some(cause()) });
        }
    }

    pub fn available(&mut self, source: Source) {
        if self.unavailable.remove(&source) {
            self.saw(Sighting::Unavailable { source, cause: None });
        }
    }
}

pub fn millis(duration: Duration) -> u32 {
    duration.as_millis().try_into().unwrap_or(u32::MAX)
}
