//! Public keys, and the signatures that they check. ring checks the common kinds, and RustCrypto's crates the others.

use std::ops::RangeInclusive;

use ring::signature::{self as ring_signature, UnparsedPublicKey, VerificationAlgorithm};
use rsa::signature::hazmat::PrehashVerifier;
use rsa::{BoxedUint, Pkcs1v15Sign, Pss};
use rustls::SignatureScheme;
use sha2::digest::FixedOutputReset;
use sha2::digest::const_oid::AssociatedOid;
use x509_parser::x509::{AlgorithmIdentifier, SubjectPublicKeyInfo};

use super::asn1::{self, Any, Element};
use super::digest::{Digest, with_digest};

/// From the least that Java takes to the most that OpenSSL does.
const RSA_BITS: RangeInclusive<usize> = 1024..=16384;
const RING_RSA_BITS: RangeInclusive<usize> = 2048..=8192;
const UNCOMPRESSED_POINT: u8 = 4;
const RSA_PSS_OID: &str = "1.2.840.113549.1.1.10";
const MGF1_OID: &str = "1.2.840.113549.1.1.8";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum KeyKind {
    Rsa,
    /// An RSA key that is marked for PSS signatures alone.
    RsaPss,
    P256,
    P384,
    P521,
    Ed25519,
    Ed448,
    Dsa,
}

impl KeyKind {
    /// From an algorithm identifier, whose parameters name the curve.
    pub fn of(oid: &str, parameters: Option<&Any>) -> Option<Self> {
        match oid {
            "1.2.840.113549.1.1.1" => Some(Self::Rsa),
            RSA_PSS_OID => Some(Self::RsaPss),
            "1.2.840.10045.2.1" => Self::of_curve(parameters?),
            "1.3.101.112" => Some(Self::Ed25519),
            "1.3.101.113" => Some(Self::Ed448),
            "1.2.840.10040.4.1" => Some(Self::Dsa),
            _ => None,
        }
    }

    pub fn of_curve(name: &Any) -> Option<Self> {
        match name.dotted()?.as_str() {
            "1.2.840.10045.3.1.7" => Some(Self::P256),
            "1.3.132.0.34" => Some(Self::P384),
            "1.3.132.0.35" => Some(Self::P521),
            _ => None,
        }
    }
}

/// How a signature is made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Algorithm {
    RsaPkcs1(Digest),
    RsaPss { digest: Digest, salt_bytes: usize },
    Ecdsa(Digest),
    Ed25519,
    Ed448,
    Dsa(Digest),
}

impl Algorithm {
    /// As a certificate names it.
    pub fn of(identifier: &AlgorithmIdentifier) -> Option<Self> {
        use Digest::*;
        Some(match asn1::dotted(&identifier.algorithm).as_str() {
            "1.2.840.113549.1.1.5" | "1.3.14.3.2.29" => Self::RsaPkcs1(Sha1),
            "1.2.840.113549.1.1.11" => Self::RsaPkcs1(Sha256),
            "1.2.840.113549.1.1.12" => Self::RsaPkcs1(Sha384),
            "1.2.840.113549.1.1.13" => Self::RsaPkcs1(Sha512),
            "1.2.840.113549.1.1.14" => Self::RsaPkcs1(Sha224),
            "1.2.840.113549.1.1.15" => Self::RsaPkcs1(Sha512To224),
            "1.2.840.113549.1.1.16" => Self::RsaPkcs1(Sha512To256),
            "2.16.840.1.101.3.4.3.13" => Self::RsaPkcs1(Sha3Of224),
            "2.16.840.1.101.3.4.3.14" => Self::RsaPkcs1(Sha3Of256),
            "2.16.840.1.101.3.4.3.15" => Self::RsaPkcs1(Sha3Of384),
            "2.16.840.1.101.3.4.3.16" => Self::RsaPkcs1(Sha3Of512),
            RSA_PSS_OID => Self::of_pss(identifier.parameters.as_ref()?)?,
            "1.2.840.10045.4.1" => Self::Ecdsa(Sha1),
            "1.2.840.10045.4.3.1" => Self::Ecdsa(Sha224),
            "1.2.840.10045.4.3.2" => Self::Ecdsa(Sha256),
            "1.2.840.10045.4.3.3" => Self::Ecdsa(Sha384),
            "1.2.840.10045.4.3.4" => Self::Ecdsa(Sha512),
            "2.16.840.1.101.3.4.3.9" => Self::Ecdsa(Sha3Of224),
            "2.16.840.1.101.3.4.3.10" => Self::Ecdsa(Sha3Of256),
            "2.16.840.1.101.3.4.3.11" => Self::Ecdsa(Sha3Of384),
            "2.16.840.1.101.3.4.3.12" => Self::Ecdsa(Sha3Of512),
            "1.3.101.112" => Self::Ed25519,
            "1.3.101.113" => Self::Ed448,
            "1.2.840.10040.4.3" => Self::Dsa(Sha1),
            "2.16.840.1.101.3.4.3.1" => Self::Dsa(Sha224),
            "2.16.840.1.101.3.4.3.2" => Self::Dsa(Sha256),
            "2.16.840.1.101.3.4.3.3" => Self::Dsa(Sha384),
            "2.16.840.1.101.3.4.3.4" => Self::Dsa(Sha512),
            _ => return None,
        })
    }

