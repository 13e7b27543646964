//! The phases of a scenario: from a list, or from OpenMessaging Benchmark's durations and backlog.

use std::time::Duration;

use super::check::{BACKLOG_BYTES_MAX, PHASE_TIMES, PHASES_MAX};
use super::fields::{Field, Fields, Layers, ungrouped};
use super::yaml::{Place, Value, shown_key};
use super::{LoadSpec, Phase, PhaseKind, load_fields};
use crate::error::Result;
use crate::printable::listed;
use crate::workload::Schedule;

pub(super) const TIMING_FIELDS: &[&str] =
    &["phases", "warmupDurationMinutes", "testDurationMinutes", "consumerBacklogSizeGB", "backlogDrainRatio"];
const KIND_FIELDS: &[&str] = &["duration", "warmup", "backlog", "drain"];
const KINDS_FORM: &str = "Give it one of warmup, duration, backlog and drain";
const GIB: f64 = (1_u64 << 30) as f64;

/// Each phase, with where it was asked for.
pub(super) fn read(fields: &Layers<'_>, loads: &[LoadSpec]) -> Result<Vec<(Phase, Place)>> {
    let Some(list) = fields.get("phases") else { return implied(fields) };
    let mut phases = Vec::<(Phase, Place)>::new();
    for item in list.items(1..=PHASES_MAX)? {
        let own = Fields::new(item.node, "a phase", &[KIND_FIELDS, &["name", "producerRate"]])?;
        own.warn_of_unknown()?;
        let rates = own.get("producerRate").map_or(Ok(Vec::new()), |field| rates(field, loads))?;
        let kind = kind(&own, &rates)?;
        let mut name = default_name(kind).to_owned();
        if let Some(field) = own.get("name") {
            name = field.text()?.to_owned();
        } else if phases.iter().any(|(phase, _)| phase.name == name) {
            name = format!("{name}-{}", phases.len() + 1);
        }
        phases.push((Phase { name, kind, rates }, item.place.clone()));
    }
    Ok(phases)
}

fn default_name(kind: PhaseKind) -> &'static str {
    match kind {
        PhaseKind::Warmup(_) => "warm-up",
        PhaseKind::Timed(_) => "test",
        PhaseKind::Backlog { .. } => "backlog",
        PhaseKind::Drain { .. } => "drain",
    }
}

fn implied(fields: &Layers<'_>) -> Result<Vec<(Phase, Place)>> {
    let minutes = |field: Field<'_>| {
        field
            .number(0.0..=PHASE_TIMES.end().as_secs_f64() / 60.0)
            .map(|minutes| Duration::from_secs_f64(minutes * 60.0))
    };
    let warmup = fields.or("warmupDurationMinutes", Duration::from_secs(60), minutes)?;
    let test = fields.or("testDurationMinutes", Duration::ZERO, minutes)?;
    let gibibytes =
        fields.or("consumerBacklogSizeGB", 0.0, |field| field.number(0.0..=BACKLOG_BYTES_MAX as f64 / GIB))?;
    let ratio = fields.or("backlogDrainRatio", 1.0, |field| field.number(0.0..=1.0))?;
    let bytes = (gibibytes * GIB).ceil() as u64;
    if test.is_zero() && bytes == 0 {
        let remedy = "Give the minutes that the test takes, or a list of phases";
        let field = fields.get("testDurationMinutes");
        return Err(field.map_or_else(|| fields.missing("testDurationMinutes", remedy), |field| field.invalid(remedy)));
    }
    let candidates = [
        (!warmup.is_zero(), PhaseKind::Warmup(warmup), "warmupDurationMinutes"),
        (bytes > 0, PhaseKind::Backlog { bytes }, "consumerBacklogSizeGB"),
        (bytes > 0 && ratio > 0.0, PhaseKind::Drain { ratio }, "backlogDrainRatio"),
        (!test.is_zero(), PhaseKind::Timed(test), "testDurationMinutes"),
    ];
    let wanted = candidates.into_iter().filter(|(is_wanted, ..)| *is_wanted);
    let phases = wanted.map(|(_, kind, name)| {
        let place = fields.get(name).map_or(fields.place(), |field| field.place);
        (Phase { name: default_name(kind).to_owned(), kind, rates: Vec::new() }, place.clone())
    });
    Ok(phases.collect())
}

