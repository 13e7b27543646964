//! Finds the dead letters that repeat an earlier one, as when two groups fail on the same input record.
//!
//! The error topic is read from its start each time, so the answer does not depend on when earlier replays ran. Letters
//! of one record have one key and so one partition, in which "earlier" means the same in every run.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::fingerprint::Fingerprint;
use super::scan::{Ranges, Scanner};
use crate::admin::Cluster;
use crate::client::consumer::Ends;
use crate::client::request::EARLIEST;
use crate::config::{Config, Isolation};
use crate::error::Result;
use crate::pipeline::LetterSet;
use crate::pipeline::provenance::{DeadLetter, Source};
use crate::rules::Filter;

/// Keeps a pass within about 80 MiB. More letters are split among several passes.
const LETTERS_PER_PASS: u64 = 900_000;

/// What the error topic of `input` holds below `ends`.
#[derive(Default)]
pub(crate) struct LetterSurvey {
    pub repeats: LetterSet,
    /// First letters of which a repeat matches the filter.
    pub matched_by_repeat: LetterSet,
    pub has_several_groups: bool,
}

pub(crate) fn survey_letters(
    config: &Config,
    input: &str,
    ends: &Ends,
    mut filter: Option<&mut Filter>,
    mut progress: impl FnMut(u64),
) -> Result<LetterSurvey> {
    let partitions = ends.keys().cloned().collect();
    let starts = Cluster::connect(config)?.all_offsets(&partitions, Isolation::Uncommitted, EARLIEST)?;
    let ranges = Ranges::from_iter(ends.iter().map(|(at, end)| (at.clone(), starts[at].min(*end)..*end)));
    let passes = ranges.values().map(|range| range.end.abs_diff(range.start)).sum::<u64>().div_ceil(LETTERS_PER_PASS);

    let mut scanner = Scanner::new(config, &mut progress)?;
    let mut survey = LetterSurvey::default();
    let mut first_group = None;
    for pass in 0..passes {
        let mut seen = HashMap::new();
        scanner.try_scan(&ranges, |_, fetched| {
            let record = &fetched.record;
            let Some(letter) = DeadLetter::read(record.headers) else { return Ok(()) };
            let Some(source) = Source::read(record.headers).filter(|source| source.topic == input) else {
                return Ok(());
            };
            if let Some(group) = letter.group {
                survey.has_several_groups |= first_group.get_or_insert_with(|| group.to_owned()) != group;
            }
            if pass_of(source, passes) != pass {
                return Ok(());
            }
            // An input that was made again has other records at the same offsets.
            let own_timestamp_ms = if fetched.has_append_time { 0 } else { record.timestamp_ms };
            let fingerprint = Fingerprint::new(record, letter.timestamp_ms.unwrap_or(own_timestamp_ms));
            let group = letter.group.map(|group| crc32c::crc32c(group.as_bytes()));
            match seen.entry((fetched.partition.index, source.partition, source.offset, fingerprint)) {
                Entry::Vacant(entry) => _ = entry.insert((group, record.offset)),
                // A group fails twice on one record only if it was made to start over, and then wants it again.
                Entry::Occupied(first) if group.is_some() && first.get().0 == group => {}
                Entry::Occupied(first) => {
                    let index = fetched.partition.index;
                    survey.repeats.insert(index, record.offset);
                    let finding = filter.as_mut().map(|filter| filter.test(input, index, record)).transpose();
                    if finding.map_err(|awaited| awaited.error())?.is_some_and(|finding| finding.matches) {
                        survey.matched_by_repeat.insert(index, first.get().1);
                    }
                }
            }
            Ok(())
        })?;
    }
    Ok(survey)
}

/// Spreads sources evenly, even if every n-th record fails.
fn pass_of(source: Source<'_>, passes: u64) -> u64 {
    u64::from(crc32c::crc32c_append(source.partition as u32, &source.offset.to_le_bytes())) % passes
}
