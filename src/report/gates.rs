//! Thresholds that let a failover drill fail a pipeline.

use std::time::Duration;

use crate::diagnose::view::{ClientView, Overview};
use crate::event::FindingKind;
use crate::text::{counted, span};
use crate::wire::ErrorCode;

#[derive(Debug, Default, PartialEq)]
pub struct Gates {
    pub max_stall: Option<Duration>,
    pub max_pause: Option<Duration>,
    pub max_p99_overhead: Option<Duration>,
    pub max_stalled_time: Option<Duration>,
    pub max_errors: Option<u64>,
    pub max_unacknowledged: Option<u64>,
    pub fail_on: Vec<FindingKind>,
}

impl Gates {
    /// One line for each threshold that is exceeded. `overview` must list every client and finding.
    pub fn exceeded(&self, overview: &Overview) -> Vec<String> {
        let mut lines = Vec::new();
        let mut check = |flag: &str, limit: Option<Duration>, what: &str, figure: fn(&ClientView) -> Option<f64>| {
            let worst = overview
                .clients
                .items
                .iter()
                .filter_map(|client| Some((figure(client)?, client)))
                .max_by(|a, b| a.0.total_cmp(&b.0));
            if let Some(((millis, client), limit)) =
                worst.zip(limit).filter(|((millis, _), limit)| *millis > as_millis(*limit))
            {
                lines.push(format!(
                    "{flag} {limit:?} is exceeded: client {} {what} {}",
                    client.key.name.client_id,
                    span(millis)
                ));
            }
        };
        // A drill must not pass on a stall that was only too hard to measure.
        check("--max-stall", self.max_stall, "stalled for", |client| {
            client.longest_stall_ms.into_iter().chain(client.longest_gap_ms).reduce(f64::max)
        });
        check("--max-stall", self.max_stall, "had a stall that stayed unresolved for", |client| {
            client.longest_unresolved_ms.filter(|unresolved| {
                Some(*unresolved) > client.longest_stall_ms.map(f64::ceil) && Some(*unresolved) > client.longest_gap_ms
            })
        });
        check("--max-pause", self.max_pause, "was paused for", |client| {
            let figures = [client.paused.longest_pause_ms, client.longest_gap_ms, client.longest_unresolved_ms];
            figures.into_iter().flatten().reduce(f64::max)
        });
        check("--max-p99-overhead", self.max_p99_overhead, "has a p99 overhead of", |client| {
            client.retries.overhead_ms.map(|overhead| overhead.p99)
        });
        check("--max-stalled-time", self.max_stalled_time, "was stalled for a total of", |client| {
            let unfinished = [client.oldest_open_stall_ms, client.longest_unresolved_ms];
            Some(unfinished.into_iter().flatten().fold(client.stalled_ms, f64::max))
        });

        let summary = &overview.summary;
        if let Some((age, limit)) =
            summary.oldest_open_stall_ms.zip(self.max_stall).filter(|(age, limit)| *age > as_millis(*limit))
        {
            lines.push(format!(
                "--max-stall {limit:?} is exceeded: a stall had been open for {} when the log ended",
                span(age)
            ));
        }
        if let Some(limit) = self.max_unacknowledged.filter(|limit| summary.records_unacknowledged > *limit) {
            lines.push(format!(
                "--max-unacknowledged {limit} is exceeded: clients gave up on at least {}",
                counted(summary.records_unacknowledged, "record")
            ));
        }
        let dropping = overview.clients.items.iter().find(|client| client.delivery.records_maybe_dropped == Some(true));
        if let Some(client) =
            dropping.filter(|_| self.max_unacknowledged == Some(0) && summary.records_unacknowledged == 0)
        {
            lines.extend(uncounted(client).map(|why| format!("--max-unacknowledged 0 is exceeded by {why}")));
        }
        // A transactional producer meets this one all the time. If it lasts, that is a stall.
        let routine = ErrorCode::CONCURRENT_TRANSACTIONS.to_string();
        let errors = summary
            .errors
            .iter()
            .filter(|(error, _)| ***error != *routine)
            .fold(0, |sum: u64, (_, count)| sum.saturating_add(*count));
        if let Some(limit) = self.max_errors.filter(|limit| errors > *limit) {
            lines.push(format!("--max-errors {limit} is exceeded: {}", counted(errors, "error")));
        }
        let found =
            self.fail_on.iter().filter_map(|kind| overview.findings.items.iter().find(|finding| finding.kind == *kind));
        lines.extend(found.map(|finding| format!("--fail-on {} is met: {}", finding.kind, finding.evidence)));
        lines
    }

    /// An encrypted client, if a gate is set on something that its connections do not show.
    pub fn cannot_see<'a>(&self, overview: &'a Overview) -> Option<&'a str> {
        let counts = self.max_errors.or(self.max_unacknowledged).is_some() || self.max_p99_overhead.is_some();
        let needs_sight = counts || self.fail_on.iter().any(|kind| *kind != FindingKind::BlindSpot);
        let encrypted = overview.clients.items.iter().find(|client| client.encrypted && needs_sight);
        encrypted.map(|client| &*client.key.name.client_id)
    }

    /// Why a gate on lost records cannot be passed, though it is not exceeded.
    pub fn cannot_rule_out_loss(&self, overview: &Overview) -> Option<String> {
        let guards_records = self.max_unacknowledged.is_some() || self.fail_on.contains(&FindingKind::RecordsGivenUp);
        overview.clients.items.iter().filter(|_| guards_records).find_map(uncounted)
    }
}

fn uncounted(client: &ClientView) -> Option<String> {
    Some(format!("client {}: {}", client.key.name.client_id, client.delivery.uncounted.as_ref()?))
}

fn as_millis(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}
