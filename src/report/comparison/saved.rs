//! A JSON report read back from its file. What a release did not yet write is optional, and what is unknown is ignored.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::config::decode_text;
use crate::error::{Error, Result};
use crate::report::run::{Percentiles, REPORT_VERSION};
use crate::report::samples::Sample;
use crate::report::units::shortened;

const BYTES_MAX: u64 = 64 << 20;
/// Ten times what a run writes.
const POINTS_MAX: usize = 10_000;
/// No run measures more, and a chart cannot be scaled to just any number.
const NUMBER_MAX: f64 = 1e18;
const REMEDY: &str = "Give a file that --report FILE.json has written";

#[derive(Deserialize)]
pub(crate) struct Saved {
    #[serde(skip)]
    pub(super) file: String,
    pub(super) command: String,
    pub(super) ok: bool,
    pub(super) error: Option<String>,
    #[serde(default)]
    pub(super) about: Value,
    pub(super) shards: Option<u64>,
    pub(super) driver: Option<String>,
    #[serde(default)]
    pub(super) config: BTreeMap<String, String>,
    /// Of `capacity`, as `trials` is.
    pub(super) slo: Option<Vec<String>>,
    #[serde(default)]
    pub(super) trials: Vec<Trial>,
    acknowledged: Option<u64>,
    routed: Option<u64>,
    consumed: Option<u64>,
    #[serde(default)]
    pub(super) unsent: u64,
    pub(super) records_per_second: Option<f64>,
    pub(super) bytes_per_second: Option<f64>,
    cpu_seconds: Option<f64>,
    pub(super) peak_memory_bytes: Option<u64>,
    pub(super) latency_us: Option<Percentiles>,
    pub(super) end_to_end_us: Option<Percentiles>,
    #[serde(default)]
    pub(super) timeline: Vec<Sample>,
}

#[derive(Deserialize)]
pub(super) struct Trial {
    pub target_per_second: f64,
    pub latency_us: Option<Percentiles>,
}

/// Read first, since another version's fields may be of other types.
#[derive(Deserialize)]
struct Version {
    report_version: Option<u32>,
}

impl Saved {
    pub fn read(path: &Path) -> Result<Self> {
        let file = path.display().to_string();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|opened| opened.take(BYTES_MAX + 1).read_to_end(&mut bytes))
            .map_err(|error| Error::unreadable_file(format_args!("the report '{file}'"), error))?;
        if bytes.len() as u64 > BYTES_MAX {
            return Err(flawed(&file, "is larger than 64 MiB"));
        }
        Self::parse(file, &decode_text(&bytes))
    }

    pub(super) fn parse(file: String, text: &str) -> Result<Self> {
        match text.trim_start().chars().next() {
            Some('{') => {}
            None => return Err(flawed(&file, "is empty, as that of a run that is still going or was killed is")),
            Some('<') => return Err(flawed(&file, "is a page, and only JSON reports can be compared")),
            Some(_) => return Err(flawed(&file, "is not a JSON object")),
        }
        let invalid = |error: serde_json::Error| {
            let place = format!(" at line {} column {}", error.line(), error.column());
            let flaw = shortened(error.to_string().trim_end_matches(&place));
            flawed(&file, format_args!("cannot be read{place}: {flaw}"))
        };
        match serde_json::from_str::<Version>(text).map_err(invalid)?.report_version {
            Some(REPORT_VERSION) => {}
            Some(version) => {
                let flaw = format_args!("has version {version}, and this release reads version {REPORT_VERSION}");
                return Err(flawed(&file, flaw).with_remedy("Compare it with the release that wrote it"));
            }
            None => return Err(flawed(&file, "has no report_version")),
        }
        let saved: Self = serde_json::from_str(text).map_err(invalid)?;
        let saved = Self { file, ..saved };
        saved.check().map(|()| saved)
    }

    fn check(&self) -> Result<()> {
        if self.records_per_second.is_none() {
            let flaw = match &self.error {
                Some(error) => format!("is of a run that could not start ({})", shortened(error)),
                None => format!("is of '{}', and has no rate to compare", shortened(&self.command)),
            };
            return Err(flawed(&self.file, flaw).with_remedy("Give the report of a load, such as that of produce"));
        }
        if self.timeline.len().max(self.trials.len()) > POINTS_MAX {
            return Err(flawed(&self.file, format_args!("has more than {POINTS_MAX} intervals or trials")));
        }
        let totals = [self.records_per_second, self.bytes_per_second, self.cpu_seconds].into_iter().flatten();
        let samples = self.timeline.iter().flat_map(|sample| [sample.seconds, sample.records_per_second]);
        let mut numbers = totals.chain(samples).chain(self.trials.iter().map(|trial| trial.target_per_second));
        match numbers.find(|number| !(0.0..=NUMBER_MAX).contains(number)) {
            Some(number) => Err(flawed(&self.file, format_args!("has {number:?} for a rate or a time"))),
            None => Ok(()),
        }
    }

    pub(super) fn cpu_micros_per_record(&self) -> Option<f64> {
        let records = self.acknowledged.or(self.routed).or(self.consumed).filter(|records| *records > 0)?;
        Some(1e6 * self.cpu_seconds? / records as f64)
    }
}

fn flawed(file: &str, flaw: impl Display) -> Error {
    Error::config(format_args!("the report '{file}' {flaw}"), REMEDY)
}
