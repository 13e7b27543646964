//! From a schema's JSON to its table of types. apache-avro does the parsing.
//!
//! Registries hold schemas that it would refuse, with hyphens in names and defaults of the wrong type, and producers
//! have written with them. So it is shown a copy with such names disguised, and with the defaults out of its sight.

use std::collections::BTreeMap;
use std::fmt::Write;

use apache_avro::Schema as Parsed;
use apache_avro::error::Details;
use apache_avro::schema::{Aliases, FixedSchema, InnerDecimalSchema, UuidSchema};
use serde_json::{Map, Value, json};

use super::types::{Logical, Meaning, Name, RecordField, Schema, Type, TypeId};

const HIDDEN_DEFAULT: &str = "oms.default";
/// It refuses an alias that is another field's name, which Java allows.
const HIDDEN_ALIASES: &str = "oms.aliases";

impl Schema {
    /// `references` define types that `text` names. Each comes after those that it needs itself.
    pub fn parse<'a>(text: &'a str, references: impl IntoIterator<Item = &'a str>) -> Result<Self, String> {
        let mut disguises = Disguises::default();
        let mut fields = Vec::new();
        // As the fields of one record they are parsed in order, so that each knows every type of those before.
        for (number, text) in references.into_iter().chain([text]).enumerate() {
            let mut json =
                serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|flaw| flaw.to_string())?;
            disguises.cover_type(&mut json);
            fields.push(json!({"name": format!("part{number}"), "type": json}));
        }
        let whole = json!({"type": "record", "name": "__whole", "fields": fields});
        let parsed = Parsed::parse_str(&whole.to_string()).map_err(|flaw| disguises.words(&flaw))?;
        let mut table = Table { types: Vec::new(), meanings: BTreeMap::new(), by_name: BTreeMap::new(), disguises };
        let whole = table.add(&parsed)?;
        let Type::Record(_, parts) = &table.types[whole] else { unreachable!("it was made a record") };
        let root = parts.last().expect("there is the text's").kind;
        Ok(Self { types: table.types, root, meanings: table.meanings })
    }
}

/// The true names, by their disguises.
#[derive(Default)]
struct Disguises(BTreeMap<String, String>);

impl Disguises {
    fn cover_type(&mut self, json: &mut Value) {
        match json {
            Value::String(_) => self.cover_names(json, true),
            Value::Array(branches) => branches.iter_mut().for_each(|branch| self.cover_type(branch)),
            Value::Object(object) => self.cover_definition(object),
            _ => {}
        }
    }

    fn cover_definition(&mut self, object: &mut Map<String, Value>) {
        object.retain(|key, value| key != "doc" && !value.is_null() && (key != "logicalType" || value.is_string()));
        let symbols = object.get("symbols").and_then(Value::as_array);
        if !symbols.zip(object.get("default")).is_some_and(|(symbols, default)| symbols.contains(default)) {
            object.remove("default");
        }
        for (key, value) in object {
            match key.as_str() {
                "type" if value == "error" => *value = "record".into(),
                "type" | "items" | "values" => self.cover_type(value),
                "name" | "namespace" | "aliases" => self.cover_names(value, true),
                "symbols" | "default" => self.cover_names(value, false),
                "fields" => {
                    let fields = value.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut);
                    fields.for_each(|field| self.cover_field(field));
                }
                _ => {}
            }
        }
    }

    fn cover_field(&mut self, field: &mut Map<String, Value>) {
        let default = field.remove("default");
        let aliases = field.remove("aliases");
        field.retain(|key, _| matches!(key.as_str(), "name" | "type"));
        for (key, value) in &mut *field {
            if key == "type" { self.cover_type(value) } else { self.cover_names(value, false) }
        }
        field.extend(default.map(|default| (HIDDEN_DEFAULT.to_owned(), default.to_string().into())));
        field.extend(aliases.map(|aliases| (HIDDEN_ALIASES.to_owned(), aliases)));
    }

    /// A name, or a list of them. In the name of a type, dots part the namespaces.
    fn cover_names(&mut self, json: &mut Value, is_of_type: bool) {
        match json {
            Value::Array(names) => names.iter_mut().for_each(|name| self.cover_names(name, is_of_type)),
            Value::String(name) => {
                *name = Vec::from_iter(name.split(|c| c == '.' && is_of_type).map(|part| self.cover(part))).join(".");
            }
            _ => {}
        }
    }

    fn cover(&mut self, name: &str) -> String {
        let mut disguise = String::new();
        for (at, character) in name.char_indices() {
            if character.is_ascii_alphabetic() || character == '_' || character.is_ascii_digit() && at > 0 {
                disguise.push(character);
            } else {
                write!(disguise, "_u{:x}_", u32::from(character)).expect("a string takes any text");
            }
        }
        if disguise != name {
            self.0.insert(disguise.clone(), name.to_owned());
        }
        disguise
    }

    /// With the true names.
    fn words(&self, flaw: &apache_avro::Error) -> String {
        let words = match flaw.details() {
            Details::ParsePrimitive(name) => format!("the type '{name}' is not defined before it is used"),
            _ => flaw.to_string(),
        };
        // In reverse order, a disguise comes before those that it begins with.
        let words = self.0.iter().rev().fold(words, |words, (disguise, name)| words.replace(disguise, name));
        format!("{words:.300}")
    }

    fn uncover(&self, name: &str) -> String {
        Vec::from_iter(name.split('.').map(|part| self.0.get(part).map_or(part, String::as_str))).join(".")
    }
}

