//! What brokers have refused to take from a router, so that it is not offered again.
//!
//! A refusal aborts its transaction, and the input is read again. This time the record is known, and goes to the error
//! topic. Where a refusal shows a rule of the topic, the rule is kept for a while too. Otherwise a run of such records
//! would cost an abort for every batch.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use oms_protocol::code::{self, Code};

use super::provenance::{self, Source};
use crate::client::Client;
use crate::client::consumer::{Fetched, Offsets};
use crate::client::metadata::{PartitionRef, TopicRef};
use crate::client::producer::{Outcome, RefusedRecord, SettledBatch};
use crate::error::ErrorKind;
use crate::time::Time;

/// Records of partitions that have moved to another member stay until this many have gathered.
const RECORDS_MAX: usize = 50_000;
/// A rule that has been lifted sends good records to the error topic for this long. One that stands costs an abort each time.
const RULE_LIFETIME_MAX: Duration = Duration::from_secs(5);

/// Why a topic does not take a record.
#[derive(Debug, Clone)]
pub(super) struct Objection {
    /// Whether it may be taken with the current time as its timestamp.
    pub is_about_timestamp: bool,
    pub reason: String,
}

/// A record as it is offered to a topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Offer {
    partition: PartitionRef,
    offset: i64,
    /// A topic that was made again has other records at the same offsets.
    incarnation: u32,
    topic: TopicRef,
}

#[derive(Default)]
struct TopicRules {
    needs_keys: bool,
    /// How far ahead of this host's clock a timestamp may be, in milliseconds. The start is negative.
    timestamps: Option<RangeInclusive<i64>>,
    /// The topic's settings may have changed by then, so the broker is asked again.
    expires_at: Time,
}

#[derive(Default)]
pub(super) struct Refusals {
    records: BTreeMap<Offer, Objection>,
    rules: BTreeMap<TopicRef, TopicRules>,
    /// A record that was refused has been met again. What was read up to it is best committed at once, so that the
    /// next refusal does not undo it.
    pub has_met_one: bool,
}

