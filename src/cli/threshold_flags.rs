//! The flags that say when a finding is raised, which `run` and `report` share.

use std::time::Duration;

use clap::Args;

use super::values;
use crate::diagnose::Thresholds;

fn default(pick: fn(Thresholds) -> Duration) -> String {
    humantime::format_duration(pick(Thresholds::default())).to_string()
}

#[derive(Args)]
pub struct ThresholdFlags {
    /// Trouble this long after the last belongs to a new incident
    #[arg(long, value_name = "DURATION", default_value = default(|all| all.incident_gap), value_parser = values::positive_duration)]
    incident_gap: Duration,
    /// The cluster's broker.session.timeout.ms, which bounds when a failed broker is replaced
    #[arg(long, value_name = "DURATION", default_value = default(|all| all.broker_session_timeout), value_parser = values::positive_duration)]
    broker_session_timeout: Duration,
    /// The cluster's replica.lag.time.max.ms, which bounds how long writes wait for a follower
    #[arg(long, value_name = "DURATION", default_value = default(|all| all.replica_lag), value_parser = values::positive_duration)]
    replica_lag: Duration,
    /// transient_election: errors clear within this time
    #[arg(long, value_name = "DURATION", default_value = default(|all| all.transient_within), value_parser = values::duration)]
    transient_within: Duration,
    /// offline_partition: no leader for longer than this
    #[arg(long, value_name = "DURATION", default_value = default(|all| all.offline_after), value_parser = values::duration)]
    offline_after: Duration,
    /// metadata_lag: errors persist for longer than this though the client refreshes
    #[arg(long, value_name = "DURATION", default_value = default(|all| all.metadata_lag_after), value_parser = values::duration)]
    metadata_lag_after: Duration,
    /// slow_retry: a client's own wait is this long, and most of its stall
    #[arg(long, value_name = "DURATION", default_value = default(|all| all.slow_retry_after), value_parser = values::duration)]
    slow_retry_after: Duration,
    /// flapping_broker: it loses leadership this often within --flap-window
    #[arg(long, value_name = "COUNT", default_value_t = Thresholds::default().flap_count as u8, value_parser = clap::value_parser!(u8).range(2..=15))]
    flap_count: u8,
    /// The window for --flap-count
    #[arg(long, value_name = "DURATION", default_value = default(|all| all.flap_window), value_parser = values::positive_duration)]
    flap_window: Duration,
    /// election_storm: more elections a second than this, throughout --storm-window
    #[arg(long, value_name = "RATE", default_value_t = Thresholds::default().election_rate, value_parser = values::number)]
    election_rate: f64,
    /// isr_shrink: more shrinks a second than this, throughout --storm-window
    #[arg(long, value_name = "RATE", default_value_t = Thresholds::default().shrink_rate, value_parser = values::number)]
    shrink_rate: f64,
    /// The window for both rates
    #[arg(long, value_name = "DURATION", default_value = default(|all| all.storm_window), value_parser = values::positive_duration)]
    storm_window: Duration,
    /// leader_imbalance: more than this share of a broker's preferred partitions is led elsewhere
    #[arg(long, value_name = "PERCENT", default_value_t = Thresholds::default().imbalance_percent, value_parser = values::number)]
    imbalance_percent: f64,
    /// Imbalance and under-replication must last this long
    #[arg(long, value_name = "DURATION", default_value = default(|all| all.settle_time), value_parser = values::duration)]
    settle_time: Duration,
    /// retry_storm: this many times a client's usual rate, and over 20 a second
    #[arg(long, value_name = "FACTOR", default_value_t = Thresholds::default().retry_storm_factor, value_parser = values::number)]
    retry_storm_factor: f64,
    /// How many stalls to keep for listing and filtering; totals cover them all
    #[arg(long, value_name = "COUNT", default_value_t = Thresholds::default().history, value_parser = values::count)]
    max_history: usize,
}

impl ThresholdFlags {
    pub fn thresholds(&self) -> Thresholds {
        Thresholds {
            incident_gap: self.incident_gap,
            broker_session_timeout: self.broker_session_timeout,
            replica_lag: self.replica_lag,
            transient_within: self.transient_within,
            offline_after: self.offline_after,
            metadata_lag_after: self.metadata_lag_after,
            slow_retry_after: self.slow_retry_after,
            flap_count: self.flap_count.into(),
            flap_window: self.flap_window,
            election_rate: self.election_rate,
            shrink_rate: self.shrink_rate,
            storm_window: self.storm_window,
            imbalance_percent: self.imbalance_percent,
            settle_time: self.settle_time,
            retry_storm_factor: self.retry_storm_factor,
            history: self.max_history,
        }
    }
}
