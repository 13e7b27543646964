use oms_protocol::batch::{HeaderBuffer, Record};
use proptest::prelude::*;

use super::rule::Test;
use super::{Changes, Decision, Identity, Rules, Scope};
use crate::error::Result;
use crate::format::{Decoder, Format, Message, PartFormat, RecordFormat, Schemas};
use crate::internals::formats::write;
use crate::pipeline::{ByRules, Processor, Verdict};

const ORDER: &str = r#"{"total": 12.5, "id": 18446744073709551615, "paid": true, "note": null, "day": "2026-03-01",
    "long": 31000000000000000001, "far": 1E400, "to": {"region": "eu", "zip": "007"}, "items": [{"sku": "a:b"}]}"#;

fn parse(format: Format, text: &str) -> Result<Rules> {
    let mut rules = Rules::default();
    rules.add("rules", text, &Scope { inputs: &["orders".into()], format: &format.into() }).map(|()| rules)
}

fn route(rules: &str) -> String {
    let mut decoder = Decoder::new(&Format::Json.into(), 0);
    let mut headers = HeaderBuffer::default();
    headers.push(b"tenant-id", Some(b"42"));
    let key = Some(&b"vip-7"[..]);
    let value = Some(ORDER.as_bytes());
    let record = Record { offset: 0, timestamp_ms: 0, key, value, headers: headers.headers() };
    match ByRules::from(parse(Format::Json, rules).unwrap()).process(&mut decoder.decode("orders", 0, record).unwrap())
    {
        Ok(Verdict::Send(topic)) => topic.to_owned(),
        Ok(verdict) => format!("{verdict:?}"),
        Err(failure) => failure.to_string(),
    }
}

#[test]
fn conditions_mean_what_the_manual_says() {
    let holding = "body.total>12; body.total<=12.5; body.to.region==eu; body.to.zip=7; key^=vip-; header.tenant-id>=42; \
        body.paid==true; not body.note; body.gone!=x; body.items.0.sku=='a:b'; body.day>=\"2026-02-28\"; body.to; \
        body.long==31000000000000000001; body.long<31000000000000000001.5; body.far>1; \
        body.id==18446744073709551615; key==x and key==y or body.paid; key==x||key&&body.paid";
    let failing = "body.total>12.5; body.to.zip=='7'; body.note; body.gone<1; body.gone>=1; body.to.region>3; \
        body.long==31000000000000000002; body.id==18446744073709551614; not key^=vip; key and body.gone; body.to==eu";
    for (conditions, expected) in [(holding, "yes"), (failing, "Next")] {
        conditions.split(';').for_each(|test| assert_eq!(route(&format!("{test}:yes")), expected, "{test}"));
    }
}

#[test]
fn the_first_match_decides_and_topics_are_computed() {
    assert_eq!(route("key==x:a\nkey:drop\ndefault:b"), "Drop");
    assert_eq!(route("default:\"drop\""), "drop");
    assert_eq!(route("default:o.{body.to.region}-{header.tenant-id}.in"), "o.eu-42.in");
    assert_eq!(route("default:o.{body.note}"), "its topic needs body.note, which is missing");
    assert_eq!(route("default:o.{body.to}"), "its topic needs body.to, which is not text");
}

