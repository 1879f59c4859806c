//! From an address to a connection that is secured and logged in.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::net::{TcpSocket, TcpStream, lookup_host};
use tokio::sync::Semaphore;

use super::connection::{MAX_ANSWER_BYTES, Stream};
use super::login::{Credentials, Login};
use super::{Connection, Failure, Settings};
use crate::logging::warn_limited;
use crate::security::{Connector, Files, Properties};
use crate::wire::HostPort;

pub struct Dialer {
    pub settings: Settings,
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
        Ok(Self { settings, client_id, loaded: (files, loaded).into(), budget })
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

    pub async fn connect(&self, address: &HostPort, identity: Identity) -> Result<Connection, Failure> {
        let (socket, host) = self.dial(address).await?;
        let stream: Box<dyn Stream> = match &identity.connector {
            None => Box::new(socket),
            Some(connector) => {
                Box::new(connector.connect(connector.name_for(&host), socket).await.map_err(|error| {
                    match connector.explain(&error) {
                        Some(cause) => Failure::Unusable(format!("TLS failed: {cause}")),
                        None => Failure::Unreachable(format!("{error}; check that it speaks TLS on this port")),
                    }
                })?)
            }
        };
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
        let mut found = resolve(address).await?;
        let is_ours = |listener: &SocketAddr| {
            listener.port() == address.port && (listener.ip().is_unspecified() || found.contains(listener))
        };
        let behind = self.settings.forwards.iter().find(|(listener, _)| is_ours(listener)).map(|(_, broker)| broker);
        if let Some(broker) = behind {
            found = resolve(broker).await?;
        }
        let mut first_failure = None;
        for candidate in found {
            let connected = match self.socket_for(candidate) {
                Ok(socket) => socket.connect(candidate).await.map_err(|error| Failure::Unreachable(error.to_string())),
                Err(error) => Err(Failure::Unusable(format!("cannot open a socket: {error}"))),
            };
            match connected {
                Ok(stream) => return Ok((stream, behind.unwrap_or(address).host.clone())),
                Err(failure) => first_failure = first_failure.or(Some(failure)),
            }
        }
        Err(first_failure.unwrap_or_else(|| Failure::Unreachable("its name has no address".into())))
    }

    fn socket_for(&self, address: SocketAddr) -> io::Result<TcpSocket> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_nodelay(true)?;
        #[cfg(target_os = "linux")]
        if let Some(mark) = self.settings.mark {
            socket2::SockRef::from(&socket).set_mark(mark)?;
        }
        Ok(socket)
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

/// IPv4 comes first, as it does for Java clients.
async fn resolve(address: &HostPort) -> Result<Vec<SocketAddr>, Failure> {
    let found = lookup_host((address.host.as_str(), address.port)).await;
    let mut found: Vec<_> = found.map_err(|error| Failure::Unreachable(error.to_string()))?.collect();
    found.sort_by_key(SocketAddr::is_ipv6);
    Ok(found)
}
