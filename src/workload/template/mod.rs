//! Records made from a template, or drawn from a schema. docs/templates.md has the language.
//!
//! A template's text is parsed to nodes, and those are compiled once to a program for the key, the value and each
//! header. A program writes JSON, Avro or Protobuf directly, and allocates nothing.
//!
//! Each generated field has a random stream of its own, which depends only on the record's seed and on the field's
//! place. So a key that repeats a field draws it again, in whichever encoding, and comes to the same value.

mod avro;
mod compiled;
mod document;
mod draw;
mod mistake;
mod node;
mod output;
mod parse;
mod placeholder;
mod program;
mod protobuf;
mod renderer;
mod sampler;
#[cfg(test)]
mod tests;
mod text;

pub(crate) use compiled::{Encodings, PartEncoding, Template};
pub(crate) use renderer::Renderer;
