//! Takes each order once, urgent ones first: asks a slow service about it, keeps each customer's total, and writes an
//! audit event beside it. All of that survives a crash at any moment.
//!
//! `order_service BROKERS INSTANCE [SETTING=VALUE]...` reads orders such as `{"id": "o-1", "cents": 250}`, keyed by
//! their customer, from `orders.high` and `orders.low`. It writes to `orders.accepted`, `orders.audit` and `orders.errors`.

use std::time::Duration;

use oms_engine::{Call, Config, Context, Failure, Field, Format, Message, Record, Topology};

const WEEK: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// Stands for a request to another service. It may be made twice for an order, so it changes nothing.
async fn look_up_risk(cents: i64) -> std::io::Result<&'static str> {
    tokio::time::sleep(Duration::from_millis(10)).await;
    Ok(if cents > 100_000 { "high" } else { "low" })
}

fn cents(order: &Message<'_>) -> Result<i64, Failure> {
    match order.field("cents") {
        Some(Field::Integer(cents @ 0..)) => Ok(cents),
        _ => Err(Failure::permanent("the order has no amount")),
    }
}

/// The total and the event are committed with the order, or not at all.
fn book(order: &mut Message<'_>, risk: &&str, context: &mut Context<'_>) -> Result<(), Failure> {
    let customer = order.key().ok_or_else(|| Failure::permanent("the order has no customer"))?;
    let before = context.get(customer).and_then(|bytes| bytes.try_into().ok()).map_or(0, i64::from_be_bytes);
    let total = before.checked_add(cents(order)?).ok_or_else(|| Failure::permanent("the total is too large"))?;
    context.put(customer, total.to_be_bytes());

    let event = serde_json::json!({"order": order.id(), "risk": risk, "total": total}).to_string();
    context.emit(Record::new("orders.audit", &event).key(customer));
    order.set_kafka_header("risk", risk);
    Ok(())
}

fn service() -> Topology {
    let risk = Call::future(|order| {
        let cents = cents(order);
        async move { look_up_risk(cents?).await.map_err(Failure::transient) }
    });
    Topology::weighted_sources([("orders.high", 9), ("orders.low", 1)], "order-service")
        .format(Format::Json)
        .state("orders.state")
        .errors_to("orders.errors")
        .dedupe(WEEK, |order, id| id.extend(order.id().as_bytes()))
        .call(risk.timeout(Duration::from_secs(5)).then(book))
        .output("orders.audit")
        .sink("orders.accepted")
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [brokers, instance, settings @ ..] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        return Err("usage: order_service BROKERS INSTANCE [SETTING=VALUE]...".into());
    };
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let mut config = Config::new(brokers)?;
    for setting in settings {
        let (key, value) = setting.split_once('=').ok_or("write a setting as KEY=VALUE")?;
        config = config.set(key, value)?;
    }
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_time().build()?;
    let handle = runtime.handle().clone();
    // Tokio's timers find their runtime through the thread that polls them.
    let service = service().on_shard_start(move || std::mem::forget(handle.enter()));
    service.instance(instance).start(&config)?.finished().wait()?;
    Ok(())
}
