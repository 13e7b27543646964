//! A job set of routers.

use std::sync::Arc;

use super::JobSet;
use crate::config::Config;
use crate::driver;
use crate::pipeline::{Processor, Router, RouterIds, RouterPlan, RouterShard, Watch};

/// `config` is each shard's, and `ids` are by shard. `processor` is called on the shard's thread, again for every successor.
pub(crate) fn routers(
    config: Config,
    plan: RouterPlan,
    ids: Vec<RouterIds>,
    processor: impl Fn() -> Box<dyn Processor> + Send + Sync + 'static,
) -> Arc<JobSet> {
    let shard = |ids| RouterShard { ids, watch: Watch::default(), stopwatch: driver::coarse_elapsed };
    let shards = Vec::from_iter(ids.into_iter().map(shard));
    let config = config.for_routing();
    JobSet::new(config, move |client, shard| {
        Ok(Box::new(Router::new(client, &plan, &shards[shard.slot], processor())?))
    })
}
