//! Text from users and brokers, in a form that can neither steer a terminal nor hide anything on it.

use std::fmt::{self, Display, Write};

use serde::Serialize;

/// Controls, Unicode's format characters (the bidirectional ones among them), the separators of lines and paragraphs,
/// and the fillers that show as nothing. The common variation selectors only choose the look of a visible character.
#[inline]
pub(crate) fn is_unprintable(character: char) -> bool {
    if character < '\u{ad}' {
        return character.is_control();
    }
    matches!(
        u32::from(character),
        0xad | 0x34f
            | 0x600..=0x605
            | 0x61c
            | 0x6dd
            | 0x70f
            | 0x890..=0x891
            | 0x8e2
            | 0x115f..=0x1160
            | 0x17b4..=0x17b5
            | 0x180e
            | 0x200b..=0x200f
            | 0x2028..=0x202e
            | 0x2060..=0x206f
            | 0x3164
            | 0xfeff
            | 0xffa0
            | 0xfff0..=0xfffb
            | 0x110bd
            | 0x110cd
            | 0x13430..=0x1343f
            | 0x1bca0..=0x1bca3
            | 0x1d173..=0x1d17a
            | 0xe0000..=0xe0fff
    )
}

/// Displays text with what is unprintable escaped, as `\n` or `\u{202e}`. Doing so twice changes nothing more.
pub(crate) struct Printable<'a>(pub &'a str);

impl Display for Printable<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| if is_unprintable(c) { c.escape_default().fmt(out) } else { out.write_char(c) })
    }
}

/// Like [`Printable`], for text whose line breaks are our own.
pub(crate) fn printable_lines(text: &str) -> String {
    Vec::from_iter(text.split('\n').map(|line| Printable(line).to_string())).join("\n")
}

/// Displays a character as JSON's `\u202e`, or as two of those beyond U+FFFF.
pub(crate) struct JsonEscape(pub char);

impl Display for JsonEscape {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| write!(out, "\\u{unit:04x}"))
    }
}

pub(crate) fn json_line(value: &impl Serialize) -> String {
    escape_json(serde_json::to_string(value))
}

pub(crate) fn json_pretty(value: &impl Serialize) -> String {
    escape_json(serde_json::to_string_pretty(value))
}

/// `serde_json` escapes only up to U+001F. What is above can stand only in a string, where its escape means the same.
fn escape_json(json: serde_json::Result<String>) -> String {
    let mut escaped = String::new();
    for character in json.expect("every key is text").chars() {
        if character > ' ' && is_unprintable(character) {
            write!(escaped, "{}", JsonEscape(character)).expect("a string takes any text");
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// The first few of `names`, in quotes, so that a message stays short however many topics it is about.
pub(crate) fn listed(names: &[impl AsRef<str>]) -> String {
    const LISTED_MAX: usize = 5;
    let first = Vec::from_iter(names.iter().take(LISTED_MAX).map(AsRef::as_ref)).join("', '");
    match names.len().saturating_sub(LISTED_MAX) {
        0 => format!("'{first}'"),
        more => format!("'{first}' and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_steers_or_hides_is_escaped_and_other_scripts_are_not() {
        let shown = Printable("a\u{1b}\u{9b}\u{202e}\u{2066}\u{200b}\u{2028}\u{e0041}\n é日本שלום❤️").to_string();
        assert_eq!(shown, r"a\u{1b}\u{9b}\u{202e}\u{2066}\u{200b}\u{2028}\u{e0041}\n é日本שלום❤️");
        assert_eq!(Printable(&shown).to_string(), shown);
    }

    #[test]
    fn json_keeps_the_value_of_every_character() {
        let text = String::from_iter(('\0'..='\u{1ffff}').chain('\u{e0000}'..='\u{e1000}'));
        let json = json_line(&text);
        assert!(!json.contains(is_unprintable));
        assert!(serde_json::from_str::<String>(&json).unwrap() == text);
    }
}
