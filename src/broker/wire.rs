//! Values as requests and replies hold them.

use std::time::Duration;

use kafka_protocol::protocol::StrBytes;
use oms_protocol::code::Code;

pub(super) fn error_code<T>(result: &Result<T, Code>) -> i16 {
    result.as_ref().err().map_or(0, Code::code)
}

pub(super) fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

/// A time from the wire. A negative one is zero.
pub(super) fn millis(count: i32) -> Duration {
    Duration::from_millis(count.max(0) as u64)
}

/// Who a request says that it comes from.
#[derive(Debug, Clone, Copy)]
pub(super) struct Claim<'a> {
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    pub generation: i32,
}

impl<'a> Claim<'a> {
    pub fn new(member_id: &'a str, instance_id: &'a Option<StrBytes>, generation: i32) -> Self {
        Self { member_id, instance_id: instance_id.as_deref(), generation }
    }
}
