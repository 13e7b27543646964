//! What stands between `{{` and `}}`.

use std::ops::RangeInclusive;

use super::draw::{Alphabet, Choice, Law, Letters, Number, Stream, TimeUnit};
use super::mistake::{Checked, Mistake};
use super::node::{Kind, Node};
use crate::workload::Keys;

/// Each name, and an example of it.
const PLACEHOLDERS: [(&str, &str); 12] = [
    ("counter", "{{counter}}, or {{counter 1000}} to begin there"),
    ("int", "{{int 1..100}}, the lower bound first"),
    ("decimal", "{{decimal 0.01..99.99}}, the lower bound first, with at most 18 digits"),
    ("zipf", "{{zipf 1..1000}}, or {{zipf 1..1000 1.2}} with an exponent from 0 to 10"),
    ("uuid", "{{uuid}}"),
    ("text", "{{text 8}} or {{text 5..20}}, up to 1000000"),
    ("hex", "{{hex 16}} or {{hex 8..32}}, up to 1000000"),
    ("bool", "{{bool}}, or {{bool 0.9}} with the share that is true"),
    ("choice", "{{choice red, green}}, or {{choice red=3, green=1}} with a weight for each"),
    ("time", "{{time}}, with date, seconds, millis, micros or nanos, and with offsets up to 50y such as -1h..0s"),
    ("field", "{{field customer.id}}"),
    ("quoted", "{{quoted int 1..100}}"),
];
/// Of characters, and of items.
const COUNT_MAX: usize = 1_000_000;
const PLACES_MAX: usize = 18;
const WIDTH_MAX: usize = 20;
const OFFSET_MICROS_MAX: u128 = 50 * 31_557_600 * 1_000_000;
const WEIGHT_MAX: f64 = 1e15;

/// The name, and its arguments.
pub(super) fn split(text: &str) -> (&str, &str) {
    let text = text.trim();
    text.split_once(char::is_whitespace).map_or((text, ""), |(name, rest)| (name, rest.trim_start()))
}

/// Any placeholder that needs nothing else of the template.
pub(super) fn parse(text: &str, stream: Stream, line: usize) -> Checked<Kind> {
    let (name, arguments) = split(text);
    let words = Vec::from_iter(arguments.split_whitespace());
    let letters = |alphabet, text| Some(Kind::Letters(Letters { alphabet, lengths: counts(text)?, stream }));
    let kind = match (name, &words[..]) {
        ("counter", []) => counter("0", stream),
        ("counter", [first]) => counter(first, stream),
        ("int", [range]) => uniform(range, stream).filter(|number| number.places == 0).map(Kind::Number),
        ("decimal", [range]) => uniform(range, stream).map(Kind::Number),
        ("zipf", [range]) => zipf(range, "1", stream),
        ("zipf", [range, exponent]) => zipf(range, exponent, stream),
        ("uuid", []) => Some(Kind::Uuid(stream)),
        ("text", [lengths]) => letters(Alphabet::Lowercase, lengths),
        ("hex", [lengths]) => letters(Alphabet::Hexadecimal, lengths),
        ("bool", []) => boolean("0.5", stream, line),
        ("bool", [share]) => boolean(share, stream, line),
        ("choice", [_, ..]) => choice(arguments, stream, line),
        ("time", words) => time(words, stream),
        _ => None,
    };
    kind.ok_or_else(|| match PLACEHOLDERS.iter().find(|(known, _)| *known == name) {
        Some((_, example)) => {
            Mistake::new(format_args!("{{{{{:.80}}}}} cannot be read", text.trim()), format_args!("Write {example}"))
        }
        None => Mistake::unknown("placeholder", name, PLACEHOLDERS.iter().map(|(known, _)| *known)),
    })
}

/// `N` or `A..B`.
pub(super) fn counts(text: &str) -> Option<RangeInclusive<usize>> {
    let (least, most) = ends(text);
    Some(least.parse().ok()?..=most.parse().ok()?).filter(|counts| !counts.is_empty() && *counts.end() <= COUNT_MAX)
}

pub(super) fn weight(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|weight| (0.0..=WEIGHT_MAX).contains(weight))
}

/// `None` if no option has any weight.
pub(super) fn weighted(mut options: Vec<(Node, f64)>, stream: Stream) -> Option<Kind> {
    options.retain(|(_, weight)| *weight > 0.0);
    (!options.is_empty()).then(|| Kind::Choice(Choice::new(options, stream)))
}

