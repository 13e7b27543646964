//! The id of a generated message. It has the shape of a UUID (version 8), and tells a verifier all it needs.
//!
//! ```text
//! rrrrrrrr-ssss-8uuu-8rrr-cccccccccccc
//! ```
//!
//! In hexadecimal: the `r`un, the `s`hard, the microsecond (`u`) within the message's timestamp at which it
//! was due, and the shard's `c`ounter.

const LEN: usize = 36;
const DIGITS: &[u8; 16] = b"0123456789abcdef";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct MessageId {
    /// Only the low 44 bits are kept.
    pub run: u64,
    pub shard: u16,
    pub micros: u16,
    pub counter: u64,
}

pub(super) const RUN_MASK: u64 = (1 << 44) - 1;

/// The text of one shard's ids. Each message rewrites only the digits that differ.
pub(super) struct IdText {
    text: [u8; LEN],
    counter: u64,
}

impl IdText {
    pub fn new(run: u64, shard: u16) -> Self {
        let text = format!("{:08x}-{shard:04x}-8000-8{:03x}-000000000000", (run & RUN_MASK) >> 12, run & 0xfff);
        Self { text: text.as_bytes().try_into().expect("the fields have fixed widths"), counter: 0 }
    }

    #[inline(always)]
    pub fn set(&mut self, micros: u16, counter: u64) -> &str {
        write_hex(&mut self.text[15..18], micros.into());
        if (std::mem::replace(&mut self.counter, counter) ^ counter) >> 8 == 0 {
            write_hex(&mut self.text[34..], counter);
        } else {
            write_hex(&mut self.text[24..], counter);
        }
        // SAFETY: the text holds only hyphens and hexadecimal digits.
        unsafe { str::from_utf8_unchecked(&self.text) }
    }
}

#[inline]
fn write_hex(digits: &mut [u8], mut value: u64) {
    for digit in digits.iter_mut().rev() {
        *digit = DIGITS[value as usize & 0xf];
        value >>= 4;
    }
}

impl MessageId {
    #[inline]
    pub fn parse(text: &str) -> Option<Self> {
        let hex = |start: usize, end: usize| u64::from_str_radix(text.get(start..end)?, 16).ok();
        let run = hex(0, 8)? << 12 | hex(20, 23)?;
        let shard = hex(9, 13)? as u16;
        let micros = hex(15, 18)? as u16;
        let counter = hex(24, LEN)?;
        (text.len() == LEN).then_some(Self { run, shard, micros, counter })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_a_uuid_that_gives_its_fields_back() {
        let mut text = IdText::new(0xabc_dead_beef, 513);
        for counter in [0, 255, 256, 7, (1 << 48) - 1] {
            let id = text.set(999, counter);
            assert_eq!(uuid::Uuid::parse_str(id).unwrap().get_version_num(), 8);
            assert_eq!(
                MessageId::parse(id),
                Some(MessageId { run: 0xabc_dead_beef, shard: 513, micros: 999, counter })
            );
        }
    }
}
