//! The names in certificates: when two are the same, which hosts they cover, and what an authority may be limited to.

use std::fmt::{self, Display};
use std::net::IpAddr;

use x509_parser::extensions::GeneralName;
use x509_parser::x509::{AttributeTypeAndValue, X509Name};

use super::asn1::{self, Tag};
use crate::printable::Printable;

const SHOWN_CHARACTERS_MAX: usize = 200;
const COMMON_NAME_OID: &str = "2.5.4.3";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Attribute {
    oid: String,
    /// In lower case and with single spaces, whichever type of string it was (RFC 5280, section 7.1).
    value: String,
}

/// A certificate's subject or issuer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct DistinguishedName(Vec<Vec<Attribute>>);

impl DistinguishedName {
    pub fn of(name: &X509Name) -> Self {
        let parts = name.iter().map(|part| {
            let mut attributes = Vec::from_iter(part.iter().map(Attribute::of));
            attributes.sort();
            attributes
        });
        Self(parts.collect())
    }

    pub fn common_names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flatten().filter(|attribute| attribute.oid == COMMON_NAME_OID).map(|name| name.value.as_str())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Attribute {
    fn of(attribute: &AttributeTypeAndValue) -> Self {
        let bytes = attribute.attr_value().data;
        let text = match attribute.attr_value().tag() {
            Tag::BmpString => {
                String::from_utf16_lossy(&Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u16::from_be_bytes)))
            }
            Tag::Utf8String => String::from_utf8_lossy(bytes).into_owned(),
            _ => bytes.iter().copied().map(char::from).collect(),
        };
        // Only ASCII is folded: Unicode's rules would turn the Kelvin sign into the k of a host's name.
        let value = Vec::from_iter(text.split_ascii_whitespace()).join(" ").to_ascii_lowercase();
        Self { oid: asn1::dotted(attribute.attr_type()), value }
    }
}

/// A name of one of the forms that identify a server. Others, such as e-mail addresses, decide nothing here.
#[derive(Debug, Clone)]
pub(super) enum Name {
    /// In lower case.
    Dns(String),
    /// In a constraint, followed by its mask.
    Address(Vec<u8>),
    Directory(DistinguishedName),
}

impl Name {
    pub fn of(name: &GeneralName) -> Option<Self> {
        match name {
            GeneralName::DNSName(name) => Some(Self::dns(name)),
            // It matches no host, and still keeps the common name from counting.
            GeneralName::Invalid(Tag(2), _) => Some(Self::dns("\u{fffd}")),
            GeneralName::IPAddress(address) => Some(Self::Address(address.to_vec())),
            GeneralName::DirectoryName(name) => Some(Self::Directory(DistinguishedName::of(name))),
            _ => None,
        }
    }

    pub fn dns(name: &str) -> Self {
        Self::Dns(name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase())
    }

    pub fn address(address: IpAddr) -> Self {
        Self::Address(match address {
            IpAddr::V4(address) => address.octets().into(),
            IpAddr::V6(address) => address.octets().into(),
        })
    }

    /// Whether a certificate with this name is one for `host`.
    pub fn covers(&self, host: &Self, wildcards: Wildcards) -> bool {
        match (self, host) {
            (Self::Dns(pattern), Self::Dns(host)) => matches_pattern(pattern, host, wildcards),
            (Self::Address(address), Self::Address(host)) => address == host,
            _ => false,
        }
    }

    /// `None` if they are of different forms.
    fn is_within(&self, subtree: &Self) -> Option<bool> {
        Some(match (self, subtree) {
            (Self::Dns(name), Self::Dns(domain)) => name.strip_suffix(domain.as_str()).is_some_and(|host| {
                domain.is_empty() || domain.starts_with('.') || host.is_empty() || host.ends_with('.')
            }),
            (Self::Address(address), Self::Address(range)) => {
                let (network, mask) = range.split_at(range.len() / 2);
                let mut bytes = address.iter().zip(network).zip(mask);
                range.len() == 2 * address.len() && bytes.all(|((byte, network), mask)| (byte ^ network) & mask == 0)
            }
            (Self::Directory(name), Self::Directory(start)) => name.0.starts_with(&start.0),
            _ => return None,
        })
    }
}

