//! From a schema's text, or its descriptor in Base64 as some clients register it, to its tables.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use protox::file::{File, FileResolver, GoogleFileResolver};
use protox::prost_reflect::prost::Message as _;
use protox::prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto, UninterpretedOption,
};
use protox::prost_reflect::{Cardinality, EnumDescriptor, FieldDescriptor, MessageDescriptor, Syntax};
use regex::Regex;

use super::imports::built_in;
use super::types::{FieldType, Kind, Label, MessageId, MessageType, Schema};

const NESTING_MAX: usize = 64;
const ROOT: &str = "the schema";

impl Schema {
    /// `references` are the names and texts of the files that it imports, directly or not.
    pub fn parse<'a>(text: &str, references: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, String> {
        let mut files: BTreeMap<_, _> = references.into_iter().map(|(name, text)| (name.into(), text.into())).collect();
        files.insert(ROOT.into(), text.into());
        let mut compiler = protox::Compiler::with_file_resolver(Files(files));
        compiler.open_file(ROOT).map_err(words)?;
        let pool = compiler.descriptor_pool();
        let places = Places {
            messages: pool.all_messages().map(|message| message.full_name().to_owned()).zip(0..).collect(),
            enums: pool.all_enums().map(|known| known.full_name().to_owned()).zip(0..).collect(),
            // Indexes count the messages that the registered schema spells out. `map<…>` in a text is none.
            counts_map_entries: from_base64(text).is_some() || spells_out_entries(text),
        };
        let symbols =
            |known: EnumDescriptor| known.values().map(|value| (value.number(), value.name().to_owned())).collect();
        let root = pool.get_file_by_name(ROOT).expect("it was just compiled");
        // A file that only passes another on stands for that one, as in Confluent's serializers.
        let passed_on = root.public_dependencies().next().filter(|_| root.messages().len() == 0);
        let root = passed_on.unwrap_or(root);
        Ok(Self {
            messages: pool.all_messages().map(|message| places.message(message)).collect(),
            enums: pool.all_enums().map(symbols).collect(),
            outermost: root.messages().map(|message| places.messages[message.full_name()]).collect(),
        })
    }
}

/// The files that `text` imports and that are not built in. One that cannot be parsed has none.
pub(crate) fn needed_imports(text: &str) -> Vec<String> {
    let mut names = describe(ROOT, text).map(|file| file.dependency).unwrap_or_default();
    names.retain(|name| built_in(name).is_none() && GoogleFileResolver::new().open_file(name).is_err());
    names
}

/// protox puts the line and the column only in this form, which is a sentence.
fn words(flaw: protox::Error) -> String {
    format!("{:.300}", format!("{flaw:?}"))
}

struct Files(BTreeMap<String, String>);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        GoogleFileResolver::new().open_file(name).or_else(|absence| {
            let text = self.0.get(name).cloned().or_else(|| built_in(name)).ok_or(absence)?;
            describe(name, &text).map(File::from_file_descriptor_proto)
        })
    }
}

/// protox recurses for each level of nesting, and has no limit of its own.
fn parse_source(name: &str, text: &str) -> Result<File, protox::Error> {
    // Braces in comments and strings are matched along with those, and so do not count.
    static TOKENS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"//[^\n]*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|[{}]"#).expect("it is valid")
    });
    let mut depth = 0_usize;
    for token in TOKENS.find_iter(text) {
        depth = (depth + usize::from(token.as_str() == "{")).saturating_sub(usize::from(token.as_str() == "}"));
        if depth > NESTING_MAX {
            return Err(protox::Error::new(format!("{name} is nested over {NESTING_MAX} levels deep")));
        }
    }
    File::from_source(name, text)
}

fn from_base64(text: &str) -> Option<FileDescriptorProto> {
    FileDescriptorProto::decode(&*BASE64_STANDARD.decode(text.trim()).ok()?).ok()
}

/// Whether it has maps as the Java client registers them, as messages with the option `map_entry`.
fn spells_out_entries(text: &str) -> bool {
    fn has_entry(message: &DescriptorProto) -> bool {
        let mut options = message.options.iter().flat_map(|options| &options.uninterpreted_option);
        options.any(|option| is_named(option, &["map_entry"])) || message.nested_type.iter().any(has_entry)
    }
    parse_source(ROOT, text).is_ok_and(|file| file.file_descriptor_proto().message_type.iter().any(has_entry))
}

