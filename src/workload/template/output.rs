//! Writes numbers, times and text into memory that is known to be large enough.
//!
//! A copy whose length varies costs a call and a branch that the processor cannot foresee. So short values are written
//! as whole blocks, and what a block has too much is overwritten by the next.

use super::draw::{Draws, Letters};

/// The most that is written beyond the end of a value.
pub(super) const SLACK_BYTES: usize = 32;
pub(super) const VARINT_BYTES_MAX: usize = 10;

const TEN_TO_THE_EIGHTH: u64 = 100_000_000;
const ZERO_DIGITS: u64 = u64::from_le_bytes(*b"00000000");

pub(super) struct Output<'a> {
    bytes: &'a mut [u8],
    pub len: usize,
    /// The part is null: no key, a tombstone, or a header without a value.
    pub is_absent: bool,
}

/// Constant bytes, kept so that the usual short ones are one block.
#[derive(Debug, Clone, Default)]
pub(super) struct Constant {
    head: [u8; SLACK_BYTES],
    head_len: usize,
    rest: Vec<u8>,
}

impl Constant {
    pub fn extend(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(SLACK_BYTES - self.head_len));
        self.head[self.head_len..][..head.len()].copy_from_slice(head);
        self.head_len += head.len();
        self.rest.extend_from_slice(rest);
    }

    pub fn to_vec(&self) -> Vec<u8> {
        [&self.head[..self.head_len], &self.rest].concat()
    }
}

impl<'a> Output<'a> {
    /// `bytes` hold all that will be written, and [`SLACK_BYTES`] more.
    pub fn new(bytes: &'a mut [u8]) -> Self {
        Self { bytes, len: 0, is_absent: false }
    }

