//! Protobuf: protox compiles a schema once, and its messages are read in place by tables made from that.

mod compile;
mod edit;
mod imports;
mod read;
#[cfg(test)]
mod tests;
mod types;
mod wire;
mod write;

pub(crate) use compile::needed_imports;
pub(crate) use read::Protobuf;
pub(crate) use types::{FieldType, Kind, Label, MessageId, Schema};
pub(crate) use wire::{END_GROUP, NotProtobuf, SIZED};
pub(crate) use write::push_tag;