    /// RFC 4055, section 3.1. What is left out is as for SHA-1.
    fn of_pss(parameters: &Any) -> Option<Self> {
        let named = |identifier: Any| Digest::from_oid(&identifier.field(0)?.dotted()?);
        let digest = parameters.tagged_field(0).map_or(Some(Digest::Sha1), |hash| named(hash.field(0)?))?;
        let mask_digest = parameters.tagged_field(1).map_or(Some(Digest::Sha1), |mask| {
            let mask = mask.field(0)?;
            named(mask.field(1)?).filter(|_| mask.field(0).and_then(|oid| oid.dotted()).as_deref() == Some(MGF1_OID))
        })?;
        let salt_bytes = parameters.tagged_field(2).map_or(Some(20), |salt| salt.field(0)?.number())? as usize;
        (digest == mask_digest && salt_bytes <= RSA_BITS.end() / 8).then_some(Self::RsaPss { digest, salt_bytes })
    }

    /// PSS as TLS has it, with a salt as long as the digest.
    pub fn pss(digest: Digest) -> Self {
        Self::RsaPss { digest, salt_bytes: digest.output_bytes() }
    }

    pub fn digest(self) -> Option<Digest> {
        match self {
            Self::RsaPkcs1(digest) | Self::RsaPss { digest, .. } | Self::Ecdsa(digest) | Self::Dsa(digest) => {
                Some(digest)
            }
            Self::Ed25519 | Self::Ed448 => None,
        }
    }
}

/// A way to sign a handshake.
#[derive(Debug, Clone, Copy)]
pub(super) struct Scheme {
    pub code: SignatureScheme,
    pub algorithm: Algorithm,
    pub key: KeyKind,
}

