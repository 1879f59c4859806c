//! A client with a list of brokers, or a name with several addresses, leaves one that accepts and does not
//! answer. Behind the proxy it knows one address, so the proxy has to make that choice for it.

use std::net::SocketAddr;
use std::time::Duration;

use super::Relay;
use super::dial::Dialled;
use super::listener::{Listener, Target};
use crate::system::logging::warn_limited;
use crate::wire::HostPort;

/// librdkafka, the least patient of the libraries, tries another bootstrap broker after this long.
const FIRST_ANSWER_WITHIN: Duration = Duration::from_secs(1);
/// A TLS handshake and a request, with room for one lost packet.
const ROUND_TRIPS: u32 = 4;
const MAX_TRIED: u32 = 8;

/// Where one connection was sent.
pub struct Choice<'a> {
    relay: &'a Relay,
    listener: &'a Listener,
    address: HostPort,
    peer: SocketAddr,
    has_others: bool,
    /// A broker that takes longer over a handshake or Metadata is silent.
    patience: Duration,
}

impl<'a> Choice<'a> {
    pub fn new(relay: &'a Relay, listener: &'a Listener, dialled: &Dialled, tried: u32) -> Self {
        let peer = dialled.connected.peer;
        let has_others = tried < MAX_TRIED
            && matches!(&listener.target, Target::Bootstrap(all) if all.len().max(dialled.connected.choices) > 1);
        // It doubles, so that a cluster which is slow all over gets its time, and a frozen broker never has the last turn.
        let patience = (FIRST_ANSWER_WITHIN + dialled.took * ROUND_TRIPS) * 2_u32.pow(tried - 1);
        Self { relay, listener, address: dialled.address.clone(), peer, has_others, patience }
    }

    /// How long its broker has for a first answer, before the client is taken to another. `None` for no limit.
    pub fn limit(&self) -> Option<Duration> {
        self.has_others.then_some(self.patience)
    }

    pub fn pass_over_if_silent_for(&self, silence: Option<Duration>) {
        if silence < Some(self.patience) {
            return;
        }
        self.listener.passed_over.add(self.address.clone());
        self.relay.dialler.passed_over.add(self.peer);
        if self.has_others {
            let message = format_args!(
                "bootstrap broker {} accepts connections and does not answer; clients are sent to the others first",
                self.address
            );
            warn_limited(&format!("silent {}", self.address), message);
        }
    }
}
