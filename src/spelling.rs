//! Finds the name that a mistyped one stands for.

/// A name this close to a known one is taken for a slip. One further off may be meant as it is.
const SLIP_DISTANCE_MAX: usize = 2;

/// The one of `known` that `name` is, or may be a slip for. Case does not count.
pub(crate) fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let lowered = name.to_ascii_lowercase();
    let alike = known.filter(|known| known.len().abs_diff(name.len()) <= SLIP_DISTANCE_MAX);
    let distances = alike.map(|known| (strsim::damerau_levenshtein(&lowered, &known.to_ascii_lowercase()), known));
    let (distance, known) = distances.min_by_key(|(distance, _)| *distance)?;
    (distance <= SLIP_DISTANCE_MAX && 2 * distance < name.len()).then_some(known)
}
