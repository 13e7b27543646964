//! What users meet at the command line: errors, exit codes, signals and pipes.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;

use kafka_protocol::messages::ApiKey;
use rustix::process::Signal;
use socket2::{Domain, Socket, Type};

use crate::support::faults::{Faults, STALL};
use crate::support::{Kafka, Running, Topic, admin, embedded, engine, engine_command, judge, unique};

#[test]
fn an_unreachable_broker_is_an_error_for_every_command() {
    // Bound and not listening, so that it refuses connections and no one else can take it.
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    let commands = ["", "produce --topic t", "consume --topic t", "route --from t --group g", "replay --from t"];
    for running in commands.map(|command| engine(&format!("{command} -b {address} --report {{report}}"))) {
        let run = running.exits(1);
        run.says(&format!("cannot reach a broker at {address}")).says("refused").says("Check the address");
        assert_eq!((&run.report["ok"], &*run.stdout), (&false.into(), ""));
        assert!(!run.stderr.contains("embedded"));
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn an_unknown_topic_is_an_error_and_is_not_created() {
    let brokers = Kafka::shared().bootstrap.clone();
    let name = unique("missing");
    let commands = ["produce --topic", "consume --topic", "route --group g --from", "replay --from"];
    let remedies = ["--create-topics", "topics create", "--create-topics", "topics create"];
    let runs = commands.map(|command| engine(&format!("{command} {name} -b {brokers}")));
    for (running, remedy) in runs.into_iter().zip(remedies) {
        running.exits(1).says(&format!("topic '{name}' does not exist")).says(remedy);
    }
    assert!(!admin::topic_names(&brokers).contains(&name));
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_record_too_large_names_the_limit_to_raise() {
    let topic = Topic::configured(&Kafka::shared().bootstrap, 1, "max.message.bytes=2000");
    for (bytes, limit) in [(2_000_000, "max.request.size"), (10_000, "max.message.bytes")] {
        let run = topic.run(&format!("produce --num-records 1 --record-size {bytes}")).exits(1);
        run.says(limit).reports([("acknowledged", 0), ("failed", 1), ("unknown", 0)]);
    }
    assert_eq!(topic.size(), 0);
}

#[test]
fn wrong_usage_exits_with_2_and_says_what_to_write() {
    for (arguments, cause, remedy) in [
        ("--num-recods 5", "--num-recods", "--num-records"),
        ("--throughput 0", "--throughput", "-1 for unlimited"),
        ("--record-size 9..1", "--record-size", "range"),
        ("--cores 8000-8001", "8000-8001", "Choose from"),
        ("-X linger.ms=soon", "linger.ms=soon is invalid", "Correct it"),
        ("-X acks=1 -X enable.idempotence=true", "idempotence needs acks=all", "Set acks=all"),
        ("produce --topic t", "no broker is named", "-b HOST:PORT"),
        ("consume --topic a/b", "a/b", "letters"),
        ("route --from t", "required", "--group"),
    ] {
        engine(arguments).exits(2).says(cause).says(remedy);
    }
}

#[test]
fn a_signal_has_each_command_drain_commit_and_summarise() {
    let (_broker, address) = embedded();
    for signal in [Signal::INT, Signal::TERM] {
        let topic = Topic::routed(&address, 2);
        let producer = topic.run("produce --duration 1h --throughput 1000 --record-size 20");
        let mut router = topic.run("route");
        let mut consumer = topic.outputs[0].run("consume --group {t}");
        consumer.runs_until_it_prints(10);
        router.runs_until("it has committed", |_| topic.committed() > 0);

        let [consumed, routed, produced] = [consumer, router, producer].map(|running| {
            running.signal(signal);
            running.exits(0)
        });
        produced.says("acknowledged, 0 failed").reports([("acknowledged", topic.size())]);
        routed.says("dead-lettered").reports([("routed", topic.committed()), ("unconfirmed", 0)]);
        consumed.says("consumed").reports([("consumed", consumed.lines().len() as u64)]);
        assert!(topic.outputs[0].committed() >= consumed.count("consumed"));
    }
}

#[test]
fn a_second_signal_exits_without_waiting_for_the_drain() {
    let (_broker, address) = embedded();
    let topic = Topic::new(&address, 1);
    let proxy = Faults::default().reply(ApiKey::Produce, |_| STALL).before(&address);
    let patient = "-X drain.timeout.ms=3600000 -X delivery.timeout.ms=3600000";
    let mut producer = topic.run_via(&proxy.address, &format!("produce --num-records 1 {patient}"));
    producer.runs_until("a record is in flight", |_| proxy.strikes() > 0);
    producer.signal(Signal::INT);
    producer.runs_until_it_says("a second signal exits at once");
    producer.signal(Signal::INT);
    producer.exits(1);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn consume_reads_everything_without_a_group_and_only_the_news_with_one() {
    let topic = Topic::new(&Kafka::shared().bootstrap, 3);
    let lines = |options: &str| topic.run(&format!("consume --until-end {options}")).exits(0).lines().len();
    assert_eq!((lines(""), lines("--group {t}")), (0, 0));
    topic.fill(300);
    assert_eq!((lines(""), lines("--group {t} --shards-per-core 2"), topic.committed()), (300, 300, 300));
    topic.fill(50);
    assert_eq!((lines("--shards-per-core 2"), lines("--group {t}"), topic.committed()), (350, 50, 350));

    let quiet = topic.run("consume --until-end --quiet").exits(0);
    assert_eq!((quiet.count("consumed"), &*quiet.stdout), (350, ""));
}

#[test]
#[ignore = "needs Apache Kafka"]
fn what_consume_prints_produce_copies_byte_for_byte() {
    let brokers = Kafka::shared().bootstrap.clone();
    let original = Topic::new(&brokers, 3);
    let copy = Topic::new(&brokers, 3);
    let command = format!("generate -b {brokers} --topic {original} --count 200 --seed 3 --content-max 200");
    judge::run::<serde_json::Value>(&command, "");
    let printed = original.run("consume --until-end").exits(0).stdout;
    copy.run("produce --input - --keep-partitions").input(printed).exits(0).reports([("acknowledged", 200)]);
    assert_eq!(copy.java_reads(), original.java_reads());
}

#[test]
fn consume_ends_quietly_at_a_closed_pipe_and_commits_nothing_unwritten() {
    let (_broker, address) = embedded();
    let topic = Topic::new(&address, 1);
    topic.fill(5_000);
    let mut consumer = Running::piped(engine_command(), &topic.arguments(&address, "consume --group {t}"));
    let first = BufReader::new(consumer.child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(first.contains(r#""offset":0"#), "{first}");

    let run = consumer.exits(0);
    assert!(!run.stderr.contains("panicked") && !run.stderr.contains("error"), "{}", run.stderr);
    // The pipe and its reader took at most 72 KiB, and no line is under 200 bytes.
    assert!(topic.committed() < 400);
}

#[test]
fn a_broker_of_several_nodes_spreads_its_leaders_and_serves_on_each() {
    for (options, stored) in [("", 2_000), ("--discard", 0)] {
        let mut broker = engine(&format!("broker --listen 0 --nodes 5 {options}"));
        broker.runs_until_it_prints(1);
        let address = broker.stdout().trim().to_owned();
        let topic = Topic::new(&address, 10);

        let metadata = admin::metadata(&address, Some(&topic.to_string()));
        let ports: BTreeSet<_> = metadata.brokers.iter().map(|node| node.port).collect();
        assert_eq!(ports.len(), 5);
        let partitions = &metadata.topics[0].partitions;
        let leaders: Vec<_> = partitions.iter().map(|partition| partition.leader_id.0).collect();
        assert_eq!(leaders, [1, 2, 3, 4, 5, 1, 2, 3, 4, 5]);
        for partition in partitions {
            assert!(partition.replica_nodes.len() == 3 && partition.replica_nodes.contains(&partition.leader_id));
        }

        topic.run("produce --num-records 2000 --keys 1000").exits(0).reports([("acknowledged", 2_000)]);
        topic.run("consume --until-end --quiet").exits(0).reports([("consumed", stored)]);
        drop(topic);
        broker.stop();
    }
}
