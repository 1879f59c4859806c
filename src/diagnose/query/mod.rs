//! Builds the views from a diagnosis.

mod cluster;
mod faults;
mod pauses;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::BTreeSet;

use foldhash::HashMap;

use super::history::unfinished;
use super::incident::Incident;
use super::incidents::LEADERLESS_MEMORY;
use super::tally::ClientFigures;
use super::view::*;
use super::{ClientKey, Diagnosis, Filter, Tally, story};
use crate::event::{Blame, BlindReason, Finding, FindingKind, StallHead, Timestamp};

/// Lists inside one entry.
const MAX_INNER: usize = 50;

/// A diagnosis seen through a filter. Each list holds at most `limit` entries.
pub struct Query<'a> {
    diagnosis: &'a Diagnosis,
    filter: &'a Filter,
    tally: Cow<'a, Tally>,
    limit: usize,
    charged: OnceCell<pauses::Charged<'a>>,
    /// By fault id.
    costs: OnceCell<HashMap<u64, faults::Cost>>,
}

impl Diagnosis {
    /// Totals cover the whole run. Under a filter, they are worked out afresh from the history.
    pub fn view<'a>(&'a self, filter: &'a Filter, limit: usize) -> Query<'a> {
        let mut tally = Cow::Borrowed(&self.tally);
        if *filter != self.scope {
            let mut afresh = Tally::default();
            self.tally
                .clients
                .keys()
                .filter(|client| filter.admits_client(&client.name))
                .for_each(|client| _ = afresh.client(client.clone()));
            let stalls = self
                .history
                .stalls
                .iter()
                .filter(|recorded| filter.admits_stall(&recorded.stall.head, recorded.stall.followed_until()));
            stalls.for_each(|recorded| afresh.add_stall(&recorded.origin.instance, &recorded.stall));
            self.history
                .errors
                .iter()
                .filter(|(_, errors, time)| filter.admits_errors(errors, *time))
                .for_each(|(instance, errors, _)| afresh.add_errors(instance, errors));
            tally = Cow::Owned(afresh);
        }
        Query { diagnosis: self, filter, tally, limit, charged: OnceCell::new(), costs: OnceCell::new() }
    }

    /// Why a filter cannot match anything here, if it names a topic or a time that never appears.
    pub fn rules_out(&self, filter: &Filter) -> Option<String> {
        let first = self.first?;
        let has_topic = |topic: &str| {
            self.cluster.partitions.keys().any(|(name, _)| **name == *topic)
                || self.tally.rows.keys().any(|(_, name, _)| **name == *topic)
        };
        if !filter.admits_span(first, self.now) {
            return Some(format!("The events run from {first} to {}, outside the time asked for.", self.now));
        }
        filter
            .topic
            .as_ref()
            .filter(|topic| !has_topic(topic))
            .map(|topic| format!("No topic is called '{topic}' in these events."))
    }

    /// Whether the run's topic filters left it nothing to measure.
    pub fn followed_no_topic(&self) -> bool {
        self.cluster.partitions.is_empty()
            && self.findings.active.keys().any(|subject| subject.reason == Some(BlindReason::Filtered))
    }

    /// How many findings of a kind are raised now, and how many ever were.
    pub fn finding_counts(&self, kind: FindingKind) -> (usize, u64) {
        (self.findings.active_of(kind), self.findings.raised[kind as usize])
    }
}

fn page<T, V>(entries: Vec<T>, limit: usize, view: impl FnMut(T) -> V) -> Page<V> {
    Page { total: entries.len(), items: entries.into_iter().take(limit).map(view).collect() }
}

/// Sorts milliseconds from most to least.
fn most(millis: f64) -> Reverse<u64> {
    Reverse((millis * 1000.0) as u64)
}

fn tidy(millis: f64) -> f64 {
    (millis.max(0.0) * 1000.0).round() / 1000.0
}

