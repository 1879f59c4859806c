//! TLS toward brokers and toward clients, with certificate files that may be renewed at any time.

mod explain;
mod pem;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use parking_lot::RwLock;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{self, ClientConfig, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::listener::Target;
use super::pump::Transport;
use super::{BrokerTls, ClientTls, Identity, Relay, Settings, socket};
use crate::event::SignKind;
use crate::logging::warn_limited;
use crate::stats::Refusal;
use crate::wire::HostPort;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A broker that has not finished by then is reported, and still waited for.
const SLOW_HANDSHAKE: Duration = Duration::from_secs(3);
const CHECK_FILES_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct Configs {
    connector: Option<TlsConnector>,
    acceptor: Option<TlsAcceptor>,
    /// The proxy's own certificates: toward clients, and toward brokers.
    own: [Option<CertificateDer<'static>>; 2],
}

pub struct Tls {
    configs: RwLock<Configs>,
    /// The files as they were before the first load.
    first_contents: Vec<Option<Vec<u8>>>,
}

impl Tls {
    /// The cause of a TLS error and its fix. `None` for any other error.
    pub fn explain(&self, error: &std::io::Error, with_broker: bool) -> Option<String> {
        explain::explain(error, with_broker, || {
            self.configs.read().own[usize::from(with_broker)].as_ref().is_some_and(has_expired)
        })
    }

    pub fn load(settings: &Settings) -> Result<Self> {
        Ok(Self { first_contents: read_all(&files(settings)), configs: RwLock::new(Configs::load(settings)?) })
    }
}

impl Configs {
    fn load(settings: &Settings) -> Result<Self> {
        let identities = [
            settings.client_tls.as_ref().map(|tls| &tls.identity),
            settings.broker_tls.as_ref().and_then(|tls| tls.identity.as_ref()),
        ];
        Ok(Self {
            own: identities.map(|identity| pem::certificates(&identity?.certificate).ok()?.into_iter().next()),
            connector: settings.broker_tls.as_ref().map(connector).transpose()?,
            acceptor: settings.client_tls.as_ref().map(acceptor).transpose()?,
        })
    }
}

fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

/// A verifier checks the dates before the issuer, so any root will do.
fn has_expired(certificate: &CertificateDer<'static>) -> bool {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates([certificate.clone()]);
    WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build().is_ok_and(|verifier| {
        matches!(
            verifier.verify_client_cert(certificate, &[], UnixTime::now()),
            Err(rustls::Error::InvalidCertificate(rustls::CertificateError::ExpiredContext { .. }))
        )
    })
}

fn connector(settings: &BrokerTls) -> Result<TlsConnector> {
    let roots = settings.ca.as_deref().map_or_else(pem::system_roots, pem::roots)?;
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let config = match &settings.identity {
        Some(identity) => builder
            .with_client_auth_cert(pem::certificates(&identity.certificate)?, pem::key(&identity.key)?)
            .map_err(|error| unusable(identity, &error))?,
        None => builder.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}

fn acceptor(settings: &ClientTls) -> Result<TlsAcceptor> {
    let verifier = match &settings.ca {
        Some(ca) => WebPkiClientVerifier::builder_with_provider(pem::roots(ca)?.into(), provider())
            .build()
            .with_context(|| format!("cannot use {} as an authority", ca.display()))?,
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let (identity, builder) = (
        &settings.identity,
        ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier),
    );
    let config = builder
        .with_single_cert(pem::certificates(&identity.certificate)?, pem::key(&identity.key)?)
        .map_err(|error| unusable(identity, &error))?;
    Ok(Arc::new(config).into())
}

fn unusable(identity: &Identity, error: &rustls::Error) -> anyhow::Error {
    let cause = if let rustls::Error::InconsistentKeys(_) = error {
        "the key does not belong to the certificate; give the pair that was issued together".to_owned()
    } else {
        explain::flaw_that_java_allows(error)
            .map_or_else(|| error.to_string(), |flaw| format!("the certificate {flaw}"))
    };
    anyhow!(
        "cannot use the certificate {} with the key {}: {cause}",
        identity.certificate.display(),
        identity.key.display()
    )
}

fn files(settings: &Settings) -> Vec<PathBuf> {
    let broker = settings.broker_tls.iter().map(|tls| (&tls.ca, tls.identity.as_ref()));
    let client = settings.client_tls.iter().map(|tls| (&tls.ca, Some(&tls.identity)));
    broker
        .chain(client)
        .flat_map(|(ca, identity)| {
            ca.iter().chain(identity.into_iter().flat_map(|identity| [&identity.certificate, &identity.key]))
        })
        .cloned()
        .collect()
}

fn read_all(files: &[PathBuf]) -> Vec<Option<Vec<u8>>> {
    files.iter().map(|file| std::fs::read(file).ok()).collect()
}

/// Compares contents, because a mounted secret is swapped by symlink and keeps no useful time.
pub async fn follow_files(relay: Arc<Relay>) {
    let mut known = relay.tls.first_contents.clone();
    while !known.is_empty() {
        sleep(CHECK_FILES_EVERY).await;
        let relay = Arc::clone(&relay);
        let check = move || {
            let current = read_all(&files(&relay.settings));
            match (current != known).then(|| Configs::load(&relay.settings)) {
                Some(Ok(configs)) => {
                    *relay.tls.configs.write() = configs;
                    tracing::info!("loaded renewed certificate files; new connections use them");
                }
                Some(Err(error)) => warn_limited("renewal", format_args!("keeping the certificates in use: {error:#}")),
                None => {}
            }
            current
        };
        known = tokio::task::spawn_blocking(check).await.unwrap_or_default();
    }
}

impl Relay {
    /// Runs the handshakes that are configured, and returns the client's and the broker's transports.
    /// The client goes first, so that a stranger never gets as far as the proxy's own certificate.
    pub(super) async fn secure(
        &self,
        client: TcpStream,
        peer: SocketAddr,
        broker: TcpStream,
        address: &HostPort,
        route: &Target,
    ) -> Option<[Transport; 2]> {
        let Configs { connector, acceptor, .. } = self.tls.configs.read().clone();
        let (mut client, asked_for) = match acceptor {
            Some(acceptor) => {
                let stream = self.handshake(acceptor.accept(client), &format!("client {}", peer.ip()), false).await?;
                let asked_for = stream.get_ref().1.server_name().map(str::to_owned);
                (Transport::tls(stream), asked_for)
            }
            None => (Transport::Plain(client), None),
        };
        let Some(connector) = connector else { return Some([client, Transport::Plain(broker)]) };
        let secured = async {
            let name = self.expected_name(address, route, asked_for).await?;
            let connect =
                async { connector.connect(ServerName::try_from(name).map_err(std::io::Error::other)?, broker).await };
            self.handshake(connect, &format!("broker {address}"), true).await
        };
        let Some(stream) = secured.await else {
            socket::reset(client.socket());
            return None;
        };
        Some([client, Transport::tls(stream)])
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
        let fallback = self.settings.broker_tls.as_ref().and_then(|tls| tls.fallback_name.clone());
        Some(names.pop().or(fallback).unwrap_or_else(|| address.host.clone()))
    }

    async fn handshake<T>(
        &self,
        handshake: impl Future<Output = std::io::Result<T>>,
        with: &str,
        with_broker: bool,
    ) -> Option<T> {
        let mut handshake = std::pin::pin!(handshake);
        let mut outcome = timeout(SLOW_HANDSHAKE, &mut handshake).await;
        if outcome.is_err() {
            if with_broker {
                let message = format_args!("TLS with {with} hangs: no handshake within {SLOW_HANDSHAKE:?}");
                self.tracker.turned_away(SignKind::TlsFailed, message, self.clock.now());
            }
            outcome = timeout(HANDSHAKE_TIMEOUT - SLOW_HANDSHAKE, handshake).await;
        }
        let (explained, plain) = match outcome {
            Ok(Ok(stream)) => return Some(stream),
            Ok(Err(error)) => (self.tls.explain(&error, with_broker), error.to_string()),
            Err(_) => (None, format!("no handshake within {HANDSHAKE_TIMEOUT:?}")),
        };
        let may_be_probe = !with_broker && explained.is_none();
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
