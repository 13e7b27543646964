use apache_avro::reader::datum::GenericDatumReader;
use oms_protocol::wire::Malformed;
use proptest::prelude::*;

use crate::format::Schemas;
use crate::format::given::push_zigzag;
use crate::internals::formats::{read, write};

const ORDER: &str = r#"{"type": "record", "name": "Order", "namespace": "shop", "fields": [
    {"name": "total", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
    {"name": "state", "type": {"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]}, "default": "NEW"},
    {"name": "gaps", "type": {"type": "array", "items": "null"}, "default": []},
    {"name": "content", "type": "bytes", "default": ""},
    {"name": "metadata", "type": {"type": "map", "values": "string"}, "default": {}},
    {"name": "parent", "type": ["null", "Order"], "default": null}
]}"#;

fn schemas(text: &str) -> Schemas {
    Schemas::new().avro(&text.replace('\'', "\"")).unwrap()
}

/// `json`, written in one schema and read in another. Both may have single quotes.
fn resolve(writer: &str, reader: &str, json: &str) -> Result<String, String> {
    let datum = write(&schemas(writer), &json.replace('\'', "\""), false)?;
    let resolving = schemas(writer).reader(&reader.replace('\'', "\"")).unwrap();
    read(&resolving, &datum).map(|json| json.replace('"', "'"))
}

fn round_trip(schema: &str, json: &str) -> Result<String, String> {
    resolve(schema, schema, json)
}

fn record(name: &str, fields: &str) -> String {
    format!("{{'type': 'record', 'name': '{name}', 'fields': [{fields}]}}")
}

#[test]
fn a_body_is_written_with_defaults_and_read_back_in_plain_types() {
    let read =
        round_trip(ORDER, "{'total': '-12.5', 'content_hex': '00ff', 'parent': {'total': 1.28, 'state': 'PAID'}}");
    let parent = "{'total':'1.28','state':'PAID','gaps':[],'content':'','metadata':{},'parent':null}";
    let expected =
        format!("{{'total':'-12.50','state':'NEW','gaps':[],'content_hex':'00ff','metadata':{{}},'parent':{parent}}}");
    assert_eq!(read, Ok(expected));
}

#[test]
fn a_body_that_does_not_fit_says_where() {
    for (json, complaint) in [
        ("{'total': 1, 'stat': 'NEW'}", "unknown field `stat`"),
        ("{'total': 1, 'parent': {'total': 1, 'state': 'OLD'}}", "in `parent`: in `state`: 'OLD' is not one of"),
        ("{'total': '1.234'}", "at most 2 places"),
        ("{'total': '1.5', 'parent': {'Order': {'total': 1}}}", "may be a number or its bytes"),
        ("{'total': 10000000}", "of 9 digits"),
        ("{'total': 1, 'total': 2}", "given twice"),
        ("{'total': 1, 'gaps': [null, 0]}", "in `gaps`: in `1`: expected null"),
        ("{}", "total"),
    ] {
        let flaw = round_trip(ORDER, json).unwrap_err();
        assert!(flaw.contains(complaint), "{json}: {flaw}");
    }
}

#[test]
fn no_value_changes_on_its_way_in() {
    let wide = "{'type': 'bytes', 'logicalType': 'decimal', 'precision': 60, 'scale': 3}";
    let uuid = "{'type': 'fixed', 'name': 'U', 'size': 16, 'logicalType': 'uuid'}";
    for (schema, json) in [
        ("['int', 'long']", "4294967296"),
        ("['double', 'long']", "9007199254740993"),
        ("['float', 'double']", "0.123456789"),
        ("'float'", "0.1"),
        ("['null', 'double']", "'-Infinity'"),
        ("['bytes', 'string']", "'é'"),
        (&format!("[{wide}, 'string']"), "'1.5'"),
        (wide, "'-123456789012345678901234567890123456789012345.001'"),
        ("{'type': 'bytes', 'logicalType': 'big-decimal'}", "'0.0500'"),
        ("{'type': 'string', 'logicalType': 'uuid'}", "''"),
        (uuid, "'00112233-4455-6677-8899-aabbccddeeff'"),
    ] {
        assert_eq!(round_trip(schema, json).as_deref(), Ok(json), "{schema}");
    }
    for (schema, json) in [
        ("'int'", "4294967296"),
        ("'long'", "1.5"),
        ("'float'", "16777217"),
        ("'double'", "9007199254740993"),
        ("'double'", "1E400"),
        ("'string'", r"'\ud800'"),
        ("['null', 'boolean']", "0"),
    ] {
        assert!(round_trip(schema, json).is_err(), "{json} as {schema}");
    }
}

#[test]
fn a_union_takes_the_record_that_holds_the_whole_value() {
    let plain = record("Plain", "{'name': 'sku', 'type': 'string'}");
    let wrapped =
        record("Wrapped", "{'name': 'sku', 'type': 'string'}, {'name': 'gift', 'type': 'boolean', 'default': false}");
    for union in [format!("[{plain}, {wrapped}]"), format!("[{wrapped}, {plain}]")] {
        for json in ["{'sku':'a'}", "{'sku':'a','gift':true}"] {
            assert_eq!(round_trip(&union, json).as_deref(), Ok(json));
        }
        assert_eq!(round_trip(&union, "{'Wrapped': {'sku': 'a'}}").unwrap(), "{'sku':'a','gift':false}");
    }
}

#[test]
fn a_reader_sees_the_writers_data_by_names_aliases_and_defaults() {
    let events = |opened: &str, closed: &str| {
        let account = "{'name': 'account', 'type': 'int'}";
        format!(
            "[{}, {}]",
            record("Opened", &format!("{account}{opened}")),
            record("Closed", &format!("{account}{closed}"))
        )
    };
    let later_events = events(
        ", {'name': 'by', 'type': 'string', 'default': 'web'}",
        ", {'name': 'reason', 'type': 'string', 'default': 'none'}",
    );
    let amount = record("E", "{'name': 'amount', 'type': 'long'}");
    let total = record("E", "{'name': 'total', 'type': 'long', 'aliases': ['amount'], 'default': 0}");
    let renamed = total.replace("'name': 'E'", "'name': 'F', 'aliases': ['E']");
    let with_bytes = record("E", r"{'name': 'b', 'type': 'bytes', 'default': '\u00ff'}");
    let decimal = |scale| format!("{{'type': 'bytes', 'logicalType': 'decimal', 'precision': 9, 'scale': {scale}}}");
    for (writer, reader, json, expected) in [
        (&*events("", ""), &*later_events, "{'Closed': {'account': 7}}", "{'account':7,'reason':'none'}"),
        (&amount, &total, "{'amount': 1500}", "{'total':1500}"),
        (&amount, &renamed, "{'amount': 1500}", "{'total':1500}"),
        (&amount, &with_bytes, "{'amount': 1}", "{'b_hex':'ff'}"),
        (&amount, &record("Other", ""), "{'amount': 1}", "{'amount':1}"),
        ("{'type': 'long', 'logicalType': 'timestamp-millis'}", "'long'", "5", "5"),
        ("{'type': 'int', 'logicalType': 'date'}", "'long'", "5", "5"),
        ("{'type': 'string', 'logicalType': 'uuid'}", "'string'", "'x'", "'x'"),
        (&decimal(2), &decimal(4), "'1.25'", "'1.25'"),
    ] {
        assert_eq!(resolve(writer, reader, json).as_deref(), Ok(expected), "{writer} as {reader}");
    }
    assert!(resolve("['null', 'int']", "'long'", "null").unwrap_err().contains("null cannot be read as long"));
}

#[test]
fn schemas_that_registries_hold_are_taken_though_the_specification_forbids_them() {
    let odd = "{'type': 'record', 'name': 'E', 'namespace': 'shop-eu.1st', 'doc': null, 'fields': [
        {'name': 'a-b', 'type': 'string', 'default': null},
        {'name': 'é', 'type': {'type': 'enum', 'name': 'K', 'symbols': ['x.y'], 'default': 'gone'}},
        {'name': 'c', 'type': ['shop-eu.1st.K', 'null'], 'default': null}]}";
    assert_eq!(round_trip(odd, "{'a-b': 'x', 'é': 'x.y'}").unwrap(), "{'a-b':'x','é':'x.y','c':null}");
    assert!(round_trip(odd, "{'é': 'x.y'}").unwrap_err().contains("its default is not of its type"));
}

