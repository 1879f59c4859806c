//! The relay's own counters.

use super::Counter;
use crate::event::labels;

labels!(
    /// Why the proxy itself ended a connection.
    Refusal {
        BrokerUnreachable = "broker_unreachable",
        NameServer = "name_server",
        ConnectionLimit = "connection_limit",
        OutOfResources = "out_of_resources",
        NotRedirected = "not_redirected",
        Tls = "tls",
        Unpatchable = "unpatchable",
    }
);

labels!(PortUse { Listed = "listed", Retired = "retired", Free = "free", });

#[derive(Debug, Default)]
pub struct RelayStats {
    pub accepted: Counter,
    pub open: Counter,
    /// Indexed by refusal.
    pub refused: [Counter; Refusal::ALL.len()],
    pub bytes_copied: Counter,
    pub bytes_spliced: Counter,
    pub bytes_held: Counter,
    /// Indexed by use. All are zero without the rewriting route.
    pub broker_ports: [Counter; PortUse::ALL.len()],
}
