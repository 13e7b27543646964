//! Prints a record by a format string with kcat's tokens, without allocating.

use std::io::Write;

use oms_protocol::batch::Record;

use super::document::Document;
use super::message::Message;
use super::print::Printer;
use crate::printable::Printable;

const TOKENS: &str = "use %s, %S, %R, %k, %K, %h, %t, %p, %o, %T or %%";

#[derive(Debug, Clone)]
enum Piece {
    Text(Vec<u8>),
    Value,
    ValueLength,
    /// As four bytes, big-endian.
    BinaryValueLength,
    Key,
    KeyLength,
    Headers,
    Topic,
    Partition,
    Offset,
    Timestamp,
}

#[derive(Debug, Clone)]
pub(crate) struct Layout {
    pieces: Vec<Piece>,
    /// Whether what records hold is escaped, so that it cannot steer a terminal.
    pub escapes: bool,
}

impl Layout {
    /// The error says what to write instead.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut pieces = Vec::new();
        let mut rest = text;
        while let Some(at) = rest.find(['%', '\\']) {
            pieces.push(Piece::Text(rest[..at].into()));
            let mut characters = rest[at + 1..].chars();
            let letter = characters.next();
            let is_token = rest[at..].starts_with('%');
            rest = characters.as_str();
            pieces.push(if is_token { token(letter)? } else { Piece::Text(vec![escaped(letter, &mut rest)?]) });
        }
        pieces.push(Piece::Text(rest.into()));
        pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
        if pieces.is_empty() { Err(TOKENS.into()) } else { Ok(Self { pieces, escapes: false }) }
    }

    /// Where `message` has decoded the key or the value from a binary format, that is printed as JSON.
    pub(super) fn write(
        &self,
        out: &mut Vec<u8>,
        topic: &str,
        partition: i32,
        record: &Record<'_>,
        message: Option<&Message<'_>>,
    ) {
        let length = |bytes: Option<&[u8]>| bytes.map_or(-1, |bytes| bytes.len() as i64);
        let number =
            |out: &mut Vec<u8>, number: i64| out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        for piece in &self.pieces {
            match piece {
                Piece::Text(text) => out.extend_from_slice(text),
                Piece::Value => {
                    let decoded = message.filter(|message| !is_as_written(message.document(), record.value));
                    if decoded.and_then(|message| message.write_json(out)).is_none() {
                        self.write_bytes(out, record.value.unwrap_or_default());
                    }
                }
                Piece::Key => match message.and_then(Message::key_document) {
                    Some(document) if !is_as_written(Some(document), record.key) => {
                        _ = Printer::new(out).document(document)
                    }
                    _ => self.write_bytes(out, record.key.unwrap_or_default()),
                },
                Piece::ValueLength => number(out, length(record.value)),
                Piece::BinaryValueLength => out.extend_from_slice(&(length(record.value) as i32).to_be_bytes()),
                Piece::KeyLength => number(out, length(record.key)),
                Piece::Headers => {
                    for (index, (name, value)) in record.headers.iter().enumerate() {
                        out.extend((index > 0).then_some(b','));
                        self.write_bytes(out, name);
                        out.push(b'=');
                        self.write_bytes(out, value.unwrap_or(b"NULL"));
                    }
                }
                Piece::Topic => out.extend_from_slice(topic.as_bytes()),
                Piece::Partition => number(out, partition.into()),
                Piece::Offset => number(out, record.offset),
                Piece::Timestamp => number(out, record.timestamp_ms),
            }
        }
    }

    fn write_bytes(&self, out: &mut Vec<u8>, bytes: &[u8]) {
        if !self.escapes {
            return out.extend_from_slice(bytes);
        }
        for chunk in bytes.utf8_chunks() {
            write!(out, "{}{}", Printable(chunk.valid()), chunk.invalid().escape_ascii())
                .expect("a vector takes any bytes");
        }
    }
}

/// Whether `bytes` need no decoding to be read: there are none, or they are JSON without a registry's framing.
fn is_as_written(document: Option<Document<'_>>, bytes: Option<&[u8]>) -> bool {
    bytes.is_none_or(|bytes| {
        matches!(document, Some(Document::Json(..))) && bytes.first().is_some_and(|first| *first > 1)
    })
}

fn token(letter: Option<char>) -> Result<Piece, String> {
    Ok(match letter {
        Some('s') => Piece::Value,
        Some('S') => Piece::ValueLength,
        Some('R') => Piece::BinaryValueLength,
        Some('k') => Piece::Key,
        Some('K') => Piece::KeyLength,
        Some('h') => Piece::Headers,
        Some('t') => Piece::Topic,
        Some('p') => Piece::Partition,
        Some('o') => Piece::Offset,
        Some('T') => Piece::Timestamp,
        Some('%') => Piece::Text(vec![b'%']),
        _ => return Err(format!("'%{}' is no token: {TOKENS}", String::from_iter(letter))),
    })
}

/// The byte that a backslash and `letter` stand for. It takes the digits of a number from `rest`.
fn escaped(letter: Option<char>, rest: &mut &str) -> Result<u8, String> {
    let wrong = || format!(r"'\{}' is no escape: use \n, \r, \t, \\, \xNN or octal \NNN", String::from_iter(letter));
    Ok(match letter {
        Some('n') => b'\n',
        Some('r') => b'\r',
        Some('t') => b'\t',
        Some(first @ '0'..='3') => {
            let is_octal = |digit: &u8| matches!(digit, b'0'..=b'7');
            let (digits, after) = rest.split_at(rest.bytes().take(2).take_while(is_octal).count());
            *rest = after;
            u8::from_str_radix(&format!("{first}{digits}"), 8).map_err(|_| wrong())?
        }
        Some('\\') => b'\\',
        Some('x') => {
            let (digits, after) = rest.split_at(rest.bytes().take(2).take_while(u8::is_ascii_hexdigit).count());
            *rest = after;
            u8::from_str_radix(digits, 16).map_err(|_| wrong())?
        }
        _ => return Err(wrong()),
    })
}

#[cfg(test)]
mod tests {
    use oms_protocol::batch::{HeaderBuffer, NewRecord, RecordList};

    use super::*;

    fn printed(layout: &Layout, key: Option<&[u8]>, value: Option<&[u8]>) -> String {
        let mut headers = HeaderBuffer::default();
        headers.push(b"a", Some(b"\x07"));
        headers.push(b"b", None);
        let mut records = RecordList::default();
        records.push(&NewRecord { timestamp_ms: 5, key, value, headers: [headers.headers(), Default::default()] });
        let mut out = Vec::new();
        layout.write(&mut out, "t", 2, &records.get(0).unwrap(), None);
        out.escape_ascii().to_string()
    }

    #[test]
    fn a_terminal_gets_escapes_and_a_pipe_the_bytes() {
        let layout = Layout::parse(r"%k|%K|%s|%S|%h|100%%\x41\012").unwrap();
        assert_eq!(printed(&layout, None, Some(b"\x1b[2J\xff")), r"|-1|\x1b[2J\xff|5|a=\x07,b=NULL|100%A\n");
        let layout = Layout { escapes: true, ..layout };
        assert_eq!(printed(&layout, None, Some(b"\x1b[2J\xff")), r"|-1|\\u{1b}[2J\\xff|5|a=\\u{7},b=NULL|100%A\n");
    }

    #[test]
    fn what_is_no_token_is_refused() {
        for text in ["", "%", "%q", "%é", r"\", r"\q", r"\x", r"\xé"] {
            assert!(Layout::parse(text).is_err(), "{text}");
        }
    }
}
