//! Chooses the dead letters that a replay sends, among those that wait.

use std::collections::BTreeMap;

use serde::Serialize;
use uuid::Uuid;

use super::repeats::survey_letters;
use super::scan::{Ranges, Scanner};
use crate::admin::Cluster;
use crate::client::consumer::Ends;
use crate::client::request::{Coordinator, EARLIEST, LATEST};
use crate::config::{Config, Isolation};
use crate::error::Result;
use crate::pipeline::provenance::{Source, failure_cause, failure_message};
use crate::pipeline::{LetterSet, is_note_of, sent_offset};
use crate::report::CauseCount;
use crate::rules::Filter;

/// Anyone may write to an error topic, so there may be any number of causes.
const CAUSES_MAX: usize = 100;

pub(crate) struct LetterChoice<'a> {
    pub input: &'a str,
    pub errors: &'a str,
    /// Whether the error topic may hold other inputs' letters.
    pub is_shared: bool,
    pub group: &'a str,
    /// The topic of the replay's state. It need not exist.
    pub changelog: &'a str,
    pub filter: Option<Filter>,
    pub letters_max: Option<u64>,
}

/// One that is chosen.
#[derive(Serialize)]
pub(crate) struct Letter<'a> {
    partition: i32,
    offset: i64,
    /// Where it was when it failed.
    source_partition: Option<i32>,
    source_offset: Option<i64>,
    cause: &'a str,
    error: Option<&'a str>,
}

#[derive(Default)]
pub(crate) struct ReplayPlan {
    pub errors_id: Uuid,
    pub ends: Ends,
    pub passed_over: LetterSet,
    /// By partition: the first letter that is left, if one behind it is sent or has been.
    pub first_left: BTreeMap<i32, i64>,
    pub needs_state: bool,
    pub causes: BTreeMap<String, CauseCount>,
    /// Repeats, and other inputs' letters.
    pub dropped: u64,
}

/// How one partition's letters lie.
#[derive(Clone, Copy, Default)]
struct Spread {
    first_left: Option<i64>,
    last_chosen: Option<i64>,
}

