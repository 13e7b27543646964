//! Certificates and keys, out of PEM, DER, PKCS#12, JKS and JCEKS. A store's content tells its format, not its name.

mod contents;
mod encryption;
mod jks;
mod pem;
mod pkcs12;

pub(crate) use contents::{Purpose, Store};

use super::asn1::{self, Any, Element, Tag};

const PKCS7_SIGNED_DATA: &str = "1.2.840.113549.1.7.2";

/// `text` is `bytes` as text, if they are any. The error says what is wrong with the store.
pub(crate) fn open(bytes: &[u8], text: &str, password: Option<&str>, purpose: Purpose) -> Result<Store, &'static str> {
    const SEQUENCE: u8 = 0x30;
    if jks::is_one(bytes) {
        jks::open(bytes, password, purpose)
    } else if text.contains(pem::BEGIN) {
        pem::open(text, purpose)
    } else if bytes.starts_with(&[SEQUENCE]) {
        open_binary(bytes, password, purpose)
    } else if bytes.is_empty() {
        Err("it is empty")
    } else {
        Err("it is not PEM, PKCS#12 or JKS")
    }
}

/// PKCS#12, or certificates in DER one after another.
fn open_binary(mut bytes: &[u8], password: Option<&str>, purpose: Purpose) -> Result<Store, &'static str> {
    let mut store = Store::default();
    while !bytes.is_empty() {
        let encoded = asn1::split_off(&mut bytes).ok_or("it is cut short, or is not PEM, PKCS#12 or JKS")?;
        let element = asn1::parse(encoded).ok_or(contents::DAMAGED)?;
        if element.field(0).and_then(|kind| kind.dotted()).is_some_and(|kind| kind == PKCS7_SIGNED_DATA) {
            return Err(contents::IS_PKCS7);
        }
        if is_key(&element) {
            return Err("it is a key in DER, which 'openssl pkey -inform DER' converts to PEM");
        }
        if element.field(0).is_some_and(|version| version.tag() == Tag::Integer) {
            return pkcs12::open(&element, password, purpose);
        }
        x509_parser::parse_x509_certificate(encoded).map_err(|_| "it is not PEM, PKCS#12 or JKS")?;
        store.certificates.push(encoded.to_vec());
    }
    Ok(store)
}

/// A plain key begins with the version 0 or 1, where PKCS#12 has 3. An encrypted one is an algorithm and its output.
fn is_key(element: &Any) -> bool {
    matches!(element.field(0).and_then(|version| version.number()), Some(0 | 1))
        || element.field(1).is_some_and(|content| content.tag() == Tag::OctetString)
}
