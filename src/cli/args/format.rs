//! What the values in a topic are.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::text::read_text;
use crate::error::{Error, Result};
use crate::format::{Format, Schemas};

#[derive(Args)]
pub(in crate::cli) struct FormatArgs {
    /// What the values are
    #[arg(long, value_enum, default_value_t = FormatName::Oms)]
    format: FormatName,
    /// The Avro schema of a version byte other than 1. The highest version is the reader's. May be repeated
    #[arg(long = "schema", value_name = "VERSION=FILE", value_parser = parse_schema)]
    schemas: Vec<(u8, PathBuf)>,
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatName {
    /// An 8-byte header and an Avro body
    Oms,
    /// A JSON document
    Json,
    /// Any bytes
    Raw,
}

impl FormatArgs {
    pub fn format(&self) -> Format {
        match self.format {
            FormatName::Oms => Format::Oms,
            FormatName::Json => Format::Json,
            FormatName::Raw => Format::Raw,
        }
    }

    /// The format, if the generator can write it.
    pub fn generated(&self) -> Result<Format> {
        if self.format() == Format::Json || !self.schemas.is_empty() {
            return Err(Error::config("generated load is of version 1, or raw", "Give the values by --input"));
        }
        Ok(self.format())
    }

    pub fn schemas(&self) -> Result<Schemas> {
        if self.format() != Format::Oms && !self.schemas.is_empty() {
            return Err(Error::config("only the oms format has schemas", "Leave out --schema, or --format"));
        }
        let schemas = self.schemas.iter().try_fold(Schemas::new(), |schemas, (version, path)| {
            let placed =
                |error: Error| Error::config(format_args!("{}: {}", path.display(), error.cause()), error.remedy());
            schemas.register(*version, &read_text(path)?).map_err(placed)
        })?;
        let highest = schemas.highest();
        for (version, _) in
            self.schemas.iter().filter(|(version, _)| *version != highest && !schemas.is_resolved(*version))
        {
            tracing::warn!(
                "schema {highest} cannot read version {version}, whose bodies are seen as they were written"
            );
        }
        Ok(schemas)
    }
}

fn parse_schema(text: &str) -> Result<(u8, PathBuf), &'static str> {
    let parsed = text.split_once('=').and_then(|(version, path)| Some((version.trim().parse().ok()?, path.into())));
    parsed.ok_or("write a version from 0 to 255 and a file, such as 2=order.avsc")
}