#[test]
fn a_bad_rule_is_pointed_at() {
    for (text, complaint) in [
        ("# first\r\n\r\n  prority>=8:a", "line 3, column 3: 'prority' is not a part"),
        ("priority=>8:a", "column 9: '=>' is not an operator, at `=>8:a`"),
        ("priority>=80:a", "column 11: this is not a priority"),
        ("priority>=8", "column 12: expected 'and', 'or', or ':'"),
        ("key==a b:c", "column 8: expected 'and'"),
        ("key==a:b:c", "column 9: text follows the topic"),
        ("key=='a:b", "column 6: this quote is never closed"),
        ("key==a,b:c", "column 6: a value is one number or text"),
        ("key>abc:c", "column 5: expected a number"),
        ("body.contnt:a", "no schema has a field 'contnt'"),
        ("default:a/b", "column 9: this is not a topic's name"),
        ("default:a.{key", "column 15: expected '}'"),
        ("default:orders", "column 9: this is the input topic"),
        ("(key or type:a", "column 13: expected 'and', 'or' or ')'"),
        ("key in a:b", "column 8: expected '('"),
        ("key in (a b):c", "column 11: expected ',' or ')'"),
        ("priority in (1, 80):c", "column 17: this is not a priority"),
        ("any header.a:c", "column 5: this has no items"),
        ("default:a,drop", "column 9: a message cannot be both dropped and sent"),
        ("default:a,", "column 11: this is not a topic's name"),
        (&format!("{}key:a", "(".repeat(99)), "more than 32 brackets"),
        (&format!("{}key:a", "(key or type) and ".repeat(20)), "multiply out"),
        ("default:a\nkey:b", "line 2, column 1: this rule comes after the default"),
    ] {
        let error = parse(Format::Oms, text).unwrap_err();
        assert!(error.cause().contains(complaint), "{text}: {error}");
    }
    assert_eq!(parse(Format::Json, "priority>1:a").unwrap_err().remedy(), "Write body.priority");
}

proptest! {
    #[test]
    fn any_text_is_a_rule_or_an_error_with_a_place(text in "(key|body\\.|default|not|any |in|[(),* :{}=<!\"'#é1.a&|\n]){0,12}") {
        prop_assert!(parse(Format::Json, &text).err().is_none_or(|error| error.cause().contains("column")));
    }
}

