//! Totals, for all and per client.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::delivery::Risks;
use super::distribution::Distribution;
use super::log::{Forgotten, PauseLog};
use super::rows::{MAX_ERROR_NAMES, Rows};
use crate::diagnose::evidence::Span;
use crate::diagnose::tables::HashMap;
use crate::event::{ClientName, Errors, Name, OTHER, RecordsAtRisk, Role, Stall, Timestamp};

const MAX_CLIENTS: usize = 10_000;
/// A full table folds one part in this many.
const FOLDED_AT_ONCE: usize = 10;
/// A sidecar says this often that a client is at work.
pub const ACTIVE_FOR_MS: i64 = 10_000;
/// Past this many, the oldest two are joined.
const MAX_ACTIVE_SPANS: usize = 16;

/// A client as one sidecar sees it. Every pod's client is at 127.0.0.1, so only the instance
/// keeps them apart when logs are merged.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClientKey {
    #[serde(flatten)]
    pub name: ClientName,
    pub instance: Name,
}

impl ClientKey {
    pub fn new(instance: &Name, name: &ClientName) -> Self {
        Self { name: name.clone(), instance: instance.clone() }
    }

    pub(super) fn other() -> Self {
        Self { name: ClientName { client_id: OTHER.into(), client_host: OTHER.into() }, instance: OTHER.into() }
    }
}

#[derive(Debug, Default, Clone)]
pub struct Figures {
    pub errors: BTreeMap<Name, u64>,
    pub stalls: u64,
    pub waits: u64,
    pub records_delayed: u64,
    pub records_unacknowledged: u64,
    pub overheads: Distribution,
    /// `None` while every stall is only an upper bound.
    pub longest_ms: Option<f64>,
}

impl Figures {
    fn add_stall(&mut self, stall: &Stall) {
        *(if stall.head.is_wait() { &mut self.waits } else { &mut self.stalls }) += 1;
        self.records_unacknowledged =
            self.records_unacknowledged.saturating_add(stall.records_unacknowledged.unwrap_or(0));
        self.records_delayed = self.records_delayed.saturating_add(stall.records_delayed.unwrap_or(0));
        if stall.is_billed() {
            self.longest_ms = Some(stall.duration_ms.max(self.longest_ms.unwrap_or(0.0)));
            stall.overhead_ms.into_iter().for_each(|overhead| self.overheads.record(overhead));
        }
    }

    pub fn count_errors(&mut self, error: &Name, count: u64) {
        if let Some(total) = self.errors.get_mut(error) {
            return *total = total.saturating_add(count);
        }
        let name = if self.errors.len() < MAX_ERROR_NAMES { error.clone() } else { OTHER.into() };
        let total = self.errors.entry(name).or_default();
        *total = total.saturating_add(count);
    }

    fn any_trouble(&self) -> bool {
        self.stalls + self.waits > 0 || !self.errors.is_empty()
    }

    fn absorb(&mut self, other: Self) {
        other.errors.iter().for_each(|(error, count)| self.count_errors(error, *count));
        self.stalls += other.stalls;
        self.waits += other.waits;
        self.records_unacknowledged = self.records_unacknowledged.saturating_add(other.records_unacknowledged);
        self.records_delayed = self.records_delayed.saturating_add(other.records_delayed);
        self.overheads.absorb(&other.overheads);
        self.longest_ms = self.longest_ms.into_iter().chain(other.longest_ms).reduce(f64::max);
    }
}

#[derive(Debug, Default, Clone)]
pub struct ClientFigures {
    pub figures: Figures,
    pub forgotten: Forgotten,
    /// When it was sending requests.
    active: Vec<Span>,
    pub risks: Risks,
    /// The longest stall that is only an upper bound, and so is in no pause.
    pub longest_gap_ms: Option<f64>,
    pub baseline_ms: Option<f64>,
    /// The longest that a stall which is timed to its last attempt was known to stay unresolved.
    pub longest_unresolved_ms: Option<f64>,
    last_used: u64,
}

impl ClientFigures {
    pub fn note_active(&mut self, time: Timestamp) {
        let span = Span::at(time).widened(0, ACTIVE_FOR_MS);
        match self.active.last_mut().filter(|last| span.start <= last.end + ACTIVE_FOR_MS) {
            Some(last) => *last = last.joined(span),
            None => self.active.push(span),
        }
        if self.active.len() > MAX_ACTIVE_SPANS {
            self.active[0].end = self.active.remove(1).end;
        }
    }

    pub fn was_active(&self, during: Span) -> bool {
        self.active.iter().any(|span| span.overlaps(during))
    }

