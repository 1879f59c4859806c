//! Tells what brokers and controllers send one another, and what a witness asks, from what clients send.

use wildmatch::WildMatch;

use crate::wire::Api;
use crate::wire::resync::RequestHead;

/// The client ids that Kafka gives its own connections, and ours.
const OWN_IDS: [&str; 8] = [
    "broker-*-fetcher-*",
    "broker-*-txn-marker-sender",
    "raft-client-*",
    "ReplicaFetcherThread-*",
    "AddPartitionsManager-client-*",
    "Persister-client-*",
    "leaderlens-witness",
    "leaderlens-drill",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sender {
    Client,
    Cluster,
    /// A later request will tell.
    Either,
}

/// Toward a controller, a broker's client id is its number. A client may have such an id too.
pub fn sender(head: &RequestHead<'_>) -> Sender {
    let id = String::from_utf8_lossy(head.client_id);
    let is_clients_work = matches!(head.api, Api::PRODUCE | Api::FETCH | Api::METADATA | Api::FIND_COORDINATOR)
        || head.api.coordinator().is_some();
    match id.parse::<u32>() {
        _ if OWN_IDS.iter().any(|pattern| WildMatch::new(pattern).matches(&id)) => Sender::Cluster,
        Ok(_) if !is_clients_work => Sender::Either,
        _ => Sender::Client,
    }
}
