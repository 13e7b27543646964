//! What may be repeated of the settings that a user wrote.
//!
//! A slip puts a secret where none is expected: a stray line reads as a key, and a second setting on a line as part of
//! the first one's value. Text is shown only if it has the shape of what it should be.

use super::value::Kind;
use super::{Config, dialect};
use crate::error::{Error, Result};

pub(super) const PEM_BEGIN: &str = "-----BEGIN";
/// The same in base64, as Kubernetes keeps secrets.
const ENCODED_PEM_BEGIN: &str = "LS0tLS1CRUdJT";

pub(crate) fn has_key_characters(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

/// Whether `text` is words in lower case between dots, and not a known key that has run into its value.
pub(super) fn looks_like_a_key(text: &str) -> bool {
    let is_word = |word: &str| word.starts_with(|c: char| c.is_ascii_lowercase()) && word == word.to_ascii_lowercase();
    let has_run_into = |key: &str| text.strip_prefix(key).is_some_and(|rest| !rest.starts_with('.'));
    has_key_characters(text)
        && text.contains('.')
        && text.split('.').all(is_word)
        && !dialect::known_keys().filter(|key| is_secret(key)).any(has_run_into)
}

/// Refuses a value with a secret in it, unless `key` is a setting that is never shown.
pub(super) fn check_for_secrets(key: &str, value: &str) -> Result<()> {
    if is_secret(key) {
        return Ok(());
    }
    if value.contains(PEM_BEGIN) || value.starts_with(ENCODED_PEM_BEGIN) {
        let remedy = match key {
            "ssl.truststore.location" => "Name a file there, or put the text in ssl.ca.pem",
            "ssl.certificate.location" => "Name a file there, or put the text in ssl.certificate.pem",
            "ssl.key.location" => "Name a file there, or put the text in ssl.key.pem",
            "ssl.keystore.location" => "Name a file there, or put the text in ssl.key.pem and ssl.certificate.pem",
            "https.ca.location" => "Name a file there, or put the text in https.ca.pem",
            _ => "Correct it, or leave it out",
        };
        return Err(Error::config(format_args!("{key} holds PEM text, which is not shown"), remedy));
    }
    let later_words = value.split(|c: char| c.is_whitespace() || ",;".contains(c)).skip(1);
    match later_words.filter_map(|word| word.split(['=', ':']).next()).find(|word| is_secret(word)) {
        Some(second) => Err(Error::config(
            format_args!("the value of {key} runs on into {second}"),
            "Give each setting a line, or a -X option, of its own",
        )),
        None => Ok(()),
    }
}

fn is_secret(key: &str) -> bool {
    let key = key.strip_prefix("schema.registry.").unwrap_or(key);
    Config::kind_of(dialect::our_key(key)) == Some(Kind::Secret)
}
