//! Pauses as they stand: those that are over, joined with what is still open or not yet charged.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use itertools::Itertools;

use super::{Query, most, page, tidy};
use crate::diagnose::advice::{self, Advice, Patient};
use crate::diagnose::charges::are_alike;
use crate::diagnose::evidence::history::{Open, Recorded, unfinished};
use crate::diagnose::pauses::log::Forgotten;
use crate::diagnose::pauses::pause::{Pause, Pauses};
use crate::diagnose::pauses::tally::{ClientFigures, ClientKey};
use crate::diagnose::tables::HashMap;
use crate::diagnose::view::{Page, PauseView, Paused};
use crate::diagnose::words::phrases::charges_in_words;
use crate::event::{Blame, Charge, OpenState, Origin, Party, Role, Stall, StallHead, Timestamp};
use crate::text::generated_ids::app_of;

/// One client's pauses in one role.
#[derive(Default)]
pub struct Charged<'a> {
    ended: Cow<'a, Pauses>,
    /// The same with its open stalls, if it has any, and the state of those.
    open: Option<(Pauses, OpenState)>,
}

impl Charged<'_> {
    fn all(&self) -> (&[Pause], Option<OpenState>) {
        self.open.as_ref().map_or((&self.ended.0, None), |(pauses, state)| (&pauses.0, Some(*state)))
    }
}

pub type AllCharged<'a> = HashMap<(ClientKey, Role), Charged<'a>>;

fn overlaps(pause: &Pause, during: &RangeInclusive<i64>) -> bool {
    pause.span.start <= *during.end() && pause.span.end >= *during.start()
}

impl<'a> Query<'a> {
    /// Open ones first, then the longest.
    pub fn pauses(&self) -> Page<PauseView> {
        let mut all: Vec<_> = self.each_pause().collect();
        all.sort_by_key(|(key, pause, state)| (state.is_none(), most(pause.millis()), pause.span.start, *key));
        let listed = page(all, self.limit, |(whose, pause, state)| self.pause(whose, pause, state));
        Page { total: listed.total + self.tally.pauses.forgotten, ..listed }
    }

