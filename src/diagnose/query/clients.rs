//! The views of clients, and of the apps that they belong to.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::{Query, most, page, tidy};
use crate::diagnose::pauses::distribution::Distribution;
use crate::diagnose::pauses::tally::{ClientFigures, ClientKey};
use crate::diagnose::tables::HashMap;
use crate::diagnose::view::{AppView, ClientView, ErrorCounts, Page, Retries};
use crate::event::{Blame, ClientSeen, Timestamp};
use crate::text::generated_ids::app_of;

const EVER: RangeInclusive<i64> = i64::MIN..=i64::MAX;

/// A client, and the start of each of its open stalls.
type Ranked = (ClientKey, Vec<Timestamp>);

impl Query<'_> {
    /// Those stalled now first, then by stalled time.
    pub fn clients(&self) -> Page<ClientView> {
        page(self.ranked_clients(), self.limit, |ranked| self.whole_client(&ranked))
    }

    /// In the order of their worst clients.
    pub fn apps(&self) -> Page<AppView> {
        let (ranked, mut members) = (self.ranked_clients(), BTreeMap::<String, Vec<usize>>::new());
        for (rank, (key, _)) in ranked.iter().enumerate() {
            members.entry(app_of(&key.name.client_id)).or_default().push(rank);
        }
        let mut apps: Vec<_> = members.into_iter().collect();
        apps.sort_by_key(|(_, ranks)| ranks[0]);
        page(apps, self.limit, |(app, ranks)| {
            let (keys, mut overheads) = (|| ranks.iter().map(|rank| &ranked[*rank].0), Distribution::default());
            let figures = || keys().filter_map(|key| self.tally.clients.get(key));
            figures().for_each(|client| overheads.absorb(&client.figures.overheads));
            let usual = keys().filter_map(|key| self.usual_latency_ms(key, self.tally.clients.get(key)?));
            AppView {
                app,
                clients: ranks.len(),
                paused_now: ranks.iter().filter(|rank| !ranked[**rank].1.is_empty()).count(),
                retries: Retries {
                    counts: ErrorCounts::of(figures().flat_map(|client| &client.figures.errors)),
                    usual_latency_ms: usual.reduce(f64::max),
                    overhead_ms: overheads.percentiles(),
                },
                worst: self.whole_client(&ranked[ranks[0]]),
            }
        })
    }

    pub(super) fn is_encrypted(&self, key: &ClientKey) -> bool {
        self.diagnosis.client_checks.seen(key).is_some_and(|seen| seen.encrypted)
    }

    pub fn any_encrypted(&self) -> bool {
        self.tally.clients.keys().any(|key| self.is_encrypted(key))
    }

    /// The logs of 0.1.0 say it only in a stall.
    fn usual_latency_ms(&self, key: &ClientKey, client: &ClientFigures) -> Option<f64> {
        self.diagnosis.answers.0.get(key).and_then(|answered| answered.usual_ms).or(client.baseline_ms)
    }

    fn ranked_clients(&self) -> Vec<Ranked> {
        let mut clients: HashMap<ClientKey, Vec<Timestamp>> =
            self.tally.clients.keys().map(|key| (key.clone(), Vec::new())).collect();
        for (origin, open) in self.open() {
            clients
                .entry(ClientKey::new(&origin.instance, &open.opened.head.client))
                .or_default()
                .push(open.opened.head.start);
        }
        let mut clients = Vec::from_iter(clients);
        clients.sort_by_cached_key(|(key, open)| {
            let (forgotten, gap) =
                self.tally.clients.get(key).map(|it| (it.forgotten.blame(), it.longest_gap_ms)).unwrap_or_default();
            let stalled = self.stalled(key, &EVER).plus(forgotten).total();
            (open.is_empty(), open.iter().min().copied(), most(stalled), most(gap.unwrap_or(0.0)), key.clone())
        });
        clients
    }

    fn whole_client(&self, (key, open): &Ranked) -> ClientView {
        let unknown = ClientFigures::default();
        self.client(key, self.tally.clients.get(key).unwrap_or(&unknown), open, &EVER)
    }

    /// `open` holds the start of each of its open stalls.
    pub(super) fn client(
        &self,
        key: &ClientKey,
        client: &ClientFigures,
        open: &[Timestamp],
        during: &RangeInclusive<i64>,
    ) -> ClientView {
        let (figures, blame) = (&client.figures, self.stalled(key, during).plus(client.forgotten.blame()));
        let seen = self.diagnosis.client_checks.seen(key);
        let settings = seen.map(|seen| seen.settings.clone()).unwrap_or_default();
        ClientView {
            key: key.clone(),
            encrypted: self.is_encrypted(key),
            software: seen.and_then(ClientSeen::software),
            delivery: client.risks.delivery(&settings, client.has_dropped_records(), self.waits_to_write(key)),
            advice: self.advice_to(key).map(|advice| advice.words),
            stalled_ms: blame.total(),
            blame_ms: Blame { cluster: tidy(blame.cluster), client: tidy(blame.client), unknown: tidy(blame.unknown) },
            app: app_of(&key.name.client_id),
            paused: self.paused(key, during, &client.forgotten),
            stalls: figures.stalls,
            open_stalls: open.len(),
            oldest_open_stall_ms: open.iter().min().map(|start| self.at().since(*start).as_millis() as f64),
            longest_stall_ms: figures.longest_ms,
            longest_gap_ms: client.longest_gap_ms,
            baseline_ms: client.baseline_ms,
            retries: Retries {
                counts: ErrorCounts::of(&figures.errors),
                usual_latency_ms: self.usual_latency_ms(key, client),
                overhead_ms: figures.overheads.percentiles(),
            },
            records_delayed: figures.records_delayed,
            records_unacknowledged: figures.records_unacknowledged,
            waits: figures.waits,
            longest_unresolved_ms: client.longest_unresolved_ms,
            errors: figures.errors.clone(),
        }
    }
}
