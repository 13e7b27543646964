//! Opens what a password protects. Many of these ciphers are weak, but they only guard files that users already have.

use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, InnerIvInit, KeyInit};
use md5::{Digest as _, Md5};
use pkcs8::der::{self, asn1::AnyRef};
use pkcs8::pkcs5::pbes2;

use super::contents::{DAMAGED, WRONG_KEY_PASSWORD};
use crate::tls::asn1::{self, Any, Element, Tag};
use crate::tls::digest::Digest;

/// Java's own limit. A damaged count must not look like a hang.
const ITERATIONS_MAX: u32 = 5_000_000;
/// Its cost, block size and parallelism, multiplied. That bounds its memory at 1 GiB, and its time.
const SCRYPT_WORK_MAX: u64 = 1 << 23;
const TOO_COSTLY: &str = "its password would take too long to try";
const UNSUPPORTED: &str = "it has an encryption that is not supported. OpenSSL can convert it to AES";

#[derive(Clone, Copy)]
enum Cipher {
    Aes128,
    Aes192,
    Aes256,
    Des,
    TwoKeyDes,
    ThreeKeyDes,
    Rc2 { key_bytes: usize },
}

impl Cipher {
    fn key_bytes(self) -> usize {
        match self {
            Self::Des => 8,
            Self::Aes128 | Self::TwoKeyDes => 16,
            Self::Aes192 | Self::ThreeKeyDes => 24,
            Self::Aes256 => 32,
            Self::Rc2 { key_bytes } => key_bytes,
        }
    }

    fn block_bytes(self) -> usize {
        if matches!(self, Self::Aes128 | Self::Aes192 | Self::Aes256) { 16 } else { 8 }
    }

    /// In CBC mode. `None` if the key is wrong.
    fn decrypt(self, key: &[u8], iv: &[u8], data: &[u8]) -> Option<Vec<u8>> {
        fn cbc(cipher: impl BlockCipherDecrypt, iv: &[u8], data: &[u8]) -> Option<Vec<u8>> {
            cbc::Decryptor::inner_iv_slice_init(cipher, iv).ok()?.decrypt_padded_vec::<Pkcs7>(data).ok()
        }
        let plain = match self {
            Self::Aes128 => cbc(aes::Aes128Dec::new_from_slice(key).ok()?, iv, data),
            Self::Aes192 => cbc(aes::Aes192Dec::new_from_slice(key).ok()?, iv, data),
            Self::Aes256 => cbc(aes::Aes256Dec::new_from_slice(key).ok()?, iv, data),
            Self::Des => cbc(des::Des::new_from_slice(key).ok()?, iv, data),
            Self::TwoKeyDes => cbc(des::TdesEde2::new_from_slice(key).ok()?, iv, data),
            Self::ThreeKeyDes => cbc(des::TdesEde3::new_from_slice(key).ok()?, iv, data),
            Self::Rc2 { key_bytes } => cbc(rc2::Rc2::new_with_eff_key_len(key, 8 * key_bytes), iv, data),
        };
        plain.filter(|plain| is_plausible(plain))
    }
}

/// One wrong password in 256 leaves padding that looks right.
fn is_plausible(plain: &[u8]) -> bool {
    asn1::parse(plain).is_some_and(|element| element.tag() == Tag::Sequence && element.fields().is_some())
}

/// OpenSSL's traditional encryption of PEM keys. `rest` follows `DEK-Info:`, and has no white space.
pub(super) fn decrypt_traditional(
    rest: &str,
    decode: impl Fn(&str) -> Result<Vec<u8>, &'static str>,
    password: &str,
) -> Result<Vec<u8>, &'static str> {
    let (name, rest) = rest.split_once(',').ok_or(DAMAGED)?;
    let cipher = match name {
        "AES-128-CBC" => Cipher::Aes128,
        "AES-192-CBC" => Cipher::Aes192,
        "AES-256-CBC" => Cipher::Aes256,
        "DES-CBC" => Cipher::Des,
        "DES-EDE-CBC" => Cipher::TwoKeyDes,
        "DES-EDE3-CBC" => Cipher::ThreeKeyDes,
        _ => return Err(UNSUPPORTED),
    };
    let (iv, body) = rest.split_at_checked(2 * cipher.block_bytes()).ok_or(DAMAGED)?;
    let iv = hex::decode(iv).map_err(|_| DAMAGED)?;
    let seed = [password.as_bytes(), &iv[..8]].concat();
    let first = md5(&seed);
    let key = [first.clone(), md5(&[first, seed].concat())].concat();
    cipher.decrypt(&key[..cipher.key_bytes()], &iv, &decode(body)?).ok_or(WRONG_KEY_PASSWORD)
}

