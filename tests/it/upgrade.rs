//! A group of routers goes from an earlier release to this build, one process at a time and under load.
//!
//! It needs that release's binary, so it is a test target of its own, which only `tests/upgrade` runs.

#[allow(dead_code, unused_imports, reason = "the other tests use the rest")]
mod support;

use std::process::Command;

use kafka_protocol::messages::ApiKey;
use rustix::process::Signal;

use support::faults::{Faults, Switch};
use support::proxy::Verdict;
use support::{Finished, Kafka, Running, Topic, engine, engine_command, wait_until};

const ROUTERS: usize = 3;
/// Instance names. The first router is stopped, and the others are killed. A hyphen changes the transactional id.
const INSTANCES: [&str; ROUTERS] = ["router-0", "router1", "router-2"];
/// This outlasts the test's patience, so a process must take over from its predecessor by name, not by waiting.
const LONG_TIMEOUT_MS: u32 = 900_000;
const DRAIN: &str = "-X drain.timeout.ms=120000";

fn earlier_release() -> Command {
    Command::new(std::env::var_os("UPGRADE_FROM").expect("UPGRADE_FROM names no binary: run tests/upgrade"))
}

fn start_router(program: Command, topic: &Topic, brokers: &str, index: usize) -> Running {
    let instance = INSTANCES[index];
    // A transaction that was left open under another id can only time out.
    let transaction_timeout_ms = if index == 2 { 20_000 } else { LONG_TIMEOUT_MS };
    let timeouts =
        format!("-X session.timeout.ms={LONG_TIMEOUT_MS} -X transaction.timeout.ms={transaction_timeout_ms}");
    Running::start(program, &topic.arguments(brokers, &format!("route --instance {instance} {timeouts} {DRAIN}")))
}

/// Waits until the group is whole, and has routed more than had been produced by then.
#[track_caller]
fn await_traffic(topic: &Topic, producer: &mut Running, routers: &mut [Running]) {
    let mut await_that = |what, condition: &dyn Fn() -> bool| {
        wait_until(what, || {
            producer.assert_running();
            routers.iter_mut().for_each(Running::assert_running);
            condition()
        });
    };
    await_that("the group is whole", &|| topic.members() == Some(ROUTERS));
    let wanted = topic.size() + 2_000;
    await_that("new messages are routed", &|| topic.committed() > wanted);
}

/// A router that only stood by would show nothing.
#[track_caller]
fn assert_took_part(router: &Finished) {
    assert!(router.count("routed") > 0, "{}", router.stderr);
}

#[test]
fn routers_that_are_replaced_one_at_a_time_route_each_message_once() {
    let kafka = Kafka::own("");
    let brokers = &kafka.bootstrap;
    let topic = Topic::routed(brokers, 2 * ROUTERS);
    let proxies = [(); 2].map(|()| {
        let no_commits = Switch::default();
        let faults = Faults::default().request(ApiKey::EndTxn, no_commits.guard(|_| Some(Verdict::Hold)));
        (faults.before(brokers), no_commits)
    });
    let proxy_of = |index: usize| Some(&proxies[index.checked_sub(1)?]);

    let load = format!("produce --duration 24h --throughput 500 --record-size 10..50 --keys 1000 {DRAIN}");
    let mut producer = Running::start(earlier_release(), &topic.arguments(brokers, &load));
    let address = |index| proxy_of(index).map_or(brokers, |(proxy, _)| &proxy.address);
    let mut routers =
        Vec::from_iter((0..ROUTERS).map(|index| start_router(earlier_release(), &topic, address(index), index)));
    await_traffic(&topic, &mut producer, &mut routers);

    for index in 0..ROUTERS {
        let mut earlier = routers.remove(index);
        let how = if let Some((proxy, no_commits)) = proxy_of(index) {
            no_commits.turn(true);
            earlier.runs_until("it has a transaction open", |_| proxy.strikes() > 0);
            earlier.signal(Signal::KILL);
            earlier.finish();
            "kill -9 with a transaction open"
        } else {
            assert_took_part(&earlier.stop());
            "SIGTERM"
        };
        routers.insert(index, start_router(engine_command(), &topic, brokers, index));
        await_traffic(&topic, &mut producer, &mut routers);
        println!("router {} of {ROUTERS} replaced after {how}. {} routed so far", index + 1, topic.committed());
    }

    let acknowledged = producer.stop().count("acknowledged");
    routers[0].runs_until("all is routed", |_| topic.committed() == topic.size());
    routers.into_iter().for_each(|router| assert_took_part(&router.stop()));

    topic.assert_routed_once(acknowledged);
    println!("Java: {acknowledged} messages, 0 lost, 0 duplicated, 0 reordered");
    let audit = engine(&format!("audit -b {brokers} --from {topic} --group {topic} --report {{report}}")).exits(0);
    print!("audit:\n{}", audit.stdout);
    audit.reports([("verified", acknowledged), ("not_routed_yet", 0)]);
    audit.reports([("lost", 0), ("duplicated", 0), ("reordered", 0)]);
}
