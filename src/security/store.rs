//! Opens certificates and keys in any of the formats that Kafka's users have. The contents decide
//! which, since keytool writes PKCS#12 into files that are named, and declared as, JKS.

use anyhow::{Result, anyhow, bail, ensure};
use p12_keystore::Pkcs12Archive;
use pkcs8::EncryptedPrivateKeyInfoRef;
use pkcs8::pkcs5::{EncryptionScheme, pbes1};

use super::awslc::{Digest, Key};
use super::certificate::Certificate;
use super::jks::{self, Jks};
use crate::text;

const SEALED: &str = "ENCRYPTED PRIVATE KEY";

/// Passwords are no part of any output, so it has no `Debug`.
#[derive(Clone, Default)]
pub struct Passwords {
    pub store: Option<String>,
    /// A JKS store's key, or a PEM key, can have one of its own.
    pub key: Option<String>,
    /// Where they come from, or would.
    pub place: String,
}

impl Passwords {
    fn of_key(&self) -> Option<&str> {
        self.key.as_deref().or(self.store.as_deref())
    }

    fn rejected(&self, what: &str, given: Option<&str>) -> anyhow::Error {
        match given {
            Some(_) => anyhow!("the password of {what} is wrong, or the file is damaged; correct {}", self.place),
            None => anyhow!("{what} needs a password; set {}", self.place),
        }
    }
}

/// Keys are decrypted only where they are needed, so a store can serve for trust without their password.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Certificates,
    Keys,
}

#[derive(Default)]
pub struct Store {
    pub certificates: Vec<Certificate>,
    /// Each with its alias, where the format has them.
    pub keys: Vec<(Option<String>, Key)>,
}

impl Store {
    pub fn open(bytes: &[u8], passwords: &Passwords, wanted: Wanted) -> Result<Self> {
        ensure!(!bytes.is_empty(), "it is empty; copy it again");
        for format in [Self::from_jks, Self::from_pkcs12, Self::from_der, Self::from_pem] {
            if let Some(store) = format(bytes, passwords, wanted)? {
                return Ok(store);
            }
        }
        bail!(
            "it is not PEM, DER, JKS or PKCS#12, or it is damaged or cut short; copy it again, or convert it to one of those"
        )
    }

    fn from_jks(bytes: &[u8], passwords: &Passwords, wanted: Wanted) -> Result<Option<Self>> {
        let Some(jks) = Jks::parse(bytes) else { return Ok(None) };
        // As in Java, it can be read without its password, which only guards against damage.
        if let Some(wrong) = passwords.store.as_deref().filter(|password| !jks.is_sealed_with(password)) {
            return Err(passwords.rejected("this store", Some(wrong)));
        }
        let keys = jks.keys.into_iter().filter(|_| wanted == Wanted::Keys).map(|(alias, key)| {
            let key = jks::decrypt(key, passwords.of_key().unwrap_or_default())
                .ok_or_else(|| passwords.rejected(&format!("its key '{alias}'"), passwords.of_key()))?;
            Ok((Some(alias), key_from(&key)?))
        });
        let certificates = jks.certificates.into_iter().map(certificate_from).collect::<Result<_>>()?;
        Ok(Some(Self { certificates, keys: keys.collect::<Result<_>>()? }))
    }

    fn from_pkcs12(bytes: &[u8], passwords: &Passwords, _: Wanted) -> Result<Option<Self>> {
        use p12_keystore::error::Error;
        let password = passwords.store.as_deref().or(passwords.key.as_deref());
        let archive = match Pkcs12Archive::from_pkcs12(bytes, password.unwrap_or_default()) {
            Ok(archive) => archive,
            Err(Error::DerError(_)) => return Ok(None),
            Err(Error::MacError(_) | Error::UnpadError | Error::Pkcs5Error(_)) => {
                return Err(passwords.rejected("this store", password));
            }
            Err(error) => bail!("this PKCS#12 store cannot be read ({error}); export it again with keytool or openssl"),
        };
        let certificates = archive.certs.iter().map(|bag| certificate_from(bag.cert.as_der()));
        let keys = archive.keys.into_iter().map(|bag| Ok((bag.friendly_name, key_from(bag.key.as_der())?)));
        Ok(Some(Self { certificates: certificates.collect::<Result<_>>()?, keys: keys.collect::<Result<_>>()? }))
    }

