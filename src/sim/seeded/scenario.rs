//! What a seed draws before its run begins: the cluster, its topics and the clients' settings.

use std::time::Duration;

use oms_protocol::version::TransactionProtocol;

use super::routes::{COMPUTED, INTERNAL, TopicRules};
use crate::broker::Release;
use crate::sim::World;
use crate::sim::jobs::{INPUT, OUTPUTS};
use crate::sim::writer::Dates;

const TIMEOUTS: &str = "request.timeout.ms=1500 session.timeout.ms=6000 max.poll.interval.ms=8000 transaction.timeout.ms=4000 \
    metadata.max.age.ms=3000 drain.timeout.ms=90000 fetch.max.wait.ms=900";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Brokers {
    Current(TransactionProtocol),
    /// Current ones on protocol 1, with verification switched off.
    Unverified,
    Old(Release),
}

/// A fault that changes what is promised. A seed has at most one, so that the promises stay exact.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Hazard {
    ComputedOutputDeleted,
    /// It is made again later.
    NamedOutputDeleted,
    OffsetsExpire,
    /// Records are years old, so that each sweep makes the leaders forget their producers.
    ProducersExpire,
}

#[derive(Debug)]
pub(super) struct Scenario {
    pub nodes: i32,
    pub brokers: Brokers,
    /// It grows during the run.
    pub input_partitions: i32,
    pub output_partitions: i32,
    pub rules: TopicRules,
    pub hazard: Option<Hazard>,
    pub has_quotas: bool,
    /// Whether one fault lasts long enough to stall jobs.
    pub has_long_fault: bool,
    pub settings: String,
}

impl Scenario {
    pub fn draw(random: &mut fastrand::Rng) -> Self {
        let brokers = match random.u8(..12) {
            0 => Brokers::Old(Release::V2_5),
            1 => Brokers::Old(Release::V2_8),
            2 => Brokers::Old(Release::V3_5),
            3 => Brokers::Unverified,
            4..7 => Brokers::Current(TransactionProtocol::V1),
            _ => Brokers::Current(TransactionProtocol::V2),
        };
        let hazard = match random.u8(..12) {
            0 | 1 => Some(Hazard::ComputedOutputDeleted),
            2 if matches!(brokers, Brokers::Current(_)) => Some(Hazard::NamedOutputDeleted),
            3 => Some(Hazard::OffsetsExpire),
            4 => Some(Hazard::ProducersExpire),
            _ => None,
        };
        let mut pick = |options: &[&'static str]| *random.choice(options).unwrap();
        let settings = format!(
            "{TIMEOUTS} buffer.memory=65536 fetch.memory=65536 compression.type={} batch.size={} linger.ms={} commit.interval.ms={} \
             max.partition.fetch.bytes={} delivery.timeout.ms={} partition.assignment.strategy={} max.poll.records={} client.rack={}",
            pick(&["none", "none", "lz4", "lz4", "snappy"]),
            pick(&["200", "600", "8000"]),
            pick(&["0", "5", "80"]),
            pick(&["100", "700"]),
            pick(&["333", "3001", "1000000"]),
            pick(&["2500", "120000"]),
            pick(&["range", "cooperative-sticky"]),
            pick(&["3", "10000"]),
            // Node 3 may not exist, in which case leaders name a replica that metadata lacks.
            pick(&["", "", "1", "2", "3"]),
        );
        Self {
            nodes: random.i32(1..=3),
            brokers,
            input_partitions: random.i32(1..=5),
            output_partitions: random.i32(1..=3),
            rules: TopicRules::draw(random),
            hazard,
            has_quotas: random.u8(..4) == 0,
            has_long_fault: random.u8(..3) == 0,
            settings,
        }
    }

    /// Without verification, a zombie's write to a topic that was made again opens a transaction that nobody ends.
    /// No client can prevent that.
    pub fn may_recreate_topics(&self) -> bool {
        matches!(self.brokers, Brokers::Current(_))
    }

    pub fn dates(&self) -> Dates {
        if self.hazard == Some(Hazard::ProducersExpire) { Dates::YearsAgo } else { Dates::WithinHours }
    }

    pub fn build(&self, seed: u64, random: &mut fastrand::Rng) -> World {
        let mut world = World::new(seed, self.nodes as usize, |settings| {
            if let Brokers::Current(protocol) = self.brokers {
                settings.transactions = protocol;
            }
            settings.message_bytes_max = if random.u8(..4) == 0 { 1_600 } else { 1 << 20 };
        });
        match self.brokers {
            Brokers::Current(_) => {}
            Brokers::Unverified => world.cluster.skip_verification(),
            Brokers::Old(release) => world.cluster.behave_as(release),
        }
        world.cluster.create_topic(INPUT, self.input_partitions);
        for topic in OUTPUTS.into_iter().chain([COMPUTED, INTERNAL]) {
            self.create_output(&mut world, topic);
        }
        world.cluster.set_marker_delay(Duration::from_millis(random.u64(..3) * 15));
        world.cluster.serve_from_followers(0);
        {
            let wires = &mut *world.wires.borrow_mut();
            wires.is_choppy = random.bool();
            wires.latency = Duration::from_micros(random.u64(100..20_000));
            wires.send_buffer_bytes = if random.bool() { 700 } else { 1 << 20 };
        }
        world
    }

    pub fn create_output(&self, world: &mut World, topic: &str) {
        world.cluster.create_topic(topic, self.output_partitions);
        world.cluster.configure_topic(topic, self.rules.settings_of(topic));
    }
}
