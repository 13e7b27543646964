//! The values that the benchmarks send. They are the same on every run.

use oms_engine::Schemas;
use oms_engine::internals::formats;
use oms_protocol::message::{Body, Header, Message, MetadataBuffer};
use oms_protocol::wire::Encode;

/// So many differ that no codec meets one twice in a batch.
const DISTINCT: usize = 2_048;
const TIMESTAMP_MS: i64 = 1_800_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Payload {
    /// What the engine generates: 2.7 KB on average, of which a codec saves next to nothing.
    Standard,
    /// 100 random bytes.
    Small,
    /// An order of about 1 KB, which LZ4 shrinks to about a quarter.
    Json,
    /// An order of about 1 KB in `order.avsc`, which takes more items.
    Avro,
}

impl Payload {
    pub fn name(self) -> &'static str {
        match self {
            Self::Standard => "standard message",
            Self::Small => "100-byte value",
            Self::Json => "1 KB of JSON",
            Self::Avro => "1 KB of Avro",
        }
    }

    pub fn values(self) -> Vec<Vec<u8>> {
        let random = &mut fastrand::Rng::with_seed(1);
        let orders = Schemas::new().avro(include_str!("order.avsc")).expect("it is valid");
        let value = |number| match self {
            Self::Standard => message(random, number),
            Self::Small => noise(random, 100),
            Self::Json => order(random, number, 8).into_bytes(),
            Self::Avro => formats::write(&orders, &order(random, number, 27), false).expect("it fits"),
        };
        (0..DISTINCT).map(value).collect()
    }
}

fn noise(random: &mut fastrand::Rng, len: usize) -> Vec<u8> {
    std::iter::repeat_with(|| random.u8(..)).take(len).collect()
}

fn message(random: &mut fastrand::Rng, number: usize) -> Vec<u8> {
    let priority = random.u8(1..=10);
    let content_len = random.usize(100..=5_099);
    let mut metadata = MetadataBuffer::default();
    let header =
        Header { version: 1, kind: random.u8(1..=5), priority, flags: 0, seconds: (TIMESTAMP_MS / 1_000) as u32 };
    let body = Body {
        id: &format!("5eed5eed-0000-8{:03x}-8eed-{number:012x}", random.u16(..1_000)),
        timestamp_ms: TIMESTAMP_MS,
        priority: priority.into(),
        content: &noise(random, content_len)[..],
        metadata: metadata.set([("source", "oms-engine"), ("threadId", "0")]),
    };
    Message { header, body }.encode_to_vec()
}

fn order(random: &mut fastrand::Rng, number: usize, items: usize) -> String {
    const STATES: [&str; 4] = ["placed", "paid", "packed", "shipped"];
    const REGIONS: [&str; 4] = ["eu-west", "eu-north", "us-east", "ap-south"];
    const GOODS: [&str; 6] =
        ["steel bracket", "copper wire", "oak panel", "rubber gasket", "glass pane", "brass hinge"];
    let item = |_| {
        serde_json::json!({
            "sku": format!("SKU-{:05}", random.u32(..100_000)),
            "description": GOODS[random.usize(..GOODS.len())],
            "quantity": random.u8(1..20),
            "unit_price_cents": random.u32(100..50_000),
            "warehouse": REGIONS[random.usize(..REGIONS.len())],
        })
    };
    let items: Vec<_> = (0..items).map(item).collect();
    let order = serde_json::json!({
        "order_id": format!("{:016x}", random.u64(..)),
        "placed_at_ms": TIMESTAMP_MS + number as i64,
        "state": STATES[random.usize(..STATES.len())],
        "customer": {"id": random.u32(..1_000_000), "region": REGIONS[random.usize(..REGIONS.len())]},
        "items": items,
    });
    order.to_string()
}
