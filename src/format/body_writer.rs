//! Turns JSON into a key or a value of one schema, with a registry's framing if it has an id.

use std::error::Error;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::given::Dialect;
use super::json;
use super::protobuf::MessageId;
use super::registry::{SchemaId, push_indexes};
use super::schema::{Definition, Reference, Schema};
use super::schemas::OnlySchema;

pub(crate) struct BodyWriter {
    target: Target,
    /// What the target was made of, and the name of its message.
    source: Option<(Definition, Option<String>)>,
    pub dialect: Dialect,
    indexes: Option<Vec<usize>>,
    prefix: Vec<u8>,
    /// What a record's header is to hold in place of a prefix.
    header: Option<Vec<u8>>,
}

/// A writer's schema and framing as plain data, which needs neither a file nor a registry.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct WriterSchema {
    pub definition: Definition,
    pub message: Option<String>,
    pub prefix: Vec<u8>,
    /// What a record's header is to hold in place of a prefix.
    pub header: Option<Vec<u8>>,
}

enum Target {
    Schema(Arc<Schema>, MessageId),
    JsonSchema { schemas: boon::Schemas, root: boon::SchemaIndex, takes_arrays: bool },
}

impl BodyWriter {
    /// `message` chooses among those of a Protobuf schema.
    pub fn new(definition: &Definition, message: Option<&str>) -> Result<Self, String> {
        Self::of(definition, Arc::new(definition.compile(None)?), message)
    }

    pub fn for_only(only: &OnlySchema) -> Result<Self, String> {
        Self::of(&only.definition, only.schema.clone(), only.message_name.as_deref())
    }

    fn of(definition: &Definition, schema: Arc<Schema>, message: Option<&str>) -> Result<Self, String> {
        let mut indexes = None;
        let target = match &*schema {
            Schema::Protobuf(messages) => {
                let (id, path) = messages.message_named(message)?;
                indexes = Some(path);
                Target::Schema(schema, id)
            }
            _ if message.is_some() => return Err("only Protobuf has messages to choose from".into()),
            Schema::Avro(_) => Target::Schema(schema, 0),
            Schema::Json => compile_json_schema(definition).map_err(|flaw| one_line(&*flaw))?,
        };
        let source = Some((definition.clone(), message.map(str::to_owned)));
        Ok(Self { target, source, dialect: Dialect::Plain, indexes, prefix: Vec::new(), header: None })
    }

    /// Writes any JSON as it is.
    pub fn json() -> Self {
        let target = Target::Schema(Arc::new(Schema::Json), 0);
        Self { target, source: None, dialect: Dialect::Plain, indexes: None, prefix: Vec::new(), header: None }
    }

    pub fn framed(self, id: SchemaId, is_in_header: bool) -> Self {
        let mut frame = Vec::new();
        id.push(&mut frame);
        self.indexes.iter().for_each(|indexes| push_indexes(&mut frame, indexes));
        if is_in_header { Self { header: Some(frame), ..self } } else { Self { prefix: frame, ..self } }
    }

    pub fn has_schema(&self) -> bool {
        !matches!(&self.target, Target::Schema(schema, _) if matches!(**schema, Schema::Json))
    }

    /// `None` for JSON without a schema.
    pub fn schema(&self) -> Option<WriterSchema> {
        let (definition, message) = self.source.clone()?;
        Some(WriterSchema { definition, message, prefix: self.prefix.clone(), header: self.header.clone() })
    }

    pub fn header(&self) -> Option<&[u8]> {
        self.header.as_deref()
    }

    /// Whether an array can be a whole body.
    pub fn takes_arrays(&self) -> bool {
        match &self.target {
            Target::Schema(schema, _) => match &**schema {
                Schema::Avro(compiled) => compiled.writer.takes_arrays(),
                Schema::Protobuf(_) => false,
                Schema::Json => true,
            },
            Target::JsonSchema { takes_arrays, .. } => *takes_arrays,
        }
    }

    /// The error says what does not fit, and where.
    pub fn write(&self, text: &[u8]) -> Result<Vec<u8>, String> {
        let value = json::check(text).map_err(|flaw| format!("it is not JSON: {flaw}"))?;
        let mut out = self.prefix.clone();
        let written = match &self.target {
            Target::Schema(schema, message) => match &**schema {
                Schema::Avro(compiled) => compiled.writer.write(value, self.dialect, &mut out),
                Schema::Protobuf(schema) => schema.write(*message, value, self.dialect, &mut out),
                Schema::Json => return Ok(with_document(out, text)),
            },
            Target::JsonSchema { schemas, root, .. } => {
                let document =
                    serde_json::from_slice(text).map_err(|flaw| format!("it cannot be validated: {flaw}"))?;
                schemas.validate(&document, *root).map_err(|flaw| first_violation(&flaw))?;
                return Ok(with_document(out, text));
            }
        };
        written.map(|()| out).map_err(|misfit| misfit.to_string())
    }
}

/// A document that is spread over lines loses its layout. Any other keeps its bytes.
fn with_document(mut out: Vec<u8>, text: &[u8]) -> Vec<u8> {
    if text.contains(&b'\n') {
        json::compact(text, &mut out)
    } else {
        out.extend_from_slice(text)
    }
    out
}

fn compile_json_schema(definition: &Definition) -> Result<Target, Box<dyn Error>> {
    const ROOT: &str = "registry:///schema.json";
    let mut compiler = boon::Compiler::new();
    // As in Confluent's serializers.
    compiler.set_default_draft(boon::Draft::V7);
    compiler.use_loader(Box::new(References(definition.references.clone())));
    let schema: serde_json::Value = serde_json::from_str(&definition.text)?;
    let takes_arrays = match &schema["type"] {
        serde_json::Value::String(only) => only == "array",
        serde_json::Value::Array(several) => several.iter().any(|kind| kind == "array"),
        _ => true,
    };
    compiler.add_resource(ROOT, schema)?;
    let mut schemas = boon::Schemas::new();
    let root = compiler.compile(ROOT, &mut schemas)?;
    Ok(Target::JsonSchema { schemas, root, takes_arrays })
}

/// Stands in for the default loader, so that a schema cannot have a file read.
struct References(Vec<Reference>);

impl boon::UrlLoader for References {
    fn load(&self, url: &str) -> Result<serde_json::Value, Box<dyn Error>> {
        let is_meant = |name: &str| url == name || url.ends_with(&format!("/{}", name.trim_start_matches(['.', '/'])));
        let meant = self.0.iter().filter(|reference| is_meant(&reference.name));
        let reference = meant.max_by_key(|reference| reference.name.len()).ok_or("it is not among the references")?;
        Ok(serde_json::from_str(&reference.text)?)
    }
}

fn one_line(flaw: &dyn Error) -> String {
    Vec::from_iter(format!("{flaw:#}").split_whitespace()).join(" ")
}

fn first_violation(mut flaw: &boon::ValidationError<'_, '_>) -> String {
    while let [only] = &flaw.causes[..] {
        flaw = only;
    }
    let flaw = flaw
        .causes
        .first()
        .filter(|_| matches!(flaw.kind, boon::ErrorKind::Schema { .. } | boon::ErrorKind::Group))
        .unwrap_or(flaw);
    format!("it does not follow its JSON Schema at '{}': {}", flaw.instance_location, flaw.kind)
}
