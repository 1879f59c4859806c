//! A throwaway certificate authority.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd};
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

pub struct Authority {
    pub file: PathBuf,
    issuer: CertifiedIssuer<'static, KeyPair>,
}

impl Authority {
    pub fn new(folder: &Path, name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let file = folder.join(format!("{name}.pem"));
        std::fs::write(&file, issuer.pem()).unwrap();
        Self { file, issuer }
    }

    /// The authority's own key and certificate, as a self-signed server has them.
    pub fn as_identity(&self) -> PathBuf {
        let file = self.file.with_extension("identity.pem");
        std::fs::write(&file, self.issuer.key().serialize_pem() + &self.issuer.pem()).unwrap();
        file
    }

    /// Writes a key and its certificate to one PEM file.
    pub fn issue(&self, name: &str, hosts: &[&str]) -> PathBuf {
        self.issue_until(name, hosts, 2100)
    }

    pub fn issue_until(&self, name: &str, hosts: &[&str], year: i32) -> PathBuf {
        let mut params =
            CertificateParams::new(hosts.iter().map(|host| (*host).to_owned()).collect::<Vec<_>>()).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        (params.not_before, params.not_after) = (date_time_ymd(2000, 1, 1), date_time_ymd(year, 1, 1));
        let key = KeyPair::generate().unwrap();
        let file = self.file.with_file_name(format!("{name}.pem"));
        std::fs::write(&file, key.serialize_pem() + &params.signed_by(&key, &self.issuer).unwrap().pem()).unwrap();
        file
    }
}

pub fn as_server(stream: TcpStream, identity: &Path) -> StreamOwned<ServerConnection, TcpStream> {
    let builder = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let config = builder
        .with_single_cert(
            vec![CertificateDer::from_pem_file(identity).unwrap()],
            PrivateKeyDer::from_pem_file(identity).unwrap(),
        )
        .unwrap();
    StreamOwned::new(ServerConnection::new(Arc::new(config)).unwrap(), stream)
}