fn meaning(parsed: &Parsed) -> Option<Meaning> {
    match parsed {
        Parsed::Date => Some(Meaning::Date),
        Parsed::TimestampMillis | Parsed::LocalTimestampMillis => Some(Meaning::TimestampMillis),
        Parsed::TimestampMicros | Parsed::LocalTimestampMicros => Some(Meaning::TimestampMicros),
        Parsed::TimestampNanos | Parsed::LocalTimestampNanos => Some(Meaning::TimestampNanos),
        Parsed::Uuid(UuidSchema::String) => Some(Meaning::Uuid),
        _ => None,
    }
}

struct Table {
    types: Vec<Type>,
    meanings: BTreeMap<TypeId, Meaning>,
    by_name: BTreeMap<String, TypeId>,
    disguises: Disguises,
}

impl Table {
    fn add(&mut self, parsed: &Parsed) -> Result<TypeId, String> {
        if let Parsed::Ref { name } = parsed {
            let name = self.disguises.uncover(&name.fullname(None));
            return self.by_name.get(&name).copied().ok_or_else(|| format!("the type {name} is not defined"));
        }
        // A record may refer to itself, so it has its place before its fields.
        let id = self.types.len();
        self.types.push(Type::Null);
        self.meanings.extend(meaning(parsed).map(|meaning| (id, meaning)));
        self.types[id] = match parsed {
            Parsed::Null | Parsed::Ref { .. } => Type::Null,
            Parsed::Boolean => Type::Boolean,
            Parsed::Int | Parsed::Date | Parsed::TimeMillis => Type::Int,
            Parsed::Long
            | Parsed::TimeMicros
            | Parsed::TimestampMillis
            | Parsed::TimestampMicros
            | Parsed::TimestampNanos
            | Parsed::LocalTimestampMillis
            | Parsed::LocalTimestampMicros
            | Parsed::LocalTimestampNanos => Type::Long,
            Parsed::Float => Type::Float,
            Parsed::Double => Type::Double,
            Parsed::String | Parsed::Uuid(UuidSchema::String) => Type::String,
            Parsed::Bytes => Type::Bytes(Logical::Plain),
            Parsed::BigDecimal => Type::Bytes(Logical::BigDecimal),
            Parsed::Uuid(UuidSchema::Bytes) => Type::Bytes(Logical::Uuid),
            Parsed::Uuid(UuidSchema::Fixed(fixed)) => self.fixed(id, fixed, Logical::Uuid),
            Parsed::Fixed(fixed) | Parsed::Duration(fixed) => self.fixed(id, fixed, Logical::Plain),
            Parsed::Decimal(decimal) => {
                let scale = decimal.scale.try_into().map_err(|_| "the scale of a decimal is too large")?;
                let logical = Logical::Decimal { precision: decimal.precision.get(), scale };
                match &decimal.inner {
                    InnerDecimalSchema::Bytes => Type::Bytes(logical),
                    InnerDecimalSchema::Fixed(fixed) => self.fixed(id, fixed, logical),
                }
            }
            Parsed::Enum(known) => Type::Enum {
                name: self.define(id, &known.name, &known.aliases),
                symbols: known.symbols.iter().map(|symbol| self.disguises.uncover(symbol)).collect(),
                default: known.default.as_ref().map(|symbol| self.disguises.uncover(symbol)),
            },
            Parsed::Array(array) => Type::Array(self.add(&array.items)?),
            Parsed::Map(map) => Type::Map(self.add(&map.types)?),
            Parsed::Union(union) => {
                Type::Union(union.variants().iter().map(|branch| self.add(branch)).collect::<Result<_, _>>()?)
            }
            Parsed::Record(record) => {
                let name = self.define(id, &record.name, &record.aliases);
                Type::Record(name, record.fields.iter().map(|field| self.field(field)).collect::<Result<_, _>>()?)
            }
        };
        Ok(id)
    }

    fn field(&mut self, field: &apache_avro::schema::RecordField) -> Result<RecordField, String> {
        let aliases = field.custom_attributes.get(HIDDEN_ALIASES).and_then(Value::as_array);
        Ok(RecordField {
            name: self.disguises.uncover(&field.name),
            aliases: aliases.into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect(),
            kind: self.add(&field.schema)?,
            default: field.custom_attributes.get(HIDDEN_DEFAULT).and_then(Value::as_str).map(str::to_owned),
        })
    }

    fn fixed(&mut self, id: TypeId, fixed: &FixedSchema, logical: Logical) -> Type {
        Type::Fixed(self.define(id, &fixed.name, &fixed.aliases), fixed.size, logical)
    }

    fn define(&mut self, id: TypeId, name: &apache_avro::schema::Name, aliases: &Aliases) -> Name {
        let full = self.disguises.uncover(&name.fullname(None));
        let aliases =
            Vec::from_iter(aliases.iter().flatten().map(|alias| self.disguises.uncover(&alias.fullname(None))));
        self.by_name.insert(full.clone(), id);
        for alias in &aliases {
            self.by_name.entry(alias.clone()).or_insert(id);
        }
        Name { full, aliases }
    }
}
