//! Finds whom to trust and what to present, from flags first and then from a properties file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::awslc::Key;
use super::certificate::Certificate;
use super::store::{Passwords, Store, Wanted};
use super::{Files, Properties, Property, TlsFiles};

const TRUST_STORES: &[&str] = &["ssl.truststore.location", "ssl.ca.location"];
const INLINE_AUTHORITIES: &[&str] = &["ssl.truststore.certificates", "ssl.ca.pem"];
const KEY_STORES: &[&str] = &["ssl.keystore.location", "ssl.certificate.location"];
const INLINE_CERTIFICATES: &[&str] = &["ssl.keystore.certificate.chain", "ssl.certificate.pem"];
const KEY_FILES: &[&str] = &["ssl.key.location"];
const INLINE_KEYS: &[&str] = &["ssl.keystore.key", "ssl.key.pem"];

/// Whom the proxy speaks TLS with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Peer {
    Broker,
    Client,
}

impl Peer {
    /// The name of one of this side's flags, such as `--broker-tls-ca`.
    pub fn flag(self, ending: &str) -> String {
        format!("--{}-tls-{ending}", if self == Self::Broker { "broker" } else { "client" })
    }
}

pub struct Identity {
    /// Its own certificate first.
    pub chain: Vec<Certificate>,
    pub key: Key,
    pub origin: String,
}

#[derive(Clone)]
enum Source {
    File { path: PathBuf, named_by: String },
    Inline { pem: String, place: String },
}

impl Source {
    fn name(&self) -> String {
        match self {
            Self::File { path, named_by } => format!("{} ({named_by})", path.display()),
            Self::Inline { place, .. } => format!("the inline PEM ({place})"),
        }
    }
}

pub struct Material<'a> {
    pub peer: Peer,
    pub flags: &'a TlsFiles,
    pub properties: &'a Properties,
    pub files: &'a mut Files,
}