impl Query<'_> {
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
            witness: self.witness(),
        }
    }

    pub fn witness(&self) -> Option<WitnessView> {
        self.diagnosis.witnessed.view(self.diagnosis.now, self.limit)
    }

    pub fn summary(&self) -> Summary {
        let Diagnosis { history, cluster, incidents, now, .. } = self.diagnosis;
        let active: Vec<&Finding> = self.all_findings().filter(|finding| finding.cleared.is_none()).collect();
        let (filtered, total) = (*self.filter != Filter::default(), &self.tally.total);
        let changes_in_view = || {
            let partitions = cluster.partitions.iter().filter(|((topic, _), _)| self.filter.admits_topic(topic));
            partitions
                .flat_map(|(_, partition)| partition.terms.iter())
                .filter(|term| term.counted && self.filter.admits_span(term.first_seen, term.first_seen))
                .count() as u64
        };
        let mut summary = Summary {
            health: Health::Calm,
            verdict: String::new(),
            first: self.diagnosis.first,
            now: *now,
            filter: self.filter.clone(),
            forgotten_until: history.forgotten_until,
            instances: history
                .runs
                .keys()
                .map(|origin| origin.instance.clone())
                .collect::<BTreeSet<_>>()
                .into_iter()
                .take(MAX_INNER)
                .collect(),
            routes: history
                .runs
                .values()
                .flat_map(|run| run.routes.clone())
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
        let oldest = self.open().map(|(_, open)| &open.opened.head).min_by_key(|head| (head.start, head.stall_id));
        let leaderless = cluster
            .seen_leaderless(*now, LEADERLESS_MEMORY)
            .map(|(place, _)| place)
            .filter(|(topic, _)| self.filter.admits_topic(topic) && self.filter.admits_span(*now, *now));
        let costliest = self.costliest_fault(oldest.is_some(), &active);
        let mut stalled: Vec<_> = self
            .each_pause()
            .filter(|(.., state)| state.is_some())
            .map(|((client, _), pause, _)| (most(pause.millis()), &*client.name.client_id))
            .collect();
        stalled.sort_unstable();
        let going_on = story::GoingOn {
            active: &active,
            oldest,
            costliest: costliest.map(|fault| fault.evidence(*now)),
            stalled: stalled.into_iter().map(|(_, client)| client).collect(),
            leaderless: leaderless.min(),
        };
        (summary.health, summary.verdict) = story::sum_up(&summary, &going_on, filtered);
        if let Some(reason) = self.diagnosis.rules_out(self.filter) {
            (summary.health, summary.verdict) = (Health::Waiting, reason);
        } else if let (Health::Waiting, false, Some(address)) =
            (summary.health, filtered, cluster.dead_addresses.iter().min())
        {
            (summary.health, summary.verdict) =
                (Health::Trouble, format!("A client connected, but the broker at {address} cannot be reached."));
        }
        summary
    }

    /// Those that are raised, by how much they explain; then those cleared, newest first.
    pub fn findings(&self) -> Page<Finding> {
        page(self.all_findings().collect(), self.limit, Finding::clone)
    }

    /// Newest first.
    pub fn incidents(&self) -> Page<IncidentView> {
        page(self.all_incidents().collect(), self.limit, |incident| self.incident(incident))
    }

    /// Those stalled now first, then by stalled time.
    pub fn clients(&self) -> Page<ClientView> {
        let mut open: HashMap<ClientKey, Vec<Timestamp>> = HashMap::default();
        self.open().for_each(|(origin, stall)| {
            open.entry(ClientKey::new(&origin.instance, &stall.opened.head.client))
                .or_default()
                .push(stall.opened.head.start)
        });
        let (unknown, mut clients) = (ClientFigures::default(), Vec::from_iter(&self.tally.clients));
        clients.extend(
            open.keys().filter(|client| !self.tally.clients.contains_key(client)).map(|client| (client, &unknown)),
        );
        clients.sort_by_key(|(key, figures)| {
            (!open.contains_key(key), most(figures.stalled.millis()), most(figures.longest_gap_ms.unwrap_or(0.0)), *key)
        });
        page(clients, self.limit, |(key, figures)| ClientView {
            charged_ms: self.charged_ms(key, i64::MIN..=i64::MAX),
            ..self.client(key, figures, open.get(key).map_or(&[], Vec::as_slice))
        })
    }

    pub fn stalls(&self) -> Page<StallView> {
        self.stalls_or_waits(|head| !head.is_wait())
    }

    pub fn waits(&self) -> Page<StallView> {
        self.stalls_or_waits(StallHead::is_wait)
    }

    /// Open ones first, then the longest.
    fn stalls_or_waits(&self, chosen: fn(&StallHead) -> bool) -> Page<StallView> {
        let Diagnosis { history, now, .. } = self.diagnosis;
        let open = self.open().filter(|(_, open)| chosen(&open.opened.head)).map(|(origin, open)| {
            (origin, open.incident, Some(open.opened.state), Cow::Owned(unfinished(&open.opened, *now)))
        });
        let ended = history
            .stalls
            .iter()
            .filter(|recorded| chosen(&recorded.stall.head))
            .filter(|recorded| self.filter.admits_stall(&recorded.stall.head, recorded.stall.followed_until()));
        let mut stalls: Vec<_> = open
            .chain(ended.map(|recorded| (&recorded.origin, recorded.incident, None, Cow::Borrowed(&recorded.stall))))
            .collect();
        stalls.sort_by_key(|(_, _, state, stall)| (state.is_none(), most(stall.duration_ms), stall.head.stall_id));
        page(stalls, self.limit, |(origin, incident_id, state, stall)| StallView {
            instance: origin.instance.clone(),
            run_id: origin.run_id.clone(),
            incident_id,
            state,
            stall: stall.into_owned(),
        })
    }

    fn open(&self) -> impl Iterator<Item = (&crate::event::Origin, &super::history::Open)> {
        self.diagnosis
            .history
            .open()
            .filter(|(_, open)| self.filter.admits_stall(&open.opened.head, self.diagnosis.now))
    }

    /// A finding that names no client or topic concerns them all.
    fn all_findings(&self) -> impl Iterator<Item = &Finding> {
        let (findings, filter) = (&self.diagnosis.findings, self.filter);
        findings.active.values().map(|active| &active.finding).chain(findings.cleared.iter().rev()).filter(|finding| {
            finding.client.as_ref().is_none_or(|client| filter.admits_client(client))
                && finding.topic.as_ref().is_none_or(|topic| filter.admits_topic(topic))
                && filter.admits_span(finding.raised, finding.cleared.unwrap_or(self.diagnosis.now))
        })
    }

    fn all_incidents(&self) -> impl Iterator<Item = &Incident> {
        let filter = self.filter;
        self.diagnosis.incidents.all.iter().rev().filter(|incident| {
            (filter.client.is_none() || incident.clients.keys().any(|client| filter.admits_client(&client.name)))
                && (filter.topic.is_none()
                    || incident
                        .partitions
                        .iter()
                        .map(|(topic, _)| topic)
                        .chain(&incident.created_topic)
                        .any(|topic| filter.admits_topic(topic)))
                && filter
                    .admits_span(incident.start, if incident.unresolved { self.diagnosis.now } else { incident.end })
        })
    }

    fn incident(&self, incident: &Incident) -> IncidentView {
        let mut clients: Vec<_> = incident.clients.iter().collect();
        clients.sort_by_key(|(key, figures)| (most(figures.stalled.millis()), *key));
        let open_of = |key: &ClientKey| {
            let stalls = self
                .diagnosis
                .history
                .runs
                .iter()
                .filter(|(origin, _)| incident.unresolved && origin.instance == key.instance)
                .flat_map(|(_, run)| run.open.values());
            stalls
                .filter(|open| open.incident == Some(incident.id) && open.opened.head.client == key.name)
                .map(|open| open.opened.head.start)
                .collect::<Vec<_>>()
        };
        let clients: Vec<ClientView> = clients
            .into_iter()
            .take(MAX_INNER)
            .map(|(key, figures)| ClientView {
                charged_ms: self.charged_ms(
                    key,
                    incident.start.nanos()..=if incident.unresolved { i64::MAX } else { incident.end.nanos() },
                ),
                ..self.client(key, figures, &open_of(key))
            })
            .collect();
        let mut faults: Vec<_> =
            self.diagnosis.faults.all().filter(|fault| fault.incident == Some(incident.id)).collect();
        faults.sort_by_key(|fault| (Reverse(self.cost(fault).all), fault.kind.finding().is_none(), fault.id));
        let faults: Vec<FaultView> = faults.into_iter().take(MAX_INNER).map(|fault| self.fault(fault)).collect();
        let (kind, (evidence, next_step)) = story::verdict(incident, faults.first());
        let kinds: BTreeSet<FindingKind> = incident
            .explanations
            .iter()
            .map(|(subject, _)| subject.kind)
            .chain(incident.findings.keys().copied())
            .collect();
        let mut partitions: Vec<_> = incident.partitions.iter().collect();
        partitions.sort_unstable();
        let open_stalls = self.diagnosis.history.open_in(incident.id);
        IncidentView {
            incident_id: incident.id,
            start: incident.start,
            end: if incident.unresolved { self.diagnosis.now } else { incident.end },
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
            partitions: Page { total: incident.partition_count, ..page(partitions, MAX_INNER, Clone::clone) },
            clients,
        }
    }

    /// `open` holds the start of each of its open stalls.
    fn client(&self, key: &ClientKey, client: &ClientFigures, open: &[Timestamp]) -> ClientView {
        let (figures, blame) = (&client.figures, client.stalled.blame_ms);
        ClientView {
            key: key.clone(),
            software: self.diagnosis.client_checks.software(key).map(|(name, version)| format!("{name} {version}")),
            stalled_ms: client.stalled.millis(),
            blame_ms: Blame { cluster: tidy(blame.cluster), client: tidy(blame.client), unknown: tidy(blame.unknown) },
            charged_ms: Default::default(),
            stalls: figures.stalls,
            open_stalls: open.len(),
            oldest_open_stall_ms: open.iter().min().map(|start| self.diagnosis.now.since(*start).as_millis() as f64),
            longest_stall_ms: figures.longest_ms,
            longest_gap_ms: client.longest_gap_ms,
            baseline_ms: client.baseline_ms,
            overhead_ms: figures.overheads.percentiles(),
            records_delayed: figures.records_delayed,
            records_unacknowledged: figures.records_unacknowledged,
            waits: figures.waits,
            longest_unresolved_ms: client.longest_unresolved_ms,
            errors: figures.errors.clone(),
        }
    }
}
