//! Schemas in files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::text::read_text;
use crate::error::{Error, Result};
use crate::format::{Format, Schemas, needed_imports};

const IMPORTS_MAX: usize = 1_000;

#[derive(Clone)]
pub(super) struct SchemaFile {
    version: Option<u8>,
    path: PathBuf,
}

impl From<&str> for SchemaFile {
    fn from(text: &str) -> Self {
        match text.split_once('=').and_then(|(version, path)| Some((version.trim().parse().ok()?, path))) {
            Some((version, path)) => Self { version: Some(version), path: path.into() },
            None => Self { version: None, path: text.into() },
        }
    }
}

/// Those of the keys, or of the values.
pub(super) struct SchemaFiles<'a> {
    /// How their flags begin.
    pub flag: &'static str,
    pub files: &'a [SchemaFile],
    pub message: Option<&'a str>,
}

impl SchemaFiles<'_> {
    pub fn load(&self, format: Format) -> Result<Schemas> {
        let flag = self.flag;
        if self.message.is_some() && !matches!(format, Format::Protobuf | Format::Registry) {
            return Err(Error::config("only Protobuf has messages", format_args!("Give {flag}format protobuf")));
        }
        match (format, self.files.split_last()) {
            (Format::Oms, _) => self.load_versions(),
            (Format::Avro | Format::Protobuf, None) => {
                let remedy =
                    format_args!("Give {flag}schema FILE. For records with a schema id, give {flag}format registry");
                Err(Error::config("this format needs its schema", remedy))
            }
            (_, None) => Ok(Schemas::new()),
            (Format::Json | Format::Raw, _) => Err(Error::config(
                "this format has no schemas",
                format_args!("Leave out {flag}schema, or {flag}format"),
            )),
            _ if self.files.iter().any(|file| file.version.is_some()) => {
                Err(Error::config("only the oms format has versions", format_args!("Write {flag}schema FILE")))
            }
            (_, Some((last, others))) => self.load_only(format, &last.path, others),
        }
    }

    pub fn add_reader(schemas: Schemas, path: &Path) -> Result<Schemas> {
        schemas.reader(&read_text(path)?).map_err(placed(path))
    }

    fn load_versions(&self) -> Result<Schemas> {
        let mut schemas = Schemas::new();
        for SchemaFile { version, path } in self.files {
            let remedy =
                "Write a version from 0 to 255 and a file, such as 2=order.avsc, or give --format avro or protobuf";
            let version =
                version.ok_or_else(|| Error::config("in the oms format, a schema is that of a version", remedy))?;
            schemas = schemas.register(version, &read_text(path)?).map_err(placed(path))?;
        }
        let highest = schemas.highest();
        let versions = self.files.iter().filter_map(|file| file.version);
        for version in versions.filter(|version| *version != highest && !schemas.is_resolved(*version)) {
            tracing::warn!(
                "schema {highest} cannot read version {version}, whose bodies are seen as they were written"
            );
        }
        Ok(schemas)
    }

    fn load_only(&self, format: Format, path: &Path, references: &[SchemaFile]) -> Result<Schemas> {
        let mut schemas = Schemas::new();
        for SchemaFile { path, .. } in references {
            schemas = schemas.reference(&path.to_string_lossy(), &read_text(path)?);
        }
        let text = read_text(path)?;
        let loaded = match (format, path.extension().and_then(|extension| extension.to_str())) {
            (Format::Protobuf, _) | (Format::Registry, Some("proto")) => {
                with_imports(schemas, path, &text)?.protobuf(&text, self.message)
            }
            (Format::Avro, _) | (_, Some("avsc")) => schemas.avro(&text),
            (_, Some("json")) => schemas.json_schema(&text),
            _ => Err(Error::config(
                "its name does not say what it is",
                "End it in .avsc, .proto, or .json for JSON Schema",
            )),
        };
        loaded.map_err(placed(path))
    }
}

/// An import's name is a path from some folder above the importing file. The nearest that has it counts.
fn with_imports(mut schemas: Schemas, path: &Path, text: &str) -> Result<Schemas> {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let mut needed = needed_imports(text);
    let mut seen = BTreeSet::new();
    while let Some(name) = needed.pop().filter(|_| seen.len() < IMPORTS_MAX) {
        let found = path.ancestors().skip(1).map(|folder| folder.join(&name)).find(|file| file.is_file());
        if let Some(file) = found.filter(|_| seen.insert(name.clone())) {
            let text = read_text(&file)?;
            needed.extend(needed_imports(&text));
            schemas = schemas.reference(&name, &text);
        }
    }
    Ok(schemas)
}

fn placed(path: &Path) -> impl Fn(Error) -> Error {
    move |error| Error::config(format_args!("{}: {}", path.display(), error.cause()), error.remedy())
}
