//! The findings that a sidecar had raised before a fleet found it. The fleet has none of their evidence, so each
//! stands until its sidecar clears it.

use super::findings::{Findings, Subject};
use crate::diagnose::pauses::tally::ClientKey;
use crate::diagnose::tables::HashMap;
use crate::event::{Finding, Origin, Timestamp};

/// Of each kind only a hundred can be raised at once.
const MAX_ADOPTED: usize = 10_000;

#[derive(Default)]
pub struct Adopted(HashMap<(Origin, u64), Finding>);

impl Adopted {
    pub fn adopt(&mut self, origin: &Origin, finding: &Finding) {
        if self.0.len() < MAX_ADOPTED && !finding.kind.is_benign() {
            self.0.insert((origin.clone(), finding.finding_id), finding.clone());
        }
    }

    pub fn cleared(&mut self, origin: &Origin, finding: &Finding) {
        self.0.remove(&(origin.clone(), finding.finding_id));
    }

    pub fn run_ended(&mut self, origin: &Origin) {
        self.0.retain(|(run, _), _| run != origin);
    }

    pub fn judge(&self, now: Timestamp, findings: &mut Findings) {
        for ((origin, _), finding) in &self.0 {
            let client = finding.client.as_ref().map(|name| ClientKey::new(&origin.instance, name));
            let subject =
                Subject { client, broker: finding.broker, topic: finding.topic.clone(), ..Subject::of(finding.kind) };
            if !findings.renew(&subject, now) {
                let evidence = format!("When {} was found, it said: {}", origin.instance, finding.evidence);
                findings.raise(subject, now, now, (evidence, finding.next_step.clone()));
            }
        }
    }
}
