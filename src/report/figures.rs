//! The charts of a run's HTML report.

use super::chart::{Chart, Series};
use super::html::Figure;
use super::marks::Mark;
use super::measurements::Measurements;
use crate::engine::Point;
use crate::stats::{Place, Span, Stats};

const SPANS: [(Span, &str); 5] = [
    (Span::Acknowledgement, "acknowledgement"),
    (Span::EndToEnd, "end to end"),
    (Span::Queue, "queue"),
    (Span::Broker, "broker"),
    (Span::Commit, "router's commit"),
];
/// The percentile curve goes up to 99.99%.
const NINES: u32 = 4;
const STEPS_PER_NINE: u32 = 20;

/// Those for which the run has data.
pub(super) fn of_run(measurements: &Measurements, marks: &[Mark]) -> Vec<Figure> {
    let points = &measurements.points;
    let main = measurements.totals.first();
    let figures = [
        ("Throughput over time", throughput(points, marks, measurements.meter.verb)),
        ("Median latency over time", latency(points, marks, |(median, _)| median)),
        ("99th percentile of latency over time", latency(points, marks, |(_, tail)| tail)),
        ("Latency by percentile", percentiles(measurements)),
        ("Load per broker", main.and_then(|totals| load(totals, "broker", |place| place.broker))),
        ("Load per partition", main.and_then(|totals| load(totals, "partition", |place| place.partition))),
    ];
    figures.into_iter().filter_map(|(title, svg)| Some(Figure { title, svg: svg? })).collect()
}

fn over_time(name: &str, points: &[Point], value: impl Fn(&Point) -> Option<f64>) -> Series {
    Series::new(name, points.iter().filter_map(|point| Some((point.end.as_secs_f64(), value(point)?))))
}

fn throughput(points: &[Point], marks: &[Mark], verb: &str) -> Option<String> {
    let series = [
        over_time(verb, points, |point| Some(point.per_second(point.records))),
        over_time("target", points, |point| point.target.or(Some(Series::GAP))),
        over_time("consumed", points, |point| Some(point.per_second(point.consumed?))),
    ];
    Chart { marks, ..Chart::lines("seconds", "records/s") }.svg(&series)
}

fn latency(points: &[Point], marks: &[Mark], pick: fn((u64, u64)) -> u64) -> Option<String> {
    let millis = |point: &Point, span| point.latencies[span as usize].map(|pair| pick(pair) as f64 / 1e3);
    let series = SPANS.map(|(span, name)| over_time(name, points, |point| millis(point, span)));
    Chart { marks, ..Chart::lines("seconds", "ms") }.svg(&series)
}

/// Each further nine takes as much room as the last, since the tail is what matters.
fn percentiles(measurements: &Measurements) -> Option<String> {
    let quantile = |nines: f64| 1.0 - 0.1_f64.powf(nines);
    let series = SPANS.map(|(span, name)| {
        let micros = measurements.span(span);
        let steps = (0..=NINES * STEPS_PER_NINE).map(|step| f64::from(step) / f64::from(STEPS_PER_NINE));
        Series::new(name, steps.filter_map(|x| Some((x, micros?.value_at_quantile(quantile(x)) as f64 / 1e3))))
    });
    let x_label =
        &|nines| whole(nines).map_or(String::new(), |_| format!("{}%", (quantile(nines) * 1e4).round() / 1e2));
    Chart { x_label, ..Chart::lines("percentile", "ms") }.svg(&series)
}

fn load(totals: &Stats, name: &str, key: fn(&Place) -> i32) -> Option<String> {
    let (ids, traffic): (Vec<_>, Vec<_>) = totals.traffic_by(key).into_iter().unzip();
    if name == "partition" && ids.contains(&Place::ANY_PARTITION) {
        return None;
    }
    let bars = traffic.iter().enumerate().map(|(index, traffic)| (index as f64, traffic.records as f64));
    let label = |x| whole(x).and_then(|index| ids.get(index)).map_or(String::new(), i32::to_string);
    Chart::bars(name, "records", &label).svg(&[Series::new(name, bars)])
}

pub(super) fn whole(x: f64) -> Option<usize> {
    (x > -0.5 && (x - x.round()).abs() < 1e-6).then_some(x.round() as usize)
}
