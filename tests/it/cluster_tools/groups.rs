//! `groups`, on one broker.

use kafka_protocol::messages::ApiKey;
use serde_json::json;

use super::{ask, column, consume, deny_records, fill, items, json_of};
use crate::support::faults::{Faults, STALL};
use crate::support::{Kafka, embedded, engine, one_core, unique, wait_until};

#[test]
fn lag_and_members_show_on_the_embedded_broker() {
    let (_broker, b) = embedded();
    ask(&b, "topics create orders --partitions 1");
    fill(&b, "orders", 30);
    consume(&b, "orders", "readers");
    fill(&b, "orders", 12);
    assert_eq!(column(&ask(&b, "groups list"), "state"), json!(["Empty"]));
    let partition = json!({
        "topic": "orders", "partition": 0, "committed_offset": 30, "end_offset": 42, "lag": 12, "held_back": 0,
        "member": null,
    });
    assert_eq!(ask(&b, "groups lag")[0]["partitions"], json!([partition]));
    assert!(
        engine(&format!("groups lag readers -b {b}"))
            .exits(0)
            .stdout
            .starts_with("Group readers: Empty, 0 members, lag 12\n")
    );
    engine(&format!("groups lag writers -b {b}")).exits(1).says("there is no consumer group 'writers'");

    let _member = engine(&format!("consume -b {b} --topic orders --group readers --quiet {}", one_core()));
    wait_until("the member has caught up", || {
        let group = &ask(&b, "groups lag --group readers")[0];
        group["state"] == "Stable" && group["lag"] == 0 && group["partitions"][0]["member"].is_string()
    });
}

#[test]
#[ignore = "needs Apache Kafka"]
fn lag_counts_no_markers_and_no_aborted_or_open_transactions() {
    let kafka = Kafka::shared();
    let topic = unique("lag");
    let b = &kafka.bootstrap;
    ask(b, &format!("topics create {topic} --partitions 1"));
    // Offsets 0 to 2 and 7 are committed, 4 and 5 aborted, 9 and 10 open, and 3, 6 and 8 are markers.
    let script = [(3, "commit"), (2, "abort"), (1, "commit"), (2, "leave-open")].map(|(records, end)| {
        let step = |step: &str| format!("{}\n", json!({ "transaction": step, "id": topic }));
        let record = format!("{}\n", json!({ "topic": topic, "value": "00", "transaction_id": topic }));
        step("begin") + &record.repeat(records) + &step(end)
    });
    kafka.judge("write -X transaction.timeout.ms=900000").input(script.concat()).exits(0);

    let offsets = [0, 5, 8, 10];
    let groups = offsets.map(|offset| format!("{topic}-at-{offset}"));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        String::from_iter(groups.iter().zip(offsets).map(|(group, at)| format!("{group},{topic},0,{at}\n"))),
    )
    .unwrap();
    let reset =
        format!("--reset-offsets --execute --from-file {} --group {}", file.path().display(), groups.join(" --group "));
    kafka.script(&format!("tool consumer.group.ConsumerGroupCommand --bootstrap-server {{b}} {reset}")).exits(0);

    let lag = format!("groups lag {}", groups.join(" "));
    assert_eq!(column(&ask(b, &lag), "lag"), json!([4, 1, 0, 1]));
    assert_eq!(column(&ask(b, &format!("{lag} -X isolation.level=read_uncommitted")), "lag"), json!([11, 6, 3, 1]));

    assert_eq!(column(&ask(b, &lag), "held_back"), json!([2, 2, 2, 0]));
    let text = engine(&format!("groups lag {} -b {b}", groups[2])).exits(0).stdout;
    assert!(text.contains("lag 0; open transactions hold back 2 more offsets\n") && text.ends_with(" 2\n"), "{text}");
    assert_eq!(ask(b, &format!("topics describe {topic}"))[0]["partitions"][0]["held_back"], 2);
    let text = engine(&format!("topics describe {topic} -b {b}")).exits(0).stdout;
    assert!(text.contains("HELD-BACK\n") && text.ends_with(" 2\n"), "{text}");

    let proxy = deny_records(Faults::default()).before(b);
    let unread = engine(&format!("{lag} --json -b {}", proxy.address)).exits(0);
    assert_eq!(column(&json_of(unread.says("lag counts transaction markers")), "lag"), json!([9, 4, 1, 1]));
    ask(b, &format!("topics delete {topic} --yes"));
}

#[test]
#[ignore = "needs Apache Kafka"]
fn java_members_show_under_the_classic_protocol() {
    assert_a_java_member_shows("classic");
}

#[test]
#[ignore = "needs Apache Kafka"]
fn java_members_show_under_the_consumer_protocol() {
    assert_a_java_member_shows("consumer");
}

fn assert_a_java_member_shows(protocol: &str) {
    let kafka = Kafka::shared();
    let topic = unique("members");
    let b = &kafka.bootstrap;
    ask(b, &format!("topics create {topic} --partitions 2"));
    let group = format!("{topic}-{protocol}");
    let _member = kafka.script(&format!(
        "tool consumer.ConsoleConsumer --bootstrap-server {{b}} --topic {topic} --group {group} \
         --consumer-property group.protocol={protocol} --consumer-property client.id=java"
    ));
    wait_until("the group is listed", || items(&ask(b, "groups list")).iter().any(|it| it["group"] == group.as_str()));
    wait_until("the member has both partitions", || {
        let described = &ask(b, &format!("groups lag {group}"))[0];
        let member = &described["members"][0];
        member["client_id"] == "java"
            && column(&described["partitions"], "member") == json!([member["member"], member["member"]])
    });
    ask(b, &format!("topics delete {topic} --yes"));
}

#[test]
fn a_topic_is_described_though_its_leader_does_not_say_what_is_held_back() {
    let (_broker, b) = embedded();
    ask(&b, "topics create orders --partitions 1");
    let proxy = Faults::default().request(ApiKey::ListOffsets, |_| STALL).before(&b);
    let run = engine(&format!("topics describe --json -b {}", proxy.address)).exits(0);
    let partition = &json_of(run.says("what open transactions hold back is not known"))[0]["partitions"][0];
    assert_eq!(json!([partition["leader"], partition["held_back"]]), json!([1, null]));
}
