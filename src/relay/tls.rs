//! TLS toward brokers and toward clients, with certificate files that may be renewed at any time.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::{Mutex, RwLock};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::listener::Target;
use super::pump::Transport;
use super::{Relay, Settings};
use crate::event::SignKind;
use crate::security::{Acceptor, Connector, Files, Peer};
use crate::stats::Refusal;
use crate::system::logging::warn_limited;
use crate::wire::HostPort;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A broker that has not finished by then is reported, and still waited for.
const SLOW_HANDSHAKE: Duration = Duration::from_secs(3);
const MAX_PROVEN_BROKERS: usize = 4096;
const CHECK_FILES_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct Configs {
    connector: Option<Connector>,
    acceptor: Option<Acceptor>,
}

impl Configs {
    fn load(settings: &Settings, files: &mut Files) -> Result<Self> {
        Ok(Self {
            connector: settings.broker_tls.as_ref().map(|tls| Connector::load(tls, files)).transpose()?,
            acceptor: settings.client_tls.as_ref().map(|tls| Acceptor::load(tls, files)).transpose()?,
        })
    }
}

pub struct Tls {
    configs: RwLock<Configs>,
    /// What the last load read, whether or not it succeeded.
    files: Mutex<Files>,
    /// The brokers whose last handshake succeeded.
    proven: Mutex<HashSet<HostPort>>,
}

impl Tls {
    pub fn load(settings: &Settings) -> Result<Self> {
        let mut files = Files::default();
        Ok(Self { configs: Configs::load(settings, &mut files)?.into(), files: files.into(), proven: Mutex::default() })
    }

    /// The cause of a TLS error and its fix. `None` for any other error.
    pub fn explain(&self, error: &std::io::Error, peer: Peer) -> Option<String> {
        match peer {
            Peer::Broker => self.configs.read().connector.as_ref()?.explain(error),
            Peer::Client => self.configs.read().acceptor.as_ref()?.explain(error),
        }
    }

    fn note_handshake(&self, broker: &HostPort, succeeded: bool) {
        let mut proven = self.proven.lock();
        if proven.len() >= MAX_PROVEN_BROKERS {
            proven.clear();
        }
        if succeeded {
            proven.insert(broker.clone())
        } else {
            proven.remove(broker)
        };
    }

    fn renew_if_changed(&self, settings: &Settings) {
        let mut files = self.files.lock();
        if !files.have_changed() {
            return;
        }
        *files = Files::default();
        match Configs::load(settings, &mut files) {
            Ok(configs) => {
                *self.configs.write() = configs;
                tracing::info!("loaded renewed certificate files; new connections use them");
            }
            Err(error) => warn_limited("renewal", format_args!("keeping the certificates in use: {error:#}")),
        }
    }
}

pub async fn follow_files(relay: Arc<Relay>) {
    if relay.tls.files.lock().is_empty() {
        return;
    }
    loop {
        sleep(CHECK_FILES_EVERY).await;
        let relay = Arc::clone(&relay);
        let _logged = tokio::task::spawn_blocking(move || relay.tls.renew_if_changed(&relay.settings)).await;
    }
}

impl Relay {
    /// Also returns the name that the client asked for. It goes before the broker's handshake, so that a stranger never
    /// gets as far as the proxy's own certificate.
    pub(super) async fn secure_client(
        &self,
        client: TcpStream,
        peer: SocketAddr,
    ) -> Option<(Transport, Option<String>)> {
        let Some(acceptor) = self.tls.configs.read().acceptor.clone() else {
            return Some((Transport::Plain(client), None));
        };
        let stream = self.handshake(acceptor.accept(client), &format!("client {}", peer.ip()), Peer::Client).await?;
        let asked_for = stream.get_ref().1.server_name().map(str::to_owned);
        Some((Transport::tls(stream), asked_for))
    }

    pub(super) async fn secure_broker(
        &self,
        broker: TcpStream,
        address: &HostPort,
        route: &Target,
        asked_for: Option<String>,
    ) -> Option<Transport> {
        let Some(connector) = self.tls.configs.read().connector.clone() else { return Some(Transport::Plain(broker)) };
        let (name, with) = (self.expected_name(address, route, asked_for).await?, format!("broker {address}"));
        let was_proven = self.tls.proven.lock().contains(address);
        // A port without TLS closes with no word too, but it has not just completed a handshake.
        let connect = async {
            match connector.connect(connector.name_for(&name), broker).await {
                Err(error) if was_proven && connector.explain(&error).is_none() => {
                    let message = format_args!("{with} went away during a TLS handshake: {error}");
                    self.refuse(Refusal::BrokerUnreachable, &with, message);
                    Ok(None)
                }
                outcome => outcome.map(Some),
            }
        };
        let stream = self.handshake(connect, &with, Peer::Broker).await.flatten();
        self.tls.note_handshake(address, stream.is_some());
        stream.map(Transport::tls)
    }

    /// The transparent route learns only an IP address, so the name has to come from elsewhere.
    /// `None` if nothing tells which of several brokers the client meant.
    async fn expected_name(&self, address: &HostPort, route: &Target, asked_for: Option<String>) -> Option<String> {
        let Ok(ip) = address.host.parse::<IpAddr>() else { return Some(address.host.clone()) };
        let mut names = match (route, asked_for) {
            (Target::Transparent, Some(name)) => vec![name],
            (Target::Transparent, None) => self.names_of(ip, address.port).await,
            _ => Vec::new(),
        };
        names.retain(|name| name.parse::<IpAddr>().is_err());
        if let [first, second, ..] = &names[..] {
            self.refuse_for_tls(format_args!("shared {address}"),
                format_args!(
                    "refused a connection to {address}: the brokers {first} and {second} share that address and are told \
                     apart by SNI, and a plaintext client does not say which it means; use --bootstrap and --listen, or \
                     have the client speak TLS to --client-tls-cert"
                ),
            );
            return None;
        }
        Some(names.pop().unwrap_or_else(|| address.host.clone()))
    }

    async fn handshake<T>(
        &self,
        handshake: impl Future<Output = std::io::Result<T>>,
        with: &str,
        peer: Peer,
    ) -> Option<T> {
        let mut handshake = std::pin::pin!(handshake);
        let mut outcome = timeout(SLOW_HANDSHAKE, &mut handshake).await;
        if outcome.is_err() {
            if peer == Peer::Broker {
                let message = format_args!("TLS with {with} hangs: no handshake within {SLOW_HANDSHAKE:?}");
                self.tracker.turned_away(SignKind::TlsFailed, message, self.clock.now());
            }
            outcome = timeout(HANDSHAKE_TIMEOUT - SLOW_HANDSHAKE, handshake).await;
        }
        let (explained, plain) = match outcome {
            Ok(Ok(stream)) => return Some(stream),
            Ok(Err(error)) => (self.tls.explain(&error, peer), error.to_string()),
            Err(_) => (None, format!("no handshake within {HANDSHAKE_TIMEOUT:?}")),
        };
        let may_be_probe = peer == Peer::Client && explained.is_none();
        let cause = explained.unwrap_or_else(|| format!("{plain}; check that it speaks TLS on this port"));
        let (about, message) = (
            format!("{with} {}", cause.chars().take(24).collect::<String>()),
            format!("TLS with {with} failed: {cause}"),
        );
        if may_be_probe {
            self.refuse(Refusal::Tls, about, message)
        } else {
            self.refuse_for_tls(about, message)
        }
        None
    }
}
