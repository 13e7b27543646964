//! The integers, strings and arrays that Kafka and Avro are made of.
//!
//! What runs for every record is `inline(always)`, here and in its callers. One call that is not inlined moves the
//! cursor and the record from registers to memory, and that costs more than the work itself.

/// Bytes that do not follow their format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    /// A field runs past the end of the data.
    #[error("the data ends in the middle of a field")]
    Truncated,
    /// A length or count is negative where it may not be.
    #[error("a length is negative")]
    NegativeLength,
    /// A variable-length integer is too long for its type.
    #[error("an integer is out of range")]
    IntegerRange,
    /// A string is not UTF-8.
    #[error("a string is not UTF-8")]
    NotUtf8,
    /// Data follows the last field.
    #[error("bytes follow the last field")]
    TrailingBytes,
}

/// A checked cursor over borrowed bytes.
#[derive(Debug, Clone)]
pub struct Reader<'a>(&'a [u8]);

macro_rules! big_endian_readers {
    ($($integer:ident),*) => {$(
        /// Reads a big-endian integer.
        #[inline]
        pub fn $integer(&mut self) -> Result<$integer, Malformed> {
            self.array().map($integer::from_be_bytes)
        }
    )*};
}

impl<'a> Reader<'a> {
    /// Starts at the first of `bytes`.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// The bytes not read yet.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    /// Checks that everything was read.
    #[inline]
    pub fn finish(self) -> Result<(), Malformed> {
        if self.0.is_empty() { Ok(()) } else { Err(Malformed::TrailingBytes) }
    }

    /// Reads `length` bytes.
    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..length).ok_or(Malformed::Truncated)
    }

    /// Reads `N` bytes.
    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (taken, rest) = self.0.split_first_chunk().ok_or(Malformed::Truncated)?;
        self.0 = rest;
        Ok(*taken)
    }

    big_endian_readers!(u8, i16, i32, u32, i64);

    /// Reads an unsigned LEB128 integer.
    #[inline(always)]
    pub fn unsigned_varint(&mut self) -> Result<u64, Malformed> {
        let value;
        (value, self.0) = match self.0 {
            [only @ ..0x80, rest @ ..] => (u64::from(*only), rest),
            [low, high @ ..0x80, rest @ ..] => (u64::from(low & 0x7f) | u64::from(*high) << 7, rest),
            longer => split_long_varint(longer)?,
        };
        Ok(value)
    }

    /// Reads a zigzag integer: Kafka's varlong, Avro's long.
    #[inline(always)]
    pub fn varlong(&mut self) -> Result<i64, Malformed> {
        let zigzag = self.unsigned_varint()?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// Reads a zigzag integer of 32 bits: Kafka's varint, Avro's int.
    #[inline(always)]
    pub fn varint(&mut self) -> Result<i32, Malformed> {
        self.varlong()?.try_into().map_err(|_| Malformed::IntegerRange)
    }

    /// Reads bytes behind a zigzag length, where -1 is null.
    #[inline(always)]
    pub fn nullable_sized(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        let length = nullable_length(self.varlong()?)?;
        length.map(|length| self.take(length)).transpose()
    }

    /// Reads bytes behind a zigzag length.
    #[inline(always)]
    pub fn sized(&mut self) -> Result<&'a [u8], Malformed> {
        self.nullable_sized()?.ok_or(Malformed::NegativeLength)
    }

    /// Reads UTF-8 behind a zigzag length.
    #[inline(always)]
    pub fn sized_str(&mut self) -> Result<&'a str, Malformed> {
        utf8(self.sized()?)
    }
}

fn split_long_varint(bytes: &[u8]) -> Result<(u64, &[u8]), Malformed> {
    let mut reader = Reader(bytes);
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = reader.u8()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return if shift == 63 && byte > 1 { Err(Malformed::IntegerRange) } else { Ok((value, reader.0)) };
        }
    }
    Err(Malformed::IntegerRange)
}

#[inline]
fn nullable_length(length: i64) -> Result<Option<usize>, Malformed> {
    match length {
        -1 => Ok(None),
        _ => length.try_into().map(Some).map_err(|_| Malformed::NegativeLength),
    }
}

