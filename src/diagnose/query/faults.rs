//! The view of faults, with what each has cost.

use std::cmp::Reverse;

use super::{MAX_INNER, Query, page};
use crate::diagnose::faults::{Fault, FaultKind};
use crate::diagnose::tables::HashMap;
use crate::diagnose::view::{AppCost, FaultView, Page};
use crate::diagnose::words::{self, story::ids};
use crate::event::{Slice, Timestamp};
use crate::text::generated_ids::app_of;
use crate::text::span;

/// A broker that goes this soon after another has come back is the next in turn.
const IN_TURN_WITHIN_MS: i64 = 30 * 60 * 1000;

/// In nanoseconds.
#[derive(Default)]
pub struct Cost {
    pub all: i64,
    pub worst_client: i64,
    /// That of each app's worst client, the most first.
    apps: Vec<(String, i64)>,
}

static NO_COST: Cost = Cost { all: 0, worst_client: 0, apps: Vec::new() };

impl Query<'_> {
    /// Those that last first, then the newest.
    pub fn faults(&self) -> Page<FaultView> {
        let mut faults: Vec<&Fault> = self.all_faults().collect();
        faults.sort_by_key(|fault| (!fault.span.is_open(), Reverse(fault.span.start), fault.id));
        let listed = page(faults, self.limit, |fault| self.fault(fault));
        Page {
            total: listed.total + if self.filter.since.is_none() { self.diagnosis.faults.forgotten } else { 0 },
            ..listed
        }
    }

    /// A filter by client or by topic keeps the faults that cost it something.
    pub(super) fn all_faults(&self) -> impl Iterator<Item = &Fault> {
        let is_for_all = self.filter.client.is_none() && self.filter.topic.is_none();
        self.faults_in_window().filter(move |fault| is_for_all || self.cost(fault).all > 0)
    }

    pub(super) fn fault_of(&self, slice: &Slice) -> Option<u64> {
        slice.why.fault_id.map(|id| self.diagnosis.faults.current_id(id))
    }

    pub(super) fn cost(&self, fault: &Fault) -> &Cost {
        let costs = self.costs.get_or_init(|| {
            let (mut costs, mut by_client) = (HashMap::<u64, Cost>::default(), HashMap::<_, i64>::default());
            for (client, pause, _) in self.each_pause() {
                for (id, slice) in pause.slices.iter().filter_map(|slice| Some((self.fault_of(slice)?, slice))) {
                    let own = by_client.entry((id, client)).or_default();
                    *own = own.saturating_add(slice.end - slice.start);
                }
            }
            let mut shares = Vec::from_iter(by_client);
            shares.sort_unstable_by_key(|(whose, nanos)| (Reverse(*nanos), *whose));
            for ((id, (client, _)), nanos) in shares {
                let (cost, app) = (costs.entry(id).or_default(), app_of(&client.name.client_id));
                (cost.all, cost.worst_client) = (cost.all.saturating_add(nanos), cost.worst_client.max(nanos));
                if cost.apps.len() < MAX_INNER && cost.apps.iter().all(|(listed, _)| *listed != app) {
                    cost.apps.push((app, nanos));
                }
            }
            costs
        });
        costs.get(&fault.id).unwrap_or(&NO_COST)
    }

    pub(super) fn fault(&self, fault: &Fault) -> FaultView {
        let (cost, millis, turns) =
            (self.cost(fault), |nanos: i64| (nanos / 1000) as f64 / 1000.0, self.restarts_in_turn_with(fault));
        let mut evidence = words::evidence(fault, self.at());
        if turns.len() > 1 {
            let brokers: Vec<_> = turns.iter().filter_map(|turn| turn.broker()).collect();
            let costs: Vec<_> = turns.iter().map(|turn| span(millis(self.cost(turn).worst_client))).collect();
            evidence += &format!(
                " It is one rolling restart of brokers {}, whose turns cost a client up to {}.",
                ids(&brokers),
                costs.join(", ")
            );
        }
        FaultView {
            fault_id: fault.id,
            kind: fault.kind(),
            broker: fault.broker(),
            candidates: fault.candidates.clone(),
            basis: words::basis(fault),
            start: Timestamp(fault.span.start),
            end: (!fault.span.is_open()).then_some(Timestamp(fault.span.end)),
            incident_id: fault.incident,
            error: fault.error.map(|error| error.to_string().into()),
            cause: words::cause(fault),
            evidence,
            next_step: words::next_step(fault),
            cost_ms: millis(cost.all),
            worst_client_ms: millis(cost.worst_client),
            apps: cost
                .apps
                .iter()
                .map(|(app, nanos)| AppCost { app: app.clone(), paused_ms: millis(*nanos) })
                .collect(),
            rolling_restart: turns.first().filter(|_| turns.len() > 1).map(|first| first.id),
        }
    }

    /// Each broker once, and each soon after the one before. An idle client learns of a return late,
    /// so going one after another is all that is asked.
    fn restarts_in_turn_with(&self, fault: &Fault) -> Vec<&Fault> {
        let mut restarts: Vec<&Fault> = self
            .faults_in_window()
            .filter(|other| fault.kind() == FaultKind::BrokerRestart && fault.kind() == other.kind())
            .collect();
        restarts.sort_by_key(|restart| restart.span.start);
        let mut turns: Vec<&Fault> = Vec::new();
        for restart in restarts {
            let is_next = turns.iter().all(|turn| turn.broker() != restart.broker())
                && turns
                    .last()
                    .is_none_or(|last| (1000..IN_TURN_WITHIN_MS).contains(&(restart.span.start - last.span.start)));
            if !is_next && turns.iter().any(|turn| turn.id == fault.id) {
                break;
            } else if !is_next {
                turns.clear();
            }
            turns.push(restart);
        }
        turns
    }
}
