use oms_protocol::message::{Body, Metadata};
use oms_protocol::wire::Encode;
use proptest::prelude::*;

use super::*;
use crate::format::Field;

const ORDER: &str = r#"{"type": "record", "name": "Order", "namespace": "shop", "fields": [
    {"name": "total", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
    {"name": "state", "type": {"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]}, "default": "NEW"},
    {"name": "gaps", "type": {"type": "array", "items": "null"}, "default": []},
    {"name": "content", "type": "bytes", "default": ""},
    {"name": "metadata", "type": {"type": "map", "values": "string"}, "default": {}},
    {"name": "parent", "type": ["null", "Order"], "default": null}
]}"#;

fn orders() -> Schemas {
    Schemas::new().register(2, ORDER).unwrap()
}

fn write(json: &str) -> Result<Vec<u8>, String> {
    orders().write(2, &serde_json::from_str(json).unwrap())
}

#[test]
fn a_body_is_written_with_defaults_and_read_back_in_plain_types() {
    let datum = write(r#"{"total": "-12.5", "content_hex": "00ff", "parent": {"total": 1.28, "state": "PAID"}}"#);
    let tree = orders().read(2, &datum.unwrap()).unwrap();
    let found = ["total", "state", "content", "parent.total", "parent.state", "parent.parent"]
        .map(|path| tree.find(path).unwrap().field());
    let text = Field::Text;
    assert_eq!(found, [text("-12.50"), text("NEW"), Field::Bytes(&[0, 255]), text("1.28"), text("PAID"), Field::Null]);
}

#[test]
fn a_body_that_does_not_fit_says_where() {
    for (json, complaint) in [
        (r#"{"total": 1, "stat": "NEW"}"#, "unknown field `stat`"),
        (r#"{"total": 1, "parent": {"total": 1, "state": "OLD"}}"#, "in `parent`: in `state`: 'OLD' is not one of"),
        (r#"{"total": "1.234"}"#, "at most 2 places"),
        ("{}", "total"),
    ] {
        let flaw = write(json).unwrap_err();
        assert!(flaw.contains(complaint), "{json}: {flaw}");
    }
}

#[test]
fn version_1_is_resolved_to_a_later_schema_that_can_read_it() {
    let later = SCHEMA_V1.replace(r#""int"}"#, r#""double"}, {"name": "region", "type": "string", "default": "eu"}"#);
    let body = Body { id: "a", timestamp_ms: 1, priority: 7, content: &b""[..], metadata: Metadata::EMPTY };
    let tree = Schemas::new().register(2, &later).unwrap().read(1, &body.encode_to_vec()).unwrap();
    assert_eq!(
        ["priority", "region"].map(|path| tree.find(path).unwrap().field()),
        [Field::Float(7.0), Field::Text("eu")]
    );
    assert!(!orders().is_resolved(1));
}

#[test]
fn rewriting_one_entry_keeps_the_rest() {
    let datum = write(r#"{"total": 3, "metadata": {"a": "1", "b": "2"}}"#).unwrap();
    let datum = orders().rewrite(2, &datum, "metadata", Some("b"), Tree::Text("3".into())).unwrap();
    let expected = write(r#"{"total": 3, "metadata": {"a": "1", "b": "3"}}"#).unwrap();
    assert_eq!(orders().read(2, &datum), orders().read(2, &expected));
    assert!(orders().rewrite(2, &datum, "id", None, Tree::Null).is_err());
}

#[test]
fn hostile_lengths_and_depths_are_refused_before_anything_is_reserved() {
    let announcing = |before: &[u8], length: i64| {
        let writer = GenericDatumWriter::builder(&Schema::Long).build().unwrap();
        [before, &writer.write_value_to_vec(length).unwrap()].concat()
    };
    let chain = |links: usize| [[2, 1, 0, 0, 0, 0, 2].repeat(links), vec![2, 1, 0, 0, 0, 0, 0]].concat();
    let resolving = orders().register(3, ORDER).unwrap();
    assert!(orders().read(2, &chain(8)).is_ok() && resolving.read(2, &chain(5)).is_ok());
    let heavy_end = [announcing(&[2, 1, 0, 0], 1 << 20), vec![0; (1 << 20) + 2]].concat();
    let heavy_chain = [[2, 1, 0, 0, 0, 0, 2].repeat(8), heavy_end].concat();
    assert!(orders().read(2, &heavy_chain).is_ok());
    for (schemas, datum, complaint) in [
        (orders(), announcing(&[2, 1, 0], i64::MAX), "too large to decode"),
        (orders(), announcing(&[2, 1, 0, 0], 400 << 20), &*oms_protocol::wire::Malformed::Truncated.to_string()),
        (orders(), chain(100_000), "nested"),
        (resolving, heavy_chain, "too large to decode"),
    ] {
        let flaw = schemas.read(2, &datum).unwrap_err();
        assert!(flaw.contains(complaint), "{flaw}");
    }
}

proptest! {
    #[test]
    fn the_guard_passes_a_damaged_datum_if_apache_avro_reads_it_whole(at in 0..18usize, byte in 0..32u8) {
        let mut datum = write(r#"{"total": 1, "metadata": {"a": "b"}, "parent": {"total": 1}}"#).unwrap();
        datum[at] = byte;
        let schema = Schema::parse_str(ORDER).unwrap();
        let mut rest = &datum[..];
        let is_read = GenericDatumReader::builder(&schema).build().unwrap().read_value(&mut rest).is_ok();
        prop_assert_eq!(orders().read(2, &datum).is_ok(), is_read && rest.is_empty());
    }
}
