//! Writing in a registry's schemas.

use std::fmt;

use super::client::{Client, Failure, Registered};
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::format::registry::SchemaId;
use crate::format::{BodyWriter, Dialect, Schemas};

/// Turns JSON into keys or values that Confluent's deserializers read, in one schema of a registry's subject.
///
/// ```no_run
/// use oms_engine::{Config, Producer, Record, Serializer};
///
/// let config = Config::new("localhost:9092")?.set("schema.registry.url", "http://localhost:8081")?;
/// let orders = Serializer::builder("orders-value").connect(&config)?;
/// let value = orders.serialize(r#"{"id": "o-1", "total": 12.5}"#)?;
/// Producer::connect(&config)?.send(Record::new("orders", &value)).wait()?;
/// # Ok::<(), oms_engine::Error>(())
/// ```
pub struct Serializer {
    pub(crate) writer: BodyWriter,
}

/// Which schema a [`Serializer`] is to write in. The default is the subject's latest.
#[derive(Debug, Clone)]
#[must_use = "nothing is looked up before `connect`"]
pub struct SerializerBuilder {
    subject: String,
    schemas: Schemas,
    registers: bool,
    message: Option<String>,
    is_in_header: bool,
    dialect: Dialect,
}

impl Serializer {
    /// By convention, the subject of a topic's values is `TOPIC-value`, and that of its keys `TOPIC-key`.
    pub fn builder(subject: &str) -> SerializerBuilder {
        SerializerBuilder {
            subject: subject.to_owned(),
            schemas: Schemas::new(),
            registers: false,
            message: None,
            is_in_header: false,
            dialect: Dialect::Plain,
        }
    }

    /// The bytes of `json`, which is in the form that [`Message::to_json`](crate::Message::to_json) gives.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Input`], with the path, if the schema cannot hold it exactly.
    pub fn serialize(&self, json: impl AsRef<[u8]>) -> Result<Vec<u8>> {
        self.writer.write(json.as_ref()).map_err(|flaw| {
            Error::new(ErrorKind::Input, format_args!("the value does not fit: {flaw}"), "Correct it, or the schema")
        })
    }

    /// Under [`id_in_header`](SerializerBuilder::id_in_header): what each record must have in its header
    /// `__value_schema_id`, or `__key_schema_id`.
    pub fn header(&self) -> Option<&[u8]> {
        self.writer.header()
    }
}

impl SerializerBuilder {
    /// Writes in the schema of [`Schemas::avro`], [`Schemas::protobuf`] or [`Schemas::json_schema`], which must be a
    /// version of the subject.
    pub fn schemas(self, schemas: Schemas) -> Self {
        Self { schemas, ..self }
    }

    /// Registers that schema, if the subject lacks it. Without this, the registry is never changed.
    pub fn register(self) -> Self {
        Self { registers: true, ..self }
    }

    /// Chooses among the messages of a Protobuf schema. The default is the first.
    pub fn message(self, name: &str) -> Self {
        Self { message: Some(name.to_owned()), ..self }
    }

    /// Leaves the schema's id out of the bytes, for [`Serializer::header`].
    pub fn id_in_header(self) -> Self {
        Self { is_in_header: true, ..self }
    }

    /// Takes Avro's or Protobuf's own JSON encoding, in which bytes are Latin-1 or Base64.
    pub fn standard_json(self) -> Self {
        Self { dialect: Dialect::Standard, ..self }
    }

    /// Blocks until the registry at `schema.registry.url` has given the schema. An outage is waited out for
    /// `default.api.timeout.ms`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Input`] if the subject has no such schema, [`ErrorKind::Refused`] if the registry refuses, and
    /// [`ErrorKind::TimedOut`] if it stays down.
    pub fn connect(self, config: &Config) -> Result<Serializer> {
        let Registered { id, guid, definition } = self.look_up(&Client::new(config)?)?;
        let subject = &self.subject;
        let unusable = |flaw: &str| {
            Error::config(format_args!("the schema of subject '{subject}' cannot be used: {flaw:.400}"), "Check it")
        };
        let id = guid.filter(|_| self.is_in_header).map(SchemaId::Guid).or(id.map(SchemaId::Number));
        let id = id.ok_or_else(|| unusable("the registry gives no id for it"))?;
        let message = self.message.as_deref().or(self.schemas.only().and_then(|only| only.message_name.as_deref()));
        let mut writer = BodyWriter::new(&definition, message).map_err(|flaw| unusable(&flaw))?;
        writer.dialect = self.dialect;
        Ok(Serializer { writer: writer.framed(id, self.is_in_header) })
    }

    fn look_up(&self, client: &Client) -> Result<Registered> {
        let subject = &self.subject;
        let definition = self.schemas.only().map(|only| &only.definition);
        if definition.is_none() && self.registers {
            return Err(Error::config("there is no schema to register", "Give it with SerializerBuilder::schemas"));
        }
        if definition.is_some_and(|definition| !definition.references.is_empty()) {
            let remedy = "Register it with the registry's own tools, and name only its subject here";
            return Err(Error::config(
                "a schema with references cannot be looked up or registered by its text",
                remedy,
            ));
        }
        if let Some(definition) = definition.filter(|_| self.registers) {
            // A registration cannot be taken back, so it must not be followed by a refusal of ours.
            BodyWriter::new(definition, self.message.as_deref())
                .map_err(|flaw| Error::config(format_args!("the schema cannot be used: {flaw:.400}"), "Correct it"))?;
        }
        let answer = client.patiently(|| match definition {
            Some(definition) if self.registers => {
                client.register(subject, definition).and_then(|()| client.find(subject, definition))
            }
            Some(definition) => client.find(subject, definition),
            None => client.latest(subject),
        });
        answer.map_err(|failure| {
            let kind = match failure {
                Failure::Absent(_) => {
                    let lack = if definition.is_some() { "this schema in" } else { "a" };
                    let cause = format_args!("the registry does not have {lack} subject '{subject}'");
                    let remedy = "Check the name, or register a schema with SerializerBuilder::register";
                    return Error::new(ErrorKind::Input, cause, remedy);
                }
                Failure::Unavailable(_) => ErrorKind::TimedOut,
                Failure::Denied(_) | Failure::Unusable(_) => ErrorKind::Refused,
            };
            let obstacle = failure.obstacle();
            Error::new(kind, format_args!("no schema for subject '{subject}': {}", obstacle.answer), obstacle.remedy)
        })
    }
}

impl fmt::Debug for Serializer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Serializer").finish_non_exhaustive()
    }
}
