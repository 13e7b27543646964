//! The router: read, process, branch, and commit output and offsets in one transaction.

mod branch;
mod by_rules;
mod offset_guard;
mod plan;
mod processor;
pub(crate) mod provenance;
mod refusals;
mod router;
mod stage;
mod watch;

pub(crate) use branch::{PriorityRoutes, Repeats, Replay, errors_topic};
pub(crate) use offset_guard::{LOST_OFFSETS_REMEDY, OffsetLookup, Stability};
pub(crate) use plan::{RouterIds, RouterPlan, RouterShard};
pub(crate) use processor::{Chain, FormatCheck, Step};
pub use processor::{Failure, Processor, Verdict};
pub(crate) use router::Router;
pub(crate) use stage::check_output;
pub(crate) use watch::Watch;
