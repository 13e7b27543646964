//! The value of `auto.offset.reset`.

use std::time::Duration;

use super::value::Value;

const BY_DURATION: &str = "by_duration:";

/// Where a consumer starts without a committed offset, or when its offset is gone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reset {
    Earliest,
    Latest,
    /// At the first record that is at most this old (KIP-1106).
    ByDuration(Duration),
    Never,
}

impl Reset {
    /// Whether a group that has lost its offsets may read records a second time.
    pub fn goes_back(self) -> bool {
        matches!(self, Self::Earliest | Self::ByDuration(_))
    }
}

impl Value for Reset {
    fn parse(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        let reset = match text.as_str() {
            "earliest" | "smallest" | "beginning" => Some(Self::Earliest),
            "latest" | "largest" | "end" => Some(Self::Latest),
            "none" | "error" => Some(Self::Never),
            _ => text.strip_prefix(BY_DURATION).and_then(iso_duration).map(Self::ByDuration),
        };
        reset.ok_or_else(|| "expected earliest or latest or none, or a duration as in by_duration:P1DT2H30M".into())
    }

    fn show(&self) -> String {
        match self {
            Self::Earliest => "earliest".into(),
            Self::Latest => "latest".into(),
            Self::ByDuration(age) => format!("{BY_DURATION}PT{}S", age.as_secs_f64()),
            Self::Never => "none".into(),
        }
    }
}

/// ISO 8601 in lower case, with the units that Java takes: days, hours, minutes and seconds.
fn iso_duration(text: &str) -> Option<Duration> {
    let text = text.strip_prefix('+').unwrap_or(text).strip_prefix('p')?;
    if !text.ends_with(['d', 'h', 'm', 's']) {
        return None;
    }
    let (date, time) = text.split_once('t').unwrap_or((text, ""));
    let seconds = seconds_in(date, &[('d', 86_400.0)])? + seconds_in(time, &[('h', 3600.0), ('m', 60.0), ('s', 1.0)])?;
    Duration::try_from_secs_f64(seconds).ok()
}

fn seconds_in(mut text: &str, units: &[(char, f64)]) -> Option<f64> {
    let mut seconds = 0.0;
    for (letter, unit_seconds) in units {
        if let Some((number, rest)) = text.split_once(*letter) {
            seconds += number.replace(',', ".").parse::<f64>().ok()? * unit_seconds;
            text = rest;
        }
    }
    text.is_empty().then_some(seconds)
}
