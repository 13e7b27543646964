//! The schemas that a user gives, as against those in a registry.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use oms_protocol::message::SCHEMA_V1;

use super::protobuf::MessageId;
use super::schema::{Definition, Language, Reference, Schema};
use super::{avro, json};
use crate::error::{Error, Result};

/// The schemas that a [`Format`](super::Format) needs.
///
/// | Format | Takes |
/// | --- | --- |
/// | `Oms` | [`register`](Self::register), for each version byte other than 1, which is built in |
/// | `Avro` | [`avro`](Self::avro), and perhaps a [`reader`](Self::reader) |
/// | `Protobuf` | [`protobuf`](Self::protobuf) |
/// | `Registry` | Nothing, or a [`reader`](Self::reader) |
///
/// Of registered versions, the highest is the reader's schema. Bodies of the other versions, 1 included, are resolved to
/// it by Avro's rules: added fields get their defaults, and numbers are promoted. A version that it cannot read is
/// seen as it was written. A message that is passed on keeps its own version and bytes.
///
/// ```
/// let order = r#"{"type": "record", "name": "Order", "fields": [{"name": "total", "type": "double"}]}"#;
/// let versions = oms_engine::Schemas::new().register(2, order)?;
/// let bare_datums = oms_engine::Schemas::new().avro(order)?;
/// # Ok::<(), oms_engine::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Schemas(Arc<Given>);

#[derive(Clone, Default)]
struct Given {
    versions: BTreeMap<u8, Arc<avro::Compiled>>,
    references: Vec<Reference>,
    only: Option<OnlySchema>,
    reader: Option<Arc<avro::Schema>>,
}

