//! A report as one page, which needs no script and no other file.

use std::fmt::{self, Display};

use serde_json::Value;

use crate::error::Printable;

const STYLE: &str = "\
body{font:15px/1.5 system-ui,sans-serif;color:#1c2430;background:#fff;max-width:880px;margin:2rem auto;padding:0 1rem}\
h1{font-size:1.5rem;margin:0}h2{font-size:1.05rem;margin:2rem 0 .4rem}svg{width:100%;height:auto}\
.verdict{padding:.7rem 1rem;border-radius:6px;font-weight:600;overflow-wrap:anywhere}\
.good{background:#e2f4ea;color:#0b5c33}.bad{background:#fde7e4;color:#96200f}\
table{border-collapse:collapse;width:100%;font-variant-numeric:tabular-nums}\
th,td{text-align:left;vertical-align:top;padding:.25rem 1rem .25rem 0;border-bottom:1px solid #e4e6eb}\
th{font-weight:400;color:#566070;white-space:nowrap;width:1%}\
td{font:13px/1.7 ui-monospace,monospace;white-space:pre-wrap;overflow-wrap:anywhere}\
.columns th{width:auto}.columns td{overflow-wrap:break-word}.columns .number{text-align:right}";
/// A page shows this many rows of a table.
const TABLE_ROWS_MAX: usize = 1_000;

#[derive(Clone)]
pub(crate) struct Figure {
    pub title: &'static str,
    pub svg: String,
}

/// A label, and what it says.
pub(crate) type Row = (&'static str, String);

/// Columns of text under a title. Every part of it is escaped when it is shown.
#[derive(Clone)]
pub(crate) struct Table {
    title: String,
    headings: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A heading that starts with `>` is aligned to the right, with its column.
    pub fn new(title: &str, headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        let headings = headings.iter().map(|heading| (*heading).to_owned()).collect();
        Self { title: title.to_owned(), headings, rows: rows.into_iter().collect() }
    }

    fn html(&self) -> String {
        let row = |tag: &str, cells: &[String]| {
            let cells = self.headings.iter().zip(cells).map(|(heading, cell)| {
                let class = if heading.starts_with('>') { " class=\"number\"" } else { "" };
                format!("<{tag}{class}>{}</{tag}>", Text(cell))
            });
            format!("<tr>{}</tr>\n", String::from_iter(cells))
        };
        let headings = Vec::from_iter(self.headings.iter().map(|heading| heading.trim_start_matches('>').to_owned()));
        let body = String::from_iter(self.rows.iter().take(TABLE_ROWS_MAX).map(|cells| row("td", cells)));
        let rest = match self.rows.len().saturating_sub(TABLE_ROWS_MAX) {
            0 => String::new(),
            more => format!("\n<p>And {more} more, which a JSON report holds.</p>"),
        };
        format!("<table class=\"columns\">\n{}{body}</table>{rest}", row("th", &headings))
    }
}

/// What a page shows beside the verdict and the configuration, which every report has.
#[derive(Default)]
pub(crate) struct Contents {
    /// Without any, the report's own fields are listed.
    pub rows: Vec<Row>,
    /// What ran.
    pub about: Vec<Row>,
    pub figures: Vec<Figure>,
    pub tables: Vec<Table>,
    /// Whether the tables are the result, and so come before the charts.
    pub has_tables_first: bool,
}

pub(super) fn page(report: &Value, contents: &Contents) -> String {
    let title = Text(&format!("oms-engine {}", plain(&report["command"]))).to_string();
    let (class, verdict) = match (report["ok"] == true, report["error"].as_str()) {
        (true, _) => ("good", "OK".to_owned()),
        (false, error) => ("bad", format!("FAILED: {}", error.unwrap_or("see the figures below."))),
    };
    let summary = match &contents.rows[..] {
        [] => table(fields(report).filter(|(name, _)| !["about", "config", "error"].contains(name))),
        rows => table(rows.iter().cloned()),
    };
    let mut sections: Vec<_> = contents.figures.iter().map(|figure| (figure.title, scalable(&figure.svg))).collect();
    sections.extend(contents.tables.iter().map(|table| (&*table.title, table.html())));
    if contents.has_tables_first {
        sections.rotate_left(contents.figures.len());
    }
    sections.extend((!contents.about.is_empty()).then(|| ("What ran", table(contents.about.iter().cloned()))));
    sections.extend(report.get("config").map(|config| ("Configuration", table(fields(config)))));
    let sections: String = sections.iter().map(|(title, body)| format!("<h2>{}</h2>\n{body}\n", Text(title))).collect();
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width,initial-scale=1\">\n\
         <title>{title}</title>\n<style>{STYLE}</style>\n<h1>{title}</h1>\n\
         <p class=\"verdict {class}\">{}</p>\n{summary}\n{sections}</html>\n",
        Text(&verdict)
    )
}

/// The drawing's own name space is the only address in it, and inside HTML it needs none.
fn scalable(svg: &str) -> String {
    svg.replacen("xmlns=\"http://www.w3.org/2000/svg\"", "role=\"img\"", 1)
}

fn fields(object: &Value) -> impl Iterator<Item = (&str, String)> {
    object.as_object().into_iter().flatten().map(|(name, value)| (&**name, plain(value)))
}

pub(super) fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn table<'a>(rows: impl Iterator<Item = (&'a str, String)>) -> String {
    let rows = rows.map(|(label, text)| format!("<tr><th>{}</th><td>{}</td></tr>\n", Text(label), Text(&text)));
    format!("<table>\n{}</table>", rows.collect::<String>())
}

/// Displays text between tags as the text that it is.
struct Text<'a>(&'a str);

impl Display for Text<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printable(&self.0.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")).fmt(out)
    }
}