impl LetterChoice<'_> {
    /// `show` is told of each letter that is chosen, and `progress` now and then of how many records have been read.
    pub fn plan(
        mut self,
        cluster: &mut Cluster,
        config: &Config,
        mut progress: impl FnMut(u64),
        mut show: impl FnMut(&Letter<'_>) -> Result<()>,
    ) -> Result<ReplayPlan> {
        // Committed letters behind an open transaction are part of what the topic holds, so the run waits for them.
        let ends = cluster.ends(&[self.errors.to_owned()], Isolation::Uncommitted)?;
        let survey = survey_letters(config, self.input, &ends, self.filter.as_mut(), &mut progress)?;
        if survey.has_several_groups {
            tracing::warn!(
                "several groups route '{}'. A record goes back once, and the other letters for it count as dropped. \
                 Every group reads it again, also one that did not fail on it",
                self.input
            );
        }
        let mut scanner = Scanner::new(config, &mut progress)?;
        // In the other order, a letter whose note another replay has just deleted would seem to wait.
        let sent = self.sent_ahead(cluster, &mut scanner)?;
        let waiting = self.waiting(cluster, &ends)?;

        let mut plan = ReplayPlan {
            errors_id: cluster.topic_id(self.errors),
            ends,
            passed_over: survey.repeats,
            needs_state: sent.is_some(),
            ..ReplayPlan::default()
        };
        let mut spreads = vec![Spread::default(); waiting.len()];
        let mut room = self.letters_max.unwrap_or(u64::MAX);
        scanner.try_scan(&waiting, |place, fetched| {
            let (record, partition) = (&fetched.record, fetched.partition.index);
            let source = Source::read(record.headers);
            if sent.as_ref().is_some_and(|sent| sent.contains(partition, record.offset)) {
                plan.passed_over.insert(partition, record.offset);
                return Ok(());
            }
            if plan.passed_over.contains(partition, record.offset)
                || self.is_shared && source.is_none_or(|source| source.topic != self.input)
            {
                plan.dropped += 1;
            } else {
                let finding =
                    self.filter.as_mut().filter(|_| room > 0).map(|it| it.test(self.errors, partition, record));
                let finding = finding.transpose().map_err(|awaited| awaited.error())?;
                let cause = failure_cause(record.headers).unwrap_or("unknown");
                let count = plan.count_of(cause);
                let matches =
                    finding.is_none_or(|it| it.matches) || survey.matched_by_repeat.contains(partition, record.offset);
                if room > 0 && matches {
                    room -= 1;
                    count.chosen += 1;
                    spreads[place].last_chosen = Some(record.offset);
                    return show(&Letter {
                        partition,
                        offset: record.offset,
                        source_partition: source.map(|source| source.partition),
                        source_offset: source.map(|source| source.offset),
                        cause,
                        error: failure_message(record.headers),
                    });
                }
                count.left += 1;
                spreads[place].first_left.get_or_insert(record.offset);
            }
            plan.passed_over.insert(partition, record.offset);
            Ok(())
        })?;

        for (at, spread) in waiting.into_keys().zip(spreads) {
            let Some(first_left) = spread.first_left else { continue };
            let end = spread.last_chosen.map_or(first_left, |last| first_left.max(last + 1));
            if end > first_left {
                plan.first_left.insert(at.1, first_left);
                plan.needs_state = true;
            }
            plan.ends.insert(at, end);
        }
        plan.ends.retain(|_, end| *end > 0);
        Ok(plan)
    }

    /// From the group's offsets to `ends`.
    fn waiting(&self, cluster: &mut Cluster, ends: &Ends) -> Result<Ranges> {
        let attempt = format!("read the offsets of group '{}'", self.group);
        let committed = cluster.committed_offsets(&attempt, &mut Coordinator::of_group(self.group))?;
        let starts = cluster.all_offsets(&ends.keys().cloned().collect(), Isolation::Uncommitted, EARLIEST)?;
        let ranges = ends.iter().map(|(at, end)| {
            // A group whose offset is past the end starts over, if it may.
            let offset = committed.get(at).copied().filter(|offset| offset <= end).unwrap_or(0);
            (at.clone(), offset.max(starts[at])..*end)
        });
        Ok(ranges.collect())
    }

    /// The letters that earlier replays have sent from beyond the group's offsets. `None` if there is no state.
    fn sent_ahead(&self, cluster: &mut Cluster, scanner: &mut Scanner<'_>) -> Result<Option<LetterSet>> {
        let mut sent = LetterSet::default();
        let topics = [self.changelog.to_owned()];
        if !cluster.missing(&topics)?.is_empty() {
            return Ok(None);
        }
        let partitions = cluster.partitions_of(&topics)?;
        let starts = cluster.all_offsets(&partitions, Isolation::Uncommitted, EARLIEST)?;
        let stable = cluster.all_offsets(&partitions, Isolation::Committed, LATEST)?;
        let ranges = Ranges::from_iter(partitions.iter().map(|at| (at.clone(), starts[at]..stable[at])));
        let errors_id = cluster.topic_id(self.errors);
        scanner.scan(&ranges, |_, fetched| match (fetched.record.key.and_then(sent_offset), fetched.record.value) {
            (Some(offset), Some(note)) if is_note_of(note, errors_id) => sent.insert(fetched.partition.index, offset),
            (Some(offset), _) => sent.remove(fetched.partition.index, offset),
            (None, _) => {}
        })?;
        Ok(Some(sent))
    }
}

impl ReplayPlan {
    fn count_of(&mut self, cause: &str) -> &mut CauseCount {
        let has_room = self.causes.contains_key(cause) || self.causes.len() < CAUSES_MAX;
        self.causes.entry(if has_room { cause } else { "other" }.to_owned()).or_default()
    }

    pub fn total(&self) -> CauseCount {
        let sum = |pick: fn(&CauseCount) -> u64| self.causes.values().map(pick).sum();
        CauseCount { chosen: sum(|count| count.chosen), left: sum(|count| count.left) }
    }
}
