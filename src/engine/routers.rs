//! A team of routers.

use std::sync::Arc;

use super::Team;
use crate::config::Config;
use crate::driver;
use crate::pipeline::{Processor, Router, RouterIds, RouterPlan, RouterSeat, Watch};

/// `config` is each shard's, and `ids` are by shard. `processor` is called on the shard's thread, again for every successor.
pub(crate) fn routers(
    config: Config,
    plan: RouterPlan,
    ids: Vec<RouterIds>,
    processor: impl Fn() -> Box<dyn Processor> + Send + Sync + 'static,
) -> Arc<Team> {
    let seat = |ids| RouterSeat { ids, watch: Watch::default(), stopwatch: driver::coarse_elapsed };
    let seats = Vec::from_iter(ids.into_iter().map(seat));
    let config = config.for_routing();
    Team::new(config, move |client, seat| Ok(Box::new(Router::new(client, &plan, &seats[seat.slot], processor())?)))
}
