//! The results as Markdown.

use crate::results::Results;
use crate::sample::{Row, Spread};
use crate::target::{Bound, Series, Target};
use crate::work::Work;

const HEADINGS: [&str; 9] = [
    "Per CPU-second",
    "Range",
    "Engine's lead",
    "Times the baseline",
    "Per second",
    "Memory",
    "p50",
    "p99",
    "Baseline's p99",
];

/// Leaves out the columns in which no row has a figure.
pub fn print_work(work: &Work, rows: &[Row]) {
    let cells: Vec<_> = rows.iter().map(|row| cells(work, row, &rows[0])).collect();
    let columns: Vec<_> = (0..HEADINGS.len()).filter(|&column| cells.iter().any(|row| row[column].is_some())).collect();
    println!("### {}\n", work.title());
    print_line(&format!("`{}`", work.id), columns.iter().map(|&column| HEADINGS[column]));
    print_line("---", columns.iter().map(|_| "--:"));
    for (row, cells) in rows.iter().zip(&cells) {
        print_line(row.contender, columns.iter().map(|&column| cells[column].as_deref().unwrap_or_default()));
    }
    println!();
}

fn print_line<'a>(first: &str, others: impl Iterator<Item = &'a str>) {
    println!("| {first} | {} |", Vec::from_iter(others).join(" | "));
}

fn cells(work: &Work, row: &Row, first: &Row) -> [Option<String>; HEADINGS.len()] {
    let thousands = |figure: f64| format!("{:.0}k", figure / 1e3);
    let millis = |micros: Spread| format!("{:.1} ms", micros.median / 1e3);
    let behind = if row.falls_behind { " (falls behind)" } else { "" };
    let baseline = row.baseline.as_deref();
    let Spread { median, min, max } = row.records_per_cpu_second;
    [
        Some(thousands(median)),
        Some(format!("{} to {}", thousands(min), thousands(max))),
        Some(format!("{:.2}x", first.speed() / median)),
        baseline.map(|baseline| {
            let behind = if baseline.falls_behind { " (which falls behind)" } else { "" };
            format!("{:.2}x{behind}", median / baseline.speed())
        }),
        Some(format!("{}{behind}", thousands(row.records_per_second.median))),
        row.peak_memory_bytes.map(|bytes| format!("{} MiB", bytes >> 20)),
        row.p50_us.map(millis),
        row.p99_us.map(millis),
        baseline.filter(|_| work.is_steady()).and_then(|baseline| baseline.p99_us).map(millis),
    ]
}

/// A series has one line for each of its misses, and one for all that hold.
pub fn print_targets(results: &Results) {
    println!("### Targets\n\n| Work | Measure | Target | Measured | |\n| --- | --- | --: | --: | --- |");
    for target in results.targets.iter().filter(|target| target.series.is_none()) {
        print_target(&format!("`{}`", target.work), target);
    }
    for series in Series::ALL {
        let members = results.targets.iter().filter(|target| target.series == Some(series));
        let (held, missed): (Vec<_>, Vec<_>) = members.partition(|target| target.holds);
        for target in missed {
            print_target(&format!("`{}`", target.work), target);
        }
        if let Some(closest) = held.iter().min_by(|a, b| a.margin().total_cmp(&b.margin())) {
            print_target(&format!("`{}`, the closest of {} that hold", closest.work, held.len()), closest);
        }
    }
    println!("\nMedians of {} rounds on {}.", results.rounds, results.processor);
    if let Some(driver) = results.default_driver() {
        println!("The engine's default driver was {driver}.");
    }
}

fn print_target(work: &str, target: &Target) {
    let bound = match target.bound {
        Bound::AtLeast(least) => format!("at least {least}"),
        Bound::AtMost(most) => format!("at most {most}"),
    };
    let verdict = if target.holds { "holds" } else { "**missed**" };
    println!("| {work} | {} | {bound} | {:.2} | {verdict} |", target.measure, target.measured);
}
