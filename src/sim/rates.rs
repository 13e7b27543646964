//! Rate control and measurement: real loads under a real governor, on the virtual clock.

use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use oms_protocol::code::Code;

use super::{Pid, World, checker};
use crate::broker::Fault;
use crate::control::capacity::{Cause, Evidence, Limit};
use crate::control::{Governor, RateControl, RatePlan, TICK};
use crate::format::Format;
use crate::report::{Chart, Series};
use crate::stats::{Count, Span, Stats};
use crate::workload::{Generator, Keys, Load, LoadPlan, Shape};

const TOPIC: &str = "load";
const PARTITIONS: i32 = 6;
const SHARDS: usize = 2;
const SECOND: Duration = Duration::from_secs(1);

/// A process of two shards, and what its main thread does for them.
struct Rig {
    world: World,
    shards: Vec<Pid>,
    governor: Governor,
}

fn sized(bytes: usize) -> Shape {
    Shape { format: Format::Raw, content_bytes: bytes..=bytes, ..Shape::default() }
}

fn schedule(seconds: u32) -> LoadPlan {
    LoadPlan { duration: Some(seconds * SECOND), is_schedule: true, ..LoadPlan::default() }
}

impl Rig {
    fn start(nodes: usize, settings: &str, shape: Shape, plan: LoadPlan, rate: RatePlan) -> Self {
        let mut world = World::new(1, nodes, |settings| settings.discard = plan.transactional_id.is_none());
        world.cluster.create_topic(TOPIC, PARTITIONS);
        let spawn = |slot| {
            let transactional_id = plan.transactional_id.as_ref().map(|id| format!("{id}-{slot}"));
            let plan = LoadPlan { topics: vec![TOPIC.into()], transactional_id, ..plan.clone() };
            let generator = Generator::new(shape.clone(), slot as u16, 0);
            world.spawn(world.config(settings), |client| Load::new(client, plan, generator))
        };
        let shards = (0..SHARDS).map(spawn).collect::<Vec<_>>();
        let governor = Governor::new(rate, SHARDS);
        world.run_for(SECOND);
        let now = world.now();
        let share = governor.pace().share;
        for shard in &shards {
            world.order(*shard, |orders| {
                orders.start = Some(now);
                orders.measured_from = now + plan.warmup;
                orders.rate = Some(share);
            });
        }
        Self { world, shards, governor }
    }

    fn fixed(rate: f64, plan: LoadPlan) -> Self {
        Self::start(1, "", sized(100), plan, RatePlan::fixed(rate))
    }

    fn count(&self, count: Count) -> u64 {
        self.shards.iter().map(|shard| self.world.stats(*shard)[count]).sum()
    }

    fn tick(&mut self, live_shards: usize) -> f64 {
        self.world.run_for(TICK);
        let counts: Vec<_> = Count::ALL.iter().map(|count| self.count(*count)).collect();
        let pace = self.governor.tick(TICK, live_shards, |count| counts[count as usize]);
        self.shards.iter().for_each(|shard| self.world.order(*shard, |orders| orders.rate = Some(pace.share)));
        pace.target_per_second
    }

    /// Returns how many records were acknowledged meanwhile.
    fn run(&mut self, seconds: u32) -> u64 {
        let before = self.count(Count::Acknowledged);
        (0..10 * seconds).for_each(|_| _ = self.tick(SHARDS));
        self.count(Count::Acknowledged) - before
    }

    fn freeze(&mut self, seconds: u32) {
        let until = self.world.now() + seconds * SECOND;
        self.world.node(1, |node| node.frozen_until = until);
    }

    fn finish(&mut self) -> Stats {
        let shards = &self.shards;
        assert!(self.world.run_until(60 * SECOND, |world| shards.iter().all(|shard| world.has_ended(*shard))));
        let mut totals = Stats::default();
        shards.iter().for_each(|shard| totals.absorb(&mut self.world.stats(*shard).clone()));
        Count::ALL.iter().for_each(|&count| totals[count] = self.count(count));
        totals
    }
}

fn millis(totals: &Stats, span: Span, quantile: f64) -> f64 {
    totals.span(span).unwrap().value_at_quantile(quantile) as f64 / 1e3
}

#[track_caller]
fn assert_within(value: f64, bounds: RangeInclusive<f64>) {
    assert!(bounds.contains(&value), "{value} is not within {bounds:?}");
}

#[test]
fn fixed_rates_are_held_within_one_percent_in_every_second() {
    for rate in [1_000.0, 50_000.0, 200_000.0] {
        let mut rig = Rig::start(1, "", sized(8), schedule(2), RatePlan::fixed(rate));
        (0..2).for_each(|_| assert_within(rig.run(1) as f64 / rate, 0.99..=1.01));
        let totals = rig.finish();
        assert_eq!((totals[Count::Acknowledged] as f64, totals[Count::Unsent]), (2.0 * rate, 0));
    }
}

