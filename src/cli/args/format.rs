//! What the keys and the values in a topic are.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::{Args, ValueEnum, ValueHint};

use super::schema_files::{SchemaFile, SchemaFiles};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::format::jsonl::Naming;
use crate::format::{Format, Look, PartFormat, RecordFormat};
use crate::rules::{Condition, Scope};

#[derive(Args)]
#[command(next_help_heading = "Format")]
pub(in crate::cli) struct FormatArgs {
    /// What the values are [default: oms]
    #[arg(long, value_enum)]
    format: Option<FormatName>,
    /// The values' schema: an .avsc or a .proto file, after any that it refers to. In the oms format, VERSION=FILE for
    /// each version byte other than 1, of which the highest is the reader's
    #[arg(long = "schema", value_name = "[VERSION=]FILE")]
    schemas: Vec<SchemaFile>,
    /// Which message of a Protobuf schema the values are [default: the first]
    #[arg(long, value_name = "NAME")]
    pub proto_message: Option<String>,
    /// An Avro schema through which values are seen, whichever they were written in
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    reader_schema: Option<PathBuf>,
    /// What the keys are [default: raw]
    #[arg(long, value_enum)]
    key_format: Option<KeyFormatName>,
    /// Like --schema, for the keys
    #[arg(long = "key-schema", value_name = "FILE")]
    key_schemas: Vec<SchemaFile>,
    /// Like --proto-message, for the keys
    #[arg(long, value_name = "NAME")]
    pub key_proto_message: Option<String>,
    /// Where the Schema Registry is [default: the setting schema.registry.url]
    #[arg(long, value_name = "URL")]
    schema_registry: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum FormatName {
    /// An 8-byte header and an Avro body
    Oms,
    /// A JSON document
    Json,
    /// Any bytes
    Raw,
    /// Avro, Protobuf or JSON with the id of a schema in a Schema Registry
    Registry,
    /// A bare Avro datum in the schema of --schema
    Avro,
    /// A bare Protobuf message in the schema of --schema
    Protobuf,
    /// For consume: registry, JSON, text or oms, whichever each looks like
    Auto,
}

#[derive(Clone, Copy, ValueEnum)]
enum KeyFormatName {
    Raw,
    Json,
    Registry,
    Avro,
    Protobuf,
}

impl FormatArgs {
    /// `config`, with the registry that the arguments name.
    pub fn complete(&self, config: Config) -> Result<Config> {
        self.schema_registry.iter().try_fold(config, |config, url| config.set("schema.registry.url", url))
    }

    /// For a command that decides by what it reads, and so must be told what that is.
    pub fn for_reading(&self) -> Result<RecordFormat> {
        self.refuse_to_guess()?;
        self.refuse_unread_schemas()?;
        self.load()
    }

    pub fn for_writing(&self) -> Result<RecordFormat> {
        self.refuse_to_guess()?;
        if self.reader_schema.is_some() {
            return Err(Error::config("a reader's schema has no part in writing", "Give the writer's by --schema"));
        }
        self.load()
    }

    /// Where formats are guessed, those that may turn out to be a registry's are given as that.
    pub fn for_printing(&self, config: &Config) -> Result<(RecordFormat, Naming)> {
        self.refuse_unread_schemas()?;
        let mut format = self.load()?;
        let has_registry = !config.registry_urls.0.is_empty();
        let is_hinted = AtomicBool::new(false);
        let hint = Arc::new(move |look| {
            if !is_hinted.load(Ordering::Relaxed) && !is_hinted.swap(true, Ordering::Relaxed) {
                tracing::warn!(
                    "the values look like {look}, and are printed as they are. Give {}",
                    flags_for(look, has_registry)
                );
            }
        });
        let naming = match self.format {
            None => Naming::Assumed(hint),
            Some(FormatName::Auto) => Naming::Guessed { guesses_keys: self.key_format.is_none(), hint },
            Some(_) => Naming::Named,
        };
        if let (Naming::Guessed { guesses_keys, .. }, true) = (&naming, has_registry) {
            format.value.format = Format::Registry;
            format.key.format = if *guesses_keys { Format::Registry } else { format.key.format };
        }
        Ok((format, naming))
    }

