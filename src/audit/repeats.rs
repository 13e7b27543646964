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
use crate::pipeline::Repeats;
use crate::pipeline::provenance::{DeadLetter, Source};

/// Keeps a pass within about 64 MiB. More letters are split among several passes.
const LETTERS_PER_PASS: u64 = 900_000;

/// What the error topic of `input` holds below `ends`.
#[derive(Default)]
pub(crate) struct LetterSurvey {
    pub repeats: Repeats,
    pub has_several_groups: bool,
}

pub(crate) fn survey_letters(
    config: &Config,
    input: &str,
    ends: &Ends,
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
        scanner.scan(&ranges, |_, fetched| {
            let record = &fetched.record;
            let Some(letter) = DeadLetter::read(record.headers) else { return };
            let Some(source) = Source::read(record.headers).filter(|source| source.topic == input) else { return };
            if let Some(group) = letter.group {
                survey.has_several_groups |= first_group.get_or_insert_with(|| group.to_owned()) != group;
            }
            if pass_of(source, passes) != pass {
                return;
            }
            // An input that was made again has other records at the same offsets.
            let own_timestamp_ms = if fetched.has_append_time { 0 } else { record.timestamp_ms };
            let fingerprint = Fingerprint::new(record, letter.timestamp_ms.unwrap_or(own_timestamp_ms));
            let group = letter.group.map(|group| crc32c::crc32c(group.as_bytes()));
            match seen.entry((fetched.partition.index, source.partition, source.offset, fingerprint)) {
                Entry::Vacant(entry) => _ = entry.insert(group),
                // A group fails twice on one record only if it was made to start over, and then wants it again.
                Entry::Occupied(first) if group.is_some() && *first.get() == group => {}
                Entry::Occupied(_) => survey.repeats.insert(fetched.partition.index, record.offset),
            }
        })?;
    }
    Ok(survey)
}

/// Spreads sources evenly, even if every n-th record fails.
fn pass_of(source: Source<'_>, passes: u64) -> u64 {
    u64::from(crc32c::crc32c_append(source.partition as u32, &source.offset.to_le_bytes())) % passes
}