/// In the order that we prefer. The numbers are RFC 8446's `rsa_pss_pss_*`, for which rustls has no names.
pub(super) fn schemes() -> [Scheme; 14] {
    use Digest::{Sha256, Sha384, Sha512};
    use SignatureScheme as Code;
    [
        (Code::ECDSA_NISTP256_SHA256, Algorithm::Ecdsa(Sha256), KeyKind::P256),
        (Code::ECDSA_NISTP384_SHA384, Algorithm::Ecdsa(Sha384), KeyKind::P384),
        (Code::ECDSA_NISTP521_SHA512, Algorithm::Ecdsa(Sha512), KeyKind::P521),
        (Code::ED25519, Algorithm::Ed25519, KeyKind::Ed25519),
        (Code::ED448, Algorithm::Ed448, KeyKind::Ed448),
        (Code::RSA_PSS_SHA256, Algorithm::pss(Sha256), KeyKind::Rsa),
        (Code::RSA_PSS_SHA384, Algorithm::pss(Sha384), KeyKind::Rsa),
        (Code::RSA_PSS_SHA512, Algorithm::pss(Sha512), KeyKind::Rsa),
        (Code::from(0x0809), Algorithm::pss(Sha256), KeyKind::RsaPss),
        (Code::from(0x080a), Algorithm::pss(Sha384), KeyKind::RsaPss),
        (Code::from(0x080b), Algorithm::pss(Sha512), KeyKind::RsaPss),
        (Code::RSA_PKCS1_SHA256, Algorithm::RsaPkcs1(Sha256), KeyKind::Rsa),
        (Code::RSA_PKCS1_SHA384, Algorithm::RsaPkcs1(Sha384), KeyKind::Rsa),
        (Code::RSA_PKCS1_SHA512, Algorithm::RsaPkcs1(Sha512), KeyKind::Rsa),
    ]
    .map(|(code, algorithm, key)| Scheme { code, algorithm, key })
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct PublicKey {
    pub kind: KeyKind,
    /// The one digest that a PSS key may be tied to.
    pub only_digest: Option<Digest>,
    /// The key itself. For DSA, with its parameters around it.
    bytes: Vec<u8>,
    /// Only for RSA.
    modulus_bits: Option<usize>,
}

impl PublicKey {
    /// `None` for a kind or a size that is not supported.
    pub fn of(info: &SubjectPublicKeyInfo) -> Option<Self> {
        let parameters = info.algorithm.parameters.as_ref();
        let kind = KeyKind::of(&asn1::dotted(&info.algorithm.algorithm), parameters)?;
        let bytes = if kind == KeyKind::Dsa { info.raw } else { &info.subject_public_key.data };
        let mut key = Self { kind, only_digest: None, bytes: bytes.to_vec(), modulus_bits: None };
        if matches!(kind, KeyKind::Rsa | KeyKind::RsaPss) {
            let bits = integer(&asn1::parse(bytes)?.field(0)?)?.bit_width() as usize;
            key.modulus_bits = Some(RSA_BITS.contains(&bits).then_some(bits)?);
        }
        if kind == KeyKind::RsaPss {
            key.only_digest = parameters.and_then(Algorithm::of_pss).and_then(Algorithm::digest);
        }
        Some(key)
    }

    /// Whether public authorities have given its kind up.
    pub fn is_outdated(&self) -> bool {
        self.kind == KeyKind::Dsa || self.modulus_bits.is_some_and(|bits| bits < *RING_RSA_BITS.start())
    }

    pub fn has_signed(&self, message: &[u8], algorithm: Algorithm, signature: &[u8]) -> bool {
        match self.in_ring(algorithm) {
            Some(algorithm) => UnparsedPublicKey::new(algorithm, &self.bytes).verify(message, signature).is_ok(),
            None => self.verify_without_ring(message, algorithm, signature).is_some(),
        }
    }

    fn in_ring(&self, algorithm: Algorithm) -> Option<&'static dyn VerificationAlgorithm> {
        use Digest::{Sha256, Sha384, Sha512};
        use KeyKind::{P256, P384, Rsa, RsaPss};
        use ring_signature::*;
        Some(match (self.kind, algorithm) {
            (Rsa | RsaPss, _) if !RING_RSA_BITS.contains(&self.modulus_bits?) => return None,
            (Rsa, Algorithm::RsaPkcs1(Sha256)) => &RSA_PKCS1_2048_8192_SHA256,
            (Rsa, Algorithm::RsaPkcs1(Sha384)) => &RSA_PKCS1_2048_8192_SHA384,
            (Rsa, Algorithm::RsaPkcs1(Sha512)) => &RSA_PKCS1_2048_8192_SHA512,
            (Rsa | RsaPss, _) if algorithm == Algorithm::pss(Sha256) => &RSA_PSS_2048_8192_SHA256,
            (Rsa | RsaPss, _) if algorithm == Algorithm::pss(Sha384) => &RSA_PSS_2048_8192_SHA384,
            (Rsa | RsaPss, _) if algorithm == Algorithm::pss(Sha512) => &RSA_PSS_2048_8192_SHA512,
            (P256 | P384, _) if self.bytes.first() != Some(&UNCOMPRESSED_POINT) => return None,
            (P256, Algorithm::Ecdsa(Sha256)) => &ECDSA_P256_SHA256_ASN1,
            (P256, Algorithm::Ecdsa(Sha384)) => &ECDSA_P256_SHA384_ASN1,
            (P384, Algorithm::Ecdsa(Sha256)) => &ECDSA_P384_SHA256_ASN1,
            (P384, Algorithm::Ecdsa(Sha384)) => &ECDSA_P384_SHA384_ASN1,
            (KeyKind::Ed25519, Algorithm::Ed25519) => &ED25519,
            _ => return None,
        })
    }

    fn verify_without_ring(&self, message: &[u8], algorithm: Algorithm, signature: &[u8]) -> Option<()> {
        let hash = algorithm.digest().map(|digest| digest.of(message)).unwrap_or_default();
        macro_rules! verify_ecdsa {
            ($curve:ident) => {{
                let key = $curve::ecdsa::VerifyingKey::from_sec1_bytes(&self.bytes).ok()?;
                key.verify_prehash(&hash, &$curve::ecdsa::Signature::from_der(signature).ok()?).ok()
            }};
        }
        match (self.kind, algorithm) {
            (KeyKind::Rsa, Algorithm::RsaPkcs1(digest)) => {
                with_digest!(digest, verify_pkcs1(&self.rsa()?, &hash, signature))
            }
            (KeyKind::Rsa | KeyKind::RsaPss, Algorithm::RsaPss { digest, salt_bytes }) => {
                with_digest!(digest, verify_pss(&self.rsa()?, salt_bytes, &hash, signature))
            }
            (KeyKind::P256, Algorithm::Ecdsa(_)) => verify_ecdsa!(p256),
            (KeyKind::P384, Algorithm::Ecdsa(_)) => verify_ecdsa!(p384),
            (KeyKind::P521, Algorithm::Ecdsa(_)) => verify_ecdsa!(p521),
            (KeyKind::Ed448, Algorithm::Ed448) => {
                let key = ed448_goldilocks::VerifyingKey::from_bytes(self.bytes[..].try_into().ok()?).ok()?;
                key.verify_raw(&signature.try_into().ok()?, message).ok()
            }
            (KeyKind::Dsa, Algorithm::Dsa(_)) => {
                let key: dsa::VerifyingKey = pkcs8::DecodePublicKey::from_public_key_der(&self.bytes).ok()?;
                key.verify_prehash(&hash, &signature.try_into().ok()?).ok()
            }
            _ => None,
        }
    }

    fn rsa(&self) -> Option<rsa::PublicKey> {
        let numbers = asn1::parse(&self.bytes)?;
        rsa::PublicKey::new_with_size_limits(integer(&numbers.field(0)?)?, integer(&numbers.field(1)?)?, RSA_BITS).ok()
    }
}

fn integer(element: &Any) -> Option<BoxedUint> {
    let digits = element.data.strip_prefix(&[0]).unwrap_or(element.data);
    (1..=RSA_BITS.end() / 8).contains(&digits.len()).then(|| BoxedUint::from_be_slice_vartime(digits))
}

fn verify_pkcs1<D: sha2::Digest + AssociatedOid>(key: &rsa::PublicKey, hash: &[u8], signature: &[u8]) -> Option<()> {
    key.verify(Pkcs1v15Sign::new::<D>(), hash, signature).ok()
}

fn verify_pss<D: sha2::Digest + FixedOutputReset>(
    key: &rsa::PublicKey,
    salt_bytes: usize,
    hash: &[u8],
    signature: &[u8],
) -> Option<()> {
    key.verify(Pss::<D>::new_with_salt(salt_bytes), hash, signature).ok()
}
