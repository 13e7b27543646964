//! Numbers as people read them.

/// `1,234,567`
pub(crate) fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// `840 µs`, `12.3 ms`, `2.01 s`
pub(crate) fn span(micros: u64) -> String {
    match micros {
        ..1_000 => format!("{micros} µs"),
        1_000..1_000_000 => format!("{:.1} ms", micros as f64 / 1e3),
        _ => format!("{:.2} s", micros as f64 / 1e6),
    }
}

pub(crate) fn mebibytes(bytes: f64) -> f64 {
    bytes / f64::from(1 << 20)
}

pub(crate) fn rounded(number: f64) -> String {
    grouped(number.round() as u64)
}

/// `12,500`, `2.5`. A small rate keeps its fraction.
pub(crate) fn rate(per_second: f64) -> String {
    if per_second < 1e3 { ((per_second * 100.0).round() / 100.0).to_string() } else { rounded(per_second) }
}

/// Text from a file, cut to a length that a message or a cell can hold.
pub(crate) fn shortened(text: &str) -> String {
    const CHARACTERS_MAX: usize = 200;
    text.char_indices().nth(CHARACTERS_MAX).map_or_else(|| text.to_owned(), |(end, _)| format!("{}...", &text[..end]))
}

/// `12 acknowledged, 0 failed`. Those in `if_any` are left out when zero.
pub(crate) fn counts(always: &[(u64, &str)], if_any: &[(u64, &str)]) -> String {
    let shown = always.iter().chain(if_any.iter().filter(|(count, _)| *count > 0));
    shown.map(|(count, label)| counted(*count, label)).collect::<Vec<_>>().join(", ")
}

/// A label may begin with a plural noun: `2 batches resent`, but `1 batch resent`.
fn counted(count: u64, label: &str) -> String {
    let (noun, rest) = label.split_at(label.find(' ').unwrap_or(label.len()));
    let singular = if noun.ends_with("ches") { noun.strip_suffix("es") } else { noun.strip_suffix('s') };
    format!("{} {}{rest}", grouped(count), singular.filter(|_| count == 1).unwrap_or(noun))
}
