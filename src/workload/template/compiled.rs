//! A template that is ready to make records.

use serde::{Deserialize, Serialize, Serializer};

use super::draw::{Draws, Stream};
use super::mistake::{Checked, Mistake};
use super::node::{Kind, Node};
use super::parse::Parts;
use super::program::{Op, Program};
use super::{avro, protobuf, text};
use crate::error::{Error, Result};
use crate::format::registry::{KEY_HEADER, VALUE_HEADER};
use crate::format::schema::Schema;
use crate::format::{BodyWriter, WriterSchema};
use crate::time::Time;

/// Every generator keeps memory for the largest record that its template can make.
const RECORD_BYTES_MAX: usize = 16 << 20;
const JSON_SCHEMA_SAMPLES_MAX: usize = 100;
/// Any time of this century would do.
const SAMPLE_TIME: Time = Time::from_nanos(1_800_000_000_000_000_000);

/// It holds no path and no handle. Serde carries the texts that it was made of, and compiles them again.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Source")]
pub(crate) struct Template {
    source: Source,
    pub(super) key: Option<Program>,
    pub(super) value: Program,
    pub(super) headers: Vec<(String, Program)>,
    /// The names and values of the headers that hold the schemas' ids, of the key and of the value.
    pub(super) id_headers: [Option<(&'static str, Vec<u8>)>; 2],
}

#[derive(Debug, Serialize, Deserialize)]
struct Source {
    text: String,
    encodings: Encodings,
}

/// How keys and values are written. By default, keys are text and values are JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Encodings {
    pub key: PartEncoding,
    pub value: PartEncoding,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PartEncoding {
    /// Strings have no quotes.
    Text,
    Json,
    Schema(WriterSchema),
}

impl Default for Encodings {
    fn default() -> Self {
        Self { key: PartEncoding::Text, value: PartEncoding::Json }
    }
}

impl Template {
    /// The text of a template that leaves everything to the schemas.
    pub const EMPTY: &str = r#"{"version": 1}"#;

    /// Errors call it `name`, as in "line 3 of NAME".
    pub fn new(name: &str, text: &str, encodings: Encodings) -> Result<Self> {
        Self::compile(Source { text: text.to_owned(), encodings }).map_err(|mistake| mistake.into_error(name))
    }

    pub fn has_key(&self) -> bool {
        self.key.is_some()
    }

    fn compile(source: Source) -> Checked<Self> {
        let parts = Parts::parse(&source.text)?;
        let Encodings { key: key_encoding, value: value_encoding } = &source.encodings;
        let value = value_encoding.program("value", parts.value.as_ref())?;
        let value = value.ok_or_else(|| Mistake::new("it has no `value`", "Give one, or a schema to draw it from"))?;
        let key = key_encoding.program("key", parts.key.as_ref())?;
        let mut headers = Vec::new();
        for (name, node) in parts.headers {
            let header =
                nullable(&node, &mut text::plain).map_err(|mistake| mistake.within(&name).within("headers"))?;
            headers.push((name, header));
        }
        let programs = key.iter().chain([&value]).chain(headers.iter().map(|(_, header)| header));
        check_size(programs.map(Program::bytes_max).fold(0, usize::saturating_add))?;
        let id_headers = [key_encoding.id_header(KEY_HEADER), value_encoding.id_header(VALUE_HEADER)];
        Ok(Self { source, key, value, headers, id_headers })
    }
}

impl Serialize for Template {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.source.serialize(out)
    }
}

impl TryFrom<Source> for Template {
    type Error = Error;

    fn try_from(source: Source) -> Result<Self> {
        Self::new("the template", &source.text, source.encodings)
    }
}

impl PartEncoding {
    fn id_header(&self, name: &'static str) -> Option<(&'static str, Vec<u8>)> {
        let Self::Schema(schema) = self else { return None };
        Some((name, schema.header.clone()?))
    }

    /// `None` if the template lacks the part, and there is no schema to draw it from.
    fn program(&self, part: &str, node: Option<&Node>) -> Checked<Option<Program>> {
        let program = match self {
            Self::Text => node.map(|node| nullable(node, &mut text::plain)),
            Self::Json => node.map(|node| nullable(node, &mut text::json)),
            Self::Schema(schema) => Some(in_schema(schema, node, Stream::default().child("drawn").child(part))),
        };
        program.transpose().map_err(|mistake| mistake.within(part))
    }
}

/// A part that is null is no key, a tombstone, or a header without a value.
fn nullable(node: &Node, compile: &mut dyn FnMut(&Node) -> Checked<Program>) -> Checked<Program> {
    match &node.kind {
        Kind::Choice(choice) => Ok(Op::Choice(choice.try_map(|option| nullable(option, compile))?).into()),
        _ if node.is_null() => Ok(Op::Absent.into()),
        _ => compile(node),
    }
}

fn in_schema(schema: &WriterSchema, node: Option<&Node>, stream: Stream) -> Checked<Program> {
    let framed = |compile: &mut dyn FnMut(Option<&Node>) -> Checked<Program>| {
        let mut with_prefix = |node: Option<&Node>| Ok(Program::constant(&schema.prefix).then(compile(node)?));
        match node {
            Some(node) => nullable(node, &mut |node| with_prefix(Some(node))),
            None => with_prefix(None),
        }
    };
    match schema.definition.compile(None).map_err(unusable)? {
        Schema::Avro(compiled) => {
            let mut compiler = avro::Compiler::new(&compiled.writer, stream);
            framed(&mut |node| compiler.datum(node))
        }
        Schema::Protobuf(messages) => {
            let (root, _) = messages.message_named(schema.message.as_deref()).map_err(unusable)?;
            let mut compiler = protobuf::Compiler::new(&messages, root, stream);
            framed(&mut |node| compiler.whole(node))
        }
        Schema::Json => {
            let not_drawn = || Mistake::new("nothing is drawn from a JSON Schema", "Give the document in a template");
            let node = node.ok_or_else(not_drawn)?;
            let documents = nullable(node, &mut text::json)?;
            validate_samples(&documents, schema).map_err(|mistake| mistake.at(node.line))?;
            framed(&mut |node| text::json(node.ok_or_else(not_drawn)?))
        }
    }
}

/// Validating every record would cost many times what making it does.
fn validate_samples(documents: &Program, schema: &WriterSchema) -> Checked<()> {
    check_size(documents.bytes_max())?;
    let writer = BodyWriter::new(&schema.definition, None).map_err(unusable)?;
    let samples = JSON_SCHEMA_SAMPLES_MAX.min(RECORD_BYTES_MAX / documents.bytes_max());
    let mut buffer = documents.buffer();
    let mut random = fastrand::Rng::with_seed(0);
    for number in 0..samples as u64 {
        if let Some(document) = documents.write(&Draws::new(random.u64(..), number, SAMPLE_TIME), &mut buffer) {
            writer.write(document).map_err(|flaw| Mistake::new(flaw, "Correct the template, or the schema"))?;
        }
    }
    Ok(())
}

fn check_size(bytes_max: usize) -> Checked<()> {
    if bytes_max > RECORD_BYTES_MAX {
        return Err(Mistake::new("a record could be larger than 16 MiB", "Lower the lengths of its texts and arrays"));
    }
    Ok(())
}

fn unusable(flaw: String) -> Mistake {
    Mistake::new(format_args!("the schema cannot be used: {flaw}"), "Correct it")
}