    pub fn finish(self) -> Option<&'a [u8]> {
        (!self.is_absent).then_some(&self.bytes[..self.len])
    }

    /// Keeps the first `len` bytes of `block`.
    #[inline(always)]
    fn block<const N: usize>(&mut self, block: [u8; N], len: usize) {
        self.bytes[self.len..self.len + N].copy_from_slice(&block);
        self.len += len;
    }

    #[inline(always)]
    pub fn put<const N: usize>(&mut self, bytes: [u8; N]) {
        self.block(bytes, N);
    }

    #[inline(always)]
    pub fn constant(&mut self, constant: &Constant) {
        self.block(constant.head, constant.head_len);
        if !constant.rest.is_empty() {
            self.bytes[self.len..][..constant.rest.len()].copy_from_slice(&constant.rest);
            self.len += constant.rest.len();
        }
    }

    #[inline(always)]
    pub fn varint(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.put([number as u8 | 0x80]);
            number >>= 7;
        }
        self.put([number as u8]);
    }

    #[inline(always)]
    pub fn zigzag(&mut self, number: i64) {
        self.varint(((number << 1) ^ (number >> 63)) as u64);
    }

    /// Writes `length` as a varint at `start`, where one byte was left for it. What follows moves if it takes more.
    #[inline(always)]
    pub fn fill_in_length(&mut self, start: usize, length: u64) {
        let extra = (length | 1).ilog2() as usize / 7;
        let end = self.len;
        if extra > 0 {
            self.bytes.copy_within(start + 1..end, start + 1 + extra);
        }
        self.len = start;
        self.varint(length);
        self.len = end + extra;
    }

    /// Big-endian two's complement, in `size` bytes or else in as few as hold it.
    pub fn twos_complement(&mut self, number: i128, size: Option<usize>) {
        let sign = number >> 127;
        let size = size.unwrap_or((128 - (number ^ sign).leading_zeros() as usize) / 8 + 1);
        for place in (0..size).rev() {
            self.put([(number >> (8 * place).min(127)) as u8]);
        }
    }

    /// `number` divided by ten to the `places`, with at least `width` digits before the point.
    #[inline(always)]
    pub fn decimal(&mut self, number: i64, places: u32, width: usize) {
        self.block([b'-'], usize::from(number < 0));
        let size = number.unsigned_abs();
        if places == 0 {
            return self.digits(size, width);
        }
        let divisor = 10u64.pow(places);
        self.digits(size / divisor, width);
        self.put([b'.']);
        self.digits(size % divisor, places as usize);
    }

    #[inline(always)]
    fn digits(&mut self, number: u64, width: usize) {
        if number >= TEN_TO_THE_EIGHTH || width > 8 {
            return self.many_digits(number, width);
        }
        let digits = eight_digits(number);
        let zeros = (digits.trailing_zeros() as usize / 8).min(8 - width);
        self.block(((digits | ZERO_DIGITS) >> (8 * zeros)).to_le_bytes(), 8 - zeros);
    }

    fn many_digits(&mut self, number: u64, width: usize) {
        self.digits(number / TEN_TO_THE_EIGHTH, width.saturating_sub(8).max(1));
        self.put((eight_digits(number % TEN_TO_THE_EIGHTH) | ZERO_DIGITS).to_le_bytes());
    }

    /// `2026-03-01`, of days since 1970.
    #[inline(always)]
    pub fn date(&mut self, days: u64) {
        // Counted from 1 March of the year 0, a leap day is the last day of its year, century and 400 years.
        let days = days + 719_468;
        let centuries = (4 * days + 3) / 146_097;
        let day_of_century = days - 146_097 * centuries / 4;
        let years = (4 * day_of_century + 3) / 1_461;
        let day_of_year = day_of_century - 1_461 * years / 4;
        // From March on, every five months have 153 days.
        let months = (5 * day_of_year + 2) / 153;
        let day = day_of_year - (153 * months + 2) / 5 + 1;
        let year = 100 * centuries + years + (months + 2) / 12;
        let month = (months + 2) % 12 + 1;
        let text = (eight_digits(year * 10_000 + month * 100 + day) | ZERO_DIGITS).to_le_bytes();
        self.put([text[0], text[1], text[2], text[3], b'-', text[4], text[5], b'-', text[6], text[7]]);
    }

    /// `2026-03-01T12:00:00.000Z`, of milliseconds since 1970.
    #[inline(always)]
    pub fn date_and_time(&mut self, millis: u64) {
        self.date(millis / 86_400_000);
        let seconds = millis / 1_000 % 86_400;
        let clock = seconds / 3_600 * 10_000 + seconds / 60 % 60 * 100 + seconds % 60;
        let text = (eight_digits(clock) | ZERO_DIGITS).to_le_bytes();
        self.put([b'T', text[2], text[3], b':', text[4], text[5], b':', text[6], text[7], b'.']);
        self.digits(millis % 1_000, 3);
        self.put([b'Z']);
    }

    #[inline(always)]
    pub fn uuid(&mut self, uuid: uuid::Uuid) {
        self.len += uuid.hyphenated().encode_lower(&mut self.bytes[self.len..]).len();
    }

    #[inline(always)]
    pub fn letters(&mut self, letters: &Letters, draws: &Draws) {
        let mut random = letters.stream.random(draws);
        let len = random.usize(letters.lengths.clone());
        let blocks = self.bytes[self.len..][..len.next_multiple_of(SLACK_BYTES)].as_chunks_mut::<SLACK_BYTES>().0;
        for block in blocks {
            block.as_chunks_mut().0.iter_mut().for_each(|word| *word = letters.alphabet.spell(random.u64(..)));
        }
        self.len += len;
    }
}

/// The digits of a number below 10^8, one to a byte, with the first in the lowest. All are divided out at once: the
/// number is halved into lanes of four digits, then two, then one.
#[inline(always)]
fn eight_digits(number: u64) -> u64 {
    let fours = (number / 10_000) | (number % 10_000) << 32;
    let hundreds = ((fours * 10_486) >> 20) & 0x0000_007f_0000_007f;
    let twos = hundreds | (fours - 100 * hundreds) << 16;
    let tens = ((twos * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | (twos - 10 * tens) << 8
}
