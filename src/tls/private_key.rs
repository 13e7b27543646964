//! This client's private keys, and the signatures that they make.

use ring::rand::SystemRandom;
use ring::signature::{self as ring_signature, Ed25519KeyPair, RsaEncoding, RsaKeyPair};
use rsa::pkcs1::DecodeRsaPrivateKey;
use rsa::signature::hazmat::PrehashSigner;
use sha2::{Sha256, Sha384, Sha512};

use super::asn1::{self, Element, Tag};
use super::digest::Digest;
use super::signature::{Algorithm, KeyKind};

/// It has no `Debug`, so that it cannot be shown.
pub(super) enum PrivateKey {
    /// Of the usual sizes.
    RingRsa(RsaKeyPair),
    OtherRsa(rsa::PrivateKey),
    // ring wants the public point beside the secret, and Java's stores leave it out.
    P256(p256::ecdsa::SigningKey),
    P384(p384::ecdsa::SigningKey),
    P521(p521::ecdsa::SigningKey),
    Ed25519(Ed25519KeyPair),
    Ed448(Box<ed448_goldilocks::SigningKey>),
}

impl PrivateKey {
    /// From PKCS#8, PKCS#1 or SEC1, which differ in their second field.
    pub fn parse(der: &[u8]) -> Option<Self> {
        let key = asn1::parse(der)?;
        let second = key.field(1)?;
        match second.tag() {
            Tag::Sequence => {
                let kind = KeyKind::of(&second.field(0)?.dotted()?, second.field(1).as_ref())?;
                Self::of_kind(kind, key.field(2)?.data)
            }
            Tag::Integer => Self::of_kind(KeyKind::Rsa, der),
            _ => Self::of_kind(KeyKind::of_curve(&key.tagged_field(0)?.field(0)?)?, der),
        }
    }

    fn of_kind(kind: KeyKind, der: &[u8]) -> Option<Self> {
        let key = asn1::parse(der)?;
        Some(match kind {
            KeyKind::Rsa | KeyKind::RsaPss => match RsaKeyPair::from_der(der) {
                Ok(pair) => Self::RingRsa(pair),
                Err(_) => Self::OtherRsa(rsa::PrivateKey::from_pkcs1_der(der).ok()?),
            },
            KeyKind::P256 => Self::P256(p256::ecdsa::SigningKey::from_slice(key.field(1)?.data).ok()?),
            KeyKind::P384 => Self::P384(p384::ecdsa::SigningKey::from_slice(key.field(1)?.data).ok()?),
            KeyKind::P521 => Self::P521(p521::ecdsa::SigningKey::from_slice(key.field(1)?.data).ok()?),
            KeyKind::Ed25519 => Self::Ed25519(Ed25519KeyPair::from_seed_unchecked(key.data).ok()?),
            KeyKind::Ed448 => Self::Ed448(Box::new(key.data.try_into().ok()?)),
            KeyKind::Dsa => return None,
        })
    }

    /// One that [`sign`](Self::sign) takes.
    pub fn usual_algorithm(&self) -> Algorithm {
        match self {
            Self::RingRsa(_) | Self::OtherRsa(_) => Algorithm::pss(Digest::Sha256),
            Self::P256(_) => Algorithm::Ecdsa(Digest::Sha256),
            Self::P384(_) => Algorithm::Ecdsa(Digest::Sha384),
            Self::P521(_) => Algorithm::Ecdsa(Digest::Sha512),
            Self::Ed25519(_) => Algorithm::Ed25519,
            Self::Ed448(_) => Algorithm::Ed448,
        }
    }

    /// `algorithm` is that of a TLS scheme for this kind of key.
    pub fn sign(&self, message: &[u8], algorithm: Algorithm) -> Option<Vec<u8>> {
        macro_rules! sign_ecdsa {
            ($curve:ident, $key:ident) => {{
                let signature: $curve::ecdsa::Signature = $key.sign_prehash(&algorithm.digest()?.of(message)).ok()?;
                Some(signature.to_der().as_bytes().to_vec())
            }};
        }
        match self {
            Self::RingRsa(pair) => sign_in_ring(pair, message, algorithm),
            Self::OtherRsa(key) => sign_without_ring(key, message, algorithm),
            Self::P256(key) => sign_ecdsa!(p256, key),
            Self::P384(key) => sign_ecdsa!(p384, key),
            Self::P521(key) => sign_ecdsa!(p521, key),
            Self::Ed25519(pair) => Some(pair.sign(message).as_ref().to_vec()),
            Self::Ed448(key) => Some(key.sign_raw(message).to_bytes().to_vec()),
        }
    }
}

fn sign_in_ring(pair: &RsaKeyPair, message: &[u8], algorithm: Algorithm) -> Option<Vec<u8>> {
    let padding: &dyn RsaEncoding = match algorithm {
        Algorithm::RsaPkcs1(Digest::Sha256) => &ring_signature::RSA_PKCS1_SHA256,
        Algorithm::RsaPkcs1(Digest::Sha384) => &ring_signature::RSA_PKCS1_SHA384,
        Algorithm::RsaPkcs1(Digest::Sha512) => &ring_signature::RSA_PKCS1_SHA512,
        Algorithm::RsaPss { digest: Digest::Sha256, .. } => &ring_signature::RSA_PSS_SHA256,
        Algorithm::RsaPss { digest: Digest::Sha384, .. } => &ring_signature::RSA_PSS_SHA384,
        Algorithm::RsaPss { digest: Digest::Sha512, .. } => &ring_signature::RSA_PSS_SHA512,
        _ => return None,
    };
    let mut signature = vec![0; pair.public().modulus_len()];
    pair.sign(padding, &SystemRandom::new(), message, &mut signature).ok()?;
    Some(signature)
}

fn sign_without_ring(key: &rsa::PrivateKey, message: &[u8], algorithm: Algorithm) -> Option<Vec<u8>> {
    match algorithm {
        Algorithm::RsaPkcs1(Digest::Sha256) => key.pkcs1v15_sign::<Sha256>(message).ok(),
        Algorithm::RsaPkcs1(Digest::Sha384) => key.pkcs1v15_sign::<Sha384>(message).ok(),
        Algorithm::RsaPkcs1(Digest::Sha512) => key.pkcs1v15_sign::<Sha512>(message).ok(),
        Algorithm::RsaPss { digest: Digest::Sha256, .. } => key.pss_sign::<Sha256>(message).ok(),
        Algorithm::RsaPss { digest: Digest::Sha384, .. } => key.pss_sign::<Sha384>(message).ok(),
        Algorithm::RsaPss { digest: Digest::Sha512, .. } => key.pss_sign::<Sha512>(message).ok(),
        _ => None,
    }
}
