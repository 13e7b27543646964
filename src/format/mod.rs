//! What records' values are: decoding them, reading and changing their fields, and writing them as JSON Lines.

mod decoder;
pub(crate) mod jsonl;
mod message;
mod schema;
mod tree;

pub use decoder::Format;
pub(crate) use decoder::{BodyCompressor, Decoder};
pub use message::Message;
pub use schema::Schemas;
pub use tree::Field;
pub(crate) use tree::Tree;
