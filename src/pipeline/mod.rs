//! The router: read, process, branch, and commit output, state and offsets in one transaction.

mod attempt;
mod branch;
mod by_rules;
mod call;
mod context;
mod dry_run;
mod effects;
mod line;
mod offset_guard;
mod outlet;
mod plan;
mod processor;
pub(crate) mod provenance;
mod refusals;
mod replay;
mod router;
mod stage;
pub(crate) mod state;
mod window;

pub(crate) use branch::{PriorityRoutes, errors_topic};
pub(crate) use by_rules::ByRules;
pub(crate) use call::{CallLimits, Calls, PollCall, Scheduler, Work};
pub(crate) use context::WithoutContext;
pub use context::{Context, Step};
pub(crate) use dry_run::{DryRun, Fate};
pub(crate) use line::Steps;
pub(crate) use offset_guard::{LOST_OFFSETS_REMEDY, OffsetLookup, Stability};
pub(crate) use outlet::check_output;
pub(crate) use plan::{Input, Probation, RouterIds, RouterPlan, RouterShard, Spot};
pub(crate) use processor::{Chain, Closure};
pub use processor::{Event, Failure, Processor, Verdict};
pub(crate) use replay::{LetterSet, Replay, is_note_of, sent_offset};
pub(crate) use router::Router;
pub(crate) use state::partition_mismatch;
pub(crate) use window::Stations;
