//! A bound on a percentile of latency or on the rate: `p99<20ms`, `e2e-p99<50ms`, `rate>=50000`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::stats::{Span, Stats};

const END_TO_END: &str = "e2e-";
const ADVICE: &str = "write a percentile and a time, such as 'p99<20ms', 'max<1s' or 'e2e-p99<50ms', \
                      or records per second, such as 'rate>=50000', in quotes";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Slo {
    Latency { span: Span, percentile: f64, bound: Duration },
    Rate { per_second_min: f64 },
}

impl Slo {
    /// Whether it can be judged only if the records are read back.
    pub fn is_end_to_end(&self) -> bool {
        matches!(self, Self::Latency { span: Span::EndToEnd, .. })
    }

    /// The figure that is bounded, in microseconds or records per second. `None` if it was not measured.
    pub fn read(&self, totals: &[Stats], records_per_second: Option<f64>) -> Option<f64> {
        match *self {
            Self::Latency { span, percentile, .. } => {
                Some(totals.iter().find_map(|totals| totals.span(span))?.value_at_percentile(percentile) as f64)
            }
            Self::Rate { .. } => records_per_second,
        }
    }

    /// In the unit of [`read`](Self::read).
    pub fn bound(&self) -> f64 {
        match *self {
            Self::Latency { bound, .. } => bound.as_nanos() as f64 / 1e3,
            Self::Rate { per_second_min } => per_second_min,
        }
    }

    pub fn holds(&self, reading: f64) -> bool {
        match self {
            Self::Latency { .. } => reading < self.bound(),
            Self::Rate { .. } => reading >= self.bound(),
        }
    }

    /// `p99`, `e2e-max`, `rate`
    pub fn name(&self) -> String {
        let prefix = if self.is_end_to_end() { END_TO_END } else { "" };
        match self {
            Self::Latency { percentile: 100.0, .. } => format!("{prefix}max"),
            Self::Latency { percentile, .. } => format!("{prefix}p{percentile}"),
            Self::Rate { .. } => "rate".into(),
        }
    }
}

impl FromStr for Slo {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse_latency(text).or_else(|| parse_rate(text)).ok_or(ADVICE)
    }
}

fn parse_latency(text: &str) -> Option<Slo> {
    let (name, bound) = text.split_once('<')?;
    let name = name.trim().to_ascii_lowercase();
    let (span, name) = match name.strip_prefix(END_TO_END) {
        Some(name) => (Span::EndToEnd, name),
        None => (Span::Acknowledgement, &*name),
    };
    let percentile = match name {
        "max" => 100.0,
        // As the report names them.
        "p999" => 99.9,
        "p9999" => 99.99,
        name => name.strip_prefix('p')?.parse().ok().filter(|number| *number > 0.0 && *number <= 100.0)?,
    };
    let bound = humantime::parse_duration(bound.trim_start_matches('=').trim()).ok()?;
    (!bound.is_zero()).then_some(Slo::Latency { span, percentile, bound })
}

fn parse_rate(text: &str) -> Option<Slo> {
    let (_, bound) = text.split_once('>').filter(|(name, _)| name.trim().eq_ignore_ascii_case("rate"))?;
    let bound = bound.trim_start_matches('=').trim();
    let per_second_min: f64 = bound.strip_suffix("/s").unwrap_or(bound).parse().ok()?;
    (per_second_min > 0.0 && per_second_min.is_finite()).then_some(Slo::Rate { per_second_min })
}

/// It can be parsed again.
impl fmt::Display for Slo {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Latency { bound, .. } => write!(out, "{}<{bound:?}", self.name()),
            Self::Rate { per_second_min } => write!(out, "rate>={per_second_min}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_what_people_write_and_what_it_shows() {
        for (written, shown) in [
            ("p99<20ms", "p99<20ms"),
            ("P99.9 <= 1.5s", "p99.9<1.5s"),
            ("p999<500us", "p99.9<500µs"),
            ("max<2s", "max<2s"),
            ("E2E-p99<50ms", "e2e-p99<50ms"),
            ("e2e-max<1m", "e2e-max<60s"),
            ("rate>=50000", "rate>=50000"),
            (" Rate > 1e6/s", "rate>=1000000"),
        ] {
            let slo = written.parse::<Slo>().unwrap();
            assert_eq!((&*slo.to_string(), shown.parse()), (shown, Ok(slo)));
            assert_eq!(slo.is_end_to_end(), shown.starts_with("e2e"));
        }
        let latencies = ["", "p99", "p99<20", "p99>20ms", "p0<1s", "p101<1s", "pNaN<1s", "p99<0s", "99<1s", "e2e-<1s"];
        let rates = ["rate<5", "rate>=0", "rate>=-1", "rate>=inf", "rate>=NaN", "rate>=5ms", "e2e-rate>=5"];
        for bad in latencies.iter().chain(&rates) {
            assert!(bad.parse::<Slo>().is_err(), "{bad}");
        }
    }
}