    pub(super) fn pause(
        &self,
        whose @ (key, role): &(ClientKey, Role),
        pause: &Pause,
        state: Option<OpenState>,
    ) -> PauseView {
        let [start, end] = [pause.span.start, pause.span.end].map(|nanos| Timestamp(nanos / 1_000_000));
        let mut charges = pause.slices.charges(&pause.span);
        charges
            .iter_mut()
            .flat_map(|charge| &mut charge.fault_id)
            .for_each(|id| *id = self.diagnosis.faults.current_id(*id));
        let advice = self.advice(whose, &charges).filter(|_| state.is_none());
        PauseView {
            pause_id: pause.id,
            key: key.clone(),
            role: *role,
            start,
            end: state.is_none().then_some(end),
            duration_ms: pause.millis(),
            kind: pause.kind(),
            longest_wait_ms: pause.longest_wait_ms,
            bound: pause.bound,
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
    }

    pub(super) fn each_pause(&self) -> impl Iterator<Item = (&(ClientKey, Role), &Pause, Option<OpenState>)> {
        self.charged().iter().flat_map(|(key, charged)| {
            let (pauses, state) = charged.all();
            (1..).zip(pauses).map(move |(number, pause)| (key, pause, state.filter(|_| number == pauses.len())))
        })
    }

    pub(super) fn waits_to_write(&self, client: &ClientKey) -> bool {
        self.charged().get(&(client.clone(), Role::Produce)).is_some_and(|charged| charged.open.is_some())
    }

    /// The time in which it was paused in either role, in the stalls that have ended and that overlap `during`.
    pub(super) fn stalled(&self, client: &ClientKey, during: &RangeInclusive<i64>) -> Blame {
        let (mut union, mut blame) = (Pauses::default(), Blame::default());
        let roles = Role::ALL.iter().filter_map(|role| self.charged().get(&(client.clone(), *role)));
        roles
            .flat_map(|charged| &charged.ended.0)
            .filter(|pause| overlaps(pause, during))
            .for_each(|pause| _ = union.add(pause.clone()));
        union.0.iter().for_each(|pause| blame.add_span(&pause.span, &pause.slices));
        blame
    }

    /// Of the pauses that overlap `during`, and those that are `forgotten`.
    pub(super) fn paused(&self, client: &ClientKey, during: &RangeInclusive<i64>, forgotten: &Forgotten) -> Paused {
        let mut nanos =
            BTreeMap::from_iter(Party::ALL.iter().copied().zip(forgotten.nanos).filter(|(_, nanos)| *nanos > 0));
        let mut paused = Paused {
            pauses: forgotten.pauses,
            paused_ms: forgotten.blame().total(),
            longest_pause_ms: (forgotten.pauses > 0).then_some(forgotten.longest_ms),
            ..Paused::default()
        };
        for (pauses, state) in
            Role::ALL.iter().filter_map(|role| self.charged().get(&(client.clone(), *role))).map(Charged::all)
        {
            let longer = |figure: Option<f64>, pause: &Pause| Some(pause.millis().max(figure.unwrap_or(0.0)));
            for pause in pauses.iter().filter(|pause| overlaps(pause, during)) {
                (paused.pauses, paused.paused_ms) = (paused.pauses + 1, tidy(paused.paused_ms + pause.millis()));
                paused.longest_pause_ms = longer(paused.longest_pause_ms, pause);
                for slice in pause.slices.iter() {
                    let charged = nanos.entry(slice.why.reason.party()).or_default();
                    *charged = charged.saturating_add(slice.end - slice.start);
                }
            }
            if let Some(open) = pauses.last().filter(|last| state.is_some() && last.span.start <= *during.end()) {
                paused.open_pause_ms = longer(paused.open_pause_ms, open);
            }
        }
        Paused {
            charged_ms: nanos.into_iter().map(|(party, nanos)| (party, (nanos / 1000) as f64 / 1000.0)).collect(),
            ..paused
        }
    }

    pub fn advice(&self, (client, role): &(ClientKey, Role), charges: &[Charge]) -> Option<Advice> {
        let drops_records = self.tally.clients.get(client).is_some_and(ClientFigures::has_dropped_records);
        advice::on_pause(
            Patient { seen: self.diagnosis.client_checks.seen(client), role: *role, drops_records },
            charges,
        )
    }

    pub(in crate::diagnose) fn only_for(self, client: &'a ClientKey) -> Self {
        Self { only: Some(client), ..self }
    }

    /// For the pause of which most could have been saved.
    pub(in crate::diagnose) fn advice_to(&self, client: &ClientKey) -> Option<Advice> {
        let roles = Role::ALL.iter().filter_map(|role| self.charged().get_key_value(&(client.clone(), *role)));
        let pauses = roles.flat_map(|(whose, charged)| charged.all().0.iter().map(move |pause| (whose, pause)));
        let savings = pauses.filter_map(|(whose, pause)| {
            pause.slices.iter().find(|slice| slice.why.reason.party() == Party::Client)?;
            let charges = pause.slices.charges(&pause.span);
            Some((advice::could_save_ms(&charges)?, whose, charges))
        });
        let (_, whose, charges) = savings.max_by(|one, other| one.0.total_cmp(&other.0))?;
        self.advice(whose, &charges)
    }

    fn charged(&self) -> &AllCharged<'a> {
        self.charged.get_or_init(|| {
            let (diagnosis, history) = (self.diagnosis, &self.diagnosis.history);
            let entry = |key: &(ClientKey, Role), ended| (key.clone(), Charged { ended, open: None });
            let first_uncharged = history.stalls.len().saturating_sub(history.uncharged);
            // A tally that a filter made afresh has no charges yet.
            let (mut all, first): (AllCharged<'a>, _) = match &self.tally {
                Cow::Borrowed(tally) => {
                    let wanted = tally
                        .pauses
                        .by_client
                        .iter()
                        .filter(|((client, _), _)| self.only.is_none_or(|only| only == client));
                    (wanted.map(|(key, pauses)| entry(key, Cow::Borrowed(pauses))).collect(), first_uncharged)
                }
                Cow::Owned(tally) => (
                    tally.pauses.by_client.iter().map(|(key, pauses)| entry(key, Cow::Owned(pauses.clone()))).collect(),
                    0,
                ),
            };
            let is_wanted = |head: &StallHead| self.only.is_none_or(|only| only.name == head.client);
            let key = |origin: &Origin, head: &StallHead| (ClientKey::new(&origin.instance, &head.client), head.role);
            let ended = history.stalls.iter().enumerate().skip(first).filter(|(_, Recorded { stall, .. })| {
                is_wanted(&stall.head) && stall.is_billed() && self.filter.admits_ended(stall)
            });
            // Charges that are final were shared by what was known then.
            let one_of_each_fate = ended.dedup_by(|(index, one), (_, next)| {
                diagnosis.share_a_fate(one, (&next.origin, next.arrived, &next.stall))
                    && (*index >= first_uncharged || Arc::ptr_eq(&one.slices, &next.slices))
            });
            for (index, Recorded { origin, stall, slices, .. }) in one_of_each_fate {
                let afresh = (index >= first_uncharged).then(|| diagnosis.slices(origin, stall));
                let pauses = all.entry(key(origin, &stall.head)).or_default().ended.to_mut();
                pauses.charge(afresh.as_deref().unwrap_or(slices));
            }
            let mut open = Vec::from_iter(self.open().filter(|(_, open)| is_wanted(&open.opened.head)));
            open.sort_unstable_by_key(|(_, open)| open.opened.head.stall_id);
            let mut before: Option<(&Origin, Stall)> = None;
            for (origin, Open { opened, pause_id, .. }) in open {
                let (stall, charged) =
                    (unfinished(opened, self.at()), all.entry(key(origin, &opened.head)).or_default());
                let (pauses, state) = charged.open.get_or_insert_with(|| (Pauses::clone(&charged.ended), opened.state));
                let mut pause = Pause::of(*pause_id, stall.nanos(), &stall);
                if !before.is_some_and(|(run, it)| run == origin && are_alike(&it, &stall, &diagnosis.cluster)) {
                    pause.slices = diagnosis.slices(origin, &stall);
                }
                before = Some((origin, stall));
                pauses.add(pause);
                *state = opened.state.max(*state);
            }
            all
        })
    }
}
