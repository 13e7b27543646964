//! What the keys and the values of a topic are.

use std::sync::Arc;

use super::registry::SchemaSource;
use super::schema::Language;
use super::schemas::Schemas;
use crate::error::{Error, Result};

/// What a topic's values, or its keys, are. In every format but `Oms`, one may also be null.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// An 8-byte header and an Avro datum.
    #[default]
    Oms,
    /// A JSON document, or a tombstone.
    Json,
    /// Any bytes, or a tombstone.
    Raw,
    /// A bare datum in the schema of [`Schemas::avro`].
    Avro,
    /// A bare message in the schema of [`Schemas::protobuf`].
    Protobuf,
    /// Avro, Protobuf or JSON in the framing of Confluent's Schema Registry, which `schema.registry.url` names.
    Registry,
}

#[derive(Debug, Clone)]
pub(crate) struct RecordFormat {
    pub key: PartFormat,
    pub value: PartFormat,
}

/// Of the key or of the value.
#[derive(Debug, Clone, Default)]
pub(crate) struct PartFormat {
    pub format: Format,
    pub schemas: Schemas,
    /// Set, where it is needed, before the first record is decoded.
    pub registry: Option<Arc<dyn SchemaSource>>,
}

impl From<Format> for PartFormat {
    fn from(format: Format) -> Self {
        Self { format, ..Self::default() }
    }
}

/// Values of this format, and keys of any bytes.
impl From<Format> for RecordFormat {
    fn from(format: Format) -> Self {
        Self { key: Format::Raw.into(), value: format.into() }
    }
}

impl Default for RecordFormat {
    fn default() -> Self {
        Format::default().into()
    }
}

impl RecordFormat {
    /// Fails if a format lacks its schema.
    pub fn check(&self) -> Result<()> {
        if self.key.format == Format::Oms {
            return Err(Error::config("keys cannot be in the oms format", "Choose another format for them"));
        }
        for (part, PartFormat { format, schemas, .. }) in [("keys", &self.key), ("values", &self.value)] {
            let (language, name) = match format {
                Format::Avro => (Language::Avro, "avro"),
                Format::Protobuf => (Language::Protobuf, "protobuf"),
                Format::Oms | Format::Json | Format::Raw | Format::Registry => continue,
            };
            if schemas.only().is_none_or(|only| only.definition.language != language) {
                let remedy = format_args!("Give it with Schemas::{name}");
                return Err(Error::config(format_args!("{part} in the {name} format need their schema"), remedy));
            }
        }
        Ok(())
    }
}
