//! Has OpenSSL judge a peer's certificate, as librdkafka does. rustls's own verifier refuses kinds
//! that working clusters have: version 1, a common name alone, and a self-signed `CA:TRUE`.

use std::fmt;
use std::sync::Arc;

use openssl::error::ErrorStack;
use openssl::nid::Nid;
use openssl::stack::Stack;
use openssl::x509::store::{X509Store, X509StoreBuilder};
use openssl::x509::verify::{X509VerifyFlags, X509VerifyParam};
use openssl::x509::{X509, X509PurposeId, X509StoreContext, X509VerifyResult};
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use tokio_rustls::rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use tokio_rustls::rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, SignatureScheme,
};

/// OpenSSL's default for TLS: RSA keys of 2,048 bits or more, and no signature by SHA-1 or MD5.
const SECURITY_LEVEL: i32 = 2;
const MAX_NAMES_SHOWN: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NameCheck {
    On,
    Off,
}

#[derive(Debug, Clone, Copy)]
pub enum Cause {
    Chain(X509VerifyResult),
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
    authorities: Vec<X509>,
    /// A Java client picks its certificate by them.
    subjects: Vec<DistinguishedName>,
    name_check: NameCheck,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(authorities: Vec<X509>, name_check: NameCheck, algorithms: WebPkiSupportedAlgorithms) -> Arc<Self> {
        let subjects = authorities.iter().filter_map(|authority| authority.subject_name().to_der().ok());
        Arc::new(Self { subjects: subjects.map(Into::into).collect(), authorities, name_check, algorithms })
    }

    fn verify(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        purpose: X509PurposeId,
        name: Option<&ServerName<'_>>,
    ) -> Result<(), Error> {
        let attempt = || {
            let (own, mut chain) = (X509::from_der(own)?, Stack::new()?);
            issuers.iter().try_for_each(|issuer| chain.push(X509::from_der(issuer)?))?;
            let trust = self.trust(purpose, name)?;
            let refusal = X509StoreContext::new()?.init(&trust, &own, &chain, |context| {
                Ok((!context.verify_cert()?).then(|| Cause::Chain(context.error())))
            })?;
            let names = names_of(&own);
            let is_misnamed = matches!(name, Some(ServerName::DnsName(host)) if !names.iter().any(|name| covers(name, host.as_ref())));
            let cause = refusal.or(is_misnamed.then_some(Cause::Name));
            Ok(cause.map(|cause| Rejection {
                cause,
                names: names.into_iter().take(MAX_NAMES_SHOWN).collect::<Vec<_>>().join(", "),
            }))
        };
        match attempt().map_err(|_: ErrorStack| CertificateError::BadEncoding)? {
            Some(rejection) => Err(CertificateError::Other(OtherError(Arc::new(rejection))).into()),
            None => Ok(()),
        }
    }

    /// An IP address to expect is a parameter of the store, so each handshake has its own.
    fn trust(&self, purpose: X509PurposeId, name: Option<&ServerName<'_>>) -> Result<X509Store, ErrorStack> {
        let mut rules = X509VerifyParam::new()?;
        // As in Java, whatever is in the trust store is an anchor, root or not.
        rules.set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
        rules.set_auth_level(SECURITY_LEVEL);
        rules.set_purpose(purpose)?;
        if let Some(ServerName::IpAddress(ip)) = name {
            rules.set_ip((*ip).into())?;
        }
        let mut store = X509StoreBuilder::new()?;
        store.set_param(&rules)?;
        self.authorities.iter().try_for_each(|authority| store.add_cert(authority.clone()))?;
        Ok(store.build())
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

fn public_key(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, CertificateError> {
    let key = X509::from_der(certificate).and_then(|certificate| certificate.public_key()?.public_key_to_der());
    key.map(Into::into).map_err(|_| CertificateError::BadEncoding)
}

/// As in Java, the common name counts only where there is no DNS name.
fn names_of(certificate: &X509) -> Vec<String> {
    let alternatives = certificate.subject_alt_names().into_iter().flatten();
    let mut names: Vec<String> = alternatives.filter_map(|name| name.dnsname().map(str::to_owned)).collect();
    if names.is_empty() {
        let common = certificate.subject_name().entries_by_nid(Nid::COMMONNAME);
        names.extend(common.map(|name| String::from_utf8_lossy(name.data().as_slice()).into_owned()));
    }
    names
}

/// As in Java, a star stands for any part of the first label, and needs two more labels behind it. OpenSSL's own check
/// refuses `kafka-*`, for the hyphen.
fn covers(name: &str, host: &str) -> bool {
    let [name, host] = [name, host].map(|text| text.trim_end_matches('.').to_ascii_lowercase());
    let with_wildcard = || {
        let ((pattern, domain), (label, hosts_domain)) = (name.split_once('.')?, host.split_once('.')?);
        let (before, after) = pattern.split_once('*')?;
        Some(domain == hosts_domain && domain.contains('.') && label.strip_prefix(before)?.ends_with(after))
    };
    name == host || with_wildcard() == Some(true)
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
        self.verify(own, issuers, X509PurposeId::SSL_SERVER, name).map(|()| ServerCertVerified::assertion())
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
        self.verify(own, issuers, X509PurposeId::SSL_CLIENT, None).map(|()| ClientCertVerified::assertion())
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
