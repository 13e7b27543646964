//! The window and the state, through the tools that users get. `OMS_STEP_SEEDS=A..B` chooses other seeds.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{Committed, CommittedRecord, Driver, Simulation};
use crate::{Call, Context, ErrorKind, Event, Failure, Field, Format, Message, Record, Topology};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

fn seeds(default: Range<u64>) -> Range<u64> {
    let text = std::env::var("OMS_STEP_SEEDS").ok();
    let chosen = text.as_ref().and_then(|text| text.split_once(".."));
    chosen.map_or(default, |(first, end)| first.parse().unwrap()..end.parse().unwrap())
}

fn number(message: &Message<'_>, path: &str) -> i64 {
    if let Some(Field::Integer(number)) = message.field(path) { number } else { 0 }
}

fn text(bytes: &Option<Vec<u8>>) -> &str {
    str::from_utf8(bytes.as_ref().unwrap()).unwrap()
}

fn values(records: &[CommittedRecord]) -> Vec<&str> {
    records.iter().map(|record| text(&record.value)).collect()
}

fn add(context: &mut Context<'_>, key: &[u8], amount: i64) -> i64 {
    let sum = amount + context.get(key).map_or(0, |bytes| i64::from_be_bytes(bytes.try_into().unwrap()));
    context.put(key, sum.to_be_bytes());
    sum
}

fn by_id(message: &Message<'_>, id: &mut Vec<u8>) {
    id.extend(number(message, "id").to_be_bytes());
}

/// Two inputs, dedupe, a call, a total for each customer and one for each partition, and an event beside each order.
fn order_service(dedupe: impl FnOnce(Topology) -> Topology) -> Topology {
    let flaky = Arc::new(AtomicU32::new(0));
    let check = Call::future(move |order| {
        let result = match (number(order, "amount"), flaky.fetch_add(1, Ordering::Relaxed) % 23) {
            (_, 0) => Err(Failure::transient("it is busy")),
            (..0, _) => Err(Failure::permanent("the amount is negative")),
            (amount, _) => Ok(amount),
        };
        std::future::ready(result)
    });
    let total = check.then(|order, amount, context| {
        let customer = order.key().unwrap();
        let total = add(context, customer, *amount);
        // All keys share this one, so that records read what is not final.
        let serial = add(context, b"", 1);
        let event = format!("{} {amount} {total} {serial}", number(order, "id"));
        context.emit(Record::new("audit", &event).key(customer));
        // Now and then this fills a small window.
        if serial % 5 == 0 {
            context.put(customer.repeat(2), [0; 6_000]);
        }
        // This comes after the writes, which must then be undone.
        if *amount == 13 { Err(Failure::permanent("the amount is unlucky")) } else { Ok(()) }
    });
    let source = Topology::weighted_sources([("high", 4), ("low", 1)], "service").format(Format::Json).state("state");
    dedupe(source).call(total).output("audit").errors_to("errors").attempts(50).sink("orders")
}

struct Order {
    topic: &'static str,
    customer: String,
    id: i64,
    amount: i64,
    json: String,
}

