//! A client's counters: errors and ordinary traffic.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::connection::Ticket;
use crate::event::{Activity, Body, ClientName, Errors};
use crate::stats::Histogram;
use crate::track::budget::Budget;
use crate::track::cluster::Work;
use crate::track::outbox::Stamp;
use crate::track::shared::Context;
use crate::track::time::millis;
use crate::track::topics::{PartitionKey, TopicKey, TopicTable};
use crate::track::{EndpointId, Time};
use crate::wire::{Api, ErrorCode, Response};

/// Stands for every API but Produce, Fetch and Metadata in the traffic counters.
pub const OTHER_API: Api = Api(-1);
/// Stands for every code past the limit. Only a corrupt stream has that many.
pub const OTHER_ERROR: ErrorCode = ErrorCode(i16::MIN);
const MAX_ERROR_KINDS: usize = 256;
const ERRORS_INTERVAL: Duration = Duration::from_millis(500);
/// With more distinct errors than this waiting, repeats are reported less often, and in one line.
const FLOOD: usize = 100;
const REPEATS_INTERVAL: Duration = Duration::from_secs(10);
const MAX_PARTITIONS_PER_EVENT: usize = 10_000;
const SERVED_LATELY: Duration = Duration::from_secs(1);
const ACTIVITY_INTERVAL: Duration = Duration::from_secs(10);

/// Alerts need these to exist at zero: `increase()` misses a series that is born at 1.
const ALERTED_ERRORS: [(Api, ErrorCode); 5] = [
    (Api::PRODUCE, ErrorCode::NOT_LEADER_OR_FOLLOWER),
    (Api::PRODUCE, ErrorCode::NOT_ENOUGH_REPLICAS),
    (Api::FETCH, ErrorCode::NOT_LEADER_OR_FOLLOWER),
    (Api::FETCH, ErrorCode::FENCED_LEADER_EPOCH),
    (Api::METADATA, ErrorCode::LEADER_NOT_AVAILABLE),
];

/// What an error was about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Scope {
    Response,
    Topic(TopicKey),
    Partition(PartitionKey),
    /// A topic or partition that is past a limit, or filtered out.
    Folded,
}

#[derive(Debug, Default, Clone, Copy)]
pub struct Count {
    pub total: u64,
    last: Time,
}

#[derive(Debug, Default, Clone)]
pub struct Traffic {
    pub requests: u64,
    pub request_bytes: u64,
    pub response_bytes: u64,
    pub latency: Histogram,
}

impl Traffic {
    pub fn add(&mut self, other: &Self) {
        self.requests += other.requests;
        self.request_bytes += other.request_bytes;
        self.response_bytes += other.response_bytes;
        self.latency.add(&other.latency);
    }
}

pub struct Counters {
    /// The scrape's series.
    pub errors: HashMap<(Scope, Api, ErrorCode), Count>,
    pub totals: BTreeMap<(Api, ErrorCode), u64>,
    pub traffic: HashMap<(EndpointId, Api), Traffic>,
    pub retries: u64,
    /// Those that could not be read, and so are in no other figure.
    pub encrypted_exchanges: u64,
    pub transactional: bool,
    /// Of the answers since the last `activity` event.
    pub slowest: Duration,
    /// Topics in use that Metadata has called unknown since the last report.
    pub denied: HashSet<TopicKey>,
    /// Counts since the last `errors` events.
    unreported: HashMap<(Scope, Api, ErrorCode), u64>,
    next_errors_report: Time,
    /// What has been reported since `repeats_due` was set, and so is a repeat until then.
    reported: HashSet<(Scope, Api, ErrorCode)>,
    repeats_due: Time,
    /// Requests, Metadata requests and retries as of the last `activity` event, and its time.
    reported_activity: ([u64; 3], Time),
}

impl Counters {
    pub fn new(now: Time) -> Self {
        let totals = ALERTED_ERRORS.into_iter().map(|kind| (kind, 0)).collect();
        Self {
            errors: HashMap::default(),
            totals,
            traffic: HashMap::default(),
            retries: 0,
            encrypted_exchanges: 0,
            transactional: false,
            slowest: Duration::ZERO,
            denied: HashSet::default(),
            unreported: HashMap::default(),
            next_errors_report: now,
            reported: HashSet::default(),
            repeats_due: now,
            reported_activity: ([0; 3], now),
        }
    }

