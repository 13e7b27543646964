//! `groups reset`, `copy` and `delete`, and `topics offsets`, beside Kafka's own tools.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::{ask, column, items};
use crate::support::{Kafka, Topic, embedded, engine, one_core, wait_until};

const GROUPS_TOOL: &str = "tool consumer.group.ConsumerGroupCommand --bootstrap-server {b}";

/// One column of the rows that one of Kafka's tools prints about `topic`, in order of partition.
fn kafkas(output: &str, topic: &Topic, column: usize) -> Value {
    let rows = output.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let mut rows = Vec::from_iter(rows.filter(|cells| cells.get(1) == Some(&&*topic.name)));
    rows.sort_by_key(|cells| cells[2]);
    rows.iter().map(|cells| cells[column].parse::<i64>().unwrap()).collect()
}

#[test]
#[ignore = "needs Apache Kafka"]
fn offsets_move_as_with_kafkas_tool() {
    let kafka = Kafka::shared();
    let b = &kafka.bootstrap;
    let topic = Topic::new(b, 2);
    let then = SystemTime::now() - Duration::from_secs(600);
    let then_ms = then.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis() as i64;
    let lines = (0..30).map(|n| json!({ "partition": n / 20, "value": "00", "timestamp": then_ms + (n % 20) * 1_000 }));
    topic.java_writes("", lines);
    let reset =
        |target: &str| ask(b, &format!("groups reset {topic} --topic {topic} {target}"))[0]["partitions"].clone();
    engine(&format!("groups reset {topic} -t {topic} --shift-by 1 -b {b}")).exits(1).says("no offset");
    reset("--to-offset 7 --execute");

    let time = humantime::format_rfc3339_millis(then + Duration::from_millis(14_500));
    for target in ["--to-earliest", "--to-latest", "--to-offset 15", "--shift-by -9", &format!("--to-datetime {time}")]
    {
        let options = format!("--reset-offsets --dry-run --group {topic} --topic {topic} {target}");
        let theirs = kafka.script(&format!("{GROUPS_TOOL} {options}")).exits(0).stdout;
        assert_eq!(column(&reset(target), "new_offset"), kafkas(&theirs, &topic, 3), "{target}");
    }
    assert_eq!(topic.committed(), 14);

    ask(b, &format!("groups reset {topic} -t {topic}:1 --shift-by 2 --execute"));
    ask(b, &format!("groups copy {topic} {topic}-copy --execute"));
    let describe = || kafka.script(&format!("{GROUPS_TOOL} --describe --group {topic}-copy")).finish().stdout;
    let described = describe();
    assert_eq!(kafkas(&described, &topic, 3), json!([7, 9]));
    let extents = ask(b, &format!("topics offsets {topic}"));
    assert_eq!(column(&extents, "end_offset"), kafkas(&described, &topic, 4));
    assert!(items(&extents).iter().all(|it| it["start_offset"] == 0 && it["size_bytes"].as_u64() > Some(100)));
    ask(b, &format!("groups delete {topic}-copy --execute"));
    assert_eq!(kafkas(&describe(), &topic, 3), json!([]));
}

#[test]
fn nothing_changes_without_consent_or_under_a_live_member() {
    let (_broker, b) = embedded();
    let topic = Topic::new(&b, 1);
    topic.fill(10);
    ask(&b, &format!("groups reset other -t {topic} --to-offset 2 --execute"));
    let member = engine(&format!("consume -b {b} -t {topic} --group {topic} --quiet {}", one_core()));
    wait_until("the member has caught up", || topic.committed() == 10);
    let changes = [
        format!("reset {topic} -t {topic} --to-earliest"),
        format!("copy other {topic}"),
        format!("delete other {topic}"),
    ];
    for change in &changes {
        engine(&format!("groups {change} --execute -b {b}")).exits(1).says("has live members");
    }
    member.stop();
    for change in &changes {
        let run = engine(&format!("groups {change} -b {b}")).exits(0);
        assert!(run.says("give --execute").stdout.contains("OLD-OFFSET"));
    }
    assert_eq!((topic.committed(), items(&ask(&b, "groups list")).len()), (10, 2));
    engine(&format!("groups delete nobody -b {b}")).exits(1).says("there is no consumer group 'nobody'");
}