    pub fn has_dropped_records(&self) -> bool {
        self.figures.records_unacknowledged > 0 || self.risks.any_expired()
    }

    pub fn note_unresolved(&mut self, millis: f64) {
        self.longest_unresolved_ms = Some(millis.max(self.longest_unresolved_ms.unwrap_or(0.0)));
    }

    pub fn add_stall(&mut self, stall: &Stall) {
        stall.unresolved_ms.into_iter().for_each(|millis| self.note_unresolved(millis));
        self.figures.add_stall(stall);
        self.risks.add_stall(stall);
        self.baseline_ms = stall.baseline_ms.or(self.baseline_ms);
        if !stall.is_billed() {
            self.longest_gap_ms = Some(stall.duration_ms.max(self.longest_gap_ms.unwrap_or(0.0)));
        }
    }
}

/// At its limits it folds the oldest entries into `__other__`, so that the totals stay true.
#[derive(Debug, Default, Clone)]
pub struct Tally {
    pub total: Figures,
    pub clients: HashMap<ClientKey, ClientFigures>,
    pub rows: Rows,
    pub pauses: PauseLog,
    uses: u64,
}

impl Tally {
    pub fn for_history_of(stalls: usize) -> Self {
        Self { pauses: PauseLog::for_history_of(stalls), ..Self::default() }
    }

    pub fn client(&mut self, key: ClientKey) -> &mut ClientFigures {
        if self.clients.len() >= MAX_CLIENTS && !self.clients.contains_key(&key) {
            self.fold_oldest_clients();
        }
        self.uses += 1;
        let client = self.clients.entry(key).or_default();
        client.last_used = self.uses;
        client
    }

    /// Those that never had trouble go first.
    fn fold_oldest_clients(&mut self) {
        let (other, rank) =
            (ClientKey::other(), |client: &ClientFigures| (client.figures.any_trouble(), client.last_used));
        let mut ranks: Vec<_> = self.clients.values().map(rank).collect();
        let (_, &mut cut, _) = ranks.select_nth_unstable(MAX_CLIENTS / FOLDED_AT_ONCE);
        let folded: Vec<_> = self.clients.extract_if(|key, client| rank(client) <= cut && *key != other).collect();
        let other = self.clients.entry(other).or_default();
        for (key, client) in folded {
            other.figures.absorb(client.figures);
            client.longest_unresolved_ms.into_iter().for_each(|millis| other.note_unresolved(millis));
            other.risks.absorb(client.risks);
            other.forgotten.absorb(client.forgotten);
            other.forgotten.absorb(self.pauses.forget_client(key));
            other.longest_gap_ms = other.longest_gap_ms.into_iter().chain(client.longest_gap_ms).reduce(f64::max);
        }
    }

    pub fn add_stall(&mut self, instance: &Name, pause_id: u64, stall: &Stall) {
        let key = ClientKey::new(instance, &stall.head.client);
        self.total.add_stall(stall);
        self.client(key.clone()).add_stall(stall);
        if stall.is_billed() {
            self.pauses.add(&key, pause_id, stall, |client, pause| {
                self.clients.get_mut(client).into_iter().for_each(|client| client.forgotten.add(pause));
            });
        }
        self.rows.add_stall(key, stall);
    }

    pub fn add_risk(&mut self, instance: &Name, at_risk: &RecordsAtRisk) {
        self.client(ClientKey::new(instance, &at_risk.client)).risks.add(at_risk);
    }

    pub fn add_errors(&mut self, instance: &Name, errors: &Errors, time: Timestamp) {
        let key = ClientKey::new(instance, &errors.client);
        self.total.count_errors(&errors.error, errors.count);
        self.client(key.clone()).figures.count_errors(&errors.error, errors.count);
        self.rows.add_errors(key, errors, time);
    }

    /// Forgets the pauses that were over by then, and the clients that had gone.
    pub fn forget_before(&mut self, horizon: Timestamp) {
        self.pauses.forget(
            |pause| pause.span.end < horizon.nanos(),
            |client, pause| self.clients.get_mut(client).into_iter().for_each(|client| client.forgotten.add(pause)),
        );
        let has_pauses = |client: &ClientKey| {
            Role::ALL.iter().any(|role| self.pauses.by_client.contains_key(&(client.clone(), *role)))
        };
        self.clients.retain(|key, client| client.was_active(Span::new(horizon.0, Span::OPEN)) || has_pauses(key));
        self.clients.shrink_to_fit();
        self.pauses.counters.retain(|(client, _), _| self.clients.contains_key(client));
        self.pauses.counters.shrink_to_fit();
    }
}
