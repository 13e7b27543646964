//! What the project holds itself to, judged from the medians of one run. A target whose rows did not run is left out.

use serde::Serialize;

use crate::contender::{
    BARNABAS_PLAIN, Contender, ENGINE, ENGINE_EVERY_BATCH, EPOLL, JAVA, LIBRARY_PRODUCER, LIBRDKAFKA, MANY_PARTITIONS,
    MANY_SHARDS, PARALLEL_CONSUMER, Program, SOCKET, STREAMS, TOPOLOGY, TWO_CORES,
};
use crate::sample::{Row, Spread};
use crate::topologies::{StateUse, Urgency, WEIGHTS};
use crate::work::{Broker, Job, Work};
use Bound::{AtLeast, AtMost};

const MIB: f64 = (1 << 20) as f64;
/// The defaults of `buffer.memory` and `fetch.memory`.
const SEND_POOL_MIB: f64 = 128.0;
const FETCH_POOL_MIB: f64 = 64.0;
/// The defaults of `state.memory` and `window.memory`.
const STATE_MIB: f64 = 128.0 + 64.0;
const OVERHEAD_MIB: f64 = 32.0;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

/// A target that nearly every work has.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Series {
    Epoll,
    Baseline,
    Memory,
}

impl Series {
    pub const ALL: [Self; 3] = [Self::Epoll, Self::Baseline, Self::Memory];
}

#[derive(Serialize)]
pub struct Target {
    pub work: &'static str,
    pub measure: String,
    pub bound: Bound,
    pub measured: f64,
    pub holds: bool,
    pub series: Option<Series>,
}

impl Target {
    fn new(work: &'static str, measure: impl Into<String>, measured: f64, bound: Bound) -> Self {
        let holds = match bound {
            AtLeast(least) => measured >= least,
            AtMost(most) => measured <= most,
        };
        Self { work, measure: measure.into(), bound, measured, holds, series: None }
    }

    fn in_series(self, series: Series) -> Self {
        Self { series: Some(series), ..self }
    }

    /// How many times better than its bound the figure is.
    pub fn margin(&self) -> f64 {
        match self.bound {
            AtLeast(least) => self.measured / least,
            AtMost(most) => most / self.measured,
        }
    }

    pub fn idle_router(work: &'static str, fraction: Spread) -> Self {
        Self::new(work, "percent of a core that an idle router takes", 100.0 * fraction.median, AtMost(1.0))
    }

    pub fn idle_producer(work: &'static str, fraction: Spread) -> Self {
        Self::new(work, "ms of CPU a second that an idle `Producer` takes", 1_000.0 * fraction.median, AtMost(0.5))
    }

    pub fn urgent(work: &'static str, rounds: &[Urgency]) -> [Self; 2] {
        let median =
            |figure: fn(&Urgency) -> f64| Spread::of(rounds.iter().map(figure)).expect("there is a round").median;
        let stated = 100.0 * f64::from(WEIGHTS[1]) / f64::from(WEIGHTS[0] + WEIGHTS[1]);
        [
            Self::new(work, "ms until an urgent record is read, at p99", median(|round| round.p99_ms), AtMost(300.0)),
            Self::new(
                work,
                "times their stated share that low records get",
                median(|round| round.low_percent) / stated,
                AtLeast(0.99),
            ),
        ]
    }

    pub fn state(work: &'static str, found: &StateUse) -> [Self; 2] {
        let limit_mib = SEND_POOL_MIB + FETCH_POOL_MIB + STATE_MIB + OVERHEAD_MIB;
        [
            Self::new(work, "MiB at the peak, with ten million keys", found.peak_mib, AtMost(limit_mib)),
            Self::new(work, "records restored at a restart", found.restored_at_restart as f64, AtMost(0.0)),
        ]
    }

    /// The targets of the one work that `rows` are of.
    pub fn of_work(work: &Work, rows: &[Row]) -> Vec<Self> {
        let figures = Figures { work, rows };
        let mut targets = figures.own_targets();
        targets.extend([figures.against_epoll(), figures.memory()]);
        targets.extend(rows.iter().map(|row| figures.against_baseline(row)));
        targets.into_iter().flatten().collect()
    }
}

