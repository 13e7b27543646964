//! What records' keys and values are: decoding them, reading and changing their fields, and writing them from and as JSON.

mod action;
pub(crate) mod avro;
mod body_writer;
mod compressor;
mod decimal;
mod decoder;
pub(crate) mod document;
mod edits;
mod given;
mod json;
pub(crate) mod jsonl;
mod layout;
mod look;
mod message;
mod number;
mod paths;
pub(crate) mod print;
pub(crate) mod protobuf;
mod record;
mod record_format;
pub(crate) mod registry;
pub(crate) mod schema;
mod schemas;
mod spellings;
#[cfg(test)]
mod tests;
mod value;

pub(crate) use action::{Action, Constant};
pub(crate) use body_writer::{BodyWriter, WriterSchema};
pub(crate) use compressor::BodyCompressor;
pub(crate) use decoder::{Decoder, Undecoded};
pub(crate) use edits::SavedEdits;
pub(crate) use given::{Dialect, push_zigzag};
pub(crate) use layout::Layout;
pub(crate) use look::Look;
pub use message::Message;
pub(crate) use number::Number;
pub(crate) use protobuf::needed_imports;
pub(crate) use record::{Encoder, Sink};
pub use record::{NewMessage, Record};
pub use record_format::Format;
pub(crate) use record_format::{PartFormat, RecordFormat};
pub(crate) use schema::{Definition, Language, Reference};
pub use schemas::Schemas;
pub use value::Field;
pub(crate) use value::{EVERY, Scalar, ShortText};
