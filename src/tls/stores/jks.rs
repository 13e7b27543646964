//! Java's own stores. JKS and JCEKS differ only in how keys are encrypted, and in that JCEKS can hold secret keys.

use super::contents::{DAMAGED, Purpose, Store, WRONG_PASSWORD};
use super::encryption;
use crate::tls::asn1;

const MAGIC_NUMBERS: [[u8; 4]; 2] = [[0xfe, 0xed, 0xfe, 0xed], [0xce; 4]];
const DIGEST_SALT: &[u8] = b"Mighty Aphrodite";
const KEY_ENTRY: usize = 1;
const CERTIFICATE_ENTRY: usize = 2;
/// A serialized Java object, whose end cannot be found without reading it.
const SECRET_ENTRY: usize = 3;

pub(super) fn is_one(bytes: &[u8]) -> bool {
    MAGIC_NUMBERS.iter().any(|magic| bytes.starts_with(magic))
}

/// As in Java, the store's digest is checked only if there is a password.
pub(super) fn open(bytes: &[u8], password: Option<&str>, purpose: Purpose) -> Result<Store, &'static str> {
    let (content, seal) = bytes.split_last_chunk::<20>().ok_or("it is cut short")?;
    if password.is_some_and(|password| encryption::jks_digest(password, &[DIGEST_SALT, content].concat()) != seal) {
        return Err(WRONG_PASSWORD);
    }
    let mut entries = Reader(content).entries()?;
    entries.sort_by_key(|entry| entry.encrypted_key.is_none());
    let mut keys = Vec::new();
    if let Purpose::Identity { key_password } = purpose {
        for encrypted in entries.iter().filter_map(|entry| entry.encrypted_key) {
            let encrypted = asn1::parse(encrypted).ok_or(DAMAGED)?;
            keys.push(encryption::decrypt_key(&encrypted, key_password.or(password).unwrap_or_default()));
        }
    }
    // As in Java, to trust a key's entry is to trust its own certificate, and not the authorities that come with it.
    let per_entry_max = if matches!(purpose, Purpose::Trust) { 1 } else { usize::MAX };
    let certificates = entries.iter().flat_map(|entry| entry.chain.iter().take(per_entry_max));
    Store::new(certificates.map(|der| der.to_vec()).collect(), keys)
}

struct Entry<'a> {
    encrypted_key: Option<&'a [u8]>,
    chain: Vec<&'a [u8]>,
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn number(&mut self, width: usize) -> Result<usize, &'static str> {
        Ok(self.0.split_off(..width).ok_or(DAMAGED)?.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
    }

    fn field(&mut self, length_width: usize) -> Result<&'a [u8], &'static str> {
        let len = self.number(length_width)?;
        self.0.split_off(..len).ok_or(DAMAGED)
    }

    fn entries(mut self) -> Result<Vec<Entry<'a>>, &'static str> {
        let _magic = self.number(4)?;
        let _version = self.number(4)?;
        let count = self.number(4)?;
        (0..count).map(|_| self.entry()).collect()
    }

    fn entry(&mut self) -> Result<Entry<'a>, &'static str> {
        let tag = self.number(4)?;
        let _alias = self.field(2)?;
        let _date = self.number(8)?;
        let encrypted_key = match tag {
            KEY_ENTRY => Some(self.field(4)?),
            CERTIFICATE_ENTRY => None,
            SECRET_ENTRY => return Err("it holds a secret key. 'keytool -importkeystore' converts it to PKCS#12"),
            _ => return Err(DAMAGED),
        };
        let count = if encrypted_key.is_some() { self.number(4)? } else { 1 };
        let chain = (0..count).map(|_| self.field(2).and_then(|_type| self.field(4)));
        Ok(Entry { encrypted_key, chain: chain.collect::<Result<_, _>>()? })
    }
}
