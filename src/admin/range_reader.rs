//! Reads ranges of partitions on the caller's thread, by default committed records only.

use std::collections::BTreeMap;
use std::ops::Range;

use super::shape::ByPartition;
use crate::client::Client;
use crate::client::consumer::{Consumer, Fetched, Flow};
use crate::config::{Config, Isolation, Reset};
use crate::driver::Blocking;
use crate::error::Result;

const SAMPLING_POOL_BYTES_MAX: usize = 16 << 20;

/// What a reader does after it has shown a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Visit {
    Next,
    /// It shows the same record again in a later turn.
    Again,
    Stop,
}

pub(crate) struct RangeReader {
    client: Client,
    driver: Blocking,
}

/// `config`, for reading a few records.
pub(super) fn sampling(config: &Config) -> Config {
    let fetch_pool_bytes = config.fetch_pool_bytes.min(SAMPLING_POOL_BYTES_MAX);
    Config { fetch_pool_bytes, fetch_bytes_min: 1, ..config.clone() }
}

impl RangeReader {
    pub fn new(config: &Config) -> Result<Self> {
        Self::isolated(config, Isolation::Committed)
    }

    pub fn isolated(config: &Config, isolation: Isolation) -> Result<Self> {
        // Retention may take the start of a range at any moment.
        let config = Config { isolation, reset: Reset::Earliest, ..config.clone() };
        Ok(Self { client: Client::new(config, fastrand::u64(..))?, driver: Blocking::new()? })
    }

    /// One for a few records, which takes little memory.
    pub fn for_samples(config: &Config) -> Result<Self> {
        Self::new(&sampling(config))
    }

    pub fn client(&mut self) -> &mut Client {
        &mut self.client
    }

    /// Like [`read`](Self::read). `visit` gets each record with the place of its partition in `ranges`.
    pub fn read_by_place(
        &mut self,
        ranges: &ByPartition<Range<i64>>,
        mut visit: impl FnMut(usize, &Fetched<'_>) -> Result<Visit>,
    ) -> Result<()> {
        let by_name = BTreeMap::from_iter(ranges.keys().zip(0..));
        let mut places = BTreeMap::new();
        self.read(ranges, |client, fetched| {
            let partition = fetched.partition;
            let find = || by_name[&(client.metadata.name(partition.topic).to_owned(), partition.index)];
            visit(*places.entry(partition).or_insert_with(find), fetched)
        })
    }

    /// Fails if reading makes no progress for `default.api.timeout.ms`.
    pub fn read(
        &mut self,
        ranges: &ByPartition<Range<i64>>,
        mut visit: impl FnMut(&mut Client, &Fetched<'_>) -> Result<Visit>,
    ) -> Result<()> {
        let mut ranges = ranges.clone();
        ranges.retain(|_, range| !range.is_empty());
        if ranges.is_empty() {
            return Ok(());
        }
        let mut consumer =
            self.driver.run_until(&mut self.client, |client| Consumer::over(client, &ranges).map(Some))?;
        let mut has_enough = false;
        self.driver.run_until(&mut self.client, |client| {
            consumer.receive(client)?;
            consumer.deliver(client, |client, fetched| {
                Ok(match visit(client, fetched)? {
                    Visit::Next => Flow::Taken,
                    Visit::Again => Flow::Later,
                    Visit::Stop => {
                        has_enough = true;
                        Flow::TakenLast
                    }
                })
            })?;
            if has_enough || consumer.is_at_end() {
                return Ok(Some(()));
            }
            consumer.send(client);
            Ok(None)
        })?;
        // Each call would otherwise leave a fetch session in every broker's cache.
        self.driver.run_until(&mut self.client, |client| Ok(consumer.leave(client).then_some(())))
    }
}
