//! All that needs replication, on one start of three Apache Kafka nodes. The brokers and Kafka's tools are the judges.

use std::collections::BTreeSet;
use std::fmt::Debug;

use kafka_protocol::messages::{ApiKey, DescribeConfigsResponse};
use oms_protocol::code::Code;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{ask, column, consume, fill, items, json_of};
use crate::support::faults::Faults;
use crate::support::{Kafka, engine, one_core, wait_until};

/// The offsets topic has three partitions, and these names hash to all of them.
const GROUPS: [&str; 3] = ["readers-a", "readers-b", "readers-c"];

#[test]
#[ignore = "needs Apache Kafka"]
fn the_tools_agree_with_a_replicated_cluster() {
    let kafka = Kafka::own("--nodes 3 --set num.replica.fetchers=3 --set auto.leader.rebalance.enable=false");
    tool(&kafka, "kafka.admin.ConfigCommand --alter --broker 2 --add-config num.replica.fetchers=4");

    new_partitions_can_be_used_at_once(&kafka);
    the_replication_factor_changes(&kafka);
    for (group, records) in GROUPS.into_iter().zip([100, 200, 300]) {
        consume(&kafka.bootstrap, "events", group);
        fill(&kafka.bootstrap, "events", records);
    }
    assert_eq!(column(&ask(&kafka.bootstrap, "groups lag"), "lag"), json!([600, 500, 300]));

    an_emitted_plan_is_carried_out(&kafka);
    // A fetcher thread has a metric for a partition only once a reply has named it.
    fill(&kafka.bootstrap, "hot", 400);
    threads_are_those_that_the_brokers_report(&kafka, &[1, 2, 3]);
    fetchers_are_assumed_without_permission(&kafka);
    ask(&kafka.bootstrap, "topics create lone --partitions 3 --replication-factor 1 --min-isr 1");
    fill(&kafka.bootstrap, "lone", 300);
    consume(&kafka.bootstrap, "lone", "lone-readers");
    topics_and_groups_agree(&kafka);

    kafka.script("kill 3").exits(0);
    the_loss_of_a_broker_shows(&kafka);
    topics_and_groups_agree(&kafka);
    threads_are_those_that_the_brokers_report(&kafka, &[1, 2]);
}

fn tool(kafka: &Kafka, class_and_options: &str) -> String {
    kafka.script(&format!("tool {class_and_options} --bootstrap-server {{b}}")).exits(0).stdout
}

/// Two looks at a cluster are never at the same moment, so they get a few tries.
#[track_caller]
fn assert_agree<T: PartialEq + Debug>(mut ours_and_theirs: impl FnMut() -> (T, T)) {
    if !(0..3).map(|_| ours_and_theirs()).any(|(ours, theirs)| ours == theirs) {
        let (ours, theirs) = ours_and_theirs();
        assert_eq!(ours, theirs);
    }
}

fn new_partitions_can_be_used_at_once(kafka: &Kafka) {
    ask(&kafka.bootstrap, "topics create events --partitions 3 --replication-factor 3");
    for total in [6, 9, 12] {
        ask(&kafka.bootstrap, &format!("topics add-partitions events --partitions {total}"));
        for node in kafka.bootstrap.split(',') {
            assert_eq!(ask(node, "topics describe events")[0]["partition_count"], total);
        }
    }
    fill(&kafka.bootstrap, "events", 600);
}

fn the_replication_factor_changes(kafka: &Kafka) {
    let b = &kafka.bootstrap;
    let topic = "orders.high-priority_v2";
    let in_sync =
        || wait_until("all are in sync", || ask(b, "topics describe --under-replicated-partitions") == json!([]));
    ask(b, &format!("topics create {topic} --partitions 6 --replication-factor 1 --min-isr 1"));
    fill(b, topic, 300);
    assert_eq!(
        ask(b, &format!("topics set-config {topic} --replication-factor 3 --min-isr 2"))[0]["replication_factor"],
        3
    );
    in_sync();
    engine(&format!("topics set-config {topic} --replication-factor 1 -b {b}"))
        .exits(2)
        .says("min.insync.replicas is 2");
    assert_eq!(ask(b, &format!("topics set-config {topic} --replication-factor 2"))[0]["replication_factor"], 2);
    let read = engine(&format!("consume -b {b} --topic {topic} --until-end {}", one_core())).exits(0);
    assert_eq!(read.lines().len(), 300);
}

fn an_emitted_plan_is_carried_out(kafka: &Kafka) {
    let b = &kafka.bootstrap;
    let folder = TempDir::new().unwrap();
    tool(kafka, &format!("TopicCommand --create --topic hot --replica-assignment {}", ["1:2"; 8].join(",")));
    fill(b, "hot", 400);
    // Given rates keep the figures free of this machine's speed. Each thread can take one partition, and not two.
    let skew = format!("skew -b {b} --topic hot --topic-rate 4800Mbps --fetcher-limit 1Gbps --duration 100ms --json");
    let plan = folder.path().join("plan.json").display().to_string();
    let before = json_of(&engine(&format!("{skew} --plan {plan}")).exits(1));
    assert_eq!(json!([before["plan"]["leader_changes"], before["plan"]["replica_copies"]]), json!([3, 1]));

    let started = tool(kafka, &format!("reassign.ReassignPartitionsCommand --execute --reassignment-json-file {plan}"));
    assert!(started.contains("Successfully started partition reassignments"), "{started}");
    tool(kafka, &format!("LeaderElectionCommand --election-type preferred --path-to-json-file {plan}"));
    let verify = format!("reassign.ReassignPartitionsCommand --verify --reassignment-json-file {plan}");
    wait_until("the moves are complete", || tool(kafka, &verify).matches("is completed").count() == 4);
    let after = json_of(&engine(&skew).exits(0));
    assert_eq!(json!([before["overloaded_threads"], after["overloaded_threads"]]), json!([4, 0]));
}

