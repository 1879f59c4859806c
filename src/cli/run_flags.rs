//! The flags of `run`. Each is also a config key and an environment variable.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args};
use tracing::level_filters::LevelFilter;

use super::admin_flags::{AccessFlags, DEFAULT_ADMIN, MAX_ADMIN_REQUESTS};
use super::secured::BrokerFlags;
use super::threshold_flags::ThresholdFlags;
use super::values::{self, List};
use crate::export::EventLogSettings;
use crate::relay::Forward;
use crate::system::logging::LogFormat;
use crate::track::{self, Pattern};

/// These say what to do once, so they are no config keys or variables.
pub const NOT_SETTINGS: [&str; 2] = ["check", "handshake"];

#[derive(Args)]
#[command(mut_args(switch))]
#[command(
    after_help = "Each flag is also a key in the --config file (max-clients = 2000) and an environment variable \
(LEADERLENS_MAX_CLIENTS=2000). Flags win over variables, and variables over the file."
)]
pub struct RunFlags {
    /// Read settings from this TOML file
    #[arg(long, value_name = "FILE", value_parser = values::path())]
    pub config: Option<PathBuf>,
    /// Validate the settings and the files they name, then exit
    #[arg(long)]
    pub check: bool,
    /// With --check, also connect to the brokers and try the TLS handshake
    #[arg(long, requires = "check")]
    pub handshake: bool,
    #[command(flatten, next_help_heading = "Routes")]
    pub routes: RouteFlags,
    #[command(flatten, next_help_heading = "TLS toward brokers")]
    pub brokers: BrokerFlags,
    #[command(flatten, next_help_heading = "TLS toward clients")]
    pub tls: TlsFlags,
    #[command(flatten, next_help_heading = "Output")]
    pub output: OutputFlags,
    #[command(flatten, next_help_heading = "Fewer series")]
    pub labels: LabelFlags,
    #[command(flatten, next_help_heading = "Tuning")]
    pub tuning: TuningFlags,
    #[command(flatten, next_help_heading = "Findings")]
    pub thresholds: ThresholdFlags,
    #[command(flatten, next_help_heading = "Limits")]
    pub limits: LimitFlags,
}

/// Lets a boolean flag stand alone or take a value, so that it can undo the config file's `true`.
fn switch(arg: clap::Arg) -> clap::Arg {
    if !matches!(arg.get_action(), ArgAction::SetTrue) || NOT_SETTINGS.contains(&arg.get_id().as_str()) {
        return arg;
    }
    arg.action(ArgAction::Set)
        .num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
        .value_name("BOOL")
        .value_parser(BoolishValueParser::new())
        .hide_possible_values(true)
}

#[derive(Args)]
pub struct RouteFlags {
    /// Relay LISTEN to BROKER unchanged; the broker must advertise LISTEN. Repeat it for each broker
    #[arg(long, value_name = "LISTEN=BROKER", value_parser = values::forwards)]
    pub forward: Vec<List<Forward>>,
    /// Relay, unchanged, the connections that the firewall redirects to LISTEN
    #[arg(long, value_name = "LISTEN", value_parser = values::listen_address)]
    pub transparent: Option<SocketAddr>,
    /// Relay --listen to this cluster, rewriting broker addresses so that clients stay with the proxy
    #[arg(long, value_name = "BROKERS", value_parser = values::bootstrap)]
    pub bootstrap: Option<values::Bootstrap>,
    /// Relay nothing, and read packets from this pcap or pcapng stream as they come; - is standard input
    #[arg(long, value_name = "FILE", value_parser = values::path())]
    pub capture: Option<PathBuf>,
    /// With --capture, read TLS with the secrets that the app logs to this file, as for Wireshark
    #[arg(long, value_name = "FILE", value_parser = values::path())]
    pub key_log: Option<PathBuf>,
    /// Relay nothing, and time the waits of this network namespace's connections, encrypted or not, in the kernel's socket table
    #[arg(long, default_value = "false", hide_default_value = true)]
    pub sockets: bool,
    /// The brokers' ports, for --sockets. With --capture, look for Kafka only on these [default: on all]
    #[arg(long, value_name = "PORTS", value_parser = values::ports)]
    pub kafka_ports: Vec<List<u16>>,
    /// What clients set as bootstrap.servers, with --bootstrap [default with --command-config: 127.0.0.1:19092]
    #[arg(long, value_name = "ADDR", value_parser = values::listen_address)]
    pub listen: Option<SocketAddr>,
    /// The host that rewritten responses name [default: the IP address of --listen]
    #[arg(long, value_name = "HOST", value_parser = values::host)]
    pub advertise: Option<String>,
    /// How many ports above --listen may be given to brokers
    #[arg(long, value_name = "COUNT", default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..))]
    pub broker_ports: u16,
    /// Where the port map is kept [default: $XDG_STATE_HOME/leaderlens]
    #[arg(long, value_name = "DIR", value_parser = values::path())]
    pub state_dir: Option<PathBuf>,
    /// With --transparent, redirect these broker ports through an nftables table that goes when the proxy does
    #[arg(long, value_name = "PORTS", value_parser = values::ports)]
    pub redirect_ports: Option<List<u16>>,
    /// With --redirect-ports, also redirect the containers behind these interfaces, such as 'docker0,br-*'
    #[arg(long, value_name = "NAMES", value_parser = values::interfaces)]
    pub redirect_bridges: Option<List<String>>,
    /// Mark connections to brokers, for firewall rules that exempt the proxy by mark
    #[arg(long, value_parser = values::mark)]
    pub mark: Option<u32>,
    /// With --forward, warn of brokers that advertise another address than ours
    #[arg(long, default_value = "true")]
    pub bypass_check: bool,
}

