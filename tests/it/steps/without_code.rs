//! `route` with several inputs and destinations, changes, repeats and new rules, and what `audit` makes of them.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use kafka_protocol::messages::{ApiKey, ProduceRequest};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use super::{java_reads, java_writes};
use crate::support::faults::Faults;
use crate::support::proxy::Verdict;
use crate::support::{Kafka, Topic, engine, one_core};

fn keys(topic: &Topic) -> String {
    let mut keys = Vec::from_iter(java_reads(topic).into_iter().map(|(key, _)| key));
    keys.sort();
    keys.join(" ")
}

#[test]
#[ignore = "needs Apache Kafka"]
fn two_inputs_are_copied_changed_and_replayed_and_audit_follows() {
    let first = Topic::routed(&Kafka::shared().bootstrap, 1);
    let second = Topic::new(&first.brokers, 1);
    let [high, all, _, errors] = &first.outputs[..] else { unreachable!() };
    java_writes(
        &first,
        [("big", json!({"items": [{"cents": 1}, {"cents": 900}], "card": "4111"})), ("bad1", json!(7))],
    );
    java_writes(&second, [("small", json!({"items": [], "card": "4222"})), ("bad2", json!(8))]);
    let rules = NamedTempFile::new().unwrap();
    std::fs::write(
        &rules,
        format!("any body.items.*.cents > 500 and (key in (big, huge) or body.vip): {high}, {all}\ndefault: {all}"),
    )
    .unwrap();
    let common = format!("-b {} --errors-to {errors} --report {{report}}", first.brokers);
    let steps = format!(
        "--format json --routes {} --redact body.card --set body.seen=true --set header.via=router --group {first} {common}",
        rules.path().display()
    );

    let run = engine(&format!("route --from {first}:3,{second}:1 --until-end {steps} {}", one_core())).exits(0);
    run.reports([("routed", 2), ("dead_lettered", 2)]);
    let second_input = &run.report["inputs"][&second.name];
    assert_eq!((&second_input["records"], &second_input["lag"]), (&json!(2), &json!(0)));
    assert_eq!([high, all, errors].map(keys), ["big", "big small", "bad1 bad2"]);
    assert_eq!(java_reads(high)[0].1, json!({"items": [{"cents": 1}, {"cents": 900}], "card": null, "seen": true}));
    assert_eq!(high.java_reads()[0].header("via").as_deref(), Some("router"));

    let audit = engine(&format!("audit --from {first},{second} {steps}")).exits(0);
    audit.reports([("lost", 0), ("duplicated", 0), ("dropped", 1), ("verified", 7)]).says("is not checked");
    std::fs::write(&rules, format!("default: {high}, {all}")).unwrap();
    let audit = engine(&format!("audit --from {second} {steps}")).exits(1);
    let lost =
        Vec::from_iter(audit.report["parts"].as_array().unwrap().iter().map(|part| json!([part["to"], part["lost"]])));
    assert_eq!(Value::from(lost), json!([[high.name, 1], [all.name, 0]]));

    engine(&format!("replay --from {second} {common}")).exits(0).reports([("routed", 1), ("dropped", 1)]);
    assert_eq!(keys(&second), "bad2 bad2 small");
    let both = engine(&format!("consume -b {} --topic {first}:1,{second}:1 --format json --until-end", first.brokers))
        .exits(0);
    assert_eq!(both.lines().iter().filter(|line| line["topic"] == second.name).count(), 3);
    assert_eq!(both.lines().len(), 5);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn repeats_are_dropped_across_runs_and_audit_excuses_only_those() {
    let input = Topic::routed(&Kafka::shared().bootstrap, 1);
    let steps = "--format json --route key==test:drop --route default:{t}.high --dedupe-by body.id";
    java_writes(&input, [("test", json!({"id": 1}))]);
    for (records, dropped) in [([("a", 1), ("b", 2), ("c", 1)], 2), ([("d", 2), ("e", 3), ("f", 1)], 2)] {
        java_writes(&input, records.map(|(key, id)| (key, json!({"id": id}))));
        let folder = TempDir::new().unwrap();
        let run = input.run(&format!("route --until-end {steps} -X state.dir={}", folder.path().display())).exits(0);
        run.reports([("dropped", dropped)]);
    }
    assert_eq!(keys(&input.outputs[0]), "a b e");
    let other = format!(
        "route -b {} --from {{t}} --group {{t}}-other --state-topic {{t}}.state --start-over {steps}",
        input.brokers
    );
    engine(&other.replace("{t}", &input.name)).exits(1).says("holds state");
    let audit = |steps: &str| {
        engine(
            &format!("audit -b {} --from {{t}} --group {{t}} --report {{report}} {steps}", input.brokers)
                .replace("{t}", &input.name),
        )
    };
    audit(steps).exits(0).reports([("verified", 3), ("dropped", 4), ("lost", 0)]);
    audit(&steps.replace("body.id", "key")).exits(1).reports([("lost", 3)]);
    audit(&format!("{steps} --offsets 0:3..")).exits(1).reports([("lost", 0), ("unchecked", 2)]);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn sighup_brings_good_rules_into_force_and_leaves_bad_ones_out() {
    let input = Topic::routed(&Kafka::shared().bootstrap, 2);
    let rules = NamedTempFile::new().unwrap();
    let write = |text: &str| std::fs::write(&rules, text.replace("{t}", &input.name)).unwrap();
    write("default:{t}.high");
    let mut router = input.run(&format!("route --format json --routes {}", rules.path().display()));
    let revisions = [
        ("a", "default {t}.low", "line 1, column 9"),
        ("b", "default:{t}.absent", "does not exist"),
        ("c", "default:{t}.normal,{t}.low", "read again"),
        ("d", "default:{t}.low", "read again"),
        ("e", "", "the rules are empty"),
    ];
    for (key, text, answer) in revisions {
        java_writes(&input, [(key, json!({}))]);
        router.runs_until("it is routed", |_| input.committed() == input.size());
        let before = router.stderr().matches(answer).count();
        write(text);
        router.signal(Signal::HUP);
        router.runs_until(answer, |router| router.stderr().matches(answer).count() > before);
    }
    router.stop().reports([("routed", 5), ("transactions_aborted", 0)]);
    assert_eq!(Vec::from_iter(input.outputs.iter().map(keys)), ["a b c", "d", "d e", ""]);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_change_of_rules_under_load_falls_between_two_transactions() {
    let input = Topic::routed(&Kafka::shared().bootstrap, 2);
    // The topics that each transaction has written to.
    let transactions = Arc::new(Mutex::new(vec![BTreeSet::new()]));
    let [written, ended] = [(); 2].map(|()| transactions.clone());
    let faults = Faults::default()
        .request(ApiKey::Produce, move |frame| {
            let topics = frame.decode::<ProduceRequest>().topic_data.into_iter().map(|topic| topic.name);
            written.lock().unwrap().last_mut()?.extend(topics);
            Some(Verdict::Forward)
        })
        .request(ApiKey::EndTxn, move |_| {
            ended.lock().unwrap().push(BTreeSet::new());
            Some(Verdict::Forward)
        });
    let proxy = faults.before(&input.brokers);
    let rules = NamedTempFile::new().unwrap();
    let send_to = |output: &Topic| std::fs::write(&rules, format!("default:{output}")).unwrap();
    send_to(&input.outputs[0]);
    // With these, only a change of rules ends a transaction, and its batches go out while it is open.
    let pace = "-X commit.interval.ms=60000 -X transaction.timeout.ms=600000 -X linger.ms=5";
    let mut router = input.run_via(&proxy.address, &format!("route --routes {} {pace}", rules.path().display()));
    let load = input.run("produce --duration 1h --throughput 500 --record-size 20");
    for pair in input.outputs[..3].windows(2) {
        router.runs_until("it routes by the present rules", |_| pair[0].size() > 100);
        send_to(&pair[1]);
        router.signal(Signal::HUP);
    }
    router.runs_until("it routes by the last rules", |_| input.outputs[2].size() > 100);
    load.stop();
    router.stop().reports([("transactions_aborted", 0)]);
    let transactions = transactions.lock().unwrap();
    assert!(transactions.iter().all(|topics| topics.len() <= 1), "{transactions:?}");
}