    pub fn count_request(&mut self, ticket: &Ticket, bytes: usize, stamp: Stamp<'_>, series: &Budget) {
        let mut key = traffic_key(ticket);
        if key.0 != EndpointId::OTHER && !self.traffic.contains_key(&key) && !series.claim(stamp) {
            key.0 = EndpointId::OTHER;
        }
        let traffic = self.traffic.entry(key).or_default();
        traffic.requests += 1;
        traffic.request_bytes += bytes as u64;
    }

    pub fn count_response(&mut self, ticket: &Ticket, response: &Response, stamp: Stamp<'_>) {
        let (endpoint, api) = traffic_key(ticket);
        let traffic = match self.traffic.get_mut(&(endpoint, api)) {
            Some(traffic) => traffic,
            None => self.traffic.entry((EndpointId::OTHER, api)).or_default(),
        };
        traffic.response_bytes += response.bytes as u64;
        traffic.latency.record(stamp.now.since(ticket.sent.at));
        // Being refused a too-new ApiVersions is how versions are negotiated.
        if response.error.is_error()
            && !(ticket.api.coordinator().is_some() && response.error.is_routine())
            && (ticket.api, response.error) != (Api::API_VERSIONS, ErrorCode::UNSUPPORTED_VERSION)
        {
            let error = self.count_total(ticket.api, response.error);
            self.count([Scope::Response; 2], ticket.api, error, stamp.now);
        }
    }

    pub fn count_error(&mut self, scope: Scope, api: Api, error: ErrorCode, cx: &Context<'_>) {
        if !error.is_error() {
            return;
        }
        let error = self.count_total(api, error);
        let unnamed = matches!(
            scope,
            Scope::Topic(TopicKey::OTHER) | Scope::Partition(PartitionKey { topic: TopicKey::OTHER, .. })
        );
        let settings = &cx.shared.settings;
        let labelled = match scope {
            Scope::Partition(key) if !settings.partition_label => Scope::Topic(key.topic),
            scope => scope,
        };
        let has_series = !unnamed
            && (self.errors.contains_key(&(labelled, api, error)) || cx.shared.series_budget.claim(cx.stamp()));
        let series = if has_series { labelled } else { Scope::Folded };
        let has_room = || self.unreported.len() < settings.max_partitions && cx.stamp().has_room_for(100);
        let is_named = !unnamed && (self.unreported.contains_key(&(scope, api, error)) || has_room());
        let event = if is_named { scope } else { Scope::Folded };
        self.count([series, event], api, error, cx.now);
    }

    /// Emits what has been counted since the last report, if one is due. `latencies` gives the usual one, and the
    /// longest of the requests that are still out.
    pub fn report(
        &mut self,
        client: &ClientName,
        latencies: impl FnOnce() -> (Option<Duration>, Duration),
        cx: &mut Context<'_>,
        force: bool,
    ) {
        let (topics, stamp) = (&cx.shared.topics, cx.stamp());
        if !self.unreported.is_empty() && (force || stamp.now >= self.next_errors_report) {
            self.next_errors_report = stamp.now + ERRORS_INTERVAL;
            self.report_errors(client, topics, stamp, force);
            self.denied.clear();
            self.unreported.shrink_to(2 * self.unreported.len());
        } else if stamp.now >= self.repeats_due {
            self.reported = HashSet::default();
        }
        let (before, since) = self.reported_activity;
        if force || stamp.now.since(since) >= ACTIVITY_INTERVAL {
            let requests_of = |only: Option<Api>| {
                self.traffic
                    .iter()
                    .filter(|((_, api), _)| only.is_none_or(|only| only == *api))
                    .map(|(_, traffic)| traffic.requests)
                    .sum()
            };
            let totals: [u64; 3] = [
                self.encrypted_exchanges.saturating_add(requests_of(None)),
                requests_of(Some(Api::METADATA)),
                self.retries,
            ];
            self.reported_activity = (totals, stamp.now);
            let [requests, metadata_requests, retries] = std::array::from_fn(|index| totals[index] - before[index]);
            if requests > 0 {
                let (interval_ms, (usual, so_far)) = (stamp.now.since(since).as_millis() as u64, latencies());
                stamp.emit(Body::Activity(Box::new(Activity {
                    client: client.clone(),
                    interval_ms,
                    requests,
                    metadata_requests,
                    retries,
                    writes_served_by: cx.cluster().brokers.serving(Work::Write, stamp.now - SERVED_LATELY),
                    reads_served_by: cx.cluster().brokers.serving(Work::Other, stamp.now - SERVED_LATELY),
                    slowest_ms: Some(millis(std::mem::take(&mut self.slowest).max(so_far)))
                        .filter(|_| self.encrypted_exchanges == 0),
                    usual_ms: usual.map(millis),
                })));
            }
        }
    }

