//! Two saved reports side by side: A, the baseline, and B, which is judged against it.

mod differences;
mod metric;
mod overlays;
mod saved;

pub(crate) use metric::Allowance;
pub(crate) use saved::Saved;

use serde::Serialize;

use super::html::{Contents, Row, Table};
use super::run::REPORT_VERSION;
use super::units::{grouped, shortened};
use crate::error::{Error, Result};
use crate::printable::Printable;
use differences::Difference;
use metric::{METRICS, Metric};

/// The commands whose rates and latencies are those of records acknowledged, and so mean the same.
const LOADS: [&str; 3] = ["produce", "flow", "run"];

#[derive(Serialize)]
pub(crate) struct Comparison {
    report_version: u32,
    command: &'static str,
    pub ok: bool,
    a: Source,
    b: Source,
    figures: Vec<Change>,
    differences: Vec<Difference>,
    /// Why it is not ok.
    failures: Vec<String>,
    /// What makes the comparison less telling, without failing it.
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Source {
    file: String,
    command: String,
    started_at: Option<String>,
}

#[derive(Serialize)]
struct Change {
    name: &'static str,
    a: Option<f64>,
    b: Option<f64>,
    /// Of `a`. `None` if that is zero, or either is missing.
    change_percent: Option<f64>,
    allowed_percent: Option<f64>,
    regressed: bool,
    #[serde(skip)]
    metric: &'static Metric,
}

impl Comparison {
    pub const FIGURE_HEADINGS: [&str; 6] = ["FIGURE", ">A", ">B", ">CHANGE", ">ALLOWED", "RESULT"];
    pub const DIFFERENCE_HEADINGS: [&str; 3] = ["DIFFERS", "A", "B"];

    pub fn new(a: &Saved, b: &Saved, allowances: &[Allowance]) -> Result<Self> {
        check_comparable(a, b, allowances)?;
        let figures = Vec::from_iter(METRICS.iter().filter_map(|metric| Change::of(metric, a, b, allowances)));
        let regressions = figures.iter().filter(|change| change.regressed).map(Change::complaint);
        let failures = Vec::from_iter(flaws("B", b).chain(regressions));
        let untimed = [("A", a, b), ("B", b, a)].into_iter().filter_map(|(name, run, other)| {
            let is_missed = run.timeline.is_empty() && !other.timeline.is_empty();
            is_missed.then(|| format!("{name} has no timeline, so the charts over time are without it"))
        });
        Ok(Self {
            report_version: REPORT_VERSION,
            command: "compare",
            ok: failures.is_empty(),
            a: Source::of(a),
            b: Source::of(b),
            figures,
            differences: differences::between(a, b),
            failures,
            notes: flaws("A", a).chain(untimed).collect(),
        })
    }

    /// Which runs these are, and the verdict.
    pub fn rows(&self) -> Vec<Row> {
        let mut rows = vec![("A", self.a.describe()), ("B", self.b.describe())];
        rows.extend(self.notes.iter().map(|note| ("note", note.clone())));
        rows.push((
            "verdict",
            if self.ok { "ok: no figure is worse by more than is allowed" } else { "FAILED" }.into(),
        ));
        rows.extend(self.failures.iter().map(|failure| ("", failure.clone())));
        rows.into_iter().map(|(label, text)| (label, Printable(&text).to_string())).collect()
    }

    pub fn figure_cells(&self) -> Vec<Vec<String>> {
        self.figures.iter().map(Change::cells).collect()
    }

    pub fn difference_cells(&self) -> Vec<Vec<String>> {
        self.differences.iter().map(|fact| vec![fact.name.clone(), fact.a.clone(), fact.b.clone()]).collect()
    }

