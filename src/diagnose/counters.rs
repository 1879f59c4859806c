//! The diagnosis's counters, for the metrics.

use std::collections::BTreeMap;

use crate::diagnose::faults::FaultKind;
use crate::diagnose::pauses::counters::PauseCounters;
use crate::diagnose::tables::HashMap;
use crate::diagnose::{CHARGE_AFTER, Diagnosis};
use crate::event::{ClientName, Role, StallHead};
use crate::wire::BrokerId;

pub type PausedTimes = BTreeMap<(ClientName, Role), PauseCounters>;

/// For each client and role, in nanoseconds.
pub(super) fn earliest_starts<'a>(heads: impl Iterator<Item = &'a StallHead>) -> HashMap<(&'a ClientName, Role), i64> {
    let mut starts = HashMap::default();
    for head in heads {
        let earliest = starts.entry((&head.client, head.role)).or_insert(i64::MAX);
        *earliest = head.start.nanos().min(*earliest);
    }
    starts
}

impl Diagnosis {
    /// Counts the pauses, and the parts of pauses, whose charges can no longer change.
    pub(super) fn count_pauses(&mut self) {
        let open = self.history.open().map(|(_, open)| &open.opened.head);
        let unsettled = earliest_starts(open.chain(self.history.uncharged().map(|recorded| &recorded.stall.head)));
        let charged_until = if self.is_live() { (self.now - CHARGE_AFTER).nanos() } else { i64::MAX };
        self.tally.pauses.count(|(client, role)| {
            unsettled.get(&(&client.name, *role)).map_or(charged_until, |since| charged_until.min(*since))
        });
    }

    /// Brings the counters up to date, and forgets those of clients that are not `live`.
    pub fn paused_times(&mut self, live: impl Fn(&ClientName) -> bool) -> PausedTimes {
        self.count_pauses();
        let pauses = &mut self.tally.pauses;
        pauses.counters.retain(|(client, _), _| live(&client.name));
        pauses
            .counters
            .iter()
            .map(|((client, role), counters)| ((client.name.clone(), *role), counters.clone()))
            .collect()
    }

    /// By kind and broker: how many there have been, and how many last now.
    pub fn fault_counts(&self) -> Vec<(FaultKind, Option<BrokerId>, u64, usize)> {
        let mut counts = BTreeMap::from_iter(self.faults.counts.iter().map(|(key, count)| (*key, (*count, 0))));
        for fault in self.faults.recent.iter().map(|recent| &recent.fault).filter(|fault| fault.span.is_open()) {
            counts.entry((fault.kind(), fault.broker())).or_default().1 += 1;
        }
        counts.into_iter().map(|((kind, broker), (ever, now))| (kind, broker, ever, now)).collect()
    }
}