    /// Drops the per-partition series that have not moved since `idle_since`.
    pub fn expire(&mut self, idle_since: Time, series: &Budget) {
        let expired = self.errors.extract_if(|(scope, ..), count| is_budgeted(*scope) && count.last < idle_since);
        series.release(expired.count());
        self.errors.shrink_to(2 * self.errors.len());
    }

    pub fn forget_endpoints(&mut self, gone: impl Fn(EndpointId) -> bool, series: &Budget) {
        for ((_, api), traffic) in self.traffic.extract_if(|(endpoint, _), _| gone(*endpoint)) {
            let [all, metadata, _] = &mut self.reported_activity.0;
            *all = all.saturating_sub(traffic.requests);
            *metadata = metadata.saturating_sub(if api == Api::METADATA { traffic.requests } else { 0 });
            series.release(1);
        }
    }

    pub fn topics(&self) -> impl Iterator<Item = TopicKey> {
        self.errors.keys().chain(self.unreported.keys()).filter_map(|(scope, ..)| match scope {
            Scope::Topic(topic) | Scope::Partition(PartitionKey { topic, .. }) => Some(*topic),
            Scope::Response | Scope::Folded => None,
        })
    }

    pub fn series_claimed(&self) -> usize {
        self.errors.keys().filter(|(scope, ..)| is_budgeted(*scope)).count()
            + self.traffic.keys().filter(|(endpoint, _)| *endpoint != EndpointId::OTHER).count()
    }

    fn count_total(&mut self, api: Api, error: ErrorCode) -> ErrorCode {
        let error = if self.totals.len() < MAX_ERROR_KINDS || self.totals.contains_key(&(api, error)) {
            error
        } else {
            OTHER_ERROR
        };
        *self.totals.entry((api, error)).or_default() += 1;
        error
    }

    fn count(&mut self, [series, event]: [Scope; 2], api: Api, error: ErrorCode, now: Time) {
        let count = self.errors.entry((series, api, error)).or_default();
        (count.total, count.last) = (count.total + 1, now);
        *self.unreported.entry((event, api, error)).or_default() += 1;
    }

    fn report_errors(&mut self, client: &ClientName, topics: &TopicTable, stamp: Stamp<'_>, force: bool) {
        let flood = self.unreported.len() > FLOOD;
        if force || !flood || stamp.now >= self.repeats_due {
            (self.reported, self.repeats_due) = (HashSet::default(), stamp.now + REPEATS_INTERVAL);
        }
        let mut counts = Vec::from_iter(self.unreported.extract_if(|key, _| !self.reported.contains(key)));
        self.reported.extend(counts.iter().map(|(key, _)| *key).filter(|_| flood));
        counts.sort_unstable();
        let lines = counts.into_iter().map(|((scope, api, error), count)| match scope {
            Scope::Response => ((None, api, error, count), None),
            Scope::Topic(topic) => ((Some(topic), api, error, count), None),
            Scope::Partition(key) => ((Some(key.topic), api, error, count), Some(key.partition)),
            Scope::Folded => ((Some(TopicKey::OTHER), api, error, count), None),
        });
        let mut lines: Vec<_> = lines.collect();
        if flood {
            lines.sort_unstable();
        }
        let alike = lines.chunk_by(|a, b| flood && a.0 == b.0 && a.1.is_some());
        for group in alike.flat_map(|group| group.chunks(MAX_PARTITIONS_PER_EVENT)) {
            let ((topic, api, error, count), partition) = group[0];
            let several = group.iter().filter_map(|(_, partition)| *partition).filter(|_| group.len() > 1);
            stamp.emit(Body::Errors(Box::new(Errors {
                client: client.clone(),
                topic: topic.map(|topic| topics.name(topic)),
                partition: partition.filter(|_| group.len() == 1),
                partitions: several.collect(),
                api: api.to_string().into(),
                error: error.name(),
                code: error.0,
                count: count * group.len() as u64,
                transactional: self.transactional,
                topic_in_use: partition.is_none() && topic.is_some_and(|topic| self.denied.contains(&topic)),
            })));
        }
    }
}

fn traffic_key(ticket: &Ticket) -> (EndpointId, Api) {
    (
        ticket.sent.endpoint,
        if matches!(ticket.api, Api::PRODUCE | Api::FETCH | Api::METADATA) { ticket.api } else { OTHER_API },
    )
}

fn is_budgeted(scope: Scope) -> bool {
    matches!(scope, Scope::Topic(_) | Scope::Partition(_))
}