    /// `a` and `b` are those that it was made from.
    pub fn contents(&self, a: &Saved, b: &Saved) -> Contents {
        let mut tables = vec![Table::new("Figures", &Self::FIGURE_HEADINGS, self.figure_cells())];
        if !self.differences.is_empty() {
            tables.push(Table::new("What differs", &Self::DIFFERENCE_HEADINGS, self.difference_cells()));
        }
        Contents {
            rows: self.rows(),
            figures: overlays::of([a, b]),
            tables,
            has_tables_first: true,
            ..Contents::default()
        }
    }
}

fn check_comparable(a: &Saved, b: &Saved, allowances: &[Allowance]) -> Result<()> {
    if a.command != b.command && ![a, b].iter().all(|run| LOADS.contains(&&*run.command)) {
        let [first, second] = [a, b].map(|run| format!("'{}' is a report of {}", run.file, shortened(&run.command)));
        let cause = format_args!("{first} and {second}, whose figures mean different things");
        return Err(Error::config(cause, "Give two reports of the same command"));
    }
    // A gate that was asked for must not pass because there was nothing to check.
    match METRICS.iter().find(|metric| metric.is_named_in(allowances) && (metric.read)(a).is_none()) {
        Some(metric) => Err(Error::config(
            format_args!("--allow names {}, which the report '{}' does not have", metric.name, a.file),
            "Leave it out, or take a baseline that has it",
        )),
        None => Ok(()),
    }
}

/// Why a run's figures cannot be taken at their word.
fn flaws(name: &str, run: &Saved) -> impl Iterator<Item = String> {
    let failure = (!run.ok).then(|| match &run.error {
        Some(error) => format!("run {name} failed: {}", shortened(error)),
        None => format!("run {name} failed, as its own report shows"),
    });
    let lapse = (run.unsent > 0).then(|| {
        format!("run {name} did not keep its schedule: {} of the due records were never sent", grouped(run.unsent))
    });
    failure.into_iter().chain(lapse)
}

impl Source {
    fn of(run: &Saved) -> Self {
        let started_at = run.about["started_at"].as_str().map(shortened);
        Self { file: run.file.clone(), command: shortened(&run.command), started_at }
    }

    fn describe(&self) -> String {
        let start = self.started_at.as_ref().map(|time| format!(", started {time}"));
        format!("{}: {}{}", self.file, self.command, start.unwrap_or_default())
    }
}

impl Change {
    /// `None` if neither run has the figure.
    fn of(metric: &'static Metric, a: &Saved, b: &Saved, allowances: &[Allowance]) -> Option<Self> {
        let [a, b] = [a, b].map(metric.read);
        let allowed_percent = a.and(metric.allowed_percent(allowances));
        // What B no longer measures must not pass for unchanged.
        let regressed =
            a.zip(allowed_percent).is_some_and(|(a, percent)| b.is_none_or(|b| metric.has_regressed(a, b, percent)));
        let change_percent = a.zip(b).map(|(a, b)| 100.0 * (b - a) / a).filter(|percent| percent.is_finite());
        a.or(b).map(|_| Self { name: metric.name, a, b, change_percent, allowed_percent, regressed, metric })
    }

    fn cells(&self) -> Vec<String> {
        let result = match self.allowed_percent {
            None => "",
            Some(_) if self.regressed && self.b.is_none() => "MISSING",
            Some(_) if self.regressed => "WORSE",
            Some(_) => "ok",
        };
        let cells = [
            Some(self.name.to_owned()),
            self.a.map(|value| self.metric.show(value)),
            self.b.map(|value| self.metric.show(value)),
            self.change_percent.map(|percent| format!("{percent:+.1}%")),
            self.allowed_percent.map(|percent| format!("{percent}%")),
            Some(result.to_owned()),
        ];
        cells.map(|cell| cell.unwrap_or_else(|| "-".into())).into()
    }

    fn complaint(&self) -> String {
        let Some((a, b)) = self.a.zip(self.b) else { return format!("{} was not measured in B", self.name) };
        let [a, b] = [a, b].map(|value| self.metric.show(value));
        format!("{} went from {a} to {b}, which is more than {}% worse", self.name, self.allowed_percent.unwrap_or(0.0))
    }
}
