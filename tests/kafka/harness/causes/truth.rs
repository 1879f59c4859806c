//! What was really done, saved beside each event log. Times are microseconds since the epoch.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::harness::controller_log::Election;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Injected {
    /// As the report names it.
    pub kind: String,
    /// `None` for one that is done to no broker, or to all.
    pub broker: Option<i32>,
    /// Until it was undone. Clients may feel it for longer.
    pub span: Range<i64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Truth {
    pub injected: Vec<Injected>,
    /// While nothing had been done yet.
    pub calm: Range<i64>,
    /// While a client that goes round the proxy, and retries at once, could not write to some partition.
    pub unserved: Vec<Range<i64>>,
    /// Each pause of over half a second, by the apps' own timers.
    pub felt: Vec<Range<i64>>,
    /// Of the topic that every cast writes to.
    pub elections: Vec<Election>,
}
