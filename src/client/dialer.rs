//! From an address to a connection that is secured and logged in.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::Semaphore;

use super::connection::{MAX_ANSWER_BYTES, Stream};
use super::login::{Credentials, Login};
use super::{Connection, Failure, Settings};
use crate::dial::{DialError, Dialler, Order};
use crate::security::{Connector, Files, Properties};
use crate::system::logging::warn_limited;
use crate::wire::HostPort;

/// For a lookup, and for each address. It is longer than the callers' own limits on a whole login.
const DIAL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Dialer {
    pub settings: Settings,
    dialler: Dialler,
    client_id: &'static str,
    loaded: Mutex<(Files, Arc<Loaded>)>,
    /// Of bytes, for all large answers that are being read.
    budget: Arc<Semaphore>,
}

struct Loaded {
    connector: Option<Connector>,
    login: Option<Login>,
}

/// What one connection proves itself with.
pub struct Identity {
    connector: Option<Connector>,
    credentials: Option<Credentials>,
}

impl Loaded {
    fn read(settings: &Settings, files: &mut Files) -> Result<Arc<Self>> {
        let properties = Properties::read(settings.command_config.as_deref(), files)?;
        Ok(Arc::new(Self {
            connector: settings.tls.as_ref().map(|tls| Connector::load(tls, files)).transpose()?,
            login: Login::read(&properties, files)?,
        }))
    }
}

impl Dialer {
    /// Reads every file that the settings name, and dials nothing.
    pub fn new(settings: Settings, client_id: &'static str) -> Result<Self> {
        let mut files = Files::default();
        let loaded = Loaded::read(&settings, &mut files)?;
        let budget = Semaphore::new(2 * MAX_ANSWER_BYTES as usize).into();
        Ok(Self {
            dialler: Dialler::marking(settings.mark),
            settings,
            client_id,
            loaded: (files, loaded).into(),
            budget,
        })
    }

    /// Apart from [`connect`](Self::connect), so that a slow token endpoint is not taken for a slow broker.
    pub async fn identity(&self) -> Result<Identity, Failure> {
        let loaded = self.renewed();
        let credentials = match &loaded.login {
            Some(login) => Some(login.credentials().await.map_err(Failure::Unusable)?),
            None => None,
        };
        Ok(Identity { connector: loaded.connector.clone(), credentials })
    }

    /// Secured, and with nothing sent on it.
    pub async fn stream(&self, address: &HostPort) -> Result<Box<dyn Stream>, Failure> {
        self.secure(address, self.renewed().connector.as_ref()).await
    }

    async fn secure(&self, address: &HostPort, connector: Option<&Connector>) -> Result<Box<dyn Stream>, Failure> {
        let (socket, host) = self.dial(address).await?;
        let Some(connector) = connector else { return Ok(Box::new(socket)) };
        let secured = connector.connect(connector.name_for(&host), socket).await;
        Ok(Box::new(secured.map_err(|error| match connector.explain(&error) {
            Some(cause) => Failure::Unusable(format!("TLS failed: {cause}")),
            None => Failure::Unreachable(format!("{error}; check that it speaks TLS on this port")),
        })?))
    }

    pub async fn connect(&self, address: &HostPort, identity: Identity) -> Result<Connection, Failure> {
        let stream = self.secure(address, identity.connector.as_ref()).await?;
        let mut connection = match Connection::open(stream, self.client_id, Arc::clone(&self.budget)).await {
            Err(Failure::Closed) => {
                Err(Failure::Unreachable("it closed the connection at once; check its security protocol".into()))
            }
            opened => opened,
        }?;
        if let Some(credentials) = identity.credentials {
            credentials.log_in(&mut connection).await?;
        }
        Ok(connection)
    }

    /// Only opens a socket, and sends nothing. Also returns the host that it leads to.
    pub async fn dial(&self, address: &HostPort) -> Result<(TcpStream, String), Failure> {
        let address = self.behind_own_listener(address).await.unwrap_or(address);
        match self.dialler.dial(address, Order::AsResolved, DIAL_TIMEOUT, |_: &TcpSocket, _| Ok(())).await {
            Ok(connected) => Ok((connected.stream, address.host.clone())),
            Err(DialError::Broker(cause)) => Err(Failure::Unreachable(cause)),
            Err(not_the_brokers) => Err(Failure::Unusable(not_the_brokers.to_string())),
        }
    }

    async fn behind_own_listener(&self, address: &HostPort) -> Option<&HostPort> {
        let mut on_that_port =
            self.settings.forwards.iter().filter(|(listener, _)| listener.port() == address.port).peekable();
        on_that_port.peek()?;
        let ips = self.dialler.resolver.recall(&address.host).await;
        on_that_port
            .find(|(listener, _)| listener.ip().is_unspecified() || ips.contains(&listener.ip()))
            .map(|(_, broker)| broker)
    }

    fn renewed(&self) -> Arc<Loaded> {
        let (files, loaded) = &mut *self.loaded.lock();
        if files.have_changed() {
            *files = Files::default();
            match Loaded::read(&self.settings, files) {
                Ok(renewed) => *loaded = renewed,
                Err(error) => warn_limited("own renewal", format_args!("keeping the login in use: {error:#}")),
            }
        }
        Arc::clone(loaded)
    }
}
