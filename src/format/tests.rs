use std::collections::BTreeMap;
use std::sync::Arc;

use oms_protocol::batch::{HeaderBuffer, Headers, Record};
use oms_protocol::message::{Body, Header, Metadata, SCHEMA_V1};
use oms_protocol::wire::Encode;
use proptest::prelude::*;

use super::jsonl::{LineWriter, Naming};
use super::registry::{Found, Lookup, SchemaId, VALUE_HEADER};
use super::*;
use crate::internals::formats::{self, fuzz_avro, fuzz_json, fuzz_protobuf, write};
use crate::sim::allocator;

const HEADER: Header = Header { version: 2, kind: 1, priority: 5, flags: 0, seconds: 0 };
const ORDER: &str = r#"{"type": "record", "name": "Order", "fields": [
    {"name": "total", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
    {"name": "content", "type": ["null", "string"], "default": null},
    {"name": "metadata", "type": ["null", {"type": "map", "values": "string"}], "default": null},
    {"name": "items", "type": {"type": "array", "items": "float"}, "default": []}
]}"#;

fn record(value: &[u8]) -> Record<'_> {
    Record { offset: 0, timestamp_ms: 0, key: None, value: Some(value), headers: Headers::NONE }
}

fn of_values(format: Format, schemas: Schemas) -> RecordFormat {
    RecordFormat { value: PartFormat { schemas, ..format.into() }, ..format.into() }
}

fn order(json: &str) -> Vec<u8> {
    write(&Schemas::new().avro(ORDER).unwrap(), json, false).unwrap()
}