    /// `--where`, for records in `format`.
    pub fn condition(&self, text: &str, format: &RecordFormat) -> Result<Condition> {
        let parse = |format: &RecordFormat| Condition::parse("--where", text, &Scope { inputs: &[], format });
        match self.format {
            // Each record has the fields of whatever it turns out to be.
            Some(FormatName::Auto) => {
                let raw_keys = RecordFormat { key: self.load()?.key, ..format.clone() };
                let as_format = |value: Format| RecordFormat { value: value.into(), ..raw_keys.clone() };
                parse(&as_format(Format::Json)).or_else(|error| parse(&as_format(Format::Oms)).map_err(|_| error))
            }
            _ => parse(format),
        }
    }

    /// Whether anything is said about what the values are.
    pub fn describes_values(&self) -> bool {
        self.format.is_some() || !self.schemas.is_empty()
    }

    /// Whether values are in a schema that they can be drawn from.
    pub fn has_value_schema(&self) -> bool {
        matches!(self.value_format(), Format::Avro | Format::Protobuf | Format::Registry)
    }

    /// The format, if the generator can write it without a template. It then takes JSON from a payload file.
    pub fn generated(&self, has_payloads: bool) -> Result<Format> {
        let is_plain = self.schemas.is_empty() && self.key_format.is_none();
        match self.format {
            None | Some(FormatName::Oms) if is_plain => Ok(Format::Oms),
            Some(FormatName::Raw) if is_plain => Ok(Format::Raw),
            Some(FormatName::Json) if is_plain && has_payloads => Ok(Format::Json),
            Some(FormatName::Json) if is_plain => Err(Error::config(
                "generated load is of version 1, or raw",
                "Give the documents by --template, --payload-file or --input",
            )),
            _ => {
                Err(Error::config("generated load is of version 1, or raw", "Give the values by --template or --input"))
            }
        }
    }

    fn refuse_to_guess(&self) -> Result<()> {
        if self.format == Some(FormatName::Auto) {
            return Err(Error::config("only consume guesses the format", "Name it; consume --format auto shows which"));
        }
        Ok(())
    }

    fn refuse_unread_schemas(&self) -> Result<()> {
        let of_values = self.format == Some(FormatName::Registry) && !self.schemas.is_empty();
        if of_values || matches!(self.key_format, Some(KeyFormatName::Registry)) && !self.key_schemas.is_empty() {
            let remedy = "Leave the file out. To see Avro values through a schema of yours, give it by --reader-schema";
            return Err(Error::config("in the registry format, each record names its own schema", remedy));
        }
        Ok(())
    }

    pub fn value_format(&self) -> Format {
        match self.format {
            None | Some(FormatName::Oms | FormatName::Auto) => Format::Oms,
            Some(FormatName::Json) => Format::Json,
            Some(FormatName::Raw) => Format::Raw,
            Some(FormatName::Registry) => Format::Registry,
            Some(FormatName::Avro) => Format::Avro,
            Some(FormatName::Protobuf) => Format::Protobuf,
        }
    }

    fn load(&self) -> Result<RecordFormat> {
        let value_format = self.value_format();
        let key_format = match self.key_format {
            None | Some(KeyFormatName::Raw) => Format::Raw,
            Some(KeyFormatName::Json) => Format::Json,
            Some(KeyFormatName::Registry) => Format::Registry,
            Some(KeyFormatName::Avro) => Format::Avro,
            Some(KeyFormatName::Protobuf) => Format::Protobuf,
        };
        let is_guessed = self.format == Some(FormatName::Auto);
        if self.schema_registry.is_some() && !is_guessed && ![value_format, key_format].contains(&Format::Registry) {
            return Err(Error::config("this format has no use for --schema-registry", "Give --format registry"));
        }
        let values = SchemaFiles { flag: "--", files: &self.schemas, message: self.proto_message.as_deref() };
        let keys = SchemaFiles { flag: "--key-", files: &self.key_schemas, message: self.key_proto_message.as_deref() };
        let mut schemas = values.load(value_format)?;
        if let Some(path) = &self.reader_schema {
            if !is_guessed && !matches!(value_format, Format::Avro | Format::Registry) {
                return Err(Error::config("only the avro and registry formats take a reader's schema", "Leave it out"));
            }
            schemas = SchemaFiles::add_reader(schemas, path)?;
        }
        Ok(RecordFormat {
            key: PartFormat { schemas: keys.load(key_format)?, ..key_format.into() },
            value: PartFormat { schemas, ..value_format.into() },
        })
    }
}

fn flags_for(look: Look, has_registry: bool) -> &'static str {
    match look {
        Look::Registry if has_registry => "--format registry",
        Look::Registry => "--format registry and --schema-registry URL",
        Look::Json => "--format json, or --format auto",
        Look::Text => "--format raw, or --format auto",
    }
}
