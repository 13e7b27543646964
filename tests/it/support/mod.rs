//! What the tests share.

pub mod admin;
pub mod faults;
pub mod judge;
mod kafka;
mod process;
pub mod proxy;
mod topic;

pub use kafka::Kafka;
pub use process::{Finished, Running, engine, engine_command, limited_engine_command, one_core};
pub use topic::Topic;

use std::str::FromStr;
use std::time::{Duration, Instant};

/// Bounds every wait. It is there to end a hang, never to judge speed.
pub const PATIENCE: Duration = Duration::from_secs(300);

/// A name for a topic or a group that no other test has.
pub fn unique(stem: &str) -> String {
    format!("{stem}-{:08x}", fastrand::u32(..))
}

/// A size that the environment may override, for runs larger than CI can afford.
pub fn setting<T: FromStr>(variable: &str, default: T) -> T {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{variable}={text} is invalid"));
    std::env::var(variable).map_or(default, parse)
}

/// An embedded broker, and its address. For tests in which Kafka's own behaviour is not the point.
pub fn embedded() -> (oms_engine::EmbeddedBroker, String) {
    let broker = oms_engine::EmbeddedBroker::builder().start().unwrap();
    let address = broker.address().to_string();
    (broker, address)
}

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(setting("PATIENCE_SECONDS", PATIENCE.as_secs()));
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// `cargo test` builds the examples beside the tests, unless it is given a target.
pub fn example(name: &str) -> std::path::PathBuf {
    let program = std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples").join(name);
    assert!(program.exists(), "run: cargo build --example {name}");
    program
}