fn threads_are_those_that_the_brokers_report(kafka: &Kafka, nodes: &[i32]) {
    assert_agree(|| {
        let report = ask(&kafka.bootstrap, "skew --duration 100ms");
        let fetchers =
            items(&report["brokers"]).iter().map(|it| (it["broker"].as_i64().unwrap(), it["fetchers"].as_i64()));
        let expected = nodes.iter().map(|node| (i64::from(*node), Some(if *node == 2 { 4 } else { 3 })));
        assert_eq!(BTreeSet::from_iter(fetchers), expected.collect());
        let predicted = BTreeSet::from_iter(items(&report["fetcher_threads"]).iter().flat_map(|thread| {
            let name =
                format!("{} ReplicaFetcherThread-{}-{}", thread["follower"], thread["fetcher"], thread["leader"]);
            items(&thread["partitions"]).iter().map(move |partition| format!("{name} {}", partition.as_str().unwrap()))
        }));
        assert!(predicted.len() > 12, "{report}");
        (predicted, kafka.metrics("fetchers", nodes).lines().map(String::from).collect())
    });
}

fn fetchers_are_assumed_without_permission(kafka: &Kafka) {
    let deny = |reply: &mut DescribeConfigsResponse| {
        reply.results[0].error_code = Code::ClusterAuthorizationFailed.code();
        reply.results[0].configs = Vec::new();
    };
    let proxy =
        Faults::default().reply(ApiKey::DescribeConfigs, move |frame| frame.edit(deny)).before(&kafka.bootstrap);
    let run = engine(&format!("skew -b {} --duration 100ms --json", proxy.address)).exits(0);
    let report = json_of(run.says("cannot read num.replica.fetchers").says("Give --fetchers"));
    assert_eq!(column(&report["brokers"], "fetchers"), json!([1, 1, 1]));
}

/// It starts while the cluster still lists the dead broker.
fn the_loss_of_a_broker_shows(kafka: &Kafka) {
    let b = &kafka.bootstrap;
    let groups = ask(b, "groups list");
    assert_eq!(column(&groups, "group"), json!(["lone-readers", GROUPS[0], GROUPS[1], GROUPS[2]]));
    assert!(items(&groups).iter().all(|group| group["coordinator"] != 3), "{groups}");

    let offline = ask(b, "topics describe --unavailable-partitions");
    assert_eq!(
        (column(&offline, "topic"), column(&offline[0]["partitions"], "replicas")),
        (json!(["lone"]), json!([[3]]))
    );
    assert_eq!(ask(b, "topics describe events")[0]["under_replicated_partitions"], 12);
    let lone = &ask(b, "groups lag lone-readers")[0]["partitions"];
    assert_eq!(items(lone).iter().filter(|partition| partition["lag"].is_null()).count(), 1, "{lone}");
    engine(&format!("topics set-config events --replication-factor 2 -b {b}")).exits(1).says("out of sync");
}

/// A JSON value as Kafka's tools print it.
fn plain(value: &Value) -> String {
    match value {
        Value::Null => "none".into(),
        Value::String(text) => text.clone(),
        Value::Array(list) => list.iter().map(plain).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

/// A line for each partition of each of `owners`, which are topics or groups.
fn rows(owners: &Value, row: impl Fn(&Value, &Value) -> String) -> BTreeSet<String> {
    items(owners).iter().flat_map(|owner| items(&owner["partitions"]).iter().map(|it| row(owner, it))).collect()
}

fn topics_and_groups_agree(kafka: &Kafka) {
    let b = &kafka.bootstrap;
    for filter in ["", "--under-replicated-partitions"] {
        assert_agree(|| {
            let ours = rows(&ask(b, &format!("topics describe {filter}")), |topic, it| {
                let [index, leader, replicas, isr] =
                    ["partition", "leader", "replicas", "isr"].map(|key| plain(&it[key]));
                format!(
                    "\tTopic: {}\tPartition: {index}\tLeader: {leader}\tReplicas: {replicas}\tIsr: {isr}",
                    plain(&topic["topic"])
                )
            });
            let theirs = tool(kafka, &format!("TopicCommand --describe {filter}"));
            (ours, theirs.lines().filter_map(|line| Some(line.split_once("\tElr:")?.0.to_owned())).collect())
        });
    }

    let listed = tool(kafka, "consumer.group.ConsumerGroupCommand --list --state");
    let words = |line: &str, count| line.split_whitespace().take(count).collect::<Vec<_>>().join(" ");
    let ours = ask(b, "groups list");
    let ours = items(&ours).iter().map(|group| format!("{} {}", plain(&group["group"]), plain(&group["state"])));
    assert_eq!(BTreeSet::from_iter(ours), listed.lines().skip(1).map(|line| words(line, 2)).collect());

    let named = format!("--group {}", GROUPS.join(" --group "));
    let ours = rows(&ask(b, &format!("groups lag {named}")), |group, it| {
        let fields = ["topic", "partition", "committed_offset", "end_offset", "lag"].map(|key| plain(&it[key]));
        format!("{} {}", plain(&group["group"]), fields.join(" "))
    });
    let theirs = tool(kafka, &format!("consumer.group.ConsumerGroupCommand --describe {named}"));
    assert_eq!(ours.len(), 36);
    assert_eq!(ours, theirs.lines().filter(|line| line.starts_with("readers-")).map(|line| words(line, 6)).collect());
}
