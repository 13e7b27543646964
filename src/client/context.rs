//! What every state machine needs in a turn, apart from connections and metadata.

use std::rc::Rc;

use super::waits::Waits;
use crate::config::Config;
use crate::stats::ShardStats;
use crate::time::Clock;

pub(crate) struct Context {
    pub config: Rc<Config>,
    pub clock: Clock,
    pub random: fastrand::Rng,
    pub stats: ShardStats,
    pub waits: Waits,
}

impl AsMut<Clock> for Context {
    fn as_mut(&mut self) -> &mut Clock {
        &mut self.clock
    }
}