struct Figures<'a> {
    work: &'a Work,
    rows: &'a [Row],
}

impl Figures<'_> {
    fn own_targets(&self) -> Vec<Option<Target>> {
        match self.work.id {
            "socketless" => vec![self.scaling()],
            "discard-standard" => vec![
                self.against(LIBRDKAFKA, 4.0),
                self.against(SOCKET, 0.5),
                self.growth(MANY_PARTITIONS),
                self.growth(MANY_SHARDS),
                self.library(),
            ],
            "discard-small" => {
                vec![
                    self.against(LIBRDKAFKA, 8.0),
                    self.growth(MANY_PARTITIONS),
                    self.growth(MANY_SHARDS),
                    self.library(),
                ]
            }
            "steady-discard" | "steady-kafka" => {
                vec![self.p99(ENGINE, self.peers().min_by(|a, b| p99(a).total_cmp(&p99(b))))]
            }
            "wide-standard" | "wide-small" | "tls" => self.like_with_like(2.0).into(),
            "wide-steady-standard" | "wide-steady-small" => {
                let mut targets = Vec::from(self.like_with_like(1.5));
                targets.push(self.p99(ENGINE_EVERY_BATCH, self.best_compressing_peer()));
                targets.push(self.p99(ENGINE, self.row(BARNABAS_PLAIN)));
                targets
            }
            "kafka-standard" | "kafka-small" => {
                vec![self.against(JAVA, 2.0), self.against_best(ENGINE, fastest(self.peers()), 1.3)]
            }
            // Where LZ4 saves three quarters of the bytes, sending them all is other work.
            "kafka-json" => vec![self.against(JAVA, 2.0), self.against_best(ENGINE, self.best_compressing_peer(), 1.0)],
            "consume-standard" | "consume-lz4-standard" => vec![self.against_best(ENGINE, fastest(self.peers()), 1.7)],
            "consume-small" | "consume-lz4-small" => {
                vec![self.against(LIBRDKAFKA, 2.0), self.against_best(ENGINE, fastest(self.peers()), 1.0)]
            }
            "consume-sparse" => vec![self.against_best(ENGINE, fastest(self.peers()), 1.0)],
            "route" => vec![self.against(STREAMS, 5.0)],
            "route-json" | "route-avro" => vec![self.against(STREAMS, 4.0)],
            "call" => vec![self.topology_against(PARALLEL_CONSUMER, 3.0), self.topology_rate(50_000.0)],
            "total" => vec![self.topology_against(STREAMS, 3.0)],
            _ => Vec::new(),
        }
    }

    fn row(&self, contender: Contender) -> Option<&Row> {
        self.rows.iter().find(|row| row.contender == contender.name)
    }

    fn peers(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| row.is_peer())
    }

    fn best_compressing_peer(&self) -> Option<&Row> {
        fastest(self.peers().filter(|row| row.contender != BARNABAS_PLAIN.name))
    }

    fn is_wide_and_steady(&self) -> bool {
        self.work.job == Job::ProduceSteadily(Broker::Wide)
    }

    /// `ours` is named in the measure, unless it is the engine with its defaults.
    fn target(&self, ours: &Row, measure: &str, measured: f64, bound: Bound) -> Target {
        let measure = match ours.contender.strip_prefix("oms-engine, ") {
            Some(variant) => format!("{variant}: {measure}"),
            None => measure.into(),
        };
        let mut target = Target::new(self.work.id, measure, measured, bound);
        // A client that falls behind fills larger batches, and so looks cheaper than it is at the rate.
        if ours.falls_behind {
            target.measure += ", but it falls behind";
            target.holds = false;
        }
        target
    }

    fn times(&self, ours: &Row, name: &str, other: &Row, least: f64) -> Target {
        self.target(ours, &format!("times {name}"), ours.speed() / other.speed(), AtLeast(least))
    }

    fn against(&self, other: Contender, least: f64) -> Option<Target> {
        Some(self.times(self.row(ENGINE)?, other.name, self.row(other)?, least))
    }

    fn topology_against(&self, other: Contender, least: f64) -> Option<Target> {
        Some(self.times(self.row(TOPOLOGY)?, other.name, self.row(other)?, least))
    }

    fn topology_rate(&self, least: f64) -> Option<Target> {
        let ours = self.row(TOPOLOGY)?;
        Some(self.target(ours, "records a second", ours.records_per_second.median, AtLeast(least)))
    }

    fn against_best(&self, ours: Contender, best: Option<&Row>, least: f64) -> Option<Target> {
        Some(self.times(self.row(ours)?, &format!("the best peer ({})", best?.contender), best?, least))
    }

    /// The peers that compress every batch are held against the engine doing so too. The one that does not compress is
    /// held against the engine's default, which skips nearly all batches of these values.
    fn like_with_like(&self, least: f64) -> [Option<Target>; 2] {
        [
            self.against_best(ENGINE_EVERY_BATCH, self.best_compressing_peer(), least),
            self.against(BARNABAS_PLAIN, least),
        ]
    }

    fn p99(&self, ours: Contender, peer: Option<&Row>) -> Option<Target> {
        let ours = self.row(ours)?;
        Some(self.target(ours, &format!("times the p99 of {}", peer?.contender), p99(ours) / p99(peer?), AtMost(1.0)))
    }

    fn growth(&self, variant: Contender) -> Option<Target> {
        let percent = 100.0 * (self.row(ENGINE)?.speed() / self.row(variant)?.speed() - 1.0);
        Some(self.target(self.row(variant)?, "percent more CPU per record", percent, AtMost(25.0)))
    }

    fn scaling(&self) -> Option<Target> {
        let ratio = self.row(TWO_CORES)?.records_per_second.median / self.row(ENGINE)?.records_per_second.median;
        Some(Target::new(self.work.id, "times one core's work that two do", ratio, AtLeast(1.8)))
    }

    fn library(&self) -> Option<Target> {
        Some(self.times(self.row(LIBRARY_PRODUCER)?, "`produce`", self.row(ENGINE)?, 0.5))
    }

    /// Where the host allows no ring, the default is epoll itself, and there is nothing to judge.
    fn against_epoll(&self) -> Option<Target> {
        let epoll = self.row(EPOLL)?;
        let ours = self.row(ENGINE).filter(|ours| ours.driver != epoll.driver)?;
        if self.is_wide_and_steady() {
            return Some(self.times(ours, "epoll", epoll, 1.1));
        }
        Some(self.times(ours, "epoll", epoll, 1.0).in_series(Series::Epoll))
    }

    fn against_baseline(&self, row: &Row) -> Option<Target> {
        let baseline = row.baseline.as_deref()?;
        if self.is_wide_and_steady() {
            return Some(self.times(row, "the baseline", baseline, 2.5));
        }
        Some(self.times(row, "the baseline", baseline, 1.0).in_series(Series::Baseline))
    }

    fn memory(&self) -> Option<Target> {
        let pools_mib = match self.work.job {
            Job::Route => SEND_POOL_MIB + FETCH_POOL_MIB,
            Job::Consume(_) => FETCH_POOL_MIB,
            _ => SEND_POOL_MIB,
        };
        let engines = self.rows.iter().filter(|row| row.program == Program::Engine);
        let peak_mib = engines.filter_map(|row| row.peak_memory_bytes).max()? as f64 / MIB;
        let target = Target::new(self.work.id, "MiB at the peak", peak_mib, AtMost(pools_mib + OVERHEAD_MIB));
        Some(target.in_series(Series::Memory))
    }
}

fn fastest<'a>(rows: impl Iterator<Item = &'a Row>) -> Option<&'a Row> {
    rows.max_by(|a, b| a.speed().total_cmp(&b.speed()))
}

fn p99(row: &Row) -> f64 {
    row.p99_us.map_or(f64::INFINITY, |p99| p99.median)
}
