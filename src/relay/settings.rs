//! The relay's settings, already validated.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::wire::HostPort;

#[derive(Debug, Clone)]
pub struct Settings {
    pub forwards: Vec<Forward>,
    pub transparent: Option<Transparent>,
    pub rewrite: Option<Rewrite>,
    pub broker_tls: Option<BrokerTls>,
    pub client_tls: Option<ClientTls>,
    pub check_bypass: bool,
    pub dial_timeout: Duration,
    pub max_connections: usize,
    pub splice: bool,
    /// Set on connections to brokers, so that firewall rules can tell them from the app's.
    pub mark: Option<u32>,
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

#[derive(Debug, Clone)]
pub struct Identity {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Debug, Clone)]
pub struct BrokerTls {
    /// `None` for the system's roots.
    pub ca: Option<PathBuf>,
    pub identity: Option<Identity>,
    /// The name to expect of a broker that is known only by its IP address.
    pub fallback_name: Option<String>,
}

#[derive(Debug, Clone)]
pub struct ClientTls {
    pub identity: Identity,
    /// Clients must present a certificate from this authority.
    pub ca: Option<PathBuf>,
}