#[derive(Args)]
pub struct TlsFlags {
    /// Speak TLS to clients, with this certificate: PEM, JKS or PKCS#12
    #[arg(long, value_name = "FILE", value_parser = values::path())]
    pub client_tls_cert: Option<PathBuf>,
    /// Its key [default: in the certificate's file]
    #[arg(long, value_name = "FILE", value_parser = values::path())]
    pub client_tls_key: Option<PathBuf>,
    /// A file with their password [default: $LEADERLENS_CLIENT_TLS_PASSWORD]
    #[arg(long, value_name = "FILE", value_parser = values::path())]
    pub client_tls_password_file: Option<PathBuf>,
    /// Require of clients a certificate from this authority
    #[arg(long, value_name = "FILE", value_parser = values::path())]
    pub client_tls_ca: Option<PathBuf>,
    /// A file with its password [default: $LEADERLENS_CLIENT_TLS_CA_PASSWORD]
    #[arg(long, value_name = "FILE", value_parser = values::path())]
    pub client_tls_ca_password_file: Option<PathBuf>,
    /// Accept that anyone who reaches a non-loopback listener acts as --broker-tls-cert
    #[arg(long, default_value = "false", hide_default_value = true)]
    pub lend_identity: bool,
}

#[derive(Args)]
pub struct OutputFlags {
    /// Where to serve the page, /metrics, /healthz, /readyz and /api/v1
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADMIN, value_parser = values::listen_address)]
    pub admin: SocketAddr,
    #[command(flatten)]
    pub access: AccessFlags,
    /// Send pauses and faults as spans to this OpenTelemetry collector's HTTP port, such as http://collector:4318
    #[arg(long, value_name = "URL")]
    pub otlp: Option<String>,
    /// Also ask the brokers what clients' traffic does not show. It only reads, and is nearly silent in calm
    #[arg(long, default_value = "false", hide_default_value = true)]
    pub witness: bool,
    #[command(flatten)]
    pub logs: LogFlags,
}

#[derive(Args)]
pub struct LogFlags {
    /// Append events to this file, as JSON Lines
    #[arg(long, value_name = "FILE", value_parser = values::path())]
    pub events: Option<PathBuf>,
    /// Rotate the event log at this size
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = values::size)]
    pub events_max_size: usize,
    /// How many rotated event logs to keep
    #[arg(long, value_name = "COUNT", default_value_t = 3, value_parser = clap::value_parser!(u32).range(..1000))]
    pub events_keep: u32,
    /// The name of this process in events [default: the host name]
    #[arg(long, value_name = "NAME")]
    pub instance: Option<String>,
    /// How logs are written to stderr
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: LogFormat,
    /// off, error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: LevelFilter,
}

impl LogFlags {
    pub fn event_log(&self) -> Option<EventLogSettings> {
        self.events.clone().map(|path| EventLogSettings {
            path,
            max_file_bytes: self.events_max_size as u64,
            keep: self.events_keep,
        })
    }

    pub fn instance(&self) -> String {
        self.instance.clone().unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into_owned())
    }
}

