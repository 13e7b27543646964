//! Walks a datum before apache-avro does, without allocating.
//!
//! apache-avro reserves memory on the word of a length, up to a limit that is one for the whole process and not a
//! library's to set. A datum that passes here has every byte that it announces, and a bounded number of values.

use apache_avro::Schema;
use apache_avro::schema::{DecimalSchema, InnerDecimalSchema, Names, UuidSchema};
use oms_protocol::wire::{Malformed, Reader};

/// apache-avro has the same limit, and counts each reference to a named type as one more level.
const DEPTH_MAX: usize = 32;
/// A value takes about 64 bytes once decoded, though a null takes none on the wire.
const VALUES_MAX: usize = 1 << 19;
const BYTES_PER_VALUE: usize = 256;
/// Counting a decimal's digits takes quadratic time.
const DECIMAL_BYTES_MAX: usize = 256;

#[derive(Debug, thiserror::Error)]
pub(super) enum Flaw {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("it is nested more than {DEPTH_MAX} deep")]
    TooDeep,
    #[error("it is too large to decode: the limit is {VALUES_MAX} values")]
    TooMany,
    #[error("a decimal has more than {DECIMAL_BYTES_MAX} bytes")]
    LongDecimal,
    #[error("a union has no such branch")]
    Branch,
}

pub(super) fn check(datum: &[u8], schema: &Schema, names: &Names, is_resolved: bool) -> Result<(), Flaw> {
    let mut walk = Walk { reader: Reader::new(datum), names, is_resolved, values_left: VALUES_MAX };
    walk.value(schema, 0, 1)?;
    Ok(walk.reader.finish()?)
}

struct Walk<'a> {
    reader: Reader<'a>,
    names: &'a Names,
    is_resolved: bool,
    values_left: usize,
}

impl Walk<'_> {
    /// `weight` is how often apache-avro will handle this value.
    fn value(&mut self, schema: &Schema, depth: usize, weight: usize) -> Result<(), Flaw> {
        if depth > DEPTH_MAX {
            return Err(Flaw::TooDeep);
        }
        self.spend(weight)?;
        let len = match super::convert::named(schema, self.names) {
            Schema::Record(record) => {
                return record.fields.iter().try_for_each(|field| self.value(&field.schema, depth + 1, weight));
            }
            Schema::Array(array) => return self.blocks(&[&array.items], depth + 1, weight),
            Schema::Map(map) => return self.blocks(&[&Schema::String, &map.types], depth + 1, weight),
            Schema::Union(union) => {
                let branch = usize::try_from(self.reader.varlong()?).ok().and_then(|at| union.variants().get(at));
                // Resolving tries a branch on a copy, and then again in earnest.
                return self.value(branch.ok_or(Flaw::Branch)?, depth + 1, weight << u8::from(self.is_resolved));
            }
            Schema::Null => 0,
            Schema::Boolean => self.reader.take(1)?.len(),
            Schema::Float => self.reader.take(4)?.len(),
            Schema::Double => self.reader.take(8)?.len(),
            Schema::Bytes | Schema::String | Schema::Uuid(UuidSchema::Bytes | UuidSchema::String) => {
                self.reader.sized()?.len()
            }
            Schema::Fixed(fixed)
            | Schema::Duration(fixed)
            | Schema::Uuid(UuidSchema::Fixed(fixed))
            | Schema::Decimal(DecimalSchema { inner: InnerDecimalSchema::Fixed(fixed), .. }) => {
                self.reader.take(fixed.size)?.len()
            }
            Schema::Decimal(_) => decimal_len(self.reader.sized()?)?,
            Schema::BigDecimal => decimal_len(Reader::new(self.reader.sized()?).sized()?)?,
            // Whole numbers, enums, dates and times.
            _ => self.reader.varlong().map(|_| 0)?,
        };
        self.spend(weight.saturating_mul(len / BYTES_PER_VALUE))
    }

    /// An array or a map, each of whose items is one value of each of `parts`.
    fn blocks(&mut self, parts: &[&Schema], depth: usize, weight: usize) -> Result<(), Flaw> {
        loop {
            let count = self.reader.varlong()?;
            if count == 0 {
                return Ok(());
            }
            if count < 0 {
                let _block_bytes = self.reader.varlong()?;
            }
            for _ in 0..count.unsigned_abs() {
                parts.iter().try_for_each(|part| self.value(part, depth, weight))?;
            }
        }
    }

    fn spend(&mut self, values: usize) -> Result<(), Flaw> {
        self.values_left = self.values_left.checked_sub(values).ok_or(Flaw::TooMany)?;
        Ok(())
    }
}

fn decimal_len(digits: &[u8]) -> Result<usize, Flaw> {
    if digits.len() <= DECIMAL_BYTES_MAX { Ok(digits.len()) } else { Err(Flaw::LongDecimal) }
}
