//! Follows what a consumer's handle asks of its partitions.

use super::mailbox::{Named, Order};
use super::views::PartitionPosition;
use super::wishes::Wishes;
use crate::client::Client;
use crate::client::consumer::Consumer;
use crate::client::metadata::PartitionRef;
use crate::engine::lock;
use crate::error::{Error, ErrorKind, PartitionLabel, Result};
use crate::position::Position;

/// The consumer, and how it may be steered.
pub(super) struct Steering<'a> {
    pub consumer: &'a mut Consumer,
    pub wishes: &'a mut Wishes,
    /// Whether the program chooses the partitions.
    pub is_manual: bool,
    /// Whether the order has waited for `default.api.timeout.ms`.
    pub is_overdue: bool,
}

impl Steering<'_> {
    /// Returns false if the order has to wait for a later turn.
    pub fn follow(&mut self, client: &mut Client, order: &Order) -> Result<bool> {
        match order {
            Order::Assign(_) | Order::Unassign(_) if !self.is_manual => {
                let remedy = "Build it with ConsumerBuilder::assign, and without a topic or a pattern";
                Err(Error::config("this consumer subscribes to topics, so it cannot choose partitions", remedy))
            }
            Order::Assign(named) => self.assign(client, named),
            Order::Seek((topic, index), Position::Offset(offset @ ..0)) => {
                Err(Error::config(format_args!("{offset} is no offset in {topic}-{index}"), "Give one from 0 on"))
            }
            Order::Unassign(named) | Order::Seek(named, _) | Order::Pause(named) | Order::Resume(named) => {
                let Some(partition) = self.own(client, named)? else { return Ok(false) };
                match order {
                    Order::Seek(_, to) => {
                        if !self.consumer.seek_to(partition, *to) {
                            return Ok(false);
                        }
                        self.wishes.note_seek(self.consumer, partition, *to);
                    }
                    Order::Pause(_) => {
                        self.consumer.pause(partition);
                        self.wishes.paused.insert(partition);
                    }
                    Order::Resume(_) => {
                        self.consumer.resume(client, partition);
                        self.wishes.paused.remove(&partition);
                    }
                    _ => {
                        self.consumer.unassign(partition);
                        self.wishes.forget(partition);
                    }
                }
                Ok(true)
            }
            Order::Rewind => {
                self.wishes.rewind(self.consumer);
                Ok(true)
            }
            Order::Report(positions) => {
                if self.awaits_assignment() || !self.consumer.is_placed() && !self.is_overdue {
                    return Ok(false);
                }
                *lock(positions) = self.positions(client);
                Ok(true)
            }
        }
    }

    /// A rebalance that waits for the program must not be waited for.
    fn awaits_assignment(&self) -> bool {
        !self.consumer.is_settled() && self.consumer.partition_count() == 0
    }

    fn assign(&mut self, client: &mut Client, (name, index): &Named) -> Result<bool> {
        let topic = client.metadata.track_named(name)?;
        let Some(count) = client.metadata.partition_count(topic, &mut client.context)? else { return Ok(false) };
        if !(0..count as i32).contains(index) {
            // It may be new, and is then there for the next call.
            client.metadata.refresh();
            return Err(Error::unknown_partition(name, *index, count));
        }
        self.consumer.assign_where_left(client, PartitionRef { topic, index: *index });
        Ok(true)
    }

    /// `None` while it is not known whether the partition is ours.
    fn own(&self, client: &Client, (name, index): &Named) -> Result<Option<PartitionRef>> {
        let partition = client.metadata.find(name).map(|topic| PartitionRef { topic, index: *index });
        let own = partition.filter(|partition| self.consumer.is_assigned(*partition));
        if own.is_some() || self.awaits_assignment() {
            return Ok(own);
        }
        let label = PartitionLabel { topic: name.clone(), index: *index };
        let cause = format_args!("{label} is not assigned to this consumer");
        Err(Error::new(ErrorKind::Refused, cause, "Name one that Consumer::positions gives").in_partition(&label))
    }

    fn positions(&self, client: &Client) -> Vec<PartitionPosition> {
        let mut positions = Vec::from_iter(self.consumer.partitions().map(|partition| PartitionPosition {
            topic: client.metadata.name(partition.topic).to_owned(),
            partition: partition.index,
            offset: self.consumer.position(partition),
            committed_offset: self.consumer.committed(partition),
            is_paused: self.consumer.is_paused(partition),
        }));
        positions.sort_by(|a, b| a.topic.cmp(&b.topic));
        positions
    }
}