    fn from_der(bytes: &[u8], passwords: &Passwords, _: Wanted) -> Result<Option<Self>> {
        let password = passwords.of_key().unwrap_or_default().as_bytes();
        let key = Key::from_der(bytes).or_else(|| unseal(&pem::Pem::new(SEALED, bytes), password));
        let keys = Vec::from_iter(key.map(|key| (None, key)));
        let certificates = Vec::from_iter(Certificate::from_der(bytes));
        Ok((!certificates.is_empty() || !keys.is_empty()).then_some(Self { certificates, keys }))
    }

    pub fn from_pem(bytes: &[u8], passwords: &Passwords, wanted: Wanted) -> Result<Option<Self>> {
        let Ok(text) = text::decode_all(bytes) else { return Ok(None) };
        // A block that was pasted out of YAML is indented. Only an old key's headers end in a blank line.
        let lines = text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty());
        let text: String =
            lines.flat_map(|line| [line, if line.starts_with("DEK-Info:") { "\n\n" } else { "\n" }]).collect();
        // The parser's own error may quote a piece of a key.
        let blocks = pem::parse_many(text).map_err(|_| anyhow!("it is not valid PEM; copy it again"))?;
        let mut store = Self::default();
        for block in &blocks {
            if block.tag().ends_with("CERTIFICATE") {
                store.certificates.push(certificate_from(block.contents())?);
            } else if block.tag().ends_with("PRIVATE KEY") && wanted == Wanted::Keys {
                store.keys.push((None, key_from_block(block, passwords)?));
            }
        }
        Ok((!blocks.is_empty()).then_some(store))
    }
}

fn certificate_from(der: &[u8]) -> Result<Certificate> {
    Certificate::from_der(der).ok_or_else(|| anyhow!("a certificate in it is damaged; copy it again"))
}

fn key_from(der: &[u8]) -> Result<Key> {
    Key::from_der(der).ok_or_else(|| anyhow!("its key is damaged; copy it again"))
}

fn key_from_block(block: &pem::Pem, passwords: &Passwords) -> Result<Key> {
    if !block.tag().starts_with("ENCRYPTED") && block.headers().get("DEK-Info").is_none() {
        return key_from(block.contents());
    }
    let password = passwords.of_key();
    unseal(block, password.unwrap_or_default().as_bytes()).ok_or_else(|| match password {
        Some(_) => anyhow!(
            "{}, or encrypt the key anew with AES if it has a rare cipher: openssl pkcs8 -topk8",
            passwords.rejected("its key", password)
        ),
        None => passwords.rejected("its key", None),
    })
}

fn unseal(block: &pem::Pem, password: &[u8]) -> Option<Key> {
    // Neither library knows every scheme that OpenSSL writes.
    let by_pkcs8 = || {
        let sealed = EncryptedPrivateKeyInfoRef::try_from(block.contents()).ok()?;
        let EncryptionScheme::Pbes1(old) = &sealed.encryption_algorithm else {
            return Key::from_der(sealed.decrypt(password).ok()?.as_bytes());
        };
        let digest = match old.encryption {
            pbes1::EncryptionScheme::PbeWithMd5AndDesCbc => Digest::Md5,
            pbes1::EncryptionScheme::PbeWithSha1AndDesCbc => Digest::Sha1,
            _ => return None,
        };
        let (salt, rounds) = (old.parameters.salt, old.parameters.iteration_count);
        Key::from_pbes1(sealed.encrypted_data.as_bytes(), password, digest, salt, rounds)
    };
    by_pkcs8().or_else(|| Key::from_pem(&pem::encode(block), password))
}
