//! JSON's grammar (RFC 8259) in one pass, without recursion or allocation.

use std::ops::Range;

/// As in Jackson.
const DEPTH_MAX: usize = 1_000;
/// A 1 in each byte.
const ONES: u64 = u64::MAX / 0xff;

/// Why some bytes are not JSON.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{what} at byte {}", at + 1)]
pub(crate) struct NotJson {
    pub what: &'static str,
    pub at: usize,
}

#[cold]
fn flaw(bytes: &[u8], at: usize, what: &'static str) -> NotJson {
    NotJson { what: if at < bytes.len() { what } else { "it ends too soon" }, at }
}

/// Past the end, a zero, which is valid nowhere.
#[inline(always)]
fn peek(bytes: &[u8], at: usize) -> u8 {
    bytes.get(at).copied().unwrap_or(0)
}

#[inline(always)]
pub(super) fn skip_space(bytes: &[u8], mut at: usize) -> usize {
    while let byte @ ..=b' ' = peek(bytes, at)
        && matches!(byte, b' ' | b'\n' | b'\r' | b'\t')
    {
        at += 1;
    }
    at
}

/// Checks the value that `bytes` begin with, and returns where it ends. `note` gets each of its children: where the
/// name is, which is empty for an item, and where the value begins.
#[inline(always)]
pub(super) fn scan(bytes: &[u8], mut note: impl FnMut(Range<usize>, usize)) -> Result<usize, NotJson> {
    // A bit for each open bracket, which is set if it is an object's.
    let mut objects = [0u64; DEPTH_MAX.div_ceil(64)];
    let mut depth = 0;
    let mut is_in_object = false;
    let mut at = 0;
    loop {
        at = skip_space(bytes, at);
        let mut name = at..at;
        if is_in_object {
            if peek(bytes, at) != b'"' {
                return Err(flaw(bytes, at, "a name in quotes is missing"));
            }
            name = at + 1..string_end(bytes, at + 1)?;
            at = skip_space(bytes, name.end + 1);
            if peek(bytes, at) != b':' {
                return Err(flaw(bytes, at, "a colon is missing"));
            }
            at = skip_space(bytes, at + 1);
        }
        if depth == 1 {
            note(name, at);
        }
        at = match peek(bytes, at) {
            b'"' => string_end(bytes, at + 1)? + 1,
            b'-' | b'0'..=b'9' => number_end(bytes, at)?,
            bracket @ (b'{' | b'[') => {
                at = skip_space(bytes, at + 1);
                // In ASCII, each closing bracket is two after its opening one.
                if peek(bytes, at) != bracket + 2 {
                    if depth == DEPTH_MAX {
                        return Err(flaw(bytes, at, "it is nested more than 1,000 deep"));
                    }
                    is_in_object = bracket == b'{';
                    objects[depth / 64] &= !(1 << (depth % 64));
                    objects[depth / 64] |= u64::from(is_in_object) << (depth % 64);
                    depth += 1;
                    continue;
                }
                at + 1
            }
            b't' if bytes[at..].starts_with(b"true") => at + 4,
            b'f' if bytes[at..].starts_with(b"false") => at + 5,
            b'n' if bytes[at..].starts_with(b"null") => at + 4,
            _ => return Err(flaw(bytes, at, "a value is missing")),
        };
        loop {
            if depth == 0 {
                return Ok(at);
            }
            at = skip_space(bytes, at) + 1;
            match (peek(bytes, at - 1), is_in_object) {
                (b',', _) => break,
                (b'}', true) | (b']', false) => {
                    depth -= 1;
                    is_in_object = depth > 0 && objects[(depth - 1) / 64] >> ((depth - 1) % 64) & 1 == 1;
                }
                _ => return Err(flaw(bytes, at - 1, "a comma or a closing bracket is missing")),
            }
        }
    }
}

/// Where the closing quote is of the string whose text begins `at`.
#[inline(always)]
pub(super) fn string_end(bytes: &[u8], mut at: usize) -> Result<usize, NotJson> {
    loop {
        at = plain_end(bytes, at);
        if peek(bytes, at) == b'"' {
            return Ok(at);
        }
        at = escape_end(bytes, at)?;
    }
}

