//! Keys and values to and from JSON, without a broker.

use std::sync::LazyLock;

use oms_protocol::batch::{Headers, Record};

use crate::format::avro::Plan;
use crate::format::document::Document;
use crate::format::print::Printer;
use crate::format::schema::Schema;
use crate::format::{
    BodyWriter, Decoder, Dialect, Format, Language, Message, PartFormat, RecordFormat, Schemas, Undecoded,
};

fn with_message<T>(schemas: &Schemas, value: &[u8], look: impl FnOnce(&Message<'_>) -> T) -> Result<T, String> {
    let format = match schemas.only().map(|only| only.definition.language) {
        Some(Language::Avro) => Format::Avro,
        Some(Language::Protobuf) => Format::Protobuf,
        _ => Format::Json,
    };
    let format = RecordFormat { value: PartFormat { schemas: schemas.clone(), ..format.into() }, ..format.into() };
    let record = Record { offset: 0, timestamp_ms: 0, key: None, value: Some(value), headers: Headers::NONE };
    match Decoder::new(&format, 0).decode("", 0, record) {
        Ok(message) => Ok(look(&message)),
        Err(Undecoded::Invalid(flaw)) => Err(flaw.to_string()),
        Err(Undecoded::NotYet(_)) => unreachable!("no registry is involved"),
    }
}

/// `value` in the only schema of `schemas`, or without one in JSON, as `consume` prints it.
pub fn read(schemas: &Schemas, value: &[u8]) -> Result<String, String> {
    with_message(schemas, value, |message| message.to_json().expect("it has a body"))
}

/// Like [`read`] with a reader's schema, which is used even where the writer's data would be seen as it was written.
pub fn read_strictly(schemas: &Schemas, datum: &[u8]) -> Result<String, String> {
    let Some(Schema::Avro(compiled)) = schemas.only().map(|only| &*only.schema) else {
        return Err("it is not Avro".into());
    };
    let plan = Plan::new(&compiled.writer, schemas.reader_schema().expect("there is a reader's schema"));
    let mut json = Vec::new();
    Printer::new(&mut json).document(Document::Avro(plan.check(datum).map_err(|flaw| flaw.to_string())?, compiled));
    Ok(String::from_utf8_lossy(&json).into())
}

/// The reverse of [`read`], as `produce --input` does it.
pub fn write(schemas: &Schemas, json: &str, is_standard: bool) -> Result<Vec<u8>, String> {
    let only = schemas.only().expect("there is a schema to write in");
    let mut writer = BodyWriter::for_only(only)?;
    writer.dialect = if is_standard { Dialect::Standard } else { Dialect::Plain };
    writer.write(json.as_bytes())
}

/// Any bytes are JSON to us if they are to `serde_json`, and each field is the same.
pub fn fuzz_json(input: &[u8]) {
    let is_json = str::from_utf8(input).is_ok_and(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok());
    match read(&Schemas::new(), input) {
        Ok(_) => assert!(is_json),
        Err(flaw) => assert!(!is_json || flaw.contains("nested"), "{flaw}"),
    }
    if let Ok(tree) = serde_json::from_slice(input) {
        with_message(&Schemas::new(), input, |message| compare_fields(message, "", &tree)).expect("it is JSON");
    }
}

fn compare_fields(message: &Message<'_>, path: &str, tree: &serde_json::Value) {
    use serde_json::Value;

    use crate::Field;
    let inner = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
    match (tree, message.field(path)) {
        // A name with a dot may stand for two paths.
        (Value::Object(entries), _) if entries.keys().any(|name| name.is_empty() || name.contains('.')) => {}
        (Value::Object(entries), _) => {
            entries.iter().for_each(|(name, child)| compare_fields(message, &inner(name), child))
        }
        (Value::Array(items), _) => {
            items
                .iter()
                .enumerate()
                .for_each(|(index, item)| compare_fields(message, &inner(&index.to_string()), item));
        }
        _ if path.is_empty() => {}
        (Value::Null, Some(Field::Null)) => {}
        (Value::Bool(truth), Some(Field::Bool(own))) => assert_eq!(*truth, own),
        (Value::String(text), Some(Field::Text(own))) => assert_eq!(text, own),
        (Value::Number(number), Some(Field::Integer(own))) => assert_eq!(number.as_f64(), Some(own as f64)),
        (Value::Number(number), Some(Field::Float(own))) => assert_eq!(number.as_f64(), Some(own)),
        (Value::Number(number), Some(Field::Text(own))) => assert_eq!(number.as_f64(), own.parse().ok()),
        (tree, field) => panic!("{path} is {tree}, and reads as {field:?}"),
    }
}

/// A schema with every kind of type.
pub const AVRO: &str = r#"{"type": "record", "name": "All", "fields": [
    {"name": "a", "type": ["null", "boolean", "int", "float", "string", "All", {"type": "array", "items": "All"}]},
    {"name": "b", "type": {"type": "map", "values": ["null", "long", "double", {"type": "fixed", "name": "F", "size": 2}]}},
    {"name": "c", "type": {"type": "enum", "name": "E", "symbols": ["X", "Y"]}},
    {"name": "d", "type": {"type": "array", "items": "null"}},
    {"name": "e", "type": ["null", {"type": "bytes", "logicalType": "decimal", "precision": 600, "scale": 2}]},
    {"name": "f", "type": ["null", {"type": "bytes", "logicalType": "big-decimal"}]}
]}"#;

