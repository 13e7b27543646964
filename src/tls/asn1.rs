//! Walks ASN.1 by position. It reads BER, of which DER is a part, since some tools write PKCS#12 in that.

pub(super) use x509_parser::asn1_rs::{Any, Tag};
use x509_parser::asn1_rs::{Class, FromBer, Oid};

/// Far above the certificates of any store.
const FIELDS_MAX: usize = 1 << 16;
const OID_BYTES_MAX: usize = 64;

/// The one element that is all of `bytes`.
pub(super) fn parse(bytes: &[u8]) -> Option<Any<'_>> {
    Any::from_ber(bytes).ok().filter(|(rest, _)| rest.is_empty()).map(|(_, element)| element)
}

/// Takes the first element off `bytes`, and returns its encoding.
pub(super) fn split_off<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let rest_len = Any::from_ber(bytes).ok()?.0.len();
    bytes.split_off(..bytes.len() - rest_len)
}

/// Each method gives `None` for an element of another shape.
pub(super) trait Element<'a> {
    fn fields(&self) -> Option<Vec<Any<'a>>>;

    fn field(&self, index: usize) -> Option<Any<'a>> {
        self.fields()?.into_iter().nth(index)
    }

    /// The field that the specification writes as `[number]`.
    fn tagged_field(&self, number: u32) -> Option<Any<'a>> {
        self.fields()?.into_iter().find(|field| field.class() == Class::ContextSpecific && field.tag() == Tag(number))
    }

    /// A string of bytes, which BER may have cut into pieces.
    fn octets(&self) -> Option<Vec<u8>>;

    /// An object identifier, in numbers and dots.
    fn dotted(&self) -> Option<String>;

    fn number(&self) -> Option<u32>;
}

impl<'a> Element<'a> for Any<'a> {
    fn fields(&self) -> Option<Vec<Any<'a>>> {
        self.header.assert_constructed().ok()?;
        let mut rest = self.data;
        let mut fields = Vec::new();
        while !rest.is_empty() && fields.len() < FIELDS_MAX {
            fields.push(parse(split_off(&mut rest)?)?);
        }
        rest.is_empty().then_some(fields)
    }

    fn octets(&self) -> Option<Vec<u8>> {
        if self.header.is_primitive() {
            return Some(self.data.to_vec());
        }
        Some(self.fields()?.iter().flat_map(|piece| piece.data).copied().collect())
    }

    fn dotted(&self) -> Option<String> {
        (self.tag() == Tag::Oid).then(|| dotted(&Oid::new(self.data.into())))
    }

    fn number(&self) -> Option<u32> {
        let append = |number: u32, byte: &u8| Some(number.checked_mul(256)? + u32::from(*byte));
        self.data.iter().try_fold(0, append).filter(|_| self.tag() == Tag::Integer)
    }
}

/// An identifier of absurd length gives an empty text, which names nothing.
pub(super) fn dotted(oid: &Oid) -> String {
    if (1..=OID_BYTES_MAX).contains(&oid.as_bytes().len()) { oid.to_id_string() } else { String::new() }
}
