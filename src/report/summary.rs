//! The closing summary, for people.

use super::figures;
use super::html::{Contents, Row};
use super::judgement::Judgement;
use super::run::{Percentiles, Report};
use super::units::{counts, grouped, mebibytes, rounded, span};
use crate::control::RateControl;
use crate::engine::CoreList;

/// The summary, and what a page shows beside it.
pub(crate) fn contents(report: &Report) -> Contents {
    let added = report.sections.iter().flat_map(|section| section.rows.clone()).collect();
    let slos = report.slo_results.iter().map(Judgement::row).collect();
    let tables = report.sections.iter().flat_map(|section| section.tables.clone());
    Contents {
        rows: [handled(report), pace(report), added, slos, closing(report)].concat(),
        about: report.about.iter().flat_map(|about| about.rows()).collect(),
        figures: figures::of_run(&report.measurements, &report.marks.kept),
        tables: tables.chain(report.marks.table()).collect(),
        has_tables_first: false,
    }
}

/// As lines for a terminal.
pub(crate) fn aligned(rows: &[Row]) -> String {
    rows.iter().map(|(label, text)| format!("{label:<14}{text}")).collect::<Vec<_>>().join("\n")
}

fn handled(report: &Report) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut row = |label, text| rows.push((label, text));
    if let Some(produced) = &report.produced {
        let always =
            [(produced.acknowledged, "acknowledged"), (produced.failed, "failed"), (produced.unknown, "unknown")];
        row(
            "produced",
            counts(
                &always,
                &[(produced.retries, "batches resent"), (produced.sequence_gaps, "gaps in a leader's log")],
            ),
        );
    }
    if let Some(routed) = &report.routed {
        let always = [
            (routed.routed, "routed"),
            (routed.dead_lettered, "dead-lettered"),
            (routed.transactions_committed, "transactions"),
        ];
        let if_any = [
            (routed.transactions_aborted, "aborted"),
            (routed.dropped, "dropped"),
            (routed.unconfirmed, "unconfirmed"),
            (routed.skipped_offsets, "offsets skipped"),
        ];
        row("routed", counts(&always, &if_any));
        let width = routed.routes.values().map(|records| grouped(*records).len()).max().unwrap_or(0);
        for (topic, records) in &routed.routes {
            row("", format!("{:>width$} to {topic}", grouped(*records)));
        }
    }
    if let Some(replayed) = &report.replayed {
        row("left", format!("{} for a later replay", grouped(replayed.left)));
        for (cause, count) in &replayed.causes {
            row("", format!("{cause}: {} chosen, {} not", grouped(count.chosen), grouped(count.left)));
        }
    }
    if let Some(consumed) = &report.consumed {
        let matched = consumed.matched.map(|matched| (matched, "matched"));
        row(
            "consumed",
            counts(
                &Vec::from_iter([(consumed.consumed, "records")].into_iter().chain(matched)),
                &[(consumed.undecodable, "undecodable"), (consumed.skipped_offsets, "offsets skipped")],
            ),
        );
    }
    for (topic, input) in &report.inputs {
        let figures = counts(&[(input.records, "records")], &[(input.lag, "offsets left")]);
        let latency =
            input.latency_us.map(|it| format!(", p50 {}, p99 {} after their timestamps", span(it.p50), span(it.p99)));
        row("input", format!("{topic}: {figures}{}", latency.unwrap_or_default()));
    }
    rows
}

fn pace(report: &Report) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut row = |label, text| rows.push((label, text));
    let rate = rounded(report.records_per_second);
    let volume = mebibytes(report.bytes_per_second);
    row("rate", format!("{rate} records/s, {volume:.1} MiB/s, over {:.1} s", report.seconds));
    if let Some(pace) = report.rate_control.filter(|pace| pace.mode != RateControl::Fixed) {
        let moves = counts(&[(pace.increases, "moves up"), (pace.decreases, "down")], &[(pace.cuts, "cuts")]);
        row("rate control", format!("ended at {} records/s, after {moves}", rounded(pace.target_per_second)));
        if pace.is_at_minimum {
            row("", "that is the minimum, and latency is still too high: raise --latency-target".into());
        }
    }
    if let Some(produced) = &report.produced {
        if produced.unsent > 0 {
            let unsent = grouped(produced.unsent);
            row("schedule", format!("NOT KEPT: {unsent} due records were never sent, and are in no latency below"));
        }
        let waits = [
            (produced.backlog_waits, "waits for the brokers"),
            (produced.pool_waits, "waits for the pool"),
            (produced.throttle_ms, "ms throttled"),
        ];
        if waits.iter().any(|(count, _)| *count > 0) {
            row("held back", counts(&[], &waits));
        }
    }
    let latencies = [
        ("latency", report.latency_us),
        ("  in queue", report.queue_us),
        ("  at broker", report.broker_us),
        ("end to end", report.end_to_end_us),
    ];
    for (label, latency) in latencies {
        if let Some(Percentiles { p50, p95, p99, p999, max }) = latency {
            let percentiles = [("p50", p50), ("p95", p95), ("p99", p99), ("p99.9", p999), ("max", max)];
            row(label, percentiles.map(|(name, micros)| format!("{name} {}", span(micros))).join(", "));
        }
    }
    rows
}

fn closing(report: &Report) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut row = |label, text| rows.push((label, text));
    let shards = counts(&[(report.shards as u64, "shards")], &[(report.shard_restarts, "restarts")]);
    let place = match &report.cores[..] {
        [] => report.driver.clone(),
        cores => format!("cores {}, {}", CoreList(cores.to_vec()), report.driver),
    };
    row("engine", format!("{shards} on {place}, {:.1} CPU-seconds", report.cpu_seconds));
    if let Some(found) = &report.verified {
        let lost = found.lost.map_or("not checked to the end".into(), |lost| format!("{} lost", grouped(lost)));
        let faults = counts(
            &[(found.duplicated, "duplicated"), (found.reordered, "reordered")],
            &[(found.unexpected, "unexpected")],
        );
        row("verified", format!("{} verified, {lost}, {faults}", grouped(found.verified)));
        let is_partial = report.produced.as_ref().is_some_and(|produced| produced.acknowledged > found.verified);
        let verdict = if report.ok && is_partial {
            "ok: in the topics that a group read, every message arrived once, in order"
        } else if report.ok {
            "ok: every message arrived once, in order"
        } else if report.error.is_none() && report.is_clean() && !report.holds_slos() {
            "FAILED: an SLO is broken, though every message arrived once, in order"
        } else {
            "FAILED"
        };
        row("verdict", verdict.into());
    }
    rows
}