/// The one schema of all values.
#[derive(Clone)]
pub(crate) struct OnlySchema {
    pub definition: Definition,
    pub schema: Arc<Schema>,
    /// Of Protobuf: the message's name as it was given, and its place.
    pub message_name: Option<String>,
    pub message: MessageId,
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
        let parsed = self.define(Language::Avro, schema).parse_avro();
        let parsed =
            parsed.and_then(|parsed| if parsed.is_record() { Ok(parsed) } else { Err("it is not a record".into()) });
        let parsed = parsed.map_err(|flaw| invalid(format_args!("the schema of version {version}"), &flaw))?;
        let mut writers: BTreeMap<_, _> =
            self.0.versions.iter().map(|(at, known)| (*at, known.writer.clone())).collect();
        writers.insert(version, Arc::new(parsed));
        writers.entry(1).or_insert_with(|| Arc::new(avro::Schema::parse(SCHEMA_V1, []).expect("it is valid")));
        let (highest, reader) = writers.last_key_value().expect("two were just added");
        let compiled = writers.iter().map(|(version, writer)| {
            (*version, Arc::new(avro::Compiled::new(writer.clone(), (version != highest).then_some(reader))))
        });
        Arc::make_mut(&mut self.0).versions = compiled.collect();
        Ok(self)
    }

    /// Adds a schema that those given after it may refer to: Avro's types by their own names, and a file of Protobuf or
    /// JSON Schema by `name`.
    pub fn reference(mut self, name: &str, schema: &str) -> Self {
        Arc::make_mut(&mut self.0).references.push(Reference { name: name.to_owned(), text: schema.to_owned() });
        self
    }

    /// The Avro schema that all values are written in.
    ///
    /// # Errors
    ///
    /// If it is invalid.
    pub fn avro(self, schema: &str) -> Result<Self> {
        let definition = self.define(Language::Avro, schema);
        self.with_only(definition, None)
    }

    /// The text of a `.proto` file, and which of its messages all values are. The default is the first.
    ///
    /// # Errors
    ///
    /// If it is invalid, imports a file that is neither Google's nor a [`reference`](Self::reference), or lacks `message`.
    pub fn protobuf(self, schema: &str, message: Option<&str>) -> Result<Self> {
        let definition = self.define(Language::Protobuf, schema);
        self.with_only(definition, message)
    }

    /// The JSON Schema for a [`Serializer`](crate::Serializer) to write in.
    ///
    /// # Errors
    ///
    /// If it is not JSON.
    pub fn json_schema(self, schema: &str) -> Result<Self> {
        let schema = schema.trim_start_matches('\u{feff}');
        json::check(schema.as_bytes()).map_err(|flaw| invalid("the schema", &flaw.to_string()))?;
        let definition = self.define(Language::Json, schema);
        self.with_only(definition, None)
    }

    /// The Avro schema through which values are seen, whichever they were written in. Those of a schema that it cannot
    /// read are seen as they were written.
    ///
    /// # Errors
    ///
    /// If it is invalid.
    pub fn reader(mut self, schema: &str) -> Result<Self> {
        let parsed = self.define(Language::Avro, schema).parse_avro().map_err(|flaw| invalid("the schema", &flaw))?;
        let given = Arc::make_mut(&mut self.0);
        given.reader = Some(Arc::new(parsed));
        match given.only.take() {
            Some(only) => self.with_only(only.definition, only.message_name.as_deref()),
            None => Ok(self),
        }
    }

    fn define(&self, language: Language, text: &str) -> Definition {
        Definition { language, text: text.to_owned(), references: self.0.references.clone() }
    }

    fn with_only(mut self, definition: Definition, message_name: Option<&str>) -> Result<Self> {
        let schema = definition.compile(self.reader_schema()).map_err(|flaw| invalid("the schema", &flaw))?;
        let message = match &schema {
            Schema::Protobuf(schema) => {
                schema.message_named(message_name).map_err(|flaw| invalid("the schema", &flaw))?.0
            }
            _ => 0,
        };
        let message_name = message_name.map(str::to_owned);
        Arc::make_mut(&mut self.0).only =
            Some(OnlySchema { definition, schema: Arc::new(schema), message_name, message });
        Ok(self)
    }

    pub(crate) fn has(&self, version: u8) -> bool {
        self.0.versions.contains_key(&version)
    }

    #[inline]
    pub(crate) fn version(&self, version: u8) -> Option<&avro::Compiled> {
        self.0.versions.get(&version).map(|compiled| &**compiled)
    }

    /// Whether bodies of `version` are seen through another schema.
    pub(crate) fn is_resolved(&self, version: u8) -> bool {
        self.version(version).is_some_and(avro::Compiled::is_resolved)
    }

    /// The version of the reader's schema.
    pub(crate) fn highest(&self) -> u8 {
        self.0.versions.last_key_value().map_or(1, |(version, _)| *version)
    }

    #[inline]
    pub(crate) fn only(&self) -> Option<&OnlySchema> {
        self.0.only.as_ref()
    }

    pub(crate) fn reader_schema(&self) -> Option<&avro::Schema> {
        self.0.reader.as_deref()
    }

    /// The names that a path into a body of any version may begin with.
    pub(crate) fn field_names_of_versions(&self) -> Vec<&str> {
        let seen = self.0.versions.values().filter(|version| !version.is_resolved());
        let names = seen.flat_map(|version| version.writer.field_names());
        names.chain(["id", "timestamp", "priority", "content", "metadata"]).collect()
    }

    /// The same of the only schema. Empty if it is no record.
    pub(crate) fn field_names_of_only(&self) -> Vec<&str> {
        match self.only().map(|only| (&*only.schema, only.message)) {
            Some((Schema::Avro(compiled), _)) => self
                .reader_schema()
                .filter(|_| compiled.is_resolved())
                .unwrap_or(&compiled.writer)
                .field_names()
                .collect(),
            Some((Schema::Protobuf(schema), message)) => schema.field_names(message).collect(),
            _ => Vec::new(),
        }
    }
}

fn invalid(what: impl fmt::Display, flaw: &str) -> Error {
    Error::config(format_args!("{what} is invalid: {flaw:.300}"), "Correct it")
}

impl fmt::Debug for Schemas {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Schemas").field(&self.0.versions.keys()).finish()
    }
}
