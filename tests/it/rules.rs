//! Routing without code, users' schemas, and the files that people hand to the commands.

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::judge::{self, as_text};
use crate::support::{Kafka, Topic, embedded, engine};

const V2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/message-v2.avsc");

fn file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

/// The same lines, as editors and people save them.
fn variants(clean: &str) -> [String; 4] {
    [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("\n{}", clean.replace('\n', "\n \n\n")),
        format!("  {}", clean.replace('\n', " \t\n\t")),
        clean.trim_end().to_owned(),
    ]
}

fn keys(topic: &Topic) -> Vec<String> {
    topic.await_markers();
    topic.java_reads().iter().map(|record| as_text(record.key.as_ref().unwrap())).collect()
}

#[test]
#[ignore = "needs Apache Kafka"]
fn rules_route_json_as_the_dry_run_foretells_and_audit_accepts_their_drops() {
    let input = Topic::routed(&Kafka::shared().bootstrap, 1);
    let to = |suffix: &str| json!({"total": 5, "to": format!("{input}{suffix}")}).to_string();
    let orders = [
        ("big", r#"{"total": 100.5}"#.to_owned()),
        ("test-1", to(".low")),
        ("computed", to(".low")),
        ("absent", to(".absent")),
        ("loop", to("")),
        ("invalid", to("/x")),
        ("nowhere", "{}".to_owned()),
        ("junk", "{".to_owned()),
    ];
    input.java_writes("", orders.map(|(key, value)| json!({"key": hex::encode(key), "value": hex::encode(value)})));
    let rules = "--format json --route key^=test:drop --route body.total>100:{t}.high --route default:{body.to}";

    let dry = format!("route --from {input} -b {} --dry-run {}", input.brokers, rules.replace("{t}", &input.name));
    let foretold =
        engine(&dry).exits(0).lines().into_iter().map(|fate| fate["to"].as_str().map(|to| to.replace(&input.name, "")));
    let foretold: Vec<_> = foretold.map(Option::unwrap_or_default).collect();
    assert_eq!(foretold, [".high", "", ".low", ".errors", ".errors", ".errors", ".errors", ".errors"]);
    assert_eq!((input.outputs_size(), input.committed()), (0, 0));

    let run = input.run(&format!("route --until-end {rules}")).exits(0);
    run.reports([("routed", 2), ("dropped", 1), ("dead_lettered", 5)]);
    let found: Vec<_> = input.outputs.iter().map(|output| keys(output).join(" ")).collect();
    assert_eq!(found, ["big", "", "computed", "absent loop invalid nowhere junk"]);

    let audit = format!("audit --from {input} -b {} --to {input}.high,{input}.low --report {{report}}", input.brokers);
    engine(&audit).exits(1).reports([("lost", 1)]);
    engine(&format!("{audit} {}", rules.replace("{t}", &input.name)))
        .exits(0)
        .reports([("dropped", 1), ("verified", 7)]);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_java_producers_version_2_is_read_routed_and_copied_beside_version_1() {
    let brokers = Kafka::shared().bootstrap.clone();
    let input = Topic::routed(&brokers, 1);
    let copy = Topic::new(&brokers, 1);
    judge::run::<Value>(&format!("generate -b {brokers} --topic {input} --count 3 --seed 1 --content-max 20"), "");
    let body = |total| json!({"id": "o-2", "region": "us", "timestamp": 5, "priority": 9, "content": "hi", "metadata": {"a": "b"}, "total": total});
    let encoded = judge::run::<Value>(&format!("encode --schema {V2}"), &body(json!({"double": 12.5})).to_string());
    let value = format!("0201090000000005{}", encoded[0]["datum"].as_str().unwrap());
    input.java_writes("", [json!({"value": value})]);

    input.run("consume --until-end --quiet").finish().reports([("undecodable", 1)]);
    let printed = input.run(&format!("consume --until-end --schema 2={V2}")).exits(0);
    let lines = printed.lines();
    assert!(lines[..3].iter().all(|line| line["header"]["version"] == 1 && line["body"]["region"] == "eu"));
    assert_eq!(lines[3]["body"], body(json!(12.5)));

    let produce = format!("produce --input - --schema 2={V2}");
    copy.run(&produce).input(&printed.stdout).exits(0);
    assert_eq!(copy.java_reads(), input.java_reads());
    copy.run(&produce).input(json!({"header": {"seconds": 5}, "body": lines[3]["body"]}).to_string()).exits(0);
    assert_eq!(copy.java_reads()[4].value, Some(value));

    let rules = "--route body.total>10:{t}.high --route body.region==eu:{t}.low";
    input.run(&format!("route --until-end --schema 2={V2} {rules}")).exits(0);
    input.outputs.iter().for_each(Topic::await_markers);
    assert_eq!(input.outputs.iter().map(|output| output.java_reads().len()).collect::<Vec<_>>(), [1, 0, 3, 0]);
}

#[test]
fn a_rule_file_means_the_same_however_it_was_saved_and_a_bad_line_is_named() {
    let (_broker, brokers) = embedded();
    let input = Topic::new(&brokers, 1);
    input.fill(20);
    let dry_run = |text: &str, code| {
        let rules = file(text);
        engine(&format!("route --from {input} -b {brokers} --dry-run --routes {}", rules.path().display())).exits(code)
    };
    let clean = "# urgent first\npriority >= 6 and type != 9 : high  # or soon\nkey^=key-1:drop\ndefault:rest\n";
    let expected = dry_run(clean, 0).stdout;
    assert!(expected.contains(r#""to":"high""#) && expected.contains(r#""to":"rest""#), "{expected}");
    variants(clean).iter().for_each(|text| assert_eq!(dry_run(text, 0).stdout, expected, "{text:?}"));
    dry_run("# one\r\n\r\nkey:a\r\nprio>1:b\r\n", 2).says("line 4, column 1: 'prio' is not a part of a message");
}

#[test]
fn json_lines_mean_the_same_however_they_were_saved_and_a_bad_line_is_named() {
    let (_broker, brokers) = embedded();
    let copy = |options: &str, text: &str, code| {
        let topic = Topic::new(&brokers, 1);
        let produced = topic.run(&format!("produce --input - --format json {options}")).input(text).exits(code);
        let lines = topic.run("consume --until-end --format json").exits(0).lines();
        (produced, Vec::from_iter(lines.iter().map(|line| json!([line["key_hex"], line["body"], line["value"]]))))
    };
    let clean = "{\"key_hex\":\"00ff\",\"body\":{\"a\": [1]}}\n{\"body\":\"é\"}\n";
    let expected = [json!(["00ff", {"a": [1]}, null]), json!([null, "é", null])];
    variants(clean).iter().for_each(|text| assert_eq!(copy("", text, 0).1, expected, "{text:?}"));
    assert_eq!(copy("--bare", "{\"a\":1}\r\n", 0).1, [json!([null, {"a": 1}, null])]);

    let (produced, sent) = copy("", &format!("\n{{\"a\":1}}\n{{\n{clean}"), 1);
    produced.says("line 2: unknown field `a`").says("--bare").says("line 3: ").reports([("failed", 2)]);
    assert_eq!(sent, expected);
}