/// Some come twice. Of a pair, the first may be one that fails.
fn orders(seed: u64) -> Vec<Order> {
    let mut random = fastrand::Rng::with_seed(seed);
    let customers = random.i64(1..30);
    let order = |serial: i64| {
        let id = if random.u8(..5) == 0 { random.i64(0..=serial) } else { serial };
        let amount = random.i64(-1..20);
        let topic = if random.u8(..3) == 0 { "high" } else { "low" };
        let json = format!(r#"{{"id":{id},"amount":{amount},"serial":{serial}}}"#);
        Order { topic, customer: format!("customer-{}", id % customers), id, amount, json }
    };
    (0..200).map(order).collect()
}

fn simulate(topology: &Topology, seed: u64) -> (Vec<Order>, Committed) {
    let orders = orders(seed);
    let records = orders.iter().map(|order| Record::new(order.topic, &order.json).key(&order.customer));
    let committed =
        Simulation::new(topology).seed(seed).run(records).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    (orders, committed)
}

/// What is wrong with the output, if it is not that of taking the orders one by one.
fn judge(orders: &[Order], committed: &Committed) -> Result<(), String> {
    let check = |holds: bool, what: &dyn std::fmt::Debug| if holds { Ok(()) } else { Err(format!("{what:?}")) };
    let by_json = BTreeMap::from_iter(orders.iter().enumerate().map(|(serial, order)| (&*order.json, (serial, order))));
    let mut ids = BTreeSet::new();
    let mut totals = BTreeMap::<&str, i64>::new();
    let mut serials = BTreeMap::<i32, i64>::new();
    let mut last_taken = BTreeMap::new();
    check(committed.topic("orders").len() == committed.topic("audit").len(), &"orders and events differ in number")?;
    for (record, event) in committed.topic("orders").iter().zip(committed.topic("audit")) {
        let (serial, order) = by_json[text(&record.value)];
        check(ids.insert(order.id), &("a duplicate has passed", order.id))?;
        check(last_taken.insert((order.topic, record.partition), serial) < Some(serial), &("out of order", serial))?;
        *totals.entry(&order.customer).or_default() += order.amount;
        *serials.entry(record.partition).or_default() += 1;
        let expected =
            format!("{} {} {} {}", order.id, order.amount, totals[&*order.customer], serials[&record.partition]);
        check(text(&event.value) == expected, &(text(&event.value), expected))?;
    }
    let is_good = |order: &&Order| order.amount >= 0 && order.amount != 13;
    let wanted = BTreeSet::from_iter(orders.iter().filter(is_good).map(|order| order.id));
    check(ids == wanted, &("orders are missing", &wanted - &ids))?;
    let letters = values(committed.topic("errors"));
    check(BTreeSet::from_iter(&letters).len() == letters.len(), &"a dead letter has come twice")?;
    for order in orders {
        // One that fails is dropped instead if a good twin has come before it.
        let is_letter = letters.contains(&&*order.json);
        check(
            if is_good(&order) { !is_letter } else { is_letter || ids.contains(&order.id) },
            &("its fate is wrong", &order.json),
        )?;
    }
    Ok(())
}

#[test]
fn every_order_and_every_total_is_exact_whatever_fails() {
    let mut aborts = 0;
    for seed in seeds(0..40) {
        let (orders, committed) = simulate(&order_service(|source| source.dedupe(DAY, by_id)), seed);
        judge(&orders, &committed).unwrap_or_else(|flaw| panic!("seed {seed}: {flaw}"));
        aborts += committed.aborts();
    }
    assert!(aborts > 0 || seeds(0..40).count() < 40);
}

#[test]
fn the_simulation_catches_state_that_an_abort_does_not_undo() {
    let is_caught = (0..40).any(|seed| {
        let seen = Arc::new(Mutex::new(BTreeSet::new()));
        // It forgets what fails, as it should, but not what is read again.
        let is_new = move |order: &Message<'_>| {
            matches!(number(order, "amount"), ..0 | 13) || seen.lock().unwrap().insert(number(order, "id"))
        };
        let (orders, committed) = simulate(&order_service(|source| source.filter(is_new)), seed);
        judge(&orders, &committed).is_err_and(|flaw| flaw.contains("orders are missing"))
    });
    assert!(is_caught);
}

#[test]
fn a_seed_replays_exactly() {
    let run = |seed| simulate(&order_service(|source| source.dedupe(DAY, by_id)), seed).1;
    assert!(run(1) == run(1) && run(1) != run(2));
}

fn json(group: &str) -> Topology {
    Topology::source("in", group).format(Format::Json)
}

#[test]
fn a_retry_undoes_what_the_step_has_done_and_makes_no_call_again() {
    let calls = Arc::new(AtomicU32::new(0));
    let counted = calls.clone();
    let mut failures_left = 2;
    let call = Call::blocking(1, move |_| {
        let calls = counted.clone();
        move || Ok(calls.fetch_add(1, Ordering::Relaxed))
    });
    let topology = json("g").state("state").output("events").map(|message| message.set_kafka_header("before", "yes"));
    let topology = topology.call(call).process_with(move |message, context| {
        let sum = add(context, b"sum", 1).to_string();
        context.emit(Record::new("events", &sum));
        message.set_content([message.content(), b" "].concat());
        failures_left -= 1;
        if failures_left >= 0 { Err(Failure::transient("not yet")) } else { Ok(()) }
    });
    let committed = Driver::new(&topology.sink("out")).unwrap().pipe(Record::new("in", "1")).unwrap();
    assert_eq!((values(committed.topic("events")), values(committed.topic("out"))), (vec!["1"], vec!["1 "]));
    assert_eq!((committed.topic("out")[0].header("before"), calls.load(Ordering::Relaxed)), (Some(&b"yes"[..]), 1));
}

