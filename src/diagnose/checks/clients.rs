//! Findings that are about one client.

use std::collections::BTreeSet;
use std::time::Duration;

use super::findings::{Findings, Subject};
use super::streaks::Streaks;
use crate::diagnose::evidence::cluster_state::{ClusterState, Place};
use crate::diagnose::pauses::tally::ClientKey;
use crate::diagnose::tables::HashMap;
use crate::diagnose::thresholds::Thresholds;
use crate::diagnose::words::next_steps;
use crate::event::{
    Activity, Blame, ClientSeen, Errors, FindingKind, Origin, Outcome, Reason, Sign, SignKind, Slice, Stall, StepKind,
    Timestamp, WireSettings,
};
use crate::text::span;
use crate::wire::ErrorCode;

const MAX_CLIENTS: usize = 10_000;
/// Evidence that comes in bursts keeps its finding raised for this long.
pub const LINGER: Duration = Duration::from_secs(30);
const SIGN_REPEATS_WITHIN: Duration = Duration::from_secs(7);
const UNREFRESHED_MS: f64 = 2000.0;
/// Possibly lost records deserve a longer look.
pub const LINGER_AFTER_LOSS: Duration = Duration::from_secs(600);
/// Requests a second. A client with default backoff stays under half of this in an outage.
const STORM_FLOOR: f64 = 20.0;

#[derive(Default)]
struct Client {
    seen: Option<ClientSeen>,
    /// Of Metadata requests and of retries, a second, outside storms.
    usual_rates: Option<[f64; 2]>,
    last_refresh: Timestamp,
    /// The longest own wait that its `slow_retry` finding cites.
    cited_wait_ms: f64,
}

#[derive(Default)]
pub struct ClientChecks {
    clients: HashMap<ClientKey, Client>,
    /// By client and partition.
    refusals: Streaks,
    /// Those whose `slow_retry` finding may no longer say what their pauses do.
    pub to_advise: BTreeSet<ClientKey>,
}

impl ClientChecks {
    pub fn seen(&self, client: &ClientKey) -> Option<&ClientSeen> {
        self.clients.get(client)?.seen.as_ref()
    }

    /// A run that has just begun knows less of a client than the one before it did.
    pub fn introduce(&mut self, client: ClientKey, mut seen: ClientSeen) {
        let known = &mut self.client(client).seen;
        if let Some(before) = known.take() {
            if seen.software_name.is_none() {
                (seen.software_name, seen.software_version) = (before.software_name, before.software_version);
            }
            if seen.settings == WireSettings::default() {
                seen.settings = WireSettings { weak_ack_topics: Vec::new(), ..before.settings };
            }
        }
        *known = Some(seen);
    }

    pub fn stall(&mut self, origin: &Origin, stall: &Stall) {
        if let Some(place) = stall.head.place().filter(|_| stall.outcome == Outcome::Recovered) {
            self.refusals.end(|| (ClientKey::new(&origin.instance, &stall.head.client), place));
        }
    }

    fn slow_retry(
        &mut self,
        client: &ClientKey,
        stall: &Stall,
        own: f64,
        now: Timestamp,
        findings: &mut Findings,
    ) -> Subject {
        let subject = Subject { client: Some(client.clone()), ..Subject::of(FindingKind::SlowRetry) };
        let (raised, known) = (findings.renew(&subject, now + LINGER), self.client(client.clone()));
        if !raised || own > known.cited_wait_ms {
            known.cited_wait_ms = own;
            let evidence = format!(
                "Client {} stalled for {} on {}, of which {} was its own wait.",
                client.name.client_id,
                span(stall.duration_ms),
                stall.head.subject(),
                span(own)
            );
            findings.raise(subject.clone(), now, now + LINGER, (evidence, next_steps::next_step(subject.kind)));
        }
        subject
    }

