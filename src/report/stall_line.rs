//! A shortcut for the commonest and longest line. The general way reads a line twice and buffers its
//! flattened fields, which takes twice as long. Any line that this does not fit goes that way.

use serde::Deserialize;

use crate::event::{
    Blame, Bound, Cause, ClientName, Evidence, Outcome, Phases, Role, Stall, StallHead, Step, Timestamp,
};
use crate::wire::BrokerId;

#[derive(Deserialize)]
pub struct StallLine<'a> {
    pub v: u32,
    pub r#type: &'a str,
    pub time: Timestamp,
    pub instance: &'a str,
    pub run_id: &'a str,
    stall_id: u64,
    cluster_id: Option<&'a str>,
    start: Timestamp,
    client_id: &'a str,
    client_host: &'a str,
    producer_id: Option<i64>,
    role: Role,
    topic: &'a str,
    partition: i32,
    from_broker: Option<BrokerId>,
    from_address: Option<&'a str>,
    cause: Cause,
    error: Option<&'a str>,
    to_broker: Option<BrokerId>,
    outcome: Outcome,
    evidence: Evidence,
    bound: Bound,
    failed_attempts: u32,
    records_delayed: Option<u64>,
    duration_ms: f64,
    baseline_ms: Option<f64>,
    overhead_ms: Option<f64>,
    phases_ms: Phases,
    blame_ms: Blame,
    steps: Vec<Step>,
}

impl StallLine<'_> {
    pub fn into_stall(self) -> Box<Stall> {
        let head = StallHead {
            stall_id: self.stall_id,
            cluster_id: self.cluster_id.map(Into::into),
            start: self.start,
            client: ClientName { client_id: self.client_id.into(), client_host: self.client_host.into() },
            producer_id: self.producer_id,
            role: self.role,
            topic: self.topic.into(),
            partition: self.partition,
            from_broker: self.from_broker,
            from_address: self.from_address.map(Into::into),
            cause: self.cause,
            error: self.error.map(Into::into),
        };
        Box::new(Stall {
            head,
            to_broker: self.to_broker,
            outcome: self.outcome,
            evidence: self.evidence,
            bound: self.bound,
            failed_attempts: self.failed_attempts,
            records_delayed: self.records_delayed,
            duration_ms: self.duration_ms,
            baseline_ms: self.baseline_ms,
            overhead_ms: self.overhead_ms,
            phases_ms: self.phases_ms,
            blame_ms: self.blame_ms,
            steps: self.steps,
        })
    }
}
