//! A throwaway certificate authority, and a server that uses what it issues.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd};
use tokio_rustls::rustls::client::danger::HandshakeSignatureValid;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::crypto::verify_tls13_signature_with_raw_key;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use tokio_rustls::rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::version::TLS13;
use tokio_rustls::rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, ServerConfig, ServerConnection, SignatureScheme,
    StreamOwned, SupportedProtocolVersion,
};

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
    lenient_server(identity, identity, None, &TLS13)(stream)
}

/// It presents and accepts certificates that rustls would refuse. With a `client`'s, it lets in only that one.
pub fn lenient_server(
    certificate: &Path,
    key: &Path,
    client: Option<&Path>,
    version: &'static SupportedProtocolVersion,
) -> impl Fn(TcpStream) -> StreamOwned<ServerConnection, TcpStream> + use<> {
    let builder =
        ServerConfig::builder_with_provider(default_provider().into()).with_protocol_versions(&[version]).unwrap();
    let builder = match client {
        Some(client) => {
            builder.with_client_cert_verifier(Arc::new(Only(CertificateDer::from_pem_file(client).unwrap())))
        }
        None => builder.with_no_client_auth(),
    };
    let key = default_provider().key_provider.load_private_key(PrivateKeyDer::from_pem_file(key).unwrap()).unwrap();
    let identity = CertifiedKey::new(vec![CertificateDer::from_pem_file(certificate).unwrap()], key);
    let config = Arc::new(builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity))));
    move |stream| StreamOwned::new(ServerConnection::new(Arc::clone(&config)).unwrap(), stream)
}

#[derive(Debug)]
struct Only(CertificateDer<'static>);

type Signature = Result<HandshakeSignatureValid, Error>;

impl ClientCertVerifier for Only {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        (*own == self.0).then(ClientCertVerified::assertion).ok_or(CertificateError::UnknownIssuer.into())
    }

    /// The signatures that count are checked under TLS 1.3, where rustls can do that for any certificate.
    fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer<'_>, _: &DigitallySignedStruct) -> Signature {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        by: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signature {
        let key = x509_parser::parse_x509_certificate(by).unwrap().1.public_key().raw.to_vec().into();
        verify_tls13_signature_with_raw_key(
            message,
            &key,
            signed,
            &default_provider().signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        default_provider().signature_verification_algorithms.supported_schemes()
    }
}
