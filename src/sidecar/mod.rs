//! Wires a way in, the tracker and the outputs into one running sidecar.

pub mod proxy;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;

use crate::diagnose::Thresholds;
use crate::event::Origin;
use crate::export::{AdminSettings, Destinations, EventLog, EventLogSettings, otlp};
use crate::pipeline::Pipeline;
use crate::relay;
use crate::track::{self, Tracker};

/// What does not depend on the way in.
#[derive(Debug, Clone)]
pub struct Settings {
    pub track: track::Settings,
    pub thresholds: Thresholds,
    pub admin: AdminSettings,
    pub events: Option<EventLogSettings>,
    pub collector: Option<otlp::Settings>,
    pub instance: String,
}

impl Settings {
    /// `wall` is what the wall clock reads when the tracker's time begins.
    pub fn pipeline(&self, wall: SystemTime) -> Pipeline {
        let tracker = Arc::new(Tracker::new(self.track.clone(), wall));
        Pipeline::new(tracker, Origin::of_new_run(&self.instance), self.thresholds.clone())
    }

    pub fn open_destinations(&self) -> Result<Destinations> {
        Ok(Destinations {
            log: self.events.as_ref().map(EventLog::open).transpose()?,
            traces: self.collector.clone().map(otlp::Traces::start).transpose()?,
        })
    }

    pub fn bind_admin(&self) -> Result<TcpListener> {
        relay::listen(self.admin.address, "--admin")
    }
}
