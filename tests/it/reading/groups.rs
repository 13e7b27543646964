//! What a member's death costs the others, and who can join a group that we lead.

use kafka_protocol::messages::*;

use super::{ROUTE, routed_topic, write};
use crate::metrics::await_stall;
use crate::support::admin::{self, Coordinated, ask, text};
use crate::support::faults::{Faults, STALL, Switch};
use crate::support::{Kafka, Topic};

fn describe(topic: &Topic) -> describe_groups_response::DescribedGroup {
    let (_, coordinator) = admin::coordinator(&topic.brokers, Coordinated::Group, &topic.name);
    ask(&coordinator, 5, &DescribeGroupsRequest::default().with_groups(vec![text(&topic.name)]))
        .unwrap()
        .groups
        .remove(0)
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_routers_partitions_flow_while_a_dead_members_transaction_is_open() {
    let topic = routed_topic(2);
    let no_commits = Switch::default();
    let doomed_side = Faults::default().request(ApiKey::EndTxn, no_commits.guard(|_| STALL)).before(&topic.brokers);
    let survivor_side = Faults::default().before(&topic.brokers);
    let mut survivor = topic.run_via(
        &survivor_side.address,
        &format!("{ROUTE} --instance a --metrics-listen 0 -X session.timeout.ms=60000"),
    );
    write(&topic, 10);
    survivor.runs_until("it has routed", |_| topic.committed() == 20);
    let timeouts = "-X session.timeout.ms=6000 -X transaction.timeout.ms=600000";
    let mut doomed = topic.run_via(&doomed_side.address, &format!("{ROUTE} --instance b {timeouts}"));
    doomed.runs_until("it has a partition", |_| doomed_side.count(ApiKey::Fetch) > 0);
    assert_eq!(&*describe(&topic).protocol_data, "cooperative-sticky");

    no_commits.turn(true);
    write(&topic, 10);
    doomed.runs_until("its offsets are pending", |_| doomed_side.strikes() > 0 && topic.committed() == 30);
    let lookups = survivor_side.count(ApiKey::OffsetFetch);
    drop(doomed);
    write(&topic, 10);
    survivor.runs_until("it routes after the death", |_| topic.committed() == 40);
    survivor.runs_until("it has taken over", |_| {
        topic.members() == Some(1) && survivor_side.count(ApiKey::OffsetFetch) > lookups
    });
    write(&topic, 10);
    survivor.runs_until("it routes after the rebalance", |_| topic.committed() == 50);
    await_stall(&mut survivor, "offsets", "UNSTABLE_OFFSET_COMMIT", 30);

    let last_lookup = survivor_side.requests::<OffsetFetchRequest>().pop().unwrap();
    assert_eq!(last_lookup.topics.unwrap()[0].partition_indexes.len(), 1, "it has kept its own position");
}

#[test]
#[ignore = "needs Apache Kafka"]
fn java_members_under_the_consumer_protocol_join_our_group() {
    let topic = Topic::new(&Kafka::shared().bootstrap, 2);
    let mut ours = topic.run("consume --format raw --group {t}");
    write(&topic, 10);
    ours.runs_until("it has read all", |_| topic.committed() == 20);

    let mut java = Kafka::shared()
        .judge(&format!("member --topic {topic} --group {topic} --seconds 900 -X group.protocol=consumer"));
    java.runs_until("it has a partition", |java| ["[0]", "[1]"].iter().any(|own| java.stdout().contains(own)));
    write(&topic, 10);
    java.runs_until("both have read their halves", |_| topic.committed() == 40);
    ours.stop().reports([("consumed", 30)]);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn the_leaders_static_successor_notices_partitions_that_were_added_in_between() {
    let mut topic = Topic::new(&Kafka::shared().bootstrap, 1);
    let command = "consume --format raw --group {t} --instance a -X session.timeout.ms=600000";
    let mut leader = topic.run(command);
    write(&topic, 10);
    leader.runs_until("it has read all", |_| topic.committed() == 10);
    drop(leader);

    let grown = create_partitions_request::CreatePartitionsTopic::default().with_name(text(&topic.name)).with_count(2);
    let request = CreatePartitionsRequest::default().with_topics(vec![grown.with_assignments(None)]);
    ask(&topic.brokers, 2, &request.with_timeout_ms(60_000)).unwrap();
    topic.partitions = 2;
    topic.ends();
    write(&topic, 10);
    topic.run(command).runs_until("it has read both partitions", |_| topic.committed() == 30);
}
