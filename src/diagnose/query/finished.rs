//! Pauses and faults, each handed over once, when what is said of it can no longer change.

use crate::diagnose::Diagnosis;
use crate::diagnose::faults::common;
use crate::diagnose::pauses::pause::Pause;
use crate::diagnose::pauses::tally::ClientKey;
use crate::diagnose::tables::HashMap;
use crate::diagnose::view::{FaultView, PauseView};
use crate::event::{ClientName, Name, ResourceKind, Role, Stall, StallHead, Timestamp};

pub struct FinishedPause {
    pub view: PauseView,
    /// Each of these is set if all its stalls have the same one.
    pub topic: Option<Name>,
    pub partition: Option<i32>,
    pub group: Option<Name>,
    pub error: Option<Name>,
}

pub struct Finished {
    pub pauses: Vec<FinishedPause>,
    /// How many pauses and charges came faster than they were taken.
    pub overflow: usize,
    /// One has no end if the run ended first.
    pub faults: Vec<FaultView>,
    pub now: Timestamp,
}

impl Diagnosis {
    /// Pauses are kept for this from its first call on. They are those that the metrics count, at the same moment.
    pub fn take_finished(&mut self) -> Finished {
        self.tally.pauses.newly_counted.get_or_insert_default();
        self.count_pauses();
        let counted = self.tally.pauses.newly_counted.replace(Default::default()).unwrap_or_default();
        let (query, stalls) = (self.view(&self.scope, 0), self.stalls_around(&counted.pauses));
        let finish = |(whose @ (client, role), pause): &((ClientKey, Role), Pause)| {
            let its_clients = stalls.get(&(&client.name, *role)).into_iter().flatten();
            let within = its_clients.filter(|stall| pause.span.contains(&stall.nanos().start));
            // If the history has lost some of its stalls, the others do not speak for them.
            let heads = Vec::from_iter(within.map(|stall| &stall.head));
            let heads = if heads.len() as u64 >= pause.stalls { &heads[..] } else { &[] };
            let named = |head: &StallHead, kind| head.name.clone().filter(|_| head.resource == Some(kind));
            FinishedPause {
                view: query.pause(whose, pause, None),
                topic: shared(heads, |head| head.topic.clone().or_else(|| named(head, ResourceKind::Topic))),
                partition: shared(heads, StallHead::place).map(|(_, partition)| partition),
                group: shared(heads, |head| named(head, ResourceKind::Group)),
                error: shared(heads, |head| head.error.clone()),
            }
        };
        let cut_short = self.faults.recent.iter().filter(|_| !self.is_live());
        let faults = self.faults.newly_final().chain(cut_short.map(|recent| &recent.fault));
        // Those of earlier runs were theirs to hand over.
        let faults = faults.filter(|fault| self.recalled_until.is_none_or(|until| fault.span.end > until.0));
        let finished = Finished {
            pauses: counted.pauses.iter().map(finish).collect(),
            overflow: counted.overflow,
            faults: faults.map(|fault| query.fault(fault)).collect(),
            now: self.now,
        };
        self.faults.unreported = 0;
        finished
    }

    fn stalls_around(&self, pauses: &[((ClientKey, Role), Pause)]) -> HashMap<(&ClientName, Role), Vec<&Stall>> {
        let since = pauses.iter().map(|(_, pause)| pause.span.start).min().unwrap_or(i64::MAX);
        let mut stalls = HashMap::<_, Vec<_>>::default();
        for recorded in self.history.stalls.iter().rev().take_while(|recorded| recorded.arrived.nanos() >= since) {
            stalls.entry((&recorded.stall.head.client, recorded.stall.head.role)).or_default().push(&recorded.stall);
        }
        stalls
    }
}

fn shared<T: PartialEq>(heads: &[&StallHead], of: impl Fn(&StallHead) -> Option<T>) -> Option<T> {
    common(heads.iter().copied().map(of)).flatten()
}
