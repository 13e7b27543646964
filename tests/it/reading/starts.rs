//! `auto.offset.reset=latest` reads all that is written after the start.

use std::time::Duration;

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::{ApiKey, CreatePartitionsRequest};
use oms_engine::{Config, Consumer, Format};

use super::{copying, routed_topic, write};
use crate::support::admin::{ask, text};
use crate::support::faults::{Faults, Switch};
use crate::support::proxy::Verdict;
use crate::support::{PATIENCE, wait_until};

fn latest(brokers: &str) -> Config {
    let settings = [("auto.offset.reset", "latest"), ("metadata.max.age.ms", "200"), ("stall.timeout.ms", "120000")];
    settings.iter().fold(Config::new(brokers).unwrap(), |config, (key, value)| config.set(key, value).unwrap())
}

/// The partitions and offsets of the next `count` records, sorted.
fn take(consumer: &mut Consumer, count: usize) -> Vec<(i32, i64)> {
    let mut places = Vec::new();
    while places.len() < count {
        let mut batch = consumer.poll(PATIENCE).unwrap().unwrap();
        while let Some(message) = batch.next_message() {
            let message = message.unwrap();
            places.push((message.partition(), message.offset()));
        }
    }
    places.sort_unstable();
    places
}

#[test]
#[ignore = "needs Apache Kafka"]
fn consumers_and_routers_read_what_is_sent_once_they_have_started_even_to_a_new_partition() {
    let mut topic = routed_topic(1);
    write(&topic, 5);
    // The members cannot join until the records are written.
    let no_joins = Switch::default();
    no_joins.turn(true);
    let faults = Faults::default()
        .request(ApiKey::JoinGroup, no_joins.guard(|_| Some(Verdict::Cut)))
        // A lookup that is left for after the start then comes after the records.
        .request(ApiKey::ListOffsets, no_joins.guard(|_| Some(Verdict::Delay(Duration::from_secs(1)))));
    let proxy = faults.before(&topic.brokers);
    let builder = Consumer::builder().topic(&topic.name).format(Format::Raw);
    let member = builder.clone().group(&format!("{topic}-readers")).connect(&latest(&proxy.address)).unwrap();
    let router = copying(&topic).start(&latest(&proxy.address)).unwrap();
    let loner = builder.connect(&latest(&proxy.address)).unwrap();
    write(&topic, 1);

    let grown = CreatePartitionsTopic::default().with_name(text(&topic.name)).with_count(2).with_assignments(None);
    ask(&topic.brokers, 2, &CreatePartitionsRequest::default().with_topics(vec![grown]).with_timeout_ms(60_000))
        .unwrap();
    topic.partitions = 2;
    topic.ends();
    write(&topic, 1);
    wait_until("a join was cut", || proxy.strikes() > 0);
    no_joins.turn(false);
    for mut consumer in [member, loner] {
        assert_eq!(take(&mut consumer, 3), [(0, 5), (0, 6), (1, 0)]);
    }
    wait_until("the router has routed them", || router.progress().routed == 3);
}
