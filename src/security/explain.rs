//! Turns TLS errors into a cause and a fix.

use std::io;

use tokio_rustls::rustls::{AlertDescription as Alert, CertificateError, Error, OtherError};

use super::Peer;
use super::awslc::ChainError;
use super::certificate::Certificate;
use super::verifier::{Cause, Rejection};

/// `None` if the error is not TLS's own. `own` is the certificate that the proxy presents to that peer.
pub fn explain(error: &io::Error, peer: Peer, own: Option<&Certificate>) -> Option<String> {
    let (trust, identity) = match peer {
        Peer::Broker => ("--broker-tls-ca or ssl.truststore.location", "--broker-tls-cert or ssl.keystore.location"),
        Peer::Client => ("--client-tls-ca", "--client-tls-cert"),
    };
    Some(match error.get_ref()?.downcast_ref::<Error>()? {
        Error::InvalidCertificate(CertificateError::Other(OtherError(cause))) => {
            rejection(cause.downcast_ref()?, trust)
        }
        Error::NoCertificatesPresented => format!("it presented no certificate, which {trust} requires"),
        // Java brokers send the same alert whatever is wrong with a certificate.
        Error::AlertReceived(alert)
            if *alert == Alert::CertificateExpired || own.is_some_and(Certificate::has_expired) =>
        {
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
    match cause {
        Cause::Name => format!(
            "its certificate is for another host name ({names}); dial it by that name, or set --broker-tls-name if only its IP address is known"
        ),
        Cause::Chain(ChainError::UnknownAuthority) => {
            format!("its certificate is from an unknown authority (CA); give the one that issued it with {trust}")
        }
        Cause::Chain(ChainError::Expired) => "its certificate has expired, or its authority's has; renew it".to_owned(),
        Cause::Chain(ChainError::NotYetValid) => "its certificate is not valid yet; check both clocks".to_owned(),
        Cause::Chain(ChainError::TooWeak) => {
            "its certificate is too weak, or its authority's is; reissue it with SHA-256 and a key of 2,048 bits or more".to_owned()
        }
        Cause::Chain(ChainError::Other(cause)) => format!("its certificate is invalid ({cause}); have it reissued"),
    }
}
