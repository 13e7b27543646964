//! Reports made from plain data.

use std::time::Duration;

use serde_json::json;

use super::{About, MarkKind, Measurements, Report, Section, Table, Workload, html, summary};
use crate::config::Config;
use crate::control::Pace;
use crate::engine::{Measured, Point};
use crate::stats::{Count, Meter, Span, Stats};
use crate::workload::LoadPlan;

/// Ten seconds at 1,000 records a second, each acknowledged after 1 ms and read after 2 ms. The load ends after eight.
fn measurements() -> Measurements {
    let mut totals = vec![Stats::default(), Stats::default()];
    totals[0].record(Span::Acknowledgement, Duration::from_millis(1), 10_000);
    totals[1].record(Span::EndToEnd, Duration::from_millis(2), 10_000);
    let point = |second| Point {
        start: Duration::from_secs(second),
        end: Duration::from_secs(second + 1),
        records: 1_000,
        consumed: Some(900),
        target: (second < 8).then_some(1_100.0),
        ..Point::default()
    };
    Measurements {
        meter: Meter::PRODUCING,
        totals,
        measured: Measured { seconds: 10.0, records_per_second: 1_000.0, bytes_per_second: 1e6 },
        points: (0..10).map(point).collect(),
        pace: Some(Pace::default()),
        is_cut_short: false,
        cores: vec![0],
        shards: 1,
        driver: "epoll".into(),
    }
}

fn report(measurements: Measurements) -> Report {
    Report::from_measurements("produce", measurements, &Config::default())
}

fn holds(measurements: Measurements, slo: &str) -> bool {
    report(measurements).judged_by(&[slo.parse().unwrap()]).holds_slos()
}

#[test]
fn each_slo_is_judged_by_its_own_figure() {
    for (held, broken) in [("p99<1001us", "p99<1ms"), ("e2e-p99<3ms", "e2e-p99<2ms"), ("rate>=1000", "rate>=1001")] {
        assert!(holds(measurements(), held) && !holds(measurements(), broken), "{held}");
    }
}

#[test]
fn a_schedule_that_was_not_kept_breaks_every_slo() {
    for slo in ["p99<1h", "e2e-p99<1h", "rate>=1"] {
        for lapse in [Count::Unsent, Count::ShardRestarts] {
            let mut measurements = measurements();
            measurements.totals[0][lapse] = 1;
            assert!(!holds(measurements, slo), "{slo} with {lapse:?}");
        }
    }
}

#[test]
fn what_was_not_measured_has_not_held() {
    for slo in ["p99<1h", "e2e-p99<1h", "rate>=1"] {
        assert!(!holds(Measurements { totals: vec![Stats::default()], ..measurements() }, slo), "{slo}");
    }
}

#[test]
fn the_target_ends_with_the_load_though_answers_are_still_awaited() {
    let plan =
        LoadPlan { warmup: Duration::from_secs(2), duration: Some(Duration::from_secs(3)), ..LoadPlan::default() };
    let about = About {
        started_at: String::new(),
        version: "",
        command_line: String::new(),
        topics: Vec::new(),
        workload: Workload::of_load(&[plan], None),
        cluster_id: None,
        brokers: Vec::new(),
    };
    let points = report(measurements()).about(about).measurements.points;
    let targeted = points.iter().filter(|point| point.target.is_some()).map(|point| point.end.as_secs());
    assert_eq!(Vec::from_iter(targeted), [1, 2, 3, 4, 5]);
}

#[test]
fn sections_and_marks_are_in_every_form_and_stay_text() {
    let text = "<script>\u{1b}\n";
    let mut report = report(measurements());
    let table = Table::new(text, &[text, ">ms"], [vec![text.to_owned(), "12".into()]]);
    report.sections.push(Section::new("gaps", &[12]).row("gaps", text).table(table));
    report.marks.add(Duration::from_secs(1), MarkKind::Phase, text);
    report.marks.add(Duration::from_secs(4), MarkKind::LeaderChange, text);
    report.marks.add(Duration::from_secs(4), MarkKind::IsrChange, text);

    let json = json!(report);
    assert_eq!((&json["gaps"], &json["marks"][1]["label"]), (&json!([12]), &json!(text)));
    let last = json!({ "seconds": 10.0, "records_per_second": 1000.0, "consumed_per_second": 900.0 });
    assert_eq!(json["timeline"][9], last);

    let contents = summary::contents(&report);
    assert!(summary::aligned(&contents.rows).contains(r"gaps          <script>\u{1b}\n"));
    let chart = &contents.figures[0].svg;
    assert!(["consumed", "leader change", "ISR change", "&lt;script&gt;"].iter().all(|name| chart.contains(name)));
    let page = html::page(&json, &contents);
    assert!(page.contains("<td class=\"number\">12</td>") && !page.contains("<script") && !page.contains('\u{1b}'));
}
