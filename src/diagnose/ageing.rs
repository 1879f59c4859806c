//! The one rule by which a running diagnosis forgets: whatever was over before the horizon goes. The horizon is
//! `KEPT_FOR` ago, and comes nearer for as long as memory is short. Totals stay.

use std::time::Duration;

use crate::diagnose::{CHARGE_AFTER, Diagnosis};
use crate::event::Timestamp;
use crate::memory::{KEPT_FOR, Pressure};

/// Going through all history takes milliseconds.
const EVERY: Duration = Duration::from_secs(600);
/// The pauses and faults of this time are small, and what someone on call is after, so they are spared.
const OUTLINE_KEPT_FOR: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Ageing {
    last: Timestamp,
    /// Set while memory is short.
    horizon: Option<Timestamp>,
}

impl Diagnosis {
    /// Returns whether it has given up history to make room.
    pub fn age(&mut self, pressure: Pressure) -> bool {
        let (now, Ageing { last, horizon }) = (self.now, &mut self.ageing);
        let oldest = (now - KEPT_FOR).max(horizon.take().or(self.first).unwrap_or(now));
        *horizon = (pressure > Pressure::None).then(|| now - (now.since(oldest) / 2).max(CHARGE_AFTER).min(KEPT_FOR));
        let is_shrinking =
            horizon.is_some_and(|it| now.since(it) > CHARGE_AFTER || now.since(*last) >= Duration::from_secs(1));
        if is_shrinking || now.since(*last).max(last.since(now)) >= EVERY {
            let horizon = horizon.unwrap_or(now - KEPT_FOR);
            *last = now;
            self.forget_detail_before(horizon);
            self.forget_outline_before(horizon.min(now - OUTLINE_KEPT_FOR));
        }
        is_shrinking
    }

    fn forget_detail_before(&mut self, horizon: Timestamp) {
        self.history.forget_before(horizon);
        self.tally.rows.forget_before(horizon);
        self.cluster.forget_leaders_before(horizon);
    }

    fn forget_outline_before(&mut self, horizon: Timestamp) {
        self.tally.forget_before(horizon);
        self.answers.forget_before(horizon);
        self.client_checks.keep_only(|client| self.tally.clients.contains_key(client));
        self.history.forget_runs_before(horizon);
        // Only the run that reported a topic would say that it has gone.
        let runs = &self.history.runs;
        self.cluster.forget_before(horizon, |run_id| runs.keys().any(|run| run_id.starts_with(&*run.run_id)));
        self.cluster_checks.keep_only(&self.cluster);
        self.faults.forget_before(horizon, &self.cluster);
        self.incidents.forget_before(horizon);
        self.findings.forget_before(horizon);
        self.witnessed.forget_before(horizon);
        if self.faults.recent.is_empty() && !self.cluster.brokers.is_empty() {
            self.evidence.forget_aliases();
        }
    }
}
