//! A request to end a run, which a signal handler can make.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

#[derive(Clone, Default)]
pub(crate) struct Interrupt {
    /// Setting this makes the request.
    pub flag: Arc<AtomicBool>,
    noticed_at: Arc<OnceLock<Instant>>,
}

impl Interrupt {
    /// How long ago it was first noticed, if it has been made.
    pub fn age(&self) -> Option<Duration> {
        self.flag.load(Ordering::Relaxed).then(|| self.noticed_at.get_or_init(Instant::now).elapsed())
    }

    pub fn is_raised(&self) -> bool {
        self.age().is_some()
    }
}
