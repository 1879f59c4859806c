//! Reads PEM files, and says how to convert the other formats that Kafka users have at hand.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio_rustls::rustls::RootCertStore;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::text;

pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let name = path.display();
    let chain: Vec<_> = CertificateDer::pem_slice_iter(read(path)?.as_bytes())
        .collect::<Result<_, _>>()
        .map_err(|error| anyhow!("{name} is not valid PEM: {error}"))?;
    ensure!(
        !chain.is_empty(),
        "{name} holds no certificate; expected a block that starts with -----BEGIN CERTIFICATE-----"
    );
    Ok(chain)
}

pub fn key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let (name, text) = (path.display(), read(path)?);
    ensure!(
        !text.contains("ENCRYPTED PRIVATE KEY") && !text.contains("4,ENCRYPTED"),
        "{name} holds an encrypted key; decrypt it with: openssl pkey -in {name} -out key.pem"
    );
    // The parser's own error may quote a line of the key.
    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|_| {
        anyhow!("{name} holds no readable private key; expected a block that starts with -----BEGIN PRIVATE KEY-----")
    })
}

pub fn roots(path: &Path) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    let (added, _) = roots.add_parsable_certificates(certificates(path)?);
    ensure!(added > 0, "{} holds no certificate that can serve as an authority", path.display());
    Ok(roots)
}

pub fn system_roots() -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    let (added, _) = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    ensure!(
        added > 0,
        "this system has no root certificates; install ca-certificates, or name the brokers' authority with --broker-tls-ca"
    );
    Ok(roots)
}

fn read(path: &Path) -> Result<String> {
    let name = path.display();
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {name}"))?;
    match bytes.as_slice() {
        [0xfe, 0xed, 0xfe, 0xed, ..] | [0xce, 0xce, 0xce, 0xce, ..] => bail!(
            "{name} is a Java keystore (JKS), not PEM; convert it with: \
             keytool -importkeystore -srckeystore {name} -destkeystore store.p12 -deststoretype PKCS12 && openssl pkcs12 -in store.p12 -nodes -out store.pem"
        ),
        [0x30, 0x82, _, _, 2, 1, 3, ..] | [0x30, 0x83, _, _, _, 2, 1, 3, ..] | [0x30, 0x80, 2, 1, 3, ..] => {
            bail!(
                "{name} is a PKCS#12 store, not PEM; convert it with: openssl pkcs12 -in {name} -nodes -out store.pem"
            )
        }
        [0x30, 0x81..=0x83, ..] => bail!(
            "{name} is DER, not PEM; convert it with: openssl x509 -inform der -in {name} -out cert.pem (for a key: openssl pkey)"
        ),
        _ => {}
    }
    // A block that was pasted out of YAML is indented.
    let text = text::decode_all(&bytes).with_context(|| format!("cannot read {name}"))?;
    Ok(text.lines().flat_map(|line| [line.trim(), "\n"]).collect())
}