impl Material<'_> {
    /// `None` if none is named.
    pub fn authorities(&mut self) -> Result<Option<Vec<Certificate>>> {
        let source = match self.flagged(&self.flags.ca, "ca") {
            // librdkafka's word for the system's roots.
            None if self.properties.is("ssl.ca.location", &["probe"]) => None,
            None => self.listed(TRUST_STORES, INLINE_AUTHORITIES, "ssl.truststore.type")?,
            flagged => flagged,
        };
        let Some(source) = source else { return Ok(None) };
        let passwords =
            self.passwords(self.flags.ca_password_file.as_deref(), "ca-password", &["ssl.truststore.password"])?;
        let certificates = match &source {
            Source::File { path, .. } if path.is_dir() => self.certificates_in(path)?,
            _ => self.open(&source, &passwords, Wanted::Certificates)?.certificates,
        };
        ensure!(!certificates.is_empty(), "{} holds no certificate; import the authority's", source.name());
        Ok(Some(certificates))
    }

    pub fn identity(&mut self) -> Result<Option<Identity>> {
        let Some([certificate, key]) = self.identity_sources()? else { return Ok(None) };
        let keys = ["ssl.keystore.password", "ssl.key.password"];
        let passwords = self.passwords(self.flags.password_file.as_deref(), "password", &keys)?;
        let mut keys = self.open(&key, &passwords, Wanted::Keys)?.keys;
        let certificates = self.open(&certificate, &passwords, Wanted::Certificates)?.certificates;
        let private = match &keys[..] {
            [_] => keys.remove(0).1,
            [] => bail!("{} holds no private key; name the key store or key file, not the trust store", key.name()),
            several => bail!(
                "{} holds {} keys ({}), and only one can be presented; copy that one to a store of its own with: \
                 keytool -importkeystore -srcalias ALIAS -srckeystore THIS -destkeystore NEW",
                key.name(),
                several.len(),
                several.iter().map(|(alias, _)| alias.as_deref().unwrap_or("unnamed")).collect::<Vec<_>>().join(", ")
            ),
        };
        let origin = certificate.name();
        ensure!(!certificates.is_empty(), "{origin} holds no certificate; add the one that was issued for the key");
        let chain = chain_of(&private, certificates).with_context(|| {
            format!("the key does not belong to the certificate in {origin}; give the pair that was issued together")
        })?;
        Ok(Some(Identity { chain, key: private, origin }))
    }

    pub fn has_identity(&mut self) -> Result<bool> {
        Ok(self.identity_sources()?.is_some())
    }

    /// Of the certificate, and of the key.
    fn identity_sources(&mut self) -> Result<Option<[Source; 2]>> {
        let flagged_key = self.flagged(&self.flags.key, "key");
        let (certificate, key) = match self.flagged(&self.flags.certificate, "cert") {
            None => (
                self.listed(KEY_STORES, INLINE_CERTIFICATES, "ssl.keystore.type")?,
                flagged_key.or(self.listed(KEY_FILES, INLINE_KEYS, "ssl.keystore.type")?),
            ),
            flagged => (flagged, flagged_key),
        };
        match (certificate, key) {
            (Some(certificate), key) => Ok(Some([certificate.clone(), key.unwrap_or(certificate)])),
            (None, Some(key)) => bail!("{} is a key with no certificate; name the certificate too", key.name()),
            (None, None) => Ok(None),
        }
    }

    fn flagged(&self, path: &Option<PathBuf>, flag: &str) -> Option<Source> {
        path.clone().map(|path| Source::File { path, named_by: self.peer.flag(flag) })
    }

    fn listed(&mut self, locations: &[&str], inline: &[&str], kind: &str) -> Result<Option<Source>> {
        let declared = self.properties.get(&[kind], self.files)?;
        let is_read = |kind: &Property| ["JKS", "PKCS12", "PEM"].contains(&kind.value.to_uppercase().as_str());
        if let Some(Property { place, .. }) = declared.filter(|kind| !is_read(kind)) {
            bail!(
                "{place}: only JKS, PKCS12 and PEM are read; convert the store with: keytool -importkeystore -deststoretype PKCS12"
            );
        }
        if let Some(Property { value, place }) = self.properties.get(inline, self.files)? {
            return Ok(Some(Source::Inline { pem: value, place }));
        }
        let Some(Property { value, place }) = self.properties.get(locations, self.files)? else { return Ok(None) };
        // Errors name the file, so its contents must not get that far.
        ensure!(
            !value.contains("-----BEGIN"),
            "{place}: it takes the name of a file; for its contents use {}",
            inline.join(" or ")
        );
        Ok(Some(Source::File { path: value.into(), named_by: place }))
    }

    /// `keys` are the store's property, and then the key's if it can have one.
    fn passwords(&mut self, file: Option<&Path>, name: &str, keys: &[&str]) -> Result<Passwords> {
        let flag = self.peer.flag(&format!("{name}-file"));
        let variable = self.peer.flag(name).replacen("--", "LEADERLENS_", 1).replace('-', "_").to_uppercase();
        let given = match file {
            Some(file) => {
                let text = self.files.read_text(file).context(flag.clone())?;
                Some((text.trim_matches(['\r', '\n']).to_owned(), file.display().to_string()))
            }
            None => std::env::var(&variable).ok().map(|password| (password, variable.clone())),
        };
        if let Some((password, place)) = given {
            return Ok(Passwords { store: Some(password), key: None, place });
        }
        let listed = keys.iter().map(|key| self.properties.get(&[key], self.files)).collect::<Result<Vec<_>>>()?;
        let value = |index: usize| Some(listed.get(index)?.as_ref()?.value.clone());
        let places = keys.iter().zip(&listed).map(|(key, found)| found.as_ref().map_or(*key, |found| &found.place));
        let place = match self.peer {
            Peer::Broker if listed.iter().any(Option::is_some) => places.collect::<Vec<_>>().join(" or "),
            Peer::Broker => format!("{variable}, {flag}, or {} in --command-config", keys.join(" or ")),
            Peer::Client => format!("{variable} or {flag}"),
        };
        Ok(Passwords { store: value(0), key: value(1), place })
    }

    fn open(&mut self, source: &Source, passwords: &Passwords, wanted: Wanted) -> Result<Store> {
        let bytes = match source {
            Source::File { path, .. } => self.files.read(path).map_err(|error| {
                anyhow!("cannot read {}: {error}; check the path and its permissions", source.name())
            })?,
            Source::Inline { pem, .. } => pem.clone().into_bytes(),
        };
        Store::open(&bytes, passwords, wanted).with_context(|| format!("cannot use {}", source.name()))
    }

    /// librdkafka takes a folder of authorities, in which other files may lie too.
    fn certificates_in(&mut self, folder: &Path) -> Result<Vec<Certificate>> {
        let entries = folder.read_dir().with_context(|| format!("cannot read {}", folder.display()))?;
        let contents = entries.flatten().filter_map(|entry| self.files.read(&entry.path()).ok());
        let stores =
            contents.filter_map(|bytes| Store::from_pem(&bytes, &Passwords::default(), Wanted::Certificates).ok()?);
        Ok(stores.flat_map(|store| store.certificates).collect())
    }
}

/// The key's certificate and its issuers, in order. A store holds them in any order, among others.
fn chain_of(key: &Key, mut certificates: Vec<Certificate>) -> Option<Vec<Certificate>> {
    let own = certificates.iter().position(|held| held.x509.is_for(key))?;
    let mut chain = vec![certificates.remove(own)];
    while let Some(issuer) = certificates.iter().position(|held| {
        chain.iter().all(|known| known.der != held.der)
            && chain.last().is_some_and(|last| held.x509.has_issued(&last.x509))
    }) {
        chain.push(certificates.remove(issuer));
    }
    Some(chain)
}