fn ends(range: &str) -> (&str, &str) {
    range.split_once("..").unwrap_or((range, range))
}

/// A first number with zeros before it sets how many digits all have, and makes them text.
fn padded_like(first: &str, number: Number) -> Option<Number> {
    let whole = first.split('.').next()?;
    let is_padded = whole.len() > 1 && whole.starts_with('0');
    let width = if is_padded { whole.len() } else { 1 };
    (width <= WIDTH_MAX).then_some(Number { width, is_text: is_padded, ..number })
}

fn counter(first: &str, stream: Stream) -> Option<Kind> {
    let law = Law::Counter { first: first.parse().ok().filter(|first| *first >= 0)?, most: i64::MAX };
    padded_like(first, Number::new(law, stream)).map(Kind::Number)
}

fn uniform(range: &str, stream: Stream) -> Option<Number> {
    let (first, last) = ends(range);
    let parts = [first, last].map(|bound| bound.split_once('.').unwrap_or((bound, "")));
    let places = parts[0].1.len().max(parts[1].1.len());
    if places > PLACES_MAX || parts.iter().any(|(whole, _)| !whole.ends_with(|last: char| last.is_ascii_digit())) {
        return None;
    }
    let [least, most] = parts.map(|(whole, fraction)| format!("{whole}{fraction:0<places$}").parse::<i64>().ok());
    let (least, most) = least.zip(most).filter(|(least, most)| least <= most)?;
    padded_like(first, Number { places: places as u32, ..Number::new(Law::Uniform { least, most }, stream) })
}

fn zipf(range: &str, exponent: &str, stream: Stream) -> Option<Kind> {
    let number = uniform(range, stream).filter(|number| number.places == 0)?;
    let (least, most) = number.bounds().into_inner();
    let exponent = exponent.parse().ok().filter(|exponent| (0.0..=10.0).contains(exponent))?;
    let ranks = Keys::new(most.abs_diff(least).saturating_add(1), Some(exponent));
    Some(Kind::Number(Number { law: Law::Ranked { least, most, ranks }, ..number }))
}

fn boolean(share: &str, stream: Stream, line: usize) -> Option<Kind> {
    let share = weight(share).filter(|share| *share <= 1.0)?;
    let literal = |text: &str| Node { line, kind: Kind::Literal(text.into()) };
    weighted(vec![(literal("true"), share), (literal("false"), 1.0 - share)], stream)
}

fn choice(list: &str, stream: Stream, line: usize) -> Option<Kind> {
    let has_weights = list.contains('=');
    let mut options = Vec::new();
    for option in list.split(',') {
        let (text, share) = if has_weights { option.rsplit_once('=')? } else { (option, "1") };
        options.push((Some(text.trim()).filter(|text| !text.is_empty())?, weight(share)?));
    }
    let are_numbers = options.iter().all(|(text, _)| text.parse::<serde_json::Number>().is_ok());
    let kind = if are_numbers { Kind::Literal } else { Kind::String };
    weighted(options.into_iter().map(|(text, share)| (Node { line, kind: kind(text.into()) }, share)).collect(), stream)
}

fn time(words: &[&str], stream: Stream) -> Option<Kind> {
    let (unit, is_text, rest) = match words {
        ["date", rest @ ..] => (TimeUnit::Days, true, rest),
        ["seconds", rest @ ..] => (TimeUnit::Seconds, false, rest),
        ["millis", rest @ ..] => (TimeUnit::Millis, false, rest),
        ["micros", rest @ ..] => (TimeUnit::Micros, false, rest),
        ["nanos", rest @ ..] => (TimeUnit::Nanos, false, rest),
        rest => (TimeUnit::Millis, true, rest),
    };
    let (earliest, latest) = match rest {
        [] => ("0s", "0s"),
        [offsets] => ends(offsets),
        _ => return None,
    };
    let earliest_micros = offset_micros(earliest)?;
    let latest_micros = offset_micros(latest).filter(|latest| *latest >= earliest_micros)?;
    Some(Kind::Number(Number { is_text, ..Number::time(unit, earliest_micros..=latest_micros, stream) }))
}

fn offset_micros(text: &str) -> Option<i64> {
    let micros = humantime::parse_duration(text.strip_prefix(['-', '+']).unwrap_or(text)).ok()?.as_micros();
    let sign = if text.starts_with('-') { -1 } else { 1 };
    (micros <= OFFSET_MICROS_MAX).then(|| sign * micros as i64)
}