impl Refusals {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.rules.is_empty()
    }

    /// Learns from a batch that has ended. Returns whether it failed in a way that will not be repeated.
    pub fn learn(&mut self, client: &Client, delivery: &SettledBatch) -> bool {
        let topic = delivery.partition.topic;
        let (Outcome::Failed(error) | Outcome::Unknown(error)) = &delivery.outcome else { return false };
        // The producer now refuses a computed topic that was deleted, which makes its records unroutable.
        let mut has_learned = error.kind() == ErrorKind::UnknownTopic && !client.metadata.topic(topic).is_expected;
        if self.records.len() > RECORDS_MAX {
            self.records.clear();
        }
        for record in &delivery.manifest.refused {
            let Some(source) = Source::read(record.headers.headers()) else { continue };
            let Some(input) = client.metadata.find(source.topic) else { continue };
            let offer = Offer {
                partition: PartitionRef { topic: input, index: source.partition },
                offset: source.offset,
                incarnation: client.metadata.topic(input).incarnation,
                topic,
            };
            let objection = objection(client, topic, record);
            let is_final = !objection.is_about_timestamp;
            has_learned |=
                self.records.insert(offer, objection).is_none_or(|earlier| earlier.is_about_timestamp && is_final);
            self.learn_rule(client, topic, record);
        }
        has_learned
    }

    /// Kafka has no code for either rule, so they are read from its words. If those change, only speed is lost.
    fn learn_rule(&mut self, client: &Client, topic: TopicRef, record: &RefusedRecord) {
        let now_ms = client.now().millis();
        let needs_keys = !record.has_key && record.message.contains("without key");
        let timestamps = stated_range(&record.message).filter(|range| !range.contains(&record.timestamp_ms));
        if !needs_keys && timestamps.is_none() {
            return;
        }
        let rules = self.rules.entry(topic).or_default();
        rules.expires_at = client.now() + client.context.config.metadata_age_max.min(RULE_LIFETIME_MAX);
        rules.needs_keys |= needs_keys;
        if let Some(range) = timestamps {
            // The broker's clock was read some time ago. Records this close to the limit are left for it to judge.
            let slack_ms = client.context.config.request_timeout.as_millis() as i64;
            let latest = range.end().saturating_sub(now_ms).saturating_add(slack_ms);
            rules.timestamps = Some(range.start().saturating_sub(now_ms)..=latest);
        }
    }

    /// Why `topic` would refuse what is made of `fetched`, if that is known.
    #[cold]
    pub fn check(
        &mut self,
        client: &Client,
        fetched: &Fetched<'_>,
        topic: TopicRef,
        has_key: bool,
        timestamp_ms: i64,
    ) -> Option<Objection> {
        let incarnation = client.metadata.topic(fetched.partition.topic).incarnation;
        let offer = Offer { partition: fetched.partition, offset: fetched.record.offset, incarnation, topic };
        let by_rule = self.check_rules(client, topic, has_key, timestamp_ms);
        let by_record = self.records.get(&offer).cloned();
        self.has_met_one |= by_record.is_some() && by_rule.is_none();
        by_record.or(by_rule)
    }

    fn check_rules(&self, client: &Client, topic: TopicRef, has_key: bool, timestamp_ms: i64) -> Option<Objection> {
        let rules = self.rules.get(&topic).filter(|rules| client.now() < rules.expires_at)?;
        let name = client.metadata.name(topic);
        if rules.needs_keys && !has_key {
            let reason = format!("topic '{name}' is compacted, and refuses a record without a key");
            return Some(Objection { is_about_timestamp: false, reason });
        }
        let ahead_ms = timestamp_ms.saturating_sub(client.now().millis());
        // Kafka takes a record that has no timestamp.
        if timestamp_ms != -1 && rules.timestamps.as_ref().is_some_and(|range| !range.contains(&ahead_ms)) {
            let reason = format!("topic '{name}' refuses the timestamp {timestamp_ms} as too far from its clock");
            return Some(Objection { is_about_timestamp: true, reason });
        }
        None
    }

    /// Forgets the records before `offsets`, which are committed, and the rules that have expired.
    pub fn forget(&mut self, offsets: &Offsets, now: Time) {
        self.records.retain(|offer, _| {
            let found = offsets.binary_search_by_key(&offer.partition, |(partition, _)| *partition);
            !found.is_ok_and(|index| offer.offset < offsets[index].1)
        });
        self.rules.retain(|_, rules| now < rules.expires_at);
    }
}

fn objection(client: &Client, topic: TopicRef, record: &RefusedRecord) -> Objection {
    // A batch with several flaws is answered INVALID_TIMESTAMP if that is one of them.
    let is_about_timestamp = record.code == Code::InvalidTimestamp
        && !record.message.contains("without key")
        && provenance::original_timestamp(record.headers.headers()).is_none();
    let words = if record.message.is_empty() { String::new() } else { format!(" ({})", record.message) };
    let reason = format!("topic '{}' refuses it with {}{words}", client.metadata.name(topic), code::Name(record.code));
    Objection { is_about_timestamp, reason }
}

/// The range in "… The timestamp should be within [1, 2]".
fn stated_range(message: &str) -> Option<RangeInclusive<i64>> {
    let (_, range) = message.rsplit_once("within [")?;
    let (start, end) = range.strip_suffix(']')?.split_once(", ")?;
    let start: i64 = start.parse().ok()?;
    let end: i64 = end.parse().ok()?;
    // Without a limit, the broker's sum overflows.
    Some(start..=if end < 0 { i64::MAX } else { end })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stated_range_may_be_open_at_either_end() {
        let range = |text: &str| stated_range(&format!("Timestamp 5 is out of range. It should be within [{text}]"));
        assert_eq!(range("-9223370238689793684, 1798169582123"), Some(-9223370238689793684..=1798169582123));
        assert_eq!(range("1798165982123, -9223370238688793686"), Some(1798165982123..=i64::MAX));
        assert_eq!(range("soon"), None);
    }
}