/// PKCS#8's `EncryptedPrivateKeyInfo`.
pub(super) fn decrypt_key(encrypted: &Any, password: &str) -> Result<Vec<u8>, &'static str> {
    let algorithm = encrypted.field(0).ok_or(DAMAGED)?;
    let data = encrypted.field(1).and_then(|data| data.octets()).ok_or(DAMAGED)?;
    decrypt(&algorithm, &data, password)?.ok_or(WRONG_KEY_PASSWORD)
}

/// `None` if the password is wrong.
pub(super) fn decrypt(algorithm: &Any, data: &[u8], password: &str) -> Result<Option<Vec<u8>>, &'static str> {
    let oid = algorithm.field(0).and_then(|oid| oid.dotted()).ok_or(DAMAGED)?;
    let parameters = || algorithm.field(1).ok_or(DAMAGED);
    let salting = || Salting::of(&parameters()?.fields().ok_or(DAMAGED)?);
    Ok(match oid.as_str() {
        "1.2.840.113549.1.5.13" => decrypt_pbes2(&parameters()?, data, password)?,
        "1.2.840.113549.1.5.3" => salting()?.decrypt_pbes1(md5, Cipher::Des, data, password),
        "1.2.840.113549.1.5.6" => salting()?.decrypt_pbes1(md5, Cipher::Rc2 { key_bytes: 8 }, data, password),
        "1.2.840.113549.1.5.10" => salting()?.decrypt_pbes1(sha1, Cipher::Des, data, password),
        "1.2.840.113549.1.5.11" => salting()?.decrypt_pbes1(sha1, Cipher::Rc2 { key_bytes: 8 }, data, password),
        "1.2.840.113549.1.12.1.3" => salting()?.decrypt_pkcs12(Cipher::ThreeKeyDes, data, password),
        "1.2.840.113549.1.12.1.4" => salting()?.decrypt_pkcs12(Cipher::TwoKeyDes, data, password),
        "1.2.840.113549.1.12.1.5" => salting()?.decrypt_pkcs12(Cipher::Rc2 { key_bytes: 16 }, data, password),
        "1.2.840.113549.1.12.1.6" => salting()?.decrypt_pkcs12(Cipher::Rc2 { key_bytes: 5 }, data, password),
        "1.3.6.1.4.1.42.2.19.1" => salting()?.decrypt_jceks(data, password),
        "1.3.6.1.4.1.42.2.17.1.1" => decrypt_jks(data, password),
        _ => return Err(UNSUPPORTED),
    })
}

/// RFC 8018, section 6.2.
fn decrypt_pbes2(parameters: &Any, data: &[u8], password: &str) -> Result<Option<Vec<u8>>, &'static str> {
    let parameters = AnyRef::new(der::Tag::Sequence, parameters.data).map_err(|_| DAMAGED)?;
    let parameters = pbes2::Parameters::try_from(parameters).map_err(|_| UNSUPPORTED)?;
    let is_affordable = match &parameters.kdf {
        pbes2::Kdf::Pbkdf2(kdf) => kdf.iteration_count <= ITERATIONS_MAX,
        pbes2::Kdf::Scrypt(kdf) => {
            let lanes = u64::from(kdf.block_size) * u64::from(kdf.parallelization);
            (1..=SCRYPT_WORK_MAX).contains(&kdf.cost_parameter.saturating_mul(lanes))
        }
        _ => return Err(UNSUPPORTED),
    };
    if !is_affordable {
        return Err(TOO_COSTLY);
    }
    Ok(parameters.decrypt(password, data).ok().filter(|plain| is_plausible(plain)))
}

/// JKS's own cipher: a salt, the key under a stream of chained digests, and a digest of the key.
fn decrypt_jks(data: &[u8], password: &str) -> Option<Vec<u8>> {
    let (salt, rest) = data.split_first_chunk::<20>()?;
    let (encrypted, check) = rest.split_last_chunk::<20>()?;
    let stream = std::iter::successors(Some(salt.to_vec()), |block| Some(jks_digest(password, block)));
    let key = Vec::from_iter(encrypted.iter().zip(stream.skip(1).flatten()).map(|(byte, mask)| byte ^ mask));
    (jks_digest(password, &key) == check).then_some(key)
}

