//! A Kafka sidecar proxy that shows which client stalled when a leader moved, for how long, and
//! whose fault it was.
//!
//! The product is the `leaderlens` command. Its flags, metrics, routes and JSON are the stable
//! interface; this library offers only [`main`].

mod capture;
mod cli;
mod client;
mod cluster;
#[cfg(feature = "demo")]
mod demo;
mod diagnose;
mod dial;
mod drill;
mod event;
mod export;
mod fleet;
mod memory;
mod pipeline;
#[cfg(target_os = "linux")]
mod rehearse;
mod relay;
mod report;
mod security;
mod sidecar;
#[cfg(test)]
mod sim;
mod sniffer;
#[cfg(target_os = "linux")]
mod sockets;
mod stats;
mod system;
mod text;
mod track;
mod wire;
mod witness;

/// For this package's own fuzz targets. It may change in any release.
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;

#[cfg(test)]
#[path = "../tests/support/mod.rs"]
mod support;
#[cfg(test)]
use support::frames;

pub use cli::main;

/// For this package's own benchmarks, and its model of a cluster. It may change in any release.
#[doc(hidden)]
pub mod internals {
    pub use crate::diagnose::{Diagnosis, Filter, Thresholds};
    pub use crate::event::{Event, Line, Origin, Run, Timestamp};
    pub use crate::pipeline::Pipeline;
    pub use crate::report::parse_line;
    pub use crate::stats::Resolution;
    pub use crate::track::{Connection, EndpointId, METADATA_TURN_BYTES, Read, Settings, Tcp, Time, Tracker, Turn};
    pub use crate::wire::{Api, HostPort, Progress, RequestScanner, ResponseScanner};
}
