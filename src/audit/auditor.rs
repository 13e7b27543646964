//! Holds outputs against a window of the input, and counts what it finds.
//!
//! Windows must come from the last to the first. Whether a record is lost or out of order depends on the outputs of
//! later records, and an output counts only once it has been compared with its input.

use std::collections::HashMap;

use super::AuditPlan;
use super::bounds::Bounds;
use super::findings::Findings;
use super::fingerprint::Fingerprint;
use super::window::{State, Window};
use crate::client::consumer::Fetched;
use crate::config::Config;
use crate::format::Decoder;
use crate::pipeline::provenance::{DeadLetter, Source};
use crate::rules::{Decision, Rules};

const GROUPS_NAMED_MAX: usize = 5;

/// A record of the outputs that names the input as its source.
pub(super) struct Output<'a> {
    /// The place of its partition among the outputs.
    pub place: usize,
    pub source: Source<'a>,
    fetched: &'a Fetched<'a>,
    letter: Option<DeadLetter<'a>>,
}

/// What an output is to the record whose offset it names.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Likeness {
    Same,
    Changed,
    Other,
}

/// The records of one input partition in one output partition.
struct Sequence {
    /// The highest source offset so far in this window.
    highest: i64,
    /// The first output offset of a record of this window, and of any later window.
    first_position: i64,
    first_later_position: i64,
}

pub(super) struct Auditor<'a> {
    plan: &'a AuditPlan,
    bounds: &'a Bounds,
    /// By output partition: whether the user named its topic. Such a topic may be written by any topology.
    is_named: Vec<bool>,
    /// By output partition.
    topics: Vec<&'a String>,
    /// The router's rules, and the decoder of the outputs that they are tried on.
    rules: Option<(Rules, Decoder)>,
    /// By input partition: routing has passed every offset below this. A router takes each partition in order.
    frontiers: Vec<i64>,
    /// The same, by outputs that have no input record to be compared with.
    claimed_frontiers: Vec<i64>,
    /// Whether the input has used offsets twice, so that no output can be taken at its word.
    is_input_replaced: bool,
    sequences: HashMap<(usize, i32), Sequence>,
    pub findings: Findings,
}

impl<'a> Auditor<'a> {
    pub fn new(config: &Config, plan: &'a AuditPlan, bounds: &'a Bounds) -> Self {
        Self {
            plan,
            bounds,
            is_named: bounds.outputs.keys().map(|(topic, _)| plan.named_outputs.contains(topic)).collect(),
            topics: bounds.outputs.keys().map(|(topic, _)| topic).collect(),
            rules: plan.rules.clone().map(|rules| (rules, Decoder::new(&plan.format, config.receive_bytes_max))),
            frontiers: bounds.committed.clone(),
            claimed_frontiers: vec![0; bounds.input.len()],
            is_input_replaced: false,
            sequences: HashMap::new(),
            findings: Findings::default(),
        }
    }

