//! When a finding is raised. The defaults are common operating practice.

use std::time::Duration;

#[derive(Debug, Clone)]
pub struct Thresholds {
    /// Trouble this long after the last belongs to a new incident.
    pub incident_gap: Duration,
    pub transient_within: Duration,
    pub offline_after: Duration,
    pub metadata_lag_after: Duration,
    /// A client's own wait must be this long, and most of its stall, to be worth a finding.
    pub slow_retry_after: Duration,
    pub flap_count: usize,
    pub flap_window: Duration,
    /// Elections a second.
    pub election_rate: f64,
    /// ISR shrinks a second.
    pub shrink_rate: f64,
    /// How long either rate must last.
    pub storm_window: Duration,
    pub imbalance_percent: f64,
    /// Under-replication and imbalance are normal for this long after a move.
    pub settle_time: Duration,
    /// How many times its usual rate of retries or Metadata requests makes a client's storm.
    pub retry_storm_factor: f64,
    /// The cluster's `broker.session.timeout.ms` and `replica.lag.time.max.ms`.
    pub broker_session_timeout: Duration,
    pub replica_lag: Duration,
    /// How many stalls are kept, and as many error reports.
    pub history: usize,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            incident_gap: Duration::from_secs(30),
            transient_within: Duration::from_secs(60),
            offline_after: Duration::from_secs(60),
            metadata_lag_after: Duration::from_secs(120),
            slow_retry_after: Duration::from_millis(250),
            flap_count: 3,
            flap_window: Duration::from_secs(600),
            election_rate: 0.1,
            shrink_rate: 0.5,
            storm_window: Duration::from_secs(300),
            imbalance_percent: 10.0,
            settle_time: Duration::from_secs(30),
            retry_storm_factor: 10.0,
            broker_session_timeout: Duration::from_secs(9),
            replica_lag: Duration::from_secs(30),
            history: 10_000,
        }
    }
}
