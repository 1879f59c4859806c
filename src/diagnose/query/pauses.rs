//! Pauses as they stand: those that are over, joined with what is still open or not yet charged.

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{Query, most, page, tidy};
use crate::diagnose::ClientKey;
use crate::diagnose::advice::{self, Advice, Patient};
use crate::diagnose::charging::Scene;
use crate::diagnose::history::unfinished;
use crate::diagnose::phrases::charges_in_words;
use crate::diagnose::tally::ClientFigures;
use crate::diagnose::view::{Page, PauseView, Paused};
use crate::event::{Charge, OpenState, Party, Pause, Pauses, Role, StallHead, Timestamp};
use crate::generated_ids::app_of;

/// With the state of the last one, if that is open.
pub type Charged<'a> = HashMap<(ClientKey, Role), (Cow<'a, Pauses>, Option<OpenState>)>;

impl<'a> Query<'a> {
    /// Open ones first, then the longest.
    pub fn pauses(&self) -> Page<PauseView> {
        let mut all: Vec<_> = self.each_pause().collect();
        all.sort_by_key(|(key, pause, state)| (state.is_none(), most(pause.millis()), pause.span.start, *key));
        let listed = page(all, self.limit, |(whose @ (key, role), pause, state)| {
            let [start, end] = [pause.span.start, pause.span.end].map(|nanos| Timestamp(nanos / 1_000_000));
            let charges = pause.slices.charges(&pause.span);
            let advice = self.advice(whose, &charges).filter(|_| state.is_none());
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
                app: app_of(&key.name.client_id),
                story: charges_in_words(&charges),
                advised_settings: advice.as_ref().map_or_else(Vec::new, |advice| advice.settings.clone()),
                advised_pause_ms: advice.as_ref().and_then(|advice| advice.pause_ms),
                advice: advice.map(|advice| advice.words),
                charges,
            }
        });
        Page { total: listed.total + self.tally.pauses.forgotten, ..listed }
    }

    pub(super) fn each_pause(&self) -> impl Iterator<Item = (&(ClientKey, Role), &Pause, Option<OpenState>)> {
        self.charged().iter().flat_map(|(key, (pauses, state))| {
            (1..).zip(&pauses.0).map(move |(number, pause)| (key, pause, state.filter(|_| number == pauses.0.len())))
        })
    }

    pub(super) fn waits_to_write(&self, client: &ClientKey) -> bool {
        self.charged().get(&(client.clone(), Role::Produce)).is_some_and(|(_, state)| state.is_some())
    }

    /// Of the pauses that overlap `during`.
    pub(super) fn paused(&self, client: &ClientKey, during: std::ops::RangeInclusive<i64>) -> Paused {
        let (mut paused, mut nanos) = (Paused::default(), BTreeMap::<Party, i64>::new());
        for (pauses, state) in Role::ALL.iter().filter_map(|role| self.charged().get(&(client.clone(), *role))) {
            let longer = |figure: Option<f64>, pause: &Pause| Some(pause.millis().max(figure.unwrap_or(0.0)));
            for pause in
                pauses.0.iter().filter(|pause| pause.span.start <= *during.end() && pause.span.end >= *during.start())
            {
                (paused.pauses, paused.paused_ms) = (paused.pauses + 1, tidy(paused.paused_ms + pause.millis()));
                paused.longest_pause_ms = longer(paused.longest_pause_ms, pause);
                for slice in pause.slices.iter() {
                    let charged = nanos.entry(slice.why.reason.party()).or_default();
                    *charged = charged.saturating_add(slice.end - slice.start);
                }
            }
            if let Some(open) = pauses.0.last().filter(|last| state.is_some() && last.span.start <= *during.end()) {
                paused.open_pause_ms = longer(paused.open_pause_ms, open);
            }
        }
        Paused {
            charged_ms: nanos.into_iter().map(|(party, nanos)| (party, (nanos / 1000) as f64 / 1000.0)).collect(),
            ..paused
        }
    }

    pub(super) fn advice(&self, (client, role): &(ClientKey, Role), charges: &[Charge]) -> Option<Advice> {
        let drops_records = self.tally.clients.get(client).is_some_and(ClientFigures::has_dropped_records);
        advice::on_pause(
            Patient { seen: self.diagnosis.client_checks.seen(client), role: *role, drops_records },
            charges,
        )
    }

    pub(in crate::diagnose) fn only_for(self, client: &'a ClientKey) -> Self {
        Self { only: Some(client), ..self }
    }

    pub(in crate::diagnose) fn advice_to(&self, client: &ClientKey) -> Option<Advice> {
        let roles = Role::ALL.iter().filter_map(|role| self.charged().get_key_value(&(client.clone(), *role)));
        advice::best(roles.flat_map(|(whose, (pauses, _))| {
            let with_own_time = pauses
                .0
                .iter()
                .filter(|pause| pause.slices.iter().any(|slice| slice.why.reason.party() == Party::Client));
            with_own_time.filter_map(|pause| self.advice(whose, &pause.slices.charges(&pause.span)))
        }))
    }

    fn charged(&self) -> &Charged<'a> {
        self.charged.get_or_init(|| {
            let (diagnosis, history) = (self.diagnosis, &self.diagnosis.history);
            let (mut charged, uncharged): (Charged<'a>, _) = match &self.tally {
                Cow::Borrowed(tally) => (
                    tally
                        .pauses
                        .by_client
                        .iter()
                        .filter(|((client, _), _)| self.only.is_none_or(|only| only == client))
                        .map(|(key, pauses)| (key.clone(), (Cow::Borrowed(pauses), None)))
                        .collect(),
                    history.uncharged,
                ),
                Cow::Owned(tally) => (
                    tally
                        .pauses
                        .by_client
                        .iter()
                        .map(|(key, pauses)| (key.clone(), (Cow::Owned(pauses.clone()), None)))
                        .collect(),
                    history.stalls.len(),
                ),
            };
            let is_wanted = |head: &StallHead| self.only.is_none_or(|only| only.name == head.client);
            let ended = history.stalls.range(history.stalls.len().saturating_sub(uncharged)..);
            let ended = ended.filter(|recorded| {
                is_wanted(&recorded.stall.head)
                    && recorded.stall.is_billed()
                    && self.filter.admits_stall(&recorded.stall.head, recorded.stall.followed_until())
            });
            let open = self.open().filter(|(_, open)| is_wanted(&open.opened.head)).map(|(origin, open)| {
                (origin, Cow::Owned(unfinished(&open.opened, diagnosis.now)), Some(open.opened.state))
            });
            let past = diagnosis.faults.past.iter().filter(|_| uncharged > history.uncharged);
            for (origin, stall, state) in
                ended.map(|recorded| (&recorded.origin, Cow::Borrowed(&recorded.stall), None)).chain(open)
            {
                let client = ClientKey::new(&origin.instance, &stall.head.client);
                let faults = past.clone().chain(diagnosis.faults.since(stall.head.start));
                let slices = Scene { cluster: &diagnosis.cluster, clues: &diagnosis.faults.clues_now, faults }
                    .slices(&client, &stall);
                let (pauses, shown) = charged.entry((client, stall.head.role)).or_default();
                if state.is_some() {
                    pauses.to_mut().add(Pause::of(stall.nanos(), &stall));
                }
                pauses.to_mut().charge(&slices);
                *shown = state.max(*shown);
            }
            charged
        })
    }
}
