//! Certificates and keys, out of PEM, PKCS#12 and JKS. A store's content tells its format, not its name.

use base64::prelude::{BASE64_STANDARD, Engine};
use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12ImportPolicy};
use pkcs8::EncryptedPrivateKeyInfoRef;
use pkcs8::der::{self, Decode, asn1::AnyRef, asn1::OctetStringRef};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN, digest};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const JKS_DIGEST_SALT: &[u8] = b"Mighty Aphrodite";
const DER_SEQUENCE: u8 = 0x30;

const WRONG_PASSWORD: &str = "its password is wrong or missing, or it is damaged";
const WRONG_KEY_PASSWORD: &str = "the password of its key is wrong or missing";

/// What a store is opened for.
#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    /// Every certificate, and no key.
    Trust,
    /// The first key, and its chain.
    Identity { key_password: Option<&'a str> },
}

#[derive(Default)]
pub(super) struct Store {
    pub certificates: Vec<CertificateDer<'static>>,
    pub key: Option<PrivateKeyDer<'static>>,
}

/// The error says what is wrong with the store.
pub(super) fn open(bytes: &[u8], password: Option<&str>, purpose: Purpose) -> Result<Store, String> {
    let text = super::properties::decode(bytes);
    if bytes.starts_with(&JKS_MAGIC) {
        jks(bytes, password, purpose).map_err(String::from)
    } else if text.contains("-----BEGIN ") {
        pem(&text, purpose).map_err(String::from)
    } else if x509_parser::parse_x509_certificate(bytes).is_ok() {
        Ok(Store { certificates: vec![bytes.to_vec().into()], key: None })
    } else if bytes.starts_with(&[DER_SEQUENCE]) {
        pkcs12(bytes, password.unwrap_or_default(), purpose)
    } else {
        Err("it is not PEM, PKCS#12 or JKS".into())
    }
}

/// Line ends do not count: a properties file drops them, and in a variable they are often written `\n`.
fn pem(text: &str, purpose: Purpose) -> Result<Store, &'static str> {
    let mut store = Store::default();
    for block in text.split("-----BEGIN ").skip(1) {
        let (label, body) = (block.split_once("-----END ").and_then(|(block, _)| block.split_once("-----")))
            .ok_or("a PEM block has no END line")?;
        let decode = || {
            let digits = String::from_iter(body.replace("\\n", "").split_whitespace());
            BASE64_STANDARD.decode(digits).map_err(|_| "a PEM block is damaged")
        };
        match purpose {
            _ if label == "CERTIFICATE" => store.certificates.push(decode()?.into()),
            Purpose::Identity { key_password } if label.ends_with("PRIVATE KEY") && store.key.is_none() => {
                if body.contains("Proc-Type") {
                    return Err("its key has OpenSSL's old encryption, which 'openssl pkcs8 -topk8' converts");
                }
                let plain = if label.starts_with("ENCRYPTED") { decrypt(&decode()?, key_password) } else { decode() };
                store.key = Some(plain?.try_into()?);
            }
            _ => {}
        }
    }
    Ok(store)
}

fn decrypt(encrypted: &[u8], password: Option<&str>) -> Result<Vec<u8>, &'static str> {
    let encrypted = (EncryptedPrivateKeyInfoRef::try_from(encrypted).ok())
        .filter(|encrypted| encrypted.encryption_algorithm.pbes2().is_some())
        .ok_or("its key has an encryption other than PBES2, which 'openssl pkcs8 -topk8 -v2 aes256' converts")?;
    Ok(encrypted.decrypt(password.unwrap_or_default()).map_err(|_| WRONG_KEY_PASSWORD)?.as_bytes().to_vec())
}

fn pkcs12(bytes: &[u8], password: &str, purpose: Purpose) -> Result<Store, String> {
    // The strict policy links a key to its chain, but drops certificates that keytool has not marked as trusted.
    let policy = if matches!(purpose, Purpose::Trust) { Pkcs12ImportPolicy::Raw } else { Pkcs12ImportPolicy::Strict };
    let store = KeyStore::from_pkcs12(bytes, password, policy).map_err(|error| match error {
        p12_keystore::error::Error::MacError(_) => WRONG_PASSWORD.into(),
        other => format!("it is not a PKCS#12 store that can be read: {other}"),
    })?;
    let own = |certificate: &p12_keystore::Certificate| certificate.as_der().to_vec().into();
    Ok(match (purpose, store.private_key_chain()) {
        (Purpose::Identity { .. }, Some((_, chain))) => Store {
            certificates: chain.certs().iter().map(own).collect(),
            key: Some(chain.key().as_der().to_vec().try_into()?),
        },
        _ => {
            let certificates = store.entries().filter_map(|(_, entry)| match entry {
                KeyStoreEntry::Certificate(certificate) => Some(own(certificate)),
                _ => None,
            });
            Store { certificates: certificates.collect(), key: None }
        }
    })
}

