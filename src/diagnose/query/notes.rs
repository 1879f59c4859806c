//! What stands under the headline: records lost, the proof that Kafka was innocent, and what no fault tells.

use std::collections::BTreeSet;

use super::Query;
use super::headline::Headline;
use crate::diagnose::checks::faults::finding_of;
use crate::diagnose::evidence::Span;
use crate::diagnose::faults::FaultKind;
use crate::diagnose::view::{Health, Note, Summary};
use crate::diagnose::words::phrases::{listed, moment};
use crate::event::FindingKind::{self, *};
use crate::event::{CAPTURE_ROUTE, Finding, SOCKETS_ROUTE, Timestamp};
use crate::text::{counted, span};

const FINDINGS_TOLD: usize = 4;
const NAMES_TOLD: usize = 3;

fn is_loss(kind: FindingKind) -> bool {
    matches!(kind, SuspectedDataLoss | RecordsGivenUp | RecordsSkipped | MisroutedWrite)
}

impl Query<'_> {
    pub(super) fn loss(&self, headline: &Headline) -> Option<String> {
        let clients = self.tally.clients.iter().filter(|(_, client)| client.figures.records_unacknowledged > 0);
        let mut names = Vec::from_iter(BTreeSet::from_iter(clients.map(|(key, _)| key.name.client_id.to_string())));
        if names.len() > NAMES_TOLD {
            names = vec![counted(names.len(), "client")];
        }
        let given_up = (!names.is_empty()).then(|| {
            let records = counted(self.tally.total.records_unacknowledged, "record");
            format!("At least {records}, given up by {}.", listed(names.into_iter(), "and"))
        });
        // The count above has told of those.
        let is_news = |it: &&Finding| is_loss(it.kind) && !(it.kind == RecordsGivenUp && given_up.is_some());
        let mut kinds = BTreeSet::new();
        let findings = self.all_findings().filter(is_news).filter(|it| kinds.insert(it.kind));
        let told = findings.filter(|it| Some(it.finding_id) != headline.finding).map(|it| match it.kind {
            RecordsGivenUp => it.evidence.clone(),
            _ => format!("{} {}", it.evidence, it.next_step),
        });
        given_up.clone().into_iter().chain(told).reduce(|all, next| format!("{all} {next}"))
    }

    /// What clears Kafka and the proxy of the time in view. `None` if anything went unseen.
    pub(super) fn innocence(&self) -> Option<String> {
        let diagnosis = self.diagnosis;
        let clients =
            Vec::from_iter(diagnosis.answers.0.iter().filter(|(key, _)| self.filter.admits_client(&key.name)));
        if clients.is_empty() || self.all_findings().any(|finding| finding.kind == BlindSpot) {
            return None;
        }
        let window = Span::new(self.window.start.max(diagnosis.first?.0), self.window.end);
        // Each of their sidecars ran throughout, and timed itself.
        let was_watched = clients.iter().all(|(key, _)| {
            diagnosis.history.runs.iter().any(|(origin, run)| {
                let went_on = run.last_heard.0 >= window.end || diagnosis.heard_later.contains_key(origin);
                let is_throughout = !self.filter.has_times()
                    || run.first_heard.0 <= window.start && (went_on || self.diagnosis.is_running(origin));
                origin.instance == key.instance && run.run.exchanges && is_throughout
            })
        });
        let answers = match clients.iter().filter_map(|(_, client)| client.slowest_ms(window)).reduce(f64::max) {
            Some(slowest) if slowest.is_finite() => {
                format!("Brokers answered every request within {}, beyond any long poll", span(slowest.max(0.1)))
            }
            None if was_watched && self.tally.clients.is_empty() => {
                "No request reached the proxy in this time".to_owned()
            }
            _ => return None,
        };
        let may_be_late = self.faults_in_window().any(|it| it.candidates.iter().any(|it| it.kind == FaultKind::Proxy));
        let is_proxy = self.runs().all(|(_, run)| !run.run.is_capture());
        let on_time = if was_watched && is_proxy && !may_be_late { ", and the proxy was on time" } else { "" };
        Some(format!("{answers}{on_time}."))
    }

    pub(super) fn notes(&self, summary: &Summary, headline: &Headline) -> Vec<Note> {
        let note = |label: &str, text: String| Note { label: label.to_owned(), text };
        let mut notes = Vec::from_iter(self.untold_findings(headline).into_iter().map(|text| note("Also", text)));
        notes.extend(self.any_encrypted().then(|| {
            let unseen = "Only the rhythm of some connections is known, so their error codes, partitions, client ids and quick \
                leader moves are not seen, and their pauses are lower bounds.";
            note("Unseen", unseen.to_owned())
        }));
        notes.extend(self.witness().map(|witness| note("Witness", witness.verdict)));
        notes.extend(summary.fleet.as_ref().map(|fleet| {
            let missed = (fleet.missed_events > 0).then(|| {
                format!("It missed {}, so its totals are lower than theirs.", counted(fleet.missed_events, "event"))
            });
            let following = format!("{} of {} up to date.", fleet.following, counted(fleet.sidecars, "sidecar"));
            note("Fleet", Vec::from_iter([following].into_iter().chain(missed)).join(" "))
        }));
        notes.extend(summary.clock_skews.iter().take(NAMES_TOLD).map(|skew| {
            let (by, way) =
                (span(skew.ahead_ms.unsigned_abs() as f64), if skew.ahead_ms > 0 { "ahead" } else { "behind" });
            note("Clock", format!("That of {} is {by} {way}, and its times are corrected.", skew.instance))
        }));
        notes.extend(self.filter.in_words().map(|words| note("Filter", format!("Only {words}."))));
        notes.push(note("Seen", self.extent(summary)));
        notes
    }

    /// Those that neither the headline, a fault nor a pause tells of. Blind spots come first.
    fn untold_findings(&self, headline: &Headline) -> Vec<String> {
        let of_faults = BTreeSet::from_iter(self.faults_in_window().filter_map(finding_of));
        let is_untold = |it: &&Finding| match it.kind {
            _ if Some(it.finding_id) == headline.finding || is_loss(it.kind) || it.kind.is_benign() => false,
            _ if it.cleared.is_some() && self.is_live() && !self.filter.has_times() => false,
            SlowRetry | CoordinatorWait => false,
            IsrShrink | LeaderImbalance => it.cleared.is_none(),
            // These have more to say than their faults.
            ProxyRefusing | TlsFailure | OfflinePartition => true,
            kind => !of_faults.contains(&kind),
        };
        let mut seen = BTreeSet::new();
        let mut untold = Vec::from_iter(self.all_findings().filter(is_untold).filter(|it| seen.insert(&it.evidence)));
        untold.sort_by_key(|finding| finding.kind != BlindSpot);
        let told = untold.iter().take(FINDINGS_TOLD).map(|it| match it.cleared {
            Some(cleared) => format!("{} That was over by {}.", it.evidence, moment(cleared, self.at())),
            None => format!("{} {}", it.evidence, it.next_step),
        });
        let rest = untold.len().checked_sub(FINDINGS_TOLD).filter(|rest| *rest > 0);
        told.chain(rest.map(|rest| format!("The JSON has {rest} more under findings."))).collect()
    }

    fn extent(&self, summary: &Summary) -> String {
        let is_seen = summary.clients > 0 || self.witness().is_some();
        let Some(first) = summary.first.filter(|_| is_seen) else {
            return match summary.health {
                _ if summary.filter != Default::default() => {
                    "Nothing. Names must match whole, and a time with no offset is UTC.".to_owned()
                }
                Health::Trouble | Health::Blind => "No request. The proxy's log has the details.".to_owned(),
                _ if summary.routes.iter().any(|route| route.starts_with(CAPTURE_ROUTE)) => {
                    "No packet so far has held a client's request.".to_owned()
                }
                _ if summary.routes.iter().any(|route| route.starts_with(SOCKETS_ROUTE)) => {
                    format!("This network namespace has had no {}.", summary.routes.join("; "))
                }
                _ if self.is_live() => {
                    format!("Nothing. Point an app at the proxy, which is listening: {}.", summary.routes.join("; "))
                }
                _ => "No client sent a request through the proxy while these events were logged.".to_owned(),
            };
        };
        let is_read = !self.tally.clients.keys().all(|key| self.is_encrypted(key));
        let errors = summary.errors.values().fold(0, |sum: u64, count| sum.saturating_add(*count));
        let counts = [
            Some(counted(summary.clients, "client")),
            (is_read || self.witness().is_some()).then(|| counted(summary.leader_changes, "leader change")),
            is_read.then(|| counted(errors, "error")),
        ];
        let (from, to) = (moment(first, Timestamp::default()), moment(summary.now, first));
        format!("{} from {from} to {to}.", listed(counts.into_iter().flatten(), "and"))
    }
}
