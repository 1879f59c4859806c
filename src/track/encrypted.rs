//! Watches one connection that cannot be read, by how many bytes go each way and when.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use super::client::{Client, ConnectionId, TcpProbe};
use super::line::Line;
use super::shared::Context;
use super::stall::Closer;
use super::tracker::SharedClient;
use super::unread::Unread;
use super::{EndpointId, Time, Tracker};
use crate::event::{ClientName, Name};
use crate::wire::HostPort;

/// Stands for a client id where neither that nor the app's process can be seen.
pub const ENCRYPTED_CLIENT: &str = "(encrypted)";

pub struct Encrypted {
    tracker: Arc<Tracker>,
    client: SharedClient,
    id: ConnectionId,
}

/// Every loopback address reads alike.
pub(super) fn host_name(peer: IpAddr) -> Name {
    let peer = peer.to_canonical();
    (if peer.is_loopback() { Ipv4Addr::LOCALHOST.into() } else { peer }).to_string().into()
}

impl Encrypted {
    /// `began` is `None` for one that was under way already.
    pub fn of_app(
        tracker: Arc<Tracker>,
        app: &str,
        ends: (IpAddr, EndpointId),
        tcp: TcpProbe,
        began: Option<Time>,
        now: Time,
    ) -> Self {
        let name = ClientName {
            client_id: tracker.shared.settings.client_ids.fold(app).into(),
            client_host: host_name(ends.0),
        };
        Self::new(tracker, name, Line::new(ends.1, Some(tcp), Arc::<Unread>::default(), began), now)
    }

    pub(super) fn new(tracker: Arc<Tracker>, name: ClientName, line: Line, now: Time) -> Self {
        let client = tracker.client(name, now).unwrap_or_else(|| Arc::clone(&tracker.overflow_client));
        let this = Self { id: tracker.new_connection_id(), tracker, client };
        this.with(now, |client, cx| client.add_line(this.id, line, cx));
        this
    }

    fn with(&self, now: Time, work: impl FnOnce(&mut Client, &mut Context<'_>)) {
        self.tracker.contain(|| work(&mut self.client.lock(), &mut Context::new(&self.tracker.shared, now)));
    }

    pub fn sent(&self, bytes: usize, at: Time) {
        self.with(at, |client, _| client.line(self.id).into_iter().for_each(|line| line.sent(bytes, at)));
    }

    pub fn heard(&self, bytes: usize, at: Time) {
        self.with(at, |client, cx| client.line_heard(self.id, bytes, cx));
    }

    /// For one that is looked at only now and then.
    pub fn known_until(&self, at: Time) {
        self.with(at, |client, _| client.line(self.id).into_iter().for_each(|line| line.known_until = at));
    }

    pub(super) fn lose_sight(&self, now: Time) {
        self.with(now, |client, _| client.line(self.id).into_iter().for_each(Line::lose_sight));
    }

    /// `closer` is `None` where it is only likely that the broker closed it.
    pub fn closed(self, closer: Option<Closer>, now: Time) {
        self.with(now, |client, cx| client.line_closed(self.id, closer, cx));
    }
}

impl Tracker {
    /// The addresses under which the witness has seen brokers listed.
    pub fn witnessed_addresses(&self) -> Vec<HostPort> {
        self.contain(|| self.shared.cluster.lock().brokers.witnessed_addresses()).unwrap_or_default()
    }

    /// That name leads to that address.
    pub fn name_address(&self, address: SocketAddr, name: &HostPort) {
        self.contain(|| self.shared.cluster.lock().brokers.rename(&address.into(), name));
    }
}
