//! What happened, who felt it and what to do, in a few sentences.

use std::collections::BTreeSet;

use super::{Query, most};
use crate::diagnose::Progress;
use crate::diagnose::checks::faults::finding_of;
use crate::diagnose::faults::Fault;
use crate::diagnose::filter::Filter;
use crate::diagnose::incidents::LEADERLESS_MEMORY;
use crate::diagnose::pauses::pause::{Pause, PauseKind};
use crate::diagnose::pauses::tally::ClientKey;
use crate::diagnose::tables::HashMap;
use crate::diagnose::view::{Health, Summary};
use crate::diagnose::words;
use crate::diagnose::words::phrases::{charges_in_words, moment};
use crate::event::{Finding, FindingKind, Role};
use crate::generated_ids::app_of;
use crate::text::{counted, span};

const APPS_NAMED: usize = 3;

pub struct Headline {
    pub health: Health,
    pub sentences: Vec<String>,
    pub next_step: Option<String>,
}

#[derive(Clone, Copy)]
enum Tense {
    Lasting,
    LastingThen,
    Over,
}

type Felt<'a> = (&'a (ClientKey, Role), &'a Pause);

impl Headline {
    fn of(health: Health, sentence: impl Into<String>) -> Self {
        Self { health, sentences: vec![sentence.into()], next_step: None }
    }

    fn of_finding(health: Health, finding: &Finding) -> Self {
        let is_own_trouble =
            matches!(finding.kind, FindingKind::ProxyRefusing | FindingKind::TlsFailure | FindingKind::BlindSpot);
        let first = finding.evidence.split_once(". ").filter(|_| !is_own_trouble).map(|(first, _)| format!("{first}."));
        Self {
            next_step: Some(finding.next_step.clone()),
            ..Self::of(health, first.unwrap_or_else(|| finding.evidence.clone()))
        }
    }
}

