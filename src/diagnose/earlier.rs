//! Takes in the log of the runs before this one, so that their pauses and faults are still shown.

use crate::diagnose::{ClientKey, Diagnosis};
use crate::event::{Body, Event, Origin};

impl Diagnosis {
    /// For an event from before the part of the log that is read. It tells who is who, and no more.
    pub fn learn_from(&mut self, origin: &Origin, event: &Event) {
        let time = event.time;
        match if let Body::Recap(body) = &event.body { body } else { &event.body } {
            Body::RunStarted(run) => {
                self.history.heard_from(origin, time, true);
                self.history.run_started(origin, run.clone(), time);
            }
            Body::Broker(change) => self.cluster.broker(change, time),
            Body::Partitions(listed) => {
                self.cluster.identified(listed.cluster_id.as_ref());
                for state in &listed.partitions {
                    self.cluster.partition(origin, &listed.topic, state, time);
                    self.cluster.forget_leaders_of(&listed.topic, state.partition);
                }
            }
            Body::TopicsForgotten(forgotten) => self.cluster.forget(&forgotten.topics),
            Body::Client(seen) => {
                self.client_checks.introduce(ClientKey::new(&origin.instance, &seen.client), *seen.clone())
            }
            _ => {}
        }
    }

    /// Those runs have counted their own events in their metrics, and have written their own findings.
    pub fn close_earlier_runs(&mut self) {
        Vec::from_iter(self.history.runs.keys().cloned()).iter().for_each(|origin| self.run_ended(origin));
        self.judge(true);
        self.tally.pauses.count(|_| i64::MAX);
        self.tally.pauses.counters.clear();
        self.faults.counts.clear();
        self.findings.count_afresh();
        // No client may ever ask about them again, and then they would seem under-replicated for ever.
        self.cluster.forget_replicas();
        self.recalled_until = Some(self.last);
    }

    /// Whether every client that it knows of is from an earlier run.
    pub(super) fn awaits_first_client(&self) -> bool {
        self.recalled_until.is_some_and(|until| self.last_client <= until)
    }
}
