//! How much load, and how fast.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, ValueEnum};

use super::{SendingArgs, parse_duration};
use crate::control::{RATE_MAX, RateControl, RatePlan};
use crate::engine::{Drive, IntervalLog};
use crate::error::{Error, Result};
use crate::workload::{LoadPlan, Schedule, Timetable};

const DEFAULT_DURATION: Duration = Duration::from_secs(10);

#[derive(Args)]
#[command(next_help_heading = "Load")]
pub(in crate::cli) struct LoadArgs {
    /// How many records to send, over all shards
    #[arg(long, value_name = "N")]
    num_records: Option<u64>,
    /// For how long to send, such as 90s or 2h [default: 10s, or a schedule once, unless --num-records is given]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Send for this long before the duration, and leave it out of rates and latencies
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    warmup: Option<Duration>,
    /// Records per second, over all shards. -1 is unlimited. A schedule, such as 1000..50000:1m,50000:5m, has ramps
    /// and steps, and repeats [default: follows latency, from 50000 per shard]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = parse_throughput)]
    throughput: Option<Throughput>,
    /// How the rate is set [default: fixed with --throughput, otherwise pid]
    #[arg(long, value_enum, value_name = "RULE")]
    rate_control: Option<RateControlName>,
    /// The mean latency that step and pid keep to [default: 50ms]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    latency_target: Option<Duration>,
    /// The rate below which step and pid never go [default: 1000 per shard, or a tenth of the rate named]
    #[arg(long, value_name = "N", value_parser = parse_rate)]
    min_throughput: Option<f64>,
    /// The rate above which step and pid never go [default: --throughput, if given]
    #[arg(long, value_name = "N", value_parser = parse_rate)]
    max_throughput: Option<f64>,
    /// Bytes per second on the wire that step and pid keep under
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u64).range(1..))]
    bandwidth_limit: Option<u64>,
    /// Write the latencies of every half second to FILE, as an HdrHistogram interval log
    #[arg(long, value_name = "FILE")]
    latency_log: Option<PathBuf>,
    #[command(flatten)]
    pub sending: SendingArgs,
}

#[derive(Clone)]
enum Throughput {
    /// Below zero for no limit.
    Rate(f64),
    Schedule(Schedule),
}

#[derive(Clone, Copy, ValueEnum)]
enum RateControlName {
    /// Keep to a schedule, whatever the latency
    Fixed,
    /// Go down 5% above the latency target, and up 5% below half of it
    Step,
    /// Settle where the latency meets its target
    Pid,
}

impl LoadArgs {
    /// Whether the user has said how much to send, or how fast.
    pub fn is_given(&self) -> bool {
        self.num_records.or(self.bandwidth_limit).is_some()
            || self.duration.or(self.warmup).or(self.latency_target).is_some()
            || self.throughput.is_some()
            || self.min_throughput.or(self.max_throughput).is_some()
            || self.rate_control.is_some()
    }

    /// Each shard's plan, by slot, and how to drive them. Generated load has default limits; a file is sent whole,
    /// at full speed.
    pub fn plan(&self, topic: &str, shards: usize, is_generated: bool) -> Result<(Vec<LoadPlan>, Drive)> {
        let rate = self.rate(shards, is_generated)?;
        let warmup = self.warmup.unwrap_or_default();
        let default_duration =
            self.schedule().map_or(DEFAULT_DURATION, |schedule| schedule.length().saturating_sub(warmup));
        if default_duration.is_zero() && self.duration.is_none() && self.num_records.is_none() {
            return Err(Error::config(
                "--warmup leaves nothing of the schedule to measure",
                "Shorten it, or give --duration",
            ));
        }
        let whole = LoadPlan {
            topics: vec![topic.to_owned()],
            records: self.num_records,
            warmup,
            duration: self.duration.or((is_generated && self.num_records.is_none()).then_some(default_duration)),
            // A file's records are not due before they are read.
            is_schedule: is_generated && rate.as_ref().is_some_and(|rate| rate.control == RateControl::Fixed),
            ..LoadPlan::default()
        };
        let log = self.latency_log.as_deref().map(IntervalLog::create).transpose()?;
        let timetable = self.schedule().map(|schedule| Arc::new(Timetable::new(schedule.clone())));
        Ok((self.sending.share(&whole, shards), Drive { rate, timetable, warmup, log }))
    }

