//! A verdict's part of a report.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::failover::{Failover, TimedChange};
use super::findings::{Findings, VerdictFigures};
use super::watch::ChangeKind;
use crate::report::units::{counts, grouped, span};
use crate::report::{MarkKind, Percentiles, Report, Section, Table, Verified};
use crate::stats::{Count, Span, Stats};

/// The terminal shows so many groups, partitions or ranges. The files have all.
const SHOWN_MAX: usize = 8;
const HEADINGS: [&str; 6] = [">acknowledged", ">consumed", ">verified", ">lost", ">duplicated", ">reordered"];

#[derive(Serialize)]
struct GroupReport {
    #[serde(flatten)]
    findings: Findings,
    end_to_end_us: Option<Percentiles>,
}

impl VerdictFigures {
    /// Notes the count and the end-to-end latency among a group's `totals`.
    pub fn time_group(&mut self, group: &str, totals: &Stats) {
        // A worker that died has reported its count, and handed in no account.
        self.groups.get_mut(group).into_iter().for_each(|findings| findings.consumed = totals[Count::Consumed]);
        self.end_to_end.extend(totals.span(Span::EndToEnd).map(|micros| (group.to_owned(), micros.into())));
    }

    pub fn add_to(self, report: &mut Report) {
        report.verified = self.total.map(|total| Verified {
            verified: total.verified,
            lost: total.lost,
            duplicated: total.duplicated,
            reordered: total.reordered,
            unexpected: total.unexpected,
        });
        let consumed = self.groups.values().map(|group| group.consumed).sum::<u64>();
        let text = match self.groups.len() {
            0 => "nothing, so there is no verdict on losses".into(),
            1 => counts(&[(consumed, "records")], &[]),
            groups => format!("{}, by {groups} groups", counts(&[(consumed, "records")], &[])),
        };
        report.sections.extend([
            Section::new("consumed", &consumed).row("consumed", text),
            self.groups_section(),
            self.topics_section(),
            self.missing_section(),
            failover_section(&self.failover),
        ]);
        for change in &self.failover.changes {
            let kind = if change.kind == ChangeKind::Leader { MarkKind::LeaderChange } else { MarkKind::IsrChange };
            report.marks.add(Duration::from_secs_f64(change.at_seconds), kind, &describe(change));
        }
    }

    fn groups_section(&self) -> Section {
        let report =
            |name: &String, findings| GroupReport { findings, end_to_end_us: self.end_to_end.get(name).copied() };
        let groups = BTreeMap::from_iter(self.groups.iter().map(|(name, findings)| (name, report(name, *findings))));
        let section = Section::new("groups", &groups);
        if groups.len() < 2 {
            return section;
        }
        groups.iter().take(SHOWN_MAX).fold(
            section.table(table("Groups", "group", &self.groups)),
            |section, (name, group)| {
                let Findings { consumed, lost, duplicated, reordered, .. } = group.findings;
                let faults = [(lost.unwrap_or(0), "lost"), (duplicated, "duplicated"), (reordered, "reordered")];
                let latency = group.end_to_end_us.map(|latency| format!(", end to end p99 {}", span(latency.p99)));
                section.row(
                    "group",
                    format!("{name}: {}{}", counts(&[(consumed, "consumed")], &faults), latency.unwrap_or_default()),
                )
            },
        )
    }

    fn topics_section(&self) -> Section {
        let mut section = Section::new("topics", &self.topics);
        let acknowledged: u64 = self.topics.values().map(|findings| findings.acknowledged).sum();
        if let Some(total) = self.total.filter(|total| total.acknowledged < acknowledged) {
            let unread = counts(&[(acknowledged - total.acknowledged, "records")], &[]);
            section = section.row("not verified", format!("{unread}, in topics that no group reads"));
        }
        if self.topics.len() > 1 { section.table(table("Topics", "topic", &self.topics)) } else { section }
    }

    fn missing_section(&self) -> Section {
        self.missing.iter().take(SHOWN_MAX).fold(Section::new("missing", &self.missing), |section, range| {
            let place = format!("{}-{}", range.topic, range.partition);
            section.row(
                "missing",
                format!("{place}: records {} to {} of producer {}", range.first, range.last, range.producer),
            )
        })
    }
}

fn table(title: &str, subject: &str, findings: &BTreeMap<String, Findings>) -> Table {
    let rows = findings.iter().map(|(name, found)| {
        let numbers = [
            Some(found.acknowledged),
            Some(found.consumed),
            Some(found.verified),
            found.lost,
            Some(found.duplicated),
            Some(found.reordered),
        ];
        let cells = numbers.map(|number| number.map_or("not checked".into(), grouped));
        [std::slice::from_ref(name), &cells].concat()
    });
    Table::new(title, &[&[subject][..], &HEADINGS].concat(), rows)
}

fn failover_section(failover: &Failover) -> Section {
    let section = Section::new("failover", failover);
    if failover.partitions.is_empty() && failover.changes.is_empty() {
        return section;
    }
    let leaders = failover.changes.iter().filter(|change| change.kind == ChangeKind::Leader).count() as u64;
    let always = [
        (leaders, "changes of leader"),
        (failover.changes.len() as u64 - leaders, "changes of ISR"),
        (failover.partitions.len() as u64, "partitions with gaps"),
    ];
    let mut section = section.row("failover", counts(&always, &[(failover.unlisted_changes, "changes not listed")]));
    let mut rows = Vec::new();
    for partition in &failover.partitions {
        let name = format!("{}-{}", partition.topic, partition.partition);
        let sum = span(partition.unwritable_us);
        let longest = span(partition.longest_us);
        if rows.len() < SHOWN_MAX {
            let gaps = counts(&[(partition.gaps.len() as u64, "gaps")], &[]);
            section = section.row("", format!("{name} could not be written for {sum}: {gaps}, the longest {longest}"));
        }
        let gaps = partition
            .gaps
            .iter()
            .take(SHOWN_MAX)
            .map(|gap| format!("{} at {:.1} s", span(gap.length_us), gap.at_seconds));
        rows.push(vec![name, sum, longest, Vec::from_iter(gaps).join(", ")]);
    }
    if rows.is_empty() {
        return section;
    }
    section.table(Table::new(
        "When partitions could not be written",
        &["partition", ">in all", ">longest", "gaps"],
        rows,
    ))
}

/// `orders-3: 1,2,3 to 1,3`
fn describe(change: &TimedChange) -> String {
    let brokers = |ids: &[i32]| {
        if ids.is_empty() { "none".into() } else { Vec::from_iter(ids.iter().map(i32::to_string)).join(",") }
    };
    format!("{}-{}: {} to {}", change.topic, change.partition, brokers(&change.from), brokers(&change.to))
}
