//! The settings of a topic that this broker acts on.

use oms_protocol::code::Code;

const CLEANUP_POLICY: &str = "cleanup.policy";
const MESSAGE_BYTES_MAX: &str = "max.message.bytes";
const TIMESTAMP_AFTER_MAX: &str = "message.timestamp.after.max.ms";
const TIMESTAMP_BEFORE_MAX: &str = "message.timestamp.before.max.ms";

/// `None` stands for the default. No timestamp is refused by default, so that records need not be opened.
#[derive(Debug, Clone, Default)]
pub(super) struct TopicConfig {
    /// Compaction only makes keys required. Nothing is ever compacted.
    cleanup_policy: Option<&'static str>,
    pub message_bytes_max: Option<usize>,
    pub timestamp_after_max_ms: Option<i64>,
    pub timestamp_before_max_ms: Option<i64>,
}

/// One setting, as DescribeConfigs shows it.
pub(super) struct Described {
    pub name: &'static str,
    pub value: String,
    pub is_default: bool,
}

impl TopicConfig {
    pub fn is_known(name: &str) -> bool {
        [CLEANUP_POLICY, MESSAGE_BYTES_MAX, TIMESTAMP_AFTER_MAX, TIMESTAMP_BEFORE_MAX].contains(&name)
    }

    pub fn is_compacted(&self) -> bool {
        self.cleanup_policy.is_some_and(|policy| policy.contains("compact"))
    }

    /// Without a `value`, the setting returns to its default.
    pub fn set(&mut self, name: &str, value: Option<&str>) -> Result<(), Code> {
        let number = || {
            let parse = |text: &str| text.parse().ok().filter(|number: &i64| *number >= 0).ok_or(Code::InvalidConfig);
            value.map(parse).transpose()
        };
        match name {
            CLEANUP_POLICY => self.cleanup_policy = value.map(cleanup_policy).transpose()?,
            MESSAGE_BYTES_MAX => self.message_bytes_max = number()?.map(|bytes| bytes as usize),
            TIMESTAMP_AFTER_MAX => self.timestamp_after_max_ms = number()?,
            TIMESTAMP_BEFORE_MAX => self.timestamp_before_max_ms = number()?,
            _ => return Err(Code::InvalidConfig),
        }
        Ok(())
    }

    pub fn describe(&self, default_message_bytes_max: usize) -> [Described; 4] {
        fn setting<T: ToString>(name: &'static str, value: Option<T>, default: T) -> Described {
            Described { name, is_default: value.is_none(), value: value.unwrap_or(default).to_string() }
        }
        [
            setting(CLEANUP_POLICY, self.cleanup_policy, "delete"),
            setting(MESSAGE_BYTES_MAX, self.message_bytes_max, default_message_bytes_max),
            setting(TIMESTAMP_AFTER_MAX, self.timestamp_after_max_ms, i64::MAX),
            setting(TIMESTAMP_BEFORE_MAX, self.timestamp_before_max_ms, i64::MAX),
        ]
    }
}

fn cleanup_policy(text: &str) -> Result<&'static str, Code> {
    let text = text.replace(' ', "");
    let policies = ["delete", "compact", "compact,delete", "delete,compact"];
    policies.into_iter().find(|policy| *policy == text).ok_or(Code::InvalidConfig)
}
