//! The report as people read it: three tables with bars, and the verdict last, where the eye lands.

use super::super::table::{Table, counted, listed, or_dash};
use super::report::{PlanSummary, Report};
use crate::error::Printable;
use crate::skew::{Basis, RECOMMENDED_FETCHERS_MAX, Rate};

const BAR_CELLS: usize = 20;
const PARTITIONS_NAMED_MAX: usize = 3;

pub(super) fn render(report: &Report<'_>, top: usize) -> String {
    let sections = [brokers(report, top), partitions(report, top), threads(report, top), verdict(report)];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}

fn bar(rate: Rate, full: Rate) -> String {
    let eighths = (rate.0 as f64 / full.0.max(1) as f64 * (8 * BAR_CELLS) as f64).ceil() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

/// Puts a heading on the `top` rows of a table whose `rates` are in falling order.
fn section(title: &str, rates: impl Iterator<Item = Rate>, top: usize, table: &Table) -> String {
    let rates = Vec::from_iter(rates.map(|rate| rate.0 as f64));
    let Some(peak) = rates.first() else { return String::new() };
    let mean = rates.iter().sum::<f64>() / rates.len() as f64;
    let shown =
        if top < rates.len() { format!("the busiest {top} of {}", rates.len()) } else { rates.len().to_string() };
    let spread = if mean > 0.0 { format!("the peak is {:.2} times the mean", peak / mean) } else { "all idle".into() };
    format!("{title} ({shown}; {spread})\n{table}")
}

fn brokers(report: &Report<'_>, top: usize) -> String {
    let headings = [">BROKER", ">LEADS", ">HOLDS", ">PRODUCED", ">COPIED IN", ">COPIED OUT", ">TOTAL", ""];
    let mut table = Table::new(&headings);
    for row in report.brokers.iter().take(top) {
        table.row(&[
            &row.broker,
            &row.leaders,
            &row.replicas,
            &row.produced_bits_per_second,
            &row.replicated_in_bits_per_second,
            &row.replicated_out_bits_per_second,
            &row.bits_per_second,
            &bar(row.bits_per_second, report.brokers[0].bits_per_second),
        ]);
    }
    section("Brokers", report.brokers.iter().map(|row| row.bits_per_second), top, &table)
}

fn partitions(report: &Report<'_>, top: usize) -> String {
    let mut table = Table::new(&["PARTITION", ">LEADER", "REPLICAS", ">RATE", ""]);
    for row in report.partitions.iter().take(top) {
        let rate = format!("{}{}", if row.basis >= Basis::Estimated { "~" } else { "" }, row.bits_per_second);
        let bar = bar(row.bits_per_second, report.partitions[0].bits_per_second);
        table.row(&[
            &format!("{}-{}", row.topic, row.partition),
            &or_dash(row.leader),
            &listed(row.replicas),
            &rate,
            &bar,
        ]);
    }
    section("Partitions", report.partitions.iter().map(|row| row.bits_per_second), top, &table)
}

fn threads(report: &Report<'_>, top: usize) -> String {
    let rows = &report.fetcher_threads;
    let limit = report.fetcher_limit_bits_per_second;
    let mut table = Table::new(&[">FOLLOWER", ">LEADER", ">FETCHER", ">RATE", "", "", "PARTITIONS"]);
    for row in rows.iter().take(top) {
        let bar = bar(row.bits_per_second, rows[0].bits_per_second.max(limit.unwrap_or_default()));
        let mut names = row.partitions[..row.partitions.len().min(PARTITIONS_NAMED_MAX)].join(" ");
        if row.partitions.len() > PARTITIONS_NAMED_MAX {
            names += &format!(" and {} more", row.partitions.len() - PARTITIONS_NAMED_MAX);
        }
        let mark = if row.overloaded { "OVERLOADED" } else { "" };
        table.row(&[&row.follower, &row.leader, &row.fetcher, &row.bits_per_second, &bar, &mark, &names]);
    }
    section("Replica fetcher threads", rows.iter().map(|row| row.bits_per_second), top, &table)
}

fn verdict(report: &Report<'_>) -> String {
    let threads = counted(report.threads, "fetcher thread");
    let mut lines = vec![match report.fetcher_limit_bits_per_second.zip(report.overloaded_threads) {
        _ if report.threads == 0 => "No partition has a live follower, so there are no fetcher threads.".to_owned(),
        None => format!("Give --fetcher-limit to judge the {threads}."),
        Some((limit, overloaded)) => format!("Above the limit of {limit}: {overloaded} of {threads}."),
    }];
    if report.overloaded_threads > Some(0) {
        lines.push(match (report.recommended_fetchers, report.oversized_partitions) {
            (Some(fetchers), _) => format!("num.replica.fetchers={fetchers} is the smallest count that clears them."),
            (None, Some(oversized @ 1..)) => format!(
                "No count of fetchers clears them, with {} above the limit alone. Add partitions, or spread the keys.",
                counted(oversized, "partition")
            ),
            (None, _) => format!("No count of fetchers up to {RECOMMENDED_FETCHERS_MAX} clears them."),
        });
    }
    lines.extend(report.plan.iter().flat_map(next_steps));
    lines.join("\n") + "\n"
}

fn next_steps(plan: &PlanSummary) -> Vec<String> {
    let file = Printable(&plan.file);
    let left = counted(plan.overloaded_threads, "thread");
    if plan.moves == 0 {
        let reason = if plan.overloaded_threads == 0 { "none is needed" } else { "none was found that helps" };
        return vec![format!("{file} has no moves: {reason}.")];
    }
    let moves = counted(plan.moves, "move");
    let leaders = counted(plan.leader_changes, "new leader");
    let copies = counted(plan.replica_copies, "log");
    let mut lines = vec![
        format!("{file} has {moves} ({leaders}, {copies} to copy), and leaves {left} overloaded. To carry it out:"),
        format!(
            "  kafka-reassign-partitions.sh --bootstrap-server HOST:PORT --execute --reassignment-json-file {file}"
        ),
    ];
    if plan.leader_changes > 0 {
        lines.push(format!(
            "  kafka-leader-election.sh --bootstrap-server HOST:PORT --election-type preferred --path-to-json-file {file}"
        ));
    }
    lines
}
