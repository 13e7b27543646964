//! A schema as a table of types that refer to each other by their places.

use std::collections::BTreeMap;

/// Records, arrays and maps inside each other. Each level takes stack.
pub(super) const DEPTH_MAX: usize = 500;

pub(crate) type TypeId = usize;

#[derive(Debug)]
pub(crate) struct Schema {
    pub types: Vec<Type>,
    pub root: TypeId,
    pub meanings: BTreeMap<TypeId, Meaning>,
}

/// What a number or a string stands for. It matters only where values are made up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Meaning {
    Date,
    TimestampMillis,
    TimestampMicros,
    TimestampNanos,
    Uuid,
}

/// Dates, times and UUIDs in strings are their plain types: nothing about them is read or written differently.
#[derive(Debug)]
pub(crate) enum Type {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    Bytes(Logical),
    Fixed(Name, usize, Logical),
    Enum { name: Name, symbols: Vec<String>, default: Option<String> },
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Record(Name, Vec<RecordField>),
}

/// What bytes stand for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Logical {
    Plain,
    Decimal { precision: usize, scale: i32 },
    BigDecimal,
    Uuid,
}

#[derive(Debug, Clone)]
pub(crate) struct Name {
    pub full: String,
    pub aliases: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct RecordField {
    pub name: String,
    pub aliases: Vec<String>,
    pub kind: TypeId,
    /// In JSON. It is checked only when it is needed.
    pub default: Option<String>,
}

impl Name {
    pub fn unqualified(&self) -> &str {
        self.full.rsplit('.').next().unwrap_or_default()
    }

    /// Whether a reader's type of this name is, by its full name or an alias, what a writer called `written`.
    pub fn is(&self, written: &Self) -> bool {
        self.full == written.full || self.aliases.contains(&written.full)
    }

    /// Like [`is`](Self::is), in any namespace.
    pub fn resembles(&self, written: &Self) -> bool {
        self.is(written) || self.unqualified() == written.unqualified()
    }
}

impl Type {
    pub fn name(&self) -> Option<&Name> {
        match self {
            Self::Fixed(name, ..) | Self::Enum { name, .. } | Self::Record(name, _) => Some(name),
            _ => None,
        }
    }

    /// What Avro's JSON calls it as the branch of a union.
    pub fn label(&self) -> &str {
        match self {
            Self::Null => "null",
            Self::Boolean => "boolean",
            Self::Int => "int",
            Self::Long => "long",
            Self::Float => "float",
            Self::Double => "double",
            Self::String => "string",
            Self::Bytes(_) => "bytes",
            Self::Array(_) => "array",
            Self::Map(_) => "map",
            Self::Union(_) => "union",
            Self::Fixed(name, ..) | Self::Enum { name, .. } | Self::Record(name, _) => &name.full,
        }
    }
}

impl Schema {
    pub fn is_record(&self) -> bool {
        matches!(self.types[self.root], Type::Record(..))
    }

    /// Whether an array can be a whole datum.
    pub fn takes_arrays(&self) -> bool {
        let is_array = |id: &TypeId| matches!(self.types[*id], Type::Array(_));
        is_array(&self.root) || matches!(&self.types[self.root], Type::Union(branches) if branches.iter().any(is_array))
    }

    /// Empty unless it is a record.
    pub(super) fn fields(&self) -> &[RecordField] {
        if let Type::Record(_, fields) = &self.types[self.root] { fields } else { &[] }
    }

    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        self.fields().iter().map(|field| &*field.name)
    }
}
