//! Which part of a topic to read.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use clap::Args;

use crate::admin::{OffsetRange, Selection};
use crate::error::{Error, Result};

const TIME_FORMS: &str = "write a time such as 10m (ago), '2026-03-01 14:30 +01:00' or 2026-03-01T13:30:00Z, \
                          or milliseconds since 1970";

#[derive(Args)]
#[command(next_help_heading = "Range")]
pub(in crate::cli) struct RangeArgs {
    /// Start at the first record of this time or later: 10m (ago), '2026-03-01 14:30 +01:00', or milliseconds
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<i64>,
    /// End before the first record of this time or later
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<i64>,
    /// Only these offsets, both ends included, such as 0:100..199,1:250.. Either end may be left out
    #[arg(long, value_name = "[PARTITION:]FIRST..LAST", value_delimiter = ',', value_parser = parse_offsets)]
    offsets: Vec<OffsetRange>,
}

impl RangeArgs {
    pub fn selection(&self) -> Result<Selection> {
        if self.since.zip(self.until).is_some_and(|(since, until)| since >= until) {
            return Err(Error::config("--since is not before --until", "Give --since the earlier time"));
        }
        if BTreeSet::from_iter(self.offsets.iter().map(|range| range.partition)).len() < self.offsets.len() {
            return Err(Error::config("--offsets has two ranges for one partition", "Give each partition one"));
        }
        Ok(Selection { since_ms: self.since, until_ms: self.until, offsets: self.offsets.clone() })
    }
}

fn parse_offsets(text: &str) -> Result<OffsetRange, &'static str> {
    let parse = || {
        let mut range = text.trim();
        let mut partition = None;
        if let Some((index, rest)) = range.split_once(':') {
            partition = Some(index.parse().ok().filter(|index| *index >= 0)?);
            range = rest;
        }
        // A number alone could be a partition, an offset or a start.
        let (first, last) = range.split_once("..")?;
        let bound = |text: &str, open: i64| if text.is_empty() { Some(open) } else { text.parse().ok() };
        let first = bound(first, 0)?;
        let last = bound(last, i64::MAX)?;
        (0 <= first && first <= last).then(|| OffsetRange { partition, offsets: first..last.saturating_add(1) })
    };
    parse().ok_or("write PARTITION:FIRST..LAST, such as 0:100..199, 0:100.. or 0:..199")
}

/// Gives milliseconds since the epoch.
pub(in crate::cli) fn parse_time(text: &str) -> Result<i64, String> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let time = time_at(text.trim(), now)?;
    i64::try_from(time.as_millis()).map_err(|_| TIME_FORMS.into())
}

/// Both `now` and the result are since the epoch.
fn time_at(text: &str, now: Duration) -> Result<Duration, String> {
    if text == "now" {
        return Ok(now);
    }
    if let Ok(number) = text.parse() {
        // A shorter one may be seconds since the epoch, seconds ago, or a date without dashes.
        let is_millis = text.len() == 13;
        return if is_millis { Ok(Duration::from_millis(number)) } else { Err(TIME_FORMS.into()) };
    }
    if let Ok(ago) = humantime::parse_duration(text.trim_end_matches("ago").trim_end()) {
        return Ok(now.saturating_sub(ago));
    }
    let (local, zone) = split_date(&text.to_ascii_uppercase()).ok_or(TIME_FORMS)?;
    if zone.is_empty() {
        return Err(format!("it has no time zone: write '{text} UTC', or add an offset such as +01:00"));
    }
    let east_seconds = zone_seconds(&zone).ok_or("write the time zone as Z, UTC, or an offset such as +01:00")?;
    let shift = Duration::from_secs(east_seconds.unsigned_abs());
    Ok(if east_seconds < 0 { local + shift } else { local.saturating_sub(shift) })
}

