use oms_protocol::batch::{HeaderBuffer, Record};
use proptest::prelude::*;

use super::rule::Test;
use super::{Rules, Scope};
use crate::error::Result;
use crate::format::{Decoder, Format, Message};
use crate::pipeline::{Processor, Verdict};

const ORDER: &str = r#"{"total": 12.5, "id": 18446744073709551615, "paid": true, "note": null, "day": "2026-03-01",
    "long": 31000000000000000001, "far": 1E400, "to": {"region": "eu", "zip": "007"}, "items": [{"sku": "a:b"}]}"#;

fn parse(format: Format, text: &str) -> Result<Rules> {
    let mut rules = Rules::default();
    rules.add("rules", text, &Scope { input: "orders", format: &format.into() }).map(|()| rules)
}

fn route(rules: &str) -> String {
    let mut decoder = Decoder::new(&Format::Json.into(), 0);
    let mut headers = HeaderBuffer::default();
    headers.push(b"tenant-id", Some(b"42"));
    let key = Some(&b"vip-7"[..]);
    let value = Some(ORDER.as_bytes());
    let record = Record { offset: 0, timestamp_ms: 0, key, value, headers: headers.headers() };
    match parse(Format::Json, rules).unwrap().process(&mut decoder.decode("orders", 0, record).unwrap()) {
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
        ("default:a\nkey:b", "line 2, column 1: this rule comes after the default"),
    ] {
        let error = parse(Format::Oms, text).unwrap_err();
        assert!(error.cause().contains(complaint), "{text}: {error}");
    }
    assert_eq!(parse(Format::Json, "priority>1:a").unwrap_err().remedy(), "Write body.priority");
}

proptest! {
    #[test]
    fn any_text_is_a_rule_or_an_error_with_a_place(text in "(key|body\\.|default|not|[ :{}=<!\"'#é1.a&|\n]){0,12}") {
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
    assert!(!parse(Format::Json, "key^=a:b\ndefault:c").unwrap().may_block());
    assert!(parse(Format::Json, &(prefixes.join(":t\n") + ":t")).unwrap().may_block());
    assert!(parse(Format::Json, &(prefixes.join(" or ") + ":t")).unwrap().may_block());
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
