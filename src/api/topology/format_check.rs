//! Tells the author of a topology that a step and the format do not fit.

use std::sync::{Arc, OnceLock};

use crate::format::Message;
use crate::pipeline::{Event, Failure, Processor, Verdict};

/// Warns when a step reads what the format does not have. Steps are closures, so it shows only once one runs.
pub(super) struct FormatCheck {
    pub steps: Box<dyn Processor>,
    /// Shared by the shards, so that there is one warning.
    pub warned: Arc<OnceLock<()>>,
}

impl Processor for FormatCheck {
    fn process<'a>(&'a mut self, message: &mut Message<'_>) -> Result<Verdict<'a>, Failure> {
        let verdict = self.steps.process(message);
        if let Some(getter) = message.take_vain_read() {
            self.warned.get_or_init(|| {
                tracing::warn!(
                    "a step calls {getter}() on the messages of '{}', whose format has no such part, so it always \
                     gets 0 or nothing. Read a field of a JSON body with field(), or choose another format",
                    message.topic()
                );
            });
        }
        verdict
    }

    fn may_block(&self) -> bool {
        self.steps.may_block()
    }

    fn on_event(&mut self, event: Event<'_>) {
        self.steps.on_event(event);
    }
}
