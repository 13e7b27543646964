//! The user's Avro schemas, by version byte. apache-avro reads, resolves and writes; `guard` goes first.

mod convert;
mod guard;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{Names, RecordField, ResolvedSchema};
use apache_avro::schema_compatibility::SchemaCompatibility;
use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use oms_protocol::message::SCHEMA_V1;

use super::tree::Tree;
use crate::error::{Error, Result};

/// Avro schemas for the version bytes other than 1, which is built in.
///
/// The highest version is the reader's schema. Bodies of the other versions, 1 included, are resolved to it by
/// Avro's rules: added fields get their defaults, and numbers are promoted. A version that it cannot read is
/// seen as it was written. A message that is passed on keeps its own version and bytes.
///
/// ```
/// let order = r#"{"type": "record", "name": "Order", "fields": [{"name": "total", "type": "double"}]}"#;
/// let schemas = oms_engine::Schemas::new().register(2, order)?;
/// # Ok::<(), oms_engine::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Schemas(Arc<BTreeMap<u8, Version>>);

#[derive(Clone)]
struct Version {
    schema: Arc<Parsed>,
    /// The reader's schema, if that is another one and can read this.
    reader: Option<Arc<Parsed>>,
}

struct Parsed {
    root: Schema,
    /// The types that it defines, which its parts may refer to.
    names: Names,
}

impl Schemas {
    /// Only version 1.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the schema of `version`, given in Avro's JSON form, as in an `.avsc` file.
    ///
    /// # Errors
    ///
    /// If `schema` is not that of an Avro record, or `version` has one already.
    pub fn register(mut self, version: u8, schema: &str) -> Result<Self> {
        if version == 1 || self.has(version) {
            let cause = format_args!("version {version} has a schema already");
            return Err(Error::config(cause, "Give each schema its own version; 1 is built in"));
        }
        let versions = Arc::make_mut(&mut self.0);
        for (version, text) in [(1, SCHEMA_V1), (version, schema)] {
            let schema = parse(text).map_err(|flaw| {
                Error::config(format_args!("the schema of version {version} is invalid: {flaw:.300}"), "Correct it")
            })?;
            versions.insert(version, Version { schema: Arc::new(schema), reader: None });
        }
        let mut highest_first = versions.values_mut().rev();
        let reader = highest_first.next().expect("two were just added").schema.clone();
        for Version { schema, reader: slot } in highest_first {
            let can_read = SchemaCompatibility::can_read(&schema.root, &reader.root);
            *slot = can_read.is_ok().then(|| reader.clone());
        }
        Ok(self)
    }

    pub(crate) fn has(&self, version: u8) -> bool {
        self.0.contains_key(&version)
    }

    /// Whether bodies of `version` are seen through another schema.
    pub(crate) fn is_resolved(&self, version: u8) -> bool {
        self.0.get(&version).is_some_and(|version| version.reader.is_some())
    }

    /// The version of the reader's schema.
    pub(crate) fn highest(&self) -> u8 {
        self.0.last_key_value().map_or(1, |(version, _)| *version)
    }

    /// The names that a path into a body may begin with.
    pub(crate) fn field_names(&self) -> impl Iterator<Item = &str> {
        let seen = self.0.values().map(|version| version.reader.as_ref().unwrap_or(&version.schema));
        let names = seen.flat_map(|schema| fields(schema)).map(|field| &*field.name);
        names.chain(["id", "timestamp", "priority", "content", "metadata"])
    }

    fn version(&self, version: u8) -> Result<&Version, String> {
        self.0.get(&version).ok_or_else(|| format!("schema version {version} is unknown"))
    }

    /// A datum, as the reader's schema sees it.
    pub(crate) fn read(&self, version: u8, datum: &[u8]) -> Result<Tree, String> {
        let Version { schema, reader } = self.version(version)?;
        let mut value = decode(schema, datum, reader.is_some())?;
        if let Some(reader) = reader {
            value = value.resolve_with_names(&reader.root, &reader.names).map_err(words)?;
        }
        let seen = reader.as_ref().unwrap_or(schema);
        Ok(convert::to_tree(value, &seen.root, &seen.names))
    }

    /// The datum of `body`. Fields that it leaves out get their defaults.
    pub(crate) fn write(&self, version: u8, body: &Tree) -> Result<Vec<u8>, String> {
        let schema = &self.version(version)?.schema;
        encode(schema, &convert::from_tree(body, &schema.root, &schema.names)?)
    }

    /// `datum` with `field` replaced by `new`. With a `key`, the field is a map, and only that entry is.
    pub(crate) fn rewrite(
        &self,
        version: u8,
        datum: &[u8],
        field: &str,
        key: Option<&str>,
        mut new: Tree,
    ) -> Result<Vec<u8>, String> {
        let schema = &self.version(version)?.schema;
        let index = fields(schema).iter().position(|found| found.name == field);
        let (Some(index), Value::Record(mut values)) = (index, decode(schema, datum, false)?) else {
            return Err(format!("schema version {version} has no such field"));
        };
        let value = &mut values[index].1;
        let field_schema = &fields(schema)[index].schema;
        if let Some(key) = key {
            let old = convert::to_tree(value.clone(), field_schema, &schema.names);
            let others = if let Tree::Map(entries) = old { entries } else { Vec::new() };
            new = Tree::Map(others.into_iter().chain([(key.to_owned(), new)]).collect());
        }
        *value = convert::from_tree(&new, field_schema, &schema.names)?;
        encode(schema, &Value::Record(values))
    }
}

impl fmt::Debug for Schemas {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Schemas").field(&self.0.keys()).finish()
    }
}

fn parse(text: &str) -> Result<Parsed, String> {
    // Parsed here, since apache-avro's own complaint leaves out the line and the column.
    let json: serde_json::Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(words)?;
    match Schema::parse_str(&json.to_string()).map_err(words)? {
        root @ Schema::Record(_) => {
            let resolved = ResolvedSchema::new(&root).map_err(words)?;
            let names = resolved.get_names().iter().map(|(name, named)| (name.clone(), (*named).clone())).collect();
            Ok(Parsed { root, names })
        }
        _ => Err("it is not a record".into()),
    }
}

fn fields(schema: &Parsed) -> &[RecordField] {
    if let Schema::Record(record) = &schema.root { &record.fields } else { &[] }
}

fn decode(schema: &Parsed, mut datum: &[u8], is_resolved: bool) -> Result<Value, String> {
    guard::check(datum, &schema.root, &schema.names, is_resolved).map_err(words)?;
    let reader = GenericDatumReader::builder(&schema.root).build();
    reader.and_then(|reader| reader.read_value(&mut datum)).map_err(words)
}

fn encode(schema: &Parsed, value: &Value) -> Result<Vec<u8>, String> {
    let writer = GenericDatumWriter::builder(&schema.root).build();
    let mut datum = Vec::new();
    writer.and_then(|writer| writer.write_value_ref(&mut datum, value)).map_err(words)?;
    Ok(datum)
}

/// apache-avro's errors may quote a whole value.
fn words(flaw: impl fmt::Display) -> String {
    format!("{:.300}", flaw.to_string())
}

#[cfg(test)]
mod tests;
