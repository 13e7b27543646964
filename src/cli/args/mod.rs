//! The options that several commands share.

mod cluster;
mod encoding;
mod engine;
mod format;
mod load;
mod range;
mod rules;
mod schema_files;
mod text;
mod topics;
mod workload;

pub(super) use cluster::ClusterArgs;
pub(super) use encoding::EncodingArgs;
pub(super) use engine::EngineArgs;
pub(super) use format::FormatArgs;
pub(super) use load::{LoadArgs, RATE_MAX, parse_rate};
pub(super) use range::RangeArgs;
pub(super) use rules::RuleArgs;
pub(super) use topics::{CreateArgs, NewTopicArgs};
pub(super) use workload::{SendingArgs, ShapeArgs};

use std::time::Duration;

/// A bare number is seconds.
pub(super) fn parse_duration(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds
        .or_else(|| humantime::parse_duration(text).ok())
        .ok_or_else(|| "write a time such as 500ms, 30s or 2h".into())
}

/// For ids that go on the wire, and into logs.
pub(super) fn parse_id(text: &str) -> Result<String, String> {
    let is_valid = (1..=200).contains(&text.len()) && !text.contains(char::is_control);
    if is_valid { Ok(text.to_owned()) } else { Err("write 1 to 200 printable characters".into()) }
}

pub(super) fn parse_topic(text: &str) -> Result<String, String> {
    crate::client::metadata::check_topic_name(text)
        .map(|()| text.to_owned())
        .map_err(|error| error.remedy().to_lowercase())
}
