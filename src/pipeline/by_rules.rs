//! Rules as a router's processor.

use super::processor::{Failure, Processor, Verdict};
use super::provenance::Cause;
use crate::format::Message;
use crate::rules::{Decision, Rules};

impl Processor for Rules {
    fn process<'a>(&'a mut self, message: &mut Message<'_>) -> Result<Verdict<'a>, Failure> {
        match self.decide(message) {
            Ok(Decision::Send(topic)) => Ok(Verdict::Send(topic)),
            Ok(Decision::Drop) => Ok(Verdict::Drop),
            Ok(Decision::NoMatch) => Ok(Verdict::Next),
            Err(reason) => Err(Failure::new(Cause::Unroutable, reason)),
        }
    }

    fn may_block(&self) -> bool {
        self.may_be_slow()
    }
}
