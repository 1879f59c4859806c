//! The relay's settings, already validated.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::security::{BrokerTls, TlsFiles};
use crate::wire::HostPort;

#[derive(Debug, Clone)]
pub struct Settings {
    pub forwards: Vec<Forward>,
    pub transparent: Option<Transparent>,
    pub rewrite: Option<Rewrite>,
    pub broker_tls: Option<BrokerTls>,
    pub client_tls: Option<TlsFiles>,
    pub check_bypass: bool,
    pub dial_timeout: Duration,
    pub max_connections: usize,
    /// Descriptors that the admin port may take.
    pub max_admin_requests: usize,
    pub max_witness_connections: usize,
    pub splice: bool,
    /// Set on connections to brokers, so that firewall rules can tell them from the app's.
    pub mark: Option<u32>,
}

impl Settings {
    /// The most descriptors that all but the relayed connections may take.
    pub(super) fn spare_descriptors(&self) -> u64 {
        // The runtimes, the standard streams, the files, name lookups and probes.
        const FOR_THE_PROCESS: usize = 48;
        const FOR_PIPES: usize = 64;
        let listeners = self.forwards.len() + self.rewrite.as_ref().map_or(0, |rewrite| rewrite.broker_ports.into());
        (FOR_THE_PROCESS + FOR_PIPES + listeners + self.max_admin_requests + self.max_witness_connections) as u64
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Forward {
    pub listen: SocketAddr,
    pub broker: HostPort,
}

#[derive(Debug, Clone)]
pub struct Transparent {
    pub listen: SocketAddr,
    /// The broker ports that the proxy redirects through a table of its own. Empty if it has none.
    pub owned_ports: Vec<u16>,
    pub owned_bridges: Vec<String>,
    pub mark: u32,
}

#[derive(Debug, Clone)]
pub struct Rewrite {
    pub listen: SocketAddr,
    pub bootstrap: Vec<HostPort>,
    pub advertise: Option<String>,
    pub broker_ports: u16,
    /// `None` where the listen port is chosen by the system, so that no port can be stable.
    pub port_map: Option<PathBuf>,
    pub max_held_frame: usize,
    pub max_held_bytes: usize,
}
