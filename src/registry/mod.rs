//! Confluent's Schema Registry over HTTP. Everything here blocks, and so runs on no shard.

mod client;
mod lookups;
mod resolver;
mod serializer;

use std::sync::Arc;

use crate::config::Config;
use crate::error::Result;
use crate::format::{Format, RecordFormat};
use client::Client;
use lookups::{Background, Blocking};
use resolver::Resolver;
pub use serializer::{Serializer, SerializerBuilder};

/// Who decodes the records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Caller {
    Shard,
    /// A thread that can wait for a schema, for up to `default.api.timeout.ms`.
    Patient,
}

/// `format`, checked and ready for decoding. This contacts no one.
pub(crate) fn attach(format: &RecordFormat, config: &Config, caller: Caller) -> Result<RecordFormat> {
    format.check()?;
    let mut format = format.clone();
    for part in [&mut format.key, &mut format.value].into_iter().filter(|part| part.format == Format::Registry) {
        let resolver = Resolver::new(Client::new(config)?, part.schemas.clone());
        part.registry = Some(match caller {
            Caller::Shard => Arc::new(Background::new(resolver)),
            Caller::Patient => Arc::new(Blocking(resolver)),
        });
    }
    Ok(format)
}
