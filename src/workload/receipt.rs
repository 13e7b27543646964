//! The accounts of a load: how each batch ended, how long its records took, and where they went.

use crate::client::Client;
use crate::client::metadata::PartitionRef;
use crate::client::producer::{SettledBatch, TaggedRun};
use crate::stats::{Count, Place, ShardStats, Span};
use crate::time::Time;

/// A batch that a broker has acknowledged. Its runs are tagged with when their records were due.
#[derive(Debug, Clone, Copy)]
pub(super) struct BatchReceipt {
    place: Place,
    pub records: u64,
    bytes: u64,
    sent_at: Time,
    answered_at: Time,
}

impl BatchReceipt {
    pub fn new(client: &mut Client, SettledBatch { partition, manifest, .. }: &SettledBatch) -> Self {
        Self {
            place: Place { partition: partition.index, broker: leader_id(client, *partition) },
            records: manifest.records.into(),
            bytes: manifest.payload_bytes as u64,
            sent_at: manifest.sent_at.unwrap_or(manifest.opened_at),
            answered_at: client.now(),
        }
    }

    /// Counts the records as acknowledged at `now`. Those due before `measured_from` are in no distribution.
    pub fn enter(&self, stats: &mut ShardStats, runs: &[TaggedRun], now: Time, measured_from: Time) {
        let broker_time = self.answered_at - self.sent_at;
        let mut queue_micros = 0;
        let mut measured = 0;
        for run in runs {
            let due = Time::from_nanos(run.tag);
            queue_micros += self.sent_at.micros().saturating_sub(due.micros()) * u64::from(run.records);
            if due >= measured_from {
                stats.record(Span::Acknowledgement, now - due, run.records);
                stats.record(Span::Queue, self.sent_at - due, run.records);
                measured += run.records;
            }
        }
        let broker_micros = broker_time.as_micros() as u64;
        stats[Count::Acknowledged] += self.records;
        stats[Count::AcknowledgedBytes] += self.bytes;
        stats[Count::QueueMicros] = stats[Count::QueueMicros].wrapping_add(queue_micros);
        stats[Count::BrokerMicros] = stats[Count::BrokerMicros].wrapping_add(broker_micros * self.records);
        if measured > 0 {
            stats.record(Span::Broker, broker_time, measured);
            let traffic = stats.traffic_at(self.place);
            let measured = u64::from(measured);
            traffic.records += measured;
            traffic.bytes += self.bytes * measured / self.records;
            traffic.broker_micros += broker_micros * measured;
        }
    }
}

/// -1 if the partition has lost its leader since, as in Kafka's own metadata.
pub(super) fn leader_id(client: &Client, partition: PartitionRef) -> i32 {
    let leader = client.metadata.topic(partition.topic).leaders.get(partition.index as usize);
    leader.filter(|leader| leader.endpoint.is_some()).map_or(-1, |leader| leader.id)
}