/// The same, of Protobuf.
pub const PROTOBUF: &str = "syntax = 'proto2'; enum E { X = 0; Y = 1; } message All {
    optional All a = 1; repeated sint32 b = 2 [packed = true]; map<int64, All> c = 3; repeated string d = 4;
    oneof choice { E e = 5; bytes f = 6; float g = 7; } optional fixed64 h = 8; optional bool i = 9;
    repeated group J = 10 { optional double k = 1; optional uint64 l = 2; }
}";

/// Any bytes are a datum or an error. What is printed is JSON, and so is what a later schema makes of it.
pub fn fuzz_avro(input: &[u8]) {
    static SCHEMAS: LazyLock<[Schemas; 2]> = LazyLock::new(|| {
        let later = AVRO
            .replace(r#""int", "#, "")
            .replace(r#", "Y""#, "")
            .replace(r#""name": "d","#, r#""default": [null], "name": "z","#);
        let written = Schemas::new().avro(AVRO).expect("it is valid");
        [written.clone(), written.reader(&later).expect("it is valid")]
    });
    SCHEMAS.iter().for_each(|schemas| _ = read_and_probe(schemas, input));
    if let Ok(text) = str::from_utf8(input)
        && let Ok(datum) = write(&SCHEMAS[0], text, false)
    {
        read(&SCHEMAS[0], &datum).expect("what is written can be read");
    }
}

/// Any bytes are a message or an error. What is printed can be written, and then reads the same.
pub fn fuzz_protobuf(input: &[u8]) {
    static SCHEMAS: LazyLock<Schemas> = LazyLock::new(|| Schemas::new().protobuf(PROTOBUF, None).expect("it is valid"));
    // A string that is not UTF-8 is printed as bytes, which no string takes.
    if let Some(printed) =
        read_and_probe(&SCHEMAS, input).filter(|printed| !printed.contains("\"hex\"") && printed.len() < 2_000)
    {
        let written = write(&SCHEMAS, &printed, false).expect("what is printed can be written");
        assert_eq!(read(&SCHEMAS, &written), Ok(printed));
    }
}

fn read_and_probe(schemas: &Schemas, input: &[u8]) -> Option<String> {
    let probe = |message: &Message<'_>| {
        for path in ["a.a", "a.0.c", "b.0", "b.", "c.1.h", "d.1", "e", "f", "j.0.l", "z.0"] {
            message.field(path);
        }
        message.to_json().expect("it has a body")
    };
    let printed = with_message(schemas, input, probe).ok()?;
    serde_json::from_str::<serde::de::IgnoredAny>(&printed).expect("what is printed is JSON");
    Some(printed)
}