impl Query<'_> {
    /// It speaks of the end of the time in view.
    pub(super) fn headline(&self, summary: &Summary) -> Headline {
        if let Some(reason) = self.diagnosis.rules_out(self.filter) {
            return Headline::of(Health::Waiting, reason);
        }
        let (now, cluster) = (self.diagnosis.now, &self.diagnosis.cluster);
        let at = self.at();
        let findings: Vec<&Finding> =
            self.all_findings().filter(|finding| finding.cleared.is_none() && !finding.kind.is_benign()).collect();
        let paused: Vec<Felt<'_>> =
            self.each_pause().filter(|(.., state)| state.is_some()).map(|(whose, pause, _)| (whose, pause)).collect();
        if !paused.is_empty() {
            return self.while_paused(paused, &findings);
        }

        let past = (at < now || self.diagnosis.progress == Progress::Concluded).then(|| moment(at, at));
        let nobody_paused =
            past.as_ref().map_or("No client is paused now.".to_owned(), |at| format!("No client was paused at {at}."));
        let trouble = findings.iter().find(|finding| finding.kind != FindingKind::BlindSpot);
        let leaderless = cluster
            .seen_leaderless(now, LEADERLESS_MEMORY)
            .filter(|((topic, _), term)| self.filter.admits_topic(topic) && term.first_seen <= at);
        match (trouble, leaderless.map(|(place, _)| place).min(), findings.first()) {
            (Some(finding), ..) if matches!(finding.kind, FindingKind::ProxyRefusing | FindingKind::TlsFailure) => {
                Headline::of_finding(Health::Trouble, finding)
            }
            (Some(finding), ..) => {
                let fault = self.fault_behind(finding, past.is_some());
                let mut headline = fault.map_or_else(
                    || Headline::of_finding(Health::Trouble, finding),
                    |fault| self.of_fault(Health::Trouble, fault),
                );
                headline.sentences.extend((summary.clients > 0).then_some(nobody_paused));
                headline
            }
            (_, Some((topic, partition)), _) => Headline::of(
                Health::Trouble,
                format!("{topic}/{partition} has no leader. No client is known to wait for it."),
            ),
            (.., Some(blind_spot)) => Headline::of_finding(Health::Blind, blind_spot),
            _ if summary.clients == 0 && *self.filter != Filter::default() => {
                Headline::of(Health::Waiting, "Nothing matches these filters.")
            }
            _ if summary.clients == 0 => match cluster.dead_addresses.keys().next().filter(|_| at == now) {
                Some(address) => Headline::of(
                    Health::Trouble,
                    format!("A client connected, but the broker at {address} cannot be reached."),
                ),
                None => Headline::of(Health::Waiting, "No Kafka client has been seen yet."),
            },
            _ if at == now && self.diagnosis.awaits_first_client() => {
                Headline::of(Health::Waiting, "No Kafka client has been seen since the proxy started.")
            }
            _ => self.in_calm(summary, past),
        }
    }

    /// Only what the pauses are charged to, or a finding about one of their clients, explains them.
    fn while_paused(&self, mut paused: Vec<Felt<'_>>, findings: &[&Finding]) -> Headline {
        paused.sort_by_key(|(whose, pause)| (most(pause.millis()), *whose));
        let mut costs = HashMap::<u64, i64>::default();
        for slice in paused.iter().flat_map(|(_, pause)| pause.slices.iter()) {
            if let Some(cost) = self.fault_of(slice).map(|id| costs.entry(id).or_default()) {
                *cost = cost.saturating_add(slice.end - slice.start);
            }
        }
        let fault = self
            .faults_in_window()
            .filter_map(|fault| Some((*costs.get(&fault.id)?, fault.id, fault)))
            .max_by_key(|(cost, id, _)| (*cost, *id));
        let is_theirs = |finding: &&&Finding| {
            let open_on = |topic| self.open().any(|(_, open)| open.opened.head.topic_name() == Some(topic));
            match &finding.client {
                Some(client) => paused.iter().any(|((key, _), _)| key.name == *client),
                None => {
                    finding.topic.as_ref().is_some_and(open_on)
                        || matches!(finding.kind, FindingKind::ProxyRefusing | FindingKind::TlsFailure)
                }
            }
        };
        let mut headline = match (fault, findings.iter().find(is_theirs)) {
            (Some((.., fault)), _) => self.told(Health::Stalled, fault),
            (None, Some(finding)) => Headline::of_finding(Health::Stalled, finding),
            (None, None) => Headline { health: Health::Stalled, sentences: Vec::new(), next_step: None },
        };
        let is_now = self.filter.until.is_none_or(|until| until > self.diagnosis.now);
        headline.sentences.extend(self.who_felt(&paused, if is_now { Tense::Lasting } else { Tense::LastingThen }));
        let oldest = self.open().map(|(_, open)| &open.opened.head).min_by_key(|head| (head.start, head.stall_id));
        headline
            .sentences
            .extend(oldest.filter(|_| is_now).map(|head| format!("The oldest wait is on {}.", head.subject())));
        headline
    }

    /// Live it tells of the latest incident, and looking back of the worst.
    fn in_calm(&self, summary: &Summary, past: Option<String>) -> Headline {
        let state = past.as_ref().map_or("Nothing is wrong now".to_owned(), |at| format!("Nothing was wrong at {at}"));
        let costly = || self.all_faults().filter(|fault| self.cost(fault).all > 0);
        let latest = costly().filter_map(|fault| fault.incident).max();
        let fault = costly()
            .filter(|fault| past.is_some() || fault.incident == latest)
            .max_by_key(|fault| (self.cost(fault).all, fault.id));
        let mut all: Vec<Felt<'_>> = self.each_pause().map(|(whose, pause, _)| (whose, pause)).collect();
        all.sort_by_key(|(whose, pause)| (most(pause.millis()), *whose));
        let mut headline = match fault {
            Some(fault) => self.of_fault(Health::Calm, fault),
            None if all.is_empty() => {
                let (is, clients) = (if past.is_some() { "was" } else { "is" }, counted(summary.clients, "client"));
                let pauses = match summary.stalls + summary.waits {
                    0 if summary.fleet.as_ref().is_some_and(|fleet| fleet.missed_events > 0) => {
                        "no stall in what the fleet has heard, which is not all"
                    }
                    0 => "no stall",
                    _ => "no pause that could be timed",
                };
                return Headline::of(Health::Calm, format!("Nothing {is} wrong: {clients} seen, and {pauses}."));
            }
            None => Headline { health: Health::Calm, sentences: self.who_felt(&all, Tense::Over), next_step: None },
        };
        match past {
            Some(_) => headline.sentences.push(format!("{state}.")),
            None => headline.sentences.insert(0, format!("{state}. Earlier:")),
        }
        headline
    }

    /// The costliest fault of a finding's incident, or looking back of any. `None` for a finding that no fault raises.
    fn fault_behind(&self, finding: &Finding, looks_back: bool) -> Option<&Fault> {
        // A client's own wait is a part of what its fault cost.
        self.all_faults()
            .find(|fault| finding_of(fault) == Some(finding.kind) || finding.kind == FindingKind::SlowRetry)?;
        let is_related = |fault: &&Fault| looks_back || fault.incident == finding.incident_id;
        let faults = self
            .all_faults()
            .filter(is_related)
            .filter(|fault| finding_of(fault).is_some_and(|kind| !kind.is_benign()));
        faults.max_by_key(|fault| (fault.span.is_open() && !looks_back, self.cost(fault).all, fault.id))
    }

    fn told(&self, health: Health, fault: &Fault) -> Headline {
        let next_step = Some(words::next_step(fault)).filter(|step| !step.starts_with("None"));
        Headline { next_step, ..Headline::of(health, words::evidence(fault, self.at())) }
    }

    fn of_fault(&self, health: Health, fault: &Fault) -> Headline {
        let share = |pause: &Pause| -> i64 {
            pause
                .slices
                .iter()
                .filter(|slice| self.fault_of(slice) == Some(fault.id))
                .map(|slice| slice.end - slice.start)
                .sum()
        };
        let mut felt: Vec<Felt<'_>> =
            self.each_pause().map(|(whose, pause, _)| (whose, pause)).filter(|(_, pause)| share(pause) > 0).collect();
        felt.sort_by_cached_key(|(whose, pause)| (std::cmp::Reverse(share(pause)), *whose));
        let mut headline = self.told(health, fault);
        headline.sentences.extend(self.who_felt(&felt, Tense::Over));
        let given_up = felt.iter().fold(0, |sum: u64, (_, pause)| sum.saturating_add(pause.records_unacknowledged));
        headline
            .sentences
            .extend((given_up > 0).then(|| format!("Clients gave up on at least {}.", counted(given_up, "record"))));
        let advice = felt.first().and_then(|((client, _), _)| {
            Some(format!("For {}: {}", client.name.client_id, self.advice_to(client)?.words))
        });
        headline.next_step =
            headline.next_step.into_iter().chain(advice).reduce(|step, advice| format!("{step} {advice}"));
        headline
    }

    /// Tells of the first in full.
    fn who_felt(&self, felt: &[Felt<'_>], tense: Tense) -> Vec<String> {
        let Some((((first, _), pause), others)) = felt.split_first() else { return Vec::new() };
        let (id, charges) = (&first.name.client_id, charges_in_words(&pause.slices.charges(&pause.span)));
        let place =
            if felt.iter().any(|((other, _), _)| other.instance != first.instance) || self.diagnosis.fleet.is_some() {
                format!(" on {}", first.instance)
            } else {
                String::new()
            };
        let (length, longest) = (span(pause.millis()), span(pause.longest_wait_ms));
        let felt_it = match (pause.kind(), tense) {
            (PauseKind::Stop, Tense::Lasting) => format!("has been paused for {length}"),
            (PauseKind::Stop, Tense::LastingThen) => format!("was paused for {length}"),
            (PauseKind::Stop, Tense::Over) => format!("paused for {length}"),
            (PauseKind::Slowdown, Tense::Lasting) => format!("has been slowed for {length}"),
            (PauseKind::Slowdown, Tense::LastingThen) => format!("was slowed for {length}"),
            (PauseKind::Slowdown, Tense::Over) => format!("was slowed for {length}, with waits of up to {longest}"),
        };
        let mut sentences = vec![format!("Client {id}{place} {felt_it}: {charges}.")];
        let others: Vec<&Felt<'_>> = others.iter().filter(|((key, _), _)| key != first).collect();
        let clients: BTreeSet<&ClientKey> = others.iter().map(|((key, _), _)| key).collect();
        let mut apps: Vec<String> = Vec::new();
        for app in others.iter().map(|((key, _), _)| app_of(&key.name.client_id)) {
            apps.extend((apps.len() <= APPS_NAMED && !apps.contains(&app)).then_some(app));
        }
        apps.iter_mut().skip(APPS_NAMED).for_each(|beyond| *beyond = "others".to_owned());
        if let Some(longest) = others.iter().map(|(_, pause)| pause.millis()).reduce(f64::max) {
            sentences.push(format!(
                "{} ({}) paused for up to {}.",
                counted(clients.len(), "more client"),
                apps.join(", "),
                span(longest)
            ));
        }
        sentences
    }
}
