//! A key or a body that has been checked, in whichever language.

use super::action::Action;
use super::avro::{self, Avro, Compiled, NotAvro};
use super::json::{self, Json, NotJson};
use super::protobuf::{self, MessageId, NotProtobuf, Protobuf};
use super::value::{Scalar, Value};

#[derive(Clone, Copy)]
pub(crate) enum Document<'a> {
    /// With its text.
    Json(Json<'a>, &'a [u8]),
    Avro(Avro<'a>, &'a Compiled),
    Protobuf(Protobuf<'a>, &'a protobuf::Schema, MessageId),
}

/// Has `$work` done with the value of a document, whose type differs by language.
macro_rules! with_value {
    ($document:expr, $value:ident => $work:expr) => {
        match $document {
            Document::Json($value, ..) => $work,
            Document::Avro($value, ..) => $work,
            Document::Protobuf($value, ..) => $work,
        }
    };
}

impl<'a> Document<'a> {
    /// What a null key or value reads as.
    pub const NULL: Self = Self::Json(Value::Scalar(Scalar::Null), b"null");

    pub fn json(bytes: &'a [u8], index: &'a mut json::Index) -> Result<Self, NotJson> {
        Ok(Self::Json(index.check(bytes)?, bytes))
    }

    pub fn avro(bytes: &'a [u8], schema: &'a Compiled) -> Result<Self, NotAvro> {
        Ok(Self::Avro(schema.plan().check(bytes)?, schema))
    }

    /// Like [`avro`](Self::avro), for one whose fields are going to be read.
    pub fn indexed_avro(bytes: &'a [u8], schema: &'a Compiled, index: &'a mut avro::Index) -> Result<Self, NotAvro> {
        Ok(Self::Avro(schema.plan().check_noting(bytes, index)?, schema))
    }

    pub fn protobuf(
        bytes: &'a [u8],
        schema: &'a protobuf::Schema,
        message: MessageId,
        merged: Option<&'a mut Vec<u8>>,
    ) -> Result<Self, NotProtobuf> {
        Ok(Self::Protobuf(schema.check(message, bytes, merged)?, schema, message))
    }

    /// Other bytes, if they follow the same schema.
    pub fn replaced(self, bytes: &'a [u8]) -> Option<Self> {
        match self {
            Self::Json(..) => json::check(bytes).ok().map(|value| Self::Json(value, bytes)),
            Self::Avro(_, schema) => Self::avro(bytes, schema).ok(),
            Self::Protobuf(_, schema, message) => Self::protobuf(bytes, schema, message, None).ok(),
        }
    }

    pub fn whole(self) -> Scalar<'a> {
        with_value!(self, value => value.scalar())
    }

    #[inline]
    pub fn find(self, path: &str) -> Option<Scalar<'a>> {
        with_value!(self, value => value.find(path).map(Value::scalar))
    }

    /// Whether `test` holds for one of the values at `path`, in which `*` stands for every item or entry.
    pub fn any(self, path: &str, test: &mut dyn FnMut(Option<Scalar<'a>>) -> bool) -> bool {
        with_value!(self, value => value.any(path, test))
    }

    /// Appends `bytes`, of which this is the document, with `action` done at `path`.
    pub(super) fn edit(self, bytes: &[u8], path: &str, action: &Action, out: &mut Vec<u8>) -> Result<(), String> {
        match self {
            Self::Json(..) => json::edit(bytes, path, action, out),
            Self::Avro(_, schema) => schema.edit(bytes, path, action, out),
            Self::Protobuf(value, schema, message) => {
                let merged = if let Value::Container(whole) = value { whole.bytes() } else { bytes };
                schema.edit(message, merged, path, action, out)
            }
        }
    }

    /// One entry of one field. Dots in either name are part of it.
    pub fn entry(self, field: &str, key: &str) -> Option<Scalar<'a>> {
        with_value!(self, value => value.child(field)?.child(key).map(Value::scalar))
    }
}
