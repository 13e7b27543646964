//! How the bodies of `produce --input`, and the keys and values of a template, become bytes.

use clap::Args;

use super::format::FormatArgs;
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::format::jsonl::{Encoding, LineReader};
use crate::format::{BodyWriter, Dialect, Format, PartFormat, RecordFormat};
use crate::registry::Serializer;
use crate::workload::{Encodings, PartEncoding};

#[derive(Args)]
#[command(next_help_heading = "Format")]
pub(in crate::cli) struct EncodingArgs {
    #[command(flatten)]
    pub subjects: SubjectArgs,
    /// Bodies are in Avro's or Protobuf's own JSON encoding, in which bytes are Latin-1 or Base64
    #[arg(long, requires = "input")]
    standard_json: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Format")]
pub(in crate::cli) struct SubjectArgs {
    /// The registry's subject whose latest schema the values are written in [default: TOPIC-value]
    #[arg(long, value_name = "NAME")]
    subject: Option<String>,
    /// Like --subject, for the keys [default: TOPIC-key]
    #[arg(long, value_name = "NAME")]
    key_subject: Option<String>,
    /// Register --schema and --key-schema under their subjects. Without this, they must be there already
    #[arg(long)]
    register_schema: bool,
    /// Put schema ids in the records' headers, and not before their keys and values
    #[arg(long)]
    schema_id_in_header: bool,
}

/// The keys or the values.
struct Part<'a> {
    format: PartFormat,
    format_flag: &'static str,
    subject: Option<&'a str>,
    default_subject: String,
    message: Option<&'a str>,
}

impl EncodingArgs {
    /// Blocks while a registry is asked.
    pub fn line_reader(&self, args: &FormatArgs, topic: &str, config: &Config) -> Result<LineReader> {
        let dialect = if self.standard_json { Dialect::Standard } else { Dialect::Plain };
        let [keys, values] = self.subjects.parts(args, args.for_writing()?, topic)?;
        let encoding = |part| self.subjects.encoding(part, dialect, config);
        Ok(LineReader::new(encoding(keys)?, encoding(values)?))
    }
}

impl SubjectArgs {
    pub fn is_given(&self) -> bool {
        self.subject.is_some() || self.key_subject.is_some() || self.register_schema || self.schema_id_in_header
    }

    /// What `build` makes of the encodings of a template in `format`. Blocks while a registry is asked.
    pub fn with_encodings<T>(
        &self,
        args: &FormatArgs,
        format: &RecordFormat,
        topic: &str,
        config: &Config,
        build: impl Fn(Encodings) -> Result<T>,
    ) -> Result<T> {
        let encodings = |is_rehearsal: bool| -> Result<_> {
            let [key, value] = self.parts(args, format.clone(), topic)?;
            let key = self.template_encoding(key, is_rehearsal, config)?;
            Ok(Encodings { key, value: self.template_encoding(value, is_rehearsal, config)? })
        };
        if self.register_schema {
            // A registration cannot be taken back, so it must not be followed by a refusal of the template.
            build(encodings(true)?)?;
        }
        build(encodings(false)?)
    }

    /// In a rehearsal, a schema that is in a file does without the registry.
    fn template_encoding(&self, part: Part<'_>, is_rehearsal: bool, config: &Config) -> Result<PartEncoding> {
        let writer = match part.format.schemas.only().filter(|_| is_rehearsal) {
            Some(only) => BodyWriter::for_only(only).map_err(|flaw| Error::config(flaw, "Correct it"))?,
            None => match self.encoding(part, Dialect::Plain, config)? {
                Encoding::Written(writer) | Encoding::Rewritten(writer) => writer,
                Encoding::Raw(_) => return Ok(PartEncoding::Text),
                Encoding::Unavailable(error) => return Err(error),
                Encoding::Oms(..) => {
                    let remedy = "Give --format json, raw, avro, protobuf or registry";
                    return Err(Error::config("a template makes no messages of the oms format", remedy));
                }
            },
        };
        Ok(writer.schema().map_or(PartEncoding::Json, PartEncoding::Schema))
    }

    /// The keys, and the values.
    fn parts<'a>(&'a self, args: &'a FormatArgs, format: RecordFormat, topic: &str) -> Result<[Part<'a>; 2]> {
        let registered =
            Vec::from_iter([&format.key, &format.value].into_iter().filter(|part| part.format == Format::Registry));
        if registered.is_empty() && (self.register_schema || self.schema_id_in_header) {
            return Err(Error::config("this format has no schema ids", "Give --format registry"));
        }
        if self.register_schema && registered.iter().all(|part| part.schemas.only().is_none()) {
            return Err(Error::config("there is no schema to register", "Give --schema FILE"));
        }
        let keys = Part {
            format: format.key,
            format_flag: "--key-format",
            subject: self.key_subject.as_deref(),
            default_subject: format!("{topic}-key"),
            message: args.key_proto_message.as_deref(),
        };
        let values = Part {
            format: format.value,
            format_flag: "--format",
            subject: self.subject.as_deref(),
            default_subject: format!("{topic}-value"),
            message: args.proto_message.as_deref(),
        };
        Ok([keys, values])
    }

    fn encoding(&self, part: Part<'_>, dialect: Dialect, config: &Config) -> Result<Encoding> {
        let flag = part.format_flag;
        Ok(match (part.format.format, part.format.schemas.only()) {
            (Format::Registry, _) => return self.registry_encoding(&part, dialect, config),
            _ if part.subject.is_some() => {
                return Err(Error::config("this format has no subjects", format_args!("Give {flag} registry")));
            }
            (Format::Oms, _) => Encoding::Oms(part.format.schemas, dialect),
            (Format::Json, _) => Encoding::Written(BodyWriter::json()),
            (_, Some(only)) => {
                let mut writer = BodyWriter::for_only(only).map_err(|flaw| Error::config(flaw, "Correct it"))?;
                writer.dialect = dialect;
                Encoding::Written(writer)
            }
            (_, None) => Encoding::Raw(format!("which needs another {flag} than raw")),
        })
    }

    fn registry_encoding(&self, part: &Part<'_>, dialect: Dialect, config: &Config) -> Result<Encoding> {
        let has_schema = part.format.schemas.only().is_some();
        let mut builder =
            Serializer::builder(part.subject.unwrap_or(&part.default_subject)).schemas(part.format.schemas.clone());
        if self.register_schema && has_schema {
            builder = builder.register();
        }
        if self.schema_id_in_header {
            builder = builder.id_in_header();
        }
        if dialect == Dialect::Standard {
            builder = builder.standard_json();
        }
        if let Some(message) = part.message {
            builder = builder.message(message);
        }
        let is_chosen = has_schema || part.subject.is_some() || self.schema_id_in_header;
        match builder.connect(config) {
            Ok(serializer) if is_chosen => Ok(Encoding::Rewritten(serializer.writer)),
            Ok(serializer) => Ok(Encoding::Written(serializer.writer)),
            // Lines that give their bytes, as those of consume do, need no subject.
            Err(error) if error.kind() == ErrorKind::Input && !is_chosen => Ok(Encoding::Unavailable(error)),
            Err(error) => Err(error),
        }
    }
}
