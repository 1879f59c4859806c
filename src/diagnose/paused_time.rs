//! Counters of paused time by client, role and reason. A moment is counted once its charge is final.

use std::collections::BTreeMap;

use crate::diagnose::CHARGE_AFTER;
use crate::diagnose::Diagnosis;
use crate::diagnose::faults::FaultKind;
use crate::diagnose::pauses::tally::ClientKey;
use crate::diagnose::tables::HashMap;
use crate::event::{ClientName, Reason, Role};
use crate::wire::BrokerId;

#[derive(Default, Clone)]
pub struct PausedTime {
    pub nanos: BTreeMap<Reason, i64>,
    counted_until: i64,
}

pub type PausedTimes = HashMap<(ClientKey, Role), PausedTime>;

impl Diagnosis {
    /// Brings the counters up to date, and forgets those of clients that are not `live`.
    pub fn paused_times(&mut self, live: impl Fn(&ClientName) -> bool) -> &PausedTimes {
        let mut unsettled: HashMap<(&ClientName, Role), i64> = HashMap::default();
        for head in self
            .history
            .open()
            .map(|(_, open)| &open.opened.head)
            .chain(self.history.uncharged().map(|recorded| &recorded.stall.head))
        {
            unsettled
                .entry((&head.client, head.role))
                .and_modify(|since| *since = head.start.nanos().min(*since))
                .or_insert(head.start.nanos());
        }
        self.paused_times.retain(|(client, _), _| live(&client.name));
        for (key, pauses) in self.tally.pauses.by_client.iter().filter(|((client, _), _)| live(&client.name)) {
            let settled = (self.now - CHARGE_AFTER)
                .nanos()
                .min(unsettled.get(&(&key.0.name, key.1)).copied().unwrap_or(i64::MAX));
            let time = self.paused_times.entry(key.clone()).or_default();
            let (from, uncounted) =
                (time.counted_until, pauses.0.iter().rev().take_while(|pause| pause.span.end > time.counted_until));
            for slice in uncounted
                .flat_map(|pause| pause.slices.iter())
                .filter(|slice| slice.end > from && slice.start < settled)
            {
                *time.nanos.entry(slice.why.reason).or_default() +=
                    (slice.end.min(settled) - slice.start.max(from)).max(0);
            }
            time.counted_until = from.max(settled);
        }
        &self.paused_times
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
