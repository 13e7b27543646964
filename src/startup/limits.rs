//! Whether the outputs keep what the input does.
//!
//! A routed record keeps its timestamp and grows by some headers. Brokers judge retention and timestamp bounds by that
//! timestamp, so an output with tighter limits drops or refuses records that are new to it.

use oms_protocol::batch::HEADER_LEN;

use super::settings::{self, *};
use super::{Intent, listed, warn_of};
use crate::admin::TopicShape;
use crate::admin::{Cluster, Settings};
use crate::error::{Error, ErrorKind, Printable, Result};
use crate::pipeline::RouterPlan;
use crate::pipeline::provenance::SOURCE;

/// More than the headers of a dead letter can take, with the longest names and message.
const HEADER_ROOM_BYTES: i64 = 4 << 10;
/// A record's own fields, and the numbers and lengths of its source header, all at their shortest.
const EMPTY_RECORD_BYTES: usize = 13;
const UNLIMITED: i64 = i64::MAX;

/// A limit that a broker does not report counts as none.
struct Limits {
    retention_ms: i64,
    retention_bytes: i64,
    message_bytes: i64,
    /// How far a timestamp may lie before and after the broker's clock.
    before_ms: i64,
    after_ms: i64,
    is_compacted: bool,
    stamps_on_append: bool,
}

impl Limits {
    fn of(settings: &Settings) -> Self {
        let limit = |key| settings.number(key).filter(|limit| *limit >= 0).unwrap_or(UNLIMITED);
        let policy = settings.value(CLEANUP_POLICY).unwrap_or("delete");
        let retention = |key| if policy.contains("delete") { limit(key) } else { UNLIMITED };
        let bound = |key| if limit(key) == UNLIMITED { limit(TIMESTAMP_DIFFERENCE) } else { limit(key) };
        Self {
            retention_ms: retention(RETENTION_MS),
            retention_bytes: retention(RETENTION_BYTES),
            message_bytes: limit(MESSAGE_BYTES),
            before_ms: bound(TIMESTAMP_BEFORE),
            after_ms: bound(TIMESTAMP_AFTER),
            is_compacted: is_compacted(settings),
            stamps_on_append: settings.value(TIMESTAMP_TYPE) == Some("LogAppendTime"),
        }
    }

    /// How old a record of this topic may be when it is routed.
    fn age_ms_max(&self) -> i64 {
        self.retention_ms.saturating_add(if self.stamps_on_append { 0 } else { self.before_ms })
    }
}

pub(super) fn is_compacted(settings: &Settings) -> bool {
    settings.value(CLEANUP_POLICY).is_some_and(|policy| policy.contains("compact"))
}

/// Creates `names` so that they take and keep all that `input` does.
pub(crate) fn create_outputs(cluster: &mut Cluster, input: &str, names: &[String], shape: &TopicShape) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    let replicas = cluster.replicas_for_run(shape);
    let mut answers = cluster.settings_of_topics(&[input.to_owned()], settings::KEYS).unwrap_or_default();
    let configs = match answers.remove(input) {
        Some(Ok(settings)) => inherited(&settings, replicas),
        _ => {
            tracing::warn!("the settings of '{input}' cannot be read, so new topics get the cluster's defaults");
            Vec::new()
        }
    };
    let has_configs = !configs.is_empty();
    match cluster.create_for_run(names, &TopicShape { configs, ..shape.clone() }) {
        // Hosted clusters allow only some settings. If the refusal had another reason, it comes again.
        Err(refusal) if refusal.kind() == ErrorKind::Refused && has_configs => {
            cluster.create_for_run(names, shape)?;
            tracing::warn!(
                "new topics get the cluster's defaults, and not the settings of '{input}': {}",
                Printable(refusal.cause())
            );
            Ok(())
        }
        result => result,
    }
}

