//! The conditions that raise findings, and the findings that are raised.

pub mod adopted;
pub mod clients;
pub mod cluster;
pub mod faults;
pub mod findings;
mod offline;
mod rate;
mod streaks;
pub mod waits;
