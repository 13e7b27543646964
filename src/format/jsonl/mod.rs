//! Records as JSON Lines: what `consume` prints and `produce --input` reads. docs/formats.md describes the form.
//!
//! Bytes appear as text under their field's name if they are printable UTF-8, and otherwise in hexadecimal
//! under the name with `_hex`. Reading a printed line gives the same record back, byte for byte.

mod read;
mod split;
mod write;

pub(crate) use read::{Encoding, LineReader, Unread};
pub(crate) use split::{Piece, Splitter};
pub(crate) use write::{LineWriter, Naming};

#[cfg(test)]
mod tests {
    use oms_protocol::batch::{HeaderBuffer, Record};

    use super::*;
    use crate::format::{BodyWriter, Dialect, Format, Schemas};

    fn reader(format: Format) -> LineReader {
        let values = match format {
            Format::Oms => Encoding::Oms(Schemas::new(), Dialect::Plain),
            Format::Json => Encoding::Written(BodyWriter::json()),
            _ => Encoding::Raw(String::new()),
        };
        LineReader::new(Encoding::Raw(String::new()), values)
    }

    fn print(format: Format, record: &Record<'_>) -> String {
        let mut line = Vec::new();
        LineWriter::new(&format.into(), Naming::Named, 1 << 20).write(Some(&mut line), "t", 3, record).unwrap();
        String::from_utf8(line).unwrap()
    }

    #[test]
    fn every_vector_comes_back_byte_for_byte_with_a_binary_key_and_odd_headers() {
        let mut headers = HeaderBuffer::default();
        for (name, value) in [(&b"a"[..], Some(&b"1"[..])), (b"a", None), (b"\xff", Some(b"\x00")), (b"", Some(b""))] {
            headers.push(name, value);
        }
        let vectors = include_str!("../../../protocol/tests/wire/messages.jsonl").lines();
        let values = vectors.map(|line| {
            hex::decode(serde_json::from_str::<serde_json::Value>(line).unwrap()["hex"].as_str().unwrap()).ok()
        });
        for (value, format) in values
            .chain([None])
            .chain(["", "null", " 1", "{\"b\":\n1.0,\"a\":\"\u{9b}é\"}", "[1e2, {}]"].map(|text| Some(text.into())))
            .flat_map(|value| [Format::Oms, Format::Json, Format::Raw].map(|format| (value.clone(), format)))
        {
            let record = Record {
                offset: 0,
                timestamp_ms: 7,
                key: Some(b"\x00\xfe"),
                value: value.as_deref(),
                headers: headers.headers(),
            };
            let line = print(format, &record);
            let mut reader = reader(format);
            let (read, partition) = reader.read(line.as_bytes(), 99).unwrap();
            assert_eq!(
                (read.timestamp_ms, read.key, read.value, read.headers[0], partition),
                (7, record.key, record.value, record.headers, Some(3))
            );
        }
    }

    #[test]
    fn control_characters_never_reach_the_terminal() {
        let mut reader = reader(Format::Oms);
        let (read, _) = reader.read(br#"{"key":"\u001b[2J","body":{"id":"\u009b31m","priority":1}}"#, 0).unwrap();
        let line = print(
            Format::Oms,
            &Record { offset: 0, timestamp_ms: 0, key: read.key, value: read.value, headers: read.headers[0] },
        );
        assert!(line.contains(r#""key_hex":"1b5b324a""#) && line.contains(r#""id":"\u009b31m""#), "{line}");
    }

    #[test]
    fn a_line_that_could_mean_two_things_is_refused() {
        for (line, complaint) in [
            (r#"{"key":"a","key_hex":"61","value":null}"#, "both"),
            (r#"{"valeu":"a"}"#, "unknown field `valeu`"),
            (r#"{"key":"a"}"#, "neither"),
            (r#"{"key":7,"value":{}}"#, "`key_body` and `body` any JSON"),
            (r#"{"body":{"priority":11}}"#, "priority"),
            (r#"{"value_hex":"6"}"#, "value_hex"),
        ] {
            let flaw = reader(Format::Oms).read(line.as_bytes(), 0).unwrap_err();
            assert!(matches!(&flaw, Unread::Line(flaw) if flaw.contains(complaint)), "{line}: {flaw:?}");
        }
    }
}
