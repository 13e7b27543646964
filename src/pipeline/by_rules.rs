//! Rules as a step.

use std::time::Duration;

use super::context::{Context, Step};
use super::processor::{Failure, Processor, Verdict};
use super::provenance::Cause;
use crate::format::Message;
use crate::rules::{Changes, Decision, Identity, Rules};

/// Rules see a message as it was read. The changes are made once they have decided.
#[derive(Debug, Clone)]
pub(crate) struct ByRules {
    pub rules: Rules,
    pub changes: Changes,
    /// What tells a repeat, and for how long. Only a message that is sent counts as seen.
    pub dedupe: Option<(Identity, Duration)>,
}

impl From<Rules> for ByRules {
    fn from(rules: Rules) -> Self {
        Self { rules, changes: Changes::default(), dedupe: None }
    }
}

impl ByRules {
    pub fn needs_context(&self) -> bool {
        self.rules.makes_copies() || self.dedupe.is_some()
    }

    /// The verdict for the last of the message's topics, and those before it.
    #[inline]
    pub(super) fn decide(&mut self, message: &mut Message<'_>) -> Result<(Verdict<'_>, &[String]), Failure> {
        match self.rules.decide(message) {
            Ok(Decision::Send([others @ .., last])) => {
                self.changes.apply(message);
                Ok((Verdict::Send(last), others))
            }
            Ok(Decision::Send([])) => Ok((Verdict::Drop, &[])),
            Ok(Decision::NoMatch) => Ok((Verdict::Next, &[])),
            Err(reason) => Err(Failure::new(Cause::Unroutable, reason)),
        }
    }
}

/// For those that need no context.
impl Processor for ByRules {
    fn process<'a>(&'a mut self, message: &mut Message<'_>) -> Result<Verdict<'a>, Failure> {
        self.decide(message).map(|(verdict, _)| verdict)
    }

    fn may_block(&self) -> bool {
        self.rules.may_be_slow() || !self.changes.is_empty()
    }
}

impl Step for ByRules {
    fn process<'a>(&'a mut self, message: &mut Message<'_>, context: &mut Context<'_>) -> Result<Verdict<'a>, Failure> {
        let id = self.dedupe.as_ref().and_then(|(identity, time_to_live)| Some((identity.of(message)?, *time_to_live)));
        let (verdict, others) = self.decide(message)?;
        if let (Verdict::Send(_), Some((id, time_to_live))) = (verdict, id)
            && !context.is_first(0, &id, time_to_live)
        {
            return Ok(Verdict::Drop);
        }
        others.iter().for_each(|topic| context.forward(message, topic));
        Ok(verdict)
    }
}
