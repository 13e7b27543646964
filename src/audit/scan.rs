//! Reads ranges of partitions on the caller's thread, committed records only.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::admin::ByPartition;
use crate::client::Client;
use crate::client::consumer::{Consumer, Fetched, Flow};
use crate::client::metadata::PartitionRef;
use crate::config::{Config, Isolation, Reset};
use crate::driver::{self, Blocking};
use crate::error::Result;

pub(super) type Ranges = ByPartition<Range<i64>>;

pub(super) struct Scanner<'a> {
    config: Config,
    records_read: u64,
    /// Is told now and then how many records all scans have read.
    progress: &'a mut dyn FnMut(u64),
}

impl<'a> Scanner<'a> {
    pub fn new(config: &Config, progress: &'a mut dyn FnMut(u64)) -> Self {
        let config = Config { isolation: Isolation::Committed, reset: Reset::Earliest, ..config.clone() };
        Self { config, records_read: 0, progress }
    }

    /// `visit` gets each record with the place of its partition in `ranges`.
    pub fn scan(&mut self, ranges: &Ranges, mut visit: impl FnMut(usize, &Fetched<'_>)) -> Result<()> {
        let mut filled = ranges.clone();
        filled.retain(|_, range| !range.is_empty());
        if filled.is_empty() {
            return Ok(());
        }
        let mut client = Client::new(self.config.clone(), fastrand::u64(..))?;
        client.context.clock.begin_turn(driver::now());
        let mut consumer = Consumer::over(&mut client, &filled)?;
        let places = BTreeMap::from_iter(ranges.keys().enumerate().filter_map(|(place, (name, index))| {
            Some((PartitionRef { topic: client.metadata.find(name)?, index: *index }, place))
        }));
        let mut driver = Blocking::new()?;
        driver.run_until(&mut client, |client| {
            consumer.receive(client)?;
            consumer.deliver(client, |_, fetched| {
                self.records_read += 1;
                visit(places[&fetched.partition], fetched);
                Ok(Flow::Taken)
            })?;
            consumer.send(client);
            (self.progress)(self.records_read);
            Ok(consumer.is_at_end().then_some(()))
        })?;
        // Each pass would otherwise leave a fetch session in every broker's cache.
        driver.run_until(&mut client, |client| Ok(consumer.leave(client).then_some(())))
    }
}
