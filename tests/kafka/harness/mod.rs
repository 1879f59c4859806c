//! Real Apache Kafka on loopback, and real clients to drive it.
#![allow(dead_code, clippy::unwrap_used, reason = "each target uses a part of it, and fails by panicking")]

pub mod advice;
pub mod cluster;
pub mod driver;
pub mod faults;
pub mod image;
pub mod kdc;
pub mod kubernetes;
pub mod ledger;
pub mod namespace;
pub mod node;
pub mod operator;
pub mod pauses;
pub mod soak;
pub mod tcpdump;
pub mod tools;
pub mod undisturbed;
pub mod wide;
