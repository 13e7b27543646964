//! Avro's decimals: a whole number in big-endian two's complement, and how many of its digits follow the point.

use std::fmt::{self, Write};

use num_bigint::BigInt;

/// Finding the digits takes quadratic time, so a longer decimal is shown as bytes.
pub(super) const BYTES_MAX: usize = 256;
/// More zeros than this are written as an exponent.
pub(super) const ZEROS_MAX: u32 = 1_000;

/// Allocates only beyond 128 bits, which hold 38 digits.
pub(super) fn spell(out: &mut impl Write, unscaled: &[u8], scale: i32) -> fmt::Result {
    let is_negative = unscaled.first().is_some_and(|first| *first >= 0x80);
    if is_negative {
        out.write_char('-')?;
    }
    let mut wide = [if is_negative { 0xff } else { 0 }; 16];
    let Some(padding) = wide.len().checked_sub(unscaled.len()) else {
        return place_point(out, &BigInt::from_signed_bytes_be(unscaled).magnitude().to_string(), scale);
    };
    wide[padding..].copy_from_slice(unscaled);
    place_point(out, itoa::Buffer::new().format(i128::from_be_bytes(wide).unsigned_abs()), scale)
}

fn place_point(out: &mut impl Write, digits: &str, scale: i32) -> fmt::Result {
    let places = scale.unsigned_abs() as usize;
    if scale.unsigned_abs() > ZEROS_MAX {
        write!(out, "{digits}E{}", -i64::from(scale))
    } else if scale <= 0 {
        write!(out, "{digits}{:0>places$}", "")
    } else if digits.len() <= places {
        write!(out, "0.{digits:0>places$}")
    } else {
        let (whole, fraction) = digits.split_at(digits.len() - places);
        write!(out, "{whole}.{fraction}")
    }
}
