//! What a certificate says, of any X.509 version. Whether to believe it is for the verifier.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::{GeneralName, GeneralSubtree, ParsedExtension, X509Extension};
use x509_parser::x509::X509Version;

use super::asn1::{self, Element};
use super::names::{self, Constraints, DistinguishedName, Name};
use super::signature::{Algorithm, PublicKey};

/// Key usage, alternative names, basic constraints, name constraints and extended key usage. One of these that cannot
/// be read might have forbidden something.
const DECISIVE_EXTENSIONS: [&str; 5] = ["2.5.29.15", "2.5.29.17", "2.5.29.19", "2.5.29.30", "2.5.29.37"];
/// Those that other clients pass over even if they are critical: key identifiers, where revocation lists are, the four
/// about policies, and Netscape's type.
const HARMLESS_EXTENSIONS: [&str; 8] = [
    "2.5.29.14",
    "2.5.29.35",
    "2.5.29.31",
    "2.5.29.32",
    "2.5.29.33",
    "2.5.29.36",
    "2.5.29.54",
    "2.16.840.1.113730.1.1",
];

#[derive(Debug)]
pub(super) struct Certificate {
    pub der: Vec<u8>,
    /// The subject, for messages.
    pub title: String,
    pub issuer_title: String,
    pub subject: DistinguishedName,
    pub issuer: DistinguishedName,
    /// In seconds since 1970.
    pub validity: RangeInclusive<i64>,
    /// `None` if it is of a kind that is not supported.
    pub key: Option<PublicKey>,
    /// How its issuer signed it. `None` if that is not supported.
    pub algorithm: Option<Algorithm>,
    pub extensions: Extensions,
    /// Whether it is older than version 3.
    predates_extensions: bool,
    signed_part: Vec<u8>,
    signature: Vec<u8>,
}

#[derive(Debug, Default)]
pub(super) struct Extensions {
    /// `None` if it does not say, as one of version 1 cannot.
    pub is_authority: Option<bool>,
    /// How many authorities may be between it and a server.
    pub intermediates_max: Option<u32>,
    /// `None` if it lists no key usages.
    pub may_sign_certificates: Option<bool>,
    pub forbids_handshakes: bool,
    /// Whether it lists purposes, and TLS servers are not among them.
    pub excludes_servers: bool,
    pub alternative_names: Vec<Name>,
    pub constraints: Constraints,
    /// The identifier of a critical extension that means nothing to us.
    pub not_understood: Option<String>,
}

pub(crate) fn is_certificate(der: &[u8]) -> bool {
    Certificate::parse(der).is_some()
}

impl Certificate {
    /// `None` if it is damaged.
    pub fn parse(der: &[u8]) -> Option<Self> {
        let (rest, parsed) = x509_parser::parse_x509_certificate(der).ok()?;
        if !rest.is_empty() || parsed.signature_algorithm.algorithm != parsed.tbs_certificate.signature.algorithm {
            return None;
        }
        Some(Self {
            der: der.to_vec(),
            title: names::shown(&parsed.subject().to_string()),
            issuer_title: names::shown(&parsed.issuer().to_string()),
            subject: DistinguishedName::of(parsed.subject()),
            issuer: DistinguishedName::of(parsed.issuer()),
            validity: parsed.validity().not_before.timestamp()..=parsed.validity().not_after.timestamp(),
            key: PublicKey::of(parsed.public_key()),
            // Of the two places that name it, this one is under the signature.
            algorithm: Algorithm::of(&parsed.tbs_certificate.signature),
            extensions: Extensions::of(&parsed)?,
            predates_extensions: [X509Version::V1, X509Version::V2].contains(&parsed.version()),
            signed_part: parsed.tbs_certificate.as_ref().to_vec(),
            signature: parsed.signature_value.data.to_vec(),
        })
    }

    pub fn is_self_issued(&self) -> bool {
        self.subject == self.issuer
    }

    /// Whether it may vouch for others when it is in the trust store. A server's own certificate is often there, and
    /// one from keytool says nothing either way. So silence counts only from one that is too old to say.
    pub fn may_be_anchor(&self) -> bool {
        match (self.extensions.is_authority, self.extensions.may_sign_certificates) {
            (Some(false), _) | (_, Some(false)) => false,
            (Some(true), _) | (_, Some(true)) => true,
            (None, None) => self.predates_extensions,
        }
    }

    pub fn is_signed_by(&self, key: &PublicKey) -> bool {
        self.algorithm.is_some_and(|algorithm| key.has_signed(&self.signed_part, algorithm, &self.signature))
    }

    /// The hosts that it is for. Common names count only where there is no DNS name, and never as addresses.
    pub fn hosts(&self) -> Vec<Name> {
        let mut hosts = self.extensions.alternative_names.clone();
        hosts.retain(|name| !matches!(name, Name::Directory(_)));
        if !hosts.iter().any(|name| matches!(name, Name::Dns(_))) {
            hosts.extend(self.subject.common_names().map(Name::dns));
        }
        hosts
    }
}

impl Extensions {
    fn of(certificate: &X509Certificate) -> Option<Self> {
        let mut extensions = Self::default();
        let mut seen = BTreeSet::new();
        for extension in certificate.extensions() {
            // With two of a kind, the authority may have looked at the other.
            if !seen.insert(extension.oid.as_bytes()) {
                return None;
            }
            extensions.take_in(extension)?;
        }
        Some(extensions)
    }

    fn take_in(&mut self, extension: &X509Extension) -> Option<()> {
        let oid = asn1::dotted(&extension.oid);
        match extension.parsed_extension() {
            ParsedExtension::BasicConstraints(basic) => {
                self.is_authority = Some(basic.ca);
                self.intermediates_max = basic.path_len_constraint;
            }
            ParsedExtension::KeyUsage(usage) => {
                self.may_sign_certificates = Some(usage.key_cert_sign());
                self.forbids_handshakes =
                    !(usage.digital_signature() || usage.key_encipherment() || usage.key_agreement());
            }
            ParsedExtension::ExtendedKeyUsage(purposes) => {
                self.excludes_servers = !(purposes.server_auth || purposes.any);
            }
            ParsedExtension::SubjectAlternativeName(names) => {
                self.alternative_names = names.general_names.iter().filter_map(Name::of).collect();
            }
            ParsedExtension::NameConstraints(constraints) => {
                // The parser leaves out a list that it cannot read, which would lift the limit.
                let lists = [&constraints.permitted_subtrees, &constraints.excluded_subtrees];
                if lists.into_iter().flatten().count() != asn1::parse(extension.value)?.fields()?.len() {
                    return None;
                }
                self.constraints.permitted = subtrees(&constraints.permitted_subtrees)?;
                self.constraints.excluded = subtrees(&constraints.excluded_subtrees)?;
            }
            _ if DECISIVE_EXTENSIONS.contains(&oid.as_str()) => return None,
            _ if extension.critical && !HARMLESS_EXTENSIONS.contains(&oid.as_str()) => self.not_understood = Some(oid),
            _ => {}
        }
        Some(())
    }
}

fn subtrees(list: &Option<Vec<GeneralSubtree>>) -> Option<Vec<Name>> {
    let bases = list.iter().flatten().map(|subtree| &subtree.base);
    let is_damaged = bases.clone().any(|base| matches!(base, GeneralName::Invalid(..)));
    (!is_damaged).then(|| bases.filter_map(Name::of).collect())
}
