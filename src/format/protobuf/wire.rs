//! Protobuf's encoding, apart from any schema: numbered entries of six wire types.

use oms_protocol::wire::{Malformed, Reader};

use super::types::{DEPTH_MAX, Kind};

pub(super) const VARINT: u8 = 0;
pub(super) const EIGHT_BYTES: u8 = 1;
pub(crate) const SIZED: u8 = 2;
pub(super) const START_GROUP: u8 = 3;
pub(crate) const END_GROUP: u8 = 4;
pub(super) const FOUR_BYTES: u8 = 5;

/// Why bytes are no message of a schema.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum NotProtobuf {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("a field's tag is invalid")]
    Tag,
    #[error("it is nested more than {DEPTH_MAX} deep")]
    TooDeep,
    #[error("it gives a field twice, and its parts cannot be merged")]
    Unmergeable,
}

/// What follows a tag. A number is in `bits`, and anything else in `bytes`. The default is every type's.
#[derive(Clone, Copy, Default)]
pub(super) struct Payload<'a> {
    pub bits: u64,
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub number: u32,
    pub wire_type: u8,
    pub payload: Payload<'a>,
}

impl Kind {
    pub fn wire_type(self) -> u8 {
        match self {
            Self::Double | Self::Fixed64 | Self::Sfixed64 => EIGHT_BYTES,
            Self::Float | Self::Fixed32 | Self::Sfixed32 => FOUR_BYTES,
            Self::String | Self::Bytes | Self::Message(_) => SIZED,
            Self::Group(_) => START_GROUP,
            _ => VARINT,
        }
    }

    pub fn is_packable(self) -> bool {
        !matches!(self.wire_type(), SIZED | START_GROUP)
    }
}

#[inline]
pub(super) fn entry<'a>(reader: &mut Reader<'a>) -> Result<Entry<'a>, NotProtobuf> {
    let (number, wire_type) = tag(reader)?;
    let payload = if wire_type == START_GROUP { group(reader, number)? } else { payload(reader, wire_type)? };
    Ok(Entry { number, wire_type, payload })
}

/// The entries of bytes that have been checked.
#[inline]
pub(super) fn entries(bytes: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    let mut reader = Reader::new(bytes);
    std::iter::from_fn(move || entry(&mut reader).ok())
}

#[inline]
fn tag(reader: &mut Reader<'_>) -> Result<(u32, u8), NotProtobuf> {
    let tag = u32::try_from(reader.unsigned_varint()?).ok().filter(|tag| tag >> 3 > 0).ok_or(NotProtobuf::Tag)?;
    Ok((tag >> 3, tag as u8 & 7))
}

#[inline]
pub(super) fn payload<'a>(reader: &mut Reader<'a>, wire_type: u8) -> Result<Payload<'a>, NotProtobuf> {
    let bits = match wire_type {
        VARINT => reader.unsigned_varint()?,
        EIGHT_BYTES => u64::from_le_bytes(reader.array()?),
        FOUR_BYTES => u32::from_le_bytes(reader.array()?).into(),
        SIZED => {
            let len = reader.unsigned_varint()?.try_into().unwrap_or(usize::MAX);
            return Ok(Payload { bits: 0, bytes: reader.take(len)? });
        }
        _ => return Err(NotProtobuf::Tag),
    };
    Ok(Payload { bits, bytes: &[] })
}

/// What lies before the end of a group that has just begun.
fn group<'a>(reader: &mut Reader<'a>, number: u32) -> Result<Payload<'a>, NotProtobuf> {
    let start = reader.rest();
    let mut inner_groups = 0usize;
    loop {
        let bytes = &start[..start.len() - reader.rest().len()];
        match tag(reader)? {
            (ended, END_GROUP) if inner_groups == 0 && ended == number => return Ok(Payload { bits: 0, bytes }),
            (_, END_GROUP) => inner_groups = inner_groups.checked_sub(1).ok_or(NotProtobuf::Tag)?,
            (_, START_GROUP) => inner_groups += 1,
            (_, wire_type) => _ = payload(reader, wire_type)?,
        }
    }
}
