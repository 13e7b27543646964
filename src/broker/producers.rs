//! What one partition remembers of its producers: epochs, recent sequences and open transactions.
//!
//! The rules are Kafka's, loopholes included, because a client must be safe against those too.

use std::collections::{BTreeMap, VecDeque};

use oms_protocol::batch::{BatchHeader, ProducerIdentity, sequence_after};
use oms_protocol::code::Code;

/// How many batches of a producer are recognised when they come again.
const WINDOW: usize = 5;
/// Beyond this, the producer that has been silent longest is forgotten, as Kafka forgets by age.
const PRODUCERS_MAX: usize = 1024;

#[derive(Debug, Clone, Copy)]
struct Appended {
    base_sequence: i32,
    last_sequence: i32,
    base_offset: i64,
}

#[derive(Debug, Default)]
struct Producer {
    /// None until something of this producer is in the log.
    epoch: Option<i16>,
    /// The latest batches of `epoch`, oldest first.
    recent: VecDeque<Appended>,
    /// The epoch and the lowest sequence that were offered to begin a transaction here.
    offered: Option<(i16, i32)>,
    last_offset: i64,
    /// The latest timestamp in its last batch: the producer's own word, and not the time of the write.
    last_timestamp_ms: i64,
}

#[derive(Debug, Default)]
pub(super) struct Producers {
    by_id: BTreeMap<i64, Producer>,
    /// The first offset of each open transaction, by producer id.
    open: BTreeMap<i64, i64>,
}

fn last_sequence(header: &BatchHeader) -> i32 {
    sequence_after(header.base_sequence, header.last_offset_delta)
}

impl Producers {
    /// Where the oldest open transaction begins.
    pub fn first_unstable_offset(&self) -> Option<i64> {
        self.open.values().copied().min()
    }

    /// Notes that a transactional batch is on its way in, and says whether its coordinator must vouch for it.
    pub fn needs_verification(&mut self, header: &BatchHeader) -> Result<bool, Code> {
        let ProducerIdentity { id, epoch } = header.producer;
        let is_open = self.open.contains_key(&id);
        let producer = self.entry(id);
        if producer.epoch > Some(epoch) {
            return Err(Code::InvalidProducerEpoch);
        }
        if is_open && producer.epoch == Some(epoch) {
            return Ok(false);
        }
        let supersedes = |(offered_epoch, offered_sequence)| {
            epoch > offered_epoch || (epoch == offered_epoch && header.base_sequence < offered_sequence)
        };
        if producer.offered.is_none_or(supersedes) {
            producer.offered = Some((epoch, header.base_sequence));
        }
        Ok(true)
    }

    /// Checks a batch's epoch and sequence. For a duplicate, returns the offset that it was given before.
    pub fn check(&self, header: &BatchHeader, must_start_at_zero: bool) -> Result<Option<i64>, Code> {
        let ProducerIdentity { id, epoch } = header.producer;
        let Some(producer) = self.by_id.get(&id) else { return Ok(None) };
        let expected = match (producer.epoch, producer.recent.back()) {
            (Some(current), _) if epoch < current => return Err(Code::InvalidProducerEpoch),
            (Some(current), Some(latest)) if epoch == current => {
                let range = (header.base_sequence, last_sequence(header));
                if let Some(original) =
                    producer.recent.iter().find(|old| (old.base_sequence, old.last_sequence) == range)
                {
                    return Ok(Some(original.base_offset));
                }
                sequence_after(latest.last_sequence, 1)
            }
            (Some(_), _) => 0,
            (None, _) if must_start_at_zero => 0,
            // With no state any sequence will do, unless it overtakes one that verification turned away.
            (None, _) => producer.offered.map_or(header.base_sequence, |(_, sequence)| sequence),
        };
        if header.base_sequence != expected {
            return Err(Code::OutOfOrderSequenceNumber);
        }
        if !header.transactional && self.open.contains_key(&id) {
            return Err(Code::InvalidTxnState);
        }
        Ok(None)
    }

    /// Notes a batch of data that has its place in the log.
    pub fn record_data(&mut self, header: &BatchHeader) {
        if header.producer.id < 0 {
            return;
        }
        let producer = self.advance(header);
        if producer.recent.len() == WINDOW {
            producer.recent.pop_front();
        }
        let BatchHeader { base_sequence, base_offset, .. } = *header;
        producer.recent.push_back(Appended { base_sequence, last_sequence: last_sequence(header), base_offset });
        if header.transactional {
            self.open.entry(header.producer.id).or_insert(base_offset);
        }
    }

    /// Notes a marker, and returns the first offset of the transaction that it ends, if that wrote anything here.
    pub fn record_marker(&mut self, header: &BatchHeader) -> Option<i64> {
        self.advance(header);
        self.open.remove(&header.producer.id)
    }

    /// Forgets the producers whose last batch is dated `cutoff_ms` or earlier, unless they have a transaction open.
    #[cfg(feature = "testing")]
    pub fn expire(&mut self, cutoff_ms: i64) {
        self.by_id.retain(|id, producer| {
            producer.epoch.is_none() || producer.last_timestamp_ms > cutoff_ms || self.open.contains_key(id)
        });
    }

    fn advance(&mut self, header: &BatchHeader) -> &mut Producer {
        let producer = self.entry(header.producer.id);
        if producer.epoch < Some(header.producer.epoch) {
            producer.epoch = Some(header.producer.epoch);
            producer.recent.clear();
        }
        producer.last_offset = header.base_offset;
        producer.last_timestamp_ms = header.max_timestamp_ms;
        producer
    }

    fn entry(&mut self, id: i64) -> &mut Producer {
        if self.by_id.len() >= PRODUCERS_MAX && !self.by_id.contains_key(&id) {
            // Open transactions are spared. The coordinator's limit on transactional ids bounds them.
            let idle = self.by_id.iter().filter(|(id, _)| !self.open.contains_key(id));
            if let Some((&stalest, _)) = idle.min_by_key(|(_, producer)| producer.last_offset) {
                self.by_id.remove(&stalest);
            }
        }
        self.by_id.entry(id).or_default()
    }
}
