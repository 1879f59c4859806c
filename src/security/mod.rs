//! What secures a connection: a client's properties, its stores, and the TLS that is made of them.

mod awslc;
mod certificate;
mod explain;
mod files;
mod jaas;
pub mod jks;
mod key_log;
mod material;
mod properties;
mod store;
mod verifier;

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
pub use files::Files;
pub use key_log::{KeyLog, Label};
pub use material::Peer;
pub use properties::{Properties, Property, Protocol};
use tokio::net::TcpStream;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{self, ClientConfig, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use self::certificate::Certificate;
use self::material::{Identity, Material};
use self::verifier::{NameCheck, Verifier};

/// The files that flags name for one side.
#[derive(Debug, Clone, Default)]
pub struct TlsFiles {
    pub ca: Option<PathBuf>,
    pub ca_password_file: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    /// `None` if it is in the certificate's file.
    pub key: Option<PathBuf>,
    pub password_file: Option<PathBuf>,
}

#[derive(Debug, Clone)]
pub struct BrokerTls {
    pub flags: TlsFiles,
    /// Says what the flags do not. It is read again at each renewal.
    pub command_config: Option<PathBuf>,
    /// The name to expect of a broker that is known only by its IP address.
    pub fallback_name: Option<String>,
}

impl BrokerTls {
    pub fn has_identity(&self, properties: &Properties) -> Result<bool> {
        Material { peer: Peer::Broker, flags: &self.flags, properties, files: &mut Files::default() }.has_identity()
    }
}

pub fn skips_name_check(properties: &Properties) -> bool {
    // Java's word for it, and librdkafka's.
    properties.is("ssl.endpoint.identification.algorithm", &["", "none"])
}

/// TLS toward brokers.
#[derive(Clone)]
pub struct Connector {
    inner: TlsConnector,
    fallback_name: Option<String>,
    own: Option<Certificate>,
}

impl Connector {
    pub fn load(settings: &BrokerTls, files: &mut Files) -> Result<Self> {
        let properties = &Properties::read(settings.command_config.as_deref(), files)?;
        let mut material = Material { peer: Peer::Broker, flags: &settings.flags, properties, files };
        let name_check = if skips_name_check(properties) { NameCheck::Off } else { NameCheck::On };
        let verifier = verifier(material.authorities()?.map_or_else(system_roots, Ok)?, name_check);
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        let identity = material.identity()?;
        let config = match &identity {
            Some(identity) => builder.with_client_cert_resolver(presenting(identity)?),
            None => builder.with_no_client_auth(),
        };
        let own = identity.and_then(|identity| identity.chain.into_iter().next());
        Ok(Self { inner: Arc::new(config).into(), fallback_name: settings.fallback_name.clone(), own })
    }

    /// The name to expect of the broker at this host, where nothing else tells it.
    pub fn name_for<'a>(&'a self, host: &'a str) -> &'a str {
        self.fallback_name.as_deref().filter(|_| host.parse::<IpAddr>().is_ok()).unwrap_or(host)
    }

    pub async fn connect(&self, name: &str, socket: TcpStream) -> io::Result<client::TlsStream<TcpStream>> {
        self.inner.connect(ServerName::try_from(name.to_owned()).map_err(io::Error::other)?, socket).await
    }

    /// The cause of a TLS error and its fix. `None` for any other error.
    pub fn explain(&self, error: &io::Error) -> Option<String> {
        explain::explain(error, Peer::Broker, self.own.as_ref())
    }
}

/// TLS toward clients.
#[derive(Clone)]
pub struct Acceptor {
    inner: TlsAcceptor,
    own: Option<Certificate>,
}

impl Acceptor {
    pub fn load(flags: &TlsFiles, files: &mut Files) -> Result<Self> {
        let mut material = Material { peer: Peer::Client, flags, properties: &Properties::default(), files };
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let builder = match material.authorities()? {
            Some(authorities) => builder.with_client_cert_verifier(verifier(authorities, NameCheck::Off)),
            None => builder.with_no_client_auth(),
        };
        let identity = material.identity()?.ok_or_else(|| anyhow!("TLS toward clients needs --client-tls-cert"))?;
        let config = builder.with_cert_resolver(presenting(&identity)?);
        Ok(Self { inner: Arc::new(config).into(), own: identity.chain.into_iter().next() })
    }

    pub async fn accept(&self, socket: TcpStream) -> io::Result<server::TlsStream<TcpStream>> {
        self.inner.accept(socket).await
    }

    pub fn explain(&self, error: &io::Error) -> Option<String> {
        explain::explain(error, Peer::Client, self.own.as_ref())
    }
}

pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

/// For the HTTPS client.
pub fn https(roots: &[CertificateDer<'_>]) -> ureq::tls::TlsConfig {
    let roots = roots.iter().map(|root| ureq::tls::Certificate::from_der(root).to_owned());
    ureq::tls::TlsConfig::builder().root_certs(roots.into()).unversioned_rustls_crypto_provider(provider()).build()
}

fn verifier(authorities: Vec<Certificate>, name_check: NameCheck) -> Arc<Verifier> {
    Verifier::new(authorities, name_check, provider().signature_verification_algorithms)
}

fn presenting(Identity { chain, key, origin }: &Identity) -> Result<Arc<SingleCertAndKey>> {
    let key =
        key.to_pkcs8().and_then(|key| provider().key_provider.load_private_key(PrivateKeyDer::Pkcs8(key.into())).ok());
    let key = key.ok_or_else(|| {
        anyhow!("the key of {origin} cannot sign; use RSA of 2,048 bits or more, ECDSA on a NIST curve, or Ed25519")
    })?;
    let chain = chain.iter().map(|certificate| certificate.der.clone().into()).collect();
    Ok(Arc::new(CertifiedKey::new(chain, key).into()))
}

fn system_roots() -> Result<Vec<Certificate>> {
    let found = rustls_native_certs::load_native_certs().certs;
    let roots: Vec<Certificate> = found.iter().filter_map(|root| Certificate::from_der(root)).collect();
    ensure!(
        !roots.is_empty(),
        "this system has no root certificates; install ca-certificates, or name the brokers' authority with --broker-tls-ca"
    );
    Ok(roots)
}
