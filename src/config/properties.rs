//! Properties files, in Java's dialect or librdkafka's.
//!
//! Java's has escapes and continued lines. In librdkafka's a backslash is just that, as a password may need.
//! A file is taken for librdkafka's when it has a key that only librdkafka knows.

use std::io::Read;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use super::dialect;
use super::disclosure::{PEM_BEGIN, has_key_characters};
use crate::error::{Error, Printable, Result};

/// Far above any file of settings, certificates or keys.
const FILE_BYTES_MAX: u64 = 16 << 20;
/// How long a pipe is waited for in silence.
const PIPE_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Property {
    pub line: usize,
    /// Empty if the line is not `KEY=VALUE`. Java passes over such a line, and its text may be a secret.
    pub key: String,
    pub value: String,
}

/// A line that cannot be read. Its text is left out, since it may hold a secret.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Flaw {
    pub line: usize,
    pub what: &'static str,
    pub remedy: &'static str,
}

impl Flaw {
    pub fn in_file(&self, path: &Path) -> Error {
        Error::config(format_args!("{} line {}: {}", path.display(), self.line, self.what), self.remedy)
    }
}

/// Reads a small file that `purpose` names.
pub(crate) fn read_file(path: &Path, purpose: &str) -> Result<Vec<u8>> {
    if path.is_file() || !path.exists() {
        return read_to_end(path, purpose);
    }
    let (_until_read, reading) = mpsc::channel::<()>();
    let name = format!("{purpose} {}", path.display());
    // Without the thread, only the warning is lost.
    let _ = thread::Builder::new().name("oms-pipe".into()).spawn(move || {
        if reading.recv_timeout(PIPE_PATIENCE) == Err(RecvTimeoutError::Timeout) {
            tracing::warn!(
                "waiting for {}, which is a pipe. Write to it and close it, or name a file",
                Printable(&name)
            );
        }
    });
    read_to_end(path, purpose)
}

fn read_to_end(path: &Path, purpose: &str) -> Result<Vec<u8>> {
    let what = format!("{purpose} {}", path.display());
    let mut bytes = Vec::new();
    match std::fs::File::open(path).and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)) {
        Ok(len) if len as u64 > FILE_BYTES_MAX => {
            Err(Error::config(format_args!("cannot read {what}: it is larger than 16 MiB"), "Check the path"))
        }
        Ok(_) => Ok(bytes),
        Err(error) => Err(Error::unreadable_file(what, error)),
    }
}

/// UTF-8, UTF-16 with its mark, or else Latin-1, which is Java's own. Lines end in `\n` afterwards.
pub(crate) fn decode(bytes: &[u8]) -> String {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&Vec::from_iter(rest.as_chunks().0.iter().copied().map(unit)))
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => {
            str::from_utf8(rest).map_or_else(|_| rest.iter().copied().map(char::from).collect(), str::to_owned)
        }
    };
    text.replace("\r\n", "\n").replace('\r', "\n")
}

pub(super) fn parse(bytes: &[u8]) -> Result<Vec<Property>, Flaw> {
    let text = decode(bytes);
    let mut keys = text.lines().filter_map(|line| split(line.trim()));
    parse_text(&text, !keys.any(|(key, _)| dialect::is_librdkafkas(key)))
}

pub(crate) fn parse_as_java(bytes: &[u8]) -> Result<Vec<Property>, Flaw> {
    parse_text(&decode(bytes), true)
}

fn parse_text(text: &str, is_java: bool) -> Result<Vec<Property>, Flaw> {
    let mut lines = (1..).zip(text.lines().map(str::trim)).peekable();
    let mut properties = Vec::new();
    while let Some((line, text)) = lines.find(|(_, text)| !text.is_empty() && !text.starts_with(['#', '!'])) {
        let mut text = text.to_owned();
        let is_pem = text.contains(PEM_BEGIN)
            || split(&text).is_some_and(|(_, value)| value == "\\")
                && lines.peek().is_some_and(|(_, next)| next.starts_with(PEM_BEGIN));
        let has_escapes = is_java || is_pem || text.starts_with("sasl.jaas.config");
        while has_escapes && text.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1 {
            text.pop();
            text.push_str(lines.next().map_or("", |(_, text)| text));
        }
        let (key, value) = split(&text).unwrap_or_default();
        let value = if has_escapes { unescape(value) } else { Some(value.to_owned()) };
        let value = value.ok_or(Flaw {
            line,
            what: "\\u is not followed by four hexadecimal digits",
            remedy: "Write a backslash that means itself twice",
        })?;
        properties.push(Property { line, key: key.to_owned(), value });
    }
    Ok(properties)
}

/// Java also parts a key from its value with a colon, or with spaces alone.
fn split(text: &str) -> Option<(&str, &str)> {
    let (key, rest) = text.split_at(text.find(['=', ':', ' ', '\t'])?);
    let rest = rest.trim_start();
    has_key_characters(key).then(|| (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start()))
}

fn unescape(text: &str) -> Option<String> {
    // `\u` gives UTF-16 units, of which two may make one character.
    let mut units = Vec::new();
    let mut chars = text.chars();
    while let Some(next) = chars.next() {
        let plain = match (next == '\\').then(|| chars.next()).flatten() {
            None => next,
            Some('u') => {
                units.push((0..4).try_fold(0, |unit, _| Some(unit << 4 | chars.next()?.to_digit(16)? as u16))?);
                continue;
            }
            Some(other) => escaped(other),
        };
        units.extend_from_slice(plain.encode_utf16(&mut [0; 2]));
    }
    Some(String::from_utf16_lossy(&units))
}

/// What `letter` stands for after a backslash.
pub(super) fn escaped(letter: char) -> char {
    match letter {
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'f' => '\x0c',
        other => other,
    }
}
