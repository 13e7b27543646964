//! PKCS#12 (RFC 7292): safes that hold bags of keys and certificates, under one seal.

use ring::{hmac, pbkdf2};

use super::contents::{DAMAGED, Purpose, Store, WRONG_KEY_PASSWORD, WRONG_PASSWORD};
use super::encryption::{self, Derived, Salting};
use crate::tls::asn1::{self, Any, Element};
use crate::tls::digest::Digest;

const PLAIN_SAFE: &str = "1.2.840.113549.1.7.1";
const ENCRYPTED_SAFE: &str = "1.2.840.113549.1.7.6";
const PLAIN_KEY_BAG: &str = "1.2.840.113549.1.12.10.1.1";
const ENCRYPTED_KEY_BAG: &str = "1.2.840.113549.1.12.10.1.2";
const CERTIFICATE_BAG: &str = "1.2.840.113549.1.12.10.1.3";
const ALIAS: &str = "1.2.840.113549.1.9.20";
/// A key and its certificate have the same.
const KEY_ID: &str = "1.2.840.113549.1.9.21";
const PBMAC1: &str = "1.2.840.113549.1.5.14";
const PBMAC1_KEY_BYTES: std::ops::RangeInclusive<u32> = 20..=128;
const UNSUPPORTED_SEAL: &str = "its password is checked in a way that is not supported";

/// As in Java, the seal is checked only if there is a password.
pub(super) fn open(store: &Any, password: Option<&str>, purpose: Purpose) -> Result<Store, &'static str> {
    if store.field(0).and_then(|version| version.number()) != Some(3) {
        return Err("it is not PEM, PKCS#12 or JKS");
    }
    let sealed = store.field(1).and_then(|safes| content(&safes)?.octets()).ok_or(DAMAGED)?;
    if let (Some(seal), Some(password)) = (store.field(2), password) {
        check_seal(&seal, &sealed, password)?;
    }
    let password = password.unwrap_or_default();
    let safes = list(&sealed)?.iter().map(|safe| open_safe(safe, password)).collect::<Result<Vec<_>, _>>()?;
    let mut bags = Vec::new();
    for safe in &safes {
        bags.extend(list(safe)?);
    }
    // By alias, so that which key is the first does not depend on the tool that wrote the store.
    bags.sort_by_cached_key(|bag| (attribute(bag, KEY_ID).is_none(), attribute(bag, ALIAS)));
    let mut certificates = Vec::new();
    let mut keys = Vec::new();
    for bag in &bags {
        match (kind(bag)?.as_str(), purpose) {
            (CERTIFICATE_BAG, _) => {
                certificates.push(content(bag).and_then(|inner| content(&inner)?.octets()).ok_or(DAMAGED)?);
            }
            (PLAIN_KEY_BAG, Purpose::Identity { .. }) => keys.push(Ok(bag.field(1).ok_or(DAMAGED)?.data.to_vec())),
            (ENCRYPTED_KEY_BAG, Purpose::Identity { key_password }) => {
                let encrypted = content(bag).ok_or(DAMAGED)?;
                // keytool gives a key the store's password, whatever it is told.
                keys.push(match key_password.map(|own| encryption::decrypt_key(&encrypted, own)) {
                    None | Some(Err(WRONG_KEY_PASSWORD)) => encryption::decrypt_key(&encrypted, password),
                    Some(outcome) => outcome,
                });
            }
            _ => {}
        }
    }
    Store::new(certificates, keys)
}

fn list(bytes: &[u8]) -> Result<Vec<Any<'_>>, &'static str> {
    asn1::parse(bytes).and_then(|list| list.fields()).ok_or(DAMAGED)
}

/// Safes, bags, attributes and algorithms all begin with their kind.
fn kind(element: &Any) -> Result<String, &'static str> {
    element.field(0).and_then(|oid| oid.dotted()).ok_or(DAMAGED)
}

fn content<'a>(element: &Any<'a>) -> Option<Any<'a>> {
    element.field(1)?.field(0)
}

fn attribute<'a>(bag: &Any<'a>, oid: &str) -> Option<&'a [u8]> {
    let attribute = bag.field(2)?.fields()?.into_iter().find(|attribute| kind(attribute).is_ok_and(|it| it == oid))?;
    Some(content(&attribute)?.data)
}

fn open_safe(safe: &Any, password: &str) -> Result<Vec<u8>, &'static str> {
    let content = content(safe).ok_or(DAMAGED)?;
    match kind(safe)?.as_str() {
        PLAIN_SAFE => content.octets().ok_or(DAMAGED),
        ENCRYPTED_SAFE => {
            let encrypted = content.field(1).ok_or(DAMAGED)?;
            let data = encrypted.tagged_field(0).and_then(|data| data.octets()).ok_or(DAMAGED)?;
            encryption::decrypt(&encrypted.field(1).ok_or(DAMAGED)?, &data, password)?.ok_or(WRONG_PASSWORD)
        }
        _ => Err("it is protected by a public key, and not by a password"),
    }
}

fn check_seal(seal: &Any, sealed: &[u8], password: &str) -> Result<(), &'static str> {
    let fields = seal.fields().ok_or(DAMAGED)?;
    let (mac, salting) = fields.split_first().ok_or(DAMAGED)?;
    let algorithm = mac.field(0).ok_or(DAMAGED)?;
    let expected = mac.field(1).ok_or(DAMAGED)?.data;
    let is_sound = match kind(&algorithm)?.as_str() {
        PBMAC1 => pbmac1(&algorithm, sealed, password).ok_or(UNSUPPORTED_SEAL)?.as_ref() == expected,
        oid => {
            let digest = Digest::from_oid(oid).ok_or(UNSUPPORTED_SEAL)?;
            let salting = Salting::of(salting)?;
            encryption::pkcs12_passwords(password).any(|password| {
                digest.hmac(&salting.derive(digest, &password, Derived::MacKey, digest.output_bytes()), sealed)
                    == expected
            })
        }
    };
    if is_sound { Ok(()) } else { Err(WRONG_PASSWORD) }
}

/// RFC 9579, which hosts in FIPS mode write.
fn pbmac1(algorithm: &Any, sealed: &[u8], password: &str) -> Option<hmac::Tag> {
    let named = |identifier: &Any| match kind(identifier).ok()?.as_str() {
        "1.2.840.113549.2.9" => Some((pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256)),
        "1.2.840.113549.2.10" => Some((pbkdf2::PBKDF2_HMAC_SHA384, hmac::HMAC_SHA384)),
        "1.2.840.113549.2.11" => Some((pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512)),
        _ => None,
    };
    let parameters = algorithm.field(1)?;
    let derivation = parameters.field(0)?.field(1)?.fields()?;
    let salting = Salting::of(&derivation).ok()?;
    let mut key = vec![0; derivation.get(2)?.number().filter(|bytes| PBMAC1_KEY_BYTES.contains(bytes))? as usize];
    let iterations = salting.iterations.try_into().ok()?;
    pbkdf2::derive(named(derivation.get(3)?)?.0, iterations, salting.salt, password.as_bytes(), &mut key);
    Some(hmac::sign(&hmac::Key::new(named(&parameters.field(1)?)?.1, &key), sealed))
}
