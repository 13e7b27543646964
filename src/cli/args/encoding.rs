//! How the bodies of `produce --input` become bytes.

use clap::Args;

use super::format::FormatArgs;
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::format::jsonl::{Encoding, LineReader};
use crate::format::{BodyWriter, Dialect, Format, PartFormat};
use crate::registry::Serializer;

#[derive(Args)]
#[command(next_help_heading = "Format")]
pub(in crate::cli) struct EncodingArgs {
    /// The registry's subject whose latest schema the values are written in [default: TOPIC-value]
    #[arg(long, value_name = "NAME", requires = "input")]
    subject: Option<String>,
    /// Like --subject, for the keys [default: TOPIC-key]
    #[arg(long, value_name = "NAME", requires = "input")]
    key_subject: Option<String>,
    /// Register --schema and --key-schema under their subjects. Without this, they must be there already
    #[arg(long, requires = "input")]
    register_schema: bool,
    /// Put schema ids in the records' headers, and not before their keys and values
    #[arg(long, requires = "input")]
    schema_id_in_header: bool,
    /// Bodies are in Avro's or Protobuf's own JSON encoding, in which bytes are Latin-1 or Base64
    #[arg(long, requires = "input")]
    standard_json: bool,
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
        let format = args.for_writing()?;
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
        Ok(LineReader::new(self.encoding(keys, config)?, self.encoding(values, config)?))
    }

    fn encoding(&self, part: Part<'_>, config: &Config) -> Result<Encoding> {
        let dialect = if self.standard_json { Dialect::Standard } else { Dialect::Plain };
        let flag = part.format_flag;
        Ok(match (part.format.format, part.format.schemas.only()) {
            (Format::Registry, _) => return self.registry_encoding(&part, config),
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

    fn registry_encoding(&self, part: &Part<'_>, config: &Config) -> Result<Encoding> {
        let has_schema = part.format.schemas.only().is_some();
        let mut builder =
            Serializer::builder(part.subject.unwrap_or(&part.default_subject)).schemas(part.format.schemas.clone());
        if self.register_schema && has_schema {
            builder = builder.register();
        }
        if self.schema_id_in_header {
            builder = builder.id_in_header();
        }
        if self.standard_json {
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
