//! The built-in processors.

use super::{Failure, Processor, Verdict};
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