#[test]
fn version_1_is_resolved_to_a_later_schema_that_can_read_it() {
    let later = SCHEMA_V1.replace(r#""int"}"#, r#""double"}, {"name": "region", "type": "string", "default": "eu"}"#);
    let body = Body { id: "a", timestamp_ms: 1, priority: 7, content: &b""[..], metadata: Metadata::EMPTY };
    let value = (Header { version: 1, ..HEADER }, body).encode_to_vec();
    let mut decoder = Decoder::new(&of_values(Format::Oms, Schemas::new().register(2, &later).unwrap()), 0);
    let message = decoder.decode("", 0, record(&value)).unwrap();
    assert_eq!(message.field("region"), Some(Field::Text("eu")));
    assert!(message.to_json().unwrap().contains(r#""priority":7.0"#));
    assert!(!Schemas::new().register(2, ORDER).unwrap().is_resolved(1));
}

#[test]
fn rewriting_one_field_keeps_the_rest() {
    let mut decoder = Decoder::new(&of_values(Format::Oms, Schemas::new().register(2, ORDER).unwrap()), 0);
    for (before, after) in [
        (r#""metadata": {"b": "2", "a": "1"}"#, r#""metadata": {"a": "1", "b": "3"}"#),
        (r#""metadata": null"#, r#""metadata": {"b": "3"}"#),
    ] {
        let value = (HEADER, &order(&format!(r#"{{"total": 3, {before}, "items": [1]}}"#))[..]).encode_to_vec();
        let mut message = decoder.decode("", 0, record(&value)).unwrap();
        message.set_metadata("b", "3");
        message.set_content("new");
        let expected = order(&format!(r#"{{"total": 3, "content": "new", {after}, "items": [1]}}"#));
        assert_eq!(message.output().unwrap().encode_to_vec(), (HEADER, &expected[..]).encode_to_vec());
        assert_eq!((message.metadata("b"), message.refused_edit()), (Some("3"), None));
        message.set_content(b"\xff");
        assert!(message.refused_edit().is_some());
    }
}

#[test]
fn json_fields_keep_every_digit_and_follow_a_change() {
    let value =
        br#" {"a\u0062": "x\n\ud83d\ude00", "id": 31000000000000000001, "far": 1E400, "d": 1, "d": {"e.f": [0, 2.5]}}"#;
    let mut decoder = Decoder::new(&Format::Json.into(), 0);
    let mut message = decoder.decode("", 0, record(value)).unwrap();
    let fields = ["ab", "id", "far", "d", "d.e.f", "gone"].map(|path| message.field(path));
    let text = |text| Some(Field::Text(text));
    assert_eq!(
        fields,
        [text("x\n😀"), text("31000000000000000001"), text("1E400"), Some(Field::Nested), Some(Field::Nested), None]
    );
    message.set_content(r#"{"ab": "\t"}"#);
    assert_eq!((message.field("ab"), message.field("id")), (text("\t"), None));
}

fn registry(schemas: &[Schemas]) -> RecordFormat {
    let found = |schemas: &Schemas| Lookup::Found(Found { schema: schemas.only().unwrap().schema.clone(), bytes: 1 });
    let mut answers = BTreeMap::from_iter((1..).map(SchemaId::Number).zip(schemas.iter().map(found)));
    answers.insert(SchemaId::Number(404), Lookup::Refused("the registry does not know it".into()));
    let mut format = RecordFormat::from(Format::Registry);
    format.value.registry = Some(Arc::new(answers));
    format
}

#[test]
fn a_registry_record_is_ready_not_yet_or_invalid() {
    let messages = "syntax = 'proto3'; message A { int32 n = 1; } message B { message C { int32 m = 1; } }";
    let format = registry(&[Schemas::new().avro("\"int\"").unwrap(), Schemas::new().protobuf(messages, None).unwrap()]);
    let mut decoder = Decoder::new(&format, 0);
    for (header, value, expected) in [
        (None, "000000000154", "42"),
        (Some("0000000001"), "54", "42"),
        (None, "0000000002000807", r#"{"n":7}"#),
        (None, "00000000020402000807", r#"{"m":7}"#),
        (Some("0000000002040200"), "", r#"{"m":0}"#),
        (None, "00000000020204", "the value names a message that schema 2 does not have"),
        (None, "0000000194", "the value names schema 404, but the registry does not know it"),
        (None, "7b7d", "the value has no schema id, before it or in a header; it looks like JSON"),
        (None, "0000000003", "not yet 3"),
    ] {
        let mut headers = HeaderBuffer::default();
        header.iter().for_each(|frame| headers.push(VALUE_HEADER.as_bytes(), Some(&hex::decode(frame).unwrap())));
        let value = hex::decode(value).unwrap();
        let answer = match decoder.decode("", 0, Record { headers: headers.headers(), ..record(&value) }) {
            Ok(message) => message.to_json().unwrap(),
            Err(Undecoded::NotYet(awaited)) => format!("not yet {}", awaited.id),
            Err(Undecoded::Invalid(flaw)) => flaw.to_string(),
        };
        assert_eq!(answer, expected);
    }
}

#[test]
fn reading_fields_and_printing_allocate_nothing_once_warm() {
    let messages =
        Schemas::new().protobuf("syntax = 'proto3'; message A { uint64 total = 1; repeated float items = 2; }", None);
    let messages = messages.unwrap();
    let datum = order(r#"{"total": "12.5", "items": [0.1, 0.2]}"#);
    let encoded = write(&messages, r#"{"total": 18446744073709551615, "items": [0.1, 0.2]}"#, false).unwrap();
    for (format, value) in [
        (Format::Json.into(), br#"{"total": "\u0031", "items": [0.1, 0.2]}"#.to_vec()),
        (of_values(Format::Oms, Schemas::new().register(2, ORDER).unwrap()), (HEADER, &datum[..]).encode_to_vec()),
        (of_values(Format::Protobuf, messages), encoded),
        (registry(&[Schemas::new().avro(ORDER).unwrap()]), [&[0, 0, 0, 0, 1], &datum[..]].concat()),
    ] {
        let mut decoder = Decoder::new(&format, 0);
        let mut lines = LineWriter::new(&format, Naming::Named, 0);
        let mut line = Vec::new();
        let mut read = || {
            let message = decoder.decode("", 0, record(&value)).unwrap();
            assert!(matches!(message.field("total"), Some(Field::Text(_))));
            assert_eq!(message.field("items.1"), Some(Field::Float(0.2)));
            line.clear();
            assert!(lines.write(Some(&mut line), "", 0, &record(&value)).unwrap());
        };
        read();
        assert_eq!(allocator::count(read).1, 0, "{format:?}");
    }
}

#[test]
fn json_is_nested_as_deep_as_jackson_allows_and_may_be_as_wide_as_it_likes() {
    let nested = |depth| format!("{}0{}", r#"[{"a":"#.repeat(depth), "}]".repeat(depth));
    assert!(json::check(nested(500).as_bytes()).is_ok());
    assert!(json::check(nested(501).as_bytes()).is_err());
    let wide = Vec::from_iter((0..300).map(|number| format!(r#""n{number}": {number}"#)));
    fuzz_json(format!("{{{}}}", wide.join(",")).as_bytes());
}

fn damaged(sound: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let changes = proptest::collection::vec((0..sound.len(), prop_oneof![0..12u8, any::<u8>()]), 0..4);
    changes.prop_map(move |changes| {
        let mut bytes = sound.clone();
        changes.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        bytes
    })
}

fn sound_avro() -> Vec<u8> {
    let inner = r#"{"a": 5, "b": {}, "c": "Y", "d": [], "e": null, "f": "1.50"}"#;
    let json = format!(
        r#"{{"a": [{inner}], "b": {{"0": 1.5, "": {{"hex": "00ff"}}}}, "c": "X", "d": [null, null], "e": "-3", "f": null}}"#
    );
    write(&Schemas::new().avro(formats::AVRO).unwrap(), &json, false).unwrap()
}

fn sound_protobuf() -> Vec<u8> {
    let json =
        r#"{"a": {"e": "Y"}, "b": [1, -2], "c": {"1": {"h": 3}}, "d": ["x", "y"], "g": 0.5, "j": [{"k": 1, "l": 2}]}"#;
    write(&Schemas::new().protobuf(formats::PROTOBUF, None).unwrap(), json, false).unwrap()
}

proptest! {
    #[test]
    fn the_fuzz_targets_hold_for_damaged_values(
        json in damaged(br#"{"a\"": [1, -0.5e+3, {"b": "\u00e9 long enough\\"}, true, null, []], "c": {}}"#.to_vec()),
        scraps in r#"([\[\]{}:, ]|"[a\\u\n]?"|-?[01]\.?5?e?1?|true|null){0,9}"#,
        avro in damaged(sound_avro()),
        protobuf in damaged(sound_protobuf()),
    ) {
        fuzz_json(&json);
        fuzz_json(scraps.as_bytes());
        fuzz_avro(&avro);
        fuzz_protobuf(&protobuf);
    }
}
