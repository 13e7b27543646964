//! Routers that are not each other's successors leave each other alone.

use kafka_protocol::messages::{InitProducerIdRequest, JoinGroupRequest};

use super::{config, source, write};
use crate::support::faults::Faults;
use crate::support::{Kafka, Topic, engine, one_core, wait_until};

#[test]
#[ignore = "needs Apache Kafka"]
fn names_that_join_to_the_same_text_give_different_transactional_ids() {
    let topic = Topic::routed(&Kafka::shared().bootstrap, 1);
    let proxy = Faults::default().before(&topic.brokers);
    for (group, instance, output) in [("", "prod-1", "high"), ("-prod", "1", "low")] {
        write(&topic, &["a"]);
        let names = format!("--from {topic} --group {topic}{group} --instance {instance}");
        let options = format!("--until-end --format raw -b {} {}", proxy.address, one_core());
        engine(&format!("route {names} --route default:{topic}.{output} {options}")).exits(0);
    }
    let claims = proxy.requests::<InitProducerIdRequest>().into_iter();
    let mut ids = Vec::from_iter(claims.map(|request| request.transactional_id.unwrap().to_string()));
    ids.dedup();
    let released_form = format!("{topic}-prod-1-0");
    assert_eq!(ids, [format!("{released_form}.{}", topic.name.len()), released_form.clone()]);
    for join in proxy.requests::<JoinGroupRequest>() {
        assert_eq!(join.group_instance_id.as_deref(), Some(&*released_form));
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn two_topologies_of_one_group_in_one_process_share_the_work() {
    let topic = Topic::routed(&Kafka::shared().bootstrap, 2);
    let proxy = Faults::default().before(&topic.brokers);
    let config = config(&topic).set("bootstrap.servers", &proxy.address).unwrap();
    let start = || source(&topic).sink(&topic.outputs[0].name).start(&config).unwrap();
    let first = start();
    let second = start();
    wait_until("both are members", || topic.members() == Some(2));
    write(&topic, &["a", "b"]);
    wait_until("both have routed", || first.progress().routed == 2 && second.progress().routed == 2);

    // One that has stopped gives its ids back, though its handle lives on.
    first.stop().wait().unwrap();
    wait_until("one has left", || topic.members() == Some(1));
    let third = start();
    wait_until("another has joined", || topic.members() == Some(2));
    let mut members = Vec::from_iter(proxy.requests::<JoinGroupRequest>().into_iter().map(|it| it.group_instance_id));
    members.sort();
    members.dedup();
    assert_eq!(members.len(), 2, "{members:?}");
    second.stop().wait().unwrap();
    third.stop().wait().unwrap();
}