#[derive(Args)]
pub struct LabelFlags {
    /// With false, metrics count errors per topic. Events and the page still name partitions
    #[arg(long, default_value = "true")]
    pub partition_label: bool,
    /// Follow only these topics, such as 'orders,billing-*'. Errors of others count as __other__
    #[arg(long, value_name = "PATTERNS", value_parser = values::topic_patterns)]
    pub topics: Vec<List<Pattern>>,
    /// Do not follow these topics, even if --topics matches them
    #[arg(long, value_name = "PATTERNS", value_parser = values::topic_patterns)]
    pub ignore_topics: Vec<List<Pattern>>,
    /// Count all client ids that match a pattern, such as 'producer-*', as one client of that name
    #[arg(long, value_name = "PATTERNS", value_parser = values::patterns)]
    pub fold_client_ids: Vec<List<Pattern>>,
    /// In other client ids, replace each UUID and a final -NUMBER with *
    #[arg(long, default_value = "false", hide_default_value = true)]
    pub fold_generated_ids: bool,
}

fn default_duration(pick: fn(track::Settings) -> Duration) -> String {
    humantime::format_duration(pick(track::Settings::default())).to_string()
}

#[derive(Args)]
pub struct TuningFlags {
    /// After SIGTERM, keep serving for up to this long while the app flushes
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = values::duration)]
    pub grace_period: Duration,
    /// A broker that does not accept a connection in this time is unreachable
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = values::positive_duration)]
    pub dial_timeout: Duration,
    /// Threads that relay
    #[arg(long, value_name = "COUNT", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    pub workers: u16,
    /// Move long runs of records with splice(2)
    #[arg(long, default_value = "true")]
    pub splice: bool,
    /// A request unanswered for this long is a stall even when nothing else is wrong
    #[arg(long, value_name = "DURATION", default_value = default_duration(|defaults| defaults.slow_after), value_parser = values::positive_duration)]
    pub slow_after: Duration,
    /// A stall with no attempt for this long is abandoned, unless its partition has no leader
    #[arg(long, value_name = "DURATION", default_value = default_duration(|defaults| defaults.stall_expiry), value_parser = values::positive_duration)]
    pub stall_expiry: Duration,
    /// Report a client that ignores a new leader for this long
    #[arg(long, value_name = "DURATION", default_value = default_duration(|defaults| defaults.stale_client_after), value_parser = values::positive_duration)]
    pub stale_client_after: Duration,
    /// Forget clients and series that have been idle for this long
    #[arg(long, value_name = "DURATION", default_value = default_duration(|defaults| defaults.idle_expiry), value_parser = values::positive_duration)]
    pub idle_expiry: Duration,
}

#[derive(Args)]
pub struct LimitFlags {
    /// The process stays under this. Near it, history goes first and then detail; traffic and error totals never do
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = values::memory)]
    pub max_memory: usize,
    /// Further connections are reset
    #[arg(long, value_name = "COUNT", default_value_t = 10_000, value_parser = values::count)]
    pub max_connections: usize,
    /// Per connection; past it, the oldest unanswered request goes unobserved
    #[arg(long, value_name = "COUNT", default_value_t = track::Settings::default().max_pending_requests, value_parser = values::count)]
    pub max_pending_requests: usize,
    /// Further clients are counted as __other__
    #[arg(long, value_name = "COUNT", default_value_t = track::Settings::default().max_clients, value_parser = values::count)]
    pub max_clients: usize,
    /// Further topics are counted as __other__
    #[arg(long, value_name = "COUNT", default_value_t = track::Settings::default().max_topics, value_parser = values::count)]
    pub max_topics: usize,
    /// The leaders of further partitions are not followed
    #[arg(long, value_name = "COUNT", default_value_t = track::Settings::default().max_partitions, value_parser = values::count)]
    pub max_partitions: usize,
    /// Further per-partition and per-broker series are counted as __other__
    #[arg(long, value_name = "COUNT", default_value_t = track::Settings::default().max_series, value_parser = values::count)]
    pub max_series: usize,
    /// Further stalls are not measured; their errors are still counted
    #[arg(long, value_name = "COUNT", default_value_t = track::Settings::default().max_open_stalls, value_parser = values::count)]
    pub max_open_stalls: usize,
    /// A larger Metadata response is relayed unobserved
    #[arg(long, value_name = "SIZE", default_value = bytesize::ByteSize(track::Settings::default().max_metadata_bytes as u64).to_string(), value_parser = values::size)]
    pub max_metadata_size: usize,
    /// Past this many open requests to the admin port, the oldest is closed
    #[arg(long, value_name = "COUNT", default_value_t = MAX_ADMIN_REQUESTS, value_parser = values::count)]
    pub max_admin_requests: usize,
    /// With --bootstrap, a response of which more must be held to patch it closes its connection
    #[arg(long, value_name = "SIZE", default_value = "128MiB", value_parser = values::size)]
    pub max_held_frame: usize,
    /// With --bootstrap, a connection that holds over 64 KiB for patching is closed once all hold this much
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = values::size)]
    pub max_held_bytes: usize,
}