#[test]
fn a_retry_holds_up_only_its_own_key() {
    let calls = Arc::new(Mutex::new(Vec::new()));
    let noted = calls.clone();
    let call = Call::future(move |message| {
        let mut calls = noted.lock().unwrap();
        calls.push(number(message, "n"));
        let is_failing = number(message, "n") == 0 && calls.len() < 12;
        std::future::ready(if is_failing { Err(Failure::transient("not yet")) } else { Ok(()) })
    });
    let bodies = Vec::from_iter((0..5).map(|n| format!(r#"{{"n":{n}}}"#)));
    let records = bodies.iter().zip(["a", "b", "a", "b", "c"]).map(|(body, key)| Record::new("in", body).key(key));
    let committed = Driver::new(&json("g").call(call).sink("out")).unwrap().pipe_all(records).unwrap();
    assert_eq!(*calls.lock().unwrap(), [0, 1, 3, 4, 0, 0, 0, 0, 0, 0, 0, 0, 2]);
    assert_eq!(values(committed.topic("out")), bodies);
}

#[test]
fn a_record_with_one_output_that_cannot_go_has_none_and_changes_no_state() {
    let topology = json("g").state("state").output("events").process_with(|message, context| {
        let sum = add(context, b"sum", 1).to_string();
        context.emit(Record::new("events", &sum));
        match message.field("to") {
            Some(Field::Text(topic)) => context.forward(message, topic),
            Some(Field::Integer(partition)) => context.emit(Record::new("events", "").partition(partition as i32)),
            _ => {}
        }
        Ok(())
    });
    let mut driver = Driver::new(&topology.sink("out")).unwrap();
    for to in ["\"absent\"", "\"in\"", "\"state\"", "\"a/b\"", "7", "-1"] {
        let committed = driver.pipe(Record::new("in", &format!(r#"{{"to": {to}}}"#))).unwrap();
        assert_eq!(Vec::from_iter(committed.topics()), ["in.errors"], "{to}");
        assert_eq!(committed.topic("in.errors")[0].header("oms.error.cause"), Some(&b"unroutable"[..]));
    }
    assert_eq!(values(driver.pipe(Record::new("in", "{}")).unwrap().topic("events")), ["1"]);
}

#[test]
fn an_id_is_a_duplicate_until_its_time_to_live_is_over() {
    let mut driver =
        Driver::new(&json("g").state("state").dedupe(Duration::from_secs(1_000_000), by_id).sink("out")).unwrap();
    let mut passes = |pause| {
        driver.advance(Duration::from_secs(pause));
        driver.pipe(Record::new("in", r#"{"id": 1}"#)).unwrap().topic("out").len()
    };
    assert_eq!([0, 999_000, 1_001, 0].map(&mut passes), [1, 0, 1, 0]);
}

#[test]
fn inputs_with_a_backlog_get_their_weights() {
    let topology = Topology::weighted_sources([("high", 9), ("low", 1)], "g").format(Format::Raw).sink("out");
    let mut driver = Driver::new(&topology).unwrap();
    let records = ["low", "high"].into_iter().flat_map(|topic| std::iter::repeat_n(Record::new(topic, topic), 2_000));
    let committed = driver.pipe_all(records).unwrap();
    let sources = values(committed.topic("out"));
    assert_eq!(sources[..2_000].iter().filter(|source| **source == "high").count(), 1_800);
    assert_eq!(sources.len(), 4_000);
}

#[test]
fn steps_hear_of_their_partitions_and_commits() {
    let events = Arc::new(Mutex::new(Vec::new()));
    let noted = events.clone();
    let topology =
        json("g").on_event(move |event: Event<'_>| noted.lock().unwrap().push(format!("{event:?}"))).sink("out");
    Driver::new(&topology).unwrap().pipe(Record::new("in", "1")).unwrap();
    let assigned = r#"Assigned { topic: "in", partition: 0 }"#;
    let events = std::mem::take(&mut *events.lock().unwrap());
    assert_eq!(
        (&*events[0], &**events.last().unwrap()),
        (assigned, r#"Committed { topic: "in", partition: 0, offset: 1 }"#)
    );
}

#[test]
fn state_without_a_topic_stops_the_router() {
    let topology = json("g")
        .process_with(|_, context| {
            context.put("a", "b");
            Ok(())
        })
        .sink("out");
    let error = Driver::new(&topology).unwrap().pipe(Record::new("in", "1")).unwrap_err();
    assert_eq!((error.kind(), error.remedy()), (ErrorKind::Config, "Name its topic with Topology::state"));
    assert_eq!(Driver::new(&json("g").dedupe(DAY, by_id).sink("out")).unwrap_err().kind(), ErrorKind::Config);
}

#[test]
fn a_dead_letter_that_runs_again_keeps_what_it_wrote_before_its_call() {
    // Each order needs the one before it, whose call may end later.
    let next = Call::future(|_| std::future::ready(Ok(()))).then(|order, (), context| {
        if add(context, b"last", 1) == number(order, "id") { Ok(()) } else { Err(Failure::permanent("it is early")) }
    });
    let topology = json("g").state("state").dedupe(DAY, by_id).call(next).sink("out");
    let bodies = Vec::from_iter((1..=100).map(|id| format!(r#"{{"id":{id}}}"#)));
    for seed in 0..3 {
        let records = bodies.iter().chain(&bodies).map(|body| Record::new("in", body));
        let committed =
            Simulation::new(&topology).partitions(1).set("window.records", "1000").seed(seed).run(records).unwrap();
        assert_eq!(
            (values(committed.topic("out")), committed.topic("in.errors").len()),
            (Vec::from_iter(bodies.iter().map(|it| &**it)), 0)
        );
    }
}
