//! A schema in any of the three languages that registries hold: as text, and ready for reading.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{avro, protobuf};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Language {
    Avro,
    Protobuf,
    Json,
}

impl Language {
    /// As a registry's `schemaType` has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Avro => "AVRO",
            Self::Protobuf => "PROTOBUF",
            Self::Json => "JSON",
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub language: Language,
    pub text: String,
    /// All that it needs, directly or not. Each comes after those that it needs itself.
    pub references: Vec<Reference>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Reference {
    /// What the referring schema calls it.
    pub name: String,
    pub text: String,
}

#[derive(Debug)]
pub(crate) enum Schema {
    Avro(avro::Compiled),
    Protobuf(protobuf::Schema),
    /// A document needs no schema to be read.
    Json,
}

impl Definition {
    pub fn compile(&self, reader: Option<&avro::Schema>) -> Result<Schema, String> {
        Ok(match self.language {
            Language::Avro => Schema::Avro(avro::Compiled::new(Arc::new(self.parse_avro()?), reader)),
            Language::Protobuf => {
                let references = self.references.iter().map(|reference| (&*reference.name, &*reference.text));
                Schema::Protobuf(protobuf::Schema::parse(&self.text, references)?)
            }
            Language::Json => Schema::Json,
        })
    }

    pub fn parse_avro(&self) -> Result<avro::Schema, String> {
        avro::Schema::parse(&self.text, self.references.iter().map(|reference| &*reference.text))
    }

    /// The length of all its text.
    pub fn bytes(&self) -> usize {
        self.text.len() + self.references.iter().map(|reference| reference.text.len()).sum::<usize>()
    }
}