impl Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dns(name) => out.write_str(&shown(name)),
            Self::Address(bytes) => {
                let address = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
                match address.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)) {
                    Ok(address) => address.fmt(out),
                    Err(_) => out.write_str("a damaged address"),
                }
            }
            Self::Directory(_) => out.write_str("its subject"),
        }
    }
}

/// Text that a peer chose, fit for a message.
pub(super) fn shown(text: &str) -> String {
    Printable(&String::from_iter(text.chars().take(SHOWN_CHARACTERS_MAX))).to_string()
}

/// How many labels must follow a `*`, which only the first may have. It stands for that label or a part of it.
#[derive(Clone, Copy)]
pub(super) enum Wildcards {
    /// As OpenSSL has it.
    BeforeTwoLabels,
    /// As Java has it for private authorities.
    BeforeOneLabel,
}

fn matches_pattern(pattern: &str, host: &str, wildcards: Wildcards) -> bool {
    let labels = host.split('.').count();
    let may_be_wild = match wildcards {
        Wildcards::BeforeTwoLabels => labels > 2,
        Wildcards::BeforeOneLabel => labels > 1,
    };
    let mut pairs = pattern.split('.').zip(host.split('.')).enumerate();
    pattern.split('.').count() == labels
        && pairs.all(|(index, (pattern, label))| match pattern.split_once('*') {
            Some((start, end)) => {
                index == 0 && may_be_wild && label.strip_prefix(start).is_some_and(|it| it.ends_with(end))
            }
            None => pattern == label,
        })
}

/// The names that an authority may vouch for (RFC 5280, section 4.2.1.10).
#[derive(Debug, Default)]
pub(super) struct Constraints {
    pub permitted: Vec<Name>,
    pub excluded: Vec<Name>,
}

impl Constraints {
    pub fn len(&self) -> usize {
        self.permitted.len() + self.excluded.len()
    }

    pub fn allow(&self, name: &Name) -> bool {
        let permissions = self.permitted.iter().filter_map(|subtree| name.is_within(subtree));
        // A form that no permitted subtree has is not limited.
        permissions.reduce(|one, other| one || other).unwrap_or(true)
            && !self.excluded.iter().any(|subtree| name.is_within(subtree) == Some(true))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stays_within_its_label() {
        let cases = [
            ("Kafka.example.com", "kafka.example.com.", true, true),
            ("*.example.com", "kafka.example.com", true, true),
            ("kafka-*.example.com", "kafka-1.example.com", true, true),
            ("*.*.example.com", "a.b.example.com", false, false),
            ("kafka.*.com", "kafka.example.com", false, false),
            ("*.local", "kafka.local", false, true),
            ("*.example.com", "a.b.example.com", false, false),
            ("*.example.com", "example.com", false, false),
            ("ab*ba.example.com", "aba.example.com", false, false),
            ("kafka.*", "kafka.com", false, false),
            ("*", "localhost", false, false),
            ("kafka.example.com\0.evil.com", "kafka.example.com", false, false),
        ];
        for (pattern, host, in_public, in_private) in cases {
            let covers = |wildcards| Name::dns(pattern).covers(&Name::dns(host), wildcards);
            assert_eq!(covers(Wildcards::BeforeTwoLabels), in_public, "{pattern}");
            assert_eq!(covers(Wildcards::BeforeOneLabel), in_private, "{pattern}");
        }
    }

    #[test]
    fn constraints_end_at_labels_and_masks() {
        let constraints = Constraints {
            permitted: vec![Name::dns("example.com"), Name::Address(vec![10, 0, 0, 0, 255, 0, 0, 0])],
            excluded: vec![Name::dns(".secret.example.com")],
        };
        let allows = |name: &str| constraints.allow(&name.parse().map_or_else(|_| Name::dns(name), Name::address));
        assert!(["example.com", "a.example.com", "secret.example.com", "10.1.2.3"].into_iter().all(allows));
        assert!(!["badexample.com", "a.secret.example.com", "11.0.0.1", "::1"].into_iter().any(allows));
    }
}