    pub fn activity(
        &mut self,
        origin: &Origin,
        activity: &Activity,
        time: Timestamp,
        thresholds: &Thresholds,
        findings: &mut Findings,
    ) {
        let key = ClientKey::new(&origin.instance, &activity.client);
        let client = self.client(key.clone());
        if activity.metadata_requests > 0 {
            client.last_refresh = time;
        }
        // The last interval of a run can be a few milliseconds, which would inflate any rate.
        let rates = [activity.metadata_requests, activity.retries]
            .map(|count| count as f64 * 1000.0 / activity.interval_ms.max(5000) as f64);
        let usual = client.usual_rates.unwrap_or_default();
        let Some(index) =
            (0..2).find(|index| rates[*index] > STORM_FLOOR.max(usual[*index] * thresholds.retry_storm_factor))
        else {
            client.usual_rates = Some(
                client.usual_rates.map_or(rates, |usual| [0, 1].map(|index| usual[index] * 0.9 + rates[index] * 0.1)),
            );
            return;
        };
        let against =
            client.usual_rates.map_or(String::new(), |usual| format!(", against its usual {:.1}", usual[index]));
        let evidence = format!(
            "Client {} sent {:.0} {} a second{against}.",
            key.name.client_id,
            rates[index],
            ["Metadata requests", "retries"][index]
        );
        let next_step = next_steps::next_step(FindingKind::RetryStorm);
        findings.raise(
            Subject { client: Some(key), ..Subject::of(FindingKind::RetryStorm) },
            time,
            time + LINGER,
            (evidence, next_step),
        );
    }

    pub fn errors(
        &mut self,
        origin: &Origin,
        errors: &Errors,
        time: Timestamp,
        cluster: &ClusterState,
        thresholds: &Thresholds,
        findings: &mut Findings,
    ) {
        let code = ErrorCode(errors.code);
        if code.is_too_few_replicas() || (code.is_leadership() && &*errors.api != "Metadata") {
            for place in errors.places() {
                let client = ClientKey::new(&origin.instance, &errors.client);
                self.refusal((client, place), errors, time, cluster, thresholds, findings);
            }
        }
    }

    fn refusal(
        &mut self,
        (client, place): (ClientKey, Place),
        errors: &Errors,
        time: Timestamp,
        cluster: &ClusterState,
        thresholds: &Thresholds,
        findings: &mut Findings,
    ) {
        let (topic, partition, client_id) = (&place.0, place.1, &errors.client.client_id);
        let code = ErrorCode(errors.code);
        if code.is_too_few_replicas() {
            // A broker also answers 19 while it cannot check a transaction with its coordinator.
            let ambiguous = errors.transactional
                && code == ErrorCode::NOT_ENOUGH_REPLICAS
                && !cluster.under_replicated.contains(&place);
            if ambiguous && self.refusals.extend((&client, &place), time) < thresholds.settle_time {
                return;
            }
            let evidence = format!("Client {client_id} was refused on {topic}/{partition} with {}.", errors.error);
            return findings.raise(
                Subject { topic: Some(topic.clone()), ..Subject::of(FindingKind::IsrShrink) },
                time,
                time + LINGER,
                (evidence, next_steps::next_step(FindingKind::IsrShrink)),
            );
        }
        // A partition with no leader has its own finding.
        if cluster.leaderless.contains(&place) {
            return;
        }
        let lasted = self.refusals.extend((&client, &place), time);
        if lasted <= thresholds.metadata_lag_after
            || self.clients.get(&client).is_none_or(|client| time.since(client.last_refresh) > LINGER)
        {
            return;
        }
        if !findings.active.contains_key(&Subject { client: Some(client), ..Subject::of(FindingKind::StaleClient) }) {
            let leader = cluster.get(&place).and_then(|partition| partition.leader());
            let named = leader.map_or(String::new(), |leader| format!(", which names broker {leader}"));
            let evidence = format!(
                "Client {client_id} has got {} on {topic}/{partition} for {}, though it keeps refreshing Metadata{named}.",
                errors.error,
                span(lasted.as_millis() as f64)
            );
            findings.raise(
                Subject { broker: leader, ..Subject::of(FindingKind::MetadataLag) },
                time,
                time + LINGER,
                (evidence, next_steps::next_step(FindingKind::MetadataLag)),
            );
        }
    }