#[test]
fn hostile_lengths_and_depths_are_refused_before_anything_is_reserved() {
    let announcing = |before: &[u8], length: i64| {
        let mut datum = before.to_vec();
        push_zigzag(&mut datum, length);
        datum
    };
    let chain = |links: usize| [[2, 1, 0, 0, 0, 0, 2].repeat(links), vec![2, 1, 0, 0, 0, 0, 0]].concat();
    let orders = schemas(ORDER);
    let longest = read(&orders, &chain(498)).unwrap();
    assert_eq!(write(&orders, &longest, false), Ok(chain(498)));
    for (datum, complaint) in [
        (announcing(&[2, 1, 0], i64::MAX), "too large to decode"),
        (announcing(&[2, 1, 0, 0], 400 << 20), &*Malformed::Truncated.to_string()),
        (chain(100_000), "nested"),
    ] {
        let flaw = read(&orders, &datum).unwrap_err();
        assert!(flaw.contains(complaint), "{flaw}");
    }
}

proptest! {
    #[test]
    fn a_damaged_datum_is_read_if_apache_avro_reads_it_whole(at in 0..18usize, byte in 0..32u8) {
        let json = r#"{"total": 1, "metadata": {"a": "b"}, "parent": {"total": 1}}"#;
        let mut datum = write(&schemas(ORDER), json, false).unwrap();
        datum[at] = byte;
        let schema = apache_avro::Schema::parse_str(ORDER).unwrap();
        let mut rest = &datum[..];
        let is_read = GenericDatumReader::builder(&schema).build().unwrap().read_value(&mut rest).is_ok();
        prop_assert_eq!(read(&schemas(ORDER), &datum).is_ok(), is_read && rest.is_empty());
    }
}

#[test]
fn an_alias_may_be_another_fields_name() {
    let schema = record("R", "{'name': 'a', 'type': 'int', 'aliases': ['b']}, {'name': 'b', 'type': 'int'}");
    assert_eq!(round_trip(&schema, "{'a': 1, 'b': 2}").as_deref(), Ok("{'a':1,'b':2}"));
}
