//! Has AWS-LC judge a peer's certificate, much as OpenSSL does for librdkafka. rustls's own verifier refuses kinds
//! that working clusters have: version 1, a common name alone, and a self-signed `CA:TRUE`.

use std::fmt;
use std::sync::Arc;

use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use tokio_rustls::rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use tokio_rustls::rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, SignatureScheme,
};

use super::awslc::{ChainError, Purpose};
use super::certificate::Certificate;

const MAX_NAMES_SHOWN: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NameCheck {
    On,
    Off,
}

#[derive(Debug, Clone, Copy)]
pub enum Cause {
    Chain(ChainError),
    Name,
}

/// Why a certificate was refused.
#[derive(Debug)]
pub struct Rejection {
    pub cause: Cause,
    /// The names that it is for.
    pub names: String,
}

impl fmt::Display for Rejection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}", self.cause)
    }
}

impl std::error::Error for Rejection {}

#[derive(Debug)]
pub struct Verifier {
    authorities: Vec<Certificate>,
    /// A Java client picks its certificate by them.
    subjects: Vec<DistinguishedName>,
    name_check: NameCheck,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(
        authorities: Vec<Certificate>,
        name_check: NameCheck,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Arc<Self> {
        let subjects = authorities.iter().map(|authority| authority.subject.clone());
        Arc::new(Self { subjects: subjects.map(Into::into).collect(), authorities, name_check, algorithms })
    }

    fn verify(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        purpose: Purpose,
        name: Option<&ServerName<'_>>,
    ) -> Result<(), Error> {
        let (own, issuers) = (parse(own)?, issuers.iter().map(parse).collect::<Result<Vec<_>, _>>()?);
        let [issuers, anchors] =
            [&issuers, &self.authorities].map(|all| Vec::from_iter(all.iter().map(|each| &each.x509)));
        let cause = match own.x509.verify(&issuers, &anchors, purpose) {
            Err(error) => Cause::Chain(error),
            Ok(()) if name.is_some_and(|name| !own.covers(name)) => Cause::Name,
            Ok(()) => return Ok(()),
        };
        let names = own.names.iter().take(MAX_NAMES_SHOWN).cloned().collect::<Vec<_>>().join(", ");
        Err(CertificateError::Other(OtherError(Arc::new(Rejection { cause, names }))).into())
    }

    fn signed_in_tls12(&self, message: &[u8], by: &CertificateDer<'_>, signed: &DigitallySignedStruct) -> Signature {
        let key = public_key(by)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        let for_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut candidates = for_scheme.flat_map(|(_, algorithms)| *algorithms);
        if candidates.any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok()) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn signed_in_tls13(&self, message: &[u8], by: &CertificateDer<'_>, signed: &DigitallySignedStruct) -> Signature {
        verify_tls13_signature_with_raw_key(message, &public_key(by)?, signed, &self.algorithms)
    }
}

type Signature = Result<HandshakeSignatureValid, Error>;

fn parse(der: &CertificateDer<'_>) -> Result<Certificate, CertificateError> {
    Certificate::from_der(der).ok_or(CertificateError::BadEncoding)
}

fn public_key(der: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, CertificateError> {
    Ok(parse(der)?.public_key.clone().into())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let name = (self.name_check == NameCheck::On).then_some(name);
        self.verify(own, issuers, Purpose::Server, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        by: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signature {
        self.signed_in_tls12(message, by, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        by: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signature {
        self.signed_in_tls13(message, by, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl ClientCertVerifier for Verifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.subjects
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify(own, issuers, Purpose::Client, None).map(|()| ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        by: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signature {
        self.signed_in_tls12(message, by, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        by: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signature {
        self.signed_in_tls13(message, by, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
