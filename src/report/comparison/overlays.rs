//! The charts of a comparison: each has the same figure of both runs.

use super::saved::{Saved, Trial};
use crate::report::chart::{Chart, Series};
use crate::report::figures::whole;
use crate::report::html::Figure;
use crate::report::run::Percentiles;
use crate::report::samples::Sample;

const PERCENTILES: [&str; 5] = ["p50", "p95", "p99", "p99.9", "max"];

type Runs<'a> = [&'a Saved; 2];

/// Those for which either run has data.
pub(super) fn of(runs: Runs<'_>) -> Vec<Figure> {
    let figures = [
        ("Throughput over time", over_time(runs, "records/s", |sample| Some(sample.records_per_second))),
        ("Median latency over time", over_time(runs, "ms", |sample| Some(millis(sample.latency_us?.p50)))),
        ("99th percentile of latency over time", over_time(runs, "ms", |sample| Some(millis(sample.latency_us?.p99)))),
        (
            "99th percentile of end-to-end latency over time",
            over_time(runs, "ms", |sample| Some(millis(sample.end_to_end_us?.p99))),
        ),
        ("Latency by percentile", by_percentile(runs, |run| run.latency_us)),
        ("End-to-end latency by percentile", by_percentile(runs, |run| run.end_to_end_us)),
        ("99th percentile of latency by rate", by_rate(runs)),
    ];
    figures.into_iter().filter_map(|(title, svg)| Some(Figure { title, svg: svg? })).collect()
}

fn millis(micros: u64) -> f64 {
    micros as f64 / 1e3
}

fn overlaid(chart: &Chart<'_>, [a, b]: Runs<'_>, points: impl Fn(&Saved) -> Vec<(f64, f64)>) -> Option<String> {
    chart.svg(&[Series::new("A", points(a)), Series::new("B", points(b))])
}

fn over_time(runs: Runs<'_>, unit: &str, value: fn(&Sample) -> Option<f64>) -> Option<String> {
    let point = |sample: &Sample| Some((sample.seconds, value(sample)?));
    overlaid(&Chart::lines("seconds", unit), runs, |run| run.timeline.iter().filter_map(point).collect())
}

fn by_percentile(runs: Runs<'_>, latency: fn(&Saved) -> Option<Percentiles>) -> Option<String> {
    let x_label = &|x| whole(x).and_then(|index| PERCENTILES.get(index)).map_or(String::new(), |name| (*name).into());
    overlaid(&Chart { x_label, ..Chart::lines("percentile", "ms") }, runs, |run| {
        let micros = latency(run).into_iter().flat_map(|it| [it.p50, it.p95, it.p99, it.p999, it.max]);
        (0..).map(f64::from).zip(micros.map(millis)).collect()
    })
}

fn by_rate(runs: Runs<'_>) -> Option<String> {
    let point = |trial: &Trial| Some((trial.target_per_second, millis(trial.latency_us?.p99)));
    overlaid(&Chart::lines("records/s", "ms"), runs, |run| run.trials.iter().filter_map(point).collect())
}