fn inherited(input: &Settings, replicas: u16) -> Vec<(String, String)> {
    let limits = Limits::of(input);
    let retention = |limit: i64| if limit == UNLIMITED { -1 } else { limit }.to_string();
    let mut wanted = vec![
        // Compaction would refuse a dead letter without a key.
        (CLEANUP_POLICY, "delete".to_owned()),
        (RETENTION_MS, retention(limits.retention_ms)),
        (RETENTION_BYTES, retention(limits.retention_bytes)),
        (MESSAGE_BYTES, limits.message_bytes.saturating_add(HEADER_ROOM_BYTES).min(i32::MAX.into()).to_string()),
        (TIMESTAMP_TYPE, "CreateTime".to_owned()),
        // A record ages while it waits, so the bound that it passed in the input would refuse it later.
        (TIMESTAMP_BEFORE, UNLIMITED.to_string()),
        (TIMESTAMP_DIFFERENCE, UNLIMITED.to_string()),
    ];
    let mut copied = vec![TIMESTAMP_AFTER];
    // Without these, a retention that was meant for remote storage would fill the brokers' disks.
    copied.extend(TIERED_STORAGE);
    if input.number(MIN_IN_SYNC).is_some_and(|count: u16| (2..replicas).contains(&count)) {
        copied.push(MIN_IN_SYNC);
    }
    wanted.extend(copied.into_iter().filter_map(|key| Some((key, input.value(key)?.to_owned()))));
    // What is known to be the cluster's default stays so, and a key that the brokers lack is not sent.
    wanted.retain(|(key, value)| input.get(key).is_some_and(|it| !it.is_default || it.value.as_ref() != Some(value)));
    wanted.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

/// Such an output would send every one of its records to the error topic.
pub(super) fn refuse_outputs_that_take_nothing(plan: &RouterPlan, settings: &ByTopic) -> Result<()> {
    let smallest_batch_bytes = (HEADER_LEN + SOURCE.len() + plan.input().topic.len() + EMPTY_RECORD_BYTES) as i64;
    let too_tight =
        |topic: &&String| settings.get(*topic).is_some_and(|it| Limits::of(it).message_bytes < smallest_batch_bytes);
    let topics = Vec::from_iter(plan.outputs.iter().filter(too_tight).map(String::as_str));
    if topics.is_empty() {
        return Ok(());
    }
    let cause = format_args!("{}: {MESSAGE_BYTES} is too low for even an empty record", listed(&topics));
    Err(Error::new(ErrorKind::Refused, cause, format_args!("Raise it above that of '{}'", plan.input().topic)))
}

pub(super) fn warn_of_outputs(plan: &RouterPlan, intent: &Intent, settings: &ByTopic) {
    let Some(input) = settings.get(&plan.input().topic).map(Limits::of) else { return };
    let name = &plan.input().topic;
    let outputs = settings.iter().filter(|(topic, _)| *topic != name);
    let outputs = Vec::from_iter(outputs.map(|(topic, settings)| (topic.as_str(), Limits::of(settings))));
    let warn = |is_at_fault: &dyn Fn(&Limits) -> bool, fault: &str, remedy: &str| {
        let topics = Vec::from_iter(outputs.iter().filter(|(_, output)| is_at_fault(output)).map(|(topic, _)| *topic));
        warn_of(&topics, fault, remedy);
    };
    let raise = |limit: i64| format!("Raise it to {}", if limit == UNLIMITED { -1 } else { limit });
    warn(
        &|output| output.retention_ms < input.retention_ms,
        &format!(
            "{RETENTION_MS} is shorter than in '{name}'. Records keep their timestamps, so old ones may be deleted on arrival"
        ),
        &raise(input.retention_ms),
    );
    warn(
        &|output| !output.stamps_on_append && output.before_ms < input.age_ms_max(),
        &format!("{TIMESTAMP_BEFORE} or {TIMESTAMP_DIFFERENCE} refuses records as old as '{name}' may hold"),
        "Remove the bound",
    );
    if intent.is_replay {
        // These records were in the output before, so it is known to take their size and shape.
        return;
    }
    warn(
        &|output| output.retention_bytes < input.retention_bytes,
        &format!("{RETENTION_BYTES} is lower than in '{name}', so a backlog may be deleted before it is read"),
        &raise(input.retention_bytes),
    );
    warn(
        &|output| output.message_bytes < input.message_bytes,
        &format!("{MESSAGE_BYTES} is lower than in '{name}', so large records are refused"),
        &raise(input.message_bytes.saturating_add(HEADER_ROOM_BYTES).min(i32::MAX.into())),
    );
    warn(
        &|output| !output.stamps_on_append && !input.stamps_on_append && output.after_ms < input.after_ms,
        &format!("{TIMESTAMP_AFTER} is lower than in '{name}', so records dated ahead are refused"),
        &format!("Raise it to {}", input.after_ms),
    );
    warn(
        &|output| output.is_compacted && !input.is_compacted,
        &format!(
            "{CLEANUP_POLICY} is compact, which refuses records without a key and keeps only the last of each key"
        ),
        "Set it to delete, unless that is meant",
    );
    warn(
        &|output| output.stamps_on_append,
        &format!("{TIMESTAMP_TYPE} is LogAppendTime, so records lose their timestamps"),
        "Set it to CreateTime, unless that is meant",
    );
}