pub(super) fn jks_digest(password: &str, data: &[u8]) -> Vec<u8> {
    sha1(&[&utf16(password), data].concat())
}

/// A password as PKCS#12 hashes it. Tools disagree on whether an empty one has the final zero.
pub(super) fn pkcs12_passwords(password: &str) -> impl Iterator<Item = Vec<u8>> {
    [[utf16(password), vec![0, 0]].concat()].into_iter().chain(password.is_empty().then(Vec::new))
}

/// What PKCS#12 derives from a password.
#[derive(Clone, Copy)]
pub(super) enum Derived {
    Key = 1,
    Iv = 2,
    MacKey = 3,
}

/// What makes a password slow to guess.
pub(super) struct Salting<'a> {
    pub salt: &'a [u8],
    pub iterations: u32,
}

impl<'a> Salting<'a> {
    /// From a salt and a count, which is 1 if it is left out.
    pub fn of(fields: &[Any<'a>]) -> Result<Self, &'static str> {
        let salt = fields.first().ok_or(DAMAGED)?.data;
        match fields.get(1).map_or(Some(1), Element::number) {
            Some(iterations @ 1..=ITERATIONS_MAX) => Ok(Self { salt, iterations }),
            Some(0) | None => Err(DAMAGED),
            Some(_) => Err(TOO_COSTLY),
        }
    }

    fn iterate(&self, start: Vec<u8>, hash: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
        (0..self.iterations).fold(start, |bytes, _| hash(&bytes))
    }

    /// RFC 8018, section 6.1.
    fn decrypt_pbes1(
        &self,
        hash: fn(&[u8]) -> Vec<u8>,
        cipher: Cipher,
        data: &[u8],
        password: &str,
    ) -> Option<Vec<u8>> {
        let derived = self.iterate([password.as_bytes(), self.salt].concat(), hash);
        cipher.decrypt(&derived[..8], &derived[8..16], data)
    }

    /// Each half of the salt gives half of the key and the IV together.
    fn decrypt_jceks(&self, data: &[u8], password: &str) -> Option<Vec<u8>> {
        let derive = |half: &[u8]| self.iterate(half.to_vec(), |bytes| md5(&[bytes, password.as_bytes()].concat()));
        let derived = [derive(self.salt.get(..4)?), derive(&self.salt[4..])].concat();
        Cipher::ThreeKeyDes.decrypt(&derived[..24], &derived[24..], data)
    }

    fn decrypt_pkcs12(&self, cipher: Cipher, data: &[u8], password: &str) -> Option<Vec<u8>> {
        pkcs12_passwords(password).find_map(|password| {
            let key = self.derive(Digest::Sha1, &password, Derived::Key, cipher.key_bytes());
            cipher.decrypt(&key, &self.derive(Digest::Sha1, &password, Derived::Iv, cipher.block_bytes()), data)
        })
    }

    /// RFC 7292, appendix B.2.
    pub fn derive(&self, digest: Digest, password: &[u8], what: Derived, bytes: usize) -> Vec<u8> {
        let block_bytes = digest.block_bytes();
        let fill_blocks =
            |part: &[u8]| Vec::from_iter(part.iter().copied().cycle().take(part.len().next_multiple_of(block_bytes)));
        let mut input = [vec![what as u8; block_bytes], fill_blocks(self.salt), fill_blocks(password)].concat();
        let mut output = Vec::new();
        while output.len() < bytes {
            let hash = self.iterate(input.clone(), |bytes| digest.of(bytes));
            let addend = fill_blocks(&hash);
            for block in input.chunks_mut(block_bytes).skip(1) {
                let mut carry = 1;
                for (byte, added) in block.iter_mut().zip(&addend).rev() {
                    carry += u16::from(*byte) + u16::from(*added);
                    *byte = carry as u8;
                    carry >>= 8;
                }
            }
            output.extend(hash);
        }
        output.truncate(bytes);
        output
    }
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

fn md5(data: &[u8]) -> Vec<u8> {
    Md5::digest(data).to_vec()
}

fn sha1(data: &[u8]) -> Vec<u8> {
    Digest::Sha1.of(data)
}
