//! Turns TLS errors into a cause and a fix.

use std::io;

use openssl::asn1::Asn1Time;
use openssl::x509::X509;
use openssl_sys as x509;
use tokio_rustls::rustls::{AlertDescription as Alert, CertificateError, Error, OtherError};

use super::Peer;
use super::verifier::{Cause, Rejection};

/// `None` if the error is not TLS's own. `own` is the certificate that the proxy presents to that peer.
pub fn explain(error: &io::Error, peer: Peer, own: Option<&X509>) -> Option<String> {
    let (trust, identity) = match peer {
        Peer::Broker => ("--broker-tls-ca or ssl.truststore.location", "--broker-tls-cert or ssl.keystore.location"),
        Peer::Client => ("--client-tls-ca", "--client-tls-cert"),
    };
    let own_has_expired = || own.zip(Asn1Time::days_from_now(0).ok()).is_some_and(|(own, now)| own.not_after() < now);
    Some(match error.get_ref()?.downcast_ref::<Error>()? {
        Error::InvalidCertificate(CertificateError::Other(OtherError(cause))) => {
            rejection(cause.downcast_ref()?, trust)
        }
        Error::NoCertificatesPresented => format!("it presented no certificate, which {trust} requires"),
        // Java brokers send the same alert whatever is wrong with a certificate.
        Error::AlertReceived(alert) if *alert == Alert::CertificateExpired || own_has_expired() => {
            format!("our own certificate has expired; renew the one in {identity}")
        }
        Error::AlertReceived(
            alert @ (Alert::CertificateRequired
            | Alert::BadCertificate
            | Alert::CertificateUnknown
            | Alert::UnknownCA
            | Alert::AccessDenied),
        ) => format!(
            "it did not accept our certificate, or wanted one ({alert:?}); give one that it trusts with {identity}"
        ),
        Error::InvalidMessage(_) => "it does not speak TLS on this port; check its security protocol".to_owned(),
        other => other.to_string(),
    })
}

fn rejection(Rejection { cause, names }: &Rejection, trust: &str) -> String {
    let misnamed = || {
        format!(
            "its certificate is for another host name ({names}); dial it by that name, or set --broker-tls-name if only its IP address is known"
        )
    };
    let Cause::Chain(cause) = cause else { return misnamed() };
    match cause.as_raw() {
        x509::X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT
        | x509::X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY
        | x509::X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE
        | x509::X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT
        | x509::X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN
        | x509::X509_V_ERR_CERT_SIGNATURE_FAILURE => {
            format!("its certificate is from an unknown authority (CA); give the one that issued it with {trust}")
        }
        x509::X509_V_ERR_IP_ADDRESS_MISMATCH => misnamed(),
        x509::X509_V_ERR_CERT_HAS_EXPIRED => "its certificate has expired, or its authority's has; renew it".to_owned(),
        x509::X509_V_ERR_CERT_NOT_YET_VALID => "its certificate is not valid yet; check both clocks".to_owned(),
        x509::X509_V_ERR_EE_KEY_TOO_SMALL | x509::X509_V_ERR_CA_KEY_TOO_SMALL | x509::X509_V_ERR_CA_MD_TOO_WEAK => {
            format!("its certificate is too weak ({cause}); reissue it with SHA-256 and a key of 2,048 bits or more")
        }
        _ => format!("its certificate is invalid ({cause}); have it reissued"),
    }
}
