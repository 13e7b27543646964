//! Fetching and delivering, for all topics together or for each by its weight.
//!
//! An input with a weight has its own connections and its own part of the pool, so that a backlog in one never stands
//! between a broker and another's records. While several have records, each gets as many in a round as its weight, in
//! the order of preference. One that has none leaves its share to the others, unless it is preferred and has
//! records on their way.

use std::time::Duration;

use super::decoder::{BatchDecoder, Budget, Fetched, Flow, Stop};
use super::fetcher::Fetcher;
use super::reading::Readings;
use crate::client::metadata::TopicRef;
use crate::client::network::Lane;
use crate::client::{Client, TURN_BYTES};
use crate::error::{Error, Result};
use crate::time::{Clock, Time};

/// The last lane is for restoring.
pub(crate) const WEIGHTED_MAX: usize = Lane::FETCH_COUNT as usize - 1;
/// A restoring consumer takes little of the pool, which it shares with its router's own.
const RESTORING_POOL_PARTS: usize = 4;

/// How long later inputs wait for the records of a preferred one.
const PATIENCE: Duration = Duration::from_millis(250);

pub(super) struct Input {
    pub fetcher: Fetcher,
    pub decoder: BatchDecoder,
    weight: usize,
    /// What is left of its weight in this round.
    credit: usize,
    /// If it has a weight.
    topic: Option<TopicRef>,
    /// Whether nothing is known of its backlog yet.
    is_new: bool,
    awaited_since: Option<Time>,
}

impl Input {
    fn is_ready(&self) -> bool {
        self.decoder.queues.has_turns()
    }

    /// For one that is not ready: whether it is worth waiting for.
    fn is_coming(&mut self, readings: &Readings, clock: &mut Clock) -> bool {
        if !self.is_new && self.topic.is_none_or(|topic| readings.lag_of(topic) == 0) {
            self.awaited_since = None;
            return false;
        }
        let is_coming = !clock.reached(*self.awaited_since.get_or_insert(clock.now()) + PATIENCE);
        self.is_new &= is_coming;
        is_coming
    }
}

pub(super) struct Inputs {
    pub all: Vec<Input>,
    /// The one whose record the owner has not taken. That record is the next that it is offered.
    refused: Option<usize>,
}

/// Fails unless these can be the weights of a consumer's topics.
pub(crate) fn check_weights(weights: &[u32]) -> Result<()> {
    if weights.len() > WEIGHTED_MAX {
        let cause = format_args!("{} inputs have weights, and at most {WEIGHTED_MAX} can", weights.len());
        return Err(Error::config(cause, "Read fewer, or leave the weights out"));
    }
    if weights.iter().any(|weight| !(1..=1_000).contains(weight)) {
        return Err(Error::config("an input's weight is not from 1 to 1,000", "Give each its share, such as 9 and 1"));
    }
    Ok(())
}

impl Inputs {
    fn of(client: &Client, fetchers: impl IntoIterator<Item = (Option<TopicRef>, Fetcher, u32)>) -> Self {
        let all = fetchers.into_iter().map(|(topic, fetcher, weight)| Input {
            fetcher,
            decoder: BatchDecoder::new(client.context.config.receive_bytes_max),
            weight: weight as usize,
            credit: 0,
            topic,
            is_new: true,
            awaited_since: None,
        });
        Self { all: all.collect(), refused: None }
    }

    pub fn together(client: &Client) -> Self {
        Self::of(client, [(None, Fetcher::new(None, 0, 1), 1)])
    }

    pub fn weighted(client: &Client, topics: &[TopicRef], weights: &[u32]) -> Self {
        let input = |((topic, weight), lane): ((&TopicRef, &u32), u8)| {
            (Some(*topic), Fetcher::new(Some(*topic), lane, topics.len()), *weight)
        };
        Self::of(client, topics.iter().zip(weights).zip(0..).map(input))
    }

    pub fn restoring(client: &Client) -> Self {
        Self::of(client, [(None, Fetcher::new(None, WEIGHTED_MAX as u8, RESTORING_POOL_PARTS), 1)])
    }

    pub fn has_turns(&self) -> bool {
        self.all.iter().any(|input| input.decoder.queues.has_turns())
    }

    #[inline]
    pub fn deliver(
        &mut self,
        client: &mut Client,
        readings: &mut Readings,
        mut take: impl FnMut(&mut Client, &Fetched<'_>) -> Result<Flow>,
    ) -> Result<()> {
        let mut left = Budget { records: client.context.config.poll_records_max, bytes: TURN_BYTES };
        while let Some((place, allowed)) = self.choose(readings, &mut client.context.clock) {
            let input = &mut self.all[place];
            let allowed = allowed.min(left.records);
            let mut budget = Budget { records: allowed, ..left };
            let stop = input.decoder.deliver(client, readings, &mut budget, &mut take)?;
            let delivered = allowed - budget.records;
            input.credit = input.credit.saturating_sub(delivered);
            left = Budget { records: left.records - delivered, ..budget };
            if stop == Stop::Refused {
                self.refused = Some(place);
                break;
            }
            if stop == Stop::Asked || left.records == 0 || left.bytes == 0 {
                if self.all.iter_mut().any(|input| input.decoder.find_turn(readings)) {
                    client.context.clock.again();
                }
                break;
            }
        }
        Ok(())
    }

    /// The input to deliver from, and how many records at most.
    fn choose(&mut self, readings: &Readings, clock: &mut Clock) -> Option<(usize, usize)> {
        let ready = self.all.iter_mut().map(|input| usize::from(input.decoder.find_turn(readings))).sum::<usize>();
        let is_ready = Input::is_ready;
        let refused = self.refused.take().filter(|place| is_ready(&self.all[*place]));
        let first = self.all.iter().position(is_ready)?;
        for input in self.all.iter_mut().filter(|input| input.is_ready()) {
            input.is_new = false;
            input.awaited_since = None;
        }
        if self.all[..first].iter_mut().any(|input| input.is_coming(readings, clock)) {
            let place = self.all.iter().position(|input| is_ready(input) && input.credit > 0)?;
            return Some((place, self.all[place].credit));
        }
        if ready <= 1 {
            return Some((first, usize::MAX));
        }
        if refused.is_none() && !self.all.iter().any(|input| is_ready(input) && input.credit > 0) {
            self.all.iter_mut().for_each(|input| input.credit = input.weight);
        }
        let place = refused.or_else(|| self.all.iter().position(|input| is_ready(input) && input.credit > 0))?;
        Some((place, self.all[place].credit.max(1)))
    }
}
