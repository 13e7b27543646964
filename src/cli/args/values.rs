//! Values that many options take.

use std::time::Duration;

/// A bare number is seconds.
pub(in crate::cli) fn parse_duration(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds
        .or_else(|| humantime::parse_duration(text).ok())
        .ok_or_else(|| "write a time such as 500ms, 30s or 2h".into())
}

/// For ids that go on the wire, and into logs.
pub(in crate::cli) fn parse_id(text: &str) -> Result<String, String> {
    let is_valid = (1..=200).contains(&text.len()) && !text.contains(char::is_control);
    if is_valid { Ok(text.to_owned()) } else { Err("write 1 to 200 printable characters".into()) }
}

pub(in crate::cli) fn parse_topic(text: &str) -> Result<String, String> {
    crate::client::metadata::check_topic_name(text)
        .map(|()| text.to_owned())
        .map_err(|error| error.remedy().to_lowercase())
}