#[test]
fn a_batch_that_fills_within_a_millisecond_does_not_wait_out_the_millisecond() {
    // Each shard fills a batch every 0.4 ms.
    let mut rig = Rig::start(1, "", sized(8_000), schedule(1), RatePlan::fixed(40_000.0));
    rig.run(1);
    assert_within(millis(&rig.finish(), Span::Acknowledgement, 0.5), 0.4..=0.7);
}

#[test]
fn a_load_sends_the_same_values_whatever_its_rate_and_batch_size() {
    let values = |settings, rate| {
        let mut world = World::new(1, 1, |_| ());
        world.cluster.create_topic(TOPIC, PARTITIONS);
        let plan = LoadPlan { topics: vec![TOPIC.into()], records: Some(5_003), ..LoadPlan::default() };
        let generator = Generator::new(Shape { content_bytes: 0..=300, ..sized(0) }, 0, 0);
        let load = world.spawn(world.config(settings), |it| Load::new(it, plan, generator));
        let now = world.now();
        world.order(load, |orders| (orders.start, orders.rate) = (Some(now), rate));
        assert!(world.run_until(10 * SECOND, |world| world.has_ended(load)));
        let stored = (0..PARTITIONS).flat_map(|partition| checker::log(&world.cluster, TOPIC, partition).committed);
        let mut values: Vec<_> = stored.map(|record| record.value.unwrap()).collect();
        values.sort();
        let counts = [Count::Submitted, Count::Acknowledged, Count::AcknowledgedBytes];
        assert_eq!(counts.map(|count| world.stats(load)[count]), [5_003, 5_003, values.concat().len() as u64]);
        values
    };
    let paced = values("", Some(10_000.0));
    assert_eq!(paced.len(), 5_003);
    assert!(paced == values("", None) && paced == values("batch.size=1000", None));
}

#[test]
fn a_broker_frozen_for_two_seconds_shows_in_the_p99_and_not_in_the_rate() {
    // Far more falls due than the load may queue, so most of the wait is outside any batch.
    let mut rig = Rig::start(1, "", sized(2_000), schedule(10), RatePlan::fixed(5_000.0));
    rig.run(4);
    rig.freeze(2);
    rig.run(6);
    let totals = rig.finish();
    assert_within(millis(&totals, Span::Acknowledgement, 0.99), 1_850.0..=2_050.0);
    assert_within(millis(&totals, Span::Acknowledgement, 0.5), 0.0..=10.0);
    assert_within(millis(&totals, Span::Queue, 0.99), 1_700.0..=2_050.0);
    assert_within(millis(&totals, Span::Broker, 1.0), 1_990.0..=2_050.0);
    assert_eq!((totals[Count::Acknowledged], totals[Count::Unsent], rig.governor.pace().cuts), (50_000, 0, 0));
    assert!(totals[Count::BacklogWaits] > 0);
}

#[test]
fn a_schedule_that_was_not_kept_says_how_many_records_never_went() {
    let mut rig = Rig::start(1, "", sized(2_000), schedule(3), RatePlan::fixed(5_000.0));
    rig.run(1);
    rig.freeze(4);
    let totals = rig.finish();
    assert!(totals[Count::Unsent] > 5_000);
    assert_eq!(totals[Count::Acknowledged] + totals[Count::Unsent], 15_000);
}

#[test]
fn a_stall_within_the_warm_up_is_in_no_distribution() {
    let mut rig = Rig::fixed(1_000.0, LoadPlan { warmup: 2 * SECOND, ..schedule(1) });
    rig.freeze(1);
    let totals = rig.finish();
    assert_eq!(totals[Count::Acknowledged], 3_000);
    for span in [Span::Acknowledgement, Span::Queue, Span::Broker] {
        assert_eq!(totals.span(span).unwrap().len(), 1_000);
        assert_within(millis(&totals, span, 1.0), 0.0..=10.0);
    }
}

#[test]
fn a_shard_that_wakes_after_its_share_was_sent_does_not_raise_the_total() {
    let mut rig = Rig::fixed(2_000.0, schedule(30));
    rig.world.pause(rig.shards[0], 2 * SECOND);
    (0..21).for_each(|tick| _ = rig.tick(if (10..19).contains(&tick) { 1 } else { SHARDS }));
    rig.run(28);
    assert_within(rig.finish()[Count::Acknowledged] as f64 / 60_000.0, 0.99..=1.01);
    assert_eq!(rig.governor.pace().cuts, 1);
}

