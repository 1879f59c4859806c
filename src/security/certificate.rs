//! A certificate, and whom it is for.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use tokio_rustls::rustls::pki_types::ServerName;
use x509_parser::prelude::{ASN1Time, FromDer, GeneralName, X509Certificate};

use super::awslc::X509;

#[derive(Clone)]
pub struct Certificate(Arc<Parsed>);

pub struct Parsed {
    pub x509: X509,
    /// These three are in DER.
    pub der: Vec<u8>,
    pub subject: Vec<u8>,
    pub public_key: Vec<u8>,
    /// As in Java, the common name counts only where there is no DNS name.
    pub names: Vec<String>,
    addresses: Vec<Vec<u8>>,
    not_after: ASN1Time,
}

impl Certificate {
    /// What follows it, as trust settings do in OpenSSL's own format, is left out.
    pub fn from_der(bytes: &[u8]) -> Option<Self> {
        let (rest, fields) = X509Certificate::from_der(bytes).ok()?;
        let (der, mut names, mut addresses) = (bytes.get(..bytes.len() - rest.len())?, Vec::new(), Vec::new());
        for name in fields.subject_alternative_name().ok()?.iter().flat_map(|extension| &extension.value.general_names)
        {
            match name {
                GeneralName::DNSName(name) => names.push((*name).to_owned()),
                GeneralName::IPAddress(octets) => addresses.push(octets.to_vec()),
                _ => {}
            }
        }
        if names.is_empty() {
            names.extend(
                fields.subject().iter_common_name().map(|name| String::from_utf8_lossy(name.as_slice()).into_owned()),
            );
        }
        let (subject, public_key) = (fields.subject().as_raw().to_vec(), fields.public_key().raw.to_vec());
        let (x509, not_after) = (X509::parse(der)?, fields.validity().not_after);
        Some(Self(Arc::new(Parsed { x509, der: der.to_vec(), subject, public_key, names, addresses, not_after })))
    }

    pub fn has_expired(&self) -> bool {
        self.not_after < ASN1Time::now()
    }

    pub fn covers(&self, server: &ServerName<'_>) -> bool {
        match server {
            ServerName::IpAddress(ip) => self.addresses.contains(&match IpAddr::from(*ip) {
                IpAddr::V4(ip) => ip.octets().to_vec(),
                IpAddr::V6(ip) => ip.octets().to_vec(),
            }),
            host => self.names.iter().any(|name| matches(name, &host.to_str())),
        }
    }
}

impl std::ops::Deref for Certificate {
    type Target = Parsed;

    fn deref(&self) -> &Parsed {
        &self.0
    }
}

impl fmt::Debug for Certificate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.names.fmt(formatter)
    }
}

/// As in Java, a star stands for any part of the first label, and needs two more labels behind it.
fn matches(name: &str, host: &str) -> bool {
    let [name, host] = [name, host].map(|text| text.trim_end_matches('.').to_ascii_lowercase());
    let with_wildcard = || {
        let ((pattern, domain), (label, hosts_domain)) = (name.split_once('.')?, host.split_once('.')?);
        let (before, after) = pattern.split_once('*')?;
        Some(domain == hosts_domain && domain.contains('.') && label.strip_prefix(before)?.ends_with(after))
    };
    name == host || with_wildcard() == Some(true)
}
