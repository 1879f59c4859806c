//! The first lines of every screen: who paused, for how long and why; then the basis, and what to do.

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
use crate::diagnose::words::phrases::{charges_in_words, chief_charge, listed, moment};
use crate::event::{Finding, FindingKind, Role, Timestamp};
use crate::text::generated_ids::app_of;
use crate::text::{counted, span};

const APPS_NAMED: usize = 3;
/// A live screen leads with the worst of the latest trouble, which reaches back this far from its end.
const LATEST_TROUBLE_MS: i64 = 3_600_000;
/// Java's `delivery.timeout.ms`.
const RETRIES_FOR_MS: i64 = 120_000;

pub struct Headline {
    pub health: Health,
    pub verdict: String,
    pub basis: Vec<String>,
    pub next_step: Option<String>,
    /// The finding that it tells of, which the notes leave out.
    pub finding: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Tense {
    Lasting,
    Past,
}

enum Cause<'a> {
    Fault(&'a Fault),
    Finding(&'a Finding),
    /// Only the pause's own charges say anything.
    Unknown,
}

type Felt<'a> = (&'a (ClientKey, Role), &'a Pause);

impl Headline {
    fn of(health: Health, verdict: impl Into<String>) -> Self {
        Self { health, verdict: verdict.into(), basis: Vec::new(), next_step: None, finding: None }
    }

    fn of_finding(health: Health, finding: &Finding) -> Self {
        let first = finding.evidence.split_once(". ").filter(|_| !is_the_proxys_own(finding));
        Self {
            basis: Vec::from_iter(first.map(|(_, rest)| rest.to_owned())),
            next_step: Some(finding.next_step.clone()),
            finding: Some(finding.finding_id),
            ..Self::of(health, first.map_or_else(|| finding.evidence.clone(), |(first, _)| format!("{first}.")))
        }
    }
}

fn is_the_proxys_own(finding: &Finding) -> bool {
    matches!(finding.kind, FindingKind::ProxyRefusing | FindingKind::TlsFailure | FindingKind::BlindSpot)
}

impl Query<'_> {
    /// Its health is that at the end of the time in view.
    pub(super) fn headline(&self, summary: &Summary) -> Headline {
        if let Some(reason) = self.diagnosis.rules_out(self.filter) {
            return Headline::of(Health::Waiting, reason);
        }
        let (now, at, cluster) = (self.diagnosis.now, self.at(), &self.diagnosis.cluster);
        let findings: Vec<&Finding> =
            self.all_findings().filter(|finding| finding.cleared.is_none() && !finding.kind.is_benign()).collect();
        let paused: Vec<Felt<'_>> =
            self.each_pause().filter(|(.., state)| state.is_some()).map(|(whose, pause, _)| (whose, pause)).collect();
        if !paused.is_empty() {
            return self.while_paused(paused, &findings);
        }
        let trouble = findings.iter().find(|finding| finding.kind != FindingKind::BlindSpot);
        let leaderless = cluster
            .seen_leaderless(now, LEADERLESS_MEMORY)
            .filter(|((topic, number), term)| self.filter.admits_place(topic, Some(*number)) && term.first_seen <= at);
        let worst_or = |health, finding: &Finding| {
            self.worst(health).unwrap_or_else(|| match self.fault_behind(finding) {
                Some(fault) => self.of_fault(health, fault),
                None => Headline::of_finding(health, finding),
            })
        };
        match (trouble, leaderless.map(|(place, _)| place).min(), findings.first()) {
            (Some(finding), ..) if is_the_proxys_own(finding) => Headline::of_finding(Health::Trouble, finding),
            (Some(finding), ..) => match self.fault_behind(finding).filter(|it| it.span.is_open() && self.is_live()) {
                Some(lasting) => self.of_fault(Health::Trouble, lasting),
                None => worst_or(Health::Trouble, finding),
            },
            (_, Some((topic, partition)), _) => Headline::of(
                Health::Trouble,
                format!("{topic}/{partition} has no leader, and no client is known to wait for it."),
            ),
            // The waits of an encrypted app are seen all the same.
            (.., Some(blind_spot)) if self.is_live() && !self.any_encrypted() => {
                Headline::of_finding(Health::Blind, blind_spot)
            }
            (.., Some(blind_spot)) => worst_or(Health::Blind, blind_spot),
            _ if summary.clients == 0 && *self.filter != Filter::default() => match self.innocence() {
                Some(proof) => {
                    Headline { basis: vec![proof], ..Headline::of(Health::Waiting, "No app sent anything.") }
                }
                None => Headline::of(Health::Waiting, "Nothing matches these filters."),
            },
            _ if summary.clients == 0 => match cluster.dead_addresses.keys().next().filter(|_| at == now) {
                Some(address) => Headline::of(
                    Health::Trouble,
                    format!("A client connected, but the broker at {address} cannot be reached."),
                ),
                None => Headline::of(Health::Waiting, "No Kafka client has been seen yet."),
            },
            _ if at == now && self.diagnosis.awaits_first_client() => {
                let waiting = Headline::of(Health::Waiting, "No Kafka client has been seen since the proxy started.");
                Headline {
                    basis: Vec::from_iter(self.worst(Health::Waiting).map(|earlier| earlier.verdict)),
                    ..waiting
                }
            }
            _ if self.may_retry_unseen() => self.worst(Health::Blind).unwrap_or_else(|| self.nobody_paused(summary)),
            _ => self.worst(Health::Calm).unwrap_or_else(|| self.nobody_paused(summary)),
        }
    }

    /// What ended an encrypted app's wait may have been an error or its own timeout, so it is no proof of recovery.
    fn may_retry_unseen(&self) -> bool {
        let since = Timestamp(self.at().0 - RETRIES_FOR_MS).nanos();
        self.is_live() && self.each_pause().any(|((key, _), pause, _)| pause.span.end > since && self.is_encrypted(key))
    }

    pub(super) fn is_live(&self) -> bool {
        self.at() == self.diagnosis.now && self.diagnosis.progress == Progress::Live
    }

    /// Only what the pauses are charged to, or a finding about one of their clients, explains them.
    fn while_paused(&self, mut paused: Vec<Felt<'_>>, findings: &[&Finding]) -> Headline {
        paused.sort_by_key(|(whose, pause)| (most(pause.millis()), *whose));
        let fault = self.main_fault(paused[0].1);
        // Those that wait for another reason are in the table.
        paused.retain(|(_, pause)| self.main_fault(pause).map(|it| it.id) == fault.map(|it| it.id));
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
        let cause = fault.map(Cause::Fault).or_else(|| findings.iter().find(is_theirs).map(|it| Cause::Finding(it)));
        let is_now = self.filter.until.is_none_or(|until| until > self.diagnosis.now);
        let tense = if is_now { Tense::Lasting } else { Tense::Past };
        let mut headline = self.told(Health::Stalled, &paused, cause.unwrap_or(Cause::Unknown), tense);
        let oldest = self.open().map(|(_, open)| &open.opened.head).min_by_key(|head| (head.start, head.stall_id));
        headline
            .basis
            .extend(oldest.filter(|_| is_now).map(|head| format!("The oldest wait is on {}.", head.subject())));
        headline
    }

    /// The longest pause, and its fault. `None` if nothing paused.
    fn worst(&self, health: Health) -> Option<Headline> {
        let end = |pause: &Pause| pause.span.end / 1_000_000;
        let latest = self.each_pause().map(|(_, pause, _)| end(pause)).max()?;
        let since = if self.is_live() && !self.filter.has_times() { latest - LATEST_TROUBLE_MS } else { i64::MIN };
        let pauses = self.each_pause().filter(|(_, pause, _)| end(pause) >= since);
        let (whose, pause, _) = pauses.min_by_key(|(whose, pause, _)| (most(pause.millis()), *whose))?;
        Some(match self.main_fault(pause) {
            Some(fault) => self.of_fault(health, fault),
            None => self.told(health, &[(whose, pause)], Cause::Unknown, Tense::Past),
        })
    }

    fn nobody_paused(&self, summary: &Summary) -> Headline {
        let verdict = match summary.stalls + summary.waits {
            0 if self.any_encrypted() => "No app paused, as far as TCP shows.",
            0 if summary.fleet.as_ref().is_some_and(|fleet| fleet.missed_events > 0) => {
                "No app paused in what the fleet has heard, which is not all."
            }
            0 => {
                return Headline {
                    basis: Vec::from_iter(self.innocence()),
                    ..Headline::of(Health::Calm, "No app paused.")
                };
            }
            _ => "No app had a pause that could be timed.",
        };
        Headline::of(Health::Calm, verdict)
    }

    /// The costliest fault of a finding's incident, lasting ones first. `None` for a finding that no fault raises.
    fn fault_behind(&self, finding: &Finding) -> Option<&Fault> {
        self.all_faults().find(|fault| finding_of(fault) == Some(finding.kind))?;
        let faults = self.all_faults().filter(|fault| {
            fault.incident == finding.incident_id && finding_of(fault).is_some_and(|kind| !kind.is_benign())
        });
        faults.max_by_key(|fault| (fault.span.is_open(), self.cost(fault).all, fault.id))
    }

    /// The one that most of it is charged to.
    fn main_fault(&self, pause: &Pause) -> Option<&Fault> {
        let mut shares = HashMap::<u64, i64>::default();
        for (id, slice) in pause.slices.iter().filter_map(|slice| Some((self.fault_of(slice)?, slice))) {
            let share = shares.entry(id).or_default();
            *share = share.saturating_add(slice.end - slice.start);
        }
        let known = shares.into_iter().filter_map(|(id, share)| Some((share, self.fault_by_id(id)?)));
        known.max_by_key(|(share, fault)| (*share, fault.id)).map(|(_, fault)| fault)
    }

    fn of_fault(&self, health: Health, fault: &Fault) -> Headline {
        // A pause that is mostly another fault's would overstate this one.
        let is_its = |(_, pause): &Felt<'_>| self.main_fault(pause).is_some_and(|main| main.id == fault.id);
        let mut felt = Vec::from_iter(self.each_pause().map(|(whose, pause, _)| (whose, pause)).filter(is_its));
        if felt.is_empty() {
            let (basis, next_step) = (words::facts(fault), words::step_to_take(fault));
            return Headline { basis, next_step, ..Headline::of(health, words::evidence(fault, self.at())) };
        }
        felt.sort_by_key(|(whose, pause)| (most(pause.millis()), *whose));
        self.told(health, &felt, Cause::Fault(fault), Tense::Past)
    }

    /// `felt` has the longest first, and is not empty.
    fn told(&self, health: Health, felt: &[Felt<'_>], cause: Cause<'_>, tense: Tense) -> Headline {
        let ((client, _), pause) = felt[0];
        let (id, charges) = (&client.name.client_id, pause.slices.charges(&pause.span));
        let (who, spent) = (self.who_felt(felt, tense), format!("For {id} that was {}.", charges_in_words(&charges)));
        let mut headline = match cause {
            Cause::Fault(fault) => {
                // A list of candidates would only say the cause again.
                let evidence = (fault.candidates.len() == 1).then(|| words::evidence(fault, self.at()));
                Headline {
                    basis: evidence.into_iter().chain(words::facts(fault)).chain([spent]).collect(),
                    next_step: words::step_to_take(fault),
                    ..Headline::of(health, format!("{who}: {}.", words::cause(fault)))
                }
            }
            Cause::Finding(finding) => Headline {
                verdict: format!("{who}, {}.", chief_charge(&charges)),
                basis: vec![finding.evidence.clone()],
                ..Headline::of_finding(health, finding)
            },
            Cause::Unknown => Headline::of(health, format!("{who}, {}.", chief_charge(&charges))),
        };
        if let Some(advice) = self.advice_to(client).filter(|_| health != Health::Stalled) {
            let steps = headline.next_step.into_iter().chain([format!("For {id}: {}", advice.words)]);
            headline.next_step = Some(Vec::from_iter(steps).join(" "));
        }
        headline
    }

    /// Such as "At 14:03:10Z orders and billing paused for up to 30.2 s".
    fn who_felt(&self, felt: &[Felt<'_>], tense: Tense) -> String {
        let ((first, _), pause) = felt[0];
        let clients = BTreeSet::from_iter(felt.iter().map(|((key, _), _)| key));
        let (mut apps, mut seen) =
            (Vec::from_iter(felt.iter().map(|((key, _), _)| app_of(&key.name.client_id))), BTreeSet::new());
        apps.retain(|app| seen.insert(app.clone()));
        if apps.len() > APPS_NAMED {
            let more = counted(apps.drain(APPS_NAMED - 1..).count(), "more app");
            apps.push(more);
        }
        let who = match (clients.len(), apps.len()) {
            (1, _) if self.diagnosis.fleet.is_some() => format!("{} on {}", first.name.client_id, first.instance),
            (1, _) => first.name.client_id.to_string(),
            (count, 1) => format!("{count} clients of {}", apps[0]),
            _ => listed(apps.into_iter(), "and"),
        };
        let (has, was, up_to) = if clients.len() == 1 { ("has", "was", "") } else { ("have", "were", "up to ") };
        let up_to = if clients.len() == 1 && self.is_encrypted(first) { "at least " } else { up_to };
        let (start, length) = (moment(Timestamp(pause.span.start / 1_000_000), self.at()), span(pause.millis()));
        match (pause.kind(), tense) {
            (PauseKind::Stop, Tense::Lasting) => format!("{who} {has} been paused for {up_to}{length}"),
            (PauseKind::Slowdown, Tense::Lasting) => format!("{who} {has} been slowed for {up_to}{length}"),
            (PauseKind::Stop, Tense::Past) => format!("At {start} {who} paused for {up_to}{length}"),
            (PauseKind::Slowdown, Tense::Past) => format!("At {start} {who} {was} slowed for {up_to}{length}"),
        }
    }
}
