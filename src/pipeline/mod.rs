//! The router: read, process, branch, and commit output and offsets in one transaction.

mod branch;
mod format;
mod message;
mod offset_guard;
mod plan;
mod processor;
pub(crate) mod provenance;
mod refusals;
mod router;
mod rules;
mod schema;
mod stage;
mod tree;
mod watch;

pub(crate) use branch::{PriorityRoutes, Repeats, Replay, errors_topic};
pub use format::Format;
pub(crate) use format::{BodyCompressor, Decoder};
pub use message::Message;
pub(crate) use offset_guard::{LOST_OFFSETS_REMEDY, OffsetLookup, Stability};
pub(crate) use plan::{RouterIds, RouterPlan, RouterShard};
pub(crate) use processor::{Chain, FormatCheck, Step};
pub use processor::{Failure, Processor, Verdict};
pub(crate) use router::Router;
pub(crate) use rules::{Rules, Scope};
pub use schema::Schemas;
pub use tree::Field;
pub(crate) use tree::Tree;
pub(crate) use watch::Watch;