/// Looks at a JSON message.
fn with_message<T>(key: &str, value: &str, look: impl FnOnce(&Message<'_>) -> T) -> T {
    let mut decoder = Decoder::new(&Format::Json.into(), 0);
    let headers = HeaderBuffer::default();
    let record = Record {
        offset: 0,
        timestamp_ms: 0,
        key: Some(key.as_bytes()),
        value: Some(value.as_bytes()),
        headers: headers.headers(),
    };
    look(&decoder.decode("orders", 0, record).unwrap())
}

#[test]
fn ten_thousand_rules_of_equality_cost_a_few_evaluations() {
    const LONG_ID: u64 = 1 << 62;
    let conditions: [fn(u64) -> String; 4] = [
        |number| format!("key==k{number}"),
        |number| format!("body.id=={}", LONG_ID + number),
        |number| format!("body.kind==order and key==k{number} and body.id>0"),
        |number| format!("key==old{number} or key==k{number}"),
    ];
    for condition in conditions {
        let text: String = (0..10_000).map(|number| format!("{}:t{number}\n", condition(number))).collect();
        let rules = parse(Format::Json, &format!("{text}default:rest")).unwrap();
        assert_eq!(rules.topics().len(), 10_001);
        for number in [0, 5_000, 9_999, 10_000] {
            let value = format!(r#"{{"kind": "order", "id": {}}}"#, LONG_ID + number);
            let mut evaluations = 0;
            let first = with_message(&format!("k{number}"), &value, |message| {
                rules.index.first_match(message, |candidate| {
                    evaluations += 1;
                    rules.holds(candidate, message)
                })
            });
            assert_eq!(first, Some(number as usize));
            assert!(evaluations <= 2, "{evaluations} evaluations for {}", condition(number));
        }
    }
}

#[test]
fn many_tests_have_the_router_watch_the_clock() {
    let prefixes = Vec::from_iter((0..1_000).map(|number| format!("key^=k{number}")));
    let is_timed = |rules: &str| ByRules::from(parse(Format::Json, rules).unwrap()).may_block();
    assert!(!is_timed("key^=a:b\ndefault:c"));
    assert!(is_timed(&(prefixes.join(":t\n") + ":t")));
    assert!(is_timed(&(prefixes.join(" or ") + ":t")));
}

/// Values that equal each other in some spellings only. 2^53 + 1 is the first whole number that a float lacks.
const VALUES: &str = r#"(7|7\.0|"7"|"007"|"7\.0"|0|-0\.0|true|"true"|"x"|900719925474099[23](\.0)?)"#;

fn any_rules() -> impl Strategy<Value = String> {
    let check = format!(r#"(=={VALUES}|=={VALUES}|=={VALUES}|!={VALUES}|[<>]=(7|"x")|\^=7|)"#);
    let test = format!(r"(not |||)(key|body\.a|body\.b){check}");
    proptest::string::string_regex(&format!("({test}( (and|or) {test}){{0,2}}:t\n){{0,12}}")).unwrap()
}

proptest! {
    #[test]
    fn the_index_finds_the_rule_that_testing_each_in_order_finds(
        text in any_rules(),
        messages in proptest::collection::vec((VALUES, VALUES, VALUES), 8),
    ) {
        let rules = parse(Format::Json, &text).unwrap();
        for (key, a, b) in messages {
            with_message(key.trim_matches('"'), &format!(r#"{{"a": {a}, "b": {b}}}"#), |message| {
                let all_hold = |tests: &Vec<Test>| tests.iter().all(|test| test.holds(message));
                let plain = rules.rules.iter().position(|rule| rule.alternatives.iter().any(all_hold));
                assert_eq!(rules.first_match(message), plain);
            });
        }
    }
}

#[test]
fn brackets_lists_and_items_mean_what_the_manual_says() {
    let holding = "(key==x or body.paid) and body.total>1; not (key==x or not body.paid); not (body.paid and key==x); \
        ((key==vip-7)); body.to.region in (us, eu); body.total in(1,12.50); body.to.zip in (7); body.gone not in (a); \
        body.to.region not in ('e u', 3); any body.items.*.sku=='a:b'; any body.items; any body.to==eu; \
        any body.items.*.gone!=1; not any body.items.*.sku!='a:b'; any body.*.*.sku in ('a:b'); key!=a(b)";
    let failing = "key==x and (key==y or body.paid); not (key==x or body.paid); body.to.zip in ('7'); body.gone in (a); \
        any body.items.*.sku==a; any body.total; any body.gone.*!=1; any body.items.*.gone";
    for (conditions, expected) in [(holding, "yes"), (failing, "Next")] {
        conditions.split(';').for_each(|test| assert_eq!(route(&format!("{test}:yes")), expected, "{test}"));
    }
    let mut escaped = parse(Format::Json, "any body == é : a, b.{key} , b.k").unwrap();
    let topics = ["a".into(), "b.k".into()];
    with_message("k", r#"["\n", "\u00e9"]"#, |message| {
        assert_eq!(escaped.decide(message), Ok(Decision::Send(&topics)))
    });
}

/// `json`, written in `format`, after changes such as `+body.a=1` and `-body.b`.
fn changed(format: &PartFormat, json: &str, changes: &str) -> String {
    let value = if format.format == Format::Json { json.into() } else { write(&format.schemas, json, false).unwrap() };
    let format = RecordFormat { key: Format::Raw.into(), value: format.clone() };
    let scope = Scope { inputs: &[], format: &format };
    let mut all = Changes::default();
    for change in changes.split(' ') {
        let add = if change.starts_with('+') { Changes::add_setting } else { Changes::add_redactions };
        add(&mut all, "changes", &change[1..], &scope).unwrap();
    }
    let mut decoder = Decoder::new(&format, 0);
    let headers = HeaderBuffer::default();
    let record = Record { offset: 0, timestamp_ms: 0, key: None, value: Some(&value), headers: headers.headers() };
    let mut message = decoder.decode("orders", 0, record).unwrap();
    all.apply(&mut message);
    message.refused_edit().map_or_else(|| message.to_json().unwrap(), str::to_owned).replace('"', "'")
}

#[test]
fn fields_are_set_and_redacted_in_every_format() {
    const GIVEN: &str =
        r#"{"name":"ann","to":{"zip":"1","floor":2},"cards":[{"pan":"41"},{"pan":"42"}],"tags":{"a.b":"c"}}"#;
    let avro = r#"{"type": "record", "name": "R", "fields": [{"name": "name", "type": ["string", "null"]},
        {"name": "to", "type": {"type": "record", "name": "T", "fields": [{"name": "zip", "type": "string"}, {"name": "floor", "type": "int"}]}},
        {"name": "cards", "type": {"type": "array", "items": {"type": "record", "name": "C", "fields": [{"name": "pan", "type": "string"}]}}},
        {"name": "tags", "type": {"type": "map", "values": "string"}}]}"#;
    let proto = "syntax = 'proto3'; message R { string name = 1; T to = 2; repeated C cards = 3; map<string, string> tags = 4; }
        message T { string zip = 1; int32 floor = 2; } message C { string pan = 1; }";
    let with = |format: Format, schemas: Result<Schemas>| PartFormat { schemas: schemas.unwrap(), ..format.into() };
    let json = Format::Json.into();
    let protobuf = with(Format::Protobuf, Schemas::new().protobuf(proto, None));
    let renaming = avro.replace(r#""name": "pan","#, r#""name": "number", "aliases": ["pan"],"#);
    let renamed = with(Format::Avro, Schemas::new().avro(avro).and_then(|schemas| schemas.reader(&renaming)));
    let avro = with(Format::Avro, Schemas::new().avro(avro));
    let hide = "-body.name,body.cards.*.pan,body.tags.a.b,body.to.gone";
    for (format, changes, expected) in [
        (
            &json,
            hide,
            "{'name':null,'to':{'zip':'1','floor':2},'cards':[{'pan':null},{'pan':null}],'tags':{'a.b':null}}",
        ),
        (&avro, hide, "{'name':null,'to':{'zip':'1','floor':2},'cards':[{'pan':''},{'pan':''}],'tags':{'a.b':''}}"),
        (&protobuf, hide, "{'name':'','to':{'zip':'1','floor':2},'cards':[{'pan':''},{'pan':''}],'tags':{}}"),
        (&renamed, "-body.cards.1.number", "'cards':[{'number':'41'},{'number':''}]"),
        (&protobuf, "-body.cards.0,body.cards.1", "'cards':[{'pan':''},{'pan':''}]"),
        (&avro, "-body.to,body.cards", "'to':{'zip':'','floor':0},'cards':[]"),
        (&json, "+body.to.zip=9 +body.to.new.deep=x", "'to':{'zip':9,'floor':2,'new':{'deep':'x'}}"),
        (
            &avro,
            "+body.to.zip=9 +body.to.floor=-70 +body.tags.k=v",
            "'to':{'zip':'9','floor':-70},'cards':[{'pan':'41'},{'pan':'42'}],'tags':{'a.b':'c','k':'v'}",
        ),
        (&protobuf, "-body.to +body.to.zip=9 +body.to.floor=-70", "'to':{'zip':'9','floor':-70}"),
        (&json, "+body.name.first=a", "its name.first cannot be set: what should hold it is no object"),
        (&avro, "+body.to.floor=high", "its to.floor cannot be set: expected a number"),
        (&protobuf, "+body.to.gone=1", "its to.gone cannot be set: its schema has no single field there"),
    ] {
        let found = changed(format, GIVEN, changes);
        assert!(found.contains(expected), "{changes}: {found}");
    }
    assert_eq!(changed(&json, r#" {"a": "x", "\u0061": "y"} "#, "-body.a"), r"{'a': null, '\u0061': null}");
}

#[test]
fn an_identity_keeps_its_subjects_apart_and_needs_them_all() {
    let identity =
        Identity::parse("ids", "key, body.id", &Scope { inputs: &[], format: &Format::Json.into() }).unwrap();
    let id = |key, value| with_message(key, value, |message| identity.of(message));
    // By Python's hashlib, from the manual's description.
    assert_eq!(hex::encode(id("ab", r#"{"id": 7}"#).unwrap()), "83ef0d714076c0cf31e7ea4aa56591ac");
    assert_ne!(id("a", r#"{"id": "b7"}"#), id("ab", r#"{"id": 7}"#));
    assert!(["{}", r#"{"id": {}}"#, r#"{"id": ""}"#, r#"{"id": null}"#].iter().all(|value| id("a", value).is_none()));
}
