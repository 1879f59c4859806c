//! Builds the views from a diagnosis.

mod clients;
mod cluster;
mod errors;
mod faults;
pub mod finished;
mod headline;
mod notes;
mod pauses;
mod window;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use itertools::Itertools;

use crate::diagnose::Diagnosis;
use crate::diagnose::checks::faults::finding_of;
use crate::diagnose::evidence::Span;
use crate::diagnose::evidence::history::{Open, unfinished};
use crate::diagnose::faults::Fault;
use crate::diagnose::filter::{Filter, Search};
use crate::diagnose::pauses::incident::Incident;
use crate::diagnose::pauses::tally::{ClientKey, Tally};
use crate::diagnose::tables::HashMap;
use crate::diagnose::view::*;
use crate::diagnose::words::story;
use crate::event::{Blame, BlindReason, Finding, FindingKind, Origin, Slice, Stall, StallHead, Timestamp};
use crate::text::generated_ids::app_of;

/// Lists inside one entry.
const MAX_INNER: usize = 50;
const APPS_SUGGESTED: usize = 8;

/// A diagnosis seen through a filter. Each list holds at most `limit` entries.
pub struct Query<'a> {
    diagnosis: &'a Diagnosis,
    filter: &'a Filter,
    /// It ends now at the latest.
    window: Span,
    /// The stalls that were open at its end, and no longer are.
    ended_since: Vec<(Origin, Open)>,
    faults: OnceCell<Vec<Cow<'a, Fault>>>,
    /// Where each id is in `faults`.
    fault_places: OnceCell<HashMap<u64, usize>>,
    findings: OnceCell<Vec<Cow<'a, Finding>>>,
    tally: Cow<'a, Tally>,
    limit: usize,
    search: Search,
    /// The one client whose pauses are wanted, which spares charging the others'.
    only: Option<&'a ClientKey>,
    charged: OnceCell<pauses::AllCharged<'a>>,
    /// By fault id.
    costs: OnceCell<HashMap<u64, faults::Cost>>,
}

impl Diagnosis {
    /// Totals cover the whole run. Under a filter, they are worked out afresh from the history.
    pub fn view<'a>(&'a self, filter: &'a Filter, limit: usize) -> Query<'a> {
        Query {
            diagnosis: self,
            filter,
            window: self.window(filter),
            ended_since: filter.until.map_or_else(Vec::new, |until| self.open_at(until)),
            faults: OnceCell::new(),
            fault_places: OnceCell::new(),
            findings: OnceCell::new(),
            tally: if *filter == self.scope { Cow::Borrowed(&self.tally) } else { Cow::Owned(self.tally_of(filter)) },
            limit,
            search: Search::default(),
            only: None,
            charged: OnceCell::new(),
            costs: OnceCell::new(),
        }
    }

    /// Why a filter cannot match anything here, if it names a client, a topic or a time that never appears.
    pub fn rules_out(&self, filter: &Filter) -> Option<String> {
        if let Some((since, until)) = filter.since.zip(filter.until).filter(|(since, until)| since > until) {
            return Some(format!("Since ({since}) is after Until ({until}), so nothing can match; swap them."));
        }
        let first = self.first?;
        let has_topic =
            |topic: &str| self.cluster.has_topic(topic) || self.tally.rows.iter().any(|(_, name, ..)| **name == *topic);
        let last = self.last.max(self.now);
        if !filter.admits_span(first, last) {
            return Some(format!("The events run from {first} to {last}, outside the time asked for."));
        }
        let clients = || self.answers.0.keys().chain(self.tally.clients.keys()).map(|key| &key.name);
        if let Some(wanted) = filter.client.as_ref().filter(|_| !clients().any(|client| filter.admits_client(client))) {
            let apps = BTreeSet::from_iter(clients().map(|client| app_of(&client.client_id)));
            let known = Vec::from_iter(apps.into_iter().take(APPS_SUGGESTED)).join(", ");
            let known = if known.is_empty() { known } else { format!(" Among the apps are: {known}.") };
            return Some(format!("Nothing matches: no client or app is called '{wanted}' in these events.{known}"));
        }
        let topic = filter.topic.as_deref().filter(|topic| !has_topic(topic))?;
        let meant = Filter::parse_partition(topic).ok().filter(|(topic, _)| has_topic(topic));
        let hint = meant.map_or("", |_| " That is a partition, which has a filter of its own.");
        Some(format!("Nothing matches: no topic is called '{topic}' in these events.{hint}"))
    }

