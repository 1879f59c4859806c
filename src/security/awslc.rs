//! The parts of AWS-LC that aws-lc-rs has no safe face for: chains of X.509 certificates, and encrypted keys.
//!
//! The `openssl` crate would be one. With its own OpenSSL it adds four minutes and Perl to a cold build, and on top of
//! AWS-LC it needs libclang, CMake and a C++ compiler.
#![allow(unsafe_code, reason = "it calls a C library")]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{NonNull, null_mut};

use aws_lc_sys as c;

/// Java and OpenSSL refuse less. The figure for curves is as strong.
const LEAST_RSA_BITS: c_int = 2048;
const LEAST_CURVE_BITS: c_int = 224;
const DES_BLOCK: usize = 8;

/// An object of the library, and the function that frees it.
struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    /// # Safety
    /// `object` is null, or nobody else will free it and `free` is the function for its type.
    unsafe fn new(object: *mut T, free: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(object).map(|object| Self(object, free))
    }

    fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `new` was promised that this is the object's only owner, and that this function frees it.
        unsafe { self.1(self.get()) }
    }
}

pub struct X509(Owned<c::X509>);

// SAFETY: it is never changed after parsing, and the library locks the one cache that it fills in when reading.
unsafe impl Send for X509 {}
// SAFETY: as for `Send`.
unsafe impl Sync for X509 {}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Server,
    Client,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChainError {
    UnknownAuthority,
    Expired,
    NotYetValid,
    TooWeak,
    Other(&'static str),
}

impl X509 {
    pub fn parse(der: &[u8]) -> Option<Self> {
        // SAFETY: it reads no more than the length given, and returns a new object that keeps no pointer into `der`.
        unsafe {
            Owned::new(c::d2i_X509(null_mut(), &mut der.as_ptr(), der.len().try_into().ok()?), c::X509_free).map(Self)
        }
    }

    pub fn has_issued(&self, other: &Self) -> bool {
        // SAFETY: both are alive, and it only reads them.
        unsafe { c::X509_check_issued(self.0.get(), other.0.get()) == c::X509_V_OK }
    }

    pub fn is_for(&self, key: &Key) -> bool {
        // SAFETY: both are alive, and it only reads them.
        unsafe { c::X509_check_private_key(self.0.get(), key.0.get()) == 1 }
    }

    /// As in Java, each of the `anchors` is trusted, root or not.
    pub fn verify(&self, issuers: &[&Self], anchors: &[&Self], purpose: Purpose) -> Result<(), ChainError> {
        const NO_MEMORY: ChainError = ChainError::Other("out of memory");
        let purpose = if purpose == Purpose::Server { c::X509_PURPOSE_SSL_SERVER } else { c::X509_PURPOSE_SSL_CLIENT };
        // SAFETY: the store takes its own references to the anchors. The stack only borrows the issuers, and the context
        // borrows the stack, the store and `self`; it is declared last, so it is freed first. The chain belongs to the
        // context and is read within its length. The error's text is a constant of the library.
        unsafe {
            let store = Owned::new(c::X509_STORE_new(), c::X509_STORE_free).ok_or(NO_MEMORY)?;
            let stack = Owned::new(c::OPENSSL_sk_new_null(), c::OPENSSL_sk_free).ok_or(NO_MEMORY)?;
            let context = Owned::new(c::X509_STORE_CTX_new(), c::X509_STORE_CTX_free).ok_or(NO_MEMORY)?;
            let is_ready = anchors.iter().all(|anchor| c::X509_STORE_add_cert(store.get(), anchor.0.get()) == 1)
                && issuers.iter().all(|issuer| c::OPENSSL_sk_push(stack.get(), issuer.0.get().cast()) > 0)
                && c::X509_STORE_CTX_init(context.get(), store.get(), self.0.get(), stack.get().cast()) == 1
                && c::X509_STORE_CTX_set_purpose(context.get(), purpose) == 1;
            if !is_ready {
                return Err(NO_MEMORY);
            }
            c::X509_STORE_CTX_set_flags(context.get(), c::X509_V_FLAG_PARTIAL_CHAIN as _);
            if c::X509_verify_cert(context.get()) != 1 {
                return Err(match c::X509_STORE_CTX_get_error(context.get()) {
                    c::X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT
                    | c::X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY
                    | c::X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE
                    | c::X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT
                    | c::X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN
                    | c::X509_V_ERR_CERT_SIGNATURE_FAILURE => ChainError::UnknownAuthority,
                    c::X509_V_ERR_CERT_HAS_EXPIRED => ChainError::Expired,
                    c::X509_V_ERR_CERT_NOT_YET_VALID => ChainError::NotYetValid,
                    code => ChainError::Other(
                        CStr::from_ptr(c::X509_verify_cert_error_string(code.into())).to_str().unwrap_or(""),
                    ),
                });
            }
            let chain = c::X509_STORE_CTX_get0_chain(context.get()).cast();
            let length = c::OPENSSL_sk_num(chain);
            // An anchor is trusted for its key, so its own signature does not count.
            let is_weak = |index: usize| is_weak(c::OPENSSL_sk_value(chain, index).cast(), index + 1 < length);
            if (0..length).any(is_weak) { Err(ChainError::TooWeak) } else { Ok(()) }
        }
    }
}

/// # Safety
/// `certificate` is alive.
unsafe fn is_weak(certificate: *const c::X509, signature_counts: bool) -> bool {
    let mut digest = c::NID_undef;
    // SAFETY: the key is borrowed from the certificate, and used only if there is one.
    unsafe {
        c::OBJ_find_sigid_algs(c::X509_get_signature_nid(certificate), &mut digest, null_mut());
        let key = c::X509_get0_pubkey(certificate);
        key.is_null()
            || (signature_counts && [c::NID_md4, c::NID_md5, c::NID_sha1].contains(&digest))
            || c::EVP_PKEY_bits(key)
                < if [c::EVP_PKEY_EC, c::EVP_PKEY_ED25519].contains(&c::EVP_PKEY_id(key)) {
                    LEAST_CURVE_BITS
                } else {
                    LEAST_RSA_BITS
                }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Digest {
    Md5,
    Sha1,
}

pub struct Key(Owned<c::EVP_PKEY>);

impl Key {
    /// PKCS#8, PKCS#1 or SEC 1.
    pub fn from_der(der: &[u8]) -> Option<Self> {
        // SAFETY: it reads no more than the length given, and returns a new object that keeps no pointer into `der`.
        unsafe {
            Owned::new(
                c::d2i_AutoPrivateKey(null_mut(), &mut der.as_ptr(), der.len().try_into().ok()?),
                c::EVP_PKEY_free,
            )
            .map(Self)
        }
    }

    /// It knows PEM's own encryption, and that of PKCS#12 within PKCS#8.
    pub fn from_pem(pem: &str, mut password: &[u8]) -> Option<Self> {
        unsafe extern "C" fn answer(space: *mut c_char, room: c_int, _: c_int, password: *mut c_void) -> c_int {
            // SAFETY: `password` is the pointer given below, and the library has `room` bytes at `space`.
            unsafe {
                let password = *password.cast::<&[u8]>();
                let length = password.len().min(room.try_into().unwrap_or(0));
                space.cast::<u8>().copy_from_nonoverlapping(password.as_ptr(), length);
                length as c_int
            }
        }
        // SAFETY: the reader borrows `pem`, and the callback `password`; both outlive the call.
        unsafe {
            let reader = Owned::new(c::BIO_new_mem_buf(pem.as_ptr().cast(), pem.len().try_into().ok()?), c::BIO_vfree)?;
            let key = c::PEM_read_bio_PrivateKey(reader.get(), null_mut(), Some(answer), (&raw mut password).cast());
            Owned::new(key, c::EVP_PKEY_free).map(Self)
        }
    }

    /// The first scheme of PKCS#5, with DES, which OpenSSL used by default until 1.1.
    pub fn from_pbes1(
        sealed: &[u8],
        password: &[u8],
        digest: Digest,
        salt: [u8; DES_BLOCK],
        rounds: u16,
    ) -> Option<Self> {
        let (mut plain, blocks) = (vec![0; sealed.len()], sealed.len() / DES_BLOCK * DES_BLOCK);
        let ([mut key, mut vector], mut schedule) = ([c::DES_cblock::default(); 2], c::DES_key_schedule::default());
        // SAFETY: the salt, and DES's key and vector, are one block each. Whole blocks go into a buffer that is as long.
        unsafe {
            let digest = if digest == Digest::Md5 { c::EVP_md5() } else { c::EVP_sha1() };
            let (cipher, key_out, vector_out) = (c::EVP_des_cbc(), key.bytes.as_mut_ptr(), vector.bytes.as_mut_ptr());
            c::EVP_BytesToKey(
                cipher,
                digest,
                salt.as_ptr(),
                password.as_ptr(),
                password.len(),
                rounds.into(),
                key_out,
                vector_out,
            );
            c::DES_set_key_unchecked(&key, &mut schedule);
            c::DES_ncbc_encrypt(sealed.as_ptr(), plain.as_mut_ptr(), blocks, &schedule, &mut vector, c::DES_DECRYPT);
        }
        Self::from_der(plain.get(..plain.len().checked_sub((*plain.last()?).into())?)?)
    }

    pub fn to_pkcs8(&self) -> Option<Vec<u8>> {
        let (mut bytes, mut length) = (std::ptr::null(), 0);
        // SAFETY: the writer owns `length` bytes at `bytes` once both calls succeed, and they are copied before it is freed.
        unsafe {
            let writer = Owned::new(c::BIO_new(c::BIO_s_mem()), c::BIO_vfree)?;
            let is_written = c::i2d_PKCS8PrivateKeyInfo_bio(writer.get(), self.0.get()) == 1
                && c::BIO_mem_contents(writer.get(), &mut bytes, &mut length) == 1;
            is_written.then(|| std::slice::from_raw_parts(bytes, length).to_vec())
        }
    }
}
