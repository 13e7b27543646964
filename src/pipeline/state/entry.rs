//! A key and a value of the state as they are stored, in the changelog and on disk. docs/formats.md describes them.

use crate::time::Time;

const VERSION: u8 = 1;
/// The version, and when it expires.
const PREFIX_LEN: usize = 9;
/// The store takes 65,535, and some are ours.
pub(in crate::pipeline) const KEY_BYTES_MAX: usize = 65_000;

/// Whose keys these are.
#[derive(Clone, Copy)]
pub(in crate::pipeline) enum Space {
    User,
    /// Of the topology's test for duplicates with this number.
    Dedupe(u8),
}

impl Space {
    pub fn prefix(self) -> [u8; 2] {
        match self {
            Self::User => *b"u:",
            Self::Dedupe(scope) => [b'd', b'0'.wrapping_add(scope)],
        }
    }
}

pub(in crate::pipeline) fn prefix(expires_at: Option<Time>) -> [u8; PREFIX_LEN] {
    let mut prefix = [VERSION; PREFIX_LEN];
    prefix[1..].copy_from_slice(&expires_at.map_or(0, Time::millis).to_be_bytes());
    prefix
}

/// When it expires, in milliseconds since the epoch.
pub(in crate::pipeline) fn expiry_ms(stored: &[u8]) -> Option<i64> {
    Some(i64::from_be_bytes(*stored.get(1..)?.first_chunk()?)).filter(|millis| *millis != 0)
}

/// What the user has put, unless there is nothing or it has expired.
#[inline]
pub(in crate::pipeline) fn value(stored: &[u8], now: Time) -> Option<&[u8]> {
    stored.get(PREFIX_LEN..).filter(|_| expiry_ms(stored).is_none_or(|millis| now.millis() < millis))
}

/// Whether a step that has `seen` a value, which had not expired then, could as well have seen what is `stored`.
#[inline]
pub(in crate::pipeline) fn is_still(stored: &[u8], seen: &[u8], now: Time) -> bool {
    // When it expires may differ by the time of the write. A step cannot see that.
    stored == seen || value(stored, now) == seen.get(PREFIX_LEN..)
}

/// Whether a record of a changelog is one that this release can have written.
pub(super) fn is_known(key: &[u8], stored: Option<&[u8]>) -> bool {
    (2..=KEY_BYTES_MAX + 2).contains(&key.len())
        && stored.is_none_or(|stored| stored.len() >= PREFIX_LEN && stored[0] == VERSION)
}
