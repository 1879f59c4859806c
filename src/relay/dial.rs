//! Dials a broker for a client, and tells the tracker how it went.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpSocket;

use super::Relay;
use super::transparent::OwnDial;
use crate::dial::{Connected, DialError, Order, Prepare};
use crate::track::EndpointId;
use crate::wire::HostPort;

pub struct Dialled {
    /// What it has prepared must live as long as the connection.
    pub connected: Connected<Option<OwnDial>>,
    pub address: HostPort,
    pub endpoint: EndpointId,
    pub took: Duration,
}

impl Relay {
    /// `front` is the listener that leads there.
    pub(super) async fn dial(
        &self,
        address: &HostPort,
        front: Option<&HostPort>,
        order: Order,
    ) -> Result<Dialled, DialError> {
        let (endpoint, started) = (self.tracker.endpoint(address, front), self.clock.now());
        let result = self.dialler.dial(address, order, self.settings.dial_timeout, self.noting_own_dials()).await;
        if matches!(result, Ok(_) | Err(DialError::Broker(_))) {
            self.tracker.dialled(endpoint, result.is_ok(), started, self.clock.now());
        }
        result.map(|connected| Dialled {
            connected,
            address: address.clone(),
            endpoint,
            took: self.clock.now().since(started),
        })
    }

    pub(super) fn noting_own_dials(&self) -> impl Prepare<Option<OwnDial>> {
        |socket: &TcpSocket, address: SocketAddr| self.interception.note_own_dial(socket, address)
    }
}
