//! Reads a bounded number of records on the caller's thread.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use super::Session;
use crate::client::consumer::{Consumer, Fetched, Flow};
use crate::config::{Config, Isolation, Reset};
use crate::error::Result;

const FETCH_POOL_BYTES_MAX: usize = 16 << 20;

impl Session {
    /// A session with the memory to [`read`](Self::read), which sees committed records only.
    pub fn connect_to_read(config: &Config) -> Result<Self> {
        Self::open(Config {
            fetch_pool_bytes: config.fetch_pool_bytes.min(FETCH_POOL_BYTES_MAX),
            fetch_bytes_min: 1,
            isolation: Isolation::Committed,
            // Retention may take the start of a range at any moment.
            reset: Reset::Earliest,
            ..config.split(usize::MAX)
        })
    }

    /// Hands `visit` each record of `ranges` with the name of its topic, until it breaks.
    pub fn read(
        &mut self,
        ranges: &BTreeMap<(String, i32), Range<i64>>,
        mut visit: impl FnMut(&str, &Fetched<'_>) -> ControlFlow<()>,
    ) -> Result<()> {
        const ATTEMPT: &str = "read records";
        let mut consumer = self.drive(ATTEMPT, |client| Consumer::over(client, ranges).map(Some))?;
        let mut has_enough = false;
        self.drive(ATTEMPT, |client| {
            consumer.receive(client)?;
            consumer.deliver(client, |client, fetched| {
                let topic = client.metadata.name(fetched.partition.topic);
                has_enough = visit(topic, fetched).is_break();
                Ok(if has_enough { Flow::TakenLast } else { Flow::Taken })
            })?;
            if has_enough || consumer.is_at_end() {
                return Ok(Some(()));
            }
            consumer.send(client);
            Ok(None)
        })?;
        self.drive("close fetch sessions", |client| Ok(consumer.leave(client).then_some(())))
    }
}
