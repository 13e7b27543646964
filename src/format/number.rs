//! Numbers of any size and precision, compared by their digits.

use std::cmp::Ordering;

use super::value::{Scalar, ShortText};

/// Far beyond the length of any text, and far from overflow.
const EXPONENT_MAX: i64 = 1 << 60;

/// A finite number, or an infinity, which has an exponent that no other reaches.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Number<'a> {
    Whole(i64),
    Spelled(Digits<'a>),
}

/// The number `0.DIGITS` times ten to the `magnitude`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Digits<'a> {
    pub is_negative: bool,
    /// The significant digits that stood before and after the point. Zero has none.
    parts: [&'a str; 2],
    pub magnitude: i64,
}

impl<'a> Digits<'a> {
    /// Takes `-12.5e3`, and also `+1`, `007`, `.5` and `5.`.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (is_negative, text) = split_sign(text);
        let (mantissa, exponent) = match text.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, parse_exponent(exponent)?),
            None => (text, 0),
        };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        if whole.is_empty() && fraction.is_empty() || !are_digits(whole) || !are_digits(fraction) {
            return None;
        }
        let whole = whole.trim_start_matches('0');
        let fraction = fraction.trim_end_matches('0');
        let (parts, point) = if whole.is_empty() {
            let significant = fraction.trim_start_matches('0');
            (["", significant], significant.len() as i64 - fraction.len() as i64)
        } else if fraction.is_empty() {
            ([whole.trim_end_matches('0'), ""], whole.len() as i64)
        } else {
            ([whole, fraction], whole.len() as i64)
        };
        let is_zero = parts == ["", ""];
        Some(Self {
            is_negative: is_negative && !is_zero,
            parts,
            magnitude: if is_zero { 0 } else { point + exponent },
        })
    }

    pub fn iter(self) -> impl Iterator<Item = u8> {
        self.parts.into_iter().flat_map(str::bytes)
    }

    /// The number of significant digits.
    pub fn len(self) -> usize {
        self.parts[0].len() + self.parts[1].len()
    }

    /// How many digits it needs after the point. Zeros before the point count as negative.
    pub fn places(self) -> i64 {
        self.len() as i64 - self.magnitude
    }

    /// Its value, if that is whole and has at most 38 digits.
    pub fn whole(self) -> Option<i128> {
        let zeros = u32::try_from(-self.places()).ok().filter(|_| self.magnitude <= 38)?;
        let size = self.iter().fold(0, |sum, digit| sum * 10 + i128::from(digit - b'0')) * 10i128.pow(zeros);
        Some(if self.is_negative { -size } else { size })
    }

    pub fn compare(self, other: Digits<'_>) -> Ordering {
        let sign = |digits: Digits<'_>| if digits.is_negative { -1 } else { i8::from(digits.len() > 0) };
        let by_size = self.magnitude.cmp(&other.magnitude).then_with(|| self.iter().cmp(other.iter()));
        sign(self).cmp(&sign(other)).then(if self.is_negative { by_size.reverse() } else { by_size })
    }
}

fn split_sign(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.strip_prefix(['-', '+']).unwrap_or(text))
}

fn are_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn parse_exponent(text: &str) -> Option<i64> {
    let (is_negative, digits) = split_sign(text);
    let size =
        (!digits.is_empty() && are_digits(digits)).then(|| digits.parse().unwrap_or(i64::MAX).min(EXPONENT_MAX))?;
    Some(if is_negative { -size } else { size })
}

impl<'a> Number<'a> {
    /// Only plain decimals, so that neither `inf` nor an id such as `12e4` is taken for a number.
    #[inline]
    pub fn parse(text: &'a str) -> Option<Self> {
        let spelled = || Digits::parse(text).filter(|_| !text.contains(['e', 'E'])).map(Self::Spelled);
        text.parse().ok().map(Self::Whole).or_else(spelled)
    }

    /// A float counts as the shortest digits that give it back, which is how it is printed. They go in `buffer`.
    #[inline]
    pub fn of(scalar: Scalar<'a>, buffer: &'a mut Option<ShortText>) -> Option<Self> {
        match scalar {
            Scalar::Integer(number) => Some(Self::Whole(number)),
            Scalar::Float(number) if number.is_infinite() => {
                Some(Self::Spelled(Digits { is_negative: number < 0.0, parts: ["1", ""], magnitude: 2 * EXPONENT_MAX }))
            }
            Scalar::Float(number) => {
                Digits::parse(buffer.insert(ShortText::of(format_args!("{number:e}"))).as_str()).map(Self::Spelled)
            }
            Scalar::Number(text) => Digits::parse(text).map(Self::Spelled),
            Scalar::Text(text) => Self::parse(text),
            Scalar::Bytes(bytes) => Self::parse(str::from_utf8(bytes).ok()?),
            Scalar::Null | Scalar::Bool(_) | Scalar::Encoded(_) | Scalar::Nested => None,
        }
    }

    #[inline]
    pub fn compare(self, other: Number<'_>) -> Ordering {
        match (self, other) {
            (Self::Whole(own), Number::Whole(other)) => own.cmp(&other),
            _ => self.digits(&mut itoa::Buffer::new()).compare(other.digits(&mut itoa::Buffer::new())),
        }
    }

    fn digits(self, buffer: &'a mut itoa::Buffer) -> Digits<'a> {
        match self {
            Self::Whole(number) => Digits::parse(buffer.format(number)).expect("these are digits"),
            Self::Spelled(digits) => digits,
        }
    }

    /// Equal numbers have the same, however they are spelled. Others seldom do.
    #[inline]
    pub fn fingerprint(self) -> u64 {
        match self {
            Self::Whole(number) => number as u64,
            Self::Spelled(digits) => digits.whole().map(|whole| whole as u64).unwrap_or_else(|| {
                let mix = |sum: u64, digit| sum.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(u64::from(digit));
                digits.iter().fold(digits.magnitude as u64, mix)
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_ordered_by_value_however_they_are_spelled() {
        let rising = [
            "-1E400",
            "-31000000000000000002",
            "-31000000000000000001 -3.1000000000000000001e19",
            "-.5 -0.50 -5e-1",
            "0 -0.0 0e99 000",
            "1e-99999999999999999999",
            "0.1",
            "0.10000000000000000000001",
            "7 +7 007 7. 7.00 0.07e2 700E-2",
            "10 1e1",
            "9007199254740992",
            "9007199254740993 9007199254740993.0",
            "1E400",
        ];
        let ranked = || rising.iter().enumerate().flat_map(|(rank, all)| all.split(' ').map(move |text| (rank, text)));
        let number = |text| Number::parse(text).unwrap_or_else(|| Number::Spelled(Digits::parse(text).unwrap()));
        for (rank, text) in ranked() {
            for (other_rank, other) in ranked() {
                assert_eq!(number(text).compare(number(other)), rank.cmp(&other_rank), "{text} and {other}");
                assert!(rank != other_rank || number(text).fingerprint() == number(other).fingerprint(), "{text}");
            }
        }
        assert!(["", ".", "-", "1e3", "1.2.3", "inf", "1 ", "--1"].iter().all(|text| Number::parse(text).is_none()));
    }
}