#[test]
fn adaptive_batches_are_small_until_a_backlog_stands() {
    let plan = LoadPlan { sizes_batches: true, ..schedule(10) };
    let mut rig = Rig::start(1, "linger.ms=50", sized(1_000), plan, RatePlan::fixed(4_000.0));
    let mean_kib = |rig: &mut Rig| {
        let bytes = rig.count(Count::BytesBeforeCompression);
        let batches = rig.count(Count::BatchesSealed);
        rig.run(1);
        (rig.count(Count::BytesBeforeCompression) - bytes) as f64
            / (rig.count(Count::BatchesSealed) - batches) as f64
            / 1024.0
    };
    assert_within(mean_kib(&mut rig), 7.0..=8.0);
    rig.world.node(1, |node| node.bytes_per_second = Some(2e6));
    rig.run(1);
    assert_within(mean_kib(&mut rig), 48.0..=64.0);
}

#[test]
fn only_committed_records_count_as_acknowledged() {
    let mut rig = Rig::fixed(1_000.0, LoadPlan { transactional_id: Some("load".into()), ..schedule(2) });
    rig.run(1);
    rig.world.cluster.inject(ApiKey::EndTxn, Code::TransactionAbortable, Fault::Before);
    let totals = rig.finish();
    let logs: Vec<_> = (0..PARTITIONS).map(|partition| checker::log(&rig.world.cluster, TOPIC, partition)).collect();
    assert_eq!(logs.iter().map(|log| log.committed.len() as u64).sum::<u64>(), totals[Count::Acknowledged]);
    assert!(totals[Count::Failed] > 0 && logs.iter().all(|log| !log.has_open_transaction));
    assert_eq!(totals[Count::Acknowledged] + totals[Count::Failed], totals[Count::Submitted]);
    // Each waits for its commit, which comes every 100 ms.
    assert_within(millis(&totals, Span::Acknowledgement, 0.5), 40.0..=70.0);
}

#[test]
fn a_limit_is_traced_to_the_pool_a_broker_or_a_partition() {
    let cause = |settings, keys, slow_nodes: &[i32]| {
        let mut rig = Rig::start(3, settings, Shape { keys, ..sized(1_000) }, schedule(2), RatePlan::fixed(3_000.0));
        slow_nodes.iter().for_each(|id| rig.world.node(*id, |node| node.bytes_per_second = Some(8e5)));
        Limit::find(&Evidence { rate: 3_000.0, totals: rig.finish(), cpu_share: 0.1 }, None).cause
    };
    assert_eq!(cause("buffer.memory=65536", Keys::Uniform(1_000), &[1, 2, 3]), Cause::Pool);
    assert_eq!(cause("", Keys::Uniform(1_000), &[2]), Cause::Broker);
    assert_eq!(cause("", Keys::new(1_000, Some(2.0)), &[1, 2, 3]), Cause::Partition);
    assert_eq!(cause("", Keys::Uniform(1_000), &[]), Cause::Unknown);
}

/// In records per second, for 20 s each.
const CAPACITIES: [f64; 3] = [8_000.0, 4_000.0, 8_000.0];
const PHASE_TICKS: usize = 200;

/// The target after each tick.
fn follow_capacity(control: RateControl) -> Vec<f64> {
    let rate = RatePlan { control, bounds: 100.0..=1e6, latency_target: TICK / 2, ..RatePlan::fixed(2_000.0) };
    let mut rig = Rig::start(1, "", sized(500), LoadPlan::default(), rate);
    let mut targets = Vec::new();
    for capacity in CAPACITIES {
        // Framing adds about 3%.
        rig.world.node(1, |node| node.bytes_per_second = Some(capacity * 515.0));
        targets.extend((0..PHASE_TICKS).map(|_| rig.tick(SHARDS)));
    }
    targets
}

#[test]
fn pid_and_step_settle_near_a_capacity_that_halves_and_returns() {
    let pid = follow_capacity(RateControl::Pid);
    let step = follow_capacity(RateControl::Step);
    let over_time =
        |name, rates: &[f64]| Series::new(name, (1..).map(|tick| f64::from(tick) / 10.0).zip(rates.iter().copied()));
    let capacities = CAPACITIES.map(|capacity| [capacity; PHASE_TICKS]).concat();
    let series = [over_time("pid", &pid), over_time("step", &step), over_time("the broker's capacity", &capacities)];
    if let Some(path) = std::env::var_os("OMS_PLOT") {
        std::fs::write(path, Chart::lines("seconds", "target, records/s").svg(&series).unwrap()).unwrap();
    }
    // Whole batches make the readings jitter. `step` moves by 5% or not at all, so it stays about one of its steps away.
    for (targets, tolerance) in [(pid, 0.06), (step, 0.07)] {
        for (phase, capacity) in targets.chunks(PHASE_TICKS).zip(CAPACITIES) {
            let settled = &phase[PHASE_TICKS / 2..];
            settled.iter().for_each(|target| assert_within(target / capacity, 1.0 - tolerance..=1.0 + tolerance));
            assert_within(settled.iter().sum::<f64>() / settled.len() as f64 / capacity, 0.97..=1.03);
        }
    }
}