    /// Gives `None` for a record from elsewhere, or for another group's dead letter. `is_first_pass` has those counted.
    pub fn identify<'r>(&mut self, place: usize, fetched: &'r Fetched<'r>, is_first_pass: bool) -> Option<Output<'r>> {
        let is_input = |source: &Source<'_>| {
            source.topic == self.plan.input && (source.partition as usize) < self.bounds.input.len()
        };
        let Some(source) = Source::read(fetched.record.headers).filter(is_input) else {
            self.findings.foreign += u64::from(is_first_pass);
            return None;
        };
        let letter = DeadLetter::read(fetched.record.headers);
        if let Some(group) = letter.and_then(|letter| letter.group) {
            if self.plan.group.as_ref().is_some_and(|audited| audited != group) {
                self.findings.other_groups += u64::from(is_first_pass);
                return None;
            }
            let groups = &mut self.findings.failing_groups;
            if groups.len() < GROUPS_NAMED_MAX && !groups.contains(group) {
                groups.insert(group.to_owned());
            }
        }
        Some(Output { place, source, fetched, letter })
    }

    /// Takes an output whose source lies after every window. Call it once for each.
    pub fn note_beyond(&mut self, output: &Output<'_>) {
        if output.source.offset >= self.bounds.input_ends[output.source.partition as usize] {
            self.findings.unmatched += 1;
            self.is_input_replaced = true;
        } else {
            advance(&mut self.claimed_frontiers, self.bounds, output);
        }
    }

    /// Does nothing unless the output's source lies in `window`.
    pub fn tick_off(&mut self, window: &mut Window, output: &Output<'_>) {
        let Source { partition, offset, .. } = output.source;
        let Some(slot) = window.slot(partition, offset) else { return };
        let record = &output.fetched.record;
        let original_ms = output.letter.and_then(|letter| letter.timestamp_ms);
        let fingerprint = Fingerprint::new(record, original_ms.unwrap_or(record.timestamp_ms));
        if slot.state == State::Empty {
            slot.state = State::Orphaned;
            slot.fingerprint = fingerprint;
            self.findings.unmatched += 1;
            return advance(&mut self.claimed_frontiers, self.bounds, output);
        }
        let has_timestamp = original_ms.is_some() || !output.fetched.has_append_time;
        let likeness = self.compare(output, has_timestamp, fingerprint, slot.fingerprint);
        if likeness == Likeness::Other {
            if slot.state == State::Awaited {
                slot.state = State::Mismatched;
            }
            self.findings.unmatched += 1;
            self.is_input_replaced = true;
            return;
        }
        self.findings.changed += u64::from(likeness == Likeness::Changed);
        if slot.state == State::Orphaned {
            return self.note_repeat(output.source);
        }
        advance(&mut self.frontiers, self.bounds, output);
        let is_behind_later = self.follow_sequence(output);
        if slot.state == State::Verified {
            self.note_repeat(output.source);
        } else {
            slot.state = State::Verified;
            self.findings.reordered += u64::from(is_behind_later);
            self.findings.misrouted += u64::from(likeness == Likeness::Same && self.is_misrouted(output));
        }
    }

    /// An output that is the same as its input can stand in for it, so no slot need hold a destination.
    fn is_misrouted(&mut self, output: &Output<'_>) -> bool {
        let Some((rules, decoder)) = self.rules.as_mut().filter(|_| output.letter.is_none()) else { return false };
        let Ok(message) = decoder.decode(&self.plan.input, output.source.partition, output.fetched.record) else {
            return false;
        };
        !matches!(rules.decide(&message), Ok(Decision::Send(topics)) if topics.contains(self.topics[output.place]))
    }

    fn compare(&self, output: &Output<'_>, has_timestamp: bool, found: Fingerprint, input: Fingerprint) -> Likeness {
        if has_timestamp && found.time != input.time {
            return Likeness::Other;
        }
        if found.content == input.content {
            return Likeness::Same;
        }
        // Without a timestamp only the offset is left. That must do for a topology, but `route` changes nothing.
        let may_change = !self.plan.is_unchanged && output.letter.is_none();
        if may_change && (has_timestamp || self.is_named[output.place]) { Likeness::Changed } else { Likeness::Other }
    }

    fn note_repeat(&mut self, source: Source<'_>) {
        self.findings.duplicated += 1;
        self.findings.repeated.add(source.partition, source.offset);
    }

    /// Adds `output` to its sequence, and returns whether the output of a later record came before it.
    fn follow_sequence(&mut self, output: &Output<'_>) -> bool {
        let position = output.fetched.record.offset;
        let fresh = Sequence { highest: -1, first_position: i64::MAX, first_later_position: i64::MAX };
        let sequence = self.sequences.entry((output.place, output.source.partition)).or_insert(fresh);
        sequence.first_position = sequence.first_position.min(position);
        sequence.highest = sequence.highest.max(output.source.offset);
        output.source.offset < sequence.highest || position > sequence.first_later_position
    }

    /// Counts the records of a window whose outputs have all been seen. `starts` are where the input starts by now.
    pub fn conclude(&mut self, window: &Window, starts: &[i64]) {
        let findings = &mut self.findings;
        for (partition, offset, state) in window.states() {
            let index = partition as usize;
            match state {
                State::Empty | State::Orphaned => continue,
                State::Verified => findings.verified += 1,
                State::Dropped => findings.dropped += 1,
                // Retention has taken it during the audit, and may well have taken its output before we came to that.
                State::Awaited | State::Doubtful | State::Mismatched if offset < starts[index] => continue,
                State::Awaited | State::Doubtful | State::Mismatched => {
                    let is_passed = offset < self.frontiers[index]
                        || !self.is_input_replaced && offset < self.claimed_frontiers[index];
                    let are_outputs_whole = self.bounds.outputs_held_back == 0;
                    findings.mismatched += u64::from(state == State::Mismatched && are_outputs_whole);
                    if !is_passed {
                        findings.not_routed_yet += 1;
                    } else if are_outputs_whole && state != State::Doubtful {
                        findings.lost += 1;
                        findings.missing.add(partition, offset);
                    } else {
                        findings.unchecked += 1;
                    }
                }
            }
            findings.input += 1;
        }
        for sequence in self.sequences.values_mut() {
            sequence.highest = -1;
            sequence.first_later_position = sequence.first_position;
        }
        findings.missing.tidy();
        findings.repeated.tidy();
    }
}

/// Moves a frontier up to the source of `output`, unless part of that transaction may lie beyond what is read.
fn advance(frontiers: &mut [i64], bounds: &Bounds, output: &Output<'_>) {
    if output.fetched.record.offset < bounds.early_ends[output.place] {
        let frontier = &mut frontiers[output.source.partition as usize];
        *frontier = (*frontier).max(output.source.offset);
    }
}