/// Reads a date and perhaps a time of day as if they were in UTC, and gives what follows them.
fn split_date(text: &str) -> Option<(Duration, String)> {
    let (date, rest) = text.split_at_checked("2026-03-01".len())?;
    let rest = rest.strip_prefix('T').unwrap_or(rest).trim_start();
    let zone = rest.trim_start_matches(|c: char| c.is_ascii_digit() || ":.,".contains(c));
    // Kafka's logs put a comma before the milliseconds.
    let clock = rest[..rest.len() - zone.len()].replace(',', ".");
    let clock = match clock.split(':').collect::<Vec<_>>()[..] {
        [""] => "00:00:00".to_owned(),
        [hours, minutes] => format!("{hours:0>2}:{minutes}:00"),
        [hours, minutes, seconds] => format!("{hours:0>2}:{minutes}:{seconds}"),
        _ => return None,
    };
    let time = humantime::parse_rfc3339(&format!("{}T{clock}Z", date.replace('/', "-"))).ok()?;
    Some((time.duration_since(UNIX_EPOCH).ok()?, zone.trim().to_owned()))
}

/// How far a zone is east of UTC. Names such as CST are refused, since several zones go by each.
fn zone_seconds(zone: &str) -> Option<i64> {
    let offset = ["UTC", "GMT", "Z"].iter().find_map(|name| zone.strip_prefix(name)).unwrap_or(zone);
    let sign = match offset.chars().next() {
        None => return Some(0),
        Some('+') => 1,
        Some('-') => -1,
        Some(_) => return None,
    };
    let digits = &offset[1..];
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if digits.len() == 4 => digits.split_at_checked(2)?,
        None => (digits, "0"),
    };
    let below = |text: &str, limit: u8| text.parse().ok().filter(|number: &u8| *number < limit).map(i64::from);
    Some(sign * (3_600 * below(hours, 24)? + 60 * below(minutes, 60)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2026-03-01T13:30:00Z, by GNU date.
    const NOW: Duration = Duration::from_secs(1_772_371_800);

    #[test]
    fn times_are_read_as_people_type_them() {
        for (text, millis_ago) in [
            ("now", 0),
            ("1772371799999", 1),
            ("10m", 600_000),
            ("1h 30min ago", 5_400_000),
            ("2026-03-01T13:30:00Z", 0),
            ("2026-03-01t13:29:59.75z", 250),
            ("2026-03-01 13:29:59,750 UTC", 250),
            ("2026-03-01 14:30 +01:00", 0),
            ("2026-03-01T19:00+0530", 0),
            ("2026/03/01 8:30 GMT-5", 0),
            ("2026-03-01 UTC", 48_600_000),
            ("2026-03-01-08:00", 19_800_000),
        ] {
            assert_eq!(time_at(text, NOW), Ok(NOW - Duration::from_millis(millis_ago)), "{text}");
        }
    }

    #[test]
    fn a_time_that_could_mean_two_things_is_refused() {
        for (text, advice) in [
            ("2026-03-01 13:30", "no time zone"),
            ("2026-03-01", "no time zone"),
            ("2026-03-01 13:30 CST", "write the time zone"),
            ("2026-03-01 1:30 PM", "write the time zone"),
            ("2026-03-01 13:30 +25", "write the time zone"),
            ("2026-02-30 UTC", "such as 10m"),
            ("01/03/2026 UTC", "such as 10m"),
            ("1772371800", "such as 10m"),
            ("10", "such as 10m"),
            ("2026-03-0é", "such as 10m"),
            ("", "such as 10m"),
        ] {
            assert!(time_at(text, NOW).is_err_and(|error| error.contains(advice)), "{text}");
        }
    }

    #[test]
    fn offset_ranges_include_both_ends() {
        let range = |partition, offsets| Ok(OffsetRange { partition, offsets });
        assert_eq!(parse_offsets("3:100..199"), range(Some(3), 100..200));
        assert_eq!(parse_offsets("0:..9"), range(Some(0), 0..10));
        assert_eq!(parse_offsets("7.."), range(None, 7..i64::MAX));
        for text in ["7", "0:7", "0:9..8", "-1:0..1", "0:-1..1", "a:1..2"] {
            assert!(parse_offsets(text).is_err(), "{text}");
        }
    }
}
