//! The view of pauses: those that are over, joined with the stalls and waits that are still open.

use foldhash::HashMap;

use super::{Query, most, page};
use crate::diagnose::ClientKey;
use crate::diagnose::history::unfinished;
use crate::diagnose::view::{Page, PauseView};
use crate::event::{OpenState, Pause, Pauses, Role, Timestamp};

impl Query<'_> {
    /// Open ones first, then the longest.
    pub fn pauses(&self) -> Page<PauseView> {
        let (log, mut open) = (&self.tally.pauses, HashMap::<(ClientKey, Role), (Pauses, OpenState)>::default());
        for (origin, entry) in self.open() {
            let (opened, stall) = (&entry.opened, unfinished(&entry.opened, self.diagnosis.now));
            let key = (ClientKey::new(&origin.instance, &opened.head.client), opened.head.role);
            let (pauses, state) = open
                .entry(key)
                .or_insert_with_key(|key| (log.by_client.get(key).cloned().unwrap_or_default(), opened.state));
            pauses.add(Pause::of(stall.nanos(), &stall));
            *state = opened.state.max(*state);
        }
        let over =
            log.by_client.iter().filter(|(key, _)| !open.contains_key(key)).map(|(key, pauses)| (key, pauses, None));
        let clients = over.chain(open.iter().map(|(key, (pauses, state))| (key, pauses, Some(*state))));
        let mut all: Vec<_> = clients
            .flat_map(|(key, pauses, state)| {
                (1..)
                    .zip(&pauses.0)
                    .map(move |(number, pause)| (key, pause, state.filter(|_| number == pauses.0.len())))
            })
            .collect();
        all.sort_by_key(|(key, pause, state)| (state.is_none(), most(pause.millis()), pause.span.start, *key));
        let listed = page(all, self.limit, |((key, role), pause, state)| {
            let [start, end] = [pause.span.start, pause.span.end].map(|nanos| Timestamp(nanos / 1_000_000));
            PauseView {
                key: key.clone(),
                role: *role,
                start,
                end: state.is_none().then_some(end),
                duration_ms: pause.millis(),
                outcome: pause.outcome,
                state,
                stalls: pause.stalls,
                records_delayed: pause.records_delayed,
                records_unacknowledged: pause.records_unacknowledged,
                charges: pause.charges(),
            }
        });
        Page { total: listed.total + log.forgotten, ..listed }
    }
}
