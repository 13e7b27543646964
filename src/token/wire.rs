//! What the providers of tokens and keys have in common: forms, small files, and what a failure means.

use std::fmt::{Display, Write};
use std::io::Read;
use std::path::Path;

use crate::error::{Error, ErrorKind, Result};

/// Far above any token, set of keys or file of profiles.
pub(super) const TEXT_BYTES_MAX: u64 = 4 << 20;
pub(super) const FORM: (&str, &str) = ("Content-Type", "application/x-www-form-urlencoded");
const QUOTED_CHARS_MAX: usize = 300;

pub(super) fn outage(cause: impl Display) -> Error {
    Error::new(ErrorKind::Unreachable, cause, "Check that the provider is up, and that this host can reach it")
}

pub(super) fn refusal(cause: impl Display, remedy: impl Display) -> Error {
    Error::new(ErrorKind::Authentication, cause, remedy)
}

/// What an HTTP status other than success means. `remedy` is for one that a retry does not cure.
pub(super) fn failed_status(status: u16, cause: impl Display, remedy: &str) -> Error {
    if matches!(status, 408 | 425 | 429 | 500..) { outage(cause) } else { refusal(cause, remedy) }
}

/// A server's words in brackets, without the `secrets` that it may have repeated.
pub(super) fn quote(words: &str, secrets: &[&str]) -> String {
    let mut words = words.to_owned();
    for secret in secrets.iter().filter(|secret| !secret.is_empty()) {
        words = words.replace(secret, "[hidden]").replace(&escape(secret), "[hidden]");
    }
    let words = words.trim().trim_end_matches('.');
    if words.is_empty() { String::new() } else { format!(" ({words:.QUOTED_CHARS_MAX$})") }
}

/// Percent-encodes all but RFC 3986's unreserved characters.
pub(super) fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for byte in text.bytes() {
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            escaped.push(byte.into());
        } else {
            let _ = write!(escaped, "%{byte:02X}");
        }
    }
    escaped
}

/// A query, or the body of a form.
pub(super) fn form(fields: &[(&str, &str)]) -> String {
    Vec::from_iter(fields.iter().map(|(name, value)| format!("{name}={}", escape(value)))).join("&")
}

/// The text of a small file that `purpose` names, without the spaces around it.
pub(super) fn read_text(path: &Path, purpose: &str) -> Result<String> {
    let mut text = String::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(TEXT_BYTES_MAX + 1).read_to_string(&mut text));
    let what = format!("{purpose} {}", path.display());
    match read {
        Ok(len) if len as u64 <= TEXT_BYTES_MAX => Ok(text.trim().to_owned()),
        Ok(_) => Err(Error::config(format_args!("cannot read {what}: it is larger than 4 MiB"), "Check the path")),
        Err(error) => Err(Error::unreadable_file(what, error)),
    }
}
