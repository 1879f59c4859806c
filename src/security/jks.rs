//! Java's own store format. The `jks` crate trusts a file's lengths, so a damaged renewal could end the proxy.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use bytes::Buf;
use der::{AnyRef, Decode};

const MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
/// The format hashes these words between the password and the contents.
const DIGEST_SALT: &[u8] = b"Mighty Aphrodite";
const DIGEST_BYTES: usize = 20;
const KEY_ENTRY: u32 = 1;
const CERTIFICATE_ENTRY: u32 = 2;

pub struct Jks<'a> {
    pub certificates: Vec<&'a [u8]>,
    /// Each alias, and its key for `decrypt`.
    pub keys: Vec<(String, &'a [u8])>,
    contents: &'a [u8],
    digest: &'a [u8],
}

impl<'a> Jks<'a> {
    /// `None` if it is no whole JKS store.
    pub fn parse(file: &'a [u8]) -> Option<Self> {
        let (contents, digest) = file.split_last_chunk::<DIGEST_BYTES>()?;
        let mut store = Self { certificates: Vec::new(), keys: Vec::new(), contents, digest };
        let rest = &mut contents.strip_prefix(&MAGIC)?;
        let version = rest.try_get_u32().ok()?;
        for _ in 0..rest.try_get_u32().ok()? {
            let (kind, alias, _created) = (rest.try_get_u32().ok()?, text(rest)?, rest.try_get_u64().ok()?);
            let certificates = match kind {
                KEY_ENTRY => {
                    store.keys.push((String::from_utf8_lossy(alias).into_owned(), blob(rest)?));
                    rest.try_get_u32().ok()?
                }
                CERTIFICATE_ENTRY => 1,
                _ => return None,
            };
            for _ in 0..certificates {
                if version > 1 {
                    let _kind = text(rest)?;
                }
                store.certificates.push(blob(rest)?);
            }
        }
        Some(store)
    }

    pub fn is_sealed_with(&self, password: &str) -> bool {
        sha1(&[&utf16(password), DIGEST_SALT, self.contents].concat()) == self.digest
    }
}

/// Returns PKCS#8, or `None` if the password is wrong.
pub fn decrypt(key: &[u8], password: &str) -> Option<Vec<u8>> {
    let [_algorithm, sealed] = Vec::<AnyRef<'_>>::from_der(key).ok()?[..] else { return None };
    let (salt, rest) = sealed.value().split_first_chunk::<DIGEST_BYTES>()?;
    let ((hidden, digest), password) = (rest.split_last_chunk::<DIGEST_BYTES>()?, utf16(password));
    let blocks = std::iter::successors(Some(*salt), |last| Some(sha1(&[&password, &last[..]].concat())));
    let plain: Vec<u8> = hidden.iter().zip(blocks.skip(1).flatten()).map(|(byte, mask)| byte ^ mask).collect();
    (sha1(&[&password[..], &plain].concat()) == *digest).then_some(plain)
}

fn sha1(bytes: &[u8]) -> [u8; DIGEST_BYTES] {
    digest(&SHA1_FOR_LEGACY_USE_ONLY, bytes).as_ref().try_into().unwrap_or_default()
}

fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

fn text<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = rest.try_get_u16().ok()?;
    rest.split_off(..usize::from(length))
}

fn blob<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = rest.try_get_u32().ok()?;
    rest.split_off(..length as usize)
}
