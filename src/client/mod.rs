//! The Kafka client, as state machines without I/O.
//!
//! A [`Client`] is what the machines of one job share: the turn's clock, connections, metadata and
//! counters. Each machine is handed it once per turn, looks at the replies that it waits for, and
//! queues its next requests.

mod backoff;
pub(crate) mod consumer;
mod context;
pub(crate) mod metadata;
pub(crate) mod network;
pub(crate) mod producer;
pub(crate) mod request;
pub(crate) mod transaction;
pub(crate) mod waits;

use std::rc::Rc;

use kafka_protocol::protocol::StrBytes;
use oms_protocol::version::Versions;

use crate::config::Config;
use crate::error::Result;
use crate::stats::ShardStats;
use crate::time::{Clock, Time};
pub(crate) use backoff::Backoff;
pub(crate) use context::Context;
use metadata::Metadata;
use network::{Link, Network};
use waits::Waits;

/// How many bytes of records a job handles in one turn: enough to fill a large write, few enough that they
/// are still in the cache when the kernel copies them.
pub(crate) const TURN_BYTES: usize = 512 << 10;
/// Queueing more than the brokers take would add no throughput, only latency and cache misses.
pub(crate) const BACKLOG_BYTES_MAX: usize = 2 * TURN_BYTES;

pub(crate) struct Client {
    pub context: Context,
    pub network: Network,
    pub metadata: Metadata,
}

impl Client {
    pub fn new(config: Config, seed: u64) -> Result<Self> {
        let config = Rc::new(config);
        let mut context = Context {
            config,
            clock: Clock::default(),
            random: fastrand::Rng::with_seed(seed),
            stats: ShardStats::default(),
            waits: Waits::default(),
        };
        let mut network = Network::new(context.config.clone())?;
        let metadata = Metadata::new(&mut network, &mut context)?;
        Ok(Self { context, network, metadata })
    }

    #[inline]
    pub fn now(&self) -> Time {
        self.context.clock.now()
    }

    /// Takes in what arrived since the last turn.
    pub fn begin_turn(&mut self, now: Time) -> Result<()> {
        self.context.clock.begin_turn(now);
        self.network.begin_turn(&mut self.context)?;
        self.metadata.receive(&mut self.network, &mut self.context)
    }

    /// Acts on what the machines asked for, and returns when the next turn is due.
    pub fn end_turn(&mut self) -> Time {
        self.metadata.request(&mut self.network, &mut self.context);
        self.network.end_turn(&mut self.context);
        self.context.waits.review(&mut self.context.clock);
        self.context.clock.next_turn()
    }

    /// The versions of a partition leader that can take a request now. One that cannot be reached may
    /// have lost its partitions, so metadata is refreshed.
    pub fn ready(&mut self, link: Link, in_flight_max: usize) -> Option<&Versions> {
        if self.network.trouble(link).is_some() {
            self.metadata.refresh();
        }
        self.network.ready(link, in_flight_max, &mut self.context)
    }
}

impl AsMut<Clock> for Client {
    fn as_mut(&mut self) -> &mut Clock {
        &mut self.context.clock
    }
}

/// Text as the protocol's messages hold it.
pub(crate) fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}