    /// Whether the run's topic filters left it nothing to measure.
    pub fn followed_no_topic(&self) -> bool {
        self.cluster.partitions().next().is_none()
            && self.findings.active.keys().any(|subject| subject.reason == Some(BlindReason::Filtered))
    }

    /// How many findings of a kind are raised now, and how many ever were.
    pub fn finding_counts(&self, kind: FindingKind) -> (usize, u64) {
        self.findings.counts(kind)
    }
}

fn page<T, V>(entries: Vec<T>, limit: usize, view: impl FnMut(T) -> V) -> Page<V> {
    Page { total: entries.len(), items: entries.into_iter().take(limit).map(view).collect() }
}

/// How many there are, and the first `count` in order. A storm's or a large cluster's are never all held.
fn first_of<T, K: Ord>(all: impl Iterator<Item = T>, count: usize, order: impl Fn(&T) -> K) -> (usize, Vec<T>) {
    let mut total = 0;
    let first = all.inspect(|_| total += 1).k_smallest_by_key(count, order).collect();
    (total, first)
}

/// Sorts milliseconds from most to least.
fn most(millis: f64) -> Reverse<u64> {
    Reverse((millis * 1000.0) as u64)
}

fn tidy(millis: f64) -> f64 {
    (millis.max(0.0) * 1000.0).round() / 1000.0
}