fn kind(own: &Fields<'_>, rates: &[Option<Schedule>]) -> Result<PhaseKind> {
    match Vec::from_iter(KIND_FIELDS.iter().filter_map(|name| own.get(name)))[..] {
        [] => {
            let with_parts = rates.iter().flatten().filter(|rate| rate.steady_rate().is_none());
            let longest = with_parts.map(Schedule::length).max();
            longest.map(PhaseKind::Timed).ok_or_else(|| own.place.error("the phase has no end", KINDS_FORM))
        }
        [field] => match field.name {
            "warmup" => field.parse(parse_time).map(PhaseKind::Warmup),
            "duration" => field.parse(parse_time).map(PhaseKind::Timed),
            "backlog" => field.parse(parse_bytes).map(|bytes| PhaseKind::Backlog { bytes }),
            _ => field.parse(parse_ratio).map(|ratio| PhaseKind::Drain { ratio }),
        },
        [first, second, ..] => {
            Err(own.place.error(format_args!("the phase has both {} and {}", first.name, second.name), KINDS_FORM))
        }
    }
}

fn rates(field: Field<'_>, loads: &[LoadSpec]) -> Result<Vec<Option<Schedule>>> {
    let names = Vec::from_iter(loads.iter().map(|load| &*load.name));
    let Value::Map(entries) = &field.node.value else {
        let rate = load_fields::rate(field)?;
        // Any other rate could be meant for each load, or for all together.
        if loads.len() > 1 && rate.steady_rate() != Some(0.0) {
            let remedy = format_args!("Give it by load, such as {{{}: 1000}}", names[0]);
            return Err(field.place.error("there are several loads, and producerRate names none", remedy));
        }
        return Ok(vec![Some(rate); loads.len()]);
    };
    let mut rates = vec![None; loads.len()];
    for entry in entries {
        let Some(index) = names.iter().position(|name| *name == entry.key) else {
            let remedy = format_args!("Name one of {}", listed(&names));
            return Err(entry.place.error(format_args!("{} is not a load", shown_key(&entry.key)), remedy));
        };
        rates[index] = Some(load_fields::rate(Field { name: field.name, ..Field::of(entry) })?);
    }
    Ok(rates)
}

/// A bare number is refused: the fields beside it count minutes, and the command's options seconds.
fn parse_time(text: &str) -> Result<Duration, &'static str> {
    let time = humantime::parse_duration(text).ok().filter(|time| PHASE_TIMES.contains(time));
    time.ok_or("Write a time with its unit, such as 30s or 5m, from 1 ms to 365 days")
}

/// Units are powers of 1,024, as in `consumerBacklogSizeGB`.
fn parse_bytes(text: &str) -> Result<u64, &'static str> {
    let parse = || {
        let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
        let shift = match &*unit.to_ascii_lowercase() {
            "b" => 0,
            "k" | "kb" | "kib" => 10,
            "m" | "mb" | "mib" => 20,
            "g" | "gb" | "gib" => 30,
            "t" | "tb" | "tib" => 40,
            _ => return None,
        };
        let bytes = (ungrouped(number.trim()).parse::<f64>().ok()? * (1_u64 << shift) as f64).ceil() as u64;
        (1..=BACKLOG_BYTES_MAX).contains(&bytes).then_some(bytes)
    };
    parse().ok_or("Write a size with its unit, such as 500MB or 2GB, above 0 and up to 1024TB")
}

fn parse_ratio(text: &str) -> Result<f64, &'static str> {
    let ratio = if text.eq_ignore_ascii_case("all") { Some(1.0) } else { text.parse().ok() };
    ratio.filter(|ratio| *ratio > 0.0 && *ratio <= 1.0).ok_or("Write all, or a part above 0 and up to 1, such as 0.99")
}
