//! Schema Registry as a shard knows it: how records name their schemas, and how it comes by those without blocking.

mod frame;
mod source;
mod wait;

pub(crate) use frame::{Frame, KEY_HEADER, SchemaId, VALUE_HEADER, push_indexes};
pub(crate) use source::{Awaited, Cache, Found, Lookup, SchemaSource};
pub(crate) use wait::SchemaWaits;