    pub fn sign(&mut self, origin: &Origin, sign: &Sign, time: Timestamp, findings: &mut Findings) {
        let Some(client) = sign.client.as_ref().map(|name| ClientKey::new(&origin.instance, name)) else { return };
        let (id, place, detail) = (&client.name.client_id, sign.place(), &sign.detail);
        let (kind, linger, evidence) = match sign.sign {
            SignKind::OldLeaderUsed | SignKind::NeverRefreshed => {
                let library = self
                    .seen(&client)
                    .and_then(ClientSeen::software)
                    .map_or(String::new(), |software| format!(" ({software})"));
                (FindingKind::StaleClient, LINGER, format!("Client {id}{library} on {place}: {detail}."))
            }
            SignKind::StillWaiting => {
                self.to_advise.insert(client.clone());
                (FindingKind::SlowRetry, LINGER, format!("Client {id} on {place} {detail}."))
            }
            SignKind::PartitionDropped => (
                FindingKind::StuckConsumer,
                SIGN_REPEATS_WITHIN,
                format!(
                    "Client {id} is stuck on {place}: it reads other partitions and is still in its group, but {detail}."
                ),
            ),
            SignKind::RecordsSkipped => {
                (FindingKind::RecordsSkipped, LINGER_AFTER_LOSS, format!("Client {id} on {place}: {detail}."))
            }
            SignKind::MisroutedWrite => {
                (FindingKind::MisroutedWrite, LINGER_AFTER_LOSS, format!("Client {id} on {place}: {detail}."))
            }
            _ => return,
        };
        findings.raise(
            Subject { client: Some(client), ..Subject::of(kind) },
            time,
            time + linger,
            (evidence, next_steps::next_step(kind)),
        );
    }

    pub fn keep_only(&mut self, is_known: impl Fn(&ClientKey) -> bool) {
        self.clients.retain(|client, _| is_known(client));
        self.clients.shrink_to_fit();
    }

    pub fn forget_broken_streaks(&mut self, now: Timestamp) {
        self.refusals.forget_broken(now);
    }

    pub fn redate(&mut self, millis: i64) {
        self.clients.values_mut().for_each(|client| client.last_refresh.redate(millis));
        self.refusals.redate(millis);
    }

    /// Names a client whose own wait was most of a stall, and returns that finding. It also names one that went on
    /// sending to a broker that refused it, and did not ask who leads.
    pub fn charged(
        &mut self,
        client: &ClientKey,
        stall: &Stall,
        slices: &[Slice],
        now: Timestamp,
        thresholds: &Thresholds,
        findings: &mut Findings,
    ) -> Option<Subject> {
        let own = Blame::of(&stall.nanos(), slices).client;
        let is_slow = (stall.outcome, stall.head.is_wait(), stall.spans_rebalance())
            == (Outcome::Recovered, false, false)
            && own * 2.0 > stall.duration_ms
            && own >= thresholds.slow_retry_after.as_secs_f64() * 1000.0;
        let slow_retry = is_slow.then(|| self.slow_retry(client, stall, own, now, findings));
        if findings.counts(FindingKind::SlowRetry).0 > 0 && own > 0.0 {
            self.to_advise.insert(client.clone());
        }
        let unrefreshed = slices
            .iter()
            .filter(|slice| slice.why.reason == Reason::StaleMetadata)
            .map(|slice| slice.end - slice.start)
            .sum::<i64>() as f64
            / 1e6;
        let refusals = || {
            stall
                .steps
                .iter()
                .take_while(|step| step.step != StepKind::ToldLeader)
                .filter(|step| step.step == StepKind::Refused)
        };
        if unrefreshed >= UNREFRESHED_MS && refusals().count() >= 3 {
            let (id, error) = (&client.name.client_id, stall.head.error.as_deref().unwrap_or_default());
            let evidence = format!(
                "Client {id} did not refresh Metadata after {error} on {}: it was refused {} times in {} before it asked.",
                stall.head.subject(),
                refusals().count(),
                span(unrefreshed)
            );
            let subject = Subject { client: Some(client.clone()), ..Subject::of(FindingKind::StaleClient) };
            findings.raise(subject, now, now + LINGER, (evidence, next_steps::next_step(FindingKind::StaleClient)));
        }
        slow_retry
    }

    /// Generated client ids pile up for ever, and little is lost by starting again.
    fn client(&mut self, key: ClientKey) -> &mut Client {
        if self.clients.len() >= MAX_CLIENTS && !self.clients.contains_key(&key) {
            self.clients.clear();
        }
        self.clients.entry(key).or_default()
    }
}