#[inline(always)]
fn utf8(bytes: &[u8]) -> Result<&str, Malformed> {
    if bytes.is_ascii() {
        // SAFETY: ASCII is valid UTF-8. On short strings this check costs a third of `from_utf8`.
        return Ok(unsafe { str::from_utf8_unchecked(bytes) });
    }
    str::from_utf8(bytes).map_err(|_| Malformed::NotUtf8)
}

/// How a request or reply spells its lengths. Newer versions of each API are flexible (KIP-482).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    Fixed,
    Flexible,
}

impl Dialect {
    pub(crate) fn of(version: i16, first_flexible_version: i16) -> Self {
        if version >= first_flexible_version { Self::Flexible } else { Self::Fixed }
    }

    fn length(self, reader: &mut Reader<'_>, fixed_is_short: bool) -> Result<Option<usize>, Malformed> {
        nullable_length(match self {
            Self::Flexible => (reader.unsigned_varint()? as i64).saturating_sub(1),
            Self::Fixed if fixed_is_short => reader.i16()?.into(),
            Self::Fixed => reader.i32()?.into(),
        })
    }

    /// Reads an array's count. A null array is empty.
    pub(crate) fn count(self, reader: &mut Reader<'_>) -> Result<usize, Malformed> {
        Ok(self.length(reader, false)?.unwrap_or(0))
    }

    /// Reads a byte string. A null one is empty.
    pub(crate) fn bytes<'a>(self, reader: &mut Reader<'a>) -> Result<&'a [u8], Malformed> {
        let length = self.count(reader)?;
        reader.take(length)
    }

    pub(crate) fn string<'a>(self, reader: &mut Reader<'a>) -> Result<Option<&'a str>, Malformed> {
        self.length(reader, true)?.map(|length| utf8(reader.take(length)?)).transpose()
    }

    /// Reads the tagged fields that end a structure, and returns the one tagged `wanted`.
    pub(crate) fn tagged<'a>(self, reader: &mut Reader<'a>, wanted: u64) -> Result<Option<&'a [u8]>, Malformed> {
        let mut found = None;
        if self == Self::Flexible {
            for _ in 0..reader.unsigned_varint()? {
                let tag = reader.unsigned_varint()?;
                let length = reader.unsigned_varint()?;
                let field = reader.take(length as usize)?;
                if tag == wanted {
                    found = Some(field);
                }
            }
        }
        Ok(found)
    }

    pub(crate) fn skip_tags(self, reader: &mut Reader<'_>) -> Result<(), Malformed> {
        self.tagged(reader, 0).map(drop)
    }

    pub(crate) fn put_count(self, out: &mut Vec<u8>, count: usize) {
        match self {
            Self::Flexible => push_unsigned_varint(out, count as u64 + 1),
            Self::Fixed => out.extend_from_slice(&(count as i32).to_be_bytes()),
        }
    }

    pub(crate) fn put_string(self, out: &mut Vec<u8>, text: Option<&str>) {
        let length = text.map_or(-1, |text| text.len() as i64);
        match self {
            Self::Flexible => push_unsigned_varint(out, (length + 1) as u64),
            Self::Fixed => out.extend_from_slice(&(length as i16).to_be_bytes()),
        }
        out.extend_from_slice(text.unwrap_or_default().as_bytes());
    }

    pub(crate) fn put_no_tags(self, out: &mut Vec<u8>) {
        if self == Self::Flexible {
            out.push(0);
        }
    }
}

/// A cursor that fills a slice whose size was computed beforehand. Writing past its end is a bug, and panics.
#[derive(Debug)]
pub struct Writer<'a>(&'a mut [u8]);

impl<'a> Writer<'a> {
    /// Starts at the first of `bytes`.
    #[inline]
    pub fn new(bytes: &'a mut [u8]) -> Self {
        Self(bytes)
    }