impl Query<'_> {
    pub fn searching(self, search: Search) -> Self {
        Self { search, ..self }
    }

    pub fn overview(&self) -> Overview {
        Overview {
            summary: self.summary(),
            findings: self.findings(),
            incidents: self.incidents(),
            clients: self.clients(),
            partitions: self.partitions(),
            brokers: self.brokers(),
            stalls: self.stalls(),
            waits: self.waits(),
            pauses: self.pauses(),
            faults: self.faults(),
            apps: self.apps(),
            errors: self.errors(),
            witness: self.witness(),
            baseline: None,
            comparison: None,
        }
    }

    pub fn witness(&self) -> Option<WitnessView> {
        self.diagnosis.witnessed.view(self.window, self.limit)
    }

    pub fn summary(&self) -> Summary {
        let (Diagnosis { history, cluster, incidents, .. }, now) = (self.diagnosis, self.at());
        let active: Vec<&Finding> = self.all_findings().filter(|finding| finding.cleared.is_none()).collect();
        let (filtered, total) = (*self.filter != Filter::default(), &self.tally.total);
        let changes_in_view = || {
            if self.filter.topic.is_none() && self.filter.has_times() && *self.filter != self.diagnosis.scope {
                return cluster
                    .moves
                    .iter()
                    .filter(|(time, _)| self.window.contains(time.0))
                    .map(|(_, count)| count)
                    .sum();
            }
            let partitions =
                cluster.partitions().filter(|(topic, number, _)| self.filter.admits_place(topic, Some(*number)));
            partitions.map(|(.., partition)| self.leader_changes(partition)).sum()
        };
        let mut summary = Summary {
            health: Health::Calm,
            verdict: String::new(),
            loss: None,
            basis: None,
            next_step: None,
            notes: Vec::new(),
            clock_skews: self.diagnosis.clock_skews.clone(),
            fleet: self.diagnosis.fleet.clone(),
            first: self.diagnosis.first.map(|first| first.max(Timestamp(self.window.start))),
            now,
            filter: self.filter.clone(),
            forgotten_until: history.forgotten_until.filter(|until| until.0 >= self.window.start),
            instances: self
                .runs()
                .map(|(origin, _)| origin.instance.clone())
                .collect::<BTreeSet<_>>()
                .into_iter()
                .take(MAX_INNER)
                .collect(),
            routes: self
                .runs()
                .flat_map(|(_, record)| record.run.routes.clone())
                .collect::<BTreeSet<_>>()
                .into_iter()
                .take(MAX_INNER)
                .collect(),
            clients: self.tally.clients.len(),
            stalls: total.stalls,
            waits: total.waits,
            pauses: self.tally.pauses.total(),
            records_unacknowledged: total.records_unacknowledged,
            open_stalls: self.open().count(),
            oldest_open_stall_ms: self
                .open()
                .map(|(_, open)| now.since(open.opened.head.start).as_millis() as f64)
                .reduce(f64::max),
            longest_stall_ms: total.longest_ms,
            overhead_ms: total.overheads.percentiles(),
            errors: total.errors.clone(),
            leader_changes: if filtered { changes_in_view() } else { cluster.leader_changes },
            incidents: if filtered { self.all_incidents().count() as u64 } else { incidents.total },
            active_findings: active.len(),
            blind_spots: active.iter().filter(|finding| finding.kind == FindingKind::BlindSpot).count(),
        };
        let headline = self.headline(&summary);
        summary.health = headline.health;
        Summary {
            loss: self.loss(&headline),
            notes: self.notes(&summary, &headline),
            basis: (!headline.basis.is_empty()).then(|| headline.basis.join(" ")),
            verdict: headline.verdict,
            next_step: headline.next_step,
            ..summary
        }
    }

    /// Those that are raised, by how much they explain; then those cleared, newest first.
    pub fn findings(&self) -> Page<Finding> {
        page(self.all_findings().collect(), self.limit, Finding::clone)
    }

    /// Newest first.
    pub fn incidents(&self) -> Page<IncidentView> {
        page(self.all_incidents().collect(), self.limit, |(whole, part)| self.incident(part.as_ref().unwrap_or(whole)))
    }

    pub fn stalls(&self) -> Page<StallView> {
        self.stalls_or_waits(|head| !head.is_wait())
    }

    pub fn waits(&self) -> Page<StallView> {
        self.stalls_or_waits(StallHead::is_wait)
    }

    /// Open ones first, then the longest.
    fn stalls_or_waits(&self, chosen: fn(&StallHead) -> bool) -> Page<StallView> {
        let history = &self.diagnosis.history;
        let chosen = |head: &StallHead| {
            chosen(head)
                && self.search.finds(head.topic.as_deref().or(head.name.as_deref()).unwrap_or_default(), head.partition)
        };
        let mut open = Vec::from_iter(self.open().filter(|(_, open)| chosen(&open.opened.head)));
        let mut ended = Vec::from_iter(
            history.stalls.iter().filter(|it| chosen(&it.stall.head) && self.filter.admits_ended(&it.stall)),
        );
        open.sort_by_key(|(_, open)| (open.opened.head.start, open.opened.head.stall_id));
        ended.sort_by_key(|it| (most(it.stall.duration_ms), it.stall.head.stall_id));
        let view = |origin: &Origin, incident_id, state, stall: Stall, slices: &[Slice]| StallView {
            instance: origin.instance.clone(),
            run_id: origin.run_id.clone(),
            incident_id,
            state,
            stall: Stall {
                blame_ms: match slices {
                    [] => self.diagnosis.blame_so_far(origin, &stall),
                    _ => Blame::of(&stall.nanos(), slices),
                },
                ..stall
            },
        };
        let first = open.iter().map(|(origin, Open { opened, incident, .. })| {
            view(origin, *incident, Some(opened.state), unfinished(opened, self.at()), &[])
        });
        let then = ended.iter().map(|it| view(&it.origin, it.incident, None, it.stall.clone(), &it.slices));
        Page { total: open.len() + ended.len(), items: first.chain(then).take(self.limit).collect() }
    }

    /// Each with its part in the window, if that is not all of it.
    fn all_incidents(&self) -> impl Iterator<Item = (&Incident, Option<Incident>)> {
        let filter = self.filter;
        let is_calm = |part: &Incident| {
            let has_fault = self.faults_in_window().any(|fault| fault.incident == Some(part.id));
            part.clients.is_empty() && part.leader_changes == 0 && !has_fault
        };
        let overlapping = self.diagnosis.incidents.all.iter().rev().filter(|incident| {
            (filter.client.is_none() || incident.clients.keys().any(|client| filter.admits_client(&client.name)))
                && (filter.topic.is_none()
                    || incident
                        .partitions
                        .topics()
                        .chain(&incident.created_topic)
                        .any(|topic| filter.admits_topic(topic)))
                && filter
                    .admits_span(incident.start, if incident.unresolved { self.diagnosis.now } else { incident.end })
        });
        overlapping
            .map(|whole| (whole, self.part_of(whole)))
            .filter(move |(_, part)| !part.as_ref().is_some_and(is_calm))
    }

    fn incident(&self, incident: &Incident) -> IncidentView {
        let during = incident.start.nanos()..=if incident.unresolved {
            i64::MAX
        } else {
            (incident.end + Duration::from_millis(1)).nanos()
        };
        let mut clients =
            Vec::from_iter(incident.clients.iter().filter(|(key, _)| self.filter.admits_client(&key.name)));
        clients.sort_by_cached_key(|(key, _)| (most(self.stalled(key, &during).total()), *key));
        let open = Vec::from_iter(self.open().filter(|(_, open)| open.incident == Some(incident.id)));
        let open_of = |key: &ClientKey| {
            open.iter()
                .filter(|(origin, _)| origin.instance == key.instance)
                .map(|(_, open)| open)
                .filter(|open| open.opened.head.client == key.name)
                .map(|open| open.opened.head.start)
                .collect::<Vec<_>>()
        };
        let clients: Vec<ClientView> = clients
            .into_iter()
            .take(MAX_INNER)
            .map(|(key, figures)| self.client(key, figures, &open_of(key), &during))
            .collect();
        let mut faults: Vec<_> = self.faults_in_window().filter(|fault| fault.incident == Some(incident.id)).collect();
        faults.sort_by_key(|fault| {
            (Reverse(self.cost(fault).all), finding_of(fault).is_none_or(FindingKind::is_benign), fault.id)
        });
        let costliest = faults.first().and_then(|fault| finding_of(fault));
        let of_faults = Vec::from_iter(faults.iter().filter_map(|fault| finding_of(fault)));
        let faults: Vec<FaultView> = faults.into_iter().take(MAX_INNER).map(|fault| self.fault(fault)).collect();
        let findings = self.all_findings().filter(|finding| finding.incident_id == Some(incident.id));
        let gravest = findings.clone().min_by_key(|finding| finding.kind);
        let (kind, (evidence, next_step)) = story::verdict(incident, costliest.zip(faults.first()), gravest);
        let kinds = BTreeSet::from_iter(
            findings.map(|finding| finding.kind).chain(of_faults.into_iter().filter(|kind| kind.is_benign())),
        );
        let open_stalls = open.len();
        IncidentView {
            incident_id: incident.id,
            start: incident.start,
            end: if incident.unresolved { self.at() } else { incident.end },
            ongoing: incident.unresolved || open_stalls > 0,
            kind,
            story: story::tell(incident, kind, &evidence, &faults, &clients, open_stalls),
            evidence,
            next_step,
            kinds: kind.into_iter().chain(kinds.into_iter().filter(|other| Some(*other) != kind)).collect(),
            faults,
            brokers: incident.brokers.iter().copied().collect(),
            leader_changes: incident.leader_changes,
            stalls: incident.stalls,
            partitions: Page {
                total: incident.partition_count,
                items: incident.partitions.iter().take(MAX_INNER).collect(),
            },
            clients,
        }
    }
}
