//! The small Kafka client of the witness and the drill. It shares nothing with the data path.

mod connection;
mod dialer;
mod login;
mod requests;
mod token;

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;

pub use connection::{Connection, Stream};
pub use dialer::Dialer;
pub use requests::{Metadata, Topic};

use crate::security::BrokerTls;
use crate::wire::{Api, HostPort};

#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub bootstrap: Vec<HostPort>,
    pub tls: Option<BrokerTls>,
    /// Holds the login, if its `security.protocol` has one.
    pub command_config: Option<PathBuf>,
    /// The proxy's own listeners, which brokers may advertise, and the broker behind each.
    pub forwards: Vec<(SocketAddr, HostPort)>,
    /// Keeps the firewall from redirecting our connections to the proxy.
    pub mark: Option<u32>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Failure {
    /// No connection could be made, or it ended before the first answer.
    Unreachable(String),
    /// The broker ended a connection that had worked.
    Closed,
    TimedOut,
    /// Our own trouble, which says nothing of the broker's health: TLS, the login, an unreadable answer.
    Unusable(String),
    Unsupported(Api),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable(cause) | Self::Unusable(cause) => f.write_str(cause),
            Self::Closed => {
                f.write_str("it closed the connection; if it needs a login, give one with --command-config")
            }
            Self::TimedOut => f.write_str("it did not answer in time"),
            Self::Unsupported(api) => write!(f, "it offers no {api} in a version that will do"),
        }
    }
}