    pub fn schedule(&self) -> Option<&Schedule> {
        if let Some(Throughput::Schedule(schedule)) = &self.throughput { Some(schedule) } else { None }
    }

    fn rate(&self, shards: usize, is_generated: bool) -> Result<Option<RatePlan>> {
        let defaults = RatePlan::following_latency(shards);
        let default_start = defaults.start;
        let is_tuned = self.latency_target.is_some()
            || self.bandwidth_limit.is_some()
            || self.min_throughput.or(self.max_throughput).is_some();
        let throughput = match &self.throughput {
            None => None,
            Some(Throughput::Rate(rate)) => Some(*rate),
            Some(Throughput::Schedule(schedule)) => {
                let is_steered = is_tuned || !matches!(self.rate_control, None | Some(RateControlName::Fixed));
                if is_steered || !is_generated {
                    let cause = "a schedule in --throughput is for generated records at a fixed rate";
                    return Err(Error::config(
                        cause,
                        "Give one number, or leave out --input and the options of rate control",
                    ));
                }
                return Ok(Some(RatePlan::fixed(schedule.mean_rate())));
            }
        };
        let control = match self.rate_control {
            Some(RateControlName::Step) => RateControl::Step,
            Some(RateControlName::Pid) => RateControl::Pid,
            None if throughput.is_none() && (is_generated || is_tuned) => RateControl::Pid,
            _ if is_tuned => {
                let cause = "--latency-target, --min-throughput, --max-throughput and --bandwidth-limit do not act on a fixed rate";
                return Err(Error::config(cause, "Add --rate-control pid, or leave them out"));
            }
            None => return Ok(throughput.filter(|rate| *rate > 0.0).map(RatePlan::fixed)),
            Some(_) => {
                return Ok(Some(throughput.unwrap_or(default_start)).filter(|rate| *rate > 0.0).map(RatePlan::fixed));
            }
        };
        let named = throughput.filter(|rate| *rate > 0.0);
        let max = self.max_throughput.or(named).unwrap_or(RATE_MAX);
        let min = self.min_throughput.unwrap_or(defaults.bounds.start().min(max).min(named.unwrap_or(max) / 10.0));
        let latency_target = self.latency_target.unwrap_or(defaults.latency_target);
        if min > max {
            let cause = format_args!("--min-throughput {min} is above the highest rate, {max}");
            return Err(Error::config(cause, "Lower it, or raise --max-throughput"));
        }
        if latency_target.is_zero() {
            return Err(Error::config("--latency-target is zero", "Name a time above linger.ms, such as 50ms"));
        }
        Ok(Some(RatePlan {
            control,
            start: named.unwrap_or(default_start).clamp(min, max),
            bounds: min..=max,
            latency_target,
            bytes_per_second_max: self.bandwidth_limit.map(|bytes| bytes as f64),
        }))
    }
}

pub(in crate::cli) fn parse_rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.parse().ok().filter(|rate| (0.001..=RATE_MAX).contains(rate));
    rate.ok_or("write a number of records per second above 0")
}

fn parse_throughput(text: &str) -> Result<Throughput, String> {
    if text.contains(':') || text.contains("..") {
        return Ok(Throughput::Schedule(text.parse()?));
    }
    let unlimited = text.parse().ok().filter(|rate| *rate == -1.0);
    let rate = unlimited.map_or_else(|| parse_rate(text), Ok);
    rate.map(Throughput::Rate).map_err(|advice| format!("{advice}, or -1 for unlimited"))
}