/// As in Java, the store's digest is checked only if there is a password.
fn jks(bytes: &[u8], password: Option<&str>, purpose: Purpose) -> Result<Store, &'static str> {
    let (content, seal) = bytes.split_last_chunk::<SHA1_OUTPUT_LEN>().ok_or("it is cut short")?;
    if password.is_some_and(|password| keyed_sha1(password, &[JKS_DIGEST_SALT, content].concat()) != *seal) {
        return Err(WRONG_PASSWORD);
    }
    let entries = JksReader(content).entries().ok_or("it is damaged")?;
    let own = |entry: &JksEntry| Vec::from_iter(entry.chain.iter().map(|der| der.to_vec().into()));
    let keyed = entries.iter().find_map(|entry| Some((entry, entry.protected_key?)));
    Ok(match (purpose, keyed) {
        (Purpose::Identity { key_password }, Some((entry, key))) => {
            let key = unprotect(key, key_password.or(password).unwrap_or_default()).ok_or(WRONG_KEY_PASSWORD)?;
            Store { certificates: own(entry), key: Some(key.try_into()?) }
        }
        _ => Store { certificates: entries.iter().flat_map(own).collect(), key: None },
    })
}

struct JksEntry<'a> {
    protected_key: Option<&'a [u8]>,
    chain: Vec<&'a [u8]>,
}

struct JksReader<'a>(&'a [u8]);

impl<'a> JksReader<'a> {
    const KEY_ENTRY: usize = 1;

    fn number(&mut self, width: usize) -> Option<usize> {
        Some(self.0.split_off(..width)?.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
    }

    fn field(&mut self, length_width: usize) -> Option<&'a [u8]> {
        let len = self.number(length_width)?;
        self.0.split_off(..len)
    }

    fn entries(mut self) -> Option<Vec<JksEntry<'a>>> {
        let _magic = self.number(4)?;
        let _version = self.number(4)?;
        let count = self.number(4)?;
        (0..count).map(|_| self.entry()).collect()
    }

    fn entry(&mut self) -> Option<JksEntry<'a>> {
        let tag = self.number(4)?;
        let _alias = self.field(2)?;
        let _date = self.number(8)?;
        let (protected_key, count) =
            if tag == Self::KEY_ENTRY { (Some(self.field(4)?), self.number(4)?) } else { (None, 1) };
        let chain = (0..count).map(|_| self.field(2).and_then(|_type| self.field(4)));
        Some(JksEntry { protected_key, chain: chain.collect::<Option<_>>()? })
    }
}

/// JKS's own cipher: a salt, the key under a stream of chained digests, and a digest of the key.
fn unprotect(protected: &[u8], password: &str) -> Option<Vec<u8>> {
    let payload = AnyRef::from_der(protected).ok()?.sequence(|fields| {
        let _algorithm = AnyRef::decode(fields)?;
        der::Result::Ok(<&OctetStringRef>::decode(fields)?.as_bytes())
    });
    let (salt, rest) = payload.ok()?.split_first_chunk::<SHA1_OUTPUT_LEN>()?;
    let (encrypted, check) = rest.split_last_chunk::<SHA1_OUTPUT_LEN>()?;
    let stream = std::iter::successors(Some(*salt), |block| Some(keyed_sha1(password, block))).skip(1).flatten();
    let key = Vec::from_iter(encrypted.iter().zip(stream).map(|(byte, mask)| byte ^ mask));
    (keyed_sha1(password, &key) == *check).then_some(key)
}

fn keyed_sha1(password: &str, data: &[u8]) -> [u8; SHA1_OUTPUT_LEN] {
    let input = Vec::from_iter(password.encode_utf16().flat_map(u16::to_be_bytes).chain(data.iter().copied()));
    digest(&SHA1_FOR_LEGACY_USE_ONLY, &input).as_ref().try_into().expect("it is SHA-1's own length")
}
