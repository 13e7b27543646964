use protox::prost_reflect::prost::Message as _;
use protox::prost_reflect::{DynamicMessage, MessageDescriptor};

use super::Schema;
use crate::format::Schemas;
use crate::internals::formats::{read, write};

const ORDER: &str = "syntax = 'proto3'; package shop;
    import 'google/protobuf/timestamp.proto'; import 'google/type/money.proto'; import 'confluent/meta.proto';
    message Order {
      map<string, int32> counts = 1;
      message Line { string sku = 1; sint64 amount = 2; }
      string order_id = 2 [(confluent.field_meta) = {tags: ['PII']}];
      repeated Line lines = 3; repeated int32 codes = 4; optional uint64 big = 5; bytes blob = 6;
      oneof payment { string iban = 7; Line voucher = 8; }
      google.protobuf.Timestamp at = 9; google.type.Money price = 10; State state = 11; float ratio = 12;
    }
    enum State { NEW = 0; PAID = 1; }";

fn orders() -> Schemas {
    Schemas::new().protobuf(ORDER, None).unwrap()
}

fn descriptor() -> MessageDescriptor {
    let schema = Schema::parse(ORDER, []).unwrap();
    schema.messages[schema.outermost[0]].descriptor.clone()
}

#[test]
fn messages_are_what_prost_makes_of_the_same_values() {
    let json = r#"{"counts":{"a":-1},"order_id":"o","lines":[{"sku":"s","amount":-3}],"codes":[1,-2],"big":18446744073709551615,"blob_hex":"00ff","iban":"","at":{"seconds":5,"nanos":0},"price":{"currency_code":"EUR","units":2,"nanos":0},"state":"PAID","ratio":0.1}"#;
    let text = r#"counts {key: "a" value: -1} order_id: "o" lines {sku: "s" amount: -3} codes: [1, -2]
        big: 18446744073709551615 blob: "\x00\xff" iban: "" at {seconds: 5} price {currency_code: "EUR" units: 2} state: PAID ratio: 0.1"#;
    let bytes = DynamicMessage::parse_text_format(descriptor(), text).unwrap().encode_to_vec();
    assert_eq!(read(&orders(), &bytes).as_deref(), Ok(json));
    assert_eq!(write(&orders(), json, false), Ok(bytes));

    let standard = r#"{"orderId": "o", "big": "7", "blob": "AP8=", "at": "1970-01-01T00:00:05Z", "state": 1}"#;
    let text = r#"order_id: "o" big: 7 blob: "\x00\xff" at {seconds: 5} state: PAID"#;
    let bytes = DynamicMessage::parse_text_format(descriptor(), text).unwrap().encode_to_vec();
    assert_eq!(write(&orders(), standard, true), Ok(bytes));
}

#[test]
fn messages_that_were_joined_read_as_their_merger() {
    let parts = [
        r#"{"order_id":"a","iban":"x","price":{"units":1},"codes":[1]}"#,
        r#"{"order_id":"b","voucher":{},"price":{"nanos":2},"codes":[2]}"#,
    ];
    let joined = parts.map(|json| write(&orders(), json, false).unwrap()).concat();
    let merged = r#"{"order_id":"b","voucher":{},"price":{"units":1,"nanos":2},"codes":[1,2]}"#;
    assert_eq!(read(&orders(), &joined), read(&orders(), &write(&orders(), merged, false).unwrap()));
}

#[test]
fn a_value_that_does_not_fit_says_where() {
    for (json, complaint) in [
        (r#"{"lines": [{"skew": 1}]}"#, "in `lines`: in `0`: unknown field `skew`"),
        (r#"{"codes": [2147483648]}"#, "does not fit the type int32"),
        (r#"{"iban": "a", "voucher": {}}"#, "of one oneof"),
        (r#"{"at": "2016-12-31T23:59:60Z"}"#, "a timestamp is"),
        (r#"{"at": "2026-01-01T00:00:00.0000000001Z"}"#, "a timestamp is"),
        (r#"{"state": "OLD"}"#, "not one of NEW, PAID"),
        (r#"{"ratio": 0.123456789}"#, "would change as a float"),
    ] {
        let flaw = write(&orders(), json, false).unwrap_err();
        assert!(flaw.contains(complaint), "{json}: {flaw}");
    }
}

#[test]
fn indexes_count_the_messages_that_the_registered_text_spells_out() {
    let as_java_registers_it = ORDER.replace(
        "map<string, int32> counts = 1;",
        "repeated CountsEntry counts = 1; message CountsEntry { option map_entry = true; string key = 1; int32 value = 2; }",
    );
    let with_a_likeness = ORDER.replace("bytes blob", "bytes sitemap_entry");
    for (text, indexes) in [(ORDER, [0, 0]), (&with_a_likeness, [0, 0]), (&as_java_registers_it, [0, 1])] {
        let schema = Schema::parse(text, []).unwrap();
        let (line, found) = schema.message_named(Some("Order.Line")).unwrap();
        assert_eq!((schema.message_at(indexes), &found[..]), (Some(line), &indexes[..]));
        let schemas = Schemas::new().protobuf(text, None).unwrap();
        let bytes = write(&schemas, r#"{"counts": {"a": 1}}"#, false).unwrap();
        assert!(read(&schemas, &bytes).unwrap().starts_with(r#"{"counts":{"a":1},"#));
    }
}

#[test]
fn every_built_in_import_compiles_and_a_slip_has_its_line() {
    let google = "calendar_period color date datetime dayofweek decimal expr fraction interval latlng money month \
                  phone_number postal_address quaternion timeofday";
    let files = google.split(' ').map(|name| format!("google/type/{name}"));
    let files = files.chain(["meta", "type/decimal", "type/variant"].map(|name| format!("confluent/{name}")));
    let imports: String = files.map(|file| format!("import '{file}.proto';")).collect();
    Schema::parse(&format!("syntax = 'proto3'; {imports} message M {{ google.type.Month m = 1; }}"), []).unwrap();
    assert!(Schema::parse("syntax = 'proto3';\nmessage M { int32 = 1; }", []).unwrap_err().contains(":2:"));
    assert!(Schema::parse("import 'gone.proto';", []).unwrap_err().contains("gone.proto"));
}

#[test]
fn a_file_that_only_passes_another_on_has_its_messages() {
    let schema = Schema::parse("syntax = 'proto3'; import public 'order.proto';", [("order.proto", ORDER)]).unwrap();
    assert_eq!(schema.messages[schema.message_at([0]).unwrap()].descriptor.full_name(), "shop.Order");
}

#[test]
fn a_schema_that_is_nested_too_deep_is_refused() {
    let nested = |levels| format!("{}{}", "message A { /* } */ // }\n".repeat(levels), "}".repeat(levels));
    assert!(Schema::parse(&nested(20), []).is_ok());
    let refusal = Schema::parse(&nested(100_000), []).err().unwrap();
    assert!(refusal.contains("over 64 levels"), "{refusal}");
}
