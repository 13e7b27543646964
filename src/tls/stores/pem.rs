//! PEM. Line ends do not count: a properties file drops them, and in a variable they are often written `\n`.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::contents::{IS_PKCS7, Purpose, Store};
use super::encryption;
use crate::tls::asn1::{self, Any, Element, Tag};

pub(super) const BEGIN: &str = "-----BEGIN ";
const DAMAGED: &str = "a PEM block is damaged";
/// TLS servers, and any purpose.
const SERVER_PURPOSES: [&str; 2] = ["1.3.6.1.5.5.7.3.1", "2.5.29.37.0"];

pub(super) fn open(text: &str, purpose: Purpose) -> Result<Store, &'static str> {
    let mut certificates = Vec::new();
    let mut keys = Vec::new();
    for block in text.split(BEGIN).skip(1) {
        let (label, body) = (block.split_once("-----END ").and_then(|(block, _)| block.split_once("-----")))
            .ok_or("a PEM block has no END line")?;
        let body = String::from_iter(body.replace("\\n", "").split_whitespace());
        match (label, purpose) {
            ("CERTIFICATE" | "X509 CERTIFICATE", _) => certificates.push(decode(&body)?),
            ("TRUSTED CERTIFICATE", _) => {
                let bytes = decode(&body)?;
                let mut settings = &bytes[..];
                let certificate = asn1::split_off(&mut settings).ok_or(DAMAGED)?;
                if !matches!(purpose, Purpose::Trust) || is_trusted_for_servers(settings).ok_or(DAMAGED)? {
                    certificates.push(certificate.to_vec());
                }
            }
            (_, Purpose::Identity { key_password }) if label.ends_with("PRIVATE KEY") => {
                keys.push(key(label, &body, key_password.unwrap_or_default()));
            }
            _ => {}
        }
    }
    if certificates.is_empty() && keys.is_empty() && text.contains("-----BEGIN PKCS7") {
        return Err(IS_PKCS7);
    }
    Store::new(certificates, keys)
}

fn decode(digits: &str) -> Result<Vec<u8>, &'static str> {
    BASE64_STANDARD.decode(digits).map_err(|_| DAMAGED)
}

fn key(label: &str, body: &str, password: &str) -> Result<Vec<u8>, &'static str> {
    if let Some((_, rest)) = body.split_once("DEK-Info:") {
        encryption::decrypt_traditional(rest, decode, password)
    } else if label.starts_with("ENCRYPTED") {
        encryption::decrypt_key(&asn1::parse(&decode(body)?).ok_or(DAMAGED)?, password)
    } else {
        decode(body)
    }
}

/// OpenSSL may follow a certificate with the purposes that it is trusted for, and those that it is distrusted for.
fn is_trusted_for_servers(settings: &[u8]) -> Option<bool> {
    if settings.is_empty() {
        return Some(true);
    }
    let settings = asn1::parse(settings)?;
    let has_servers = |list: Any| {
        Some(list.fields()?.iter().filter_map(Element::dotted).any(|oid| SERVER_PURPOSES.contains(&oid.as_str())))
    };
    let trusted = settings.fields()?.into_iter().find(|field| field.tag() == Tag::Sequence);
    Some(trusted.map_or(Some(true), has_servers)? && !settings.tagged_field(0).map_or(Some(false), has_servers)?)
}
