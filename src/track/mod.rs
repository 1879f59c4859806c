//! Turns the facts of frames into counters, a view of the cluster, and stalls.
//!
//! Time is an argument everywhere. A [`Connection`] takes each connection's bytes,
//! [`Tracker::tick`] drives what depends on time passing, and results leave through
//! [`Tracker::take_events`] and the snapshots.
//!
//! Locks are taken in this order: one client, the cluster view, then the topic table or the
//! outbox. An undisturbed request or response takes only its client's lock, once.

mod baseline;
mod blind;
mod budget;
mod client;
mod cluster;
mod connection;
mod encrypted;
mod exchanges;
mod line;
mod matching;
mod naming;
mod outbox;
mod partition_use;
mod resource;
mod settings;
mod shared;
mod snapshot;
mod stall;
mod time;
mod topics;
mod tracker;
mod unread;
mod wall_clock;

#[cfg(test)]
mod tests;

pub use client::{Tcp, Traffic, Turn};
pub use cluster::EndpointId;
pub use connection::{Connection, METADATA_TURN_BYTES, Read};
pub use encrypted::Encrypted;
pub use exchanges::BEAT_EVERY;
pub use naming::{IdFolding, Pattern, TopicFilter};
pub use settings::Settings;
pub use snapshot::{BrokerSnapshot, ClientSnapshot, ClusterSnapshot, RoleSnapshot};
pub use stall::Closer;
pub use time::Time;
pub use tracker::Tracker;