/// The file without its custom options. They change nothing on the wire, and registries often lack their definitions.
fn describe(name: &str, text: &str) -> Result<FileDescriptorProto, protox::Error> {
    let mut file = match from_base64(text) {
        Some(file) => file,
        None => parse_source(name, text.trim_start_matches('\u{feff}'))?.file_descriptor_proto().clone(),
    };
    file.name = Some(name.to_owned());
    file.options = None;
    file.service.clear();
    file.message_type.iter_mut().for_each(strip_message);
    file.enum_type.iter_mut().for_each(strip_enum);
    file.extension.iter_mut().for_each(strip_field);
    Ok(file)
}

fn is_named(option: &UninterpretedOption, names: &[&str]) -> bool {
    matches!(&option.name[..], [only] if !only.is_extension && names.contains(&&*only.name_part))
}

fn strip_message(message: &mut DescriptorProto) {
    if let Some(options) = &mut message.options {
        // The Java client registers a map as a message with this option, which compilers let no one write.
        let is_entry =
            |option: UninterpretedOption| is_named(&option, &["map_entry"]) && option.identifier_value() == "true";
        if std::mem::take(&mut options.uninterpreted_option).into_iter().any(is_entry) {
            options.map_entry = Some(true);
        }
    }
    message.oneof_decl.iter_mut().for_each(|oneof| oneof.options = None);
    message.extension_range.iter_mut().for_each(|range| range.options = None);
    message.field.iter_mut().chain(&mut message.extension).for_each(strip_field);
    message.nested_type.iter_mut().for_each(strip_message);
    message.enum_type.iter_mut().for_each(strip_enum);
}

fn strip_field(field: &mut FieldDescriptorProto) {
    if let Some(options) = &mut field.options {
        options.uninterpreted_option.retain(|option| is_named(option, &["packed", "default", "json_name"]));
    }
}

fn strip_enum(known: &mut EnumDescriptorProto) {
    if let Some(options) = &mut known.options {
        options.uninterpreted_option.retain(|option| is_named(option, &["allow_alias"]));
    }
    known.value.iter_mut().for_each(|value| value.options = None);
}

struct Places {
    messages: BTreeMap<String, MessageId>,
    enums: BTreeMap<String, usize>,
    counts_map_entries: bool,
}

impl Places {
    fn message(&self, descriptor: MessageDescriptor) -> MessageType {
        let mut fields = Vec::from_iter(descriptor.fields().map(|field| self.field(&field)));
        fields.sort_unstable_by_key(|field| field.number);
        let counted = descriptor.child_messages().filter(|child| self.counts_map_entries || !child.is_map_entry());
        let nested = counted.map(|child| self.messages[child.full_name()]).collect();
        MessageType { fields, nested, checks_utf8: descriptor.parent_file().syntax() == Syntax::Proto3, descriptor }
    }

    fn field(&self, field: &FieldDescriptor) -> FieldType {
        use protox::prost_reflect::Kind as Declared;
        let kind = match field.kind() {
            Declared::Double => Kind::Double,
            Declared::Float => Kind::Float,
            Declared::Int32 => Kind::Int32,
            Declared::Int64 => Kind::Int64,
            Declared::Uint32 => Kind::Uint32,
            Declared::Uint64 => Kind::Uint64,
            Declared::Sint32 => Kind::Sint32,
            Declared::Sint64 => Kind::Sint64,
            Declared::Fixed32 => Kind::Fixed32,
            Declared::Fixed64 => Kind::Fixed64,
            Declared::Sfixed32 => Kind::Sfixed32,
            Declared::Sfixed64 => Kind::Sfixed64,
            Declared::Bool => Kind::Bool,
            Declared::String => Kind::String,
            Declared::Bytes => Kind::Bytes,
            Declared::Enum(known) => Kind::Enum(self.enums[known.full_name()]),
            Declared::Message(inner) if field.is_group() => Kind::Group(self.messages[inner.full_name()]),
            Declared::Message(inner) => Kind::Message(self.messages[inner.full_name()]),
        };
        let is_pair = |entry: &MessageDescriptor| entry.fields().map(|field| field.number()).eq([1, 2]);
        let label = match field.cardinality() {
            Cardinality::Repeated if field.is_map() && field.kind().as_message().is_some_and(is_pair) => Label::Map,
            Cardinality::Repeated => Label::Repeated { is_packed: field.is_packed() },
            Cardinality::Required => Label::Required,
            Cardinality::Optional if field.supports_presence() => Label::Optional,
            Cardinality::Optional => Label::Implicit,
        };
        FieldType {
            name: field.name().to_owned(),
            json_name: field.json_name().to_owned(),
            number: field.number(),
            kind,
            label,
            oneof: field.field_descriptor_proto().oneof_index.map(i32::unsigned_abs),
        }
    }
}
