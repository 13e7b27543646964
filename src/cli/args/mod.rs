//! The options that several commands share.

mod cluster;
mod encoding;
mod engine;
mod format;
mod load;
mod range;
mod rules;
mod schema_files;
mod seek;
mod sources;
mod text;
mod topics;
mod values;
mod workers;
mod workload;

pub(super) use cluster::ClusterArgs;
pub(super) use encoding::{EncodingArgs, SubjectArgs};
pub(super) use engine::EngineArgs;
pub(super) use format::FormatArgs;
pub(super) use load::{LoadArgs, parse_rate};
pub(super) use range::{RangeArgs, parse_time};
pub(super) use rules::RuleArgs;
pub(super) use seek::SeekArgs;
pub(super) use sources::Sources;
pub(super) use topics::{CreateArgs, NewTopicArgs};
pub(super) use values::{parse_duration, parse_id, parse_topic};
pub(super) use workers::{VenueArgs, WorkersArgs};
pub(super) use workload::{SendingArgs, ShapeArgs};
