//! What cannot be seen from outside: allocations, serde, and the edges of numbers and dates.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use oms_protocol::wire::Reader;

use super::output::Output;
use super::{Encodings, PartEncoding, Renderer, Template};
use crate::format::{BodyWriter, Schemas};
use crate::sim::allocator;
use crate::time::Time;
use crate::workload::Keys;

const DUE: Time = Time::from_nanos(1_772_366_400_123_456_789);
const ORDER: &str = r#"{"version": 1, "key": "{{field id}}", "headers": {"trace": "{{hex 1..300}}", "at": "{{time}}"},
    "value": {"id": "{{uuid}}", "lines": {"$repeat": "0..9", "item": "{{zipf 1..99}} {{choice a, b}}"}}}"#;
const AVRO: &str = r#"{"type": "record", "name": "R", "fields": [
    {"name": "id", "type": "int"}, {"name": "tags", "type": {"type": "array", "items": ["null", "string"]}}]}"#;

fn in_schema(text: &str, schemas: Schemas) -> Template {
    let schema = BodyWriter::for_only(schemas.only().unwrap()).unwrap().schema().unwrap();
    Template::new("it", text, Encodings { value: PartEncoding::Schema(schema), ..Encodings::default() }).unwrap()
}

fn one_of_each_encoding() -> [Template; 3] {
    let protobuf = "syntax = 'proto3'; message A {} message B { repeated string tags = 1; double price = 2; }";
    [
        Template::new("it", ORDER, Encodings::default()).unwrap(),
        in_schema(Template::EMPTY, Schemas::new().avro(AVRO).unwrap()),
        in_schema(Template::EMPTY, Schemas::new().protobuf(protobuf, Some("B")).unwrap()),
    ]
}

fn written(write: impl FnOnce(&mut Output<'_>)) -> Vec<u8> {
    let mut buffer = [0; 128];
    let mut out = Output::new(&mut buffer);
    write(&mut out);
    out.finish().unwrap().to_vec()
}

#[test]
fn no_record_allocates_not_even_the_first() {
    for template in one_of_each_encoding() {
        let mut renderer = Renderer::new(Arc::new(template), Keys::new(10, Some(1.0)));
        let (bytes, allocations) =
            allocator::count(|| (0..1_000).map(|seed| renderer.record(seed, seed, DUE).payload_len()).sum::<usize>());
        assert!(bytes > 10_000);
        assert_eq!(allocations, 0);
    }
}

#[test]
fn a_template_that_went_through_serde_makes_the_same_records() {
    for template in one_of_each_encoding() {
        let copy = serde_json::from_str(&serde_json::to_string(&template).unwrap()).unwrap();
        let [mut ours, mut theirs] = [template, copy].map(|template| Renderer::new(Arc::new(template), Keys::None));
        for seed in 0..50 {
            let [ours, theirs] = [ours.record(seed, seed, DUE), theirs.record(seed, seed, DUE)];
            assert_eq!((ours.key, ours.value, ours.headers), (theirs.key, theirs.value, theirs.headers));
        }
    }
}

#[test]
fn a_counter_of_32_bits_goes_on_from_zero() {
    let template = in_schema(r#"{"version": 1, "value": "{{counter}}"}"#, Schemas::new().avro("\"int\"").unwrap());
    let mut renderer = Renderer::new(Arc::new(template), Keys::None);
    assert_eq!(renderer.record(0, (1 << 31) - 1, DUE).value.unwrap(), [0xfe, 0xff, 0xff, 0xff, 0x0f]);
    assert_eq!(renderer.record(0, (1 << 31) + 1, DUE).value.unwrap(), [2]);
}

#[test]
fn seconds_in_32_bits_stop_where_the_type_ends() {
    let seconds = |offset| {
        let text = serde_json::json!({"version": 1, "value": format!("{{{{time seconds {offset}}}}}")}).to_string();
        let template = in_schema(&text, Schemas::new().avro("\"int\"").unwrap());
        let mut renderer = Renderer::new(Arc::new(template), Keys::None);
        Reader::new(renderer.record(0, 0, DUE).value.unwrap()).varint().unwrap()
    };
    assert_eq!([seconds("0s"), seconds("20y")], [1_772_366_400, i32::MAX]);
}

#[test]
fn numbers_are_written_as_the_standard_library_and_num_bigint_write_them() {
    let mut random = fastrand::Rng::with_seed(1);
    let powers = (0..19).flat_map(|power| [10i64.pow(power) - 1, 10i64.pow(power)]);
    let any = Vec::from_iter((0..20_000).map(|_| random.i64(..) >> random.u32(..64)));
    for number in powers.chain([i64::MIN, i64::MAX, -128, -129, 127, 128]).chain(any) {
        let sign = if number < 0 { "-" } else { "" };
        let size = number.unsigned_abs();
        let width = random.usize(1..=20);
        assert_eq!(written(|out| out.decimal(number, 0, width)), format!("{sign}{size:0width$}").as_bytes());
        let places = random.usize(1..=18);
        let digits = format!("{size:00$}", places + 1);
        let (whole, fraction) = digits.split_at(digits.len() - places);
        assert_eq!(
            written(|out| out.decimal(number, places as u32, 1)),
            format!("{sign}{whole}.{fraction}").as_bytes()
        );
        let bytes = num_bigint::BigInt::from(number).to_signed_bytes_be();
        assert_eq!(written(|out| out.twos_complement(number.into(), None)), bytes);
    }
}

#[test]
fn every_day_of_two_centuries_is_written_as_humantime_writes_it() {
    let mut random = fastrand::Rng::with_seed(1);
    for day in 0..73_100 {
        let millis = day * 86_400_000 + random.u64(..86_400_000);
        let expected = humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(millis)).to_string();
        assert_eq!(written(|out| out.date_and_time(millis)), expected.as_bytes());
    }
}
