//! The built-in processors.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Failure, Processor, Verdict, provenance};
use crate::format::Message;
use crate::rules::{Rules, Scope};

/// Where the failures of a router that reads `input` go.
pub(crate) fn errors_topic(input: &str) -> String {
    format!("{input}.errors")
}

/// Priority 8 to 10 goes to `T.high`, 4 to 7 to `T.normal`, 1 to 3 to `T.low`.
#[derive(Debug, Clone)]
pub(crate) struct PriorityRoutes([String; 3]);

impl PriorityRoutes {
    pub fn new(input: &str) -> Self {
        Self(["high", "normal", "low"].map(|route| format!("{input}.{route}")))
    }

    pub fn topics(&self) -> &[String] {
        &self.0
    }

    /// The same routes in the language of rules.
    pub fn as_rules(&self, scope: &Scope<'_>) -> crate::Result<Rules> {
        let [high, normal, low] = &self.0;
        let mut rules = Rules::default();
        let text = format!("priority>=8:{high}\npriority>=4:{normal}\ndefault:{low}");
        rules.add("the default routes", &text, scope).map(|()| rules)
    }

    #[inline]
    pub fn topic_for(&self, priority: u8) -> &str {
        &self.0[usize::from(priority < 8) + usize::from(priority < 4)]
    }
}

impl Processor for PriorityRoutes {
    #[inline]
    fn process<'a>(&'a mut self, message: &mut Message<'_>) -> Result<Verdict<'a>, Failure> {
        let header = message.header().ok_or_else(|| Failure::permanent("the record has no priority"))?;
        Ok(Verdict::Send(self.topic_for(header.priority)))
    }

    fn may_block(&self) -> bool {
        false
    }
}

/// The dead letters whose input record an earlier letter stands for already.
#[derive(Debug, Default)]
pub(crate) struct Repeats {
    /// One bit an offset, by partition and the offset divided by 64.
    words: BTreeMap<(i32, i64), u64>,
}

impl Repeats {
    pub fn insert(&mut self, partition: i32, offset: i64) {
        *self.words.entry((partition, offset >> 6)).or_default() |= 1 << (offset & 63);
    }

    fn contains(&self, partition: i32, offset: i64) -> bool {
        self.words.get(&(partition, offset >> 6)).is_some_and(|word| word & 1 << (offset & 63) != 0)
    }
}

/// Sends dead letters back to the input, as they were before they failed.
#[derive(Debug, Clone)]
pub(crate) struct Replay {
    pub input: String,
    pub repeats: Arc<Repeats>,
    /// Whether the error topic may hold other inputs' letters.
    pub is_shared: bool,
}

impl Processor for Replay {
    fn process<'a>(&'a mut self, message: &mut Message<'_>) -> Result<Verdict<'a>, Failure> {
        if let Some(timestamp_ms) = provenance::original_timestamp(message.record.headers) {
            message.set_timestamp_ms(timestamp_ms);
        }
        message.retain_headers(|name| !provenance::describes_failure(name));
        let is_repeat = self.repeats.contains(message.partition(), message.offset());
        let is_foreign = self.is_shared
            && provenance::Source::read(message.record.headers).is_none_or(|source| source.topic != self.input);
        Ok(if is_repeat || is_foreign { Verdict::Drop } else { Verdict::Send(&self.input) })
    }

    fn may_block(&self) -> bool {
        false
    }
}
