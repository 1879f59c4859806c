//! Turns TLS errors into a cause and a fix.

use std::io;

use tokio_rustls::rustls::{AlertDescription as Alert, CertificateError, Error};

/// `None` if the error is not TLS's own.
pub fn explain(error: &io::Error, with_broker: bool, own_has_expired: impl Fn() -> bool) -> Option<String> {
    let (ca_flag, own_flag) =
        if with_broker { ("--broker-tls-ca", "--broker-tls-cert") } else { ("--client-tls-ca", "--client-tls-cert") };
    let error = error.get_ref()?.downcast_ref::<Error>()?;
    if let Some(flaw) = flaw_that_java_allows(error) {
        return Some(format!("its certificate {flaw}"));
    }
    Some(match error {
        Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            format!("its certificate is from an unknown authority (CA); give the one that issued it with {ca_flag}")
        }
        Error::InvalidCertificate(
            cause @ (CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. }),
        ) => {
            format!(
                "its certificate is for another host name ({cause}); dial it by a name among its subject alternative names, or set --broker-tls-name if only its IP address is known"
            )
        }
        Error::InvalidCertificate(cause @ (CertificateError::Expired | CertificateError::ExpiredContext { .. })) => {
            format!("its certificate has expired ({cause}); renew it")
        }
        Error::InvalidCertificate(
            cause @ (CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. }),
        ) => format!("its certificate is not valid yet ({cause}); check both clocks"),
        Error::NoCertificatesPresented => format!("it presented no certificate, which {ca_flag} requires"),
        // Java brokers send the same alert whatever is wrong with a certificate.
        Error::AlertReceived(alert) if *alert == Alert::CertificateExpired || own_has_expired() => {
            format!("our own certificate has expired; renew the one in {own_flag}")
        }
        Error::AlertReceived(
            alert @ (Alert::CertificateRequired
            | Alert::BadCertificate
            | Alert::CertificateUnknown
            | Alert::UnknownCA
            | Alert::AccessDenied),
        ) => {
            format!(
                "it did not accept our certificate, or wanted one ({alert:?}); give one that it trusts with {own_flag}"
            )
        }
        Error::InvalidMessage(_) => "it does not speak TLS on this port; check its security protocol".to_owned(),
        other => other.to_string(),
    })
}

/// Java accepts these certificates, so working clusters have them.
pub fn flaw_that_java_allows(error: &Error) -> Option<String> {
    // rustls passes the last two on from its verifier with no type of its own.
    let flaw = match error {
        Error::InvalidCertificate(CertificateError::NotValidForNameContext { presented, .. })
            if presented.is_empty() =>
        {
            "has no subject alternative name"
        }
        Error::InvalidCertificate(CertificateError::Other(cause)) => match format!("{cause:?}") {
            cause if cause.contains("CaUsedAsEndEntity") => "is marked as an authority (CA:TRUE)",
            cause if cause.contains("UnsupportedCertVersion") => "is X.509 version 1",
            _ => return None,
        },
        _ => return None,
    };
    Some(format!("{flaw}; reissue it with the extensions basicConstraints=CA:FALSE and subjectAltName=DNS:HOST"))
}
