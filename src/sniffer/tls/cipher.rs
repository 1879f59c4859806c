//! Opens the records of one direction, in the AEAD suites of TLS 1.2 and 1.3.

use aws_lc_rs::aead::{self, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::{hkdf, tls_prf};

pub const HEADER_BYTES: usize = 5;
pub const APPLICATION_DATA: u8 = 23;
pub const HANDSHAKE: u8 = 22;
const TAG_BYTES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Version {
    Tls12,
    Tls13,
}

#[derive(Clone, Copy)]
pub struct Suite {
    pub version: Version,
    aead: &'static aead::Algorithm,
}

impl Suite {
    /// `None` for one that is no AEAD.
    pub fn numbered(number: u16) -> Option<Self> {
        let aead = match number {
            0x1301 | 0xc02b | 0xc02f | 0x009c | 0x009e => &aead::AES_128_GCM,
            0x1302 | 0xc02c | 0xc030 | 0x009d | 0x009f => &aead::AES_256_GCM,
            0x1303 | 0xcca8..=0xccaa => &aead::CHACHA20_POLY1305,
            _ => return None,
        };
        Some(Self { version: if number >> 8 == 0x13 { Version::Tls13 } else { Version::Tls12 }, aead })
    }

    fn has_sha384(self) -> bool {
        self.aead == &aead::AES_256_GCM
    }

    /// How much of its nonce each record carries.
    fn explicit_bytes(self) -> usize {
        if self.version == Version::Tls12 && self.aead != &aead::CHACHA20_POLY1305 { 8 } else { 0 }
    }

    /// How much longer than its content a record is, if it has no padding.
    pub fn overhead(self) -> usize {
        HEADER_BYTES + self.explicit_bytes() + TAG_BYTES + usize::from(self.version == Version::Tls13)
    }
}

pub struct Cipher {
    suite: Suite,
    key: LessSafeKey,
    iv: Vec<u8>,
    /// Of TLS 1.3, which derives the next from it.
    secret: Vec<u8>,
    pub sequence: u64,
}

struct Length(usize);

impl hkdf::KeyType for Length {
    fn len(&self) -> usize {
        self.0
    }
}

/// HKDF-Expand-Label of RFC 8446.
fn expand(suite: Suite, secret: &[u8], label: &str, length: usize) -> Option<Vec<u8>> {
    let (label, mut output) = (format!("tls13 {label}"), vec![0; length]);
    let info = [&[0, length as u8, label.len() as u8], label.as_bytes(), &[0]];
    let hash = if suite.has_sha384() { hkdf::HKDF_SHA384 } else { hkdf::HKDF_SHA256 };
    hkdf::Prk::new_less_safe(hash, secret).expand(&info, Length(length)).ok()?.fill(&mut output).ok()?;
    Some(output)
}

impl Cipher {
    fn new(suite: Suite, key: &[u8], iv: &[u8], secret: Vec<u8>) -> Option<Self> {
        Some(Self {
            suite,
            key: LessSafeKey::new(UnboundKey::new(suite.aead, key).ok()?),
            iv: iv.to_vec(),
            secret,
            sequence: 0,
        })
    }

    pub fn of_traffic_secret(suite: Suite, secret: Vec<u8>) -> Option<Self> {
        let (key, iv) =
            (expand(suite, &secret, "key", suite.aead.key_len())?, expand(suite, &secret, "iv", aead::NONCE_LEN)?);
        Self::new(suite, &key, &iv, secret)
    }

    /// `side` is 0 for the client and 1 for the server, and so is the order of `randoms`.
    pub fn of_master_secret(suite: Suite, master: &[u8], randoms: [&[u8]; 2], side: usize) -> Option<Self> {
        let (key, iv) = (suite.aead.key_len(), aead::NONCE_LEN - suite.explicit_bytes());
        let master =
            tls_prf::Secret::new(if suite.has_sha384() { &tls_prf::P_SHA384 } else { &tls_prf::P_SHA256 }, master)
                .ok()?;
        let block =
            master.derive_with_seed_concatination(b"key expansion", randoms[1], randoms[0], 2 * (key + iv)).ok()?;
        let (keys, ivs) = block.as_ref().split_at_checked(2 * key)?;
        Self::new(suite, keys.chunks(key).nth(side)?, ivs.chunks(iv).nth(side)?, Vec::new())
    }

    /// The one that follows a KeyUpdate.
    pub fn updated(&self) -> Option<Self> {
        let has_updates = self.suite.version == Version::Tls13;
        Self::of_traffic_secret(
            self.suite,
            expand(self.suite, &self.secret, "traffic upd", self.secret.len()).filter(|_| has_updates)?,
        )
    }

    /// The type and the content of a whole record, if it has that sequence number. The next is then expected.
    pub fn open(&mut self, record: &[u8], sequence: u64) -> Option<(u8, Vec<u8>)> {
        let (header, body) = record.split_first_chunk::<HEADER_BYTES>()?;
        let (explicit, sealed) = body.split_at_checked(self.suite.explicit_bytes())?;
        let mut nonce: [u8; aead::NONCE_LEN] = [&self.iv[..], explicit].concat().try_into().ok()?;
        if explicit.is_empty() {
            nonce.iter_mut().rev().zip(sequence.to_le_bytes()).for_each(|(byte, counted)| *byte ^= counted);
        }
        let length = u16::try_from(sealed.len().checked_sub(TAG_BYTES)?).ok()?;
        let additional = match self.suite.version {
            Version::Tls13 => header.to_vec(),
            Version::Tls12 => [&sequence.to_be_bytes()[..], &header[..3], &length.to_be_bytes()].concat(),
        };
        let mut content = sealed.to_vec();
        self.key.open_in_place(Nonce::assume_unique_for_key(nonce), Aad::from(additional), &mut content).ok()?;
        self.sequence = sequence.saturating_add(1);
        content.truncate(length.into());
        if self.suite.version == Version::Tls12 {
            return Some((header[0], content));
        }
        content.truncate(content.iter().rposition(|byte| *byte != 0)? + 1);
        Some((content.pop()?, content))
    }
}
