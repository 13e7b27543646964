//! The router: read, process, branch, and commit output and offsets in one transaction.

mod branch;
mod by_rules;
mod dry_run;
mod offset_guard;
mod plan;
mod processor;
pub(crate) mod provenance;
mod refusals;
mod router;
mod stage;

pub(crate) use branch::{PriorityRoutes, Repeats, Replay, errors_topic};
pub(crate) use dry_run::{DryRun, Fate};
pub(crate) use offset_guard::{LOST_OFFSETS_REMEDY, OffsetLookup, Stability};
pub(crate) use plan::{Probation, RouterIds, RouterPlan, RouterShard, Spot};
pub(crate) use processor::{Chain, Step};
pub use processor::{Failure, Processor, Verdict};
pub(crate) use router::Router;
pub(crate) use stage::check_output;