fn escape_end(bytes: &[u8], at: usize) -> Result<usize, NotJson> {
    match &bytes[at..] {
        [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => Ok(at + 2),
        [b'\\', b'u', rest @ ..] if rest.get(..4).is_some_and(|unit| unit.iter().all(u8::is_ascii_hexdigit)) => {
            Ok(at + 6)
        }
        [b'\\', ..] => Err(flaw(bytes, at, "an escape is invalid")),
        _ => Err(flaw(bytes, at, "a string has a control character")),
    }
}

/// A bit for each quote, backslash and control character.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn specials(chunk: &[u8; 16]) -> u32 {
    use std::arch::x86_64::*;
    // SAFETY: every x86-64 processor has SSE2, and the load takes the 16 bytes of `chunk` at any alignment.
    unsafe {
        let bytes = _mm_loadu_si128(chunk.as_ptr().cast());
        // Flipping bit 1 keeps the controls below 0x20, and puts the quote right after them.
        let flipped = _mm_xor_si128(bytes, _mm_set1_epi8(2));
        let low = _mm_cmpeq_epi8(_mm_min_epu8(flipped, _mm_set1_epi8(0x20)), flipped);
        _mm_movemask_epi8(_mm_or_si128(low, _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'\\' as i8)))) as u32
    }
}

/// The next quote, backslash or control character, sixteen or eight bytes at a time.
#[inline(always)]
fn plain_end(bytes: &[u8], mut at: usize) -> usize {
    #[cfg(target_arch = "x86_64")]
    while let Some(found) = bytes.get(at..).and_then(<[u8]>::first_chunk).map(specials) {
        if found != 0 {
            return at + found.trailing_zeros() as usize;
        }
        at += 16;
    }
    // Sets the top bit of each byte that is below `bound`. A borrow can mislead only about the bytes after the first.
    let below = |word: u64, bound: u64| word.wrapping_sub(ONES * bound) & !word;
    while let Some(word) = bytes.get(at..).and_then(<[u8]>::first_chunk).copied().map(u64::from_le_bytes) {
        // Flipping bit 1 keeps the controls below 0x20, and puts the quote right after them.
        let found = (below(word ^ (ONES * 2), 0x21) | below(word ^ (ONES * u64::from(b'\\')), 1)) & (ONES << 7);
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    while !matches!(peek(bytes, at), ..0x20 | b'"' | b'\\') {
        at += 1;
    }
    at
}

#[inline(always)]
pub(super) fn number_end(bytes: &[u8], mut at: usize) -> Result<usize, NotJson> {
    at += usize::from(peek(bytes, at) == b'-');
    at = if peek(bytes, at) == b'0' { at + 1 } else { digits_end(bytes, at)? };
    if peek(bytes, at) == b'.' {
        at = digits_end(bytes, at + 1)?;
    }
    if matches!(peek(bytes, at), b'e' | b'E') {
        at = digits_end(bytes, at + 1 + usize::from(matches!(peek(bytes, at + 1), b'+' | b'-')))?;
    }
    Ok(at)
}

#[inline(always)]
fn digits_end(bytes: &[u8], start: usize) -> Result<usize, NotJson> {
    let mut at = start;
    // A loop would have a branch on the number's length, which a processor cannot foresee.
    if let Some(word) = bytes.get(at..).and_then(<[u8]>::first_chunk).copied().map(u64::from_le_bytes) {
        let values = word ^ (ONES * u64::from(b'0'));
        // Sets the top bit of each byte that is above 9. A carry can mislead only about the bytes after the first.
        let others = (values.wrapping_add(ONES * (0x80 - 10)) | values) & (ONES << 7);
        let digits = others.trailing_zeros() as usize / 8;
        at += digits;
        if (1..8).contains(&digits) {
            return Ok(at);
        }
    }
    while peek(bytes, at).is_ascii_digit() {
        at += 1;
    }
    if at > start { Ok(at) } else { Err(flaw(bytes, at, "a digit is missing")) }
}
