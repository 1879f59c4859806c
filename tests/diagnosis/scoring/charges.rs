//! Holds the charges of a pause against who could have shortened it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::claims::micros;
use super::faults::{Fault, Side};
use super::truth::{App, Injected, SECOND, Truth, Usage};
use crate::support::spans::Spans;

/// The probe writes five times a second, and has a retry of its own to make.
const PROBE_ERROR: i64 = SECOND / 2;
/// Less than this of one pause is not held against it, as the truth is no sharper.
const TOLERATED_S: f64 = 1.0;
/// After a path is mended, TCP sends again only when its timer is due, which has doubled each time.
fn until_tcp_notices(cut: &Injected) -> std::ops::Range<i64> {
    cut.around(SECOND, cut.span.end - cut.span.start + SECOND)
}

pub struct Parties<'a> {
    truth: &'a Truth,
    surely_unserved: Spans,
    maybe_unserved: Spans,
    cut: Spans,
    maybe_cut: Spans,
}

impl<'a> Parties<'a> {
    pub fn of(truth: &'a Truth) -> Self {
        let widened = |by: i64| truth.unserved.0.iter().map(|span| span.start - by..span.end + by).collect();
        let is_cut = |injected: &Injected| injected.fault.nature().side == Side::Network;
        Self {
            truth,
            surely_unserved: widened(-PROBE_ERROR),
            maybe_unserved: widened(PROBE_ERROR),
            // In the others, a client that dialled again would get through.
            cut: truth.while_any(|injected| matches!(injected.fault, Fault::Firewall | Fault::Resets), -PROBE_ERROR, 0),
            maybe_cut: truth.injected.iter().filter(|injected| is_cut(injected)).map(until_tcp_notices).collect(),
        }
    }

    /// Each wrong statement, in words.
    pub fn check(&self, pause: &Value, app: &App) -> Vec<String> {
        let (mut start, mut wrong) = (micros(&pause["start"]), BTreeMap::<String, f64>::new());
        for charge in pause["charges"].as_array().unwrap() {
            let end = start + (charge["ms"].as_f64().unwrap() * 1000.0) as i64;
            let slice = Spans::from_iter(std::iter::once(start..end));
            let (party, reason) = (charge["party"].as_str().unwrap(), charge["reason"].as_str().unwrap());
            let broker = charge["broker"].as_i64().map(|id| id as i32);
            *wrong.entry(format!("charge to {party}")).or_default() +=
                self.wrong_party(&slice, party, reason, broker, app).seconds();
            if let (Some(broker), "leader_down" | "follower_down" | "slow_answer" | "refused") = (broker, reason) {
                let accused = |injected: &Injected| {
                    injected.broker == Some(broker) && injected.fault.nature().side == Side::Cluster
                };
                let innocent = slice.without(&self.truth.while_any(accused, SECOND, 15 * SECOND));
                *wrong.entry(format!("charge {reason} to broker {broker}")).or_default() += innocent.seconds();
            }
            start = end;
        }
        wrong.into_iter().filter(|(_, seconds)| *seconds > TOLERATED_S).map(|(words, _)| words).collect()
    }

    fn wrong_party(&self, slice: &Spans, party: &str, reason: &str, broker: Option<i32>, app: &App) -> Spans {
        let truth = self.truth;
        match (party, reason) {
            // The probe has no quota and no coordinator.
            ("cluster", "throttled") => {
                slice.without(&truth.while_any(|done| done.fault == Fault::Quota, SECOND, 30 * SECOND))
            }
            ("cluster", "coordinator") => {
                slice.without(&truth.while_any(|done| done.fault.nature().side == Side::Cluster, SECOND, 15 * SECOND))
            }
            ("cluster", _) => {
                // Nor does it stay with a broker that has been replaced, and still takes requests.
                let misleads = |done: &Injected| {
                    done.fault == Fault::Isolation && done.broker == broker && reason != "leader_down"
                };
                slice.without(&self.maybe_unserved).without(&truth.while_any(misleads, 0, SECOND))
            }
            // Only an app that needs every partition is sure to have needed the one that was out of reach.
            ("client", _) if app.usage == Usage::Steady => {
                slice.within(&self.surely_unserved.0.iter().chain(&self.cut.0).cloned().collect())
            }
            ("network", _) => slice.without(&self.maybe_cut),
            ("proxy", _) => {
                slice.without(&truth.while_any(|done| done.fault.nature().side == Side::Pod, SECOND, SECOND))
            }
            _ => Spans::default(),
        }
    }
}