    /// Hands out the next `length` bytes, for the caller to fill.
    #[inline(always)]
    pub fn reserve(&mut self, length: usize) -> &'a mut [u8] {
        let (reserved, rest) = std::mem::take(&mut self.0).split_at_mut(length);
        self.0 = rest;
        reserved
    }

    /// Writes `bytes` as they are.
    #[inline(always)]
    pub fn put(&mut self, bytes: &[u8]) {
        // Most records have no key and no headers, and an empty `memcpy` is still a call.
        if !bytes.is_empty() {
            self.reserve(bytes.len()).copy_from_slice(bytes);
        }
    }

    /// Writes a zigzag integer.
    #[inline(always)]
    pub fn varlong(&mut self, value: i64) {
        match zigzag(value) {
            small @ ..0x80 => self.put(&[small as u8]),
            medium @ ..0x4000 => self.put(&[medium as u8 | 0x80, (medium >> 7) as u8]),
            large => leb128(large, |byte| self.put(&[byte])),
        }
    }

    /// Writes `value` behind its zigzag length.
    #[inline(always)]
    pub fn sized(&mut self, value: &(impl Encode + ?Sized)) {
        self.varlong(value.encoded_len() as i64);
        value.encode(self);
    }
}

/// A value that knows its size, so that it can be written straight into its place.
pub trait Encode {
    /// How many bytes [`encode`](Self::encode) writes.
    fn encoded_len(&self) -> usize;

    /// Writes the value.
    fn encode(&self, out: &mut Writer<'_>);

    /// Writes the value at the end of `out`.
    fn append_to(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.resize(start + self.encoded_len(), 0);
        self.encode(&mut Writer::new(&mut out[start..]));
    }

    /// Writes the value into a new vector.
    fn encode_to_vec(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.append_to(&mut out);
        out
    }
}

impl Encode for [u8] {
    #[inline(always)]
    fn encoded_len(&self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn encode(&self, out: &mut Writer<'_>) {
        out.put(self);
    }
}

impl<T: Encode + ?Sized> Encode for &T {
    #[inline(always)]
    fn encoded_len(&self) -> usize {
        (**self).encoded_len()
    }

    #[inline(always)]
    fn encode(&self, out: &mut Writer<'_>) {
        (**self).encode(out);
    }
}

impl<A: Encode, B: Encode> Encode for (A, B) {
    #[inline(always)]
    fn encoded_len(&self) -> usize {
        self.0.encoded_len() + self.1.encoded_len()
    }

    #[inline(always)]
    fn encode(&self, out: &mut Writer<'_>) {
        self.0.encode(out);
        self.1.encode(out);
    }
}

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline(always)]
fn leb128(mut value: u64, mut emit: impl FnMut(u8)) {
    while value >= 0x80 {
        emit(value as u8 | 0x80);
        value >>= 7;
    }
    emit(value as u8);
}

fn push_unsigned_varint(out: &mut Vec<u8>, value: u64) {
    leb128(value, |byte| out.push(byte));
}

#[inline]
pub(crate) fn push_varlong(out: &mut Vec<u8>, value: i64) {
    push_unsigned_varint(out, zigzag(value));
}

/// Appends bytes behind their zigzag length, where -1 is null.
#[inline]
pub(crate) fn push_sized(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    push_varlong(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}

/// The size of a zigzag integer.
#[inline(always)]
pub(crate) fn varlong_len(value: i64) -> usize {
    match zigzag(value) {
        ..0x80 => 1,
        0x80..0x4000 => 2,
        large => long_varint_len(large),
    }
}

/// Out of line, or the compiler would count the bits of every value to save a branch.
#[inline(never)]
fn long_varint_len(value: u64) -> usize {
    // Equals `bits / 7 + 1` for every 64-bit value, without the division.
    ((value | 1).ilog2() as usize * 9 + 73) / 64
}

/// The size of `length` bytes behind their zigzag length.
#[inline(always)]
pub(crate) fn sized_len(length: usize) -> usize {
    varlong_len(length as i64) + length
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn varlongs_round_trip_at_every_width() {
        let edges = (0..64).flat_map(|bit| [1i64 << bit, (1i64 << bit).wrapping_sub(1), !(1i64 << bit), -1 << bit]);
        for value in edges {
            let mut bytes = Vec::new();
            push_varlong(&mut bytes, value);
            assert_eq!(bytes.len(), varlong_len(value), "{value}");
            assert_eq!(Reader::new(&bytes).varlong(), Ok(value));
        }
    }

    #[test]
    fn overlong_integers_are_refused() {
        assert_eq!(Reader::new(&[0xff; 11]).varlong(), Err(Malformed::IntegerRange));
        assert_eq!(Reader::new(&[0x80, 0x80, 0x80, 0x80, 0x10]).varint(), Err(Malformed::IntegerRange));
    }
}
